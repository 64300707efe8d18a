"""The names that logs give their columns, and the words in their cells."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Bools, Floats
from retail_audit.panels.logs.log import FLAT, HOLD, LONG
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
    "quantity": ("filled qty", "filled quantity", "qty", "shares", "size", "units", "成交数量", "数量"),
    "action": (
        *("side", "order side", "buy/sell", "decision", "signal", "direction", "rating", "trans code"),
        *("transaction type", "买卖方向", "买卖标志", "买卖", "操作", "方向"),
    ),
    "status": ("order status", "状态", "委托状态"),
    "data_discriminator": (),  # In Interactive Brokers' statements, "Order" or "Trade" unless the row is a total.
    "memo": ("reason", "reasoning", "rationale", "note", "comment", "备注"),
}
SHORT = -1.0

_BUYS = ("buy", "b", "bot", "bought", "buy to open", "reinvest shares", "买", "买入", "证券买入")
_SELLS = ("sell", "s", "sld", "sold", "sell to close", "卖", "卖出", "证券卖出")
_SHORTS = ("short", "sell short", "short sell", "sell to open", "做空")
_COVERS = ("cover", "buy to cover", "buy to close")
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
FILLED = _meanings(
    (1, ("filled", "partially filled", "executed", "complete", "completed", "done", "ok", "success", "已成", "部成")),
    (0, ("canceled", "cancelled", "rejected", "expired", "invalid", "new", "pending", "submitted", "accepted")),
    (0, ("replaced", "已撤", "废单")),
)
CASH_EVENTS = (
    r"\b(?:c?div|dividend|interest|fee|tax|transfer|journal|deposit|withdrawal)s?\b|股息|红利|利息|银行转|转银行"
)
TRADING_WORDS = r"\b(?:buy|sell|bought|sold|short|cover)\b|买|卖"


def looked_up(table: InputTable, column: str, meanings: Mapping[str, float]) -> tuple[Floats, Bools]:
    """Each cell's meaning as a word, or else NaN; and which cells are blank."""
    codes, texts = pd.factorize(normalized(table.texts(column)).str.lower())
    found = np.array([meanings.get(name_key(text[:100]), np.nan) for text in texts], dtype=float)
    return found[codes], np.asarray(texts.isin(BLANKS))[codes]
