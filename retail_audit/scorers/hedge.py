"""Returns with the market's move taken out, for timing within the market. See docs/method/power.md."""

from dataclasses import replace

import numpy as np

from retail_audit.core.arrays import Floats, Ints, divide
from retail_audit.scorers.decisions import Decisions, in_blocks
from retail_audit.scorers.timing import ex_ante_weights, usual_actions


def hedged(decisions: Decisions, shares: Floats | None = None) -> Decisions:
    """The same actions, with r - (1 - kappa) m for each return r, where m is the mean of the date's other stocks.

    It needs two dates. The returns a minute later are hedged alike. A block of dates takes the whole sample's `shares`.
    """
    shares, late = hedge_shares(decisions) if shares is None else shares, decisions.late_returns_bps
    return replace(
        decisions,
        returns_bps=_less_the_others(decisions, decisions.returns_bps, shares),
        late_returns_bps=None if late is None else _less_the_others(decisions, late, shares),
    )


def relative(decisions: Decisions) -> Decisions:
    """The same actions, with r - m for each return, and zero for a stock that has no other at its step.

    A hedge leaves the share kappa of any timing of the market in the figure. This leaves none, but is noisier.
    """
    return replace(
        decisions, returns_bps=_less_the_others(decisions, decisions.returns_bps, None), late_returns_bps=None
    )


def hedge_shares(decisions: Decisions) -> Floats:
    """1 - kappa for each stock-day, from the other dates' actions.

    It is near 1 for a policy that holds many stocks at the same times, and 0 for one whose positions are unrelated.
    Those carry little of the market's noise, and a hedge would only add the other stocks'.
    """
    apart, together = _weight_squares(decisions, decisions.date_index, usual=usual_actions(decisions))
    return 1 - divide(apart.sum() - apart, together.sum() - together, fill=1).clip(0, 1)[decisions.date_index]


@in_blocks
def _weight_squares(decisions: Decisions, date_index: Ints, *, usual: Floats) -> tuple[Floats, Floats]:
    """For each date, the sum of the squared weights, and that of the squares of each step's sum over the stocks."""
    weights = ex_ante_weights(decisions, usual[date_index])
    return decisions.total_by_date(weights**2), (decisions.by_date(weights) ** 2).sum(axis=1)


@in_blocks
def _less_the_others(decisions: Decisions, returns_bps: Floats, shares: Floats | None) -> Floats:
    """Each return less a share of the other stocks' mean, or with None, less all of it."""
    known, rows = ~np.isnan(returns_bps), decisions.date_index
    if known.all():
        own, others = returns_bps, decisions.by_date(known[:, :1])[rows] - 1
    else:
        own, others = np.where(known, returns_bps, 0.0), decisions.by_date(known)[rows] - known
    market = (decisions.by_date(own)[rows] - own) / np.maximum(others, 1) * (others > 0)
    return (returns_bps - market) * (others > 0) if shares is None else returns_bps - shares[:, None] * market
