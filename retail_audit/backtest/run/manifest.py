"""Writes a backtest's manifest, and holds a resumed run to it."""

import logging
from datetime import UTC, datetime
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.backtest.run.archive import CODE_CHANGED, FORMAT_VERSION, STUDY, BacktestIdentity, BacktestRun
from retail_audit.backtest.run.journal import EpisodeLogs
from retail_audit.backtest.run.plan import BacktestPlan
from retail_audit.core.errors import InputError
from retail_audit.core.text import count

log = logging.getLogger(__name__)


def new_manifest(plan: BacktestPlan, source: str, packages: dict[str, str]) -> dict[str, Any]:
    return {
        "study": STUDY,
        "backtest_version": FORMAT_VERSION,
        "status": "running",
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "data": source,
        "packages": packages,
        "code_changes": [],
        "token_prices": None,
        **plan.facts,
        **plan.identity.to_manifest(),
    }


def resumed_manifest(plan: BacktestPlan, folder: RunFolder, accept_code_change: bool) -> dict[str, Any] | None:
    """That of the run in the folder, which must be the plan's. None if it is another that never decided anything."""
    manifest, archived = BacktestIdentity.read(folder)
    loaded = [contender.loaded for contender in plan.job.contenders if contender.loaded]
    if unchecked := ", ".join(dict.fromkeys(name for policy in loaded for name in policy.unchecked)):
        log.warning("%s already holds a run, and a change to %s would go unnoticed.", folder.path, unchecked)
    if not (changes := plan.identity.changes_from(archived)):
        return manifest
    ledger = EpisodeLogs(BacktestRun.open(folder.path)) if folder.sample.exists() else None
    if not ledger or not (ledger.done or (folder.pending_calls.exists() and folder.pending_calls.stat().st_size)):
        return None
    if changes != [CODE_CHANGED]:
        raise InputError(
            f"{folder.path} holds a different run: {'; '.join(changes)}. "
            "Repeat its command to resume it, or choose another --out."
        )
    if ledger.done == ledger.total and not accept_code_change:
        raise InputError(f"{folder.path} is finished, and {CODE_CHANGED} since. Choose another --out.")
    if not accept_code_change:
        raise InputError(
            f"{folder.path} holds {count(ledger.done, 'decision')}, and {CODE_CHANGED} since. Choose another --out, "
            "or pass --accept-code-change if the edit would not have altered them."
        )
    change = {"after_decisions": ledger.done, "earlier_identity_hash": manifest["identity_hash"]}
    return {**manifest, **plan.identity.to_manifest(), "code_changes": [*manifest["code_changes"], change]}
