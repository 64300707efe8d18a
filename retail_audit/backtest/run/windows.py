"""Cuts a period into rolling windows."""

from dataclasses import dataclass, replace
from itertools import count, takewhile

import numpy as np
import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.panels.daily.market import DailyMarket

_MONTHS = {"y": 12, "m": 1}


@dataclass(frozen=True)
class Window:
    """Calendar dates, with both ends included. Its history begins on `since`."""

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
    """Only whole windows. One that overruns the end by no trading day is whole."""
    start, end = np.datetime64(str(settings.start)), np.datetime64(str(settings.end))
    if not (span := settings.window):
        return [Window(start, end, shifted(start, (settings.history, -1)))]
    later = market.days[market.days > end]
    limit = later[0] - 1 if len(later) else max(end, market.covers[1])
    step = settings.step or span

    def numbered(number: int) -> Window:
        """Both ends count from the first start, or a step from the 31st would leave days between windows."""
        first = shifted(start, (step, number))
        return Window(first, shifted(start, (step, number), (span, 1)) - 1, shifted(first, (settings.history, -1)))

    every = map(numbered, count())
    if not (windows := list(takewhile(lambda window: window.start < end and window.end <= limit, every))):
        raise InputError(f"--window is {span}, which is longer than {start} to {end}. Give a shorter one.")
    return windows


def shifted(day: np.datetime64, *moves: tuple[str, int]) -> np.datetime64:
    """Each move is a span, and how many times to add it."""
    months = sum(int(span[:-1]) * times * _MONTHS.get(span[-1], 0) for span, times in moves)
    days = sum(int(span[:-1]) * times for span, times in moves if span[-1] == "d")
    try:
        return np.datetime64((pd.Timestamp(day) + pd.DateOffset(months=months)).date()) + days
    except (ValueError, OverflowError, NotImplementedError):
        return np.datetime64("9999-12-31" if months > 0 else "0001-01-01")
