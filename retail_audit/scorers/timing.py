"""Timing alpha, and its exact split into an ex-ante and a hindsight part. See docs/method.md.

Each is linear in the schedule, so a function may be given any schedule in place of the actions.
"""

import numpy as np

from retail_audit.core.arrays import Floats, divide
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.statistic import Statistic, mean


def centred(decisions: Decisions, schedule: Floats | None = None) -> Floats:
    """A schedule less its mean over the stock-day's valid steps, and zero at the others."""
    held = _held(decisions, schedule)
    exposure = divide(held.sum(axis=1), decisions.valid.sum(axis=1), fill=0)
    return (held - exposure[:, None]) * decisions.valid


def alpha_by_day(decisions: Decisions, schedule: Floats | None = None) -> Floats:
    """A = sum of (p[t] - e) r[t], for each stock-day (RetailAgent, arXiv 2608.28399)."""
    return (centred(decisions, schedule) * decisions.earned_bps).sum(axis=1)


def timing_alpha(decisions: Decisions, schedule: Floats | None = None) -> Statistic:
    """The mean of A over the stock-days that switch."""
    return mean(decisions, alpha_by_day(decisions, schedule), decisions.switching)


def timing_alpha_all(decisions: Decisions) -> Statistic:
    """The mean of A over the stock-days with a valid decision."""
    return mean(decisions, alpha_by_day(decisions), decisions.scored)


def ex_ante(decisions: Decisions, schedule: Floats | None = None) -> Statistic:
    """The mean of F = sum of (p[t] - u[t]) r[t], where u[t] is the day's exposure as expected at t.

    u[t] takes the real action for valid steps up to t, and c[s], the mean action on other dates, for
    the rest. So F = known - sum over s of c[s] x loading[s], and both terms add up by date. That
    lets every replicate recompute c at a cost that does not grow with the number of stocks.
    """
    held, earned, steps = _held(decisions, schedule), decisions.earned_bps, decisions.steps
    known = decisions.by_date(((held - held.cumsum(axis=1) / steps) * earned).sum(axis=1))
    from_here_on = earned[:, ::-1].cumsum(axis=1)[:, ::-1]
    loading = decisions.by_date((from_here_on[:, :1] - decisions.valid * from_here_on) / steps)
    sums, valid = decisions.by_date(held), decisions.by_date(decisions.valid)
    counts = decisions.by_date(decisions.scored)
    whole_sample = _usual_actions(np.ones((1, len(counts))), sums, valid)

    def at(weights: Floats) -> Floats:
        usual = _usual_actions(weights, sums, valid)
        usual = np.where(np.isnan(usual), whole_sample, usual)  # A replicate of one date keeps the sample's c.
        by_date = np.where(counts > 0, known - np.einsum("rgs,gs->rg", usual, loading), 0)
        return divide((weights * by_date).sum(axis=1), weights @ counts)

    return Statistic(at, counts)


def hindsight(decisions: Decisions) -> Statistic:
    """The mean of H = A - F."""
    return timing_alpha_all(decisions) - ex_ante(decisions)


def expected_exposure(decisions: Decisions, schedule: Floats | None = None) -> Floats:
    """u[t] for every decision; NaN if there is no other date."""
    held = _held(decisions, schedule)
    sums, valid = decisions.by_date(held), decisions.by_date(decisions.valid)
    usual = _usual_actions(np.ones((1, len(sums))), sums, valid)[0][decisions.date_index]
    surprises = (held - usual) * decisions.valid
    return (usual.sum(axis=1, keepdims=True) + surprises.cumsum(axis=1)) / decisions.steps


def switch_timing(decisions: Decisions) -> Statistic:
    """The mean of (1/T) sum over t of r[t] x (sum over valid s < t of p[t] - p[s])."""
    held = _held(decisions, None)
    against_earlier = held * decisions.valid.cumsum(axis=1) - held.cumsum(axis=1)
    by_day = (against_earlier * decisions.earned_bps).sum(axis=1) / decisions.steps
    return mean(decisions, by_day, decisions.scored)


def _held(decisions: Decisions, schedule: Floats | None) -> Floats:
    return np.where(decisions.valid, decisions.actions if schedule is None else schedule, 0.0)


def _usual_actions(weights: Floats, sums: Floats, valid: Floats) -> Floats:
    """c as (replicates, dates, steps). Where no other date has a step, their overall exposure."""
    own = weights[:, :, None]
    other_sums = (weights @ sums)[:, None] - own * sums
    other_valid = (weights @ valid)[:, None] - own * valid
    usual = divide(other_sums, other_valid)
    if not other_valid.all():
        overall = divide(other_sums.sum(axis=2, keepdims=True), other_valid.sum(axis=2, keepdims=True))
        usual = np.where(other_valid > 0, usual, overall)
    return usual
