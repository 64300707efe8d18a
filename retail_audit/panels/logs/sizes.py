"""What the numbers in a log of positions measure, and when a position is too small to count as long."""

import re
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Bools
from retail_audit.core.errors import InputError
from retail_audit.core.text import one_line
from retail_audit.panels.logs.exports.money import is_money
from retail_audit.panels.logs.vocabulary import mentioning
from retail_audit.tables.table import InputTable

Unit: TypeAlias = Literal["quantity", "value", "weight", "sign"]

_REMAINDER = 0.005  # Above the fee that an exchange takes in the coin, and below any sale that keeps some on purpose.
_MOST_GROSS = 3  # Weights that add up to more than this many accounts are taken for something else.
_LEAST_PERCENT = 10  # No account is usually this many times invested, so such weights are percentages.
_MEANINGS = {"quantity": "numbers of shares", "value": "sums of money", "weight": "shares of the account"}


def position_unit(table: InputTable, column: str, held: pd.DataFrame, given: Unit | None) -> tuple[Unit, float]:
    """What a column of positions measures, and the number to divide it by. `held` has its `amount`s in time order."""
    name, sizes = table.written_as[column], held.amount.dropna().abs()
    signed_percent = bool(mentioning(table, column, "%$").any())
    named_percent = bool(re.search("%|pct|percent", name.lower()))
    unit = given or _named_unit(table, column, signed_percent or named_percent)
    gross = _gross(held)
    if not given and unit in (None, "weight") and not signed_percent and sizes.isin((0, 1)).all():
        takes_turns = unit == "weight" and held.symbol.nunique() > 1 and gross.max() == 1  # All in one at a time.
        if not takes_turns:
            return "sign", 1
    unit = unit or _likely_unit(table, name, held, gross)
    too_large = sizes.max() > (1 if named_percent else _MOST_GROSS) or gross.median() > _LEAST_PERCENT
    in_percent = unit == "weight" and not signed_percent and too_large
    meaning = "percentages of the account" if in_percent else _MEANINGS[unit]
    advice = "" if given else " If they are not, pass --log-units quantity, value or weight."
    table.notes.append(f'Took the positions in "{one_line(name)}" as {meaning}.{advice}')
    return unit, 100 if in_percent else 1


def _named_unit(table: InputTable, column: str, in_percent: bool) -> Unit | None:
    name = table.written_as[column].lower()
    if in_percent or re.search("weight|alloc|仓位", name):
        return "weight"
    if is_money(table, column):
        return "value"
    return "quantity" if re.search("shares|qty|quantity|units|数量|持仓", name) else None


def _gross(held: pd.DataFrame) -> pd.Series:
    """The sum of all positions, long or short, after each time."""
    known = held.dropna(subset="amount")
    sizes = known.amount.abs()
    return (sizes - sizes.groupby(known.symbol).shift(fill_value=0)).groupby(known.time).sum().cumsum()


def _likely_unit(table: InputTable, name: str, held: pd.DataFrame, gross: pd.Series) -> Unit:
    sizes, several = held.amount.dropna().abs(), held.symbol.nunique() > 1
    if sizes.max() <= 1 and gross.max() <= _MOST_GROSS:
        return "weight"
    adds_to_100 = gross.max() < 100.5 and (gross > 99.5).mean() > 0.9 and sizes.nunique() > 2
    if not several or ((sizes % 1 == 0).all() and not adds_to_100):
        return "quantity"
    raise InputError(
        f'The positions in "{one_line(name)}" of {table.name} could be numbers of shares, sums of money or shares of '
        "the account, and each would weigh the symbols differently. Pass --log-units quantity, value or weight."
    )


def is_remainder(held: pd.Series, symbols: pd.Series) -> Bools:
    """Which quantities are only the crumbs of a sale. Each symbol's rows are together, and in time order.

    A remainder is a tiny share of the holding that was last built up. Remainders can pile up from sale to sale, and
    a quantity that comes back as near as that to the remainder before it is one too.
    """
    first = symbols != symbols.shift()
    size = held.abs().groupby(first.cumsum()).ffill().fillna(0)
    before = size.shift(fill_value=0).mask(first, 0)
    growing = size > before
    was_growing = growing.where((size != before) | first).ffill().shift(fill_value=False).astype(bool)
    cycle = (first | (growing & ~was_growing)).cumsum()  # Each builds a holding up, and then sells some or all.
    peak, base = size.groupby(cycle).cummax(), before.groupby(cycle).transform("first")
    tiny = size < _REMAINDER * peak
    back = (size - base).abs() < _REMAINDER * (peak - base)
    ends = (
        pd.Series(np.where(back & ~tiny & (base > 0), np.nan, tiny | (size == 0)))
        .groupby(cycle.to_numpy())
        .last(skipna=False)
    )
    after_remainder = cycle.map(ends.ffill().shift()) == 1
    return np.asarray((held.abs() > 0) & (tiny | (back & after_remainder)))
