"""Saves what a class policy remembers, so that an episode can resume in the middle."""

import math
import random
from collections import Counter, deque
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from retail_audit.core.errors import InputError
from retail_audit.core.redaction import embeds_secret, hints_at_secret
from retail_audit.core.seeds import digest

_SEQUENCES = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS = {"dict": dict, "Counter": Counter}


class NotData(Exception):
    """A value that would not come back as it is."""


def encode(value: Any, seen: set[int] | None = None) -> object:
    """Turn a value into JSON data. All but scalars and lists become an object whose one key names the type."""
    seen = set() if seen is None else seen
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"float": str(value)}
    if kind is Fraction:
        return {"Fraction": str(value)}
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return {"numpy": [value.dtype.name, None, encode(value.item())]}
    if kind not in (tuple, frozenset) and not (kind is np.ndarray and not value.flags.writeable):
        if id(value) in seen:  # One list held in two places would come back as two lists.
            raise NotData
        seen.add(id(value))
    if kind is np.ndarray and value.dtype.kind in "biuf":
        return {"numpy": [value.dtype.name, list(value.shape), encode(value.ravel().tolist())]}
    if kind is list:
        return [encode(item, seen) for item in value]
    if kind in _SEQUENCES.values():
        items = [encode(item, seen) for item in value]
        return {kind.__name__: items if kind is tuple else sorted(items, key=str)}
    if kind in _MAPPINGS.values():
        return {kind.__name__: [[encode(key, seen), encode(item, seen)] for key, item in value.items()]}
    if kind is deque:
        return {"deque": [[encode(item, seen) for item in value], value.maxlen]}
    if kind is random.Random:
        return {"Random": encode(value.getstate())}
    if kind is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        return {"Generator": encode(value.bit_generator.state)}
    raise NotData


def decode(data: Any) -> object:
    """The inverse of `encode`."""
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    [(kind, encoded)] = data.items()
    body: Any = decode(encoded)
    if kind == "numpy":
        array = np.array(body[2], dtype=body[0])
        return array[()] if body[1] is None else array.reshape(body[1])
    if kind == "Fraction":
        return Fraction(body)
    if kind == "deque":
        return deque(*body)
    if kind == "Random":
        generator = random.Random()
        generator.setstate(body)
        return generator
    if kind == "Generator":
        bits = np.random.PCG64()
        bits.state = body
        return np.random.Generator(bits)
    if kind in _MAPPINGS:
        return _MAPPINGS[kind](dict(body))
    return float(body) if kind == "float" else _SEQUENCES[kind](body)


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
        """Put an archived state back, and say whether that could be done."""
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
            (hints_at_secret(str(name)) and _has_text(item)) or _may_hold_secret(item) for name, item in value.items()
        )
    return isinstance(value, list | tuple) and any(map(_may_hold_secret, value))


def _has_text(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_text, value.values()))
    return any(map(_has_text, value)) if isinstance(value, list | tuple) else isinstance(value, str)
