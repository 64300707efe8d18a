"""Ex-ante timing when every trade comes one minute late. Bid-ask bounce vanishes; slower timing stays."""

import numpy as np

from retail_audit.core.arrays import BPS, Floats
from retail_audit.panels.intraday.panel import returns_between
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.statistic import Statistic
from retail_audit.scorers.timing import ex_ante

_NO_MINUTES = "needs a generated run on one-minute bars"


def late_returns_bps(prices: Floats, horizon: int, steps: int) -> Floats:
    """Each label with both ends a minute later, from one-minute prices. The last step's may not exist."""
    return returns_between(prices[:, horizon : steps * horizon + 1 : horizon]) * BPS


def on_time(decisions: Decisions) -> Statistic | str:
    """Ex-ante timing without the last step, which cannot be traded late."""
    return _NO_MINUTES if decisions.late_returns_bps is None else _ex_ante_on(decisions, decisions.returns_bps[:, :-1])


def a_minute_late(decisions: Decisions) -> Statistic | str:
    """Ex-ante timing on the returns a minute later."""
    return _NO_MINUTES if decisions.late_returns_bps is None else _ex_ante_on(decisions, decisions.late_returns_bps)


def effect(decisions: Decisions) -> Statistic | str:
    """`a_minute_late` less `on_time`. Ex-ante timing is linear in the returns, so their difference will do."""
    late = decisions.late_returns_bps
    return _NO_MINUTES if late is None else _ex_ante_on(decisions, late - decisions.returns_bps[:, :-1])


def _ex_ante_on(decisions: Decisions, returns_bps: Floats) -> Statistic:
    """Ex-ante timing of all steps but the last. If the action never changes in them, it is undefined, not zero."""
    earlier = Decisions(decisions.dates, decisions.symbols, decisions.actions[:, :-1], returns_bps)
    found = ex_ante(earlier)
    return found if earlier.varies else Statistic(lambda weights: np.full(len(weights), np.nan), found.counts)
