"""A user's table as it was written: its cells, and the file and line of each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array
from retail_audit.core.errors import InputError
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.text import one_line, printable
from retail_audit.tables.batches import Column, Spill, factorized, spans
from retail_audit.tables.column_names import Matcher, Vocabulary


@dataclass(frozen=True, eq=False)
class Reading:
    """The columns that a caller wants, and its user's flags. With no `settings`, messages name no flag."""

    vocabulary: Vocabulary
    settings: TableSettings | None = None

    @property
    def given(self) -> TableSettings:
        return self.settings or TableSettings()

    @property
    def is_prose(self) -> bool:
        """Whether rows hold texts, and so may be data though they have no figure."""
        return "text" in self.vocabulary

    @property
    def is_bars(self) -> bool:
        """Whether the rows are prices, which may come with a column for each symbol."""
        return self.vocabulary.keys() >= {"close", "high", "low"}

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.vocabulary, self.given.columns)

    @cached_property
    def spill(self) -> Spill:
        return Spill()

    def fix(self, in_file: str, flag: str) -> str:
        return f"{in_file}." if self.settings is None else f"{in_file}, or pass {flag}."


@dataclass(frozen=True, eq=False, kw_only=True)
class Cells:
    """The rows of one or more files, under the caller's column names.

    Attributes:
        name: The file, or the first of them.
        size: The number of rows.
        columns: The wanted columns that were found, as they were written.
        doubled: Those that the file has more than once, which are refused when asked for.
        place: Turns a row's number into "bars.csv line 88".
        reading: What was asked for.
        header: All the column names in the file.
        written_as: The file's name for each of `columns`.
        files: Each file's name and number of rows, in order.
        separator: What is between the cells, if the table was text.
        notes: What has been inferred so far. Converting a column may add to it.
        codes: In a table from `distinct`, the row that stands for each row of the files.
    """

    name: str
    size: int
    columns: Mapping[str, Column]
    doubled: frozenset[str] = frozenset()
    place: Callable[[int], str]
    reading: Reading
    header: tuple[str, ...]
    written_as: Mapping[str, str]
    files: tuple[tuple[str, int], ...]
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    codes: Array | None = None

    @property
    def frame(self) -> pd.DataFrame:
        """Every column, whole in memory."""
        whole = {name: column.whole() for name, column in self.columns.items()}
        return pd.DataFrame(whole, index=pd.RangeIndex(self.size), copy=False)

    def with_frame(self, frame: pd.DataFrame) -> Self:
        return replace(self, size=len(frame), columns={name: Column.of(cells) for name, cells in frame.items()})

    def has(self, column: str) -> bool:
        return column in self.columns

    def column(self, column: str) -> Column:
        if column in self.doubled:
            raise InputError(f'{self.name} has more than one "{column}" column. Keep one.')
        return self.columns[column]

    def require(self, columns: Sequence[str], advice: str) -> None:
        if missing := [column for column in columns if not self.has(column)]:
            present = one_line(", ".join(filter(None, self.header)), 200)
            fix = self.reading.fix("If it has another name, rename it", f"--columns {missing[0]}=NAME")
            names = " or ".join(f'"{column}"' for column in missing)
            raise InputError(f"{self.name} has no {names} column (it has: {present}). {advice} {fix}")

    def refuse(self, bad: Array, column: str, problem: str) -> None:
        """Raise for the first row that `bad` marks, quoting its cell."""
        if (bad := np.asarray(bad)).any():
            in_files = bad if self.codes is None else bad[self.codes]
            row, more = int(in_files.argmax()), np.count_nonzero(in_files) - 1
            own = row if self.codes is None else int(self.codes[row])
            cell = trimmed(self.column(column).rows(own, own + 1)).iloc[0]
            shown = f'"{one_line(cell)}"' if cell else "empty"
            others = f" The same goes for {more:,} more." if more else ""
            raise InputError(f"{self.place(row)}: {column} is {shown}{problem}{others}")

    def texts(self, column: str) -> pd.Series:
        """Trimmed text, with "" for an empty cell."""
        return trimmed(self.column(column).whole())

    def labels(self, column: str) -> pd.Series:
        """A column's text with accents composed. An empty cell is refused."""
        values = self.texts(column)
        if values.str.startswith('="').any():  # How exports keep a spreadsheet from dropping leading zeros.
            values = values.str.replace(r'^="(.*)"$', r"\1", regex=True)
        self.refuse(values == "", column, ". Fill it in or remove the row.")
        return values if values.str.isascii().all() else values.str.normalize("NFC")

    def distinct(self, columns: Sequence[str]) -> tuple[Self, Array]:
        """A table with one row for each way in which these columns are filled, and each row's place in it.

        It converts to the same values, and refuses with the same messages, for far less work.
        """
        codes, values = factorized(self._comparable(columns[0]), self.size)
        frame = values.to_frame(columns[0])
        for other in columns[1:]:
            more, values = factorized(self._comparable(other), self.size)
            pairs = (pd.Series(codes[rows] * np.int64(len(values)) + more[rows]) for rows in spans(self.size))
            codes, both = factorized(pairs, self.size)
            left, right = np.divmod(both.to_numpy(), len(values))
            frame = frame.take(left).reset_index(drop=True).assign(**{other: values.take(right).array})
        return replace(self.with_frame(frame), codes=codes if self.codes is None else codes[self.codes]), codes

    def _comparable(self, column: str) -> Iterator[pd.Series]:
        """A column's batches, with objects as text. As objects, 1 and 1.0 would be equal, and lists have no hash."""
        cells = self.columns[column]
        return map(trimmed, cells) if cells.dtype.kind == "O" and cells.dtype.name != "str" else iter(cells)


def trimmed(cells: pd.Series) -> pd.Series:
    try:
        return cells.astype("str").fillna("").str.strip()
    except UnicodeError:  # JSON can hold a lone surrogate, and Parquet any bytes.
        return trimmed(cells.map(lambda cell: printable(str(cell)), na_action="ignore"))
