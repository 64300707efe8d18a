"""Writes an intraday run's manifest, and holds a resumed run to it."""

import logging
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import read_journal
from retail_audit.audit.run.archive import STUDY, read_identity
from retail_audit.audit.run.identity import CODE_CHANGED
from retail_audit.audit.run.plan import Plan
from retail_audit.audit.run.shards import Shard, rows_of
from retail_audit.core.errors import InputError
from retail_audit.core.text import count

log = logging.getLogger(__name__)


def new_manifest(plan: Plan, source: str, packages: dict[str, str]) -> dict[str, Any]:
    return {
        "study": STUDY,
        "status": "running",
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "data": source,
        "steps": plan.steps,
        **plan.identity.to_manifest(),
        **({"shard": asdict(plan.shard)} if plan.shard else {}),
        "code_changes": [],
        "packages": packages,
    }


def check_resume(plan: Plan, folder: RunFolder, accept_code_change: bool) -> None:
    """Refuse a folder that holds another run, unless that is one of the user's code that never decided."""
    manifest, archived = read_identity(folder)
    if plan.unchecked:
        unchecked = ", ".join(plan.unchecked)
        log.warning("%s already holds a run, and a change to %s would go unnoticed.", folder.path, unchecked)
    changes = plan.identity.changes_from(archived)
    if (shard := Shard.of(manifest)) != plan.shard:
        changes.append(f"it is {shard or 'a whole run'}, not {plan.shard or 'a whole run'}")
    if not changes:
        return
    if changes != [CODE_CHANGED]:
        if (archived.policy or archived.code_hash) and manifest["status"] == "stopped" and _is_blank(folder):
            return folder.discard()  # So that a mistyped address or argument can be corrected in place.
        raise InputError(
            f"{folder.path} holds a different run: {'; '.join(changes)}. "
            "Repeat its command to resume it, or choose another --out."
        )
    done = sum(1 for _ in read_journal(folder.journal))
    if done == rows_of(plan.shard, plan.sample).sum() * manifest["steps"]:
        raise InputError(f"{folder.path} is finished, and {CODE_CHANGED} since. Choose another --out.")
    if done and not accept_code_change:
        raise InputError(
            f"{folder.path} holds {count(done, 'decision')}, and {CODE_CHANGED} since. Choose another --out, "
            "or pass --accept-code-change if the edit would not have altered them."
        )
    noted = [{"after_decisions": done, "earlier_code_hash": archived.code_hash}] if done else []
    folder.write_manifest({**manifest, **plan.identity.to_manifest(), "code_changes": manifest["code_changes"] + noted})


def _is_blank(folder: RunFolder) -> bool:
    is_empty = [path.stat().st_size == 0 for path in (folder.journal, folder.pending_calls) if path.exists()]
    return folder.journal.exists() and all(is_empty)
