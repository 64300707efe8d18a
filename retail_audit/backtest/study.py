"""`study`, for backtests: several runs on the same data, side by side."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.backtest.report import charts
from retail_audit.backtest.report import page as parts
from retail_audit.backtest.report.tables import side_by_side, task_blocks
from retail_audit.backtest.report.text import STOCK_WINDOW, headline, sample_sentence, study_text
from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.run.decide import BadAnswers, BrokeDown
from retail_audit.backtest.run.dry_run import preview_of
from retail_audit.backtest.run.plan import BacktestJob, BacktestPlan, make_plan, pinned
from retail_audit.backtest.run.run_backtest import SIMULATED, BacktestWork, read_market
from retail_audit.backtest.score.caveats import listed_names
from retail_audit.backtest.score.evidence import BacktestEvidence, read_evidence
from retail_audit.backtest.score.regimes import pooled
from retail_audit.backtest.score.results import BacktestStudyFields
from retail_audit.backtest.score.score import BacktestScore, outcomes_by_policy, score_evidence
from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.fields import field_names, from_flags
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.core.text import attribute_warnings, count, one_line
from retail_audit.panels.daily.load import describe
from retail_audit.reports.page import Block, Page, Section
from retail_audit.reports.write import Destination, write_page
from retail_audit.runner.dry_run import Preview
from retail_audit.runner.lifecycle import Execution, MostlyFailing
from retail_audit.runner.study import StudyFile, StudyRun, execute_all, located_at, write_study

_SOURCES = ("data", "members", "documents")
_SHARED = {"study", "max_cost", *_SOURCES} | field_names(BarSettings)
_OF_MODELS = field_names(ModelSettings) - {"name"}
_KEYS = _SHARED | _OF_MODELS | field_names(BacktestSettings, BackendSettings) | {"name", "policy", "model", "args"}
_NAME = re.compile(r"\w[\w.+ -]{0,79}")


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


@dataclass(frozen=True)
class Backtests:
    """A study's runs, by their folders' names. `sources` holds the data, members and documents that it names."""

    sources: Mapping[str, Any]
    bars: BarSettings
    jobs: Mapping[str, BacktestJob]


def read_backtests(file: StudyFile) -> Backtests:
    """Read a study's runs. Each [[run]] table is one, on top of the top-level keys."""
    top, tables = file.split("run", _KEYS, _SHARED)
    with located_at(file.path):
        sources = {name: _sources(file, name, top[name]) for name in _SOURCES if name in top}
        bars = from_flags(BarSettings, top)
    jobs: dict[str, BacktestJob] = {}
    for place, table in tables:
        with located_at(place):
            job = _job({**top, **table}, file.path.parent)
            name = table.get("name", job.settings.selector)
            if not (isinstance(name, str) and _NAME.fullmatch(name)) or name.startswith("study."):
                raise InputError(f"name is {name!r}, and it names a folder. Use letters, digits and dashes.")
            if name.casefold() in map(str.casefold, jobs):
                raise InputError(f'another run is called "{name}". Give each a name of its own.')
        jobs[name] = job
    return Backtests(sources, bars, jobs)


def _sources(file: StudyFile, name: str, value: Any) -> Any:
    if isinstance(value, list) and name != "members":
        return [file.source(name, item) for item in value]
    return file.source(name, value)


def _job(settings: Mapping[str, Any], home: Path) -> BacktestJob:
    model = None
    if "model" in settings:
        model = from_flags(ModelSettings, {**settings, "name": settings["model"]})
    elif idle := settings.keys() & _OF_MODELS:
        raise InputError(f"{min(idle)} applies only to a model. Add one, or leave it out.")
    terms, backend = from_flags(BacktestSettings, settings), from_flags(BackendSettings, settings)
    return BacktestJob.of(settings.get("policy"), model, settings.get("args"), terms, backend, home)


def _plans(file: StudyFile, sources: Mapping[str, Any]) -> tuple[dict[str, BacktestPlan], str]:
    """Each run's plan, and the data's name. `sources` take the place of the file's."""
    read = read_backtests(file)
    sources = {"data": SIMULATED, "members": None, "documents": (), **read.sources, **sources}
    market, plans = read_market(**sources, bars=read.bars), {}
    for name, job in read.jobs.items():
        with located_at(f"{file.path}, run {name}"):
            plans[name] = make_plan(job, market)
    return plans, describe(sources["data"])


def study(file: StudyFile, out: Path, how: Execution, **sources: Any) -> BacktestStudy:
    """Run or resume every backtest in a study file, and set them side by side."""
    plans, source = _plans(file, sources)
    runs = []
    for name, plan in plans.items():
        (folder := RunFolder(out / name)).check_usable()
        runs.append(StudyRun(name, BacktestWork(pinned(plan, folder, how.driver), source), folder))
    tolerated = BrokeDown, BadAnswers, MostlyFailing
    if troubles := execute_all(runs, how, tolerated):
        kind = InputError if all(isinstance(error, InputError) for _, error in troubles) else RunStopped
        listed = "".join(f"In {run.label}: {error}\n" for run, error in troubles)
        raise kind(f"{listed}All else is done. Score any run in {out}, or repeat the command.")
    evidence = {run.label: read_evidence(BacktestRun.open(run.folder.path)) for run in runs}
    result = score_study(file.path.stem, evidence, report=out / "study.html", export_to=out)
    write_study(result.to_dict(), out)
    return result


def dry_run_study(file: StudyFile, **sources: Any) -> Preview:
    """What the whole study would take from the start."""
    return preview_of(list(_plans(file, sources)[0].values()))
