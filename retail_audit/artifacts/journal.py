"""The append-only file of finished decisions: one JSON object a line."""

import errno
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from retail_audit.core.errors import InputError, RunStopped

_RESERVE_BYTES = 1 << 20
_SYNC_SECONDS = 1.0
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def read_journal(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each record with its line number. A torn last line is passed over; any other damage is an error."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if (record := parse_line(line)) is not None:
                yield number, record
            elif not line.endswith(b"\n"):
                return  # Another process may be in the middle of writing it.
            elif line.strip() and file.read().strip():
                raise InputError(
                    f"{path} line {number} is damaged. Restore the file from a copy, or cut it off before "
                    "that line and repeat the command that made the run."
                )


def encode_record(record: Mapping[str, Any]) -> bytes:
    return (_encode(record) + "\n").encode()


def parse_line(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line.rstrip(b"\0").decode())
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


class Journal:
    """Appends records, each handed to the system at once, so that killing the process loses none.

    A reserve file holds some disk space back. When the disk fills, it is given up to make room for
    the decisions in hand, and then the run stops.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._reserve = path.with_name(f".{path.stem}.reserve")
        self._synced = time.monotonic()
        self.appended = 0
        self._torn: RunStopped | None = None
        try:
            self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # Random, so it cannot be compressed away.
            self._file = path.open("a+b", buffering=0)
            self._mend_tail()
        except OSError as error:
            self._release_reserve()
            raise self._stopped(error) from error

    def append(self, records: Sequence[Mapping[str, Any]]) -> None:
        self._write(memoryview(b"".join(map(encode_record, records))), len(records))

    def append_lines(self, data: memoryview, records: int) -> None:
        """Append a rule's decisions, as whole lines of JSON. None of them has failed, or made a call."""
        self._write(data, records)

    def _write(self, data: memoryview, records: int) -> None:
        full: OSError | None = None
        if self._torn:  # More lines after a torn one would bury it in the middle of the file.
            raise self._torn
        try:
            while data:
                try:
                    data = data[os.write(self._file.fileno(), data) :]
                except OSError as error:
                    if full or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                        raise
                    full = error
                    self._release_reserve()
            self.appended += records
            if full:
                raise full
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                self.sync()
        except OSError as error:
            self._torn = self._stopped(error) if data else None
            raise self._stopped(error) from error

    def sync(self) -> None:
        """Make what is written survive a power cut too."""
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            raise self._stopped(error) from error
        self._synced = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._release_reserve()
        with suppress(RunStopped):
            self.sync()
        self._file.close()

    def _mend_tail(self) -> None:
        """Cut off a torn last line, or end a whole one that lacks only its newline."""
        start, last, offset = 0, b"", 0
        with self._path.open("rb") as file:
            for line in file:
                if line.strip():
                    start, last = offset, line
                offset += len(line)
        if last and parse_line(last) is None:
            self._file.truncate(start)
        elif last and not last.endswith(b"\n"):
            self._file.truncate(start + len(last.rstrip(b"\0")))
            self._file.write(b"\n")

    def _release_reserve(self) -> None:
        with suppress(OSError):
            self._reserve.unlink()

    def _stopped(self, error: OSError) -> RunStopped:
        return RunStopped(f"Cannot write {self._path}: {error.strerror}. Free some space, or check the disk.")
