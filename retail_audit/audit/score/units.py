"""Reads a table's returns, and checks that they are in the unit that their column claims.

The yardstick is the daily move that the returns imply: their median size times the root of the number of
steps. It is about 1% for a stock. Read as a fraction, a percentage makes it 100%.
"""

import numpy as np
import pandas as pd

from retail_audit.core.arrays import BPS, Floats
from retail_audit.core.errors import InputError
from retail_audit.tables.table import Table

_REFUSED_ABOVE, _ODD_ABOVE = 0.15, 0.06
_REFUSED_BELOW_BPS, _ODD_BELOW_BPS = 0.25, 5.0
_OUT_OF_LINE = 30  # One date's or symbol's typical return, as a multiple of the others'.
_ROWS_TO_JUDGE = 10


def read_returns_bps(table: Table, actions: Floats, steps: int) -> tuple[Floats, list[str]]:
    """Each row's return in bps, and warnings about their size."""
    column = "return_bps" if table.has("return_bps") else "return"
    given = table.numbers(column)
    table.refuse(
        np.isnan(given) & ~np.isnan(actions), column, ", but the row has an action. Fill it in or remove the row."
    )
    sizes = pd.Series(np.abs(given)).where(given != 0)
    typical = float(sizes.median()) if sizes.notna().any() else np.nan
    daily = typical * np.sqrt(steps)
    if column == "return" and daily > _REFUSED_ABOVE:
        raise InputError(
            f"{table.name}: the return column looks like percent or bps, since its typical size, {typical:.3g}, "
            f"would be a {typical:.0%} move in one step. Write fractions (0.001 for 0.1%), or write bps "
            "(10 for 0.1%) in a column named return_bps."
        )
    if column == "return_bps" and daily < _REFUSED_BELOW_BPS:
        raise InputError(
            f"{table.name}: the return_bps column looks like fractions or percent, since its typical size is "
            f"{typical:.3g}. Write bps (10 for 0.1%), or write fractions in a column named return."
        )
    returns_bps = given if column == "return_bps" else given.clip(-BPS, BPS) * BPS
    table.refuse(returns_bps < -BPS, column, ", a loss of over 100%. Check that it is not in percent, or fix the row.")
    table.refuse(returns_bps > 10 * BPS, column, ", a gain of over 1,000% in one step. Fix or remove the row.")
    if column == "return_bps" and table.has("return"):
        apart = ~np.isclose(table.numbers("return"), given / BPS, rtol=1e-3, atol=1e-4, equal_nan=True)
        table.refuse(apart, "return", ", which disagrees with return_bps. Keep one of the two columns.")

    warnings = [warning for by in ("date", "symbol") for warning in _out_of_line(table, sizes, by)]
    daily_bps = daily * (1 if column == "return_bps" else BPS)
    if daily_bps > _ODD_ABOVE * BPS or daily_bps < _ODD_BELOW_BPS:
        percent = daily_bps / np.sqrt(steps) / 100
        warnings.append(
            f"The typical return is {percent:.2g}% a step, which is odd for a stock. Check the unit of {column}."
        )
    return returns_bps, warnings


def _out_of_line(table: Table, sizes: pd.Series, by: str) -> list[str]:
    distinct, codes = table.distinct([by])
    groups = sizes.groupby(distinct.texts(by).astype("category").array.take(codes))
    medians = groups.median()[groups.count() >= _ROWS_TO_JUDGE]
    if len(medians) < 2 or medians.max() < _OUT_OF_LINE * medians.min():
        return []
    return [
        f"Returns for the {by} {medians.idxmax()} are {medians.max() / medians.min():,.0f} times as large as for "
        f"{medians.idxmin()}. Check that they are in the same unit."
    ]
