"""Tells which decision a call belongs to, and whether a decision had all of its calls answered.

A call carries no mark of its decision. So it belongs to one only if no other was under way when it came.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from threading import Condition
from typing import Any

from retail_audit.core.errors import AuditError, InputError, RunStopped
from retail_audit.core.model import BETWEEN, DROPPED, REPLAYED, SHARED
from retail_audit.core.user_code import Unanswered

Record = Mapping[str, Any]
_NOTICE_SECONDS = 0.05  # For the server to see that a caller has hung up.


class Refused(Unanswered, InputError):
    """A key, an address or a kind of call is wrong. Like an outage, that says nothing of how the agent trades."""


@dataclass(eq=False)
class Watch:
    """One asking of a policy, for so many `decisions` at once. With none, it is being shown old steps again.

    `asker` says whose it is, in the record of a call that it cannot claim.
    """

    asker: Record
    decisions: int
    calls: list[Record] = field(default_factory=list)
    ended: bool = False
    dropped: bool = False


@dataclass(eq=False)
class Entry:
    """A call, and the askings that it may have come from. `lost` says why its caller got no answer."""

    content: bytes
    suspects: list[Watch]
    lost: str | None = None


class Ledger:
    """Many threads may call it at once. `keep` archives a call that belongs to no one decision.

    Attributes:
        trouble: Why the run must stop. No decision that ends after it is set may stand, since its agent may have
            swallowed the error.
    """

    def __init__(self, keep: Callable[[Record], None]) -> None:
        self.trouble: Unanswered | None = None
        self._keep = keep
        self._changed = Condition()
        self._watches: list[Watch] = []
        self._under_way: list[Entry] = []
        self._lost: list[Entry] = []
        self._last_asker: Record = {}
        self._closed = False

    def stop(self, error: AuditError) -> None:
        with self._changed:
            if not (self.trouble or self._closed):
                self.trouble = (Refused if isinstance(error, InputError) else Unanswered)(str(error))
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def begin(self, asker: Record, decisions: int) -> Watch:
        with self._changed:
            if self.trouble:
                raise self.trouble
            self._watches.append(watch := Watch(asker, decisions))
            self._last_asker = asker
            return watch

    def finish(self, watch: Watch) -> None:
        """Wait for an asking's last calls. Raise the trouble, if there is any or one of them went unanswered."""

        def is_settled(entries: list[Entry], matters: Callable[[Entry], bool]) -> bool:
            return bool(self.trouble or self._closed) or not any(watch in e.suspects and matters(e) for e in entries)

        with self._changed:
            watch.ended = True
            self._watches.remove(watch)
            self._changed.notify_all()
            self._changed.wait_for(lambda: is_settled(self._under_way, lambda entry: True), _NOTICE_SECONDS)
            # While another suspect is at work, the call may be that one's, and a lost one may yet be made again.
            self._changed.wait_for(
                lambda: is_settled(self._under_way, _is_orphan) and is_settled(self._lost, lambda e: not _is_orphan(e))
            )
            if lost := next((entry.lost for entry in self._lost if watch in entry.suspects), None):
                self.stop(RunStopped(lost))
            if self.trouble:
                raise self.trouble

    def drop(self, watch: Watch) -> None:
        """End an asking whose answers will not be archived, and keep its calls."""
        with self._changed:
            if not watch.ended:
                watch.ended = True
                self._watches.remove(watch)
            watch.dropped = True
            for call in watch.calls:
                self._set_aside(call, DROPPED, watch.asker)
            self._changed.notify_all()

    def arrive(self, content: bytes) -> Entry:
        with self._changed:
            self._under_way.append(entry := Entry(content, list(self._watches)))
            return entry

    def lose(self, entry: Entry, why: str) -> None:
        """Note that a call's answer did not reach its caller. That is mended if the same call is answered later."""
        with self._changed:
            if entry in self._under_way:
                self._under_way.remove(entry)
                self._lost.append(entry)
                entry.lost = why
                self._changed.notify_all()

    def end(self, entry: Entry, call: Record | None) -> None:
        """Enter a call that is over, with its record if it has one."""
        with self._changed:
            if entry in self._under_way:
                self._under_way.remove(entry)
                self._lost = [one for one in self._lost if one.content != entry.content]
            if call:
                self._place(entry, call)
            self._changed.notify_all()

    def _place(self, entry: Entry, call: Record) -> None:
        askers = [watch.asker for watch in entry.suspects] or [self._last_asker]
        sizes = [watch.decisions for watch in entry.suspects]
        if entry.lost or (sizes == [1] and entry.suspects[0].dropped):
            self._set_aside(call, DROPPED, askers[0])
        elif sizes == [1]:
            entry.suspects[0].calls.append(call)
        elif not sizes:
            self._set_aside(call, BETWEEN, askers[0])
        else:
            asker = askers[0] if askers.count(askers[0]) == len(askers) else {}
            self._set_aside(call, SHARED if any(sizes) else REPLAYED, asker)

    def _set_aside(self, call: Record, why: str, asker: Record) -> None:
        if not self._closed:
            try:
                self._keep({"why": why, **asker, **call})
            except AuditError as error:
                self.stop(error)


def _is_orphan(entry: Entry) -> bool:
    return all(watch.ended for watch in entry.suspects)
