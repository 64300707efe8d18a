"""How noisy a date's mean would be with any number of stocks, from a pilot. See docs/method/power.md."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtri

from retail_audit.core.arrays import Floats
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.intervals import estimate
from retail_audit.scorers.inference.statistic import Ratio, Statistic, ratio
from retail_audit.scorers.timing import ex_ante_weights, usual_actions

_BY_CHANCE = 0.25  # How often an excess is seen where there is none.


def ex_ante_terms(decisions: Decisions) -> Floats:
    """w[t] r[t] for every decision. A stock-day's add up to its F."""
    return ex_ante_weights(decisions, usual_actions(decisions)[decisions.date_index]) * decisions.earned_bps


def paired_terms(first: Floats, second: Floats) -> Floats:
    """The difference of two runs' terms. With other horizons, each is summed over the parts of a day that both have."""
    parts = math.gcd(first.shape[1] + 1, second.shape[1] + 1)
    ours, theirs = (
        terms @ (np.arange(1, terms.shape[1] + 1)[:, None] * parts // (terms.shape[1] + 1) == np.arange(parts))
        for terms in (first, second)
    )
    return (ours - theirs)[:, int(parts > max(first.shape[1], second.shape[1])) :]  # No step starts the day.


@dataclass(frozen=True)
class Noise:
    """The parts of the variance of F, in squared bps.

    They are added up step by step, which a pilot of a few dates measures far better than it does the spread of its
    dates. That assumes one effect on all dates, so what their spread has beyond chance is added.

    Attributes:
        own: The variance of one stock-day.
        shared: The covariance of two stock-days on one date.
        excess: The variance of the effect itself from date to date. Below zero, there is none.
    """

    own: Ratio
    shared: Ratio
    excess: Ratio

    @classmethod
    def of(cls, decisions: Decisions, terms: Floats) -> Self:
        """From the `terms` of stock-days that all have a valid decision, on two dates or more."""
        sizes = decisions.by_date(decisions.scored)
        cells, freedom = len(sizes) * terms.shape[1], len(sizes) - 1
        centred = (terms - terms.mean()) * math.sqrt(cells / (cells - 1))
        by_step = decisions.by_date(centred)
        apart, together = decisions.total_by_date(centred**2), (by_step**2).sum(axis=1)
        by_date = by_step.sum(axis=1) ** 2 * (cells - 1) / cells * len(sizes) / freedom
        excess = ratio(by_date - together * chdtri(freedom, _BY_CHANCE) / freedom, sizes**2)
        return cls(ratio(apart, sizes), ratio(together - apart, sizes * (sizes - 1)), excess)

    def variance(self, stocks: int) -> float:
        """The variance of a date's mean. More than one stock needs a pilot that has more."""
        return self._variance(stocks).value

    def variance_range(self, stocks: int) -> tuple[float, float] | None:
        """A rough 95% interval for it, from leaving out each of the pilot's dates.

        It is taken on a log scale. A covariance that is held at zero would seem certain there, so the upper end also
        allows for the error of the covariance as it was measured.
        """
        held = self._variance(stocks)
        with np.errstate(divide="ignore"):
            logs = estimate(Statistic(lambda weights: np.log(held.at(weights)), held.counts), ScoreSettings(), "")
        free = estimate(self._variance(stocks, possible=False), ScoreSettings(), "")
        if logs.low is None or logs.high is None or free.high is None or free.estimate is None:
            return None
        return math.exp(logs.low), max(math.exp(min(logs.high, 200)), held.value + free.high - free.estimate)

    def _variance(self, stocks: int, possible: bool = True) -> Statistic:
        """With `possible`, the covariance is held between zero and the variance."""

        def at(weights: Floats) -> Floats:
            own = self.own.at(weights)
            shared = np.zeros_like(own) if stocks == 1 else self.shared.at(weights)
            if possible:
                shared = shared.clip(0, own)
            return self.excess.at(weights).clip(0) + shared + (own - shared) / stocks

        return Statistic(at, self.own.counts)
