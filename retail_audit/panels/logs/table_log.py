"""A table of positions, trades or buy/sell/hold words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.log_settings import LogSettings
from retail_audit.core.text import count, one_line
from retail_audit.panels.columns import SYMBOL, TIME, Vocabulary, name_key
from retail_audit.panels.logs.clock import log_times
from retail_audit.panels.logs.log import FAILED, FLAT, HOLD, LONG, Log, records_of
from retail_audit.panels.numerals import BLANKS, normalized
from retail_audit.panels.reading import notes_on
from retail_audit.panels.sessions import Exchange
from retail_audit.panels.table import Table, lookalike_warnings

COLUMNS: Vocabulary = {
    **SYMBOL,
    "timestamp": (*TIME["timestamp"], "filled at", "fill time", "executed at", "decision time", "成交时间"),
    "date": (*TIME["date"], "成交日期"),
    "time": TIME["time"],
    "position": ("position after", "target position", "pos", "holding", "holdings", "weight", "持仓", "仓位"),
    "quantity": ("filled qty", "qty", "shares", "size", "units", "成交数量", "数量"),
    "action": ("side", "buy/sell", "decision", "signal", "direction", "rating", "买卖方向", "买卖", "操作", "方向"),
    "memo": ("reason", "reasoning", "rationale", "note", "comment", "备注"),
}
_SHORT = -1.0
_BUYS = ("buy", "b", "bot", "bought", "buy to open", "买", "买入", "证券买入")
_SELLS = ("sell", "s", "sld", "sold", "sell to close", "卖", "卖出", "证券卖出")
_SHORTS = ("short", "sell short", "short sell", "sell to open", "做空")
_COVERS = ("cover", "buy to cover", "buy to close")
_HOLDS = ("hold", "wait", "no trade", "持有", "观望")
_WORDS = {
    name_key(word): call
    for call, words in (
        (LONG, (*_BUYS, "long", "true", "overweight", "strong buy", "多", "做多")),
        (FLAT, (*_SELLS, *_COVERS, "flat", "false", "underweight", "strong sell", "exit", "close", "空仓", "平仓")),
        (_SHORT, _SHORTS),
        (HOLD, _HOLDS),
    )
    for word in words
}
_SIDES = {
    name_key(word): sign
    for sign, words in ((1, _BUYS + _COVERS), (-1, _SELLS + _SHORTS), (0, _HOLDS))
    for word in words
}
_DUST = 1e-9  # What rounding leaves of a position that was sold in fractions, as a share of all that was traded.
_MEANINGS = {
    "positions": "each giving a symbol's position from then on",
    "holdings": "listing all that is held at each time, so a symbol that is left out has been sold",
    "trades": "each a quantity bought or sold, starting from nothing",
    "words": "each a call to buy, sell or hold, starting flat",
}


@dataclass(frozen=True, eq=False)
class _Rows:
    table: Table
    symbols: Array
    times: Array
    dated: Bools

    @property
    def keys(self) -> list[Array]:
        return [self.symbols, self.times]


def read_log(name: str, table: Table, exchange: Exchange, settings: LogSettings) -> Log:
    rows = _Rows(table, table.labels("symbol").to_numpy(), *log_times(table, exchange, settings.timezone))
    kind, warnings = settings.kind or _infer_kind(rows), lookalike_warnings(pd.unique(rows.symbols))
    if kind == "trades":
        calls, order = _from_trades(rows, warnings), np.arange(len(rows.times))
    else:
        calls = _from_words(table) if kind == "words" else _from_positions(table)
        order = _order_made(rows, calls)
    if shorts := int(np.sum(calls == _SHORT)):
        began = " If the agent began with holdings, add them as its first trades." * (kind == "trades")
        warnings.append(f"The position is short after {count(shorts, 'row')}, and counts as flat.{began}")
    calls = np.where(calls == _SHORT, FLAT, calls)
    memos = table.texts("memo").to_numpy() if table.has("memo") else np.full(len(calls), "")
    failures = np.where(np.isnan(calls), "empty action", "")
    columns: list[Array] = [*rows.keys, rows.dated, calls, memos, failures]
    records = records_of(*(column[order] for column in columns))
    notes = (f"Read {count(len(calls), 'row')} as {kind}, {_MEANINGS[kind]}.", *notes_on([table]))
    records = _with_sales(records) if kind == "holdings" else records
    return Log(name=name, kind=kind, records=records, notes=notes, warnings=tuple(warnings))


def _infer_kind(rows: _Rows) -> str:
    table = rows.table
    if table.has("position"):
        listed = pd.Series(rows.times).value_counts()
        return "holdings" if (_from_positions(table) != FLAT).all() and (listed > 1).mean() > 0.5 else "positions"
    if table.has("quantity"):
        if table.has("action") or (table.numbers("quantity") < 0).any():
            return "trades"
        raise InputError(
            f"{table.name} has quantities and no side, and none is negative, so they could be held or traded. "
            "Pass --log-kind positions, holdings or trades."
        )
    table.require(["action"], "A log needs a position, a quantity, or an action such as buy, sell or hold.")
    numbers = table.loose_numbers("action")
    if (numbers < 0).any() and (numbers == 0).any():
        raise InputError(
            f"{table.name} has signals below, at and above zero, so 0 could mean flat or hold. "
            "Pass --log-kind positions if it is flat, or --log-kind words if it is hold."
        )
    return "positions" if np.isfinite(numbers).any() else "words"


def _first_present(table: Table, *columns: str) -> str:
    if not any(map(table.has, columns)):
        table.require(columns[:1], "This --log-kind needs one.")
    return next(filter(table.has, columns))


def _looked_up(table: Table, column: str, meanings: dict[str, float] | dict[str, int]) -> tuple[Floats, Bools]:
    """Each cell's meaning as a word, or else NaN; and which cells are blank."""
    codes, texts = pd.factorize(normalized(table.texts(column)).str.lower())
    found = np.array([meanings.get(name_key(text[:100]), np.nan) for text in texts], dtype=float)
    return found[codes], np.asarray(texts.isin(BLANKS))[codes]


