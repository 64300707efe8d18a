"""Infers how long a file's bars are, and whether a timestamp marks a bar's start or its end."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.text import count, one_line
from retail_audit.panels.bars.bars import Bars
from retail_audit.panels.bars.exchange import DAY, Hours, clock_text

_SURGE = 2.0  # The jump in volume from one bar to the next that marks an auction.
_NEARLY = 1.25  # How much more than the first bar the second may trade.


@dataclass(frozen=True, eq=False)
class IntradayBars:
    """Intraday bars whose length and end times are known. `days` are the sessions' dates, with `day_hours`."""

    bars: Bars
    minutes: int
    days: Array
    day_of_time: Ints
    day_hours: Hours
    session_minutes: int
    ends: Floats  # When the bars of each time end, in minutes after its day's midnight.
    note: str

    def ends_within_session(self) -> Floats:
        """`ends`, cut short by lunch or the close: an hourly bar that starts at 15:30 is over at 16:00."""
        ends, hours = self.ends, self.day_hours.take(self.day_of_time)
        for edge in (hours.lunch_start, hours.close):
            ends = np.where((ends > edge) & (ends - self.minutes < edge), edge, ends)
        return ends


def settle_stamps(bars: Bars) -> IntradayBars:
    exchange, stated = bars.exchange, bars.stamps
    bars = replace(bars, day_starts=exchange.day_starts)
    minutes = infer_bar_minutes(bars)
    if exchange.never_shuts:
        stated = stated or infer_unbroken_stamps(bars, minutes)
        if stated[0] == "end":  # The bar at the turn of the day then closes the day before.
            bars = replace(bars, day_starts=exchange.day_starts + 1 / 60)
    days, day_of_time = np.unique(bars.days, return_inverse=True)
    day_hours, session_minutes = exchange.hours_on(days)
    if np.isnan(day_hours.open).all():
        raise InputError(f"{exchange.name} was shut on every date in {bars.name}. Check the dates and --calendar.")
    stamps, evidence = stated or infer_stamps(bars, day_hours.take(day_of_time), minutes)
    ends = bars.seconds / 60 + (minutes if stamps == "start" else 0)
    note = f"Read {minutes}-minute bars on {exchange.name}, timestamped at their {stamps} ({evidence})."
    return IntradayBars(bars, minutes, days, day_of_time, day_hours, session_minutes, ends, note)


