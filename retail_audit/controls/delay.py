"""Ex-ante timing when every trade comes a minute late, or in a log a step late.

Bid-ask bounce vanishes, and slower timing stays.
"""

import numpy as np

from retail_audit.core.arrays import BPS, Floats, carry_forward
from retail_audit.panels.intraday.panel import returns_between
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.statistic import Statistic
from retail_audit.scorers.portfolio.history import AccountHistory
from retail_audit.scorers.timing import ex_ante

NO_MINUTES = "needs a generated run on one-minute bars"
_LONGEST_STEP_MINUTES = 15  # A longer delay would remove real skill, and bounce is small beside such a step's move.
LONG_STEPS = f"needs steps of {_LONGEST_STEP_MINUTES} minutes or less"
_OWN_PRICES = 0.1  # The distance of fills from their bars' closes, as a share of a step's usual move.


def applies_to(history: AccountHistory) -> bool:
    """Whether an account's steps are short enough for a delay of one step to tell bounce from skill."""
    gaps = np.diff(history.times) / np.timedelta64(1, "m")
    return bool(len(gaps) and np.median(gaps) <= _LONGEST_STEP_MINUTES)


def has_own_prices(history: AccountHistory) -> bool:
    """Whether an account's fills have prices of their own, and not just their bars' closes or a shade off them."""
    usual_move = np.abs(history.returns).sum() / max(np.count_nonzero(history.returns), 1)
    return bool(np.abs(history.execution).sum() > _OWN_PRICES * usual_move * history.traded.sum())


def next_returns_bps(returns_bps: Floats) -> Floats:
    """Each label's successor in its episode, for all steps but the last. It is zero where none follows."""
    return np.nan_to_num(carry_forward(returns_bps[:, :0:-1])[:, ::-1])


def late_returns_bps(prices: Floats, horizon: int, steps: int) -> Floats:
    """Each label with both ends a minute later, from one-minute prices. The last step's may not exist."""
    return returns_between(prices[:, horizon : steps * horizon + 1 : horizon]) * BPS


def on_time(decisions: Decisions) -> Statistic | str:
    """Ex-ante timing without the last step, which cannot be traded late."""
    return NO_MINUTES if decisions.late_returns_bps is None else _ex_ante_on(decisions, decisions.returns_bps[:, :-1])


def a_minute_late(decisions: Decisions) -> Statistic | str:
    """Ex-ante timing on the returns a minute later."""
    return NO_MINUTES if decisions.late_returns_bps is None else _ex_ante_on(decisions, decisions.late_returns_bps)


def effect(decisions: Decisions) -> Statistic | str:
    """`a_minute_late` less `on_time`. Ex-ante timing is linear in the returns, so their difference will do."""
    late = decisions.late_returns_bps
    return NO_MINUTES if late is None else _ex_ante_on(decisions, late - decisions.returns_bps[:, :-1])


def _ex_ante_on(decisions: Decisions, returns_bps: Floats) -> Statistic:
    """Ex-ante timing of all steps but the last. If the action never changes in them, it is undefined, not zero."""
    return ex_ante(
        Decisions(decisions.dates, decisions.symbols, decisions.actions[:, :-1], returns_bps), must_vary=True
    )
