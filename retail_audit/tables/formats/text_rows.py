"""Splits the body of a text table into batches of cells, and knows the line of each row."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from retail_audit.core.errors import InputError
from retail_audit.tables.formats.archives import LONGEST_LINE
from retail_audit.tables.formats.assemble import Batch
from retail_audit.tables.formats.header import MOST_COLUMNS
from retail_audit.tables.scratch import Spill

_LINES_IN_A_CELL = 1000  # How far back to look for the line on which a quoted cell opens.


class _OpenQuote(InputError):
    """The text ends within a quoted cell, which more text may close."""


def split_line(line: str, separator: str) -> list[str]:
    line = line.strip(" \n") if separator == " " else line.rstrip("\n")
    if line.count(separator) > MOST_COLUMNS and '"' not in line:
        return line.split(separator, MOST_COLUMNS)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def row_batches(
    name: str, chunks: Iterable[bytes], skipped: int, separator: str, width: int, spill: Spill
) -> Iterator[Batch]:
    """`chunks` are UTF-8 with Unix line ends, cut anywhere. `skipped` lines come before them in the file."""
    waiting = b""
    for chunk in chain(chunks, [None]):
        waiting += chunk or b""
        if not (body := waiting if chunk is None else waiting[: _likely_end(waiting)]):
            continue
        records = partial(_records, name, separator, skipped)
        try:
            cells = _read_regular(body, separator, width)
            cells = _read_ragged(name, records(body), separator, width) if cells is None else cells
        except _OpenQuote:
            if chunk is None:
                raise
            continue
        lines = body.count(b"\n")
        if len(cells) == lines + (not body.endswith(b"\n")):
            yield Batch(cells, partial(_line_after, skipped), spill.keep)
        else:  # Some lines are blank or within a cell, so finding a row's means reading the text again.
            yield Batch(cells, partial(_line_among, records, spill.scratch.add(body)), spill.keep)
        waiting, skipped = waiting[len(body) :], skipped + lines


def _line_after(skipped: int, row: int) -> str:
    return f"line {skipped + row + 1}"


def _line_among(
    records: Callable[[bytes], Iterator[tuple[int, list[str]]]], body: Callable[[], bytes], row: int
) -> str:
    return f"line {next(islice(records(body()), row, None))[0]}"


def _likely_end(text: bytes) -> int:
    """The last line end that seems to be outside quotes. A wrong guess only costs time."""
    end = cut = text.rfind(b"\n") + 1
    quotes = text.count(b'"', 0, end) if b'"' in text else 0
    for _ in range(_LINES_IN_A_CELL):
        if quotes % 2 == 0:
            return cut or end
        line_start = text.rfind(b"\n", 0, cut - 1) + 1
        quotes, cut = quotes - text.count(b'"', line_start, cut), line_start
    return end


def _read_regular(body: bytes, separator: str, width: int) -> pd.DataFrame | None:
    """The quick way, for rows of one length with sound quotes; otherwise None."""
    if separator == " " or (b'"' in body and not _has_sound_quotes(body, separator)):
        return None
    first = split_line(io.BytesIO(body).readline().decode(), separator)
    names = [str(place) for place in range(max(width, len(first)))]
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(b"\n" + body),  # Or it would take a byte order mark at the start for the file's own.
            pyarrow.csv.ReadOptions(column_names=names, block_size=min(len(body) + 2, 2 * LONGEST_LINE)),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in body),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        ).to_pandas()
    except pa.ArrowInvalid:
        return None
    if len(names) == width:
        return cells
    return None if (cells.iloc[:, width:] != "").any(axis=None) else cells.iloc[:, :width]


def _has_sound_quotes(body: bytes, separator: str) -> bool:
    """pyarrow would let an unclosed quote swallow the rest of the file."""
    mark = rf"\x{ord(separator):02x}"
    cell = rf'(?:"(?:[^"]|"")*"| *(?:[^" {mark}\n][^{mark}\n]*)?)'
    pattern = rf"\A(?:{cell}[{mark}\n])*{cell}\z"
    return bool(pc.match_substring_regex(pa.scalar(body, pa.large_binary()), pattern).as_py())


def _read_ragged(name: str, records: Iterable[tuple[int, list[str]]], separator: str, width: int) -> pd.DataFrame:
    """The slow way, which can say what is wrong. Rows are numbered as they come in `records`."""
    rows = {}
    for row, (line, cells) in enumerate(records):
        if not "".join(cells).strip():
            continue
        if len(cells) < width or "".join(cells[width:]).strip():
            raise InputError(
                f"{name} line {line} has {len(cells)} cells, and the header has {width}. Fix or remove the "
                f"line, and quote any cell that holds {separator!r}."
            )
        rows[row] = cells[:width]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=range(width), dtype="str")


def _records(name: str, separator: str, skipped: int, body: bytes) -> Iterator[tuple[int, list[str]]]:
    """Each record but for empty lines, with the line on which it starts."""
    lines = map(bytes.decode, io.BytesIO(body))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if cells:
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        kind = _OpenQuote if "end of data" in str(error) else InputError
        raise kind(f"{name} line {line} is not valid CSV ({error}). Check its quotes.") from error
