"""A table of positions, trades or buy/sell/hold words."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.settings.data import LogSettings
from retail_audit.core.text import count, one_line
from retail_audit.panels.bars.exchange import Exchange
from retail_audit.panels.bars.infer_timezone import names_utc
from retail_audit.panels.logs.brokers import only_fills, timed
from retail_audit.panels.logs.exports.account import with_account
from retail_audit.panels.logs.exports.layouts import Findings, ToolLayout
from retail_audit.panels.logs.exports.money import is_money, money_of, quantities, stated
from retail_audit.panels.logs.exports.other_columns import flags
from retail_audit.panels.logs.exports.read import open_table
from retail_audit.panels.logs.log import FAILED, FLAT, HOLD, LONG, Activity, Log, log_times, records_of
from retail_audit.panels.logs.sizes import Unit, is_remainder, position_unit
from retail_audit.panels.logs.vocabulary import CALLS, SHORT, SIDES, looked_up, with_rows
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

    def frame(self, **columns: Array | str) -> pd.DataFrame:
        times = self.times.astype("datetime64[us]")
        return pd.DataFrame({"symbol": self.symbols, "time": times, "dated": self.dated, **columns})

    def records(self, calls: Floats, order: Ints) -> pd.DataFrame:
        """`Log.records`, but with each call's own size and sign as its action."""
        frame = self.frame(action=calls, memo=self.table.texts("memo").array if self.table.has("memo") else "")
        frame = frame.assign(failure=pd.Series("", frame.index).mask(np.isnan(calls), "empty action"))
        return frame.iloc[order].sort_values(["symbol", "time"], kind="stable", ignore_index=True)


def read_log(name: str, source: Path | pd.DataFrame, exchange: Exchange, settings: LogSettings) -> Log:
    whole, settings, found = open_table(source, settings)
    whole, paid_in = only_fills(whole, found)
    kept = whole.column("kept").whole().to_numpy()
    table = timed(with_rows(whole, np.flatnonzero(kept)), settings.kind, found)
    zone = settings.timezone or found.tool.timezone
    rows = _Rows(table, table.labels("symbol").array, *log_times(table, exchange, zone))
    kind, warnings = settings.kind or _infer_kind(rows), lookalike_warnings(pd.unique(rows.symbols))
    activity: Activity | None
    if kind == "trades":
        records, activity, order = _read_trades(rows, settings, found, warnings)
    else:
        records, activity, order = _read_calls(rows, kind, settings, found, warnings)
    if shorts := int(np.sum(records.action < 0)):
        warning = f"The position is short after {count(shorts, 'row')}. In the long/flat figures only, that is flat."
        if kind == "trades" and not table.has("trip"):
            warning += " Opening holdings, and new shares from a split, must be in the log as trades."
            if symbol := _oversold(table, records, found.tool):
                found.doubts.append(
                    f"The log sells more {one_line(symbol)} than it bought, "
                    "and not as a short, but the account takes it for one. If it was none, export its "
                    "whole history, or add what it held at first as purchases."
                )
        warnings.append(warning)
    if activity:
        flows = _flows(whole, kept, paid_in, exchange, zone)
        activity = with_account(replace(activity, flows=flows), table, order, found)
    else:
        warnings += found.doubts
    notes = (f"Read {count(table.size, 'row')} as {kind}, {_MEANINGS[kind]}.", *notes_on([table]))
    records = records.assign(action=np.sign(records.action).clip(lower=FLAT) + 0.0)
    return Log(name=name, kind=kind, records=records, activity=activity, notes=notes, warnings=tuple(warnings))


def _oversold(table: InputTable, records: pd.DataFrame, tool: ToolLayout) -> str | None:
    """A symbol whose sales seem to be of shares that the log never shows arriving, in a log that names no short.

    A short that is bought back is a short, except at a broker that would have named it.
    """
    if tool.name and not tool.long_only:  # It writes a short as a sale.
        return None
    if table.has("action") and (looked_up(table, "action", CALLS)[0] == SHORT).any():
        return None
    held = records.groupby("symbol").action
    seems = held.min() if tool.long_only else held.last() if table.has("action") else held.max()
    return next(iter(seems.index[seems < 0]), None)


