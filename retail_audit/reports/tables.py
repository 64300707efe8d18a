"""Tables of results, apart from the format that they are shown in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from retail_audit.core.estimate import Estimate

Cell = str | int | float | None
MINUS = "\N{MINUS SIGN}"  # For print. Text that may be pasted into a program keeps the hyphen.
_ROUNDING_BPS, _NARROW_BPS = 1e-5, 0.2


class FormattedNumber(float):
    """A number in a listing. People are shown its `text`, and a CSV file gets it unrounded."""

    text: str

    def __new__(cls, value: float, text: str) -> "FormattedNumber":
        shown = super().__new__(cls, value)
        shown.text = text
        return shown


class Compound(str):
    """A cell's text that stands for several values, such as "12 of 40". A CSV file gets a column for each value.

    Each column is named by the cell's heading and the value's key, and the key "" stands for the heading alone.
    """

    values: Mapping[str, Any]

    def __new__(cls, text: str, values: Mapping[str, Any] | None = None) -> Self:
        shown = super().__new__(cls, text)
        shown.values = values or {}
        return shown

    def columns(self, heading: str, previous: str) -> dict[str, Any]:
        """The values by column. `previous` is the heading to the left."""
        return {f"{heading} {key}" if key else heading: value for key, value in self.values.items()}


class Bounds(Compound):
    """The ends of an interval or a range. Their columns are named after the figure to the left."""

    def columns(self, heading: str, previous: str) -> dict[str, Any]:
        return super().columns(previous, previous)


class Label(Compound):
    """What a row is about. Its `values` are its factors, such as a condition's settings, and name their own columns.

    The key "" takes the place of the text.
    """

    def columns(self, heading: str, previous: str) -> dict[str, Any]:
        return {heading: str(self), **{key or heading: value for key, value in self.values.items()}}


@dataclass(frozen=True)
class Unit:
    """How to show a figure. `name` is the unit of the unscaled value, which is what a CSV file holds."""

    name: str
    suffix: str = ""
    scale: float = 1.0
    decimals: int = 1
    signed: bool = True

    def show(self, value: float | None) -> str:
        if value is None:
            return "n/a"
        scaled = round(value * self.scale, self.decimals) + 0.0
        return f"{scaled:{'+' if self.signed and scaled else ''},.{self.decimals}f}{self.suffix}"

    def fitted_to(self, estimate: Estimate) -> "Unit":
        """With more decimals, for an interval in bps that is so narrow that its ends would be shown as one."""
        width = 0 if estimate.low is None or estimate.high is None else estimate.high - estimate.low
        if self.name != "bps" or self.scale != 1 or not _ROUNDING_BPS < width < _NARROW_BPS:
            return self
        return replace(self, decimals=max(self.decimals, 1 - math.floor(math.log10(width))))

    def cell(self, value: float | None) -> Cell:
        return "n/a" if value is None else FormattedNumber(value, self.show(value))

    def interval(self, estimate: Estimate, absent: str = "") -> Bounds:
        """The interval as text that keeps its ends, or `absent` if there is none."""
        if estimate.low is None or estimate.high is None:
            return Bounds(absent, {"low": None, "high": None})
        ends = self.show(estimate.low), self.show(estimate.high)
        text = " to ".join(end.split()[0] for end in ends)  # A unit that is a word stands beside the value only.
        return Bounds(text, {"low": estimate.low, "high": estimate.high})

    def bracketed(self, estimate: Estimate) -> Compound:
        """A value and its interval in one cell, as "-3.0 (-4.2 to -1.8)"."""
        unit = self.fitted_to(estimate)
        interval = unit.interval(estimate)
        text = unit.show(estimate.estimate) + (f" ({interval})" if interval else "")
        return Compound(text, {"": estimate.estimate, **interval.values})


BPS = Unit("bps")
NAMED_BPS = Unit("bps", " bps")
PERCENT = Unit("fraction", "%", 100, signed=False)
POINTS = Unit("fraction", " pts", 100)
COEFFICIENT = Unit("correlation", decimals=3)
NUMBER = Unit("count", signed=False)


@dataclass(frozen=True)
class Row:
    """A labelled estimate. `part` marks a row that belongs to the one above, and `main` the one that matters most."""

    label: str
    estimate: Estimate
    unit: Unit = BPS
    part: bool = False
    main: bool = False
    adjusted_p: float | None = None

    @property
    def value(self) -> str:
        return self.unit.fitted_to(self.estimate).show(self.estimate.estimate)

    @property
    def interval(self) -> str:
        """The interval, or the reason that there is none."""
        return self.unit.fitted_to(self.estimate).interval(self.estimate) or self.estimate.reason or ""


@dataclass(frozen=True)
class Table:
    """A table of estimates. `key` names its files, and `last` heads the last column: what n counts, or `ADJUSTED_P`."""

    key: str
    title: str
    rows: Sequence[Row]
    note: str = ""
    last: str = field(kw_only=True)

    def header(self) -> tuple[str, str, str, str]:
        return self.title, "estimate", INTERVAL, self.last

    def cells(self, row: Row) -> tuple[str, str, str, str]:
        if self.last == ADJUSTED_P:
            last = p_text(row.adjusted_p)
        else:
            last = "" if row.estimate.estimate is None else f"{row.estimate.n:,}"
        return str(row.label), row.value, str(row.interval), last


ADJUSTED_P = "Adjusted p"
INTERVAL = "95% interval"


@dataclass(frozen=True)
class Listing:
    """Facts and text, in columns of their own. A `wide` one keeps each figure on one line, and scrolls if it must.

    Where the first heading is really the table's subject, `rows_are` heads that column in a CSV file.
    """

    key: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    wide: bool = False
    title: str = ""
    rows_are: str = ""


def cell_text(cell: Cell) -> str:
    if isinstance(cell, FormattedNumber):
        return cell.text
    if cell is None:
        return ""
    return str(cell) if isinstance(cell, str) else f"{cell:,}"


def p_text(p_value: float | None) -> str:
    if p_value is None:
        return ""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def p_cell(p_value: float | None) -> Cell:
    return "n/a" if p_value is None else FormattedNumber(p_value, p_text(p_value))


def in_points(found: Estimate) -> Estimate:
    ends = (found.estimate, found.low, found.high)
    middle, low, high = (None if value is None else 100 * value for value in ends)
    return replace(found, estimate=middle, low=low, high=high)
