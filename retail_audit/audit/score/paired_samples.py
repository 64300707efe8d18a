"""Sets sources side by side on the stock-days that they share, and measures how they differ."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from retail_audit.audit.score.evidence import Evidence
from retail_audit.audit.score.verdict import Estimator
from retail_audit.core.errors import InputError
from retail_audit.core.estimate import Estimate
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.intervals import SHARE
from retail_audit.scorers.inference.statistic import Statistic, average, mean
from retail_audit.scorers.timing import ex_ante, hindsight, switch_timing, timing_alpha, timing_alpha_all

MEASURES: dict[str, Callable[[Decisions], Statistic]] = {
    "timing_alpha": timing_alpha,
    "timing_alpha_all": timing_alpha_all,
    "hindsight": hindsight,
    "ex_ante": ex_ante,
    "expected_ex_ante": lambda decisions: ex_ante(decisions.expected),
    "switch_timing": switch_timing,
    "exposure": lambda decisions: mean(decisions, decisions.actions, decisions.valid),
    "switches": lambda decisions: mean(decisions, decisions.switches.sum(axis=1), decisions.switching),
    "switches_all": lambda decisions: mean(decisions, decisions.switches.sum(axis=1), decisions.scored),
}
TOO_FEW_POINTS = "needs three {} that differ in both figures"


def shared_stock_days(first: Decisions, second: Decisions) -> tuple[Decisions, Decisions]:
    """Two sets of decisions, cut down to the stock-days on which each has a valid decision, row for row."""
    first, second = first.take(first.scored), second.take(second.scored)
    keys = [pd.MultiIndex.from_arrays([side.dates.astype("int64"), side.symbols]) for side in (first, second)]
    rows = keys[1].get_indexer(keys[0])
    return first.take(rows >= 0), second.take(rows[rows >= 0])


def returns_differ(first: Decisions, second: Decisions) -> bool:
    """Whether two runs with the same stock-days and steps were made on other prices."""
    return bool((np.abs(first.returns_bps - second.returns_bps) > 0.1).any())


def averaged(measure: Callable[[Decisions], Statistic], repeats: Sequence[Decisions]) -> Statistic:
    return average([measure(decisions) for decisions in repeats])


def difference(
    name: str, pairs: Sequence[tuple[Sequence[Decisions], Sequence[Decisions]]], estimator: Estimator
) -> Estimate:
    """One of the `MEASURES`, in the first of each pair less the second, averaged over the pairs.

    Each side is one or more repeats, and all are on the same stock-days.
    """
    runs = [run for pair in pairs for side in pair for run in side]
    if not len(runs[0]):
        return Estimate(reason=estimator.nothing_shared)
    if name != "exposure" and not any(run.varies for run in runs):
        return Estimate(reason=estimator.why_no_timing(runs[0]))
    reason, idle = estimator.needs_two_dates, [run for run in runs if not run.switching.any()]
    if idle and name in ("timing_alpha", "switches"):
        reason = f"in one of them, {estimator.why_no_timing(idle[0])}"
    each = [averaged(MEASURES[name], first) - averaged(MEASURES[name], second) for first, second in pairs]
    return estimator.estimate(average(each), reason)


def agreement(first: Decisions, second: Decisions, estimator: Estimator) -> Estimate:
    """How often two runs on the same stock-days take the same action, where both have one."""
    if not len(first):
        return Estimate(reason=estimator.nothing_shared)
    if first.steps != second.steps:
        return Estimate(reason="they decide at different times")
    same = mean(first, first.actions == second.actions, first.valid & second.valid)
    return estimator.estimate(same, "no step has a valid decision in both", SHARE)


def correlation_across(points: Sequence[tuple[Estimate, Estimate]]) -> float | None:
    """Pearson's correlation of two figures over some runs or conditions. It takes three that differ in both."""
    values = np.array([[one.estimate for one in point] for point in points], dtype=float)
    values = values[np.isfinite(values).all(axis=1)]
    return float(np.corrcoef(values.T)[0, 1]) if len(values) >= 3 and np.ptp(values, axis=0).all() else None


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
