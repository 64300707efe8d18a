"""Turns tables of bars into one unadjusted row for each symbol and date. Intraday bars are gathered into days."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Bools, Floats, divide
from retail_audit.core.errors import InputError
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.text import count, one_line
from retail_audit.panels.bars.bars import Bars
from retail_audit.panels.bars.infer_stamps import hours_warnings, misfit, settle_stamps
from retail_audit.panels.bars.read import ADJUSTED, VAST, read_bars
from retail_audit.panels.daily.crsp import crsp_bars, is_crsp
from retail_audit.panels.daily.inputs import Remarks, named, tally
from retail_audit.panels.daily.trading_days import TradingCalendar
from retail_audit.tables.batches import Column
from retail_audit.tables.column_names import name_key
from retail_audit.tables.file_names import is_lean
from retail_audit.tables.read import notes_on
from retail_audit.tables.table import InputTable

_EDGE_MINUTES = 30  # A session's bars should reach this near to its open and its close.
PRICES = ["open", "high", "low", "close"]
_VALUES = [*PRICES, ADJUSTED, "volume"]
_MOST_DAYS_APART = 4
_MOST_WEEKEND_BARS = 0.1  # More than this share is no stray, but another calendar.
_LEAN_UNITS = 10_000
_FLAGS = ("", "0", "1", "0.0", "1.0", "true", "false", "yes", "no", "y", "n")


def read_prices(tables: Sequence[InputTable], settings: BarSettings, remarks: Remarks) -> Bars:
    """Bars from tables that were read with `WITH_ADJUSTED`. Each close is the raw one, if there is one."""
    if crsp := [table for table in tables if is_crsp(table)]:
        converted = iter(crsp_bars(crsp, remarks))
        tables = [next(converted) if is_crsp(table) else table for table in tables]
    return read_bars([_with_close(table, remarks) for table in tables], settings)


def has_raw_close(table: InputTable) -> bool:
    return table.has("close") and "close" not in _named_as_adjusted(table)


def daily_rows(bars: Bars, settings: BarSettings, remarks: Remarks) -> pd.DataFrame:
    """Sorted rows of `symbol`, `date`, PRICES, `adj_close` and `volume`. A close is positive; the rest may be NaN."""
    rows = pd.DataFrame({name: numbers_of(bars, name) for name in _VALUES}, copy=False)
    rows["symbol"] = pd.Categorical.from_codes(bars.symbol_index, bars.symbols)
    rows["time"] = bars.time_index
    rows["date"] = bars.days.astype("datetime64[s]")[bars.time_index]
    remarks.notes += [*bars.notes, *notes_on(bars.tables)]
    if all(is_lean(name) for table in bars.tables for name, _ in table.files) and (bars.close % 1 == 0).all():
        rows[PRICES] /= _LEAN_UNITS
        remarks.notes.append(f"Divided prices by {_LEAN_UNITS:,}, as Lean writes them in hundredths of a cent.")
    rows = _priced(rows.take(np.lexsort((bars.time_index, bars.symbol_index))), bars.name, remarks)
    rows = _without_repeats(rows, "time", bars, remarks)
    intraday = _is_intraday(rows)
    parts = [_gathered_sessions(rows[intraday], bars, remarks)] if intraday.any() else []
    if not intraday.all():
        daily = _without_repeats(_without(rows, intraday), "date", bars, remarks)
        parts.append(_on_sessions(_without_weekly(daily, bars.name, remarks), bars, settings, remarks))
    rows = parts[0] if len(parts) == 1 else pd.concat(parts).sort_values(["symbol", "date"])
    if lost := set(bars.symbols) - set(rows.symbol.unique()):
        remarks.warnings.append(f"Left out {named(lost)}, with no usable daily bar in {bars.name}.")
    return rows


def _named_as_adjusted(table: InputTable) -> set[str]:
    """The columns whose names say that they are adjusted."""
    written = {name: name_key(table.written_as[name]) for name in table.written_as}
    return {name for name, key in written.items() if "adj" in key and "unadj" not in key}


def _with_close(table: InputTable, remarks: Remarks) -> InputTable:
    """The table with a close, and its other prices on that basis. With no raw close, only adjusted ones are kept."""
    if table.has("close") and name_key(table.written_as.get(ADJUSTED, "")) == "adjusted" and _is_flag(table, ADJUSTED):
        table = _without_columns(table, [ADJUSTED])
    adjusted = _named_as_adjusted(table)
    source = "close" if table.has("close") else ADJUSTED
    if not table.has(source):
        return table
    if has_raw_close(table):
        return _on_raw_basis(table, [name for name in PRICES if name in adjusted and table.has(name)], remarks)
    if raw := [name for name in PRICES if table.has(name) and name not in adjusted]:
        remarks.notes.append(f"Ignored the {', '.join(raw)} in {table.name}, with no raw close to adjust by.")
    kept = {name: column for name, column in table.columns.items() if name not in raw}
    table.numbers(source)  # Refuses a bad cell under its own column's name.
    return replace(table, columns={**kept, "close": table.column(source), ADJUSTED: table.column(source)})


def _is_flag(table: InputTable, column: str) -> bool:
    return bool(table.distinct([column])[0].texts(column).str.lower().isin(_FLAGS).all())


def _without_columns(table: InputTable, names: Sequence[str]) -> InputTable:
    return replace(table, columns={name: one for name, one in table.columns.items() if name not in names})


def _on_raw_basis(table: InputTable, adjusted: Sequence[str], remarks: Remarks) -> InputTable:
    """Undo the adjustment of opens, highs and lows that stand beside a raw close."""
    if not adjusted:
        return table
    if not table.has(ADJUSTED):
        remarks.notes.append(f"Ignored the adjusted {', '.join(adjusted)} in {table.name}, with no adjusted close.")
        return _without_columns(table, adjusted)
    factor = divide(table.numbers("close"), table.numbers(ADJUSTED))
    raw = {name: Column.of(pd.Series(table.numbers(name) * factor)) for name in adjusted}
    return replace(table, columns={**table.columns, **raw})


def numbers_of(bars: Bars, name: str) -> Floats:
    """A column for every row of the files, with NaN where they lack it."""
    if name == "close":
        return bars.close
    values = np.concatenate([_column(table, name) for table in bars.tables])
    return np.where(values < VAST, values, np.nan)


def _column(table: InputTable, name: str) -> Floats:
    if not table.has(name):
        return np.full(table.size, np.nan)
    return table.loose_numbers(name, sure=True) if name == "volume" else table.numbers(name)  # It is often "N/A".


def _without(rows: pd.DataFrame, marked: Bools) -> pd.DataFrame:
    return rows[~marked] if marked.any() else rows


def _as_before(rows: pd.DataFrame, columns: Sequence[str]) -> Bools:
    """Whether each row has the symbol of the one above it, and its values in these columns."""
    same = np.diff(rows.symbol.cat.codes.to_numpy(), prepend=-1) == 0
    for values in (rows[column].to_numpy() for column in columns):
        same[1:] &= (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
    return np.asarray(same)


def _priced(rows: pd.DataFrame, name: str, remarks: Remarks) -> pd.DataFrame:
    unpriced = ~(rows.close.to_numpy() > 0)
    if unpriced.all():
        raise InputError(f"{name} has no price above zero. Check the close column.")
    if len(empty := rows[rows.close.isna()]):
        remarks.notes.append(f"Dropped {tally(empty, 'row')} with no close.")
    if len(wrong := rows[rows.close <= 0]):
        remarks.warnings.append(f"Dropped {tally(wrong)} with a close of zero or less.")
    return _without(rows, unpriced)


def _without_repeats(rows: pd.DataFrame, when: str, bars: Bars, remarks: Remarks) -> pd.DataFrame:
    again = _as_before(rows, [when])
    if not again.any():
        return rows
    if len(clashes := np.flatnonzero(again & ~_as_before(rows, _VALUES))):
        pair = rows.iloc[clashes[0] - 1 : clashes[0] + 1]
        column = next(name for name in ("close", *_VALUES) if pair[name].nunique(dropna=False) > 1)
        unnamed = all("symbol" not in table.written_as for table in bars.tables)
        raise InputError(
            f"{bars.place(pair.index[1])}: the {column} of {one_line(pair.symbol.iloc[0])} on "
            f"{pair.date.iloc[0].date()} is {pair[column].iloc[1]}, but {bars.place(pair.index[0])} says "
            f"{pair[column].iloc[0]}. Remove one of these conflicting duplicates."
            + (" If a file holds several symbols, name their column with --columns symbol=NAME." if unnamed else "")
        )
    remarks.notes.append(f"Dropped {tally(rows[again], 'repeated row')}.")
    return rows[~again]


def _is_intraday(rows: pd.DataFrame) -> Bools:
    """Whether each row's symbol has several bars on most of its days."""
    codes, again = rows.symbol.cat.codes.to_numpy(), _as_before(rows, ["date"])
    second_of_day = again & ~np.roll(again, 1)
    return np.asarray((2 * np.bincount(codes, second_of_day) > np.bincount(codes, ~again))[codes])


