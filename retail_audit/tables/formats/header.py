"""Finds the table among a file's rows: its header, and the titles, units and totals around it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retail_audit.core.errors import InputError
from retail_audit.core.text import count, one_line
from retail_audit.tables.cells import Reading
from retail_audit.tables.column_names import name_key
from retail_audit.tables.formats.side_by_side import side_by_side

HEAD_ROWS, FOOT_ROWS = 60, 20
MOST_COLUMNS = 20_000
_DIGIT = re.compile(r"\d")
DATED = re.compile(r"\d+[-/.年]\d+[-/.月]\d+|\d:\d\d")
_FIGURE = re.compile(r"[ +$-]*\d(?!\. [A-Za-z])")  # "4. close" is a name.
_TOTAL = re.compile(
    r"(?i:(grand |sub)?totals?|summe|gesamt|合计|总计)\W*|(Sum|Average|Mean|Count)\W*"
)  # SUM is a ticker.

Rows = Sequence[Sequence[str]]


class NotATable(InputError):
    """A file or sheet that has neither a known header nor rows of numbers, such as a read-me."""


class NoRows(NotATable):
    """A file that is empty, or has only a header."""

    def __init__(self, name: str, problem: str = "has no rows") -> None:
        super().__init__(f"{name} {problem}. Give a table with a header and at least one row.")


@dataclass(frozen=True)
class Layout:
    """Where a table is: its columns' `names`, the row on which data `starts`, and any `symbols` side by side."""

    names: Sequence[str]
    starts: int
    symbols: Sequence[str] | None = None
    notes: tuple[str, ...] = ()


def is_data(cells: Sequence[str]) -> bool:
    return sum(bool(_FIGURE.match(cell)) for cell in cells) >= 2


def best_header(rows: Rows, reading: Reading) -> tuple[int, int]:
    """How many wanted columns the best row names, and which row that is."""
    scores: list[int] = []
    for row, cells in enumerate(rows):
        if max(scores, default=0) > 1 and is_data(cells) and is_data(rows[row - 1]):
            break  # The table has begun, so a better header would belong to another.
        scores.append(len(reading.matcher.match(cells)))
    return max(scores, default=0), int(np.argmax(scores or [0]))


def find_layout(name: str, rows: Rows, reading: Reading, in_order: Sequence[str] = ()) -> Layout:
    """Find the table in a file's first rows. `in_order` names the columns of a format that has no header."""
    if max(map(len, rows), default=0) > MOST_COLUMNS:
        raise InputError(f"{name} has over {MOST_COLUMNS:,} columns, which is the limit. Give one row for each record.")
    first_data = next((row for row, cells in enumerate(rows) if is_data(cells)), None)
    if first_data is not None and (in_order := reading.matcher.in_order or in_order):
        spare = len(rows[first_data]) - len(in_order)
        if spare < 0:
            raise InputError(
                f"--columns names {len(in_order)} columns, and {name} has {len(rows[first_data])}. Name each in order."
            )
        return Layout([*in_order, *["-"] * spare], first_data, notes=_skipped(rows[:first_data], "above"))
    known, header = best_header(rows, reading)
    if known < 2:  # Symbols that are numbers make a header look like data.
        above = [row for row in range(len(rows))[: (first_data or 0) + 1] if side_by_side(rows[row], reading)]
        header = above[-1] if above else _unknown_header(name, rows, first_data, reading)
    names, top, starts, symbols = [cell.strip() for cell in rows[header]], header, header + 1, None
    for other in (header + 1, header - 1):
        if 0 <= other < len(rows) and _names_symbols(rows[other], names):
            names[0], symbols, top, starts = "", rows[other], min(header, other), max(header, other) + 1
            break
    if not symbols and (found := side_by_side(names, reading)):
        names, symbols = found
    below = starts
    while below < len(rows) and below < starts + 3 and not _DIGIT.search("".join(rows[below])):
        below += 1
    if reading.is_prose or below == len(rows) or not is_data(rows[below]):
        below = starts
    units = () if symbols else rows[starts:below]
    return Layout(names, below, symbols, (*_skipped(rows[:top], "above"), *_skipped(units, "under the header of")))


def _unknown_header(name: str, rows: Rows, first_data: int | None, reading: Reading) -> int:
    """The row above the data, so that the caller can say which columns it lacks."""
    if first_data is None:
        if not any("".join(cells).strip() for cells in rows):
            raise NoRows(name)
        start = one_line(next(" ".join(cells).strip() for cells in rows if "".join(cells).strip()), 60)
        fix = reading.fix("Give a table with a header", "--separator and --columns")
        raise NotATable(f'{name} does not look like a table: it begins "{start}". {fix}')
    for row in reversed(range(first_data)):
        named = sum(bool(cell.strip()) for cell in rows[row])
        if named > max(len(rows[first_data]) / 2, 1) or (named and reading.matcher.match(rows[row])):
            return row
    fix = reading.fix("Add a header line", "--columns with their names in order, as in timestamp,open,high,low,close")
    raise InputError(
        f'{name} has no header, so its columns are unknown. It begins "{one_line(",".join(rows[first_data]))}". {fix}'
    )


def _names_symbols(cells: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a row beside the header gives each column's symbol, as yfinance and pandas write it."""
    if len(cells) != len(names) or len(cells) < 2 or not all(cell.strip() for cell in cells[1:]):
        return False
    corner = name_key(cells[0]), name_key(names[0])
    if corner[0] in ("ticker", "symbols") and corner[1] in ("price", "attributes"):
        return True
    return corner == ("", "") and not DATED.search("".join(cells)) and len(set(names)) < len(names)


def is_footer(cells: Sequence[str], width: int, reading: Reading) -> bool:
    """Whether a last row is a total or a remark. A row of data that was cut short is neither."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    if reading.is_prose and len(filled) > 1:
        return False
    if not filled or not _DIGIT.search("".join(filled)):
        return True
    if _TOTAL.fullmatch(filled[0]) and not DATED.search(" ".join(filled)):
        return len(filled) < width or width == 2
    in_words = not filled[0][0].isdigit() and bool(re.search("[ :\uff1a#]", filled[0]))
    return (
        (in_words or bool(re.fullmatch(r"\d+ \D+", filled[0]))) and len(filled) < min(width, 3) and not is_data(filled)
    )


def footer_notes(rows: Rows) -> tuple[str, ...]:
    return _skipped(rows, "below")


def _skipped(rows: Rows, where: str) -> tuple[str, ...]:
    texts = [text for cells in rows if (text := " ".join(filter(None, map(str.strip, cells))))]
    return (f'Skipped {count(len(texts), "line")} {where} the table: "{one_line(texts[0], 40)}".',) if texts else ()
