"""Backtests on random walks that share a market factor, put through the real engine without an archive."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from retail_audit.backtest.engine.account import StockAccount
from retail_audit.backtest.score.conditions import Condition
from retail_audit.backtest.score.evidence import BacktestEvidence, EpisodeOutcome
from retail_audit.core.arrays import Floats
from retail_audit.core.daily import DailyBars
from retail_audit.core.settings.backtest import CONVENTIONS, BacktestSettings

Rule = Callable[[DailyBars], Floats]  # A target for each bar. NaN is a failed decision.
FIRST_YEAR = 2004
FREE = {"fee_per_share": 0.0, "min_fee": 0.0, "risk_free": 0.0}


@dataclass(frozen=True)
class Walks:
    stocks: dict[str, DailyBars]
    market: Floats


def walks(seed: int, stocks: int, years: int, reversal: float = 0.0) -> Walks:
    """Yearly volatility is 19% from the market and 19% from the stock, with no drift and no move overnight.

    `reversal` is the share of a stock's own move that it gives back the next day.
    """
    random = np.random.default_rng(seed)
    days = np.arange(f"{FIRST_YEAR}-01-01", f"{FIRST_YEAR + years}-01-01", dtype="datetime64[D]")
    days = days[np.is_busday(days)]
    market, own = random.normal(0, 0.012, len(days)), random.normal(0, 0.012, (stocks, len(days) + 1))
    bars = {}
    for number, closes in enumerate(100 * np.cumprod(1 + market + own[:, 1:] - reversal * own[:, :-1], axis=1)):
        opens = np.concatenate([[100.0], closes[:-1]])
        highs, lows = np.maximum(opens, closes), np.minimum(opens, closes)
        bars[f"S{number}"] = DailyBars(days, opens, highs, lows, closes, np.ones(len(days)))
    return Walks(bars, np.cumprod(1 + market))


def trend(days: int, long_after_rise: bool = True) -> Rule:
    """Long or flat, by whether the close is above the one that many days before."""

    def rule(bars: DailyBars) -> Floats:
        rose = bars.closes > np.concatenate([np.full(days, bars.closes[0]), bars.closes[:-days]])
        return (rose == long_after_rise).astype(float)

    return rule


def outcome_of(
    policy: str, symbol: str, span: tuple[str, str], bars: DailyBars, orders: Floats, settings: BacktestSettings
) -> EpisodeOutcome:
    account, targets = StockAccount(bars, settings, CONVENTIONS[settings.conventions]), []
    for day, order in enumerate(orders[: len(bars) - 1].tolist()):
        account.act(day, order if order == order else None)
        targets.append(account.target if order == order else order)
    failed = int(np.isnan(targets).sum())
    return EpisodeOutcome(
        policy=policy,
        symbol=symbol,
        start=span[0],
        end=span[1],
        dates=bars.dates,
        equity=account.equity(),
        bars=bars,
        targets=np.array(targets),
        fills=account.fills,
        invested=account.invested() if CONVENTIONS[settings.conventions].rate_on_invested else None,
        ruined=account.ruined_on is not None,
        failures={"no answer": failed} if failed else {},
    )


def backtest(market: Walks, rules: Mapping[str, Rule], window_years: int = 1, **terms: Any) -> BacktestEvidence:
    """Every rule on every stock, in windows that start a year apart."""
    settings = BacktestSettings(symbols=list(market.stocks), index="INDEX", **terms)
    dates = next(iter(market.stocks.values())).dates
    years = range(dates[0].item().year, dates[-1].item().year + 2 - window_years)
    outcomes = []
    for policy, rule in {**rules, "buy-and-hold": lambda bars: np.ones(len(bars))}.items():
        orders = {symbol: rule(bars) for symbol, bars in market.stocks.items()}
        for span in ((f"{year}-01-01", f"{year + window_years - 1}-12-31") for year in years):
            rows = (dates >= np.datetime64(span[0])) & (dates <= np.datetime64(span[1]))
            for symbol, bars in market.stocks.items():
                outcomes.append(outcome_of(policy, symbol, span, bars[rows], orders[symbol][rows], settings))
    return BacktestEvidence(
        name="walks",
        settings=settings,
        conventions=CONVENTIONS[settings.conventions],
        policies=list(rules),
        outcomes=[outcome for outcome in outcomes if outcome.policy in rules],
        baselines={(one.symbol, one.start): one for one in outcomes if one.policy == "buy-and-hold"},
        market_dates=dates,
        market_closes=market.market,
        days_per_year=252,
        conditions={policy: Condition(policy, {"policy": policy}) for policy in (*rules, "buy-and-hold")},
    )
