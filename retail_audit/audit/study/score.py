"""Scores a study's conditions, each averaged over its repeats."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from retail_audit.audit.score.evidence import Evidence, read_evidence
from retail_audit.audit.score.paired_samples import MEASURES, TOO_FEW_POINTS, averaged, correlation_across, difference
from retail_audit.audit.score.results import UNFINISHED, ConditionScore, Repeat, StudyFields, basis_of, decisive
from retail_audit.audit.score.score import sample_warnings
from retail_audit.audit.score.sections import NO_CROSS_SECTION
from retail_audit.audit.score.verdict import Estimator, verdict_of
from retail_audit.audit.study.factors import factor_effects, on_shared_days
from retail_audit.audit.study.levels import levels_of
from retail_audit.audit.study.report import study_page, study_text
from retail_audit.core.arrays import Floats, finite_or_none
from retail_audit.core.estimate import Estimate
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import attribute_warnings, count, one_line
from retail_audit.reports.frames import Record, flattened
from retail_audit.reports.page import Page
from retail_audit.reports.result import Reported
from retail_audit.scorers import timing
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.intervals import CORRELATION
from retail_audit.scorers.inference.multiple_testing import holm
from retail_audit.scorers.inference.statistic import Statistic
from retail_audit.scorers.returns import information_coefficient, portfolio_return

_SETTINGS = ScoreSettings()
_ESTIMATOR = Estimator(_SETTINGS)


@dataclass(frozen=True, kw_only=True)
class Study(StudyFields, Reported):
    """The results of an intraday study. `print(study)` lays them out."""

    _ROWS = "conditions"

    def __str__(self) -> str:
        return study_text(self)

    def _gist(self) -> str:
        return f"of {count(len(self.conditions), 'condition')} on {count(self.stock_days, 'stock-day')} of {self.data}"

    def _records(self, rows: str | None) -> list[Record]:
        """A condition's row has a column for each factor, in place of its settings."""
        if rows != self._ROWS:
            return super()._records(rows)
        levels = levels_of([one.settings for one in self.conditions])
        return [
            {"name": one.name, **own, **flattened(replace(one, settings={}))}
            for one, own in zip(self.conditions, levels, strict=True)
        ]

    def _page(self) -> Page:
        return study_page(self)


def score_study(
    conditions: Sequence[tuple[str, str | None, Mapping[str, Any], Sequence[Path]]], data: str, sampled: bool = False
) -> Study:
    """Score each condition, from its label, given name, settings and repeats' folders. The first is the baseline."""
    rows: list[ConditionScore] = []
    warned: list[tuple[str, Iterable[str]]] = []
    baseline: list[Decisions] = []
    finished: list[list[Decisions] | None] = []
    served: dict[str, set[str]] = {}
    for label, given_name, settings, folders in conditions:
        evidence = [read_evidence(folder, sampled=sampled) for folder in folders]
        served.setdefault(evidence[0].policy, set()).update(*(one.served_by for one in evidence))
        repeats = [_on_whole_sample(one) for one in evidence]
        if not rows:
            baseline, versus_first = repeats, Estimate(reason="this is the baseline")
        elif rows[0].ex_ante.reason == UNFINISHED:
            versus_first = Estimate(reason="the baseline stopped early")
        else:
            ours, theirs = on_shared_days([repeats, baseline])
            versus_first = difference("expected_ex_ante", [(ours, theirs)], _ESTIMATOR)
        row = replace(_studied(label, settings, evidence, repeats, versus_first), given_name=given_name)
        finished.append(None if any(one.unfinished for one in evidence) else repeats)
        rows.append(row if finished[-1] else _unscored(row))
        warned.append((label, dict.fromkeys(text for one in evidence for text in sample_warnings(one, _SETTINGS))))
    warnings = attribute_warnings(warned)
    for name, models in served.items():
        if len(models) > 1:
            listed = one_line(", ".join(sorted(models)), 200)
            warnings.append(f"{name} was served as more than one model, which may explain a difference: {listed}.")
    tests = [(row.ex_ante, row.versus_first, decisive(row)) for row in rows]
    corrected = zip(*(holm([one.p_value for one in family]) for family in zip(*tests, strict=True)), strict=True)
    correlations = {
        "timing_ic_correlation": correlation_across([(row.timing_alpha, row.ic) for row in rows]),
        "portfolio_ic_correlation": correlation_across([(row.portfolio_return, row.ic) for row in rows]),
    }
    return Study(
        data=data,
        stock_days=len(baseline[0]),
        dates=len(baseline[0].date_starts),
        conditions=tuple(
            replace(row, ex_ante_adjusted_p=own, versus_first_adjusted_p=versus, adjusted_p=judged)
            for row, (own, versus, judged) in zip(rows, corrected, strict=True)
        ),
        factors=factor_effects([row.settings for row in rows], finished, _ESTIMATOR),
        timing_ic_correlation=correlations["timing_ic_correlation"],
        portfolio_ic_correlation=correlations["portfolio_ic_correlation"],
        reasons={name: TOO_FEW_POINTS.format("conditions") for name, one in correlations.items() if one is None},
        warnings=tuple(warnings),
    )


