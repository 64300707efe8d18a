"""The table reader: from a file, folder, glob or data frame to tables under the caller's column names."""

import glob
import logging
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import pandas as pd
import pyarrow as pa

from retail_audit.core.errors import InputError
from retail_audit.core.files import unreadable, user_path
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.text import one_line
from retail_audit.tables.batches import Column, Piece
from retail_audit.tables.cells import Reading
from retail_audit.tables.column_names import TIME, Vocabulary
from retail_audit.tables.file_names import freqtrade_kind, symbols_in
from retail_audit.tables.formats.archives import FEATHER, PARQUET, Blob, has_table_name, is_hidden, unpack
from retail_audit.tables.formats.delimited import read_delimited
from retail_audit.tables.formats.header import NoRows, NotATable
from retail_audit.tables.formats.text import as_utf8
from retail_audit.tables.formats.typed import is_json, read_feather, read_frame, read_json, read_parquet
from retail_audit.tables.formats.xlsx import read_workbook
from retail_audit.tables.table import InputTable

log = logging.getLogger(__name__)

JSON_LINES = (".jsonl", ".ndjson")
# Ways to write a time that do not mix within one table: year first, with an offset, and as a count.
_STYLES = tuple(map(re.compile, (r"\d{4}[-/.]\d\d?[-/.]\d", r":\d\d[.\d]* ?(Z|UTC|[+-]\d)", r"^\d{10}")))


def find_files(source: str) -> list[Path]:
    """The file itself, the tables in a folder (or in its subfolders, if it has none), or the matches of a glob."""
    path = user_path(source)
    if path.is_dir():
        entries = sorted(entry for entry in path.iterdir() if not is_hidden(entry.name))
        if not any(map(is_table, entries)):
            below = (entry for entry in path.rglob("*") if not is_hidden(entry.relative_to(path).as_posix()))
            entries = sorted(entry for entry in below if entry.is_file())
        files = [entry for entry in entries if is_table(entry)]
        if not files:
            raise InputError(f"The folder {source} holds no CSV, Parquet, JSON Lines or xlsx file. Check the path.")
        if skipped := [entry.name for entry in entries if not is_table(entry)]:
            log.warning("Not read from %s: %s. A glob can name them.", source, one_line(", ".join(skipped), 200))
        return files
    if path.exists():
        return [path]
    matches = sorted(Path(match) for match in glob.glob(str(path), recursive=True))  # noqa: PTH207
    if not (files := [match for match in matches if not match.is_dir()]):
        advice = "To read what is in the folders it matches, end it in /*." if matches else "Check the path."
        raise InputError(f"{source}: no such file or folder. {advice}")
    return files


def is_table(path: Path) -> bool:
    return has_table_name(path.name) and freqtrade_kind(path.name) in (None, "prices") and path.is_file()