def _flows(
    whole: InputTable, kept: Bools, paid_in: Floats, exchange: Exchange, zone: str | None
) -> pd.DataFrame | None:
    """Deposits and withdrawals. Their times are read along with the trades', which may settle how they are written."""
    if not (moved := np.abs(paid_in) > 0).any():
        return None
    currencies = whole.texts("currency")[kept | moved] if whole.has("currency") else pd.Series(dtype="str")
    if currencies[currencies != ""].nunique() > 1 or (abs(stated(whole, "exchange_rate")[kept] - 1) > 0).any():
        whole.notes.append("Left out the deposits and withdrawals, which are in another currency than the prices.")
        return None
    zone = zone or ("UTC" if names_utc(whole) else str(exchange.zone or ""))
    try:
        times, dated = log_times(
            replace(with_rows(whole, rows := np.flatnonzero(kept | moved)), notes=[]), exchange, zone
        )
    except InputError:  # They may have only a date, where trades have a time and a zone.
        times, dated = log_times(replace(with_rows(whole, rows := np.flatnonzero(moved)), notes=[]), exchange, zone)
    flows = pd.DataFrame({"time": times.astype("datetime64[us]"), "dated": dated, "amount": paid_in[rows]})
    return flows[moved[rows]].sort_values("time", kind="stable", ignore_index=True)


def _read_trades(
    rows: _Rows, settings: LogSettings, found: Findings, warnings: list[str]
) -> tuple[pd.DataFrame, Activity, Ints]:
    """The records of a log of trades, its fills, and the row that each fill came from."""
    table = rows.table
    fills = _fills(rows, _first_present(table, "quantity", "position"), settings, found)
    repeats = fills.drop(columns="trip", errors="ignore").duplicated() & (fills.amount.abs() > 0)
    if twins := int((repeats.groupby(fills.trip).all() if "trip" in fills else repeats).sum()):
        warnings.append(f"{count(twins, 'trade')} repeat another exactly. Each was counted, as a further fill.")
    order = _order_filled(rows, fills)
    sized = "quantity" in table.written_as or not table.has("trip")

    changes = fills.amount if sized else np.sign(fills.amount)  # With no sizes, a long and a short cancel out.
    by_time = fills.assign(amount=changes, size=changes.abs()).groupby(["symbol", "time"])
    totals = by_time[["amount", "size"]].sum().groupby("symbol").cumsum().reset_index()
    held = totals.amount.where(totals.amount.abs() > _DUST * totals["size"], 0)
    held = held.mask(_remainders(table, held, totals.symbol), 0)
    calls = np.where(fills.amount.isna(), FAILED, held.to_numpy()[by_time.ngroup()])
    activity = Activity(unit="fills", rows=fills.iloc[order].reset_index(drop=True), sized=sized)
    return rows.records(calls, np.arange(table.size)), activity, order


def _remainders(table: InputTable, held: pd.Series, symbols: pd.Series) -> Bools:
    if table.has("trip"):
        return np.zeros(len(held), dtype=bool)
    crumbs = is_remainder(held, symbols)
    if crumbs.any():
        table.notes.append("Where a sale leaves under 0.5% of a holding, the long/flat figures count that as flat.")
    return crumbs


def _fills(rows: _Rows, column: str, settings: LogSettings, found: Findings) -> pd.DataFrame:
    table, change = rows.table, _from_trades(rows.table, column)
    if settings.units == "weight":
        raise InputError("--log-units weight is for positions, and these are trades. Pass --log-kind positions too.")
    if settings.units == "value" or (not settings.units and is_money(table, column)):
        table.require(["price"], f'"{one_line(table.written_as[column])}" holds sums of money, so trades need prices.')
        price = stated(table, "price")
        table.refuse((np.abs(change) > 0) & ~(price > 0), "price", ", but a sum of money needs one. Fill it in.")
        change = np.where(np.abs(change) > 0, change / np.where(price > 0, price, 1), change)
        table.notes.append(f'Took "{one_line(table.written_as[column])}" as the sum of money that each trade is worth.')
    free = table.column("free").whole().to_numpy() if table.has("free") else np.zeros(table.size, dtype=bool)
    fills = rows.frame(**vars(money_of(table, change, free, found)))
    return fills.assign(trip=table.column("trip").whole()) if table.has("trip") else fills


