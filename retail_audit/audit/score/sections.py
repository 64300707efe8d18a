"""The sections of a score. Each figure is computed, or carries its reason. Overlap and counterparty train models."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pandas as pd

from retail_audit.audit.score.evidence import Evidence, PricePaths
from retail_audit.audit.score.verdict import NO_VALID_DECISION, Estimator
from retail_audit.controls import registry
from retail_audit.controls.counterparty import accuracy, predict_actions, trade_against
from retail_audit.controls.signal_overlap import forecast_correlation, project
from retail_audit.core.arrays import BPS, Floats
from retail_audit.core.errors import InputError, missing_extra
from retail_audit.core.estimate import Estimate
from retail_audit.panels.intraday.panel import labels
from retail_audit.scorers import behaviour, returns
from retail_audit.scorers.decisions import Decisions, in_blocks
from retail_audit.scorers.inference.intervals import CORRELATION, POSITIVE, SHARE, without_interval
from retail_audit.scorers.inference.statistic import Ratio, mean
from retail_audit.scorers.timing import ex_ante, timing_alpha_all
from retail_audit.signals.forecasters.gbdt import forecast_with_trees
from retail_audit.signals.rules import RULES

log = logging.getLogger(__name__)

NO_CROSS_SECTION = "needs a long and a flat stock at one time"

Estimates = dict[str, Estimate]
_OVERLAP = ("correlation", "timing", "residual_timing", "share_kept", "ex_ante", "residual_ex_ante")
_PREDICTORS = ("usual_action", "repeat_last", "prices", "prices_and_actions")
_COUNTERPARTY = ("accuracy", "gain_over_repeat", "gain_over_usual", "earnings", "break_even_cost")
_NO_EARLIER_DATE = "needs an earlier {date} to train on"


def measure_controls(decisions: Decisions, estimator: Estimator) -> Estimates:
    return {control.name: _control(control, decisions, estimator) for control in registry.CONTROLS}


def _control(control: registry.Control, decisions: Decisions, estimator: Estimator) -> Estimate:
    statistic = control.statistic(decisions)
    if isinstance(statistic, str):
        return Estimate(reason=statistic)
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


def require_lightgbm() -> None:
    try:
        import lightgbm  # noqa: F401
    except (ImportError, OSError) as error:
        raise InputError(
            f"--full needs LightGBM, which did not load ({type(error).__name__}). Install it and an OpenMP "
            "runtime: libgomp on Linux, libomp on macOS."
        ) from error


def measure_overlap(evidence: Evidence, paths: PricePaths, estimator: Estimator) -> dict[str, Estimates]:
    """A row for each signal, on the stock-days that it covers, and one for all that could be had at once."""
    decisions = evidence.decisions
    signals: dict[str, Floats | str] = {"reversal": -np.nan_to_num(paths.last_return)}
    signals |= _forecasts(evidence, paths, estimator)
    rows = {}
    for name, signal in signals.items():
        if isinstance(signal, str):
            rows[name] = dict.fromkeys((*_OVERLAP, "forecast_correlation"), Estimate(reason=signal))
            continue
        covered = np.isfinite(signal.sum(axis=1))
        skill = forecast_correlation(decisions.take(covered), signal[covered])
        reason = "the signal never varies" if decisions.scored[covered].any() else "no valid decision has this signal"
        rows[name] = _overlap(decisions, [signal], estimator)
        rows[name]["forecast_correlation"] = estimator.estimate(skill, reason, CORRELATION)
    present = [signal for signal in signals.values() if not isinstance(signal, str)]
    alone = dict.fromkeys(_OVERLAP, Estimate(reason="needs a second signal"))
    return rows | {"all": _overlap(decisions, present, estimator) if len(present) > 1 else alone}


def _forecasts(evidence: Evidence, paths: PricePaths, estimator: Estimator) -> dict[str, Floats | str]:
    """Each learned forecast, or why there is none."""
    decisions, names, seed = evidence.decisions, ("gbdt", "gru"), estimator.settings.seed
    if evidence.run is None or evidence.episodes is None:
        return dict.fromkeys(names, "needs a generated run's minute prices")
    if not decisions.switching.any():
        return dict.fromkeys(names, estimator.why_no_timing(decisions))
    if len(decisions.date_starts) < 2:
        return dict.fromkeys(names, estimator.words.fill(_NO_EARLIER_DATE))
    log.info("Training the forecasters.")
    returns_bps = labels(evidence.run.sample, paths.horizon)[evidence.episodes] * BPS
    trees = forecast_with_trees(paths.features, returns_bps, decisions.date_index, seed)
    if find_spec("torch") is None:
        log.warning("%s", missing_extra("The neural forecast", "local"))  # It has a path, so no report shows it.
        return {"gbdt": trees, "gru": 'needs torch, from the "local" extra'}
    from retail_audit.signals.forecasters.gru import forecast_with_gru

    return {"gbdt": trees, "gru": forecast_with_gru(paths.prices, paths.horizon, decisions.date_index, seed)}


def _overlap(decisions: Decisions, signals: Sequence[Floats], estimator: Estimator) -> Estimates:
    covered = np.isfinite(np.sum(signals, axis=(0, 2)))
    decisions = decisions.take(covered)
    if not decisions.switching.any():
        return dict.fromkeys(_OVERLAP, Estimate(reason=estimator.why_no_timing(decisions)))
    projection = vars(project(decisions, [signal[covered] for signal in signals]))
    found = {name: estimator.estimate(projection[name], estimator.needs_two_dates) for name in _OVERLAP}
    found["correlation"] = one = estimator.estimate(projection["correlation"], estimator.needs_two_dates, CORRELATION)
    if len(signals) > 1:  # It is above zero even with no overlap at all.
        found["correlation"] = without_interval(one, "a fit is always above zero, so it is not tested")
    if not found["timing"].sign:
        found["share_kept"] = Estimate(reason="the timing itself cannot be told from zero")
    return found


def measure_counterparty(decisions: Decisions, paths: PricePaths, estimator: Estimator) -> dict[str, Estimates]:
    def absent(reason: str) -> dict[str, Estimates]:
        return {name: dict.fromkeys(_COUNTERPARTY, Estimate(reason=reason)) for name in _PREDICTORS}

    if not decisions.varies:
        return absent(estimator.why_no_timing(decisions))
    guesses = predict_actions(decisions, paths.features, paths.levels, estimator.settings.seed)
    tested = np.isfinite(guesses["prices"]).all(axis=1) & decisions.scored
    if not tested.any():
        return absent(estimator.words.fill(_NO_EARLIER_DATE))
    later = decisions.take(tested)
    hits = {name: accuracy(later, guess[tested]) for name, guess in guesses.items()}
    rows = {}
    for name in _PREDICTORS:
        guess = guesses[name][tested]
        earnings, break_even = (
            estimator.estimate(part, f"needs two {estimator.words.date}s after training")
            for part in trade_against(later, guess)
        )
        if np.ptp(guess[later.valid]) == 0:
            earnings = break_even = Estimate(reason="the guess never changes")
        elif earnings.estimate is not None and earnings.estimate <= 0:
            break_even = Estimate(reason="it earns nothing before costs")
        rows[name] = {
            "accuracy": estimator.estimate(hits[name], "", SHARE),
            "gain_over_repeat": estimator.estimate(hits[name] - hits["repeat_last"], "", CORRELATION),
            "gain_over_usual": estimator.estimate(hits[name] - hits["usual_action"], "", CORRELATION),
            "earnings": earnings,
            "break_even_cost": break_even,
        }
    return rows


def shared_stock_days(first: Decisions, second: Decisions) -> tuple[Decisions, Decisions]:
    """Two sets of decisions, cut down to the stock-days on which each has a valid decision, row for row."""
    first, second = first.take(first.scored), second.take(second.scored)
    keys = [pd.MultiIndex.from_arrays([side.dates.astype("int64"), side.symbols]) for side in (first, second)]
    rows = keys[1].get_indexer(keys[0])
    return first.take(rows >= 0), second.take(rows[rows >= 0])


def placebo_mismatch(real: Evidence, placebo: Evidence) -> str | None:
    """Why `placebo` is not the placebo run of `real`, or None if it is."""
    if real.run is None or placebo.run is None:
        return "both must be runs that generate wrote"
    ours, theirs = real.run.identity, placebo.run.identity
    if ours.settings.placebo or not theirs.settings.placebo:
        return "it must be generated with --placebo, and the scored run without"
    unmasked = replace(theirs, settings=replace(theirs.settings, placebo=False), data_hash=theirs.source_hash or "")
    return "; ".join(ours.changes_from(unmasked)) or None


def measure_placebo(real: Evidence, placebo: Evidence, estimator: Estimator) -> dict[str, Estimate]:
    """Hindsight measured twice: by splitting timing alpha, and by running the policy on the placebo market."""
    if mismatch := placebo_mismatch(real, placebo):
        raise InputError(f"The --placebo run does not match: {mismatch}. Repeat the run's command with --placebo.")
    ours, theirs = shared_stock_days(real.decisions, placebo.decisions)
    if not len(ours):
        names = ("timing_alpha_all", "hindsight", "placebo_minus_hindsight", "real_minus_placebo")
        return dict.fromkeys(names, Estimate(reason=estimator.nothing_shared))
    whole, mechanical = timing_alpha_all(ours), timing_alpha_all(theirs)
    hindsight = whole - ex_ante(ours)
    either = ours if ours.varies else theirs
    return {
        "timing_alpha_all": estimator.timing(theirs, mechanical),
        "hindsight": estimator.timing(ours, hindsight),
        "placebo_minus_hindsight": estimator.timing(either, mechanical - hindsight),
        "real_minus_placebo": estimator.timing(either, whole - mechanical),
    }
