"""How sure a Sharpe ratio is, given its record and the number of things tried (Bailey and López de Prado, 2014).

Sharpe ratios here are for one period, and not scaled to a year.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from retail_audit.core.arrays import Floats

CONFIDENCE = 0.95


def expected_best(trials: int) -> float:
    """The expected highest of so many independent standard normal draws."""
    if trials < 2:
        return 0.0
    gamma = np.euler_gamma
    return float((1 - gamma) * ndtri(1 - 1 / trials) + gamma * ndtri(1 - 1 / (trials * math.e)))


@dataclass(frozen=True)
class TrackRecord:
    """Some excess returns in brief. The `kurtosis` of a normal distribution is 3."""

    sharpe: float
    periods: int
    skewness: float = 0.0
    kurtosis: float = 3.0

    @classmethod
    def of(cls, excess: Floats) -> Self:
        standard = (excess - excess.mean()) / excess.std()
        sharpe = excess.mean() / excess.std(ddof=1)
        return cls(float(sharpe), len(excess), float(np.mean(standard**3)), float(np.mean(standard**4)))

    def probability(self, benchmark: float = 0.0) -> float:
        """The probabilistic Sharpe ratio: one less the p-value for the true ratio being above the `benchmark`."""
        return float(ndtr((self.sharpe - benchmark) * math.sqrt(self.periods - 1) / self._noise))

    def deflated(self, trials: int) -> float:
        """The same, against what the best of so many worthless and unrelated `trials` would reach by luck.

        The paper takes the variance of the trials from their results. That needs many, and all must have been kept.
        We take the variance that a worthless one has over this many periods.
        """
        return self.probability(expected_best(trials) / math.sqrt(self.periods - 1))

    def periods_needed(self, trials: int) -> float | None:
        """The length of record at which `deflated` would reach 95%. None unless the ratio is above zero."""
        if self.sharpe <= 0:
            return None
        return 1 + ((float(ndtri(CONFIDENCE)) * self._noise + expected_best(trials)) / self.sharpe) ** 2

    @property
    def _noise(self) -> float:
        """The deviation of the ratio's estimate, times the root of the number of periods."""
        return math.sqrt(1 - self.skewness * self.sharpe + (self.kurtosis - 1) / 4 * self.sharpe**2)
