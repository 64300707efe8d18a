"""Sets two sources side by side on the stock-days that they share."""

from dataclasses import replace

import pandas as pd

from retail_audit.audit.score.evidence import Evidence
from retail_audit.audit.score.verdict import Estimator
from retail_audit.core.errors import InputError
from retail_audit.core.estimate import Estimate
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.timing import ex_ante, timing_alpha_all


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
