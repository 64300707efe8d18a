"""Brokers' and backtesters' exports, cut down to one row for each fill."""

from dataclasses import replace

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Bools, Floats
from retail_audit.core.errors import InputError
from retail_audit.core.text import count, one_line
from retail_audit.panels.logs import vocabulary as words
from retail_audit.panels.logs.exports.layouts import Findings
from retail_audit.panels.logs.exports.money import CURRENCIES, fee_columns, quantities, stated
from retail_audit.panels.logs.exports.other_columns import flags
from retail_audit.panels.logs.vocabulary import is_blank, looked_up, mentioning, with_columns, with_rows
from retail_audit.tables.column_names import TIME
from retail_audit.tables.table import InputTable

_SHARED_BY_LEGS = ("symbol", "memo", "currency", "fee_currency", "multiplier", "asset_class", "exchange_rate")


def only_fills(table: InputTable, found: Findings) -> tuple[InputTable, Floats]:
    """Mark what is no fill: orders that were never filled, subtotals, and movements of cash.

    Returns:
        The table with a `kept` column, and with a `free` one if any shares came or went without payment; and the
        money that each row pays in, which is NaN unless it is a deposit or a withdrawal.
    """
    table, kept = _filled(_effective_dates(table), found)
    if table.has("data_discriminator"):  # A statement can list each order, and its executions again below it.
        levels = table.texts("data_discriminator").str.lower()
        kept &= levels.isin(
            ("event", "order") if (levels == "order").any() else ("event", "trade", "execution")
        ).to_numpy()
    unplaced = is_blank(table, "symbol") | _all_blank(table, *TIME, "entry_time", "exit_time")
    kept &= ~(unplaced & _all_blank(table, "action", "quantity", "position"))
    if table.has("asset_class") and not (exchanges := mentioning(table, "asset_class", "^(?:forex|cash)$"))[kept].all():
        kept &= ~exchanges
    flows = np.full(table.size, np.nan)
    if table.has("action") and table.has("quantity"):
        table, kept, flows = _without_cash(table, kept, found)
    if not kept.any():
        raise InputError(f"{table.name} holds no filled trade. Give a log that has some.")
    if not kept.all():
        table.notes.append(f"Left out {count(int(np.sum(~kept)), 'row')} of unfilled orders, subtotals or cash.")
    return with_columns(table, kept=kept), flows


def _all_blank(table: InputTable, *columns: str) -> Bools:
    """Which rows have nothing in any of these columns. None does, if the table has none of them."""
    present = [is_blank(table, column) for column in columns if table.has(column)]
    return np.asarray(np.all(present, axis=0)) if present else np.zeros(table.size, dtype=bool)


def _effective_dates(table: InputTable) -> InputTable:
    """The table with "03/15/2024 as of 03/13/2024" as the second date, on which the trade was made."""
    if table.has("date") and mentioning(table, "date", " as of ").any():
        return with_columns(table, date=table.texts("date").str.replace(r"(?i)^.* as of ", "", regex=True))
    return table


def _filled(table: InputTable, found: Findings) -> tuple[InputTable, Bools]:
    """The table with the quantity that each order filled, and which orders filled any."""
    kept, known = np.ones(table.size, dtype=bool), np.zeros(table.size, dtype=bool)
    if table.has("filled"):
        filled = quantities(table, "filled")
        known, kept = ~np.isnan(filled), _last_reports(table, np.abs(filled))
        ordered = quantities(table, "quantity")
        table = with_columns(table, quantity=np.where(known, np.where(ordered < 0, -np.abs(filled), filled), ordered))
        table = replace(table, written_as={**table.written_as, "quantity": table.written_as["filled"]})
        if table.has("action") and not table.has("position"):
            kept &= ~((filled == 0) & (np.abs(looked_up(table, "action", words.SIDES)[0]) == 1))
    if not table.has("status"):
        return table, kept
    states, blank = looked_up(table, "status", words.FILLED)
    if table.has("entry_time") and table.has("exit_time"):
        blank |= ~np.isnan(looked_up(table, "status", words.STILL_OPEN)[0])
    if table.has("quantity"):
        advice = ", which is not known to be a fill or not. Remove the row or column."
        table.refuse(np.isnan(states) & ~blank & ~known, "status", advice)
        known &= np.abs(table.loose_numbers("quantity")) > 0
        if parts := int(np.sum((looked_up(table, "status", words.PART_FILLS)[0] == 1) & ~known)):
            found.doubts.append(
                f"The log has {count(parts, 'order')} filled in part, and their whole quantity was counted. Name the "
                "column of quantities filled with --log-columns filled=NAME."
            )
    return table, kept & ((states != 0) | known)


