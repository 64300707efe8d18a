"""Asks every trader for its turn in one round of a market."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any, NamedTuple

from retail_audit.core.market import MarketObservation, Traders, Turn
from retail_audit.runner.interrupts import Interrupts

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1

# Archives some traders' turns, by their numbers.
Keep = Callable[[Sequence[tuple[int, Turn]]], None]


class Seat(NamedTuple):
    trader: int
    actor: Any
    obs: MarketObservation


@dataclass(frozen=True)
class Desk:
    """The traders of one type who have yet to answer, and how many of them to ask at once."""

    traders: Traders
    seats: Sequence[Seat]
    width: int
    own_code: bool

    def ask(self, seats: Sequence[Seat]) -> list[tuple[int, Turn]]:
        turns = self.traders.decide([seat.actor for seat in seats], [seat.obs for seat in seats])
        return [(seat.trader, turn) for seat, turn in zip(seats, turns, strict=True)]


def ask_in_batches(desk: Desk, keep: Keep, interrupts: Interrupts) -> None:
    for start in range(0, len(desk.seats), desk.width):
        turns = desk.ask(desk.seats[start : start + desk.width])
        interrupts.release()  # Code that swallowed a signal has answered for the signal, not for itself.
        interrupts.hold()
        keep(turns)
        interrupts.release()


def ask_concurrently(desks: Sequence[Desk], keep: Keep, interrupts: Interrupts, stopping: Event) -> None:
    """After an error or a first signal no call starts, and those under way are awaited and kept.

    What the user's own code answers after a signal is dropped, since the signal may have reached it too.
    """
    results: SimpleQueue[tuple[Desk, list[tuple[int, Turn]] | BaseException | None]] = SimpleQueue()

    def serve(desk: Desk, left: deque[Seat]) -> None:
        try:
            while not stopping.is_set():
                try:
                    seat = left.popleft()
                except IndexError:
                    break
                results.put((desk, desk.ask([seat])))
        except BaseException as error:
            results.put((desk, error))
            stopping.set()
        finally:
            results.put((desk, None))

    interrupts.hold()
    working, problem = 0, None
    for desk in desks:
        left = deque(desk.seats)
        for _ in range(min(desk.width, len(desk.seats))):
            Thread(target=serve, args=(desk, left), daemon=True).start()
            working += 1
    while working:
        if interrupts.pending and not stopping.is_set():
            log.info("Waiting for the calls under way. Interrupt again to abandon them.")
            stopping.set()
        with suppress(Empty):
            desk, outcome = results.get(timeout=_POLL_SECONDS)
            if outcome is None:
                working -= 1
            elif isinstance(outcome, BaseException):
                problem = problem or outcome
            elif not (desk.own_code and interrupts.pending):
                keep(outcome)
    interrupts.release()
    if problem:
        raise problem
