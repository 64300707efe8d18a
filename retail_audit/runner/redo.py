"""`--redo-failed`: takes a run back to before its failed decisions, so that an ordinary resume asks them again."""

import json
import logging
from collections.abc import Callable, Hashable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import encode_record, read_journal
from retail_audit.artifacts.manifest import Manifest
from retail_audit.core.files import replacing
from retail_audit.core.text import count

log = logging.getLogger(__name__)

# A record's episode, and its moment there. Decisions at one moment are made without sight of each other.
Place = Callable[[Mapping[str, Any]], tuple[int, Hashable]]


def set_aside_failures(folder: RunFolder, manifest: Manifest, place: Place) -> None:
    """Move each failed decision, and all that followed it in its episode, from the journal to a file of their own.

    The manifest gains a note of it. The journal changes last, so a stop at any point loses no reply.
    """
    number = len(manifest.get("redone", ())) + 1
    first_failures: dict[int, Hashable] = {}
    failed, later, stale = 0, 0, set[str]()
    with replacing(folder.journal) as journal:
        with replacing(folder.replaced(number)) as replaced, journal.open("wb") as kept, replaced.open("wb") as moved:
            for _, record in read_journal(folder.journal):
                episode, moment = place(record)
                if _has_failed(record):
                    first_failures.setdefault(episode, moment)
                    failed += 1
                elif first_failures.get(episode, moment) != moment:
                    later += "action" in record or "trader" in record
                else:
                    kept.write(encode_record(record))
                    continue
                moved.write(encode_record(record))
                stale.update(map(_gist, [record["call"]] if "call" in record else record.get("calls", ())))
        _forget(folder.pending_calls, stale)
        note = {"at": datetime.now(UTC).isoformat(timespec="seconds"), "failed": failed, "later": later}
        manifest["redone"] = [*manifest.get("redone", ()), {**note, "file": folder.replaced(number).name}]
        folder.write_manifest({**manifest, "status": "stopped"})
    log.info(
        "Asking again for %s and %s. The old ones are kept in %s.",
        *(count(failed, "failed decision"), count(later, "later one"), folder.replaced(number)),
    )


def _has_failed(record: Mapping[str, Any]) -> bool:
    return record["action"] is None if "action" in record else bool(record.get("failure"))


def _gist(call: Mapping[str, Any]) -> str:
    return json.dumps([call.get(name) for name in ("text", "stop_reason", "input_tokens")])


def _forget(pending: Path, stale: set[str]) -> None:
    """Remove the old replies from those that a resume would answer with."""
    if pending.exists():
        with replacing(pending) as scratch, scratch.open("wb") as kept:
            kept.writelines(encode_record(call) for _, call in read_journal(pending) if _gist(call) not in stale)
