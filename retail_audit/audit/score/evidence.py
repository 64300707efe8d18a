"""What there is to score, read from a run, an imported log or a decisions table, with warnings about it."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.manifest import asking_warnings
from retail_audit.audit.log_import.archive import LONG_FLAT_ONLY, NOT_BLINDED, Imported
from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.journal import JournalGrid
from retail_audit.audit.run.name import name_in
from retail_audit.audit.run.sampling import MISFIT, NO_PROBABILITIES, UNDECLARED, with_chances
from retail_audit.audit.run.shards import Shard, rows_of
from retail_audit.audit.run.until_clear import Lookout
from retail_audit.audit.score.decisions_table import COLUMNS, read_decisions
from retail_audit.audit.score.wording import EpisodeWords
from retail_audit.controls import delay
from retail_audit.core.arrays import BPS, Bools, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.estimate import VerdictBasis
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.model import Usage
from retail_audit.core.policy import Decision, archived_answer
from retail_audit.core.settings.data import EpisodeSpan, TableSettings
from retail_audit.core.text import count, one_line
from retail_audit.panels.intraday.panel import closing_bars, returns_between
from retail_audit.panels.intraday.storage import is_saved_panel
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.portfolio.history import AccountFacts, AccountHistory
from retail_audit.tables.formats.header import NotATable
from retail_audit.tables.read import from_frame, is_table, notes_on, read_table, with_symbols

logger = logging.getLogger(__name__)

Source: TypeAlias = FilePath | pd.DataFrame


def run_warnings(run: Run, journal: JournalGrid, stopped_clear: bool) -> list[str]:
    warnings, logged, served_by = list(run.outline.warnings), int(journal.finished.sum()), journal.served_by
    if run.identity.settings.placebo:
        warnings.append(
            "This run is on the placebo market. Nothing predicts its prices, so any timing is hindsight or luck."
        )
    shard = Shard.of(run.manifest)
    scheduled = int(rows_of(shard, run.outline).sum()) * run.steps
    if shard:
        warnings.append(f"This is {shard}, and is scored alone. Join the shards with retail-audit merge.")
    if logged < scheduled and not stopped_clear:
        warnings.append(
            f"The {'shard' if shard else 'run'} is unfinished: it holds {logged:,} of {scheduled:,} decisions. "
            "Repeat its generate command to finish it."
        )
    for change in run.manifest.get("code_changes", ()):
        warnings.append(f"The policy's code was changed after {count(change['after_decisions'], 'decision')}.")
    warnings += asking_warnings(run.manifest)
    if len(served_by) > 1:
        warnings.append(f"The service answered as more than one model: {one_line(', '.join(sorted(served_by)), 200)}.")
    if journal.reasoned:
        warnings.append(f"The model was thinking in {count(journal.reasoned, 'call')}. The paper turns thinking off.")
    model = run.identity.model
    if model and not run.identity.policy and model.reply == "free" and journal.failures.total() > logged / 2:
        warnings.append("This model seldom ends with an ACTION line. Try --reply json, or, if local, --reply forced.")
    return warnings


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """Decisions, and what else their source holds.

    Attributes:
        name: The run's own name, or else the policy, the model or the table.
        decisions: Every stock-day with a logged step.
        logged: The steps that were answered, validly or not.
        failures: Failed decisions, by reason.
        warnings: What the reader should know about the source.
        decisions_of: Fetches some rows' decisions in full, memos included, by row and step.
        run: The archive; None for a table.
        closes: The price at minute 1, at each decision and where the last label ends; None for a table.
        failed_replies: The first reply of a model that failed for each reason.
        episodes: Each row's number in the run's sample; None for a table.
        usage: The run's model calls and tokens.
        served_by: The names under which a service answered.
        imported: The archive of an imported log.
        imported_by: Its episode, which a table exported from it keeps too.
        why_no_chances: Why the decisions have no `chances`, if they have none.
        planned_dates: The dates that a run made with --until-clear could have taken.
        stopped_clear: It took fewer, because its verdict was clear.
    """

    name: str
    decisions: Decisions
    logged: Bools
    failures: Mapping[str, int]
    warnings: tuple[str, ...]
    decisions_of: Callable[[Sequence[int]], dict[int, dict[int, Decision]]]
    run: Run | None = None
    closes: Floats | None = None
    failed_replies: Mapping[str, str] = field(default_factory=dict)
    episodes: Ints | None = None
    usage: Usage = field(default_factory=Usage)
    served_by: frozenset[str] = frozenset()
    imported: Imported | None = None
    imported_by: EpisodeSpan | None = None
    why_no_chances: str = NO_PROBABILITIES
    planned_dates: int | None = None
    stopped_clear: bool = False

    @property
    def given_name(self) -> str | None:
        return name_in(self.run.manifest) if self.run else None

    @property
    def policy(self) -> str:
        """Who decided, whatever the run is called."""
        return self.run.identity.name if self.run else self.name

    @property
    def words(self) -> EpisodeWords:
        return EpisodeWords(self.imported_by or "day", self.account is not None)

    @property
    def account(self) -> AccountHistory | None:
        return self.imported.account if self.imported else None

    @property
    def facts(self) -> AccountFacts | None:
        return self.imported.facts if self.imported else None

    @property
    def basis(self) -> VerdictBasis:
        return "portfolio" if self.facts and self.facts.decisive else "ex_ante"

    @property
    def missing(self) -> Bools:
        """Scheduled steps with no record. A log has none: its positions stand, and its weeks differ in length."""
        return np.zeros_like(self.logged) if self.imported_by else ~self.logged

    @property
    def unfinished(self) -> bool:
        if self.run is None or self.stopped_clear:
            return False
        return int(self.logged.sum()) < len(self.run.outline) * self.run.steps


def read_evidence(source: Source, written: TableSettings | None = None, sampled: bool = False) -> Evidence:
    """Read a run, an imported log or a table.

    `written` holds the flags for reading a table, if the command has any. `sampled` is the user's word that the
    actions were drawn with their recorded probabilities.
    """
    evidence = _read(source, written, sampled)
    if evidence.why_no_chances == MISFIT or (sampled and evidence.why_no_chances):
        warning = f"The actions are scored, and not their probabilities: {evidence.why_no_chances}."
        return replace(evidence, warnings=(*evidence.warnings, warning))
    return evidence


def _read(source: Source, written: TableSettings | None, sampled: bool) -> Evidence:
    columns = {**COLUMNS, "probability": ()} if sampled else COLUMNS
    if isinstance(source, pd.DataFrame):
        table, name = from_frame(source, columns, written), "a data frame"
    else:
        path = user_path(source)
        if _is_run(path):
            imported = Imported.open(path)
            return _from_imported(imported) if imported else _from_run(Run.open(path), sampled)
        if is_saved_panel(path) or path.name == "manifest.json":
            raise InputError(f"{path} holds no decisions. Give a run's folder, or a decisions table.")
        table, name = read_table(path, columns, written), path.name or str(path)
    if len(table.files) > 1:
        [table] = with_symbols([table])
    log = read_decisions(table)
    for note in notes_on([table]):
        logger.info("%s", note)
    decisions, why_no_chances = log.decisions, UNDECLARED
    if sampled or table.has("drawn_with"):
        decisions, why_no_chances = with_chances(decisions, log.probabilities(), None, declared=True)
    return Evidence(
        name=name,
        decisions=decisions,
        logged=log.source_rows >= 0,
        failures=log.failures(),
        warnings=(NOT_BLINDED, LONG_FLAT_ONLY, *log.warnings) if log.imported_by else log.warnings,
        decisions_of=log.in_full,
        imported_by=log.imported_by,
        why_no_chances=why_no_chances,
        planned_dates=log.planned_dates(),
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
    if run.account and delay.applies_to(run.account) and decisions.steps > 1:
        decisions = replace(decisions, late_returns_bps=delay.next_returns_bps(decisions.returns_bps))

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


def _from_run(run: Run, sampled: bool) -> Evidence:
    closes, late_bps = _read_prices(run)
    returns = returns_between(closes[:, 1:]).astype(float, copy=False)
    journal = JournalGrid(run, returns)
    episodes = np.flatnonzero(journal.finished)
    if not len(episodes):
        raise InputError(f"{run.folder.path} holds no decisions yet. Repeat its generate command.")
    logged = np.arange(run.steps) < journal.finished[:, None]
    returns *= BPS
    returns[~logged] = np.nan
    begun = slice(None) if len(episodes) == len(logged) else episodes  # A slice copies nothing.
    late = late_bps if run.outline.bar_minutes == 1 else None
    actions = Decisions(run.outline.dates, run.outline.symbols, journal.actions, returns, late_returns_bps=late)[begun]
    probabilities = None if journal.probabilities is None else journal.probabilities[begun]
    decisions, why_no_chances = with_chances(actions, probabilities, run.identity.model, sampled)
    stopped_clear = bool(run.planned_dates) and Lookout(run, journal).stopped_early
    return Evidence(
        name=name_in(run.manifest) or run.identity.name,
        decisions=decisions,
        logged=logged[begun],
        failures=dict(journal.failures.most_common()),
        warnings=tuple(run_warnings(run, journal, stopped_clear)),
        decisions_of=partial(_in_full, journal, episodes),
        run=run,
        closes=closes[begun],
        failed_replies=journal.failed_replies if run.identity.model else {},
        episodes=episodes,
        usage=journal.usage,
        served_by=frozenset(journal.served_by),
        why_no_chances=why_no_chances,
        planned_dates=run.planned_dates,
        stopped_clear=stopped_clear,
    )


def _read_prices(run: Run) -> list[Floats]:
    """The sample's `closes` and `late_returns_bps`, in one pass over its prices."""
    bars = closing_bars(run.outline, run.horizon)

    def keep(prices: Floats) -> Floats:
        late = [delay.late_returns_bps(prices, run.horizon, run.steps)] if run.outline.bar_minutes == 1 else []
        return np.hstack([prices[:, :1], prices[:, bars], *late])

    return np.hsplit(run.saved.map(keep), [run.steps + 2])


def _in_full(journal: JournalGrid, episodes: Ints, rows: Sequence[int]) -> dict[int, dict[int, Decision]]:
    found: dict[int, dict[int, Decision]] = {int(episodes[row]): {} for row in rows}
    for record in journal.records_of(found):
        found[record["episode"]][record["step"]] = archived_answer(record).decision
    return {row: found[int(episodes[row])] for row in rows}
