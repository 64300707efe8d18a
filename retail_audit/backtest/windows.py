"""Cuts a period into rolling windows."""

from dataclasses import dataclass, replace
from itertools import count, takewhile

import numpy as np
import pandas as pd

from retail_audit.core.backtest_settings import BacktestSettings
from retail_audit.core.errors import InputError
from retail_audit.panels.daily.market import DailyMarket

_UNITS = {"y": "years", "m": "months", "d": "days"}
_LAST_DAY = np.datetime64("9999-12-31")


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
    start = np.datetime64(settings.start) if settings.start else shifted(opening, settings.history)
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
        return [Window(start, end, shifted(start, settings.history, -1))]
    later = market.days[market.days > end]
    limit = later[0] - 1 if len(later) else max(end, market.covers[1])
    starts = (shifted(start, settings.step or span, times) for times in count())
    every = (Window(day, shifted(day, span) - 1, shifted(day, settings.history, -1)) for day in starts)
    if not (windows := list(takewhile(lambda window: window.start < end and window.end <= limit, every))):
        raise InputError(f"--window is {span}, which is longer than {start} to {end}. Give a shorter one.")
    return windows


def shifted(day: np.datetime64, span: str, times: int = 1) -> np.datetime64:
    try:
        return np.datetime64((pd.Timestamp(day) + pd.DateOffset(**{_UNITS[span[-1]]: int(span[:-1]) * times})).date())
    except (ValueError, OverflowError, NotImplementedError):
        return _LAST_DAY if times > 0 else np.datetime64("0001-01-01")