def _gathered_sessions(rows: pd.DataFrame, bars: Bars, remarks: Remarks) -> pd.DataFrame:
    """Gather the bars of each session's regular hours into one."""
    stamped = settle_stamps(bars)
    hours, ends = stamped.day_hours.take(stamped.day_of_time), stamped.ends_within_session()
    elapsed, time = hours.trading_minutes(ends), rows.time.to_numpy()
    regular = np.isfinite(elapsed)
    rows = rows.assign(
        date=stamped.bars.days.astype("datetime64[s]")[time],
        since_open=(elapsed - stamped.minutes)[time],
        to_close=(hours.length - elapsed)[time],
        **{name: rows[name].where(rows[name] > 0, rows.close) for name in ("high", "low")},
    )[regular[time]]
    if rows.empty:
        raise InputError(f"No bar is usable. {misfit(stamped.bars, hours)}")
    groups = rows.groupby(["symbol", "date"], observed=True)
    days = groups.agg({"high": "max", "low": "min", "since_open": "min", "to_close": "min"})
    days[["close", ADJUSTED]] = groups[["close", ADJUSTED]].last(skipna=False)
    days["open"] = groups.open.first(skipna=False)
    days["volume"] = groups.volume.sum(min_count=1)
    days = days.reset_index()
    remarks.notes += [
        stamped.note,
        f"Gathered {count(len(rows), 'intraday bar')} into {count(len(days), 'daily bar')}.",
    ]
    if outside := int(np.sum(~regular[time])):
        remarks.notes.append(f"Ignored {count(outside, 'bar')} outside regular hours.")
    remarks.warnings += hours_warnings(stamped.bars, hours, regular)
    if len(partial := days[np.maximum(days.since_open, days.to_close) > _EDGE_MINUTES]):
        remarks.warnings.append(
            f"The bars of {tally(partial, 'session')} miss the first or last {_EDGE_MINUTES} minutes, "
            "so the open or close is not the exchange's."
        )
    return days


