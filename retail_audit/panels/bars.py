"""Tidy bars, read into arrays on the exchange's wall clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.panels.table import Table

COLUMNS = ("symbol", "timestamp", "close")


@dataclass(frozen=True, eq=False)
class Bars:
    """One entry for each row of `tables`, in order. Volume and single prints only help to infer stamps."""

    tables: Sequence[Table]
    symbols: Array
    symbol_index: Ints
    days: Array
    seconds: Floats  # Since local midnight.
    close: Floats
    volume: Floats
    single_print: Bools

    @property
    def name(self) -> str:
        others = len(self.tables) - 1
        return self.tables[0].name + (f" and {others:,} more" if others else "")

    def place(self, row: int) -> str:
        for table in self.tables:
            if row < len(table.frame):
                break
            row -= len(table.frame)
        return table.place(row)


def read_bars(tables: Sequence[Table], exchange_zone: ZoneInfo, timezone: str | None) -> Bars:
    """Check and join tables of bars. Times with no offset are in `timezone`, or else the exchange's."""
    written_zone = _zone(timezone) if timezone else None
    for table in tables:
        table.require(COLUMNS, "Intraday bars need the columns symbol, timestamp and close.")
    symbol_index, symbols = pd.factorize(pd.concat([table.labels("symbol") for table in tables]), sort=True)
    times = np.concatenate([_wall_times(table, exchange_zone, written_zone) for table in tables])
    days = times.astype("datetime64[D]")

    def optional(column: str) -> Floats:
        return np.concatenate(
            [t.loose_numbers(column) if t.has(column) else np.full(len(t.frame), np.nan) for t in tables]
        )

    return Bars(
        tables=tables,
        symbols=symbols.to_numpy(dtype=object),
        symbol_index=symbol_index,
        days=days,
        seconds=(times - days) / np.timedelta64(1, "s"),
        close=np.concatenate([table.numbers("close") for table in tables]),
        volume=optional("volume"),
        single_print=optional("high") == optional("low"),
    )


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise InputError(f'Unknown time zone "{name}". Give a name such as UTC or America/Chicago.') from error


def _wall_times(table: Table, exchange_zone: ZoneInfo, written_zone: ZoneInfo | None) -> Array:
    times = table.times("timestamp")
    if times.tz is None and written_zone:
        times = times.tz_localize(written_zone, ambiguous="NaT", nonexistent="NaT")
        problem = f", which a clock change in {written_zone} skips or repeats. Write it with a UTC offset."
        table.refuse(times.isna(), "timestamp", problem)
    if times.tz is not None:
        times = times.tz_convert(exchange_zone).tz_localize(None)
    return times.to_numpy().astype("datetime64[us]")