def _last_reports(table: InputTable, filled: Floats) -> Bools:
    """Which rows to count. An order may be reported several times, each with the total that has filled so far."""
    if not (table.has("order_id") and table.has("quantity")):
        return np.ones(table.size, dtype=bool)
    orders = (table.texts("order_id") + "\n" + table.texts("symbol")).mask(is_blank(table, "order_id"))
    sizes = pd.DataFrame({"filled": np.nan_to_num(filled), "ordered": np.abs(quantities(table, "quantity"))})
    groups = sizes.groupby(orders)
    running = groups.filled.transform("sum") > groups.ordered.transform("max") * (1 + 1e-9)
    if not running.any():
        return np.ones(table.size, dtype=bool)
    return np.array(orders.isna() | sizes.index.isin(groups.filled.idxmax()))


def _without_cash(table: InputTable, kept: Bools, found: Findings) -> tuple[InputTable, Bools, Floats]:
    other = kept & np.isnan(looked_up(table, "action", words.SIDES)[0])
    other &= ~mentioning(table, "action", words.TRADING_WORDS)
    if not other.any():
        return table, kept, np.full(table.size, np.nan)
    texts = table.texts("quantity")
    given_up = other & texts.str.contains(r"\dS$").to_numpy()  # Robinhood's mark for shares that leave.
    sizes = np.nan_to_num(stated(table, "quantity"))
    outward = mentioning(table, "action", words.OUTWARD)
    is_cash = table.texts("symbol").str.upper().isin((*CURRENCIES, "CASH")).to_numpy()
    has_shares = (sizes != 0) & ~is_blank(table, "symbol") & ~is_cash
    reinvested = other & has_shares & mentioning(table, "action", "reinvest")
    other &= ~reinvested
    options = other & mentioning(table, "action", words.OPTION_EVENTS)
    free = other & has_shares & mentioning(table, "action", words.SHARE_EVENTS)
    named = mentioning(table, "action", words.CASH_EVENTS)
    cash = other & ~free & ~options & (named | (~has_shares & ~is_blank(table, "amount")))
    if options.any():
        found.doubts.append(f"Left out {count(int(options.sum()), 'row')} of options, which have no prices here.")
    moved = cash & ~has_shares & mentioning(table, "action", words.FLOWS)
    moved &= ~mentioning(table, "action", r"fee|tax|interest")
    amounts = stated(table, "amount") if moved.any() else np.zeros(table.size)
    amounts = np.where(np.isnan(amounts) & is_cash, sizes, amounts)
    if reinvested.any():
        table = with_columns(table, action=table.texts("action").mask(reinvested, "buy"))
    found.has_income = bool((cash & ~moved).any())
    if free.any():
        sizes = np.where(outward | given_up, -np.abs(sizes), sizes)
        actions = table.texts("action").mask(free, pd.Series(np.where(sizes < 0, "sell", "buy")))
        texts = texts.mask(given_up, texts.str.removesuffix("S"))
        table = with_columns(table, action=actions, quantity=texts, free=free)
        table.notes.append(f"Took {count(int(free.sum()), 'row')} of splits or transfers as shares that cost nothing.")
    return table, kept & ~cash & ~options, np.where(moved, np.where(outward, -np.abs(amounts), amounts), np.nan)


def timed(table: InputTable, kind: str | None, found: Findings) -> InputTable:
    """The table with a time for each row. Rows with an entry and an exit time, and no other, are round trips."""
    has_entry, has_exit = table.has("entry_time"), table.has("exit_time")
    if any(map(table.has, TIME)):
        if has_entry and has_exit and kind is None:
            raise InputError(
                f"{table.name} has entry and exit times, and another time too. If each row is one record at that "
                "time, pass its --log-kind. If it is a round trip, give whole times for both ends, and no other."
            )
        return table
    if has_entry and has_exit:
        levels = table.has("position") and not np.isin(looked_up(table, "position", words.ENTRIES)[0], (1, -1)).all()
        return _timed_by(table, "exit_time") if levels or kind not in (None, "trades") else _both_legs(table, found)
    if has_exit and "exit" in table.written_as["exit_time"].lower():
        raise InputError(
            f"{table.name} has exit times and no entry times. Name those with --log-columns entry_time=NAME."
        )
    return _timed_by(table, "entry_time" if has_entry else "exit_time") if has_entry or has_exit else table


def _timed_by(table: InputTable, column: str) -> InputTable:
    table.notes.append(f'Took each row\'s time from "{table.written_as[column]}".')
    return replace(table, columns={**table.columns, "timestamp": table.column(column)})


