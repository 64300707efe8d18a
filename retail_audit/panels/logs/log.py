"""A log, whatever wrote it: when each symbol became long or flat."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats, carry_forward

LONG, FLAT, HOLD, FAILED = 1.0, 0.0, 2.0, np.nan


@dataclass(frozen=True, eq=False, kw_only=True)
class Log:
    """Records sorted by symbol and then in the order they were made. Each stands until the symbol's next.

    Attributes:
        name: The file or folder.
        kind: How it was read.
        records: `symbol`, `time` on the exchange's clock, `dated` (whether only a date was given), `action`
            (1, 0, or NaN for a failure), `memo` and `failure`.
        notes: What was inferred.
        warnings: Signs that it may not mean what it was taken to.
    """

    name: str
    kind: str
    records: pd.DataFrame
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def records_of(
    symbols: Array, times: Array, dated: Bools | bool, calls: Floats, memo: Array | str = "", failure: Array | str = ""
) -> pd.DataFrame:
    """`Log.records`, from calls in the order they were made. HOLD keeps the last valid action, or else is flat."""
    columns = {"symbol": symbols, "time": times, "dated": dated, "action": calls, "memo": memo, "failure": failure}
    frame = pd.DataFrame(columns).astype({"time": "datetime64[us]"})
    frame = frame.sort_values(["symbol", "time"], kind="stable", ignore_index=True)
    stated = frame.action.where(frame.action != HOLD)
    kept = carry_forward(stated.mask(stated.isna() & ~frame.symbol.duplicated(), FLAT).to_numpy()[None])[0]
    return frame.assign(action=np.where(frame.action.isna(), FAILED, kept))
