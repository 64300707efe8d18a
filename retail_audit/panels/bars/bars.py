"""Bars of any length, on the exchange's wall clock, held in 16 bytes each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.text import one_line
from retail_audit.panels.bars.exchange import Exchange
from retail_audit.tables import batches
from retail_audit.tables.table import InputTable

_BLOCKS = 64  # Finding one block's bars is a pass over all of them, so more bars make larger blocks, not more.


@dataclass(frozen=True, eq=False, kw_only=True)
class Bars:
    """The closes of many symbols. Whatever follows from a time alone is worked out once, for all that share it.

    Attributes:
        symbol_index, time_index, close: One entry for each row of `tables`, in order.
        times: The distinct times, sorted, on the wall clock of `exchange`. Bars that have only a date keep it.
        counts: How many bars have each time.
        volume, single_prints: Their total volume, and how many have no range. These show what timestamps mark.
        stamps: "start" or "end" and the reason, if the flags or the format say.
        notes: What was inferred.
        day_starts: The minute after midnight at which `days` turn over.
    """

    tables: Sequence[InputTable]
    exchange: Exchange
    symbols: Array
    symbol_index: Array
    time_index: Array
    close: Floats
    times: Array
    counts: Ints
    volume: Floats
    single_prints: Ints
    stamps: tuple[str, str] | None
    notes: tuple[str, ...]
    day_starts: float = 0

    @cached_property
    def days(self) -> Array:
        return (self.times - np.timedelta64(round(self.day_starts * 60e6), "us")).astype("datetime64[D]")

    @cached_property
    def seconds(self) -> Floats:
        """Since the midnight that begins each time's day."""
        return (self.times - self.days) / np.timedelta64(1, "s")

    @property
    def name(self) -> str:
        files = [name for table in self.tables for name, _ in table.files]
        return files[0] + (f" (and {len(files) - 1:,} more)" if len(files) > 1 else "")

    def count(self, at: Bools) -> int:
        """How many bars have one of the times that are marked."""
        return int(self.counts[at].sum())

    def blocks(self) -> Iterator[Ints]:
        """The rows of a few whole days at a time, from the earliest days to the latest."""
        before = (np.cumsum(self.counts) - self.counts)[np.searchsorted(self.days, self.days)]
        block_of_time = (before // max(batches.ROWS, len(self.close) // _BLOCKS + 1)).astype(np.uint8)
        block_of_bar = block_of_time[self.time_index]
        return (np.flatnonzero(block_of_bar == block) for block in np.unique(block_of_time))

    def place(self, row: int) -> str:
        for table in self.tables:
            if row < table.size:
                break
            row -= table.size
        return table.place(row)

    def conflict(self, first: int, second: int) -> InputError:
        """The error for two rows that give one bar two closes."""
        unnamed = all("symbol" not in table.written_as for table in self.tables)
        time = self.times[self.time_index[first]].astype("datetime64[m]")
        return InputError(
            f"{self.place(second)}: {one_line(self.symbols[self.symbol_index[first]])} at "
            f"{time} closes at {self.close[second]}, but {self.place(first)} "
            f"says {self.close[first]}. Remove one of these conflicting duplicates."
            + (" If a file holds several symbols, name their column with --columns symbol=NAME." if unnamed else "")
        )

    def tidy(self) -> pd.DataFrame:
        """A sorted frame of `symbol`, `time` and `close`, without repeats or closes that are not positive."""
        rows = np.flatnonzero(self.close > 0)
        rows = rows[np.lexsort((self.time_index[rows], self.symbol_index[rows]))]
        repeat = (np.diff(self.symbol_index[rows]) == 0) & (np.diff(self.time_index[rows]) == 0)
        if len(clashes := np.flatnonzero(repeat & (np.diff(self.close[rows]) != 0))):
            raise self.conflict(rows[clashes[0]], rows[clashes[0] + 1])
        rows = np.delete(rows, np.flatnonzero(repeat) + 1)
        symbols, times = self.symbols[self.symbol_index[rows]], self.times[self.time_index[rows]]
        return pd.DataFrame({"symbol": symbols, "time": times, "close": self.close[rows]}, index=rows)
