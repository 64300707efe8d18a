"""AI-Trader's position.jsonl, the reasoning that it keeps beside it, and its merged file of prices."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.text import count, encodable, one_line
from retail_audit.panels.logs.log import Activity, Log, records_of
from retail_audit.panels.logs.nested_json import json_lines, mentions

KIND = "AI-Trader"
_FILL_PRICE = "1. buy price"  # A bar's open, which the agent is shown and trades at.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError)
_ROUNDING = 1e-4  # It keeps coins and cash to four decimals.
_CALENDARS = {"Asia/Shanghai": "XSHG", "UTC": "24/7"}
_FILL_TYPES = {"symbol": "str", "time": "datetime64[us]", "dated": bool, "amount": float, "price": float, "fee": float}


@dataclass(frozen=True, kw_only=True)
class _Book:
    """One record: the account after an action. The opening balance has no `action`, and is no decision."""

    time: datetime
    number: int
    dated: bool
    held: dict[str, float]
    cash: float
    action: dict[str, Any] | None


def is_log(path: Path) -> bool:
    return mentions(path, "date", "positions", "CASH")


def is_prices(path: Path) -> bool:
    return mentions(path, "Meta Data", _FILL_PRICE)


def read_log(path: Path) -> Log:
    """Read position.jsonl, with every symbol that it lists. Choosing those that were bought would be hindsight."""
    books = sorted((_book(*line) for line in json_lines(path)), key=lambda book: (book.time, book.number))
    decisions = [book for book in books if book.action is not None]
    in_run_folder = path.parts[-2:] == ("position", "position.jsonl")
    reasoning, warnings = _reasoning(path.parents[1] / "log") if in_run_folder else ({}, [])
    rows, listed = [], dict[str, float]()
    for time, group in groupby(decisions, key=lambda book: book.time):
        at_once = list(group)
        for book, memos in zip(at_once, _memos(at_once, reasoning.get(time, "")), strict=True):
            listed = dict.fromkeys(listed, 0.0) | book.held
            rows += [(symbol, time, book.dated, shares, memos.get(symbol, "")) for symbol, shares in listed.items()]
    if not rows:
        raise InputError(f"{path} holds no decisions. Give the position.jsonl of an agent that has run.")
    symbols, times, dates, shares, texts = (pd.Series(column).to_numpy() for column in zip(*rows, strict=True))
    notes = [
        f"Read {count(len(decisions), 'record')} of {KIND}, over the {count(len(listed), 'symbol')} that they list."
    ]
    if reasoned := reasoning.keys() & {book.time for book in decisions}:
        notes.append(f"Kept the agent's reasoning at {count(len(reasoned), 'time')} as memos.")
    return Log(
        name=path.parents[1].name if in_run_folder else path.name,
        kind=KIND,
        records=records_of(symbols, times, dates, (shares > 0).astype(float), texts),
        activity=_activity(books),
        notes=tuple(notes),
        warnings=tuple(warnings),
    )


def _book(place: str, record: Any) -> _Book:
    try:
        held = {symbol: float(shares) for symbol, shares in record["positions"].items()}
        if not all(map(math.isfinite, held.values())):
            raise ValueError
        action = record["this_action"] if isinstance(record.get("this_action"), dict) else {}
        return _Book(
            time=_time(record["date"]),
            number=int(record.get("id", 0)),
            dated=":" not in record["date"],
            cash=held.pop("CASH", math.nan),
            held=held,
            action=action if "this_action" in record else None,
        )
    except _MALFORMED as error:
        raise InputError(f"{place} lacks a readable date or positions. Fix or remove the line.") from error


def _activity(books: Sequence[_Book]) -> Activity:
    """Fills from the changes in holdings. One has a price only if the record's own trade is all that changed."""
    first = books[0]
    fills = [(symbol, first.time, first.dated, shares, np.nan, 0.0) for symbol, shares in first.held.items() if shares]
    from_cash, doubts, unexplained = not fills and first.cash > 0, [], []
    if not from_cash:
        doubts.append("The log does not begin with cash alone, so the account's opening value is unknown.")
    for before, book in pairwise(books):
        changes = {
            symbol: change
            for symbol in before.held | book.held
            if (change := book.held.get(symbol, 0) - before.held.get(symbol, 0))
        }
        paid = before.cash - book.cash
        price, fee = _price_and_fee(book.action or {}, changes, paid)
        fills += [(symbol, book.time, book.dated, change, price, fee) for symbol, change in changes.items()]
        if math.isnan(price) and (changes or abs(paid) > _ROUNDING):
            unexplained.append(book.time.date() if book.dated else book.time)
    if unexplained:
        doubts.append(
            f"In {count(len(unexplained), 'record')}, the first on {unexplained[0]}, the holdings or cash change by "
            f"more than the record's own trade, as when {KIND} starts a day from an earlier record. Those changes are "
            "taken as trades at the market's price, so the account can differ from the log's cash."
        )
    return Activity(
        unit="fills",
        rows=pd.DataFrame(fills, columns=list(_FILL_TYPES)).astype(_FILL_TYPES),
        opening_value=first.cash if from_cash else None,
        closing_cash=books[-1].cash if from_cash and math.isfinite(books[-1].cash) else None,
        doubts=tuple(doubts),
    )


