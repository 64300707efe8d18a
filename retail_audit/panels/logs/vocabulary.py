"""The names that logs give their columns, and the words in their cells."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Bools, Floats, Ints
from retail_audit.panels.logs.log import FLAT, HOLD, LONG
from retail_audit.tables.batches import Column
from retail_audit.tables.column_names import STARTS, SYMBOL, TIME, Vocabulary, name_key
from retail_audit.tables.parse_numbers import BLANKS, normalized
from retail_audit.tables.table import InputTable

COLUMNS: Vocabulary = {
    **SYMBOL,
    "timestamp": (
        *("filled at", "fill time", "executed at", "execution time", "exec time", "transaction time", "成交时间"),
        "decision time",
        *(name for name in TIME["timestamp"] if name not in (*STARTS, "close time")),
        *(name for name in STARTS if name != "open time"),  # Last, since a span's start may precede its decision.
    ),
    "date": (*TIME["date"], "activity date", "成交日期"),
    "time": TIME["time"],
    "entry_time": ("entry timestamp", "entry date", "open time", "open date"),
    "exit_time": ("exit timestamp", "exit date", "close time", "close date"),
    "position": ("position after", "target position", "pos", "holding", "holdings", "weight", "持仓", "仓位"),
    "quantity": ("qty", "shares", "size", "units", "数量", "no. of shares", "order qty", "orig qty", "委托数量"),
    "filled": (
        *("filled qty", "filled quantity", "fill qty", "fill quantity", "executed qty", "executed quantity"),
        *("cumulative quantity", "cum qty", "filled size", "qty filled", "quantity filled", "成交数量"),
    ),
    "action": (
        *("side", "order side", "buy/sell", "decision", "signal", "direction", "rating", "trans code"),
        *("transaction type", "买卖方向", "买卖标志", "买卖", "操作", "方向"),
    ),
    "status": ("order status", "状态", "委托状态"),
    "data_discriminator": (),  # In Interactive Brokers' statements, "Order" or "Trade" unless the row is a total.
    "memo": ("reason", "reasoning", "rationale", "note", "comment", "备注"),
    "agent": (),
    "ignore": (),  # For the user to name a column that would be mistaken or doubted.
    "order_id": (),
    "is_short": (),
    "is_buy": ("is buyer",),
    "is_open": (),
    "price": (),  # In a list of orders it is the limit, so the next comes first.
    "fill_price": (
        *("filled avg price", "filled price", "avg fill price", "execution price", "executed price", "exec price"),
        *("trade price", "average price", "avg price", "avg trading price", "成交价格", "成交均价", "成交价"),
    ),
    "asset_class": ("asset category", "asset type", "sec type"),
    "leverage": (),
    "entry_price": ("avg entry price", "open price", "open rate", "buy price"),
    "exit_price": ("avg exit price", "close price", "close rate", "sell price"),
    "amount": ("net amount", "proceeds", "notional", "trade value", "成交金额", "发生金额"),
    "fee": ("fees", "trading fee", "transaction fee", "transaction cost", "fee amount", "手续费"),
    "commission": ("commissions", "comm", "佣金"),
    "tax": ("stamp duty", "stamp tax", "印花税"),
    "total_fee": ("total fees", "total commission", "fees & comm", "fees and commissions"),
    "entry_fee": ("entry fees", "entry commission"),
    "exit_fee": ("exit fees", "exit commission"),
    "fee_rate": ("commission rate", "fee pct", "commission pct", "fee bps", "commission bps"),
    "fee_currency": ("fee coin", "fee asset", "fee ccy", "commission asset", "commission currency"),
    "currency": ("ccy", "price currency", "币种"),
    "multiplier": ("contract multiplier", "contract size", "point value"),
    "profit": ("net profit", "net pnl", "realized net pnl", "profit abs", "pnl", "p&l", "p/l", "realized pnl"),
    "cash": ("cash after", "cash balance"),
    "equity": ("portfolio value", "account value", "total equity", "total assets", "nav", "总资产"),
}
SHORT = -1.0

_ORDERS = ("market", "limit", "stop", "stop limit")
_BUYS = (
    *(
        "buy",
        "b",
        "bot",
        "bought",
        "buy to open",
        "open long",
        "enter long",
        "reinvest shares",
        "买",
        "买入",
        "证券买入",
    ),
    *(words for order in _ORDERS for words in (f"{order} buy", f"buy {order}")),
)
_SELLS = (
    *("sell", "s", "sld", "sold", "sell to close", "close long", "exit long", "卖", "卖出", "证券卖出"),
    *(words for order in _ORDERS for words in (f"{order} sell", f"sell {order}")),
)
_SHORTS = ("short", "sell short", "short sell", "sell to open", "open short", "enter short", "做空")
_COVERS = ("cover", "buy to cover", "buy to close", "close short", "exit short")
_HOLDS = ("hold", "wait", "no trade", "持有", "观望")


def _meanings(*groups: tuple[float, Iterable[str]]) -> dict[str, float]:
    return {name_key(word): meaning for meaning, words in groups for word in words}


CALLS = _meanings(
    (LONG, (*_BUYS, "long", "true", "overweight", "strong buy", "多", "做多")),
    (FLAT, (*_SELLS, *_COVERS, "flat", "false", "underweight", "strong sell", "exit", "close", "空仓", "平仓")),
    (SHORT, _SHORTS),
    (HOLD, _HOLDS),
)
SIDES = _meanings((1, _BUYS + _COVERS), (-1, _SELLS + _SHORTS), (0, _HOLDS))
ENTRIES = {**SIDES, "long": 1}
FLAGS = _meanings((1, ("true", "t", "yes", "y")), (0, ("false", "f", "no", "n")))
_ENDED = ("canceled", "cancelled", "rejected", "expired", "已撤", "废单")
PART_FILLS = _meanings((1, ("partially filled", "partial fill", "partial", "部成", "部撤")))
# Words that only an order's state has, by which its column is known under any name.
ORDER_STATES = {**_meanings((1, ("filled", "executed", "已成")), (0, _ENDED)), **PART_FILLS}
FILLED = ORDER_STATES | _meanings(
    (1, ("fill", "complete", "completed", "done", "ok", "success")),
    (0, ("invalid", "new", "pending", "submitted", "accepted", "replaced", "failed", "queued", "unfilled", "voided")),
    (0, ("pending new", "pending cancel", "cancel pending", "presubmitted", "update submitted", "inactive")),
)
STILL_OPEN = _meanings((1, ("open", "opened", "active")), (0, ("closed", "close")))

# What a row is, if it is no trade. These are patterns for its action, in lower case.
CASH_EVENTS = (
    r"\b(?:[cm]?div|dividend|interest|fee|tax|transfer|journal|deposit|withdrawal)s?\b|股息|红利|利息|银行转|转银行"
)
FLOWS = (
    r"\b(?:deposit|withdrawal|withdraw|transfer|journal|wire|funds|ach|rtp|dcf|cs[dw]|acat[io]|card debit)s?\b"
    r"|银行转|转银行"
)
SHARE_EVENTS = (
    r"\b(?:split|transfer|deposit|withdraw(?:al)?|journal(?:ed)?|merger|spin.?off|stock (?:div|dividend|distribution)"
    r"|spl|spr|sdiv|soff|mrgs|sxch|conv|rec|acat[io])s?\b|送股|红股|转增"
)
OUTWARD = r"\b(?:withdraw(?:al)?s?|out|sent|csw|acato|split close)\b|转银行"
OPTION_EVENTS = r"^(?:bto|btc|sto|stc|oexp|oasgn|oexcs|expired|assigned|exchange or exercise)$"
TRADING_WORDS = r"\b(?:buy|sell|bought|sold|short|cover)\b|买|卖"


def looked_up(table: InputTable, column: str, meanings: Mapping[str, float]) -> tuple[Floats, Bools]:
    """Each cell's meaning as a word, or else NaN; and which cells are blank."""
    codes, texts = pd.factorize(normalized(table.texts(column)).str.lower())
    found = np.array([meanings.get(name_key(text[:100]), np.nan) for text in texts], dtype=float)
    return found[codes], np.asarray(texts.isin(BLANKS))[codes]


