"""Lets one ticker's spellings meet, such as BRK.B, BRK-B and brk/b."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd


def ticker_key(symbol: str) -> str:
    return re.sub(r"[./_ ]", "-", unicodedata.normalize("NFKC", symbol).upper().rstrip("."))


def is_index(symbol: str) -> bool:
    return symbol.startswith("^")


def spelled_as(symbols: pd.Series, priced: Iterable[str]) -> pd.Series:
    """Each symbol as the bars spell it. One that has no bars keeps its first spelling."""
    exact = set(priced)
    by_key = {ticker_key(symbol): symbol for symbol in sorted(exact, reverse=True)}
    spellings = {one: one if one in exact else by_key.setdefault(ticker_key(one), one) for one in symbols.unique()}
    return symbols.map(spellings).astype("str")
