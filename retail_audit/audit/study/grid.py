"""Reads a study file into its conditions."""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import product
from pathlib import Path
from typing import Any

from retail_audit.audit.run.plan import Job
from retail_audit.audit.study.names import filled, grid_names
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.fields import changed_fields, field_names, from_flags
from retail_audit.core.settings.intraday import RunSettings, ScoreSettings
from retail_audit.core.settings.model import GATEWAY_SETTINGS, POLICY_PACING, BackendSettings, ModelSettings
from retail_audit.core.text import one_line
from retail_audit.models.registry import FUNCTION, back_end_of, honours, is_function
from retail_audit.panels.intraday.build import Data
from retail_audit.policies.catalogue import INTRADAY_RULES, is_agent
from retail_audit.policies.registry import is_outside, pacing_of, policy_name, public_name
from retail_audit.runner.model_session import PASSED_FUNCTION, given_model
from retail_audit.runner.study import StudyFile, located_at, refuse_too_many

log = logging.getLogger(__name__)

_SHARED = {"data", "stock_days", "seed", "after", "max_cost", "sampled"} | field_names(BarSettings)
_FOR_MODELS = (field_names(ModelSettings) | field_names(BackendSettings)) - {"name"}
_KEYS = (
    _SHARED
    | _FOR_MODELS
    | (field_names(RunSettings) - {"repeat", "until_clear"})
    | {"model", "policy", "args", "repeats", "name"}
)
_OPTIONAL = {field.name for record in (ModelSettings, RunSettings) for field in fields(record) if field.default is None}
# Settings that mean nothing under some values of another, which a product may pair them with.
_IDLE_WHEN = {"chart_minutes": ("input", (None, "text")), "consistency": ("memory", (None,))}


@dataclass(frozen=True)
class Condition:
    """One cell of the grid. `stem` and its policy or model, the `subject`, name its folders. `name` is the file's."""

    stem: str
    subject: str
    settings: Mapping[str, Any]
    jobs: tuple[Job, ...]
    name: str | None = None


@dataclass(frozen=True)
class Grid:
    data: Data | None
    bars: BarSettings
    conditions: tuple[Condition, ...]
    sampled: bool


def read_grid(file: StudyFile) -> Grid:
    """Read a study's conditions. Each [[grid]] table is the product of its lists, on top of the top-level keys."""
    top, tables = file.split("grid", _KEYS, _SHARED)
    with located_at(file.path):
        if listed := [name for name in _SHARED if isinstance(top.get(name), list)]:
            raise InputError(
                f"{listed[0]} is a list, but all runs share it. Give one value; for other seeds, set repeats."
            )
        bars, sampled = from_flags(BarSettings, top), ScoreSettings(sampled=top.get("sampled", False)).sampled
        given = top.pop("data", None)
        data = None if isinstance(given, str | None) and not given else file.source("data", given)
        if "name" in top and "grid" in file.content:
            raise InputError("name is for the conditions of one grid. Move it below a [[grid]], or leave it out.")
    conditions: list[Condition] = []
    functions: dict[str, list[Any]] = {}
    runs = 0
    for place, grid in tables:
        with located_at(place):
            for cell, name in _cells(top, grid):
                refuse_too_many(runs := runs + _repeats(cell))
                condition = _condition(cell, file.path.parent, functions)
                if name is not None:
                    condition = replace(condition, name=filled(name, condition.settings, condition.jobs[0].settings))
                conditions.append(condition)
    if "temperature" in top:
        untempered = {one.settings.get("model") for one in conditions if "temperature" not in one.settings}
        for name in sorted(name for name in untempered if name and not _takes_a_default_temperature(name)):
            log.warning(
                "The temperature at the top does not apply to %s. To send it one, set it in its [[grid]].", name
            )
    return Grid(data, bars, tuple(conditions), sampled)


def _cells(top: Mapping[str, Any], grid: Mapping[str, Any]) -> Iterator[tuple[dict[str, Any], Any]]:
    """Each condition's keys, and any name for it."""
    if empty := [name for table in (top, grid) for name, value in table.items() if value == []]:
        raise InputError(f"{empty[0]} is an empty list. Give a value, or leave it out.")
    inherited = {n: v for n, v in top.items() if not (n in ("model", "policy") and grid.keys() & {"model", "policy"})}
    # A published agent and its model go together, so each half that a grid leaves out comes from the top.
    lends_model = "model" in top and "model" not in grid and _has_agent(grid)
    if lends_model:
        inherited["model"] = top["model"]
    if "policy" not in grid and _has_agent(top):
        inherited["policy"] = top["policy"]
    axes = {name: value if isinstance(value, list) else [value] for name, value in {**inherited, **grid}.items()}
    axes.pop("name", None)
    refuse_too_many(math.prod(map(len, axes.values())))
    names = grid_names(grid.get("name", top.get("name")), axes)
    for values, given in zip(product(*axes.values()), names, strict=False):
        cell = {n: v for n, v in zip(axes, values, strict=True) if not (n in _OPTIONAL and v in ("off", None))}
        for name in ("model", "policy", "template", "latent"):
            if not (isinstance(cell.get(name, ""), str) or (name in ("model", "policy") and _is_code(cell[name]))):
                raise InputError(f"{name} is {one_line(repr(cell[name]))}. Give text, or a list of texts.")
        if lends_model and not is_agent(cell["policy"]):
            del cell["model"]
        # A default passes over a policy or back end that has no use for it. A grid's own key must apply.
        idle = {name for name in cell if not _has_use_for(cell, name)}
        if "model" not in cell and (misplaced := idle & grid.keys() - {"args", *POLICY_PACING}):
            raise InputError(f"{min(misplaced)} applies only to a model. Leave it out.")
        insisted = grid.keys() - {name for name, (other, _) in _IDLE_WHEN.items() if axes.get(other, [])[1:]}
        yield {name: value for name, value in cell.items() if name in insisted or name not in idle}, given


