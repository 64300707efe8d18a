"""A table as CSV, in which a spreadsheet runs no text as a formula."""

import csv
import io
from dataclasses import asdict, fields

from retail_audit.core.estimate import Estimate
from retail_audit.core.text import spreadsheet_text
from retail_audit.reports.tables import ADJUSTED_P, Cell, Listing, Table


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
