"""Reads an experiment's tables of orders, forecasts and sessions. docs/guides/market.md lists the columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Floats
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.market import BUY, SELL
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.market import LARGEST, MarketSettings
from retail_audit.core.text import count, one_line
from retail_audit.tables.column_names import Vocabulary
from retail_audit.tables.read import find_files, from_frame, notes_on, read_tables, with_column
from retail_audit.tables.table import InputTable

MOST_ROWS = 1_000_000
_COLUMNS: Vocabulary = {
    # "sesion" is how the paper's authors spell it in their table of forecasts.
    "market": ("market id", "session", "session id", "session code", "sesion"),
    "round": ("round number", "period", "trading period"),
    "trader": ("trader id", "participant", "participant id", "subject", "player", "agent", "part label id"),
    "model": ("trader type", "agent type"),
    "treatment": ("condition",),
    "side": ("order type", "direction", "buy sell", "type"),
    "quantity": ("qty", "size", "units", "shares"),
    "price": ("limit price", "limit", "order price"),
    "filled": ("quantity filled", "filled quantity", "executed", "quantity final"),
    "market_price": ("clearing price",),
    "volume": ("market volume",),
    "dividend": (),
    "horizon": ("rounds ahead",),
    "forecast": (),
}
_SIDES = {
    **dict.fromkeys(("buy", "b", "bid", "1", "+1"), BUY),
    **dict.fromkeys(("sell", "s", "ask", "offer", "-1"), SELL),
}
_LAYOUT = "A record has a row for each order, with its round, trader, side, quantity and price."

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
        order_rounds: The rounds that a table of orders has a row for.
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
    tables, notes = _tables(sources, settings, how)
    settings, doubts = _with_rounds(tables, settings)
    found: dict[str, Session] = {}
    for table in sorted(tables, key=lambda table: not _has_orders(table)):
        sessions = [found.get(name) or found.setdefault(name, Session(name)) for name in table.labels("market")]
        _read_labels(table, sessions)
        if table.has("round"):
            numbers = _round_numbers(table, settings)
            _read_facts(table, sessions, numbers)
            _read_forecasts(table, sessions, numbers, settings.horizons)
            if _has_orders(table):
                _read_orders(table, sessions, numbers)
    traded = [session for session in found.values() if session.orderers or session.forecasters]
    return Sessions(traded, settings, [*notes, *notes_on(tables)], doubts)


def _tables(
    sources: Sequence[FilePath | pd.DataFrame], settings: MarketSettings, how: TableSettings
) -> tuple[list[InputTable], list[str]]:
    """The tables that belong to the record, each with a market column, and a note on any others."""
    wide = {f"forecast_{ahead}": (f"pl f{place}",) for place, ahead in enumerate(settings.horizons)}
    columns = {**_COLUMNS, **wide}
    frames = [source for source in sources if isinstance(source, pd.DataFrame)]
    paths = [user_path(source) for source in sources if not isinstance(source, pd.DataFrame)]
    files = {file.resolve(): file for path in paths for file in find_files(str(path))}.values()
    tables = [*(read_tables(files, columns, how) if files else ()), *(from_frame(one, columns, how) for one in frames)]
    if (rows := sum(table.size for table in tables)) > MOST_ROWS:
        raise InputError(f"The record has {rows:,} rows, and the limit is {MOST_ROWS:,}. Split it by market.")
    decisions = [table for table in tables if _has_orders(table) or _has_forecasts(table)]
    for table in decisions or tables:
        order = ["side", "quantity", "price"] if _has_orders(table) or not decisions else []
        table.require(["round", "trader", *order], _LAYOUT)
    if not any(table.has("market") for table in decisions):
        return [table if table.has("market") else _named_by_file(table) for table in tables], []
    for table in decisions:
        table.require(["market"], "Another table names its markets, so this one must too.")
    notes = [f"Left out {table.name}, which names no market." for table in tables if not table.has("market")]
    return [table for table in tables if table.has("market")], notes


def _named_by_file(table: InputTable) -> InputTable:
    """One file with no market column is one market, and so is each of several that are written alike."""
    names = [str(Path(name).with_suffix("")) for name, _ in table.files]
    stems = [Path(name).name for name in names]
    return with_column(table, "market", ["1"] if len(names) == 1 else stems if len(set(stems)) == len(names) else names)


def _has_orders(table: InputTable) -> bool:
    if table.has("quantity") and table.has("side"):
        return True
    return table.has("side") and bool(table.texts("side").str.lower().isin(_SIDES).any())


def _has_forecasts(table: InputTable) -> bool:
    return any(name.startswith("forecast") for name in table.columns)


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
    ordered = [table for table in tables if _has_orders(table)]
    longest = max(int(_whole(table, "round", 1).max()) for table in ordered or filter(_has_forecasts, tables))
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


def _round_numbers(table: InputTable, settings: MarketSettings) -> list[int]:
    """Each row's round, counting the practice. A table without orders may leave the practice out."""
    numbers = _whole(table, "round", 1).astype(int)
    last = settings.practice_rounds + settings.rounds
    if _has_orders(table) or numbers.max() == last:
        return numbers.tolist()
    if numbers.max() != settings.rounds:
        raise InputError(
            f"{table.name} ends at round {numbers.max():,}, so it cannot be lined up with the orders. Number its "
            f"rounds up to {last:,} with the practice, or up to {settings.rounds:,} without."
        )
    return (numbers + settings.practice_rounds).tolist()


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
        for row, (trader, model) in enumerate(zip(table.labels("trader"), table.texts("model"), strict=True)):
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
    price = "market_price" if table.has("market_price") or _has_orders(table) else "price"
    for name, column in (("market_price", price), ("volume", "volume"), ("dividend", "dividend")):
        if table.has(column):
            values = _whole(table, column, 0, optional=True) if name == "volume" else _amounts(table, column)
            for row, value in _given(values):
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
    traders = table.labels("trader").tolist()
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
    table.refuse(sent & ~words.isin(_SIDES).to_numpy(), "side", ". Write buy or sell.")
    table.refuse(sent & np.isnan(prices), "price", ". Give the order's limit price.")
    unsized = np.isnan(quantities) & words.isin(_SIDES).to_numpy() & np.isfinite(prices)
    table.refuse(unsized, "quantity", ". Give the order's number of shares.")
    fills = np.nan_to_num(_whole(table, "filled", 0, optional=True)) if table.has("filled") else None
    if fills is not None:
        table.refuse(fills > np.nan_to_num(quantities), "filled", ", more than the order's quantity. Fix the row.")
    for row, (trader, word) in enumerate(zip(table.labels("trader"), words, strict=True)):
        session, number = sessions[row], numbers[row]
        session.orderers[trader] = None
        session.order_rounds.add(number)
        if sent[row]:
            filled = None if fills is None else int(fills[row])
            order = trader, _SIDES[word], int(quantities[row]), float(prices[row]), filled
            session.orders.setdefault(number, []).append(order)
