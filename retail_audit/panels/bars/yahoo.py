"""`yahoo:AAPL,MSFT`: bars from Yahoo Finance through yfinance, cached for each symbol and day."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
import pyarrow as pa

from retail_audit.core.errors import InputError, RunStopped, missing_extra, unknown_name
from retail_audit.core.files import replacing, user_path
from retail_audit.core.settings.data import BarSettings, TableSettings
from retail_audit.core.text import count, one_line
from retail_audit.panels.bars.bars import Bars
from retail_audit.panels.bars.exchange import NEW_YORK
from retail_audit.panels.bars.infer_timezone import calendars_in
from retail_audit.panels.bars.read import COLUMNS, read_bars
from retail_audit.tables.cells import Reading
from retail_audit.tables.formats.typed import read_frame

log = logging.getLogger(__name__)

PREFIX = "yahoo:"
# For each interval, how many days back Yahoo keeps bars, and how many it gives in one reply.
_LIMITS = {"1m": (30, 7), "2m": (60, 59), "5m": (60, 59), "15m": (60, 59), "30m": (60, 59), "1h": (730, 365)}
_OPTIONS = ("interval", "start", "end")
_SETTLED = timedelta(minutes=30)  # Yahoo's latest bars may yet change.
_ONE_DAY = timedelta(days=1)
_NOT_YET_LISTED = "Data doesn't exist for startDate"


@dataclass(frozen=True)
class YahooQuery:
    """The bars to ask Yahoo for. Days run from midnight UTC, and `end` is included."""

    symbols: tuple[str, ...]
    interval: str
    start: date
    end: date
    oldest: date  # The first day that Yahoo still has in full.

    def __str__(self) -> str:
        return f"{PREFIX}{','.join(self.symbols)},interval={self.interval},start={self.start},end={self.end}"

    def days(self) -> list[date]:
        return [self.start + _ONE_DAY * later for later in range((self.end - self.start).days + 1)]


def now() -> datetime:
    return datetime.now(UTC)


def last_settled_day() -> date:
    return (now() - _SETTLED).date() - _ONE_DAY


def parse_items(spec: str, known: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Split a `yahoo:` source into its symbols and its options."""
    symbols, options = [], {}
    for item in filter(None, map(str.strip, spec.removeprefix(PREFIX).split(","))):
        name, _, value = (part.strip() for part in item.partition("="))
        if re.fullmatch(r"[\w^][\w.&^-]{0,30}(=[XxFf])?", item, re.ASCII):
            symbols.append(item.upper())
        elif name in known:
            options[name] = value
        elif value:
            raise unknown_name("yahoo: option", name, known)
        else:
            raise InputError(f'"{one_line(item)}" is not a Yahoo symbol. Put commas between them: yahoo:AAPL,MSFT.')
    if not symbols:
        raise InputError(f"{spec} names no symbol. Give some, as in yahoo:AAPL,MSFT.")
    return symbols, options


def parse_request(spec: str) -> YahooQuery:
    symbols, options = parse_items(spec, _OPTIONS)
    if (interval := options.get("interval", "1m")) not in _LIMITS:
        raise unknown_name("yahoo: interval", interval, _LIMITS)
    oldest = (now() + _SETTLED).date() - _ONE_DAY * (_LIMITS[interval][0] - 1)
    latest = last_settled_day()
    try:
        start, end = (date.fromisoformat(options.get(n, str(day))) for n, day in (("start", oldest), ("end", latest)))
    except ValueError:
        raise InputError(f"{spec}: start or end is not a date. Write each as in start=2024-03-01.") from None
    start, end = max(start, date(2000, 1, 1)), min(end, latest)
    if start > end:
        raise InputError(f"{spec} holds no finished day from {start} to {end}. Give an earlier start, or a later end.")
    return YahooQuery(tuple(dict.fromkeys(symbols)), interval, start, end, oldest)


def yahoo_bars(spec: str, settings: BarSettings) -> Bars:
    """Download whatever the cache lacks, and read it."""
    request = parse_request(spec)
    if any(getattr(settings, name) for name in ("timezone", "stamps", *vars(TableSettings()))):
        raise InputError(
            "Of the flags for bars, only --calendar and --min-coverage apply to yahoo:. Leave out the rest."
        )
    yfinance = library()
    frames, lost = {}, set()
    for symbol in request.symbols:
        folder = cache_folder(symbol, request.interval)
        days = {day: cached(folder, day) for day in request.days()}
        lost |= {day for day, bars in days.items() if bars is None and day < request.oldest}
        wanted = [day for day, bars in days.items() if bars is None and day >= request.oldest]
        for window in _windows(wanted, _LIMITS[request.interval][1]):
            days |= _store(folder, window, _download(yfinance, symbol, window, request.interval))
        if not (found := [bars for bars in days.values() if bars is not None and len(bars)]):
            raise InputError(
                f"Yahoo has no {request.interval} bars for {symbol} from {request.start} to {request.end}. It keeps "
                f"them for {_LIMITS[request.interval][0]} days. Check the symbol and the dates."
            )
        frames[symbol] = pd.concat(found).assign(symbol=symbol)
    if lost:
        log.warning("Left out %s before %s, which Yahoo no longer has.", count(len(lost), "day"), request.oldest)
    calendar = settings.calendar or calendar_of({str(frame.timestamp.dt.tz) for frame in frames.values()})
    tables = [read_frame(f"{PREFIX}{symbol}", frame, Reading(COLUMNS)) for symbol, frame in frames.items()]
    bars = read_bars(tables, replace(settings, calendar=calendar))
    note = f"The same days can be had later, from the cache, as {request}"
    return replace(bars, stamps=("start", "as Yahoo gives them"), notes=(*bars.notes, note))


