"""Declares a setting once. Its check, its flag and its documentation all come from that declaration.

To add one, give a record a field:

    chart_minutes: int | None = setting(None, min=2, applies_to={"intraday"}, help="Chart only the latest minutes.")

The annotation says what is accepted: `bool`, `int`, `float`, `str`, a `Literal` of choices, `Day`, `FilePath`,
`Options` or a `Sequence` of numbers, each with or without `| None`. Messages spell a field as its flag.
"""

import inspect
import json
import math
import os
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import Field, asdict, dataclass, field, fields
from datetime import date
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from retail_audit.core.arguments import StoredOptions, archivable_options
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.settings.released import RELEASED_FIELDS
from retail_audit.core.text import one_line

Record = TypeVar("Record")
Value = TypeVar("Value")
StudyName = Literal["intraday", "backtest", "market", "probe", "recall"]
Day = str | date
Options = Mapping[str, Any]

_STUDY_NAMES = {
    "intraday": "the intraday audit",
    "backtest": "a backtest",
    "market": "a market run",
    "probe": "a probe",
    "recall": "a recall test",
}


@dataclass(frozen=True)
class Declaration:
    """What `setting` was told about a field."""

    help: str = ""
    unset: str = ""
    min: float = 0
    max: float = math.inf
    limit: int | None = None
    applies_to: Collection[StudyName] = get_args(StudyName)
    parse: Callable[[str, Any], Any] | None = None


def setting(
    default: Value,
    *,
    help: str = "",
    unset: str = "",
    min: float = 0,
    max: float = math.inf,
    limit: int | None = None,
    applies_to: Collection[StudyName] = get_args(StudyName),
    parse: Callable[[str, Any], Any] | None = None,
    repr: bool = True,
) -> Value:
    """Declare a field of a `Settings` record.

    Args:
        default: Its value when it is left out.
        help: What it does, for both `--help` and the record's docstring.
        unset: What happens when it is None, in words that follow "default:".
        min: The least that a number may be, or each number in a list.
        max: The most.
        limit: The most that a command takes. The record itself holds more, so that any stored run still opens.
        applies_to: The studies that take it. The others offer no such flag, and refuse it.
        parse: A check to use in place of the annotation's. It takes the name and the value, and returns what to store.
        repr: False keeps it out of the record's `repr`.
    """
    declared = Declaration(help, unset, min, max, limit, applies_to, parse)
    return field(default=default, repr=repr, metadata={Declaration: declared})


def same_as(record: type["Settings"], name: str) -> Any:
    """Declare a field as another record does."""
    original = record.__dataclass_fields__[name]
    return field(default=original.default, metadata=original.metadata)


def declaration(one: Field[Any]) -> Declaration:
    return one.metadata.get(Declaration, Declaration())


def value_type(one: Field[Any]) -> Any:
    """The type that decides a field's check and flag: its annotation, or the last member of a union apart from None."""
    return [member for member in _members(one.type) if member is not NoneType][-1]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A frozen record that checks its fields as it is made, and lists them in its docstring."""

    def __init_subclass__(cls) -> None:
        lines = []
        for name, one in vars(cls).items():
            if isinstance(one, Field) and (declared := declaration(one)).help:
                text = f"{name}: {declared.help}" + (f" Default: {declared.unset}." if declared.unset else "")
                lines.append(textwrap.fill(text, 110, initial_indent=" " * 4, subsequent_indent=" " * 8))
        if lines:
            cls.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__ or ""), "", "Attributes:", *lines])

    def __post_init__(self) -> None:
        for one in fields(self):
            value, declared = getattr(self, one.name), declaration(one)
            if value is None and NoneType in _members(one.type):
                continue
            if declared.parse:
                value = declared.parse(spelled(one.name), value)
            else:
                value = _checked(one.name, value, value_type(one), declared.min, declared.max)
            object.__setattr__(self, one.name, value)


def field_names(*records: type) -> set[str]:
    return {one.name for record in records for one in fields(record)}


def from_flags(record: type[Record], flags: Mapping[str, Any], prefix: str = "") -> Record:
    """Make a settings record from those of the flags that name its fields, each after `prefix`."""
    kind: Any = record
    given = {one.name: flags[prefix + one.name] for one in fields(kind) if prefix + one.name in flags}
    return within_limits(record(**given))


def from_archive(record: type[Record], stored: Mapping[str, Any]) -> Record:
    """Make a settings record from a manifest's copy of it. Its options are not searched for keys."""
    values = {**stored}
    return record(**{name: StoredOptions(one) if isinstance(one, dict) else one for name, one in values.items()})


