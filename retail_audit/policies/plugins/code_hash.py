"""Tells one in-memory policy from another, so that a run is never reused for different code."""

import inspect
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from retail_audit.core.seeds import digest
from retail_audit.policies.plugins.state import NotData, encode


class Fingerprint:
    """A digest of a callable's code, its arguments, and the helpers and constants of its module that it uses.

    `unchecked` names what it uses beyond that: clients and other objects, and captured lists and dicts,
    which are as likely to be caches or counters as settings.
    """

    def __init__(self, target: Any) -> None:
        self.unchecked: set[str] = set()
        self._seen: set[int] = set()
        self.hash = digest(self._callable(target))

    def _callable(self, target: Any) -> Any:
        if isinstance(target, partial):
            arguments = {**{f"argument {at}": value for at, value in enumerate(target.args)}, **target.keywords}
            return [self._callable(target.func), self._values(arguments)]
        if inspect.ismethod(target):
            return [self._callable(target.__func__), self._callable(target.__self__)]
        if inspect.isclass(target) or inspect.isfunction(target):
            if id(target) in self._seen:
                return target.__name__
            self._seen.add(id(target))
            return self._class(target) if inspect.isclass(target) else self._function(target)
        return [self._callable(type(target)), self._values(getattr(target, "__dict__", {}))]

    def _class(self, kind: type) -> Any:
        bases = [base for base in kind.__mro__ if base.__module__ == kind.__module__]
        members = {
            name: getattr(value, "__func__", value) for base in reversed(bases) for name, value in vars(base).items()
        }
        return self._values({n: v for n, v in members.items() if inspect.isfunction(v) or not n.startswith("_")})

    def _function(self, function: FunctionType) -> Any:
        names, instructions = _code(function.__code__)
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable is not assigned yet.
                used[name] = cell.cell_contents
        for name, value in list(used.items()):
            is_code = inspect.isclass(value) or inspect.isroutine(value)
            if inspect.ismodule(value) or (is_code and getattr(value, "__module__", None) != function.__module__):
                used[name] = getattr(value, "__name__", name)
            elif not is_code and not isinstance(value, int | float | str | tuple | None):
                self.unchecked.add(name)
                del used[name]
        defaults = {f"default {at}": value for at, value in enumerate(function.__defaults__ or ())}
        return [instructions, self._values({**used, **defaults, **(function.__kwdefaults__ or {})})]

    def _values(self, values: dict[str, Any]) -> dict[str, Any]:
        described = {}
        for name, value in values.items():
            try:
                is_code = inspect.isclass(value) or inspect.isfunction(value) or isinstance(value, partial)
                described[name] = self._callable(value) if is_code else encode(value)
            except (NotData, RecursionError):
                self.unchecked.add(name)
        return described


def _code(code: CodeType) -> tuple[set[str], list[Any]]:
    """The names that some code uses and what it does, inner functions included."""
    names, parts = set(code.co_names), [code.co_code.hex(), list(code.co_names)]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner_names, inner = _code(constant)
            names |= inner_names
            parts.append(inner)
        else:
            parts.append(sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant))
    return names, parts
