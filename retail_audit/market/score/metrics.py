"""Each finished market's figures, trader by trader, whether it was played here or recorded elsewhere."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from retail_audit.core.arrays import Array, Bools, Floats, divide
from retail_audit.core.market import BUY, LONG_FLAT, Outcome, PastRound
from retail_audit.core.settings.market import MarketSettings, exact
from retail_audit.market.engine.auction import price_band
from retail_audit.market.engine.market import TRADING, Market
from retail_audit.market.record.markets import RecordedMarket, RecordedOrder, RecordedRound
from retail_audit.scorers.market.forecasts import MOST_MISSING
from retail_audit.scorers.market.traders import holding_gains, quote_hits, side_hits, timing

History = Sequence[PastRound | RecordedRound]


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasuredMarket:
    """One market as arrays, without its practice rounds. NaN is what a record lacks.

    Attributes:
        name: A record's own name for it.
        group: Its model or treatment in a record.
        size: The number of traders. A record may list each twice, for its orders and for its forecasts.
        types: Each trader's kind.
        ordering: The traders whose orders are known.
        forecasting: Those who were asked for forecasts.
        last_prices: The price before each round.
        figures: By name, one value for each trader, or NaN.
        forecasts: By horizon, as (traders, rounds), for the rounds whose price came to be known. NaN is missing.
        counts: For each trader: its decisions, orders and so on.
        rejections: For each trader, by reason.
        failures: Likewise.
        oversold: Whether a trader came to hold fewer than no shares.
        overspent: Whether one came to hold less than no cash.
    """

    number: int
    name: str | None = None
    group: str | None = None
    size: int
    types: Array
    ordering: Bools
    forecasting: Bools
    prices: Floats
    last_prices: Floats
    volumes: Floats
    dividends: Floats
    values: Floats
    figures: Mapping[str, Floats]
    forecasts: Mapping[int, Floats]
    counts: Sequence[Counter[str]]
    rejections: Sequence[Counter[str]]
    failures: Sequence[Counter[str]]
    oversold: bool
    overspent: bool

    @property
    def tested(self) -> Array:
        """The traders whose forecasts are complete enough to test, at every horizon that anyone forecast."""
        missing = [np.isnan(one).sum(axis=1) for one in self.forecasts.values() if np.isfinite(one).any()]
        return self.forecasting & np.all(np.less_equal(missing, MOST_MISSING), axis=0)


def measure(market: Market, types: Array) -> MeasuredMarket:
    """Reduce a finished market to arrays. `types` tells which traders are of one kind."""
    accounts = list(market.accounts.values())
    histories, everyone = [own.history for own in accounts], np.ones(len(types), dtype=bool)
    found = _measure(market.settings, market.number, histories, types, everyone, ~np.char.startswith(types, LONG_FLAT))
    for own, counted in zip(accounts, found.counts, strict=True):
        reflections = [turn.decision for obs, turn in own.past if obs.stage not in TRADING]
        counted.update(reflections=len(reflections), failed_reflections=sum(bool(one.failure) for one in reflections))
    return found


def measure_recorded(market: RecordedMarket, settings: MarketSettings) -> MeasuredMarket:
    types, ordering, forecasting = (
        np.array([getattr(trader, name) for trader in market.traders])
        for name in ("type", "has_orders", "has_forecasts")
    )
    found = _measure(settings, market.number, [one.history for one in market.traders], types, ordering, forecasting)
    # A horizon at which nobody gave a forecast was not asked for, so those are not missing.
    absent = sum(one.shape[1] for one in found.forecasts.values() if np.isnan(one).all())
    for trader in np.flatnonzero(forecasting).tolist():
        found.counts[trader].subtract({"forecasts": absent, "missing_forecasts": absent})
    rewards = np.where(forecasting, found.figures["forecast_reward"], np.nan)
    figures = {**found.figures, "forecast_reward": rewards}
    return replace(found, name=market.name, group=market.group, size=market.size, figures=figures)


def _measure(
    settings: MarketSettings, number: int, histories: Sequence[History], types: Array, ordering: Bools, asked: Bools
) -> MeasuredMarket:
    public = histories[0]
    prices, volumes, dividends = (_column(public, name) for name in ("price", "volume", "dividend"))
    before = [settings.first_price, *(past.price for past in public[:-1])]
    last, band = np.array(before, dtype=float), np.array([price_band(one, exact(settings.band)) for one in before]).T
    values = np.array([settings.fundamental(left) for left in range(settings.rounds, 0, -1)], dtype=float)
    forecasts = {
        ahead: np.array([[past.forecasts.get(ahead, np.nan) for past in own] for own in histories])[
            :, : max(settings.rounds - ahead, 0)
        ]
        for ahead in settings.horizons
    }
    shares = np.array([_column(own, "shares") for own in histories])
    gains = holding_gains(prices, dividends, float(settings.final_value), settings.interest)
    counts = [_counts(own if known else ()) for own, known in zip(histories, ordering, strict=True)]
    for trader, counted in enumerate(counts):
        own = [one[trader] for one in forecasts.values() if asked[trader]]
        counted.update(forecasts=sum(map(len, own)), missing_forecasts=sum(int(np.isnan(one).sum()) for one in own))
    return MeasuredMarket(
        number=number,
        size=len(histories),
        types=types,
        ordering=ordering,
        forecasting=asked,
        prices=prices,
        last_prices=last,
        volumes=volumes,
        dividends=dividends,
        values=values,
        figures={
            **_wealth(histories, settings),
            **timing(shares, settings.shares, gains),
            **_predictability(histories, types, last, values, band),
        },
        forecasts=forecasts,
        counts=counts,
        rejections=[Counter(one.rejected for past in own for one in past.orders if one.rejected) for own in histories],
        failures=[Counter(past.failure for past in own if past.failure) for own in histories],
        oversold=bool((shares < 0).any()),
        overspent=any(past.cash is not None and past.cash < 0 for own in histories for past in own),
    )


def _column(records: Sequence[object], name: str) -> Floats:
    return np.array([getattr(record, name) for record in records], dtype=float)


def idle_value(settings: MarketSettings, dividends: Sequence[Fraction]) -> Fraction:
    """What a trader who never trades ends with."""
    cash = exact(settings.cash)
    for dividend in dividends:
        cash += cash * exact(settings.interest) + settings.shares * dividend
    return cash + settings.shares * settings.final_value


def _wealth(histories: Sequence[History], settings: MarketSettings) -> dict[str, Floats]:
    """Each trader's final value, gain and rewards. The arithmetic is exact, so that the gains sum to zero."""
    idle = idle_value(settings, [past.dividend or Fraction(0) for past in histories[0]])
    finals = [
        None if end.cash is None or end.shares is None else end.cash + end.shares * settings.final_value
        for *_, end in histories
    ]
    return {
        "final_value": np.array(finals, dtype=float),
        "trading_gain": np.array([None if final is None else final - idle for final in finals], dtype=float),
        "forecast_reward": np.array([_forecast_reward(own, settings) for own in histories], dtype=float),
    }