def _unscored(row: ConditionScore) -> ConditionScore:
    """An unfinished condition with its figures removed. A few stock-days cannot stand beside a whole sample."""
    estimates: dict[str, Any] = {
        name: Estimate(reason=UNFINISHED) for name, one in vars(row).items() if isinstance(one, Estimate)
    }
    repeats = tuple(replace(repeat, timing_alpha=None, ex_ante=None) for repeat in row.repeats)
    return replace(row, **estimates, verdict="unscorable", verdict_basis="ex_ante", repeats=repeats)


def _on_whole_sample(evidence: Evidence) -> Decisions:
    """A run's decisions, with empty rows for stock-days never begun, so that all of a study's runs line up."""
    assert evidence.run and evidence.episodes is not None
    sample, decisions = evidence.run.outline, evidence.decisions

    def spread(values: Floats) -> Floats:
        whole = np.full((len(sample), decisions.steps), np.nan)
        whole[evidence.episodes] = values
        return whole

    chances = None if decisions.chances is None else spread(decisions.chances)
    return Decisions(
        sample.dates, sample.symbols, spread(decisions.actions), spread(decisions.returns_bps), chances=chances
    )


def _studied(
    label: str, settings: Mapping[str, Any], evidence: list[Evidence], repeats: list[Decisions], versus_first: Estimate
) -> ConditionScore:
    idle = _ESTIMATOR.why_no_timing(min(repeats, key=lambda one: int(one.switching.sum())))
    switches = any(one.has_both.any() for one in repeats)

    def found(measure: Callable[[Decisions], Statistic]) -> Estimate:
        if not switches:
            return Estimate(reason=idle)
        return _ESTIMATOR.estimate(averaged(measure, repeats), _ESTIMATOR.needs_two_dates)

    actions = np.concatenate([one.actions[one.valid] for one in repeats])
    changes = np.concatenate([one.switches[one.switching].sum(axis=1) for one in repeats])
    expected = [Estimate(reason=evidence[0].why_no_chances)] * 2
    if any(one.chances is not None for one in repeats):
        expected = [found(MEASURES["expected_ex_ante"]), found(lambda one: timing.switch_timing(one, one.chances))]
    row = ConditionScore(
        name=label,
        settings=settings,
        verdict="unscorable",
        timing_alpha=_ESTIMATOR.estimate(averaged(timing.timing_alpha, repeats), idle),
        timing_alpha_all=found(timing.timing_alpha_all),
        switching_stock_days=float(np.mean([one.switching.sum() for one in repeats])),
        ex_ante=found(timing.ex_ante),
        expected_ex_ante=expected[0],
        expected_switch_timing=expected[1],
        portfolio_return=_ESTIMATOR.estimate(averaged(portfolio_return, repeats), NO_CROSS_SECTION),
        hindsight=found(timing.hindsight),
        switch_timing=found(timing.switch_timing),
        ic=_ESTIMATOR.estimate(averaged(information_coefficient, repeats), NO_CROSS_SECTION, CORRELATION),
        versus_first=versus_first,
        exposure=float(actions.mean()) if len(actions) else None,
        switches=float(changes.mean()) if len(changes) else None,
        decisions=sum(int(one.logged.sum()) for one in evidence),
        failed_decisions=sum(sum(one.failures.values()) for one in evidence),
        repeats=tuple(
            Repeat(
                run=one.run.folder.path.name if one.run else "",
                timing_alpha=finite_or_none(timing.timing_alpha(decisions).value),
                ex_ante=finite_or_none(timing.ex_ante(decisions).value) if decisions.has_both.any() else None,
            )
            for one, decisions in zip(evidence, repeats, strict=True)
        ),
    )
    return replace(row, verdict=verdict_of(decisive(row)), verdict_basis=basis_of(row))
