"""A table of results, apart from the format that it is shown in."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from retail_audit.core.estimate import Estimate
from retail_audit.core.text import one_line, printable

WIDTH = 100


@dataclass(frozen=True)
class Unit:
    """How to show a figure: for a share as a percentage, `Unit("%", 100, signed=False)`."""

    suffix: str = ""
    scale: float = 1.0
    decimals: int = 1
    signed: bool = True

    def show(self, value: float) -> str:
        scaled = round(value * self.scale, self.decimals) + 0.0
        return f"{scaled:{'+' if self.signed and scaled else ''},.{self.decimals}f}{self.suffix}"

    def interval(self, estimate: Estimate) -> str:
        if estimate.low is None or estimate.high is None:
            return ""
        return f"{self.show(estimate.low)} to {self.show(estimate.high)}"


BPS = Unit()
SHARE = Unit("%", 100, signed=False)


@dataclass(frozen=True)
class Row:
    label: str
    estimate: Estimate
    unit: Unit = BPS

    def cells(self) -> tuple[str, str, str, str]:
        """The label, value, interval and count. A reason stands in for a missing interval."""
        found = self.estimate
        if found.estimate is None:
            return self.label, "n/a", found.reason or "", ""
        return (
            self.label,
            self.unit.show(found.estimate),
            self.unit.interval(found) or found.reason or "",
            f"{found.n:,}",
        )


@dataclass(frozen=True)
class Table:
    """`key` names its files. `counted` says what the n of each row counts."""

    key: str
    title: str
    rows: Sequence[Row]
    note: str = ""
    counted: str = "stock-days"


def paragraph(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )


def as_text(table: Table) -> str:
    """Aligned columns. A reason runs on from the place of the interval."""
    header = (table.title, "estimate", "95% interval", table.counted)
    rows = [("  " + one_line(row.label, 200), *row.cells()[1:]) for row in table.rows]
    label_width = max(48, *(cell_len(cells[0]) for cells in [header, *rows]))
    lines = [
        f"{label}{' ' * (label_width - cell_len(label))} {value:>9}   {interval:<22} {number:>10}".rstrip()
        for label, value, interval, number in [header, *rows]
    ]
    return "\n".join([*lines, *([paragraph(table.note, "  ")] if table.note else [])])
