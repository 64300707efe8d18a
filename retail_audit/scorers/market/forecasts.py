"""Tests of one trader's forecasts at one horizon, after appendix D.6 of the asset-market paper."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from retail_audit.core.arrays import Floats, lagged

TESTS = ("zero_mean", "no_autocorrelation", "no_slope")
MOST_MISSING = 10
_FEWEST_ERRORS = 5


class PValues(NamedTuple):
    """Two-sided p-values. NaN where there is too little to test."""

    paper: float
    newey_west: float


def rationality_tests(errors: Floats, forecasts: Floats, horizon: int) -> dict[str, PValues]:
    """Test whether forecast errors have zero mean, no autocorrelation and no slope on the forecast.

    Both arrays go by the round in which the forecast was made, with NaN where there is none.
    A forecast is made before its own round clears, so even rational errors are correlated over `horizon` rounds.
    Newey-West allows for that many lags. No standard error can excuse the correlation itself, so that version
    regresses on the latest error that was known at the time, and not on the last one.
    """
    last, known = (lagged(errors[None], by)[0] for by in (1, horizon + 1))
    autocorrelation = PValues(_test(errors, last, horizon).paper, _test(errors, known, horizon).newey_west)
    return dict(
        zip(TESTS, (_test(errors, None, horizon), autocorrelation, _test(errors, forecasts, horizon)), strict=True)
    )


def _test(errors: Floats, regressor: Floats | None, lags: int) -> PValues:
    """Test the slope on `regressor`, or else the mean, by Student's t with Bartlett weights and n / (n - k)."""
    used = np.isfinite(errors) if regressor is None else np.isfinite(errors) & np.isfinite(regressor)
    size, y = int(used.sum()), errors[used]
    if size < _FEWEST_ERRORS or (regressor is not None and not np.ptp(regressor[used])):
        return PValues(np.nan, np.nan)
    tiny = 1e-10 * np.abs(y).max()
    if regressor is None:
        x, freedom = np.ones(size), size - 1
    else:
        x, y, freedom = regressor[used] - regressor[used].mean(), y - y.mean(), size - 2
    slope = x @ y / (x @ x)
    residuals = y - slope * x
    if np.abs(residuals).max() <= tiny:  # A perfect fit leaves no doubt, one way or the other.
        certain = float(np.abs(slope * x).max() <= tiny)
        return PValues(certain, certain)
    scores = np.zeros(len(errors))  # A missing round keeps its place, so that lags stay lags in time.
    scores[used] = x * residuals
    reach = range(1, min(lags, len(scores) - 1) + 1)
    long_run = scores @ scores + 2 * sum((1 - lag / (lags + 1)) * (scores[lag:] @ scores[:-lag]) for lag in reach)
    variances = residuals @ residuals / freedom / (x @ x), long_run * size / freedom / (x @ x) ** 2
    return PValues(*(float(2 * stdtr(freedom, -abs(slope) / np.sqrt(one))) if one > 0 else np.nan for one in variances))
