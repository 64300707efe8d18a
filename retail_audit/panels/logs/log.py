"""A log, whatever wrote it: when each symbol became long or flat, with its times put on the exchange's clock."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats, carry_forward
from retail_audit.core.errors import InputError
from retail_audit.panels.bars.exchange import DAY, Exchange, named_zone
from retail_audit.panels.bars.infer_timezone import names_utc, wall_times
from retail_audit.tables.column_names import TIME
from retail_audit.tables.table import InputTable

LONG, FLAT, HOLD, FAILED = 1.0, 0.0, 2.0, np.nan
_FEWEST_CLOCKS = 5  # An agent that runs at one hour of the night says nothing of its zone.


@dataclass(frozen=True, eq=False, kw_only=True)
class Activity:
    """What a log says of its account: how much was traded or held, and any money that it states.

    Attributes:
        unit: What an `amount` is. With "fills" it is a signed quantity traded. Otherwise it is what the symbol holds
            from then on: a signed "quantity", "value" or "weight" (a share of the account), or only its "sign".
        rows: In the order they were made: `symbol`, `time` and `dated` as in `Log.records`, and `amount`, which is
            NaN for a failed decision. Fills also have a `price` (NaN if it is not given, and 0 for shares that
            arrived or left without payment), a `fee` (a cost is positive), and, if they came from round trips, a
            `trip` number that a trip's entry and exit share. A trip with one row is still open.
        sized: Whether the amounts are the log's own. Round trips that give no size are each given the same value.
        opening_value: The account's value before the first row.
        flows: Money paid in (positive) or taken out, as `time`, `dated` and `amount`. Income is not among it.
        own_profit: The profit after fees that the log states. For round trips it is that of the closed ones.
        closing_cash: The cash that the log states after its last row.
        last_record: The time of the log's last record, which is after its last fill if the agent went on holding.
        lists_open_trips: A log of round trips has a way to show open ones, so none can be missing.
        doubts: What was left out or not understood that could change the account, as sentences.
    """

    unit: Literal["fills", "quantity", "value", "weight", "sign"]
    rows: pd.DataFrame
    sized: bool = True
    opening_value: float | None = None
    flows: pd.DataFrame | None = None
    own_profit: float | None = None
    closing_cash: float | None = None
    last_record: pd.Timestamp | None = None
    lists_open_trips: bool = False
    doubts: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Log:
    """Records sorted by symbol and then in the order they were made. Each stands until the symbol's next.

    Attributes:
        name: The file or folder.
        kind: How it was read.
        records: `symbol`, `time` on the exchange's clock, `dated` (whether only a date was given), `action`
            (1, 0, or NaN for a failure), `memo` and `failure`.
        activity: Its sizes, shorts and money. None if it says only long or flat.
        notes: What was inferred.
        warnings: Signs that it may not mean what it was taken to.
    """

    name: str
    kind: str
    records: pd.DataFrame
    activity: Activity | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def records_of(
    symbols: Array, times: Array, dated: Bools | bool, calls: Floats, memo: Array | str = "", failure: Array | str = ""
) -> pd.DataFrame:
    """Make `Log.records` from calls in the order they were made. HOLD keeps the last valid action, or is flat."""
    columns = {"symbol": symbols, "time": times, "dated": dated, "action": calls, "memo": memo, "failure": failure}
    frame = pd.DataFrame(columns).astype({"time": "datetime64[us]"})
    frame = frame.sort_values(["symbol", "time"], kind="stable", ignore_index=True)
    stated = frame.action.where(frame.action != HOLD)
    kept = carry_forward(stated.mask(stated.isna() & ~frame.symbol.duplicated(), FLAT).to_numpy()[None])[0]
    return frame.assign(action=np.where(frame.action.isna(), FAILED, kept))


def log_times(table: InputTable, exchange: Exchange, timezone: str | None) -> tuple[Array, Bools]:
    """Each row's time, and whether it gave only a date. Such a row may have used the close, and is put there."""
    timestamps = table.timestamps()
    written, zoned = timestamps.written, bool(timestamps.zoned[0])
    if _is_midnight(written).all():
        table.notes.append("The log has dates and no times, so each decision takes effect at that day's close.")
        return exchange.closing_times(written), _is_midnight(written)
    timezone = timezone or ("UTC" if names_utc(table) else None)
    times = wall_times(table, timestamps, exchange.zone, named_zone(timezone) if timezone else None)
    bare = _is_midnight(written) & (not zoned) & (_has_no_clock(table) | ~_in_hours(times, exchange))
    times = np.where(bare, written, times)
    dated = bare | (_is_midnight(times) & ~_in_hours(times, exchange))
    if not zoned:
        table.notes.append(f"Took the log's times as {timezone or exchange.zone or 'those of the prices'}.")
        if not timezone:
            _refuse_another_zone(table, times[~dated], exchange)
    if dated.any():
        table.notes.append("Rows with a date and no time take effect at that day's close.")
        times = np.where(dated, exchange.closing_times(times), times)
    if (outside := np.mean(~dated & ~_in_hours(times, exchange))) > 0.05:
        table.notes.append(
            f"{outside:.0%} of its rows fall outside the hours of {exchange.name}, and wait for a price."
        )
    return times, dated


def _refuse_another_zone(table: InputTable, times: Array, exchange: Exchange) -> None:
    if len(np.unique(times - times.astype("datetime64[D]"))) < _FEWEST_CLOCKS:
        return
    shares = [_in_hours(times + np.timedelta64(shift, "m"), exchange).mean() for shift in range(0, DAY, 30)]
    if max(shares) > 0.9 and shares[0] < max(shares) - 0.1:
        raise InputError(
            f"The times in {table.name} have no zone, and {1 - shares[0]:.0%} fall outside the hours of "
            f"{exchange.name}, which they would fit in another. Pass their zone, as in --log-timezone UTC, or "
            f"--log-timezone {exchange.zone or 'UTC'} if they are local after all."
        )


def _has_no_clock(table: InputTable) -> Bools:
    """Whether each cell is a date alone. In a market open at midnight, only its length tells it from that hour."""
    columns = [column for column in TIME if table.has(column)]
    return np.asarray(table.texts(columns[0]).str.len() <= len("2024-03-01")) & (len(columns) == 1)


def _is_midnight(times: Array) -> Bools:
    return np.asarray(times == times.astype("datetime64[D]"))


def _in_hours(times: Array, exchange: Exchange) -> Bools:
    minutes = (times - times.astype("datetime64[D]")) / np.timedelta64(1, "m")
    return np.asarray((minutes - exchange.usual.open[0]) % DAY <= exchange.usual.close[0] - exchange.usual.open[0])
