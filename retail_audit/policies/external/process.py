"""Talks to a `cmd:` agent in JSON lines. A thread serves each pipe, so that none can fill and block another."""

import logging
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from threading import Condition, Thread
from typing import IO, Any

from retail_audit.core.errors import AuditError, InputError, RunStopped
from retail_audit.core.policy import MOST_REPLY_BYTES, REPLY_LIMIT
from retail_audit.core.redaction import Secrets
from retail_audit.core.text import one_line
from retail_audit.core.user_code import timed_out
from retail_audit.policies.external.command import Command
from retail_audit.policies.external.protocol import read_object

log = logging.getLogger(__name__)

# Leads the child's process group, and kills it once our end of a pipe closes, as it does even on SIGKILL.
_WATCHDOG = ("/bin/sh", "-c", "trap '' TERM HUP; read line; kill -s KILL 0")
_KEPT_ERROR_BYTES = 1 << 15
_SHOWN_ERROR_LINES = 12
_GRACE_SECONDS = 2.0
_POLL_SECONDS = 0.2


class AgentProcess:
    """An agent's process.

    It has a process group of its own, so Ctrl-C reaches only the audit, which can await the answers under way.
    """

    def __init__(self, words: Sequence[str], folder: Path | None) -> None:
        self._watchdog: Popen[bytes] | None = None
        if sys.platform != "win32":
            self._watchdog = Popen(_WATCHDOG, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0)
        try:
            self.process = Popen(
                words,
                cwd=folder,
                env={"PYTHONUNBUFFERED": "1", **os.environ},  # A Python agent that forgets to flush would hang.
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                process_group=self._watchdog.pid if self._watchdog else None,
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
                if self._watchdog:
                    with suppress(OSError):
                        os.killpg(self._watchdog.pid, signal.SIGTERM)
                self.process.terminate()
                self.wait(1)
        finally:
            self._end_group()
            self.process.kill()
            self.process.wait()

    def _end_group(self) -> None:
        if watchdog := self._watchdog:
            self._watchdog = None
            with suppress(OSError):
                os.killpg(watchdog.pid, signal.SIGKILL)  # The watchdog is not yet reaped, so the number is still ours.
            watchdog.communicate()


class PipeTransport:
    """Sends requests to a command, and matches replies by id, in any order and with other output between them."""

    def __init__(self, name: str, command: Command, secrets: Secrets, timeout: float) -> None:
        self._name = name
        self._secrets = secrets
        self._timeout = timeout
        self._changed = Condition()
        self._replies: dict[int, Mapping[str, Any] | None] = {}  # None while a request awaits its reply.
        self._violation: str | None = None
        self._silent = self._abandoned = False
        self._errors = self._noise = b""
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        try:
            self._child = AgentProcess(command.to_run(), command.home)
        except OSError as error:
            raise InputError(f"Cannot start {name}: {error.strerror}. Put its interpreter first.") from error
        process = self._child.process
        jobs = (self._write, process.stdin), (self._read, process.stdout), (self._drain, process.stderr)
        self._threads = [Thread(target=job, args=[pipe], daemon=True) for job, pipe in jobs]
        for thread in self._threads:
            thread.start()

    @property
    def broken(self) -> bool:
        return self._silent or self._abandoned

    def ask(self, number: int, request: bytes, when: str) -> Mapping[str, Any]:
        deadline, exited = time.monotonic() + self._timeout, False
        with self._changed:
            self._replies[number] = None
            self._requests.put(request + b"\n")
            while self._replies[number] is None and not self._silent and (left := deadline - time.monotonic()) > 0:
                # Its own child may hold the pipe open after it has gone, so the end of its output is not the only sign.
                if not self._changed.wait(min(left, _POLL_SECONDS)):
                    self._silent = self._silent or exited
                    exited = self._child.process.poll() is not None
            if (reply := self._replies[number]) is not None:
                del self._replies[number]
                return reply
            self._abandoned = True
        raise self._no_reply_error(when)

    def close(self) -> None:
        self._requests.put(None)
        self._child.end(0 if self._replies else _GRACE_SECONDS)
        for thread in self._threads:
            thread.join(_POLL_SECONDS)

    def _no_reply_error(self, when: str) -> AuditError:
        if self._violation:
            return InputError(f"{self._name} {self._violation.replace('{when}', when, 1)}")
        if not self._silent:
            advice = " It must write each reply as one line of JSON with the request's id, and flush."
            return timed_out(self._name, self._timeout, when, advice + self._last_output())
        status = self._child.wait(_GRACE_SECONDS)
        self._threads[-1].join(_POLL_SECONDS)
        if status is None:
            ending = "closed its output"
        else:
            ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        advice = " It must go on answering until its input ends." if not status else ""
        return RunStopped(f"{self._name} {ending} {when}, without an answer.{advice}{self._last_output()}")

    def _last_output(self) -> str:
        said = f"\nIts last output that was not a reply: {self._quote(self._noise)}" if self._noise else ""
        lines = self._secrets.hide(self._errors.decode(errors="replace")).splitlines()
        lines = [line for line in lines[len(self._errors) == _KEPT_ERROR_BYTES :] if line.strip()]  # No cut line.
        if lines:
            said += "\nThe end of its standard error:"
        return said + "".join(f"\n  | {one_line(line, 200)}" for line in lines[-_SHOWN_ERROR_LINES:])

    def _quote(self, line: bytes) -> str:
        return self._secrets.quote(line.decode(errors="replace").strip(), 120)

    def _write(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:  # If the agent has gone, the reader finds out.
            while request := self._requests.get():
                pipe.write(request)
                pipe.flush()

    def _drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                self._errors = (self._errors + chunk)[-_KEPT_ERROR_BYTES:]

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            try:
                self._violation = self._deliver_all(pipe)
            finally:
                with self._changed:
                    self._silent = True
                    self._changed.notify_all()

    def _deliver_all(self, pipe: IO[bytes]) -> str | None:
        """Hand on replies until the output ends, or else say how it broke the protocol."""
        noise_bytes = 0
        while line := pipe.readline(MOST_REPLY_BYTES + 1):
            if len(line) > MOST_REPLY_BYTES and not line.endswith(b"\n"):
                return f"wrote a line over {REPLY_LIMIT} {{when}}. Send a shorter memo or state."
            found = read_object(line) if b"{" in line[:64] else None
            if found is not None and _is_reply(found):
                noise_bytes = 0
                if violation := self._deliver(found):
                    return violation
                continue
            noise_bytes += len(line)
            if noise_bytes > MOST_REPLY_BYTES:
                return f"wrote output that is not a reply {{when}}, over {REPLY_LIMIT}. Log to standard error."
            if line.strip():
                if not self._noise:
                    log.warning("Ignoring output of %s that is not a reply, as in: %s", self._name, self._quote(line))
                self._noise = line
        return None

    def _deliver(self, reply: Mapping[str, Any]) -> str | None:
        number = reply.get("id")
        with self._changed:
            if isinstance(number, int | float) and number in self._replies and self._replies[int(number)] is None:
                self._replies[int(number)] = reply
                self._changed.notify_all()
                return None
        which = f"the id {self._secrets.quote(repr(number), 40)}, which awaits none" if "id" in reply else 'no "id"'
        return f"wrote a reply {{when}} with {which}. Answer each request once, with that request's id."


def _is_reply(found: Mapping[str, Any]) -> bool:
    """Other objects, such as structured logs and echoes of the request, are noise."""
    if "id" in found:
        return "action" in found or bool(found.get("error"))
    return found.get("action", "absent") in (0, 1, None)
