"""The simulated episodes on which `check` tries a policy: stock-days, stock-windows or markets."""

import json
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from retail_audit.audit.run.stock_day import StockDay
from retail_audit.backtest.engine.episode import SteppedEpisode
from retail_audit.backtest.run.plan import BacktestJob, make_plan
from retail_audit.core.errors import InputError
from retail_audit.core.market import MarketDecision, MarketObservation, Turn
from retail_audit.core.policy import Answer, Decision
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.fields import StudyName, field_names, refuse_unused, spelled
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.market import MarketSettings
from retail_audit.market.engine.auction import MALFORMED, screen
from retail_audit.market.engine.market import Market
from retail_audit.market.run.archive import replay, turn_record
from retail_audit.market.run.traders import MODEL_SETTINGS
from retail_audit.panels.daily.load import load_market
from retail_audit.panels.intraday.panel import sample, steps_in
from retail_audit.panels.intraday.simulate import SimulatedMarket, simulate
from retail_audit.policies.market.rules import RuleTraders

_EPISODES, _MOST_EPISODES = 6, 1000
_DRIFT_BPS = 400.0
_STILL_MINUTES = 60
_SWINGS = (1.0, 0.85, 1.3, 1.4, 1.25)
_WINDOW_DAYS = 40
_YEARS = {"y": 1, "m": 1 / 12, "d": 1 / 365}
_OF_REAL_DATA = {"symbols", "selector", "start", "end", "window", "step", "index", "keep_jumps", "as_traded"}
# Who else trades in each market in turn. The prices wander, stand still, and form a bubble.
_CROWDS, _CROWD = ("noise", "fundamental", "trend-chaser", "zero-intelligence"), 7
_ERROR = "an error in the check"


@dataclass(frozen=True)
class Choice:
    """What a check compares of an answer. `action` is None for a failure. Memos and notes may differ freely."""

    action: Hashable
    shown: str
    probability: float | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Remark:
    """Something to say of a pass's answers: a fault if it would spoil a run, and otherwise a note."""

    text: str
    is_fault: bool = False


class Episode(Protocol):
    @property
    def past(self) -> Sequence[Any]: ...

    def observe(self) -> Any: ...

    def advance(self, answer: Any, /) -> object: ...

    def restore(self, record: Mapping[str, Any], /) -> None: ...


class Course(ABC):
    """Some episodes of one study, all of one length. One more comes last, as a decoy.

    Attributes:
        noun: What messages call an episode.
        usage: What to return, for a policy whose every decision fails.
        errored: The answer with which an episode goes on after the policy raised.
        size: The number of episodes, without the decoy.
    """

    study: ClassVar[StudyName]
    noun: ClassVar[str]
    usage: ClassVar[str] = "Return 1 or 0."
    errored: ClassVar[Any] = Answer(Decision(None, failure=_ERROR))
    size: int
    steps: int

    @abstractmethod
    def episode(self, row: int) -> Episode: ...

    def when(self, step: int) -> str:
        return f"step {step}"

    def choice(self, answer: Any) -> Choice:
        action, probability = answer.decision.action, answer.decision.probability
        shown = "a failure" if action is None else str(action)
        if probability is not None:
            shown += f" (probability {probability:.4f})"
        return Choice(action, shown, probability, answer.decision.failure)

    def record(self, episode: Any, answer: Any) -> Mapping[str, Any]:
        """The episode's next answer, as a resume would read it from an archive."""
        return json.loads(json.dumps({**asdict(answer.decision), "state": answer.state}))

    def remarks(self, answered: Sequence[tuple[int, Any, Any]]) -> Iterator[Remark]:
        """Review the answers that did not fail, each given with its step and observation."""
        actions = {(step, answer.decision.action) for step, _, answer in answered}
        if len({action for _, action in actions}) == 1:
            yield Remark("It never switched between long and flat, so it would have no timing to score.")
        elif len(actions) == len({step for step, _ in actions}):
            yield Remark(f"It acted alike on every {self.noun}, whatever the prices and seeds.")

    def _sized(self, size: int, flag: str) -> int:
        if not 2 <= size <= _MOST_EPISODES:
            raise InputError(
                f"{spelled(flag)} is {size}. A check compares {self.noun}s, so give 2 to {_MOST_EPISODES:,}."
            )
        return size


class StockDays(Course):
    """One day is still for its first hour, as a halted stock is; one rises and one falls.

    The decoy's swings are wild enough to shift whatever a policy gathers across stock-days.
    """

    study, noun = "intraday", "stock-day"

    def __init__(self, settings: RunSettings) -> None:
        self.size = size = self._sized(settings.stock_days or _EPISODES, "stock_days")
        market = SimulatedMarket(dates=size + 1, stocks=1, seed=settings.seed)
        days = simulate(market)
        prices = days.prices.copy()
        prices[1, _STILL_MINUTES:] = prices[1, :-_STILL_MINUTES].copy()
        prices[1, :_STILL_MINUTES] = 100
        for row, drift_bps in zip(range(2, size), (_DRIFT_BPS, -_DRIFT_BPS), strict=False):
            prices[row] = simulate(replace(market, dates=row + 1, drift_bps=drift_bps)).prices[row]
        prices[size] *= np.interp(np.linspace(0, 1, market.minutes), np.linspace(0, 1, len(_SWINGS)), _SWINGS)
        self._sample, self._settings = sample(replace(days, prices=prices), size + 1, settings.seed), settings
        self.steps = steps_in(self._sample, settings.horizon)

    def episode(self, row: int) -> StockDay:
        return StockDay(self._sample, row, self._settings)


