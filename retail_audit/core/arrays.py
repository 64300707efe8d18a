"""Array types, and arithmetic that several layers need."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Array = NDArray[Any]

BPS = 1e4


def divide(top: ArrayLike, bottom: ArrayLike, fill: float = np.nan) -> Floats:
    """`top / bottom`, with `fill` where the bottom is zero."""
    bottom = np.asarray(bottom)
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient = np.asarray(np.divide(top, bottom, dtype=float))
    if not bottom.all():
        np.copyto(quotient, fill, where=bottom == 0)
    return quotient


def finite_or_none(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def keeps_all(rows: Array, length: int) -> bool:
    """Whether a mask or a list of row numbers would give back every row, in order."""
    return len(rows) == length and bool((rows if rows.dtype == bool else rows == np.arange(length)).all())


def carry_forward(values: Floats) -> Floats:
    """Replace each NaN in a row by the last number to its left. Leading NaNs stay."""
    missing = np.isnan(values)
    if not missing.any():
        return values.copy()
    source = np.where(missing, 0, np.arange(values.shape[1]))
    return np.take_along_axis(values, np.maximum.accumulate(source, axis=1), axis=1)


def lagged(values: Floats, by: int = 1, fill: float = np.nan) -> Floats:
    """Each row moved `by` columns to the right, so that column t holds column t - by."""
    width = values.shape[1]
    moved = np.full(values.shape, fill, dtype=float)
    if abs(by) < width:
        moved[:, max(by, 0) : width + min(by, 0)] = values[:, max(-by, 0) : width - max(by, 0)]
    return moved


def frozen(values: Array) -> Array:
    """A copy, which cannot be made writeable."""
    return np.frombuffer(values.tobytes(), values.dtype)
