"""Prices for a log: each at the moment that it stood, in bars of any length."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.text import count
from retail_audit.panels.bars import yahoo
from retail_audit.panels.bars.bars import Bars
from retail_audit.panels.bars.exchange import Exchange, clock_text, wall_clock
from retail_audit.panels.bars.infer_stamps import hours_warnings, misfit, settle_stamps
from retail_audit.panels.bars.read import ADJUSTED, WITH_ADJUSTED
from retail_audit.panels.daily.adjustments import is_split_sized, is_whole_ratio, with_usable_adjustments
from retail_audit.panels.daily.bars import daily_rows, numbers_of, read_prices
from retail_audit.panels.daily.data_checks import check_sessions, check_spans
from retail_audit.panels.daily.inputs import Remarks
from retail_audit.panels.daily.trading_days import TradingCalendar, trading_days
from retail_audit.panels.intraday import simulate
from retail_audit.panels.intraday.storage import is_saved_panel
from retail_audit.panels.logs import ai_trader
from retail_audit.tables.read import find_files, from_frame, read_tables
from retail_audit.tables.table import InputTable, lookalike_warnings

Prices: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_UNIT_DIGITS = 0.9  # Two units differ tenfold or more, give or take a bar's move.
_RANGE = ("open", "high", "low")


@dataclass(frozen=True, eq=False, kw_only=True)
class Quotes:
    """Prices sorted by symbol and time.

    Attributes:
        frame: `symbol`, `time` on the exchange's clock, the `day` of its session, and `price`. `raw` is the
            close as the file gives it, which is `price` unless that is a separate adjusted close. `open`, `high` and
            `low` are on the basis of `raw`, cover all the bars since the row before, and are NaN if they are not given.
        daily: Whether there is one price a day.
        adjusted: Whether the file says that they are adjusted for splits, for all rows or for each.
        at_decisions: Whether they are AI-Trader's, whose timestamps are those of its decisions.
        doubt: Why the time of a daily close may be wrong.
        spans: The `start` and `end` of each bar, if timestamps mark the start.
        splits: The `symbol` and `day` at which adjusted closes part from raw ones.
        doubts: What was dropped or looks wrong that could turn a verdict, as sentences.
    """

    frame: pd.DataFrame
    exchange: Exchange
    daily: bool
    adjusted: bool | Bools = False
    at_decisions: bool = False
    doubt: str | None = None
    spans: pd.DataFrame | None = None
    splits: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()

    @cached_property
    def jumps(self) -> Bools:
        """The rows that follow a move which a backtest takes for a split or a change of unit, and not for a return.

        Overnight, that is any move so large in unadjusted prices, and else one by a whole factor at the open or close.
        Within a day, it is only one by a whole factor as large as that between two units.
        """
        frame = self.frame
        growth = (frame.price / frame.price.shift()).where(frame.symbol == frame.symbol.shift()).to_numpy()
        jumps = is_split_sized(growth)
        moved = np.flatnonzero(jumps)
        rows, growth = frame.iloc[moved], growth[moved]
        whole = is_whole_ratio(growth) | is_whole_ratio(growth * (rows.open / rows.raw).to_numpy())
        overnight = rows.day.to_numpy() != frame.day.to_numpy()[moved - 1]
        unadjusted = ~np.broadcast_to(self.adjusted, len(frame))[moved]
        jumps[moved] = np.where(overnight, whole | unadjusted, whole & (np.abs(np.log10(growth)) > _UNIT_DIGITS))
        return jumps


def load_quotes(data: Prices, settings: BarSettings, horizon: int | None) -> Quotes:
    """Load a log's prices. `horizon` keeps only those that fall every so many trading minutes after the open."""
    if settings.min_coverage != BarSettings.min_coverage:
        raise InputError("--min-coverage does not apply to a log, which takes whatever prices there are. Leave it out.")
    if isinstance(data, pd.DataFrame):
        quotes = _from_tables([from_frame(data, WITH_ADJUSTED, settings)], settings, horizon)
    elif str(data).startswith(yahoo.PREFIX):
        quotes = _from_bars(yahoo.yahoo_bars(str(data), settings), settings, horizon, Remarks())
    elif str(data).startswith(simulate.PREFIX) or is_saved_panel(user_path(data)):
        raise InputError(f"{data} has no clock times, so a log cannot be joined to it. Give the bars.")
    elif ai_trader.is_prices(user_path(data)):
        frame, calendar = ai_trader.read_prices(user_path(data))
        frame = frame.assign(
            day=frame.time.dt.normalize(), **dict.fromkeys(("raw", "high", "low"), frame.price), open=np.nan
        )
        note = f"Read {ai_trader.KIND}'s prices. Each label runs from one bar's open, where it trades, to the next."
        daily = bool((frame.day == frame.time).all())
        quotes = Quotes(
            frame=frame, exchange=Exchange(settings.calendar or calendar), daily=daily, at_decisions=True, notes=(note,)
        )
    else:
        quotes = _from_tables(read_tables(find_files(str(user_path(data))), WITH_ADJUSTED, settings), settings, horizon)
    if horizon and (quotes.daily or quotes.at_decisions):
        raise InputError("--horizon thins out minute bars, and does not apply to these prices. Leave it out.")
    return quotes


