"""Steps episodes side by side, each at its own pace, for policies that wait on a service."""

import logging
from collections.abc import Iterable
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any

from retail_audit.artifacts.journal import Journal
from retail_audit.core.policy import Answer, Observation, Policy
from retail_audit.runner.batches import Advanced, Episode
from retail_audit.runner.interrupts import Interrupts

log = logging.getLogger(__name__)

Seat = tuple[Episode, Any]
_POLL_SECONDS = 0.1


def run_concurrently(
    episodes: Iterable[Episode],
    policy: Policy,
    journal: Journal,
    advanced: Advanced,
    stopping: Event,
    *,
    own_code: bool,
) -> None:
    """Keep `policy.batch_size` decisions under way. The first goes alone, so a bad key costs one call.

    An error or a signal sets `stopping`. Decisions already under way are still awaited and archived,
    unless a second signal comes. Those of the user's `own_code` are dropped after a signal, which may
    have reached its child processes and so spoilt its answers.
    """
    waiting = iter(episodes)
    work: SimpleQueue[tuple[Seat, Observation] | None] = SimpleQueue()
    results: SimpleQueue[tuple[Seat, Answer | BaseException]] = SimpleQueue()
    problem: BaseException | None = None
    under_way, width = 0, 1

    def serve() -> None:
        while job := work.get():
            seat, obs = job
            try:
                results.put((seat, policy.decide([seat[1]], [obs])[0]))
            except BaseException as error:
                results.put((seat, error))

    for _ in range(policy.batch_size):
        Thread(target=serve, daemon=True).start()  # Unlike an executor's, these cannot hold up the exit.
    try:
        with Interrupts() as interrupts:
            interrupts.hold()
            while True:
                if interrupts.pending and not problem:
                    log.info("Waiting for the calls under way. Interrupt again to abandon them.")
                    problem = KeyboardInterrupt()
                if problem:
                    stopping.set()
                while not problem and under_way < width and (episode := next(waiting, None)):
                    try:
                        work.put(((episode, policy.begin(episode.past)), episode.observe()))
                        under_way += 1
                    except Exception as error:
                        problem = error
                if not under_way:
                    break
                try:
                    seat, outcome = results.get(timeout=_POLL_SECONDS)
                except Empty:
                    continue
                under_way -= 1
                if own_code and interrupts.pending:
                    continue
                try:
                    if isinstance(outcome, BaseException):
                        raise outcome
                    journal.append([seat[0].advance(outcome)])
                    advanced([outcome])
                except Exception as error:
                    problem = problem or error
                width = policy.batch_size
                if not (problem or interrupts.pending or seat[0].done):
                    work.put((seat, seat[0].observe()))
                    under_way += 1
    finally:
        stopping.set()
        for _ in range(policy.batch_size):
            work.put(None)
    if problem:
        raise problem
