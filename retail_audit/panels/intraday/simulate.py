"""A seeded market in which nothing can be predicted, unless an effect is planted."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from retail_audit.core.arrays import BPS, Floats
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.fields import Settings, setting, value_type
from retail_audit.panels.intraday.panel import Panel

PREFIX = "sim:"
_FIRST_DATE = np.array(["2001-01-01"], dtype="datetime64[D]")
_MOST_PRICES = 1_000_000_000  # 8 GB
_MOST_STOCK_DAYS = 5_000_000


@dataclass(frozen=True, kw_only=True)
class SimulatedMarket(Settings):
    """The options of `sim:`."""

    dates: int = setting(60, min=1, max=50_000)
    stocks: int = setting(25, min=1, max=100_000)
    seed: int = 0
    minutes: int = setting(390, min=3, max=24 * 60)
    volatility_bps: float = setting(200.0, max=2000)
    factor: float = setting(0.3, max=1)
    tails: float = 4.0
    clustering: float = setting(1.0, max=1)
    drift_bps: float = setting(0.0, min=-2000, max=2000)
    momentum: float = setting(0.0, max=0.9)
    reversal: float = setting(0.0, max=0.9)
    span: int = setting(10, min=1)
    bounce_bps: float = setting(0.0, max=500)

    def __post_init__(self) -> None:
        if self.tails and not 2.5 <= self.tails < np.inf:
            raise InputError(f"tails is {self.tails!r}. Give a number of 2.5 or more.")
        super().__post_init__()
        if self.momentum and self.reversal:
            raise InputError("sim: momentum and reversal would cancel. Plant one of them.")
        stock_days = self.dates * self.stocks
        if stock_days > _MOST_STOCK_DAYS or stock_days * self.minutes > _MOST_PRICES:
            raise InputError(
                f"sim: asks for {stock_days:,} stock-days with {stock_days * self.minutes:,} prices, and the limits "
                f"are {_MOST_STOCK_DAYS:,} and {_MOST_PRICES:,}. Lower dates or stocks."
            )


def parse_market(spec: str, minutes: int) -> SimulatedMarket:
    """Read `sim:name=value,...`. `minutes` is the session's length unless the spec gives one."""
    return SimulatedMarket(**{"minutes": minutes, **parse_options(spec, SimulatedMarket)})


def parse_options(spec: str, record: type[Settings]) -> dict[str, Any]:
    """Read the values that `sim:name=value,...` gives for a record's fields."""
    known, options = {one.name: value_type(one) for one in fields(record)}, {}
    for item in filter(str.strip, spec.removeprefix(PREFIX).split(",")):
        name, _, value = (part.strip() for part in item.partition("="))
        if name not in known:
            raise unknown_name("sim: option", name, known)
        if name in options:
            raise InputError(f"{spec} sets {name} twice. Keep one.")
        try:
            options[name] = known[name](value)
        except ValueError:
            kind = "whole number" if known[name] is int else "number"
            raise InputError(f'{spec}: {name} is "{value}". Give a {kind}, as in {name}=10.') from None
    return options


def simulate(market: SimulatedMarket) -> Panel:
    """Draw the market. Each date has its own seed, so more dates extend it without changing it."""
    prices = np.empty((market.dates * market.stocks, market.minutes))
    for date in range(market.dates):
        prices[date * market.stocks : (date + 1) * market.stocks] = _day(market, date)
    digits = max(3, len(str(market.stocks)))
    symbols = np.array([f"SIM{stock + 1:0{digits}}" for stock in range(market.stocks)], dtype=object)
    planted = [name for name in ("momentum", "reversal", "bounce_bps") if getattr(market, name)]
    return Panel(
        dates=np.repeat(np.busday_offset(_FIRST_DATE, np.arange(market.dates)), market.stocks),
        symbols=np.tile(symbols, market.dates),
        prices=prices,
        bar_minutes=1,
        session_minutes=market.minutes,
        notes=(
            f"Simulated market with planted {' and '.join(planted)}."
            if planted
            else "Simulated market: no return can be predicted from earlier prices.",
        ),
    )


def _day(market: SimulatedMarket, date: int) -> Floats:
    random = np.random.default_rng(derive_seed(market.seed, "market", date))

    def shocks(rows: int) -> Floats:
        shape = (rows, market.minutes)
        if not market.tails:
            return random.standard_normal(shape)
        return random.standard_t(market.tails, shape) * np.sqrt(1 - 2 / market.tails)

    def levels(rows: int) -> Floats:
        spread = 0.25 * market.clustering
        return np.exp(spread * random.standard_normal((rows, 1)) - spread**2)  # Mean square 1.

    clock = np.linspace(0, 1, market.minutes)
    smile = 1 + market.clustering * (1.5 * np.exp(-8 * clock) + 0.5 * np.exp(-12 * (1 - clock)))
    scale = market.volatility_bps / BPS * smile / np.sqrt(np.sum(smile**2))
    noise = np.sqrt(market.factor) * shocks(1) + np.sqrt(1 - market.factor) * shocks(market.stocks)
    returns = noise * scale * levels(1) * levels(market.stocks) + market.drift_bps / BPS / market.minutes
    returns[:, 0] = 0
    if slope := market.momentum - market.reversal:
        for start in range(market.span, market.minutes, market.span):
            before = returns[:, start - market.span : start].sum(axis=1, keepdims=True)
            returns[:, start : start + market.span] += slope * before / market.span
    # Simple returns, cut off alike on both sides, keep the price a martingale and above zero.
    prices = np.cumprod(1 + returns.clip(-0.5, 0.5), axis=1)
    if market.bounce_bps:
        prices *= 1 + market.bounce_bps / BPS * random.choice([-1, 1], prices.shape)
    # Rounding hides last-digit differences between CPUs, so a run can resume on another machine.
    return np.maximum(np.round(prices / prices[:, :1] * 100, 6), 1e-6)
