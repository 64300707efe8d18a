"""Timing alpha, and its exact split into an ex-ante and a hindsight part. See docs/method/timing.md.

Each is linear in the schedule, so a function may be given any schedule in place of the actions.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retail_audit.core.arrays import Floats, divide
from retail_audit.core.estimate import TimingVerdict
from retail_audit.scorers.decisions import CELLS, Decisions, in_blocks
from retail_audit.scorers.inference.statistic import Ratio, Statistic, mean

VERDICTS: dict[int, TimingVerdict] = {1: "favourable", -1: "adverse", 0: "undetected"}  # By the ex-ante part's sign.


def centred(decisions: Decisions, schedule: Floats | None = None) -> Floats:
    """A schedule less its mean over the stock-day's valid steps, and zero at the others."""
    held = _held(decisions, schedule)
    return (held - divide(np.einsum("ds->d", held), decisions.valid_steps, fill=0)[:, None]) * decisions.valid


@in_blocks
def alpha_by_day(decisions: Decisions, schedule: Floats | None = None) -> Floats:
    """A = sum of (p[t] - e) r[t], for each stock-day (RetailAgent, arXiv 2608.28399)."""
    return np.einsum("ds,ds->d", centred(decisions, schedule), decisions.earned_bps)


def timing_alpha(decisions: Decisions, schedule: Floats | None = None) -> Ratio:
    """The mean of A over the stock-days that switch."""
    return mean(decisions, alpha_by_day(decisions, schedule), decisions.switching)


def timing_alpha_all(decisions: Decisions) -> Statistic:
    """The mean of A over the stock-days with a valid decision."""
    return mean(decisions, alpha_by_day(decisions), decisions.scored)


@dataclass(frozen=True, eq=False)
class ExAnte(Statistic):
    """Ex-ante timing, with its sums by date, so that it can be worked out on one block of dates at a time."""

    sums: tuple[Floats, ...]
    must_vary: bool

    @staticmethod
    def joined(parts: Sequence["ExAnte"]) -> "ExAnte":
        alike = zip(*(part.sums for part in parts), strict=True)
        return _from_sums(tuple(map(np.concatenate, alike)), parts[0].must_vary)


def ex_ante(decisions: Decisions, schedule: Floats | None = None, *, must_vary: bool = False) -> ExAnte:
    """The mean of F = sum of (p[t] - u[t]) r[t], where u[t] is the day's exposure as expected at t.

    u[t] takes the real action for valid steps up to t, and c[s], the mean action on other dates, for
    the rest. So F = known - sum over s of c[s] x loading[s], and both terms add up by date. That
    lets every replicate recompute c at a cost that does not grow with the number of stocks.
    With `must_vary`, it is undefined, not zero, for a schedule that is always long or always flat.
    """
    return _from_sums(_ex_ante_sums(decisions, schedule), must_vary)


