"""A statistic is a function of how often each date is counted, so any resampling can recompute it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from retail_audit.core.arrays import Array, Bools, Floats, divide
from retail_audit.scorers.decisions import Decisions, in_blocks


@dataclass(frozen=True, eq=False)
class Statistic:
    """A figure that can be recomputed with some dates left out or repeated.

    Attributes:
        at: Takes date weights as (replicates, dates), and gives one value for each replicate.
        counts: How many units each date contributes.
        in_order: Gives each date's own value, from that date and earlier ones alone, and NaN if it has none.
            Only a figure that has this can be given an always-valid interval.
    """

    at: Callable[[Floats], Floats]
    counts: Floats
    in_order: Callable[[], Floats] | None = field(default=None, kw_only=True)

    def __sub__(self, other: "Statistic") -> "Statistic":
        """The paired difference, for statistics over the same dates."""
        ours, theirs = self.in_order, other.in_order
        return Statistic(
            lambda weights: self.at(weights) - other.at(weights),
            np.maximum(self.counts, other.counts),
            in_order=(lambda: ours() - theirs()) if ours and theirs else None,
        )

    def __truediv__(self, other: "Statistic") -> "Statistic":
        return Statistic(lambda weights: divide(self.at(weights), other.at(weights)), self.counts)

    @property
    def value(self) -> float:
        """The value on the sample itself; NaN where undefined."""
        return float(self.at(np.ones((1, len(self.counts))))[0])


@dataclass(frozen=True, eq=False)
class Ratio(Statistic):
    totals: Floats

    @staticmethod
    def joined(parts: Sequence["Ratio"]) -> "Ratio":
        """One ratio over the dates of all the parts."""
        whole = ratio(np.concatenate([part.totals for part in parts]), np.concatenate([part.counts for part in parts]))
        return whole.with_order() if parts[0].in_order else whole

    def with_order(self) -> "Ratio":
        """The same, where each date's own mean may be held to an always-valid bound."""
        return replace(self, in_order=lambda: divide(self.totals, self.counts))


def ratio(totals: Floats, counts: Floats) -> Ratio:
    """A mean, from each date's total and count."""
    return Ratio(lambda weights: divide(weights @ totals, weights @ counts), counts, totals)


@in_blocks
def mean(decisions: Decisions, values: Array, where: Bools) -> Ratio:
    """The mean of the marked values, which are either one for each stock-day or one for each decision."""
    marked = values & where if values.dtype == bool else np.where(where, values, 0.0)
    return ratio(decisions.total_by_date(marked), decisions.total_by_date(where))


def average(parts: Sequence[Statistic]) -> Statistic:
    """The mean of statistics over the same dates. It is undefined wherever one of them is."""
    if len(parts) == 1:
        return parts[0]
    counts = np.max([part.counts for part in parts], axis=0)
    return Statistic(lambda weights: np.mean([part.at(weights) for part in parts], axis=0), counts)
