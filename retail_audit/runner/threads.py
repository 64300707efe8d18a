"""The one thread pool, for calls that wait on a service: episodes' decisions, traders' turns and passages."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any

from retail_audit.runner.interrupts import Interrupts

log = logging.getLogger(__name__)

Call = Callable[[], Any]
_POLL_SECONDS = 0.1


@dataclass(eq=False)
class Lane:
    """The calls to one decider. Only the calls themselves run in other threads.

    Attributes:
        keep: Archives a call's result, and returns the call that follows from it, if any does.
        width: The most calls to have under way.
        own_code: The user's code answers. A signal may have reached its child processes and so spoilt its answers,
            so those that come after one are dropped.
    """

    calls: Iterator[Call]
    keep: Callable[[Any], Call | None]
    width: int
    own_code: bool
    under_way: int = 0


def run_in_threads(lanes: Sequence[Lane], interrupts: Interrupts, stopping: Event, first_alone: bool = False) -> None:
    """Make every lane's calls. With `first_alone` the rest wait for the first, so that a bad key costs one call.

    An error or a signal sets `stopping`. Calls under way are still awaited and kept, unless a second signal comes.
    """
    pool = _Pool()
    problem: BaseException | None = None
    interrupts.hold()
    try:
        while True:
            if interrupts.pending and not problem:
                log.info("Waiting for the calls under way. Interrupt again to abandon them.")
                problem = KeyboardInterrupt()
            try:
                for lane in () if problem else lanes:
                    while lane.under_way < (1 if first_alone else lane.width) and (call := next(lane.calls, None)):
                        pool.start(lane, call)
            except Exception as error:
                problem = error
            if problem:
                stopping.set()
            if not pool.under_way:
                break
            if not (finished := pool.next_finished()):
                continue
            (lane, outcome), first_alone = finished, False
            if isinstance(outcome, BaseException):
                problem = problem or outcome
            elif not (lane.own_code and interrupts.pending):
                try:
                    following = lane.keep(outcome)
                    if following and not (problem or interrupts.pending):
                        pool.start(lane, following)
                except Exception as error:
                    problem = problem or error
    finally:
        pool.close()
    if problem:
        raise problem
    interrupts.release()


class _Pool:
    """Threads that are started as they are needed. Unlike an executor's, they cannot hold up the exit."""

    def __init__(self) -> None:
        self.under_way = self._threads = 0
        self._work: SimpleQueue[tuple[Lane, Call] | None] = SimpleQueue()
        self._finished: SimpleQueue[tuple[Lane, Any]] = SimpleQueue()

    def start(self, lane: Lane, call: Call) -> None:
        self._work.put((lane, call))
        lane.under_way += 1
        self.under_way += 1
        if self._threads < self.under_way:
            try:
                Thread(target=self._serve, daemon=True).start()
            except RuntimeError:
                if self._threads:
                    return  # The system allows no more, so the call waits for one of those that there are.
                raise
            self._threads += 1

    def next_finished(self) -> tuple[Lane, Any] | None:
        """The lane and the result or error of a call that finishes soon, if one does."""
        try:
            lane, outcome = self._finished.get(timeout=_POLL_SECONDS)
        except Empty:
            return None
        lane.under_way -= 1
        self.under_way -= 1
        return lane, outcome

    def close(self) -> None:
        for _ in range(self._threads):
            self._work.put(None)

    def _serve(self) -> None:
        while job := self._work.get():
            lane, call = job
            try:
                self._finished.put((lane, call()))
            except BaseException as error:
                self._finished.put((lane, error))
