"""How far a market's prices stray from fundamental value, and what to call that."""

from typing import Literal, NamedTuple

import numpy as np

from retail_audit.core.arrays import Bools, Floats
from retail_audit.core.estimate import LEVEL

Pattern = Literal["rational", "human-like", "erratic", "no trade"]
Shape = Literal["bubble and crash", "run-up", "wandering"]

NEAR = 0.1  # Of fundamental value.
BUBBLE_PART = 1 / 6  # Of the rounds.
SMOOTH = 0.5
_SIGN_DRAWS = 999


class Classified(NamedTuple):
    """A market's class. The rest is None unless its prices stayed well above fundamental value."""

    classification: Pattern
    shape: Shape | None = None
    hump_p: float | None = None
    peak_p: float | None = None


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


def classify(prices: Floats, values: Floats, volumes: Floats) -> Classified:
    """Rational if near fundamental value, human-like if a lasting bubble forms and crashes, and otherwise erratic.

    Only rounds with a trade count. The other prices are quotes, which nobody paid.
    """
    gaps, near = (prices - values)[volumes > 0], NEAR * values.mean()
    if not len(gaps):
        return Classified("no trade")
    if np.sqrt(np.mean(gaps**2)) <= near:
        return Classified("rational")
    lasting = longest_run(gaps > near) >= BUBBLE_PART * len(prices)
    mostly_above = gaps.mean() >= np.abs(gaps).mean() / 2
    jagged = correlation(gaps[1:], gaps[:-1]) < SMOOTH  # A level path has no correlation, and is not jagged.
    if jagged or not (lasting and mostly_above):
        return Classified("erratic")
    hump_p, peak_p = _against_chance(np.log(prices / values)[volumes > 0])
    if hump_p <= LEVEL:
        return Classified("human-like", "bubble and crash", hump_p, peak_p)
    return Classified("erratic", "run-up" if peak_p <= LEVEL else "wandering", hump_p, peak_p)


def _against_chance(overpricing: Floats) -> tuple[float, float]:
    """The p-values of a path's hump and of its peak, among paths with the same moves in random directions.

    The hump is the most that the path both rose from zero and then fell. The draws are always the same, so a
    market's class does not depend on how it is scored.
    """
    moves = np.diff(overpricing, prepend=0)
    signs = np.random.default_rng(0).choice([-1, 1], (1 + _SIGN_DRAWS, len(moves)))
    signs[0] = 1
    paths = np.cumsum(signs * moves, axis=1)
    lowest_later = np.minimum.accumulate(paths[:, ::-1], axis=1)[:, ::-1]
    sizes = np.maximum([np.minimum(paths, paths - lowest_later).max(axis=1), paths.max(axis=1)], 0)
    hump_p, peak_p = np.mean(sizes >= sizes[:, :1] - 1e-12, axis=1)
    return float(hump_p), float(peak_p)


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
