"""All the data of a daily backtest as it is held in memory, and the days that it trades on and speaks for."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools
from retail_audit.core.daily import DailyBars
from retail_audit.panels.bars.exchange import Exchange, wall_clock
from retail_audit.panels.daily.inputs import is_index

DOCUMENT_COLUMNS = ("symbol", "kind", "text", "published", "visible")
DAY = np.timedelta64(1, "D")
_MARGIN = 60 * DAY
_USUAL_SPAN = np.datetime64("1995-01-01"), np.datetime64("2031-01-01")  # So that sources share one slow calendar.
_HOLIDAYS_KNOWN = np.datetime64("1970-01-01")
_FOREIGN = 0.25  # Bars on this share of an exchange's holidays belong to another exchange.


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
        unadjusted: The symbols whose file has no adjusted close.
        jumps: By symbol, the dates on which the price moves overnight as a split would move it.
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
    unadjusted: frozenset[str] = frozenset()
    jumps: Mapping[str, Array] = field(default_factory=dict)
    no_opens: frozenset[str] = frozenset()
    simulated: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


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
