"""Prices for a log: each at the moment that it stood, in bars of any length."""

import os
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.text import count
from retail_audit.panels.bars import yahoo
from retail_audit.panels.bars.bars import Bars
from retail_audit.panels.bars.exchange import Exchange, clock_text, wall_clock
from retail_audit.panels.bars.infer_stamps import hours_warnings, misfit, settle_stamps
from retail_audit.panels.bars.read import ADJUSTED, WITH_ADJUSTED, read_bars
from retail_audit.panels.intraday import simulate
from retail_audit.panels.intraday.storage import is_saved_panel
from retail_audit.panels.logs import ai_trader
from retail_audit.tables.read import find_files, from_frame, read_tables
from retail_audit.tables.table import InputTable

Prices: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_MOST_DAYS_APART = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Quotes:
    """Prices sorted by symbol and time.

    Attributes:
        frame: `symbol`, `time` on the exchange's clock, the `day` of its session, and `price`.
        daily: Whether there is one price a day.
        adjusted: Whether the file says that they are adjusted for splits.
        at_decisions: Whether they are AI-Trader's, whose timestamps are those of its decisions.
        doubt: Why the time of a daily close may be wrong.
        spans: The `start` and `end` of each bar, if timestamps mark the start.
        splits: The `symbol` and `day` at which adjusted closes part from raw ones.
    """

    frame: pd.DataFrame
    exchange: Exchange
    daily: bool
    adjusted: bool = False
    at_decisions: bool = False
    doubt: str | None = None
    spans: pd.DataFrame | None = None
    splits: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def load_quotes(data: Prices, settings: BarSettings, horizon: int | None) -> Quotes:
    """Load a log's prices. `horizon` keeps only those that fall every so many trading minutes after the open."""
    if settings.min_coverage != BarSettings.min_coverage:
        raise InputError("--min-coverage does not apply to a log, which takes whatever prices there are. Leave it out.")
    if isinstance(data, pd.DataFrame):
        quotes = _from_tables([from_frame(data, WITH_ADJUSTED, settings)], settings, horizon)
    elif str(data).startswith(yahoo.PREFIX):
        quotes = _from_bars(yahoo.yahoo_bars(str(data), settings), settings, horizon)
    elif str(data).startswith(simulate.PREFIX) or is_saved_panel(user_path(data)):
        raise InputError(f"{data} has no clock times, so a log cannot be joined to it. Give the bars.")
    elif ai_trader.is_prices(user_path(data)):
        frame = ai_trader.read_prices(user_path(data))
        frame["day"] = frame.time.dt.normalize()
        note = f"Read {ai_trader.KIND}'s prices. Each label runs from one bar's open, where it trades, to the next."
        daily = bool((frame.day == frame.time).all())
        quotes = Quotes(
            frame=frame, exchange=Exchange(settings.calendar), daily=daily, at_decisions=True, notes=(note,)
        )
    else:
        quotes = _from_tables(read_tables(find_files(str(user_path(data))), WITH_ADJUSTED, settings), settings, horizon)
    if horizon and (quotes.daily or quotes.at_decisions):
        raise InputError("--horizon thins out minute bars, and does not apply to these prices. Leave it out.")
    return quotes


def _from_tables(tables: list[InputTable], settings: BarSettings, horizon: int | None) -> Quotes:
    """Prices from tables of bars: the adjusted closes if there are any, unless the user has named the column."""
    chosen = [t.has(ADJUSTED) and not (t.has("close") and "close=" in (settings.columns or "")) for t in tables]
    raw = [table.loose_numbers("close" if table.has("close") else ADJUSTED) for table in tables] if all(chosen) else []
    tables = [
        table.with_frame(table.frame.assign(close=table.numbers(ADJUSTED))) if take else table
        for table, take in zip(tables, chosen, strict=True)
    ]
    quotes = _from_bars(read_bars(tables, settings), settings, horizon)
    if raw:
        frame = quotes.frame
        factor = np.log(np.concatenate(raw)[frame.index].clip(1e-9) / frame.price)
        quotes = replace(quotes, splits=frame[factor.groupby(frame.symbol).diff().abs() > np.log(1.2)])
    if any(chosen):
        quotes = replace(quotes, notes=(*quotes.notes, "Used the adjusted closes."))
    return replace(quotes, adjusted=all(chosen))


