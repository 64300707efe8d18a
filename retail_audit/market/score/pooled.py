"""Means over a run's finished markets, for the market as a whole and for each type of trader."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.estimate import LEVEL, Estimate
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.settings.market import MarketSettings, exact
from retail_audit.market.score.metrics import MeasuredMarket, idle_value
from retail_audit.market.score.results import ErrorsByRound, ForecastTest, HorizonResult, Spread, TypeResult
from retail_audit.scorers.inference.intervals import CORRELATION, POSITIVE, SHARE, SIGNED, estimate
from retail_audit.scorers.inference.multiple_testing import holm
from retail_audit.scorers.inference.statistic import ratio
from retail_audit.scorers.market.forecasts import TESTS, rationality_tests
from retail_audit.scorers.market.instruments import INSTRUMENTS, Forecasts, Tested, instrument_tests

Bounds = tuple[float, float]
NO_ORDERS, NO_FORECASTS = "the record has no orders", "no forecasts were asked for"
_FEW_FORECASTS = "too few forecasts"


@dataclass(frozen=True)
class PooledMarkets:
    """Means over all the finished markets, with intervals that cluster by market."""

    markets: Sequence[MeasuredMarket]
    design: MarketSettings
    settings: ScoreSettings

    def mean(self, by_market: Iterable[Any], bounds: Bounds, if_undefined: str = "") -> Estimate:
        """The mean of all the values that are not NaN."""
        groups = [np.asarray(values, dtype=float) for values in by_market]
        totals = np.array([np.nansum(values) for values in groups])
        counts = np.array([np.isfinite(values).sum() for values in groups], dtype=float)
        return estimate(ratio(totals, counts), self.settings, if_undefined, bounds, "market")

    @property
    def ranges(self) -> dict[str, Bounds]:
        """The values that each measure can take under the design. No interval goes beyond them."""
        design, traders = self.design, max(market.size for market in self.markets)
        dividends = [*design.dividends, *(one for market in self.markets for one in market.dividends if one > 0)]
        idle = float(idle_value(design, [exact(max(dividends))] * design.rounds))
        forecasts = sum(max(design.rounds - ahead, 0) for ahead in design.horizons)
        return {
            **dict.fromkeys(("mse_fundamental", "relative_absolute_deviation", "amplitude"), POSITIVE),
            "relative_deviation": (-1, np.inf),
            "duration": (0, design.rounds - 1),
            "turnover": (0, design.rounds),
            "reference_correlation": CORRELATION,
            **dict.fromkeys(("final_value", "final_value_spread"), (0, traders * idle)),
            "trading_gain": (-idle, (traders - 1) * idle),
            "forecast_reward": (0, forecasts * design.forecast_reward),
            **dict.fromkeys(("timing_alpha", "switch_timing"), SIGNED),
            **dict.fromkeys(("side_predictability", "quote_predictability"), SHARE),
        }

    def why_no_wealth(self, name: str | None = None) -> str | None:
        """What a record lacks, if no market gives the wealth of its traders, or of this type of them."""
        masks = [market.ordering & ((market.types == name) | (name is None)) for market in self.markets]
        known = [(market, mask) for market, mask in zip(self.markets, masks, strict=True) if mask.any()]
        if not known:
            return NO_ORDERS
        if any(np.isfinite(market.figures["final_value"][mask]).any() for market, mask in known):
            return None
        if all(np.isnan(market.dividends).any() for market, _ in known):
            return "the record has no dividends"
        return "the record has no fills"

    def of_type(self, name: str) -> TypeResult:
        markets, ranges = self.markets, self.ranges
        masks = [market.types == name for market in markets]
        lacking = self.why_no_wealth(name) or ""
        asked = any((alike & market.forecasting).any() for market, alike in zip(markets, masks, strict=True))
        reasons = {
            "forecast_reward": NO_FORECASTS,
            "side_predictability": NO_ORDERS if lacking == NO_ORDERS else "no net buying or selling after round 5",
            "quote_predictability": NO_ORDERS if lacking == NO_ORDERS else "no valid order after round 5",
        }
        figures = {
            figure: [market.figures[figure][alike] for market, alike in zip(markets, masks, strict=True)]
            for figure in markets[0].figures
        }
        measures = {
            figure: self.mean(values, ranges[figure], reasons.get(figure, lacking))
            for figure, values in figures.items()
        }
        spreads = map(spread_of, figures["final_value"])
        measures["final_value_spread"] = self.mean(
            spreads, ranges["final_value_spread"], lacking or "needs two traders"
        )
        tallies: dict[str, Counter[str]] = {part: Counter() for part in ("counts", "rejections", "failures")}
        for market, alike in zip(markets, masks, strict=True):
            for part, tally in tallies.items():
                for trader in np.flatnonzero(alike):
                    tally.update(getattr(market, part)[trader])
            tallies["counts"].update(untested_traders=int((alike & market.forecasting & ~market.tested).sum()))
        tested = [(market, alike & market.tested) for market, alike in zip(markets, masks, strict=True)]
        horizons = [
            self._at_horizon(tested, ahead, _FEW_FORECASTS if asked else NO_FORECASTS) for ahead in self.design.horizons
        ]
        return TypeResult(
            name=name,
            count=max(
                int((alike & listed).sum())
                for market, alike in zip(markets, masks, strict=True)
                for listed in (market.ordering, market.forecasting)
            ),
            measures=measures,
            prices=describe([np.tile(market.prices, traders.sum()) for market, traders in tested]),
            forecasts=_judged(horizons),
            counts=dict(tallies["counts"]),
            rejections=dict(tallies["rejections"].most_common()),
            failures=dict(tallies["failures"].most_common()),
        )

    def _at_horizon(self, tested: Sequence[tuple[MeasuredMarket, Any]], horizon: int, why_none: str) -> HorizonResult:
        forecasts = [market.forecasts[horizon][traders] for market, traders in tested]
        errors = [market.prices[horizon:] - made for (market, _), made in zip(tested, forecasts, strict=True)]
        passes = []
        for pairs in map(zip, errors, forecasts):
            p = np.reshape([list(rationality_tests(*pair, horizon).values()) for pair in pairs], (-1, len(TESTS), 2))
            passes.append(np.where(np.isnan(p), np.nan, p > LEVEL))
        paper, newey_west = (
            {
                test: self.mean((one[:, place, version] for one in passes), SHARE, "too few forecasts, or all alike")
                for place, test in enumerate(TESTS)
            }
            for version in range(2)
        )
        if 0 in self.design.horizons and any(np.isfinite(one.forecasts[0][traders]).any() for one, traders in tested):
            seen = [
                Forecasts(market.prices, market.last_prices, market.values, market.forecasts[0][traders], made)
                for (market, traders), made in zip(tested, forecasts, strict=True)
            ]
            tests = instrument_tests(seen, horizon)
        else:
            reason = (
                "needs forecasts of the current round" if any(np.isfinite(one).any() for one in errors) else why_none
            )
            tests = dict.fromkeys(INSTRUMENTS, Tested(Estimate(reason=reason)))
        return HorizonResult(
            horizon=horizon,
            tests={name: ForecastTest(**test._asdict()) for name, test in tests.items()},
            mean_error=self.mean(errors, SIGNED, why_none),
            mean_absolute_error=self.mean(map(np.abs, errors), POSITIVE, why_none),
            forecasts=describe(forecasts),
            errors=describe(errors),
            by_round=_by_round(np.concatenate(errors)),
            paper=paper,
            newey_west=newey_west,
        )


def spread_of(values: Floats) -> float:
    """The standard deviation of the values that are known. NaN with fewer than two."""
    known = values[np.isfinite(values)]
    return float(known.std(ddof=1)) if len(known) > 1 else np.nan


def describe(parts: Sequence[Floats]) -> Spread | None:
    values = np.concatenate([part.ravel() for part in parts])
    if not len(values := values[np.isfinite(values)]):
        return None
    least, first, third, most = np.quantile(values, [0, 0.25, 0.75, 1]).tolist()
    deviation = spread_of(values) if len(values) > 1 else None
    return Spread(n=len(values), mean=float(values.mean()), sd=deviation, min=least, max=most, q1=first, q3=third)


def _by_round(errors: Floats) -> ErrorsByRound:
    """The errors of all traders and markets, which are the rows, by the round in which the forecast was made."""
    columns = [column[np.isfinite(column)] for column in errors.T]
    mean = tuple(float(column.mean()) if len(column) else None for column in columns)
    first, median, third = (
        tuple(float(np.quantile(column, share)) if len(column) else None for column in columns)
        for share in (0.25, 0.5, 0.75)
    )
    return ErrorsByRound(mean=mean, median=median, q1=first, q3=third)


def _judged(horizons: Sequence[HorizonResult]) -> tuple[HorizonResult, ...]:
    """The results with a verdict on each test, after Holm's correction over all of one type's."""
    adjusted = iter(holm([test.p_value for one in horizons for test in one.tests.values()]))
    results = []
    for one in horizons:
        tests = {
            name: replace(test, adjusted_p=p, rejected=None if p is None else p <= LEVEL)
            for (name, test), p in zip(one.tests.items(), adjusted, strict=False)
        }
        results.append(replace(one, tests=tests))
    return tuple(results)
