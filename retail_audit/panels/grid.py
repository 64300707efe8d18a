"""Lays bars on an exchange's minute grid, and accounts for everything left out."""

from collections.abc import Sequence

import numpy as np

from retail_audit.core.arrays import Bools, Floats, Ints, carry_forward
from retail_audit.core.bar_settings import BarSettings
from retail_audit.core.errors import InputError
from retail_audit.core.text import count, one_line
from retail_audit.panels.bars import Bars, read_bars
from retail_audit.panels.panel import Panel
from retail_audit.panels.sessions import Exchange
from retail_audit.panels.stamps import hours_warnings, infer_bar_minutes, infer_stamps, misfit
from retail_audit.panels.table import Table, lookalike_warnings


def panel_from_bars(tables: Sequence[Table], settings: BarSettings) -> Panel:
    """Build stock-days in which price m is the close of the bar that ends m bars after the open."""
    exchange = Exchange(settings.calendar)
    bars = read_bars(tables, exchange.zone, settings.timezone)
    days, day_of_bar = np.unique(bars.days, return_inverse=True)
    keys, stock_day = np.unique(day_of_bar * len(bars.symbols) + bars.symbol_index, return_inverse=True)
    day, symbol = np.divmod(keys, len(bars.symbols))
    bar_minutes = infer_bar_minutes(bars, stock_day)

    day_hours, session_minutes = exchange.hours_on(days)
    if np.isnan(day_hours.open).all():
        raise InputError(f"{exchange.name} was shut on every date in {bars.name}. Check the dates and --calendar.")
    hours = day_hours.take(day_of_bar)
    stamps, evidence = (
        (settings.stamps, "as given") if settings.stamps else infer_stamps(bars, hours, bar_minutes, exchange.name)
    )
    width = session_minutes // bar_minutes
    if width < 3:
        raise InputError(f"{bars.name} has {bar_minutes}-minute bars, under three to a session. Use finer bars.")

    slot = hours.trading_minutes(bars.seconds / 60 + (bar_minutes if stamps == "start" else 0)) / bar_minutes
    in_session = slot <= width
    on_grid = in_session & (slot == np.floor(slot))
    priced = on_grid & (bars.close > 0)
    rows = np.flatnonzero(priced)
    grid = _fill(bars, rows, stock_day[rows] * width + slot[rows].astype(np.int64) - 1, (len(keys), width))
    present = np.isfinite(grid)

    length = day_hours.length[day]
    kept, dropped = _sift(
        {
            f"{exchange.name} was shut that day": np.isnan(length),
            "short session": length < session_minutes,
            "longer session than usual": length > session_minutes,
            "no price in the first bar": ~present[:, 0],
            f"under {settings.min_coverage * 100:g}% of bars priced": (
                present.sum(axis=1) < settings.min_coverage * width - 1e-9
            ),
        }
    )
    if not kept.any():
        reasons = "; ".join(f"{number:,}: {reason}" for reason, number in dropped.items())
        raise InputError(
            f"No stock-day is usable ({reasons}). {misfit(bars, hours, exchange.name)} "
            "For sparse bars, lower --min-coverage."
        )

    ignored = {
        "outside regular hours": np.sum(~in_session),
        f"off the {bar_minutes}-minute grid": np.sum(in_session & ~on_grid),
        "with an empty, zero or negative close": np.sum(on_grid & ~priced),
        "repeating another exactly": len(rows) - present.sum(),
    }
    notes = [f"Read {bar_minutes}-minute bars on {exchange.name}, stamped by their {stamps} ({evidence})."]
    notes += [f"Ignored {count(int(number), 'bar')} {why}." for why, number in ignored.items() if number]
    if gaps := int(np.sum(~present[kept])):
        notes.append(f"Filled {count(gaps, 'missing bar')} with the price before.")
    notes.append("Coverage is judged on the whole day, so a day that halts for long is left out from its start.")
    doubts = hours_warnings(bars, hours, in_session, exchange.name) + lookalike_warnings(bars.symbols)
    prices = carry_forward(grid[kept])
    return Panel(
        dates=days[day[kept]],
        symbols=bars.symbols[symbol[kept]],
        prices=prices / prices[:, :1] * 100,
        bar_minutes=bar_minutes,
        session_minutes=session_minutes,
        dropped=dropped,
        notes=tuple(notes),
        warnings=tuple(doubts),
    )


def _fill(bars: Bars, rows: Ints, cells: Ints, shape: tuple[int, int]) -> Floats:
    """Put each row's close in its cell of the grid, refusing two prices for one cell."""
    grid = np.full(shape[0] * shape[1], np.nan)
    close = bars.close[rows]
    grid[cells] = close
    clashes = np.flatnonzero(grid[cells] != close)
    if len(clashes):
        rivals = rows[cells == cells[clashes[0]]]
        first, second = rivals[0], rivals[bars.close[rivals] != bars.close[rivals[0]]][0]
        moment = bars.days[first] + np.timedelta64(int(bars.seconds[first] // 60), "m")
        raise InputError(
            f"{bars.place(second)}: {one_line(bars.symbols[bars.symbol_index[first]])} at {moment} closes at "
            f"{bars.close[second]}, but {bars.place(first)} says {bars.close[first]}. "
            "Remove one of these conflicting duplicates."
        )
    return grid.reshape(shape)


def _sift(faults: dict[str, Bools]) -> tuple[Bools, dict[str, int]]:
    """The stock-days with no fault, and the others counted under their first."""
    kept = np.ones_like(next(iter(faults.values())))
    dropped = {}
    for reason, faulty in faults.items():
        if number := int(np.sum(kept & faulty)):
            dropped[reason] = number
        kept &= ~faulty
    return kept, dropped
