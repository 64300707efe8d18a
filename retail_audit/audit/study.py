"""`study`: a grid of models and conditions on one shared sample."""

import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.driving import Driver, weights_of
from retail_audit.audit.generation import execute, spent_on
from retail_audit.audit.manifest import check_resume
from retail_audit.audit.planning import Plan, draw_sample, make_plan, pinned
from retail_audit.audit.preview import Preview, preview
from retail_audit.audit.results import Study
from retail_audit.audit.study_file import Condition, label_conditions, read_study
from retail_audit.audit.study_scores import score_study
from retail_audit.audit.study_view import study_page
from retail_audit.audit.tally import MostlyFailing
from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.files import user_path, write_text
from retail_audit.core.text import count, one_line
from retail_audit.panels.sources import Data, build_panel, describe_data
from retail_audit.reports.writing import write_page

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Cell:
    label: str
    condition: Condition
    plans: tuple[Plan, ...]

    def folders(self, out: Path) -> list[RunFolder]:
        return [RunFolder(out / "runs" / f"{self.condition.key}-{repeat}") for repeat in range(len(self.plans))]


def study(
    file: str | os.PathLike[str], out: str | os.PathLike[str], *, data: Data | None = None, progress: bool = False
) -> Study:
    """Run or resume every condition in a study file, and compare them.

    `out` gets a folder for each run, and study.html, study.json and the figures and tables as files.

    Args:
        file: The study, in TOML.
        out: Its folder.
        data: Takes the place of the file's `data`.
        progress: Show each run's rate and time left on standard error.

    Raises:
        RunStopped: As for `generate`. If a condition's replies could not be read, only after the rest are done.
    """
    folder = user_path(out)
    cells, source = _plan(user_path(file), data)
    runs = [(cell.label, *pair) for cell in cells for pair in zip(cell.plans, cell.folders(folder), strict=True)]
    runs = [(label, _checked(plan, place), place) for label, plan, place in runs]
    models = list(dict.fromkeys(weights_of(plan) for _, plan, _ in runs))
    runs.sort(key=lambda run: models.index(weights_of(run[1])))
    costs = [spent_on(plan, place) for _, plan, place in runs]
    abandoned = []
    with Driver() as driver:
        for number, (label, plan, place) in enumerate(runs):
            repeat = plan.identity.settings.repeat
            log.info("Run %d of %d: %s%s", number + 1, len(runs), label, f", repeat {repeat + 1}" if repeat else "")
            driver.spent = sum(costs)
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
        raise RunStopped(
            f"{count(len(abandoned), 'run')} stopped early because nearly every reply failed: {', '.join(abandoned)}. "
            f"The rest are in {folder / 'study.html'}. Change those conditions, or set allow_failures = true."
        )
    return result


def dry_run_study(file: str | os.PathLike[str], *, data: Data | None = None) -> Preview:
    """What the whole study would take from the start."""
    cells, _ = _plan(user_path(file), data)
    log.info("%s:\n%s", count(len(cells), "condition"), "\n".join(f"  {one_line(cell.label, 200)}" for cell in cells))
    return preview([plan for cell in cells for plan in cell.plans])


def _plan(file: Path, data: Data | None) -> tuple[list[_Cell], str]:
    """Every run, checked before any starts."""
    read = read_study(file)
    data = read.data if data is None else data
    if data is None:
        raise InputError(f"{file} names no data. Pass --data, or add a data key.")
    drawn = draw_sample(build_panel(data, bars=read.bars), read.conditions[0].jobs[0].settings)
    cells = []
    for label, condition in zip(label_conditions(read.conditions), read.conditions, strict=True):
        try:
            cells.append(_Cell(label, condition, tuple(make_plan(job, drawn) for job in condition.jobs)))
        except InputError as error:
            raise InputError(f"{file}, {one_line(label, 200)}: {error}") from error
        if len(condition.jobs) > 1 and (model := cells[-1].plans[0].identity.model) and model.temperature == 0:
            log.warning("%s is greedy, so its repeats will hardly differ. Set a temperature.", label)
    return cells, describe_data(data)


def _checked(plan: Plan, folder: RunFolder) -> Plan:
    """The plan, pinned. A folder that would refuse it does so now, not after hours of other runs."""
    folder.check_usable()
    plan = pinned(plan, folder)
    if folder.manifest.exists():
        with folder.locked():
            check_resume(plan, folder, accept_code_change=False)
    return plan
