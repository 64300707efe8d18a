"""Reads news, filings and other texts, and works out from which close each may be seen."""

import re
from collections.abc import Collection, Sequence

import pandas as pd

from retail_audit.core.text import count
from retail_audit.panels.daily.inputs import Source, tables_in
from retail_audit.panels.daily.market import DOCUMENT_COLUMNS, DailyMarket
from retail_audit.panels.daily.publication import TIMES, Clock, publication
from retail_audit.panels.daily.remarks import Remarks, named
from retail_audit.panels.daily.tickers import spelled_as, ticker_key
from retail_audit.tables.column_names import SYMBOL, Vocabulary
from retail_audit.tables.file_names import symbols_in
from retail_audit.tables.read import notes_on
from retail_audit.tables.table import Table

_COLUMNS: Vocabulary = {
    "symbol": (*SYMBOL["symbol"], "stock symbol", "symbols", "tickers", "stocks", "related"),
    **TIMES,
    "title": ("headline", "headlines", "article title", "news title", "subject", "标题", "新闻标题"),
    "summary": ("description", "abstract", "teaser", "snippet", "摘要"),
    "text": ("body", "content", "article", "full text", "news", "story", "内容", "正文", "新闻内容"),
    "kind": ("form", "form type", "filing type", "document type", "doc type", "type"),
}
_TEXTS = ("title", "summary", "text")


def read_documents(sources: Sequence[Source], market: DailyMarket, clock: Clock, remarks: Remarks) -> pd.DataFrame:
    """DOCUMENT_COLUMNS, in order of publication."""
    priced = market.bars.keys()
    tables = [table for source in sources for table in tables_in(source, _COLUMNS)]
    items = pd.concat([_items(table, priced, clock) for table in tables], ignore_index=True)
    remarks.notes += [f"Documents: {note}" for note in notes_on(tables)]
    if undated := int(items.visible.isna().sum()):
        remarks.warnings.append(f"Left out {count(undated, 'document')} with no date, which could be from any time.")
    items = items[items.visible.notna()]
    if empty := int((items.text == "").sum()):
        remarks.notes.append(f"Left out {count(empty, 'document')} with no text.")
    items = items[items.text != ""].explode("symbol")
    items["symbol"] = spelled_as(items.symbol, priced)
    if repeats := int(items.duplicated().sum()):
        remarks.notes.append(f"Dropped {count(repeats, 'repeated document')}.")
    items = items.drop_duplicates().sort_values(["visible", "known"], kind="stable", ignore_index=True)
    _check_reach(items, market, remarks)
    return items[list(DOCUMENT_COLUMNS)]


def _items(table: Table, priced: Collection[str], clock: Clock) -> pd.DataFrame:
    if not (texts := [table.texts(column) for column in _TEXTS if table.has(column)]):
        table.require(["text"], "Documents need a title, a summary or a text.")
    joined = ["\n".join(dict.fromkeys(filter(None, parts))) for parts in zip(*texts, strict=True)]
    return publication(table, clock).assign(
        symbol=_symbols(table, priced),
        kind=table.texts("kind").replace("", "news") if table.has("kind") else "news",
        text=pd.Series(joined, dtype="str"),
    )


def _symbols(table: Table, priced: Collection[str]) -> pd.Series:
    """A list for each row. With no column for them, a file that is named after a stock is about that stock."""
    if table.has("symbol"):
        cells = table.texts("symbol")
        return cells.astype(object).map({cell: _listed(cell) for cell in cells.unique()})
    keys = set(map(ticker_key, priced))
    stems = symbols_in([name for name, _ in table.files])
    stems = [re.sub(r"(?i)[-_ ](news|headlines|filings)$", "", stem) for stem in stems]
    if not any(ticker_key(stem) in keys for stem in stems):
        table.notes.append(f"Took {table.name} as market-wide, since it has no symbol column.")
        return pd.Series([[""]] * table.size)
    table.notes.append(f"Took symbols from the file names, since no column has them: {named(stems)}.")
    return pd.Series([[stem] for stem, (_, size) in zip(stems, table.files, strict=True) for _ in range(size)])


def _listed(cell: str) -> list[str]:
    """The symbols in a cell such as `AAPL`, `AAPL, MSFT` or `['AAPL' 'MSFT']`."""
    parts = map(str.strip, re.split(r"""[,;|\[\]'"]""", cell.removeprefix("=")))
    return list(dict.fromkeys(filter(None, parts))) or [""]


def _check_reach(items: pd.DataFrame, market: DailyMarket, remarks: Remarks) -> None:
    if len(unmatched := items[~items.symbol.isin([*market.bars, ""])]):
        remarks.warnings.append(
            f"No bars match the symbols of {count(len(unmatched), 'document')} ({named(unmatched.symbol)}), "
            "so no policy sees them."
        )
    if len(items) and items.visible.min() > (last := market.days[-1]):
        remarks.warnings.append(f"Every document comes after the last bar, on {last}, so no policy sees one.")