def mentioning(table: InputTable, column: str, pattern: str) -> Bools:
    """Which cells hold a pattern, when they are in lower case and have spaces for underscores."""
    codes, texts = pd.factorize(table.texts(column))
    return np.asarray(texts.str.lower().str.replace("_", " ").str.contains(pattern), dtype=bool)[codes]


def is_blank(table: InputTable, column: str) -> Bools:
    """Which cells are empty, or hold a mark that stands for nothing. All are, if there is no such column."""
    if not table.has(column):
        return np.ones(table.size, dtype=bool)
    if (cells := table.column(column)).dtype.kind in "fiumM":
        return np.asarray(cells.whole().isna())
    return (
        table.texts(column)
        .str.lower()
        .isin((*BLANKS, "-", "--", "n/a", "none", "nat", "not available", "mkt", "market"))
        .to_numpy()
    )


def with_columns(table: InputTable, **cells: object) -> InputTable:
    return replace(
        table,
        columns={**table.columns, **{name: Column.of(one) for name, one in cells.items()}},
        doubled=table.doubled - cells.keys(),
    )


def with_rows(table: InputTable, rows: Ints) -> InputTable:
    if np.array_equal(rows, np.arange(table.size)):
        return table
    columns = {name: Column.of(one.whole().iloc[rows].reset_index(drop=True)) for name, one in table.columns.items()}
    place = table.place
    return replace(table, size=len(rows), columns=columns, place=lambda row: place(rows[row]))
