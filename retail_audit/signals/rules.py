"""Simple rules on prices. The last axis is the minutes so far, so one call can serve many stock-days."""

from collections.abc import Callable

import numpy as np

from retail_audit.core.arrays import Bools, Floats

Rule = Callable[[Floats, int], Bools]


def last_return(prices: Floats, horizon: int) -> Floats:
    """The return over the interval that just ended. The day's first starts at minute 1."""
    return prices[..., -1] / prices[..., max(prices.shape[-1] - 1 - horizon, 0)] - 1


def day_return(prices: Floats) -> Floats:
    return prices[..., -1] / prices[..., 0] - 1


RULES: dict[str, Rule] = {
    "always-long": lambda prices, horizon: np.ones(prices.shape[:-1], dtype=bool),
    "always-flat": lambda prices, horizon: np.zeros(prices.shape[:-1], dtype=bool),
    "trend": lambda prices, horizon: day_return(prices) > 0,
    "contrarian": lambda prices, horizon: day_return(prices) < 0,
    "momentum": lambda prices, horizon: last_return(prices, horizon) > 0,
    "reversal": lambda prices, horizon: last_return(prices, horizon) < 0,
}
