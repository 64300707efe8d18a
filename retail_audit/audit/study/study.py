"""`study`: a grid of models and conditions on one shared sample."""

import json
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.run.archive import read_identity
from retail_audit.audit.run.driving import Driver, weights_of
from retail_audit.audit.run.dry_run import Preview, preview
from retail_audit.audit.run.generate import driver_for, execute, spent_on
from retail_audit.audit.run.manifest import check_resume
from retail_audit.audit.run.plan import Plan, pinned
from retail_audit.audit.run.tally import MostlyFailing
from retail_audit.audit.score.results import Study
from retail_audit.audit.study.report import study_page
from retail_audit.audit.study.score import score_study
from retail_audit.audit.study.study_plan import plan_study
from retail_audit.core.errors import RunStopped
from retail_audit.core.files import user_path, write_text
from retail_audit.core.text import count, one_line
from retail_audit.models.registry import check_model, is_hosted
from retail_audit.panels.intraday.build import Data
from retail_audit.reports.write import write_page

if TYPE_CHECKING:
    from retail_audit.audit.run.spreading import ClusterDriver

log = logging.getLogger(__name__)


def study(
    file: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    data: Data | None = None,
    cluster: str | None = None,
    accept_code_change: bool = False,
    progress: bool = False,
) -> Study:
    """Run or resume every condition in a study file, and compare them.

    `out` gets a folder for each run, and study.html, study.json and the figures and tables as files.

    Args:
        file: The study, in TOML.
        out: Its folder.
        data: Takes the place of the file's `data`.
        cluster: As for `generate`. Its workers do each run in turn.
        accept_code_change: As for `generate`.
        progress: Show each run's rate and time left on standard error.

    Raises:
        RunStopped: As for `generate`. If a condition's replies could not be read, only after the rest are done.
    """
    folder, remote = user_path(out), driver_for(cluster)
    cells, source = plan_study(user_path(file), data)
    runs = [(cell.label, *pair) for cell in cells for pair in zip(cell.plans, cell.folders(folder), strict=True)]
    with remote or Driver() as driver:
        runs = [(label, _checked(plan, place, remote, accept_code_change), place) for label, plan, place in runs]
        models = list(dict.fromkeys(weights_of(plan) for _, plan, _ in runs))
        runs.sort(key=lambda run: models.index(weights_of(run[1])))
        costs = [spent_on(plan, place) for _, plan, place in runs]
        earlier, abandoned = _spent_on_others(folder, runs), []
        for number, (label, plan, place) in enumerate(runs):
            repeat = plan.identity.settings.repeat
            log.info("Run %d of %d: %s%s", number + 1, len(runs), label, f", repeat {repeat + 1}" if repeat else "")
            driver.spent = earlier + sum(costs)
            try:
                execute(plan, place, driver, source=source, progress=progress)
            except MostlyFailing as error:
                log.warning("%s", error)
                abandoned.append(place.path.name)
            costs[number] = spent_on(plan, place)
    scored = [(cell.label, cell.condition.settings, [place.path for place in cell.folders(folder)]) for cell in cells]
    result = score_study(scored, source)
    write_text(folder / "study.json", json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n")
    write_page(study_page(result), folder / "study.html", folder / "exports")
    if abandoned:
        log.info("%s", result)
        raise RunStopped(
            f"{count(len(abandoned), 'run')} stopped early because nearly every reply failed: {', '.join(abandoned)}. "
            f"The rest are in {folder / 'study.html'}. Change those conditions, or set allow_failures = true."
        )
    return result


def dry_run_study(file: str | os.PathLike[str], *, data: Data | None = None) -> Preview:
    """What the whole study would take from the start."""
    cells, _ = plan_study(user_path(file), data)
    log.info("%s:\n%s", count(len(cells), "condition"), "\n".join(f"  {one_line(cell.label, 200)}" for cell in cells))
    return preview([plan for cell in cells for plan in cell.plans])


def _checked(plan: Plan, folder: RunFolder, remote: "ClusterDriver | None", accept_code_change: bool) -> Plan:
    """The plan, pinned. A folder or a model that would refuse it does so now, not after hours of other runs."""
    folder.check_usable()
    plan = remote.accept(plan, folder) if remote else pinned(plan, folder)
    if folder.manifest.exists():
        with folder.locked():
            check_resume(plan, folder, accept_code_change)
    finished = folder.manifest.exists() and folder.read_manifest()["status"] == "complete"
    if plan.identity.model and not (finished or plan.function):
        (remote.check_model if remote else check_model)(plan.identity.model, plan.backend)
    return plan


def _spent_on_others(folder: Path, runs: list[tuple[str, Plan, RunFolder]]) -> float:
    """What conditions cost that have since left the file: at their model's prices, or else at the highest."""
    priced = [plan for _, plan, _ in runs if plan.backend.max_cost is not None]
    spent = 0.0
    for path in set(folder.glob("runs/*/manifest.json")) - {place.manifest for _, _, place in runs} if priced else ():
        model = read_identity(place := RunFolder(path.parent))[1].model
        if model and is_hosted(model.name):
            alike = [plan for plan in priced if plan.identity.name == model.name]
            spent += max(spent_on(plan, place) for plan in alike[:1] or priced)
    return spent
