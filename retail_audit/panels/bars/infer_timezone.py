"""Infers a file's exchange and time zone from the hours at which its bars fall."""

import datetime
from collections.abc import Iterator
from typing import Any
from zoneinfo import ZoneInfo

import exchange_calendars
import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.panels.bars.exchange import DAY, NEW_YORK, Exchange, clock_text, named_zone
from retail_audit.tables.parse_dates import Timestamps
from retail_audit.tables.table import InputTable

UTC = ZoneInfo("UTC")
_KNOWN_BY_LUNCH = ("XSHG", "XHKG", "XTKS")  # No other exchange keeps their hours.
_FEWEST_CLOCKS = 8  # Daily and hourly bars say too little.
_SAMPLE = 20_000  # The latest distinct times are enough to tell an exchange by.
_STRAYS = 0.02  # The share of bars that may fall outside its hours, as auctions do.
_WEEKENDS = 0.08  # A larger share of bars than a Sunday evening's makes a market that trades at weekends.
_WORSE, _AS_GOOD, _FITS = 0.1, 0.02, 0.8  # Shares of the volume that fall within the session.


def wall_times(table: InputTable, timestamps: Timestamps, zone: ZoneInfo | None, written_in: ZoneInfo | None) -> Array:
    """A table's times on the clock of `zone`. Those with no offset are in `written_in`, or else on that clock."""
    if timestamps.zoned[0]:
        if zone is None:
            raise InputError(
                f"The times in {table.name} have a zone, and the hours in --calendar have none. "
                'Add theirs, as in "09:00-17:30 Europe/Berlin".'
            )
        return _converted(timestamps.utc, UTC, zone)
    if not written_in or not zone or str(written_in) == str(zone):
        return timestamps.written
    times = _converted(timestamps.written, written_in, zone)
    column = next(name for name in ("timestamp", "time", "date") if table.has(name))
    table.refuse(
        np.isnat(times), column, f", which a clock change in {written_in} skips or repeats. Add its UTC offset."
    )
    return times


def infer_exchange(
    name: str, timestamps: Timestamps, volume: Floats, timezone: str | None
) -> tuple[Exchange, list[str]]:
    """The exchange whose hours the bars keep, or else New York. Only a lunch break identifies one beyond doubt."""
    _, rows, which = np.unique(timestamps.written, return_index=True, return_inverse=True)
    timestamps, traded = timestamps.take(rows[-_SAMPLE:]), np.bincount(which, volume)[-_SAMPLE:]
    if len(np.unique(_minute_of_day(timestamps.written))) < _FEWEST_CLOCKS:
        return Exchange(NEW_YORK), []
    if timestamps.zoned[0]:
        fitting, like_new_york = _fitting(timestamps.utc, UTC, traded)
    else:
        fitting, like_new_york = _fitting(timestamps.written, named_zone(timezone) if timezone else None, traded)
        if not (timezone or fitting or like_new_york):  # Times with no zone are as often in UTC as they are local.
            fitting, like_new_york = _fitting(timestamps.written, UTC, traded)
    if known := [one for one in _KNOWN_BY_LUNCH if one in fitting]:
        return Exchange(known[0]), [f"Took the calendar as {known[0]}, whose hours and lunch break the bars keep."]
    if fitting and not like_new_york:
        names = sorted(set(fitting))
        raise InputError(
            f"The bars in {name} keep the hours of {', '.join(names[:20])}, not New York's. Pass their --calendar, "
            f"as in --calendar {names[0]}. If they are New York's, pass --calendar {NEW_YORK} and their --timezone."
        )
    return Exchange(NEW_YORK), []


def _fitting(times: Array, zone: ZoneInfo | None, traded: Array) -> tuple[list[str], bool]:
    """The calendars whose hours the times fill, and whether they could be New York's. With no zone, they are local."""
    fitting, like_new_york = [], True
    for calendar in _calendars(exchange_calendars.ExchangeCalendar):
        clocks = _minute_of_day(_converted(times, zone, calendar.tz) if zone else times)
        spans = _spans(calendar, pd.Timestamp(times[-1]))
        outside = ~_open_minutes(spans)[clocks]
        if calendar.name == NEW_YORK:
            extended = clocks.max() > spans[0][1] and traded[outside].sum() < _WORSE * traded.sum()
            like_new_york = bool(outside.mean() < _STRAYS or extended)
        if outside.mean() < _STRAYS and _fills(clocks, spans):
            fitting.append(calendar.name)
    at_weekend = ~np.is_busday(times.astype("datetime64[D]"))
    if "24/7" in fitting and at_weekend.mean() > _WEEKENDS:
        return ["24/7"], like_new_york
    return fitting, like_new_york


