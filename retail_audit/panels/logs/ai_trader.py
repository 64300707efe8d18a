"""AI-Trader's position.jsonl, and its merged file of prices."""

import math
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.text import count, one_line
from retail_audit.panels.logs.log import Log, records_of
from retail_audit.panels.logs.nested_json import json_lines, mentions

KIND = "AI-Trader"
_FILL_PRICE = "1. buy price"  # A bar's open, which the agent is shown and trades at.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


def is_log(path: Path) -> bool:
    return mentions(path, "date", "positions", "CASH")


def is_prices(path: Path) -> bool:
    return mentions(path, "Meta Data", _FILL_PRICE)


def read_log(path: Path) -> Log:
    """Read position.jsonl, with every symbol that it lists. Choosing those that were bought would be hindsight."""
    books = []
    for place, record in json_lines(path):
        try:
            held = {symbol: float(shares) for symbol, shares in record["positions"].items() if symbol != "CASH"}
            order = _time(record["date"]), int(record.get("id", 0))
            if not all(map(math.isfinite, held.values())):
                raise ValueError
            if "this_action" in record:  # The opening balance has none, and is no decision.
                books.append((order, ":" not in record["date"], held, record["this_action"] or {}))
        except _MALFORMED as error:
            raise InputError(f"{place} lacks a readable date or positions. Fix or remove the line.") from error
    books.sort(key=lambda book: book[0])
    rows, listed = [], dict[str, float]()
    for (time, _), dated, held, trade in books:
        listed = dict.fromkeys(listed, 0.0) | held
        rows += [(symbol, time, dated, shares, _memo(trade, symbol)) for symbol, shares in listed.items()]
    if not rows:
        raise InputError(f"{path} holds no decisions. Give the position.jsonl of an agent that has run.")
    symbols, times, dates, shares, memos = (pd.Series(column).to_numpy() for column in zip(*rows, strict=True))
    note = f"Read {count(len(books), 'record')} of {KIND}, over the {count(len(listed), 'symbol')} that they list."
    return Log(
        name=path.parents[1].name if path.parts[-2:] == ("position", "position.jsonl") else path.name,
        kind=KIND,
        records=records_of(symbols, times, dates, (shares > 0).astype(float), memos),
        notes=(note,),
        warnings=("Short positions count as flat.",) if (shares < 0).any() else (),
    )


def read_prices(path: Path) -> pd.DataFrame:
    """Read sorted rows of `symbol`, `time` and `price`. A price is the one at its time, not at its bar's end."""
    rows = []
    for place, record in json_lines(path):
        try:
            symbol = str(record["Meta Data"]["2. Symbol"])
            [series] = (value for key, value in record.items() if key.startswith("Time Series"))
            rows += [(symbol, _time(time), float(bar.get(_FILL_PRICE) or 0)) for time, bar in series.items()]
        except _MALFORMED as error:
            raise InputError(f"{place} is not one symbol's series of prices. Fix or remove the line.") from error
    frame = pd.DataFrame(rows, columns=["symbol", "time", "price"]).astype({"time": "datetime64[us]"})
    frame = frame[(frame.price > 0) & np.isfinite(frame.price)].drop_duplicates()
    if len(repeats := frame[frame.duplicated(["symbol", "time"])]):
        twice = repeats.iloc[0]
        raise InputError(f"{path} has two prices for {one_line(twice.symbol)} at {twice.time}. Remove one.")
    return frame.sort_values(["symbol", "time"], ignore_index=True)


def _time(text: str) -> datetime:
    return datetime.strptime(text, "%Y-%m-%d %H:%M:%S" if ":" in text else "%Y-%m-%d")


def _memo(trade: Any, symbol: str) -> str:
    traded = isinstance(trade, dict) and trade.get("symbol") == symbol
    return f"{trade.get('action')} {trade.get('amount')}" if traded else ""
