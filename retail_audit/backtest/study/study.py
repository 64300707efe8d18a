"""`study`, for backtests: several runs on the same data, side by side."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.backtest.run.archive import Run
from retail_audit.backtest.run.journal import Ledger
from retail_audit.backtest.run.manifest import resumed_manifest
from retail_audit.backtest.run.plan import Plan, make_plan
from retail_audit.backtest.run.run_backtest import SIMULATED, driver_for, execute, pinned, read_market
from retail_audit.backtest.run.troubles import BadAnswers, Unfinished
from retail_audit.backtest.score.replaying import read_evidence
from retail_audit.backtest.score.results import BacktestStudy
from retail_audit.backtest.study.report import score_study
from retail_audit.backtest.study.study_file import read_study
from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.files import write_text
from retail_audit.models.budget import cost
from retail_audit.panels.daily.load import describe

log = logging.getLogger(__name__)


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
    runs = {name: read_evidence(Run.open(folder.path)) for name, folder in folders.items()}
    result = score_study(file.stem, runs, report=out / "study.html", export_to=out)
    write_text(out / "study.json", json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n")
    return result


def _spent_on(plan: Plan, folder: RunFolder) -> float:
    if not folder.sample.exists():
        return 0.0
    usage = Ledger(Run.open(folder.path)).usage
    return cost(plan.job.backend, usage.input_tokens, usage.output_tokens)
