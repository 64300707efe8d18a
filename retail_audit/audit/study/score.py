"""Scores a study's conditions, each averaged over its repeats."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from retail_audit.audit.score.evidence import Evidence, read_evidence
from retail_audit.audit.score.results import UNFINISHED, ConditionScore, Repeat, StudyFields
from retail_audit.audit.score.score import sample_warnings
from retail_audit.audit.score.sections import NO_CROSS_SECTION
from retail_audit.audit.score.verdict import Estimator, verdict_of
from retail_audit.audit.study.report import study_text
from retail_audit.core.estimate import Estimate
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import attribute_warnings, one_line
from retail_audit.scorers import timing
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.intervals import CORRELATION
from retail_audit.scorers.inference.multiple_testing import holm
from retail_audit.scorers.inference.statistic import Statistic, average
from retail_audit.scorers.returns import information_coefficient

_SETTINGS = ScoreSettings()
_ESTIMATOR = Estimator(_SETTINGS)


@dataclass(frozen=True, kw_only=True)
class Study(StudyFields):
    """The results of an intraday study. `print(study)` lays them out."""

    def __str__(self) -> str:
        return study_text(self)


def score_study(conditions: Sequence[tuple[str, Mapping[str, Any], Sequence[Path]]], data: str) -> Study:
    """Score each condition, given as its label, its settings and its repeats' folders. The first is the baseline."""
    rows: list[ConditionScore] = []
    warned: list[tuple[str, Iterable[str]]] = []
    baseline: list[Decisions] = []
    served: dict[str, set[str]] = {}
    for label, settings, folders in conditions:
        evidence = [read_evidence(folder) for folder in folders]
        served.setdefault(evidence[0].name, set()).update(*(one.served_by for one in evidence))
        repeats = [_on_whole_sample(one) for one in evidence]
        if not rows:
            baseline, difference = repeats, Estimate(reason="this is the baseline")
        elif rows[0].ex_ante.reason == UNFINISHED:
            difference = Estimate(reason="the baseline stopped early")
        else:
            difference = _difference(repeats, baseline)
        row = _studied(label, settings, evidence, repeats, difference)
        rows.append(_unscored(row) if any(one.unfinished for one in evidence) else row)
        warned.append((label, dict.fromkeys(text for one in evidence for text in sample_warnings(one, _SETTINGS))))
    warnings = attribute_warnings(warned)
    for name, models in served.items():
        if len(models) > 1:
            listed = one_line(", ".join(sorted(models)), 200)
            warnings.append(f"{name} was served as more than one model, which may explain a difference: {listed}.")
    corrected = zip(
        holm([row.ex_ante.p_value for row in rows]), holm([row.versus_first.p_value for row in rows]), strict=True
    )
    points = np.array([(row.timing_alpha.estimate, row.ic.estimate) for row in rows], dtype=float)
    points = points[np.isfinite(points).all(axis=1)]
    varied = len(points) >= 3 and np.ptp(points, axis=0).all()
    return Study(
        data=data,
        stock_days=len(baseline[0]),
        dates=len(baseline[0].date_starts),
        conditions=tuple(
            replace(row, ex_ante_adjusted_p=own, versus_first_adjusted_p=versus)
            for row, (own, versus) in zip(rows, corrected, strict=True)
        ),
        timing_ic_correlation=float(np.corrcoef(points.T)[0, 1]) if varied else None,
        reasons={} if varied else {"timing_ic_correlation": "needs three conditions that differ in both figures"},
        warnings=tuple(warnings),
    )


def _unscored(row: ConditionScore) -> ConditionScore:
    """An unfinished condition with its figures removed. A few stock-days cannot stand beside a whole sample."""
    estimates: dict[str, Any] = {
        name: Estimate(reason=UNFINISHED) for name, one in vars(row).items() if isinstance(one, Estimate)
    }
    repeats = tuple(replace(repeat, timing_alpha=None, ex_ante=None) for repeat in row.repeats)
    return replace(row, **estimates, verdict="unscorable", repeats=repeats)


def _on_whole_sample(evidence: Evidence) -> Decisions:
    """A run's decisions, with empty rows for stock-days never begun, so that all of a study's runs line up."""
    assert evidence.run and evidence.episodes is not None
    sample, decisions = evidence.run.outline, evidence.decisions
    actions, returns_bps = np.full((2, len(sample), decisions.steps), np.nan)
    actions[evidence.episodes], returns_bps[evidence.episodes] = decisions.actions, decisions.returns_bps
    return Decisions(sample.dates, sample.symbols, actions, returns_bps)


def _averaged(measure: Callable[[Decisions], Statistic], repeats: Sequence[Decisions]) -> Statistic:
    return average([measure(decisions) for decisions in repeats])


def _studied(
    label: str, settings: Mapping[str, Any], evidence: list[Evidence], repeats: list[Decisions], difference: Estimate
) -> ConditionScore:
    idle = _ESTIMATOR.why_no_timing(min(repeats, key=lambda one: int(one.switching.sum())))
    switches = any(one.has_both.any() for one in repeats)

    def found(measure: Callable[[Decisions], Statistic]) -> Estimate:
        if not switches:
            return Estimate(reason=idle)
        return _ESTIMATOR.estimate(_averaged(measure, repeats), _ESTIMATOR.needs_two_dates)

    def defined(value: float) -> float | None:
        return value if np.isfinite(value) else None

    actions = np.concatenate([one.actions[one.valid] for one in repeats])
    changes = np.concatenate([one.switches[one.switching].sum(axis=1) for one in repeats])
    ex_ante = found(timing.ex_ante)
    return ConditionScore(
        name=label,
        settings=settings,
        verdict=verdict_of(ex_ante),
        timing_alpha=_ESTIMATOR.estimate(_averaged(timing.timing_alpha, repeats), idle),
        ex_ante=ex_ante,
        hindsight=found(timing.hindsight),
        switch_timing=found(timing.switch_timing),
        ic=_ESTIMATOR.estimate(_averaged(information_coefficient, repeats), NO_CROSS_SECTION, CORRELATION),
        versus_first=difference,
        exposure=float(actions.mean()) if len(actions) else None,
        switches=float(changes.mean()) if len(changes) else None,
        decisions=sum(int(one.logged.sum()) for one in evidence),
        failed_decisions=sum(sum(one.failures.values()) for one in evidence),
        repeats=tuple(
            Repeat(
                run=one.run.folder.path.name if one.run else "",
                timing_alpha=defined(timing.timing_alpha(decisions).value),
                ex_ante=defined(timing.ex_ante(decisions).value) if decisions.has_both.any() else None,
            )
            for one, decisions in zip(evidence, repeats, strict=True)
        ),
    )


def _difference(repeats: list[Decisions], baseline: list[Decisions]) -> Estimate:
    """The difference in ex-ante timing, on the stock-days where every run of both has a valid decision."""
    shared = np.logical_and.reduce([one.scored for one in (*repeats, *baseline)])
    if not shared.any():
        return Estimate(reason=_ESTIMATOR.nothing_shared)
    if not any(one.varies for one in (*repeats, *baseline)):
        return Estimate(reason=_ESTIMATOR.why_no_timing(repeats[0]))
    ours, theirs = (_averaged(timing.ex_ante, [one.take(shared) for one in side]) for side in (repeats, baseline))
    return _ESTIMATOR.estimate(ours - theirs, _ESTIMATOR.needs_two_dates)
