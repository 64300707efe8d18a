"""What there is to score, read from a run or from a decisions table."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.archive import Run
from retail_audit.audit.decisions_table import COLUMNS, read_decisions
from retail_audit.audit.episode import archived_answer
from retail_audit.audit.imported import NOT_BLINDED, Imported
from retail_audit.core.arrays import BPS, Bools, Ints
from retail_audit.core.bar_settings import TableSettings
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.policy import Decision
from retail_audit.core.text import count, one_line
from retail_audit.core.usage import Usage
from retail_audit.panels.formats.layout import NotATable
from retail_audit.panels.panel import Panel, labels, take
from retail_audit.panels.reading import from_frame, is_table, notes_on, read_table, with_symbols
from retail_audit.panels.storage import is_saved_panel
from retail_audit.scorers.decisions import Decisions

logger = logging.getLogger(__name__)

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """Decisions, and what else their source holds.

    Attributes:
        name: The policy, the model or the table.
        decisions: Every stock-day with a logged step.
        logged: The steps that were answered, validly or not.
        failures: Failed decisions, by reason.
        warnings: What the reader should know about the source.
        decisions_of: Fetches some rows' decisions in full, memos included, by row and step.
        run: The archive; None for a table.
        panel: The prices, row for row with `decisions`; None for a table.
        episodes: Each row's number in the run's sample; None for a table.
        usage: The run's model calls and tokens.
        served_by: The names under which a service answered.
        imported: The archive of an imported log.
        imported_by: Its episode, which a table exported from it keeps too.
    """

    name: str
    decisions: Decisions
    logged: Bools
    failures: Mapping[str, int]
    warnings: tuple[str, ...]
    decisions_of: Callable[[Sequence[int]], dict[int, dict[int, Decision]]]
    run: Run | None = None
    panel: Panel | None = None
    episodes: Ints | None = None
    usage: Usage = field(default_factory=Usage)
    served_by: frozenset[str] = frozenset()
    imported: Imported | None = None
    imported_by: str | None = None

    @property
    def episode(self) -> str:
        return self.imported_by or "day"

    @property
    def missing(self) -> Bools:
        """Scheduled steps with no record. A log has none: its positions stand, and its weeks differ in length."""
        return np.zeros_like(self.logged) if self.imported_by else ~self.logged

    @property
    def unfinished(self) -> bool:
        return self.run is not None and int(self.logged.sum()) < len(self.run.sample) * self.run.steps


def read_evidence(source: Source, written: TableSettings | None = None) -> Evidence:
    """`written` holds the flags for reading a table, if the command has any."""
    if isinstance(source, pd.DataFrame):
        table, name = from_frame(source, COLUMNS, written), "a data frame"
    else:
        path = user_path(source)
        if _is_run(path):
            imported = Imported.open(path)
            return _from_imported(imported) if imported else _from_run(Run.open(path))
        if is_saved_panel(path) or path.name == "manifest.json":
            raise InputError(f"{path} holds no decisions. Give a run's folder, or a decisions table.")
        table, name = read_table(path, COLUMNS, written), path.name or str(path)
    if len(table.files) > 1:
        [table] = with_symbols([table])
    log = read_decisions(table)
    for note in notes_on([table]):
        logger.info("%s", note)
    return Evidence(
        name=name,
        decisions=log.decisions,
        logged=log.source_rows >= 0,
        failures=log.failures(),
        warnings=(NOT_BLINDED,) * bool(log.imported_by) + log.warnings,
        decisions_of=log.in_full,
        imported_by=log.imported_by,
    )


def _is_run(path: Path) -> bool:
    """Whether a path is meant as a run. A folder is not, if it holds no part of one and begins with decisions."""
    if not path.is_dir():
        return not path.exists() and not set(str(path)) & set("*?[")
    folder = RunFolder(path)
    first = next(filter(is_table, sorted(path.glob("[!.~]*"))), None)
    if first is None or any(part.exists() for part in (folder.manifest, folder.journal, folder.sample)):
        return True
    try:
        return not read_table(first, COLUMNS).has("step")
    except InputError as error:
        return isinstance(error, NotATable)  # Otherwise, reading the whole folder will say what is wrong.


def _from_imported(run: Imported) -> Evidence:
    decisions, rows = run.laid_out()

    def in_full(chosen: Sequence[int]) -> dict[int, dict[int, Decision]]:
        steps = {one: np.flatnonzero(rows[one] >= 0).tolist() for one in chosen}
        return {one: {step + 1: run.decision(rows[one, step]) for step in steps[one]} for one in chosen}

    return Evidence(
        name=run.manifest["log"],
        decisions=decisions,
        logged=rows >= 0,
        failures=dict(Counter(run.table.failure.dropna()).most_common()),
        warnings=(NOT_BLINDED, *run.manifest["warnings"]),
        decisions_of=in_full,
        imported=run,
        imported_by=run.manifest["episode"],
    )


def _from_run(run: Run) -> Evidence:
    actions = np.full((len(run.sample), run.steps), np.nan)
    logged = np.zeros(actions.shape, dtype=bool)
    failures: Counter[str] = Counter()
    usage, served_by, reasoned = Usage(), set(), 0
    for record in run.records():
        for call in record.get("calls", ()):
            usage.add([call])
            served_by.add(call.get("served_by"))
            reasoned += "reasoning" in call
        cell = record["episode"], record["step"] - 1
        logged[cell] = True
        if record["action"] is None:
            failures[str(record.get("failure"))] += 1
        else:
            actions[cell] = record["action"]
    served_by.discard(None)
    begun = np.flatnonzero(logged.any(axis=1))
    if not len(begun):
        raise InputError(f"{run.folder.path} holds no decisions yet. Repeat its generate command.")
    panel = take(run.sample, begun)
    returns_bps = np.where(logged[begun], labels(panel, run.horizon) * BPS, np.nan)
    return Evidence(
        name=run.identity.name,
        decisions=Decisions(panel.dates, panel.symbols, actions[begun], returns_bps),
        logged=logged[begun],
        failures=dict(failures.most_common()),
        warnings=tuple(_run_warnings(run, logged, failures.total(), served_by, reasoned)),
        decisions_of=partial(_in_full, run, begun),
        run=run,
        panel=panel,
        episodes=begun,
        usage=usage,
        served_by=frozenset(served_by),
    )


def _in_full(run: Run, episodes: Ints, rows: Sequence[int]) -> dict[int, dict[int, Decision]]:
    found: dict[int, dict[int, Decision]] = {int(episodes[row]): {} for row in rows}
    for record in run.records():
        if record["episode"] in found:
            found[record["episode"]][record["step"]] = archived_answer(record).decision
    return {row: found[int(episodes[row])] for row in rows}


def _run_warnings(run: Run, logged: Bools, failed: int, served_by: set[Any], reasoned: int) -> list[str]:
    warnings = list(run.sample.warnings)
    if run.identity.settings.placebo:
        warnings.append("This run is on the placebo market, where any timing is mechanical or luck.")
    if not logged.all():
        warnings.append(
            f"The run is unfinished: it holds {logged.sum():,} of {logged.size:,} decisions. "
            "Repeat its generate command to finish it."
        )
    for change in run.manifest.get("code_changes", ()):
        warnings.append(f"The policy's code was changed after {count(change['after_decisions'], 'decision')}.")
    if len(served_by) > 1:
        warnings.append(f"The service answered as more than one model: {one_line(', '.join(sorted(served_by)), 200)}.")
    if reasoned:
        warnings.append(f"The model was thinking in {count(reasoned, 'call')}. The paper has thinking off.")
    model = run.identity.model
    if model and model.reply == "free" and failed > logged.sum() / 2:
        warnings.append("This model seldom ends with an ACTION line. Try --reply json, or with a local model forced.")
    return warnings
