"""`study`, for backtests: several runs on the same data, side by side."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.run.decide import BadAnswers, Unfinished
from retail_audit.backtest.run.journal import EpisodeLogs
from retail_audit.backtest.run.manifest import resumed_manifest
from retail_audit.backtest.run.plan import BacktestJob, BacktestPlan, make_plan
from retail_audit.backtest.run.run_backtest import SIMULATED, driver_for, execute, pinned, read_market
from retail_audit.backtest.score.evidence import read_evidence
from retail_audit.backtest.study.report import BacktestStudy, score_study
from retail_audit.core.errors import InputError, RunStopped, unknown_name
from retail_audit.core.files import user_path, write_text
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.fields import from_flags
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models.budget import cost
from retail_audit.panels.daily.load import describe
from retail_audit.panels.intraday.build import PREFIXES

log = logging.getLogger(__name__)


def _names(*records: type) -> set[str]:
    return {field.name for record in records for field in fields(record)}


_SOURCES = ("data", "members", "documents")
_SHARED = {"study", "max_cost", *_SOURCES} | _names(BarSettings)
_OF_MODELS = _names(ModelSettings) - {"name"}
_KEYS = _SHARED | _OF_MODELS | _names(BacktestSettings, BackendSettings) | {"name", "policy", "model", "args"}
_NAME = re.compile(r"\w[\w.+ -]{0,79}")


@dataclass(frozen=True)
class StudyFile:
    """`sources` holds the data, members and documents that it names. `jobs` are by their folders' names."""

    sources: Mapping[str, Any]
    bars: BarSettings
    jobs: Mapping[str, BacktestJob]


def read_study(path: Path, content: Mapping[str, Any]) -> StudyFile:
    """Top-level keys are defaults, and each [[run]] table is a run. Paths start from the file's folder."""
    top, place = dict(content), str(path)
    tables = top.pop("run", [{}])
    try:
        if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
            raise InputError("run is not a list of tables. Start each with [[run]].")
        top = _checked(top)
        sources = {name: _located(name, top[name], path.parent) for name in _SOURCES if name in top}
        bars, jobs = from_flags(BarSettings, top), dict[str, BacktestJob]()
        for number, table in enumerate(map(_checked, tables), start=1):
            place = f"{path}, run {number}" if "run" in content else place
            if shared := table.keys() & _SHARED:
                raise InputError(f"all runs share {min(shared)}. Put it above the first [[run]].")
            job = _job({**top, **table}, path.parent)
            name = table.get("name", job.settings.selector)
            if not (isinstance(name, str) and _NAME.fullmatch(name)) or name.startswith("study."):
                raise InputError(f"name is {name!r}, and it names a folder. Use letters, digits and dashes.")
            if name.casefold() in map(str.casefold, jobs):
                raise InputError(f'another run is called "{name}". Give each a name of its own.')
            jobs[name] = job
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    return StudyFile(sources, bars, jobs)


def _checked(table: Mapping[str, Any]) -> dict[str, Any]:
    named = {name.replace("-", "_"): value for name, value in table.items()}
    for unknown in sorted(named.keys() - _KEYS):
        raise unknown_name("setting", unknown, sorted(_KEYS))
    return named


def _located(name: str, value: Any, home: Path) -> Any:
    if isinstance(value, list) and name != "members":
        return [_located(name, item, home) for item in value]
    if not isinstance(value, str):
        raise InputError(f"{name} is {value!r}. Give a path in quotes.")
    return value if value.startswith(PREFIXES) else str(home / user_path(value))


def _job(settings: Mapping[str, Any], home: Path) -> BacktestJob:
    model = None
    if "model" in settings:
        model = from_flags(ModelSettings, {**settings, "name": settings["model"]})
    elif idle := settings.keys() & _OF_MODELS:
        raise InputError(f"{min(idle)} applies only to a model. Add one, or leave it out.")
    terms, backend = from_flags(BacktestSettings, settings), from_flags(BackendSettings, settings)
    return BacktestJob.of(settings.get("policy"), model, settings.get("args"), terms, backend, home)


def study(
    file: Path,
    content: Mapping[str, Any],
    out: Path,
    sources: Mapping[str, Any],
    *,
    cluster: str | None,
    accept_code_change: bool,
    progress: bool,
) -> BacktestStudy:
    """Every run is checked before the first starts. `sources` take the place of the file's."""
    read = read_study(file, content)
    sources = {"data": SIMULATED, "members": None, "documents": (), **read.sources, **sources}
    market = read_market(**sources, bars=read.bars)
    folders, plans, troubles = {name: RunFolder(out / name) for name in read.jobs}, {}, {}
    with driver_for(cluster, file.parent) as driver:
        for name, folder in folders.items():
            try:
                folder.check_usable()
                plans[name] = pinned(make_plan(read.jobs[name], market), folder, driver)
                if folder.manifest.exists():
                    resumed_manifest(plans[name], folder, accept_code_change)
            except InputError as error:
                raise InputError(f"{file}, run {name}: {error}") from error
        for number, (name, plan) in enumerate(plans.items(), start=1):
            log.info("Run %d of %d: %s", number, len(plans), name)
            others = [other for other in plans if other != name and plan.job.backend.max_cost is not None]
            driver.spent = sum(_spent_on(plans[other], folders[other]) for other in others)
            try:
                execute(
                    plan,
                    folders[name],
                    driver,
                    source=describe(sources["data"]),
                    progress=progress,
                    accept_code_change=accept_code_change,
                )
            except (Unfinished, BadAnswers) as error:
                troubles[name] = error
    if troubles:
        kind = InputError if all(isinstance(error, InputError) for error in troubles.values()) else RunStopped
        listed = "".join(f"In {name}: {error}\n" for name, error in troubles.items())
        raise kind(f"{listed}All else is done. Score any run in {out}, or repeat the command.")
    runs = {name: read_evidence(BacktestRun.open(folder.path)) for name, folder in folders.items()}
    result = score_study(file.stem, runs, report=out / "study.html", export_to=out)
    write_text(out / "study.json", json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n")
    return result


def _spent_on(plan: BacktestPlan, folder: RunFolder) -> float:
    if not folder.sample.exists():
        return 0.0
    usage = EpisodeLogs(BacktestRun.open(folder.path)).usage
    return cost(plan.job.backend, usage.input_tokens, usage.output_tokens)
