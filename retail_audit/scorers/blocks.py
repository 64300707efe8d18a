"""Works through many stock-days a few dates at a time, so that the arrays made on the way stay small."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from retail_audit.core.arrays import Ints

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

CELLS = 1 << 19  # Decisions in a block, give or take a date.


def in_blocks(work: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run a function of `Decisions` on each block of whole dates, and join what it returns.

    Any other positional argument but a scalar or None must have a row for each stock-day, and is cut alike.
    The result is an array with a row for each stock-day or each date, a `Ratio`, or a tuple or dict of such.
    """

    @wraps(work)
    def whole(*arguments: Any, **options: Any) -> Any:
        blocks = _blocks(arguments[0].date_starts, *arguments[0].actions.shape)
        if len(blocks) < 2:
            return work(*arguments, **options)
        cut: Any = ([one if np.isscalar(one) or one is None else one[rows] for one in arguments] for rows in blocks)
        return _joined([work(*block, **options) for block in cut])

    return whole


def _blocks(date_starts: Ints, stock_days: int, steps: int) -> list[slice]:
    starts = date_starts[np.diff(date_starts * steps // CELLS, prepend=-1) > 0].tolist()
    return list(map(slice, starts, [*starts[1:], stock_days]))


def _joined(parts: list[Any]) -> Any:
    first = parts[0]
    if isinstance(first, dict):
        return {key: _joined([part[key] for part in parts]) for key in first}
    if isinstance(first, tuple):
        return tuple(_joined(list(alike)) for alike in zip(*parts, strict=True))
    if not isinstance(first, np.ndarray):
        return first.joined(parts)
    return np.concatenate(parts)
