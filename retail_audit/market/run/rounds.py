"""Plays the markets one after another, and archives each turn as it comes."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any, NamedTuple

from retail_audit.artifacts.journal import Journal
from retail_audit.core.errors import InputError
from retail_audit.core.market import MarketObservation, Traders, Turn
from retail_audit.core.model import Usage
from retail_audit.core.text import one_line
from retail_audit.market.engine.market import TRADING, Market, schedule
from retail_audit.market.run.archive import MarketRun, turn_record
from retail_audit.market.run.traders import Roster, is_paid
from retail_audit.models.budget import cost
from retail_audit.policies.plugins.importer import use_folder
from retail_audit.runner.interrupts import Interrupts
from retail_audit.runner.progress import Meter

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


class Progress:
    """How far a run has got, and what it has used. It refuses an `earlier` run that is another's.

    One without a decision in it is nobody's, so a mistyped address or argument can be corrected in place.
    """

    def __init__(self, roster: Roster, earlier: MarketRun | None) -> None:
        experiment = roster.experiment
        self._backend, self._markets = roster.backend, experiment.settings.markets
        pairs = zip(experiment.traders, roster.loaded, strict=True)
        self._paid = [is_paid(one) for kind, one in pairs for _ in range(kind.count)]
        models = sum(kind.model is not None for kind in experiment.seats)
        stages = [stage for stage, _ in schedule(experiment.settings, bool(models))]
        self.total = self._markets * sum(len(self._paid) if stage in TRADING else models for stage in stages)
        self.turns, self.failed, self.spent, self.usage = 0, 0, 0.0, Usage()
        self.market = experiment.new_market(1)
        for self.market in earlier.markets() if earlier else ():
            if earlier and (changes := experiment.changes_from(earlier.experiment)):
                raise InputError(
                    f"{earlier.folder.path} holds a different run: {'; '.join(changes)}. "
                    "Repeat its command to resume it, or choose another --out."
                )
            self.add([(trader, turn) for trader, own in self.market.accounts.items() for _, turn in own.past])

    @property
    def complete(self) -> bool:
        return self.market.done and self.market.number == self._markets

    def add(self, turns: Sequence[tuple[int, Turn]]) -> None:
        for trader, turn in turns:
            self.turns += 1
            self.failed += bool(turn.decision.failure)
            if turn.call:
                self.usage.add([turn.call])
                if self._paid[trader - 1]:
                    self.spent += cost(self._backend, turn.call["input_tokens"], turn.call["output_tokens"])


@dataclass
class Stepper:
    """`started` matches the roster's trader types."""

    roster: Roster
    started: Sequence[Traders]
    made: Progress
    journal: Journal
    meter: Meter
    interrupts: Interrupts
    stopping: Event
    _warned: bool = False

    def finish(self) -> None:
        experiment, made = self.roster.experiment, self.made
        types = [place for place, kind in enumerate(experiment.traders) for _ in range(kind.count)]
        while not made.complete:
            if made.market.done:
                made.market = experiment.new_market(made.market.number + 1)
            market = made.market
            actors = {n: self.started[types[n - 1]].begin(own.past) for n, own in market.accounts.items()}
            while not market.done:
                seats: list[list[Seat]] = [[] for _ in experiment.traders]
                for trader in market.waiting:
                    seats[types[trader - 1]].append(Seat(trader, actors[trader], market.observe(trader)))
                self._ask(market, seats)
                self.interrupts.hold()
                self.journal.append([market.close_round()])
                self.interrupts.release()

    def _ask(self, market: Market, seats: Sequence[Sequence[Seat]]) -> None:
        """Services and outside agents are all asked at once. Code in this process needs its own folder on the path."""
        keep = partial(self._keep, market)
        remote = []
        for one, traders, waiting in zip(self.roster.loaded, self.started, seats, strict=True):
            desk = Desk(traders, waiting, one.width or max(len(waiting), 1), own_code="arg" in one.uses)
            if one.code and one.code.folder:
                use_folder(one.code.folder)
            if not one.concurrent:
                ask_in_batches(desk, keep, self.interrupts)
            elif one.code:
                ask_concurrently([desk], keep, self.interrupts, self.stopping)
            else:
                remote.append(desk)
        ask_concurrently(remote, keep, self.interrupts, self.stopping)
        for one, waiting in zip(self.roster.loaded, seats, strict=True):
            failures = [market.accounts[seat.trader].past[-1][1].decision.failure for seat in waiting]
            if len(failures) > 1 and all(failures) and not self._warned:
                self._warned = True
                log.warning(
                    'Every reply of %s in %s round %d failed, as with "%s". The market goes on. '
                    "Read them with retail-audit show.",
                    *(one.name, market.stage, market.round, one_line(str(failures[0]))),
                )

    def _keep(self, market: Market, turns: Sequence[tuple[int, Turn]]) -> None:
        self.journal.append([turn_record(market, trader, turn) for trader, turn in turns])
        for trader, turn in turns:
            market.take(trader, turn)
        self.made.add(turns)
        self.meter.show(self.made.turns, self.made.failed)
