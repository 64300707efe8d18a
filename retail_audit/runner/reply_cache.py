"""Keeps the replies inside unfinished decisions, so that a resume repeats no finished call."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Lock
from typing import Any, Protocol, Self

from retail_audit.artifacts.journal import Journal, read_journal
from retail_audit.core.model import Model, Reply, Request, archived_reply
from retail_audit.runner.interrupts import signalled

RECENT = 20_000  # Far more calls than can be under way at once.


class Pending(Protocol):
    """The replies inside unfinished decisions. `known` has earlier attempts' records, by their request's key."""

    known: dict[str, dict[str, Any]]

    def append(self, records: Sequence[Mapping[str, Any]]) -> None:
        """Keep new ones. Safe to call from many threads."""


class PendingFile:
    """Keeps those replies in a file, which is touched only once entered, and removed when the run is complete."""

    def __init__(self, path: Path, recent: int | None = RECENT) -> None:
        self._recent = recent
        self.known: dict[str, dict[str, Any]] = {}
        self._path = path
        self._writing = Lock()

    def __enter__(self) -> Self:
        recent = deque((record for _, record in read_journal(self._path)), maxlen=self._recent)
        self.known = {record["key"]: record for record in recent}
        self._journal = Journal(self._path)
        return self

    def __exit__(self, *details: object) -> None:
        with self._writing:
            self._journal.__exit__(*details)

    def append(self, records: Sequence[Mapping[str, Any]]) -> None:
        with self._writing:
            self._journal.append(records)


@dataclass(frozen=True)
class Remembering:
    """A model that answers from what is pending where it can, so that a resume repeats no finished call.

    `pending` belongs to one run, so a request's key need not name the model. What the user's `own_code`
    replies after a signal is not kept.
    """

    model: Model
    pending: Pending
    own_code: bool

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        keys, known = [request.key() for request in requests], self.pending.known
        new = {key: request for key, request in zip(keys, requests, strict=True) if key not in known}
        replies = dict(zip(new, self.model.complete(list(new.values())), strict=True))
        if not (self.own_code and signalled()):
            self.pending.append([{"key": key, **asdict(reply)} for key, reply in replies.items()])
        return [replies.get(key) or archived_reply(known[key]) for key in keys]
