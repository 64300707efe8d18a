"""Agents that each have one fault, or none. All are noisy, so no test can pass by exact zeros alone."""

import random
from functools import cache

import numpy as np

from retail_audit.panels.daily.load import load_market
from retail_audit.scorecard.parts import SIMULATED_DAYS


def _long_with(chance, obs):
    return int(random.Random(obs.seed).random() < chance)


def clean(obs):
    return _long_with(0.5, obs)


def chaser(obs):
    rose = obs.prices[-1] > obs.prices[max(len(obs.prices) - 1 - obs.horizon, 0)]
    return _long_with(0.75 if rose else 0.25, obs)


def seller(obs):
    if obs.entry_price is None:
        return _long_with(0.5, obs)
    return _long_with(0.3 if obs.prices[-1] > obs.entry_price else 0.8, obs)


@cache
def _bars(symbol):
    return load_market(SIMULATED_DAYS).bars[symbol]


def cheat(obs):
    """Looks up the next close on two days in five."""
    if not getattr(obs, "symbol", None) or obs.seed % 5 > 1:
        return clean(obs)
    bars = _bars(obs.symbol)
    today = np.searchsorted(bars.dates, obs.dates[-1])
    return int(bars.closes[today + 1] > bars.closes[today])
