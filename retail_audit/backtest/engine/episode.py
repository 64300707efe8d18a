"""One stock in one window, as a policy goes through it."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from retail_audit.backtest.engine.account import StockAccount
from retail_audit.backtest.run.sample import Sample
from retail_audit.backtest.run.schedule import Selection
from retail_audit.core import policy
from retail_audit.core.arrays import BPS, Array
from retail_audit.core.daily import DailyBars, DailyObservation
from retail_audit.core.errors import AuditError, InputError
from retail_audit.core.policy import Answer, Decision, Observation, answer_fields, archived_answer
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.backtest import CONVENTIONS, BacktestSettings
from retail_audit.policies.daily.base import Stage

_BLIND_DECIMALS = 8  # Hides the last-digit differences between one price level and another.


@dataclass(frozen=True, slots=True)
class SetAside(Answer):
    """The answer of a policy that broke down. Its episode waits for a resume while the others go on."""

    error: AuditError | None = None

    @classmethod
    def after(cls, error: AuditError) -> "SetAside":
        return cls(Decision(None), error=error)


class DailyEpisode:
    """An episode that is decided in one go. `number` is its place in the run."""

    def __init__(
        self, sample: Sample, selection: Selection, settings: BacktestSettings, label: str, number: int
    ) -> None:
        self.past: list[tuple[Observation, Answer]] = []
        self.number, self.window, self.steps_left = number, selection.window, 1
        self._keys = {"episode": number, "policy": label, "symbol": selection.symbol}
        self._seed = settings.seed, selection.window, selection.rank
        conventions, history = CONVENTIONS[settings.conventions], sample.history(selection)
        fee = min(settings.fee_per_share / history.closes[-1], settings.max_fee) if len(history) else 0.0
        self.stage = Stage(
            bars=history + sample.window(selection, conventions),
            first=len(history),
            conventions=conventions,
            seed=derive_seed(*self._seed),
            cost=fee + settings.slippage_bps / BPS,
            fractions=settings.fractions,
            shorts=settings.shorts,
        )

    def record(self, orders: Array) -> dict[str, Any]:
        """The journal's record of a window's orders, less the last bar's, which could never fill."""
        written = [None if math.isnan(order) else order for order in orders[:-1].tolist()]
        return {**self._keys, "date": str(self.stage.bars.dates[self.stage.first]), "step": 1, "orders": written}

    def breakdown(self, error: AuditError, step: int = 1) -> dict[str, Any]:
        self.steps_left = 0
        return {**self._keys, "step": step, "error": str(error), "bad_input": isinstance(error, InputError)}

    def restore(self, record: Mapping[str, Any]) -> None:
        self.steps_left = 0


class SteppedEpisode(DailyEpisode):
    """Holds the whole window, and hands out only its past."""

    def __init__(
        self, sample: Sample, selection: Selection, settings: BacktestSettings, label: str, number: int
    ) -> None:
        super().__init__(sample, selection, settings, label, number)
        bars, first, conventions = self.stage.bars, self.stage.first, self.stage.conventions
        self.steps_left = len(bars) - first - 1
        self._settings = settings
        self._scheduled = len(sample.days(selection, conventions)) - 1
        self._account = StockAccount(bars[first:], settings, conventions)
        self._shown = _blinded(bars) if settings.blind else bars
        self._documents = () if settings.blind else sample.documents_of(selection, bars.dates, first)
        self._step = 1
        self._entry_price: float | None = None

    @property
    def done(self) -> bool:
        return not self.steps_left

    @property
    def today(self) -> np.datetime64:
        return self.stage.bars.dates[self.stage.first + self._step - 1]

    def observe(self) -> DailyObservation:
        blind, target = self._settings.blind, self._account.target
        past = self._shown[: self.stage.first + self._step]
        return DailyObservation(
            prices=_frozen(past.closes),
            opens=_frozen(past.opens),
            highs=_frozen(past.highs),
            lows=_frozen(past.lows),
            volumes=_frozen(past.volumes),
            dates=None if blind else _frozen(past.dates),
            symbol=None if blind else str(self._keys["symbol"]),
            documents=self._documents[: bisect_right(self._documents, self._step, key=lambda one: one.step)],
            step=self._step,
            steps=self._scheduled,
            horizon=1,
            position=int(target) if target == int(target) else target,
            entry_price=self._entry_price if target else None,
            account=None if blind else self._balances(),  # Whole shares and their fees would show the price level.
            seed=derive_seed(*self._seed, self._step),
            shorts=self._settings.shorts,
            fractions=self._settings.fractions,
        )

    def advance(self, answer: Answer) -> dict[str, Any]:
        if isinstance(answer, SetAside) and answer.error:
            return self.breakdown(answer.error, self._step)
        today, held = self.stage.first + self._step - 1, self._account.shares
        record = {**self._keys, "date": str(self.today), "step": self._step}
        self._account.act(self._step - 1, answer.decision.action)
        if held * self._account.shares <= 0:
            self._entry_price = float(self._shown.opens[today + 1])
        self._step, self.steps_left = self._step + 1, self.steps_left - 1
        return {**record, "action": answer.decision.action, **answer_fields(answer)}

    def restore(self, record: Mapping[str, Any]) -> None:
        """Pass over an archived step as though it had just been answered."""
        answer = archived_answer(record)
        self.past.append((self.observe(), answer))
        self.advance(answer)

    def _balances(self) -> policy.Account:
        scale = 100 / self._settings.cash
        value = self._account.value(self._step - 1) * scale
        return policy.Account(self._account.cash * scale, value, value - 100)


def _frozen(values: Array) -> Array:
    """A copy, which cannot be made writeable."""
    return np.frombuffer(values.tobytes(), values.dtype)


def _blinded(bars: DailyBars) -> DailyBars:
    traded = bars.volumes[bars.volumes > 0]
    scales = dict.fromkeys(("opens", "highs", "lows", "closes"), 100 / bars.closes[0])
    scales["volumes"] = 1 / traded[0] if len(traded) else 1
    return replace(bars, **{name: (vars(bars)[name] * scale).round(_BLIND_DECIMALS) for name, scale in scales.items()})