def _from_bars(bars: Bars, settings: BarSettings, horizon: int | None) -> Quotes:
    frame = bars.tidy().rename(columns={"close": "price"})
    if frame.empty:
        raise InputError(f"{bars.name} has no price above zero. Check the close column.")
    frame["day"] = frame.time.dt.normalize()
    if frame.duplicated(["symbol", "day"]).any():
        return _intraday(bars, frame, horizon)
    exchange = bars.exchange
    if frame.day.groupby(frame.symbol).diff().dt.days.median() > _MOST_DAYS_APART:
        raise InputError(
            f"{bars.name} has weekly or monthly bars, whose dates may come before their closes. Give daily."
        )
    days = np.unique(frame.day.to_numpy().astype("datetime64[D]"))
    if settings.calendar is None and len(weekend := days[~np.is_busday(days)]):
        raise InputError(
            f"{bars.name} has a bar on {weekend[0]}, a weekend in New York. Pass its --calendar, such as XSHG or 24/7."
        )
    note = f"Read daily bars, taken to close at {clock_text(exchange.usual.close[0])} on {exchange.name}."
    return Quotes(
        frame=frame.assign(time=exchange.closing_times(frame.day.to_numpy())),
        exchange=exchange,
        daily=True,
        doubt=None if settings.calendar else _why_not_sure(bars, days),
        notes=(*bars.notes, note),
    )


def _why_not_sure(bars: Bars, days: Array) -> str | None:
    """Why daily bars may be another exchange's, if they may. They show their own only by keeping its holidays."""
    weekdays = pd.bdate_range(days[0], days[-1]).to_numpy().astype("datetime64[D]")
    holidays = weekdays[np.isnan(bars.exchange.hours_on(weekdays)[0].open)]
    if len(traded := np.intersect1d(holidays, days)):
        return f"{bars.name} has a bar on {traded[0]}, when {bars.exchange.name} was shut"
    return None if len(holidays) else f"Nothing in {bars.name} shows its exchange"


def _intraday(bars: Bars, frame: pd.DataFrame, horizon: int | None) -> Quotes:
    stamped = settle_stamps(bars)
    bars, bar_minutes = stamped.bars, stamped.minutes
    ends, hours = stamped.ends_within_session(), stamped.day_hours.take(stamped.day_of_time)
    if horizon and horizon % bar_minutes:
        raise InputError(f"The bars are {bar_minutes} minutes long. Use --horizon {bar_minutes} or a multiple of it.")
    spans = None  # A bar cannot outlast the next one's start, as a short first bar would seem to.
    if (stamped.ends != bars.seconds / 60).any():
        to_next = np.append(np.diff(bars.times) / np.timedelta64(1, "m"), np.inf)
        ends = np.minimum(ends, bars.seconds / 60 + to_next)
        spans = pd.DataFrame({"start": bars.times, "end": wall_clock(bars.days, ends)})
    elapsed = hours.trading_minutes(ends)
    in_session = np.isfinite(elapsed)
    kept = (elapsed % horizon == 0) | (elapsed == hours.length) if horizon else in_session
    time = bars.time_index[frame.index]
    frame = frame.assign(time=wall_clock(bars.days, ends)[time], day=bars.days[time])[kept[time]]
    if frame.empty:
        raise InputError(f"No bar is usable. {misfit(bars, hours)}")
    notes = [*bars.notes, stamped.note]
    if outside := bars.count(~in_session):
        notes.append(f"Ignored {count(outside, 'bar')} outside regular hours.")
    return Quotes(
        frame=frame.drop_duplicates(["symbol", "time"], keep="last"),
        exchange=bars.exchange,
        daily=False,
        spans=spans,
        notes=tuple(notes),
        warnings=tuple(hours_warnings(bars, hours, in_session)),
    )
