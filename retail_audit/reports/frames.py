"""Tables and results as plain rows, with one unrounded number or one text in each cell."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields, is_dataclass
from typing import Any

from retail_audit.core.estimate import Estimate
from retail_audit.core.text import encodable
from retail_audit.reports.tables import ADJUSTED_P, INTERVAL, Bounds, Compound, FormattedNumber, Label, Listing, Table

Record = dict[str, Any]
_ABSENT = (None, "", "n/a")
_NO_BOUNDS = Bounds("", {"low": None, "high": None})


def plain_rows(table: Table | Listing) -> tuple[list[str], list[list[Any]]]:
    """A table's columns and rows, as its CSV file and its data frame hold them. What is undefined is None."""
    columns = _listing_columns(table) if isinstance(table, Listing) else _table_columns(table)
    return [encodable(name) for name, _ in columns], [
        list(row) for row in zip(*(cells for _, cells in columns), strict=True)
    ]


def _table_columns(table: Table) -> list[tuple[str, list[Any]]]:
    records, whole = [], None
    for row in table.rows:
        whole = whole if row.part else str(row.label)
        record = {"measure": str(row.label), "unit": row.unit.name, **asdict(row.estimate)}
        if table.last == ADJUSTED_P:
            record["adjusted_p"] = row.adjusted_p
        if row.part:
            record["part_of"] = whole
        records.append(record | (row.label.columns("measure", "") if isinstance(row.label, Label) else {}))
    return _by_column(records) or [(name, []) for name in ("measure", "unit", *asdict(Estimate()))]


def _listing_columns(listing: Listing) -> list[tuple[str, list[Any]]]:
    columns = []
    for place, heading in enumerate([listing.rows_are or listing.columns[0], *listing.columns[1:]]):
        cells, previous = [row[place] for row in listing.rows], listing.columns[max(place - 1, 0)]
        spread = [cell for cell in cells if isinstance(cell, Compound)] or [_NO_BOUNDS] * (heading == INTERVAL)
        is_text = place == 0 or any(type(cell) is str and cell not in _ABSENT for cell in cells)
        records = []
        for cell in cells:
            if isinstance(cell, Compound):
                records.append(cell.columns(heading, previous))
            elif is_text or cell not in _ABSENT:
                records.append({heading: cell})
            else:
                records.append(dict.fromkeys(spread[0].columns(heading, previous) if spread else [heading]))
        columns += _by_column(records) or [(heading, [])]
    return columns


def _by_column(records: list[Record]) -> list[tuple[str, list[Any]]]:
    names = dict.fromkeys(name for record in records for name in record)
    return [(name, [plain_value(record.get(name)) for record in records]) for name in names]


def plain_value(value: Any) -> Any:
    """A value as one cell. A list or a mapping becomes JSON."""
    if isinstance(value, FormattedNumber):
        return float(value)
    if isinstance(value, str):
        return encodable(value)
    return json.dumps(value, default=str) if isinstance(value, Mapping | list | tuple) else value


def _members(value: Any) -> Mapping[Any, Any] | None:
    """A record's fields or a mapping's items. None for anything else."""
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value if isinstance(value, Mapping) else None


def estimates_in(value: Any, path: str = "") -> Iterator[tuple[str, Estimate]]:
    """Each estimate in a record, by its JSON keys, as "controls.delayed_ex_ante". Lists are left out."""
    if isinstance(value, Estimate):
        yield path, value
    else:
        for key, item in (_members(value) or {}).items():
            yield from estimates_in(item, f"{path}.{key}" if path else str(key))


def flattened(value: Any, path: str = "") -> Record:
    """A record as one row, by its JSON keys. An estimate `x` is `x`, `x_low`, `x_high` and `x_p_value`.

    Lists of records are left out, since they need rows of their own.
    """
    if isinstance(value, Estimate):
        return {path: value.estimate, **{f"{path}_{end}": getattr(value, end) for end in ("low", "high", "p_value")}}
    if (members := _members(value)) is None:
        return {} if holds_records(value) else {path: encodable(value) if isinstance(value, str) else value}
    row: Record = {}
    for key, item in members.items():
        row |= flattened(item, f"{path}.{key}" if path else str(key))
    return row


def holds_records(value: Any) -> bool:
    return isinstance(value, tuple | list) and any(_members(item) is not None for item in value)
