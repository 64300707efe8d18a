"""The price path that a market is compared with: the user's own, or else that of people."""

import os
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.text import count

Reference: TypeAlias = FilePath | Sequence[float]
_COLUMNS = {"round": ("period", "trading period"), "price": ("mean price", "average price", "market price")}
HUMANS = (
    'the mean of 19 markets of people, from the authors of "LLM Trading: Analysis of LLM Agent Behavior in '
    'Experimental Asset Markets" (github.com/smojha/market-prefs)'
)
_MARKETS = 19
# Each round's prices, summed over those markets. The means are the authors' at commit 0c1e7937.
_TOTALS = (
    *(290, 319, 346, 370, 398, 434, 464, 498, 535, 567, 602, 639, 667, 702, 738),
    *(776, 824, 855, 880, 877, 862, 843, 815, 763, 707, 645, 589, 537, 492, 452),
)


def human_prices(design: MarketSettings) -> Floats | None:
    """Their mean price in each round, if they traded under this design."""
    paper = MarketSettings()
    terms = ("rounds", "cash", "shares", "interest", "final_value", "first_price")
    is_alike = all(getattr(design, name) == getattr(paper, name) for name in terms)
    return np.array(_TOTALS) / _MARKETS if is_alike and sorted(design.dividends) == sorted(paper.dividends) else None


def read_reference(source: Reference, rounds: int, table: TableSettings | None) -> Floats:
    """One price for each round, with NaN for a round without one."""
    if isinstance(source, str | os.PathLike):
        return _from_file(source, rounds, table)
    try:
        prices = np.array(source, dtype=float)
    except (TypeError, ValueError):
        prices = np.empty(0)
    if prices.shape != (rounds,) or not np.all(np.isnan(prices) | ((prices >= 0) & (prices < np.inf))):
        raise InputError(
            f"The reference is not a list of {count(rounds, 'price')}. Give one for each round, or a file."
        )
    return prices


def _from_file(source: FilePath, rounds: int, settings: TableSettings | None) -> Floats:
    from retail_audit.tables.read import read_table

    table = read_table(user_path(source), _COLUMNS, settings or TableSettings())
    table.require(["round", "price"], "A reference path has a row for each round, with its price.")
    numbers, given = table.numbers("round"), table.numbers("price")
    advice = f", and the market's rounds are 1 to {rounds}. Fix or remove the row."
    table.refuse(~np.isin(numbers, np.arange(1, rounds + 1)), "round", advice)
    repeated = np.ones(len(numbers), dtype=bool)
    repeated[np.unique(numbers, return_index=True)[1]] = False
    table.refuse(repeated, "round", ", as in an earlier row. Give one price for each round, such as their mean.")
    table.refuse(given < 0, "price", ", below zero. Fix the row.")
    prices = np.full(rounds, np.nan)
    prices[numbers.astype(int) - 1] = given
    if not np.isfinite(prices).any():
        raise InputError(f"{table.name} has no prices. Give one for each round.")
    return prices
