"""The sections of a score that need no training. Each figure is computed, or carries its reason."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from retail_audit.audit.score.price_paths import PricePaths
from retail_audit.audit.score.verdict import NO_VALID_DECISION, Estimator, verdict_of
from retail_audit.controls import delay, registry
from retail_audit.core.arrays import Floats
from retail_audit.core.estimate import Estimate, TimingVerdict
from retail_audit.scorers import behaviour, returns
from retail_audit.scorers.decisions import Decisions, in_blocks
from retail_audit.scorers.hedge import hedge_shares, hedged, relative
from retail_audit.scorers.inference.intervals import CORRELATION, POSITIVE, SHARE
from retail_audit.scorers.inference.power import Power, foresight_bps, hardly_switches, power_of
from retail_audit.scorers.inference.statistic import Ratio, Statistic, mean
from retail_audit.scorers.timing import ex_ante, switch_timing
from retail_audit.signals.rules import RULES

NO_CROSS_SECTION = "needs a long and a flat stock at one time"

Estimates = dict[str, Estimate]


def measure_controls(decisions: Decisions, estimator: Estimator) -> Estimates:
    return {control.name: _control(control, decisions, estimator) for control in registry.CONTROLS}


def measure_delay(decisions: Decisions, estimator: Estimator) -> Estimates:
    """Only the controls that say whether a verdict survives a delay."""
    return {control.name: _control(control, decisions, estimator) for control in registry.DELAY_CONTROLS}


def measure_expected_delay(decisions: Decisions, estimator: Estimator) -> Estimates:
    """The same for the actions' chances, if they have any."""
    return {} if decisions.chances is None else _estimates(_delay_statistics(decisions.expected), estimator)


def measure_hedged(decisions: Decisions, estimator: Estimator) -> tuple[Estimate, Estimates]:
    """Ex-ante timing within the market, of the actions' chances if they have any, and its own controls."""
    stocks = decisions.by_date(decisions.scored)
    if decisions.uneven:
        return Estimate(reason="a log's steps need not be the same times for every stock"), {}
    if not decisions.has_both.any():
        return Estimate(reason=estimator.why_no_timing(decisions)), {}
    if np.count_nonzero(stocks > 1) < max(2, np.count_nonzero(stocks) / 2):
        return Estimate(reason="it needs two dates, and two or more stocks on at least half of the dates"), {}
    positions = decisions.expected
    found = _estimates(_hedged_statistics(positions, hedge_shares(positions)), estimator)
    return found.pop("hedged_ex_ante"), found


@in_blocks
def _hedged_statistics(positions: Decisions, shares: Floats) -> dict[str, Statistic | str]:
    within = hedged(positions, shares)
    return {
        "hedged_ex_ante": ex_ante(within),
        "fully_hedged_ex_ante": ex_ante(relative(positions)),
        "switch_timing": switch_timing(within, within.actions),
        **_delay_statistics(within),
    }


def judge_hedged(found: Estimate, controls: Estimates) -> TimingVerdict:
    """The second finding. The hedge keeps some timing of the market, so it must hold with all of that removed too."""
    if found.sign and controls["fully_hedged_ex_ante"].sign != found.sign:
        return "undetected"
    return verdict_of(found)


def _delay_statistics(positions: Decisions) -> dict[str, Statistic | str]:
    return {control.name: control.statistic(positions) for control in registry.DELAY_CONTROLS}


def _estimates(statistics: Mapping[str, Statistic | str], estimator: Estimator) -> Estimates:
    needs = {control.name: f"needs {estimator.words.fill(control.needs)}" for control in registry.DELAY_CONTROLS}
    return {
        name: Estimate(reason=one)
        if isinstance(one, str)
        else estimator.estimate(one, needs.get(name, estimator.needs_two_dates))
        for name, one in statistics.items()
    }


def measure_power(decisions: Decisions, basis: Estimate, estimator: Estimator) -> Power:
    """What a sample like this could detect, unless its policy acts too little for its noise to show that."""
    effect, words = estimator.settings.effect_bps, estimator.words
    if not decisions.has_both.any():
        return Power(effect_bps=effect, reason=estimator.why_no_timing(decisions))
    if estimator.planned_dates:
        return Power(effect_bps=effect, reason="the run could stop early, so use retail-audit plan")
    found = power_of(basis, effect, words.date)
    if found.detectable_bps is None:
        return found
    if reason := hardly_switches(decisions, words.date):
        return Power(effect_bps=effect, reason=reason)
    if effect > (most := foresight_bps(decisions.expected)):
        reason = f"even with perfect foresight, these changes of position would make only {most:.1f} bps"
        return replace(found, dates_needed=None, reason=reason)
    return found


