"""The placebo market: the same volatility and co-movement, with nothing left to predict."""

from dataclasses import replace

import numpy as np

from retail_audit.core.seeds import derive_seed
from retail_audit.panels.intraday.panel import Panel

_LARGEST_MOVE = 0.99  # A bad tick that doubles the price must not, mirrored, take it to zero.


def placebo_market(panel: Panel, seed: int) -> Panel:
    """Give each bar's return a random sign, drawn for each date and bar and shared by all stocks."""
    returns = (panel.prices[:, 1:] / panel.prices[:, :-1] - 1).clip(-_LARGEST_MOVE, _LARGEST_MOVE)
    dates, date_index = np.unique(panel.dates, return_inverse=True)
    lots = [np.random.default_rng(derive_seed(seed, "placebo", str(date))).random(returns.shape[1]) for date in dates]
    signs = np.where(np.array(lots) < 0.5, -1, 1)[date_index]
    prices = 100 * np.cumprod(np.pad(1 + signs * returns, ((0, 0), (1, 0)), constant_values=1), axis=1)
    return replace(panel, prices=prices, notes=(*panel.notes, "Placebo: the sign of every return is random."))
