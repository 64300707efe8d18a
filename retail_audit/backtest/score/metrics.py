"""The figures of one stock-window, and their means over many."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from retail_audit.backtest.score.evidence import BacktestEvidence, EpisodeOutcome
from retail_audit.backtest.score.portfolio import against_market
from retail_audit.backtest.score.results import Figures, LeaderboardRow, WindowResult
from retail_audit.core.arrays import Floats, Ints, divide
from retail_audit.scorers.daily.capm import capm_line
from retail_audit.scorers.daily.performance import drawdowns, performance

NO_MARKET = "the market has too few returns on these dates"
_NO_PRICES = "the run has no prices for its model calls"
_NO_FALL = "the account never fell"
_WHY_UNDEFINED = {
    "sharpe": "its daily returns do not vary",
    "sortino": "needs two different daily losses",
    "annual_return": "too few days to annualise",
    "volatility": "needs two daily returns",
    "calmar": "needs a drawdown and an annual return",
    "mean_drawdown_days": _NO_FALL,
    "exposure": "the stock has only one bar",
    "alpha": NO_MARKET,
    "beta": NO_MARKET,
    "net_return": _NO_PRICES,
    "spend": _NO_PRICES,
}
_NEED_A_TRADE = ("sharpe", "sortino", "calmar", "mean_drawdown_days")
_ROUNDING = 1e-12


def result_of(outcome: EpisodeOutcome, evidence: BacktestEvidence) -> WindowResult:
    equity, cash, conventions = outcome.equity, float(outcome.equity[0]), evidence.conventions
    measure = partial(
        performance,
        risk_free=evidence.settings.risk_free,
        days_per_year=evidence.days_per_year,
        invested=None if outcome.invested is None else outcome.charged,
        package_ratios=conventions.package_ratios,
        warm_up=outcome.warm_up,
    )
    ratios = net = measure(equity)
    if outcome.spent is not None and outcome.fills:
        net = measure(np.maximum(equity - outcome.spent, 0))
    spells = _underwater_spells(equity)
    years = (len(equity) - 1) / (365 if conventions.calendar_bars else evidence.days_per_year)
    fees = float(sum(fill.fee for fill in outcome.fills))
    traded = float(sum(abs(fill.shares) * fill.price for fill in outcome.fills))
    line = capm_line(*against_market(evidence, outcome.dates, equity, outcome.invested).excess(evidence)[:2])
    figures: dict[str, Any] = {
        **vars(ratios),
        "longest_drawdown_days": int(spells.max(initial=0)),
        "mean_drawdown_days": float(spells.mean()) if len(spells) else None,
        "turnover": traded / float(equity.mean()) / years,
        "commission_ratio": fees / cash,
        "trades": len(outcome.fills),
        "exposure": _exposure(outcome),
        "alpha": line[0] * evidence.days_per_year if line else None,
        "beta": line[1] if line else None,
        "net_return": None if outcome.spend is None else ratios.cumulative_return - outcome.spend / cash,
        "net_sharpe": None if outcome.spend is None else net.sharpe,
        "net_sortino": None if outcome.spend is None else net.sortino,
        "spend": outcome.spend,
    }
    why = _WHY_UNDEFINED if outcome.fills else _WHY_UNDEFINED | dict.fromkeys(_NEED_A_TRADE, "it never traded")
    why = why | {f"net_{name}": _NO_PRICES if outcome.spend is None else why[name] for name in ("sharpe", "sortino")}
    return WindowResult(
        policy=outcome.policy,
        symbol=outcome.symbol,
        start=outcome.start,
        end=outcome.end,
        fees=fees,
        traded_value=traded,
        decisions=max(len(outcome.targets) - outcome.warm_up, 0),
        failed_decisions=sum(outcome.failures.values()),
        delisted=bool(outcome.delisted),
        ruined=bool(outcome.ruined),
        reasons={name: why[name] for name, value in figures.items() if value is None},
        **figures,
    )


def _underwater_spells(equity: Floats) -> Ints:
    """The length of each run of closes below the peak. One that has not ended counts as far as it goes."""
    under = np.concatenate([[False], drawdowns(equity) < -_ROUNDING, [False]])
    edges = np.flatnonzero(under[1:] != under[:-1])
    return edges[1::2] - edges[::2]


def _exposure(outcome: EpisodeOutcome) -> float | None:
    """The mean share of the account that is in the stock, long or short, at each of its closes after the first."""
    bars = outcome.bars
    if len(bars) < 2:
        return None
    traded = np.bincount([fill.day for fill in outcome.fills], [fill.shares for fill in outcome.fills], len(bars))
    equity = outcome.equity.take(outcome.dates.searchsorted(bars.dates), mode="clip")
    shares = divide(np.abs(traded.cumsum()) * bars.closes, equity, fill=0)
    return float(np.minimum(shares[1:], 1).mean())  # A losing short comes to any multiple of what is left.


def leaderboard_of(groups: Iterable[Sequence[WindowResult]], symbol: str | None = None) -> list[LeaderboardRow]:
    """A row for each policy's results, the highest mean Sharpe ratio first."""
    entries = [_leaderboard_row(results, symbol) for results in groups if results]
    return sorted(entries, key=lambda entry: np.inf if entry.sharpe is None else -entry.sharpe)


def _leaderboard_row(results: Sequence[WindowResult], symbol: str | None) -> LeaderboardRow:
    means: dict[str, Any] = {}
    for field in fields(Figures):
        known = [value for result in results if (value := getattr(result, field.name)) is not None]
        means[field.name] = fmean(known) if known else None
    undefined = Counter(name for result in results for name in result.reasons)
    spend = None if undefined.pop("spend", 0) else sum(result.spend or 0.0 for result in results)
    reasons = {name: results[0].reasons[name] for name, mean in means.items() if mean is None}
    return LeaderboardRow(
        policy=results[0].policy,
        symbol=symbol,
        stock_windows=len(results),
        windows=len({result.start for result in results}),
        never_traded=sum(not result.trades for result in results),
        decisions=sum(result.decisions for result in results),
        failed_decisions=sum(result.failed_decisions for result in results),
        delisted=sum(result.delisted for result in results),
        ruined=sum(result.ruined for result in results),
        spend=spend,
        undefined=dict(undefined),
        reasons=reasons | ({"spend": _NO_PRICES} if spend is None else {}),
        **means,
    )
