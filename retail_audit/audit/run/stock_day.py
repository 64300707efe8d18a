"""One stock-day, as a policy steps through it."""

from collections.abc import Mapping
from typing import Any

from retail_audit.core.arrays import frozen
from retail_audit.core.book import SHOWN_DECIMALS, Book
from retail_audit.core.policy import Answer, Observation, answer_fields, archived_answer
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.panels.intraday.panel import Panel, minute_prices, steps_in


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
            prices=frozen(self._rounded[:minutes]),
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
