"""`run_scorecard`: take agents through every part in turn, or carry on where an earlier call stopped."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from retail_audit.core.errors import AuditError, InputError
from retail_audit.core.files import FilePath, user_path, write_json, write_text
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.settings.scorecard import PART_NAMES, PartName, ScorecardSettings
from retail_audit.core.text import listed, one_line
from retail_audit.core.user_code import Unanswered
from retail_audit.reports.frames import Record
from retail_audit.reports.page import Page
from retail_audit.reports.result import Reported
from retail_audit.runner.lifecycle import Execution, MostlyFailing, Work, execute, execution_for, resume
from retail_audit.scorecard.cards import read_cards, write_card
from retail_audit.scorecard.entrants import Entry
from retail_audit.scorecard.parts import Planner, planners_of
from retail_audit.scorecard.report import scorecard_html, scorecard_page, scorecard_text, warnings_of
from retail_audit.scorecard.results import TITLES, ScorecardFields

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Scorecard(ScorecardFields, Reported):
    """Each agent's answers. `print(scorecard)` lays them out."""

    def __str__(self) -> str:
        return scorecard_text(self)

    def _gist(self) -> str:
        return " ".join(f"{card.name}: {card.headline}" for card in self.agents).rstrip(".")

    def _page(self) -> Page:
        return scorecard_page(self)

    def _records(self, rows: str | None) -> list[Record]:
        if rows is not None:
            return super()._records(rows)
        return [
            {"name": card.name, **{one.question: one.answer for one in card.answers}, **card.usage, "spend": card.spend}
            for card in self.agents
        ]


def run_scorecard(
    out: FilePath,
    *,
    policy: Any = None,
    model: Any = None,
    name: str | None = None,
    args: Mapping[str, Any] | None = None,
    data: Any = None,
    daily: Any = None,
    settings: ScorecardSettings | None = None,
    bars: BarSettings | None = None,
    backend: BackendSettings | None = None,
    cluster: str | None = None,
    accept_code_change: bool = False,
    progress: bool = False,
    redo_failed: bool = False,
) -> Scorecard:
    """Take an agent through the intraday audit, a backtest, the probes, the recall test and a market.

    The folder `out` gets the runs, their reports and viewers, scorecard.html and scorecard.json. Repeat the call to
    resume. Agents that earlier calls put in the same folder are shown side by side with this one.

        print(run_scorecard("runs/card", policy=lambda obs: int(obs.prices[-1] > obs.prices[-2])))

    Args:
        policy, model: As for `generate`, or a list of them.
        name: What to call the agent, in place of its policy's or its model's name.
        data: Intraday bars, as for `generate`. None is simulated.
        daily: Daily bars, as for `run_backtest`. None is simulated.
        settings: The size of each part, and which to leave out.
        bars: How to read the intraday bars, or the daily ones if only those are given.
        backend: Where the model runs, and one spending cap for all that this call runs.
        args, cluster, accept_code_change, progress, redo_failed: As for `generate`.

    Raises:
        InputError: The input is bad, or the agent can take no part at all.
        RunStopped: As for `generate`. The page then shows the parts that are finished.
    """
    home = user_path(out)
    if home.is_file() or (home / "manifest.json").exists():
        raise InputError(f"{home} is a file or a run. Choose a new folder for --out, or that of a scorecard.")
    read_cards(home)  # A damaged one is refused before any work is done.
    planners = planners_of(policy, model, name, args, data, daily, settings, bars, backend)
    entries = [Entry(one.agent, one.agent.folder(home)) for one in planners]
    with execution_for(cluster, accept_code_change, progress, redo_failed) as how:
        for planner, entry in zip(planners, entries, strict=True):
            others = sum(other.spend() for other in entries if other is not entry)
            stopped = run_parts(planner, entry, replace(how, in_unfinished_study=accept_code_change), others)
            write_card(entry, planner.prices)
            result = _publish(home)
            if stopped:
                stopped.add_note(f"What is finished is in {home / 'scorecard.html'}.")
                raise stopped
    return result


