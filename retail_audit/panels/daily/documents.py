"""Reads news, filings and other texts, and works out from which close each may be seen."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools
from retail_audit.core.errors import InputError
from retail_audit.core.text import count
from retail_audit.panels.bars.exchange import named_zone
from retail_audit.panels.bars.infer_timezone import UTC
from retail_audit.panels.daily.inputs import Remarks, Source, named, spelled_as, tables_in, ticker_key
from retail_audit.panels.daily.market import DOCUMENT_COLUMNS, DailyMarket
from retail_audit.panels.daily.trading_days import DAY, TradingCalendar
from retail_audit.tables.column_names import DATE, SYMBOL, TIME, Vocabulary
from retail_audit.tables.file_names import symbols_in
from retail_audit.tables.parse_dates import Timestamps
from retail_audit.tables.parse_numbers import BLANKS
from retail_audit.tables.read import notes_on
from retail_audit.tables.table import InputTable

TIMES: Vocabulary = {
    "timestamp": (
        *("published", "published at", "published time", "publish time", "time published", "publication time"),
        *("provider publish time", "acceptance datetime", "accepted", "accepted date", "filed at", "release time"),
        *("created at", "created", "发布时间", *TIME["timestamp"]),
        *("published date", "publish date", "date published", "publication date", "pub date", "published on"),
        *("filing date", "date filed", "filed", "release date", "公告日期"),
    ),
    **DATE,
    "time": TIME["time"],
}
_UNDATED = (*BLANKS, "nat", "none", "n/a", "-", "unknown")
_COLUMNS: Vocabulary = {
    "symbol": (*SYMBOL["symbol"], "stock symbol", "symbols", "tickers", "stocks", "related"),
    **TIMES,
    "title": ("headline", "headlines", "article title", "news title", "subject", "标题", "新闻标题"),
    "summary": ("description", "abstract", "teaser", "snippet", "摘要"),
    "text": ("body", "content", "article", "full text", "news", "story", "内容", "正文", "新闻内容"),
    "kind": ("form", "form type", "filing type", "document type", "doc type", "type"),
}
_TEXTS = ("title", "summary", "text")


@dataclass(frozen=True, eq=False)
class DecisionClock:
    """The closes at which policies decide.

    Attributes:
        schedule: Of the bars' exchange.
        timezone: The zone of times written without one, if the user gave it.
        sure: Whether the bars are those of its exchange. If not, no time of day is trusted to be before a close.
    """

    schedule: TradingCalendar
    timezone: str | None
    sure: bool


def read_documents(
    sources: Sequence[Source], market: DailyMarket, clock: DecisionClock, remarks: Remarks
) -> pd.DataFrame:
    """Read documents as DOCUMENT_COLUMNS, in order of publication."""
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


def _items(table: InputTable, priced: Collection[str], clock: DecisionClock) -> pd.DataFrame:
    if not (texts := [table.texts(column) for column in _TEXTS if table.has(column)]):
        table.require(["text"], "Documents need a title, a summary or a text.")
    joined = ["\n".join(dict.fromkeys(filter(None, parts))) for parts in zip(*texts, strict=True)]
    return _publication(table, clock).assign(
        symbol=_symbols(table, priced),
        kind=table.texts("kind").replace("", "news") if table.has("kind") else "news",
        text=pd.Series(joined, dtype="str"),
    )


def _symbols(table: InputTable, priced: Collection[str]) -> pd.Series:
    """A list of symbols for each row. With no column for them, a file named after a stock is about that stock."""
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


def _publication(table: InputTable, clock: DecisionClock) -> pd.DataFrame:
    """When each row was `published` (as text), the time by which it was `known`, and the date it is first `visible`."""
    timestamps, in_utc = _timestamps(table)
    timed = timestamps.written > timestamps.written.astype("datetime64[D]")
    local = np.where(timed, _local(table, timestamps, timed, in_utc, clock), timestamps.written)
    dates = local.astype("datetime64[D]")
    timed &= local > dates  # Midnight, on either clock, is how programs write a date.
    exact = timed & clock.sure
    known = np.where(exact, local, dates + DAY)
    sessions, closes = clock.schedule.sessions, clock.schedule.closes
    place = np.where(exact, closes.searchsorted(known, side="right"), sessions.searchsorted(dates + DAY))
    within = (dates >= sessions[0]) & (place < len(sessions)) & clock.sure
    visible = np.where(within, sessions[place.clip(max=len(sessions) - 1)], dates + DAY)
    published = np.where(timed, np.char.replace(local.astype("datetime64[m]").astype(str), "T", " "), dates.astype(str))
    return pd.DataFrame({"published": published, "known": known, "visible": visible.astype("datetime64[s]")})


def _timestamps(table: InputTable) -> tuple[Timestamps, Bools]:
    """Each row's time, from the best column that it fills; and whether that column's name says UTC."""
    if not any(map(table.has, TIMES)):
        table.require(["date"], "Documents need the date or time of their publication.")
    never = np.full(table.size, "NaT", "datetime64[us]")
    best, in_utc = Timestamps(never, never), np.zeros(table.size, dtype=bool)
    clocks = table.times_of_day("time") if table.has("time") else None
    dated = [name for name in ("timestamp", "time", "date") if table.has(name) and (name != "time" or clocks is None)]
    if not dated:
        raise InputError(f"{table.name} has times of day and no dates. Add a date column.")
    for column in dated:
        if not (missing := np.isnat(best.written)).any():
            break
        found, headers = table.sparse_times(column, _UNDATED), table.written_as.get(column, "")
        if clocks is not None and not (found.written > found.written.astype("datetime64[D]")).any():
            found, headers = _at_times(table, found, clocks), f"{headers} {table.written_as['time']}"
        best = Timestamps(np.where(missing, found.written, best.written), np.where(missing, found.utc, best.utc))
        in_utc |= missing & any(mark in headers.lower() for mark in ("utc", "gmt"))
    return best, in_utc


def _at_times(table: InputTable, dates: Timestamps, clocks: pd.Series) -> Timestamps:
    days = pd.Series(dates.written.astype("datetime64[D]").astype(str), dtype="str")
    joined = (days + " " + clocks).where(~np.isnat(dates.written), "")
    return table.with_frame(joined.to_frame("time")).sparse_times("time")


def _local(table: InputTable, timestamps: Timestamps, timed: Bools, in_utc: Bools, clock: DecisionClock) -> Array:
    """Times on the exchange's clock."""
    zone, stated = clock.schedule.exchange.zone, timestamps.zoned | in_utc
    if zone is None:
        if (timed & stated).any():
            raise InputError(
                f"The times in {table.name} have a zone, and the hours in --calendar have none. "
                'Add theirs, as in "09:00-17:30 Europe/Berlin".'
            )
        return timestamps.written
    from_utc = _converted(np.where(timestamps.zoned, timestamps.utc, timestamps.written), UTC, zone)
    if (timed & in_utc & ~timestamps.zoned).any():
        table.notes.append(f"Took the times in {table.name} as UTC, as their column's name says.")
    if not (naive := timed & ~stated).any():
        return from_utc
    if clock.timezone:
        assumed, why = _converted(timestamps.written, named_zone(clock.timezone), zone), f"{clock.timezone}, as given"
    else:
        assumed = np.maximum(from_utc, timestamps.written)
        later, earlier = (UTC, zone) if (from_utc > timestamps.written)[naive].any() else (zone, UTC)
        why = str(later) if str(zone) == "UTC" else f"{later}, which makes them no earlier than {earlier} would"
    table.notes.append(f"Took the times in {table.name}, which have no zone, as {why}.")
    return np.where(stated, from_utc, assumed)


def _converted(times: Array, source: ZoneInfo, target: ZoneInfo) -> Array:
    """Times moved to another zone. An hour that a clock change repeats is taken as the second."""
    winter = np.zeros(len(times), dtype=bool)
    zoned = pd.DatetimeIndex(times).tz_localize(source, ambiguous=winter, nonexistent=pd.Timedelta(hours=1))
    return zoned.tz_convert(target).tz_localize(None).to_numpy()
