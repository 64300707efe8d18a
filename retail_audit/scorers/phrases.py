"""How the decisions whose memo has a phrase differ from the others. See docs/method/phrases.md."""

from dataclasses import dataclass

import numpy as np

from retail_audit.core.arrays import Array, Bools, Floats, divide
from retail_audit.core.estimate import Estimate
from retail_audit.scorers import timing
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.intervals import with_t_interval, without_interval
from retail_audit.scorers.inference.statistic import Statistic, ratio

LEAST_DATES, LEAST_DECISIONS = 6, 30  # That the evidence on a phrase must be worth.


@dataclass(frozen=True, eq=False)
class Contrast:
    """A statistic of a phrase. `shares` is how much of the evidence on it, in decisions, each date holds."""

    statistic: Statistic
    shares: Floats

    @property
    def effective_dates(self) -> float:
        """How many equal dates the evidence is worth."""
        return float(divide(self.shares.sum() ** 2, self.shares @ self.shares, fill=0))

    def adjusted(self, found: Estimate, cluster: str) -> Estimate:
        """A jackknife estimate of the statistic, with degrees of freedom that follow from its effective dates."""
        if found.estimate is None or found.standard_error is None:
            return found
        if round(self.effective_dates, 6) < LEAST_DATES or self.shares.sum() < LEAST_DECISIONS:
            return without_interval(found, f"needs {LEAST_DECISIONS} decisions, spread over {LEAST_DATES} {cluster}s")
        if not found.standard_error:
            return found
        return with_t_interval(found, found.standard_error, self.effective_dates - 1, "jackknife")


class MemoDecisions:
    """The valid decisions that have a memo. Each method takes `said`, which marks some of them, in order of place."""

    def __init__(self, decisions: Decisions, has_memo: Bools) -> None:
        self.where = has_memo & decisions.valid
        rows, steps = np.nonzero(self.where)
        weights = timing.ex_ante_weights(decisions, timing.usual_actions(decisions)[decisions.date_index])
        self.long = decisions.long[self.where]
        self._weights, self._returns = weights[self.where], decisions.returns_bps[self.where]
        self._dates, self._date_count = decisions.date_index[rows], len(decisions.date_starts)
        cells, self._cells = np.unique(2 * steps + self.long, return_inverse=True)  # A step with an action.
        self._cell_count = len(cells)
        self._of_all = [self._by_cell(one) for one in (None, self._returns, self._weights, self._earned)]

    @property
    def _earned(self) -> Floats:
        return self._weights * self._returns

    def _by_date(self, values: Array | None) -> Floats:
        return np.bincount(self._dates, values, self._date_count).astype(float)

    def _by_cell(self, values: Array | None) -> Floats:
        """Sums as (dates, cells)."""
        places, shape = self._dates * self._cell_count + self._cells, (self._date_count, self._cell_count)
        return np.bincount(places, values, shape[0] * shape[1]).astype(float).reshape(shape)

    def ex_ante(self, said: Bools) -> Contrast:
        """The mean of (p - u) r where it is said. The memo, like p - u, was fixed before r."""
        counts = self._by_date(said)
        return Contrast(ratio(self._by_date(np.where(said, self._earned, 0)), counts), counts)

    def long_gap(self, said: Bools) -> Contrast:
        """The share of long decisions where it is said, less the share elsewhere."""
        inside, outside = (ratio(self._by_date(marks & self.long), self._by_date(marks)) for marks in (said, ~said))
        rarer = min(inside.counts, outside.counts, key=np.sum)
        return Contrast(Statistic((inside - outside).at, self._by_date(None)), rarer)

    def timing_gap(self, said: Bools) -> Contrast:
        """How much better ex-ante timing is where it is said, among decisions of the same step and action.

        With m for `said`, it is the sum of (m - mean m) (p - u) (r - mean r) over that of (m - mean m) squared, where
        each mean is over one step and action.
        """
        counts, returns, weights, earned = self._of_all
        marks, marked_weights, marked_earned = (
            self._by_cell(np.where(said, one, 0)) for one in (1, self._weights, self._earned)
        )

        def at(dates: Floats) -> Floats:
            size, times_said = dates @ counts, dates @ marks
            share, usual = divide(times_said, size, fill=0), divide(dates @ returns, size, fill=0)
            where_said = dates @ marked_earned - usual * (dates @ marked_weights)
            everywhere = dates @ earned - usual * (dates @ weights)
            return divide((where_said - share * everywhere).sum(axis=1), (times_said * (1 - share)).sum(axis=1))

        surprises = said - divide(marks.sum(axis=0), counts.sum(axis=0))[self._cells]
        return Contrast(Statistic(at, self._by_date(None)), self._by_date(surprises**2))
