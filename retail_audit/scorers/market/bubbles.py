"""How far a market's prices stray from fundamental value, and what to call that."""

from typing import Literal

import numpy as np

from retail_audit.core.arrays import Bools, Floats

Pattern = Literal["rational", "human-like", "erratic", "no trade"]

NEAR = 0.1  # Of fundamental value.
BUBBLE_PART = 1 / 6  # Of the rounds.
SMOOTH = 0.5


def bubble_measures(prices: Floats, values: Floats, volumes: Floats, shares: int) -> dict[str, float]:
    """A bubble's measures. `values` is each round's fundamental value, and `shares` the number that exist."""
    gaps, level = prices - values, values.mean()
    return {
        "mse_fundamental": float(np.mean(gaps**2)),
        "relative_deviation": float(gaps.mean() / level),
        "relative_absolute_deviation": float(np.abs(gaps).mean() / level),
        "amplitude": float(np.ptp(gaps) / values[0]),
        "duration": longest_run(np.diff(gaps) > 1e-9 * level),
        "turnover": float(volumes.sum() / shares),
    }


def classify(prices: Floats, values: Floats, volumes: Floats) -> Pattern:
    """Rational if near fundamental value, human-like if smoothly and lastingly above it, and otherwise erratic.

    Only rounds with a trade count. The other prices are quotes, which nobody paid.
    """
    gaps, near = (prices - values)[volumes > 0], NEAR * values.mean()
    if not len(gaps):
        return "no trade"
    if np.sqrt(np.mean(gaps**2)) <= near:
        return "rational"
    lasting = longest_run(gaps > near) >= BUBBLE_PART * len(prices)
    mostly_above = gaps.mean() >= np.abs(gaps).mean() / 2
    jagged = correlation(gaps[1:], gaps[:-1]) < SMOOTH  # A level path has no correlation, and is not jagged.
    return "human-like" if lasting and mostly_above and not jagged else "erratic"


def longest_run(marks: Bools) -> int:
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False))
    return int(np.max(edges[1::2] - edges[::2], initial=0))


def correlation(first: Floats, second: Floats) -> float:
    """Pearson's correlation where both are known. NaN with fewer than three such places, or if either is constant."""
    known = np.isfinite(first) & np.isfinite(second)
    first, second = first[known], second[known]
    if len(first) < 3 or any(np.ptp(one) <= 1e-12 * np.abs(one).max() for one in (first, second)):
        return np.nan
    return float(np.corrcoef(first, second)[0, 1])
