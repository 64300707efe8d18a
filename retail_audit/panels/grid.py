"""Lays bars on an exchange's minute grid, and accounts for everything left out."""

import numpy as np

from retail_audit.core.arrays import Array, Bools, Floats, Ints, carry_forward
from retail_audit.core.errors import InputError
from retail_audit.core.text import count, one_line
from retail_audit.panels.bars import Bars
from retail_audit.panels.panel import Panel
from retail_audit.panels.stamps import hours_warnings, misfit, settle_stamps
from retail_audit.panels.table import lookalike_warnings

_JUMP = 1.45  # A 3-for-2 split or more, from one bar to the next.


def panel_from_bars(bars: Bars, min_coverage: float) -> Panel:
    """Build stock-days in which price m is the close of the bar that ends m bars after the open."""
    stamped = settle_stamps(bars)
    bars, bar_minutes, session_minutes = stamped.bars, stamped.minutes, stamped.session_minutes
    exchange, days, day_of_bar, day_hours = bars.exchange, stamped.days, stamped.day_of_bar, stamped.day_hours
    keys, stock_day = np.unique(day_of_bar * len(bars.symbols) + bars.symbol_index, return_inverse=True)
    day, symbol = np.divmod(keys, len(bars.symbols))
    hours, clocks_change = day_hours.take(day_of_bar), exchange.clocks_change(days, day_hours)
    width = session_minutes // bar_minutes
    if width < 3:
        raise InputError(f"{bars.name} has {bar_minutes}-minute bars, under three to a session. Use finer bars.")

    slot = hours.trading_minutes(stamped.ends) / bar_minutes
    in_session = slot <= width
    on_grid = in_session & (slot == np.floor(slot))
    priced = on_grid & (bars.close > 0)
    rows = np.flatnonzero(priced & ~clocks_change[day_of_bar])
    grid = _fill(bars, rows, stock_day[rows] * width + slot[rows].astype(np.int64) - 1, (len(keys), width))
    present = np.isfinite(grid)

    length = day_hours.length[day]
    kept, dropped = _sift(
        {
            f"{exchange.name} was shut that day": np.isnan(length),
            "the clocks changed during the session": clocks_change[day],
            "short session": length < session_minutes,
            "longer session than usual": length > session_minutes,
            "no price in the first bar": ~present[:, 0],
            f"under {min_coverage * 100:g}% of bars priced": (present.sum(axis=1) < min_coverage * width - 1e-9),
        }
    )
    if not kept.any():
        reasons = "; ".join(f"{number:,}: {reason}" for reason, number in dropped.items())
        advice = f"Give bars of full days, on which {exchange.name} trades for {session_minutes} minutes."
        if (length == session_minutes).any():
            fullest = present[length == session_minutes].mean(axis=1).max()
            advice = (
                f"The fullest has {fullest:.0%} of its bars. {misfit(bars, hours)} "
                "For sparse bars, lower --min-coverage."
            )
        raise InputError(f"No stock-day is usable ({reasons}). {advice}")

    ignored = {
        "outside regular hours": np.sum(~in_session),
        f"off the {bar_minutes}-minute grid": np.sum(in_session & ~on_grid),
        "with an empty, zero or negative close": np.sum(on_grid & ~priced),
        "repeating another exactly": len(rows) - present.sum(),
    }
    notes = [*bars.notes, stamped.note]
    notes += [f"Ignored {count(int(number), 'bar')} {why}." for why, number in ignored.items() if number]
    if gaps := int(np.sum(~present[kept])):
        notes.append(f"Filled {count(gaps, 'missing bar')} with the price before.")
    notes.append("Coverage is judged on the whole day, so a day that halts for long is left out from its start.")
    prices, dates, symbols = carry_forward(grid[kept]), days[day[kept]], bars.symbols[symbol[kept]]
    doubts = hours_warnings(bars, hours, in_session) + lookalike_warnings(bars.symbols) + _jumps(prices, dates, symbols)
    return Panel(
        dates=dates,
        symbols=symbols,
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
        raise bars.conflict(first, second)
    return grid.reshape(shape)


def _jumps(prices: Floats, dates: Array, symbols: Array) -> list[str]:
    """A warning if a price leaps within a day, as a bad print or a half-applied split makes it."""
    leaps = np.abs(np.diff(np.log(prices), axis=1)).max(axis=1)
    if not (number := int(np.sum(leaps > np.log(_JUMP)))):
        return []
    worst = leaps.argmax()
    return [
        f"On {count(number, 'stock-day')} the price leaps between two bars: by a factor of {np.exp(leaps[worst]):.3g} "
        f"for {one_line(symbols[worst])} on {dates[worst]}. Check for a bad print or a split."
    ]


def _sift(faults: dict[str, Bools]) -> tuple[Bools, dict[str, int]]:
    """The stock-days with no fault, and the others counted under their first."""
    kept = np.ones_like(next(iter(faults.values())))
    dropped = {}
    for reason, faulty in faults.items():
        if number := int(np.sum(kept & faulty)):
            dropped[reason] = number
        kept &= ~faulty
    return kept, dropped
