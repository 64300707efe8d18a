"""Tables and paragraphs as plain text."""

import textwrap

from rich.cells import cell_len

from retail_audit.core.text import one_line, printable
from retail_audit.reports.tables import Listing, Table, cell_text

_WIDTH = 100


def paragraph(text: str, indent: str = "") -> str:
    lines = textwrap.wrap(printable(text), _WIDTH - len(indent), break_on_hyphens=False, break_long_words=False)
    return "\n".join(indent + line for line in lines)


def as_text(table: Table) -> str:
    """A table in aligned columns. A reason runs on from the place of the interval."""
    title, *heads = table.header()
    rows = [[one_line(title, 200), *heads]]
    for row in table.rows:
        label, *rest = table.cells(row)
        rows.append([("    " if row.part else "  ") + one_line(label, 200), *rest])
    width = max(50, *(cell_len(cells[0]) for cells in rows))
    lines = [
        f"{label}{' ' * (width - cell_len(label))} {value:>10}   {interval:<24} {last:>10}".rstrip()
        for label, value, interval, last in rows
    ]
    return "\n".join([*lines, *([paragraph(table.note, "  ")] if table.note else [])])


def listing_text(listing: Listing) -> str:
    """A listing in aligned columns. Each row's name has a line of its own, so that long names do not widen it."""
    rows = [[one_line(cell_text(cell), 200) for cell in row] for row in (listing.columns, *listing.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        f"{row[0]}\n   " + "  ".join(cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True))
        for row in rows
    )


def grid_text(listing: Listing) -> str:
    """A listing in aligned columns, a line to a row. A name too long for that has a line of its own."""
    rows = [[one_line(cell_text(cell), _WIDTH) for cell in row] for row in (listing.columns, *listing.rows)]
    first, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    first = max(0, min(first, _WIDTH - sum(widths) - 2 * len(widths)))
    lines = []
    for name, *cells in rows:
        lead = name + " " * (first - cell_len(name)) if cell_len(name) <= first else f"{name}\n{' ' * first}"
        lines.append("  ".join([lead, *map(str.rjust, cells, widths)]).rstrip())
    return "\n".join(lines)
