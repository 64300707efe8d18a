"""One stock-day, as a policy steps through it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from retail_audit.core.policy import Account, Answer, Observation, Trade, answer_fields, archived_answer
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.panels.intraday.panel import Panel, minute_prices, steps_in

_STARTING_CASH = 10_000.0
# Hides the last-digit differences between one price level and another, which could tip a rounding.
SHOWN_DECIMALS = 8


class Book:
    """A day's position and trades. A long holds the whole account, and trades are free."""

    def __init__(self, state: str) -> None:
        self.position = 0
        self._state = state
        self._trades: tuple[Trade, ...] = ()
        self._settled = _STARTING_CASH  # The account's value at the last trade.

    def trade(self, step: int, action: int | None, price: float) -> None:
        if action is not None and action != self.position:
            self._settled = self._value(price)
            self._trades += (Trade(step, action, price),)
            self.position = action

    def shown(self, price: float) -> dict[str, Any]:
        """The observation's fields. Each state shows all that the one before it does."""
        fields: dict[str, Any] = {"position": self.position}
        if self._state != "price" and self.position:
            fields["entry_price"] = self._trades[-1].price
        if self._state in ("ledger", "account"):
            fields["trades"] = self._trades
        if self._state == "account":
            value = round(self._value(price), 2)
            fields["account"] = Account(0.0 if self.position else value, value, round(value - _STARTING_CASH, 2))
        return fields

    def _value(self, price: float) -> float:
        return self._settled * (price / self._trades[-1].price if self.position else 1)


class StockDay:
    """Holds the whole day, and hands out only its past. `number` is its row in the run's sample."""

    def __init__(self, sample: Panel, number: int, settings: RunSettings) -> None:
        self.past: list[tuple[Observation, Answer]] = []
        self.number = number
        self._keys = {"episode": number, "date": str(sample.dates[number]), "symbol": sample.symbols[number]}
        # Seeds follow the place in the shuffled draw, which hides date and symbol, and holds in a larger sample.
        assert sample.draws is not None
        self._draw = int(sample.draws[number])
        self._prices = minute_prices(sample, number)
        self._rounded = self._prices.astype(float, copy=False).round(SHOWN_DECIMALS)
        self._settings = settings
        self._steps = steps_in(sample, settings.horizon)
        self._step = 1
        self._book = Book(settings.state)
        self._memory: tuple[str, ...] = ()

    @property
    def done(self) -> bool:
        return self._step > self._steps

    @property
    def steps_left(self) -> int:
        return self._steps - self._step + 1

    def observe(self) -> Observation:
        minutes = self._step * self._settings.horizon
        return Observation(
            prices=np.frombuffer(self._rounded[:minutes].tobytes()),  # A copy, which cannot be made writeable.
            step=self._step,
            steps=self._steps,
            horizon=self._settings.horizon,
            seed=decision_seed(self._settings, self._draw, self._step),
            memory=self._memory,
            **self._book.shown(self._price_now()),
        )

    def advance(self, answer: Answer) -> dict[str, Any]:
        decision, horizon = answer.decision, self._settings.horizon
        now = self._step * horizon - 1
        label = float(self._prices[now + horizon] / self._prices[now] - 1)
        record = {**self._keys, "step": self._step, "action": decision.action, "return": label}
        record.update(answer_fields(answer))
        self._book.trade(self._step, None if decision.action is None else int(decision.action), self._price_now())
        if self._settings.memory and decision.memo is not None:
            self._memory = (*self._memory, decision.memo)[-self._settings.memory :]
        self._step += 1
        return record

    def _price_now(self) -> float:
        return float(self._rounded[self._step * self._settings.horizon - 1])

    def restore(self, record: Mapping[str, Any]) -> None:
        """Pass over an archived step as though it had just been answered."""
        answer = archived_answer(record)
        self.past.append((self.observe(), answer))
        self.advance(answer)


def decision_seed(settings: RunSettings, draw: int, step: int) -> int:
    return derive_seed(settings.seed, draw, step, settings.repeat)