def is_parquet(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == PARQUET
    except OSError as error:
        raise unreadable(path, error) from error


def read_tables(
    files: Iterable[Path], vocabulary: Vocabulary, settings: TableSettings | None = None
) -> list[InputTable]:
    """Every table in some files. Those that are written alike are joined, so one's dates can settle another's.

    Args:
        files: From `find_files`.
        vocabulary: The wanted columns and their other names. No other column is kept.
        settings: The user's flags. Leave it out for a command that has none, and no message will name one.
    """
    reading = Reading(vocabulary, settings)
    alike: dict[object, list[InputTable]] = {}
    skipped: list[str] = []
    others: list[NotATable] = []
    for blob in (blob for file in files for blob in unpack(file, skipped)):
        try:
            for table in _read(blob, reading, skipped):
                alike.setdefault(_style(table), []).append(table)
        except NotATable as error:
            if not (isinstance(error, NoRows) or blob.name.lower().endswith((".txt", ".json"))):
                raise
            others.append(error)
            skipped.append(Path(blob.name).name)
    if not alike:
        raise others[0]
    if skipped:
        log.warning("Not read, as they are empty or hold no such table: %s.", one_line(", ".join(skipped), 200))
    return [join_tables(tables) for tables in alike.values()]


def read_table(source: Path, vocabulary: Vocabulary, settings: TableSettings | None = None) -> InputTable:
    """A file, folder or glob as one table. Its files must have the same wanted columns."""
    first, *others = tables = read_tables(find_files(str(source)), vocabulary, settings)
    for other in others:
        if odd := first.columns.keys() ^ other.columns.keys():
            raise InputError(f'Only one of {first.name} and {other.name} has a "{min(odd)}" column. Make them agree.')
    return join_tables(tables)


def from_frame(frame: pd.DataFrame, vocabulary: Vocabulary, settings: TableSettings | None = None) -> InputTable:
    """A table from a frame in memory."""
    return read_frame("The data frame", frame, Reading(vocabulary, settings))


def with_symbols(tables: Sequence[InputTable]) -> list[InputTable]:
    """The tables, each with a symbol column: its own, or else one from the names of its files."""
    files = [name for table in tables if not table.has("symbol") for name, _ in table.files]
    named = dict(zip(files, symbols_in(files), strict=True)) if files else {}
    listed = one_line(", ".join(dict.fromkeys(named.values())), 60)
    for table in tables:
        if not table.has("symbol"):
            table.notes.append(f"Took symbols from the file names, since no column has them: {listed}.")
    return [t if t.has("symbol") else with_column(t, "symbol", [named[name] for name, _ in t.files]) for t in tables]


def with_column(table: InputTable, column: str, values: Sequence[str]) -> InputTable:
    """The table with another column, which has one of `values` for each of its files."""
    text = pd.api.types.pandas_dtype("str")
    sizes = [size for _, size in table.files]
    pieces = [Piece(size, text, partial(_repeated, value, size)) for value, size in zip(values, sizes, strict=True)]
    return replace(table, columns={**table.columns, column: Column(pieces)})


def notes_on(tables: Iterable[InputTable]) -> list[str]:
    """What was inferred, with one note of each kind. Ask after converting the columns."""
    kinds: dict[str, str] = {}
    for note in (note for table in tables for note in table.notes):
        kinds.setdefault(re.sub(r"\d+ lines?|: .*", "", note), note)
    return list(kinds.values())


def _repeated(value: str, size: int) -> pd.Series:
    return pa.repeat(pa.scalar(value, pa.large_string()), size).to_pandas()


def _read(blob: Blob, reading: Reading, skipped: list[str]) -> list[InputTable]:
    if blob.start.startswith(PARQUET):
        return [read_parquet(blob, reading)]
    if blob.start.startswith(FEATHER):
        return [read_feather(blob, reading)]
    if blob.is_workbook:
        return read_workbook(blob, reading, skipped)
    text = as_utf8(blob, reading)
    table = (read_json if is_json(text) else read_delimited)(text, reading)
    return [replace(table, notes=[*text.notes, *table.notes])]


def _style(table: InputTable) -> object:
    first = [str(cells.rows(0, 1).iloc[0]) for name, cells in table.columns.items() if name in TIME]
    styles = tuple(bool(style.search(cell)) for cell in first for style in _STYLES)
    return table.header, table.separator, tuple(cells.dtype.name for cells in table.columns.values()), styles


def join_tables(tables: Sequence[InputTable]) -> InputTable:
    """Tables that have the same columns, end to end."""
    if len(tables) == 1:
        return tables[0]
    for table in tables:
        if table.doubled:
            table.column(min(table.doubled))  # Refuses it.
    starts = [0, *accumulate(table.size for table in tables)]
    places = [table.place for table in tables]
    files = tuple(file for table in tables for file in table.files)

    def place(row: int) -> str:
        which = bisect_right(starts, row) - 1
        return places[which](row - starts[which])

    return replace(
        tables[0],
        name=f"{files[0][0]} (and {len(files) - 1:,} more)",
        size=starts[-1],
        columns={name: Column(one for t in tables for one in t.columns[name].pieces) for name in tables[0].columns},
        place=place,
        files=files,
        notes=notes_on(tables),
    )