def _order_filled(rows: _Rows, fills: pd.DataFrame) -> Ints:
    """The fills, earliest first. Those at one time keep the file's order, or its reverse if the newest are on top."""
    if "trip" in fills:
        entries = fills.groupby("trip")[["time", "dated"]].transform("first")
        slack = pd.to_timedelta(np.where(entries.dated, 24, 1), unit="h")  # An hour repeats when the clocks go back.
        advice = ", which is before this round trip's entry. Check the columns of entry and exit times."
        rows.table.refuse((fills.time < entries.time - slack).to_numpy(), "timestamp", advice)
        return np.lexsort((entries.time, np.maximum(fills.time, entries.time)))
    steps = np.diff(rows.times).astype(np.int64)
    order = np.arange(len(fills))[:: -1 if np.sum(steps < 0) > np.sum(steps > 0) else 1]
    return order[np.argsort(rows.times[order], kind="stable")]


def _read_calls(
    rows: _Rows, kind: str, settings: LogSettings, found: Findings, warnings: list[str]
) -> tuple[pd.DataFrame, Activity | None, Ints]:
    """The records of a log of positions or words, its sizes and shorts if it has any, and its rows in time order."""
    table = rows.table
    calls = _from_words(table) if kind == "words" else _from_positions(table)
    order = _order_made(rows, calls if kind == "words" else np.sign(calls), warnings)
    if kind == "words":
        made = rows.records(calls, order)
        records = records_of(*(made[name].to_numpy() for name in made))
    else:
        records = _with_sales(rows.records(calls, order)) if kind == "holdings" else rows.records(calls, order)
    order = order[np.argsort(rows.times[order], kind="stable")]
    held = records.rename(columns={"action": "amount"}).sort_values("time", kind="stable", ignore_index=True)
    held = held[["symbol", "time", "dated", "amount"]]
    unit: Unit = "sign"
    scale = 1.0
    if kind != "words":
        column = _first_present(table, "position", "quantity", "action")
        unit, scale = position_unit(table, column, held, settings.units)
        mixed = np.abs(looked_up(table, column, CALLS)[0]) == 1
        if unit != "sign" and mixed.any():
            found.doubts.append(f"{table.place(int(mixed.argmax()))} gives a position as a word, which was taken as 1.")
    elif settings.units:
        raise InputError(f"--log-units does not apply to {table.name}, which has words and no sizes. Leave it out.")
    if kind == "positions" and unit != "sign" and not settings.kind and _may_be_holdings(records):
        found.doubts.append(
            "No position is ever zero, and a symbol that is no longer listed was taken to be still held. Pass "
            "--log-kind holdings if it was sold, or else --log-kind positions."
        )
    if unit == "quantity":
        records = records.assign(action=records.action.mask(_remainders(table, records.action, records.symbol), FLAT))
    if unit in ("sign", "quantity") and kind == "positions" and table.has("position") and table.has("quantity"):
        if fills := _fills_behind(rows, records, unit, settings, found):
            return records, *fills
        if unit == "sign":
            found.doubts.append(
                f'The sizes in "{one_line(table.written_as["quantity"])}" were not used. If they are what is held, '
                "pass --log-columns position=NAME."
            )
    if unit == "sign" and not (held.amount < 0).any():
        return records, None, order
    return records, Activity(unit=unit, rows=held.assign(amount=held.amount / scale)), order


def _may_be_holdings(records: pd.DataFrame) -> bool:
    lists_several = (records.time.value_counts() > 1).mean() > 0.5
    return bool(lists_several and (records.action != 0).all() and len(_with_sales(records)) > len(records))


