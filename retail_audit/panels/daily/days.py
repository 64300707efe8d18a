"""Which days a market's bars trade on, and which they speak for."""

from collections.abc import Mapping

import numpy as np

from retail_audit.core.arrays import Array, Bools
from retail_audit.core.bars import DailyBars
from retail_audit.panels.daily.tickers import is_index
from retail_audit.panels.sessions import Exchange

DAY = np.timedelta64(1, "D")
_LONGEST_HOLIDAY = 12 * DAY
_FOREIGN = 0.25  # Bars on this share of an exchange's holidays belong to another exchange.


def trading_days(bars: Mapping[str, DailyBars]) -> Array:
    """The days on which at least half of the stocks then listed have a bar.

    An index counts only if there are no stocks: one that outlasts them would make them all look delisted.
    """
    stocks = [one for symbol, one in bars.items() if not is_index(symbol)] or list(bars.values())
    firsts, lasts = (np.sort([one.dates[end] for one in stocks]) for end in (0, -1))
    traded = np.bincount((np.concatenate([one.dates for one in stocks]) - firsts[0]).astype(np.int64))
    days = np.arange(firsts[0], lasts[-1] + DAY)
    listed = firsts.searchsorted(days, side="right") - lasts.searchsorted(days)
    return np.asarray(days[(traded > 0) & (2 * traded >= listed)])


def is_shut(exchange: Exchange, dates: Array) -> Bools:
    """Whether each date is a weekend or holiday. A date that the calendar does not reach is not."""
    first, last = exchange.reach()
    years = dates.astype("datetime64[Y]")
    # Whole years, with one to spare, so that most calls share one calendar, which is slow to build.
    span = (np.array([years.min() - 1, years.max() + 2])).astype("datetime64[D]").clip(first, last)
    every = np.arange(span[0], span[1] + DAY)
    shut = np.isnan(exchange.hours_on(every)[0].open)
    within = (dates >= span[0]) & (dates <= span[1])
    return within & shut[np.where(within, (dates - span[0]).astype(np.int64), 0)]


def covered(days: Array, exchange: Exchange) -> Array:
    """The first and last of the days, each moved outward across any weekend or holiday."""
    around = np.arange(days[0] - _LONGEST_HOLIDAY, days[-1] + _LONGEST_HOLIDAY + DAY)
    sessions = around[~is_shut(exchange, around)]
    if np.is_busday(days).all():  # Hours that were given by hand know no weekends.
        sessions = sessions[np.is_busday(sessions)]
    before, after = sessions[sessions < days[0]], sessions[sessions > days[-1]]
    return np.array([before[-1] + DAY if len(before) else days[0], after[0] - DAY if len(after) else days[-1]])


def keeps_other_holidays(days: Array, exchange: Exchange) -> bool:
    every = np.arange(days[0], days[-1] + DAY)
    holidays = every[is_shut(exchange, every) & np.is_busday(every)]
    return bool(len(holidays) and np.isin(holidays, days).mean() >= _FOREIGN)
