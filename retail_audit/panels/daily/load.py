"""Loads a daily market from files, `yahoo:` or `sim:`, and points out what looks wrong in its histories."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array
from retail_audit.core.daily import DailyBars
from retail_audit.core.errors import InputError
from retail_audit.core.files import replacing
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.fields import given_record
from retail_audit.core.text import count
from retail_audit.panels.bars import yahoo
from retail_audit.panels.bars.bars import WITH_ADJUSTED
from retail_audit.panels.bars.exchange import Exchange
from retail_audit.panels.daily.bars import History, daily_rows, histories, jump_dates, missed_splits
from retail_audit.panels.daily.documents import DecisionClock, read_documents
from retail_audit.panels.daily.inputs import (
    Remarks,
    Source,
    Sources,
    each_source,
    is_index,
    named,
    tables_in,
    ticker_key,
)
from retail_audit.panels.daily.market import DailyMarket, TradingCalendar, trading_days
from retail_audit.panels.daily.members import read_members
from retail_audit.panels.daily.simulate import parse_market, simulate
from retail_audit.panels.intraday import simulate as simulation
from retail_audit.panels.intraday.build import describe_data, refuse_bar_settings
from retail_audit.tables.cells import Reading
from retail_audit.tables.formats.typed import read_frame
from retail_audit.tables.table import InputTable, lookalike_warnings

log = logging.getLogger(__name__)

_LONG_HALT = 20  # Trading days.


def load_market(
    data: Sources, *, members: Source | None = None, documents: Sources = (), bars: BarSettings | None = None
) -> DailyMarket:
    """Read all the data of a daily backtest.

    Args:
        data: One source of bars or several: a file, folder, glob, data frame, `yahoo:...` or `sim:...`.
            Where two have the same symbol, the earlier one is used.
        members: A table of spells in an index. It replaces the simulated market's own, as `documents` do.
        documents: One table of dated texts, or several.
        bars: How to read the bars.
    """
    sources, settings, remarks = each_source(data), given_record("bars", bars, BarSettings), Remarks()
    if not sources:
        raise InputError("No data was given. Give a file or folder of daily bars, yahoo:AAPL,MSFT or sim:.")
    if settings.min_coverage != BarSettings.min_coverage:
        raise InputError("--min-coverage does not apply to daily bars. Leave it out.")
    if any(_starts(source, simulation.PREFIX) for source in sources):
        market, clock = _simulated(sources, settings), None
    else:
        market, clock = _read(sources, settings, remarks)
    if members is not None:
        market = replace(market, members=read_members(members, market.bars, remarks))
    if texts := each_source(documents):
        clock = clock or DecisionClock(TradingCalendar(Exchange(None), market.days), settings.timezone, sure=True)
        market = replace(market, documents=read_documents(texts, market, clock, remarks))
    notes, warnings = (tuple(dict.fromkeys(said)) for said in (remarks.notes, remarks.warnings))
    return replace(market, notes=market.notes + notes, warnings=warnings)


def describe(data: Sources) -> str:
    """How a run's manifest names its data."""
    return " + ".join(map(describe_data, each_source(data)))


def _starts(source: Source, prefix: str) -> bool:
    return isinstance(source, str) and source.startswith(prefix)


def _simulated(sources: Sequence[Source], settings: BarSettings) -> DailyMarket:
    if len(sources) > 1:
        raise InputError("sim: is a whole market, and does not mix with other data. Give it alone.")
    refuse_bar_settings(settings, "timezone")
    return simulate(parse_market(str(sources[0])))


def _read(sources: Sequence[Source], settings: BarSettings, remarks: Remarks) -> tuple[DailyMarket, DecisionClock]:
    found: dict[str, History] = {}
    exchanges, parts = [], []
    for source in sources:
        rows, exchange = _rows(source, settings, remarks)
        more, taken = histories(rows, remarks), set(map(ticker_key, found))
        if shared := [symbol for symbol in more if ticker_key(symbol) in taken]:
            remarks.notes.append(f"Took {named(shared)} from an earlier source, and not from {describe(source)}.")
        parts.append({symbol: one for symbol, one in more.items() if symbol not in shared})
        found |= parts[-1]
        exchanges.append(exchange)
    bars = {symbol: found[symbol].bars for symbol in sorted(found)}
    if not bars:
        raise InputError(f"{describe(sources)} has no usable daily bar. {' '.join(remarks.warnings)}")
    days, exchange = trading_days(bars), exchanges[0]
    schedule = TradingCalendar(exchange, days)
    for source, part in zip(sources, parts, strict=True):
        check_end(describe(source), part, days, remarks)
    remarks.warnings += lookalike_warnings(bars)
    sure = len({one.name for one in exchanges}) == 1 and schedule.fits(days)
    if not sure:
        remarks.notes.append(
            f"The bars do not all keep the holidays of {exchange.name}, so the hour of their close is unknown, and "
            "any document is visible only from the day after it. Pass their --calendar."
        )
    elif not exchange.by_hand and len(skipped := schedule.skipped(days)):
        remarks.warnings.append(
            f"Most stocks have no bar for {count(len(skipped), 'session')} of {exchange.name}, the first on "
            f"{skipped[0]}. Those are not taken as trading days."
        )
    check_spans(bars, days, remarks)
    check_splits(found, remarks)
    market = DailyMarket(
        bars=bars,
        days=days,
        covers=schedule.covered(days),
        unadjusted=frozenset(symbol for symbol, one in found.items() if not one.adjusted),
        jumps={symbol: jumps for symbol, one in bars.items() if len(jumps := jump_dates(one))},
        no_opens=frozenset(symbol for symbol, one in found.items() if not one.has_opens),
    )
    return market, DecisionClock(schedule, settings.timezone, sure)


