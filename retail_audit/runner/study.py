"""What every kind of study file shares: reading its TOML, and taking its runs through the lifecycle in turn."""

import json
import logging
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from retail_audit.artifacts.folder import RunFolder
from retail_audit.core.errors import AuditError, InputError, unknown_name
from retail_audit.core.files import FilePath, read_text, user_path, write_json
from retail_audit.core.json_nesting import DEEPEST_REPLY, TooDeep, shallow
from retail_audit.models.budget import cost
from retail_audit.panels.intraday.build import PREFIXES
from retail_audit.panels.intraday.panel import Panel
from retail_audit.runner.lifecycle import Execution, Work, bill_of, execute, resume, terms_of
from retail_audit.runner.task import models_of

log = logging.getLogger(__name__)

Keys = dict[str, Any]
MOST_RUNS = 10_000
RESULT_FILE = "study.json"
_NAME = re.compile(r"\w[\w.+ -]{0,79}")
_MOST_BYTES = 1 << 20


@contextmanager
def located_at(place: object) -> Iterator[None]:
    """Start the message of any bad input in the block with the place that it is in."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


@dataclass(frozen=True)
class StudyFile:
    """A study in TOML. Its top-level keys are defaults for each table in a list, such as [[grid]] or [[run]]."""

    path: Path
    content: Mapping[str, Any]

    @classmethod
    def of(cls, given: FilePath | Mapping[str, Any]) -> Self:
        """A file, or a dict of the same keys. A dict's paths start from the working folder."""
        if not isinstance(given, Mapping):
            return cls.read(user_path(given))
        try:
            return cls(Path("study"), shallow(_as_toml(given)))
        except (TooDeep, RecursionError):
            raise InputError(f"The study is nested over {DEEPEST_REPLY} levels deep, or holds itself.") from None

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(path, shallow(tomllib.loads(read_text(path, _MOST_BYTES))))
        except (TooDeep, RecursionError):
            raise InputError(f"{path} is nested over {DEEPEST_REPLY} levels deep. Fix the file.") from None
        except ValueError as error:
            raise InputError(f"{path} is not valid TOML: {error}. Fix the file.") from error

    def split(self, kind: str, known: Collection[str], shared: Collection[str]) -> tuple[Keys, list[tuple[str, Keys]]]:
        """The top-level keys, and each [[`kind`]] table with its place. `shared` keys may stand only at the top."""
        top = dict(self.content)
        tables, placed = top.pop(kind, [{}]), []
        tables = tables if isinstance(tables, list) else [tables]
        with located_at(self.path):
            if not tables or not all(isinstance(table, dict) for table in tables):
                raise InputError(f"{kind} is not a list of tables. Start each with [[{kind}]].")
            refuse_too_many(len(tables))
            top = _checked(top, known)
        for number, table in enumerate(tables, start=1):
            place = f"{self.path}, {kind} {number}" if kind in self.content else str(self.path)
            with located_at(place):
                table = _checked(table, known)
                if misplaced := table.keys() & shared:
                    raise InputError(f"{min(misplaced)} is shared by all runs. Move it above the first [[{kind}]].")
            placed.append((place, table))
        return top, placed

    def source(self, name: str, value: Any) -> Any:
        """The data that a key names. A path starts from the file's folder."""
        if isinstance(value, pd.DataFrame | Panel):
            return value
        if not isinstance(value, str):
            raise InputError(f"{name} is {value!r}. Give a path in quotes.")
        return value if value.startswith(PREFIXES) else str(self.path.parent / user_path(value))


def _as_toml(value: Any) -> Any:
    """A value in the types that a file would give. Functions and data stay as they are."""
    if isinstance(value, Mapping):
        if odd := [key for key in value if not isinstance(key, str)]:
            raise InputError(f"The study has the key {odd[0]!r}. Give keys as text.")
        return {key: _as_toml(item) for key, item in value.items()}
    if isinstance(value, range):
        refuse_too_many(len(value))
    if isinstance(value, list | tuple | range):
        return [_as_toml(item) for item in value]
    if isinstance(value, np.ndarray | np.generic | pd.Series | pd.Index):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def run_name(name: object, taken: Collection[str] = ()) -> str:
    """Check the name of a [[run]] table, which is also that of its folder."""
    if name is None:
        raise InputError('it has no name. Give it one, as in name = "first".')
    if not (isinstance(name, str) and _NAME.fullmatch(name)) or name.startswith("study."):
        raise InputError(f"name is {name!r}, and it names a folder. Use letters, digits and dashes.")
    refuse_taken(name, taken)
    return name


def refuse_taken(name: str, taken: Collection[str]) -> None:
    if name.casefold() in map(str.casefold, taken):
        raise InputError(f'another run is called "{name}". Give each a name of its own.')


def refuse_too_many(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"the study has more runs than the limit of {MOST_RUNS:,}. Split it into several.")


def _checked(table: Mapping[str, Any], known: Collection[str]) -> Keys:
    named = {name.replace("-", "_"): value for name, value in table.items()}
    if unknown := [name for name in named if name not in known]:
        raise unknown_name("key", unknown[0], sorted(known))
    return named


@dataclass(frozen=True)
class StudyRun:
    label: str
    work: Work[Any]
    folder: RunFolder


def execute_all(
    runs: Sequence[StudyRun], how: Execution, tolerated: tuple[type[AuditError], ...], spent_elsewhere: float = 0.0
) -> list[tuple[StudyRun, AuditError]]:
    """Run or resume each in turn, under one spending cap. Return those that ended in a `tolerated` error.

    A folder or a model that would refuse its run does so first, not after hours of other runs.
    """
    statuses = [run.folder.manifest.exists() and run.folder.read_manifest().get("status") for run in runs]
    how = replace(how, in_unfinished_study=any(status != "complete" for status in statuses))
    costs, troubles = [_check(run, how) for run in runs], []
    for number, run in enumerate(runs):
        log.info("Run %d of %d: %s", number + 1, len(runs), run.label)
        elsewhere = spent_elsewhere + sum(costs) - costs[number]
        try:
            costs[number] = execute(run.work, run.folder, how, elsewhere)
        except tolerated as error:
            log.warning("%s", error)
            troubles.append((run, error))
            costs[number] = _check(run, how)
    return troubles


def _check(run: StudyRun, how: Execution) -> float:
    """Refuse a run that could not go on, and return what it has cost so far."""
    progress = None
    if run.folder.manifest.exists():
        with run.folder.locked():
            _, progress = resume(run.work, run.folder, how) or (None, None)
    if not progress or progress.done < progress.total:
        for model in models_of(run.work.deciders):
            if not model.function:
                how.driver.check(model)
    return cost(terms_of(run.work.deciders), *bill_of(run.folder, run.work.deciders, progress).tokens)


def write_study(result: Mapping[str, Any], out: Path) -> None:
    write_json(out / RESULT_FILE, result)


@contextmanager
def stored_study(folder: Path) -> Iterator[Any]:
    """Yield what `write_study` wrote. A key that the block does not find there means that the file is damaged."""
    if not (path := folder / RESULT_FILE).is_file():
        raise InputError(f"{folder} has runs, but no {RESULT_FILE}. Repeat its study command, or give one of the runs.")
    try:
        yield json.loads(read_text(path))
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged. Repeat the study command, which writes it again.") from error


def holds_study(folder: Path) -> bool:
    """Whether a folder is a study's, finished or not."""
    if RunFolder(folder).manifest.exists():
        return False
    return (folder / RESULT_FILE).is_file() or any(folder.glob("runs/*/manifest.json"))
