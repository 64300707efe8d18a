"""`merge`: make one run of a run's shards."""

import logging
import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import reduce
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import Journal, read_journal
from retail_audit.artifacts.unattributed import unattributed_calls
from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.identity import FORMAT, Identity
from retail_audit.audit.run.shards import Shard, rows_of
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, IntradayPath, user_path
from retail_audit.core.model import Usage
from retail_audit.models.budget import Tokens
from retail_audit.panels.intraday.panel import Panel
from retail_audit.panels.intraday.storage import save_panel
from retail_audit.runner.interrupts import Interrupts
from retail_audit.runner.spending import Bill

log = logging.getLogger(__name__)

_RECORDS_AT_ONCE = 1000
_MOST_NAMED = 5


@dataclass(frozen=True)
class _ShardRun:
    folder: RunFolder
    manifest: dict[str, Any]
    identity: Identity
    shard: Shard


def merge(shards: Iterable[FilePath], out: FilePath) -> IntradayPath:
    """Join every shard of a run in the new folder `out`, and return its path. The shards are only read.

    The result has the identity and the decisions of the same run made without `shard`.

    Raises:
        InputError: A shard is missing, repeated, unfinished or of another run, or `out` is taken. Nothing is written.
    """
    paths = [user_path(path) for path in ([shards] if isinstance(shards, str | os.PathLike) else shards)]
    if not paths:
        raise InputError("There is nothing to merge. Give the --out of every generate --shard command.")
    target = RunFolder(user_path(out))
    if any(target.path.resolve().is_relative_to(path.resolve()) for path in paths):
        raise InputError(f"{target.path} is, or is inside, one of the folders to merge. Choose another --out.")
    # An array task that never started has no folder, and is best named as a missing shard.
    parts = sorted(map(_open, [path for path in paths if path.exists()] or paths), key=lambda part: part.shard.index)
    _check_alike(parts)
    sample = Run.open(parts[0].folder.path).sample
    _check_all_there(parts, sample)
    for path in paths:
        RunFolder(path).read_manifest()
    with Interrupts(), target.built_aside() as folder:
        usage = Usage()
        with Journal(folder.journal) as journal:
            for part in parts:
                _copy(part, sample, journal, usage)
            journal.sync()
        save_panel(sample, folder.sample)
        if channel := Run.open(parts[0].folder.path).channel:
            channel.write(folder.channel)
        folder.write_manifest(_manifest(parts, usage) | _carry_history(parts, folder))
    return IntradayPath(target.path)


def _open(path: Path) -> _ShardRun:
    folder = RunFolder(path)
    manifest, identity = FORMAT.read(folder)
    if (shard := Shard.of(manifest)) is None:
        raise InputError(f"{path} is a whole run, not a shard. Give only folders that generate --shard wrote.")
    return _ShardRun(folder, manifest, identity, shard)


def _check_alike(parts: Sequence[_ShardRun]) -> None:
    first = parts[0]
    for part in parts[1:]:
        changes = first.identity.changes_from(part.identity)
        if first.identity.is_edit_of(part.identity):
            changes.append("the policy's code has changed")
        if not changes and part.identity != first.identity:
            changes.append("its prompt's version or its source data differs")
        if part.shard.count != first.shard.count:
            changes.append(f"it is one of {part.shard.count} shards, not of {first.shard.count}")
        if changes:
            raise InputError(
                f"{part.folder.path} is not of the same run as {first.folder.path}: {'; '.join(changes)}. "
                "Generate every shard with the same command."
            )
    for shard, alike in groupby(parts, key=lambda part: part.shard):
        if len(names := [str(part.folder.path) for part in alike]) > 1:
            raise InputError(f"{str(shard).capitalize()} is given more than once: {', '.join(names)}. Keep one.")
    if other := next((part for part in parts if part.manifest["packages"] != first.manifest["packages"]), None):
        log.warning("%s and %s were made with different package versions.", first.folder.path, other.folder.path)


