"""Saves what a class policy remembers, so that a stock-day can resume in the middle."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from retail_audit.core.errors import InputError

_SECRET_NAME = re.compile(r"key|token|secret|passw|credential|auth", re.IGNORECASE)


class _NotPlain(Exception):
    """A value that JSON would not bring back as it is."""


class StateKeeper:
    """Captures and restores one instance's state.

    A class may define `get_state` and `set_state`. Otherwise, if all its attributes are plain data,
    those changed since construction are the state. If neither holds, there is none to save.
    """

    def __init__(self, instance: Any) -> None:
        self._instance = instance
        self._has_hooks = hasattr(instance, "get_state") and hasattr(instance, "set_state")
        self._initial = None if self._has_hooks else self._attributes()

    def capture(self) -> dict[str, Any] | None:
        if self._has_hooks:
            state = self._instance.get_state()
            try:
                return {"custom": json.loads(json.dumps(state, allow_nan=False))}
            except (TypeError, ValueError) as error:
                name = type(self._instance).__name__
                raise InputError(f"{name}.get_state must return JSON data ({error}). Convert it first.") from error
        if self._initial is None or (now := self._attributes()) is None or self._initial.keys() - now.keys():
            return None
        changed = {name: json.loads(text) for name, text in now.items() if self._initial.get(name) != text}
        return None if _may_hold_secret(changed) else {"attributes": changed}

    def restore(self, state: Mapping[str, Any] | None) -> bool:
        """Whether the state could be put back."""
        if state and self._has_hooks and "custom" in state:
            self._instance.set_state(state["custom"])
        elif state and self._initial is not None and "attributes" in state:
            vars(self._instance).update(state["attributes"])
        else:
            return False
        return True

    def _attributes(self) -> dict[str, str] | None:
        """Each attribute as JSON text, or None unless all are plain."""
        has_slots = any(vars(kind).get("__slots__") for kind in type(self._instance).__mro__)
        if has_slots or not hasattr(self._instance, "__dict__"):
            return None
        seen: set[int] = set()
        try:
            return {name: json.dumps(_plain(value, seen)) for name, value in vars(self._instance).items()}
        except (_NotPlain, RecursionError):
            return None


def _plain(value: Any, seen: set[int]) -> Any:
    if isinstance(value, np.float64 | np.int64 | np.bool_):
        value = value.item()
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if id(value) not in seen:  # A list held in two places would come back as two lists.
        seen.add(id(value))
        if type(value) is list:
            return [_plain(item, seen) for item in value]
        if type(value) is dict and all(type(key) is str for key in value):
            return {key: _plain(item, seen) for key, item in value.items()}
    raise _NotPlain


def _may_hold_secret(value: Any) -> bool:
    if isinstance(value, dict):
        return any(
            (_SECRET_NAME.search(name) and isinstance(item, str | list | dict)) or _may_hold_secret(item)
            for name, item in value.items()
        )
    return isinstance(value, list) and any(map(_may_hold_secret, value))
