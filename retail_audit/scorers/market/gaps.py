"""The gap between two sets of markets in one measure."""

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.estimate import Estimate
from retail_audit.scorers.inference.intervals import ROUNDING, with_t_interval


def welch_gap(first: Floats, second: Floats) -> Estimate:
    """The first mean less the second, by Welch's test. Each array has a value for each market, or NaN."""
    sides = [values[np.isfinite(values)] for values in (first, second)]
    sizes = np.array([len(side) for side in sides])
    if not sizes.all():
        return Estimate(reason="one of the two lacks this measure")
    gap, markets = float(sides[0].mean() - sides[1].mean()), int(sizes.sum())
    if sizes.min() < 2:
        return Estimate(estimate=gap, n=markets, dates=markets, reason="a test needs two markets of each")
    variances = np.array([side.var(ddof=1) for side in sides]) / sizes
    if (error := float(np.sqrt(variances.sum()))) < ROUNDING:
        return Estimate(estimate=gap, n=markets, dates=markets, reason="the markets do not vary")
    freedom = error**4 / (variances**2 / (sizes - 1)).sum()
    return with_t_interval(Estimate(estimate=gap, n=markets, dates=markets), error, freedom)
