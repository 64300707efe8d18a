"""Trading hours from exchange_calendars, as minutes after local midnight."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import exchange_calendars
import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Floats
from retail_audit.core.errors import InputError, unknown_name

_MARGIN = pd.Timedelta(days=20)  # Enough sessions around the data to tell what a full one is.
_calendar = lru_cache(maxsize=16)(exchange_calendars.get_calendar)  # Each takes a tenth of a second to build.


@dataclass(frozen=True, eq=False)
class Hours:
    """The hours of some days: NaN when the exchange was shut. With no lunch break, it is empty and at the close."""

    open: Floats
    lunch_start: Floats
    lunch_end: Floats
    close: Floats

    def take(self, rows: Array) -> "Hours":
        return Hours(self.open[rows], self.lunch_start[rows], self.lunch_end[rows], self.close[rows])

    @property
    def length(self) -> Floats:
        return self.close - self.open - (self.lunch_end - self.lunch_start)

    def trading_minutes(self, clock: Floats) -> Floats:
        """Trading minutes from the open to a bar that ends at `clock`; NaN outside the session."""
        morning = (clock > self.open) & (clock <= self.lunch_start)
        afternoon = (clock > self.lunch_end) & (clock <= self.close)
        elapsed = clock - self.open - afternoon * (self.lunch_end - self.lunch_start)
        return np.where(morning | afternoon, elapsed, np.nan)


class Exchange:
    """One exchange's calendar."""

    def __init__(self, name: str) -> None:
        try:
            self.name: str = exchange_calendars.resolve_alias(name.upper())
        except exchange_calendars.errors.InvalidCalendarName:
            known = exchange_calendars.get_calendar_names(include_aliases=False)
            advice = "New York is XNYS; Shanghai and Shenzhen are XSHG."
            raise unknown_name("calendar", name.upper(), known, advice) from None
        self._sample = _calendar(self.name, start="2024-03-01", end="2024-03-31")
        self.zone: ZoneInfo = self._sample.tz

    def usual_minutes(self) -> int:
        """The length of a full session, for a simulated market, which has no real dates."""
        return _commonest(self._hours(self._sample).length)

    def hours_on(self, days: Array) -> tuple[Hours, int]:
        """The hours of each of the sorted `days`, and the length of a full session at that time."""
        first, last = pd.Timestamp(days[0]), pd.Timestamp(days[-1])
        earliest = self._sample.bound_min() or pd.Timestamp("1900-01-01")
        latest = self._sample.bound_max() or pd.Timestamp("2200-01-01")
        if first < earliest or last > latest:
            raise InputError(
                f"The bars run from {days[0]} to {days[-1]}, and the {self.name} calendar covers "
                f"{earliest.date()} to {latest.date()}. Remove the other dates, or upgrade exchange_calendars."
            )
        calendar = _calendar(self.name, start=max(first - _MARGIN, earliest), end=min(last + _MARGIN, latest))
        hours = self._hours(calendar)
        if hours.open.min() < 0 or hours.close.max() > 24 * 60:
            raise InputError(f"Sessions of {self.name} run past midnight. Choose a daytime calendar.")
        rows = calendar.sessions.get_indexer(pd.DatetimeIndex(days))
        shut_last = Hours(*(np.append(column, np.nan) for column in vars(hours).values()))
        return shut_last.take(rows), _commonest(hours.length)

    def _hours(self, calendar: Any) -> Hours:
        def clock(column: str) -> Floats:
            wall = pd.DatetimeIndex(calendar.schedule[column], tz="UTC").tz_convert(self.zone).tz_localize(None)
            return np.asarray((wall - calendar.sessions) / pd.Timedelta(minutes=1))

        close = clock("close")
        return Hours(clock("open"), np.fmin(clock("break_start"), close), np.fmin(clock("break_end"), close), close)


def _commonest(lengths: Floats) -> int:
    return int(np.bincount(lengths.astype(int)).argmax())
