"""Ex-ante timing when every trade comes one minute late. Bid-ask bounce vanishes; slower timing stays."""

from dataclasses import replace

from retail_audit.core.arrays import BPS, Floats
from retail_audit.panels.intraday.panel import returns_between
from retail_audit.scorers.decisions import Decisions


def late_returns_bps(prices: Floats, horizon: int, steps: int) -> Floats:
    """Each label with both ends a minute later, from one-minute prices. The last step's may not exist."""
    return returns_between(prices[:, horizon : steps * horizon + 1 : horizon]) * BPS


def delay_arms(decisions: Decisions, late_bps: Floats) -> tuple[Decisions, Decisions]:
    """The decisions on time and a minute late. Both leave out the last step."""
    on_time = replace(decisions, actions=decisions.actions[:, :-1], returns_bps=decisions.returns_bps[:, :-1])
    return on_time, replace(on_time, returns_bps=late_bps)
