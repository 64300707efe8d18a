"""Builds a panel from whatever the user gives as data, laying bars on a grid of stock-days and minutes."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Floats, Ints, carry_forward
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.fields import changed_fields, given_record, spelled
from retail_audit.core.text import count, one_line
from retail_audit.panels.bars import yahoo
from retail_audit.panels.bars.bars import Bars
from retail_audit.panels.bars.exchange import Exchange
from retail_audit.panels.bars.infer_stamps import IntradayBars, hours_warnings, misfit, settle_stamps
from retail_audit.panels.bars.read import COLUMNS, read_bars
from retail_audit.panels.intraday import simulate
from retail_audit.panels.intraday.panel import Panel
from retail_audit.panels.intraday.storage import SavedPanel, is_saved_panel, save_panel
from retail_audit.tables.read import find_files, from_frame, read_tables
from retail_audit.tables.table import lookalike_warnings

_JUMP = 1.45  # A 3-for-2 split or more, from one bar to the next.
Data: TypeAlias = FilePath | pd.DataFrame | Panel
PREFIXES = (simulate.PREFIX, yahoo.PREFIX)  # Data that is not a path.


def build_panel(data: Data, out: FilePath | None = None, *, bars: BarSettings | None = None) -> Panel:
    """Turn bars into anonymised stock-days. `print(panel)` says what was kept and dropped.

    Args:
        data: A file, folder or glob of bars, a data frame of them, a saved panel, `yahoo:...` or `sim:...`.
        out: Where to save the panel. Only an earlier panel is overwritten.
        bars: How to read the bars.

    Example:
        >>> len(build_panel("sim:dates=5,stocks=4"))
        20
    """
    path = None if out is None else user_path(out)
    if path and path.exists() and not is_saved_panel(path):
        raise InputError(f"{path} exists and is not a panel. Choose another --out.")
    if path and path.name == "sample.parquet" and path.with_name("manifest.json").exists():
        raise InputError(f"{path} is part of a run. Choose another --out.")
    panel = _open(data, given_record("bars", bars, BarSettings))
    if path:
        save_panel(panel, path)
    return panel


def describe_data(data: Data) -> str:
    """How a run's manifest names its data."""
    if isinstance(data, Panel | pd.DataFrame):
        return "data in memory"
    name = os.fspath(data)
    return name if name.startswith(PREFIXES) else Path(name).name or name


def load_bars(data: FilePath | pd.DataFrame, settings: BarSettings) -> Bars:
    """Bars of any length, from a file, folder, glob, data frame or `yahoo:`. Saved panels are passed over."""
    if isinstance(data, pd.DataFrame):
        return read_bars([from_frame(data, COLUMNS, settings)], settings)
    if str(data).startswith(yahoo.PREFIX):
        return yahoo.yahoo_bars(str(data), settings)
    return _bars_in(find_files(str(user_path(data))), settings)


def _bars_in(files: list[Path], settings: BarSettings) -> Bars:
    if not (bar_files := [file for file in files if not is_saved_panel(file)]):
        raise InputError(f"{files[0]} is a saved panel, which keeps no times or price levels. Give the bars.")
    return read_bars(read_tables(bar_files, COLUMNS, settings), settings)


def _open(data: Data, settings: BarSettings) -> Panel:
    exchange = Exchange(settings.calendar, settings.timezone)
    if isinstance(data, Panel):
        dates, prices = data.dates.astype("datetime64[D]", copy=False), data.prices.astype(float, copy=False)
        panel = replace(data, dates=dates, prices=prices)
    elif isinstance(data, pd.DataFrame) or str(data).startswith(yahoo.PREFIX):
        return panel_from_bars(load_bars(data, settings), settings.min_coverage)
    elif str(data).startswith(simulate.PREFIX):
        panel = simulate.simulate(simulate.parse_market(str(data), exchange.usual_minutes()))
    else:
        files = find_files(str(user_path(data)))
        if not all(map(is_saved_panel, files)):
            return panel_from_bars(_bars_in(files, settings), settings.min_coverage)
        if len(files) > 1:
            raise InputError(f"{data} holds {len(files)} saved panels and no bars. Give one of them.")
        panel = SavedPanel.open(files[0]).load()
    refuse_bar_settings(settings, "calendar")
    return panel


