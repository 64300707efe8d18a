"""Finds the tables of a record and their columns, and names each row's market. docs/guides/market.md lists them."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.market import BUY, SELL
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.text import one_line
from retail_audit.tables.column_names import Vocabulary, name_key
from retail_audit.tables.read import find_files, from_frame, read_tables, with_column
from retail_audit.tables.table import InputTable

MOST_ROWS = 1_000_000
_COLUMNS: Vocabulary = {
    "market": ("market id", "group.id_in_subsession", "group id", "group"),
    # "sesion" is how the paper's authors spell it in their table of forecasts.
    "session": ("session id", "session code", "sesion"),
    "round": ("round number", "period", "trading period"),
    "stage": ("phase", "is practice", "practice"),
    "trader": (
        *("trader id", "participant", "participant id", "participant code", "subject", "player", "agent"),
        *("part label id", "id in group"),
    ),
    "model": ("trader type", "agent type"),
    "treatment": ("condition",),
    "side": ("order type", "direction", "buy sell", "type"),
    "quantity": ("qty", "size", "units", "shares"),
    "price": ("limit price", "limit", "order price"),
    "filled": ("quantity filled", "filled quantity", "executed", "quantity final"),
    "market_price": ("clearing price", "group.price"),
    "volume": ("market volume",),
    "dividend": (),
    "horizon": ("rounds ahead",),
    "forecast": (),
}
# oTree writes a field's owner before its name, as in player.price.
_OWNERS = {
    **dict.fromkeys(("market_price", "volume", "dividend", "round", "stage"), ("group", "subsession")),
    "treatment": ("group", "subsession", "session.config"),
}
SIDES = {
    **dict.fromkeys(("buy", "buyer", "b", "bid", "1", "+1"), BUY),
    **dict.fromkeys(("sell", "seller", "s", "ask", "a", "offer", "-1"), SELL),
}
_LAYOUT = "A record has a row for each order, with its round, trader, side, quantity and price."
_PLACES = ("session", "market")


def record_tables(
    sources: Sequence[FilePath | pd.DataFrame], settings: MarketSettings, how: TableSettings
) -> tuple[list[InputTable], list[str]]:
    """The tables that belong to the record, each with a market or session column, and a note on any others."""
    wide = {f"forecast_{ahead}": (f"pl f{place}",) for place, ahead in enumerate(settings.horizons)}
    columns = {
        column: (*names, *(f"{by}.{name}" for by in ("player", *_OWNERS.get(column, ())) for name in (column, *names)))
        for column, names in {**_COLUMNS, **wide}.items()
    }
    frames = [source for source in sources if isinstance(source, pd.DataFrame)]
    paths = [user_path(source) for source in sources if not isinstance(source, pd.DataFrame)]
    files = {file.resolve(): file for path in paths for file in find_files(str(path))}.values()
    tables = [*(read_tables(files, columns, how) if files else ()), *(from_frame(one, columns, how) for one in frames)]
    if (rows := sum(table.size for table in tables)) > MOST_ROWS:
        raise InputError(f"The record has {rows:,} rows, and the limit is {MOST_ROWS:,}. Split it by market.")
    for table in tables:
        _refuse_other_horizons(table, settings.horizons)
    decisions = [table for table in tables if has_orders(table) or has_forecasts(table)]
    for table in decisions or tables:
        order = ["side", "quantity", "price"] if has_orders(table) or not decisions else []
        table.require(["round", "trader", *order], _LAYOUT)
    if not any(map(_places, decisions)):
        return [table if _places(table) else _named_by_file(table) for table in tables], []
    for table in decisions:
        table.require(_places(table) or ["market"], "Another table names its markets, so this one must too.")
    notes = [f"Left out {table.name}, which names no market." for table in tables if not _places(table)]
    return list(filter(_places, tables)), notes


def has_orders(table: InputTable) -> bool:
    if table.has("quantity") and table.has("side"):
        return True
    return table.has("side") and bool(table.texts("side").str.lower().isin(SIDES.keys() - {"a"}).any())


def has_forecasts(table: InputTable) -> bool:
    return any(name.startswith("forecast") for name in table.columns)


def names_in(table: InputTable, column: str) -> list[str]:
    """A column of names. One table's 1 is another's 1.0."""
    return table.labels(column).str.replace(r"^(\d+)\.0$", r"\1", regex=True).tolist()


def market_names(tables: Sequence[InputTable]) -> list[list[str]]:
    """Each row's market, in each table. A session may hold several, and sessions may number theirs alike."""
    keys = [list(zip(*(names_in(table, column) for column in _places(table)), strict=True)) for table in tables]
    pairs = {key for rows in keys for key in rows if len(key) == 2}
    if not pairs:
        return [[name for (name,) in rows] for rows in keys]
    # The name is the market's if that is enough, or else the session's, or else both.
    enough = next((at for at in (1, 0) if len({pair[at] for pair in pairs}) == len(pairs)), None)
    names: dict[tuple[str, ...], str] = {pair: "/".join(pair) if enough is None else pair[enough] for pair in pairs}
    return [_named(table, rows, names) for table, rows in zip(tables, keys, strict=True)]


def _named(table: InputTable, keys: Sequence[tuple[str, ...]], names: dict[tuple[str, ...], str]) -> list[str]:
    """The names of a table's markets, from their session and market or from whichever one it has."""
    column, *others = _places(table)
    if others:
        return [names[key] for key in keys]
    meant: dict[str, list[str]] = {}
    for pair, name in names.items():
        meant.setdefault(pair[_PLACES.index(column)], []).append(name)
    found = [meant.get(name, [name]) for (name,) in keys]
    advice = ", which stands for several markets. Give this table both a session and a market column."
    table.refuse(np.array([len(some) > 1 for some in found]), column, advice)
    return [name for (name,) in found]


def _places(table: InputTable) -> list[str]:
    return [column for column in _PLACES if table.has(column)]


def _named_by_file(table: InputTable) -> InputTable:
    """One file with no market column is one market, and so is each of several that are written alike."""
    names = [str(Path(name).with_suffix("")) for name, _ in table.files]
    stems = [Path(name).name for name in names]
    return with_column(table, "market", ["1"] if len(names) == 1 else stems if len(set(stems)) == len(names) else names)


def _refuse_other_horizons(table: InputTable, horizons: Sequence[int]) -> None:
    for name in table.header:
        if name not in table.written_as.values() and re.fullmatch(r"(player)?forecast\d+", name_key(name)):
            raise InputError(
                f'{table.name} has a column "{one_line(name)}", and the design\'s horizons are '
                f"{', '.join(map(str, horizons))}. Give --horizons and --forecast-caps, or name each column for its "
                "rounds ahead, with forecast_0 for the current round."
            )
