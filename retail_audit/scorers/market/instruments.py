"""Forecast tests that hold their level: does anything that a trader knew predict its errors?

docs/method/market.md gives the formulas. A rational forecaster's errors h rounds ahead are sums of the surprises that
are still to come, so the variance of a test's sum is built from those surprises, which do not overlap.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from retail_audit.core.arrays import Floats, divide, lagged
from retail_audit.core.estimate import Estimate

INSTRUMENTS = ("bias", "last_error", "extrapolation", "anchoring")
_ROUNDING = 1e-9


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


def instrument_tests(markets: Sequence[Forecasts], horizon: int) -> dict[str, Estimate]:
    """For each instrument, the mean of the errors times its sign, over all the traders and markets.

    The traders of one market share its surprises, so they count together and not as independent trials.
    """
    used = [one for one in markets if np.isfinite(one.ahead).any()]
    if not used:
        return dict.fromkeys(INSTRUMENTS, Estimate(reason="too few forecasts"))
    by_market = [_sums(one, horizon) for one in used]
    totals, sizes, squares = np.sum([sums for sums, _ in by_market], axis=0)
    errors, expected = np.sum([scale for _, scale in by_market], axis=0)
    variances = squares * divide(errors, expected, 0.0)
    freedom = sum(len(one.prices) for one in used) - 1
    return {
        name: _estimate(total, int(size), variance, freedom, len(used))
        for name, total, size, variance in zip(INSTRUMENTS, totals, sizes, variances, strict=True)
    }


def _sums(market: Forecasts, horizon: int) -> tuple[Floats, Floats]:
    """One market's sum, count and unscaled variance for each instrument, and the two sums that scale the variance."""
    rounds, made = len(market.prices), market.ahead.shape[1]
    errors, own_surprises = market.prices[horizon:] - market.ahead, market.prices - market.current
    known = np.isfinite(errors)
    # Where a trader gave no forecast of the round itself, its surprise is taken to be the price's move.
    surprises = np.where(np.isfinite(own_surprises), own_surprises, market.prices - market.last_prices)
    leanings = (
        np.ones_like(errors),
        lagged(own_surprises)[:, :made],
        market.ahead - market.last_prices[:made],
        market.ahead - market.values[horizon:],
    )
    signs = np.nan_to_num(np.sign(np.round(leanings, 9))) * known
    offsets = np.arange(rounds) - np.arange(made)[:, None]
    spans = ((offsets >= 0) & (offsets <= horizon)).astype(float)  # Which rounds' surprises each error is made of.
    errors = np.nan_to_num(errors)
    by_round = ((signs @ spans) * surprises).sum(axis=1)
    sums = (signs * errors).sum(axis=(1, 2)), np.abs(signs).sum(axis=(1, 2)), (by_round**2).sum(axis=1)
    return np.array(sums), np.array([(errors**2).sum(), ((surprises @ spans.T * known) ** 2).sum()])


def _estimate(total: float, size: int, variance: float, freedom: int, markets: int) -> Estimate:
    if not size:
        return Estimate(reason="no forecast leaned either way")
    mean, error = float(total / size), float(np.sqrt(variance) / size)
    if error < _ROUNDING or freedom < 1:
        return Estimate(estimate=mean, n=size, dates=markets, reason="no surprise in the prices to test against")
    reach = error * float(stdtrit(freedom, 0.975))
    return Estimate(
        estimate=mean,
        low=mean - reach,
        high=mean + reach,
        n=size,
        dates=markets,
        standard_error=error,
        p_value=2 * float(stdtr(freedom, -abs(mean) / error)),
        method="t-test",
    )
