"""From a study file's conditions to the runs that they call for."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.run.dry_run import rehearse_template
from retail_audit.audit.run.identity import Identity
from retail_audit.audit.run.plan import Plan, draw_sample, make_plan
from retail_audit.audit.study.grid import Condition, label_conditions, read_study
from retail_audit.core.errors import InputError
from retail_audit.core.seeds import digest
from retail_audit.core.text import one_line
from retail_audit.panels.intraday.build import Data, build_panel, describe_data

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