def _rows(source: Source, settings: BarSettings, remarks: Remarks) -> tuple[pd.DataFrame, Exchange]:
    if _starts(source, yahoo.PREFIX):
        tables, calendar = yahoo_history(str(source), settings.calendar, remarks)
        return daily_rows(tables, BarSettings(calendar=calendar), remarks)
    return daily_rows(tables_in(source, WITH_ADJUSTED, settings), settings, remarks)


def check_splits(found: Mapping[str, History], remarks: Remarks) -> None:
    missed = [f"{symbol} on {day}" for symbol, one in found.items() if one.adjusted for day in missed_splits(one.bars)]
    if missed:
        remarks.warnings.append(
            f"The adjusted prices of {named(missed)} move overnight by the ratio of a split. If it was one, the "
            "adjusted close misses it. A window with such a move is left out, unless you pass --keep-jumps."
        )


def check_end(name: str, part: Mapping[str, History], days: Array, remarks: Remarks) -> None:
    """Warn of several stocks that stop on their source's last day, and so were more likely cut off than delisted."""
    ends = {symbol: one.bars.dates[-1] for symbol, one in part.items() if not is_index(symbol)}
    last = max(ends.values(), default=days[-1])
    if len(cut := [symbol for symbol, end in ends.items() if end == last < days[-1]]) > 1:
        remarks.warnings.append(
            f"{name} ends on {last}, and other bars run to {days[-1]}. So {count(len(cut), 'stock')} "
            f"({named(cut)}) will look delisted on that day."
        )


def check_spans(bars: Mapping[str, DailyBars], days: Array, remarks: Remarks) -> None:
    places = {symbol: days.searchsorted(one.dates) for symbol, one in bars.items()}
    holes = {symbol: (np.diff(one) - 1).clip(0) for symbol, one in places.items()}
    if missing := {symbol: int(one.sum()) for symbol, one in holes.items() if one.any()}:
        lacking = count(sum(missing.values()), "bar")
        remarks.notes.append(f"The histories of {named(missing)} lack {lacking} in all. Nothing was filled in.")
    if broken := [symbol for symbol in missing if holes[symbol].max() > _LONG_HALT]:
        remarks.warnings.append(
            f"The bars of {named(broken)} stop for over {_LONG_HALT} trading days and then go on. "
            "Check that each is one company throughout."
        )
    if longer := [symbol for symbol, one in bars.items() if is_index(symbol) and one.dates[-1] > days[-1]]:
        remarks.notes.append(f"The data ends with its stocks, on {days[-1]}, though {named(longer)} goes on.")


def yahoo_history(spec: str, calendar: str | None, remarks: Remarks) -> tuple[list[InputTable], str]:
    """A table for each symbol that Yahoo has, and their calendar."""
    symbols, options = yahoo.parse_items(spec, ("start", "end"))
    try:
        given = {name: date.fromisoformat(text) for name, text in options.items()}
    except ValueError:
        raise InputError(f"{spec}: start or end is not a date. Write each as in start=2004-01-01.") from None
    given["end"] = min(given.get("end", date.max), yahoo.last_settled_day())
    frames, failures = {}, []
    for symbol in dict.fromkeys(symbols):
        try:
            frames[symbol] = _history(symbol, given.get("start", date.min), given["end"])
        except InputError as error:
            failures.append(error)
    if not frames:
        raise failures[0]
    remarks.warnings += map(str, failures)
    pinned = ",".join([*frames, *(f"{name}={day}" for name, day in given.items())])
    remarks.notes.append(f"The same bars can be had later, from the cache, as {yahoo.PREFIX}{pinned}")
    calendar = calendar or yahoo.calendar_of({str(frame.date.dt.tz) for frame in frames.values()})
    reading = Reading(WITH_ADJUSTED)
    tables = [
        read_frame(f"{yahoo.PREFIX}{symbol}", frame.assign(symbol=symbol, date=frame.date.dt.date), reading)
        for symbol, frame in frames.items()
    ]
    return tables, calendar


def _history(symbol: str, start: date, end: date) -> pd.DataFrame:
    """A symbol's daily bars. They are downloaded whole, since each new dividend changes every adjusted close."""
    yfinance = yahoo.library()
    folder = yahoo.cache_folder(symbol, "1d")
    if (frame := yahoo.cached(folder, end)) is None:
        log.info("Downloading the daily history of %s.", symbol)
        reply = yahoo.history(yfinance, symbol, period="max", interval="1d", actions=False)
        if reply.empty:
            raise InputError(f"Yahoo has no daily bars for {symbol}. Check the symbol.")
        frame = reply.rename_axis("date").reset_index()
        frame = frame[frame.date.dt.date <= end]
        with replacing(folder / f"{end}.parquet") as scratch:
            frame.to_parquet(scratch, index=False)
    if (frame := frame[frame.date.dt.date >= start]).empty:
        span = f"up to {end}" if start == date.min else f"from {start} to {end}"
        raise InputError(f"Yahoo has no daily bars for {symbol} {span}. Check the dates.")
    return frame
