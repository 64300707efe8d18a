"""Admits one writer to a run or a checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from retail_audit.core.errors import InputError
from retail_audit.core.files import unwritable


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
