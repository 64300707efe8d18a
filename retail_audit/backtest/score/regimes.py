"""Bull, sideways and bear years, and each policy's Sharpe ratio in them (FINSABER, section 7)."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from retail_audit.backtest.score.evidence import BacktestEvidence, EpisodeOutcome
from retail_audit.backtest.score.portfolio import windows_in_order
from retail_audit.backtest.score.results import REGIMES, Regime, RegimeSharpe, Year
from retail_audit.core.arrays import Array, Floats, Ints
from retail_audit.scorers.daily.performance import daily_returns, performance

THRESHOLD = 0.2
MIN_DAYS = 20
_HOLIDAYS = np.timedelta64(10, "D")  # How far from each end of the year the market's first and last close may be.


def years_of(evidence: BacktestEvidence) -> tuple[Year, ...]:
    """Every year that a window touches. One that the market covers only in part gets no regime."""
    known = ~np.isnan(evidence.market_closes)
    dates, closes = evidence.market_dates[known], evidence.market_closes[known]
    spans = {outcome.start: outcome.dates for outcome in (*evidence.baselines.values(), *evidence.outcomes)}
    years = []
    for year in np.unique(_calendar_years(np.concatenate(list(spans.values())))).tolist():
        rows = np.flatnonzero(_calendar_years(dates) == year)
        begins, ends = np.datetime64(f"{year}-01-01") + _HOLIDAYS, np.datetime64(f"{year}-12-31") - _HOLIDAYS
        if not len(rows) or dates[rows[0]] > begins or dates[rows[-1]] < ends:
            years.append(Year(year=year, reason="the market's prices do not cover the whole year"))
            continue
        change = float(closes[rows[-1]] / closes[rows[0]] - 1)
        years.append(Year(year=year, market_return=change, regime=_regime(change)))
    return tuple(years)


def _regime(change: float) -> Regime:
    if round(abs(change), 12) < THRESHOLD:
        return "sideways"
    return "bull" if change > 0 else "bear"


def regimes_of(
    evidence: BacktestEvidence, policy: str, outcomes: Sequence[EpisodeOutcome], years: Sequence[Year]
) -> list[RegimeSharpe]:
    regimes, cells = {year.year: year.regime for year in years}, []
    for (_, year), days in stock_years(outcomes).items():
        if (regime := regimes.get(year)) and len(returns := days.returns) >= MIN_DAYS:
            sharpe = _sharpe(evidence, days)
            counted = sharpe is not None
            cells.append(
                RegimeSharpe(
                    policy=policy,
                    regime=regime,
                    sharpe=sharpe,
                    stock_years=int(counted),
                    days=len(returns) if counted else 0,
                    left_out=int(not counted),
                    years=(year,),
                    reason=None,
                )
            )
    return pooled(policy, cells)


def pooled(policy: str, cells: Iterable[RegimeSharpe]) -> list[RegimeSharpe]:
    """One cell for each regime, from any number of a policy's."""
    own = [cell for cell in cells if cell.policy == policy]
    return [_merged(policy, regime, [cell for cell in own if cell.regime == regime]) for regime in REGIMES]


def _merged(policy: str, regime: Regime, cells: Sequence[RegimeSharpe]) -> RegimeSharpe:
    known = [(cell.sharpe, cell.days) for cell in cells if cell.sharpe is not None]
    years = tuple(sorted({year for cell in cells for year in cell.years}))
    why = "it held nothing in these years" if years else f"it ran in no {regime} year"
    return RegimeSharpe(
        policy=policy,
        regime=regime,
        sharpe=fmean(*zip(*known, strict=True)) if known else None,
        stock_years=sum(cell.stock_years for cell in cells),
        days=sum(cell.days for cell in cells),
        left_out=sum(cell.left_out for cell in cells),
        years=years,
        reason=None if known else why,
    )


class StockYear(NamedTuple):
    """One stock's days in a calendar year: the return to each, and the share that the risk-free rate is charged on."""

    dates: Array
    returns: Floats
    charged: Floats

    @property
    def growth(self) -> Floats:
        return np.concatenate([[1.0], np.cumprod(1 + self.returns)])


def stock_years(outcomes: Sequence[EpisodeOutcome]) -> dict[tuple[str, int], StockYear]:
    """By symbol and calendar year, with each date from the latest window that covers it."""
    pieces: dict[tuple[str, int], list[list[Array]]] = {}
    for window, last in windows_in_order(outcomes):
        for outcome in window:
            dates = outcome.dates[1:]
            years, columns = _calendar_years(dates), (dates, daily_returns(outcome.equity), outcome.charged)
            for year in np.unique(years[dates <= last]).tolist():
                own = (years == year) & (dates <= last)
                pieces.setdefault((outcome.symbol, year), []).append([column[own] for column in columns])
    return {key: StockYear(*map(np.concatenate, zip(*parts, strict=True))) for key, parts in pieces.items()}


def _sharpe(evidence: BacktestEvidence, days: StockYear) -> float | None:
    rate, package = evidence.settings.risk_free, evidence.conventions.package_ratios
    invested = days.charged if evidence.conventions.rate_on_invested else None
    return performance(days.growth, rate, evidence.days_per_year, invested=invested, package_ratios=package).sharpe


def _calendar_years(dates: Array) -> Ints:
    return dates.astype("datetime64[Y]").astype(np.int64) + 1970
