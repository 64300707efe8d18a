"""A user's table, whose columns convert to types or say exactly which cell will not."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Floats
from retail_audit.core.bar_settings import TableSettings
from retail_audit.core.errors import InputError
from retail_audit.core.text import one_line, printable
from retail_audit.panels.columns import Matcher, Vocabulary
from retail_audit.panels.moments import Dates, Moments, counted_moments, times_of_day
from retail_audit.panels.numerals import BLANKS, Numerals, plain_numbers

_DATED = r"\d+[-/.]\d+[-/.]\d+"
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass(frozen=True, eq=False)
class Reading:
    """The columns that a caller wants, and its user's flags. With no `settings`, messages name no flag."""

    vocabulary: Vocabulary
    settings: TableSettings | None = None

    @property
    def given(self) -> TableSettings:
        return self.settings or TableSettings()

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.vocabulary, self.given.columns)

    def fix(self, in_file: str, flag: str) -> str:
        return f"{in_file}." if self.settings is None else f"{in_file}, or pass {flag}."


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    """The rows of one or more files, under the caller's column names.

    Attributes:
        name: The file, or the first of them.
        frame: The wanted columns that were found, as they were written.
        place: Turns a row's number into "bars.csv line 88".
        reading: What was asked for.
        header: All the column names in the file.
        written_as: The file's name for each column of `frame`.
        files: Each file's name and number of rows, in order.
        separator: What is between the cells, if the table was text.
        notes: What has been inferred so far. Converting a column may add to it.
    """

    name: str
    frame: pd.DataFrame
    place: Callable[[int], str]
    reading: Reading
    header: tuple[str, ...]
    written_as: Mapping[str, str]
    files: tuple[tuple[str, int], ...]
    separator: str | None = None
    notes: list[str] = field(default_factory=list)

    def has(self, column: str) -> bool:
        return column in self.frame.columns

    def require(self, columns: Sequence[str], advice: str) -> None:
        if missing := [column for column in columns if not self.has(column)]:
            present = one_line(", ".join(filter(None, self.header)), 200)
            fix = self.reading.fix("If it has another name, rename it", f"--columns {missing[0]}=NAME")
            names = " or ".join(f'"{column}"' for column in missing)
            raise InputError(f"{self.name} has no {names} column (it has: {present}). {advice} {fix}")

    def refuse(self, bad: Array, column: str, problem: str) -> None:
        """Raise for the first row that `bad` marks, quoting its cell."""
        rows = np.flatnonzero(bad)
        if len(rows):
            cell = trimmed(self._column(column).iloc[rows[:1]]).iloc[0]
            shown = f'"{one_line(cell)}"' if cell else "empty"
            others = f" The same goes for {len(rows) - 1:,} more." if len(rows) > 1 else ""
            raise InputError(f"{self.place(rows[0])}: {column} is {shown}{problem}{others}")

    def texts(self, column: str) -> pd.Series:
        """Trimmed text, with "" for an empty cell."""
        return trimmed(self._column(column))

    def labels(self, column: str) -> pd.Series:
        """Text that may not be empty, with accents composed."""
        values = self.texts(column)
        if values.str.startswith('="').any():  # How exports keep a spreadsheet from dropping leading zeros.
            values = values.str.replace(r'^="(.*)"$', r"\1", regex=True)
        self.refuse(values == "", column, ". Fill it in or remove the row.")
        return values if values.str.isascii().all() else values.str.normalize("NFC")

    def numbers(self, column: str) -> Floats:
        """Finite numbers, with NaN for an empty cell."""
        values = self.loose_numbers(column, sure=True)
        if not pd.api.types.is_numeric_dtype(self._column(column)) and np.isnan(values).any():
            blank = self.texts(column).str.lower().isin(BLANKS).to_numpy()
            advice = "Write it like the others, or leave the cell empty."
            self.refuse(np.isnan(values) & ~blank, column, f", not a number. {advice}")
        self.refuse(np.isinf(values), column, ", not a finite number. Fix or remove the row.")
        return values

    def loose_numbers(self, column: str, sure: bool = False) -> Floats:
        """Numbers, with NaN for whatever is not one. With `sure`, a doubtful decimal mark is refused."""
        cells = self._column(column)
        if pd.api.types.is_numeric_dtype(cells):
            return cells.to_numpy(dtype=float, na_value=np.nan)
        stored = pd.api.types.infer_dtype(cells) in ("floating", "integer", "mixed-integer-float", "decimal")
        texts, given = trimmed(cells), "point" if stored else self.reading.given.decimal
        if given != "comma" and (values := plain_numbers(texts)) is not None:
            return values
        codes, distinct = pd.factorize(texts)
        numerals = Numerals(pd.Series(distinct))
        mark = given or numerals.shown_mark()
        if not mark and numerals.two_ways().any():
            mark = self._mark_elsewhere()
            points_are_usual = self.separator in (None, ",") or numerals.all_pointed()
            if sure and not mark and (numerals.has_commas() or not points_are_usual):
                fix = self.reading.fix("Write numbers as in 1234.5", "--decimal point or --decimal comma")
                self.refuse(numerals.two_ways()[codes], column, f", whose mark may be for decimals or thousands. {fix}")
        if mark == "comma" and not given:
            self.notes.append("Read numbers with a decimal comma.")
        elif not given and numerals.shown_mark() is None and numerals.has_commas():
            self.notes.append(f"Read the commas in {column} as thousands marks.")
        return numerals.values(mark or "point")[codes]

    def dates(self, column: str) -> Array:
        """Calendar dates as written, whatever time or offset follows them."""
        moments = self._parse(column, "date. Write it year first, as in 2024-03-01.")
        return moments.written.astype("datetime64[D]")

    def times(self, column: str) -> Moments:
        """Times, either all with a zone or all without."""
        moments = self._parse(column, "time. Write it year first, as in 2024-03-01 09:30.")
        mixed = ", but the first row differs in having a UTC offset. Give all rows one, or none."
        self.refuse(moments.zoned != moments.zoned[0], column, mixed)
        return moments

    def moments(self) -> Moments:
        """Each row's time, from the columns of `columns.TIME`: one that holds it all, or a date and a time of day."""
        present = [column for column in ("timestamp", "time", "date") if self.has(column)]
        if not present:
            self.require(["timestamp"], "Give each row's time in one column, or in date and time columns.")
        for column in present[:2]:
            day = next((other for other in ("date", "timestamp") if other != column and self.has(other)), None)
            if day and column != "date" and (clocks := self.times_of_day(column)) is not None:
                return self._joined(day, column, clocks) or self.times(day)
        return self.times(present[0])

    def times_of_day(self, column: str) -> pd.Series | None:
        """The column as text, if it holds times of day with no date."""
        cells = self._column(column)
        if pd.api.types.is_datetime64_any_dtype(cells) or trimmed(cells[:100]).str.match(_DATED).all():
            return None
        codes, distinct = pd.factorize(trimmed(cells).str.replace(r"^0 days ", "", regex=True))
        clocks = times_of_day(pd.Series(distinct))
        return None if clocks is None else clocks.take(codes).reset_index(drop=True)

    def _joined(self, day: str, column: str, clocks: pd.Series) -> Moments | None:
        """A date column and a time of day, or None if the first has a time of its own."""
        written = self._parse(day, "date. Write it year first, as in 2024-03-01.").written
        codes, days = pd.factorize(written)
        if (days != days.astype("datetime64[D]")).any() and day == "timestamp":
            return None
        self.refuse(clocks == "", column, ", not a time of day. Write it as in 09:30.")
        dated = pd.Series(days.astype("datetime64[D]").astype(str), dtype="str").take(codes).reset_index(drop=True)
        return replace(self, frame=pd.DataFrame({column: dated + " " + clocks})).times(column)

    def _parse(self, column: str, kind: str) -> Moments:
        cells = self._column(column)
        if pd.api.types.is_datetime64_any_dtype(cells):
            moments = Moments.of(pd.DatetimeIndex(cells))
        else:
            codes, distinct = pd.factorize(trimmed(cells))
            if counted := counted_moments(pd.Series(distinct)):
                self.notes.append(f"Read {column} as {counted[1]}.")
                moments = counted[0].take(codes)
            else:
                dates = Dates(pd.Series(distinct))
                moments = dates.moments(self._date_order(column, dates, codes)).take(codes)
        self.refuse(np.isnat(moments.written), column, f", not a {kind}")
        return moments

    def _date_order(self, column: str, dates: Dates, codes: Array) -> str:
        if self.reading.given.date_order or not dates.needs_order.any():
            return self.reading.given.date_order or "ymd"
        orders = dates.orders()
        fix = self.reading.fix("Write dates year first, as in 2024-03-01", f"--date-order {' or '.join(orders)}")
        if dates.year_first.any():  # A spreadsheet that converted only some dates will have swapped day and month.
            self.refuse(dates.needs_order[codes], column, f", unlike the other rows. {fix}")
        if len(orders) > 1:
            ways = " or ".join(_ORDERS[order] for order in orders)
            self.refuse(dates.needs_order[codes], column, f", which could be {ways}. {fix}")
        self.notes.append(f"Read dates {_ORDERS[orders[0]]}.")
        return orders[0]

    def _mark_elsewhere(self) -> str | None:
        """The decimal mark that the table's other numbers agree on."""
        texts = [cells[:1000] for name, cells in self.frame.items() if name not in ("symbol", "memo")]
        marks = {Numerals(trimmed(cells)).shown_mark() for cells in texts if cells.dtype == "str"} - {None}
        return marks.pop() if len(marks) == 1 else None

    def _column(self, column: str) -> pd.Series:
        cells = self.frame[column]
        if isinstance(cells, pd.DataFrame):
            raise InputError(f'{self.name} has more than one "{column}" column. Keep one.')
        return cells


def trimmed(cells: pd.Series) -> pd.Series:
    try:
        return cells.astype("str").fillna("").str.strip()
    except UnicodeError:  # JSON can hold a lone surrogate, and Parquet any bytes.
        return trimmed(cells.map(lambda cell: printable(str(cell)), na_action="ignore"))


def lookalike_warnings(symbols: Iterable[str]) -> list[str]:
    """A warning if two symbols differ only in case, Unicode form, leading zeros or a final full stop."""
    first: dict[str, str] = {}
    for symbol in symbols:
        twin = first.setdefault(unicodedata.normalize("NFKC", symbol).casefold().rstrip(".").lstrip("0"), symbol)
        if twin != symbol:
            return [f"The symbols {twin!a} and {symbol!a} are taken as two stocks. If they are one, spell it one way."]
    return []