class StockWindows(Course):
    """The last two months of some simulated stocks, each with its history and its documents."""

    study, noun = "backtest", "stock-window"

    def __init__(self, settings: BacktestSettings) -> None:
        refuse_unused(settings, "A check", field_names(BacktestSettings) - _OF_REAL_DATA | {"selector"})
        self.size = self._sized(settings.top, "top")
        years = math.ceil(int(settings.history[:-1]) * _YEARS[settings.history[-1]]) + 1
        data = f"sim:years={years},stocks={self.size + 1},seed={settings.seed},delistings=0,listings=0"
        market = load_market(data, members=None, documents=None, bars=BarSettings())
        terms = replace(settings, selector="random", top=self.size + 1, start=str(market.days[-_WINDOW_DAYS - 1]))
        self._plan = make_plan(BacktestJob.of("random", None, None, terms, None), market)
        self.steps = self.episode(0).steps_left

    def episode(self, row: int) -> SteppedEpisode:
        identity = self._plan.identity
        return SteppedEpisode(self._plan.sample, identity.selections[row], identity, "", row)


class _Seat:
    """A market as its first trader steps through it, while built-in traders take the other seats."""

    def __init__(self, settings: MarketSettings, number: int, crowd: str) -> None:
        self.market = Market(settings, number, [False] * (1 + _CROWD))
        self.past = self.market.accounts[1].past
        self._crowd = RuleTraders(crowd)

    def observe(self) -> MarketObservation:
        return self.market.observe(1)

    def advance(self, turn: Turn) -> None:
        self.market.take(1, turn)
        self._close()

    def restore(self, record: Mapping[str, Any]) -> None:
        replay(self.market, record)
        self._close()

    def _close(self) -> None:
        for trader in list(self.market.waiting):
            self.market.take(trader, *self._crowd.decide([None], [self.market.observe(trader)]))
        self.market.close_round()


class Markets(Course):
    """Small markets, practice included, each with another kind of built-in trader. The decoy is a bubble."""

    study, noun = "market", "market"
    usage = "Return a list of orders, or a MarketDecision."
    errored = Turn(MarketDecision(failure=_ERROR))

    def __init__(self, settings: MarketSettings, forecasts: bool = True) -> None:
        refuse_unused(settings, "A check", field_names(MarketSettings) - {*MODEL_SETTINGS})
        self.size = self._sized(_EPISODES if settings.markets == 1 else settings.markets, "markets")
        self.steps = settings.practice_rounds + settings.rounds
        self._settings, self._forecasts = settings, forecasts

    def episode(self, row: int) -> _Seat:
        return _Seat(self._settings, row + 1, _CROWDS[row % len(_CROWDS)] if row < self.size else "trend-chaser")

    def when(self, step: int) -> str:
        practice = self._settings.practice_rounds
        return f"practice round {step}" if step <= practice else f"round {step - practice}"

    def choice(self, answer: Turn) -> Choice:
        decision = answer.decision
        if decision.failure:
            return Choice(None, "a failure", failure=decision.failure)
        orders = ", ".join(f"{side} {quantity} at {price}" for side, quantity, price in decision.orders) or "no order"
        forecasts = ", ".join(f"{price:g}" for price in decision.forecasts.values())
        action = tuple(decision.orders), tuple(decision.forecasts.items())
        return Choice(action, f"{orders} (forecasts {forecasts})" if forecasts else orders)

    def record(self, episode: _Seat, answer: Turn) -> Mapping[str, Any]:
        return json.loads(json.dumps(turn_record(episode.market, 1, answer)))

    def remarks(self, answered: Sequence[tuple[int, MarketObservation, Turn]]) -> Iterator[Remark]:
        orders = [order for _, obs, turn in answered for order in screen(turn.decision.orders, obs)]
        rejected = Counter(order.rejected for order in orders if order.rejected)
        if not orders:
            yield Remark("It never sent an order, so it would not trade.")
        elif rejected:
            reasons = "; ".join(f"{reason} ({times:,})" for reason, times in rejected.most_common())
            text = f"{rejected.total():,} of its {len(orders):,} orders were rejected: {reasons}."
            if is_fault := MALFORMED in rejected or rejected.total() == len(orders):
                text += " Give Order(side, quantity, price) in whole numbers, within the limits that obs states."
            yield Remark(text, is_fault)
        given = [
            0 <= turn.decision.forecasts.get(ahead, -1) <= cap
            for _, obs, turn in answered
            for ahead, cap in obs.forecast_caps.items()
        ]
        if self._forecasts and not all(given):
            yield Remark(f"{given.count(False):,} of {len(given):,} forecasts were missing or out of range.")
