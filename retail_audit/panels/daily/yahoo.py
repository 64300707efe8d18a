"""`yahoo:AAPL,MSFT`: each symbol's whole daily history, cached by the last day that it holds."""

import logging
from datetime import date

import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.files import replacing
from retail_audit.panels.bars import yahoo
from retail_audit.panels.bars.read import WITH_ADJUSTED
from retail_audit.panels.daily.inputs import (
    Remarks,
)
from retail_audit.tables.cells import Reading
from retail_audit.tables.formats.typed import read_frame
from retail_audit.tables.table import InputTable

log = logging.getLogger(__name__)


def yahoo_history(spec: str, calendar: str | None, remarks: Remarks) -> tuple[list[InputTable], str]:
    """A table for each symbol that Yahoo has, and their calendar."""
    symbols, options = yahoo.parse_items(spec, ("start", "end"))
    try:
        given = {name: date.fromisoformat(text) for name, text in options.items()}
    except ValueError:
        raise InputError(f"{spec}: start or end is not a date. Write each as in start=2004-01-01.") from None
    given["end"] = min(given.get("end", date.max), yahoo.last_settled_day())
    frames, failures = {}, []
    for symbol in dict.fromkeys(symbols):
        try:
            frames[symbol] = _history(symbol, given.get("start", date.min), given["end"])
        except InputError as error:
            failures.append(error)
    if not frames:
        raise failures[0]
    remarks.warnings += map(str, failures)
    pinned = ",".join([*frames, *(f"{name}={day}" for name, day in given.items())])
    remarks.notes.append(f"The same bars can be had later, from the cache, as {yahoo.PREFIX}{pinned}")
    calendar = calendar or yahoo.calendar_of({str(frame.date.dt.tz) for frame in frames.values()})
    reading = Reading(WITH_ADJUSTED)
    tables = [
        read_frame(f"{yahoo.PREFIX}{symbol}", frame.assign(symbol=symbol, date=frame.date.dt.date), reading)
        for symbol, frame in frames.items()
    ]
    return tables, calendar


def _history(symbol: str, start: date, end: date) -> pd.DataFrame:
    """A symbol's daily bars. They are downloaded whole, since each new dividend changes every adjusted close."""
    yfinance = yahoo.library()
    folder = yahoo.cache_folder(symbol, "1d")
    if (frame := yahoo.cached(folder, end)) is None:
        log.info("Downloading the daily history of %s.", symbol)
        reply = yahoo.history(yfinance, symbol, period="max", interval="1d", actions=False)
        if reply.empty:
            raise InputError(f"Yahoo has no daily bars for {symbol}. Check the symbol.")
        frame = reply.rename_axis("date").reset_index()
        frame = frame[frame.date.dt.date <= end]
        with replacing(folder / f"{end}.parquet") as scratch:
            frame.to_parquet(scratch, index=False)
    if (frame := frame[frame.date.dt.date >= start]).empty:
        span = f"up to {end}" if start == date.min else f"from {start} to {end}"
        raise InputError(f"Yahoo has no daily bars for {symbol} {span}. Check the dates.")
    return frame
