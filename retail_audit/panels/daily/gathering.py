"""Makes daily bars from intraday ones."""

import numpy as np
import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.text import count
from retail_audit.panels.bars.bars import Bars
from retail_audit.panels.bars.infer_stamps import hours_warnings, misfit, settle_stamps
from retail_audit.panels.bars.read import ADJUSTED
from retail_audit.panels.daily.remarks import Remarks, tally

_BELL_MINUTES = 30  # A session's bars should reach this near to its open and its close.


def gathered_sessions(rows: pd.DataFrame, bars: Bars, remarks: Remarks) -> pd.DataFrame:
    """Gather the bars of each session's regular hours into one."""
    stamped = settle_stamps(bars)
    hours, ends = stamped.day_hours.take(stamped.day_of_time), stamped.ends_within_bells()
    elapsed, time = hours.trading_minutes(ends), rows.time.to_numpy()
    regular = np.isfinite(elapsed)
    rows = rows.assign(
        date=stamped.bars.days.astype("datetime64[s]")[time],
        since_open=(elapsed - stamped.minutes)[time],
        to_close=(hours.length - elapsed)[time],
        **{name: rows[name].where(rows[name] > 0, rows.close) for name in ("high", "low")},
    )[regular[time]]
    if rows.empty:
        raise InputError(f"No bar is usable. {misfit(stamped.bars, hours)}")
    groups = rows.groupby(["symbol", "date"], observed=True)
    days = groups.agg({"high": "max", "low": "min", "since_open": "min", "to_close": "min"})
    days[["close", ADJUSTED]] = groups[["close", ADJUSTED]].last(skipna=False)
    days["open"] = groups.open.first(skipna=False)
    days["volume"] = groups.volume.sum(min_count=1)
    days = days.reset_index()
    remarks.notes += [
        stamped.note,
        f"Gathered {count(len(rows), 'intraday bar')} into {count(len(days), 'daily bar')}.",
    ]
    if outside := int(np.sum(~regular[time])):
        remarks.notes.append(f"Ignored {count(outside, 'bar')} outside regular hours.")
    remarks.warnings += hours_warnings(stamped.bars, hours, regular)
    if len(partial := days[np.maximum(days.since_open, days.to_close) > _BELL_MINUTES]):
        remarks.warnings.append(
            f"The bars of {tally(partial, 'session')} miss the first or last {_BELL_MINUTES} minutes, "
            "so the open or close is not the exchange's."
        )
    return days
