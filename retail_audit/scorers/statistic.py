"""A statistic is a function of how often each date is counted, so any resampling can recompute it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from retail_audit.core.arrays import Array, Bools, Floats, divide
from retail_audit.scorers.decisions import Decisions


@dataclass(frozen=True, eq=False)
class Statistic:
    """A figure that can be recomputed with some dates left out or repeated.

    Attributes:
        at: Takes date weights as (replicates, dates), and gives one value for each replicate.
        counts: How many units each date contributes.
    """

    at: Callable[[Floats], Floats]
    counts: Floats

    def __sub__(self, other: "Statistic") -> "Statistic":
        """The paired difference, for statistics over the same dates."""
        return Statistic(lambda weights: self.at(weights) - other.at(weights), np.maximum(self.counts, other.counts))

    def __truediv__(self, other: "Statistic") -> "Statistic":
        return Statistic(lambda weights: divide(self.at(weights), other.at(weights)), self.counts)

    @property
    def value(self) -> float:
        """The value on the sample itself; NaN where undefined."""
        return float(self.at(np.ones((1, len(self.counts))))[0])


def ratio(totals: Floats, counts: Floats) -> Statistic:
    """A mean, from each date's total and count."""
    return Statistic(lambda weights: divide(weights @ totals, weights @ counts), counts)


def mean(decisions: Decisions, values: Array, where: Bools) -> Statistic:
    """The mean of the marked values, which are either one for each stock-day or one for each decision."""
    rows = len(decisions)
    totals = np.where(where, values, 0.0).reshape(rows, -1).sum(axis=1)
    return ratio(decisions.by_date(totals), decisions.by_date(where.reshape(rows, -1).sum(axis=1)))


def average(parts: Sequence[Statistic]) -> Statistic:
    """The mean of statistics over the same dates. It is undefined wherever one of them is."""
    counts = np.max([part.counts for part in parts], axis=0)
    return Statistic(lambda weights: np.mean([part.at(weights) for part in parts], axis=0), counts)
