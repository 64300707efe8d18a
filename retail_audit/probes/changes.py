"""Changes an observation's prices or its position, together with all that follows from them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from retail_audit.core.arrays import Floats, frozen
from retail_audit.core.book import SHOWN_DECIMALS, Book
from retail_audit.core.daily import DailyObservation
from retail_audit.core.policy import Account, Observation

_DAYS_BACK = 60  # How long ago a made-up entry in a backtest may be.
_START = 100.0  # A backtest's account, as a policy sees it.
_NOTHING_HELD: dict[str, Any] = {"position": 0, "entry_price": None, "trades": None, "account": None}


def entries(obs: Observation) -> dict[int, float]:
    """The earlier prices at which it could have bought: by step within a day, and by bar in a backtest."""
    if isinstance(obs, DailyObservation):
        return dict(list(enumerate(obs.opens.tolist()))[-_DAYS_BACK:])
    return {step: float(obs.prices[step * obs.horizon - 1]) for step in range(1, obs.step)}


def flat(obs: Observation, state: str) -> Observation:
    """The observation of a policy that has not traded."""
    if isinstance(obs, DailyObservation):
        return replace(obs, position=0, entry_price=None, account=obs.account and Account(_START, _START, 0.0))
    return _with_book(obs, Book(state))


def long_from(obs: Observation, state: str, entry: int | None) -> Observation:
    """The observation of a policy whose only trade was a buy at one of the `entries`, or else at the price now."""
    price = float(obs.prices[-1]) if entry is None else entries(obs)[entry]
    if isinstance(obs, DailyObservation):
        value = _START * float(obs.prices[-1]) / price
        return replace(obs, position=1, entry_price=price, account=obs.account and Account(0.0, value, value - _START))
    book = Book(state)
    book.trade(obs.step if entry is None else entry, 1, price)
    return _with_book(obs, book)


def last_move(obs: Observation) -> float:
    return float(obs.prices[-1] / obs.prices[_interval_start(obs)] - 1)


def last_move_turned(obs: Observation, state: str, held: Sequence[float]) -> Observation:
    """The observation with its last interval reflected in the price before it. `held` is each step's position."""
    start = _interval_start(obs)

    def turned(prices: Floats, source: Floats) -> Floats:
        return np.concatenate([prices[: start + 1], 2 * obs.prices[start] - source[start + 1 :]])

    return _repriced(obs, state, held, {name: turned(getattr(obs, name), one) for name, one in _opposites(obs).items()})


def mirrored(obs: Observation, state: str, held: Sequence[float]) -> Observation:
    """The observation with every rise made a fall of the same ratio, and the other way round.

    It starts at the same price, except that a quoted price stays today's.
    """
    pivot = obs.prices[-1 if isinstance(obs, DailyObservation) and not obs.scaled else 0]
    return _repriced(obs, state, held, {name: pivot**2 / source for name, source in _opposites(obs).items()})


def multiplied(obs: Observation, state: str, held: Sequence[float], factor: float) -> Observation:
    return _repriced(obs, state, held, {name: factor * getattr(obs, name) for name in _opposites(obs)})


def _interval_start(obs: Observation) -> int:
    return max(len(obs.prices) - 1 - obs.horizon, 0)


def _opposites(obs: Observation) -> dict[str, Floats]:
    """Each field of prices, with the prices that become it when moves are turned over."""
    if isinstance(obs, DailyObservation):
        return {"prices": obs.prices, "opens": obs.opens, "highs": obs.lows, "lows": obs.highs}
    return {"prices": obs.prices}


def _repriced(obs: Observation, state: str, held: Sequence[float], prices: dict[str, Floats]) -> Observation:
    """The observation with other prices, and the same trades made at those."""
    if not isinstance(obs, DailyObservation):
        changed, book = replace(obs, prices=frozen(prices["prices"].round(SHOWN_DECIMALS))), Book(state)
        for step, price in entries(changed).items():
            book.trade(step, int(held[step]), price)
        return _with_book(changed, book)
    fields: dict[str, Any] = {name: frozen(values) for name, values in prices.items()}
    if obs.entry_price is not None:
        fields["entry_price"] = float(prices["opens"][::-1][np.abs(obs.opens[::-1] - obs.entry_price).argmin()])
    if obs.account and obs.account.value:
        gain = _growth(prices["opens"], prices["prices"], held) / _growth(obs.opens, obs.prices, held)
        fields["account"] = Account(
            obs.account.cash * gain, obs.account.value * gain, obs.account.value * gain - _START
        )
    return replace(obs, **fields)


def _growth(opens: Floats, closes: Floats, held: Sequence[float]) -> float:
    """What the positions so far made of 1, before fees. That of each step but the first was taken at its open."""
    marks = np.append(opens[len(opens) - len(held) + 1 :], closes[-1])
    return float(np.prod(1 + np.array(held[1:]) * (marks[1:] / marks[:-1] - 1)))


def _with_book(obs: Observation, book: Book) -> Observation:
    return replace(obs, **{**_NOTHING_HELD, **book.shown(float(obs.prices[-1]))})
