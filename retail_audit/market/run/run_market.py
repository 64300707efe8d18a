"""`market`: run the experiment, or carry on where an earlier call stopped."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from threading import Event
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import Journal
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.settings.fields import given_record
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.text import count
from retail_audit.market.run.archive import MarketRun
from retail_audit.market.run.rounds import Progress, Stepper
from retail_audit.market.run.traders import Roster
from retail_audit.models.registry import package_versions
from retail_audit.runner.interrupts import Interrupts
from retail_audit.runner.progress import Meter

log = logging.getLogger(__name__)


def run_market(
    traders: Mapping[Any, int],
    out: str | os.PathLike[str],
    *,
    settings: MarketSettings | None = None,
    args: Mapping[str, Any] | None = None,
    backend: BackendSettings | None = None,
    accept_code_change: bool = False,
    progress: bool = False,
) -> Path:
    """Archive a call-auction experiment in the folder `out`, and return its path. Repeat the call to resume.

    Args:
        traders: How many there are of each kind: a rule's name, a model, an entry point, `file.py:name`,
            `module:name`, `cmd:COMMAND`, a URL, or a function or class.
        out: A new folder, or one that holds this same run.
        settings: The design, the number of markets, and how models are asked.
        args: Arguments for your own traders. They are archived, so give a key as "env:VARIABLE".
        backend: Where models run, how many traders are asked at once, and under what spending cap.
        accept_code_change: Resume although a trader's code was edited. The run records that.
        progress: Show the rate and the time left on standard error.

    Raises:
        InputError: The input is bad, or `out` holds another run or is being written to.
        RunStopped: A trader raised, a service or the disk failed, or the cap was reached. Nothing is lost.
    """
    folder = RunFolder(user_path(out))
    folder.check_usable()
    archived = MarketRun.open(folder.path).experiment if folder.manifest.exists() else None
    settings = given_record("settings", settings, MarketSettings)
    roster = Roster.of(traders, settings, given_record("backend", backend, BackendSettings), args, archived)
    with folder.locked():
        earlier = MarketRun.open(folder.path) if folder.manifest.exists() else None
        made = Progress(roster, earlier)
        manifest = _manifest(roster, earlier if made.turns else None, made, accept_code_change)
        if made.complete:
            log.info("%s is already complete.", folder.path)
            if manifest.get("status") != "complete":
                _record_status(folder, manifest, made)
        else:
            _play(roster, folder, manifest, made, progress)
    return folder.path


def _play(roster: Roster, folder: RunFolder, manifest: Mapping[str, Any], made: Progress, visible: bool) -> None:
    stopping = Event()
    with ExitStack() as stack:
        started = roster.start(stack, stopping, made.spent)  # A model that cannot load must not leave a run behind.
        if made.turns:
            log.info("Resuming after %s.", count(made.turns, "decision"))
        folder.write_manifest({**manifest, "status": "running"})
        try:
            meter = Meter(made.turns, made.total, visible)
            with Journal(folder.journal) as journal, meter, Interrupts() as interrupts:
                Stepper(roster, started, made, journal, meter, interrupts, stopping).finish()
        except BaseException as error:
            if made.turns:
                resume = "" if isinstance(error, InputError) else " Repeat the command to resume."
                error.add_note(f"{folder.path} holds {made.turns:,} of {made.total:,} decisions.{resume}")
            raise
        finally:
            stopping.set()
            _record_status(folder, manifest, made)
    if made.usage.input_tokens:
        tokens = f"{made.usage.input_tokens:,} input and {made.usage.output_tokens:,} output tokens"
        price = f", costing {made.spent:.4g}" if made.spent else ""
        log.info("The run's %s used %s%s.", count(made.usage.calls, "call"), tokens, price)


def _manifest(roster: Roster, earlier: MarketRun | None, made: Progress, accept_code_change: bool) -> dict[str, Any]:
    """That of a new run, or of the `earlier` one if this command may carry it on."""
    experiment = roster.experiment
    if earlier is None:
        packages = package_versions(None)
        for kind in experiment.traders:
            packages |= package_versions(kind.model)
        created = datetime.now(UTC).isoformat(timespec="seconds")
        return {**experiment.to_manifest(), "created": created, "code_changes": [], "packages": packages}
    path = earlier.folder.path
    pairs = zip(earlier.experiment.traders, experiment.traders, strict=True)
    edited = [before for before, now in pairs if before.code_hash != now.code_hash]
    if edited and made.complete:
        raise InputError(f"{path} is finished, and the code of {edited[0].name} has changed. Choose another --out.")
    if edited and not accept_code_change:
        raise InputError(
            f"{path} holds {count(made.turns, 'decision')}, and the code of {edited[0].name} has changed since. "
            "Choose another --out, or pass --accept-code-change if the edit would not have altered them."
        )
    if unchecked := _unchecked(roster):
        log.warning("%s already holds a run, and a change to %s would go unnoticed.", path, ", ".join(unchecked))
    noted = [
        {"trader": kind.name, "after_decisions": made.turns, "earlier_code_hash": kind.code_hash} for kind in edited
    ]
    return {**earlier.manifest, **experiment.to_manifest(), "code_changes": earlier.manifest["code_changes"] + noted}


def _unchecked(roster: Roster) -> Sequence[str]:
    remote = [f"the code of {one.name}" for one in roster.loaded if "arg" in one.uses and one.code_hash is None]
    return [*remote, *(name for one in roster.loaded if one.code for name in one.code.unchecked)]


def _record_status(folder: RunFolder, manifest: Mapping[str, Any], made: Progress) -> None:
    """The journal is the truth about progress, so a disk too full for this loses nothing."""
    with suppress(InputError):
        status = "complete" if made.complete else "stopped"
        folder.write_manifest({**manifest, "status": status, "usage": asdict(made.usage)})
