"""Infers how long a file's bars are, and whether each is stamped by its start or its end."""

import numpy as np

from retail_audit.core.arrays import Bools, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.text import one_line
from retail_audit.panels.bars import Bars
from retail_audit.panels.sessions import Hours

_SURGE = 2.0  # How much more the volume must jump at one candidate opening bar than at the other.


def infer_bar_minutes(bars: Bars, stock_day: Ints) -> int:
    """The commonest gap between a stock-day's bars."""
    order = np.lexsort((bars.seconds, stock_day))
    gaps = np.diff(bars.seconds[order]) * (np.diff(stock_day[order]) == 0)
    gaps, owners = gaps[gaps > 0], bars.symbol_index[order][1:][gaps > 0]
    lengths, counts = np.unique(gaps, return_counts=True)
    if not len(lengths):
        raise InputError(
            f"{bars.name} has one bar a day for each symbol, so these look like daily bars. "
            "The intraday audit needs bars of a minute or a few minutes."
        )
    seconds = lengths[counts.argmax()]
    if seconds % 60:
        raise InputError(f"{bars.name}: bars are mostly {seconds:g} seconds apart. Resample them to whole minutes.")
    finer = np.flatnonzero(np.bincount(owners, gaps < seconds) > np.bincount(owners) / 2)
    if len(finer):
        raise InputError(
            f"{bars.name}: most bars are {seconds // 60:g} minutes long, but those of "
            f"{one_line(bars.symbols[finer[0]])} are shorter. Give bars of one length."
        )
    return int(seconds // 60)


def infer_stamps(bars: Bars, hours: Hours, bar_minutes: int, calendar: str) -> tuple[str, str]:
    """Either "start" or "end", and the evidence. `hours` has one entry for each bar.

    Start stamps put a bar on every opening bell, and end stamps on every closing bell. Extended
    hours and auction prints put one on both; then the opening surge in volume decides, or else the
    auction print gives itself away by having no range.
    """
    clock = bars.seconds / 60
    lunch = np.where(hours.lunch_end > hours.lunch_start, 0, np.nan)

    def rung(bell: Floats, inward: int) -> bool:
        on_bell, beside = np.sum(clock == bell), np.sum(clock == bell + inward * bar_minutes)
        return bool(np.isnan(bell).all() or on_bell >= max(beside / 2, 1))

    opens = rung(hours.open, 1) and rung(hours.lunch_end + lunch, 1)
    closes = rung(hours.close, -1) and rung(hours.lunch_start + lunch, -1)
    if closes and not opens:
        _refuse_start_stamped_symbols(bars, clock, hours)
    if opens != closes:
        return ("start", "bars fall on the open, not the close") if opens else ("end", "bars fall on the close")
    if not opens:
        raise InputError(f"{misfit(bars, hours, calendar)} If they are right, pass --stamps start or --stamps end.")

    before, at, after = (np.nansum(bars.volume[clock == hours.open + k * bar_minutes]) for k in (-1, 0, 1))
    if before > 0 and at > 0 and after > 0:
        if at / before > _SURGE * max(after / at, 1):
            return "start", "volume surges in the bar stamped at the open"
        if after / at > _SURGE * max(at / before, 1):
            return "end", "volume surges one bar after the open"
    first, last = (bars.single_print[clock == bell].mean() > 0.9 for bell in (hours.open, hours.close))
    if first != last:
        return ("end", "the bar at the open is one print") if first else ("start", "the bar at the close is one print")
    raise InputError(
        f"{bars.name} has bars on both the open and the close, so its times could mark the start or the end "
        f"of each bar. Pass --stamps start or --stamps end, and check that the --calendar is {calendar} "
        "and that the --timezone is its own."
    )


def _refuse_start_stamped_symbols(bars: Bars, clock: Floats, hours: Hours) -> None:
    """Among end stamps they would pass, one bar out of line. The reverse is dropped for lack of a first bar."""
    opens, closes = (np.bincount(bars.symbol_index, clock == bell) for bell in (hours.open, hours.close))
    if len(odd := np.flatnonzero((opens > 0) & (closes == 0))):
        raise InputError(
            f"{bars.name}: most bars are stamped by their end, but those of {one_line(bars.symbols[odd[0]])} seem "
            "to be stamped by their start. Stamp them all one way, or pass --stamps end if they are."
        )


def hours_warnings(bars: Bars, hours: Hours, in_session: Bools, calendar: str) -> list[str]:
    """Signs that the bars belong to another exchange or time zone, although enough of them fit the grid."""
    clock, volume = bars.seconds / 60, np.nan_to_num(bars.volume)
    at_lunch = (clock > hours.lunch_start) & (clock < hours.lunch_end)
    outside = ~in_session & np.isfinite(hours.open)
    if at_lunch.sum() > 0.1 * in_session.sum():
        return [f"Many bars fall in the lunch break of {calendar}. Check --calendar and --timezone."]
    if volume[outside].sum() > 0.3 * volume.sum():
        return [f"Much of the volume falls outside the hours of {calendar}. Check --calendar and --timezone."]
    return []


def misfit(bars: Bars, hours: Hours, calendar: str) -> str:
    """Sets the bars' clock times beside the exchange's."""

    def clock(minutes: float) -> str:
        return f"{int(minutes) // 60:02}:{int(minutes) % 60:02}"

    return (
        f"The bars in {bars.name} run from {clock(bars.seconds.min() / 60)} to {clock(bars.seconds.max() / 60)}, "
        f"and {calendar} trades from {clock(np.nanmin(hours.open))} to {clock(np.nanmax(hours.close))}. "
        "Check --calendar (XNYS for New York, XSHG for Shanghai) and --timezone."
    )
