"""Puts each of a log's fills in the bar that could have given its price, in units that no split changes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from retail_audit.audit.log_import import fill_checks
from retail_audit.audit.log_import.fill_checks import Nearby
from retail_audit.audit.log_import.price_grid import PriceGrid
from retail_audit.core.arrays import Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.text import count, one_line

_ROUNDING = 1e-6
_NEAR_A_SPLIT = 5  # In bars.


@dataclass(frozen=True, eq=False)
class Marks:
    """What a log's quantities are valued at.

    Attributes:
        closes: Each bar's close, as the log would quote it.
        shares: The shares at each bar that one share at the symbol's first has become.
    """

    closes: Floats
    shares: Floats


@dataclass(frozen=True, eq=False)
class Placed:
    """A log's rows on the grid of its prices. `rows` gain these columns, and keep only those within the prices.

    `code` and `bar` are the row's symbol and bar, and it takes effect as its `step` ends. `excess` is how far its
    price lay outside every range that it could have been in, and `past_gain` what it made from a price that was
    already past.
    """

    rows: pd.DataFrame
    marks: Marks
    doubts: list[str]


def place(rows: pd.DataFrame, grid: PriceGrid, keep_jumps: bool) -> Placed:
    """Place rows that have `symbol`, `time`, `dated`, `amount` and `price`. One with no price is at its next close."""
    doubts = []
    if late := int((rows.time > grid.times[-1]).sum()):
        doubts.append(f"The account leaves out {count(late, 'record')} from after the last price.")
        rows = rows[rows.time <= grid.times[-1]]
    if rows.empty:
        raise InputError("The log starts after its prices end. Give the prices that it ran on.")
    codes, times = grid.symbols.get_indexer(rows.symbol), rows.time.to_numpy("datetime64[us]")
    first, last = grid.edges[codes], grid.edges[codes + 1] - 1
    own = grid.bar_at(codes, times)
    ended, own = own > last, np.minimum(own, last)
    early = (own == first) & (times < grid.times[grid.steps[own]] - np.timedelta64(1, "D"))
    prices = rows.price.to_numpy(float)
    if unpriced := int(np.sum(early & (prices > 0))):
        doubts.append(f"{count(unpriced, 'fill')} came before the first price, so the account starts from that price.")
    rows = rows.assign(code=codes, bar=own, price=np.where(early, np.nan, prices), excess=0.0, past_gain=0.0)
    is_intraday = len(np.unique(grid.days)) < len(grid.days)  # Then a date alone is next to no one bar.
    checked = (rows.price > 0).to_numpy() & ~ended & ~(rows.dated.to_numpy(bool) & is_intraday)
    marks = _marks_for(prices[checked], own[checked], grid)
    nearby = Nearby.of(rows[checked], grid, marks.closes)
    if not keep_jumps:
        fill_checks.refuse_far_off(nearby)
    if len(apart := fill_checks.on_another_basis(nearby, grid)):
        doubts.append(
            f"The purchases and sales of {one_line(', '.join(grid.symbols[apart]))} lie to one side of the prices, "
            "which may be adjusted for dividends. They are counted at the closes, so gains inside bars are left out. "
            "Give the closes as they stood, beside the adjusted ones."
        )
        is_apart = rows.code.isin(apart).to_numpy()
        rows, checked = rows.assign(price=rows.price.mask(is_apart & (rows.price > 0))), checked & ~is_apart
        nearby = Nearby.of(rows[checked], grid, marks.closes)
    if fill_checks.at_best_extremes(nearby):
        doubts.append("Most fills are at the best price of their bar, which nobody could know until it had ended.")
    bars, rows.loc[checked, "excess"] = _likeliest(nearby, grid)
    rows.loc[checked, "past_gain"] = fill_checks.gains_from_the_past(nearby, bars, grid, marks.closes)
    rows.loc[checked, "bar"] = bars
    bars = rows.groupby("code").bar.cummax().to_numpy()  # No fill may overtake an earlier one.
    steps = np.where(ended, np.searchsorted(grid.times, times), grid.steps[bars])
    return Placed(rows.assign(bar=bars, step=steps), marks, doubts)


def trade_at_bar_starts(rows: pd.DataFrame, grid: PriceGrid) -> bool:
    """Whether the fills that are timestamped at a bar's start mostly have the price of that moment, not its close."""
    rows = rows[(rows.price > 0) & ~rows.dated]
    codes, times = grid.symbols.get_indexer(rows.symbol), rows.time.to_numpy("datetime64[us]")
    bars = grid.bar_at(codes, times + np.timedelta64(1, "us"))
    inside = (bars > grid.edges[codes]) & (bars < grid.edges[codes + 1])
    bars, prices = bars[inside], rows.price.to_numpy(float)[inside]
    closes = _marks_for(prices, bars, grid).closes
    opens = grid.column("open")[bars] * closes[bars] / grid.column("raw")[bars]
    starts = np.where(np.isnan(opens), closes[bars - 1], opens)
    return bool(np.sum(np.abs(prices - starts) < np.abs(prices - closes[bars])) > len(bars) / 2)


