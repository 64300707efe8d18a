"""Puts a log's records in the terms of its prices: their symbols, and the moments at which they take effect."""

import re

import numpy as np
import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.settings.log_settings import LOG_KINDS
from retail_audit.core.text import count, one_line
from retail_audit.panels.logs import ai_trader
from retail_audit.panels.logs.log import Log
from retail_audit.panels.logs.prices import Quotes

_MARKET = re.compile(r"^(sh|sz|bj)\.?(?=\d)|\.(sh|ss|sz|bj|xshg|xshe|us)$")


def aligned(log: Log, quotes: Quotes, stamps: str | None, warnings: list[str]) -> pd.DataFrame:
    """The records that have prices, in time order. Adds to `warnings`."""
    records, own = log.records, quotes.at_decisions
    if own and log.kind != ai_trader.KIND:
        raise InputError("AI-Trader's prices are read at each bar's open, which suits only its own logs. Give bars.")
    if own and records.dated.any() != quotes.daily:
        raise InputError("One of the log and the prices is daily, and the other is not. Give the prices it ran on.")
    if quotes.doubt and not records.dated.all():
        raise InputError(
            f"{quotes.doubt}, so the hour of its closes is in doubt. Pass their --calendar, as in --calendar XNYS."
        )
    if log.kind not in LOG_KINDS and not own:  # A table's dates are at the close already.
        closes = quotes.exchange.closing_times(records.time.to_numpy())
        records = records.assign(time=np.where(records.dated, closes, records.time))
    records = records.astype({"time": "datetime64[us]"}).sort_values("time", kind="stable", ignore_index=True)
    if quotes.spans is not None and (stamps or log.kind != ai_trader.KIND) and stamps != "decision":
        records = _after_their_bars(records, quotes.spans, stamps, warnings)
    return _priced(records, quotes, warnings).astype({"symbol": "str"})


def _after_their_bars(
    records: pd.DataFrame, spans: pd.DataFrame, stamps: str | None, warnings: list[str]
) -> pd.DataFrame:
    """A backtester stamps a position like the bar that led to it, and so before that bar's close."""
    bars = pd.merge_asof(records[["time"]], spans.sort_values("start"), left_on="time", right_on="start")
    within = ~records.dated & (bars.time < bars.end)
    on_start = within & (bars.time == bars.start)
    if not on_start.any() or not (stamps or on_start.sum() >= 0.9 * within.sum()):
        return records
    if not stamps:
        warnings.append(
            "The log's times fall on the starts of bars, so each was taken to follow that bar's close, as a "
            "backtester's do. If they are the decisions' own times, pass --log-stamps decision."
        )
    return records.assign(time=records.time.mask(within, bars.end)).sort_values("time", kind="stable")


def _priced(records: pd.DataFrame, quotes: Quotes, warnings: list[str]) -> pd.DataFrame:
    """A symbol with no prices takes the one other spelling that differs only in case, zeros or a market's mark."""
    ours, theirs = set(records.symbol.unique()), set(quotes.frame.symbol.unique())
    spellings: dict[str, list[str]] = {}
    for symbol in theirs:
        spellings.setdefault(_bare(symbol), []).append(symbol)
    respelled = {one: found[0] for one in sorted(ours - theirs) if len(found := spellings.get(_bare(one), [])) == 1}
    uses = pd.Series([*ours & theirs, *respelled.values()], dtype="str").value_counts()
    respelled = {one: other for one, other in respelled.items() if uses[other] == 1}
    if respelled:
        listed = one_line(", ".join(f"{one} as {other}" for one, other in respelled.items()))
        warnings.append(f"Matched {count(len(respelled), 'symbol')} to another spelling in the prices: {listed}.")
    unpriced = sorted(ours - theirs - respelled.keys())
    if len(unpriced) == len(ours):
        logged, priced = (one_line(", ".join(sorted(symbols)[:3])) for symbols in (ours, theirs))
        raise InputError(f"No symbol in the log ({logged}, ...) has prices ({priced}, ...). Spell them the same way.")
    if unpriced:
        warnings.append(f"Left out {count(len(unpriced), 'symbol')} with no prices: {one_line(', '.join(unpriced))}.")
    return records[~records.symbol.isin(unpriced)].replace({"symbol": respelled} if respelled else {})


def _bare(symbol: str) -> str:
    return _MARKET.sub("", symbol.casefold()).lstrip("0")
