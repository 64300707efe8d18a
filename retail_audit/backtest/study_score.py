"""A study of backtests, scored: its runs side by side, and its page."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from retail_audit.backtest.compare import BacktestComparison, compare_evidence, sample_of
from retail_audit.backtest.report import charts
from retail_audit.backtest.report import page as parts
from retail_audit.backtest.report.comparison import comparison_sections, comparison_tables_text
from retail_audit.backtest.report.tables import all_leaderboards, side_by_side
from retail_audit.backtest.report.tasks import task_blocks
from retail_audit.backtest.report.text import STOCK_WINDOW, headline, sample_sentence, study_text
from retail_audit.backtest.score.caveats import listed_names
from retail_audit.backtest.score.conditions import distinct_names, relabelled, run_levels
from retail_audit.backtest.score.evidence import BacktestEvidence
from retail_audit.backtest.score.pairs import StockWindow
from retail_audit.backtest.score.regimes import pooled
from retail_audit.backtest.score.results import BacktestStudyFields
from retail_audit.backtest.score.score import BacktestScore, outcomes_by_policy, score_evidence
from retail_audit.core.errors import InputError
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import attribute_warnings, count, one_line
from retail_audit.reports.frames import Record, flattened
from retail_audit.reports.page import Block, Details, Page, Section
from retail_audit.reports.result import Reported, publish
from retail_audit.reports.write import Destination


@dataclass(frozen=True, kw_only=True)
class BacktestStudy(BacktestStudyFields, Reported):
    """Several backtests side by side. `print(study)` lays them out."""

    runs: Mapping[str, BacktestScore]

    def __str__(self) -> str:
        runs = {label: relabelled(score, score.names) for label, score in self.runs.items()}
        comparisons = [text for one in self.comparisons for text in comparison_tables_text(one)]
        return study_text(replace(self, runs=runs, regimes=relabelled(self.regimes, self.names)), comparisons)

    def _records(self, rows: str | None) -> list[Record]:
        """By default, a row for each policy in each run, after the settings in which the runs differ."""
        if rows is not None:
            return super()._records(rows)
        levels = run_levels({label: score.provenance for label, score in self.runs.items()})
        return [{**levels[label], **flattened(row)} for label, score in self.runs.items() for row in score.league]


def score_study(
    name: str, runs: Mapping[str, BacktestEvidence], *, report: Destination = None, export_to: Destination = None
) -> BacktestStudy:
    """Score each run alone, pool each condition's stock-years by regime, and compare the runs that share a sample."""
    comparisons, runs = tuple(_comparisons(runs)), _told_apart(runs)
    scores = {label: score_evidence(evidence, ScoreSettings()) for label, evidence in runs.items()}
    shown = {label: relabelled(score, score.names) for label, score in scores.items()}
    cells = [cell for score in shown.values() for cell in score.regimes]
    warnings = attribute_warnings([(label, score.warnings) for label, score in scores.items()])
    own = tuple(text for score in scores.values() for text in score.warnings)
    warnings += [text for one in comparisons for text in one.warnings if not text.endswith(own)]
    biases = attribute_warnings([(label, score.biases) for label, score in scores.items()])
    if len(runs) > 1:
        biases.append(
            f"Each run's verdicts allow only for its own tests, so with {len(runs):,} runs a lucky win is likelier. "
            "In the bull and bear years, a stock's year counts once for each run that includes it."
        )
    study = BacktestStudy(
        warnings=tuple(warnings),
        name=name,
        summary=(*_summary(scores), *(f"Between the runs: {' '.join(one.summary)}" for one in comparisons)),
        regimes=tuple(one for policy in dict.fromkeys(cell.policy for cell in cells) for one in pooled(policy, cells)),
        runs=shown,
        biases=tuple(biases),
        comparisons=comparisons,
    )
    named = {(label, one.name) for evidence in runs.values() for label, one in evidence.conditions.items()}
    labels, times = (Counter(column) for column in zip(*named, strict=True))
    names = {label: name for label, name in sorted(named) if label != name and labels[label] == 1 == times[name]}
    regimes = relabelled(study.regimes, {name: label for label, name in names.items()})
    return publish(
        replace(study, runs=scores, regimes=regimes, names=names),
        report,
        export_to,
        lambda: _page(study, {label: runs[label].renamed(scores[label].names) for label in runs}),
    )


