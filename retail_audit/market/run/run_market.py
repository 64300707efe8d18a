"""`market`: run the experiment, or carry on where an earlier call stopped."""

import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.manifest import Manifest
from retail_audit.core.files import FilePath, MarketPath, user_path
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.market.run.archive import FORMAT, IN_TURN, SIDE_BY_SIDE, Experiment, MarketRun
from retail_audit.market.run.dry_run import preview_of
from retail_audit.market.run.rounds import MarketProgress, play_markets
from retail_audit.market.run.traders import Roster
from retail_audit.runner.driver import Driver, LocalDriver
from retail_audit.runner.lifecycle import RunTask, Work, execute, execution_for
from retail_audit.runner.task import Decider, Task

log = logging.getLogger(__name__)


def run_market(
    traders: Mapping[Any, int],
    out: FilePath,
    *,
    settings: MarketSettings | None = None,
    args: Mapping[str, Any] | None = None,
    backend: BackendSettings | None = None,
    accept_code_change: bool = False,
    progress: bool = False,
    cluster: str | None = None,
    redo_failed: bool = False,
) -> MarketPath:
    """Archive a call-auction experiment in the folder `out`, and return its path. Repeat the call to resume.

    Args:
        traders: How many there are of each kind: a rule's name, a model, an entry point, `file.py:name`,
            `module:name`, `cmd:COMMAND`, a URL, or a function or class. For a policy that answers long or flat,
            put `long-flat:` before its name, or give `LongFlat(policy)`.
        settings: The design, the number of markets, and how models are asked.
        args: Arguments for your own traders. They are archived, so give a key as "env:VARIABLE".
        backend: Where models run, how many traders are asked at once, and under what spending cap.
        out, cluster, accept_code_change, progress, redo_failed: As for `generate`. Each worker plays whole markets.

    Raises:
        InputError, RunStopped: As for `generate`.
    """
    with execution_for(cluster, accept_code_change, progress, redo_failed) as how:
        folder = RunFolder(user_path(out))
        execute(work_for(Roster.of(traders, settings, backend, args), folder, how.driver), folder, how)
    return MarketPath(folder.path)


def work_for(roster: Roster, folder: RunFolder, driver: Driver) -> "MarketWork":
    """The roster's run, with the weights and the wording of any that `folder` already holds."""
    folder.check_usable()
    roster = roster.pinned(FORMAT.archived(folder), driver)
    if roster.experiment.template_text is not None:
        preview_of(roster)  # It renders every stage, so a slip in the template costs no call.
    return MarketWork(roster, on_cluster=not isinstance(driver, LocalDriver))


@dataclass
class MarketWork(Work[MarketProgress]):
    """A pinned roster's run."""

    roster: Roster
    on_cluster: bool

    format = FORMAT

    @property
    def deciders(self) -> Sequence[Decider]:
        return self.roster.deciders

    def manifest_fields(self, stored: Manifest | None) -> Manifest:
        experiment, version = self.roster.experiment, stored["market_version"] if stored else IN_TURN
        is_finished = (
            stored and stored["status"] == "complete" and stored["settings"]["markets"] == experiment.settings.markets
        )
        may_be_mixed = (self.on_cluster and not is_finished) or (stored and "redone" in stored)
        if may_be_mixed or experiment.template_text is not None:
            version = SIDE_BY_SIDE
        return {"market_version": version, **experiment.to_manifest()}

    def changes_from(self, archived: Experiment, stored: Manifest) -> list[str]:
        return self.roster.experiment.changes_from(archived)

    def edits_since(self, archived: Experiment, stored: Manifest) -> dict[str, Manifest]:
        now = {kind.name: kind.code_hash for kind in self.roster.experiment.traders}
        edited = [kind for kind in archived.traders if now.get(kind.name, kind.code_hash) != kind.code_hash]
        return {kind.name: {"trader": kind.name, "earlier_code_hash": kind.code_hash} for kind in edited}

    def progress(self, folder: RunFolder, manifest: Manifest) -> MarketProgress:
        return MarketProgress(MarketRun(folder, manifest, self.roster.experiment))

    def place(self, record: Mapping[str, Any]) -> tuple[int, Hashable]:
        """A round's turns are one moment, and its close is the next."""
        return record["market"], (record["stage"], record["round"], "trader" in record)

    def decide(self, progress: MarketProgress, run: RunTask) -> None:
        if self.on_cluster and len(progress) == 1:
            log.warning("A worker plays a whole market, so this one market will use one worker.")
        run(Task(self.deciders, partial(play_markets, self.roster.experiment), episode_key="market"), progress, None)
