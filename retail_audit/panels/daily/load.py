"""Loads a daily market from whatever the user gives as data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.fields import given_record
from retail_audit.panels.bars import yahoo
from retail_audit.panels.bars.exchange import Exchange
from retail_audit.panels.bars.read import WITH_ADJUSTED
from retail_audit.panels.daily.adjustments import History, first_split, histories, jump_dates
from retail_audit.panels.daily.bars import daily_rows, has_raw_close, read_prices
from retail_audit.panels.daily.crsp import has_delisting_returns, is_crsp
from retail_audit.panels.daily.data_checks import check_end, check_sessions, check_spans, check_splits
from retail_audit.panels.daily.documents import DecisionClock, read_documents
from retail_audit.panels.daily.inputs import (
    Remarks,
    Source,
    Sources,
    each_source,
    named,
    tables_in,
    ticker_key,
)
from retail_audit.panels.daily.market import DailyMarket
from retail_audit.panels.daily.members import read_members
from retail_audit.panels.daily.simulate import parse_market, simulate
from retail_audit.panels.daily.trading_days import TradingCalendar, trading_days
from retail_audit.panels.daily.yahoo import yahoo_history
from retail_audit.panels.intraday import simulate as simulation
from retail_audit.panels.intraday.build import describe_data, refuse_bar_settings
from retail_audit.tables.table import lookalike_warnings


class _Origin(NamedTuple):
    """What a symbol's table says of its prices, by its layout."""

    raw_close: bool
    crsp: bool
    delisting_returns: bool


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
    origins: dict[str, _Origin] = {}
    exchanges, parts = [], []
    for source in sources:
        rows, exchange, own = _rows(source, settings, remarks)
        more, taken = histories(rows, remarks), set(map(ticker_key, found))
        if shared := [symbol for symbol in more if ticker_key(symbol) in taken]:
            remarks.notes.append(f"Took {named(shared)} from an earlier source, and not from {describe(source)}.")
        parts.append({symbol: one for symbol, one in more.items() if symbol not in shared})
        found |= parts[-1]
        origins |= {symbol: own[symbol] for symbol in parts[-1]}
        exchanges.append(exchange)
    bars = {symbol: found[symbol].bars for symbol in sorted(found)}
    if not bars:
        raise InputError(f"{describe(sources)} has no usable daily bar. {' '.join(remarks.warnings)}")
    dates = {symbol: one.dates for symbol, one in bars.items()}
    days, exchange = trading_days(dates), exchanges[0]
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
    else:
        check_sessions(schedule, days, remarks)
    check_spans(dates, days, remarks)
    vouched = frozenset(symbol for symbol, one in found.items() if one.adjusted and origins[symbol].crsp)
    check_splits({symbol: one for symbol, one in found.items() if symbol not in vouched}, remarks)
    quoted = {symbol: one for symbol, one in found.items() if origins[symbol].raw_close}
    since = {s: one.bars.dates[0] if origins[s].crsp else first_split(one) for s, one in quoted.items()}
    market = DailyMarket(
        bars=bars,
        days=days,
        covers=schedule.covered(days),
        closes={symbol: one.closes for symbol, one in quoted.items()},
        traded_from={symbol: day for symbol, day in since.items() if day is not None},
        unadjusted=frozenset(symbol for symbol, one in found.items() if not one.adjusted),
        jumps={symbol: jumps for symbol, one in bars.items() if len(jumps := jump_dates(one))},
        true_returns=vouched,
        paid_out=frozenset(symbol for symbol in found if origins[symbol].delisting_returns),
        no_opens=frozenset(symbol for symbol, one in found.items() if not one.has_opens),
    )
    return market, DecisionClock(schedule, settings.timezone, sure)


def _rows(source: Source, settings: BarSettings, remarks: Remarks) -> tuple[pd.DataFrame, Exchange, dict[str, _Origin]]:
    if is_yahoo := _starts(source, yahoo.PREFIX):
        tables, calendar = yahoo_history(str(source), settings.calendar, remarks)
        settings = BarSettings(calendar=calendar)
    else:
        tables = tables_in(source, WITH_ADJUSTED, settings)
    bars = read_prices(tables, settings, remarks)
    origins: dict[str, _Origin] = {}
    for table, own in zip(tables, np.split(bars.symbol_index, np.cumsum([one.size for one in tables])), strict=False):
        origin = _Origin(has_raw_close(table) and not is_yahoo, is_crsp(table), has_delisting_returns(table))
        origins |= dict.fromkeys(bars.symbols[pd.unique(own)], origin)
    return daily_rows(bars, settings, remarks), bars.exchange, origins
