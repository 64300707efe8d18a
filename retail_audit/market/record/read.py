"""Reads an experiment's tables of orders, forecasts and sessions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Floats
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.market import LARGEST, MarketSettings
from retail_audit.core.text import count, one_line
from retail_audit.market.record.columns import SIDES, has_forecasts, has_orders, market_names, names_in, record_tables
from retail_audit.tables.read import notes_on
from retail_audit.tables.table import InputTable

_PRACTICE = ("practice", "training", "true", "yes")

# An order's trader, side, quantity, limit price and fill.
OrderRow = tuple[str, str, int, float, int | None]


@dataclass
class Session:
    """What the tables say of one market. Its rounds are numbered from 1, straight through from the first practice.

    Attributes:
        label: Its treatment, or the one model that traded in it.
        types: Each trader's model, if one is given.
        facts: The "market_price", "volume" and "dividend", by name and round.
        forecasts: By round, trader and horizon.
        order_rounds: The rounds that a table of orders has a row for, or in which the record says that none traded.
        rounds: The rounds that any table has a row for.
    """

    name: str
    label: str | None = None
    types: dict[str, str] = field(default_factory=dict)
    orderers: dict[str, None] = field(default_factory=dict)
    forecasters: dict[str, None] = field(default_factory=dict)
    facts: dict[tuple[str, int], float] = field(default_factory=dict)
    orders: dict[int, list[OrderRow]] = field(default_factory=dict)
    forecasts: dict[tuple[int, str, int], float] = field(default_factory=dict)
    order_rounds: set[int] = field(default_factory=set)
    rounds: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class Sessions:
    """A whole record. `settings` has its number of rounds, and `doubts` are what the score must warn of."""

    sessions: Sequence[Session]
    settings: MarketSettings
    notes: Sequence[str]
    doubts: Sequence[str]


def read_sessions(sources: Sequence[FilePath | pd.DataFrame], settings: MarketSettings, how: TableSettings) -> Sessions:
    """Join some tables by market, round and trader. Each is known by its columns."""
    tables, notes = record_tables(sources, settings, how)
    settings, doubts = _with_rounds(tables, settings)
    found: dict[str, Session] = {}
    for table, names in sorted(zip(tables, market_names(tables), strict=True), key=lambda one: not has_orders(one[0])):
        sessions = [found.get(name) or found.setdefault(name, Session(name)) for name in names]
        _read_labels(table, sessions)
        if table.has("round"):
            numbers, doubt = _round_numbers(table, settings, any(map(has_orders, tables)))
            doubts += doubt
            _check_practice(table, numbers, settings.practice_rounds)
            _read_facts(table, sessions, numbers)
            _read_forecasts(table, sessions, numbers, settings.horizons)
            if has_orders(table):
                _read_orders(table, sessions, numbers)
    traded = [session for session in found.values() if session.orderers or session.forecasters]
    return Sessions(traded, settings, [*notes, *notes_on(tables)], doubts)


def _whole(table: InputTable, column: str, least: int, optional: bool = False) -> Floats:
    values = table.numbers(column)
    fits = (values >= least) & (values <= LARGEST) & (values % 1 == 0)
    table.refuse(
        ~fits & ~(optional & np.isnan(values)), column, f", not a whole number of {least} or more. Fix the row."
    )
    return values


def _amounts(table: InputTable, column: str) -> Floats:
    values = table.numbers(column)
    advice = f", not from 0 to {LARGEST:,.0f}. Fix the row, or leave the cell empty."
    table.refuse((values < 0) | (values > LARGEST), column, advice)
    return values


def _with_rounds(tables: Sequence[InputTable], settings: MarketSettings) -> tuple[MarketSettings, list[str]]:
    """Take the number of rounds from the longest market, unless --rounds was changed."""
    ordered = [table for table in tables if has_orders(table)]
    longest = max(int(_whole(table, "round", 1).max()) for table in ordered or filter(has_forecasts, tables))
    for table in tables:  # The last rounds may have been held with no order.
        if ordered and table.has("round") and table.has("volume"):
            longest = int(_whole(table, "round", 1)[table.numbers("volume") == 0].max(initial=longest))
    practice = settings.practice_rounds
    if longest == practice + settings.rounds or (not ordered and longest == settings.rounds):
        return settings, []
    if not ordered and practice == MarketSettings.practice_rounds:
        practice = 0
    if settings.rounds != MarketSettings.rounds or longest <= practice:
        raise InputError(
            f"The record's longest market has {count(longest, 'round')}, and the design has {settings.rounds:,} after "
            f"{settings.practice_rounds:,} of practice. Correct --rounds or --practice-rounds."
        )
    doubt = (
        f"The record's longest market has {count(longest, 'round')}. The first {practice:,} were taken as practice, "
        f"and the other {longest - practice:,} are scored. If that is wrong, give --practice-rounds and --rounds."
    )
    is_assumed = settings.practice_rounds == MarketSettings.practice_rounds
    return replace(settings, rounds=longest - practice), [doubt] if is_assumed else []


def _round_numbers(table: InputTable, settings: MarketSettings, is_ordered: bool) -> tuple[list[int], list[str]]:
    """Each row's round, counting the practice, and any doubt. A table without orders may leave the practice out."""
    numbers = _whole(table, "round", 1).astype(int)
    last = settings.practice_rounds + settings.rounds
    if has_orders(table) or numbers.max() == last or (numbers.max() < last and not settings.practice_rounds):
        return numbers.tolist(), []
    if numbers.max() != settings.rounds:
        without = f" with the practice, or up to {settings.rounds:,} without" if settings.practice_rounds else ""
        raise InputError(
            f"{table.name} ends at round {numbers.max():,}, so it cannot be lined up with the orders. Number its "
            f"rounds up to {last:,}{without}."
        )
    doubt = (
        f"{table.name} ends at round {settings.rounds:,}, so its round 1 was taken to be the first after the practice. "
        f"If it only stops early, add a row for round {last:,}."
    )
    # Prices that are lined up wrongly disagree with those of the orders, and are refused.
    is_unchecked = is_ordered and not (table.has("market_price") or table.has("price"))
    return (numbers + settings.practice_rounds).tolist(), [doubt] if is_unchecked else []


