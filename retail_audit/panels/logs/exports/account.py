"""What a table states about the account behind it: its opening value, its cash and its own profit."""

from dataclasses import replace

import numpy as np

from retail_audit.core.arrays import Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.text import one_line
from retail_audit.panels.logs.exports.layouts import Findings
from retail_audit.panels.logs.exports.money import fee_columns, stated
from retail_audit.panels.logs.log import Activity
from retail_audit.tables.table import InputTable

_AGREEMENT = 1e-3  # Sums that differ by less than this share of the money at stake differ only by rounding.


def with_account(activity: Activity, table: InputTable, order: Ints, found: Findings) -> Activity:
    """The activity with the money that its table states, and all doubts. `order` has the table's rows by time."""
    cash, equity = (_remarked(table, column)[order] for column in ("cash", "equity"))
    opening, closing, profit, explained = found.opening_value, None, None, False
    if activity.unit == "fills":
        spent = (activity.rows.amount * activity.rows.price + activity.rows.fee).to_numpy()
        spent = np.where(np.abs(activity.rows.amount) > 0, spent, 0)
        if activity.sized:
            profit, explained = _own_profit(activity, _remarked(table, "profit")[order], spent)
        if opening is None and activity.flows is None and np.isfinite(cash[0] + spent[0]):
            opening = _opening_cash(cash, spent)
        if np.isfinite(cash[-1]) and not found.has_income and not _is_before(cash, spent):
            closing = float(cash[-1])
    else:
        for column in filter(table.has, (*fee_columns(table), "fee_rate", "multiplier")):
            if (np.nan_to_num(stated(table, column), nan=column == "multiplier") != (column == "multiplier")).any():
                found.doubts.append(
                    f'"{one_line(table.written_as[column])}" was not used, since these rows are not trades. Give a '
                    "log of trades, or remove the column."
                )
    if np.isfinite(equity[[0, -1]]).all() and activity.flows is None:
        opening = float(equity[0]) if opening is None else opening
        profit = float(equity[-1] - opening) if profit is None else profit
    if not explained and (_remarked(table, "leverage") > 1).any() and not found.tool.name:
        found.doubts.append(
            f'The log has "{one_line(table.written_as["leverage"])}" above 1, and its sizes were taken to include '
            "that already. If they do, remove the column. If they do not, multiply them by it."
        )
    return replace(
        activity,
        opening_value=opening if opening and opening > 0 else None,
        own_profit=profit,
        closing_cash=closing,
        lists_open_trips=found.lists_open_trips,
        doubts=tuple(dict.fromkeys(found.doubts)),
    )


def _remarked(table: InputTable, column: str) -> Floats:
    """A column that only checks the account or sets its units. If it holds no numbers, it is something else."""
    try:
        return stated(table, column)
    except InputError:
        table.notes.append(f'Did not use "{one_line(table.written_as[column])}", which is not all numbers.')
        return np.full(table.size, np.nan)


def _own_profit(activity: Activity, profits: Floats, spent: Floats) -> tuple[float | None, bool]:
    """The stated profit after fees, and whether the fills give the same. None if it leaves out open positions."""
    rows = activity.rows
    if np.isnan(profits).all():
        return None, False
    if "trip" in rows:
        closed = rows.trip.duplicated(keep=False).to_numpy()
    else:
        left = rows.amount.groupby(rows.symbol).sum().abs() > _AGREEMENT * rows.amount.abs().groupby(rows.symbol).max()
        if left.any():
            return None, False
        closed = np.ones(len(rows), dtype=bool)
    ours, fees, total = -spent[closed].sum(), rows.fee[closed].sum(), np.nansum(profits[closed])
    readings = [total, total - fees]  # A log may state it before fees, and fills may carry a running total.
    if "trip" not in rows:
        readings += [last := profits[~np.isnan(profits)][-1], last - fees]
    nearest = min(readings, key=lambda one: abs(one - ours))
    agrees = bool(abs(nearest - ours) <= _AGREEMENT * np.nansum(np.abs(profits)) + 0.01)
    return float(nearest if agrees else total), agrees


def _is_before(cash: Floats, spent: Floats) -> bool:
    """Whether each row has the cash from before its trade, rather than after."""
    moves = np.diff(cash)
    return bool(np.nansum(np.abs(moves + spent[:-1])) < np.nansum(np.abs(moves + spent[1:])))


def _opening_cash(cash: Floats, spent: Floats) -> float:
    return float(cash[0] if _is_before(cash, spent) else cash[0] + spent[0])