def _control(control: registry.Control, decisions: Decisions, estimator: Estimator) -> Estimate:
    statistic = control.statistic(decisions)
    if isinstance(statistic, str):
        return Estimate(
            reason=delay.LONG_STEPS if statistic == delay.NO_MINUTES and estimator.words.imported else statistic
        )
    needs = f"needs {estimator.words.fill(control.needs)}"
    return estimator.estimate(statistic, needs if decisions.switching.any() else estimator.why_no_timing(decisions))


def measure_returns(decisions: Decisions, estimator: Estimator) -> Estimates:
    parts = returns.long_only(decisions, estimator.settings.cost_bps)
    if not decisions.long.any():
        return dict.fromkeys(parts, Estimate(reason=_or_failed(decisions, "the policy is never long")))
    found = {name: estimator.estimate(part, NO_VALID_DECISION) for name, part in parts.items()}
    found["trades"] = estimator.estimate(parts["trades"], NO_VALID_DECISION, POSITIVE)
    if not decisions.has_both.any():
        found["from_timing"] = Estimate(reason=estimator.why_no_timing(decisions))
    return found


def measure_cross_section(decisions: Decisions, estimator: Estimator) -> Estimates:
    reason = _or_failed(decisions, NO_CROSS_SECTION)
    return {
        "ic": estimator.estimate(returns.information_coefficient(decisions), reason, CORRELATION),
        "portfolio_return": estimator.estimate(returns.portfolio_return(decisions), reason),
    }


def measure_fingerprint(decisions: Decisions, paths: PricePaths, estimator: Estimator) -> Estimates:
    chances = _chances(decisions, paths)
    both_ways, both_sides = "needs both rises and falls", "needs both open gains and open losses"
    parts = {
        "last_return": (behaviour.response(*chances["last_return"]), CORRELATION, both_ways),
        "day_return": (behaviour.response(*chances["day_return"]), CORRELATION, both_ways),
        "time_of_day": (
            behaviour.response(*chances["lateness"]),
            CORRELATION,
            f"needs both halves of the {estimator.words.day}",
        ),
        "gains_realised": (chances["profit"][0], SHARE, "never holds an open gain"),
        "losses_realised": (chances["profit"][1], SHARE, "never holds an open loss"),
        "disposition": (behaviour.response(*chances["profit"]), CORRELATION, both_sides),
        "long_steps": (behaviour.holding_steps(decisions, 1), POSITIVE, "the policy is never long"),
        "flat_steps": (behaviour.holding_steps(decisions, 0), POSITIVE, "the policy is never flat"),
    }
    return {
        name: estimator.estimate(statistic, _or_failed(decisions, reason), bounds)
        for name, (statistic, bounds, reason) in parts.items()
    }


@in_blocks
def _chances(decisions: Decisions, paths: PricePaths) -> dict[str, tuple[Ratio, Ratio]]:
    return {
        "last_return": behaviour.chances(decisions, paths.last_return),
        "day_return": behaviour.chances(decisions, paths.day_return),
        "lateness": behaviour.chances(decisions, np.arange(decisions.steps) - (decisions.steps - 1) / 2),
        "profit": behaviour.chances(decisions, behaviour.open_profit(decisions, paths.levels), action=0),
    }


def measure_rule_agreement(decisions: Decisions, paths: PricePaths, estimator: Estimator) -> Estimates:
    """How often each built-in rule takes the same action, the nearest first."""
    reason = _or_failed(decisions, "needs the return before a decision")
    found = {name: estimator.estimate(share, reason, SHARE) for name, share in _agreement(decisions, paths).items()}
    return dict(sorted(found.items(), key=lambda item: -(item[1].estimate or 0)))


@in_blocks
def _agreement(decisions: Decisions, paths: PricePaths) -> dict[str, Ratio]:
    where = decisions.valid & paths.known
    return {name: mean(decisions, paths.signal(rule) == decisions.long, where) for name, rule in RULES.items()}


def _or_failed(decisions: Decisions, reason: str) -> str:
    return reason if decisions.valid.any() else NO_VALID_DECISION