def _marks_for(prices: Floats, bars: Ints, grid: PriceGrid) -> Marks:
    """The closes as they stood, unless the fills are nearer to the adjusted ones, as a backtest's on those are."""
    raw, adjusted = grid.column("raw"), grid.column("price")
    if np.sum(np.abs(np.log(prices / adjusted[bars]))) < np.sum(np.abs(np.log(prices / raw[bars]))):
        return Marks(adjusted, np.ones(len(adjusted)))
    return Marks(raw, pd.Series(grid.split_ratios).groupby(grid.codes).cumprod().to_numpy())


def _likeliest(nearby: Nearby, grid: PriceGrid) -> tuple[Ints, Floats]:
    """Choose among each fill's own bar, the next and the one before, and say how far outside their ranges it lay.

    A fill that is timestamped as a bar closes is that bar's if it has the price of that moment. Otherwise it is the
    next bar's, which starts then.
    """
    at_close = grid.times[grid.steps[nearby.bars[0]]] == nearby.fills.time.to_numpy("datetime64[us]")
    is_then = nearby.at(nearby.closes[0]) | (at_close & nearby.at(nearby.opens[1]))
    stamped = (at_close & ~nearby.fills.dated.to_numpy(bool) & ~is_then).astype(int)
    outside, fills = nearby.outside(), np.arange(len(stamped))
    stays = is_then | ~(outside[stamped, fills] > 0) | ~(outside == 0).any(axis=0)
    chosen = np.where(stays, stamped, np.argmax(outside == 0, axis=0))
    return nearby.bars[chosen, fills], np.where(is_then, 0, np.nan_to_num(outside.min(axis=0)))


def without_split_shares(fills: pd.DataFrame, grid: PriceGrid, marks: Marks) -> tuple[pd.DataFrame, list[str]]:
    """Drop the new shares that a log lists for a split, since the account gets those from the prices.

    Also returns a doubt for a split that was held through, if the log may not count the new shares: it has no
    fill prices, or it sells just as many as it bought.
    """
    amounts, doubts = fills.amount.to_numpy(float).copy(), []
    bars, codes, prices = (fills[name].to_numpy() for name in ("bar", "code", "price"))
    for split in np.flatnonzero(np.abs(grid.growth(marks.shares) - 1) > _ROUNDING):
        own = codes == grid.codes[split]
        near = own & (np.abs(bars - split) <= _NEAR_A_SPLIT)
        amounts[near & (prices == 0)] = 0
        earlier = own & (bars < split)
        new = np.sum(amounts[earlier] / marks.shares[bars[earlier]]) * (marks.shares[split] - marks.shares[split - 1])
        if len(listed := np.flatnonzero(near & ~earlier & np.isnan(prices) & np.isclose(amounts, new, rtol=0.01))):
            amounts[listed[0]] = 0
        elif abs(new) > _ROUNDING and (not (prices[own] > 0).any() or abs(amounts[own].sum()) < _ROUNDING):
            doubts.append(
                f"{one_line(grid.symbols[grid.codes[split]])} split on {grid.days[grid.steps[split]]} while it was "
                "held. The account takes the log's later quantities to be in the new shares."
            )
    return fills.assign(amount=amounts), doubts