def _from_positions(table: Table) -> Floats:
    column = _first_present(table, "position", "quantity", "action")
    words, blank = _looked_up(table, column, _WORDS)
    calls = np.where(np.isnan(words), np.sign(table.loose_numbers(column)), words)
    table.refuse(np.isnan(calls) & ~blank, column, ". Write a number, long or flat, or nothing for a failed decision.")
    return calls


def _from_words(table: Table) -> Floats:
    column = _first_present(table, "action")
    words, blank = _looked_up(table, column, _WORDS)
    numbers = table.loose_numbers(column)
    calls = np.select([numbers == 1, numbers == 0, numbers == -1], [LONG, HOLD, FLAT], words)
    table.refuse(np.isnan(calls) & ~blank, column, ". Write buy, sell or hold, or nothing for a failed decision.")
    return calls


def _from_trades(rows: _Rows, warnings: list[str]) -> Floats:
    """The sign of each symbol's position once all its trades up to each row's time are done."""
    table, column = rows.table, _first_present(rows.table, "quantity", "position")
    change, failed = table.numbers(column), np.zeros(len(rows.times), dtype=bool)
    if table.has("action"):
        sides, blank = _looked_up(table, "action", _SIDES)
        sides = np.where(np.isnan(sides), np.sign(table.loose_numbers("action")), sides)
        failed = blank & ~(np.abs(change) > 0)
        table.refuse(np.isnan(sides) & ~failed, "action", ", but a trade needs a side. Write buy, sell or hold.")
        table.refuse((sides > 0) & (change < 0), column, ", but the row is a purchase. Fix one or the other.")
        change = np.where(failed | (sides == 0), 0, sides * np.abs(change))
    table.refuse(np.isnan(change), column, ". Fill it in or remove the row.")
    trades = pd.DataFrame({"symbol": rows.symbols, "time": rows.times, "change": change, "size": np.abs(change)})
    if twins := int((trades.duplicated() & (change != 0)).sum()):
        warnings.append(f"{count(twins, 'trade')} repeat another exactly. Each was counted, as a further fill.")
    totals = trades.groupby(["symbol", "time"]).sum().groupby("symbol").cumsum()
    held = totals.change.where(totals.change.abs() > _DUST * totals["size"], 0)
    return np.where(failed, FAILED, np.sign(held.reindex(pd.MultiIndex.from_arrays(rows.keys)).to_numpy()))


def _order_made(rows: _Rows, calls: Floats) -> Ints:
    """The rows, earliest first. Where one symbol has two calls at one time, the file's own order must say which."""
    order = np.arange(len(calls))
    frame = pd.DataFrame({"symbol": rows.symbols, "time": rows.times, "call": calls}).drop_duplicates()
    clashes = frame.index[frame.duplicated(["symbol", "time"])]
    steps = pd.Series(rows.times).groupby(rows.symbols).diff().dt.total_seconds()
    if not len(clashes) or not (steps < 0).any():
        return order
    if not (steps > 0).any():
        return order[::-1]
    raise InputError(
        f"{rows.table.place(clashes[0])}: {one_line(rows.symbols[clashes[0]])} has another row at this time that "
        "disagrees, and the file is not in time order, so neither is known to be the later. Remove one, or sort it."
    )


def _with_sales(records: pd.DataFrame) -> pd.DataFrame:
    """A flat record at the first time that each holding is no longer listed."""
    moments = records[["time", "dated"]].drop_duplicates("time").sort_values("time", ignore_index=True)
    later = moments.reindex(moments.time.searchsorted(records.time) + 1).reset_index(drop=True)
    sales = records.assign(time=later.time, dated=later.dated, action=FLAT, memo="", failure="")[later.time.notna()]
    listed = pd.MultiIndex.from_frame(sales[["symbol", "time"]]).isin(
        pd.MultiIndex.from_frame(records[["symbol", "time"]])
    )
    joined = pd.concat([records, sales[~listed].astype({"dated": bool})])
    return joined.sort_values(["symbol", "time"], kind="stable", ignore_index=True)
