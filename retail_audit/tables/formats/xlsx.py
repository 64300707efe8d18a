"""Reads Excel workbooks."""

import datetime
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.text import one_line
from retail_audit.tables.cells import Reading
from retail_audit.tables.formats import header
from retail_audit.tables.formats.archives import Blob
from retail_audit.tables.formats.assemble import Batch, build_table
from retail_audit.tables.table import InputTable

MOST_CELLS = 20_000_000  # Empty ones count, since one stray cell can make a row 16,384 long.


class _Number(str):
    """The text of a cell that is stored as a number."""

    def __init__(self, value: float) -> None:
        self.value = value


def read_workbook(blob: Blob, reading: Reading, skipped: list[str]) -> list[InputTable]:
    """The sheets that name most of the wanted columns. The others' titles are added to `skipped`."""
    try:
        sheets = dict(_sheets(blob))
    except InputError:
        raise
    except Exception as error:  # openpyxl has no error of its own, and passes on whatever its parsers raise.
        raise InputError(f"{blob.name} is a damaged workbook ({one_line(str(error))}). Save it again.") from error
    sheets = {title: rows for title, rows in sheets.items() if rows}
    if not sheets:
        raise InputError(f"{blob.name} is empty. Give a table with a header and at least one row.")
    known = {
        title: header.best_header(list(rows.values())[: header.HEAD_ROWS], reading)[0] for title, rows in sheets.items()
    }
    titles = [title for title in sheets if known[title] == max(known.values())]
    skipped += [f"the sheet {title}" for title in sheets if title not in titles]
    return [
        _table(f"{blob.name}/{one_line(title)}" if len(titles) > 1 else blob.name, sheets[title], reading)
        for title in titles
    ]


def _table(name: str, numbered: dict[int, list[str]], reading: Reading) -> InputTable:
    numbers, rows = list(numbered), list(numbered.values())
    width = max(map(len, rows[: header.HEAD_ROWS]))
    head = [cells + [""] * (width - len(cells)) for cells in rows[: header.HEAD_ROWS]]
    layout = header.find_layout(name, head, reading)
    named, end = sum(map(bool, layout.names)), len(rows)
    earliest_end = max(layout.starts + 1, len(rows) - header.FOOT_ROWS)
    while end > earliest_end and header.is_footer(rows[end - 1], named, reading):
        end -= 1
    body = [(row + [""] * width)[:width] for row in rows[layout.starts : end]]
    cells = pd.DataFrame(dict(enumerate(map(_column, zip(*body, strict=True)))), columns=range(width))
    layout = replace(layout, notes=(*layout.notes, *header.footer_notes(rows[end:])))
    return build_table(name, [Batch(cells, lambda row: f"row {numbers[layout.starts + row]}")], layout, reading)


def _column(cells: tuple[str, ...]) -> pd.Series:
    """A column as text, unless the sheet stores all of it as numbers, which no decimal mark can then change."""
    if all(isinstance(cell, _Number) or not cell for cell in cells):
        return pd.Series([cell.value if isinstance(cell, _Number) else None for cell in cells], dtype=object)
    return pd.Series(list(map(str, cells)), dtype="str")


def _sheets(blob: Blob) -> Iterator[tuple[str, dict[int, list[str]]]]:
    """Each visible sheet's rows that hold anything, as text, by number."""
    import openpyxl

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # About styles and extensions that it leaves out.
        book = openpyxl.load_workbook(blob.file, read_only=True, data_only=True)
        spanned = 0
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # Some programs state them wrongly.
                rows = {}
                for number, row in enumerate(sheet.iter_rows(), start=1):
                    spanned += max(len(row), 1)
                    if spanned > MOST_CELLS:
                        raise InputError(f"{blob.name} spans over {MOST_CELLS:,} cells, the limit. Save it as CSV.")
                    if any(cell.value is not None for cell in row):
                        rows[number] = [_text(cell) for cell in row]
                yield sheet.title, rows


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):  # The code 000001, stored as 1.
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime.timedelta):
        return str(value / datetime.timedelta(days=1))
    return _Number(value) if type(value) in (int, float) else "" if value is None else str(value)
