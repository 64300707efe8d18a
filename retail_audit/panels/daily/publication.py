"""When a document became public. Wherever that is in doubt, the later reading is taken."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools
from retail_audit.core.errors import InputError
from retail_audit.panels.bars.exchange import named_zone
from retail_audit.panels.bars.infer_timezone import UTC
from retail_audit.panels.daily.trading_days import DAY, Schedule
from retail_audit.tables.column_names import DATE, TIME, Vocabulary
from retail_audit.tables.parse_dates import Moments
from retail_audit.tables.parse_numbers import BLANKS
from retail_audit.tables.table import Table

TIMES: Vocabulary = {
    "timestamp": (
        *("published", "published at", "published time", "publish time", "time published", "publication time"),
        *("provider publish time", "acceptance datetime", "accepted", "accepted date", "filed at", "release time"),
        *("created at", "created", "发布时间", *TIME["timestamp"]),
        *("published date", "publish date", "date published", "publication date", "pub date", "published on"),
        *("filing date", "date filed", "filed", "release date", "公告日期"),
    ),
    **DATE,
    "time": TIME["time"],
}
_UNDATED = (*BLANKS, "nat", "none", "n/a", "-", "unknown")


@dataclass(frozen=True, eq=False)
class Clock:
    """The closes at which policies decide.

    Attributes:
        schedule: Of the bars' exchange.
        timezone: The zone of times written without one, if the user gave it.
        sure: Whether the bars are those of its exchange. If not, no time of day is trusted to be before a close.
    """

    schedule: Schedule
    timezone: str | None
    sure: bool


def publication(table: Table, clock: Clock) -> pd.DataFrame:
    """`published` as text, the time by which each row was `known`, and the date from which it is `visible`."""
    moments, in_utc = _moments(table)
    timed = moments.written > moments.written.astype("datetime64[D]")
    local = np.where(timed, _local(table, moments, timed, in_utc, clock), moments.written)
    dates = local.astype("datetime64[D]")
    timed &= local > dates  # Midnight, on either clock, is how programs write a date.
    exact = timed & clock.sure
    known = np.where(exact, local, dates + DAY)
    sessions, closes = clock.schedule.sessions, clock.schedule.closes
    place = np.where(exact, closes.searchsorted(known, side="right"), sessions.searchsorted(dates + DAY))
    within = (dates >= sessions[0]) & (place < len(sessions)) & clock.sure
    visible = np.where(within, sessions[place.clip(max=len(sessions) - 1)], dates + DAY)
    published = np.where(timed, np.char.replace(local.astype("datetime64[m]").astype(str), "T", " "), dates.astype(str))
    return pd.DataFrame({"published": published, "known": known, "visible": visible.astype("datetime64[s]")})


def _moments(table: Table) -> tuple[Moments, Bools]:
    """Each row's time, from the best column that it fills; and whether that column's name says UTC."""
    if not any(map(table.has, TIMES)):
        table.require(["date"], "Documents need the date or time of their publication.")
    never = np.full(table.size, "NaT", "datetime64[us]")
    best, in_utc = Moments(never, never), np.zeros(table.size, dtype=bool)
    clocks = table.times_of_day("time") if table.has("time") else None
    dated = [name for name in ("timestamp", "time", "date") if table.has(name) and (name != "time" or clocks is None)]
    if not dated:
        raise InputError(f"{table.name} has times of day and no dates. Add a date column.")
    for column in dated:
        if not (missing := np.isnat(best.written)).any():
            break
        found, headers = table.sparse_times(column, _UNDATED), table.written_as.get(column, "")
        if clocks is not None and not (found.written > found.written.astype("datetime64[D]")).any():
            found, headers = _at_times(table, found, clocks), f"{headers} {table.written_as['time']}"
        best = Moments(np.where(missing, found.written, best.written), np.where(missing, found.utc, best.utc))
        in_utc |= missing & any(mark in headers.lower() for mark in ("utc", "gmt"))
    return best, in_utc


def _at_times(table: Table, dates: Moments, clocks: pd.Series) -> Moments:
    days = pd.Series(dates.written.astype("datetime64[D]").astype(str), dtype="str")
    joined = (days + " " + clocks).where(~np.isnat(dates.written), "")
    return table.with_frame(joined.to_frame("time")).sparse_times("time")


def _local(table: Table, moments: Moments, timed: Bools, in_utc: Bools, clock: Clock) -> Array:
    """Times on the exchange's clock."""
    zone, stated = clock.schedule.exchange.zone, moments.zoned | in_utc
    if zone is None:
        if (timed & stated).any():
            raise InputError(
                f"The times in {table.name} have a zone, and the hours in --calendar have none. "
                'Add theirs, as in "09:00-17:30 Europe/Berlin".'
            )
        return moments.written
    from_utc = _converted(np.where(moments.zoned, moments.utc, moments.written), UTC, zone)
    if (timed & in_utc & ~moments.zoned).any():
        table.notes.append(f"Took the times in {table.name} as UTC, as their column's name says.")
    if not (naive := timed & ~stated).any():
        return from_utc
    if clock.timezone:
        assumed, why = _converted(moments.written, named_zone(clock.timezone), zone), f"{clock.timezone}, as given"
    else:
        assumed = np.maximum(from_utc, moments.written)
        later, earlier = (UTC, zone) if (from_utc > moments.written)[naive].any() else (zone, UTC)
        why = str(later) if str(zone) == "UTC" else f"{later}, which makes them no earlier than {earlier} would"
    table.notes.append(f"Took the times in {table.name}, which have no zone, as {why}.")
    return np.where(stated, from_utc, assumed)


def _converted(times: Array, source: ZoneInfo, target: ZoneInfo) -> Array:
    """An hour that a clock change repeats is taken as the second."""
    winter = np.zeros(len(times), dtype=bool)
    zoned = pd.DatetimeIndex(times).tz_localize(source, ambiguous=winter, nonexistent=pd.Timedelta(hours=1))
    return zoned.tz_convert(target).tz_localize(None).to_numpy()