def _both_legs(table: InputTable, found: Findings) -> InputTable:
    """Each round trip as two trades that share a `trip` number, or as one if it is still open."""
    sides, is_open = _trip_sides(table), is_blank(table, "exit_time")
    if table.has("status"):  # An open trade may show the last price as its exit.
        is_open = is_open | (looked_up(table, "status", words.STILL_OPEN)[0] == 1)
    if table.has("is_open"):
        is_open = is_open | (flags(table, "is_open") == 1)
    found.lists_open_trips |= found.tool.lists_open_trips or bool(is_open.any())
    entry, leave = _trip_prices(table, sides)
    sizes = np.abs(quantities(table, "quantity")) if table.has("quantity") else 1 / np.where(entry > 0, entry, 1)

    trips = np.repeat(np.arange(table.size), np.where(is_open, 1, 2))
    exits = np.append(False, trips[1:] == trips[:-1])
    shared = {name: table.columns[name] for name in _SHARED_BY_LEGS if table.has(name)}
    legs = with_rows(replace(table, columns=shared), trips)

    def by_leg(first: Floats, second: Floats) -> Floats:
        return np.where(exits, second[trips], first[trips])

    times = pd.concat([table.texts("entry_time"), table.texts("exit_time")], ignore_index=True)
    cells: dict[str, object] = {
        "timestamp": times.iloc[trips + exits * table.size].reset_index(drop=True),
        "quantity": by_leg(sides * sizes, -sides * sizes),
        "price": by_leg(entry, leave),
        "trip": trips,
    }
    if table.has("quantity"):
        cells |= {
            name: by_leg(*both) for name, both in _trip_fees(table, sizes * entry, sizes * leave, is_open).items()
        }
        if table.has("profit"):
            cells["profit"] = by_leg(np.zeros(table.size), stated(table, "profit"))
    elif unused := [name for name in (*fee_columns(table), "entry_fee", "fee_rate", "amount") if table.has(name)]:
        found.doubts.append(
            f'The round trips have no quantity, so "{one_line(table.written_as[unused[0]])}" was not used. Name the '
            "column of quantities with --log-columns quantity=NAME."
        )
    table.notes.append(f"Read {count(table.size, 'round trip')}, each as an entry and an exit.")
    return with_columns(legs, **cells)


def _trip_sides(table: InputTable) -> Floats:
    if table.has("is_short"):
        table.refuse(is_blank(table, "is_short"), "is_short", ", but a round trip needs a side. Write true or false.")
        return np.where((flags(table, "is_short") == 1) | (quantities(table, "quantity") < 0), -1.0, 1.0)
    if side := next(filter(table.has, ("position", "action")), None):
        sides = looked_up(table, side, words.ENTRIES)[0]
        advice = ", but a round trip needs a side. Write long or short, or if it is none, pass the --log-kind."
        table.refuse(~np.isin(sides, (1, -1)), side, advice)
        return sides
    table.notes.append("No column gives a side, so a round trip is long unless its quantity is negative.")
    return np.where(quantities(table, "quantity") < 0, -1.0, 1.0)


def _trip_prices(table: InputTable, sides: Floats) -> tuple[Floats, Floats]:
    entry, leave = stated(table, "entry_price"), stated(table, "exit_price")
    if "buy" in table.written_as.get("entry_price", "").lower():  # A short is bought at its exit.
        return np.where(sides < 0, leave, entry), np.where(sides < 0, entry, leave)
    return entry, leave


def _trip_fees(table: InputTable, entry: Floats, leave: Floats, is_open: Bools) -> dict[str, tuple[Floats, Floats]]:
    """Each column of fees at the entry and at the exit, given the value of each. A trip's total is split by value."""

    def cost(column: str) -> Floats:
        if table.has(column) and column != "fee_rate":
            advice = ". For a round trip, write it as a sum of money in the currency of the prices."
            table.refuse(
                mentioning(table, column, "[a-z%]$")
                & ~mentioning(table, column, "usd[ct]?$")
                & ~is_blank(table, column),
                column,
                advice,
            )
        return np.nan_to_num(stated(table, column))

    if table.has("entry_fee") or table.has("exit_fee"):
        fees = {"fee": (cost("entry_fee"), cost("exit_fee")), "tax": (np.zeros(table.size), cost("tax"))}
    elif table.has("entry_fee_rate"):
        fees = {"fee": (cost("entry_fee_rate") * entry, cost("exit_fee_rate") * leave)}
    else:
        first = np.where(is_open, 1, np.nan_to_num(entry / np.where(entry + leave > 0, entry + leave, np.nan), nan=0.5))
        fees = {name: (cost(name) * first, cost(name) * (1 - first)) for name in fee_columns(table)}
        fees |= {name: (cost(name), cost(name)) for name in ["fee_rate"] if table.has(name)}
    if table.has("funding"):  # It is written as income.
        fees["charge funding"] = (np.where(is_open, -cost("funding"), 0), -cost("funding"))
    return fees
