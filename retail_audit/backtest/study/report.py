"""Several backtests side by side."""

from collections.abc import Mapping
from dataclasses import dataclass

from retail_audit.backtest.report import charts
from retail_audit.backtest.report import page as parts
from retail_audit.backtest.report.tables import side_by_side, task_blocks
from retail_audit.backtest.report.text import STOCK_WINDOW, headline, sample_sentence, study_text
from retail_audit.backtest.score.caveats import listed_names
from retail_audit.backtest.score.evidence import BacktestEvidence
from retail_audit.backtest.score.regimes import pooled
from retail_audit.backtest.score.results import BacktestStudyFields
from retail_audit.backtest.score.score import BacktestScore, outcomes_by_policy, score_evidence
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import attribute_warnings, count, one_line
from retail_audit.reports.page import Block, Page, Section
from retail_audit.reports.write import Destination, write_page


@dataclass(frozen=True, kw_only=True)
class BacktestStudy(BacktestStudyFields):
    """Several backtests side by side. `print(study)` lays them out."""

    runs: Mapping[str, BacktestScore]

    def __str__(self) -> str:
        return study_text(self)


def score_study(
    name: str, runs: Mapping[str, BacktestEvidence], *, report: Destination = None, export_to: Destination = None
) -> BacktestStudy:
    """Score each run alone, and pool their stock-years by regime."""
    scores = {label: score_evidence(evidence, ScoreSettings()) for label, evidence in runs.items()}
    cells = [cell for score in scores.values() for cell in score.regimes]
    warnings = attribute_warnings([(label, score.warnings) for label, score in scores.items()])
    if len({evidence.conventions for evidence in runs.values()}) > 1:
        warnings.append("The runs follow different conventions, but are pooled in the bull and bear years.")
    biases = attribute_warnings([(label, score.biases) for label, score in scores.items()])
    if len(runs) > 1:
        biases.append(
            f"Each run's verdicts allow only for its own tests, so with {len(runs):,} runs a lucky win is likelier. "
            "In the bull and bear years, a stock's year counts once for each run that includes it."
        )
    study = BacktestStudy(
        warnings=tuple(warnings),
        name=name,
        summary=_summary(scores),
        regimes=tuple(one for policy in dict.fromkeys(cell.policy for cell in cells) for one in pooled(policy, cells)),
        runs=scores,
        biases=tuple(biases),
    )
    write_page(lambda: _page(study, runs), report, export_to)
    return study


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
        sections.append(Section("Side by side", ["Means over each run's stock-windows.", *across]))
    sections.append(Section("Bull and bear years", parts.regime_blocks(study.regimes)))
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
    growth, underwater = charts.equity_charts(score, evidence, outcomes_by_policy(evidence), key)
    return [
        sample_sentence(score),
        *(score.summary[2:] if summarised else ()),
        *parts.leaderboard_blocks(score, key),
        *parts.symbol_blocks(score, key),
        parts.PORTFOLIO_NOTE,
        (growth,),
        (underwater,),
        *parts.baseline_blocks(score, key),
        *parts.capm_blocks(score, key),
        *parts.timing_blocks(score, key),
        *task_blocks(score.tasks, key),
        *parts.coverage_blocks(score, key),
    ]