def refuse_bar_settings(settings: BarSettings, allowed: str) -> None:
    """Refuse all settings but one, for data that is not bars."""
    if unused := [name for name in changed_fields(settings) if name != allowed]:
        raise InputError(f"--{spelled(unused[0])} applies only to bars. Leave it out, or give the bars.")


def panel_from_bars(bars: Bars, min_coverage: float) -> Panel:
    """Build stock-days in which price m is the close of the bar that ends m bars after the open."""
    stamped = settle_stamps(bars)
    bars, bar_minutes, session_minutes = stamped.bars, stamped.minutes, stamped.session_minutes
    width = session_minutes // bar_minutes
    if width < 3:
        raise InputError(f"{bars.name} has {bar_minutes}-minute bars, under three to a session. Use finer bars.")
    grid = _Grid(stamped, width, min_coverage)
    if not grid.size:
        reasons = "; ".join(f"{number:,}: {reason}" for reason, number in grid.dropped.items())
        advice = f"Give bars of full days, on which {bars.exchange.name} trades for {session_minutes} minutes."
        if grid.fullest is not None:
            advice = (
                f"The fullest has {grid.fullest / width:.0%} of its bars. {misfit(bars, grid.hours)} "
                "For sparse bars, lower --min-coverage."
            )
        raise InputError(f"No stock-day is usable ({reasons}). {advice}")

    ignored = {
        "outside regular hours": bars.count(~grid.in_session),
        f"off the {bar_minutes}-minute grid": bars.count(grid.in_session & ~grid.on_grid),
        "with an empty, zero or negative close": grid.unpriced,
        "repeating another exactly": grid.repeats,
    }
    notes = [*bars.notes, stamped.note]
    notes += [f"Ignored {count(number, 'bar')} {why}." for why, number in ignored.items() if number]
    if grid.gaps:
        notes.append(f"Filled {count(grid.gaps, 'missing bar')} with the price before.")
    notes.append("Coverage is judged on the whole day, so a day that halts for long is left out from its start.")
    day, symbol = np.divmod(np.concatenate(grid.keys), len(bars.symbols))
    dates, symbols = stamped.days[day], bars.symbols[symbol]
    doubts = hours_warnings(bars, grid.hours, grid.in_session) + lookalike_warnings(bars.symbols)
    return Panel(
        dates=dates,
        symbols=symbols,
        prices=grid.prices[: grid.size],
        bar_minutes=bar_minutes,
        session_minutes=session_minutes,
        dropped=grid.dropped,
        notes=tuple(notes),
        warnings=(*doubts, *_jumps(np.concatenate(grid.leaps), dates, symbols)),
    )


