"""Brokers' and backtesters' exports, cut down to one row for each fill."""

from dataclasses import replace

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Ints
from retail_audit.core.errors import InputError
from retail_audit.core.text import count
from retail_audit.panels.logs.words import CASH_EVENTS, FILLED, SIDES, looked_up
from retail_audit.panels.table import Table


def only_fills(table: Table) -> Table:
    """Without orders that were never filled, subtotals, or movements of cash."""
    kept = np.ones(len(table.frame), dtype=bool)
    if table.has("status") and table.has("quantity"):
        filled = looked_up(table, "status", FILLED)[0]
        table.refuse(np.isnan(filled), "status", ", which is not known to be a fill or not. Remove the row or column.")
        partly = "filled" in table.written_as["quantity"].lower() and table.loose_numbers("quantity") > 0
        kept &= (filled == 1) | partly
    if table.has("action"):
        kept &= ~table.texts("action").str.contains(CASH_EVENTS, case=False).to_numpy()
    if not kept.any():
        raise InputError(f"{table.name} holds no filled trade. Give a log that has some.")
    if not kept.all():
        table.notes.append(f"Left out {count(int(np.sum(~kept)), 'row')} of unfilled orders, subtotals or cash.")
    return _with_rows(table, np.flatnonzero(kept))


def both_legs(table: Table) -> Table:
    """Round trips, each with an entry and an exit time, as trades. One with no exit is still open."""
    if not table.has("exit_time"):
        return table
    if not any(map(table.has, ("timestamp", "date", "time"))):
        return replace(table, frame=table.frame.rename(columns={"exit_time": "timestamp"}))
    table.require(["timestamp"], "A round trip needs its entry time in one column.")
    sizes = table.numbers("quantity") if table.has("quantity") else np.ones(len(table.frame))
    if table.has("action"):
        sides = looked_up(table, "action", {**SIDES, "long": 1})[0]
        table.refuse(np.isnan(sides), "action", ", but a round trip needs a side. Write long or short.")
        sizes = sides * np.abs(sizes)
    else:
        table.notes.append("No column gives a side, so a round trip is long unless its quantity is negative.")
    closed = np.flatnonzero(table.texts("exit_time") != "")
    legs = _with_rows(table, np.concatenate([np.arange(len(sizes)), closed]))
    times = pd.concat([table.texts("timestamp"), table.texts("exit_time").iloc[closed]], ignore_index=True)
    frame = legs.frame.filter(["symbol", "memo"]).assign(timestamp=times, quantity=np.append(sizes, -sizes[closed]))
    table.notes.append(f"Read {count(len(sizes), 'round trip')}, each as an entry and an exit.")
    return replace(legs, frame=frame)


def _with_rows(table: Table, rows: Ints) -> Table:
    return replace(table, frame=table.frame.iloc[rows].reset_index(drop=True), place=lambda row: table.place(rows[row]))
