"""A bound that may be read after every date, and its interval. See docs/method/power.md.

It is the normal mixture for self-normalised sums (de la Peña, Klass and Lai, 2004). Where each date's value is as
likely to be negative as positive, given the earlier ones, it is ever passed with a chance of at most 5%.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.estimate import Estimate
from retail_audit.scorers.inference.intervals import point_estimate
from retail_audit.scorers.inference.statistic import Statistic

SCALE_DATES = 3  # They set the bound's scale, and are not tested.
FEWEST_DATES = 13  # On fewer, no values at all can pass it.
NO_FIXED_INTERVAL = "none: --until-clear"
_LOG_CLEAR = math.log(20)
_TIGHTEST_AT = 1 / 8  # The prior's variance, as a share of what all the planned dates would add up to.
_ROUNDING_BPS = 1e-9


@dataclass(frozen=True)
class Bound:
    """The evidence after some dates.

    Attributes:
        scale_dates: How many of the dates that set the scale there have been.
        prior: rho.
        tested: The values of the dates after those.
    """

    scale_dates: int
    prior: float
    tested: Floats

    @classmethod
    def of(cls, values: Floats, planned_dates: int) -> Self:
        """From each date's value, in order. One that is zero cannot set a scale, and one that is NaN is passed over."""
        values = values[~np.isnan(values)]
        first = np.flatnonzero(np.abs(values) > _ROUNDING_BPS)[:SCALE_DATES]
        if len(first) < SCALE_DATES:
            return cls(len(first), 0.0, values[:0])
        return cls(
            SCALE_DATES, float(np.mean(values[first] ** 2)) * planned_dates * _TIGHTEST_AT, values[first[-1] + 1 :]
        )

    @property
    def _variance(self) -> float:
        return float(self.tested @ self.tested) + self.prior

    @property
    def log_evidence(self) -> float:
        """The logarithm of E."""
        if not len(self.tested):
            return 0.0
        return (float(self.tested.sum()) ** 2 / self._variance - math.log(self._variance / self.prior)) / 2

    @property
    def is_passed(self) -> bool:
        return self.log_evidence > _LOG_CLEAR

    @property
    def half_width(self) -> float:
        """How far from zero the tested dates' mean must be to pass."""
        return math.sqrt(self._variance * (2 * _LOG_CLEAR + math.log(self._variance / self.prior))) / len(self.tested)

    @property
    def dates_to_pass(self) -> int:
        """The fewest further dates that could pass it. By Cauchy-Schwarz, each adds at most 1/2 to log E."""
        return SCALE_DATES - self.scale_dates + max(1, math.ceil(2 * (_LOG_CLEAR - self.log_evidence)))


def always_valid(statistic: Statistic, planned_dates: int, if_undefined: str) -> Estimate:
    """The statistic's value, with an interval that holds whenever a run stops, if it can have one.

    The interval excludes zero exactly when the bound is passed. It is centred on the tested dates' mean.
    """
    point = point_estimate(statistic, if_undefined)
    if point.estimate is None:
        return point
    if statistic.in_order is None:
        return replace(point, reason=NO_FIXED_INTERVAL)
    bound = Bound.of(statistic.in_order(), planned_dates)
    if not len(bound.tested):
        return replace(point, reason=f"the bound needs {SCALE_DATES + 1} dates that vary")
    centre = float(bound.tested.mean())
    low, high = centre - bound.half_width, centre + bound.half_width
    return replace(
        point,
        estimate=point.estimate if low <= point.estimate <= high else centre,
        low=low,
        high=high,
        p_value=math.exp(-max(bound.log_evidence, 0)),
        method="always-valid",
    )
