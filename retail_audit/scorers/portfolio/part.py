"""A part of an account's return, step by step, and its sum with a 95% interval."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr, stdtrit

from retail_audit.core.arrays import Array, Floats
from retail_audit.core.estimate import Estimate

MIN_STEPS = 10
ROUNDING = 1e-10  # A smaller share of the account is rounding error.
PERCENT = 100


@dataclass(frozen=True, eq=False)
class Part:
    """What something earned in each step, as a share of the account.

    Attributes:
        times: When each step ends.
        earned: The share earned in each step.
        drifts: How much of that a steady rise in prices could explain, as (2, steps): between closes, and within bars.
            Each row's sum widens the interval.
    """

    times: Array
    earned: Floats
    drifts: Floats

    @classmethod
    def of(cls, times: Array, earned: Floats, *, between: Floats | float = 0.0, within: Floats | float = 0.0) -> "Part":
        return cls(times, earned, np.array(np.broadcast_arrays(between, within, earned)[:2]))

    def __add__(self, other: "Part") -> "Part":
        return Part(self.times, self.earned + other.earned, self.drifts + other.drifts)

    def __sub__(self, other: "Part") -> "Part":
        return Part(self.times, self.earned - other.earned, self.drifts - other.drifts)

    def between(self, edges: Array) -> "Part":
        """The part in longer steps, each of which runs from just after one of `edges` up to the next."""
        ends = np.searchsorted(self.times, edges, side="right")
        rows = np.add.reduceat(np.vstack([self.earned, self.drifts])[:, : ends[-1]], ends[:-1], axis=1)
        return Part(edges[1:], rows[0], rows[1:])

    @property
    def is_zero(self) -> bool:
        return bool(np.abs(self.earned).max(initial=0) < ROUNDING)

    def summed(self) -> Estimate:
        """The sum over the steps, in percent of the account.

        With no skill the steps are a martingale's, so the sum of their squares, V, estimates the variance of their
        sum. Student's t has 3 V^2 / (the sum of fourth powers) degrees of freedom: few, if a few steps dominate.
        """
        steps, days = len(self.earned), self.times.astype("datetime64[D]")
        value = 0.0 if self.is_zero else PERCENT * float(self.earned.sum())
        point = Estimate(estimate=value, n=steps, dates=1 + int(np.count_nonzero(days[1:] != days[:-1])))
        if steps < MIN_STEPS:
            return replace(point, reason=f"an interval needs {MIN_STEPS} steps")
        if self.is_zero:
            return replace(point, low=0.0, high=0.0, standard_error=0.0, p_value=1.0, method="t-test")
        squares = self.earned**2
        freedom = min(steps - 1, max(2, 3 * squares.sum() ** 2 / (squares @ squares)))
        error, guard = PERCENT * float(np.sqrt(squares.sum())), PERCENT * float(np.abs(self.drifts.sum(axis=1)).sum())
        reach = error * float(stdtrit(freedom, 0.975)) + guard
        p_value = 2 * float(stdtr(freedom, -max(abs(value) - guard, 0) / error))
        return replace(
            point, low=value - reach, high=value + reach, standard_error=error, p_value=p_value, method="t-test"
        )
