"""Puts a log's times on the exchange's clock."""

import numpy as np

from retail_audit.core.arrays import Array, Bools
from retail_audit.core.errors import InputError
from retail_audit.panels.sessions import DAY, Exchange, named_zone
from retail_audit.panels.table import Table
from retail_audit.panels.zones import UTC, wall_times

_FEWEST_TO_JUDGE = 5


def log_times(table: Table, exchange: Exchange, timezone: str | None) -> tuple[Array, Bools]:
    """Each row's time, and whether that is only a date."""
    moments = table.moments()
    midnight = moments.written == moments.written.astype("datetime64[D]")
    if midnight.all():
        table.notes.append("The log has dates and no times, so each decision takes effect at that day's close.")
        return moments.written, midnight
    times = wall_times(table, moments, exchange.zone, named_zone(timezone) if timezone else None)
    if timezone or moments.zoned[0]:
        return times, np.zeros(len(times), dtype=bool)
    if exchange.zone and not exchange.never_shuts and len(np.unique(times[~midnight])) >= _FEWEST_TO_JUDGE:
        as_utc = wall_times(table, moments, exchange.zone, UTC)
        shares = [_in_hours(one[~midnight], exchange).mean() for one in (times, as_utc)]
        if shares[1] > 0.9 and shares[0] < shares[1] - 0.2:
            raise InputError(
                f"The times in {table.name} have no zone, and fit the hours of {exchange.name} better as UTC. "
                f"Pass --log-timezone UTC, or --log-timezone {exchange.zone} if they are local after all."
            )
    table.notes.append(f"Took the log's times as {exchange.zone or 'those of the prices'}.")
    return times, midnight & (not exchange.never_shuts)


def _in_hours(times: Array, exchange: Exchange) -> Bools:
    minutes = (times - times.astype("datetime64[D]")) / np.timedelta64(1, "m")
    return np.asarray((minutes - exchange.usual.open[0]) % DAY <= exchange.usual.close[0] - exchange.usual.open[0])
