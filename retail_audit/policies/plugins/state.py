"""Saves what a class policy remembers, so that a stock-day can resume in the middle."""

import re
from collections.abc import Mapping
from typing import Any

from retail_audit.core.errors import InputError
from retail_audit.core.redaction import embeds_secret
from retail_audit.core.seeds import digest
from retail_audit.policies.plugins.encoding import NotData, decode, encode

_SECRET_NAME = re.compile(r"key|token|secret|passw|credential|auth", re.IGNORECASE)


class StateKeeper:
    """Captures and restores one instance's state.

    A class may define `get_state` and `set_state`. Otherwise, if all its attributes are data, those
    changed since construction are the state, and so are its numbers, which may have been drawn at
    random. The rest, where a password might be, are only checked by a digest.
    """

    def __init__(self, instance: Any) -> None:
        self._instance = instance
        self._has_hooks = hasattr(instance, "get_state") and hasattr(instance, "set_state")
        self._initial = None if self._has_hooks else self._attributes()

    def capture(self) -> dict[str, Any] | None:
        """The state, or None if it cannot be archived."""
        if self._has_hooks:
            try:
                return {"custom": encode(self._instance.get_state())}
            except (NotData, RecursionError) as error:
                name = type(self._instance).__name__
                raise InputError(f"{name}.get_state must return numbers, text, and lists or dicts of them.") from error
        if self._initial is None or (now := self._attributes()) is None or self._initial.keys() - now.keys():
            return None
        values = vars(self._instance)
        saved = {
            name: data
            for name, data in now.items()
            if name not in self._initial or self._initial[name] != data or isinstance(values[name], int | float)
        }
        if _may_hold_secret({name: values[name] for name in saved}) or embeds_secret(str(saved)):
            return None
        return {"attributes": saved, "others": self._digest_without(saved)}

    def restore(self, state: Mapping[str, Any] | None) -> bool:
        """Whether the state could be put back."""
        if state and self._has_hooks and "custom" in state:
            self._instance.set_state(decode(state["custom"]))
        elif state and "attributes" in state and state["others"] == self._digest_without(state["attributes"]):
            vars(self._instance).update({name: decode(data) for name, data in state["attributes"].items()})
        else:
            return False
        return True

    def _digest_without(self, names: Mapping[str, Any]) -> str | None:
        if self._initial is None:
            return None
        return digest({name: data for name, data in self._initial.items() if name not in names})[:8]

    def _attributes(self) -> dict[str, Any] | None:
        """Each attribute encoded, or None unless all are data."""
        has_slots = any(vars(kind).get("__slots__") for kind in type(self._instance).__mro__)
        if has_slots or not hasattr(self._instance, "__dict__"):
            return None
        seen: set[int] = set()
        try:
            return {name: encode(value, seen) for name, value in vars(self._instance).items()}
        except (NotData, RecursionError):
            return None


def class_members(kind: type) -> dict[str, Any]:
    """What a class defines or inherits, read without running any descriptor."""
    return {name: value for base in reversed(kind.__mro__) for name, value in vars(base).items()}


def shared_sizes(kind: type) -> dict[str, int]:
    """The sizes of the containers that all instances of a class share."""
    members = class_members(kind)
    return {n: len(value) for n, value in members.items() if type(value) in (list, dict, set) and n[:2] != "__"}


def _may_hold_secret(value: Any) -> bool:
    if isinstance(value, dict):
        return any(
            (_SECRET_NAME.search(str(name)) and _has_text(item)) or _may_hold_secret(item)
            for name, item in value.items()
        )
    return isinstance(value, list | tuple) and any(map(_may_hold_secret, value))


def _has_text(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return isinstance(value, str) or any(map(_has_text, items))
