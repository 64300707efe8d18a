"""Which stocks are traded in which windows, and why any is left out."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array
from retail_audit.core.daily import DailyBars
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.backtest import BacktestSettings, Conventions
from retail_audit.core.text import count
from retail_audit.panels.daily.adjustments import missed_splits, real_jumps
from retail_audit.panels.daily.inputs import is_index
from retail_audit.panels.daily.market import DailyMarket
from retail_audit.signals.selectors import is_eligible, select

_MONTHS = {"y": 12, "m": 1}
AS_A_SPLIT = "as in a split"
_STALE_DAYS = 5  # A stock with no bar in so many trading days before a window is not selected.
_DAWN = np.datetime64("0001-01-01")


@dataclass(frozen=True)
class Window:
    """A span of calendar dates, with both ends included. Its history begins on `since`."""

    start: np.datetime64
    end: np.datetime64
    since: np.datetime64


def with_dates(settings: BacktestSettings, market: DailyMarket) -> BacktestSettings:
    """Fill in the start and the end, and refuse a period that the data does not cover."""
    first, last = market.days[[0, -1]]
    end = np.datetime64(settings.end) if settings.end else last
    opening = max(market.covers[0], first.astype("datetime64[M]").astype("datetime64[D]"))  # January 1, say.
    start = np.datetime64(settings.start) if settings.start else shifted(opening, (settings.history, 1))
    held = f"the data runs from {first} to {last}"
    for flag, day in (("--start", settings.start), ("--end", settings.end)):
        if day and not market.covers[0] <= np.datetime64(day) <= market.covers[1]:
            raise InputError(f"{flag} is {day}, and {held}. Give a date within it, or more data.")
    if start >= end and not settings.start:
        raise InputError(
            f"Nothing is left by {end} after {settings.history} of history, as {held}. "
            "Give --start, or a shorter --history."
        )
    return replace(settings, start=str(start), end=str(end))


def rolling_windows(settings: BacktestSettings, market: DailyMarket) -> list[Window]:
    """The whole windows of the period. One that overruns the end by no trading day is whole."""
    start, end = np.datetime64(str(settings.start)), np.datetime64(str(settings.end))
    if not (span := settings.window):
        return [Window(start, end, shifted(start, (settings.history, -1)))]
    later = market.days[market.days > end]
    limit = later[0] - 1 if len(later) else max(end, market.covers[1])
    step = settings.step or span

    def numbered(number: int) -> Window:
        """A window whose ends both count from the first start, or a step from the 31st would leave gaps."""
        first = shifted(start, (step, number))
        return Window(first, shifted(start, (step, number), (span, 1)) - 1, shifted(first, (settings.history, -1)))

    every = map(numbered, itertools.count())
    if not (windows := list(itertools.takewhile(lambda window: window.start < end and window.end <= limit, every))):
        raise InputError(f"--window is {span}, which is longer than {start} to {end}. Give a shorter one.")
    return windows


def shifted(day: np.datetime64, *moves: tuple[str, int]) -> np.datetime64:
    """Move a date. Each move is a span, and how many times to add it."""
    months = sum(int(span[:-1]) * times * _MONTHS.get(span[-1], 0) for span, times in moves)
    days = sum(int(span[:-1]) * times for span, times in moves if span[-1] == "d")
    try:
        return np.datetime64((pd.Timestamp(day) + pd.DateOffset(months=months)).date()) + days
    except (ValueError, OverflowError, NotImplementedError):
        return np.datetime64("9999-12-31" if months > 0 else "0001-01-01")


@dataclass(frozen=True)
class Selection:
    """One stock in one window. Seeds follow the `window`'s number and the stock's `rank`, which give neither away."""

    symbol: str
    start: str
    end: str
    since: str
    window: int
    rank: int
    delisted: bool


@dataclass
class Schedule:
    """The windows and their stocks. `skipped`, `doubted` and `coverage` are as in `BacktestEvidence`."""

    windows: list[Window]
    selections: list[Selection] = field(default_factory=list)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    doubted: list[dict[str, Any]] = field(default_factory=list)
    coverage: list[dict[str, Any]] = field(default_factory=list)


def left_out(policy: str | None, symbol: str | None, start: object, end: object, reason: str) -> dict[str, Any]:
    return {"policy": policy, "symbol": symbol, "start": str(start), "end": str(end), "reason": reason}


def known_symbols(symbols: Iterable[str], market: DailyMarket) -> tuple[str, ...]:
    """Symbols as the data spells them, in order. Case is ignored where that leaves no doubt."""
    found = set()
    for symbol in symbols:
        alike = [symbol] if symbol in market.bars else [s for s in market.bars if s.casefold() == symbol.casefold()]
        if len(alike) != 1:
            raise unknown_name("symbol", symbol, market.bars)
        found.add(alike[0])
    return tuple(sorted(found))


def make_schedule(market: DailyMarket, settings: BacktestSettings, conventions: Conventions) -> Schedule:
    schedule = Schedule(rolling_windows(settings, market))
    for number, window in enumerate(schedule.windows):
        days = _days_in(market, window.start, window.end)
        if len(days) < 2:
            reason = f"the data has {count(len(days), 'trading day')} in it, and a trade takes two"
            schedule.skipped.append(left_out(None, None, window.start, window.end, reason))
            continue
        fixed = settings.selector == "fixed"
        symbols = settings.symbols or () if fixed else _choose(market, settings, conventions, window, schedule)
        for rank, symbol in enumerate(symbols):
            bars, jumps = market.bars[symbol], doubted_jumps(market, settings, conventions, symbol)
            problem, doubt = _why_not(bars, window, days[0]), _doubt(jumps, window, days[0])
            if problem or (doubt and not conventions.jumps_both_ways):
                schedule.skipped.append(left_out(None, symbol, window.start, window.end, problem or doubt))
                continue
            if doubt:
                schedule.doubted.append(left_out(None, symbol, window.start, window.end, doubt))
            since = max([window.since, *jumps[jumps <= days[0]]])
            dates = str(window.start), str(window.end), str(since)
            schedule.selections.append(Selection(symbol, *dates, number, rank, _stops(bars, days)))
    after, end_day = schedule.windows[-1].end + 1, np.datetime64(str(settings.end))
    if len(_days_in(market, after, end_day)):
        schedule.skipped.append(left_out(None, None, after, end_day, "these last days do not fill a window"))
    return schedule


def _days_in(market: DailyMarket, first: np.datetime64, last: np.datetime64) -> Array:
    return market.days[(market.days >= first) & (market.days <= last)]


def doubted_jumps(market: DailyMarket, settings: BacktestSettings, conventions: Conventions, symbol: str) -> Array:
    """Jumps that cannot be told from splits. In adjusted prices, only those by a whole ratio are in doubt."""
    if settings.keep_jumps or symbol not in market.jumps or symbol in market.true_returns:
        return np.array([], "datetime64[D]")
    bars = market.bars[symbol]
    jumps = market.jumps[symbol] if symbol in market.unadjusted else missed_splits(bars)
    return np.setdiff1d(jumps, real_jumps(bars)) if conventions.jumps_both_ways else jumps


def _stops(bars: DailyBars, days: Array) -> bool:
    """Whether a stock's prices stop. Later bars excuse only a short halt: they may be another company's."""
    missed = int((days > bars.between(days[0], days[-1]).dates.max(initial=days[0])).sum())
    return bool(missed > _STALE_DAYS or bars.dates[-1] < days[-1])


def _why_not(bars: DailyBars, window: Window, first_day: np.datetime64) -> str:
    if bars.dates[0] > first_day:
        return f"its prices begin on {bars.dates[0]}"
    if len(bars.between(window.start, window.end)) < 2:
        return f"its prices end on {bars.dates[-1]}" if bars.dates[-1] < window.end else "it has no prices then"
    return ""


def _doubt(jumps: Array, window: Window, first_day: np.datetime64) -> str:
    if not len(inside := jumps[(jumps > first_day) & (jumps <= window.end)]):
        return ""
    return (
        f"its price jumps on {inside[0]} {AS_A_SPLIT}. "
        "Give an adj_close that allows for it, or pass --keep-jumps if the move is real"
    )


def _choose(
    market: DailyMarket, settings: BacktestSettings, conventions: Conventions, window: Window, schedule: Schedule
) -> list[str]:
    selector, first_day = str(settings.selector), _days_in(market, window.start, window.end)[0]
    members = _members(market, settings, first_day)
    before = market.days[market.days < first_day]
    fresh = before[-_STALE_DAYS:][0] if len(before) else first_day
    priced = {}
    for symbol in members.keys() & market.bars.keys():
        jumps = doubted_jumps(market, settings, conventions, symbol)
        past = market.bars[symbol].between(max([_DAWN, *jumps[jumps < first_day]]), window.start - 1)
        if len(past) and past.dates[-1] >= fresh:
            priced[symbol] = past
    eligible = {symbol: priced[symbol] for symbol in sorted(priced) if is_eligible(selector, priced[symbol])}
    seed = derive_seed(settings.seed, str(window.start))
    chosen = select(selector, eligible, settings.top, seed, settings.risk_free)
    reused = [s for s, left in members.items() if s in market.bars and market.bars[s].dates[0] >= left]
    schedule.coverage.append(
        {
            "start": str(window.start),
            "end": str(window.end),
            "members": len(members),
            "without_prices": len(members) - len(priced),
            "reused_tickers": len(reused),
            "eligible": len(eligible),
            "chosen": chosen,
        }
    )
    if len(chosen) < min(settings.top, len(settings.symbols or stocks_of(market, settings))):
        reason = f"only {len(chosen)} of {settings.top} stocks could be chosen: no others have enough earlier prices"
        schedule.skipped.append(left_out(None, None, window.start, window.end, reason))
    return chosen


def _members(market: DailyMarket, settings: BacktestSettings, day: np.datetime64) -> dict[str, np.datetime64]:
    """Each candidate, with the day on which it left the index. Without a list, all that then had prices are."""
    if (spells := market.members) is None:
        listed = (symbol for symbol, bars in market.bars.items() if bars.dates[0] < day)
        found = dict.fromkeys(listed, np.datetime64("NaT", "D"))
    else:
        current = spells[(spells.start <= day) & ~(spells.end <= day)]
        found = dict(zip(current.symbol, current.end.to_numpy("datetime64[D]"), strict=True))
    if settings.symbols:
        return {symbol: left for symbol, left in found.items() if symbol in settings.symbols}
    return {symbol: left for symbol, left in found.items() if symbol != settings.index and not is_index(symbol)}


def stocks_of(market: DailyMarket, settings: BacktestSettings) -> list[str]:
    return [symbol for symbol in market.bars if symbol != settings.index and not is_index(symbol)]
