"""Text with separators: CSV, TSV and their kin."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from retail_audit.core.errors import InputError
from retail_audit.panels.file_names import known_columns
from retail_audit.panels.formats import layout as layouts
from retail_audit.panels.formats.unpacking import LONGEST_LINE
from retail_audit.panels.table import Reading, Table

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


def read_delimited(name: str, data: bytes, reading: Reading) -> Table:
    """`data` is UTF-8 with Unix line ends."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))  # A memo can pass the default of 128 kB.
    head = [line.decode() for line in islice(io.BytesIO(data), layouts.HEAD_ROWS)]
    separator, rows = _split_head(head, reading)
    layout = layouts.find_layout(name, rows, reading, known_columns(name))
    width = max((place for place, column in enumerate(layout.names) if column), default=0) + 1
    start = sum(len(line.encode()) for line in head[: layout.starts])
    end, footer = _find_footer(data, start, separator, width)
    body = data[start:end]

    def records() -> Iterator[tuple[int, list[str]]]:
        return _records(name, body, separator, layout.starts)

    cells = _read_regular(body, separator, width)
    if cells is None:
        cells = _read_ragged(name, records, separator, width)
    notes = [*layout.notes, *layouts.footer_notes(footer)]
    if separator != "," and not reading.given.separator:
        notes.insert(0, f"Read cells separated by {_SEPARATORS[separator]}.")
    layout = replace(layout, names=layout.names[:width], notes=tuple(notes))
    return layouts.build_table(
        name, cells, layout, lambda row: f"line {next(islice(records(), row, None))[0]}", reading, separator
    )


def _split(line: str, separator: str) -> list[str]:
    line = line.strip(" \n") if separator == " " else line.rstrip("\n")
    if line.count(separator) > layouts.MOST_COLUMNS and '"' not in line:
        return line.split(separator, layouts.MOST_COLUMNS)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _split_head(lines: list[str], reading: Reading) -> tuple[str, list[list[str]]]:
    """The separator, and the first lines as cells. It is the one under which a line names most columns."""
    text = "".join(lines)
    marks = [reading.given.separator] if reading.given.separator else [m for m in _SEPARATORS if m in text] or [","]
    split = {mark: [_split(line, mark) for line in lines] for mark in marks}
    headers = {mark: layouts.best_header(rows, reading) for mark, rows in split.items()}

    def usual_width(mark: str) -> tuple[bool, bool, int]:
        """In a file with no header, commas may be decimal, and a space may lie between date and time."""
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


def _find_footer(data: bytes, start: int, separator: str, width: int) -> tuple[int, list[list[str]]]:
    """Where the rows end, and the lines after them."""
    end, footer = len(data), list[list[str]]()
    blank = b" \n\t" + separator.encode()
    for _ in range(layouts.FOOT_ROWS):
        tail = max(start, end - (1 << 16))
        last = tail + len(data[tail:end].rstrip(blank))
        line_start = max(data.rfind(b"\n", start, last) + 1, start)
        line = data[line_start:last].decode(errors="replace")
        # An odd number of quotes ends a cell that began on an earlier line.
        if line_start == start or line.count('"') % 2 or not layouts.is_footer(_split(line, separator), width):
            break
        end = line_start
        footer.insert(0, _split(line, separator))
    return end, footer


def _read_regular(body: bytes, separator: str, width: int) -> pd.DataFrame | None:
    """The quick way, for rows of one length with sound quotes; otherwise None."""
    if separator == " " or (b'"' in body and not _has_sound_quotes(body, separator)):
        return None
    first = _split(io.BytesIO(body).readline().decode(), separator)
    names = [str(place) for place in range(max(width, len(first)))]
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, block_size=min(len(body) + 1, 2 * LONGEST_LINE)),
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


def _read_ragged(
    name: str, records: Callable[[], Iterator[tuple[int, list[str]]]], separator: str, width: int
) -> pd.DataFrame:
    """The slow way, which can say what is wrong. Rows are numbered as `records` yields them."""
    rows = {}
    for row, (line, cells) in enumerate(records()):
        if not "".join(cells).strip():
            continue
        if len(cells) < width or "".join(cells[width:]).strip():
            raise InputError(
                f"{name} line {line} has {len(cells)} cells, and the header has {width}. Fix or remove the "
                f"line, and quote any cell that holds {separator!r}."
            )
        rows[row] = cells[:width]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=range(width), dtype="str")


def _records(name: str, body: bytes, separator: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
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
        raise InputError(f"{name} line {line} is not valid CSV ({error}). Check its quotes.") from error
