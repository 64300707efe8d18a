"""A run's folder: its manifest, and the lock that admits one writer."""

import json
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from retail_audit.core.errors import InputError, require_format
from retail_audit.core.files import PARTIAL_SUFFIX, unwritable, write_text

FORMAT = "retail-audit run"
FORMAT_VERSION = 1
_LOCK = ".lock"


@contextmanager
def sole_writer(out: Path, lock_file: Path) -> Iterator[None]:
    """Hold `out` against other writers. The system lets go if the process dies."""
    lock = FileLock(lock_file, blocking=False)
    try:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is writing to {out}. Wait for it to end, or choose another --out.") from None
    except OSError as error:
        raise unwritable(out, error) from error
    try:
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def manifest(self) -> Path:
        return self.path / "manifest.json"

    @property
    def journal(self) -> Path:
        return self.path / "decisions.jsonl"

    @property
    def sample(self) -> Path:
        return self.path / "sample.parquet"

    @property
    def documents(self) -> Path:
        return self.path / "documents.parquet"

    @property
    def imported(self) -> Path:
        return self.path / "decisions.parquet"

    @property
    def account(self) -> Path:
        return self.path / "account.parquet"

    @property
    def pending_calls(self) -> Path:
        return self.path / "pending-calls.jsonl"

    @property
    def unattributed_calls(self) -> Path:
        return self.path / "unattributed-calls.jsonl"

    @property
    def bill(self) -> Path:
        return self.path / "bill.jsonl"

    def replaced(self, number: int) -> Path:
        """The decisions that were set aside when failed ones were asked again for the `number`th time."""
        return self.path / f"replaced-{number}.jsonl"

    @property
    def channel(self) -> Path:
        return self.path / "latent.safetensors"

    @property
    def pace(self) -> Path:
        return self.path / "pace.json"

    def discard(self) -> None:
        """Remove a run that holds nothing, so that a corrected command can use its place. Its bill stays."""
        inputs = self.channel, self.documents, self.sample
        for path in (self.journal, self.pending_calls, self.unattributed_calls, self.pace, *inputs, self.manifest):
            path.unlink(missing_ok=True)

    def check_usable(self) -> None:
        """Refuse a place that holds anything but a run."""
        if self.manifest.exists() or not self.path.exists():
            return
        if not self.path.is_dir() or any(
            entry.name not in (_LOCK, self.bill.name) and entry.suffix != PARTIAL_SUFFIX
            for entry in self.path.iterdir()
        ):
            raise InputError(f"{self.path} exists and is not a run. Choose a new or empty folder for --out.")

    @contextmanager
    def built_aside(self) -> Iterator["RunFolder"]:
        """Yield a scratch folder that becomes this one, which must be new or empty, once the block succeeds."""
        place = self.path.resolve()
        scratch = place.parent / f".{place.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}"
        try:
            if place.exists() and (not place.is_dir() or any(place.iterdir())):
                raise InputError(f"{self.path} already exists. Choose a new or empty folder for --out.")
            scratch.mkdir(parents=True)
            yield RunFolder(scratch)
            if place.exists():
                place.rmdir()
            scratch.rename(place)
        except OSError as error:
            raise unwritable(self.path, error) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def locked(self) -> AbstractContextManager[None]:
        return sole_writer(self.path, self.path / _LOCK)

    def read_manifest(self) -> dict[str, Any]:
        if not self.path.exists():
            raise InputError(f"{self.path}: no such file or folder. Check the path.")
        if not self.manifest.is_file() and (page := self.path / "scorecard.html").is_file():
            raise InputError(f"{self.path} is a scorecard. Open {page}, or give one of the runs in an agent's folder.")
        if not self.manifest.is_file():
            raise InputError(
                f"{self.path} is not a run: it has no manifest.json. Give the --out of the command that made a run."
            )
        try:
            manifest = json.loads(self.manifest.read_bytes())
            if manifest["format"] != FORMAT:
                raise self.damaged()
            require_format(self.path, "run", manifest["format_version"], FORMAT_VERSION)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self.damaged() from error
        return manifest

    def write_manifest(self, fields: Mapping[str, Any]) -> None:
        manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, **fields}
        write_text(self.manifest, json.dumps(manifest, indent=2) + "\n")

    def damaged(self) -> InputError:
        return InputError(f"{self.manifest} is damaged, or not a retail-audit manifest. Restore it from a copy.")
