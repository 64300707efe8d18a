"""Reads the spells that symbols spent in an index."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array
from retail_audit.core.text import count
from retail_audit.panels.daily.inputs import Remarks, Source, named, spelled_as, tables_in
from retail_audit.tables.column_names import SYMBOL, Vocabulary
from retail_audit.tables.parse_numbers import BLANKS
from retail_audit.tables.read import notes_on
from retail_audit.tables.table import InputTable

_COLUMNS: Vocabulary = {
    "symbol": (*SYMBOL["symbol"], "con code", "constituent", "member", "permno"),
    "start": (
        *("start date", "date added", "added", "added date", "add date", "from", "from date", "date from"),
        *("valid from", "in date", "date in", "entry date", "joined", "begin", "begin date", "mbrstartdt", "纳入日期"),
    ),
    "end": (
        *("end date", "date removed", "removed", "removed date", "removal date", "to", "to date", "date to"),
        *("valid to", "out date", "date out", "exit date", "left", "until", "thru", "ending", "mbrenddt", "剔除日期"),
    ),
}
_CURRENT = (*BLANKS, "nat", "none", "n/a", "-", "current", "present", "9999-12-31", "99991231", "12/31/9999")


def read_members(source: Source, priced: Collection[str], remarks: Remarks) -> pd.DataFrame:
    """Read spells as `symbol`, `start` and `end`, the first day out. Symbols are spelled as in `priced`."""
    tables = tables_in(source, _COLUMNS)
    spells = pd.concat([_spells(table, remarks) for table in tables], ignore_index=True)
    spells["symbol"] = spelled_as(spells.symbol, priced)
    remarks.notes += [f"Members: {note}" for note in notes_on(tables)]
    if repeats := int(spells.duplicated().sum()):
        remarks.notes.append(f"Dropped {count(repeats, 'repeated spell')} of membership.")
    symbols = set(spells.symbol)
    if found := len(symbols.intersection(priced)):
        remarks.notes.append(f"Of {count(len(symbols), 'past or present member')}, {found:,} have bars.")
    else:
        remarks.warnings.append(
            f"No member ({named(symbols)}) has bars ({named(priced)}). Spell the symbols alike in both."
        )
    return spells.drop_duplicates().sort_values(["symbol", "start"], ignore_index=True)


def _spells(table: InputTable, remarks: Remarks) -> pd.DataFrame:
    table.require(["symbol", "start"], "Members need a symbol, a start date and an end date, which may be empty.")
    starts = table.dates("start")
    ends = np.full_like(starts, "NaT")
    if table.has("end"):
        ends = table.sparse_times("end", _CURRENT).written.astype("datetime64[D]")
        table.refuse(ends < starts, "end", ", which is before its start. Fix the row.")
    if np.isnat(ends).all():
        remarks.warnings.append(f"No member in {table.name} ever leaves, so the list may hold only survivors.")
    return spells_frame(table.labels("symbol").tolist(), starts, ends)


def spells_frame(symbols: list[str], starts: Array, ends: Array) -> pd.DataFrame:
    dates = {"start": starts.astype("datetime64[s]"), "end": ends.astype("datetime64[s]")}
    return pd.DataFrame({"symbol": pd.Series(symbols, dtype="str"), **dates})
