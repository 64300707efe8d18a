"""One stock in one window, as a policy goes through it."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from retail_audit.backtest.engine.account import StockAccount
from retail_audit.backtest.run.archive import BacktestIdentity
from retail_audit.backtest.run.sample import Sample
from retail_audit.backtest.run.schedule import Selection
from retail_audit.core import policy
from retail_audit.core.arrays import BPS, Floats, frozen
from retail_audit.core.daily import DailyObservation, ForecastDecision
from retail_audit.core.errors import AuditError, InputError
from retail_audit.core.policy import Answer, Decision, Observation, answer_fields, archived_answer
from retail_audit.core.seeds import derive_seed
from retail_audit.policies.daily.base import Stage, WindowOrders

FIRST_VOLUME = 1e6
_DIGITS = 10  # Of a price as traded. Any more would be left over from its adjustment.


@dataclass(frozen=True, slots=True)
class SetAside(Answer):
    """The answer of a policy that broke down. Its episode waits for a resume while the others go on."""

    error: AuditError | None = None

    @classmethod
    def after(cls, error: AuditError) -> "SetAside":
        return cls(Decision(None), error=error)


def open_account(
    sample: Sample, selection: Selection, identity: BacktestIdentity, sizing: str = "target"
) -> StockAccount:
    conventions = identity.conventions
    lots = sample.lots(selection, conventions)
    whole_shares = lots is None or sample.traded_closes(selection) is not None
    return StockAccount(
        sample.window(selection, conventions), identity.settings, conventions, sizing, lots, whole_shares
    )


class DailyEpisode:
    """An episode that is decided in one go. `number` is its place in the run."""

    def __init__(
        self, sample: Sample, selection: Selection, identity: BacktestIdentity, label: str, number: int
    ) -> None:
        settings, conventions = identity.settings, identity.conventions
        self.past: list[tuple[Observation, Answer]] = []
        self.number, self.window, self.steps_left = number, selection.window, 1
        self._keys = {"episode": number, "policy": label, "symbol": selection.symbol}
        self._seed = settings.seed, selection.window, selection.rank, *([-settings.repeat] if settings.repeat else [])
        history, self._window = sample.history(selection), sample.window(selection, conventions)
        lots = sample.lots(selection, conventions)
        self._bars = history + self._window
        if settings.fee_bps is not None:
            fee = settings.fee_bps / BPS
        elif len(history):
            price = history.closes[-1] * (1 if lots is None else lots[0])
            fee = min(settings.fee_per_share / price, settings.max_fee)
        else:
            fee = 0.0
        reads = not settings.blind and not any(one.label == label and not one.reads for one in identity.policies)
        self.stage = Stage(
            bars=self._bars.rebased(100, FIRST_VOLUME) if conventions.levels_of_the_day else self._bars,
            first=len(history),
            conventions=conventions,
            seed=derive_seed(*self._seed),
            cost=fee + settings.slippage_bps / BPS,
            fractions=settings.fractions,
            shorts=settings.shorts,
            documents=sample.documents_of(selection, self._bars.dates, len(history)) if reads else (),
        )

    def record(self, decided: WindowOrders) -> dict[str, Any]:
        """The journal's record of a window's orders, less the last bar's, which could never fill."""
        written = [None if math.isnan(order) else order for order in decided.orders[:-1].tolist()]
        record = {**self._keys, "date": str(self.stage.bars.dates[self.stage.first]), "step": 1, "orders": written}
        if decided.up is not None:
            record["forecasts"] = np.where(decided.up[:-1], 1, -1).tolist()
        return record

    def breakdown(self, error: AuditError, step: int = 1) -> dict[str, Any]:
        self.steps_left = 0
        return {**self._keys, "step": step, "error": str(error), "bad_input": isinstance(error, InputError)}

    def restore(self, record: Mapping[str, Any]) -> None:
        self.steps_left = 0


class SteppedEpisode(DailyEpisode):
    """Holds the whole window, and hands out only its past."""

    def __init__(
        self, sample: Sample, selection: Selection, identity: BacktestIdentity, label: str, number: int
    ) -> None:
        super().__init__(sample, selection, identity, label, number)
        settings, conventions, bars = identity.settings, identity.conventions, self.stage.bars
        self.steps_left = len(self._window) - 1
        self._settings = settings
        self._scheduled = len(sample.days(selection, conventions)) - 1
        self._account = open_account(sample, selection, identity)
        self._traded = None if settings.blind else sample.traded_closes(selection)
        self._shown = self._bars.rebased(100, 1) if settings.blind else bars
        if self._traded is not None:
            self._shown = replace(self._bars, volumes=bars.volumes)
        self._documents = self.stage.documents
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
            prices=frozen(self._in_todays_terms(past.closes)),
            opens=frozen(self._in_todays_terms(past.opens)),
            highs=frozen(self._in_todays_terms(past.highs)),
            lows=frozen(self._in_todays_terms(past.lows)),
            volumes=frozen(past.volumes),
            dates=None if blind else frozen(past.dates),
            symbol=None if blind else str(self._keys["symbol"]),
            documents=self._documents[: bisect_right(self._documents, self._step, key=lambda one: one.step)],
            step=self._step,
            steps=self._scheduled,
            horizon=1,
            position=int(target) if target == int(target) else target,
            entry_price=float(self._in_todays_terms(np.array(self._entry_price))) if target else None,
            account=None if blind else self._balances(),  # Whole shares and their fees would show the price level.
            seed=derive_seed(*self._seed, self._step),
            shorts=self._settings.shorts,
            fractions=self._settings.fractions,
            scaled=blind or (self.stage.conventions.levels_of_the_day and self._traded is None),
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
        if isinstance(answer.decision, ForecastDecision) and answer.decision.direction:
            record["forecast"] = 1 if answer.decision.direction == "up" else -1
        return {**record, "action": answer.decision.action, **answer_fields(answer)}

    def restore(self, record: Mapping[str, Any]) -> None:
        """Pass over an archived step as though it had just been answered."""
        answer = archived_answer(record)
        self.past.append((self.observe(), answer))
        self.advance(answer)

    def _in_todays_terms(self, prices: Floats) -> Floats:
        """Prices adjusted only for what has happened so far, so that today's close is the one that was quoted."""
        if self._traded is None:
            return prices
        quoted, adjusted = self._traded[self._step - 1], self._window.closes[self._step - 1]
        return np.round(prices * (quoted / adjusted), _DIGITS - math.ceil(math.log10(quoted)))

    def _balances(self) -> policy.Account:
        scale = 100 / self._settings.cash
        value = self._account.value(self._step - 1) * scale
        return policy.Account(self._account.cash * scale, value, value - 100)
