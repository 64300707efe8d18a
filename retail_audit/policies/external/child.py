"""A child process that does not outlive the audit, and takes its own children with it."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

# Leads the child's process group, and kills it once our end of a pipe closes, as it does even on SIGKILL.
_WARDEN = ("/bin/sh", "-c", "trap '' TERM HUP; read line; kill -s KILL 0")


class Child:
    """It has a process group of its own, so Ctrl-C reaches only the audit, which can await the answers under way."""

    def __init__(self, words: Sequence[str], folder: Path | None) -> None:
        self._warden: Popen[bytes] | None = None
        if sys.platform != "win32":
            self._warden = Popen(_WARDEN, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0)
        try:
            self.process = Popen(
                words,
                cwd=folder,
                env={"PYTHONUNBUFFERED": "1", **os.environ},  # A Python agent that forgets to flush would hang.
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                process_group=self._warden.pid if self._warden else None,
            )
        except BaseException:
            self._end_group()
            raise

    def wait(self, seconds: float) -> int | None:
        """The exit status, if it ends in time."""
        with suppress(TimeoutExpired):
            return self.process.wait(seconds)
        return None

    def end(self, grace_seconds: float) -> None:
        """Give it time to leave by itself, then ask it to, then kill all that is left."""
        try:
            if self.wait(grace_seconds) is None:
                if self._warden:
                    with suppress(OSError):
                        os.killpg(self._warden.pid, signal.SIGTERM)
                self.process.terminate()
                self.wait(1)
        finally:
            self._end_group()
            self.process.kill()
            self.process.wait()

    def _end_group(self) -> None:
        if warden := self._warden:
            self._warden = None
            with suppress(OSError):
                os.killpg(warden.pid, signal.SIGKILL)  # The warden is not yet reaped, so the number is still ours.
            warden.communicate()
