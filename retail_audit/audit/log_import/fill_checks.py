"""Checks a log's fill prices against the bars: for another unit, another basis, and prices too good to be had."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from retail_audit.audit.log_import.price_grid import SPLIT_MOVE, PriceGrid
from retail_audit.core.arrays import Bools, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.text import count, one_line

_SAME = 1e-6  # Prices this close are one price, written twice.
_SLACK = 1e-3  # How far outside a bar's range a fill may lie, for the spread and for slippage.
_LEAST_OFFSET = 0.003
_FEWEST_TO_JUDGE = 10


@dataclass(frozen=True, eq=False)
class Nearby:
    """Some fills, and the bars around each. The rows of each array are its own bar, the next and the one before.

    A fill's own bar is the first that closes at or after its time. Prices are on the basis of the log's.
    """

    fills: pd.DataFrame
    bars: Ints
    opens: Floats
    highs: Floats
    lows: Floats
    closes: Floats

    @classmethod
    def of(cls, fills: pd.DataFrame, grid: PriceGrid, closes: Floats) -> Self:
        """The fills have the `code` of their symbol, and their own `bar`."""
        own, codes = fills.bar.to_numpy(), fills.code.to_numpy()
        bars = np.stack([own, np.minimum(own + 1, grid.edges[codes + 1] - 1), np.maximum(own - 1, grid.edges[codes])])
        scale = closes[bars] / grid.column("raw")[bars]
        opens, highs, lows = (grid.column(name)[bars] * scale for name in ("open", "high", "low"))
        return cls(fills, bars, opens, highs, lows, closes[bars])

    @property
    def prices(self) -> Floats:
        return self.fills.price.to_numpy(float)

    def at(self, prices: Floats) -> Bools:
        """Whether each fill is at a price."""
        return np.asarray(np.abs(prices / self.prices - 1) < _SAME)

    def outside(self) -> Floats:
        """How far each fill lies outside each bar's range. NaN where a bar has none."""
        return np.maximum(np.maximum(self.lows - self.prices, self.prices - self.highs) - _SLACK * self.prices, 0)


def refuse_far_off(nearby: Nearby) -> None:
    prices, closes, fills = nearby.prices, nearby.closes, nearby.fills
    far = (prices > SPLIT_MOVE * closes.max(axis=0)) | (prices < closes.min(axis=0) / SPLIT_MOVE)
    if far.any():
        at = int(np.argmax(far))
        raise InputError(
            f"{one_line(fills.symbol.iloc[at])} was filled at {prices[at]:g} on {fills.time.iloc[at].date()}, and "
            f"closed at {closes[0, at]:g}. {count(int(far.sum()), 'fill')} in all lay that far off, so the "
            "prices may be adjusted for a split or in another unit. Give the closes as they stood, beside the "
            "adjusted ones, or pass --keep-jumps if the fills are real."
        )


def on_another_basis(nearby: Nearby, grid: PriceGrid) -> Ints:
    """The symbols whose purchases and sales both lie well to one side of the closes, and outside any ranges.

    That is how real fills look beside closes that were adjusted for dividends.
    """
    fills = nearby.fills[["code"]].assign(
        buys=nearby.fills.amount > 0,
        offset=np.log(nearby.prices / nearby.closes[0]),
        within=nearby.outside()[0] == 0,
    )
    sides = fills.groupby(["code", "buys"]).offset.agg(["median", "size"]).groupby("code")
    lowest, highest, fewest = sides["median"].min(), sides["median"].max(), sides["size"].min()
    usual_move = pd.Series(grid.returns).groupby(grid.codes).std()[fewest.index]
    margin = np.maximum(3 * usual_move / np.sqrt(fewest), _LEAST_OFFSET)
    is_off = ((lowest > margin) | (highest < -margin)) & (fills.groupby("code").within.mean() < 0.5)
    return np.asarray(is_off.index[is_off & (sides.size() == 2)], dtype=np.int64)


def gains_from_the_past(nearby: Nearby, placed: Ints, grid: PriceGrid, closes: Floats) -> Floats:
    """What each fill gained by having a price that was already past at its time. 0 for the others.

    The gain is against the last close at or before its time. `placed` is the bar that each fill was put in.
    """
    own, dated = nearby.bars[0], nearby.fills.dated.to_numpy(bool)
    first = grid.edges[nearby.fills.code.to_numpy()]
    latest = own - (grid.times[grid.steps[own]] != nearby.fills.time.to_numpy("datetime64[us]"))
    is_known, latest = latest >= first, np.maximum(latest, first)
    opens = grid.column("open") * closes / grid.column("raw")
    at_open, at_earlier = nearby.at(opens[latest]), nearby.at(closes[np.maximum(latest - 1, first)])
    # A fill with only a date may have come at any time in its day.
    is_past = np.where(dated, (placed < latest) | (at_earlier & ~at_open), (placed <= latest) | at_open | at_earlier)
    is_next_open = nearby.at(opens[np.minimum(latest + 1, len(opens) - 1)]) & ~dated
    is_past &= is_known & ~nearby.at(closes[latest]) & ~is_next_open
    return np.where(is_past, nearby.fills.amount.to_numpy(float) * (closes[latest] - nearby.prices), 0)


def at_best_extremes(nearby: Nearby) -> bool:
    """Whether most purchases are at their bar's low and most sales at its high, which nobody could know in time."""
    is_best = nearby.at(np.where(nearby.fills.amount > 0, nearby.lows[:2], nearby.highs[:2]))
    is_best &= ~nearby.at(nearby.opens[:2]) & ~nearby.at(nearby.closes[:2])
    return len(nearby.fills) >= _FEWEST_TO_JUDGE and bool(is_best.any(axis=0).mean() > 0.5)
