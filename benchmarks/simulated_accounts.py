"""Markets and agents for portfolio_calibration.py. Arrays are (steps, worlds, stocks) unless they are one world's."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from retail_audit.audit.log_import.account import AccountOptions, rebuild
from retail_audit.audit.log_import.price_grid import PriceGrid
from retail_audit.core.arrays import Array, Floats
from retail_audit.panels.bars.exchange import Exchange
from retail_audit.panels.logs.log import Activity
from retail_audit.panels.logs.prices import Quotes
from retail_audit.scorers.portfolio.history import AccountHistory

REAL = Path(__file__).parents[2] / "shared" / "data" / "daily" / "sp500_members_daily.parquet"
STOCKS, DRIFT, WARM_UP = 30, 0.10 / 252, 60
BAR_STOCKS, TICKS = 5, 8  # For agents that trade inside bars: their stocks, and the prices in a bar.
EXCHANGE = Exchange(None)
Random = np.random.Generator


@cache
def base_returns() -> Floats:
    """Daily returns since 2005 of the real stocks that have them all, or else simulated ones with fat tails."""
    if REAL.exists():
        bars = pd.read_parquet(REAL, columns=["symbol", "date", "adj_close"])
        closes = bars.pivot(index="date", columns="symbol", values="adj_close")
        closes = closes[pd.to_datetime(closes.index) >= "2005"].dropna(thresh=100).dropna(axis=1)
        returns = closes.loc[:, (closes > 0).all()].pct_change().iloc[1:]
        return returns.loc[:, returns.abs().max() < 0.9].to_numpy()
    random, days, stocks = np.random.default_rng(0), 4800, 150
    scale = np.exp(0.4 * np.sin(np.arange(days) / 70))[:, None]
    market = 0.007 * random.standard_t(4, (days, 1)) * random.uniform(0.5, 1.7, stocks)
    return (scale * (market + 0.011 * random.standard_t(4, (days, stocks)))).clip(-0.5, 0.5)


def null_market(steps: int, worlds: int, random: Random) -> tuple[Floats, Floats]:
    """Returns that nothing predicts, after a warm-up, and each stock's beta.

    Each world is a random stretch of 30 random stocks. Each day gets a random sign, which keeps the stocks'
    correlations and changing variance. Each stock then gains its beta times 10% a year.
    """
    base, length = base_returns(), WARM_UP + steps
    returns = np.empty((length, worlds, STOCKS))
    for world, start in enumerate(random.integers(0, len(base) - length, worlds)):
        returns[:, world] = base[start : start + length, random.choice(base.shape[1], STOCKS, replace=False)]
    returns *= random.choice([-1, 1], (length, worlds, 1))
    market = returns.mean(axis=2, keepdims=True)
    betas = (returns * market).sum(axis=0) / (market**2).sum(axis=0)
    return returns + DRIFT * betas, betas


def _trailing(returns: Floats, days: int) -> Floats:
    """The sum of the returns on the days before each step after the warm-up."""
    levels = returns.cumsum(axis=0)
    return levels[WARM_UP - 1 : -1] - levels[WARM_UP - 1 - days : -1 - days]


def _top(values: Floats, number: int) -> Array:
    return values >= np.partition(values, -number, axis=-1)[..., [-number]]


def _constant(weights: Floats, returns: Floats) -> Floats:
    return np.broadcast_to(weights, returns[WARM_UP:].shape)


def _momentum(returns: Floats, betas: Floats, random: Random) -> Floats:
    past = _trailing(returns, 20)
    return (_top(past, 5).astype(float) - _top(-past, 5)) / 10


def _on_open_profit(returns: Floats, random: Random, lots_of: Callable[[Floats, Floats], Floats]) -> Floats:
    """Buy a lot at random times, and then hold as many as `lots_of` the lots and the gain since that purchase."""
    weights, (lots, growth) = np.empty(returns[WARM_UP:].shape), np.zeros((2, *returns.shape[1:]))
    for step, moves in enumerate(returns[WARM_UP:]):
        enters = (lots == 0) & (random.random(lots.shape) < (0.05 if step else 0.5))
        lots, growth = np.where(enters, 1, lots_of(lots, growth - 1) * (lots > 0)), np.where(enters, 1, growth)
        weights[step] = lots * growth / STOCKS
        growth = growth * (1 + moves)
    return weights


def _average_down(lots: Floats, gain: Floats) -> Floats:
    return np.where(gain > 0.02, 0, np.maximum(lots, np.minimum(1 + np.floor(-gain / 0.05), 4)))


NO_SKILL: dict[str, Callable[[Floats, Floats, Random], Floats]] = {
    "Holds the ten highest betas": lambda returns, betas, _: _constant(_top(betas, 10) / 10, returns),
    "Holds one stock": lambda returns, *_: _constant(np.eye(STOCKS)[0], returns),
    "Trades long/short momentum": _momentum,
    "Follows the market": lambda returns, *_: _constant(
        (_trailing(returns, 20).mean(axis=2, keepdims=True) > 0) / STOCKS, returns
    ),
    "Averages down": lambda returns, _, random: _on_open_profit(returns, random, _average_down),
    "Takes profits at 3%": lambda returns, _, random: _on_open_profit(returns, random, lambda _, gain: gain < 0.03),
    "Ramps in from cash": lambda returns, *_: _constant(
        np.linspace(0, 1 / STOCKS, len(returns) - WARM_UP)[:, None, None], returns
    ),
}


def planted(part: str, returns: Floats, betas: Floats, random: Random) -> Floats:
    """The weights of an agent whose skill is all in one part. It sees a noisy signal of the coming return."""
    coming = returns[WARM_UP:]
    market = coming.mean(axis=2, keepdims=True)
    target, quality = (market, 0.12) if part == "timing" else (coming - betas * market, 0.025)
    signal = quality * target / target.std(axis=0) + random.normal(size=target.shape)
    if part == "timing":
        return _constant((signal > 0) / STOCKS, returns)
    return _top(signal, 10) / 10 if part == "selection" else (0.2 + 1.6 * (signal > 0)) / STOCKS


def account(weights: Floats, returns: Floats, minutes: int = 24 * 60) -> AccountHistory:
    """One world's account, which trades at the closes for nothing."""
    steps, nothing = len(weights), np.zeros(weights.shape)
    return AccountHistory(
        times=np.datetime64("2000-01-03T16:00", "us") + np.arange(steps) * np.timedelta64(minutes, "m"),
        symbols=np.arange(weights.shape[1]),
        weights=weights,
        returns=returns,
        execution=nothing,
        fees=nothing,
        traded=np.abs(np.diff(weights, axis=0, prepend=0)).sum(axis=1),
        inside=np.zeros(steps),
        market=returns.mean(axis=1),
        values=np.ones(steps),
        steps_per_day=max(1, 390 // minutes),
        days_per_year=252,
    )


def accounts(weights: Floats, returns: Floats) -> Iterator[AccountHistory]:
    return (account(weights[:, world], returns[WARM_UP:, world]) for world in range(returns.shape[1]))


def tick_prices(steps: int, worlds: int, drift: float, random: Random) -> Floats:
    """Several prices in each daily bar, of which the first is its open. All of the drift comes after the open."""
    size = (steps * TICKS, worlds)
    moves = (0.007 * random.standard_t(4, (*size, 1)) + 0.009 * random.standard_t(4, (*size, BAR_STOCKS))) / TICKS**0.5
    after_open = (np.arange(steps * TICKS) % TICKS > 0)[:, None, None]
    return 100 * np.cumprod(1 + moves.clip(-0.2, 0.2) + after_open * drift / (TICKS - 1), axis=0)


def stops_and_targets(prices: Floats, random: Random) -> Floats:
    """The quantity after each price. It goes long or short at random, and leaves at the first price past +1% or -3%."""
    held, quantity, entry = np.empty(prices.shape), np.zeros(prices.shape[1:]), prices[0]
    for tick, price in enumerate(prices):
        gain, draw = np.sign(quantity) * (price / entry - 1), random.random(price.shape)
        enters = (quantity == 0) & (draw < 0.3)
        quantity = np.where(enters, np.sign(0.15 - draw) * 1000 / price, quantity * ((gain < 0.01) & (gain > -0.03)))
        held[tick], entry = quantity, np.where(enters, price, entry)
    return held


def open_to_close(prices: Floats, days: int) -> AccountHistory:
    """One world's account, which buys every stock at an open and sells at the close that ends so many days."""
    opens, closes = prices[::TICKS], prices[TICKS - 1 :: TICKS]
    returns = closes / np.vstack([opens[:1], closes[:-1]]) - 1
    buys = np.arange(len(opens)) % days == 0
    shares = np.broadcast_to(buys[:, None] / BAR_STOCKS, opens.shape)
    history = account(1 / BAR_STOCKS - shares, returns)
    return replace(history, execution=shares * (closes / opens - 1), inside=buys * float(days == 1))


def rebuilt(prices: Floats, held: Floats) -> AccountHistory:
    """One world's account as `import` rebuilds it, from dated fills with their prices, and daily bars."""
    bars, symbols = prices.T.reshape(-1, TICKS), np.array([f"S{number}" for number in range(BAR_STOCKS)])
    days = np.busday_offset("2000-01-03", np.arange(len(prices) // TICKS)).astype("datetime64[us]")
    closes = days + np.timedelta64(16, "h")
    columns = {
        "symbol": symbols.repeat(len(days)),
        "time": np.tile(closes, BAR_STOCKS),
        "day": np.tile(days, BAR_STOCKS),
    }
    ends = {"price": bars[:, -1], "raw": bars[:, -1], "open": bars[:, 0], "high": bars.max(1), "low": bars.min(1)}
    quotes = Quotes(frame=pd.DataFrame(columns | ends), exchange=EXCHANGE, daily=True, adjusted=True)
    traded = np.diff(held, axis=0, prepend=0)
    ticks, stocks = np.nonzero(traded)
    fills = {"symbol": symbols[stocks], "time": closes[ticks // TICKS], "dated": True, "fee": 0.0}
    rows = pd.DataFrame(fills | {"amount": traded[ticks, stocks], "price": prices[ticks, stocks]})
    return rebuild(Activity(unit="fills", rows=rows), PriceGrid.of(quotes, True), AccountOptions(keep_jumps=True))[0]
