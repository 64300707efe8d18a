"""Watches the places where Python code can keep something from one episode to the next.

A change there is no fault in itself, since caches and counters are harmless. It explains one.
"""

import inspect
import random
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from retail_audit.core.user_code import unbound
from retail_audit.policies.plugins.state import class_members

_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
SHARED = ("random", "numpy.random")
_DEEPEST = 3
_MOST_ITEMS = 200


class SharedState:
    """A snapshot of those places, to be taken before the code runs."""

    def __init__(self, target: Any) -> None:
        self._target = target
        self._before = {name: _summary(value) for name, value in _places(target)}

    def changed(self) -> tuple[list[str], list[str]]:
        """The names of the random generators that have moved on, and of the other values that have changed."""
        moved = {name: value for name, value in _places(self._target) if _summary(value) != self._before.get(name)}
        generators = [name for name, value in moved.items() if isinstance(value, _GENERATORS)]
        return generators, [name for name in moved if name not in generators]


def generator_positions(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Where Python's and NumPy's shared generators stand, and each generator among `attributes`."""
    own = {f"self.{name}": _position(value) for name, value in attributes.items() if isinstance(value, _GENERATORS)}
    return {
        **dict(zip(SHARED, (hash(random.getstate()[1]), _hashed(np.random.get_state(legacy=False))), strict=True)),
        **own,
    }


def _places(target: Any) -> Iterator[tuple[str, Any]]:
    """The places to watch: a module's globals, a class's attributes, and captured variables and defaults."""
    inner = unbound(target)
    if inspect.ismethod(inner):
        yield from ((f"self.{name}", value) for name, value in getattr(inner.__self__, "__dict__", {}).items())
        inner = inner.__func__
    if inspect.isfunction(inner):
        functions = list(dict.fromkeys([inner, inspect.unwrap(inner)]))
        yield from ((f"{inner.__name__}.{name}", value) for name, value in vars(inner).items())
    else:
        kind = inner if inspect.isclass(inner) else type(inner)
        members = class_members(kind)
        functions = [getattr(value, "__func__", value) for value in members.values()]
        yield from ((f"{kind.__name__}.{name}", value) for name, value in members.items() if name[:2] != "__")
        if inner is not kind:
            yield from ((f"self.{name}", value) for name, value in getattr(inner, "__dict__", {}).items())
    for function in filter(inspect.isfunction, functions):
        names = function.__code__.co_names
        yield from ((name, function.__globals__[name]) for name in names if name in function.__globals__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable is not assigned yet.
                yield name, cell.cell_contents
        yield f"a default argument of {function.__name__}", (function.__defaults__, function.__kwdefaults__)


def _summary(value: Any, depth: int = 0) -> Any:
    """Something that differs when `value` has changed, and is cheap however large `value` is."""
    if isinstance(value, _GENERATORS):
        return _position(value)
    if isinstance(value, int | float | str | bytes | np.generic | None):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, value.flat[:_MOST_ITEMS].tobytes(), value.flat[-_MOST_ITEMS:].tobytes()
    if depth >= _DEEPEST or inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value):
        return None
    if isinstance(value, list | tuple | deque | set | dict):
        items = list(value.values() if isinstance(value, dict) else value)
        return len(items), [_summary(item, depth + 1) for item in items[-_MOST_ITEMS:]]
    return None if depth else _summary(getattr(value, "__dict__", None), _DEEPEST - 1)


def _position(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return _hashed(generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        return _hashed(generator.get_state(legacy=False))
    return None if isinstance(generator, random.SystemRandom) else hash(generator.getstate()[1])


def _hashed(state: Any) -> int:
    if isinstance(state, dict):
        return hash(tuple(map(_hashed, state.values())))
    return hash(state.tobytes() if isinstance(state, np.ndarray) else state)