def _fills_behind(
    rows: _Rows, records: pd.DataFrame, unit: Unit, settings: LogSettings, found: Findings
) -> tuple[Activity, Ints] | None:
    """The fills of a log that gives each trade beside the position after it, if they add up to those positions."""
    trial, notes = replace(found, doubts=[]), list[str]()
    try:
        held, activity, order = _read_trades(replace(rows, table=replace(rows.table, notes=notes)), settings, trial, [])
    except InputError:
        return None
    ours, theirs = (one.drop_duplicates(["symbol", "time"], keep="last").action.to_numpy() for one in (held, records))
    if not np.allclose(np.sign(ours) if unit == "sign" else ours, theirs, rtol=1e-4, equal_nan=True):
        return None
    found.doubts += trial.doubts
    rows.table.notes.extend([*notes, "Its trades add up to its positions, so the account is rebuilt from the trades."])
    return activity, order


def _infer_kind(rows: _Rows) -> str:
    table = rows.table
    if table.has("trip"):
        return "trades"
    if table.has("position"):
        calls = np.sign(_from_positions(table))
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
            sides, sizes = looked_up(table, "action", SIDES)[0], quantities(table, "quantity")
            table.refuse(
                ((sides == 0) & (sizes > 0)) | ((sides < 0) & (sizes == 0)),
                "quantity",
                " beside this action, so it may be what is held, not what was traded. "
                "Pass --log-kind positions if it is held, or else --log-kind trades.",
            )
        if table.has("action") or (quantities(table, "quantity") < 0).any():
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
    calls = np.where(np.isnan(words), table.loose_numbers(column), words)
    table.refuse(
        ~np.isfinite(calls) & ~blank, column, ". Write a number, long or flat, or nothing for a failed decision."
    )
    if column != "action" and table.has("action"):  # Some give a short's size, and its side apart.
        calls = np.where(looked_up(table, "action", CALLS)[0] == SHORT, -np.abs(calls), calls)
    return np.where(flags(table, "is_short") == 1, -np.abs(calls), calls) if table.has("is_short") else calls


def _from_words(table: InputTable) -> Floats:
    column = _first_present(table, "action")
    words, blank = looked_up(table, column, CALLS)
    numbers = table.loose_numbers(column)
    calls = np.select([numbers == 1, numbers == 0, numbers == -1], [LONG, HOLD, FLAT], words)
    table.refuse(np.isnan(calls) & ~blank, column, ". Write buy, sell or hold, or nothing for a failed decision.")
    if table.has("is_short"):  # A sale opens a short, and a purchase covers it.
        shorts = flags(table, "is_short") == 1
        sides = looked_up(table, column, SIDES)[0]
        calls = np.select([shorts & (sides < 0), shorts & (sides > 0)], [SHORT, FLAT], calls)
    return calls


def _from_trades(table: InputTable, column: str) -> Floats:
    """Each row's signed quantity, or NaN for a failed decision."""
    change, failed = quantities(table, column), np.zeros(table.size, dtype=bool)
    if table.has("action"):
        sides, blank = looked_up(table, "action", SIDES)
        numbers = table.loose_numbers("action")
        sides = np.where(np.isin(numbers, (-1, 1)), numbers, sides)
        failed = blank & ~(np.abs(change) > 0)
        table.refuse(np.isnan(sides) & ~failed, "action", ", but a trade needs a side. Write buy, sell or hold.")
        table.refuse((sides > 0) & (change < 0), column, ", but the row is a purchase. Fix one or the other.")
        change = np.where(failed | (sides == 0), 0, sides * np.abs(change))
    elif not (change < 0).any() and not table.has("trip"):
        raise _no_side(table)
    table.refuse(np.isnan(change), column, ". Fill it in or remove the row.")
    return np.where(failed, FAILED, change)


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
    if (steps < 0).any() and not (steps > 0).any():
        return order[::-1]
    if not len(clashes) or not (steps < 0).any():
        return order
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
