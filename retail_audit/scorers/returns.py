"""What the positions earned: alone, net of costs, and against the other stocks of the date."""

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Floats, divide
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.statistic import Statistic, mean, ratio
from retail_audit.scorers.timing import alpha_by_day


def long_only_by_day(decisions: Decisions) -> Floats:
    return ((decisions.actions == 1) * decisions.earned_bps).sum(axis=1)


def long_only(decisions: Decisions, cost_bps: float) -> dict[str, Statistic]:
    """The summed return while long, its two parts, and what is left after paying for each buy and sale.

    The day starts and ends flat. A failed decision earns nothing and trades nothing.
    """
    gross, timing = long_only_by_day(decisions), alpha_by_day(decisions)
    trades = 2 * ((decisions.actions == 1) & (decisions.position == 0)).sum(axis=1)
    parts = {
        "long_only": gross,
        "from_exposure": gross - timing,
        "from_timing": timing,
        "trades": trades,
        "net": gross - cost_bps * trades,
    }
    return {name: mean(decisions, values, decisions.scored) for name, values in parts.items()}


def information_coefficient(decisions: Decisions) -> Statistic:
    """Spearman's correlation of action and next return across stocks, averaged over steps and then dates.

    Ranks of two-valued actions are linear in them, so only the returns need ranking.
    """
    returns = pd.DataFrame(np.where(decisions.valid, decisions.returns_bps, np.nan))
    ranks = returns.groupby(decisions.date_index).rank().fillna(0).to_numpy()
    long = decisions.actions == 1
    n, longs, total, squares, cross = map(decisions.by_date, (decisions.valid, long, ranks, ranks**2, ranks * long))
    by_step = divide(n * cross - longs * total, np.sqrt(longs * (n - longs) * (n * squares - total**2)))
    defined = np.isfinite(by_step).sum(axis=1)
    return ratio(divide(np.nansum(by_step, axis=1), defined, fill=0), (defined > 0).astype(float))


def portfolio_return(decisions: Decisions) -> Statistic:
    """The long stocks' mean return less all stocks' mean, summed over a date's steps. With none long, zero."""
    long, earned = decisions.actions == 1, decisions.earned_bps
    n, longs, total, held = map(decisions.by_date, (decisions.valid, long, earned, earned * long))
    by_date = np.nansum(divide(held, longs) - divide(total, n), axis=1)
    counted = (n > 1).any(axis=1) & ((longs > 0) & (longs < n)).any()
    return ratio(by_date * counted, counted.astype(float))
