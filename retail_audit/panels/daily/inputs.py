"""What the readers of daily data share: opening a source, matching symbols' spellings, and wording notes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.text import count, one_line
from retail_audit.panels.intraday.storage import is_saved_panel
from retail_audit.tables.column_names import Vocabulary
from retail_audit.tables.read import find_files, from_frame, read_tables
from retail_audit.tables.table import InputTable

Source: TypeAlias = FilePath | pd.DataFrame
Sources: TypeAlias = Source | Sequence[Source]


def each_source(given: Sources | None) -> list[Source]:
    if given is None:
        return []
    if isinstance(given, Sequence) and not isinstance(given, str | bytes):
        return list(given)
    return [given]


def tables_in(source: Source, vocabulary: Vocabulary, settings: TableSettings | None = None) -> list[InputTable]:
    if isinstance(source, pd.DataFrame):
        return [from_frame(source, vocabulary, settings)]
    if source == "":
        raise InputError("The path is empty. Give a file or folder.")
    files = find_files(str(user_path(source)))
    if not (tables := [file for file in files if not is_saved_panel(file)]):
        raise InputError(f"{files[0]} is a saved panel, which keeps no price levels. Give the bars.")
    return read_tables(tables, vocabulary, settings)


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


@dataclass
class Remarks:
    """What reading has to report: `notes` on what was inferred or left out, and `warnings` of a wrong result."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def named(symbols: Iterable[str], most: int = 5, width: int = 30) -> str:
    """List symbols in a message, as in "A, B, C, D, E and 3 more"."""
    names = sorted(set(symbols))
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(one_line(name, width) for name in names[:most]) + more


def tally(rows: pd.DataFrame, noun: str = "bar") -> str:
    """Count rows with a `symbol` and a `date` in a message, as in "3 bars (A, B; first A on 2020-01-02)"."""
    symbol, date = one_line(rows.symbol.iloc[0], 30), rows.date.iloc[0].date()
    others = f"{named(rows.symbol.unique())}; first " if len(rows) > 1 else ""
    return f"{count(len(rows), noun)} ({others}{symbol} on {date})"
