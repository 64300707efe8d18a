"""`study`: a grid of models and conditions on one shared sample."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.dry_run import preview_of, rehearse_template
from retail_audit.audit.run.generate import IntradayProgress, IntradayWork
from retail_audit.audit.run.identity import FORMAT, Identity
from retail_audit.audit.run.plan import Plan, draw_sample, make_plan, pinned
from retail_audit.audit.study.grid import Condition, read_grid
from retail_audit.audit.study.names import label_conditions
from retail_audit.audit.study.score import Study, score_study
from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.model import Usage
from retail_audit.core.seeds import digest
from retail_audit.core.settings.fields import changed_fields
from retail_audit.core.text import count, one_line
from retail_audit.models.budget import Tokens, cost
from retail_audit.models.registry import back_end_of
from retail_audit.panels.intraday.build import Data, build_panel, describe_data
from retail_audit.reports.result import publish
from retail_audit.runner.dry_run import Preview
from retail_audit.runner.lifecycle import Execution, MostlyFailing
from retail_audit.runner.spending import Bill
from retail_audit.runner.study import StudyFile, StudyRun, execute_all, located_at, write_study
from retail_audit.runner.task import models_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Cell:
    """A condition, with a plan for each repeat. Its `key` names their folders, however the grid is extended."""

    key: str
    label: str
    condition: Condition
    plans: tuple[Plan, ...]

    def folders(self, out: Path) -> list[RunFolder]:
        return [RunFolder(out / "runs" / f"{self.key}-{repeat}") for repeat in range(len(self.plans))]


def plan_study(file: StudyFile, data: Data | None) -> tuple[list[Cell], str, bool]:
    """The cells, the data's name and the `sampled` key.

    Conditions that come to the same run are one cell, with the most repeats.
    """
    read = read_grid(file)
    data = read.data if data is None else data
    if data is None:
        raise InputError(f"{file.path} names no data. Pass --data, or add a data key.")
    drawn = draw_sample(build_panel(data, bars=read.bars), read.conditions[0].jobs[0].settings)
    distinct: dict[str, tuple[Condition, tuple[Plan, ...]]] = {}
    for label, condition in zip(_labels(read.conditions), read.conditions, strict=True):
        with located_at(f"{file.path}, {one_line(label, 200)}"):
            plans = tuple(make_plan(job, drawn) for job in condition.jobs)
            rehearse_template(plans[0])
            key = f"{condition.stem}-{digest([condition.subject, _what_sets_it_apart(plans[0].identity)])[:8]}"
            first, known = distinct.get(key, (condition, plans))
            if known[0].job.backend.base_url != plans[0].job.backend.base_url:
                raise InputError("it is run on two servers, which a run cannot tell apart. Use two study folders.")
        if None not in (first.name, condition.name) and first.name != condition.name:
            log.warning('"%s" comes to the same run as "%s", so it is left out.', condition.name, first.name)
        distinct[key] = replace(first, name=first.name or condition.name), max(known, plans, key=len)
    labels = _labels([condition for condition, _ in distinct.values()])
    cells = [Cell(key, label, *found) for (key, found), label in zip(distinct.items(), labels, strict=True)]
    for cell in cells:
        if cell.plans[1:] and (model := cell.plans[0].identity.model) and model.temperature == 0:
            log.warning("%s is greedy, so its repeats will hardly differ. Set a temperature.", cell.label)
    return cells, describe_data(data), read.sampled


def _labels(conditions: Sequence[Condition]) -> list[str]:
    return label_conditions([one.settings for one in conditions], [one.name for one in conditions])


def _what_sets_it_apart(identity: Identity) -> dict[str, Any]:
    """What names a condition's folders.

    Defaults are left out, so that a new setting moves no folder. So is the sample, so that a change is refused.
    """
    changed = {n: getattr(one, n) for one in (identity.settings, identity.model) if one for n in changed_fields(one)}
    settings = {name: value for name, value in changed.items() if name not in ("stock_days", "seed", "after", "repeat")}
    inputs = {"inputs": identity.inputs_hash} if identity.inputs_hash else {}
    return {**settings, **inputs, "code": identity.code_hash, "args": identity.args}


def study(file: StudyFile, out: Path, how: Execution, *, data: Data | None = None) -> Study:
    """Run or resume every condition in a study file, and compare them."""
    cells, source, sampled = plan_study(file, data)
    runs = []
    for cell in cells:
        for repeat, (plan, folder) in enumerate(zip(cell.plans, cell.folders(out), strict=True)):
            folder.check_usable()
            label = f"{cell.label}, repeat {repeat + 1}" if repeat else cell.label
            work = IntradayWork(pinned(plan, folder, how.driver), source, name=label if cell.condition.name else "")
            runs.append(StudyRun(label, work, folder))
    weights = [_weights_of(run) for run in runs]
    runs.sort(key=lambda run: weights.index(_weights_of(run)))  # So that each model is loaded once.
    abandoned = execute_all(runs, how, (MostlyFailing,), _spent_on_others(out, cells))
    scored = [
        (cell.label, cell.condition.name, cell.condition.settings, [place.path for place in cell.folders(out)])
        for cell in cells
    ]
    result = score_study(scored, source, sampled)
    write_study(result.to_dict(), out)
    publish(result, out / "study.html", out / "exports")
    if abandoned:
        log.info("%s", result)
        names = ", ".join(run.folder.path.name for run, _ in abandoned)
        raise RunStopped(
            f"{count(len(abandoned), 'run')} stopped early because nearly every reply failed: {names}. "
            f"The rest are in {out / 'study.html'}. Change those conditions, or set allow_failures = true."
        )
    return result


def dry_run_study(file: StudyFile, *, data: Data | None = None) -> Preview:
    """What the whole study would take from the start."""
    cells, *_ = plan_study(file, data)
    log.info("%s:\n%s", count(len(cells), "condition"), "\n".join(f"  {one_line(cell.label, 200)}" for cell in cells))
    return preview_of([plan for cell in cells for plan in cell.plans])


def _weights_of(run: StudyRun) -> list[tuple[Any, ...]]:
    return [model.weights_key for model in models_of(run.work.deciders)]


def _spent_on_others(out: Path, cells: list[Cell]) -> float:
    """What conditions cost that have since left the file: at their model's prices, or else at the highest."""
    priced = [plan for cell in cells for plan in cell.plans if plan.job.backend.max_cost is not None]
    if not priced:
        return 0.0
    spent, current = 0.0, {folder for cell in cells for folder in cell.folders(out)}
    for folder in {RunFolder(path.parent) for path in out.glob("runs/*/manifest.json")} - current:
        model = FORMAT.read(folder)[1].model
        if folder.sample.exists():
            is_paid = model and back_end_of(model.name).paid
            usage = IntradayProgress(Run.open(folder.path)).usage if is_paid else Usage()
            tokens = Bill(folder.bill, Tokens(usage.input_tokens, usage.output_tokens)).tokens
            alike = [plan for plan in priced if model and plan.identity.name == model.name]
            spent += max(cost(plan.job.backend, *tokens) for plan in alike[:1] or priced)
    return spent
