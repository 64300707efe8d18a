"""How far answers move between two arms, beside how far they move by chance. See docs/method/probes.md.

Answers are laid out as (decisions, arms, askings), with two arms, two askings of each, and NaN for none. The two arms
share the random choices of each asking.
"""

import numpy as np

from retail_audit.core.arrays import Floats, Ints, divide
from retail_audit.scorers.inference.statistic import Ratio, ratio

_SAME = 0.005  # Part positions that are closer than this are one action. Tripled prices alter their last digits.


def shifts(answers: Floats) -> Floats:
    """Each decision's second arm less its first, over the askings that both answered."""
    return _mean(answers[:, 1] - answers[:, 0])


def flips(actions: Floats) -> Floats:
    """How often each decision's two arms act otherwise, when their random choices differ."""
    return _mean(_differ(actions[:, 0], actions[:, 1, ::-1]))


def noise_floors(actions: Floats) -> Floats:
    """How often two askings of one arm do."""
    return _mean(_differ(actions[:, :, 0], actions[:, :, 1]))


def by_date(values: Floats, dates: Ints) -> Ratio:
    """The mean of the values that are known, clustered by the number of each one's date."""
    known = ~np.isnan(values)
    totals, counts = (np.bincount(dates, one).astype(float) for one in (np.where(known, values, 0), known))
    return ratio(totals, counts)


def _differ(one: Floats, other: Floats) -> Floats:
    return np.where(np.isnan(one - other), np.nan, np.abs(one - other) > _SAME)


def _mean(values: Floats) -> Floats:
    return divide(np.nansum(values, axis=1), np.isfinite(values).sum(axis=1))
