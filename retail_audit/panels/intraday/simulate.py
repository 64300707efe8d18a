"""A seeded market in which nothing can be predicted, unless an effect is planted."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from retail_audit.core.arrays import BPS, Floats
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.fields import check_number, check_whole
from retail_audit.panels.intraday.panel import Panel

PREFIX = "sim:"
_FIRST_DATE = np.array(["2001-01-01"], dtype="datetime64[D]")
_MOST_PRICES = 1_000_000_000
_WHOLE = ("dates", "stocks", "seed", "minutes", "span")


@dataclass(frozen=True, kw_only=True)
class SimulatedMarket:
    """The options of `sim:`."""

    dates: int = 60
    stocks: int = 25
    seed: int = 0
    minutes: int = 390
    volatility_bps: float = 200.0
    factor: float = 0.3
    tails: float = 4.0
    clustering: float = 1.0
    drift_bps: float = 0.0
    momentum: float = 0.0
    reversal: float = 0.0
    span: int = 10
    bounce_bps: float = 0.0

    def __post_init__(self) -> None:
        for name, least in zip(_WHOLE, (1, 1, 0, 3, 1), strict=True):
            check_whole(self, name, least)
        check_number(self, "volatility_bps", 0, 2000)
        check_number(self, "factor", 0, 1)
        check_number(self, "clustering", 0, 1)
        check_number(self, "drift_bps", -2000, 2000)
        check_number(self, "momentum", 0, 0.9)
        check_number(self, "reversal", 0, 0.9)
        check_number(self, "bounce_bps", 0, 500)
        if self.tails != 0:
            check_number(self, "tails", 2.5)
        if self.momentum and self.reversal:
            raise InputError("sim: momentum and reversal would cancel. Plant one of them.")
        if self.dates * self.stocks * self.minutes > _MOST_PRICES:
            raise InputError(f"sim: asks for over {_MOST_PRICES:,} prices. Lower dates or stocks.")


def parse_market(spec: str, minutes: int) -> SimulatedMarket:
    """Read `sim:name=value,...`. `minutes` is the session's length unless the spec gives one."""
    options = parse_options(spec, [field.name for field in fields(SimulatedMarket)], _WHOLE)
    return SimulatedMarket(**{"minutes": minutes, **options})  # type: ignore[arg-type]


def parse_options(spec: str, known: Sequence[str], whole: Sequence[str]) -> dict[str, int | float]:
    options: dict[str, int | float] = {}
    for item in filter(str.strip, spec.removeprefix(PREFIX).split(",")):
        name, _, value = (part.strip() for part in item.partition("="))
        if name not in known:
            raise unknown_name("sim: option", name, known)
        if name in options:
            raise InputError(f"{spec} sets {name} twice. Keep one.")
        try:
            options[name] = int(value) if name in whole else float(value)
        except ValueError:
            kind = "whole number" if name in whole else "number"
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
