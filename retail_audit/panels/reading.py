"""Opens CSV, Parquet and JSON Lines files as tables."""

import codecs
import csv
import glob
import io
import json
import logging
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.text import one_line
from retail_audit.panels.table import Table

log = logging.getLogger(__name__)

JSON_LINES = (".jsonl", ".ndjson")
_SUFFIXES = (".csv", ".tsv", ".parquet", *JSON_LINES)
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 20
_FORMATS = "Give a CSV, Parquet or JSON Lines file."


def find_files(source: str) -> list[Path]:
    """The file itself, the tables in a folder, or the matches of a glob."""
    path = user_path(source)
    if path.is_dir():
        entries = sorted(entry for entry in path.iterdir() if entry.name[0] != ".")
        files = [entry for entry in entries if is_table(entry)]
        if not files:
            raise InputError(f"The folder {source} holds no CSV, Parquet or JSON Lines file. Check the path.")
        if skipped := [entry.name for entry in entries if not is_table(entry)]:
            log.warning("Not read from %s: %s. A glob can name them.", source, one_line(", ".join(skipped), 200))
        return files
    if path.exists():
        return [path]
    matches = sorted(Path(match) for match in glob.glob(str(path), recursive=True))  # noqa: PTH207
    if not matches:
        raise InputError(f"{source}: no such file or folder. Check the path.")
    return matches


def is_table(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and path.is_file()


def is_parquet(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == b"PAR1"
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_table(path: Path, expected: Collection[str]) -> Table:
    """Read one file. `expected` column names pick out a text file's header line and separator."""
    if is_parquet(path):
        table = _read_parquet(path)
    elif path.suffix.lower() in JSON_LINES:
        table = _read_json_lines(path)
    else:
        table = _read_delimited(path, expected)
    return _with_rows(table)


def from_frame(frame: pd.DataFrame, name: str = "The data frame") -> Table:
    """A table from a frame in memory. Named index levels count as columns."""
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    return _with_rows(Table(name, frame.rename(columns=_column_name), lambda row: f"row {row + 1}"))


def _with_rows(table: Table) -> Table:
    if table.frame.empty:
        raise InputError(f"{table.name} has no rows. Give a table with a header and at least one row.")
    return table


def _column_name(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def _read_parquet(path: Path) -> Table:
    try:
        return from_frame(pq.read_table(path).to_pandas(), str(path))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file ({one_line(str(error))}). Write it again.") from error


def _decode(path: Path) -> str:
    data = path.read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not wide and (data.count(b"\0", 0, 4096) > 8 or data.startswith((b"PK\3\4", b"\x1f\x8b"))):
        raise InputError(f"{path} is not text: it may be compressed, or a spreadsheet. {_FORMATS}")
    if not wide and b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise InputError(f"{path} line {line} holds a NUL byte, so the file may be damaged. Fix or remove the line.")
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} line {line} is not UTF-8 text. Save the file as UTF-8.") from error


def _read_json_lines(path: Path) -> Table:
    records, lines = [], []
    for number, line in enumerate(io.StringIO(_decode(path), newline=None), start=1):
        if not line.strip():
            continue
        try:
            records.append({_column_name(key): value for key, value in json.loads(line).items()})
        except (ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"{path} line {number} is not a JSON object. Write one object a line.") from error
        lines.append(number)
    return Table(str(path), pd.DataFrame(records, dtype=object), lambda row: f"line {lines[row]}")


def _read_delimited(path: Path, expected: Collection[str]) -> Table:
    text = _decode(path)
    if not text.strip():
        raise InputError(f"{path} is empty. Give a table with a header and at least one row.")
    stream = io.StringIO(text, newline=None)
    skipped, separator = _find_header(list(islice(stream, _HEADER_WITHIN_LINES)), expected)
    stream.seek(0)
    for _ in range(skipped):
        stream.readline()
    rows, lines = [], []
    for line, cells in _records(path, stream, separator, skipped):
        rows.append(cells)
        lines.append(line)
    if not rows:
        return Table(str(path), pd.DataFrame(), str)
    header = [_column_name(name) for name in rows[0]]
    width = max(index for index, name in enumerate(header) if name) + 1
    for line, cells in zip(lines, rows, strict=True):
        if len(cells) != width:
            if len(cells) < width or "".join(cells[width:]).strip():
                raise InputError(
                    f"{path} line {line} has {len(cells)} of the header's {width} cells. Fix or remove the "
                    f"line, and quote any cell that holds {separator!r}."
                )
            del cells[width:]
    frame = pd.DataFrame(rows[1:], columns=header[:width], dtype="str")
    return Table(str(path), frame, lambda row: f"line {lines[row + 1]}")


def _records(path: Path, stream: io.StringIO, separator: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    """Each record that holds anything, with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))  # A memo can pass the default of 128 kB.
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path} line {line} is not valid CSV ({error}). Check its quotes.") from error


def _find_header(lines: list[str], expected: Collection[str]) -> tuple[int, str]:
    """The number of lines above the header, and the separator: the pair that names most columns."""

    def known_names(candidate: tuple[int, str]) -> int:
        cells = lines[candidate[0]].split(candidate[1])
        return len({_column_name(cell.strip().strip('"')) for cell in cells}.intersection(expected))

    candidates = [(line, separator) for line in range(len(lines)) for separator in _SEPARATORS]
    return max(candidates, key=known_names)
