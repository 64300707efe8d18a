"""Keeps the replies inside unfinished decisions, so that a resume repeats no finished call."""

from collections import deque
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from threading import Lock
from typing import Self

from retail_audit.artifacts.journal import Journal, read_journal
from retail_audit.core.model import Model, Reply, Request
from retail_audit.runner.interrupts import signalled

_RECENT = 20_000  # Far more calls than can be under way at once.


class Remembering:
    """Answers from the file where it can, and adds every new reply to it. It is removed when the run is complete.

    The file belongs to one run, so a request's key need not name the model. What the user's `own_code`
    replies after a signal is not kept.
    """

    def __init__(self, model: Model, path: Path, own_code: bool) -> None:
        self._own_code = own_code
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
        if not (self._own_code and signalled()):
            with self._writing:
                self._journal.append([{"key": key, **asdict(reply)} for key, reply in replies.items()])
        return [replies.get(key) or self._known[key] for key in keys]
