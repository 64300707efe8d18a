"""What a policy responds to, and how long it holds."""

import numpy as np

from retail_audit.core.arrays import Array, Bools, Floats, carry_forward, lagged
from retail_audit.scorers.decisions import Decisions, in_blocks
from retail_audit.scorers.inference.statistic import Ratio, Statistic, mean, ratio


def open_profit(decisions: Decisions, levels: Floats) -> Floats:
    """The return since entry on the position held going into each decision; NaN when flat."""
    entries = decisions.long & (decisions.position == 0)
    entry_level = lagged(carry_forward(np.where(entries, levels, np.nan)))
    return np.where(decisions.position == 1, levels / entry_level - 1, np.nan)


def chance(decisions: Decisions, action: int, where: Bools) -> Ratio:
    """How often valid decisions of one kind take `action`."""
    return mean(decisions, decisions.long == bool(action), decisions.valid & where)


def chances(decisions: Decisions, driver: Array, action: int = 1) -> tuple[Ratio, Ratio]:
    """The chance of `action` when the driver is above zero, and when it is below."""
    return chance(decisions, action, driver > 0), chance(decisions, action, driver < 0)


def response(above: Statistic, below: Statistic) -> Statistic:
    """The difference between two `chances`."""
    return Statistic((above - below).at, above.counts + below.counts)


@in_blocks
def holding_steps(decisions: Decisions, action: int) -> Ratio:
    """The mean number of valid decisions in an unbroken spell of `action`. The close ends a spell."""
    taken = decisions.actions == action
    spells = taken & (decisions.previous != action)
    return ratio(decisions.total_by_date(taken), decisions.total_by_date(spells))


@in_blocks
def around_switches(decisions: Decisions, action: int, *, offsets: range) -> tuple[Ratio, ...]:
    """The mean return at each offset, in steps, from a switch to `action`. Offset 0 is the first one after it."""
    switches = decisions.switches & (decisions.actions == action)
    moved = (lagged(decisions.returns_bps, -offset) for offset in offsets)
    return tuple(mean(decisions, returns, switches & np.isfinite(returns)) for returns in moved)
