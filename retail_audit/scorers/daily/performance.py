"""Return, risk and their ratios, from an account's value at each close (FINSABER, appendix C)."""

import math
from dataclasses import dataclass

import numpy as np

from retail_audit.core.arrays import Floats, divide


@dataclass(frozen=True, kw_only=True)
class Performance:
    """An account's return and risk, as fractions. The drawdown is negative. A ratio whose divisor is 0 is None."""

    cumulative_return: float
    annual_return: float | None
    volatility: float | None
    max_drawdown: float
    sharpe: float | None
    sortino: float | None
    calmar: float | None


def daily_returns(equity: Floats) -> Floats:
    """The return from each close to the next. An account that is worth nothing earns 0."""
    return divide(equity[1:], equity[:-1], fill=1) - 1


def drawdowns(equity: Floats) -> Floats:
    return equity / np.maximum.accumulate(equity) - 1


def performance(
    equity: Floats,
    risk_free: float,
    days_per_year: int = 252,
    *,
    invested: Floats | None = None,
    package_ratios: bool = False,
    warm_up: int = 0,
) -> Performance:
    """Measure an account from its value at each close.

    The risk-free rate is subtracted on the share that was `invested` going into each return, or else on all of it.
    With `package_ratios`, the first close counts as a return of 0, the Sharpe ratio takes the population
    deviation and a compounded daily rate, and the volatility and annual return leave out the `warm_up` bars.
    """
    returns = active = daily_returns(equity)
    daily_rate = risk_free / days_per_year
    if package_ratios:
        returns, active = np.concatenate([[0.0], returns]), returns[warm_up:]
        daily_rate = (1 + risk_free) ** (1 / days_per_year) - 1
    total, deepest = float(equity[-1] / equity[0] - 1), float(drawdowns(equity).min())
    excess, root = returns - daily_rate * (1 if invested is None else invested), math.sqrt(days_per_year)
    losses = excess[excess < 0] if package_ratios else returns[returns < 0]
    annual, spread = _compounded(total, days_per_year / len(active)) if len(active) else None, _deviation(active)
    yearly_excess = float(excess.mean()) * root
    return Performance(
        cumulative_return=total,
        annual_return=annual,
        volatility=None if spread is None else spread * root,
        max_drawdown=deepest,
        sharpe=_ratio(yearly_excess, _deviation(returns, ddof=0) if package_ratios else spread),
        sortino=_ratio(yearly_excess, _deviation(losses)),
        calmar=_ratio(annual, -deepest),
    )


def _compounded(total: float, times: float) -> float | None:
    try:
        return (1 + total) ** times - 1
    except OverflowError:
        return None


def _deviation(values: Floats, ddof: int = 1) -> float | None:
    if len(values) <= ddof:
        return None
    centred = values - values.sum() / len(values)
    return math.sqrt(centred @ centred / (len(values) - ddof))


def _ratio(top: float | None, bottom: float | None) -> float | None:
    """A quotient, or None if the divisor is about 0. The deviation of equal numbers comes out as rounding error."""
    return None if top is None or bottom is None or bottom < 1e-14 else top / bottom
