"""Reads FINSABER's equity curves from its pickles, without running any code that a pickle names."""

import datetime
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy._core import multiarray

from retail_audit import InputError


class _Inert:
    """Stands in for a pandas object and keeps what it was made from, so that pandas' version does not matter."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


_ALLOWED: dict[str, Any] = {
    "builtins.slice": slice,
    "datetime.date": datetime.date,
    "numpy.dtype": np.dtype,
    "numpy.ndarray": np.ndarray,
    "numpy.core.multiarray._reconstruct": multiarray._reconstruct,
    "numpy.core.multiarray.scalar": multiarray.scalar,
    "pandas._libs.arrays.__pyx_unpickle_NDArrayBacked": _Inert,
    "pandas._libs.internals._unpickle_block": _Inert,
    "pandas.core.arrays.datetimes.DatetimeArray": _Inert,
    "pandas.core.frame.DataFrame": _Inert,
    "pandas.core.indexes.base.Index": _Inert,
    "pandas.core.indexes.base._new_Index": _Inert,
    "pandas.core.indexes.range.RangeIndex": _Inert,
    "pandas.core.internals.managers.BlockManager": _Inert,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not on the allow-list")
        return _ALLOWED[f"{module}.{name}"]


def read_curves(path: Path) -> dict[tuple[str, str], pd.Series]:
    """The equity at each close, by window and symbol. Each curve's `attrs["fees"]` is the total stated, if any."""
    try:
        with path.open("rb") as file:
            windows = _Unpickler(file).load()
        return {
            (window, symbol): _curve(result)
            for window, results in windows.items()
            for symbol, result in results.items()
        }
    except (pickle.UnpicklingError, EOFError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not one of FINSABER's results: {error}. Fetch the records again.") from error


def _curve(result: dict[str, Any]) -> pd.Series:
    """Take the two columns out of a frame's blocks. The second is the equity."""
    blocks, _ = result["equity_with_time"].state["_mgr"].arguments
    dates, equity = (block.arguments[0] for block in sorted(blocks, key=lambda block: block.arguments[1].start))
    if isinstance(dates, _Inert):
        dates = dates.state[1]
    curve = pd.Series(equity.ravel().astype(float), index=dates.ravel().astype("datetime64[D]"))
    curve.attrs["fees"] = result.get("total_commission")
    return curve
