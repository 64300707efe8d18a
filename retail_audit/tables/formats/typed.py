"""Tables whose columns come named and typed: data frames, Parquet, Feather and JSON."""

import io
import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from retail_audit.core.errors import InputError
from retail_audit.core.text import encodable, one_line
from retail_audit.tables import batches
from retail_audit.tables.cells import Reading
from retail_audit.tables.file_names import known_columns
from retail_audit.tables.formats.archives import MIB, Blob, check_size
from retail_audit.tables.formats.assemble import Batch, build_table
from retail_audit.tables.formats.header import MOST_COLUMNS, Layout, NoRows, NotATable
from retail_audit.tables.formats.side_by_side import side_by_side
from retail_audit.tables.formats.text import Text
from retail_audit.tables.table import InputTable


def _row(row: int) -> str:
    return f"row {row + 1}"


def _item(row: int) -> str:
    return f"item {row + 1}"


def read_frame(name: str, frame: pd.DataFrame, reading: Reading, locate: Callable[[int], str] = _row) -> InputTable:
    cells, layout = _flattened(name, frame, reading)
    return build_table(name, [Batch(cells, locate)], layout, reading)


def _flattened(name: str, frame: pd.DataFrame, reading: Reading) -> tuple[pd.DataFrame, Layout]:
    """A frame's cells and layout. Named levels of the index count as columns, and so does an index of times."""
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
        is_column = label not in names if label else isinstance(values, pd.DatetimeIndex)
        if is_column:
            frame.insert(0, len(names), values)
            names = [label, *names]
            if symbols:
                symbols = ["", *symbols]
    if in_order := reading.matcher.in_order:
        names = [*in_order, *["-"] * len(names)][: len(names)]
    elif not symbols and (found := side_by_side(names, reading)):
        names, symbols = found
    if not names:
        raise NoRows(name)
    return frame.reset_index(drop=True), Layout(names, 0, symbols)


def read_parquet(blob: Blob, reading: Reading) -> InputTable:
    def numbered() -> Iterator[Batch]:
        start = 0
        for frame in frames:
            cells = _flattened(blob.name, frame, reading)[0].set_axis(pd.RangeIndex(start, start + len(frame)))
            yield Batch(cells, _row, reading.spill.keep)
            start += len(frame)

    frames = _parquet_frames(blob)
    return build_table(blob.name, numbered(), _flattened(blob.name, next(frames), reading)[1], reading)


def _parquet_frames(blob: Blob) -> Iterator[pd.DataFrame]:
    """A frame with no rows, and then the batches."""
    try:
        file = pq.ParquetFile(blob.file, buffer_size=MIB, pre_buffer=False)  # A row group may be the whole file.
        about, schema = file.metadata, file.schema_arrow
        stated = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        check_size(blob.name, max(stated, 8 * about.num_rows * about.num_columns), blob.size)
        counted, start = _counted_index(schema, about.num_rows), 0
        rows = (pa.Table.from_batches([one]) for one in file.iter_batches(batches.ROWS, use_threads=False))
        for batch in chain([schema.empty_table()], rows):
            frame = batch.to_pandas(date_as_object=False, split_blocks=True, use_threads=False)
            yield frame if counted is None else frame.set_axis(counted[start : start + len(frame)])
            start += len(frame)
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{blob.name} is a damaged Parquet file ({one_line(str(error))}). Write it again.") from error


def read_feather(blob: Blob, reading: Reading) -> InputTable:
    try:
        file, parts, size = pa.ipc.open_file(blob.file), [], 0
        for place in range(file.num_record_batches):
            parts.append(file.get_batch(place))
            check_size(blob.name, size := size + parts[-1].nbytes, blob.size)
        frame = pa.Table.from_batches(parts, file.schema).to_pandas(date_as_object=False, use_threads=False)
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{blob.name} is a damaged Feather file ({one_line(str(error))}). Write it again.") from error
    return read_frame(blob.name, frame, reading)


def _counted_index(schema: pa.Schema, size: int) -> pd.RangeIndex | None:
    """The file's index, if it is a range. pandas stores one by its ends alone, so no batch has it."""
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["kind"] == "range":
            counted = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
            return counted if len(counted) == size else None
    return None


def is_json(text: Text) -> bool:
    start = b"".join(b"".join(text.between(0, 200)).split())
    named = text.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))
    return named or start.startswith((b'{"', b"[{"))


def read_json(text: Text, reading: Reading) -> InputTable:
    """Read JSON Lines, or one array of objects, or of rows whose columns the user or the file's name gives."""
    name, data = text.name, text.whole()
    if data[:200].lstrip().startswith(b"["):
        try:
            items, in_order = json.loads(data), reading.matcher.in_order or known_columns(name)
            if in_order and all(isinstance(item, list) and len(item) >= len(in_order) for item in items):
                frame = pd.DataFrame(items, dtype=object).iloc[:, : len(in_order)]
                return read_frame(name, frame.set_axis(in_order, axis=1) if items else frame, reading, _item)
            records = [_record(item) for item in items]
        except (ValueError, AttributeError, RecursionError) as error:
            line = f" line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            fix = reading.fix("Write one object a line", "--columns with the names of each row's values in order")
            raise NotATable(f"{name}{line} is not a JSON array of objects. {fix}") from error
        return _from_records(name, records, reading, _item)
    records, lines = [], []
    for number, row in enumerate(io.BytesIO(data), start=1):
        if row.strip() and not row.lstrip().startswith((b"//", b"#", b"```")):
            try:
                records.append(_record(json.loads(row)))
            except (ValueError, AttributeError, RecursionError) as error:
                kind = InputError if records else NotATable
                raise kind(f"{name} line {number} is not a JSON object. Write one object a line.") from error
            lines.append(number)
    return _from_records(name, records, reading, lambda row: f"line {lines[row]}")


def _from_records(
    name: str, records: list[dict[str, Any]], reading: Reading, locate: Callable[[int], str]
) -> InputTable:
    if len(set().union(*records)) > MOST_COLUMNS:
        raise InputError(f"{name} has over {MOST_COLUMNS:,} keys, which is the limit. Give each object the same keys.")
    return read_frame(name, pd.DataFrame(records, dtype=object), reading, locate)


def _record(item: Any) -> dict[str, Any]:
    return {_key(key): value for key, value in item.items()}


@lru_cache(maxsize=4096)
def _key(key: str) -> str:
    """One spelling for a key that changes case from line to line."""
    return encodable(key.strip().lower())
