"""Lets a long/flat policy, written for the intraday audit, trade in the market."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from retail_audit.core.arrays import frozen
from retail_audit.core.book import SHOWN_DECIMALS, Book
from retail_audit.core.market import BUY, SELL, MarketDecision, MarketObservation, MarketPast, Order, Turn
from retail_audit.core.policy import Answer, Observation, Policy, answer_fields, archived_answer
from retail_audit.policies.market.rules import quote

# The audit's usual step. A policy that looks ten minutes back would fail on a shorter one.
_MINUTES_A_ROUND = 10
_MARGIN = Fraction(1, 20)


@dataclass
class _Episode:
    """One stage of a market, as the stock-day that a policy takes it for."""

    stage: str = ""
    prices: list[float] = field(default_factory=list)  # The price before each round so far.
    endowment: int = 0
    book: Book = field(default_factory=lambda: Book("account"))
    past: list[tuple[Observation, Answer]] = field(default_factory=list)
    actor: Any = None

    def observe(self, obs: MarketObservation) -> Observation:
        """Draw the rounds' prices as minutes, on a straight line from each to the next."""
        self.prices[obs.round - 1 :] = [float(obs.price)]
        if obs.round == 1:
            self.endowment = obs.shares
        ends = _MINUTES_A_ROUND * np.arange(1, obs.round + 1)
        minutes = np.interp(np.arange(1, ends[-1] + 1), ends, self.prices)
        shown = (100 * minutes / minutes[0]).round(SHOWN_DECIMALS)
        return Observation(
            prices=frozen(shown),
            step=obs.round,
            steps=obs.rounds,
            horizon=_MINUTES_A_ROUND,
            seed=obs.seed,
            memory=tuple(answer.decision.memo for _, answer in self.past if answer.decision.memo is not None),
            **self.book.shown(float(shown[-1])),
        )

    def advance(self, seen: Observation, answer: Answer) -> None:
        action = answer.decision.action
        self.book.trade(seen.step, None if action is None else int(action), float(seen.prices[-1]))
        self.past.append((seen, answer))


@dataclass
class _Trader:
    episode: _Episode


class LongFlatTraders:
    """Traders who each ask `policy` whether to be long, and send the order that `core.market.ORDER_RULE` states."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.batch_size = policy.batch_size

    def begin(self, past: MarketPast) -> _Trader:
        if not past:
            return _Trader(_Episode())
        episode = _Episode(past[-1][0].stage)
        for obs, turn in past:
            if obs.stage == episode.stage:
                texts = {"memo": turn.decision.thoughts, "failure": turn.decision.failure}
                episode.advance(episode.observe(obs), archived_answer({**turn.state, **texts}))
        if past[-1][0].round < past[-1][0].rounds:
            episode.actor = self.policy.begin(episode.past)
        return _Trader(episode)

    def decide(self, actors: Sequence[_Trader], observations: Sequence[MarketObservation]) -> list[Turn]:
        for trader, obs in zip(actors, observations, strict=True):
            if trader.episode.stage != obs.stage:  # Practice is an episode of its own.
                trader.episode = _Episode(obs.stage, actor=self.policy.begin(()))
        episodes = [trader.episode for trader in actors]
        seen = [episode.observe(obs) for episode, obs in zip(episodes, observations, strict=True)]
        answers = self.policy.decide([episode.actor for episode in episodes], seen)
        for episode, shown, answer in zip(episodes, seen, answers, strict=True):
            episode.advance(shown, answer)
        return list(map(_turn, episodes, observations, answers))


def _turn(episode: _Episode, obs: MarketObservation, answer: Answer) -> Turn:
    kept = {"action": answer.decision.action, **answer_fields(answer)}
    texts = {"thoughts": kept.pop("memo", None), "failure": kept.pop("failure", None)}
    decision = MarketDecision(_orders(answer.decision.action, episode.endowment, obs), **texts)
    calls = kept.pop("calls", ())
    return Turn(decision, state=kept, calls=calls)


def _orders(action: float | None, endowment: int, obs: MarketObservation) -> tuple[Order, ...]:
    if action is None or (wanted := endowment * (2 if action else 1)) == obs.shares:
        return ()
    if wanted > obs.shares:
        return quote(BUY, math.ceil(obs.price * (1 + _MARGIN)), obs)
    return quote(SELL, math.floor(obs.price * (1 - _MARGIN)), obs)