def _from_tables(tables: list[InputTable], settings: BarSettings, horizon: int | None) -> Quotes:
    """Prices from tables of bars: the adjusted closes if there are any, unless the user has named the column."""
    if "close" in tables[0].reading.matcher.chosen:
        tables = [
            replace(t, columns={name: one for name, one in t.columns.items() if name != ADJUSTED}) for t in tables
        ]
    remarks = Remarks()
    return _from_bars(read_prices(tables, settings, remarks), settings, horizon, remarks)


def _from_bars(bars: Bars, settings: BarSettings, horizon: int | None, remarks: Remarks) -> Quotes:
    quotes = _intraday(bars, horizon, remarks) if _is_intraday(bars) else _daily(bars, settings, remarks)
    frame = quotes.frame
    if np.any(quotes.adjusted):
        remarks.notes.append("Used the adjusted closes.")
        factor = np.log(frame.raw / frame.price)
        parts = (factor.diff().abs() > np.log(1.2)) & (frame.symbol == frame.symbol.shift())
        quotes = replace(quotes, splits=frame[parts])
    doubts = [*remarks.warnings, *lookalike_warnings(bars.symbols)]
    return replace(quotes, notes=tuple(dict.fromkeys(remarks.notes)), doubts=tuple(doubts))


def _is_intraday(bars: Bars) -> bool:
    """Whether any symbol has prices at two times of one day."""
    days, day_of_time = np.unique(bars.days, return_inverse=True)
    if len(days) == len(bars.times):
        return False
    symbols, times = bars.symbol_index[bars.close > 0].astype(np.int64), bars.time_index[bars.close > 0]
    return len(pd.unique(symbols * len(bars.times) + times)) > len(pd.unique(symbols * len(days) + day_of_time[times]))


