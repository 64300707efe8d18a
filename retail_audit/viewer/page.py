"""Writes the viewer's page: its markup, scripts and styles, with the runs' content packed inside."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from retail_audit.core.text import count, printable
from retail_audit.viewer.content import Column, Episodes
from retail_audit.viewer.packing import Kept, number, pack, packed

# They are joined in this order into one module, so each may use what another declares.
_SCRIPTS = ("dom", "data", "address", "search", "list", "chart", "decision", "episode", "phrases", "main")
_SPARE_BYTES = 4000  # For the notices, and the columns' names.


def page_of(
    about: Mapping[str, Any], groups: Sequence[tuple[str, Episodes]], megabytes: float
) -> tuple[str, list[str]]:
    """The page, and what it says of anything that was left out.

    Args:
        about: What it says of the runs as wholes, with its `title` and any `notices`.
        groups: Each group of episodes, with the name of its condition.
        megabytes: The most that the page may take.
    """
    room = megabytes * 1e6 - len(_render(about, [], "").encode()) - _SPARE_BYTES
    kept, words = pack([group for _, group in groups], room, megabytes)
    notices = [*about["notices"], *_notices(groups, kept)]
    content = {**about, "notices": notices, "shelves": _shelves(groups, kept)}
    return _render(content, kept, words), notices


def _notices(groups: Sequence[tuple[str, Episodes]], kept: Sequence[Kept]) -> list[str]:
    notices, total = [], sum(len(group.places) for _, group in groups)
    if len(kept) < total:
        notices.append(
            f"This page is a sample: it holds {len(kept):,} of {count(total, 'episode')}. The best and the worst "
            "are kept, and the rest were drawn by lot. Raise --max-mb for more."
        )
    asked = [one for one in kept if one.story.explain]
    if (whole := sum(bool(one.prompts) for one in asked)) < len(asked):
        notices.append(
            f"There was room for the prompts and charts of {whole:,} of the {count(len(asked), 'episode')} that asked "
            "a model, starting with the best and the worst. The others have their memos and replies. Raise --max-mb "
            "for more."
        )
    return notices


def _shelves(groups: Sequence[tuple[str, Episodes]], kept: Sequence[Kept]) -> list[dict[str, Any]]:
    """Each shelf with its rows. A row's `number` is that of its episode's layers."""
    shelves: dict[str, dict[str, Any]] = {}
    axes = {axis: place for place, axis in enumerate(dict.fromkeys(group.axis for _, group in groups))}
    for _, group in groups:
        shelf = shelves.setdefault(group.shelf.noun, {**asdict(group.shelf), "total": 0, "rows": []})
        shelf["total"] += len(group.places)
    for place, one in sorted(enumerate(kept), key=lambda item: item[1].pick):
        (condition, group), row = groups[one.pick[0]], one.pick[1]
        shelves[group.shelf.noun]["rows"].append(
            {
                "number": place,
                "condition": printable(condition),
                "place": [printable(part) for part in group.places[row]],
                "axis": axes[group.axis],
                "cells": [_cell(column, group.cells[column.key][row]) for column in group.shelf.columns],
            }
        )
    return [shelf for shelf in shelves.values() if shelf["rows"]]


def _cell(column: Column, value: Any) -> str | float | None:
    """A cell's text, or its number in the unit that is shown."""
    if column.kind != "number":
        return printable(str(value))
    if column.unit is None or value is None:
        return number(value, 0)
    return number(value * column.unit.scale, column.unit.decimals + 2)


def _render(content: Mapping[str, Any], kept: Sequence[Kept], words: str) -> str:
    def source(name: str) -> str:
        return files(__package__).joinpath("static", name).read_text(encoding="utf-8")

    script, style = "\n".join(source(f"{name}.js") for name in _SCRIPTS), source("viewer.css")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source("viewer.html"))
    return template.render(
        title=content["title"],
        policy=f"default-src 'none'; img-src data:; script-src {_allowed(script)}; style-src {_allowed(style)}",
        script=script,
        style=style,
        index=packed(content),
        words=words,
        episodes="\n".join(f"{one.body} {one.prompts}" for one in kept),
    )


def _allowed(source: str) -> str:
    """What a content security policy needs to let just this script or style sheet run."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
