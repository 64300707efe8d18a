"""Bars of any length, read into arrays on the exchange's wall clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats, Ints
from retail_audit.core.bar_settings import BarSettings
from retail_audit.core.errors import InputError
from retail_audit.core.text import one_line
from retail_audit.panels.columns import ENDS, STARTS, SYMBOL, TIME, Vocabulary, name_key
from retail_audit.panels.file_names import date_in, is_lean
from retail_audit.panels.moments import Moments
from retail_audit.panels.reading import notes_on, with_column, with_symbols
from retail_audit.panels.sessions import Exchange
from retail_audit.panels.table import Table
from retail_audit.panels.zones import exchange_times, infer_exchange

COLUMNS: Vocabulary = {
    **SYMBOL,
    **TIME,
    "close": (
        *("close price", "closing price", "close/last", "last", "last price", "px last", "c", "收盘", "收盘价"),
        *("adj close", "adjusted close", "price", "最新价", "最新", "价格"),
    ),
    "open": ("open price", "opening price", "o", "开盘", "开盘价"),
    "high": ("high price", "h", "最高", "最高价"),
    "low": ("low price", "l", "最低", "最低价"),
    "volume": ("vol", "v", "tick volume", "成交量"),
}
_VAST = 1e30  # Programs write the largest float where they have no value.


@dataclass(frozen=True, eq=False, kw_only=True)
class Bars:
    """One entry for each row of `tables`, in order.

    Attributes:
        times: On the wall clock of `exchange`. Bars that have only a date keep it.
        volume: Like `single_print`, it only helps to infer stamps and zones.
        stamps: "start" or "end" and the reason, if the flags or the format say.
        notes: What was inferred.
        day_starts: The minute after midnight at which `days` turn over.
    """

    tables: Sequence[Table]
    exchange: Exchange
    symbols: Array
    symbol_index: Ints
    times: Array
    close: Floats
    volume: Floats
    single_print: Bools
    stamps: tuple[str, str] | None
    notes: tuple[str, ...]
    day_starts: float = 0

    @cached_property
    def days(self) -> Array:
        return (self.times - np.timedelta64(round(self.day_starts * 60e6), "us")).astype("datetime64[D]")

    @cached_property
    def seconds(self) -> Floats:
        """Since the midnight that begins each bar's day."""
        return (self.times - self.days) / np.timedelta64(1, "s")

    @property
    def name(self) -> str:
        files = [name for table in self.tables for name, _ in table.files]
        return files[0] + (f" (and {len(files) - 1:,} more)" if len(files) > 1 else "")

    def place(self, row: int) -> str:
        for table in self.tables:
            if row < len(table.frame):
                break
            row -= len(table.frame)
        return table.place(row)

    def conflict(self, first: int, second: int) -> InputError:
        """The error for two rows that give one bar two closes."""
        unnamed = all("symbol" not in table.written_as for table in self.tables)
        return InputError(
            f"{self.place(second)}: {one_line(self.symbols[self.symbol_index[first]])} at "
            f"{self.times[first].astype('datetime64[m]')} closes at {self.close[second]}, but {self.place(first)} "
            f"says {self.close[first]}. Remove one of these conflicting duplicates."
            + (" If a file holds several symbols, name their column with --columns symbol=NAME." if unnamed else "")
        )

    def tidy(self) -> pd.DataFrame:
        """`symbol, time, close`, in that order, for each bar that has a positive close. Repeats are left out."""
        rows = np.flatnonzero(self.close > 0)
        rows = rows[np.lexsort((self.times[rows], self.symbol_index[rows]))]
        repeat = (np.diff(self.symbol_index[rows]) == 0) & (self.times[rows][1:] == self.times[rows][:-1])
        for clash in np.flatnonzero(repeat & (np.diff(self.close[rows]) != 0))[:1]:
            raise self.conflict(rows[clash], rows[clash + 1])
        rows = np.delete(rows, np.flatnonzero(repeat) + 1)
        symbols = self.symbols[self.symbol_index[rows]]
        return pd.DataFrame({"symbol": symbols, "time": self.times[rows], "close": self.close[rows]}, index=rows)


