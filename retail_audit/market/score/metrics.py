"""Each finished market's figures, trader by trader, and their means over all the markets."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from retail_audit.core.arrays import Array, Bools, Floats, divide
from retail_audit.core.estimate import Estimate
from retail_audit.core.market import BUY, LONG_FLAT, MAIN, Outcome
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.settings.market import MarketSettings, exact
from retail_audit.market.engine.market import TRADING, Market, TraderAccount
from retail_audit.market.score.results import HorizonResult, TypeResult
from retail_audit.scorers.inference.intervals import POSITIVE, SHARE, SIGNED, estimate
from retail_audit.scorers.inference.statistic import ratio
from retail_audit.scorers.market.forecasts import LEVEL, MOST_MISSING, TESTS, rationality_tests
from retail_audit.scorers.market.traders import holding_gains, quote_hits, side_hits, timing

_FIGURES = {
    "final_value": (POSITIVE, ""),
    "trading_gain": (SIGNED, ""),
    "forecast_reward": (POSITIVE, ""),
    "timing_alpha": (SIGNED, ""),
    "switch_timing": (SIGNED, ""),
    "side_predictability": (SHARE, "no net buying or selling after round 5"),
    "quote_predictability": (SHARE, "no valid order after round 5"),
}


@dataclass(frozen=True, eq=False)
class MeasuredMarket:
    """One market as arrays, without its practice rounds.

    Attributes:
        figures: By name, one value for each trader, or NaN.
        forecasts: By horizon, as (traders, rounds), for the rounds whose price came to be known. NaN is missing.
        counts: For each trader: its decisions, orders and so on.
        rejections: For each trader, by reason.
        failures: Likewise.
    """

    number: int
    prices: Floats
    volumes: Floats
    dividends: Floats
    values: Floats
    figures: Mapping[str, Floats]
    forecasts: Mapping[int, Floats]
    counts: Sequence[Counter[str]]
    rejections: Sequence[Counter[str]]
    failures: Sequence[Counter[str]]

    def errors(self, horizon: int) -> Floats:
        return self.prices[horizon:] - self.forecasts[horizon]

    @property
    def tested(self) -> Array:
        """The traders whose forecasts are complete enough to test, at every horizon."""
        return np.all([np.isnan(one).sum(axis=1) <= MOST_MISSING for one in self.forecasts.values()], axis=0)


def measure(market: Market, types: Array) -> MeasuredMarket:
    """Reduce a finished market to arrays. `types` tells which traders are of one kind."""
    settings, accounts = market.settings, list(market.accounts.values())
    public, seen = accounts[0].history, [obs for obs, _ in accounts[0].past if obs.stage == MAIN]
    prices, volumes, dividends = (_column(public, name) for name in ("price", "volume", "dividend"))
    last, values, *band = (_column(seen, n) for n in ("price", "fundamental_value", "lowest_price", "highest_price"))
    forecasts = {
        ahead: np.array([[past.forecasts.get(ahead, np.nan) for past in own.history] for own in accounts])[
            :, : max(settings.rounds - ahead, 0)
        ]
        for ahead in settings.horizons
    }
    gains = holding_gains(prices, dividends, float(settings.final_value), settings.interest)
    figures = {
        **_wealth(accounts, settings),
        **timing(np.array([_column(own.history, "shares") for own in accounts]), settings.shares, gains),
        **_predictability(accounts, types, last, values, band),
    }
    counts = [_counts(own) for own in accounts]
    for trader, counted in enumerate(counts):
        asked = [] if types[trader].startswith(LONG_FLAT) else [one[trader] for one in forecasts.values()]
        counted["forecasts"] = sum(map(len, asked))
        counted["missing_forecasts"] = sum(int(np.isnan(one).sum()) for one in asked)
    orders = [[order for past in own.history for order in past.orders] for own in accounts]
    rejections = [Counter(order.rejected for order in sent if order.rejected) for sent in orders]
    failures = [Counter(past.failure for past in own.history if past.failure) for own in accounts]
    return MeasuredMarket(
        market.number, prices, volumes, dividends, values, figures, forecasts, counts, rejections, failures
    )


def _column(records: Sequence[object], name: str) -> Floats:
    return np.array([float(getattr(record, name)) for record in records])


def _wealth(accounts: Sequence[TraderAccount], settings: MarketSettings) -> dict[str, Floats]:
    """Each trader's final value, gain and rewards. The arithmetic is exact, so that the gains sum to zero."""
    idle = exact(settings.cash)
    for past in accounts[0].history:
        idle += idle * exact(settings.interest) + settings.shares * past.dividend
    idle += settings.shares * settings.final_value
    finals = [own.cash + own.shares * settings.final_value for own in accounts]
    return {
        "final_value": np.array(finals, dtype=float),
        "trading_gain": np.array([final - idle for final in finals], dtype=float),
        "forecast_reward": np.array([_forecast_reward(own, settings) for own in accounts], dtype=float),
    }


