"""Alpha and beta: the least-squares line through excess returns against the market's."""

import numpy as np

from retail_audit.core.arrays import Floats, Ints, divide
from retail_audit.scorers.inference.statistic import Statistic

_LEAST_VARIANCE = 1e-16  # Equal returns leave rounding error, not 0.


def capm_line(excess: Floats, market_excess: Floats) -> tuple[float, float] | None:
    """Alpha for one period, and beta. None with under three returns, or a market that does not move."""
    if len(excess) < 3:
        return None
    alpha, beta = _line(_terms(excess, market_excess).sum(axis=1))
    return None if np.isnan(beta) else (float(alpha), float(beta))


def capm_statistics(excess: Floats, market_excess: Floats, clusters: Ints, periods: int) -> tuple[Statistic, Statistic]:
    """Alpha over that many `periods`, and beta, refitted for each weighting of the clusters."""
    sums = np.array([np.bincount(clusters, term) for term in _terms(excess, market_excess)])
    return (
        Statistic(lambda weights: _line(sums @ weights.T)[0] * periods, sums[0]),
        Statistic(lambda weights: _line(sums @ weights.T)[1], sums[0]),
    )


def _terms(y: Floats, x: Floats) -> Floats:
    return np.array([np.ones(len(x)), x, y, x * x, x * y])


def _line(sums: Floats) -> tuple[Floats, Floats]:
    x, y, xx, xy = divide(sums[1:], sums[0])
    variance = xx - x * x
    beta = (xy - x * y) / np.where(variance > _LEAST_VARIANCE, variance, np.nan)
    return y - beta * x, beta
