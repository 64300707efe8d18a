"""Past-only price features."""

from collections.abc import Callable

import numpy as np

from retail_audit.core.arrays import Array, Floats, divide
from retail_audit.core.daily import DailyBars
from retail_audit.signals.indicators import previous
from retail_audit.signals.rules import day_return, last_return

_WIDEST = 5.0  # In deviations.


def at_decisions(signal: Callable[[Floats, int], Array], prices: Floats, horizon: int, steps: int) -> Array:
    """A signal at every decision, as (stock-days, steps, ...). It is handed only the prices up to each."""
    return np.stack([signal(prices[:, : step * horizon], horizon) for step in range(1, steps + 1)], axis=1)


def tabular_features(prices: Floats, horizon: int) -> Array:
    """The 38 features that the trained controls read. A window longer than the day so far is cut to it."""
    day = prices.shape[1]
    moves = np.diff(np.log(prices), axis=1, prepend=np.log(prices[:, :1]))
    now = prices[:, -1]

    def place_in_range(window: Floats) -> Floats:
        return divide(now - window.min(axis=1), np.ptp(window, axis=1), fill=0.5)

    def rising_share(window: Floats) -> Floats:
        return divide(window.clip(0).sum(axis=1), np.abs(window).sum(axis=1), fill=0.5)

    recent = moves[:, -30:]
    columns = [
        *(last_return(prices, window) for window in (1, 2, 3, 5, 10, 15, 20, 30, 45, 60, 90, 120)),
        *(last_return(prices[:, : max(day - back * horizon, 1)], horizon) for back in range(3)),
        day_return(prices),
        *(np.sqrt(np.mean(moves[:, -window:] ** 2, axis=1)) for window in (5, 10, 30, 60, day)),
        *(now / prices[:, -window:].mean(axis=1) - 1 for window in (5, 10, 30, 60, day)),
        *(place_in_range(prices[:, -window:]) for window in (10, 30, 60, day)),
        now / prices.max(axis=1) - 1,
        now / prices.min(axis=1) - 1,
        *((moves[:, -window:] > 0).mean(axis=1) for window in (10, 30)),
        *(rising_share(moves[:, -window:]) for window in (14, 60)),
        divide((recent[:, 1:] * recent[:, :-1]).sum(axis=1), (recent**2).sum(axis=1), fill=0),
        np.full(len(prices), day),
    ]
    return np.stack(columns, axis=1).astype(np.float32)


def minute_features(prices: Floats) -> Array:
    """Seven features at every minute, as (stock-days, minutes, 7). Each looks only backwards."""
    level = np.log(prices / prices[:, :1])
    minutes = np.arange(prices.shape[1])
    one, five, fifteen = (level - level[:, np.maximum(minutes - window, 0)] for window in (1, 5, 15))
    high, low = np.maximum.accumulate(level, axis=1), np.minimum.accumulate(level, axis=1)
    return np.stack([one, np.abs(one), five, fifteen, level, level - high, level - low], axis=2).astype(np.float32)


def candle_features(bars: DailyBars) -> Floats:
    """Five features of each daily bar: the logs of its prices and its volume, each against the day before's.

    They are 0 on the first bar, and where a volume is unknown.
    """
    prices = np.column_stack([bars.closes, bars.opens, bars.highs, bars.lows]) / previous(bars.closes)[:, None]
    volumes = np.log1p(bars.volumes)
    return np.nan_to_num(np.column_stack([np.log(prices), volumes - previous(volumes)]))


def standardised(features: Floats, training: slice) -> Floats:
    """Each column in deviations from its mean, by the `training` rows alone, and cut off at five."""
    scaled = divide(features - features[training].mean(axis=0), features[training].std(axis=0), fill=0)
    return scaled.clip(-_WIDEST, _WIDEST)
