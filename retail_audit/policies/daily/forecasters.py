"""Strategies that are long while a model, fitted once on the history, expects a higher close."""

import warnings
from dataclasses import dataclass

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.daily import DailyBars
from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.settings.fields import setting
from retail_audit.policies.daily.base import Stage, TrainedStrategy, buy_or_sell
from retail_audit.signals.indicators import ema, macd, rsi, sma

_PACKAGE_CLOSES = 756


@dataclass(frozen=True)
class Arima(TrainedStrategy):
    """An ARIMA model whose coefficients stay as fitted, while each new close updates the forecast."""

    order: tuple[int, int, int] = (5, 1, 0)

    extra, packages = "backtest", ("statsmodels",)

    def __post_init__(self) -> None:
        order = tuple(self.order) if isinstance(self.order, list | tuple) else ()
        if len(order) != 3 or not all(type(part) is int and 0 <= part <= 30 for part in order):
            raise InputError(f"order is {self.order!r}. Give three whole numbers up to 30, as order=[5,1,0].")
        object.__setattr__(self, "order", order)

    def orders(self, stage: Stage) -> Floats:
        from statsmodels.tsa.arima.model import ARIMA

        history, closes = stage.bars.closes[: stage.first], stage.bars.closes[stage.first :]
        if stage.conventions.package_rules:
            history = history[:-1][-_PACKAGE_CLOSES:]
        else:  # The optimiser's tolerances suit prices near 100, and adjusted ones can be cents.
            history, closes = 100 * history / history[-1], 100 * closes / history[-1]
        with warnings.catch_warnings(action="ignore"):
            fitted = ARIMA(history, order=self.order).fit(cov_type="none")
            filtered = ARIMA(np.concatenate([history, closes]), order=self.order).filter(fitted.params, cov_type="none")
            forecasts = filtered.predict(len(history) + 1, len(history) + len(closes))
        if not np.isfinite(forecasts).all():
            raise RunStopped("ARIMA could not be fitted to this history.")
        rise = forecasts / closes - 1
        return buy_or_sell(rise > 1e-12, rise < -1e-12)


@dataclass(frozen=True)
class XGBoost(TrainedStrategy):
    """Trees fitted by squared error to whether the next close is higher."""

    rounds: int = setting(10, min=1)

    extra, packages = "backtest", ("xgboost",)

    def orders(self, stage: Stage) -> Floats:
        import xgboost

        features, closes = _features(stage.bars), stage.bars.closes
        rows = np.flatnonzero(~np.isnan(features[: stage.first - 1]).any(axis=1))  # No label reaches into the window.
        examples = xgboost.DMatrix(features[rows], label=closes[rows + 1] > closes[rows], nthread=1)
        trees = xgboost.train({"objective": "reg:squarederror", "nthread": 1}, examples, self.rounds)
        return (trees.inplace_predict(features[stage.first :]) >= 0.5).astype(float)


def _features(bars: DailyBars) -> Floats:
    closes = bars.closes
    line, signal = macd(closes)
    averages = [*(sma(closes, length) for length in (5, 10, 15, 30)), ema(closes, 9)]
    return np.column_stack(
        [bars.opens, bars.highs, bars.lows, closes, *averages, rsi(closes), line, signal, line - signal]
    )
