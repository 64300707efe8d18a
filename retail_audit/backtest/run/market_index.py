"""The market that a backtest is measured against: an index, or else the average of the stocks."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from retail_audit.backtest.run.schedule import Schedule, doubted_jumps
from retail_audit.core.arrays import Array, Floats, divide
from retail_audit.core.settings.backtest import BacktestSettings, Conventions
from retail_audit.panels.daily.inputs import is_index
from retail_audit.panels.daily.market import DailyMarket


def market_levels(
    market: DailyMarket, schedule: Schedule, settings: BacktestSettings, conventions: Conventions, days: Array
) -> Floats:
    """The market's level on each of these days, and NaN where an index has no bar.

    The average holds the stocks as the accounts do: in equal parts on each window's first day, and then left alone.
    """
    if settings.index:
        bars = market.bars[settings.index]
        return pd.Series(bars.closes, bars.dates).reindex(days).to_numpy()
    starts = days.searchsorted(np.array([window.start for window in schedule.windows]))
    edges = np.unique([0, *starts, len(days) - 1]).clip(max=len(days) - 1)
    totals, weights = np.zeros(len(days)), np.zeros(len(days))
    for gains in _gains(market, settings, conventions, days):
        held = _left_alone(gains, edges) if conventions.jumps_both_ways else np.isfinite(gains).astype(float)
        totals += held * np.nan_to_num(gains)
        weights += held
    return np.cumprod(1 + divide(totals, weights, fill=0), dtype=np.float64)


def _gains(market: DailyMarket, settings: BacktestSettings, conventions: Conventions, days: Array) -> Iterator[Floats]:
    """Each stock's return to each day's close. It is NaN with no bar, and at a jump that no account earns."""
    for symbol in [symbol for symbol in market.bars if not is_index(symbol)] or market.bars:
        bars = market.bars[symbol]
        gains = bars.closes[1:] / bars.closes[:-1] - 1
        if conventions.jumps_both_ways:
            gains[np.isin(bars.dates[1:], doubted_jumps(market, settings, conventions, symbol))] = np.nan
        elif symbol in market.unadjusted and symbol in market.jumps:
            gains[np.isin(bars.dates[1:], market.jumps[symbol])] = np.nan
        yield pd.Series(gains, bars.dates[1:]).reindex(days).to_numpy()


def _left_alone(gains: Floats, edges: Array) -> Floats:
    """The value going into each day of 1 put in at each edge, or later if the stock is listed later. 0 with no bar."""
    held = np.ones(len(gains))
    for first, last in pairwise(edges):
        held[first + 2 : last + 1] = np.cumprod(1 + np.nan_to_num(gains[first + 1 : last]))
    return np.where(np.isfinite(gains), held, 0.0)
