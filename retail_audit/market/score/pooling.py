"""Estimates across markets. Traders in one market share its prices, so the market is the unit that is resampled."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from retail_audit.core.arrays import Bools
from retail_audit.core.estimate import Estimate
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.market.score.metrics import Measured
from retail_audit.market.score.results import HorizonResult, TypeResult
from retail_audit.scorers.inference.intervals import ONE_DATE, POSITIVE, SHARE, estimate
from retail_audit.scorers.inference.statistic import ratio
from retail_audit.scorers.market.forecasts import LEVEL, TESTS, rationality_tests

SIGNED = (-np.inf, np.inf)
_FIGURES = {
    "final_value": (POSITIVE, ""),
    "trading_gain": (SIGNED, ""),
    "forecast_reward": (POSITIVE, ""),
    "timing_alpha": (SIGNED, ""),
    "switch_timing": (SIGNED, ""),
    "side_predictability": (SHARE, "no side was taken after round 5"),
    "quote_predictability": (SHARE, "no order stood after round 5"),
}


@dataclass(frozen=True)
class Pool:
    markets: Sequence[Measured]
    settings: ScoreSettings

    def mean(self, by_market: Iterable[Any], bounds: tuple[float, float], if_undefined: str = "") -> Estimate:
        """The mean of all the values that are not NaN."""
        groups = [np.asarray(values, dtype=float) for values in by_market]
        totals = np.array([np.nansum(values) for values in groups])
        counts = np.array([np.isfinite(values).sum() for values in groups], dtype=float)
        found = estimate(ratio(totals, counts), self.settings, if_undefined, bounds)
        reason = "needs two markets" if found.reason == ONE_DATE else found.reason
        return replace(found, reason=reason and reason.replace("dates", "markets"))

    def of_type(self, name: str, alike: Bools) -> TypeResult:
        markets, traders = self.markets, np.flatnonzero(alike)
        measures = {
            figure: self.mean((market.figures[figure][alike] for market in markets), *how)
            for figure, how in _FIGURES.items()
        }
        spreads = [np.std(one.figures["final_value"][alike], ddof=1) if len(traders) > 1 else np.nan for one in markets]
        measures["final_value_spread"] = self.mean(spreads, POSITIVE, "it needs two traders")
        tallies: dict[str, Counter[str]] = {part: Counter() for part in ("counts", "rejections", "failures")}
        for part, tally in tallies.items():
            for market in markets:
                for trader in traders:
                    tally.update(getattr(market, part)[trader])
        tallies["counts"]["untested_traders"] = sum(int((alike & ~market.tested).sum()) for market in markets)
        return TypeResult(
            name=name,
            count=len(traders),
            measures=measures,
            forecasts=tuple(self._at_horizon(alike, horizon) for horizon in markets[0].forecasts),
            counts=dict(tallies["counts"]),
            rejections=dict(tallies["rejections"].most_common()),
            failures=dict(tallies["failures"].most_common()),
        )

    def _at_horizon(self, alike: Bools, horizon: int) -> HorizonResult:
        errors, p_values = [], []
        for market in self.markets:
            tested = alike & market.tested
            errors.append(market.errors(horizon)[tested])
            pairs = zip(errors[-1], market.forecasts[horizon][tested], strict=True)
            found = [list(rationality_tests(*pair, horizon).values()) for pair in pairs]
            p_values.append(np.reshape(found, (-1, len(TESTS), 2)))
        passes = [np.where(np.isnan(p), np.nan, p > LEVEL) for p in p_values]
        paper, newey_west = (
            {
                test: self.mean((one[:, place, version] for one in passes), SHARE, "too few forecasts, or all alike")
                for place, test in enumerate(TESTS)
            }
            for version in range(2)
        )
        return HorizonResult(
            horizon=horizon,
            mean_error=self.mean(errors, SIGNED, "too few forecasts"),
            mean_absolute_error=self.mean(map(np.abs, errors), POSITIVE, "too few forecasts"),
            paper=paper,
            newey_west=newey_west,
        )