def _daily(bars: Bars, settings: BarSettings, remarks: Remarks) -> Quotes:
    """Daily prices, cleaned and checked as a backtest's are."""
    rows, adjusted = with_usable_adjustments(daily_rows(bars, settings, remarks), remarks)
    if rows.empty:
        raise InputError(f"{bars.name} has no usable daily bar. {' '.join(remarks.warnings)}")
    exchange, on = bars.exchange, rows.date.to_numpy().astype("datetime64[D]")
    dates = {str(symbol): on[own] for symbol, own in rows.groupby("symbol", observed=True).indices.items()}
    days = trading_days(dates)
    if (schedule := TradingCalendar(exchange, days)).fits(days):
        check_sessions(schedule, days, remarks)
    check_spans(dates, days, remarks)
    remarks.notes.append(
        f"Read daily bars, taken to close at {clock_text(exchange.usual.close[0])} on {exchange.name}."
    )
    columns = {
        "symbol": pd.Series(bars.symbols, dtype="str").array.take(rows.symbol.cat.codes.to_numpy()),
        "time": exchange.closing_times(on),
        "day": on.astype("datetime64[us]"),
        "price": np.where(adjusted, rows[ADJUSTED], rows.close),
        "raw": rows.close.to_numpy(),
        **{name: _positive(rows[name].to_numpy()) for name in _RANGE},
    }
    doubt = None if settings.calendar else _why_not_sure(bars, np.unique(on))
    return Quotes(
        frame=pd.DataFrame(columns, copy=False), exchange=exchange, daily=True, adjusted=adjusted, doubt=doubt
    )


def _positive(prices: Floats) -> Floats:
    return np.where(prices > 0, prices, np.nan)


def _why_not_sure(bars: Bars, days: Array) -> str | None:
    """Why daily bars may be another exchange's, if they may. They show their own only by keeping its holidays."""
    weekdays = pd.bdate_range(days[0], days[-1]).to_numpy().astype("datetime64[D]")
    holidays = weekdays[np.isnan(bars.exchange.hours_on(weekdays)[0].open)]
    if len(traded := np.intersect1d(holidays, days)):
        return f"{bars.name} has a bar on {traded[0]}, when {bars.exchange.name} was shut"
    return None if len(holidays) else f"Nothing in {bars.name} shows its exchange"


def _intraday_rows(bars: Bars) -> pd.DataFrame:
    """Sorted rows with the prices of `Quotes.frame`, each bar's own timestamp, and whether it is `adjusted`."""
    adjusted = np.repeat([table.has(ADJUSTED) for table in bars.tables], [table.size for table in bars.tables])
    closes = np.where(adjusted, numbers_of(bars, ADJUSTED), bars.close) if adjusted.any() else bars.close
    frame = replace(bars, close=closes).tidy().rename(columns={"close": "price"})
    frame["raw"] = np.where(bars.close > 0, bars.close, closes)[frame.index]
    for name in _RANGE:
        frame[name] = _positive(numbers_of(bars, name)[frame.index])
    return frame.assign(adjusted=adjusted[frame.index])


def _intraday(bars: Bars, horizon: int | None, remarks: Remarks) -> Quotes:
    frame = _intraday_rows(bars)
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
    frame = frame.assign(time=wall_clock(bars.days, ends)[time], day=bars.days[time])[in_session[time]]
    frame = _thinned(frame, kept[bars.time_index[frame.index]])
    if frame.empty:
        raise InputError(f"No bar is usable. {misfit(bars, hours)}")
    remarks.notes += [*bars.notes, stamped.note]
    if outside := bars.count(~in_session):
        remarks.notes.append(f"Ignored {count(outside, 'bar')} outside regular hours.")
    remarks.warnings += hours_warnings(bars, hours, in_session)
    adjusted = frame.pop("adjusted").to_numpy()
    return Quotes(frame=frame, exchange=bars.exchange, daily=False, adjusted=adjusted, spans=spans)


def _thinned(frame: pd.DataFrame, kept: Bools) -> pd.DataFrame:
    """The last kept row of each symbol and time, with the open, high and low of all the rows that lead up to it."""
    kept = kept & ~frame.duplicated(["symbol", "time"], keep="last").to_numpy()
    if kept.all():
        return frame
    step = np.cumsum(np.roll(kept, 1) | (frame.symbol != frame.symbol.shift()).to_numpy())
    steps, wanted = frame.groupby(step), step[kept]
    ranges = {"open": steps.open.first(skipna=False), "high": steps.high.max(), "low": steps.low.min()}
    return frame[kept].assign(**{name: values.loc[wanted].to_numpy() for name, values in ranges.items()})
