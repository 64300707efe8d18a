"""Charts of where a score comes from: dates, times of day, switches and what the policy responds to."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from retail_audit.audit.score.price_paths import PricePaths
from retail_audit.audit.score.verdict import Estimator
from retail_audit.core.arrays import BPS, Array, Floats, divide
from retail_audit.core.estimate import Estimate
from retail_audit.reports import charts
from retail_audit.reports.charts import BLUE, GREY, ORANGE, Series
from retail_audit.reports.page import Chart
from retail_audit.scorers import behaviour, timing
from retail_audit.scorers.decisions import Decisions, in_blocks
from retail_audit.scorers.inference.intervals import SHARE
from retail_audit.scorers.inference.statistic import ratio

_AROUND = 4
_BINS = 6


def clock(paths: PricePaths, has_prices: bool) -> tuple[list[float], str]:
    """The time of each decision, and its axis label."""
    times = paths.horizon * np.arange(1, paths.known.shape[1] + 1)
    return times.tolist(), "Trading minutes since the open" if has_prices else "Step"


def timing_charts(decisions: Decisions, times: tuple[list[float], str], estimator: Estimator) -> tuple[Chart, ...]:
    """Timing alpha and its ex-ante part, by date and through the day. With one date there is no ex-ante part."""
    words = estimator.words
    alpha, ex_ante = _timing_by_step(decisions, timing.usual_actions(decisions)[decisions.date_index])
    parts = [(f"Timing alpha, all {words.day}s", alpha, GREY)]
    if np.isfinite(ex_ante).all():
        parts.append(("Ex-ante part", ex_ante, BLUE))
    scored = decisions.by_date(decisions.scored)
    by_date = [(label, divide(bps.sum(axis=1), scored), colour) for label, bps, colour in parts]
    through_day = [
        Series(label, [estimator.estimate(ratio(so_far, scored), "") for so_far in bps.cumsum(axis=1).T], colour)
        for label, bps, colour in parts
    ]
    dates, unit = decisions.dates[decisions.date_starts], f"bps per {words.stock_day}"
    dots = partial(charts.dated_dots, dates, by_date, (words.date.capitalize(), unit))
    curves = partial(charts.curves, times[0], through_day, (times[1], unit))
    return Chart("by-date", f"By {words.date}", dots), Chart("through-day", f"Added up through the {words.day}", curves)


@in_blocks
def _timing_by_step(decisions: Decisions, usual: Floats) -> tuple[Floats, ...]:
    ex_ante = timing.ex_ante_weights(decisions, usual)
    return tuple(decisions.by_date(part * decisions.earned_bps) for part in (timing.centred(decisions), ex_ante))


def switch_charts(decisions: Decisions, estimator: Estimator) -> tuple[Chart, ...]:
    offsets = range(-_AROUND, _AROUND)
    places = [offset + 0.5 for offset in offsets]  # Each return is drawn at the middle of its interval.
    drawn = []
    for key, action, colour in (("entries", 1, BLUE), ("exits", 0, ORANGE)):
        returns = [estimator.estimate(one, "") for one in behaviour.around_switches(decisions, action, offsets=offsets)]
        if number := returns[_AROUND].n:
            labels = ("Steps from the switch", "Mean return, bps")
            draw = partial(charts.bars, places, Series(key, returns, colour), labels)
            drawn.append(Chart(key, f"Around {key} ({number:,})", draw))
    return tuple(drawn)


def fingerprint_charts(
    decisions: Decisions,
    paths: PricePaths,
    times: tuple[list[float], str],
    estimator: Estimator,
) -> tuple[Chart, ...]:
    words = estimator.words
    day = f"the {words.day}'s return"
    # By key: the words for the title, the axis label, and the driver.
    drivers: dict[str, tuple[str, str, Callable[[Decisions, PricePaths], Array]]] = {
        "last-return": ("the last return", "The last interval's return, bps", lambda _, some: some.last_return * BPS),
        "day-return": (day, f"{day.capitalize()} so far, bps", lambda _, some: some.day_return * BPS),
        "open-profit": ("open profit", "Open profit while long, bps", _open_profit_bps),
        "time-of-day": (f"time of {words.day}", times[1], lambda own, _: np.broadcast_to(times[0], own.actions.shape)),
    }
    drawn = []
    for key, (title, label, driver) in drivers.items():
        middles, chances = _binned(decisions, in_blocks(driver)(decisions, paths), estimator)
        if middles:
            draw = partial(charts.curves, middles, [Series(key, chances)], (label, "Long, %"), shares=True)
            drawn.append(Chart(f"long-by-{key}", f"Chance of long, by {title}", draw, 2.3))
    return tuple(drawn)


def _open_profit_bps(decisions: Decisions, paths: PricePaths) -> Floats:
    return behaviour.open_profit(decisions, paths.levels) * BPS


def _binned(decisions: Decisions, driver: Array, estimator: Estimator) -> tuple[list[float], list[Estimate]]:
    """The driver's median and the chance of long, in bins that hold about as many decisions each."""
    ranked = driver[decisions.valid & np.isfinite(driver)]
    if not len(ranked):
        return [], []
    edges = [-np.inf, *np.quantile(ranked, np.arange(1, _BINS) / _BINS, overwrite_input=True), np.inf]
    middles, chances = [], []
    for low, high in pairwise(edges):
        if len(inside := ranked[(ranked > low) & (ranked <= high)]):
            middles.append(float(np.median(inside, overwrite_input=True)))
            group = (driver > low) & (driver <= high) & np.isfinite(driver)
            chances.append(estimator.estimate(behaviour.chance(decisions, 1, group), "", SHARE))
    return middles, chances
