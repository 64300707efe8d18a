"""Keeps the replies inside unfinished decisions, so that a resume repeats no finished call."""

from collections import deque
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from threading import Lock
from typing import Self

from retail_audit.artifacts.journal import Journal, read_journal
from retail_audit.core.model import Model, Reply, Request

_RECENT = 20_000  # Far more calls than can be under way at once.


class Remembering:
    """Answers from the file where it can, and adds every new reply to it. It is removed when the run is complete.

    The file belongs to one run, so a request's key need not name the model.
    """

    def __init__(self, model: Model, path: Path) -> None:
        self._model = model
        recent = deque((record for _, record in read_journal(path)), maxlen=_RECENT)
        self._known = {record.pop("key"): Reply(**record) for record in recent}
        self._journal = Journal(path)
        self._writing = Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        with self._writing:
            self._journal.__exit__(*details)

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        keys = [request.key() for request in requests]
        new = {key: request for key, request in zip(keys, requests, strict=True) if key not in self._known}
        replies = dict(zip(new, self._model.complete(list(new.values())), strict=True))
        with self._writing:
            # An empty reply may be a function's answer to Ctrl-C, and ends its decision in any case.
            self._journal.append([{"key": key, **asdict(reply)} for key, reply in replies.items() if reply.text])
        return [replies.get(key) or self._known[key] for key in keys]
