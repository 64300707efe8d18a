"""`study`: a grid of models and conditions on one shared sample."""

import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.run.archive import read_identity
from retail_audit.audit.run.driving import Driver, weights_of
from retail_audit.audit.run.dry_run import Preview, preview, rehearse_template
from retail_audit.audit.run.generate import driver_for, execute, spent_on
from retail_audit.audit.run.identity import Identity
from retail_audit.audit.run.manifest import check_resume
from retail_audit.audit.run.plan import Plan, draw_sample, make_plan, pinned
from retail_audit.audit.run.tally import MostlyFailing
from retail_audit.audit.study.grid import Condition, label_conditions, read_study
from retail_audit.audit.study.report import study_page
from retail_audit.audit.study.score import Study, score_study
from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.files import user_path, write_text
from retail_audit.core.seeds import digest
from retail_audit.core.text import count, one_line
from retail_audit.models.registry import back_end_of, check_model
from retail_audit.panels.intraday.build import Data, build_panel, describe_data
from retail_audit.reports.write import write_page

log = logging.getLogger(__name__)

if TYPE_CHECKING:
    from retail_audit.audit.run.spreading import ClusterDriver


@dataclass(frozen=True, eq=False)
class Cell:
    """A condition, with a plan for each repeat. Its `key` names their folders, however the grid is extended."""

    key: str
    label: str
    condition: Condition
    plans: tuple[Plan, ...]

    def folders(self, out: Path) -> list[RunFolder]:
        return [RunFolder(out / "runs" / f"{self.key}-{repeat}") for repeat in range(len(self.plans))]


def plan_study(file: Path, data: Data | None) -> tuple[list[Cell], str]:
    """The cells, and the data's name. Conditions that come to the same run are one cell, with the most repeats."""
    read = read_study(file)
    data = read.data if data is None else data
    if data is None:
        raise InputError(f"{file} names no data. Pass --data, or add a data key.")
    drawn = draw_sample(build_panel(data, bars=read.bars), read.conditions[0].jobs[0].settings)
    distinct: dict[str, tuple[Condition, tuple[Plan, ...]]] = {}
    for label, condition in zip(label_conditions(read.conditions), read.conditions, strict=True):
        try:
            plans = tuple(make_plan(job, drawn) for job in condition.jobs)
            rehearse_template(plans[0])
            subject = condition.settings.get("policy") or condition.settings["model"]
            key = f"{condition.stem}-{digest([subject, _what_sets_it_apart(plans[0].identity)])[:8]}"
            first, known = distinct.get(key, (condition, plans))
            if known[0].backend.base_url != plans[0].backend.base_url:
                raise InputError("it is run on two servers, which a run cannot tell apart. Use two study folders.")
        except InputError as error:
            raise InputError(f"{file}, {one_line(label, 200)}: {error}") from error
        distinct[key] = first, max(known, plans, key=len)
    labels = label_conditions(tuple(condition for condition, _ in distinct.values()))
    cells = [Cell(key, label, *found) for (key, found), label in zip(distinct.items(), labels, strict=True)]
    for cell in cells:
        if cell.plans[1:] and (model := cell.plans[0].identity.model) and model.temperature == 0:
            log.warning("%s is greedy, so its repeats will hardly differ. Set a temperature.", cell.label)
    return cells, describe_data(data)


def _what_sets_it_apart(identity: Identity) -> dict[str, Any]:
    """Defaults are left out, so that a new setting moves no folder. So is the sample, so that a change is refused."""
    settings = {
        name: value
        for record in filter(None, (identity.settings, identity.model))
        for name, value in vars(record).items()
        if name not in ("stock_days", "seed", "after", "repeat") and value != getattr(type(record), name, None)
    }
    inputs = {"inputs": identity.inputs_hash} if identity.inputs_hash else {}
    return {**settings, **inputs, "code": identity.code_hash, "args": identity.args}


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
        if model and back_end_of(model.name).paid:
            alike = [plan for plan in priced if plan.identity.name == model.name]
            spent += max(spent_on(plan, place) for plan in alike[:1] or priced)
    return spent
