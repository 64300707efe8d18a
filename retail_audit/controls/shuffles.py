"""The policy's schedules, inverted or cut loose from their returns.

Each is a timing alpha. A shuffle is its exact expectation over all pairings, so it has no noise of its own.
"""

from dataclasses import replace

import numpy as np

from retail_audit.core.arrays import Bools, Floats, divide
from retail_audit.scorers.decisions import Decisions, in_blocks
from retail_audit.scorers.inference.statistic import Ratio, Statistic
from retail_audit.scorers.timing import centred, timing_alpha


@in_blocks
def complement(decisions: Decisions) -> Ratio:
    return timing_alpha(decisions, 1 - decisions.actions)


def shuffle_global(decisions: Decisions) -> Statistic:
    """Timing alpha of each schedule on the mean returns of all other stock-days. Every replicate recomputes those."""
    dealt, earned, known, own_day = _dealing_sums(decisions)
    own_date = dealt * earned
    sums = np.hstack([dealt, earned, known, own_date - own_day])
    counts = decisions.by_date(decisions.switching & (len(decisions) > 1))

    def at(weights: Floats) -> Floats:
        all_dealt, all_earned, all_known, within_dates = np.hsplit(weights @ sums, 4)
        # A date drawn twice by the bootstrap is not dealt to its own copy.
        pairs = all_dealt * all_earned - weights**2 @ own_date + within_dates
        return divide(divide(pairs, all_known - 1, fill=0).sum(axis=1), weights @ counts)

    return Statistic(at, counts)


@in_blocks
def shuffle_same_date(decisions: Decisions) -> Ratio:
    """Timing alpha of each schedule on the mean returns of the other stocks on its date."""
    returns, known = _known_returns(decisions)
    rows = decisions.date_index
    others = divide(decisions.by_date(returns)[rows] - returns, decisions.by_date(known)[rows] - known)
    actions = np.where(np.isnan(others), np.nan, decisions.actions)
    return timing_alpha(replace(decisions, actions=actions, returns_bps=others))


@in_blocks
def shuffle_within_day(decisions: Decisions) -> Ratio:
    """Timing alpha with each day's steps permuted, so that the chance of long is always the day's exposure."""
    return timing_alpha(decisions, decisions.actions - centred(decisions))


def matched_random(decisions: Decisions) -> Statistic:
    """The policy less random schedules of the same exposure, paired by stock-day."""
    return timing_alpha(decisions) - shuffle_within_day(decisions)


@in_blocks
def _dealing_sums(decisions: Decisions) -> tuple[Floats, ...]:
    schedules = centred(decisions) * decisions.switching[:, None]
    returns, known = _known_returns(decisions)
    return tuple(map(decisions.by_date, (schedules, returns, known, schedules * returns)))


def _known_returns(decisions: Decisions) -> tuple[Floats, Bools]:
    """The returns with zero where they are unknown, and where they are known."""
    known = np.isfinite(decisions.returns_bps)
    return decisions.returns_bps if known.all() else np.where(known, decisions.returns_bps, 0.0), known
