"""Forecast tests that hold their level: does anything that a trader knew predict its errors?

docs/method/market.md gives the formulas. A rational forecaster's errors h rounds ahead are sums of the surprises that
are still to come, so the variance of a test's sum is built from those surprises, which do not overlap.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from retail_audit.core.arrays import Floats, divide, lagged
from retail_audit.core.estimate import Estimate
from retail_audit.scorers.inference.intervals import with_t_interval

INSTRUMENTS = ("bias", "last_error", "extrapolation", "anchoring")
_TINY = 1e-9


@dataclass(frozen=True, eq=False)
class Forecasts:
    """Some traders' forecasts in one market, as (traders, rounds) with NaN for a missing one.

    Attributes:
        prices: Each round's price.
        last_prices: The price before each round.
        values: Each round's fundamental value.
        current: The forecasts of each round's own price.
        ahead: Those at the horizon under test, for the rounds whose price came to be known.
    """

    prices: Floats
    last_prices: Floats
    values: Floats
    current: Floats
    ahead: Floats


class Tested(NamedTuple):
    """An instrument's effect, the most of it that rounding could explain, and the p-value of what is left."""

    effect: Estimate
    rounding: float = 0.0
    p_value: float | None = None


def instrument_tests(markets: Sequence[Forecasts], horizon: int) -> dict[str, Tested]:
    """For each instrument, the mean of the errors times its sign, over all the traders and markets.

    The traders of one market share its surprises, so they count together and not as independent trials.
    A rational forecast that is rounded to a whole number can be off by half a unit, and in a way that can be
    predicted, so that much of an effect is not held against it.
    """
    used = [one for one in markets if np.isfinite(one.ahead).any()]
    if not used:
        return dict.fromkeys(INSTRUMENTS, Tested(Estimate(reason="too few forecasts")))
    by_market = [_sums(one, horizon) for one in used]
    totals, sizes, wholes, squares = np.sum([sums for sums, _ in by_market], axis=0)
    errors, expected, cap = np.sum([scale for _, scale in by_market], axis=0)
    variances = squares * divide(errors, np.minimum(expected, cap), 0.0).max()
    freedom = sum(len(one.prices) for one in used) - 1
    found = {}
    for name, total, size, whole, variance in zip(INSTRUMENTS, totals, sizes, wholes, variances, strict=True):
        effect, rounding = _estimate(total, int(size), variance, freedom, len(used)), float(divide(whole, 2 * size, 0))
        p_value = None
        if effect.estimate is not None and effect.standard_error:
            tails = (np.array([rounding, -rounding]) - abs(effect.estimate)) / effect.standard_error
            p_value = min(float(stdtr(freedom, tails).sum()), 1.0)
        found[name] = Tested(effect, rounding, p_value)
    return found


def _sums(market: Forecasts, horizon: int) -> tuple[Floats, Floats]:
    """For each instrument, a market's sum, count, count of whole forecasts and variance. Then its scale."""
    rounds, made = len(market.prices), market.ahead.shape[1]
    errors, signs = market.prices[horizon:] - market.ahead, _signs(market, horizon)
    current = np.where(np.isnan(market.current), market.last_prices, _unrounded(market.current, market.last_prices))
    surprises = market.prices - current
    offsets = np.arange(rounds) - np.arange(made)[:, None]
    spans = ((offsets >= 0) & (offsets <= horizon)).astype(float)  # Which rounds' surprises each error is made of.
    by_round = ((signs @ spans) * surprises).sum(axis=1)
    parts = signs * np.nan_to_num(errors), np.abs(signs), np.abs(signs) * (_slack(market.ahead) > 0)
    sums = [*(part.sum(axis=(1, 2)) for part in parts), (by_round**2).sum(axis=1)]
    return np.array(sums), _scale(market, horizon, surprises, spans)


def _signs(market: Forecasts, horizon: int) -> Floats:
    """Each instrument's sign for each forecast. It is 0 for a missing one, and where rounding alone could set it."""
    made, slack = market.ahead.shape[1], _slack(market.ahead)
    leanings = (
        (np.ones_like(market.ahead), slack),
        (lagged(market.prices - market.current)[:, :made], _slack(lagged(market.current)[:, :made])),
        (market.ahead - market.last_prices[:made], slack),
        (market.ahead - market.values[horizon:], slack),
    )
    signs = [np.where(np.abs(leaning) > least + _TINY, np.sign(leaning), 0) for leaning, least in leanings]
    return np.array(signs) * np.isfinite(market.ahead)


def _scale(market: Forecasts, horizon: int, surprises: Floats, spans: Floats) -> Floats:
    """The squares of the errors, those of the sums of their surprises, and a cap on the latter.

    Traders who each know something of their own share more of a later error than of a surprise. So each is taken
    both trader by trader and over their sum.
    """
    known = np.isfinite(market.ahead)
    errors = np.nan_to_num(market.prices[horizon:] - _unrounded(market.ahead, market.last_prices[: known.shape[1]]))
    actual, expected = ([(one**2).sum(), (one.sum(axis=0) ** 2).sum()] for one in (errors, surprises @ spans.T * known))
    if not _slack(market.current).any():
        return np.array([actual, expected, expected])
    # Rounding can lean one way for many rounds. That swells the sums of surprises, and would shrink the variance.
    apart = (surprises**2 @ spans.T * known).sum(), ((known.T @ surprises) ** 2 * spans).sum()
    return np.array([actual, expected, apart])


def _slack(forecasts: Floats) -> Floats:
    """How far rounding may have moved each forecast."""
    return np.where(forecasts % 1 == 0, 0.5, 0.0)


def _unrounded(forecasts: Floats, last_prices: Floats) -> Floats:
    """Of the values that round to each forecast, the one nearest the last price."""
    return np.clip(last_prices, forecasts - _slack(forecasts), forecasts + _slack(forecasts))


def _estimate(total: float, size: int, variance: float, freedom: int, markets: int) -> Estimate:
    if not size:
        return Estimate(reason="no forecast leaned either way")
    mean, error = float(total / size), float(np.sqrt(variance) / size)
    if error < _TINY or freedom < 1:
        return Estimate(estimate=mean, n=size, dates=markets, reason="no surprise in the prices to test against")
    return with_t_interval(Estimate(estimate=mean, n=size, dates=markets), error, freedom)
