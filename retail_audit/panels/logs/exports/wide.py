"""A log with one column for each symbol, as FinRL writes its actions, made into one row for each time and symbol."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Floats
from retail_audit.core.errors import InputError
from retail_audit.core.settings.data import LogKind, LogSettings
from retail_audit.core.text import count
from retail_audit.panels.logs.exports.other_columns import moved, others
from retail_audit.panels.logs.vocabulary import CALLS, looked_up, with_columns, with_rows
from retail_audit.tables.column_names import TIME
from retail_audit.tables.table import InputTable

_NARROW = ("symbol", "position", "quantity", "filled", "action", "entry_time", "exit_time")
_NO_SYMBOLS = (
    "open",
    "high",
    "low",
    "close",
    "volume",
    "price",
    "cash",
    "nav",
    "time",
    "total",
    "index",
    "step",
    "reward",
)


def stacked(table: InputTable, settings: LogSettings) -> tuple[InputTable, LogSettings]:
    """The table with a row for each symbol, and settings that say what those are. Any other table is left alone."""
    if any(map(table.has, _NARROW)) or not any(map(table.has, TIME)):
        return table, settings
    clock = next(filter(table.has, ("date", "time", "timestamp")))
    tickers = [one for one, name in table.written_as.items() if one != clock and re.fullmatch("[A-Z]{1,4}", name)]
    named = [one for one in dict.fromkeys(others(table) + tickers) if table.written_as[one].lower() not in _NO_SYMBOLS]
    in_words = [one for one in named if not np.isnan(looked_up(table, one, CALLS)[0]).all()]
    in_numbers = [one for one in named if np.isfinite(table.loose_numbers(one)).any()]
    columns = in_words if len(in_words) > len(in_numbers) else in_numbers
    symbols = [table.written_as[one] for one in columns]
    if len(columns) < 2 and not "".join(symbols).isupper():
        return table, settings
    if columns is in_words:
        kind, cells = settings.kind or "words", np.column_stack([table.texts(one) for one in columns])
    else:
        renamed = moved(table, dict(zip(columns, symbols, strict=True)))  # So that a refusal names the symbol.
        cells = np.column_stack([renamed.numbers(symbol) for symbol in symbols])
        cells = np.where(np.isnan(cells).all(axis=1, keepdims=True), np.nan, np.nan_to_num(cells))
        kind = settings.kind or _kind_of(table.name, np.nan_to_num(cells), settings)
    table.notes.append(f"Took {count(len(symbols), 'symbol')} from the header.")
    column = {"trades": "quantity", "words": "action"}.get(kind, "position")
    times = moved(table, dict.fromkeys([*columns, *table.columns.keys() - {*TIME, "agent", *others(table)}]))
    rows = with_rows(times, np.repeat(np.arange(table.size), len(symbols)))
    labels = pd.Series(symbols, dtype="str").take(np.tile(np.arange(len(symbols)), table.size)).array
    rows = with_columns(rows, symbol=labels, **{column: cells.ravel()})
    return replace(rows, written_as={**rows.written_as, column: "each symbol's column"}), replace(settings, kind=kind)


def _kind_of(name: str, cells: Floats, settings: LogSettings) -> LogKind:
    if settings.units == "weight" or (
        cells.min() >= 0 and (np.isin(cells, (0, 1)).all() or cells.sum(axis=1).max() < 1.05)
    ):
        return "positions"
    never_short = min(cells.cumsum(axis=0).min(), 0) == 0 or cells[::-1].cumsum(axis=0).min() >= 0
    if cells.min() < -1 and (cells % 1 == 0).all() and never_short:
        return "trades"
    raise InputError(
        f"{name} has a column for each symbol, whose numbers could be traded or held. Pass --log-kind trades if they "
        "are shares bought and sold, or --log-kind positions if they are what is held."
    )
