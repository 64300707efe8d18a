"""Says how a command differs from the one that made a run, in the words of the command line."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from retail_audit.core.text import one_line


def changed_settings(before: Any, now: Any) -> Iterator[str]:
    """Both are records of one kind."""
    for name, value in vars(before).items():
        if value != getattr(now, name):
            yield f"--{name.replace('_', '-')} was {_shown(value)}, not {_shown(getattr(now, name))}"


def changed_arguments(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    for name in sorted({*before, *now}):
        # Compared as text, since 1, 1.0 and true are equal in Python and need not be to a policy.
        old, new = (json.dumps(side[name]) if name in side else "unset" for side in (before, now))
        if old != new:
            yield f"--arg {name} was {one_line(old)}, not {one_line(new)}"


def _shown(value: Any) -> str:
    return "off" if value is None or value is False else "on" if value is True else str(value)
