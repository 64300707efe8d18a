"""Simple rules on prices. The last axis is the minutes so far, so one call can serve many stock-days."""

from collections.abc import Callable

import numpy as np

from retail_audit.core.arrays import Bools, Floats

# From the prices so far and the horizon in minutes, to whether to be long.
PriceRule = Callable[[Floats, int], Bools]


def last_return(prices: Floats, horizon: int) -> Floats:
    """The return over the interval that just ended. The day's first starts at minute 1."""
    return prices[..., -1] / prices[..., max(prices.shape[-1] - 1 - horizon, 0)] - 1


def day_return(prices: Floats) -> Floats:
    return prices[..., -1] / prices[..., 0] - 1


def always_long(prices: Floats, horizon: int) -> Bools:
    return np.ones(prices.shape[:-1], dtype=bool)


def always_flat(prices: Floats, horizon: int) -> Bools:
    return np.zeros(prices.shape[:-1], dtype=bool)


def trend(prices: Floats, horizon: int) -> Bools:
    return day_return(prices) > 0


def contrarian(prices: Floats, horizon: int) -> Bools:
    return day_return(prices) < 0


def momentum(prices: Floats, horizon: int) -> Bools:
    return last_return(prices, horizon) > 0


def reversal(prices: Floats, horizon: int) -> Bools:
    return last_return(prices, horizon) < 0


# What a score's `rule_agreement` compares with. These are released JSON keys, so a new built-in rule is not added here.
RULES: dict[str, PriceRule] = {
    "always-long": always_long,
    "always-flat": always_flat,
    "trend": trend,
    "contrarian": contrarian,
    "momentum": momentum,
    "reversal": reversal,
}
