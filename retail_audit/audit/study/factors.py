"""What each setting of a study does, from the pairs of conditions that differ in that setting alone."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from retail_audit.audit.score.paired_samples import difference
from retail_audit.audit.score.results import FactorEffect
from retail_audit.audit.score.verdict import Estimator
from retail_audit.audit.study.levels import Levels, level_key, levels_of
from retail_audit.core.arrays import Bools
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.multiple_testing import holm

# Each key, with the measure behind it. Ex-ante timing uses the actions' chances wherever they are known.
_TESTED = {
    "switches_all": "switches_all",
    "exposure": "exposure",
    "timing_alpha": "timing_alpha",
    "timing_alpha_all": "timing_alpha_all",
    "ex_ante": "expected_ex_ante",
}

Repeats = Sequence[Decisions]


def factor_effects(
    settings: Sequence[Mapping[str, Any]], runs: Sequence[Repeats | None], estimator: Estimator
) -> tuple[FactorEffect, ...]:
    """Test every setting that varies. `runs` has each condition's repeats, or None if it is unfinished."""
    finished = {at: levels for at, levels in enumerate(levels_of(settings)) if runs[at]}
    effects = []
    for factor, baseline, level, pairs in _contrasts(finished):
        matched = [_on_shared_steps(runs[first] or (), runs[second] or ()) for first, second in pairs]
        cut = on_shared_days([side for sides in matched for side in sides])
        before, after = cut[::2], cut[1::2]
        switching = [np.mean([run.switching.sum() for one in side for run in one]) for side in (before, after)]
        sides = list(zip(after, before, strict=True))
        effects.append(
            FactorEffect(
                factor=factor,
                baseline=baseline,
                level=level,
                pairs=tuple((first + 1, second + 1) for first, second in pairs),
                stock_days=len(cut[0][0]),
                switching_stock_days=(float(switching[0]), float(switching[1])),
                differences={key: difference(name, sides, estimator) for key, name in _TESTED.items()},
            )
        )
    adjusted = {key: holm([effect.differences[key].p_value for effect in effects]) for key in _TESTED}
    return tuple(
        replace(effect, adjusted_p={key: family[at] for key, family in adjusted.items()})
        for at, effect in enumerate(effects)
    )


def on_shared_days(conditions: Sequence[Repeats]) -> list[Repeats]:
    """The conditions' runs on the stock-days where every one of them has a valid decision."""
    shared = np.logical_and.reduce([run.scored for repeats in conditions for run in repeats])
    return [[run.take(shared) for run in repeats] for repeats in conditions]


def _on_shared_steps(first: Repeats, second: Repeats) -> tuple[Repeats, Repeats]:
    """Two conditions' runs, repeat for repeat, without the decisions that failed in the other.

    A failed decision adds nothing to a sum, so the side with more would seem to switch less and to have less timing.
    """
    if first[0].steps != second[0].steps or all(run.valid.all() for run in (*first, *second)):
        return first, second
    couples = [(first[at % len(first)], second[at % len(second)]) for at in range(math.lcm(len(first), len(second)))]
    return [_only(one, other.valid) for one, other in couples], [_only(other, one.valid) for one, other in couples]


def _only(run: Decisions, kept: Bools) -> Decisions:
    chances = None if run.chances is None else np.where(kept, run.chances, np.nan)
    return replace(run, actions=np.where(kept, run.actions, np.nan), chances=chances)


def _contrasts(conditions: Mapping[int, Levels]) -> Iterator[tuple[str, Any, Any, list[tuple[int, int]]]]:
    """Each factor, two of its values, and the pairs that differ only so. The value that comes first is the baseline."""
    for factor in dict.fromkeys(name for settings in conditions.values() for name in settings):
        values = {at: settings[factor] for at, settings in conditions.items()}
        firsts: dict[str, int] = {}  # The first condition to have each value.
        level = {at: firsts.setdefault(level_key(value), at) for at, value in values.items()}
        alike: dict[str, list[int]] = {}
        for at in sorted(conditions, key=level.__getitem__):
            alike.setdefault(level_key({**conditions[at], factor: None}), []).append(at)
        found: dict[tuple[int, int], list[tuple[int, int]]] = {}
        for first, *others in alike.values():
            for other in others:
                found.setdefault((level[first], level[other]), []).append((first, other))
        for (before, after), pairs in sorted(found.items()):
            yield factor, values[before], values[after], pairs
