"""The workers on one job, as they join and leave."""

import logging
import pickle
import re
import time
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any, Self
from uuid import uuid4

from retail_audit.core.errors import AuditError, InputError, RunStopped
from retail_audit.core.text import one_line
from retail_audit.core.user_code import describe_error
from retail_audit.runner.cluster.connection import Cluster
from retail_audit.runner.cluster.messages import Instruction, Report, release
from retail_audit.runner.cluster.worker_session import Job, answer, exchange, open_session, serve
from retail_audit.runner.interrupts import Interrupts

log = logging.getLogger(__name__)

_NOT_FOUND = re.compile("ModuleNotFoundError|ImportError|AttributeError|PackageNotFoundError")
_SAME = "Install the same release, with the cluster extra, on the scheduler and every worker, and restart them."
MOST_LOSSES = 3
WHY_WORKERS_DIE = "Look in their logs for a crash or a lack of memory, or try it without --cluster."
_POLL_SECONDS = 0.2
_REJOIN_SECONDS = 2.0  # The scheduler may list a dead worker for a moment longer.
_DESERTED_SECONDS = 600.0


class Link:
    """Starts a job on the worker. Each report, or the error that broke the line, goes to `tell` and awaits an order.

    It has a thread of its own, so that a slow or dead worker holds up no other.
    """

    def __init__(self, client: Any, address: str, job: bytes, tell: Callable[["Link", Any], None]) -> None:
        self.address = address
        self.ready = False  # It has loaded all that it needs, and has asked for episodes.
        self.occupied = False  # With someone else's work.
        self._client = client
        self._tell = tell
        self._task: Any = None
        self._orders: SimpleQueue[Instruction | None] = SimpleQueue()
        Thread(target=self._talk, args=[job], daemon=True).start()

    def order(self, order: Instruction) -> None:
        self._orders.put(order)

    def close(self) -> None:
        """Release the task. Dask then drops it, which tells the worker to stop."""
        self._orders.put(None)
        if self._task is not None:
            self._task.release()

    def _talk(self, job: bytes) -> None:
        token = f"retail-audit-{uuid4().hex}"
        try:
            self._check_release()
            self._call(open_session, token, job)
            self._task = self._client.submit(serve, token, key=token, workers=[self.address])
            order: Instruction | None = Instruction()
            while order:
                self._tell(self, self._exchange(token, order))
                order = self._orders.get()
        except BaseException as error:  # Dask cancels the calls of a client that has lost its scheduler.
            self._tell(self, error)
        finally:
            self.close()

    def _check_release(self) -> None:
        try:
            theirs = self._call(release)
        except Exception as error:  # Dask passes on only the text of a failure to unpickle.
            if not _NOT_FOUND.search(repr(error)):
                raise
            raise InputError(f"A worker lacks {release()}: {one_line(str(error), 200)}. {_SAME}") from error
        if theirs != release():
            raise InputError(f"A worker has {theirs}, and this machine has {release()}. {_SAME}")

    def _exchange(self, token: str, order: Instruction) -> Report:
        answer = self._call(exchange, token, pickle.dumps(order, protocol=5))
        if self._task.status == "error":
            raise InputError(f"Dask could not start the work: {describe_error(self._task.exception(), None)}. {_SAME}")
        if answer is None or self._task.status == "cancelled":
            raise ConnectionError("The worker has no such job.")
        return pickle.loads(answer)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.run(function, *arguments, workers=[self.address])[self.address]


class Lost:
    """The news that nothing more will be heard on a link."""


class Workers:
    """Starts the job on every worker, or on `most` of them, until `accepting` is turned off."""

    def __init__(self, cluster: Cluster, job: Job, most: int | None = None) -> None:
        self.links: dict[str, Link] = {}
        self.accepting = True
        self._cluster = cluster
        self._job = pickle.dumps(job)
        self._most = most
        self._events: SimpleQueue[tuple[Link | None, Any]] = SimpleQueue()
        self._closed = Event()
        self._lost_at: dict[str, float] = {}
        self._lost_unready = 0
        self._said: set[str] = set()

    def __enter__(self) -> Self:
        self._client = self._cluster.connect()
        Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        for link in self.links.values():
            link.close()

    def hear(self) -> tuple[Link, Report | Lost] | None:
        """The next news of a worker, if any comes soon. A report that has not `ended` needs an order in reply."""
        try:
            link, news = self._events.get(timeout=_POLL_SECONDS)
        except Empty:
            return None
        if link is None:
            self._check_present(news)
            return None
        if self.links.get(link.address) is not link:
            return None  # Its episodes may be with another worker by now.
        if isinstance(news, AuditError):
            news = Report(ended=True, error=news)
        if not isinstance(news, Report):
            return link, self._lose(link, news)
        for level, message in news.notes:
            self._say(level, message if level >= logging.WARNING else f"Worker {link.address}: {message}")
        link.occupied = not news.started
        if news.wanted and not link.ready:
            link.ready, self._lost_unready = True, 0
        if news.error:
            news.error.add_note(f"That was on the worker {link.address}.")
        if news.ended:
            self.links.pop(link.address).close()
        return link, news

    def _watch(self) -> None:
        try:
            while not self._closed.is_set():
                self._events.put((None, list(self._client.nthreads())))
                self._closed.wait(_POLL_SECONDS)
        except BaseException as error:
            self._events.put((None, error))

    def _check_present(self, present: list[str] | BaseException) -> None:
        where = self._cluster.address
        if isinstance(present, BaseException):
            raise RunStopped(f"Lost the scheduler at {where} ({describe_error(present, None)}). Start it again.")
        for address in self.links.keys() - set(present):
            self._events.put((self.links[address], ConnectionError()))
        if not self.accepting:
            return
        none_ready = not any(link.ready for link in self.links.values())
        if none_ready and self._lost_unready >= max(MOST_LOSSES, len(self.links)):
            raise RunStopped(f"{self._lost_unready} workers were lost before they were ready. {WHY_WORKERS_DIE}")
        self._cluster.tend(present)
        now = time.monotonic()
        for address in present:
            rested = address not in self._lost_at or now - self._lost_at[address] > _REJOIN_SECONDS
            if rested and address not in self.links and len(self.links) != self._most:
                self.links[address] = Link(self._client, address, self._job, lambda *news: self._events.put(news))
        if not present and not self._cluster.local_workers:
            self._say(logging.INFO, f"Waiting for {'another' if self._lost_at else 'a'} worker to join {where}.")
            if now - max(self._lost_at.values(), default=now) > _DESERTED_SECONDS:
                raise RunStopped(f"Every worker has left {where}, and none has joined in ten minutes. Start some.")
        elif self.links and all(link.occupied for link in self.links.values()):
            self._say(logging.INFO, "Waiting for the workers to finish other work.")

    def _lose(self, link: Link, cause: BaseException) -> Lost:
        self.links.pop(link.address).close()
        self._lost_at[link.address] = time.monotonic()
        self._lost_unready += not link.ready
        if self.accepting:
            why = "" if isinstance(cause, OSError) else f" ({describe_error(cause, None)})"
            log.warning("Lost the worker %s%s.", link.address, why)
        return Lost()

    def _say(self, level: int, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.log(level, "%s", message)


def ask_a_worker(cluster: Cluster, question: Callable[[], Any]) -> Any:
    """What a function returns on any one worker."""
    with Interrupts(), Workers(cluster, partial(answer, question), most=1) as workers:
        while True:
            link, news = workers.hear() or (None, None)
            if link and isinstance(news, Report):
                if news.error:
                    raise news.error
                if news.ended:
                    return news.result
                link.order(Instruction())
