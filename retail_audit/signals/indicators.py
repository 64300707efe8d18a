"""Technical indicators. Each value rests on its own bar and earlier ones alone, and is NaN until it has enough."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from retail_audit.core.arrays import Floats, divide
from retail_audit.core.daily import DailyBars


def trailing(values: Floats, length: int) -> Floats:
    """Sliding windows: row t holds the `length` values that end at t."""
    return sliding_window_view(np.concatenate([np.full(length - 1, np.nan), values]), length)


def previous(values: Floats) -> Floats:
    return np.concatenate([[np.nan], values[:-1]])


def sma(values: Floats, length: int) -> Floats:
    return trailing(values, length).mean(axis=1)


def wma(values: Floats, length: int) -> Floats:
    """A moving average whose weights rise linearly toward the latest value."""
    weights = np.arange(1, length + 1)
    return (trailing(values, length) * weights).sum(axis=1) / weights.sum()


def smoothed(values: Floats, length: int, weight: float) -> Floats:
    """An exponential average, seeded with the plain mean of the first `length` values after any leading NaNs."""
    seeded = int(np.isnan(values).argmin()) + length
    if seeded > len(values):
        return np.full(len(values), np.nan)
    levels = [float(values[seeded - length : seeded].mean())]
    for value in values[seeded:].tolist():
        levels.append(levels[-1] + weight * (value - levels[-1]))
    return np.concatenate([np.full(seeded - 1, np.nan), levels])


def ema(values: Floats, length: int) -> Floats:
    return smoothed(values, length, 2 / (length + 1))


def atr(bars: DailyBars, length: int) -> Floats:
    """Wilder's average true range."""
    before = previous(bars.closes)
    return smoothed(np.maximum(bars.highs, before) - np.minimum(bars.lows, before), length, 1 / length)


def rsi(closes: Floats, length: int = 14) -> Floats:
    """Wilder's relative strength index, from 0 to 100. It is 50 while the price has not moved."""
    moves = closes - previous(closes)
    gains, both = smoothed(np.maximum(moves, 0), length, 1 / length), smoothed(np.abs(moves), length, 1 / length)
    return 100 * divide(gains, both, fill=0.5)


def macd(closes: Floats) -> tuple[Floats, Floats]:
    """The 12/26 line, and its 9-bar signal."""
    line = ema(closes, 12) - ema(closes, 26)
    return line, ema(line, 9)
