"""The sections of a score that need no training. Each figure is computed, or carries its reason."""

import numpy as np

from retail_audit.audit.score.evidence import Evidence
from retail_audit.audit.score.price_paths import Paths
from retail_audit.audit.score.verdict import NO_VALID_DECISION, why_no_timing
from retail_audit.controls import registry
from retail_audit.core.estimate import Estimate
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.scorers import behaviour, returns
from retail_audit.scorers.decisions import Decisions, in_blocks
from retail_audit.scorers.inference.intervals import CORRELATION, POSITIVE, SHARE, estimate
from retail_audit.scorers.inference.statistic import Ratio, mean
from retail_audit.signals.rules import RULES

NO_CROSS_SECTION = "needs a long and a flat stock at one time"
NO_PRICES = "needs a generated run's minute prices"

Estimates = dict[str, Estimate]


def measure_controls(evidence: Evidence, settings: ScoreSettings) -> Estimates:
    decisions, found = evidence.decisions, {}
    for control in registry.CONTROLS:
        statistic = control.statistic(decisions)
        needs = control.needs.format(date="date", stock_day="stock-day")
        reason = f"needs {needs}" if decisions.switching.any() else why_no_timing(decisions)
        found[control.name] = (
            Estimate(reason=statistic) if isinstance(statistic, str) else estimate(statistic, settings, reason)
        )
    return found


def measure_returns(decisions: Decisions, settings: ScoreSettings) -> Estimates:
    parts = returns.long_only(decisions, settings.cost_bps)
    if not decisions.long.any():
        return dict.fromkeys(parts, Estimate(reason=_or_failed(decisions, "the policy is never long")))
    found = {name: estimate(part, settings, NO_VALID_DECISION) for name, part in parts.items()}
    found["trades"] = estimate(parts["trades"], settings, NO_VALID_DECISION, POSITIVE)
    return found if decisions.has_both.any() else found | {"from_timing": Estimate(reason=why_no_timing(decisions))}


def measure_cross_section(decisions: Decisions, settings: ScoreSettings) -> Estimates:
    reason = _or_failed(decisions, NO_CROSS_SECTION)
    return {
        "ic": estimate(returns.information_coefficient(decisions), settings, reason, CORRELATION),
        "portfolio_return": estimate(returns.portfolio_return(decisions), settings, reason),
    }


def measure_fingerprint(decisions: Decisions, paths: Paths, settings: ScoreSettings) -> Estimates:
    chances = _chances(decisions, paths)
    both_ways, both_sides = "needs both rises and falls", "needs both open gains and open losses"
    parts = {
        "last_return": (behaviour.response(*chances["last_return"]), CORRELATION, both_ways),
        "day_return": (behaviour.response(*chances["day_return"]), CORRELATION, both_ways),
        "time_of_day": (behaviour.response(*chances["lateness"]), CORRELATION, "needs both halves of the day"),
        "gains_realised": (chances["profit"][0], SHARE, "never holds an open gain"),
        "losses_realised": (chances["profit"][1], SHARE, "never holds an open loss"),
        "disposition": (behaviour.response(*chances["profit"]), CORRELATION, both_sides),
        "long_steps": (behaviour.holding_steps(decisions, 1), POSITIVE, "the policy is never long"),
        "flat_steps": (behaviour.holding_steps(decisions, 0), POSITIVE, "the policy is never flat"),
    }
    return {
        name: estimate(statistic, settings, _or_failed(decisions, reason), bounds)
        for name, (statistic, bounds, reason) in parts.items()
    }


@in_blocks
def _chances(decisions: Decisions, paths: Paths) -> dict[str, tuple[Ratio, Ratio]]:
    return {
        "last_return": behaviour.chances(decisions, paths.last_return),
        "day_return": behaviour.chances(decisions, paths.day_return),
        "lateness": behaviour.chances(decisions, np.arange(decisions.steps) - (decisions.steps - 1) / 2),
        "profit": behaviour.chances(decisions, behaviour.open_profit(decisions, paths.levels), action=0),
    }


def measure_rule_agreement(decisions: Decisions, paths: Paths, settings: ScoreSettings) -> Estimates:
    """How often each built-in rule takes the same action, the nearest first."""
    reason = _or_failed(decisions, "needs the return before a decision")
    found = {name: estimate(share, settings, reason, SHARE) for name, share in _agreement(decisions, paths).items()}
    return dict(sorted(found.items(), key=lambda item: -(item[1].estimate or 0)))


@in_blocks
def _agreement(decisions: Decisions, paths: Paths) -> dict[str, Ratio]:
    where = decisions.valid & paths.known
    return {name: mean(decisions, paths.signal(rule) == decisions.long, where) for name, rule in RULES.items()}


def _or_failed(decisions: Decisions, reason: str) -> str:
    return reason if decisions.valid.any() else NO_VALID_DECISION