def _forecast_reward(own: TraderAccount, settings: MarketSettings) -> Fraction:
    prices = {past.round: float(past.price) for past in own.history}
    made = [(past.round + ahead, price) for past in own.history for ahead, price in past.forecasts.items()]
    # Rounded, so that a forecast exactly at the tolerance is not decided by binary fractions.
    misses = [round(abs(prices[due] - price), 9) for due, price in made if due in prices]
    return sum(miss <= settings.forecast_tolerance for miss in misses) * exact(settings.forecast_reward)


def _predictability(
    accounts: Sequence[TraderAccount], types: Array, last: Floats, values: Floats, band: Sequence[Floats]
) -> dict[str, Floats]:
    orders = np.array([[_side_and_price(past.orders) for past in own.history] for own in accounts])
    hits = np.full((2, len(accounts), len(last)), np.nan)
    for alike in (types == kind for kind in np.unique(types)):
        hits[0, alike] = side_hits(orders[alike, :, 0], last, values)
        hits[1, alike] = quote_hits(orders[alike, :, 1], last, values, *band)
    side, quote = divide(np.nansum(hits, axis=2), np.isfinite(hits).sum(axis=2))
    return {"side_predictability": side, "quote_predictability": quote}


def _side_and_price(orders: Sequence[Outcome]) -> tuple[float, float]:
    """The net side and the mean limit price of the orders that were not rejected. NaN where there is none."""
    valid = [order for order in orders if not order.rejected]
    if not valid:
        return np.nan, np.nan
    net = sum(order.quantity if order.side == BUY else -order.quantity for order in valid)
    quote = sum(order.quantity * order.price for order in valid) / sum(order.quantity for order in valid)
    return (float(np.sign(net)) if net else np.nan), quote


def _counts(own: TraderAccount) -> Counter[str]:
    orders = [order for past in own.history for order in past.orders]
    reflections = [turn.decision for obs, turn in own.past if obs.stage not in TRADING]
    return Counter(
        decisions=len(own.history),
        failed_decisions=sum(bool(past.failure) for past in own.history),
        reflections=len(reflections),
        failed_reflections=sum(bool(decision.failure) for decision in reflections),
        orders=len(orders),
        rejected_orders=sum(bool(order.rejected) for order in orders),
        shares_traded=sum(order.filled for order in orders),
    )


@dataclass(frozen=True)
class PooledMarkets:
    """Means over all the finished markets, with intervals that cluster by market."""

    markets: Sequence[MeasuredMarket]
    settings: ScoreSettings

    def mean(self, by_market: Iterable[Any], bounds: tuple[float, float], if_undefined: str = "") -> Estimate:
        """The mean of all the values that are not NaN."""
        groups = [np.asarray(values, dtype=float) for values in by_market]
        totals = np.array([np.nansum(values) for values in groups])
        counts = np.array([np.isfinite(values).sum() for values in groups], dtype=float)
        return estimate(ratio(totals, counts), self.settings, if_undefined, bounds, "market")

    def of_type(self, name: str, alike: Bools) -> TypeResult:
        markets, traders = self.markets, np.flatnonzero(alike)
        measures = {
            figure: self.mean((market.figures[figure][alike] for market in markets), *how)
            for figure, how in _FIGURES.items()
        }
        spreads = [np.std(one.figures["final_value"][alike], ddof=1) if len(traders) > 1 else np.nan for one in markets]
        measures["final_value_spread"] = self.mean(spreads, POSITIVE, "needs two traders")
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
