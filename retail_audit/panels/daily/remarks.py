"""What the readers have to tell the user."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from retail_audit.core.text import count, one_line

_MOST_NAMED = 5


@dataclass
class Remarks:
    """`notes` say what was inferred or left out, and `warnings` what may make a result wrong."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def named(symbols: Iterable[str]) -> str:
    """For example "A, B, C, D, E and 3 more"."""
    names = sorted(set(symbols))
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(one_line(name, 30) for name in names[:_MOST_NAMED]) + more


def tally(rows: pd.DataFrame, noun: str = "bar") -> str:
    """For example "3 bars (A, B; first A on 2020-01-02)", from rows with a `symbol` and a `date`."""
    symbol, date = one_line(rows.symbol.iloc[0], 30), rows.date.iloc[0].date()
    others = f"{named(rows.symbol.unique())}; first " if len(rows) > 1 else ""
    return f"{count(len(rows), noun)} ({others}{symbol} on {date})"