def _check_practice(table: InputTable, numbers: Sequence[int], practice: int) -> None:
    """Where a table marks its practice rounds, they must be the design's."""
    if not table.has("stage"):
        return
    words = table.texts("stage").str.lower().str.removesuffix(".0")
    is_flag = "practice" in table.written_as["stage"].lower()
    if (marked := words.isin([*_PRACTICE, "1"] if is_flag else _PRACTICE).to_numpy()).any():
        advice = (
            f", and the design has {count(practice, 'round')} of practice. Correct --practice-rounds, and number the "
            "rounds straight through from the first practice."
        )
        table.refuse(marked != (np.array(numbers) <= practice), "stage", advice)


def _agree(table: InputTable, row: int, column: str, known: dict[Any, Any], key: Any, value: Any, whose: str) -> None:
    """Keep a value that rows may repeat, and refuse one that differs from an earlier row's."""
    if (earlier := known.setdefault(key, value)) != value:
        raise InputError(
            f"{table.place(row)}: {column} is {one_line(str(value))}, and another row has {one_line(str(earlier))} for "
            f"the same {whose}. Fix one of them, or check that each market has a name of its own."
        )


def _given(values: Floats) -> Iterator[tuple[int, float]]:
    rows = np.flatnonzero(np.isfinite(values))
    return zip(rows.tolist(), values[rows].tolist(), strict=True)


