"""Reads JSON that a model or a service wrote, whose nesting must not exhaust the stack."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

DEEPEST_REPLY = 100


class TooDeep(ValueError):
    """A reply has more than `DEEPEST_REPLY` levels of lists and objects."""


def levels(value: Any) -> Iterator[list[Any]]:
    """A JSON value in a list, then all that it holds, then all that those hold, and so on."""
    level = [value]
    while True:
        yield level
        groups = [one.values() if isinstance(one, dict) else one for one in level if type(one) in (dict, list)]
        if not groups:
            return
        level = [inner for group in groups for inner in group]


def shallow(value: Any) -> Any:
    """The value itself, unless it is `TooDeep`."""
    if next(islice(levels(value), DEEPEST_REPLY + 1, None), None) is not None:
        raise TooDeep
    return value


def read_json(text: str | bytes) -> Any:
    """As `json.loads`, but it raises `TooDeep` past the limit."""
    try:
        value = json.loads(text)
        return value if _openings(text) <= DEEPEST_REPLY else shallow(value)
    except RecursionError:
        raise TooDeep from None


def _openings(text: str | bytes) -> int:
    """How many lists and objects there can be, which is quicker to find than how deep they go."""
    if isinstance(text, str):
        return text.count("[") + text.count("{")
    return text.count(b"[") + text.count(b"{")
