"""Plays markets round by round, and archives each trader's turn as it comes."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from retail_audit.core.market import Turn
from retail_audit.core.model import Usage
from retail_audit.core.text import one_line
from retail_audit.market.engine.market import Market
from retail_audit.market.run.archive import Experiment, MarketRun, replay, turn_record
from retail_audit.models.registry import back_end_of
from retail_audit.policies.plugins.importer import use_folder
from retail_audit.runner.progress import Progress
from retail_audit.runner.task import Started, Stepping
from retail_audit.runner.threads import Call, Lane, run_in_threads

log = logging.getLogger(__name__)

Turns = Sequence[tuple[int, Turn]]  # Each with its trader's number.


@dataclass
class MarketEpisode:
    """A market as a worker is handed it. `steps_left` counts the turns and the rounds' closes still to come."""

    market: Market
    steps_left: int

    @property
    def number(self) -> int:
        return self.market.number

    @property
    def past(self) -> Sequence[Any]:
        return self.market.accounts[1].past

    def restore(self, record: Mapping[str, Any]) -> None:
        replay(self.market, record)
        self.steps_left -= 1


class MarketProgress(Progress):
    """A market run's progress. It is also the backlog of the markets that were unfinished when it was opened.

    The run's last turn counts only once every market has closed, so it is not complete while a close is missing.
    """

    def __init__(self, run: MarketRun) -> None:
        self._experiment = experiment = run.experiment
        self._rounds, self._turns = experiment.rounds, experiment.turns
        super().__init__(experiment.settings.markets * self._turns)
        self._paid = Usage()
        self._pays = [bool(kind.model and back_end_of(kind.model.name).paid) for kind in experiment.seats]
        self._begun: dict[int, MarketEpisode] = {}
        self._left = dict.fromkeys(range(1, experiment.settings.markets + 1))
        self._taken = self._finished = 0
        for market in run.markets():
            turns = [(trader, turn) for trader, own in market.accounts.items() for _, turn in own.past]
            for trader, turn in turns:
                self.add(turn_record(market, trader, turn))
            if market.done:
                self.add({"stage": market.stage, "round": market.round})
                del self._left[market.number]
            else:
                closes = len(self._rounds) - self._rounds.index((market.stage, market.round))
                self._begun[market.number] = MarketEpisode(market, self._turns - len(turns) + closes)

    def add(self, record: Mapping[str, Any]) -> None:
        if "trader" in record:
            self._taken += 1
            self.failed += bool(record.get("failure"))
            calls = [record["call"]] if "call" in record else record.get("calls", ())
            self.add_calls(calls)
            if self._pays[record["trader"] - 1]:
                self._paid.add(calls)
        elif (record["stage"], record["round"]) == self._rounds[-1]:
            self._finished += 1
        is_complete = self._finished == self._experiment.settings.markets
        self.done = self._taken if is_complete else min(self._taken, self.total - 1)

    def paid_usage(self) -> Usage:
        return self._paid

    def __len__(self) -> int:
        return len(self._left)

    def __iter__(self) -> Iterator[MarketEpisode]:
        for number in self._left:
            if number in self._begun:
                yield self._begun.pop(number)
            else:
                yield MarketEpisode(self._experiment.new_market(number), self._turns + len(self._rounds))


def play_markets(experiment: Experiment, episodes: Iterable[MarketEpisode], stepping: Stepping) -> None:
    """Finish each market in turn. The deciders match the experiment's trader types."""
    types = [place for place, kind in enumerate(experiment.traders) for _ in range(kind.count)]
    warned = False
    for market in (episode.market for episode in episodes):
        desks = [_Desk(market, decider) for decider in stepping.deciders]
        for trader, own in market.accounts.items():
            desk = desks[types[trader - 1]]
            desk.actors[trader] = desk.decider.policy.begin(own.past)
        while not market.done:
            _ask_everyone(desks, stepping)
            warned = warned or _warn_of_failures(experiment, desks)
            stepping.archive([market.close_round()])


@dataclass
class _Desk:
    """The traders of one type in one market, with what their decider keeps for each."""

    market: Market
    decider: Started
    actors: dict[int, Any] = field(default_factory=dict)
    asked: Sequence[int] = ()  # Those who were asked in this round.

    def calls(self, size: int) -> Iterator[Call]:
        """Calls for those who have yet to answer, so many at a time."""
        self.asked = [trader for trader in self.market.waiting if trader in self.actors]
        for start in range(0, len(self.asked), size):
            traders = self.asked[start : start + size]
            yield partial(self._ask, traders, [self.market.observe(trader) for trader in traders])

    def records(self, turns: Turns) -> Iterator[Mapping[str, Any]]:
        for trader, turn in turns:
            self.market.take(trader, turn)
            yield turn_record(self.market, trader, turn)

    def _ask(self, traders: Sequence[int], observations: Sequence[Any]) -> Turns:
        turns = self.decider.policy.decide([self.actors[trader] for trader in traders], observations)
        return list(zip(traders, turns, strict=True))


def _ask_everyone(desks: Sequence[_Desk], stepping: Stepping) -> None:
    """Get a round's turns. Services and outside agents are all asked at once, and code in this process type by type."""

    def lane(desk: _Desk) -> Lane:
        def keep(turns: Turns) -> None:
            stepping.journal.append(list(desk.records(turns)))

        return Lane(desk.calls(1), keep, desk.decider.width, own_code=bool(desk.decider.code))

    remote = []
    for desk in desks:
        decider = desk.decider
        if decider.code and decider.code.folder:
            use_folder(decider.code.folder)
        if not decider.concurrent:
            for call in desk.calls(decider.width):
                stepping.archive(desk.records(call()))
        elif decider.code:
            run_in_threads([lane(desk)], stepping.interrupts, stepping.stopping)
        else:
            remote.append(lane(desk))
    if remote:
        run_in_threads(remote, stepping.interrupts, stepping.stopping)


def _warn_of_failures(experiment: Experiment, desks: Sequence[_Desk]) -> bool:
    """Warn if every reply of some type failed in this round, and say whether that happened."""
    for kind, desk in zip(experiment.traders, desks, strict=True):
        market = desk.market
        failures = [market.accounts[trader].past[-1][1].decision.failure for trader in desk.asked]
        if len(failures) > 1 and all(failures):
            log.warning(
                'Every reply of %s in %s round %d failed, as with "%s". The market goes on. '
                "Read them with retail-audit show.",
                *(kind.name, market.stage, market.round, one_line(str(failures[0]))),
            )
            return True
    return False