class _Grid:
    """Fills the panel a block of days at a time, so that only the stock-days that are kept take up memory.

    Attributes:
        hours, in_session, on_grid: For each of the bars' times.
        size: How many stock-days were kept. They are the first rows of `prices`.
        keys, leaps: For each block, their days and symbols as one number, and their largest moves.
        fullest: The most bars that any stock-day of a full session has.
    """

    def __init__(self, stamped: IntradayBars, width: int, min_coverage: float) -> None:
        bars = stamped.bars
        self._stamped, self._width, self._min_coverage = stamped, width, min_coverage
        self._clocks_change = bars.exchange.clocks_change(stamped.days, stamped.day_hours)
        self.hours = stamped.day_hours.take(stamped.day_of_time)
        slot = self.hours.trading_minutes(stamped.ends) / stamped.minutes
        self.in_session = slot <= width
        self.on_grid = self.in_session & (slot == np.floor(slot))
        self._column = np.where(self.on_grid, slot - 1, 0).astype(np.int64)
        # Rows that are never written are never given memory.
        most = min(len(stamped.days) * len(bars.symbols), len(bars.close) // max(int(min_coverage * width), 1))
        self.prices = np.empty((most, width))
        self.size = self.unpriced = self.repeats = self.gaps = 0
        self.fullest: int | None = None
        self.dropped: dict[str, int] = {}
        self.keys: list[Ints] = []
        self.leaps: list[Floats] = []
        self._clashes: list[tuple[int, int, int]] = []
        for rows in bars.blocks():
            self._keep(*self._fill(rows))
        if self._clashes:
            raise bars.conflict(*min(self._clashes)[1:])
        self.dropped = {reason: number for reason, number in self.dropped.items() if number}

    def _fill(self, rows: Ints) -> tuple[Ints, Floats]:
        """The rows' stock-days, and each close in its cell. Two prices for one cell are noted."""
        bars = self._stamped.bars
        time, close = bars.time_index[rows].astype(np.int64), bars.close[rows]
        day, on_grid = self._stamped.day_of_time[time], self.on_grid[time]
        stock_day, keys = pd.factorize(day * len(bars.symbols) + bars.symbol_index[rows], sort=True)
        self.unpriced += int(np.sum(on_grid & ~(close > 0)))
        used = on_grid & (close > 0) & ~self._clocks_change[day]
        rows, cells, close = rows[used], (stock_day * self._width + self._column[time])[used], close[used]
        grid = np.full(len(keys) * self._width, np.nan)
        grid[cells] = close
        self.repeats += len(rows) - int(np.isfinite(grid).sum())
        if (differs := grid[cells] != close).any():
            clash = differs.argmax()
            rivals = rows[cells == cells[clash]]
            self._clashes.append((rows[clash], rivals[0], rivals[bars.close[rivals] != bars.close[rivals[0]]][0]))
        return keys, grid.reshape(len(keys), self._width)

    def _keep(self, keys: Ints, grid: Floats) -> None:
        """Add the stock-days with no fault to the panel, and count the others under their first."""
        stamped, coverage = self._stamped, self._min_coverage
        day, present = keys // len(stamped.bars.symbols), np.isfinite(grid).sum(axis=1)
        length = stamped.day_hours.length[day]
        faults = {
            f"{stamped.bars.exchange.name} was shut that day": np.isnan(length),
            "the clocks changed during the session": self._clocks_change[day],
            "short session": length < stamped.session_minutes,
            "longer session than usual": length > stamped.session_minutes,
            "no price in the first bar": np.isnan(grid[:, 0]),
            f"under {coverage * 100:g}% of bars priced": present < coverage * self._width - 1e-9,
        }
        kept = np.ones(len(keys), dtype=bool)
        for reason, faulty in faults.items():
            self.dropped[reason] = self.dropped.get(reason, 0) + int(np.sum(kept & faulty))
            kept &= ~faulty
        if (full := length == stamped.session_minutes).any():
            self.fullest = max(self.fullest or 0, int(present[full].max()))
        self.gaps += int(np.sum(self._width - present[kept]))
        prices = carry_forward(grid[kept])
        self.keys.append(keys[kept])
        self.leaps.append(np.abs(np.diff(np.log(prices), axis=1)).max(axis=1))
        self.prices[self.size : self.size + len(prices)] = prices / prices[:, :1] * 100
        self.size += len(prices)


def _jumps(leaps: Floats, dates: Array, symbols: Array) -> list[str]:
    """A warning if a price leaps within a day, as a bad print or a half-applied split makes it."""
    if not (number := int(np.sum(leaps > np.log(_JUMP)))):
        return []
    worst = leaps.argmax()
    return [
        f"On {count(number, 'stock-day')} the price leaps between two bars: by a factor of {np.exp(leaps[worst]):.3g} "
        f"for {one_line(symbols[worst])} on {dates[worst]}. Check for a bad print or a split."
    ]