def _check_all_there(parts: Sequence[_ShardRun], sample: Panel) -> None:
    """Name all that is lacking at once, so that one more array can finish it."""
    count = parts[0].shard.count
    missing = sorted(set(range(1, count + 1)) - {part.shard.index for part in parts})
    noun = "shards" if len(missing) > 1 else "shard"
    problems = [f"Missing: {noun} {_listed(missing)} of {count}."] if missing else []
    short = {}
    for part in parts:
        if part.manifest["status"] != "complete":  # The journal is the truth: a status can be out of date.
            short[part.shard.index] = _shortfall(part, sample, sum(1 for _ in read_journal(part.folder.journal)))
    short = {index: problem for index, problem in short.items() if problem}
    if problems := [*problems, *islice(short.values(), _MOST_NAMED)]:
        again = _listed(sorted([*missing, *short])).replace(" ", "")
        raise InputError(f"{' '.join(problems)} Give every shard, or run the generate command for --array={again}.")


def _shortfall(part: _ShardRun, sample: Panel, done: int) -> str:
    total = int(rows_of(part.shard, sample).sum()) * part.manifest["steps"]
    held = f"it holds {done:,} of {total:,} decisions"
    return f"{part.folder.path} ({part.shard}) is unfinished: {held}." if done < total else ""


def _listed(numbers: Sequence[int]) -> str:
    """Write numbers as spans, such as "2, 3, 5-9"."""
    spans = [[number for _, number in span] for _, span in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{span[0]}-{span[-1]}" if len(span) > 2 else ", ".join(map(str, span)) for span in spans)


def _copy(part: _ShardRun, sample: Panel, journal: Journal, usage: Usage) -> None:
    run = Run.open(part.folder.path)
    if not np.array_equal(np.asarray(run.outline.draws), np.asarray(sample.draws)):
        raise InputError(
            f"{part.folder.path} drew its stock-days from other data, so its seeds differ. "
            "Generate every shard with the same --data."
        )
    own, records, done = rows_of(part.shard, sample), run.records(), 0
    while batch := list(islice(records, _RECORDS_AT_ONCE)):
        for record in batch:
            if not own[record["episode"]]:
                raise InputError(f"{part.folder.journal} holds another shard's decisions. Restore it from a copy.")
            usage.add(record.get("calls", ()))
        journal.append(batch)
        done += len(batch)
    usage.add(unattributed_calls(part.folder))
    if problem := _shortfall(part, sample, done):
        raise InputError(f"{problem} Repeat its generate command.")


def _carry_history(parts: Sequence[_ShardRun], folder: RunFolder) -> dict[str, Any]:
    """Join the shards' bills, replaced decisions and other calls in `folder`. Return what its manifest is to say."""
    redone: list[dict[str, Any]] = []
    dropped: dict[str, list[str]] = {}
    for part in parts:
        for number, note in enumerate(part.manifest.get("redone", ()), start=1):
            copy = folder.replaced(len(redone) + 1)
            with suppress(FileNotFoundError):
                shutil.copyfile(part.folder.replaced(number), copy)
            redone.append({**note, "file": copy.name})
        for model, names in part.manifest.get("dropped_defaults", {}).items():
            dropped[model] = sorted({*dropped.get(model, ()), *names})
    if apart := [call for part in parts for _, call in read_journal(part.folder.unattributed_calls)]:
        with Journal(folder.unattributed_calls) as journal:
            journal.append(apart)
    if all(part.folder.bill.exists() for part in parts):  # Otherwise the run is charged for its decisions.
        Bill(folder.bill, reduce(Tokens.plus, (Bill(part.folder.bill).tokens for part in parts))).save()
    return {name: value for name, value in (("redone", redone), ("dropped_defaults", dropped)) if value}


def _manifest(parts: Sequence[_ShardRun], usage: Usage) -> dict[str, Any]:
    return {
        **{name: value for name, value in parts[0].manifest.items() if name != "shard"},
        "status": "complete",
        "created": min(part.manifest["created"] for part in parts),
        "code_changes": [change for part in parts for change in part.manifest["code_changes"]],
        "usage": asdict(usage),
    }
