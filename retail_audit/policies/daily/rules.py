"""FINSABER's seven rules, with the parameters of its Table 8, and two baselines. Each starts a window in cash."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from retail_audit.core.arrays import Bools, Floats, carry_forward
from retail_audit.core.daily import DailyBars
from retail_audit.core.errors import InputError
from retail_audit.core.settings.fields import setting
from retail_audit.policies.daily.base import Stage, WindowStrategy, buy_or_sell
from retail_audit.signals.indicators import atr, previous, sma, trailing, wma


class Rule(WindowStrategy):
    package_size: ClassVar[float] = 1.0
    package_exit: ClassVar[float] = 0.0

    def orders(self, stage: Stage) -> Floats:
        begin = stage.first if stage.conventions.warm_up_inside else 0
        buy, sell = (signal[stage.first - begin :] for signal in self.signals(stage.bars[begin:]))
        if stage.conventions.package_rules:
            return buy_or_sell(buy, sell, self.package_size, self.package_exit)
        return buy_or_sell(buy, sell)

    @abstractmethod
    def signals(self, bars: DailyBars) -> tuple[Bools, Bools]:
        """Where it buys, and where it sells."""


@dataclass(frozen=True)
class BuyAndHold(Rule):
    def history_needed(self) -> int:
        return 0

    def signals(self, bars: DailyBars) -> tuple[Bools, Bools]:
        return np.ones(len(bars), bool), np.zeros(len(bars), bool)


@dataclass(frozen=True)
class SmaCross(Rule):
    fast: int = setting(10, min=1)
    slow: int = setting(20, min=2)

    package_defaults: ClassVar[dict[str, Any]] = {"fast": 20, "slow": 100}
    package_size, package_exit, package_sizing = 0.95, -0.95, "cash"
    average = staticmethod(sma)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fast >= self.slow:
            raise InputError(f"fast is {self.fast} and slow is {self.slow}. Make the fast average the shorter.")

    def history_needed(self) -> int:
        return self.slow

    def signals(self, bars: DailyBars) -> tuple[Bools, Bools]:
        return _crossings(self.average(bars.closes, self.fast), self.average(bars.closes, self.slow))


@dataclass(frozen=True)
class WmaCross(SmaCross):
    average = staticmethod(wma)


@dataclass(frozen=True)
class AtrBand(Rule):
    period: int = setting(14, min=2)
    multiplier: float = 1.5

    package_sizing = "top-up"

    def history_needed(self) -> int:
        return self.period

    def signals(self, bars: DailyBars) -> tuple[Bools, Bools]:
        middle, width = sma(bars.closes, self.period), self.multiplier * atr(bars, self.period)
        over_lower, under_upper = bars.lows - (middle - width), middle + width - bars.highs
        return (over_lower <= 0) & (previous(over_lower) > 0), (under_upper <= 0) & (previous(under_upper) > 0)


@dataclass(frozen=True)
class Bollinger(Rule):
    period: int = setting(20, min=2)
    multiplier: float = 2.0

    package_sizing = "top-up"

    def history_needed(self) -> int:
        return self.period - 1

    def signals(self, bars: DailyBars) -> tuple[Bools, Bools]:
        recent = trailing(bars.closes, self.period)
        middle, width = recent.mean(axis=1), self.multiplier * recent.std(axis=1)
        return _crossings(bars.closes, middle - width)[1], _crossings(bars.closes, middle + width)[0]


@dataclass(frozen=True)
class TrendFollowing(Rule):
    period: int = setting(20, min=2)
    multiplier: float = 2.0
    atr_period: int = setting(10, min=1)

    package_size = 0.95

    def history_needed(self) -> int:
        return max(self.period - 1, self.atr_period)

    def signals(self, bars: DailyBars) -> tuple[Bools, Bools]:
        highest, stop = trailing(bars.closes, self.period).max(axis=1), self.multiplier * atr(bars, self.atr_period)
        return (bars.closes >= highest) & ~np.isnan(stop), bars.closes < highest - stop


@dataclass(frozen=True)
class TurnOfMonth(Rule):
    """Buys in a month's last `days_before` calendar days, and sells from the next one's `days_after`th weekday."""

    days_before: int = setting(5, min=1)
    days_after: int = setting(3, min=1)

    package_size, package_sizing = 0.95, "rebalance"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.days_before > 12 or self.days_after > 10:
            raise InputError("turn-of-month would never leave. Give days_before up to 12, and days_after up to 10.")

    def history_needed(self) -> int:
        return 0

    def signals(self, bars: DailyBars) -> tuple[Bools, Bools]:
        months = bars.dates.astype("datetime64[M]")
        first, following = months.astype("datetime64[D]"), (months + 1).astype("datetime64[D]")
        leaving = np.busday_offset(first, self.days_after - 1, roll="forward")
        return (following - bars.dates).astype(int) <= self.days_before, bars.dates >= leaving


def _crossings(line: Floats, other: Floats) -> tuple[Bools, Bools]:
    """Where `line` goes over `other`, and where under. A tie, to within rounding, keeps the earlier side."""
    gap = line - other
    side = carry_forward(np.where(np.abs(gap) <= 1e-12 * np.abs(other), np.nan, np.sign(gap))[None])[0]
    before = previous(side)
    return (side > 0) & (before < 0), (side < 0) & (before > 0)


@dataclass(frozen=True)
class RecentMomentum(WindowStrategy):
    """Long after a rise over `window` days. Otherwise it is short, or flat where the run allows no shorts."""

    window: int = setting(5, min=1)

    follows: ClassVar[bool] = True

    def history_needed(self) -> int:
        return self.window

    def orders(self, stage: Stage) -> Floats:
        begin = stage.first if stage.conventions.warm_up_inside else 0
        closes = trailing(stage.bars.closes[begin:], self.window + 1)[stage.first - begin :]
        lean = (closes[:, -1] - closes[:, 0]) * (1 if self.follows else -1)
        return buy_or_sell(lean > 0, ~np.isnan(lean), exit_to=-1.0 if stage.shorts else 0.0)


@dataclass(frozen=True)
class MeanReversion(RecentMomentum):
    """Long after a fall over `window` days."""

    follows = False
