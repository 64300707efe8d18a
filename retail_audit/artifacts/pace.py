"""How fast a run went. It is kept out of the manifest, which is the same however the run was made."""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from retail_audit.artifacts.folder import RunFolder
from retail_audit.core.errors import InputError
from retail_audit.core.files import write_text


@contextmanager
def recording_pace(folder: RunFolder, done: Callable[[], int]) -> Iterator[None]:
    """Time a sitting, however it ends, and keep its pace if it made more decisions than any before it."""
    before, started = done(), time.monotonic()
    try:
        yield
    finally:
        if (decisions := done() - before) > read_pace(folder)[0]:
            with suppress(InputError):  # A full disk must not hide why the run stopped.
                write_text(folder.pace, json.dumps({"decisions": decisions, "seconds": time.monotonic() - started}))


def read_pace(folder: RunFolder) -> tuple[int, float]:
    """Some decisions and the seconds that they took, or zeros if the run does not say."""
    with suppress(OSError, ValueError):
        match json.loads(folder.pace.read_bytes()):
            case {"decisions": int(decisions), "seconds": float(seconds)} if decisions > 0 and 0 <= seconds < math.inf:
                return decisions, seconds
    return 0, 0.0
