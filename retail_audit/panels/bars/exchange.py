"""Trading hours, from exchange_calendars or given by hand, as minutes after local midnight."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import exchange_calendars
import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats
from retail_audit.core.errors import InputError, unknown_name

DAY = 24 * 60
NEW_YORK = "XNYS"
_SPAN = r"(\d\d?):([0-5]\d) *- *(\d\d?):([0-5]\d)"
_MARGIN = pd.Timedelta(days=20)  # Enough sessions around the data to tell what a full one is.
_OVERRUN = pd.Timedelta(days=3 * 366)  # Some calendars list holidays only to the end of the year they were made in.
_calendar = lru_cache(maxsize=16)(exchange_calendars.get_calendar)  # Each takes a tenth of a second to build.


@dataclass(frozen=True, eq=False)
class Hours:
    """The hours of some days: NaN when the exchange was shut. With no lunch break, it is empty and at the close.

    A session is dated by its close, so one that opens the evening before has a negative `open`.
    """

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
    """A calendar by name, or hours such as "09:30-11:30,13:00-15:00 Asia/Shanghai" that hold on every date.

    Attributes:
        zone: Its time zone. Hours given without one are in `timezone`, or else have none.
        usual: The hours of one full session.
    """

    def __init__(self, calendar: str | None, timezone: str | None = None) -> None:
        self.name = (calendar or NEW_YORK).strip()
        self.zone: ZoneInfo | None
        self._sample = None
        if re.search(r"\d:\d", self.name):
            self.usual, zone = _by_hand(self.name)
            self.zone = named_zone(zone or timezone or "") if zone or timezone else None
            return
        known = {name.upper(): name for name in exchange_calendars.get_calendar_names()}
        if self.name.upper() not in known:
            advice = "New York is XNYS; Shanghai and Shenzhen are XSHG. Or give hours, as in 09:00-17:30."
            names = exchange_calendars.get_calendar_names(include_aliases=False)
            raise unknown_name("calendar", self.name.upper(), names, advice)
        self.name = exchange_calendars.resolve_alias(known[self.name.upper()])
        self._sample = _calendar(self.name, start="2024-03-01", end="2024-03-31")
        self.zone = self._sample.tz
        hours = self._hours(self._sample)
        self.usual = hours.take(np.flatnonzero(hours.length == _commonest(hours.length))[:1])

    def usual_minutes(self) -> int:
        """The length of a full session, for a simulated market, which has no real dates."""
        return int(self.usual.length[0])

    @property
    def by_hand(self) -> bool:
        return self._sample is None

    @property
    def never_shuts(self) -> bool:
        return bool(self.usual.close[0] - self.usual.open[0] >= DAY)

    @property
    def day_starts(self) -> float:
        """The minute at which one trading day gives way to the next: midnight, unless a session reaches it."""
        opens, closes = float(self.usual.open[0]), float(self.usual.close[0])
        return 0 if opens > 0 and closes < DAY else (opens + closes - DAY) / 2

    def reach(self) -> Array:
        """The first and last dates whose hours are known."""
        first, last = (None, None) if self._sample is None else (self._sample.bound_min(), self._sample.bound_max())
        return np.array([first or "1900-01-01", last or "2200-01-01"], dtype="datetime64[D]")

    def hours_on(self, days: Array) -> tuple[Hours, int]:
        """The hours of each of the sorted `days`, and the length of a full session at that time.

        For a while after the calendar's `reach`, every weekday has the usual hours.
        """
        if self._sample is None:
            return self.usual.take(np.zeros(len(days), dtype=int)), self.usual_minutes()
        first, last = pd.Timestamp(days[0]), pd.Timestamp(days[-1])
        earliest, latest = map(pd.Timestamp, self.reach())
        if first < earliest or last > latest + _OVERRUN:
            raise InputError(
                f"The bars run from {days[0]} to {days[-1]}, and the {self.name} calendar covers {earliest.date()} to "
                f"{latest.date()}. Remove the other dates, upgrade exchange_calendars, or give hours as --calendar."
            )
        start, end = max(min(first, latest) - _MARGIN, earliest), min(last + _MARGIN, latest)
        calendar = _calendar(self.name, start=start, end=end)
        hours = self._hours(calendar)
        rows = calendar.sessions.get_indexer(pd.DatetimeIndex(days))
        rows[(days > self.reach()[1]) & np.is_busday(days.astype("datetime64[D]"), calendar.weekmask)] = -2
        columns = zip(vars(hours).values(), vars(self.usual).values(), strict=True)
        then_usual_and_shut = Hours(*(np.concatenate([known, usual, [np.nan]]) for known, usual in columns))
        return then_usual_and_shut.take(rows), _commonest(hours.length)

    def closing_times(self, dates: Array) -> Array:
        """When each date's session closes. One with no session gets the usual hour."""
        days, which = np.unique(dates.astype("datetime64[D]"), return_inverse=True)
        return wall_clock(days, np.nan_to_num(self.hours_on(days)[0].close, nan=self.usual.close[0]))[which]

    def clocks_change(self, days: Array, hours: Hours) -> Bools:
        """Whether daylight saving begins or ends within each day's session."""
        if self.zone is None:
            return np.zeros(len(days), dtype=bool)

        def instant(clock: Floats) -> pd.DatetimeIndex:
            wall = pd.DatetimeIndex(days) + pd.to_timedelta(clock, unit="min")
            return wall.tz_localize(self.zone, ambiguous="NaT", nonexistent="NaT")

        elapsed = np.asarray((instant(hours.close) - instant(hours.open)) / pd.Timedelta(minutes=1))
        return np.isfinite(hours.open) & (elapsed != hours.close - hours.open)

    def _hours(self, calendar: Any) -> Hours:
        def clock(column: str) -> Floats:
            wall = pd.DatetimeIndex(calendar.schedule[column], tz="UTC").tz_convert(self.zone).tz_localize(None)
            return np.asarray((wall - calendar.sessions) / pd.Timedelta(minutes=1))

        close = clock("close")
        return Hours(clock("open"), np.fmin(clock("break_start"), close), np.fmin(clock("break_end"), close), close)