def _is_code(value: object) -> bool:
    """Whether it is a function, a class or an object that decides, as a dict may hold in place of a name."""
    return callable(value) or hasattr(value, "decide") or hasattr(value, "decide_batch")


def _has_agent(table: Mapping[str, Any]) -> bool:
    policies = table.get("policy")
    return any(map(is_agent, policies if isinstance(policies, list) else [policies]))


def _has_use_for(cell: Mapping[str, Any], key: str) -> bool:
    if key in ("memory", "state") and is_agent(cell.get("policy")):
        return False
    if key == "args" and not is_agent(cell.get("policy")):
        return is_function(_model_name(cell)) if "model" in cell else cell.get("policy") not in INTRADAY_RULES
    if key not in _FOR_MODELS:
        return True
    if key in _IDLE_WHEN and cell.get(_IDLE_WHEN[key][0]) in _IDLE_WHEN[key][1]:
        return False
    if key == "latent":  # A model that cannot take it must refuse, and not run the plain prompt in its place.
        return "model" in cell
    if "model" not in cell:
        if key in GATEWAY_SETTINGS and "gateway" in cell and cell.get("policy") not in INTRADAY_RULES:
            return True
        return isinstance(cell.get("policy"), str) and key in pacing_of(cell["policy"])
    if key == "max_cost" and "embedding_price" in cell:
        return True
    if key == "temperature":
        return _takes_a_default_temperature(_model_name(cell))
    # Python code may not be safe in threads, so only its own grid sets its pace.
    return honours(_model_name(cell), key) and not (key in POLICY_PACING and is_function(_model_name(cell)))


def _model_name(cell: Mapping[str, Any]) -> str:
    return cell["model"] if isinstance(cell["model"], str) else PASSED_FUNCTION


def _takes_a_default_temperature(model: str) -> bool:
    """Most of Anthropic's models refuse a temperature, so one is sent only where a grid asks for it."""
    return back_end_of(model).default_temperature is not None


def _repeats(cell: Mapping[str, Any]) -> int:
    repeats = cell.get("repeats", 1)
    if type(repeats) is not int or repeats < 1:
        raise InputError(f"repeats is {repeats!r}. Give a whole number, 1 or more.")
    return repeats


def _condition(cell: Mapping[str, Any], folder: Path, functions: dict[str, list[Any]]) -> Condition:
    """`functions` gathers those that were passed from Python, by name, so that two of one name are told apart."""
    model = from_flags(ModelSettings, {**cell, "name": _model_name(cell)}) if "model" in cell else None
    job = Job(
        policy=cell.get("policy"),
        model=model,
        code=given_model(cell["model"])[1] if model else None,
        args=cell.get("args"),
        home=folder,
        settings=from_flags(RunSettings, cell),
        backend=from_flags(BackendSettings, cell),
    )
    kind = "model" if model else "policy"
    if _is_code(cell[kind]):
        subject = (f"{FUNCTION}:" if model else "") + policy_name(cell[kind])
        if cell[kind] not in (namesakes := functions.setdefault(subject, [])):
            namesakes.append(cell[kind])
        place = namesakes.index(cell[kind])
        settings: dict[str, Any] = {kind: f"{subject} ({place + 1})" if place else subject}
    else:
        subject = model.name if model else public_name(job.policy)
        settings = {kind: subject}
    if job.agent:
        settings["policy"] = job.policy
    for record in (job.settings, *([model] if model else [])):
        settings |= {n: getattr(record, n) for n in changed_fields(record) if n != "name" and n not in _SHARED}
    if job.args:
        settings["args"] = job.args
    name = re.sub(r"[^\w.]+", "-", re.split(r"[/\\]", subject.rstrip("/") if is_outside(subject) else subject)[-1])
    name = name.strip(".-")[-40:]
    # Files are named relative to the study file.
    for setting in ("template", "latent"):
        if job.model and (path := getattr(job.model, setting)) is not None:
            job = replace(job, model=replace(job.model, **{setting: folder / user_path(path)}))  # type: ignore[arg-type]
    jobs = tuple(replace(job, settings=replace(job.settings, repeat=repeat)) for repeat in range(_repeats(cell)))
    return Condition(name, job.policy if job.agent else subject, settings, jobs)
