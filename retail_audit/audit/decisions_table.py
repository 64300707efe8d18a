"""Reads and checks a table of `date, symbol, step, action, return`."""

from collections import Counter

import numpy as np
import pandas as pd

from retail_audit.core.arrays import BPS, Bools, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.text import count, one_line
from retail_audit.panels.table import Table
from retail_audit.scorers.decisions import Decisions

COLUMNS = ("date", "symbol", "step", "action", "return", "return_bps")
_LAYOUT = "A decisions table has the columns date, symbol, step, action, and return or return_bps."
_ACTIONS = {"long": 1.0, "true": 1.0, "flat": 0.0, "false": 0.0}
_MOST_STEPS = 86_400

# A typical return, times the root of the number of steps, is about 1% for a stock. Read as a fraction,
# a percentage makes that 100%; read as bps, a fraction makes it 0.01 bps.
_LARGEST_DAILY_MOVE = 0.25
_SMALLEST_DAILY_MOVE_BPS = 0.25


def read_decisions(table: Table) -> tuple[Decisions, Bools, dict[str, int], tuple[str, ...]]:
    """The decisions, which steps have a row, failures by reason, and warnings."""
    table.require([*COLUMNS[:4], "return_bps" if table.has("return_bps") else "return"], _LAYOUT)
    days, day_index = np.unique(table.dates("date"), return_inverse=True)
    symbol_index, symbols = pd.factorize(table.labels("symbol"), sort=True)
    keys, stock_day = np.unique(day_index * len(symbols) + symbol_index, return_inverse=True)
    step = _steps(table)
    steps = int(step.max())
    actions = _actions(table)
    returns_bps = _returns_bps(table, actions, steps)

    cells = stock_day * steps + step - 1
    first_rows = _first_rows(table, cells, actions, returns_bps)

    def laid_out(values: Floats) -> Floats:
        grid = np.full(len(keys) * steps, np.nan)
        grid[cells] = values
        return grid.reshape(len(keys), steps)

    day, symbol = np.divmod(keys, len(symbols))
    decisions = Decisions(days[day], symbols.to_numpy(dtype=object)[symbol], laid_out(actions), laid_out(returns_bps))
    failed = first_rows[np.isnan(actions[first_rows])]
    reasons = table.texts("failure").iloc[failed] if table.has("failure") else [""] * len(failed)
    failures = Counter(reason or "empty action" for reason in reasons)
    warnings = []
    if repeats := len(cells) - len(first_rows):
        warnings.append(f"Ignored {count(repeats, 'row')} repeating another exactly.")
    return (decisions, np.isfinite(laid_out(np.ones(len(cells)))), dict(failures.most_common()), tuple(warnings))


def _steps(table: Table) -> Ints:
    step = table.numbers("step")
    numbering = "Number each stock-day's decisions 1, 2, 3 and so on."
    table.refuse(~((step >= 1) & (step <= _MOST_STEPS) & (step == np.floor(step))), "step", f". {numbering}")
    # The largest step sets the length of every day, so a stray one would change every score.
    used = len(np.unique(step))
    if step.max() > 2 * used + 10:
        table.refuse(step == step.max(), "step", f", but the table has only {used} different steps. {numbering}")
    return step.astype(np.int64)


def _actions(table: Table) -> Floats:
    words = table.texts("action").str.lower()
    actions = np.where(words.isin(_ACTIONS), words.map(_ACTIONS).astype(float), table.loose_numbers("action"))
    known = np.isin(actions, (0, 1)) | words.isin(["", "nan"]).to_numpy()
    table.refuse(~known, "action", ". Write 1 for long or 0 for flat, or leave it empty for a failed decision.")
    return actions


def _returns_bps(table: Table, actions: Floats, steps: int) -> Floats:
    column = "return_bps" if table.has("return_bps") else "return"
    given = table.numbers(column)
    table.refuse(
        np.isnan(given) & ~np.isnan(actions), column, ", but the row has an action. Fill it in or remove the row."
    )
    moves = np.abs(given[np.abs(given) > 0])
    typical = float(np.median(moves)) if len(moves) else np.nan
    if column == "return" and typical * np.sqrt(steps) > _LARGEST_DAILY_MOVE:
        raise InputError(
            f"{table.name}: the return column looks like percent or bps, since its typical size, {typical:.3g}, "
            f"would be a {typical:.0%} move in one step. Write fractions (0.001 for 0.1%), or give bps in a "
            "column named return_bps."
        )
    if column == "return_bps" and typical * np.sqrt(steps) < _SMALLEST_DAILY_MOVE_BPS:
        raise InputError(
            f"{table.name}: the return_bps column looks like fractions, since its typical size is {typical:.3g}. "
            "Write bps (10 for 0.1%), or name the column return."
        )
    returns_bps = given if column == "return_bps" else given.clip(-BPS, BPS) * BPS
    table.refuse(returns_bps < -BPS, column, ", a loss of over 100%. Check that it is not in percent, or fix the row.")
    table.refuse(returns_bps > 10 * BPS, column, ", a gain of over 1,000% in one step. Fix or remove the row.")
    if column == "return_bps" and table.has("return"):
        apart = ~np.isclose(table.numbers("return"), given / BPS, rtol=1e-3, atol=1e-4, equal_nan=True)
        table.refuse(apart, "return", ", which disagrees with return_bps. Keep one of the two columns.")
    return returns_bps


def _first_rows(table: Table, cells: Ints, *columns: Floats) -> Ints:
    """The first row for each decision, refusing a later one that tells another story."""
    _, first_rows, which = np.unique(cells, return_index=True, return_inverse=True)
    twin = first_rows[which]
    for values in columns:
        clashes = np.flatnonzero(~np.isclose(values, values[twin], rtol=0, atol=0, equal_nan=True))
        if len(clashes):
            row = clashes[0]
            date, symbol, step = (one_line(table.texts(name).iloc[row]) for name in COLUMNS[:3])
            raise InputError(
                f"{table.place(row)}: {symbol} on {date} has step {step} twice, with another action or return "
                f"at {table.locate(twin[row])}. Remove one of these conflicting duplicates."
            )
    return first_rows