def given_record(name: str, value: Record | None, record: type[Record]) -> Record:
    """Check that a public function's argument is the right kind of record. None gives the defaults."""
    if value is not None and not isinstance(value, record):
        raise InputError(f"{name} is a {type(value).__name__}. Give a retail_audit.{record.__name__}.")
    return record() if value is None else within_limits(value)


def within_limits(record: Record) -> Record:
    """The record itself, unless a field is past its `limit`."""
    settings: Any = record
    for one in fields(settings):
        value, limit = getattr(record, one.name), declaration(one).limit
        if limit and value and value > limit:
            raise InputError(f"{spelled(one.name)} is {value:,}, and the limit is {limit:,}. Give a smaller number.")
    return record


def changed_fields(record: Settings) -> list[str]:
    """The names of the fields that are not at their defaults."""
    return [one.name for one in fields(record) if getattr(record, one.name) != one.default]


def refuse_unused(record: Settings, user: str, used: Collection[str]) -> None:
    """Refuse a setting that was changed from its default, and is not among those that `user` has a use for."""
    if unused := [name for name in changed_fields(record) if name not in used]:
        raise InputError(f"{user} has no use for --{spelled(unused[0])}. Leave it out.")


def refuse_inapplicable(record: Settings, study: StudyName, fix: str = "Leave it out.") -> None:
    """Refuse a setting that was changed from its default, and that only other studies take."""
    for name in changed_fields(record):
        require_study(name, declaration(record.__dataclass_fields__[name]).applies_to, study, fix)


def require_study(name: str, applies_to: Collection[StudyName], study: StudyName, fix: str) -> None:
    """Refuse the flag of this name unless it applies to `study`."""
    if study not in applies_to:
        takers = " or ".join(words for kind, words in _STUDY_NAMES.items() if kind in applies_to)
        raise InputError(f"--{spelled(name)} is only for {takers}, not for {_STUDY_NAMES[study]}. {fix}")


def archived_fields(record: Settings) -> dict[str, Any]:
    """The record as a manifest holds it and an identity hash covers it.

    A field that was added after release 1 is left out while it is at its default, so adding one changes no hash.
    """
    kept = _released_fields(record) | set(changed_fields(record))
    return {name: value for name, value in asdict(record).items() if name in kept}


def later_fields(record: Settings) -> set[str]:
    """The fields that were added after release 1, and are not at their defaults."""
    return set(changed_fields(record)) - _released_fields(record)


def _released_fields(record: Settings) -> set[str]:
    return {name for kind in type(record).__mro__ for name in RELEASED_FIELDS.get(kind.__name__, "").split()}


def spelled(name: str) -> str:
    """A field's name as its flag spells it, without the leading dashes."""
    return name.replace("_", "-")


def parse_day(name: str, value: Any) -> str:
    """A date, given as one or as text, in the form 2024-03-01."""
    try:
        day = value if isinstance(value, date) else date.fromisoformat(str(value))
        return date(day.year, day.month, day.day).isoformat()
    except (ValueError, TypeError):
        raise InputError(f"{name} is {value!r}. Give a date, as 2024-03-01.") from None


def _members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _checked(name: str, value: Any, kind: Any, least: float = 0, most: float = math.inf) -> Any:
    """`value` in the plain form that a record stores, if it is of this kind and within these limits."""

    def refusal(wanted: str) -> InputError:
        return InputError(f"{spelled(name)} is {value!r}. Give {wanted}.")

    origin, inner = get_origin(kind) or kind, get_args(kind)
    if origin is int:
        if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
            span = f", {least:g} or more" if most == math.inf else f" from {least:g} to {most:g}"
            raise refusal(f"a whole number{span}")
        return int(value)
    if origin is float:
        is_finite = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
        if not is_finite or not least <= float(value) <= most:
            span = f"of {least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
            raise refusal(f"a number {span}")
        return float(value)
    if origin is Literal:
        if value not in inner:
            raise unknown_name(f"{spelled(name)} setting", str(value), map(str, inner))
        return _checked(name, value, type(inner[0]))
    if origin is date:
        return parse_day(spelled(name), value)
    if origin is Sequence:
        if isinstance(value, str) or not isinstance(value, Sequence) or not value:
            raise refusal("a list of one or more numbers")
        return tuple(_checked(name, item, inner[0], least, most) for item in value)
    if origin is Mapping:
        return archivable_options(value) or None
    if origin is bool:
        if value not in (True, False):
            raise refusal("true or false")
    elif origin is os.PathLike:
        if not isinstance(value, str | os.PathLike):
            raise refusal("a file's path")
    elif origin is not str:
        raise TypeError(f"No check is known for {name}: {kind}. Declare it with parse=.")
    elif not isinstance(value, str):
        raise refusal("text")
    return value


def changed_settings(before: Any, now: Any) -> Iterator[str]:
    """How two records of one kind differ, in the words of the command line."""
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
