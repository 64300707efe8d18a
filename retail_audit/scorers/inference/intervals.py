"""95% intervals that cluster by date."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import stdtr, stdtrit

from retail_audit.core.arrays import Array, Floats
from retail_audit.core.estimate import Estimate, Method
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.scorers.inference.statistic import Statistic

BOOTSTRAP_DRAWS = 3000
ROUNDING = 1e-10
SHARE, CORRELATION, POSITIVE, SIGNED = (0.0, 1.0), (-1.0, 1.0), (0.0, np.inf), (-np.inf, np.inf)
_WEIGHTS_AT_ONCE = 100_000  # Replicates times dates.
_DECIMALS = 10  # Rounding error must not put a zero-width interval to one side of zero.


def estimate(
    statistic: Statistic,
    settings: ScoreSettings,
    if_undefined: str,
    bounds: tuple[float, float] = SIGNED,
    cluster: str = "date",
) -> Estimate:
    """The statistic's value and interval, or `if_undefined` as the reason for having neither.

    The jackknife leaves out one date at a time and uses Student's t on one fewer degrees of freedom
    than there are dates. The bootstrap draws dates with replacement and takes percentiles.
    An interval is cut off at the `bounds` of what is possible. What cannot be negative has no p-value.
    `cluster` is the word for a date in the reasons, such as "month" if the statistic adds up by month.
    """
    point = point_estimate(statistic, if_undefined)
    if (value := point.estimate) is None:
        return point
    if point.dates < 2:
        return replace(point, reason=f"an interval needs at least two {cluster}s")
    replicates = np.concatenate([statistic.at(weights) for weights in _weights(statistic.counts, settings)])
    defined = np.isfinite(replicates)
    if defined.mean() < (1 if settings.interval == "jackknife" else 0.95):
        return replace(point, reason=f"too few {cluster}s contribute for an interval")
    replicates = replicates[defined].round(_DECIMALS + 2)
    if settings.interval == "jackknife":
        freedom = point.dates - 1
        error = np.sqrt(freedom * replicates.var())
        low, high = value + error * stdtrit(freedom, 0.975) * np.array([-1, 1])
        p_value = 2 * stdtr(freedom, -abs(value) / error) if _tidy(error) else float(_tidy(value) == 0)
    else:
        error = replicates.std(ddof=1)
        low, high = np.percentile(replicates, [2.5, 97.5])
        beyond = min(np.sum(replicates <= 0), np.sum(replicates >= 0))
        p_value = min(1.0, 2 * (beyond + 1) / (len(replicates) + 1))
    return replace(
        point,
        low=_tidy(max(low, bounds[0])),
        high=_tidy(min(high, bounds[1])),
        standard_error=_tidy(error),
        p_value=float(p_value) if bounds[0] < 0 else None,
        method=settings.interval,
    )


def point_estimate(statistic: Statistic, if_undefined: str) -> Estimate:
    """The statistic's value and counts, or `if_undefined` as the reason for having no value."""
    counts = Estimate(n=int(statistic.counts.sum()), dates=int(np.count_nonzero(statistic.counts)))
    value = statistic.value if counts.n else np.nan
    return replace(counts, estimate=_tidy(value)) if np.isfinite(value) else replace(counts, reason=if_undefined)


def _weights(counts: Floats, settings: ScoreSettings) -> Iterator[Floats]:
    """How often each date is counted, a few replicates at a time. One that contributes nothing is counted once."""
    dates, rows = np.flatnonzero(counts), max(1, _WEIGHTS_AT_ONCE // len(counts))
    if settings.interval == "jackknife":
        for start in range(0, len(dates), rows):
            left_out = dates[start : start + rows]
            weights = np.ones((len(left_out), len(counts)))
            weights[np.arange(len(left_out)), left_out] = 0
            yield weights
        return
    draws = bootstrap_draws(len(dates), settings.seed)
    if len(dates) < len(counts):
        drawn, draws = draws, np.ones((BOOTSTRAP_DRAWS, len(counts)), dtype=draws.dtype)
        draws[:, dates] = drawn
    for start in range(0, BOOTSTRAP_DRAWS, rows):
        yield draws[start : start + rows].astype(float)


@lru_cache(maxsize=4)
def bootstrap_draws(dates: int, seed: int) -> Array:
    """How often each replicate draws each date, which is never 256 times. Cached, since drawing is the slow part."""
    random, chances = np.random.default_rng(derive_seed(seed, "bootstrap")), np.full(dates, 1 / dates)
    batches = [random.multinomial(dates, chances, 100).astype(np.uint8) for _ in range(BOOTSTRAP_DRAWS // 100)]
    return np.concatenate(batches)


def _tidy(value: float) -> float:
    return float(value) if round(float(value), _DECIMALS) else 0.0


def with_t_interval(point: Estimate, error: float, freedom: float, method: Method = "t-test") -> Estimate:
    """An estimate with its interval and two-sided p-value, by Student's t."""
    value = point.estimate or 0.0
    reach = error * float(stdtrit(freedom, 0.975))
    p_value = 2 * float(stdtr(freedom, -abs(value) / error)) if error > ROUNDING else float(abs(value) <= ROUNDING)
    return replace(point, low=value - reach, high=value + reach, standard_error=error, p_value=p_value, method=method)


def cut_off(found: Estimate, widest: float) -> Estimate:
    """An estimate whose interval reaches no further from zero than is possible."""
    if found.low is None or found.high is None:
        return found
    return replace(found, low=max(found.low, -widest), high=min(found.high, widest))


def without_interval(found: Estimate, reason: str) -> Estimate:
    """An estimate's value and counts alone. One that has no value keeps its own reason."""
    if found.estimate is None:
        return found
    return Estimate(estimate=found.estimate, n=found.n, dates=found.dates, reason=reason)
