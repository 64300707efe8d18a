"""Brokers' and backtesters' exports, cut down to one row for each fill."""

from dataclasses import replace

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Bools, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.text import count
from retail_audit.panels.logs.vocabulary import CASH_EVENTS, FILLED, SIDES, TRADING_WORDS, looked_up
from retail_audit.tables.table import InputTable

_ENTRIES = {**SIDES, "long": 1}


def only_fills(table: InputTable) -> InputTable:
    """Drop orders that were never filled, subtotals, and movements of cash."""
    kept = np.ones(table.size, dtype=bool)
    if table.has("data_discriminator"):
        kept &= table.texts("data_discriminator").str.lower().isin(["order", "trade"]).to_numpy()
    if table.has("status"):
        filled, blank = looked_up(table, "status", FILLED)
        partly: Bools | bool = False
        if table.has("quantity"):
            advice = ", which is not known to be a fill or not. Remove the row or column."
            table.refuse(np.isnan(filled) & ~blank, "status", advice)
            if "filled" in table.written_as["quantity"].lower():
                partly = table.loose_numbers("quantity") > 0
        kept &= (filled != 0) | partly
    if table.has("action") and table.has("quantity"):
        words = table.texts("action").str.lower()
        kept &= ~(words.str.contains(CASH_EVENTS) & ~words.str.contains(TRADING_WORDS)).to_numpy()
    if not kept.any():
        raise InputError(f"{table.name} holds no filled trade. Give a log that has some.")
    if not kept.all():
        table.notes.append(f"Left out {count(int(np.sum(~kept)), 'row')} of unfilled orders, subtotals or cash.")
    return _with_rows(table, np.flatnonzero(kept))


def timed(table: InputTable, kind: str | None) -> InputTable:
    """The table with a time for each row. Rows with an entry and an exit time, and no other, are round trips."""
    has_entry, has_exit = table.has("entry_time"), table.has("exit_time")
    if any(map(table.has, ("timestamp", "date", "time"))):
        if has_entry and has_exit and kind is None:
            raise InputError(
                f"{table.name} has entry and exit times, and another time too. If each row is one record at that "
                "time, pass its --log-kind. If it is a round trip, give whole times for both ends, and no other."
            )
        return table
    if has_entry and has_exit:
        levels = table.has("position") and not np.isin(looked_up(table, "position", _ENTRIES)[0], (1, -1)).all()
        return _timed_by(table, "exit_time") if levels or kind not in (None, "trades") else _both_legs(table)
    if has_exit and "exit" in table.written_as["exit_time"].lower():
        raise InputError(
            f"{table.name} has exit times and no entry times. Name those with --log-columns entry_time=NAME."
        )
    return _timed_by(table, "entry_time" if has_entry else "exit_time") if has_entry or has_exit else table


def _timed_by(table: InputTable, column: str) -> InputTable:
    table.notes.append(f'Took each row\'s time from "{table.written_as[column]}".')
    return replace(table, columns={**table.columns, "timestamp": table.column(column)})


def _both_legs(table: InputTable) -> InputTable:
    """Each round trip as two trades, or as one if it has no exit yet."""
    sizes = table.numbers("quantity") if table.has("quantity") else np.ones(table.size)
    if side := next(filter(table.has, ("position", "action")), None):
        sides = looked_up(table, side, _ENTRIES)[0]
        advice = ", but a round trip needs a side. Write long or short, or if it is none, pass the --log-kind."
        table.refuse(~np.isin(sides, (1, -1)), side, advice)
        sizes = sides * np.abs(sizes)
    else:
        table.notes.append("No column gives a side, so a round trip is long unless its quantity is negative.")
    closed = np.flatnonzero(table.texts("exit_time") != "")
    legs = _with_rows(table, np.concatenate([np.arange(len(sizes)), closed]))
    times = pd.concat([table.texts("entry_time"), table.texts("exit_time").iloc[closed]], ignore_index=True)
    frame = legs.frame.filter(["symbol", "memo"]).assign(timestamp=times, quantity=np.append(sizes, -sizes[closed]))
    table.notes.append(f"Read {count(len(sizes), 'round trip')}, each as an entry and an exit.")
    return legs.with_frame(frame)


def _with_rows(table: InputTable, rows: Ints) -> InputTable:
    return replace(
        table.with_frame(table.frame.iloc[rows].reset_index(drop=True)), place=lambda row: table.place(rows[row])
    )
