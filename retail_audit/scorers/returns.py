"""What the positions earned: alone, net of costs, and against the other stocks of the date."""

import numpy as np

from retail_audit.core.arrays import Floats, divide
from retail_audit.scorers.decisions import Decisions, in_blocks
from retail_audit.scorers.inference.statistic import Ratio, Statistic, mean, ratio
from retail_audit.scorers.timing import alpha_by_day


@in_blocks
def long_only_by_day(decisions: Decisions) -> Floats:
    return np.einsum("ds,ds->d", decisions.long, decisions.earned_bps)


@in_blocks
def long_only(decisions: Decisions, cost_bps: float) -> dict[str, Ratio]:
    """The summed return while long, its two parts, and what is left after paying for each buy and sale.

    The day starts and ends flat. A failed decision earns nothing and trades nothing.
    """
    gross, timing = long_only_by_day(decisions), alpha_by_day(decisions)
    trades = 2 * (decisions.long & (decisions.position == 0)).sum(axis=1)
    parts = {
        "long_only": gross,
        "from_exposure": gross - timing,
        "from_timing": timing,
        "trades": trades,
        "net": gross - cost_bps * trades,
    }
    return {name: mean(decisions, values, decisions.scored) for name, values in parts.items()}


@in_blocks
def information_coefficient(decisions: Decisions) -> Ratio:
    """Spearman's correlation of action and next return across stocks, averaged over steps and then dates.

    Ranks of two-valued actions are linear in them, so only the returns need ranking.
    """
    n, longs = decisions.by_date(decisions.valid), decisions.by_date(decisions.long)
    total, (squares, cross) = n * (n + 1) / 2, _rank_sums(decisions)
    by_step = divide(n * cross - longs * total, np.sqrt(longs * (n - longs) * (n * squares - total**2)))
    defined = np.isfinite(by_step).sum(axis=1)
    return ratio(divide(np.nansum(by_step, axis=1), defined, fill=0), (defined > 0).astype(float))


def _rank_sums(decisions: Decisions) -> Floats:
    """For each date and step, the sum of the valid returns' squared ranks, and of the long stocks' ranks."""
    returns = np.where(decisions.valid, decisions.returns_bps, np.inf)
    sizes = np.diff(decisions.date_starts, append=len(decisions))
    sums = np.empty((2, len(sizes), decisions.steps))
    for size in np.unique(sizes):  # Dates of one size are sorted together, as (dates, steps, stocks).
        rows = decisions.date_starts[sizes == size, None] + np.arange(size)
        values, long = (np.ascontiguousarray(one[rows].swapaxes(1, 2)) for one in (returns, decisions.long))
        order = values.argsort() + np.arange(0, values.size, size).reshape(len(rows), -1, 1)
        values, long = values.take(order), long.take(order)
        begins = np.ones(values.shape, dtype=bool)
        begins[..., 1:] = values[..., 1:] != values[..., :-1]
        ranks = np.broadcast_to(np.arange(1.0, size + 1), values.shape)
        if not begins.all():  # Ties share the mean of their places.
            firsts = np.flatnonzero(begins)
            lengths = np.diff(firsts, append=values.size)
            ranks = np.repeat(firsts % size + (lengths + 1) / 2, lengths).reshape(values.shape)
        ranks = ranks * (values < np.inf)
        sums[:, sizes == size] = [np.einsum("gsd,gsd->gs", ranks, other) for other in (ranks, long)]
    return sums


def portfolio_return(decisions: Decisions) -> Statistic:
    """The long stocks' mean return less all stocks' mean, summed over a date's steps. With none long, zero."""
    n, longs, total, held = _portfolio_sums(decisions)
    by_date = np.nansum(divide(held, longs) - divide(total, n), axis=1)
    counted = (n > 1).any(axis=1) & ((longs > 0) & (longs < n)).any()
    return ratio(by_date * counted, counted.astype(float))


@in_blocks
def _portfolio_sums(decisions: Decisions) -> tuple[Floats, ...]:
    long, earned = decisions.long, decisions.earned_bps
    return tuple(map(decisions.by_date, (decisions.valid, long, earned, earned * long)))
