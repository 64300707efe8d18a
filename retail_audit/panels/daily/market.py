"""All the data of a daily backtest, as it is held in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Floats
from retail_audit.core.daily import DailyBars

DOCUMENT_COLUMNS = ("symbol", "kind", "text", "published", "visible")


@dataclass(frozen=True, eq=False, kw_only=True)
class DailyMarket:
    """Daily bars, with the index members and documents that go with them.

    Attributes:
        bars: By symbol, in order of symbol. An index is among them.
        days: The trading days: those on which at least half of the symbols then listed have a bar.
        covers: The first and last calendar dates that the data speaks for. Each reaches past the bars by
            any weekend or holiday, so that data to Friday 2023-12-29 covers 2024-01-01.
        members: Spells in an index, as `symbol`, `start` and `end`. A symbol is a member from `start` up to the
            day before `end`, which is NaT if it still is. None if no list was given.
        documents: DOCUMENT_COLUMNS, in order of publication. `symbol` is "" for a market-wide one, `published`
            is text, and `visible` is the first date by whose close it was public. None if none were given.
        closes: By symbol, the closes that its file gives, unless those are known to be adjusted for later splits.
        traded_from: By symbol, the date from which its `closes` are known to be as traded.
        unadjusted: The symbols whose file has no adjusted close.
        jumps: By symbol, the dates on which the price moves overnight as a split would move it.
        true_returns: The symbols whose file states each day's return, so that any jump is real.
        paid_out: The symbols whose last close is what holders were paid, if they were delisted.
        no_opens: The symbols whose file has no open, for which the close stands in.
        simulated: Whether it is the simulated market.
        notes: What was inferred or left out in reading.
        warnings: What may make a result wrong.
    """

    bars: Mapping[str, DailyBars]
    days: Array
    covers: Array  # Two datetime64[D].
    members: pd.DataFrame | None = None
    documents: pd.DataFrame | None = None
    closes: Mapping[str, Floats] = field(default_factory=dict)
    traded_from: Mapping[str, np.datetime64] = field(default_factory=dict)
    unadjusted: frozenset[str] = frozenset()
    jumps: Mapping[str, Array] = field(default_factory=dict)
    true_returns: frozenset[str] = frozenset()
    paid_out: frozenset[str] = frozenset()
    no_opens: frozenset[str] = frozenset()
    simulated: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def traded_closes(self, symbol: str, dates: Array, stated: bool) -> Floats:
        """A stock's closes as traded on some of its dates. Unless that is `stated`, they are NaN until it shows."""
        if symbol not in self.closes or not (stated or symbol in self.traded_from):
            return np.full(len(dates), np.nan)
        closes = self.closes[symbol][self.bars[symbol].dates.searchsorted(dates)]
        return closes if stated else np.where(dates >= self.traded_from[symbol], closes, np.nan)
