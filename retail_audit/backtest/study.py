"""`study`, for backtests: reads its file, and makes its runs on the same data."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.run.decide import BadAnswers, BrokeDown
from retail_audit.backtest.run.dry_run import preview_of, rehearse_template
from retail_audit.backtest.run.plan import (
    SIMULATED,
    BacktestJob,
    BacktestPlan,
    make_plan,
    on_stored_sample,
    pinned,
    read_market,
)
from retail_audit.backtest.run.run_backtest import BacktestWork
from retail_audit.backtest.score.conditions import run_levels
from retail_audit.backtest.score.evidence import read_evidence
from retail_audit.backtest.study_score import BacktestStudy, score_study
from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.fields import field_names, from_flags
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.panels.daily.load import describe
from retail_audit.runner.dry_run import Preview
from retail_audit.runner.lifecycle import Execution, MostlyFailing
from retail_audit.runner.model_session import PASSED_FUNCTION
from retail_audit.runner.study import StudyFile, StudyRun, execute_all, located_at, refuse_taken, run_name, write_study

_SOURCES = ("data", "members", "documents")
_SHARED = {"study", "max_cost", *_SOURCES} | field_names(BarSettings)
_OF_MODELS = field_names(ModelSettings) - {"name"}
_KEYS = _SHARED | _OF_MODELS | field_names(BacktestSettings, BackendSettings) | {"name", "policy", "model", "args"}
_MOST_REPEATS = 100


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
        sources = {name: _sources(file, name, top[name]) for name in _SOURCES if top.get(name) is not None}
        bars = from_flags(BarSettings, top)
    jobs: dict[str, BacktestJob] = {}
    for place, table in tables:
        with located_at(place):
            for name, job in _repeated({**top, **table}, table.get("name"), file.path.parent):
                refuse_taken(name, jobs)
                jobs[name] = job
    return Backtests(sources, bars, jobs)


def _repeated(keys: Mapping[str, Any], name: object, home: Path) -> Iterator[tuple[str, BacktestJob]]:
    """A table's run and its name, or one for each of its repeats if `repeat` is a list."""
    listed = isinstance(keys.get("repeat"), list)
    if listed and not 0 < len(keys["repeat"]) <= _MOST_REPEATS:
        raise InputError(f"repeat lists {len(keys['repeat']):,} numbers. Give from 1 to {_MOST_REPEATS}, as [0, 1, 2].")
    for own in ({**keys, "repeat": number} for number in keys["repeat"]) if listed else [keys]:
        job = _job(own, home)
        name = run_name(job.settings.selector if name is None else name)
        yield (f"{name}-repeat-{job.settings.repeat}" if listed else name), job


def _sources(file: StudyFile, name: str, value: Any) -> Any:
    if isinstance(value, list) and name != "members":
        return [file.source(name, item) for item in value]
    return file.source(name, value)


def _job(settings: Mapping[str, Any], home: Path) -> BacktestJob:
    settings = {name: value for name, value in settings.items() if value is not None}
    model, function = None, settings["model"] if callable(settings.get("model")) else None
    if "model" in settings:
        model = from_flags(ModelSettings, {**settings, "name": PASSED_FUNCTION if function else settings["model"]})
    elif idle := settings.keys() & _OF_MODELS:
        raise InputError(f"{min(idle)} applies only to a model. Add one, or leave it out.")
    terms, backend = from_flags(BacktestSettings, settings), from_flags(BackendSettings, settings)
    return BacktestJob.of(settings.get("policy"), model, settings.get("args"), terms, backend, home, function)


def _plans(file: StudyFile, sources: Mapping[str, Any], out: Path | None = None) -> tuple[dict[str, BacktestPlan], str]:
    """Each run's plan, and the data's name. `sources` take the place of the file's."""
    read = read_backtests(file)
    sources = {"data": SIMULATED, "members": None, "documents": (), **read.sources, **sources}
    market, plans = read_market(**sources, bars=read.bars), {}
    for name, job in read.jobs.items():
        with located_at(f"{file.path}, run {name}"):
            plans[name] = make_plan(job, market, RunFolder(out / name) if out else None)
            rehearse_template(plans[name])
    return plans, describe(sources["data"])


def study(file: StudyFile, out: Path, how: Execution, **sources: Any) -> BacktestStudy:
    """Run or resume every backtest in a study file, and set them side by side."""
    plans, source = _plans(file, sources, out)
    runs = []
    for name, plan in plans.items():
        (folder := RunFolder(out / name)).check_usable()
        runs.append(
            StudyRun(
                name, BacktestWork(pinned(on_stored_sample(plan, folder, source), folder, how.driver), source), folder
            )
        )
    tolerated = BrokeDown, BadAnswers, MostlyFailing
    if troubles := execute_all(runs, how, tolerated):
        kind = InputError if all(isinstance(error, InputError) for _, error in troubles) else RunStopped
        listed = "".join(f"In {run.label}: {error}\n" for run, error in troubles)
        raise kind(f"{listed}All else is done. Score any run in {out}, or repeat the command.")
    evidence = {run.label: read_evidence(BacktestRun.open(run.folder.path)) for run in runs}
    result = score_study(file.path.stem, evidence, report=out / "study.html", export_to=out)
    write_study(result.to_dict(), out)
    return result


def runs_of(stored: Mapping[str, Any], folder: Path) -> Iterator[tuple[dict[str, Any], Path]]:
    """For `export`: each run's folder, after its name and the settings in which the runs differ."""
    for label, levels in run_levels({label: run["provenance"] for label, run in stored["runs"].items()}).items():
        yield levels, folder / label


def dry_run_study(file: StudyFile, **sources: Any) -> Preview:
    """What the whole study would take from the start."""
    return preview_of(list(_plans(file, sources)[0].values()))
