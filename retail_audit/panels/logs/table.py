"""A table of positions, trades or buy/sell/hold words."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.settings.data import LogSettings
from retail_audit.core.text import count, one_line
from retail_audit.panels.bars.exchange import Exchange
from retail_audit.panels.logs.brokers import only_fills, timed
from retail_audit.panels.logs.log import FAILED, FLAT, HOLD, LONG, Log, log_times, records_of
from retail_audit.panels.logs.vocabulary import CALLS, SHORT, SIDES, looked_up
from retail_audit.tables.read import notes_on
from retail_audit.tables.table import InputTable, lookalike_warnings

_DUST = 1e-9  # What rounding leaves of a position that was sold in fractions, as a share of all that was traded.
_MEANINGS = {
    "positions": "each giving a symbol's position from then on",
    "holdings": "listing all that is held at each time, so a symbol that is left out has been sold",
    "trades": "each a quantity bought or sold, starting from nothing",
    "words": "each a call to buy, sell or hold, starting flat",
}


@dataclass(frozen=True, eq=False)
class _Rows:
    table: InputTable
    symbols: Array
    times: Array
    dated: Bools

    @property
    def keys(self) -> list[Array]:
        return [self.symbols, self.times]


def read_log(name: str, table: InputTable, exchange: Exchange, settings: LogSettings) -> Log:
    table = timed(only_fills(table), settings.kind)
    rows = _Rows(table, table.labels("symbol").to_numpy(), *log_times(table, exchange, settings.timezone))
    kind, warnings = settings.kind or _infer_kind(rows), lookalike_warnings(pd.unique(rows.symbols))
    if kind == "trades":
        calls, order = _from_trades(rows, warnings), np.arange(len(rows.times))
    else:
        calls = _from_words(table) if kind == "words" else _from_positions(table)
        order = _order_made(rows, calls, warnings)
    if shorts := int(np.sum(calls == SHORT)):
        warning = f"The position is short after {count(shorts, 'row')}, and counts as flat."
        if kind == "trades":
            warning += " Opening holdings, and new shares from a split, must be in the log as trades."
        warnings.append(warning)
    calls = np.where(calls == SHORT, FLAT, calls)
    memos = table.texts("memo").to_numpy() if table.has("memo") else np.full(len(calls), "")
    failures = np.where(np.isnan(calls), "empty action", "")
    columns: list[Array] = [*rows.keys, rows.dated, calls, memos, failures]
    records = records_of(*(column[order] for column in columns))
    notes = (f"Read {count(len(calls), 'row')} as {kind}, {_MEANINGS[kind]}.", *notes_on([table]))
    records = _with_sales(records) if kind == "holdings" else records
    return Log(name=name, kind=kind, records=records, notes=notes, warnings=tuple(warnings))


def _infer_kind(rows: _Rows) -> str:
    table = rows.table
    if table.has("position"):
        calls = _from_positions(table)
        traded = table.has("quantity") and (table.has("action") or (table.loose_numbers("quantity") < 0).any())
        if np.isin(calls, (FLAT, SHORT)).any() or traded or len(calls) == 1:
            return "positions"
        if not table.has("action") and (pd.Series(rows.times).value_counts() > 1).mean() > 0.5:
            return "holdings"
        raise InputError(
            f"No position in {table.name} is zero, so nothing would ever be sold. Pass --log-kind holdings if each "
            "time lists all that is held, --log-kind words to go by an action column, or else --log-kind positions."
        )
    if table.has("quantity"):
        if table.has("action"):
            sides, sizes = looked_up(table, "action", SIDES)[0], table.numbers("quantity")
            table.refuse(
                ((sides == 0) & (sizes > 0)) | ((sides < 0) & (sizes == 0)),
                "quantity",
                " beside this action, so it may be what is held, not what was traded. "
                "Pass --log-kind positions if it is held, or else --log-kind trades.",
            )
        if table.has("action") or (table.numbers("quantity") < 0).any():
            return "trades"
        raise _no_side(table)
    table.require(["action"], "A log needs a position, a quantity, or an action such as buy, sell or hold.")
    actions = table.loose_numbers("action")
    numbers = set(np.unique(actions[np.isfinite(actions)]).tolist())
    if not numbers <= {-1, 0, 1}:
        raise InputError(
            f"{table.name} has actions such as {min(numbers - {-1, 0, 1}):g}, whose meaning is not known. Pass "
            "--log-kind positions if all above zero are long, or write buy, sell or hold."
        )
    if numbers >= {-1, 0}:
        raise InputError(
            f"{table.name} has signals below, at and above zero, so 0 could mean flat or hold. "
            "Pass --log-kind positions if it is flat, or --log-kind words if it is hold."
        )
    return "positions" if numbers else "words"


def _no_side(table: InputTable) -> InputError:
    return InputError(
        f"{table.name} has quantities and no side, and none is negative, so they could be held or traded. Name its "
        "buy/sell column with --log-columns action=NAME, or if they are held, pass --log-kind positions or holdings."
    )


def _first_present(table: InputTable, *columns: str) -> str:
    if not any(map(table.has, columns)):
        table.require(columns[:1], "This --log-kind needs one.")
    return next(filter(table.has, columns))


def _from_positions(table: InputTable) -> Floats:
    column = _first_present(table, "position", "quantity", "action")
    words, blank = looked_up(table, column, CALLS)
    calls = np.where(np.isnan(words), np.sign(table.loose_numbers(column)), words)
    table.refuse(np.isnan(calls) & ~blank, column, ". Write a number, long or flat, or nothing for a failed decision.")
    if column != "action" and table.has("action"):  # Some give a short's size, and its side apart.
        calls = np.where((calls == LONG) & (looked_up(table, "action", CALLS)[0] == SHORT), SHORT, calls)
    return calls


def _from_words(table: InputTable) -> Floats:
    column = _first_present(table, "action")
    words, blank = looked_up(table, column, CALLS)
    numbers = table.loose_numbers(column)
    calls = np.select([numbers == 1, numbers == 0, numbers == -1], [LONG, HOLD, FLAT], words)
    table.refuse(np.isnan(calls) & ~blank, column, ". Write buy, sell or hold, or nothing for a failed decision.")
    return calls


def _from_trades(rows: _Rows, warnings: list[str]) -> Floats:
    """The sign of each symbol's position once all its trades up to each row's time are done."""
    table, column = rows.table, _first_present(rows.table, "quantity", "position")
    change, failed = table.numbers(column), np.zeros(len(rows.times), dtype=bool)
    if table.has("action"):
        sides, blank = looked_up(table, "action", SIDES)
        numbers = table.loose_numbers("action")
        sides = np.where(np.isin(numbers, (-1, 1)), numbers, sides)
        failed = blank & ~(np.abs(change) > 0)
        table.refuse(np.isnan(sides) & ~failed, "action", ", but a trade needs a side. Write buy, sell or hold.")
        table.refuse((sides > 0) & (change < 0), column, ", but the row is a purchase. Fix one or the other.")
        change = np.where(failed | (sides == 0), 0, sides * np.abs(change))
    elif not (change < 0).any() and not table.written_as.keys() >= {"entry_time", "exit_time"}:
        raise _no_side(table)
    table.refuse(np.isnan(change), column, ". Fill it in or remove the row.")
    trades = pd.DataFrame({"symbol": rows.symbols, "time": rows.times, "change": change, "size": np.abs(change)})
    if twins := int((trades.duplicated() & (change != 0)).sum()):
        warnings.append(f"{count(twins, 'trade')} repeat another exactly. Each was counted, as a further fill.")
    totals = trades.groupby(["symbol", "time"]).sum().groupby("symbol").cumsum()
    held = totals.change.where(totals.change.abs() > _DUST * totals["size"], 0)
    return np.where(failed, FAILED, np.sign(held.reindex(pd.MultiIndex.from_arrays(rows.keys)).to_numpy()))


def _order_made(rows: _Rows, calls: Floats, warnings: list[str]) -> Ints:
    """The rows, earliest first. Where one symbol has two calls at one time, the file's own order must say which."""
    order = np.arange(len(calls))
    frame = pd.DataFrame({"symbol": rows.symbols, "time": rows.times, "call": calls}).drop_duplicates()
    clashes = frame.index[frame.duplicated(["symbol", "time"])]
    steps = pd.Series(rows.times).groupby(rows.symbols).diff().dt.total_seconds()
    if len(clashes):
        warnings.append(
            f"{count(len(clashes), 'row')} disagree with another of the same symbol and time, and the later stands. "
            "If the file holds several agents, import each alone."
        )
    if not len(clashes) or not (steps < 0).any():
        return order
    if not (steps > 0).any():
        return order[::-1]
    raise InputError(
        f"{rows.table.place(clashes[0])}: {one_line(rows.symbols[clashes[0]])} has another row at this time that "
        "disagrees, and the file is not in time order, so neither is known to be the later. Remove one, or sort it."
    )


def _with_sales(records: pd.DataFrame) -> pd.DataFrame:
    """Add a flat record at the first time that each holding is no longer listed."""
    timestamps = records[["time", "dated"]].drop_duplicates("time").sort_values("time", ignore_index=True)
    later = timestamps.reindex(timestamps.time.searchsorted(records.time) + 1).reset_index(drop=True)
    sales = records.assign(time=later.time, dated=later.dated, action=FLAT, memo="", failure="")[later.time.notna()]
    listed = pd.MultiIndex.from_frame(sales[["symbol", "time"]]).isin(
        pd.MultiIndex.from_frame(records[["symbol", "time"]])
    )
    joined = pd.concat([records, sales[~listed].astype({"dated": bool})])
    return joined.sort_values(["symbol", "time"], kind="stable", ignore_index=True)
