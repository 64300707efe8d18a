"""Calls a user's Python code, plain or async, and turns whatever it raises into one message."""

import asyncio
import inspect
import os
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from threading import Lock, Thread
from typing import Any

from retail_audit.core.errors import AuditError, InputError, RunStopped, unknown_name
from retail_audit.core.redaction import Secrets

ASYNC_BATCH_SIZE = 16
LONGEST_WAIT_SECONDS = 1e6  # Locks and sockets overflow on much more.
_STARTING = Lock()


class Unanswered(RunStopped):
    """A time-out or an outage, which says nothing about how the agent trades."""


def timed_out(name: str, seconds: float, when: str, more: str = "") -> Unanswered:
    return Unanswered(
        f"{name} gave no answer within {seconds:g} seconds {when}. If it is only slow, raise --timeout "
        f"or lower --batch-size.{more}"
    )


class Caller:
    """Makes calls into one piece of a user's code. Safe to use from many threads.

    `timeout` limits whatever is awaited. Plain code cannot be stopped.
    """

    def __init__(self, name: str, target: Any, secrets: Secrets, timeout: float | None) -> None:
        self.name = name
        self.secrets = secrets
        self._file = source_file(unbound(target))
        self._timeout = timeout
        self._under_way: set[Future[Any]] = set()

    def call(self, work: Callable[[], Any], when: str, *, on_loop: bool = False) -> Any:
        """The result of `work`, awaited if need be. With `on_loop`, it is called while the event loop runs."""
        with self.guarded(when):
            if on_loop:
                return self._await(work, when)
            result = work()
            return self._await(lambda: result, when) if inspect.isawaitable(result) else result

    @contextmanager
    def guarded(self, when: str) -> Iterator[None]:
        """Turn whatever the user's code raises in the block into a `RunStopped` that shows no key."""
        try:
            yield
        except AuditError:
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            raise RunStopped(f"{self.name} raised {describe_error(error, self._file, self.secrets)} {when}.") from error

    def close(self) -> None:
        """Cancel the async calls that were abandoned."""
        for future in list(self._under_way):
            future.cancel()

    def _await(self, work: Callable[[], Any], when: str) -> Any:
        with _STARTING:
            loop = _event_loop(os.getpid())
        future = asyncio.run_coroutine_threadsafe(_outcome(work), loop)
        self._under_way.add(future)
        try:
            seconds = None if self._timeout is None else min(self._timeout, LONGEST_WAIT_SECONDS)
            if not wait([future], seconds).done:
                raise timed_out(self.name, self._timeout or 0, when)
            result, error = future.result()
        finally:
            future.cancel()
            self._under_way.discard(future)
        if error:
            raise error
        return result


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """The process's one event loop. A client made at import stays tied to the first loop that it meets."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop


async def _outcome(work: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    try:
        result = work()
        return (await result if inspect.isawaitable(result) else result), None
    except BaseException as error:  # SystemExit, left alone, would end the loop.
        return None, error


def unbound(target: Any) -> Any:
    """The function inside a `partial`, or else the target itself."""
    return target.func if isinstance(target, partial) else target


def is_async(function: Any) -> bool:
    function = unbound(function)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def parameters_of(function: Any) -> list[str]:
    """The parameters of a function that can be given by name."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [one.name for one in found if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]


def check_call(name: str, function: Any, given: int, arguments: Mapping[str, Any], advice: str) -> None:
    """Refuse a function that cannot take `given` values and then `arguments`."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return  # Compiled callables have no signature to check.
    if not any(one.kind is one.VAR_KEYWORD for one in signature.parameters.values()):
        known = parameters_of(function)
        if unknown := arguments.keys() - known:
            hint = "" if known[given:] else "It takes none."
            raise unknown_name(f"argument of {name}:", min(unknown), known[given:], hint)
    try:
        signature.bind(*[None] * given, **arguments)
    except TypeError as error:
        raise InputError(f"{name} cannot be called ({error}). {advice} Pass more with --arg NAME=VALUE.") from error


def source_file(target: Any) -> Path | None:
    named = inspect.unwrap(target) if inspect.isclass(target) or inspect.isroutine(target) else type(target)
    try:
        return Path(inspect.getfile(named))
    except (TypeError, OSError):
        return None


def describe_error(error: BaseException, file: Path | None, secrets: Secrets | None = None) -> str:
    """The error, and the last line of the user's file that it passed through."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) == file]
    place = f" ({file.name} line {frames[-1].lineno})" if frames and file else ""
    return f"{type(error).__name__}: {(secrets or Secrets()).quote(str(error))}{place}"
