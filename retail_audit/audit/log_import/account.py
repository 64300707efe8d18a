"""Rebuilds an account from a log's fills or positions, step by step, with each fill at its own price."""

from dataclasses import dataclass, replace

import numpy as np

from retail_audit.audit.log_import.books import DUST, Books
from retail_audit.audit.log_import.fills import place
from retail_audit.audit.log_import.open_trades import unlisted_loss
from retail_audit.audit.log_import.price_grid import PriceGrid
from retail_audit.core.arrays import Ints
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.text import count, one_line
from retail_audit.panels.daily.inputs import is_index
from retail_audit.panels.logs.log import Activity
from retail_audit.scorers.portfolio.history import AccountFacts, AccountHistory

_MOST_CELLS = 20_000_000  # Of steps times symbols, which keeps a score within 2 GB.
_INDEX_SLACK = 0.05  # The longest stretch without the index's prices, as a share of the account's steps.
_MATERIAL = 0.1  # Fills outside their bars' ranges are a doubt once they come to this share of the profit.
_SHARES = {
    "weight": "The log gives shares of the account. Each is kept up, step by step, until the symbol's next record.",
    "sign": "The log gives no sizes, so each of its symbols has an equal share of the account.",
}


@dataclass(frozen=True, kw_only=True)
class AccountOptions:
    """What the user said of the account. `index` is the market's place among the symbols in the prices."""

    cash: float | None = None
    index: int | None = None
    until: str | None = None
    keep_jumps: bool = False
    none_open: bool = False


def is_decisive(activity: Activity) -> bool:
    """Whether a log says more than long or flat at each close, by its sizes, its shorts or its fills' prices."""
    rows = activity.rows
    if activity.unit != "fills":
        return activity.unit != "sign" or bool((rows.amount < 0).any())
    goes_short = (rows.groupby("symbol").amount.cumsum() < -DUST * rows.amount.abs()).any()
    return activity.sized or bool(goes_short or (rows.price > 0).any())


def rebuild(activity: Activity, grid: PriceGrid, how: AccountOptions) -> tuple[AccountHistory, AccountFacts, list[str]]:
    """Rebuild the account, and return it with its facts and any warnings.

    The activity's symbols must be spelt as in the prices, and its rows in order of time. The account
    runs from its first row to the step after the log's last record, or else to the end of `how.until`.
    """
    rows, doubts, warnings = activity.rows, list(activity.doubts), []
    if failed := int(rows.amount.isna().sum()):
        warnings.append(f"In the account, a position stands through a failed decision. There are {failed:,}.")
    rows = rows[rows.amount.notna()]
    rows = rows if activity.unit == "fills" else rows.assign(price=np.nan, fee=0.0)
    placed = place(rows, grid, how.keep_jumps)
    last_step = len(grid.times) - 1
    if how.until:
        last_step = int(np.searchsorted(grid.days, np.datetime64(how.until), side="right")) - 1
    rows = placed.rows[placed.rows.step <= last_step]
    span = slice(int(placed.rows.step.min()), last_step + 1)
    if not how.until:
        last = int(rows.step.max())
        if activity.last_record is not None and activity.last_record > rows.time.max():
            last = max(last, int(np.searchsorted(grid.times, activity.last_record.to_datetime64())))
        span = slice(span.start, min(last + 2, span.stop))
    codes = np.unique(rows.code[rows.amount != 0])
    if not len(codes):
        raise InputError("The log never holds a position within its prices, so there is no account to rebuild.")
    if (span.stop - span.start) * len(codes) > _MOST_CELLS:
        raise InputError(
            f"The account has {span.stop - span.start:,} steps of {count(len(codes), 'symbol')}, and the limit is "
            f"{_MOST_CELLS:,} in all. Give longer bars, or pass a --horizon."
        )
    books = Books(grid, placed.marks, rows[rows.code.isin(codes)], codes, span)
    if activity.unit in ("weight", "sign"):
        opening = how.cash or activity.opening_value
        books.hold_shares(1 / activity.rows.symbol.nunique() if activity.unit == "sign" else 1, opening or 1.0)
        value_from, in_currency = _SHARES[activity.unit], opening is not None
    else:
        if activity.unit == "fills":
            doubts += books.fill(activity.sized)
        else:
            books.hold_amounts(activity.unit == "value")
        value_from, in_currency = books.value(activity, how.cash if activity.sized else None), activity.sized
    books.refuse_held_splits()
    doubts += placed.doubts + books.stale_positions()
    if strays := int((rows.excess > 0).sum()):
        excess = float((rows.excess * rows.amount.abs()).sum())
        is_material = excess > _MATERIAL * abs(books.profits().sum())
        (doubts if is_material else warnings).append(
            f"{strays:,} of {count(len(rows), 'fill')} had a price outside the range of every bar at or next to "
            "their time. Each is counted at its own price. Check that the log's times are right, and the source of the "
            "prices."
        )
    members = _market_members(how.index, codes, grid, span)
    facts = AccountFacts(
        decisive=is_decisive(activity),
        in_currency=in_currency,
        value_from=value_from,
        market=_market_name(members, grid),
        past_price_gain=float((rows.past_gain / books.values[rows.step - span.start]).sum()),
        doubts=tuple(doubts),
    )
    if in_currency and len(rows) == len(placed.rows):
        facts = books.with_own_profit(facts, activity)
    if _lists_only_closed_trips(activity) and not how.none_open:
        others = sum(
            not is_index(grid.symbols[code])
            for code in set(range(len(grid.symbols))) - {*placed.rows.code.unique(), how.index}
        )
        loss = unlisted_loss(placed, grid, last_step, others, activity.sized)
        facts = replace(facts, closed_only=True, unlisted_loss=None if loss is None else loss / float(books.values[-1]))
    return books.history(grid.market(members)[span]), facts, warnings


def _lists_only_closed_trips(activity: Activity) -> bool:
    rows = activity.rows
    return (
        "trip" in rows
        and not activity.lists_open_trips
        and bool((rows.trip.notna() & rows.trip.duplicated(keep=False)).all())
    )


def index_code(index: str | None, grid: PriceGrid) -> int | None:
    """The place among the prices' symbols of the one that `--index` names."""
    if index is None:
        return None
    found = [code for code, symbol in enumerate(grid.symbols) if symbol.casefold() == str(index).casefold()]
    if not found:
        raise unknown_name("--index symbol", str(index), grid.symbols, "Its bars must be among the prices.")
    return found[0]


def _market_members(index: int | None, held: Ints, grid: PriceGrid, span: slice) -> Ints:
    """The symbols that make up the market: the index, or else all but those indices that the account never held."""
    if index is None:
        return np.union1d(held, np.flatnonzero([not is_index(symbol) for symbol in grid.symbols]))
    steps, slack = grid.steps[slice(*grid.edges[index : index + 2])], _INDEX_SLACK * (span.stop - span.start)
    within = steps[(steps >= span.start) & (steps < span.stop)]
    if np.diff([span.start - 1, *within, span.stop]).max() - 1 > max(slack, 1):
        raise InputError(
            f"The account runs from {grid.days[span.start]} to {grid.days[span.stop - 1]}, and the --index "
            f"{one_line(grid.symbols[index])} lacks prices for a long stretch of that. Give them, or leave it out."
        )
    return np.array([index])


def _market_name(members: Ints, grid: PriceGrid) -> str:
    if len(members) == 1:
        return one_line(grid.symbols[members[0]])
    kind = "symbols" if len(members) == len(grid.symbols) else "symbols that are not indices"
    return f"the {len(members):,} {kind} in the prices, equally weighted"