def _from_sums(by_date: tuple[Floats, ...], must_vary: bool) -> ExAnte:
    known, loading, sums, valid, counts = by_date
    if must_vary and not 0 < sums.sum() < valid.sum():
        return ExAnte(lambda weights: np.full(len(weights), np.nan), counts, by_date, must_vary)
    whole_sample = _usual_actions(np.ones((1, len(counts))), sums, valid)
    alike: dict[bytes, list[int]] = {}  # Steps with the same valid counts. With no failures, that is all of them.
    for step, column in enumerate(valid.T):
        alike.setdefault(column.tobytes(), []).append(step)
    groups = [(valid[:, steps[0]].copy(), sums[:, steps], loading[:, steps]) for steps in alike.values()]
    at_once = max(1, CELLS // max(valid.size, 1))

    def at(weights: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            totals = weights @ known - sum(_expected(weights, *group) for group in groups)
        undefined = np.flatnonzero(~np.isfinite(totals))
        for start in range(0, len(undefined), at_once):
            odd = undefined[start : start + at_once]
            usual = _usual_actions(weights[odd], sums, valid)
            usual = np.where(np.isnan(usual), whole_sample, usual)  # A replicate of one date keeps the sample's c.
            each = np.where(counts > 0, known - np.einsum("rgs,gs->rg", usual, loading), 0)
            totals[odd] = (weights[odd] * each).sum(axis=1)
        return divide(totals, weights @ counts)

    def in_order() -> Floats:
        means, seen = divide(sums, valid, fill=0), valid > 0
        usual = (0.5 + means.cumsum(axis=0) - means) / (1 + seen.cumsum(axis=0) - seen)  # From earlier dates alone.
        return divide(known - np.einsum("gs,gs->g", usual, loading), counts)

    return ExAnte(at, counts, by_date, must_vary, in_order=in_order)


@in_blocks
def _ex_ante_sums(decisions: Decisions, schedule: Floats | None) -> tuple[Floats, ...]:
    held, earned, steps = _held(decisions, schedule), decisions.earned_bps, decisions.steps
    from_here_on = earned[:, ::-1].cumsum(axis=1)[:, ::-1] / steps
    known = decisions.total_by_date(np.einsum("ds,ds->d", held, earned - from_here_on))
    while_valid = from_here_on if decisions.valid.all() else decisions.valid * from_here_on
    loading = decisions.by_date(from_here_on[:, :1]) - decisions.by_date(while_valid)
    return known, loading, *_action_sums(decisions, schedule), decisions.by_date(decisions.scored)


@in_blocks
def _action_sums(decisions: Decisions, schedule: Floats | None) -> tuple[Floats, Floats]:
    """The sum of the schedule, and the number of valid decisions, as (dates, steps)."""
    sums, valid = decisions.by_date(_held(decisions, schedule)), decisions.valid
    return sums, decisions.by_date(valid[:, :1]).repeat(decisions.steps, 1) if valid.all() else decisions.by_date(valid)


def _expected(weights: Floats, valid: Floats, sums: Floats, loading: Floats) -> Floats:
    """The weighted sum of c x loading, over steps that share their `valid` counts and so the divisor of c.

    It is not finite for a replicate in which some date has no other with these steps.
    """
    above = np.dot(weights @ sums, loading.T)
    scratch = weights * np.einsum("gs,gs->g", sums, loading)
    above -= scratch
    np.subtract((weights @ valid)[:, None], np.multiply(weights, valid, out=scratch), out=scratch)
    return np.einsum("rg,rg->r", weights, np.divide(above, scratch, out=above))


def hindsight(decisions: Decisions) -> Statistic:
    """The mean of H = A - F."""
    return timing_alpha_all(decisions) - ex_ante(decisions)


def usual_actions(decisions: Decisions, schedule: Floats | None = None) -> Floats:
    """c as (dates, steps); NaN if there is no other date."""
    sums, valid = _action_sums(decisions, schedule)
    return _usual_actions(np.ones((1, len(sums))), sums, valid)[0]


def expected_exposure(decisions: Decisions, usual: Floats, schedule: Floats | None = None) -> Floats:
    """u[t] for every decision, given c for each stock-day."""
    surprises = (_held(decisions, schedule) - usual) * decisions.valid
    return (usual.sum(axis=1, keepdims=True) + surprises.cumsum(axis=1)) / decisions.steps


def ex_ante_weights(decisions: Decisions, usual: Floats) -> Floats:
    """w[t] = p[t] - u[t] for every valid decision, and zero for the others, given c for each stock-day."""
    return np.where(decisions.valid, decisions.actions - expected_exposure(decisions, usual), 0.0)


@in_blocks
def switch_timing(decisions: Decisions, schedule: Floats | None = None) -> Ratio:
    """The mean of (1/T) sum over t of r[t] x (sum over valid s < t of p[t] - p[s])."""
    held, kind = (decisions.long, np.int32) if schedule is None else (_held(decisions, schedule), np.float64)
    against_earlier = held * decisions.valid.cumsum(axis=1, dtype=np.int32) - held.cumsum(axis=1, dtype=kind)
    by_day = np.einsum("ds,ds->d", against_earlier, decisions.earned_bps) / decisions.steps
    return mean(decisions, by_day, decisions.scored).with_order()


def _held(decisions: Decisions, schedule: Floats | None) -> Floats:
    held = decisions.actions if schedule is None else schedule
    return np.asarray(held, dtype=float) if decisions.valid.all() else np.where(decisions.valid, held, 0.0)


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
