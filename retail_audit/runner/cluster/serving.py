"""The functions that a client has Dask run on a worker.

The task that does a job holds no episode in its arguments. If Dask runs it again, as it does a dead worker's
tasks, it finds no session and ends. Only the client hands out work, from what it has archived.
"""

import asyncio
import logging
import pickle
import time
from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import Any

from distributed import get_worker

from retail_audit.core.errors import AuditError, InputError, RunStopped
from retail_audit.core.user_code import describe_error
from retail_audit.runner.cluster.worker_session import LEASE_SECONDS, Dismissed, Session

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
    """Dask would log each one, several times a second."""
    return record.args != (exchange.__name__,)


async def exchange(token: str, order: bytes) -> bytes | None:
    """Runs beside the task, on the worker's event loop. Bytes pass through the scheduler unread."""
    if (session := _sessions.get(token)) is None:
        return None
    report = await asyncio.to_thread(session.exchange, pickle.loads(order))
    if report.ended:
        _sessions.pop(token, None)
    return pickle.dumps(report, protocol=5)


def serve(token: str) -> None:
    """The task, whose key is its `token`."""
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
    """Dask cannot stop a running task. It marks it cancelled when its client lets go of it, or dies."""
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
