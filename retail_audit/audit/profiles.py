"""Charts of where a score comes from: dates, times of day, switches and what the policy responds to."""

import numpy as np

from retail_audit.audit.paths import Paths
from retail_audit.core.arrays import BPS, Floats, divide
from retail_audit.core.settings import ScoreSettings
from retail_audit.reports import charts
from retail_audit.reports.charts import BLUE, GREY, ORANGE, Series
from retail_audit.reports.page import Chart
from retail_audit.scorers import behaviour, timing
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.intervals import SHARE, estimate
from retail_audit.scorers.statistic import mean

_AROUND = 4
_BINS = 6


def clock(paths: Paths, has_prices: bool) -> tuple[list[float], str]:
    """The time of each decision, and its axis label."""
    times = paths.horizon * np.arange(1, paths.known.shape[1] + 1)
    return times.tolist(), "Trading minutes since the open" if has_prices else "Step"


def timing_charts(decisions: Decisions, times: tuple[list[float], str], settings: ScoreSettings) -> tuple[Chart, ...]:
    """Timing alpha and its ex-ante part, by date and through the day. With one date there is no ex-ante part."""
    ex_ante = np.where(decisions.valid, decisions.actions - timing.expected_exposure(decisions), 0)
    parts = [("Timing alpha, all days", timing.centred(decisions) * decisions.earned_bps, GREY)]
    if np.isfinite(ex_ante).all():
        parts.append(("Ex-ante part", ex_ante * decisions.earned_bps, BLUE))
    scored = decisions.by_date(decisions.scored)
    by_date = [(label, divide(decisions.by_date(bps.sum(axis=1)), scored), colour) for label, bps, colour in parts]
    through_day = [
        Series(
            label,
            [estimate(mean(decisions, so_far, decisions.scored), settings, "") for so_far in bps.cumsum(axis=1).T],
            colour,
        )
        for label, bps, colour in parts
    ]
    dates, unit = decisions.dates[decisions.date_starts], "bps per stock-day"
    return (
        Chart("by-date", "By date", charts.dated_dots(dates, by_date, unit)),
        Chart("through-day", "Added up through the day", charts.curves(times[0], through_day, (times[1], unit))),
    )


def switch_charts(decisions: Decisions, settings: ScoreSettings) -> tuple[Chart, ...]:
    offsets = range(-_AROUND, _AROUND)
    places = [offset + 0.5 for offset in offsets]  # Each return is drawn at the middle of its interval.
    drawn = []
    for key, action, colour in (("entries", 1, BLUE), ("exits", 0, ORANGE)):
        returns = [estimate(behaviour.around_switches(decisions, action, offset), settings, "") for offset in offsets]
        if number := returns[_AROUND].n:
            labels = ("Steps from the switch", "Mean return, bps")
            draw = charts.bars(places, Series(key, returns, colour), labels)
            drawn.append(Chart(key, f"Around {key} ({number:,})", draw))
    return tuple(drawn)


def fingerprint_charts(
    decisions: Decisions, paths: Paths, times: tuple[list[float], str], settings: ScoreSettings
) -> tuple[Chart, ...]:
    drivers: dict[str, tuple[str, Floats]] = {
        "last-return": ("The last interval's return, bps", paths.last_return * BPS),
        "day-return": ("The day's return so far, bps", paths.day_return * BPS),
        "open-profit": ("Open profit while long, bps", behaviour.open_profit(decisions, paths.levels) * BPS),
        "time-of-day": (times[1], np.broadcast_to(times[0], decisions.actions.shape)),
    }
    drawn = []
    for key, (label, driver) in drivers.items():
        usable = decisions.valid & np.isfinite(driver)
        if not usable.any():
            continue
        bins = np.searchsorted(np.quantile(driver[usable], np.arange(1, _BINS) / _BINS), driver)
        groups = [usable & (bins == index) for index in np.unique(bins[usable])]
        chances = [estimate(behaviour.chance(decisions, 1, group), settings, "", SHARE) for group in groups]
        middles = [float(np.median(driver[group])) for group in groups]
        draw = charts.curves(middles, [Series(key, chances)], (label, "Long, %"), shares=True)
        drawn.append(Chart(f"long-by-{key}", f"Chance of long, by {key.replace('-', ' ')}", draw, 2.3))
    return tuple(drawn)
