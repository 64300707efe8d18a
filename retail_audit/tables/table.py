"""A user's table, whose columns convert to types or say exactly which cell will not."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Floats
from retail_audit.tables.batches import gathered
from retail_audit.tables.cells import Cells, trimmed
from retail_audit.tables.parse_dates import Dates, Timestamps, numeric_timestamps, times_of_day
from retail_audit.tables.parse_numbers import BLANKS, DecimalMarks, Numerals, are_plain, plain_numbers

_DATED = r"\d+[-/.]\d+[-/.]\d+"
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_STORED = {"floating", "integer", "mixed-integer-float", "decimal", "empty"}  # Objects that are numbers already.


class InputTable(Cells):
    """Cells that convert to numbers and times. A column's format is inferred once, from all of its rows."""

    def numbers(self, column: str) -> Floats:
        """Finite numbers, with NaN for an empty cell."""
        values, cells = self.loose_numbers(column, sure=True), self.column(column)
        if not pd.api.types.is_numeric_dtype(cells.dtype) and np.isnan(values).any():
            blank = gathered((trimmed(batch).str.lower().isin(BLANKS) for batch in cells), self.size, bool)
            advice = "Write it like the others, or leave the cell empty."
            self.refuse(np.isnan(values) & ~blank, column, f", not a number. {advice}")
        self.refuse(np.isinf(values), column, ", not a finite number. Fix or remove the row.")
        return values

    def loose_numbers(self, column: str, sure: bool = False) -> Floats:
        """Numbers, with NaN for whatever is not one. With `sure`, a doubtful decimal mark is refused."""
        return gathered(self.number_batches(column, sure), self.size, float)

    def number_batches(self, column: str, sure: bool = False) -> Iterator[Floats]:
        """Numbers as `loose_numbers` gives them, a batch at a time."""
        cells = self.column(column)
        if pd.api.types.is_numeric_dtype(cells.dtype):
            return (batch.to_numpy(dtype=float, na_value=np.nan) for batch in cells)
        stored = cells.dtype.name != "str" and all(
            pd.api.types.infer_dtype(one.load()) in _STORED for one in cells.pieces
        )
        given = "point" if stored else self.reading.given.decimal
        if given != "comma" and are_plain(map(trimmed, cells)):
            return map(plain_numbers, map(trimmed, cells))
        mark = given or self._decimal_mark(column, sure)
        return (numerals.values(mark)[codes] for codes, numerals in self._numerals(column))

    def dates(self, column: str) -> Array:
        """Calendar dates as written, whatever time or offset follows them."""
        written, codes = self.distinct([column])
        timestamps = written._parse(column, "date. Write it year first, as in 2024-03-01.")
        return timestamps.written.astype("datetime64[D]")[codes]

    def times(self, column: str) -> Timestamps:
        """Times, either all with a zone or all without."""
        timestamps = self._parse(column, "time. Write it year first, as in 2024-03-01 09:30.")
        mixed = ", but the first row differs in having a UTC offset. Give all rows one, or none."
        self.refuse(timestamps.zoned != timestamps.zoned[0], column, mixed)
        return timestamps

    def sparse_times(self, column: str, blanks: Sequence[str] = BLANKS) -> Timestamps:
        """Dates or times, with a zone or without, and NaT for a cell that holds one of `blanks`."""
        blank = self.texts(column).str.lower().isin(blanks).to_numpy()
        never = np.full(self.size, "NaT", "datetime64[us]")
        if blank.all():
            return Timestamps(never, never)
        stand_ins = np.where(blank, blank.argmin(), np.arange(self.size))
        filled = self.with_frame(self.column(column).whole().iloc[stand_ins].reset_index(drop=True).to_frame(column))
        filled = replace(filled, place=lambda row: self.place(int(stand_ins[row])))
        timestamps = filled._parse(column, "date. Write it year first, as in 2024-03-01, or leave the cell empty.")
        return Timestamps(
            np.where(blank, never, timestamps.written), np.where(blank, never, timestamps.utc), timestamps.epoch
        )

    def timestamps(self) -> Timestamps:
        """Each row's time, from the columns of `TIME`: one that holds it all, or a date and a time of day."""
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
        cells = self.column(column).whole()
        if pd.api.types.is_datetime64_any_dtype(cells) or trimmed(cells[:100]).str.match(_DATED).all():
            return None
        codes, distinct = pd.factorize(trimmed(cells).str.replace(r"^0 days ", "", regex=True))
        clocks = times_of_day(pd.Series(distinct))
        return None if clocks is None else clocks.take(codes).reset_index(drop=True)

    def _numerals(self, column: str) -> Iterator[tuple[Array, Numerals]]:
        """For each batch, each row's place among its distinct cells, and those."""
        for batch in self.column(column):
            codes, distinct = pd.factorize(trimmed(batch))
            yield codes, Numerals(pd.Series(distinct))

    def _decimal_mark(self, column: str, sure: bool) -> str:
        marks = DecimalMarks(numerals for _, numerals in self._numerals(column))
        mark = marks.shown
        if not mark and marks.two_ways:
            mark = self._mark_elsewhere()
            points_are_usual = self.separator in (None, ",") or marks.all_pointed
            if sure and not mark and (marks.has_commas or not points_are_usual):
                doubtful = gathered((one.two_ways()[codes] for codes, one in self._numerals(column)), self.size, bool)
                fix = self.reading.fix("Write numbers as in 1234.5", "--decimal point or --decimal comma")
                self.refuse(doubtful, column, f", whose mark may be for decimals or thousands. {fix}")
        if mark == "comma":
            self.notes.append("Read numbers with a decimal comma.")
        elif marks.shown is None and marks.has_commas:
            self.notes.append(f"Read the commas in {column} as thousands marks.")
        return mark or "point"

    def _mark_elsewhere(self) -> str | None:
        """The decimal mark that the table's other numbers agree on."""
        texts = [cells for name, cells in self.columns.items() if name not in ("symbol", "memo")]
        shown = {DecimalMarks([Numerals(trimmed(one.rows(0, 1000)))]).shown for one in texts if one.dtype.name == "str"}
        marks = shown - {None}
        return marks.pop() if len(marks) == 1 else None

    def _joined(self, day: str, column: str, clocks: pd.Series) -> Timestamps | None:
        """A date column and a time of day, or None if the first has a time of its own."""
        written = self._parse(day, "date. Write it year first, as in 2024-03-01.").written
        codes, days = pd.factorize(written)
        if (days != days.astype("datetime64[D]")).any() and day == "timestamp":
            return None
        self.refuse(clocks == "", column, ", not a time of day. Write it as in 09:30.")
        dated = pd.Series(days.astype("datetime64[D]").astype(str), dtype="str").take(codes).reset_index(drop=True)
        return self.with_frame(pd.DataFrame({column: dated + " " + clocks})).times(column)

    def _parse(self, column: str, kind: str) -> Timestamps:
        cells = self.column(column).whole()
        if pd.api.types.is_datetime64_any_dtype(cells):
            timestamps = Timestamps.of(pd.DatetimeIndex(cells))
        else:
            codes, distinct = pd.factorize(trimmed(cells))
            if counted := numeric_timestamps(pd.Series(distinct)):
                self.notes.append(f"Read {column} as {counted[1]}.")
                timestamps = counted[0].take(codes)
            else:
                dates = Dates(pd.Series(distinct))
                timestamps = dates.timestamps(self._date_order(column, dates, codes)).take(codes)
        self.refuse(np.isnat(timestamps.written), column, f", not a {kind}")
        return timestamps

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


def lookalike_warnings(symbols: Iterable[str]) -> list[str]:
    """A warning if two symbols differ only in case, Unicode form, leading zeros or a final full stop."""
    first: dict[str, str] = {}
    for symbol in symbols:
        twin = first.setdefault(unicodedata.normalize("NFKC", symbol).casefold().rstrip(".").lstrip("0"), symbol)
        if twin != symbol:
            return [f"The symbols {twin!a} and {symbol!a} are taken as two stocks. If they are one, spell it one way."]
    return []
