"""FinHEAR's measures: accuracy and MCC of up-or-down forecasts, equation 6, and portfolio weights."""

import numpy as np
from scipy.optimize import nnls

from retail_audit.core.arrays import BPS, Array, Bools, Floats, divide
from retail_audit.scorers.inference.statistic import Statistic, ratio


def direction_statistics(dates: Array, said_up: Bools, rose: Bools) -> tuple[Statistic, Statistic]:
    """Accuracy, and Matthews' correlation coefficient (equations 10 and 11)."""
    days, places = np.unique(dates, return_inverse=True)
    table = np.zeros((len(days), 4))
    np.add.at(table, (places, 2 * said_up.astype(int) + rose), 1)

    def matthews(weights: Floats) -> Floats:
        tn, fn, fp, tp = (weights @ table).T
        return divide(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)))

    counts = table.sum(axis=1)
    return ratio(table[:, 0] + table[:, 3], counts), Statistic(matthews, counts)


def log_returns(closes: Floats, weights: Floats, cost_bps: float = 0.0) -> Floats:
    """The terms of equation 6, less a cost on each change of weight.

    Both arrays have a column for each stock. A row of `weights` is held from that row of `closes` to the next.
    """
    changes = np.abs(np.diff(weights, axis=0, prepend=0))
    return (weights * np.diff(np.log(closes), axis=0) - changes * cost_bps / BPS).sum(axis=1)


def growth(closes: Floats, weights: Floats) -> Floats:
    """What an account with those weights is multiplied by each day, before costs. It cannot fall below nothing.

    The terms of equation 6 do not compound to this. They would pay a short for a fall and a rise that cancel out.
    """
    return np.maximum(1 + (weights * (closes[1:] / closes[:-1] - 1)).sum(axis=1), 0)


def markowitz(excess_returns: Floats) -> Floats:
    """The long-only weights with the highest Sharpe ratio on past days. If no stock beat cash, they are all 0.

    They are proportional to the coefficients of a regression of 1 on the returns (Britten-Jones, 1999).
    """
    weights = nnls(excess_returns, np.ones(len(excess_returns)))[0]
    return weights / weights.sum() if weights.any() else weights
