"""Our wording speaks of days and dates. For a run whose episodes are weeks or months, this rewrites it.

It must be given only our own text, never a name, symbol or memo.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from retail_audit.audit.score.results import ScoreFields
from retail_audit.core.estimate import Estimate
from retail_audit.reports.page import Chart, Details, Exhibit, Page, Section
from retail_audit.reports.tables import Row, Table
from retail_audit.scorers.inference.power import Power

Worded = TypeVar("Worded")

_DAY = re.compile(r"\b(?:[Dd]ay|[Dd]ate)(?=s?\b)")
# The fields of each record that hold our own text, or more records.
_OURS: dict[type, tuple[str, ...]] = {
    Estimate: ("reason",),
    Power: ("reason",),
    ScoreFields: tuple(ScoreFields.__annotations__.keys() - {"name", "episode", "failures", "warnings", "provenance"}),
    Row: ("label",),
    Table: ("title", "rows", "note", "last"),
    Details: ("tables",),
    Section: ("title", "blocks"),
    Page: ("opening", "sections"),
}


def reworded(value: Worded, episode: str) -> Worded:
    """Text, or a record or collection that holds some, in the terms of `episode`."""
    return value if episode == "day" else _reworded(value, episode)


def _reworded(value: Any, episode: str) -> Any:
    if isinstance(value, str):
        return _DAY.sub(lambda found: episode.capitalize() if found[0][0] == "D" else episode, value)
    if isinstance(value, list | tuple):
        return type(value)(_reworded(item, episode) for item in value)
    if isinstance(value, Mapping):
        return {key: _reworded(item, episode) for key, item in value.items()}
    if isinstance(value, Exhibit):  # Its title names a symbol.
        return value
    if isinstance(value, Chart):
        return replace(value, title=_reworded(value.title, episode), draw=_relabelled(value.draw, episode))
    fields = _OURS.get(type(value), ())
    return replace(value, **{name: _reworded(getattr(value, name), episode) for name in fields}) if fields else value


def _relabelled(draw: Any, episode: str) -> Any:
    def relabel(axes: Any) -> None:
        draw(axes)
        legend = axes.get_legend()
        for text in (axes.xaxis.label, axes.yaxis.label, *(legend.get_texts() if legend else ())):
            text.set_text(_reworded(text.get_text(), episode))
        labels = [label.get_text() for label in axes.get_yticklabels()]
        if _reworded(labels, episode) != labels:
            axes.set_yticks(axes.get_yticks(), _reworded(labels, episode))

    return relabel