def exchange_times(
    table: InputTable, timestamps: Timestamps, weights: Array, exchange: Exchange, timezone: str | None
) -> Array:
    """Bars' times on the exchange's clock. A zone that is not stated is inferred from when the `weights` fall."""
    zone, given = exchange.zone, named_zone(timezone) if timezone else None
    if (_minute_of_day(timestamps.written) == 0).all():
        return timestamps.written  # Dates, which no zone should move.
    if zone is None or (not timestamps.epoch and (given or timestamps.zoned[0])):
        return wall_times(table, timestamps, zone, given)
    naive = Timestamps(timestamps.written, np.full_like(timestamps.utc, "NaT"))
    as_utc = _converted(timestamps.written, UTC, zone)
    local = timestamps.written if not given else _converted(timestamps.written, given, zone)
    usual, other = (as_utc, local) if timestamps.epoch or names_utc(table) else (local, as_utc)
    chosen = usual
    if len(np.unique(_minute_of_day(timestamps.written))) >= _FEWEST_CLOCKS:
        hours = exchange.usual
        is_open = _open_minutes([(hours.open[0], hours.lunch_start[0]), (hours.lunch_end[0], hours.close[0])])
        shares, other_shares = (_shares_by_shift(times, weights, is_open) for times in (usual, other))
        best = max(shares.max(), other_shares.max())
        if best >= _FITS and shares[0] < best - _WORSE:
            if other_shares[0] >= best - _AS_GOOD:
                chosen = other
            elif usual is local:
                clocks = _minute_of_day(local)
                raise InputError(
                    f"The bars in {table.name} run from {clock_text(clocks.min())} to {clock_text(clocks.max())}, and "
                    f"would fit the hours of {exchange.name} better in another time zone. Pass their --timezone "
                    f"({zone} if it is that after all), or their --calendar."
                )
    reason = "" if chosen is usual else f", since only then do they fit the hours of {exchange.name}"
    if reason or not timestamps.epoch:
        table.notes.append(f"Took times as {UTC if chosen is as_utc else given or zone}{reason}.")
    return as_utc if chosen is as_utc else wall_times(table, naive, zone, given)


def names_utc(table: InputTable) -> bool:
    return any(mark in " ".join(table.written_as.values()).lower() for mark in ("utc", "gmt"))


def calendars_in(zone: str) -> list[str]:
    return sorted({one.name for one in _calendars(exchange_calendars.ExchangeCalendar) if str(one.tz) == zone})


def _converted(times: Array, source: Any, target: Any) -> Array:
    zoned = pd.DatetimeIndex(times).tz_localize(source, ambiguous="NaT", nonexistent="NaT")
    return zoned.tz_convert(target).tz_localize(None).to_numpy()


def _minute_of_day(times: Array) -> Ints:
    return times.astype("datetime64[m]").astype(np.int64) % DAY


def _open_minutes(spans: list[tuple[float, float]]) -> Bools:
    """Which minutes of the day lie within the spans, both ends included."""
    is_open = np.zeros(DAY, dtype=bool)
    for start, end in spans:
        is_open[np.arange(int(start), int(end) + 1) % DAY] = True
    return is_open


def _shares_by_shift(times: Array, weights: Array, is_open: Bools) -> Floats:
    """The share of the weight that is within the session, with the clock moved on by each half hour."""
    totals = np.bincount(_minute_of_day(times), weights, DAY)
    return np.array([np.roll(totals, shift)[is_open].sum() for shift in range(0, DAY, 30)]) / totals.sum()


def _calendars(base: Any) -> Iterator[Any]:
    """The calendar classes, whose hours can be read without building them."""
    for calendar in base.__subclasses__():
        if isinstance(calendar.name, str) and isinstance(calendar.tz, datetime.tzinfo):
            yield calendar
        yield from _calendars(calendar)


def _spans(calendar: Any, day: pd.Timestamp) -> list[tuple[float, float]]:
    edges: list[float] = []
    for name in ("open_times", "break_start_times", "break_end_times", "close_times"):
        changes = getattr(calendar, name)
        times = [time for since, time in changes if since is None or since <= day] if type(changes) is tuple else []
        if times and times[-1] is not None:
            edge = times[-1].hour * 60 + times[-1].minute
            edges.append(edge + DAY if edges and edge <= edges[-1] else edge)
    return list(zip(edges[::2], edges[1::2], strict=False))


def _fills(clocks: Ints, spans: list[tuple[float, float]]) -> bool:
    """Whether bars reach to within a bar's length of each open and close, give or take an auction."""
    seen = np.unique(clocks)
    reach = np.median(np.diff(seen)) + 5 if len(seen) > 1 else 0
    gaps = [np.abs((seen - edge + DAY // 2) % DAY - DAY // 2).min() for span in spans for edge in span]
    busy = len(seen) * (reach - 5) > 0.8 * sum(end - start for start, end in spans)
    return bool(busy and gaps and max(gaps) <= reach)
