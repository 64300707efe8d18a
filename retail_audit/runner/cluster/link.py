"""A client's line to one worker."""

import pickle
import re
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import Any
from uuid import uuid4

from retail_audit.core.errors import InputError
from retail_audit.core.text import one_line
from retail_audit.core.user_code import describe_error
from retail_audit.runner.cluster.messages import Order, Report, release
from retail_audit.runner.cluster.serving import exchange, open_session, serve

_NOT_FOUND = re.compile("ModuleNotFoundError|ImportError|AttributeError|PackageNotFoundError")
_SAME = "Install the same release, with the cluster extra, on the scheduler and every worker, and restart them."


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
        self._orders: SimpleQueue[Order | None] = SimpleQueue()
        Thread(target=self._talk, args=[job], daemon=True).start()

    def order(self, order: Order) -> None:
        self._orders.put(order)

    def close(self) -> None:
        """Dask then drops the task, which tells the worker to stop."""
        self._orders.put(None)
        if self._task is not None:
            self._task.release()

    def _talk(self, job: bytes) -> None:
        token = f"retail-audit-{uuid4().hex}"
        try:
            self._check_release()
            self._call(open_session, token, job)
            self._task = self._client.submit(serve, token, key=token, workers=[self.address])
            order: Order | None = Order()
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

    def _exchange(self, token: str, order: Order) -> Report:
        answer = self._call(exchange, token, pickle.dumps(order, protocol=5))
        if self._task.status == "error":
            raise InputError(f"Dask could not start the work: {describe_error(self._task.exception(), None)}. {_SAME}")
        if answer is None or self._task.status == "cancelled":
            raise ConnectionError("The worker has no such job.")
        return pickle.loads(answer)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.run(function, *arguments, workers=[self.address])[self.address]