def infer_bar_minutes(bars: Bars) -> int:
    """The commonest gap between a stock-day's bars."""
    gaps = pd.concat([_gaps(bars, rows) for rows in bars.blocks()]).reset_index()
    lengths, which = np.unique(gaps.seconds, return_inverse=True)
    if not len(lengths):
        raise InputError(
            f"{bars.name} has one bar a day for each symbol, so these look like daily bars. "
            "The intraday audit needs bars of a minute or a few minutes."
        )
    seconds = lengths[np.bincount(which, gaps["count"]).argmax()]
    if seconds % 60:
        raise InputError(f"{bars.name}: bars are mostly {seconds:g} seconds apart. Resample them to whole minutes.")
    shorter, every = (np.bincount(gaps.symbol, gaps["count"] * counted) for counted in (gaps.seconds < seconds, 1))
    finer = np.flatnonzero(shorter > every / 2)
    if len(finer):
        raise InputError(
            f"{bars.name}: most bars are {seconds // 60:g} minutes long, but those of "
            f"{one_line(bars.symbols[finer[0]])} are shorter. Give bars of one length."
        )
    return int(seconds // 60)


def _gaps(bars: Bars, rows: Ints) -> pd.Series:
    """How often each symbol has each gap between two bars of a day."""
    keys = bars.symbol_index[rows].astype(np.int64) << 32 | bars.time_index[rows]
    keys.sort()
    symbol, time = keys >> 32, keys & 0xFFFFFFFF
    days, seconds = bars.days[time], np.diff(bars.seconds[time])
    within = (symbol[1:] == symbol[:-1]) & (days[1:] == days[:-1]) & (seconds > 0)
    return pd.DataFrame({"symbol": symbol[1:][within], "seconds": seconds[within]}).value_counts(sort=False)


def infer_stamps(bars: Bars, hours: Hours, bar_minutes: int) -> tuple[str, str]:
    """What the timestamps mark, "start" or "end", and the evidence. `hours` has one entry for each of the times.

    Timestamps at the start put a bar on every open, and those at the end put one on every close.
    Extended hours and auction prints put one on both; then the opening surge in volume decides, or
    else the auction print gives itself away by having no range.
    """
    stamps, evidence = _stamps_by_open_and_close(bars, hours, bar_minutes)
    if stamps == "end":
        _refuse_start_stamped_symbols(bars, bars.seconds / 60, hours)
    return stamps, evidence


def _stamps_by_open_and_close(bars: Bars, hours: Hours, bar_minutes: int) -> tuple[str, str]:
    clock = bars.seconds / 60
    lunch = np.where(hours.lunch_end > hours.lunch_start, 0, np.nan)

    def has_bars_at(edge: Floats, inward: int) -> bool:
        on_edge, beside = bars.count(clock == edge), bars.count(clock == edge + inward * bar_minutes)
        return bool(np.isnan(edge).all() or on_edge >= max(beside / 2, 1))

    opens = has_bars_at(hours.open, 1) and has_bars_at(hours.lunch_end + lunch, 1)
    closes = has_bars_at(hours.close, -1) and has_bars_at(hours.lunch_start + lunch, -1)
    apart = (hours.open - clock) % bar_minutes
    off_grid = bars.count(apart > 0) >= bars.count(apart == 0)
    if closes and off_grid and np.any((clock < hours.open) | (clock > hours.close)):
        raise InputError(
            f"{bars.name} has extended hours, and no bar can fall on the open, so its times could mark the start or "
            "the end of each bar. Pass --stamps start or --stamps end."
        )
    if opens != closes:
        return ("start", "bars fall on the open, not the close") if opens else ("end", "bars fall on the close")
    if not opens:
        on_open, after_open, near_close = (
            bars.count(clock == edge) for edge in (hours.open, hours.open + bar_minutes, hours.close - bar_minutes)
        )
        if after_open and not on_open and not near_close and not np.any(clock < hours.open):
            return "end", "each day's first bar falls one bar after the open"
        raise InputError(f"{misfit(bars, hours)} If they are right, pass --stamps start or --stamps end.")

    if by_volume := _stamps_by_volume(bars, hours, bar_minutes):
        return by_volume
    at_open_and_close = clock == hours.open, clock == hours.close
    first, last = (bars.single_prints[at].sum() / bars.count(at) > 0.9 for at in at_open_and_close)
    if first != last:
        return ("end", "the bar at the open is one print") if first else ("start", "the bar at the close is one print")
    raise InputError(
        f"{bars.name} has bars on both the open and the close, so its times could mark the start or the end "
        f"of each bar. Pass --stamps start or --stamps end, and check that the --calendar is {bars.exchange.name} "
        "and that the --timezone is its own."
    )


def _stamps_by_volume(bars: Bars, hours: Hours, bar_minutes: int) -> tuple[str, str] | None:
    """Infer it from volume: the first bar holds the opening auction, so it trades far more than the one before."""
    clock = bars.seconds / 60

    def volume(edge: Floats, later: int) -> float:
        return float(bars.volume[clock == edge + later * bar_minutes].sum())

    before, at, after = (volume(hours.open, later) for later in (-1, 0, 1))
    if not after or not np.any(clock < hours.open):  # With no bars before it, the one on the open may be the auction.
        return None
    if at > _SURGE * before and at * _NEARLY > after:
        return "start", "volume surges in the bar whose timestamp is the open"
    # Trading also picks up in the minute before the open. Then the closing auction, one bar late, must agree.
    late_close = volume(hours.close, 1) > max(volume(hours.close, 0), _SURGE * volume(hours.close, 2))
    if after > _SURGE * at and (after * before >= _SURGE * at * at or late_close):
        return "end", "volume surges one bar after the open"
    return None


def infer_unbroken_stamps(bars: Bars, bar_minutes: int) -> tuple[str, str]:
    """What the timestamps mark in a market that never shuts, where only the first and last bars can tell."""
    edge = bars.exchange.usual.open[0]
    first, last = (bars.seconds[[0, -1]] / 60 - edge) % DAY
    if (first, last) == (0, DAY - bar_minutes):
        return "start", "the bars begin on the turn of a day, and stop one short of it"
    if (first, last) == (bar_minutes, 0):
        return "end", "the bars begin one after the turn of a day, and stop on it"
    raise InputError(
        f"{bars.exchange.name} never shuts, so nothing shows whether the times in {bars.name} mark the start or "
        "the end of each bar. Pass --stamps start or --stamps end."
    )


def _refuse_start_stamped_symbols(bars: Bars, clock: Floats, hours: Hours) -> None:
    """Refuse symbols whose timestamps mark the start, among others that mark the end.

    They would pass, one bar out of line. The reverse is dropped for lack of a first bar.
    """
    opens, closes = (bars.symbol_index[(clock == edge)[bars.time_index]] for edge in (hours.open, hours.close))
    if len(odd := np.setdiff1d(opens, closes)):
        raise InputError(
            f"{bars.name}: most bars are timestamped at their end, but those of {one_line(bars.symbols[odd[0]])} seem "
            "to be timestamped at their start. Write them all one way, or pass --stamps end if they already are."
        )


def hours_warnings(bars: Bars, hours: Hours, in_session: Bools) -> list[str]:
    """Signs that the bars belong to another exchange or time zone, although enough of them fit the grid."""
    clock, volume = bars.seconds / 60, bars.volume
    calendar = bars.exchange.name
    at_lunch = (clock > hours.lunch_start) & (clock < hours.lunch_end)
    outside = ~in_session & np.isfinite(hours.open)
    if bars.count(at_lunch) > 0.1 * bars.count(in_session):
        return [f"Many bars fall in the lunch break of {calendar}. Check --calendar and --timezone."]
    if volume[outside].sum() > 0.3 * volume.sum():
        return [f"Much of the volume falls outside the hours of {calendar}. Check --calendar and --timezone."]
    if (shut := bars.count(np.isnan(hours.open))) > 0.1 * bars.counts.sum():
        return [
            f"Ignored {count(shut, 'bar')} on days when {calendar} was shut. If they are real, pass their --calendar, "
            "which is 24/7 for a market that trades at weekends."
        ]
    if bars.days[-1] > (end := bars.exchange.reach()[1]):
        return [
            f"The {calendar} calendar ends on {end}, so each later weekday with bars was taken for a full session. "
            "Upgrade exchange_calendars to have holidays checked."
        ]
    return []


def misfit(bars: Bars, hours: Hours) -> str:
    """A sentence that sets the bars' clock times beside the exchange's."""
    return (
        f"The bars in {bars.name} run from {clock_text(bars.seconds.min() / 60)} to "
        f"{clock_text(bars.seconds.max() / 60)}, and {bars.exchange.name} trades from "
        f"{clock_text(np.nanmin(hours.open))} to {clock_text(np.nanmax(hours.close))}. "
        "Check --calendar (XNYS for New York, XSHG for Shanghai) and --timezone."
    )