def _on_sessions(rows: pd.DataFrame, bars: Bars, settings: BarSettings, remarks: Remarks) -> pd.DataFrame:
    """Drop the bars of days with no trading. An order filled on a copy of Friday's bar would get Friday's open."""
    time, exchange = rows.time.to_numpy(), bars.exchange
    shut, weekend = TradingCalendar(exchange, bars.days).is_shut(bars.days)[time], ~np.is_busday(bars.days)[time]
    if not (shut | weekend).any():
        return rows
    flat = (rows.high == rows.low).to_numpy() & ~(rows.volume > 0).to_numpy() & _as_before(rows, ["close"])
    padding = (shut | (weekend & (not exchange.never_shuts))) & (_as_before(rows, PRICES) | flat)
    if padding.any():
        remarks.notes.append(f"Dropped {tally(rows[padding])} that only carry a price over a weekend or holiday.")
    # An exchange that is only assumed may be the wrong one, so its holidays drop nothing else.
    stray = shut & ~padding & (weekend | bool(settings.calendar))
    if stray.mean() > _MOST_WEEKEND_BARS:
        raise InputError(
            f"{bars.name} has {tally(rows[stray])} on days when {exchange.name} was shut. "
            "Check the dates, or pass its --calendar, such as XSHG or 24/7."
        )
    if stray.any():
        remarks.warnings.append(
            f"Dropped {tally(rows[stray])} on days when {exchange.name} was shut. If they are real, pass their "
            "--calendar."
        )
    return _without(rows, padding | stray)


def _without_weekly(rows: pd.DataFrame, name: str, remarks: Remarks) -> pd.DataFrame:
    codes, follows = rows.symbol.cat.codes.to_numpy(), _as_before(rows, [])
    days = rows.date.to_numpy().astype("datetime64[D]").astype(np.int64)
    far = follows & (np.diff(days, prepend=0) > _MOST_DAYS_APART)
    gaps = np.bincount(codes, follows)
    weekly = 2 * np.bincount(codes, far) > gaps
    if weekly.any() and weekly[gaps > 0].all():
        raise InputError(f"{name} has weekly or monthly bars, whose dates may come before their closes. Give daily.")
    if weekly.any():
        symbols = named(rows.symbol[weekly[codes]].unique())
        remarks.warnings.append(f"The bars of {symbols} are weekly or monthly, and were not read. Give daily.")
    return _without(rows, weekly[codes])
