"""Bounds what a log of closed round trips may be hiding: trades that were still open, and losing, at its end."""

import numpy as np
import pandas as pd

from retail_audit.audit.log_import.price_grid import PriceGrid

_LOPSIDED = 0.9  # With this share of winners, the agent seems to close a trade only once it has won.


def unlisted_loss(fills: pd.DataFrame, grid: PriceGrid, last_step: int, other_symbols: int) -> float | None:
    """The most that open trades could have lost by `last_step`, in the log's currency. None if that has no bound.

    Each symbol is given trades of its largest size, as many as it ever had open, entered at the worst close since
    its last exit. An agent that often takes a loss is taken to let none grow past its worst. One that hardly ever
    does could have left trades open at any time if it holds several in a symbol, or in `other_symbols`, which have
    prices and no closed trade. The fills have a `value`, and `units` that no split changes.
    """
    trips = fills.groupby("trip").agg(
        code=("code", "first"), stake=("value", "first"), paid=("value", "sum"), units=("units", "first")
    )
    trips = trips[trips.stake != 0]
    gains = -trips.paid / trips.stake.abs()
    is_entry = ~fills.trip.duplicated()
    # Exits come first within a moment, so that a trade which follows on from another does not overlap it.
    events = fills.assign(opened=np.where(is_entry, 1, -1)).sort_values(["time", "opened"], kind="stable")
    most_open = events.groupby("code").opened.cumsum().groupby(events.code).max().clip(lower=1)
    is_lopsided = (gains > 0).mean() >= _LOPSIDED
    if is_lopsided and (other_symbols or (most_open > 1).any()):
        return None
    worst_taken, loss = np.inf if is_lopsided else max(-gains.min(), 0), 0.0
    last_exits, prices = fills.groupby("code").bar.max(), grid.column("price")
    for code, own in trips.groupby("code"):
        bars = slice(last_exits[code], grid.edges[code + 1])
        since = prices[bars][grid.steps[bars] <= last_step]
        if len(since):
            losses = {1.0: 1 - since[-1] / since.max(), -1.0: since[-1] / since.min() - 1}
            worst = max(losses[side] for side in np.sign(own.units.to_numpy(float)))
            loss += min(worst, worst_taken) * own.stake.abs().max() * most_open[code]
    return float(loss)