def library() -> Any:
    try:
        import yfinance
    except ImportError as error:
        raise missing_extra("yahoo:", "yahoo") from error
    return yfinance


def cache_folder(symbol: str, interval: str) -> Path:
    import platformdirs  # It comes with yfinance.

    cache = user_path(os.environ.get("RETAIL_AUDIT_CACHE") or platformdirs.user_cache_dir("retail-audit"))
    return cache / "yahoo" / f"{quote(symbol, safe='')}_{interval}"


def calendar_of(zones: set[str]) -> str:
    if len(zones) > 1:
        raise InputError(f"These symbols trade in {' and '.join(sorted(zones))}. Audit one exchange at a time.")
    names = calendars_in(zone := zones.pop())
    if len(names) != 1 and not (names := [name for name in names if name in (NEW_YORK, "24/7")]):
        raise InputError(f"These symbols trade in {zone}, which does not settle their exchange. Pass --calendar.")
    return names[0]


def _windows(days: list[date], longest: int) -> Iterator[list[date]]:
    """Runs of consecutive days, none longer than one reply may be."""
    window: list[date] = []
    for day in days:
        if window and (len(window) == longest or day - window[-1] > _ONE_DAY):
            yield window
            window = []
        window.append(day)
    if window:
        yield window


def _download(yfinance: Any, symbol: str, window: list[date], interval: str) -> pd.DataFrame:
    log.info("Downloading %s from %s to %s.", symbol, window[0], window[-1])
    start, end = (pd.Timestamp(day, tz="UTC") for day in (window[0], window[-1] + _ONE_DAY))
    reply = history(yfinance, symbol, start=start, end=end, interval=interval)
    if reply.empty:
        return reply
    return reply[["Open", "High", "Low", "Close", "Volume"]].rename_axis("timestamp").reset_index()


def history(yfinance: Any, symbol: str, **options: Any) -> pd.DataFrame:
    """Yahoo's reply, which is empty if it has no bars for that time."""
    errors, debug = yfinance.exceptions, yfinance.config.debug
    hidden, debug.hide_exceptions = debug.hide_exceptions, False  # Or an outage would look like a day with no bars.
    try:
        reply = yfinance.Ticker(symbol).history(**options, auto_adjust=False)
    except errors.YFPricesMissingError as error:
        if (reason := getattr(error, "yahoo_reason", None)) and _NOT_YET_LISTED not in reason:
            raise InputError(f"Yahoo has no bars for {symbol}: {one_line(reason, 200)} Check the symbol.") from error
        if "status_code" in str(error):
            raise _stopped(symbol, error) from error
        return pd.DataFrame()
    except Exception as error:  # It passes on the errors of its HTTP and JSON libraries.
        unknown = getattr(getattr(error, "response", None), "status_code", None) == 404
        if unknown or isinstance(error, errors.YFTzMissingError):
            raise InputError(
                f"Yahoo does not know the symbol {symbol}. Spell it as Yahoo does: BRK-B, 600519.SS."
            ) from error
        raise _stopped(symbol, error) from error
    finally:
        debug.hide_exceptions = hidden
    return reply


def _stopped(symbol: str, error: Exception) -> RunStopped:
    return RunStopped(
        f"Yahoo did not give the bars of {symbol} ({one_line(str(error), 200)}). "
        "What was downloaded is kept, so repeat the command later."
    )


def _store(folder: Path, window: list[date], reply: pd.DataFrame) -> dict[date, pd.DataFrame]:
    """Cache each day. A reply with no bars at all may be a passing fault, so it settles only weekends."""
    if reply.empty:
        days = {day: reply for day in window if all(other.weekday() > 4 for other in window)}
    else:
        dates = reply.timestamp.dt.tz_convert("UTC").dt.date
        days = {day: reply[dates == day] for day in window}
    for day, bars in days.items():
        with replacing(folder / f"{day}.parquet") as scratch:
            bars.to_parquet(scratch, index=False)
    return days


def cached(folder: Path, day: date) -> pd.DataFrame | None:
    try:
        return pd.read_parquet(folder / f"{day}.parquet")
    except (OSError, pa.ArrowException):
        return None  # Absent or damaged, so it is downloaded again.
