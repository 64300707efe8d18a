"""Reads a price path to compare the markets with, such as the mean of some human ones."""

import os
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.text import count

Reference: TypeAlias = str | os.PathLike[str] | Sequence[float]
_COLUMNS = {"round": ("period", "trading period"), "price": ("mean price", "average price", "market price")}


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


def _from_file(source: str | os.PathLike[str], rounds: int, settings: TableSettings | None) -> Floats:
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
