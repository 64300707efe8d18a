"""Bounds what a log of closed round trips may be hiding: trades that were still open, and losing, at its end."""

import numpy as np
import pandas as pd

from retail_audit.audit.log_import.fills import Placed
from retail_audit.audit.log_import.price_grid import PriceGrid

_LOPSIDED = 0.9  # With this share of winners, the agent seems to close a trade only once it has won.
_SITS_THROUGH = 1.5  # So it does if a winner was once down this many times the worst loss that it ever took.


def unlisted_loss(placed: Placed, grid: PriceGrid, last_step: int, other_symbols: int, sized: bool) -> float | None:
    """The most that open trades could have lost by `last_step`, in the log's currency. None if that has no bound.

    Each symbol is given trades of its largest size, as many as it ever had open, entered at the worst close since
    its last exit. An agent that cuts its losses is taken to let none grow past the deepest that it has had. One that
    waits for its losers to recover could have left trades open at any time, if it holds several in a symbol, or in
    `other_symbols`, which have prices and no closed trade.
    """
    fills, prices = placed.rows[placed.rows.trip.duplicated(keep=False)], grid.column("price")
    values = fills.amount * fills.price.where(fills.price > 0, placed.marks.closes[fills.bar])
    trips = (
        fills.assign(value=values)
        .groupby("trip")
        .agg(
            code=("code", "first"),
            entry=("bar", "first"),
            exit=("bar", "last"),
            stake=("value", "first"),
            paid=("value", "sum"),
        )
        .query("stake != 0")
    )
    if trips.empty:
        return None
    gains, spans = -trips.paid / trips.stake.abs(), np.column_stack([trips.entry, trips.exit + 1]).ravel()
    lows, highs = (edge.reduceat(np.append(prices, 1), spans)[::2] for edge in (np.minimum, np.maximum))
    dips = np.where(trips.stake > 0, 1 - lows / prices[trips.entry], highs / prices[trips.entry] - 1)
    worst_taken = max(-gains.min(), 0)
    waits = (gains > 0).mean() >= _LOPSIDED or dips[gains > 0].max(initial=0) > _SITS_THROUGH * worst_taken
    most_open = _most_open(fills)
    if waits and (other_symbols or (most_open > 1).any()):
        return None
    deepest, loss = np.inf if waits else max(worst_taken, dips.max()), 0.0
    for code, own in trips.groupby("code"):
        bars = slice(own.exit.max(), grid.edges[code + 1])
        if len(since := prices[bars][grid.steps[bars] <= last_step]):
            losses = {1.0: 1 - since[-1] / since.max(), -1.0: since[-1] / since.min() - 1}
            worst = max(losses[side] for side in np.sign(own.stake.to_numpy(float)))
            loss += min(worst, deepest) * (own.stake.abs().max() if sized else 1) * most_open[code]
    return float(loss)


def _most_open(fills: pd.DataFrame) -> pd.Series:
    """The most trades that each symbol had open at once. One that starts as another ends does not overlap it."""
    is_entry, is_exit = ~fills.trip.duplicated(), ~fills.trip.duplicated(keep="last")
    events = fills.assign(opened=is_entry.astype(int) - is_exit).sort_values(["time", "opened"], kind="stable")
    return events.groupby("code").opened.cumsum().groupby(events.code).max().clip(lower=1)
