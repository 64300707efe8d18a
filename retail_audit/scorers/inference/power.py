"""The effects that a sample could detect, by the t test at 5% with 80% power."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy.special import nctdtrinc, stdtrit

from retail_audit.core.estimate import Estimate

_POWER = 0.8
_MOST_DATES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Power:
    """What a sample could detect. `dates_needed` is for `effect_bps`, with as many stocks a date as it has."""

    effect_bps: float
    detectable_bps: float | None = None
    dates_needed: int | None = None
    reason: str | None = None


def power_of(found: Estimate, effect_bps: float, cluster: str = "date") -> Power:
    """The power of the sample behind an estimate. `cluster` is the word for a date in the reasons."""
    if not found.standard_error:
        return Power(effect_bps=effect_bps, reason=found.reason or f"the estimate does not vary between {cluster}s")
    spread_of_a_date = found.standard_error * np.sqrt(found.dates)

    def detectable(dates: int) -> float:
        shift = nctdtrinc(dates - 1, 1 - _POWER, stdtrit(dates - 1, 0.975))
        return float(shift * spread_of_a_date / np.sqrt(dates))

    needed = bisect_left(range(_MOST_DATES + 1), True, lo=2, key=lambda dates: detectable(dates) <= effect_bps)
    return Power(
        effect_bps=effect_bps,
        detectable_bps=detectable(found.dates),
        dates_needed=needed if needed <= _MOST_DATES else None,
        reason=None if needed <= _MOST_DATES else f"it would take over {_MOST_DATES:,} {cluster}s",
    )
