"""A worker's side of one job: it asks for episodes, and holds what it decides until the client has archived it."""

import asyncio
import logging
import pickle
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from threading import Condition, Event, Lock, Thread
from typing import Any

from distributed import get_worker

from retail_audit.artifacts.journal import Journal
from retail_audit.core.errors import AuditError, InputError, RunStopped
from retail_audit.core.user_code import describe_error
from retail_audit.models.budget import Tokens
from retail_audit.runner.cluster.messages import Instruction, Report
from retail_audit.runner.task import PortableEpisode

LEASE_SECONDS = 60.0  # A client that keeps a worker waiting for this long is taken for dead.
_AHEAD_SECONDS = 1.0  # How far a worker may get ahead of the archive.
_GATHER_SECONDS = 0.02  # The shortest time between reports of decisions.
_POLL_SECONDS = 0.25
_SUPPLY_SECONDS = 0.5  # A worker that asks for episodes more often than this asks for more at once.
_MOST_WANTED = 1024


class Dismissed(RunStopped):
    """The client has asked the worker to stop, or has gone."""


class Session:
    """One job, shared by its threads and the client's calls. `is_wanted` is false once Dask has dropped the task.

    It is also the job's `Till`, which passes everything on to the client's.
    """

    def __init__(self, job: bytes) -> None:
        self.job = job
        self.journal = _Relay(self, "decisions")
        self.pending = _Relay(self, "calls")
        self.is_wanted: Callable[[], bool] = lambda: True
        self.started = self.ended = False
        self.heard = time.monotonic()
        self._changed = Condition()
        self._report = Report()
        self._inbox: deque[PortableEpisode] = deque()
        self._granted: set[Hashable] = set()
        self._asking = self._stopping = False
        self._wanted, self._supplied = 1, 0.0
        self._unsent_since: float | None = None
        self._unarchived_since: float | None = None

    @property
    def stopping(self) -> bool:
        return self._stopping or not self.is_wanted()

    def rounds(self) -> Iterator[Iterator[PortableEpisode]]:
        """Streams of episodes until the job is over. One ends when the client has no more for now."""
        while not self.stopping:
            if first := self._next():
                yield chain([first], iter(self._next, None))
            else:
                with self._changed:
                    self._changed.wait_for(lambda: self.stopping, _POLL_SECONDS)

    @contextmanager
    def signalling(self) -> Iterator[Event]:
        """An event that is set once the job is stopping, so that no call waits to be tried again."""
        event = Event()

        def watch() -> None:
            while not event.wait(_POLL_SECONDS):
                if self.stopping:
                    event.set()

        Thread(target=watch, daemon=True).start()
        try:
            yield event
        finally:
            event.set()

    def send(self, kind: str, lines: bytes) -> None:
        """Queue records for the client. They are kept even when this raises, since it may be waiting for them."""
        with self._changed:
            getattr(self._report, kind).append(lines)
            if self._unsent_since is None:
                self._unsent_since = time.monotonic()
                self._changed.notify_all()
            self._await_client(self._is_close_to_archive)
        if self.stopping:
            raise Dismissed("The run is stopping.")

    def hold(self, ticket: Hashable, expected: Tokens, stopping: Event) -> None:
        with self._changed:
            self._report.holds[ticket] = expected
            self._changed.notify_all()
            while not (self.stopping or stopping.is_set()):
                if self._changed.wait_for(lambda: ticket in self._granted, _POLL_SECONDS):
                    self._granted.remove(ticket)
                    return
                self._stopping |= time.monotonic() - self.heard > LEASE_SECONDS
            self._report.settled[ticket] = Tokens()
        raise Dismissed("The run is stopping.")

    def settle(self, ticket: Hashable, used: Tokens | None) -> None:
        with self._changed:
            self._report.settled[ticket] = used

    def note(self, level: int, message: str) -> None:
        with self._changed:
            self._report.notes.append((level, message))

    def end(self, result: Any, error: AuditError | None) -> None:
        with self._changed:
            self.ended, self._report.result, self._report.error = True, result, error
            self._changed.notify_all()

    def exchange(self, order: Instruction) -> Report:
        """Take the client's order, and give the next report, which may have nothing in it."""
        with self._changed:
            self.heard, self._unarchived_since = time.monotonic(), None
            self._stopping |= order.stop
            self._granted.update(order.granted)
            if order.calls is not None:
                self.pending.known = order.calls
            if order.episodes is not None:
                self._inbox.extend(order.episodes)
                self._asking = False
            self._changed.notify_all()
            self._changed.wait_for(self._needs_answer, _GATHER_SECONDS)
            self._changed.wait_for(lambda: self._needs_answer() or self._unsent_since, _POLL_SECONDS)
            report, self._report = self._report, Report()
            report.wanted, report.started, report.ended = self._wanted if self._asking else 0, self.started, self.ended
            self._unarchived_since, self._unsent_since = self._unsent_since, None
            return report

    def _needs_answer(self) -> bool:
        return self._asking or self.ended or bool(self._report.holds)

    def _next(self) -> PortableEpisode | None:
        with self._changed:
            if not (self._inbox or self.stopping):
                self._asking = True
                soon = time.monotonic() - self._supplied < _SUPPLY_SECONDS
                self._wanted = min(2 * self._wanted, _MOST_WANTED) if soon else max(self._wanted // 2, 1)
                self._changed.notify_all()
                self._await_client(lambda: not self._asking)
                self._asking, self._supplied = False, time.monotonic() if self._inbox else 0.0
            return self._inbox.popleft() if self._inbox and not self.stopping else None

    def _is_close_to_archive(self) -> bool:
        oldest = self._unarchived_since or self._unsent_since
        return oldest is None or time.monotonic() - oldest < _AHEAD_SECONDS

    def _await_client(self, answered: Callable[[], bool]) -> None:
        deadline = time.monotonic() + LEASE_SECONDS
        while not self._changed.wait_for(lambda: answered() or self.stopping, _POLL_SECONDS):
            self._stopping = time.monotonic() > deadline


class _Relay(Journal):
    """Stands in for one of the client's files. `known` is what the client says that file holds."""

    def __init__(self, session: Session, kind: str) -> None:
        self._session = session
        self._kind = kind
        self.known: dict[str, dict[str, Any]] = {}

    def _write(self, data: memoryview, records: int) -> None:
        self._session.send(self._kind, bytes(data))


Job = Callable[[Session], Any]

_sessions: dict[str, Session] = {}
_turn = Lock()  # A worker has one model, so it does one job at a time however many threads it has.


def open_session(token: str, job: bytes) -> None:
    logging.getLogger("distributed.worker").addFilter(_is_not_an_exchange)
    for old, session in list(_sessions.items()):
        if (session.ended or not session.started) and time.monotonic() - session.heard > LEASE_SECONDS:
            del _sessions[old]
    _sessions[token] = Session(job)


def _is_not_an_exchange(record: logging.LogRecord) -> bool:
    """Filter Dask's log, which would note several exchanges a second."""
    return record.args != (exchange.__name__,)


async def exchange(token: str, order: bytes) -> bytes | None:
    """Trade an instruction for a report, on the worker's event loop. The scheduler passes the bytes unread."""
    if (session := _sessions.get(token)) is None:
        return None
    report = await asyncio.to_thread(session.exchange, pickle.loads(order))
    if report.ended:
        _sessions.pop(token, None)
    return pickle.dumps(report, protocol=5)


def serve(token: str) -> None:
    """Run a session's job, as the Dask task whose key is its `token`."""
    worker = get_worker()
    with _turn:
        if (session := _sessions.get(token)) is None or session.started:
            return
        session.is_wanted = partial(_is_wanted, worker, token)
        session.started = True
        logger, handler = logging.getLogger("retail_audit"), _Forwarding(session)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            session.end(pickle.loads(session.job)(session), None)
        except Dismissed:
            session.end(None, None)
        except AuditError as error:  # A plain copy, without the causes, which may hold a key or not pickle.
            session.end(None, (InputError if isinstance(error, InputError) else RunStopped)(str(error)))
        except BaseException as error:
            session.end(None, RunStopped(f"The work raised {describe_error(error, None)}."))
        finally:
            logger.removeHandler(handler)


def _is_wanted(worker: Any, token: str) -> bool:
    """Whether a task is still wanted. Dask cannot stop one, and marks it cancelled when its client lets go."""
    state = getattr(worker.state.tasks.get(token), "state", None)
    return state in ("executing", "long-running") and worker.status.name not in ("closing", "closed")


def answer(question: Callable[[], Any], session: Session) -> Any:
    """A job that takes no episodes."""
    return question()


class _Forwarding(logging.Handler):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def emit(self, record: logging.LogRecord) -> None:
        self._session.note(record.levelno, record.getMessage())
