"""Tables as CSV and LaTeX. Text stays text in both."""

import csv
import io
from dataclasses import asdict, fields

from retail_audit.core.estimate import Estimate
from retail_audit.core.text import printable, spreadsheet_text
from retail_audit.reports.tables import ADJUSTED_P, Cell, Listing, Table, cell_text

# A bracket or star after the end of a row would be read as that command's option, so both go in braces.
_LATEX = str.maketrans(
    {
        **{mark: "\\" + mark for mark in "&%$#_{}"},
        **{mark: "{" + mark + "}" for mark in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
    }
)
_LONG_TEXT = 45  # A column with a longer cell wraps.


def as_csv(table: Table | Listing) -> str:
    """Unrounded numbers, with every field of each estimate."""
    rows: list[list[Cell]]
    if isinstance(table, Listing):
        rows = [list(table.columns), *map(list, table.rows)]
    else:
        adjusted = table.last == ADJUSTED_P
        rows = [["measure", "unit", *(field.name for field in fields(Estimate)), *["adjusted_p"] * adjusted]]
        rows += [[r.label, r.unit.name, *asdict(r.estimate).values(), *[r.adjusted_p] * adjusted] for r in table.rows]
    text = io.StringIO()
    csv.writer(text).writerows([spreadsheet_text(c) if isinstance(c, str) else c for c in row] for row in rows)
    return text.getvalue()


def as_latex(table: Table | Listing) -> str:
    """A `tabular` that needs no package."""
    if isinstance(table, Listing):
        rows = [list(table.columns), *([cell_text(cell) for cell in row] for row in table.rows)]
        indents = [False] * len(rows)
    else:
        rows = [list(table.header()), *(list(table.cells(row)) for row in table.rows)]
        indents = [False, *(row.part for row in table.rows)]
    aligns = "l" * len(rows[0]) if isinstance(table, Listing) else "lrrr"
    columns = [
        r"p{0.4\linewidth}" if max(map(len, cells)) > _LONG_TEXT else align
        for cells, align in zip(zip(*rows, strict=True), aligns, strict=True)
    ]
    head, *body = (
        r"\quad " * indent + " & ".join(printable(cell).translate(_LATEX) for cell in row) + r" \\"
        for row, indent in zip(rows, indents, strict=True)
    )
    return "\n".join(
        [
            r"\begin{tabular}{" + "".join(columns) + "}",
            r"\hline",
            head,
            r"\hline",
            *body,
            r"\hline",
            r"\end{tabular}",
            "",
        ]
    )
