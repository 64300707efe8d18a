"""Hands episodes to workers, and archives what comes back."""

import json
import logging
import math
import time
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from retail_audit.artifacts.journal import Journal
from retail_audit.core.errors import RunStopped
from retail_audit.models.budget import Tokens
from retail_audit.runner.cluster.messages import Instruction, Report
from retail_audit.runner.cluster.workers import MOST_LOSSES, WHY_WORKERS_DIE, Link, Lost, Workers
from retail_audit.runner.interrupts import Interrupts
from retail_audit.runner.reply_cache import RECENT, Pending
from retail_audit.runner.spending import SpendingCap
from retail_audit.runner.task import Backlog, PortableEpisode

log = logging.getLogger(__name__)

GRACE_SECONDS = 5.0  # For decisions that cost only time. Those of a service are awaited for its --timeout.


@dataclass
class _Assignment:
    """An episode as it was handed out, what has been archived of it since, and the workers it has outlived since."""

    episode: PortableEpisode
    records: list[Mapping[str, Any]] = field(default_factory=list)
    losses: int = 0


class Dispatcher:
    """Gives each episode to one worker at a time. If that is lost, another carries on from the last archived step.

    Only the episodes that workers have asked for are in memory. `key` is the field of a record that names its episode.
    """

    def __init__(
        self, workers: Workers, episodes: Backlog, key: str, journal: Journal, pending: Pending | None, cap: SpendingCap
    ) -> None:
        self._workers = workers
        self._key = key
        self._journal = journal
        self._pending = pending
        self._cap = cap
        self._waiting: dict[Link, dict[Hashable, Tokens]] = {}  # The tries that the cap has had no room for yet.
        self._granted: dict[Link, set[Hashable]] = {}
        self._unfinished = len(episodes)
        self._fresh = iter(episodes)
        self._returned: deque[_Assignment] = deque()
        self._assigned: dict[Link, dict[int, _Assignment]] = {}
        self._calls = deque(pending.known.values() if pending else (), maxlen=RECENT)
        self._briefed: set[Link] = set()  # Those that have every call that an episode of theirs might repeat.
        self._problem: BaseException | None = None

    def run(self, grace_seconds: float) -> None:
        """Finish every episode. After an error or a first signal, decisions under way get `grace_seconds`."""
        deadline = math.inf
        with Interrupts() as interrupts, self._workers as workers:
            interrupts.hold()
            while workers.accepting or (
                time.monotonic() < deadline and any(link.ready for link in workers.links.values())
            ):
                if interrupts.pending and not self._problem:
                    if any(self._assigned.values()):
                        log.info("Waiting for the decisions under way. Interrupt again to abandon them.")
                    self._problem = KeyboardInterrupt()
                if workers.accepting and (self._problem or not self._unfinished):
                    workers.accepting, deadline = False, time.monotonic() + grace_seconds
                try:
                    if heard := workers.hear():
                        self._take(*heard)
                except RunStopped as error:  # The cluster itself has failed, so there is nothing to wait for.
                    raise self._problem or error from None
        if self._problem:
            raise self._problem

    def _take(self, link: Link, news: Report | Lost) -> None:
        if isinstance(news, Report):
            granted = []
            try:
                self._settle(link, news)
                self._keep(link, news)
                granted = [] if self._problem or news.ended else self._grant(link)
            except Exception as error:
                self._problem = self._problem or error
            self._problem = self._problem or (news.error if self._unfinished else None)
            if not news.ended:
                link.order(replace(self._answer(link, news.wanted), granted=granted))
                return
        self._take_back(link)

    def _settle(self, link: Link, report: Report) -> None:
        waiting = self._waiting.setdefault(link, {})
        waiting.update(report.holds)
        for ticket, used in report.settled.items():
            waiting.pop(ticket, None)
            self._granted.get(link, set()).discard(ticket)
            self._cap.settle((link, ticket), used)

    def _grant(self, link: Link) -> list[Hashable]:
        waiting = self._waiting[link]
        granted = [ticket for ticket, expected in waiting.items() if self._cap.try_to_hold((link, ticket), expected)]
        for ticket in granted:
            del waiting[ticket]
        self._granted.setdefault(link, set()).update(granted)
        return granted

    def _keep(self, link: Link, report: Report) -> None:
        calls, records = _parse(report.calls), _parse(report.decisions)
        for record in records:
            held = self._assigned[link][record[self._key]]
            held.records.append(record)
            held.losses = 0
            if len(held.records) == held.episode.steps_left or "error" in record:
                del self._assigned[link][record[self._key]]
                self._unfinished -= 1
        if records:
            self._journal.append(records)
        if calls and self._pending:
            self._calls.extend(calls)
            self._pending.append(calls)

    def _answer(self, link: Link, wanted: int) -> Instruction:
        if self._problem or not self._unfinished:
            return Instruction(stop=True)
        if not wanted:
            return Instruction()
        own = self._assigned.setdefault(link, {})
        free = max(sum(not other.occupied for other in self._workers.links.values()), 1)
        share = math.ceil(self._unfinished / free)  # So that the first to load does not take a small run whole.
        episodes: list[PortableEpisode] = []
        while len(episodes) < wanted and len(own) < share and (held := self._next_assignment()):
            own[held.episode.number] = held
            episodes.append(held.episode)
        if link in self._briefed or not episodes:
            return Instruction(episodes)
        self._briefed.add(link)
        return Instruction(episodes, {call["key"]: call for call in self._calls})

    def _next_assignment(self) -> _Assignment | None:
        if self._returned:
            return self._returned.popleft()
        episode = next(self._fresh, None)
        return _Assignment(episode) if episode else None

    def _take_back(self, link: Link) -> None:
        self._waiting.pop(link, None)
        for ticket in self._granted.pop(link, ()):  # The service may have charged for these.
            self._cap.settle((link, ticket), None)
        for held in self._assigned.pop(link, {}).values():
            for record in held.records:
                held.episode.restore(record)
            self._returned.append(_Assignment(held.episode, losses=held.losses + 1))
            self._briefed.clear()
            if held.losses + 1 >= MOST_LOSSES and not self._problem:
                self._problem = RunStopped(
                    f"{MOST_LOSSES} workers in a row died at step {len(held.episode.past) + 1} of {self._key} "
                    f"{held.episode.number}, or beside it. {WHY_WORKERS_DIE}"
                )


def _parse(lines: Sequence[bytes]) -> list[dict[str, Any]]:
    return json.loads(b"[" + b",".join(b"".join(lines).splitlines()) + b"]")
