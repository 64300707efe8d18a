"""Tests of a mean difference over stock-windows. See docs/backtest-scores.md."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.special import stdtr, stdtrit

from retail_audit.core.arrays import Floats
from retail_audit.core.estimate import Estimate
from retail_audit.core.settings import ScoreSettings
from retail_audit.scorers.intervals import estimate
from retail_audit.scorers.statistic import ratio

Span = tuple[int, int]  # A window's first and last day, as day numbers.

MIN_WINDOWS = 4
FEW_WINDOWS = f"no test with under {MIN_WINDOWS} windows"
FEW_APART = f"no test: the windows overlap too much to count as {MIN_WINDOWS}"
_ROUNDING = 1e-10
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
    """With no overlap, n windows give n, 1 and n - 1."""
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


def paired_tests(differences: Floats, spans: list[Span]) -> tuple[Estimate, Estimate]:
    """FINSABER's t-test, which takes every stock-window to be independent, and the test clustered by window.

    `spans` gives each difference's window. In both estimates, `dates` counts windows.
    """
    windows = tuple(sorted(set(spans)))
    point = Estimate(estimate=float(differences.mean()), n=len(differences), dates=len(windows))
    if len(windows) < MIN_WINDOWS:
        return replace(point, reason=FEW_WINDOWS), replace(point, reason=FEW_WINDOWS)
    plain = _student(point, float(differences.std(ddof=1)) / math.sqrt(point.n), point.n - 1, "t-test")
    overlap = overlap_of(windows)
    if overlap.independent < MIN_WINDOWS - _ROUNDING:
        return plain, replace(point, reason=FEW_APART)
    places = {span: place for place, span in enumerate(windows)}
    clusters = [places[span] for span in spans]
    mean = ratio(np.bincount(clusters, differences).astype(float), np.bincount(clusters).astype(float))
    error = estimate(mean, _JACKKNIFE, "").standard_error or 0.0
    return plain, _student(point, error * math.sqrt(overlap.inflation), overlap.freedom, "jackknife")


def _student(point: Estimate, error: float, freedom: float, method: str) -> Estimate:
    value = point.estimate or 0.0
    reach = error * float(stdtrit(freedom, 0.975))
    p_value = 2 * float(stdtr(freedom, -abs(value) / error)) if error > _ROUNDING else float(abs(value) <= _ROUNDING)
    return replace(point, low=value - reach, high=value + reach, standard_error=error, p_value=p_value, method=method)
