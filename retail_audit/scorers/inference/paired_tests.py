"""Tests of a mean difference over stock-windows. See docs/method/backtest.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from retail_audit.core.arrays import Floats, divide
from retail_audit.core.estimate import Estimate
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.scorers.inference.intervals import ROUNDING, estimate, with_t_interval
from retail_audit.scorers.inference.statistic import Statistic, ratio

Span = tuple[int, int]  # A window's first and last day, as day numbers.

MIN_WINDOWS = 4
FEW_WINDOWS = f"a test needs {MIN_WINDOWS} windows"
FEW_APART = f"the windows overlap too much to count as {MIN_WINDOWS}"
# The least error of one window's gap in Sharpe ratios. A position that is left to grow with its price moves the ratio
# by this much, mostly through a rare large gain, and so the jackknife alone takes it for a small sure loss.
_SHARPE_NOISE = 0.1
_JACKKNIFE = ScoreSettings(interval="jackknife")  # There are too few windows for a bootstrap.


@dataclass(frozen=True)
class Overlap:
    """What overlap costs, if two windows' results correlate by the share of their days that they have in common.

    Attributes:
        independent: The number of separate windows whose mean would be as precise.
        inflation: The variance of the mean, over what one expects to get by treating the windows as separate.
        freedom: Satterthwaite's degrees of freedom for that variance.
    """

    independent: float
    inflation: float
    freedom: float


@lru_cache(maxsize=256)
def overlap_of(spans: tuple[Span, ...]) -> Overlap:
    """Measure how much windows overlap. With no overlap, n windows give n, 1 and n - 1."""
    windows = len(spans)
    if windows < 2:
        return Overlap(windows, 1.0, 0.0)
    first, last = np.array(spans, dtype=float).T
    shared = np.maximum(np.minimum.outer(last, last) - np.maximum.outer(first, first) + 1, 0)
    correlation = shared / np.sqrt(np.outer(shared.diagonal(), shared.diagonal()))
    centred = correlation - correlation.mean(axis=0)
    spread = float(centred.trace())
    return Overlap(
        independent=float(1 / correlation.mean()),
        inflation=float(correlation.mean() * windows * (windows - 1) / spread),
        freedom=spread**2 / float(np.sum(centred * centred.T)),
    )


def paired_tests(differences: Floats, spans: Sequence[Span]) -> tuple[Estimate, Estimate]:
    """FINSABER's t-test, which takes every stock-window to be independent, and the test clustered by window.

    `spans` gives each difference's window. In both estimates, `dates` counts windows.
    """
    totals, counts = _by_window(np.array([differences, np.ones(len(spans))]), spans)
    clustered = _clustered(ratio(totals, counts), spans, "")
    if clustered.dates < MIN_WINDOWS:
        return clustered, clustered
    error = float(differences.std(ddof=1)) / math.sqrt(len(spans))
    return with_t_interval(replace(clustered, reason=None), error, len(spans) - 1), clustered


def moments_of(excess: Floats) -> Floats:
    """What `pooled_sharpe_gap` needs of one stock-window's excess returns."""
    return np.array([len(excess), excess.sum(), excess @ excess])


def pooled_sharpe(moments: Floats, days_per_year: int) -> Floats:
    """The Sharpe ratio from summed moments, which run down the first axis. NaN if the returns do not vary."""
    days, total, squares = moments
    variance = divide(squares - divide(total**2, days), days - 1)
    return divide(total, days) * np.sqrt(days_per_year / np.where(variance > 1e-16, variance, np.nan))


def pooled_sharpe_gap(first: Floats, second: Floats, spans: Sequence[Span], days_per_year: int) -> Estimate:
    """The difference of two Sharpe ratios, each over all the days of all stock-windows, clustered by window.

    A mean of each window's own ratio would reward a rule for selling after gains, even on a random walk:
    its good windows are then the calm ones. `first` and `second` have a row of moments for each stock-window.
    """
    counts = _by_window(np.ones((1, len(spans))), spans)[0]

    def sharpe(moments: Floats) -> Statistic:
        sums = _by_window(moments.T, spans)

        return Statistic(lambda weights: pooled_sharpe(sums @ weights.T, days_per_year), counts)

    return _clustered(sharpe(first) - sharpe(second), spans, "its daily returns do not vary", _SHARPE_NOISE)


def _by_window(rows: Floats, spans: Sequence[Span]) -> Floats:
    """Each row's sum in each window, in order of window."""
    places = {span: place for place, span in enumerate(sorted(set(spans)))}
    clusters = np.array([places[span] for span in spans])
    return np.array([np.bincount(clusters, row) for row in rows])


def _clustered(statistic: Statistic, spans: Sequence[Span], if_undefined: str, least_noise: float = 0.0) -> Estimate:
    found, overlap = estimate(statistic, _JACKKNIFE, if_undefined), overlap_of(tuple(sorted(set(spans))))
    point = Estimate(estimate=found.estimate, n=found.n, dates=found.dates)
    if found.estimate is None:
        return found
    if overlap.independent < MIN_WINDOWS - ROUNDING:
        return replace(point, reason=FEW_WINDOWS if found.dates < MIN_WINDOWS else FEW_APART)
    if found.standard_error is None:
        return replace(point, reason="it traded in only one window")
    error = max(found.standard_error * math.sqrt(overlap.inflation), least_noise / math.sqrt(overlap.independent))
    return with_t_interval(point, error, overlap.freedom, "jackknife")
