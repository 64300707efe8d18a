"""The effects that a sample could detect, by the t test at 5% with 80% power."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy.special import nctdtrinc, stdtrit

from retail_audit.core.arrays import Floats, Ints
from retail_audit.core.estimate import Estimate
from retail_audit.core.text import count
from retail_audit.scorers.decisions import Decisions, in_blocks
from retail_audit.scorers.timing import ex_ante_weights, usual_actions

_POWER = 0.8
MOST_DATES = 1_000_000
ENOUGH_SWITCHES = 20
_RARE_SWITCH, _RARE_ACTION = 0.1, 0.15  # As shares of the valid decisions.
_ENOUGH_DATES = 5


@dataclass(frozen=True, kw_only=True)
class Power:
    """What a sample could detect. `dates_needed` is for `effect_bps`, with as many stocks a date as it has."""

    effect_bps: float
    detectable_bps: float | None = None
    dates_needed: int | None = None
    reason: str | None = None


def power_of(found: Estimate, effect_bps: float, cluster: str = "date") -> Power:
    """The power of the sample behind an estimate. `cluster` is the word for a date in the reasons."""
    if not found.standard_error:
        return Power(effect_bps=effect_bps, reason=found.reason or f"the estimate does not vary between {cluster}s")
    spread_of_a_date = found.standard_error * np.sqrt(found.dates)
    needed = dates_to_detect(effect_bps, spread_of_a_date)
    return Power(
        effect_bps=effect_bps,
        detectable_bps=_detectable(found.dates, spread_of_a_date),
        dates_needed=needed,
        reason=None if needed else f"it would take over {MOST_DATES:,} {cluster}s",
    )


def dates_to_detect(effect_bps: float, spread_of_a_date: float, fewest: int = 2) -> int | None:
    """How many dates it takes, given the standard deviation of one date's figure. None if that is over a million."""
    needed = bisect_left(
        range(MOST_DATES + 1), True, lo=fewest, key=lambda dates: _detectable(dates, spread_of_a_date) <= effect_bps
    )
    return needed if needed <= MOST_DATES else None


def _detectable(dates: int, spread_of_a_date: float) -> float:
    shift = nctdtrinc(dates - 1, 1 - _POWER, stdtrit(dates - 1, 0.975))
    return float(shift * spread_of_a_date / np.sqrt(dates))


def hardly_switches(decisions: Decisions, cluster: str = "date", strict: bool = False) -> str | None:
    """Why the noise of these decisions says nothing of a larger sample's, or None if it does.

    A policy that almost never switches has a small error only because it has hardly been seen to act. Unless
    `strict`, few switches will do if that is because the sample is short.
    """
    switches, valid = int(decisions.switches.sum()), int(decisions.valid_steps.sum())
    dates, active = (int(np.count_nonzero(decisions.by_date(one))) for one in (decisions.scored, decisions.has_both))
    rarer = min(decisions.exposure, 1 - decisions.exposure)
    if switches < ENOUGH_SWITCHES and (strict or switches < _RARE_SWITCH * valid or rarer < _RARE_ACTION):
        return f"the policy hardly switches ({count(switches, 'time')} in {count(valid, 'decision')})"
    if active < min(_ENOUGH_DATES, dates / 2):
        return f"the policy hardly switches (on {active} of {count(dates, cluster)})"
    return None


def foresight_bps(decisions: Decisions) -> float:
    """The ex-ante effect if every return had gone the way of the position. These positions can have none larger."""
    by_date = _foresight(decisions, decisions.date_index, usual=usual_actions(decisions))
    return float(by_date.sum() / decisions.scored.sum())


@in_blocks
def _foresight(decisions: Decisions, date_index: Ints, *, usual: Floats) -> Floats:
    return decisions.total_by_date(np.abs(ex_ante_weights(decisions, usual[date_index]) * decisions.earned_bps))
