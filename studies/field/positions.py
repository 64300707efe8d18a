"""Infers when an agent was long from its equity curve and the stock's returns.

FINSABER's agents are all in or all out, earn nothing on cash, and trade at the close. With p[t] the position held from
close t - 1 to close t, the account's return on day t is therefore

    p[t] x the stock's return - a fee, if p[t + 1] differs from p[t]

Asking only whether that is nearer the stock's return or zero takes the fee for a purchase, on a day when the stock
fell a little, for a day spent long. That makes timing look worse. So the whole path is fitted, fees included.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]

OPENING_CASH = 100_000
_MOST_FEE = 0.0101  # The engine caps a fee at 1% of the order.
_FEE_RANGE = 20  # How many times its smallest fee a window's largest may be.
_CLEAR_MOVE = 0.005
_IMPOSSIBLE = 1e3
_NO_FEE_WEIGHT = 100  # A loss of over twice the usual fee is more likely a day on which two price files differ.
_CLOSE_CALL = 0.25


@dataclass(frozen=True)
class Positions:
    """What was held on each day but the first.

    Attributes:
        long: 1 if the stock was held from the close before to this one, otherwise 0.
        unclear: Days whose return the fitted path leaves largely unexplained, and which cash could also have given.
        fees: What the path's trades cost, in dollars. Fees are by the share, so a sale costs what its purchase did.
    """

    long: Floats
    unclear: NDArray[np.bool_]
    fees: float


def infer_positions(equity: Floats, holding: Floats) -> Positions:
    """Fit the path of positions to an agent's equity at each close, given buy-and-hold's equity at the same closes."""
    earned, stock = equity[1:] / equity[:-1] - 1, holding[1:] / holding[:-1] - 1
    opening_fee = 1 - equity[0] / OPENING_CASH
    fee, if_long = _fees(earned, stock, opening_fee), stock * _scale(earned, stock)
    could_be_cash = (earned <= 0) & (earned >= -_MOST_FEE)
    # misfit[t, held during day t, held after its close]
    misfit = np.empty((len(earned), 2, 2))
    misfit[:, 0, 0] = np.where(earned == 0, 0, _IMPOSSIBLE)
    purchase = np.abs(earned + fee) + _NO_FEE_WEIGHT * np.maximum(0, -earned - 2 * fee)
    misfit[:, 0, 1] = np.where(could_be_cash & (earned < 0), purchase, _IMPOSSIBLE)
    misfit[:, 1, 0] = np.abs(earned - if_long + fee)
    misfit[:, 1, 1] = np.abs(earned - if_long)
    path = _best_path(misfit, start=int(opening_fee > 0))
    long, left = path[:-1], misfit[np.arange(len(earned)), path[:-1], path[1:]]
    unclear = could_be_cash & (left > _CLOSE_CALL * np.abs(if_long))
    to_buy = opening_fee * OPENING_CASH - np.diff(equity) @ (np.diff(path) > 0)
    return Positions(long.astype(float), unclear, 2 * float(to_buy))


def _fees(earned: Floats, stock: Floats, opening_fee: float) -> Floats:
    """A trade's cost on each day, as a share of the account, from the nearest days that can only be purchases."""
    purchase = np.append(False, (earned[:-1] == 0) & (stock[:-1] != 0))
    if opening_fee <= 0:
        purchase[np.argmax(earned != 0)] = True
    # A stale price can make a day spent long look like one: then the loss is the stock's, or far above the others.
    like_the_stock = np.isclose(earned, stock, rtol=0.1, atol=0)
    days = np.flatnonzero(purchase & (earned < 0) & (earned >= -_MOST_FEE) & ~like_the_stock)
    known = pd.Series(-earned[days], index=days)
    if opening_fee > 0:
        known = pd.concat([pd.Series([opening_fee], index=[-1]), known])
    known = known[known <= _FEE_RANGE * known.min()]
    return np.interp(np.arange(len(earned)), known.index, known) if len(known) else np.zeros(len(earned))


def _scale(earned: Floats, stock: Floats) -> Floats:
    """How much more than buy-and-hold a long agent moves. Buy-and-hold keeps some cash, whose share drifts."""
    days = np.flatnonzero((stock > _CLEAR_MOVE) & (earned > 0))
    if not len(days):
        return np.ones(len(earned))
    ratios = pd.Series(earned[days] / stock[days]).rolling(9, center=True, min_periods=1).median()
    return np.interp(np.arange(len(earned)), days, ratios)


def _best_path(misfit: Floats, start: int) -> NDArray[np.int64]:
    """The positions with the least total misfit, by Viterbi's algorithm. There is one more than there are days."""
    flat, long = (0.0, np.inf) if start == 0 else (np.inf, 0.0)
    came_from = []
    for (stay_out, buy), (sell, stay_in) in misfit.tolist():
        came_from.append((long + sell < flat + stay_out, long + stay_in <= flat + buy))
        flat, long = min(flat + stay_out, long + sell), min(flat + buy, long + stay_in)
    path = [long <= flat]
    for choices in reversed(came_from):
        path.append(choices[path[-1]])
    return np.array(path[::-1], dtype=np.int64)