def _forecast_reward(history: History, settings: MarketSettings) -> Fraction:
    prices = {past.round: float(past.price) for past in history}
    made = [(past.round + ahead, price) for past in history for ahead, price in past.forecasts.items()]
    # Rounded, so that a forecast exactly at the tolerance is not decided by binary fractions.
    misses = [round(abs(prices[due] - price), 9) for due, price in made if due in prices]
    return sum(miss <= settings.forecast_tolerance for miss in misses) * exact(settings.forecast_reward)


def _predictability(
    histories: Sequence[History], types: Array, last: Floats, values: Floats, band: Array
) -> dict[str, Floats]:
    orders = np.array([[_side_and_price(past.orders) for past in own] for own in histories])
    hits = np.full((2, len(histories), len(last)), np.nan)
    for alike in (types == kind for kind in np.unique(types)):
        hits[0, alike] = side_hits(orders[alike, :, 0], last, values)
        hits[1, alike] = quote_hits(orders[alike, :, 1], last, values, *band)
    side, quote = divide(np.nansum(hits, axis=2), np.isfinite(hits).sum(axis=2))
    return {"side_predictability": side, "quote_predictability": quote}


def _side_and_price(orders: Sequence[Outcome | RecordedOrder]) -> tuple[float, float]:
    """The net side and the mean limit price of the orders that were not rejected. NaN where there is none."""
    valid = [order for order in orders if not order.rejected]
    if not valid:
        return np.nan, np.nan
    net = sum(order.quantity if order.side == BUY else -order.quantity for order in valid)
    quote = sum(order.quantity * order.price for order in valid) / sum(order.quantity for order in valid)
    return (float(np.sign(net)) if net else np.nan), quote


def _counts(history: History) -> Counter[str]:
    orders = [order for past in history for order in past.orders]
    return Counter(
        decisions=len(history),
        failed_decisions=sum(bool(past.failure) for past in history),
        reflections=0,
        failed_reflections=0,
        orders=len(orders),
        rejected_orders=sum(bool(order.rejected) for order in orders),
        shares_traded=sum(order.filled or 0 for order in orders),
    )
