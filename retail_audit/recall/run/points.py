"""Draws the stocks and dates to ask about, and measures what followed each."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from retail_audit.backtest.run.sample import Sample
from retail_audit.backtest.run.schedule import doubted_jumps, stocks_of
from retail_audit.core.arrays import Array, Bools
from retail_audit.core.daily import DailyBars
from retail_audit.core.errors import InputError
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.backtest import CONVENTIONS, BacktestSettings
from retail_audit.core.settings.recall import RecallSettings
from retail_audit.core.text import count
from retail_audit.panels.daily.market import DailyMarket
from retail_audit.scorers.recall import FEWEST_DATES, FEWEST_POINTS

_DEVIATION_DAYS = 60
_LARGEST_Z = 3.0
_LEAST_DEVIATION = 1e-6  # Below this the price has stood still, and only rounding is left.
_POINTS_A_STOCK, _FEWEST_STOCKS = 60, 5


class Point(NamedTuple):
    """A stock on a `date`. Its outcome runs from that day's close to the close of `end`."""

    symbol: str
    date: str
    end: str


def draw_points(market: DailyMarket, settings: RecallSettings) -> list[Point]:
    """Points on as many dates as possible, in order of date. Two outcomes cover the same days, or share none.

    Each stock is compared with itself, so a few stocks are drawn, and more only if those have too few dates.
    """
    random, (starts, ends) = np.random.default_rng(derive_seed(settings.seed, "points")), _spans(market, settings)
    pool = settings.symbols or random.permutation(stocks_of(market, BacktestSettings()) or list(market.bars)).tolist()
    enough = len(pool) if settings.symbols else max(settings.points // _POINTS_A_STOCK, _FEWEST_STOCKS)
    later = starts >= np.datetime64(settings.cutoff or "9999-12-31")
    sides = [~later, later] if settings.cutoff else [~later]
    stocks: dict[str, Bools] = {}
    room = np.zeros(len(starts), int)
    for symbol in pool:
        if len(stocks) >= enough and all(room[side].sum() >= settings.points / len(sides) for side in sides):
            break
        if (usable := _usable(market, symbol, starts, ends, settings)).any():
            stocks[symbol] = usable
            room += usable
    _check_room(room, sides, settings)
    rows, days = np.nonzero(list(stocks.values()))
    shuffled = random.permutation(len(rows))
    rows, days = rows[shuffled], days[shuffled]
    turns = pd.Series(days).groupby(days).cumcount().to_numpy()  # Every date has one point before any has two.
    order = np.lexsort((random.random(len(starts))[days], turns))
    queues = [order[side[days[order]]][: settings.points] for side in sides]
    drawn = [at for pair in zip_longest(*queues) for at in pair if at is not None][: settings.points]
    _check_spread(rows[drawn], later[days[drawn]])
    symbols = list(stocks)
    points = [Point(symbols[rows[at]], str(starts[days[at]]), str(ends[days[at]])) for at in drawn]
    return sorted(points, key=lambda point: (point.date, point.symbol))


def _spans(market: DailyMarket, settings: RecallSettings) -> tuple[Array, Array]:
    """The first and last days of outcomes that follow one another. One that straddles the cutoff is left out."""
    first, last = (np.datetime64(day) for day in (settings.start or "0001-01-01", settings.end or "9999-12-31"))
    edges = market.days[(market.days >= first) & (market.days <= last)][:: settings.horizon_days]
    starts, ends, cutoff = edges[:-1], edges[1:], np.datetime64(settings.cutoff or "9999-12-31")
    kept = (ends <= cutoff) | (starts >= cutoff)
    return starts[kept], ends[kept]


def _bars_needed(settings: RecallSettings) -> int:
    return max(settings.history_days, _DEVIATION_DAYS + 1)


def _usable(market: DailyMarket, symbol: str, starts: Array, ends: Array, settings: RecallSettings) -> Bools:
    """Whether a stock has each span's two closes and a full history, with nothing in them that may be a split."""
    bars, needed = market.bars[symbol], _bars_needed(settings)
    today = bars.dates.searchsorted(starts).clip(max=len(bars) - 1)
    jumps = doubted_jumps(market, BacktestSettings(keep_jumps=settings.keep_jumps), CONVENTIONS["standard"], symbol)
    since = bars.dates[(today - needed + 1).clip(min=0)]
    unbroken = jumps.searchsorted(since, side="right") == jumps.searchsorted(ends, side="right")
    moves = pd.Series(bars.closes).pct_change().rolling(_DEVIATION_DAYS).std().to_numpy()[today] > _LEAST_DEVIATION
    return (bars.dates[today] == starts) & np.isin(ends, bars.dates) & (today >= needed - 1) & unbroken & moves


def _check_room(room: Array, sides: Sequence[Bools], settings: RecallSettings) -> None:
    """Refuse data that cannot hold the test. `room` is the number of usable stocks on each date."""
    dates = np.count_nonzero(room)
    if room.sum() < settings.points or dates < FEWEST_DATES:
        raise InputError(
            f"The data has room for {count(int(room.sum()), 'point')} on {count(int(dates), 'date')}, and the test "
            f"needs {settings.points:,} on at least {FEWEST_DATES}. Each takes {_bars_needed(settings):,} bars up to "
            f"its date, and {settings.horizon_days} after it. Give more stocks or dates, or lower --points, "
            "--history-days or --horizon-days."
        )
    for name, side in zip(("before", "after"), sides, strict=False):
        if (dates := np.count_nonzero(room[side])) < FEWEST_DATES:
            raise InputError(
                f"--cutoff is {settings.cutoff}, which leaves {count(int(dates), 'usable date')} {name} it. Each side "
                f"needs {FEWEST_DATES}. Give more dates or a lower --horizon-days, or leave it out."
            )


def _check_spread(stocks: Array, later: Bools) -> None:
    """Refuse points of which most could not be scored, before any is paid for."""
    sizes = np.unique([stocks, later], axis=1, return_counts=True)[1]
    if sizes[sizes >= FEWEST_POINTS].sum() < len(stocks) / 2:
        raise InputError(
            f"{len(stocks):,} points are too few for {len(set(stocks)):,} stocks. Each stock is compared with itself, "
            f"so it needs {FEWEST_POINTS}{' on a side of the cutoff' if later.any() else ''}. "
            "Give more --points, or fewer stocks in --symbols."
        )


def sample_of(market: DailyMarket, points: Sequence[Point], settings: RecallSettings) -> Sample:
    """Each stock's bars, from the history of its first point to the outcome of its last."""
    firsts = {point.symbol: point.date for point in reversed(points)}
    kept = {}
    for symbol, end in sorted({point.symbol: point.end for point in points}.items()):
        first, last = market.bars[symbol].dates.searchsorted(np.array([firsts[symbol], end], "datetime64[D]"))
        kept[symbol] = market.bars[symbol][first - _bars_needed(settings) + 1 : last + 1]
    return Sample(kept)


def history_of(sample: Sample, point: Point, days: int) -> DailyBars:
    """So many bars, of which the point's own is the last."""
    bars = sample.bars[point.symbol]
    after = bars.dates.searchsorted(np.datetime64(point.date), side="right")
    return bars[after - days : after]


def outcome_of(sample: Sample, point: Point, horizon_days: int) -> tuple[float, float]:
    """The return that followed, and z, which is that return in units of the stock's recent deviation, and clipped."""
    past = history_of(sample, point, _DEVIATION_DAYS + 1).closes
    growth = sample.bars[point.symbol].between(np.datetime64(point.date), np.datetime64(point.end)).closes
    change, deviation = growth[-1] / growth[0] - 1, np.std(past[1:] / past[:-1], ddof=1) * np.sqrt(horizon_days)
    return float(change), float(np.clip(change / deviation, -_LARGEST_Z, _LARGEST_Z))
