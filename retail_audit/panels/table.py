"""A user's table, whose columns convert to types or say exactly which cell will not."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Floats
from retail_audit.core.errors import InputError
from retail_audit.core.text import one_line

_OFFSET = r"\d[T ]\d.*(?:Z|[+-]\d\d(?::?\d\d)?)$"
_FULL_DATE = r"\d{4}(?:[-/.]\d\d?[-/.]\d\d?|\d{4})(?:[T ]|$)"


@dataclass(frozen=True, eq=False)
class Table:
    """Rows under lower-case column names. `locate` turns a row's number into "line 88" or "row 87"."""

    name: str
    frame: pd.DataFrame
    locate: Callable[[int], str]

    def has(self, column: str) -> bool:
        return column in self.frame.columns

    def require(self, columns: Sequence[str], advice: str) -> None:
        missing = [f'"{column}"' for column in columns if not self.has(column)]
        if missing:
            present = one_line(", ".join(self.frame.columns), 200)
            raise InputError(f"{self.name} has no {' or '.join(missing)} column (it has: {present}). {advice}")

    def place(self, row: int) -> str:
        return f"{self.name} {self.locate(row)}"

    def refuse(self, bad: Array, column: str, problem: str) -> None:
        """Raise for the first row that `bad` marks, quoting its cell."""
        rows = np.flatnonzero(bad)
        if len(rows):
            cell = self._strings(column).iloc[rows[0]]
            shown = f'"{one_line(cell)}"' if cell else "empty"
            others = f" The same goes for {len(rows) - 1:,} more." if len(rows) > 1 else ""
            raise InputError(f"{self.place(rows[0])}: {column} is {shown}{problem}{others}")

    def texts(self, column: str) -> pd.Series:
        """Trimmed text, with "" for an empty cell."""
        return self._strings(column)

    def labels(self, column: str) -> pd.Series:
        """Text that may not be empty."""
        values = self._strings(column)
        self.refuse(values == "", column, ". Fill it in or remove the row.")
        return values

    def numbers(self, column: str) -> Floats:
        """Finite numbers, with NaN for an empty cell."""
        values = self.loose_numbers(column)
        if not pd.api.types.is_numeric_dtype(self._column(column)):
            blank = self._strings(column).str.lower().isin(["", "nan"]).to_numpy()
            advice = "Write it plainly, as in 1234.5, or leave the cell empty."
            self.refuse(np.isnan(values) & ~blank, column, f", not a number. {advice}")
        self.refuse(np.isinf(values), column, ", not a finite number. Fix or remove the row.")
        return values

    def loose_numbers(self, column: str) -> Floats:
        """Numbers, with NaN for whatever is not one."""
        cells = self._column(column)
        if pd.api.types.is_numeric_dtype(cells):
            return cells.to_numpy(dtype=float, na_value=np.nan)
        cells = self._strings(column)
        readable = pd.to_numeric(cells, errors="coerce").notna()
        return cells.where(readable).astype(float).to_numpy()  # Unlike to_numeric, this is exact.

    def times(self, column: str) -> pd.DatetimeIndex:
        """Times, in UTC if they were written with an offset, otherwise as written."""
        cells = self._column(column)
        if pd.api.types.is_datetime64_any_dtype(cells):
            times = pd.DatetimeIndex(cells)
        else:
            codes, distinct = pd.factorize(self._strings(column))
            times = self._parse(distinct, utc=True)[codes]
            zoned = np.asarray(distinct.str.contains(_OFFSET))[codes]
            if not zoned[0]:
                times = times.tz_localize(None)
            mixed = ", but the first row differs in having a UTC offset. Give all rows one, or none."
            self.refuse((zoned != zoned[0]) & times.notna() & pd.notna(times[0]), column, mixed)
        self.refuse(times.isna(), column, ", not a time. Write it year first, as in 2024-03-01 09:30.")
        return times

    def dates(self, column: str) -> Array:
        """Calendar dates as written, whatever time or offset follows them."""
        codes, distinct = pd.factorize(self._strings(column))
        days = self._parse(distinct.str.replace(r"[T ].*", "", regex=True), utc=False)[codes]
        self.refuse(days.isna(), column, ", not a date. Write it year first, as in 2024-03-01.")
        return days.to_numpy().astype("datetime64[D]")

    @staticmethod
    def _parse(texts: pd.Index, utc: bool) -> pd.DatetimeIndex:
        complete = texts.where(texts.str.match(_FULL_DATE))  # pandas would read "2024" or "now" as a day.
        return pd.to_datetime(complete, format="ISO8601", errors="coerce", utc=utc)

    def _column(self, column: str) -> pd.Series:
        cells = self.frame[column]
        if isinstance(cells, pd.DataFrame):
            raise InputError(f'{self.name} has more than one "{column}" column. Keep one.')
        return cells

    def _strings(self, column: str) -> pd.Series:
        return self._column(column).astype("str").fillna("").str.strip()


def lookalike_warnings(symbols: Iterable[str]) -> list[str]:
    """A warning if two symbols differ only in case, Unicode form or a final full stop."""
    first: dict[str, str] = {}
    for symbol in symbols:
        twin = first.setdefault(unicodedata.normalize("NFKC", symbol).casefold().rstrip("."), symbol)
        if twin != symbol:
            return [f"The symbols {twin!a} and {symbol!a} are taken as two stocks. If they are one, spell it one way."]
    return []