def run_parts(planner: Planner, entry: Entry, how: Execution, spent_on_others: float) -> AuditError | None:
    """Run or resume an agent's parts. Return the error that stopped one, if any did."""
    planned, errors, waiting = planner.plan_ahead(entry), list[AuditError](), list(PART_NAMES)
    while waiting:
        part = waiting.pop(0)
        if part in entry.left_out:
            if part in planner.skipped and _is_finished(planner, entry, part, how):
                del entry.left_out[part]
                entry.finished.append(part)
            continue
        log.info("\n%s of %s", TITLES[part], one_line(entry.agent.name))
        folder = entry.folder(part)
        try:  # Two parts depend on which of the others the agent could take.
            ready = planner.plan(part, entry) if part in ("probes", "market") else planned[part]
        except InputError as error:
            _leave_out(entry, part, error)
            continue
        folder.check_usable()
        work = ready.work(folder, how.driver)
        try:
            with folder.locked():
                resume(work, folder, how)  # Another run in its place says nothing about what the agent can take.
        except InputError:
            if part != "probes" or not _was_redone(entry):
                raise
            redone = f"It asked about decisions that have since been redone. To probe anew, move {folder.path} away."
            _leave_out(entry, part, InputError(redone))
            continue
        try:
            execute(work, folder, how, spent_on_others + entry.spend(but=part))
            entry.finished.append(part)
        except AuditError as error:
            errors.append(error)
            if not _cannot_take(entry, part, work, error):
                _note_stop(planner, entry, part, error, waiting)
                return error
            if part == "market" and _may_send_orders(planner, entry, work):
                entry.sends_orders = True
                waiting.append(part)
            else:
                _leave_out(entry, part, error)
    if errors and not entry.finished:
        raise errors[0]
    return None


def _is_finished(planner: Planner, entry: Entry, part: PartName, how: Execution) -> bool:
    """Whether an earlier command finished this very run, so that to skip it now need not lose its answer."""
    folder = entry.folder(part)
    with suppress(InputError):
        if entry.stored(part).get("status") == "complete":
            work = planner.plan(part, entry).work(folder, how.driver)
            with folder.locked():
                resumed = resume(work, folder, how)
            return resumed is not None and resumed[1].done == resumed[1].total
    return False


def _was_redone(entry: Entry) -> bool:
    """Whether --redo-failed has replaced decisions of the run that the probes read."""
    source = entry.stored("probes").get("source")
    return source in entry.finished and entry.folder(source).replaced(1).exists()


def _cannot_take(entry: Entry, part: PartName, work: Work[Any], error: AuditError) -> bool:
    """Whether an error shows that the agent does not suit a part. Any other stops the scorecard, to be resumed."""
    if isinstance(error, MostlyFailing):
        return True
    if not entry.agent.is_own_code or isinstance(error, Unanswered):
        return False
    # A probe shows the agent what it could never meet, such as a position that its own state knows nothing of.
    return isinstance(error, InputError) or part == "probes" or not _has_begun(entry, part, work)


def _may_send_orders(planner: Planner, entry: Entry, work: Work[Any]) -> bool:
    """Whether a policy that has just failed in the market was only guessed to answer long or flat."""
    is_unknown = not {"intraday", "backtest"} & set(entry.finished)
    return is_unknown and planner.guesses_long_or_flat(entry) and not _has_begun(entry, "market", work)


def _has_begun(entry: Entry, part: PartName, work: Work[Any]) -> bool:
    stored = entry.stored(part)
    return bool(stored and work.progress(entry.folder(part), stored).done)


def _note_stop(planner: Planner, entry: Entry, part: PartName, error: AuditError, waiting: list[PartName]) -> None:
    rest = [one for one in waiting if one not in entry.left_out]
    entry.unfinished = {part: str(error), **dict.fromkeys(rest, "It has not been reached.")}
    if rest and entry.agent.backend.gateway:
        later = listed([TITLES[one].lower() for one in rest])
        error.add_note(f"Any estimate of the cost above is for {TITLES[part].lower()} alone, and leaves out {later}.")
    if len(skip := [*planner.skipped, part]) < len(PART_NAMES):
        error.add_note(f"To go on without this part, pass --skip {','.join(skip)}.")


def _leave_out(entry: Entry, part: PartName, error: AuditError) -> None:
    entry.left_out[part] = str(error)
    log.warning("%s is left out. %s", TITLES[part], error)


def _publish(home: Path) -> Scorecard:
    cards = tuple(read_cards(home))
    result = Scorecard(agents=cards, warnings=tuple(warnings_of(cards)))
    write_json(home / "scorecard.json", result.to_dict())
    write_text(home / "scorecard.html", scorecard_html(result))
    return result
