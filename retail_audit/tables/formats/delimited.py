"""Reads CSV and other text with separators: finds the separator and the footer, then splits the rows in batches."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from retail_audit.core.errors import InputError
from retail_audit.tables.batches import Spill
from retail_audit.tables.cells import Reading
from retail_audit.tables.file_names import known_columns
from retail_audit.tables.formats import header as layouts
from retail_audit.tables.formats.archives import LONGEST_LINE
from retail_audit.tables.formats.assemble import Batch, build_table
from retail_audit.tables.formats.header import MOST_COLUMNS
from retail_audit.tables.formats.text import Text
from retail_audit.tables.table import InputTable

_LINES_IN_A_CELL = 1000  # How far back to look for the line on which a quoted cell opens.
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


class _OpenQuote(InputError):
    """The text ends within a quoted cell, which more text may close."""


def read_delimited(text: Text, reading: Reading) -> InputTable:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))  # A memo can pass the default of 128 kB.
    head = _head(text)
    separator, rows = _split_head([line.decode() for line in head], reading)
    layout = layouts.find_layout(text.name, rows, reading, known_columns(text.name))
    width = max((place for place, column in enumerate(layout.names) if column), default=0) + 1
    start, before_tail = sum(map(len, head[: layout.starts])), text.size - len(text.tail)
    end, footer = _find_footer(text.tail, max(start - before_tail, 0), separator, width, reading)
    notes = [*layout.notes, *layouts.footer_notes(footer)]
    if separator != "," and not reading.given.separator:
        notes.insert(0, f"Read cells separated by {_SEPARATORS[separator]}.")
    layout = replace(layout, names=layout.names[:width], notes=tuple(notes))
    body = text.between(start, before_tail + end)
    batches = _row_batches(text.name, body, layout.starts, separator, width, reading.spill)
    return build_table(text.name, batches, layout, reading, separator)


def _head(text: Text) -> list[bytes]:
    start = b""
    for chunk in text.chunks():
        if (start := start + chunk).count(b"\n") >= layouts.HEAD_ROWS:
            break
    return list(islice(io.BytesIO(start), layouts.HEAD_ROWS))


def _split_head(lines: list[str], reading: Reading) -> tuple[str, list[list[str]]]:
    """The separator, and the first lines as cells. It is the one under which a line names most columns."""
    text = "".join(lines)
    marks = [reading.given.separator] if reading.given.separator else [m for m in _SEPARATORS if m in text] or [","]
    split = {mark: [_split_line(line, mark) for line in lines] for mark in marks}
    headers = {mark: layouts.best_header(rows, reading) for mark, rows in split.items()}

    def usual_width(mark: str) -> tuple[bool, bool, int]:
        """Rank a separator where there is no header. Commas may be decimal, and a space may part date and time."""
        widths = sorted(len(cells) for cells in split[mark] if cells) or [0]
        width = widths[len(widths) // 2]
        return width > 1 and mark != " ", width > 1 and mark != ",", width

    mark = max(marks, key=lambda one: (headers[one][0] > 1 and one != " ", headers[one][0]))
    known, header = headers[mark]
    if known < 2 or reading.matcher.in_order or (mark == " " and len(split[mark][-1]) < 2):
        mark = max(marks, key=usual_width)
        return mark, split[mark]
    names = split[mark][header]
    if header + 1 < len(lines) and len(split[mark][header + 1]) == 1:  # TDX puts tabs in the header, commas below.
        for other, rows in split.items():
            if len(rows[header + 1]) == len(names) and layouts.is_data(rows[header + 1]):
                return other, [*rows[:header], names, *rows[header + 1 :]]
    return mark, split[mark]


def _find_footer(data: bytes, start: int, separator: str, width: int, reading: Reading) -> tuple[int, list[list[str]]]:
    """Where the rows end, and the lines after them."""
    end, footer = len(data), list[list[str]]()
    blank = b" \n\t" + separator.encode()
    for _ in range(layouts.FOOT_ROWS):
        tail = max(start, end - (1 << 16))
        last = tail + len(data[tail:end].rstrip(blank))
        line_start = max(data.rfind(b"\n", start, last) + 1, start)
        line = data[line_start:last].decode(errors="replace")
        # An odd number of quotes ends a cell that began on an earlier line.
        if line_start == start or line.count('"') % 2:
            break
        if not layouts.is_footer(_split_line(line, separator), width, reading):
            break
        end = line_start
        footer.insert(0, _split_line(line, separator))
    return end, footer


def _split_line(line: str, separator: str) -> list[str]:
    line = line.strip(" \n") if separator == " " else line.rstrip("\n")
    if line.count(separator) > MOST_COLUMNS and '"' not in line:
        return line.split(separator, MOST_COLUMNS)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _row_batches(
    name: str, chunks: Iterable[bytes], skipped: int, separator: str, width: int, spill: Spill
) -> Iterator[Batch]:
    """Split text into batches of rows.

    `chunks` are UTF-8 with Unix line ends, cut anywhere. `skipped` lines come before them in the file.
    """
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
    """Split rows quickly, with pyarrow. None unless they have one length and sound quotes."""
    if separator == " " or (b'"' in body and not _has_sound_quotes(body, separator)):
        return None
    first = _split_line(io.BytesIO(body).readline().decode(), separator)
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
    """Whether every quote is closed. pyarrow would let an unclosed quote swallow the rest of the file."""
    mark = rf"\x{ord(separator):02x}"
    cell = rf'(?:"(?:[^"]|"")*"| *(?:[^" {mark}\n][^{mark}\n]*)?)'
    pattern = rf"\A(?:{cell}[{mark}\n])*{cell}\z"
    return bool(pc.match_substring_regex(pa.scalar(body, pa.large_binary()), pattern).as_py())


def _read_ragged(name: str, records: Iterable[tuple[int, list[str]]], separator: str, width: int) -> pd.DataFrame:
    """Gather rows one by one, which is slow but can say what is wrong. They are numbered as in `records`."""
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
