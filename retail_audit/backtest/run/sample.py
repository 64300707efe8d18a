"""The part of the data that a backtest uses. The run keeps it, so that it can be rescored alone."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from retail_audit.artifacts.folder import RunFolder
from retail_audit.backtest.run.market_index import market_levels
from retail_audit.backtest.run.schedule import Schedule, Selection
from retail_audit.core.arrays import Array, Floats
from retail_audit.core.daily import DailyBars, Document
from retail_audit.core.errors import InputError
from retail_audit.core.files import replacing
from retail_audit.core.seeds import digest
from retail_audit.core.settings.backtest import BacktestSettings, Conventions
from retail_audit.core.text import encodable
from retail_audit.panels.daily.market import DOCUMENT_COLUMNS, DailyMarket

INDICES = ("^GSPC", "^SPX", "SPY", "^SIM")
MARKET = ""  # The market's level on each trading day is kept as this symbol's closes.
USUAL_PRICE = 100.0
_COLUMNS = ("date", "open", "high", "low", "close", "volume")


@dataclass(frozen=True, eq=False)
class Sample:
    """The stocks' adjusted bars, their documents, and any closes as `traded`, which are NaN where unknown."""

    bars: Mapping[str, DailyBars]
    documents: pd.DataFrame | None = None
    traded: Mapping[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        market: DailyMarket,
        schedule: Schedule,
        settings: BacktestSettings,
        conventions: Conventions,
        documents: bool,
    ) -> Self:
        selections = schedule.selections
        spans: dict[str, tuple[str, str]] = {}
        for one in selections:
            first, last = spans.get(one.symbol, (one.since, one.end))
            spans[one.symbol] = min(first, one.since), max(last, one.end)
        bars = {s: market.bars[s].between(*np.array(spans[s], "datetime64[D]")) for s in sorted(spans)}
        quoted = {s: market.traded_closes(s, bars[s].dates, settings.as_traded) for s in bars}
        traded = {s: one for s, one in quoted.items() if conventions.levels_of_the_day and np.isfinite(one).any()}
        start, end = min(one.start for one in selections), max(one.end for one in selections)
        days = market.days[(market.days >= np.datetime64(start[:4])) & (market.days < np.datetime64(end[:4]) + 1)]
        unknown, levels = np.full(len(days), np.nan), market_levels(market, schedule, settings, conventions, days)
        bars[MARKET] = DailyBars(days, unknown, unknown, unknown, levels, unknown)
        if not documents or (texts := market.documents) is None:
            return cls(bars, None, traded)
        within = texts.visible.between(*(np.datetime64(day) for day in (min(one.since for one in selections), end)))
        texts = texts[texts.symbol.isin(list(bars)) & within].reset_index(drop=True)
        return cls(bars, texts.assign(text=texts.text.map(encodable)) if len(texts) else None, traded)

    def digest(self, until: str = "9999-12-31") -> str:
        """A hash of the data. `until` leaves out the market's later levels, which are kept for the year's regime."""
        found = hashlib.sha256()
        for symbol, whole in self.bars.items():
            bars = whole[: whole.dates.searchsorted(np.datetime64(until), side="right")]
            found.update(f"{symbol}:{len(bars)}".encode())
            traded = [self.traded[symbol][: len(bars)]] if symbol in self.traded else []
            for values in (*vars(bars).values(), *traded):
                found.update(np.nan_to_num(values.astype("<f8"), nan=-1).tobytes())
        if self.documents_hash:
            found.update(self.documents_hash.encode())
        return found.hexdigest()

    @cached_property
    def documents_hash(self) -> str | None:
        if self.documents is None:
            return None
        dated = self.documents.assign(visible=self.documents.visible.to_numpy("datetime64[D]").astype(str))
        return digest(dated[list(DOCUMENT_COLUMNS)].to_numpy().tolist())

    def history(self, selection: Selection) -> DailyBars:
        return self.bars[selection.symbol].between(np.datetime64(selection.since), np.datetime64(selection.start) - 1)

    def window(self, selection: Selection, conventions: Conventions) -> DailyBars:
        bars = self.bars[selection.symbol].between(np.datetime64(selection.start), np.datetime64(selection.end))
        if not conventions.calendar_bars:
            return bars
        days = np.arange(bars.dates[0], bars.dates[-1] + 1)
        return replace(bars[bars.dates.searchsorted(days, side="right") - 1], dates=days)

    def traded_closes(self, selection: Selection) -> Floats | None:
        """The window's closes as they were quoted, if they were known to be that when it began."""
        if selection.symbol not in self.traded:
            return None
        dates = self.bars[selection.symbol].dates
        closes = self.traded[selection.symbol][
            (dates >= np.datetime64(selection.start)) & (dates <= np.datetime64(selection.end))
        ]
        return closes if np.isfinite(closes[0]) else None

    def lots(self, selection: Selection, conventions: Conventions) -> Floats | None:
        """How many adjusted shares make one share on each day of the window.

        Where the quoted price is unknown, a share is taken to have cost `USUAL_PRICE` at the close before.
        """
        if not conventions.levels_of_the_day:
            return None
        closes, traded = self.window(selection, conventions).closes, self.traded_closes(selection)
        return USUAL_PRICE / np.concatenate([closes[:1], closes[:-1]]) if traded is None else traded / closes

    def days(self, selection: Selection, conventions: Conventions) -> Array:
        """The days that the window schedules, whatever becomes of the stock."""
        days = self.bars[MARKET].between(np.datetime64(selection.start), np.datetime64(selection.end)).dates
        return np.arange(days[0], days[-1] + 1) if conventions.calendar_bars else days

    def documents_of(self, selection: Selection, dates: Array, first: int) -> tuple[Document, ...]:
        """A stock's documents, each with the step at which it can first be read. `dates[first]` is step 1."""
        if (texts := self.documents) is None:
            return ()
        texts = texts[
            texts.symbol.isin([selection.symbol, MARKET])
            & texts.visible.between(np.datetime64(selection.since), dates[-1])
        ].sort_values("visible", kind="stable")
        steps = dates.searchsorted(texts.visible.to_numpy("datetime64[D]")) - first + 1
        return tuple(
            Document(kind=row.kind, text=row.text, published=row.published, market_wide=not row.symbol, step=step)
            for row, step in zip(texts.itertuples(), steps.tolist(), strict=True)
        )

    def save(self, folder: RunFolder) -> None:
        if self.documents is not None:
            _write(pa.Table.from_pandas(self.documents[list(DOCUMENT_COLUMNS)], preserve_index=False), folder.documents)
        owners = np.repeat(np.arange(len(self.bars), dtype=np.int32), [len(bars) for bars in self.bars.values()])
        columns = map(np.concatenate, zip(*(vars(bars).values() for bars in self.bars.values()), strict=True))
        symbols = pa.DictionaryArray.from_arrays(owners, list(self.bars))
        table = {"symbol": symbols, **dict(zip(_COLUMNS, columns, strict=True))}
        if self.traded:
            table["traded"] = np.concatenate(
                [self.traded.get(symbol, np.full(len(bars), np.nan)) for symbol, bars in self.bars.items()]
            )
        _write(pa.table(table), folder.sample)

    @classmethod
    def load(cls, folder: RunFolder, expected: str) -> Self:
        """Read a run's sample, and check it against the `expected` digest."""
        try:
            table = pq.read_table(folder.sample)
            whole = DailyBars(*(table[name].to_numpy() for name in _COLUMNS))
            owners, symbols = pd.factorize(table["symbol"].to_pandas())
            edges = np.searchsorted(owners, np.arange(len(symbols) + 1))
            rows = {symbol: slice(edges[number], edges[number + 1]) for number, symbol in enumerate(symbols)}
            traded = table["traded"].to_numpy() if "traded" in table.column_names else np.empty(0)
            sample = cls(
                {symbol: whole[own] for symbol, own in rows.items()},
                pq.read_table(folder.documents).to_pandas() if folder.documents.exists() else None,
                {symbol: traded[own] for symbol, own in rows.items() if np.isfinite(traded[own]).any()},
            )
            if sample.digest() == expected:
                return sample
        except (OSError, KeyError, ValueError, AttributeError, pa.ArrowException):
            pass
        raise InputError(f"The prices or documents in {folder.path} are missing or changed. Restore them from a copy.")


def _write(table: pa.Table, path: Path) -> None:
    with replacing(path) as scratch:
        pq.write_table(table, scratch, use_dictionary=["symbol"])
