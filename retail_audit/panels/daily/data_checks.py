"""Points out what looks wrong in whole histories. Nothing is changed."""

from collections.abc import Mapping

import numpy as np

from retail_audit.core.arrays import Array
from retail_audit.core.daily import DailyBars
from retail_audit.core.text import count
from retail_audit.panels.daily.adjustments import History, missed_splits
from retail_audit.panels.daily.inputs import (
    Remarks,
    is_index,
    named,
)

_LONG_HALT = 20  # Trading days.


def check_splits(found: Mapping[str, History], remarks: Remarks) -> None:
    missed = [f"{symbol} on {day}" for symbol, one in found.items() if one.adjusted for day in missed_splits(one.bars)]
    if missed:
        remarks.warnings.append(
            f"The adjusted prices of {named(missed)} move overnight by the ratio of a split. If it was one, the "
            "adjusted close misses it. A window with such a move is left out, unless you pass --keep-jumps."
        )


def check_end(name: str, part: Mapping[str, History], days: Array, remarks: Remarks) -> None:
    """Warn of several stocks that stop on their source's last day, and so were more likely cut off than delisted."""
    ends = {symbol: one.bars.dates[-1] for symbol, one in part.items() if not is_index(symbol)}
    last = max(ends.values(), default=days[-1])
    if len(cut := [symbol for symbol, end in ends.items() if end == last < days[-1]]) > 1:
        remarks.warnings.append(
            f"{name} ends on {last}, and other bars run to {days[-1]}. So {count(len(cut), 'stock')} "
            f"({named(cut)}) will look delisted on that day."
        )


def check_spans(bars: Mapping[str, DailyBars], days: Array, remarks: Remarks) -> None:
    places = {symbol: days.searchsorted(one.dates) for symbol, one in bars.items()}
    holes = {symbol: (np.diff(one) - 1).clip(0) for symbol, one in places.items()}
    if missing := {symbol: int(one.sum()) for symbol, one in holes.items() if one.any()}:
        lacking = count(sum(missing.values()), "bar")
        remarks.notes.append(f"The histories of {named(missing)} lack {lacking} in all. Nothing was filled in.")
    if broken := [symbol for symbol in missing if holes[symbol].max() > _LONG_HALT]:
        remarks.warnings.append(
            f"The bars of {named(broken)} stop for over {_LONG_HALT} trading days and then go on. "
            "Check that each is one company throughout."
        )
    if longer := [symbol for symbol, one in bars.items() if is_index(symbol) and one.dates[-1] > days[-1]]:
        remarks.notes.append(f"The data ends with its stocks, on {days[-1]}, though {named(longer)} goes on.")
