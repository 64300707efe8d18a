"""Matches a file's column names to the ones that a caller wants."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

from retail_audit.core.errors import unknown_name

# Each wanted column, with the other names that it goes by. Its own name comes first, then these in order.
Vocabulary: TypeAlias = Mapping[str, Sequence[str]]

SYMBOL: Vocabulary = {
    "symbol": (
        *("ticker", "ticker symbol", "sym", "tic", "ts code", "code", "stock code", "sec code", "order book id"),
        *("instrument", "stock", "security", "asset", "ric", "pair", "代码", "股票代码", "证券代码", "合约代码"),
    )
}
DATE: Vocabulary = {"date": ("trade date", "trading date", "trading day", "day", "日期", "交易日期", "交易日")}
STARTS = ("open time", "start time", "window start", "bar start", "bob")
ENDS = ("close time", "end time", "bar end", "eob")
# What `InputTable.timestamps` reads: a time in one column, or a date and a time of day in two.
TIME: Vocabulary = {
    "timestamp": (
        *("datetime", "date and time", "dt", "ts", "trade time", "bar time", "time key", "ts event", *STARTS, *ENDS),
        *("gmt time", "utc time", "local time", "unix", "unix time", "unix timestamp", "epoch", "t"),
        *("日期时间", "交易时间", "时间戳"),
    ),
    **DATE,
    "time": ("time of day", "minute", "时间", "时刻"),
}

_NEXT_PAIR = r",(?=[^,=]*=)"  # Any other comma is part of a name.
_UNIT = re.compile(r"[\s_(\[]+(usd|eur|gbp|cny|rmb|hkd|jpy|元|股|手|[$€£¥]|utc|gmt|et|est|ms)[)\]]?$")


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """A name without case, spacing, punctuation, a currency or zone after it, or a number before it ("4. close")."""
    plain = unicodedata.normalize("NFKC", name).casefold().strip().replace("%", "pct")
    return re.sub(r"^\d\. |[\W_]+", "", _UNIT.sub("", plain))


class Matcher:
    """Finds the wanted columns in a header. `columns` is the user's flag: pairs, or every name in order."""

    def __init__(self, vocabulary: Vocabulary, columns: str | None) -> None:
        parts = [part.strip() for part in re.split(_NEXT_PAIR if "=" in columns else ",", columns)] if columns else []
        self.in_order = [part for part in parts if "=" not in part]
        self.chosen = {wanted.strip(): name.strip() for wanted, _, name in (p.partition("=") for p in parts) if name}
        if unknown := self.chosen.keys() - vocabulary.keys():
            raise unknown_name("column in --columns", min(unknown), vocabulary)
        self._ranks = {
            name_key(name): (wanted, rank)
            for wanted, others in vocabulary.items()
            if wanted not in self.chosen
            for rank, name in enumerate((wanted, *others))
        }
        self._ranks |= {name_key(name): (wanted, 0) for wanted, name in self.chosen.items()}

    def match(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Where each wanted column is, under its best name. A repeated name has several places."""
        found: dict[str, dict[int, list[int]]] = {}
        for place, name in enumerate(header):
            if len(name) < 200 and (known := self._ranks.get(name_key(name))):
                found.setdefault(known[0], {}).setdefault(known[1], []).append(place)
        return {wanted: places[min(places)] for wanted, places in found.items()}
