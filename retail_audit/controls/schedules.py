"""The policy's schedules, inverted or cut loose from their returns.

Each is a timing alpha. A shuffle is its exact expectation over all deals, so it has no noise of its own.
"""

from dataclasses import replace

import numpy as np

from retail_audit.core.arrays import Floats, divide
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.statistic import Statistic
from retail_audit.scorers.timing import centred, timing_alpha


def complement(decisions: Decisions) -> Statistic:
    return timing_alpha(decisions, 1 - decisions.actions)


def shuffle_global(decisions: Decisions) -> Statistic:
    """Each whole schedule meets the mean returns of all other stock-days, which replicates recompute."""
    schedules = centred(decisions) * decisions.switching[:, None]
    returns = np.nan_to_num(decisions.returns_bps)
    dealt, earned = decisions.by_date(schedules), decisions.by_date(returns)
    known = decisions.by_date(np.isfinite(decisions.returns_bps))
    own_date, own_day = dealt * earned, decisions.by_date(schedules * returns)
    counts = decisions.by_date(decisions.switching & (len(decisions) > 1))

    def at(weights: Floats) -> Floats:
        # A date drawn twice by the bootstrap is not dealt to its own copy.
        across_dates = (weights @ dealt) * (weights @ earned) - weights**2 @ own_date
        pairs = across_dates + weights @ (own_date - own_day)
        return divide(divide(pairs, weights @ known - 1, fill=0).sum(axis=1), weights @ counts)

    return Statistic(at, counts)


def shuffle_same_date(decisions: Decisions) -> Statistic:
    """Each whole schedule meets the mean returns of the other stocks on its date."""
    returns, known = np.nan_to_num(decisions.returns_bps), np.isfinite(decisions.returns_bps)
    rows = decisions.date_index
    others = divide(decisions.by_date(returns)[rows] - returns, decisions.by_date(known)[rows] - known)
    actions = np.where(np.isnan(others), np.nan, decisions.actions)
    return timing_alpha(replace(decisions, actions=actions, returns_bps=others))


def shuffle_within_day(decisions: Decisions) -> Statistic:
    """With time permuted, the chance of long at every step is the day's exposure."""
    return timing_alpha(decisions, decisions.actions - centred(decisions))


def matched_random(decisions: Decisions) -> Statistic:
    """The policy less random schedules of the same exposure, paired by stock-day."""
    return timing_alpha(decisions) - shuffle_within_day(decisions)
