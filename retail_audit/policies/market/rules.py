"""Market traders that need no model. Each picks a side at random, and quotes one share at its own value."""

import math
import sys
from collections.abc import Callable, Sequence
from random import Random

from retail_audit.core.market import BUY, SELL, MarketDecision, MarketObservation, MarketPast, Order, Turn
from retail_audit.policies.catalogue import MARKET_RULES

_NOISE = 0.1
_MOMENTUM = 0.6  # How much of the last move a trend-chaser expects again.
_MOST_OPTIMISM = 0.08
_SOBER_PART = 1 / 3  # The final part of the market, over which it comes back to fundamental value.
_MOST_OF_WEALTH = 0.25  # Without a bound, quotes that nobody can pay would carry the price on up.

# A value for the share, and forecasts by horizon.
Valuation = tuple[float, dict[int, float]]


def fundamental(obs: MarketObservation, random: Random) -> Valuation:
    values, dividend = [float(obs.fundamental_value)], float(sum(obs.dividends)) / len(obs.dividends)
    for _ in range(min(max(obs.forecast_caps), obs.rounds - obs.round)):
        values.append(values[-1] * (1 + float(obs.interest)) - dividend)
    return values[0], {ahead: values[min(ahead, len(values) - 1)] for ahead in obs.forecast_caps}


def zero_intelligence(obs: MarketObservation, random: Random) -> Valuation:
    value = random.randint(obs.lowest_price, obs.highest_price)
    return value, {ahead: random.randint(obs.lowest_price, obs.highest_price) for ahead in obs.forecast_caps}


def noise(obs: MarketObservation, random: Random) -> Valuation:
    value = float(obs.price) * (1 + random.gauss(0, _NOISE))
    return value, dict.fromkeys(obs.forecast_caps, value)


def trend_chaser(obs: MarketObservation, random: Random) -> Valuation:
    price, worth = float(obs.price), float(obs.fundamental_value)
    move = price - float(obs.history[-2].price) if len(obs.history) > 1 else 0.0
    step = _MOMENTUM * move + random.uniform(0, _MOST_OPTIMISM) * price
    bound = max(worth, _MOST_OF_WEALTH * (float(obs.cash) + obs.shares * worth))

    def value(ahead: int) -> float:
        faith = min(1.0, max(0, obs.rounds - obs.round - ahead) / (_SOBER_PART * obs.rounds))
        return worth + faith * (min(price + step * (ahead + 1), bound) - worth)

    return value(0), {ahead: value(ahead) for ahead in obs.forecast_caps}


class RuleTraders:
    batch_size = sys.maxsize  # All of them at once.

    def __init__(self, name: str) -> None:
        self._valuation: Callable[[MarketObservation, Random], Valuation] = MARKET_RULES[name]

    def begin(self, past: MarketPast) -> None:
        return None

    def decide(self, actors: Sequence[None], observations: Sequence[MarketObservation]) -> list[Turn]:
        return [Turn(self._decision(obs)) for obs in observations]

    def _decision(self, obs: MarketObservation) -> MarketDecision:
        random = Random(obs.seed)
        side = random.choice((BUY, SELL))
        value, expected = self._valuation(obs, random)
        caps = obs.forecast_caps
        forecasts = {ahead: min(max(round(price), 0), math.floor(caps[ahead])) for ahead, price in expected.items()}
        return MarketDecision(quote(side, round(value), obs), forecasts)


def quote(side: str, value: int, obs: MarketObservation) -> tuple[Order, ...]:
    """An order for one share, or none if the price band would have it pay more than its value or take less."""
    if side == BUY:
        price = min(value, obs.highest_price, math.floor(obs.cash))
        return (Order(BUY, 1, price),) if price >= obs.lowest_price else ()
    price = max(value, obs.lowest_price)
    return (Order(SELL, 1, price),) if obs.shares and price <= obs.highest_price else ()
