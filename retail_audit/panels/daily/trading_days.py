"""Which days a market's bars trade on, and which they speak for."""

from collections.abc import Mapping

import numpy as np

from retail_audit.core.arrays import Array, Bools
from retail_audit.core.daily import DailyBars
from retail_audit.panels.bars.exchange import Exchange, wall_clock
from retail_audit.panels.daily.inputs import is_index

DAY = np.timedelta64(1, "D")
_MARGIN = 60 * DAY
_USUAL_SPAN = np.datetime64("1995-01-01"), np.datetime64("2031-01-01")  # So that sources share one slow calendar.
_HOLIDAYS_KNOWN = np.datetime64("1970-01-01")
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


class TradingCalendar:
    """An exchange's sessions over the years around some dates.

    Attributes:
        sessions: Their dates. Where the calendar does not reach, every weekday is one.
        closes: When each closes, on the exchange's clock.
    """

    def __init__(self, exchange: Exchange, dates: Array) -> None:
        self.exchange = exchange
        span = min(dates.min() - _MARGIN, _USUAL_SPAN[0]), max(dates.max() + _MARGIN, _USUAL_SPAN[1])
        every, (first, last) = np.arange(*span), exchange.reach()
        known = (every >= first) & (every <= last)
        minutes = np.where(np.is_busday(every), exchange.usual.close[0], np.nan)
        minutes[known] = exchange.hours_on(every[known])[0].close
        if exchange.by_hand and np.is_busday(dates).all():  # Such hours know no weekends.
            minutes[~np.is_busday(every)] = np.nan
        is_open = np.isfinite(minutes)
        self.sessions: Array = every[is_open]
        self.closes: Array = wall_clock(self.sessions, minutes[is_open])

    def is_shut(self, dates: Array) -> Bools:
        return ~np.isin(dates, self.sessions)

    def covered(self, days: Array) -> Array:
        """The first and last of the days, each moved outward across any weekend or holiday."""
        before, after = self.sessions[self.sessions < days[0]], self.sessions[self.sessions > days[-1]]
        return np.array([before[-1] + DAY, after[0] - DAY])

    def fits(self, days: Array) -> bool:
        """Whether the days keep this exchange's holidays."""
        every = np.arange(days[0], days[-1] + DAY)
        holidays = every[self.is_shut(every) & np.is_busday(every)]
        return bool(not len(holidays) or np.isin(holidays, days).mean() < _FOREIGN)

    def skipped(self, days: Array) -> Array:
        """The sessions among the days that are not one of them."""
        among = (self.sessions > max(days[0], _HOLIDAYS_KNOWN)) & (self.sessions < days[-1])
        return np.setdiff1d(self.sessions[among], days)
