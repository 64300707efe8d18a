"""Infers how long a file's bars are, and whether each is stamped by its start or its end."""

import numpy as np

from retail_audit.core.arrays import Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.panels.bars import Bars
from retail_audit.panels.sessions import Hours

_SURGE = 2.0  # How much more the volume must jump at one candidate opening bar than at the other.


def infer_bar_minutes(bars: Bars, stock_day: Ints) -> int:
    """The commonest gap between a stock-day's bars."""
    order = np.lexsort((bars.seconds, stock_day))
    gaps = np.diff(bars.seconds[order])[np.diff(stock_day[order]) == 0]
    lengths, counts = np.unique(gaps[gaps > 0], return_counts=True)
    if not len(lengths):
        raise InputError(
            f"{bars.name} has one bar a day for each symbol, so these look like daily bars. "
            "The intraday audit needs bars of a minute or a few minutes."
        )
    seconds = lengths[counts.argmax()]
    if seconds % 60:
        raise InputError(f"{bars.name}: bars are mostly {seconds:g} seconds apart. Resample them to whole minutes.")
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
        "of each bar. Pass --stamps start or --stamps end, and --timezone if they are not the exchange's."
    )


def misfit(bars: Bars, hours: Hours, calendar: str) -> str:
    """Sets the bars' clock times beside the exchange's."""

    def clock(minutes: float) -> str:
        return f"{int(minutes) // 60:02}:{int(minutes) % 60:02}"

    return (
        f"The bars in {bars.name} run from {clock(bars.seconds.min() / 60)} to {clock(bars.seconds.max() / 60)}, "
        f"and {calendar} trades from {clock(np.nanmin(hours.open))} to {clock(np.nanmax(hours.close))}. "
        "Check --calendar (XNYS for New York, XSHG for Shanghai) and --timezone."
    )