def named_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo("UTC" if name.upper() == "UTC" else name)
    except (KeyError, ValueError, OSError) as error:
        raise InputError(f'Unknown time zone "{name}". Give a name such as UTC or America/Chicago.') from error


def wall_clock(days: Array, minutes: Floats) -> Array:
    return days.astype("datetime64[us]") + (minutes * 60).round().astype("timedelta64[s]")


def clock_text(minutes: float) -> str:
    return "24:00" if minutes == DAY else f"{int(minutes) // 60 % 24:02}:{int(minutes) % 60:02}"


def _by_hand(text: str) -> tuple[Hours, str | None]:
    wrong = InputError(
        f'calendar is "{text}". Give one or two spans within 24 hours, and perhaps a zone, '
        'as in "09:30-11:30,13:00-15:00 Asia/Shanghai".'
    )
    found = re.fullmatch(rf"{_SPAN}(?: *, *{_SPAN})?(?:[ ,]+([A-Za-z]\S*))?", text)
    if not found:
        raise wrong
    digits = [int(part) for part in found.groups()[:-1] if part]
    edges = [60.0 * hour + minute for hour, minute in zip(digits[::2], digits[1::2], strict=True)]
    if max(edges) > DAY:
        raise wrong
    for later in range(1, len(edges)):
        while edges[later] <= edges[later - 1]:
            edges[later] += DAY
    if edges[-1] - edges[0] > DAY:
        raise wrong
    edges += edges[-1:] * (4 - len(edges))
    overnight = DAY if edges[-1] > DAY else 0
    return Hours(*(np.array([edge - overnight]) for edge in edges)), found.groups()[-1]


def _commonest(lengths: Floats) -> int:
    return int(np.bincount(lengths.astype(int)).argmax())
