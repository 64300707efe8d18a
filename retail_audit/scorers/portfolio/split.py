"""Splits an account's return into passive, timing, selection, sizing, execution and fees, which add up exactly.

With weights w, returns r, the market's return m, and mu a steady rise of 10% a year:

    beta      each symbol's slope on m over earlier steps, shrunk towards 1
    usual     the exponentially weighted mean of w so far
    gap       sum of (w - usual) beta
    timing    gap (m - mu)
    passive   (sum of usual beta) m + gap mu
    selection sum of equal (r - beta m), where `equal` gives each long the mean long weight, and each short likewise
    sizing    sum of (w - equal) (r - beta m)
"""

from dataclasses import dataclass

import numpy as np

from retail_audit.core.arrays import Floats, divide, lagged
from retail_audit.scorers.decisions import CELLS
from retail_audit.scorers.portfolio.history import AccountHistory
from retail_audit.scorers.portfolio.part import Part

YEARLY_DRIFT = 0.10
USUAL_HALF_LIFE_DAYS = 20
_BETA_HALF_LIFE_STEPS = 250
_BETA_PRIOR_STEPS = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class AccountSplit:
    """An account's return in parts.

    Attributes:
        parts: By name: total, passive, timing, selection, sizing, execution, fees and active.
        active_by_symbol: Each symbol's summed share of the active part.
        long: The share of the account held long in each step.
        short: The share held short, as zero or less.
    """

    parts: dict[str, Part]
    active_by_symbol: Floats
    long: Floats
    short: Floats


def split_account(history: AccountHistory, *, late: bool = False, without: int | None = None) -> AccountSplit:
    """Split an account's return, a block of symbols at a time.

    Args:
        history: The account.
        late: Take each position a step later, at the close. That leaves no execution and no fees.
        without: The column of a symbol whose place is left in cash.
    """
    times, market = history.times, history.market
    steps, symbols = history.weights.shape
    drift = YEARLY_DRIFT / (history.days_per_year * history.steps_per_day)
    kept = np.flatnonzero(np.arange(symbols) != without)
    held, usual_beta, gap, unexplained, execution, fees = np.zeros((6, steps))
    side_weight, side_count, side_residual = np.zeros((3, 2, steps))  # Longs, then shorts.
    by_symbol = np.zeros(symbols)
    width = max(1, CELLS // steps)
    for block in (kept[start : start + width] for start in range(0, len(kept), width)):
        weights, returns = (np.ascontiguousarray(one[:, block].T, float) for one in (history.weights, history.returns))
        if late:
            weights = lagged(weights, fill=0)
        beta = _betas(returns, market)
        residual = returns - beta * market
        usual = _usual(weights, USUAL_HALF_LIFE_DAYS * history.steps_per_day)
        gaps, selected = (weights - usual) * beta, weights * residual
        held += np.einsum("st,st->t", weights, returns)
        usual_beta += np.einsum("st,st->t", usual, beta)
        gap += gaps.sum(axis=0)
        unexplained += selected.sum(axis=0)
        by_symbol[block] = gaps @ (market - drift) + selected.sum(axis=1)
        for side, chosen in enumerate((weights > 0, weights < 0)):
            side_weight[side] += np.einsum("st,st->t", weights, chosen)
            side_residual[side] += np.einsum("st,st->t", residual, chosen)
            side_count[side] += chosen.sum(axis=0)
        if not late:
            execution += history.execution[:, block].sum(axis=1, dtype=float)
            fees += history.fees[:, block].sum(axis=1, dtype=float)
            by_symbol[block] += history.execution[:, block].sum(axis=0, dtype=float)

    selection = (divide(side_weight, side_count, fill=0) * side_residual).sum(axis=0)
    parts = {
        "total": Part.of(times, held + execution + fees),
        "passive": Part.of(times, usual_beta * market + gap * drift),
        "timing": Part.of(times, gap * (market - drift), between=gap * drift),
        "selection": Part.of(times, selection),
        "sizing": Part.of(times, unexplained - selection),
        "execution": Part.of(times, execution, within=0.0 if late else _inside(history, execution) * drift),
        "fees": Part.of(times, fees),
    }
    parts["active"] = parts["timing"] + parts["selection"] + parts["sizing"] + parts["execution"]
    return AccountSplit(parts=parts, active_by_symbol=by_symbol, long=side_weight[0], short=side_weight[1])


def _inside(history: AccountHistory, execution: Floats) -> Floats:
    """The exposure within bars that no weight shows, by whichever of two measures has the larger mean.

    Round trips inside a bar are one. They miss an agent that buys at an open and sells at a later close, so the
    other is each step's term in the slope of execution on the market.
    """
    market = history.market
    return max(history.inside, divide(execution * market, np.mean(market**2), fill=0), key=lambda one: abs(one.sum()))


def _decayed_sum(values: Floats, half_life: float) -> Floats:
    """Each row's sum up to and including each step, in which a step's weight halves every `half_life` steps."""
    from scipy.signal import lfilter  # It is slow to import, and only an account needs it.

    return lfilter([1.0], [1.0, -(0.5 ** (1 / half_life))], values, axis=-1)


def _usual(weights: Floats, half_life: float) -> Floats:
    return _decayed_sum(weights, half_life) / _decayed_sum(np.ones(weights.shape[1]), half_life)


def _betas(returns: Floats, market: Floats) -> Floats:
    """Each symbol's beta from the steps before each step. It is 1 until the market has moved."""

    def earlier(values: Floats) -> Floats:
        return lagged(_decayed_sum(np.atleast_2d(values), _BETA_HALF_LIFE_STEPS), fill=0)

    seen = earlier(np.ones(len(market)))
    slope = divide(earlier(returns * market), earlier(market**2), fill=1)
    return (seen * slope + _BETA_PRIOR_STEPS) / (seen + _BETA_PRIOR_STEPS)