def _read_labels(table: InputTable, sessions: Sequence[Session]) -> None:
    """A model beside a trader is that trader's. In a table without traders, it is the whole market's."""
    if by_trader := table.has("model") and table.has("trader"):
        for row, (trader, model) in enumerate(zip(names_in(table, "trader"), table.texts("model"), strict=True)):
            if model:
                _agree(table, row, "model", sessions[row].types, trader, model, "trader")
    if table.has(column := "treatment" if table.has("treatment") or by_trader else "model"):
        labels: dict[str, str] = {}
        for row, label in enumerate(table.texts(column)):
            if label:
                _agree(table, row, column, labels, sessions[row].name, label, "market")
                sessions[row].label = label


def _read_facts(table: InputTable, sessions: Sequence[Session], numbers: Sequence[int]) -> None:
    for session, number in zip(sessions, numbers, strict=True):
        session.rounds.add(number)
    price = "market_price" if table.has("market_price") or has_orders(table) else "price"
    for name, column in (("market_price", price), ("volume", "volume"), ("dividend", "dividend")):
        if table.has(column):
            values = _whole(table, column, 0, optional=True) if name == "volume" else _amounts(table, column)
            for row, value in _given(values):
                if name == "volume" and not value:
                    sessions[row].order_rounds.add(numbers[row])
                if value or name != "market_price":  # A price of 0 stands for a round with no trade.
                    _agree(table, row, column, sessions[row].facts, (name, numbers[row]), value, "market and round")


def _read_forecasts(
    table: InputTable, sessions: Sequence[Session], numbers: Sequence[int], horizons: Sequence[int]
) -> None:
    """Read a column for each horizon, or a row for each."""
    columns: dict[str, Array] = {
        column: np.full(table.size, ahead) for ahead in horizons if table.has(column := f"forecast_{ahead}")
    }
    if table.has("forecast"):
        columns["forecast"] = table.numbers("horizon") if table.has("horizon") else np.zeros(table.size)
        unknown = np.isfinite(table.numbers("forecast")) & ~np.isin(columns["forecast"], horizons)
        named = "horizon" if table.has("horizon") else "forecast"
        table.refuse(
            unknown, named, f", and the design's horizons are {', '.join(map(str, horizons))}. Give --horizons."
        )
    if not columns:
        return
    traders = names_in(table, "trader")
    for session, trader in zip(sessions, traders, strict=True):
        session.forecasters[trader] = None
    for column, ahead in columns.items():
        for row, price in _given(_amounts(table, column)):
            key = numbers[row], traders[row], int(ahead[row])
            _agree(table, row, column, sessions[row].forecasts, key, price, "trader, round and horizon")


def _read_orders(table: InputTable, sessions: Sequence[Session], numbers: Sequence[int]) -> None:
    """A row with no quantity is a trader who sent nothing."""
    words = table.texts("side").str.lower().str.removesuffix(".0")
    quantities, prices = _whole(table, "quantity", 0, optional=True), _amounts(table, "price")
    sent = quantities > 0
    table.refuse(sent & ~words.isin(SIDES).to_numpy(), "side", ". Write buy or sell.")
    table.refuse(sent & np.isnan(prices), "price", ". Give the order's limit price.")
    unsized = np.isnan(quantities) & words.isin(SIDES).to_numpy() & np.isfinite(prices)
    table.refuse(unsized, "quantity", ". Give the order's number of shares.")
    fills = np.nan_to_num(_whole(table, "filled", 0, optional=True)) if table.has("filled") else None
    if fills is not None:
        table.refuse(fills > np.nan_to_num(quantities), "filled", ", more than the order's quantity. Fix the row.")
    for row, (trader, word) in enumerate(zip(names_in(table, "trader"), words, strict=True)):
        session, number = sessions[row], numbers[row]
        session.orderers[trader] = None
        session.order_rounds.add(number)
        if sent[row]:
            filled = None if fills is None else int(fills[row])
            order = trader, SIDES[word], int(quantities[row]), float(prices[row]), filled
            session.orders.setdefault(number, []).append(order)
