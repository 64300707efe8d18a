"""What a study's conditions are called: the names that its file gives, or else their settings."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

from retail_audit.audit.run.name import checked_name
from retail_audit.audit.study.levels import differences_text, level_text, levels_of, with_defaults
from retail_audit.core.errors import InputError
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.policies.registry import is_outside


def grid_names(name: Any, axes: Mapping[str, Sequence[Any]]) -> Iterable[Any]:
    """The name of each of a grid's conditions. A list of names goes with the grid's only other list."""
    if not isinstance(name, list):
        return repeat(name)
    lists = {setting: len(values) for setting, values in axes.items() if len(values) > 1}
    if list(lists.values() or [1]) != [len(name)]:
        found = " and ".join(f"{setting} lists {number}" for setting, number in lists.items()) or "no setting is a list"
        raise InputError(
            f"name lists {len(name)}, but {found}. "
            'Give a name for each value of one list, or a single name such as "Memory {memory}".'
        )
    return name


def filled(name: Any, settings: Mapping[str, Any], shared: RunSettings) -> str:
    """A name with each {setting} in it replaced by the condition's value. Other braces stay as they are.

    `shared` has the sample's settings, which are no factors and so are not among the condition's own.
    """
    known = with_defaults(settings) | {key: getattr(shared, key) for key in ("seed", "stock_days", "after")}

    def value(found: re.Match[str]) -> str:
        key = found[1] if found[1] in known else found[1].replace("-", "_")
        return level_text(known[key]) if key in known else found[0]

    return checked_name(re.sub(r"\{([\w.-]+)\}", value, checked_name(name)))


def label_conditions(settings: Sequence[Mapping[str, Any]], names: Sequence[str | None]) -> list[str]:
    """A label of its own for each condition. Those with the same name gain the settings that tell them apart."""
    labels = _by_settings(settings)
    for name in dict.fromkeys(filter(None, names)):
        places = [place for place, own in enumerate(names) if own == name]
        for place, text in zip(places, differences_text(levels_of([settings[at] for at in places])), strict=True):
            labels[place] = f"{name} ({text})" if text else name
    times = Counter(labels)
    return [label if times[label] == 1 else f"{label} ({number})" for number, label in enumerate(labels, start=1)]


def _by_settings(conditions: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each condition's model or policy, and those of its settings that not all of its kind share."""
    labels = []
    for settings in conditions:
        kind = "model" if "model" in settings else "policy"
        peers = [other for other in conditions if kind in other]
        name = settings[kind]
        short = name if is_outside(name) else name.rpartition("/")[2]
        clashes = any(peer[kind] != name and peer[kind].rpartition("/")[2] == short for peer in peers)
        details = [
            key if value is True else f"{key}={value if isinstance(value, str) else json.dumps(value)}"
            for key, value in settings.items()
            if key != kind and any(peer.get(key) != value for peer in peers)
        ]
        labels.append(" ".join([name if clashes else short, *details]))
    return labels