def read_bars(tables: Sequence[Table], settings: BarSettings) -> Bars:
    """Check and join tables that were read with `COLUMNS`, or with more names for them."""
    for table in tables:
        table.require(["close"], "Bars need a time and a close, and a symbol unless each has a file of its own.")
    tables = with_symbols(tables)
    symbol_index, symbols = pd.factorize(pd.concat([t.labels("symbol") for t in tables]), sort=True)
    moments = [_dated(table).moments() for table in tables]
    close = np.concatenate([_closes(table) for table in tables])

    def optional(column: str) -> list[Floats]:
        return [t.loose_numbers(column) if t.has(column) else np.full(len(t.frame), np.nan) for t in tables]

    volumes = [np.where((one >= 0) & (one < _VAST), one, np.nan) for one in optional("volume")]
    if settings.calendar:
        exchange, notes = Exchange(settings.calendar, settings.timezone), list[str]()
    else:
        largest = max(range(len(tables)), key=lambda which: len(tables[which].frame))
        exchange, notes = infer_exchange(tables[largest].name, moments[largest], volumes[largest], settings.timezone)
    times = [exchange_times(*one, exchange, settings.timezone) for one in zip(tables, moments, volumes, strict=True)]
    return Bars(
        tables=tables,
        exchange=exchange,
        symbols=symbols.to_numpy(dtype=object),
        symbol_index=symbol_index,
        times=np.concatenate([_whole_minutes(one) for one in times]).astype("datetime64[us]"),
        close=close,
        volume=np.concatenate(volumes),
        single_print=np.concatenate(optional("high")) == np.concatenate(optional("low")),
        stamps=(settings.stamps, "as given") if settings.stamps else _stated_stamps(tables, moments),
        notes=(*notes, *notes_on(tables)),
    )


def _closes(table: Table) -> Floats:
    close = table.numbers("close")
    table.refuse((close > _VAST) | ((close > 0) & (close < 1 / _VAST)), "close", ", which is no price. Fix the row.")
    return close


def _dated(table: Table) -> Table:
    """The table, with each file's date from its name if its rows have only a time of day."""
    present = [column for column in TIME if table.has(column)]
    if len(present) != 1 or present == ["date"]:
        return table
    dates = [date_in(name) for name, _ in table.files]
    clocks = table.times_of_day(present[0])
    if clocks is None or not (all(dates) or ":" in table.texts(present[0]).iloc[0]):
        return table
    if not all(dates):
        raise InputError(
            f"{table.files[dates.index('')][0]} has times of day and no dates. Add a date column, name it with "
            "--columns date=NAME, or put the date in the file's name, as in AAPL_2024-03-01.csv."
        )
    table.notes.append("Took dates from the file names.")
    return with_column(table, "date", dates)


def _last_instants(times: Array) -> bool:
    """Whether bars are stamped just short of their end, as in 09:30:59.999."""
    return all(np.all(part - part.astype("datetime64[m]") >= np.timedelta64(59, "s")) for part in (times[:1], times))


def _whole_minutes(times: Array) -> Array:
    return times.astype("datetime64[m]") + np.timedelta64(1, "m") if _last_instants(times) else times


def _stated_stamps(tables: Sequence[Table], moments: Sequence[Moments]) -> tuple[str, str] | None:
    def stated(table: Table, times: Moments) -> tuple[str, str] | None:
        if all(is_lean(name) for name, _ in table.files):
            return "start", "as Lean writes them"
        if _last_instants(times.written):
            return "end", "times fall in a minute's last second"
        key = name_key(table.written_as.get("timestamp", ""))
        named = (stamps for stamps, names in (("start", STARTS), ("end", ENDS)) if key in map(name_key, names))
        return next(((stamps, "by the column's name") for stamps in named), None)

    claims = {stated(table, times) for table, times in zip(tables, moments, strict=True)}
    if {claim[0] for claim in claims if claim} == {"start", "end"}:
        raise InputError(f"{tables[0].name} and the other files are not stamped by the same end. Stamp them one way.")
    return claims.pop() if len(claims) == 1 else None
