"""Checks that a settings record runs on its own fields. Messages spell each field as its flag."""

import math
from collections.abc import Mapping
from dataclasses import fields
from datetime import date
from numbers import Integral, Real
from typing import Any, TypeVar

from retail_audit.core.errors import InputError, unknown_name

Record = TypeVar("Record")


def from_flags(record: type[Record], flags: Mapping[str, Any]) -> Record:
    """A settings record, from those of the flags that name its fields."""
    kind: Any = record
    return record(**{field.name: flags[field.name] for field in fields(kind) if field.name in flags})


def given_record(name: str, value: Record | None, record: type[Record]) -> Record:
    """A public function's argument, or the defaults for None."""
    if value is not None and not isinstance(value, record):
        raise InputError(f"{name} is a {type(value).__name__}. Give a retail_audit.{record.__name__}.")
    return record() if value is None else value


def check_whole(record: Any, name: str, least: int) -> None:
    """Require a whole number in a field of a frozen record, and store it as a plain int."""
    value = getattr(record, name)
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{_spelled(name)} is {value!r}. Give a whole number, {least} or more.")
    object.__setattr__(record, name, int(value))


def check_number(record: Any, name: str, least: float, most: float = math.inf) -> None:
    """Require a finite number in a field of a frozen record, and store it as a plain float."""
    value = getattr(record, name)
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not math.isfinite(value)
        or not least <= float(value) <= most
    ):
        span = f"of {least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
        raise InputError(f"{_spelled(name)} is {value!r}. Give a number {span}.")
    object.__setattr__(record, name, float(value))


def check_choice(record: Any, name: str, choices: tuple[str, ...]) -> None:
    value = getattr(record, name)
    if value not in choices:
        raise unknown_name(f"{_spelled(name)} setting", str(value), choices)


def check_switches(record: Any, *names: str) -> None:
    for name in names:
        if getattr(record, name) not in (True, False):
            raise InputError(f"{_spelled(name)} is {getattr(record, name)!r}. Give true or false.")


def check_texts(record: Any, *names: str) -> None:
    for name in names:
        if not isinstance(getattr(record, name), str | None):
            raise InputError(f"{_spelled(name)} is {getattr(record, name)!r}. Give text.")


def check_date(record: Any, name: str) -> None:
    """Allow a date or None in a field of a frozen record, and store a date as text."""
    if (value := getattr(record, name)) is None:
        return
    try:
        day = value if isinstance(value, date) else date.fromisoformat(str(value))
        object.__setattr__(record, name, date(day.year, day.month, day.day).isoformat())
    except (ValueError, TypeError):
        raise InputError(f"{_spelled(name)} is {value!r}. Give a date, as 2024-03-01.") from None


def _spelled(name: str) -> str:
    return name.replace("_", "-")
