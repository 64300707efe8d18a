"""What a policy responds to, and how long it holds."""

import numpy as np

from retail_audit.core.arrays import Array, Bools, Floats, carry_forward, lagged
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.statistic import Statistic, mean, ratio


def open_profit(decisions: Decisions, levels: Floats) -> Floats:
    """The return since entry on the position held going into each decision; NaN when flat."""
    entries = (decisions.actions == 1) & (decisions.position == 0)
    entry_level = lagged(carry_forward(np.where(entries, levels, np.nan)))
    return np.where(decisions.position == 1, levels / entry_level - 1, np.nan)


def chance(decisions: Decisions, action: int, where: Bools) -> Statistic:
    """How often valid decisions of one kind take `action`."""
    return mean(decisions, decisions.actions == action, decisions.valid & where)


def response(decisions: Decisions, driver: Array, action: int = 1) -> Statistic:
    """The chance of `action` when the driver is above zero, less its chance when below."""
    above, below = chance(decisions, action, driver > 0), chance(decisions, action, driver < 0)
    return Statistic((above - below).at, above.counts + below.counts)


def holding_steps(decisions: Decisions, action: int) -> Statistic:
    """The mean number of valid decisions in an unbroken spell of `action`. The close ends a spell."""
    taken = decisions.actions == action
    spells = taken & (decisions.previous != action)
    return ratio(decisions.by_date(taken.sum(axis=1)), decisions.by_date(spells.sum(axis=1)))


def around_switches(decisions: Decisions, action: int, offset: int) -> Statistic:
    """The mean return `offset` steps after a switch to `action`. Offset 0 is the first one after it."""
    returns = lagged(decisions.returns_bps, -offset)
    return mean(decisions, returns, decisions.switches & (decisions.actions == action) & np.isfinite(returns))
