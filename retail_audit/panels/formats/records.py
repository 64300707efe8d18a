"""Tables whose columns come named and typed: data frames, Parquet and JSON."""

import io
import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from retail_audit.core.errors import InputError
from retail_audit.core.text import encodable, one_line
from retail_audit.panels.formats.layout import MOST_COLUMNS, Layout, NotATable, build_table
from retail_audit.panels.formats.unpacking import Blob, check_size
from retail_audit.panels.table import Reading, Table


def read_frame(name: str, frame: pd.DataFrame, reading: Reading, locate: Callable[[int], str] | None = None) -> Table:
    """Named levels of the index count as columns, and so does an index of times."""
    symbols = None
    if frame.columns.nlevels == 2:  # As yfinance gives them, either way up.
        levels = [[str(label) for label in frame.columns.get_level_values(level)] for level in (0, 1)]
        names, symbols = sorted(levels, key=lambda level: -len(reading.matcher.match(level)))
    else:
        names = [str(label) for label in frame.columns]
    frame = frame.set_axis(range(len(names)), axis=1)
    for level in reversed(range(frame.index.nlevels)):
        values = frame.index.get_level_values(level)
        label = "" if values.name is None else str(values.name)
        if label not in names if label else isinstance(values, pd.DatetimeIndex):
            frame.insert(0, len(names), values)
            names, symbols = [label, *names], symbols and ["", *symbols]
    if in_order := reading.matcher.in_order:
        names = [*in_order, *["-"] * len(names)][: len(names)]
    if not names:
        raise InputError(f"{name} has no rows. Give a table with a header and at least one row.")
    frame, layout = frame.reset_index(drop=True), Layout(names, 0, symbols)
    return build_table(name, frame, layout, locate or (lambda row: f"row {row + 1}"), reading)


def read_parquet(blob: Blob, reading: Reading) -> Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(blob.data))
        about = file.metadata
        stated = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        check_size(blob.name, max(stated, 8 * about.num_rows * about.num_columns), len(blob.data))
        frame = file.read().to_pandas()
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{blob.name} is a damaged Parquet file ({one_line(str(error))}). Write it again.") from error
    return read_frame(blob.name, frame, reading)


def is_json(name: str, data: bytes) -> bool:
    start = b"".join(data[:200].split())
    return name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json")) or start.startswith((b'{"', b"[{"))


def read_json(name: str, data: bytes, reading: Reading) -> Table:
    """JSON Lines, or one array of objects."""
    if data[:200].lstrip().startswith(b"["):
        try:
            records = [_record(item) for item in json.loads(data)]
        except (ValueError, AttributeError, RecursionError) as error:
            line = f" line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            raise NotATable(f"{name}{line} is not a JSON array of objects. Write one object a line.") from error
        return _from_records(name, records, reading, lambda row: f"item {row + 1}")
    records, lines = [], []
    for number, text in enumerate(io.BytesIO(data), start=1):
        if text.strip() and not text.lstrip().startswith((b"//", b"#", b"```")):
            try:
                records.append(_record(json.loads(text)))
            except (ValueError, AttributeError, RecursionError) as error:
                kind = InputError if records else NotATable
                raise kind(f"{name} line {number} is not a JSON object. Write one object a line.") from error
            lines.append(number)
    return _from_records(name, records, reading, lambda row: f"line {lines[row]}")


def _from_records(name: str, records: list[dict[str, Any]], reading: Reading, locate: Callable[[int], str]) -> Table:
    if len(set().union(*records)) > MOST_COLUMNS:
        raise InputError(f"{name} has over {MOST_COLUMNS:,} keys, which is the limit. Give each object the same keys.")
    return read_frame(name, pd.DataFrame(records, dtype=object), reading, locate)


def _record(item: Any) -> dict[str, Any]:
    return {_key(key): value for key, value in item.items()}


@lru_cache(maxsize=4096)
def _key(key: str) -> str:
    """One spelling for a key that changes case from line to line."""
    return encodable(key.strip().lower())
