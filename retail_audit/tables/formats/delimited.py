"""Text with separators: CSV, TSV and their kin."""

import csv
import io
from dataclasses import replace
from itertools import islice

from retail_audit.tables.cells import Reading
from retail_audit.tables.file_names import known_columns
from retail_audit.tables.formats import header as layouts
from retail_audit.tables.formats.archives import LONGEST_LINE
from retail_audit.tables.formats.assemble import build_table
from retail_audit.tables.formats.text import Text
from retail_audit.tables.formats.text_rows import row_batches, split_line
from retail_audit.tables.table import Table

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


def read_delimited(text: Text, reading: Reading) -> Table:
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
    batches = row_batches(text.name, body, layout.starts, separator, width, reading.spill)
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
    split = {mark: [split_line(line, mark) for line in lines] for mark in marks}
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
        if not layouts.is_footer(split_line(line, separator), width, reading):
            break
        end = line_start
        footer.insert(0, split_line(line, separator))
    return end, footer