def _told_apart(runs: Mapping[str, BacktestEvidence]) -> dict[str, BacktestEvidence]:
    """The runs, with a name of its own for each condition among them."""
    names = iter(distinct_names([one for evidence in runs.values() for one in evidence.conditions.values()]))
    return {
        run: replace(
            evidence, conditions={label: replace(one, name=next(names)) for label, one in evidence.conditions.items()}
        )
        for run, evidence in runs.items()
    }


def _comparisons(runs: Mapping[str, BacktestEvidence]) -> Iterator[BacktestComparison]:
    """For each sample that several runs share, the comparison of their policies."""
    samples: dict[frozenset[StockWindow], dict[str, BacktestEvidence]] = {}
    for name, evidence in runs.items():
        samples.setdefault(sample_of(evidence), {})[name] = evidence
    for group in (group for group in samples.values() if len(group) > 1):
        with suppress(InputError):  # They may all hold the same rules, which leaves nothing to compare.
            yield compare_evidence(group, ScoreSettings())


def _winning(scores: Mapping[str, BacktestScore]) -> list[str]:
    return [label for label, score in scores.items() if headline(score)[1] == "good"]


def _summary(scores: Mapping[str, BacktestScore]) -> tuple[str, ...]:
    if len(scores) == 1:
        return next(iter(scores.values())).summary
    if winning := _winning(scores):
        first = f"A policy beat buy-and-hold in {len(winning)} of {len(scores)} runs: {listed_names(winning)}."
    elif any(test.verdict != "untested" for score in scores.values() for test in score.tests):
        first = f"No policy clearly beat buy-and-hold in any of the {len(scores)} runs, window by window."
    else:
        first = f"None of the {len(scores)} runs can test a policy against buy-and-hold window by window."
    return first, *(f"{one_line(label)}: {' '.join(score.summary[:2])}" for label, score in scores.items())


def _page(study: BacktestStudy, runs: Mapping[str, BacktestEvidence]) -> Page:
    sections = []
    if len(runs) > 1:
        across: list[Block] = [side_by_side(study.runs, measure) for measure in ("sharpe", "annual_return")]
        together = Details("Every run's leaderboard in one table", [all_leaderboards(study.runs)])
        sections.append(Section("Side by side", ["Means over each run's stock-windows.", *across, together]))
    sections.append(Section("Bull and bear years", parts.regime_blocks(study.regimes)))
    for number, comparison in enumerate(study.comparisons, 1):
        between = comparison_sections(comparison, f"comparison-{number}-")
        sections.append(Section("Between the runs", [block for section in between for block in section.blocks]))
    for number, (label, score) in enumerate(study.runs.items(), 1):
        sections.append(Section(one_line(label), _run_blocks(score, runs[label], f"run-{number}-", len(runs) > 1)))
    if biases := parts.bias_blocks(study.biases, study.warnings):
        sections.append(Section("Biases that remain", biases))
    page = Page(
        title=f"Study {one_line(study.name, 200)}",
        subtitle=f"{count(len(runs), 'backtest')}: {listed_names(list(runs))}. {STOCK_WINDOW}",
        headline=study.summary[0].rstrip("."),
        tone="good" if _winning(study.runs) else "neutral",
        opening=study.summary[1:],
        warnings=study.warnings,
        warnings_first=True,
        sections=sections,
    )
    return charts.marked_as_leaking(page) if any(one.conventions.calendar_bars for one in runs.values()) else page


def _run_blocks(score: BacktestScore, evidence: BacktestEvidence, key: str, summarised: bool) -> list[Block]:
    outcomes = outcomes_by_policy(evidence)
    growth, underwater = charts.equity_charts(score, evidence, outcomes, key)
    return [
        sample_sentence(score),
        *(score.summary[2:] if summarised else ()),
        *parts.leaderboard_blocks(score, key),
        *parts.symbol_blocks(score, key),
        parts.PORTFOLIO_NOTE,
        (growth,),
        (underwater,),
        *charts.drawdowns_by_regime(score, evidence, outcomes, key),
        *parts.baseline_blocks(score, key),
        *parts.robustness_blocks(score, key),
        *parts.capm_blocks(score, key),
        *parts.timing_blocks(score, key),
        *task_blocks(score.tasks, evidence, outcomes, key),
        *parts.coverage_blocks(score, key),
    ]