def _price_and_fee(action: dict[str, Any], changes: dict[str, float], paid: float) -> tuple[float, float]:
    """The price and fee that explain what was paid, or NaN and 0 if the action is not the one change in holdings."""
    if list(changes) != [action.get("symbol")]:
        return np.nan, 0.0
    [change] = changes.values()
    amount, stated, fee = (_number(action, *keys) for keys in (["amount"], ["price"], ["fee", "commission"]))
    if math.isnan(fee):  # Whatever was paid beyond a stated price is a fee.
        beyond = paid - math.copysign(amount, change) * stated
        fee = beyond if beyond > _ROUNDING else 0.0
    price = (paid - fee) / change
    return (price, fee) if abs(abs(change) - abs(amount)) <= _ROUNDING and price > 0 else (np.nan, 0.0)


def _number(action: dict[str, Any], *keys: str) -> float:
    try:
        return float(next(action[key] for key in keys if key in action))
    except (StopIteration, *_MALFORMED):
        return np.nan


def _reasoning(folder: Path) -> tuple[dict[datetime, str], list[str]]:
    """What the model wrote at each time, without prompts or tools' results, and a warning of any damaged file."""
    texts, damaged = {}, []
    for file in sorted(folder.glob("*/log.jsonl")):
        try:
            digits = re.sub(r"\D", "", file.parent.name)  # Windows allows no colon in a name.
            time = datetime.strptime(digits.ljust(14, "0"), "%Y%m%d%H%M%S")
            batches = [record["new_messages"] for _, record in json_lines(file)]
            messages = [one for batch in batches for one in (batch if isinstance(batch, list) else [batch])]
            said = [one["content"].strip() for one in messages if one["role"] == "assistant" and one["content"]]
        except (InputError, *_MALFORMED):
            damaged.append(file)
            continue
        if said:
            texts[time] = encodable("\n\n".join(said))
    if not damaged:
        return texts, []
    return texts, [f"Could not read the reasoning in {count(len(damaged), 'file')}, such as {damaged[0]}."]


def _memos(books: Sequence[_Book], reasoning: str) -> list[dict[str, str]]:
    """Each record's memos by symbol, for the records of one time.

    The reasoning follows the last trade in each symbol. With no trade, it goes with one symbol, a held one if any is.
    """
    memos, last = list[dict[str, str]](), dict[str, dict[str, str]]()
    for book in books:
        action = book.action or {}
        memos.append({})
        if symbol := str(action.get("symbol") or ""):
            memos[-1][symbol] = f"{action.get('action')} {action.get('amount')}"
            last[symbol] = memos[-1]
    if not last and (held := books[-1].held):
        last[max(held, key=lambda one: held[one] != 0)] = memos[-1]
    for symbol, memo in last.items():
        memo[symbol] = f"{memo.get(symbol, '')}\n\n{reasoning}".strip()
    return memos


def read_prices(path: Path) -> tuple[pd.DataFrame, str | None]:
    """Read sorted rows of `symbol`, `time` and `price`, and the calendar that their zone stands for.

    A price is the one at its time, not at its bar's end.
    """
    rows, zone = [], ""
    for place, record in json_lines(path):
        try:
            symbol = str(record["Meta Data"]["2. Symbol"])
            zone = next((str(value) for key, value in record["Meta Data"].items() if key.endswith("Time Zone")), zone)
            [series] = (value for key, value in record.items() if key.startswith("Time Series"))
            rows += [(symbol, _time(time), float(bar.get(_FILL_PRICE) or 0)) for time, bar in series.items()]
        except _MALFORMED as error:
            raise InputError(f"{place} is not one symbol's series of prices. Fix or remove the line.") from error
    frame = pd.DataFrame(rows, columns=["symbol", "time", "price"]).astype({"time": "datetime64[us]"})
    frame = frame[(frame.price > 0) & np.isfinite(frame.price)].drop_duplicates()
    if len(repeats := frame[frame.duplicated(["symbol", "time"])]):
        twice = repeats.iloc[0]
        raise InputError(f"{path} has two prices for {one_line(twice.symbol)} at {twice.time}. Remove one.")
    return frame.sort_values(["symbol", "time"], ignore_index=True), _CALENDARS.get(zone)


@lru_cache(maxsize=1 << 14)  # Every symbol repeats the same times.
def _time(text: str) -> datetime:
    return datetime.strptime(text, "%Y-%m-%d %H:%M:%S" if ":" in text else "%Y-%m-%d")
