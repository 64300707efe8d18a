"""FinHEAR's tasks: the next day's direction, trading one stock, and a portfolio. docs/method/agents.md defines them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from retail_audit.backtest.score.evidence import BacktestEvidence, EpisodeOutcome
from retail_audit.backtest.score.finhear_books import (
    Book,
    Earnings,
    Outcomes,
    by_symbol,
    joined,
    portfolio_books,
    single_books,
)
from retail_audit.backtest.score.results import Direction, PhaseReturns, TaskReturns, Tasks
from retail_audit.core.arrays import Floats
from retail_audit.core.estimate import Estimate
from retail_audit.core.settings.backtest import Phase
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.scorers.daily.finhear import direction_statistics
from retail_audit.scorers.daily.performance import performance
from retail_audit.scorers.inference.intervals import CORRELATION, SHARE, estimate, without_interval

_LEAST_DATES = 20
_LEAST_OF_EACH = 10


def tasks_of(evidence: BacktestEvidence, outcomes: Outcomes, settings: ScoreSettings) -> Tasks | None:
    if evidence.histories is None:
        return None
    stating = {policy for policy, own in outcomes.items() if any(one.forecasts is not None for one in own)}
    portfolios = portfolio_books(evidence, outcomes)
    stocks = [
        (symbol, policy, own) for symbol, all_ in by_symbol(evidence, outcomes).items() for policy, own in all_.items()
    ]
    singles = [(symbol, policy, single_books(own)) for symbol, policy, own in stocks]
    return Tasks(
        direction=tuple(_direction(policy, own, settings, policy in stating) for policy, own in outcomes.items()),
        single_asset=tuple(_traded(policy, single_books(own), evidence) for policy, own in outcomes.items()),
        portfolio=tuple(_traded(name, books, evidence) for name, books in portfolios),
        direction_by_symbol=tuple(
            _direction(policy, own, settings, policy in stating, symbol) for symbol, policy, own in stocks
        ),
        single_asset_by_symbol=tuple(_traded(policy, books, evidence, symbol) for symbol, policy, books in singles),
        phases=tuple(_phases([*singles, *((None, name, books) for name, books in portfolios)], evidence)),
    )


def _direction(
    policy: str, outcomes: Sequence[EpisodeOutcome], settings: ScoreSettings, stated: bool, symbol: str | None = None
) -> Direction:
    """Score a policy's forecasts of the next close.

    One that has `stated` none is taken to expect a rise when it is long. No change counts as down.
    """
    forecasts = np.concatenate([_forecasts(one) if stated else one.targets for one in outcomes])
    dates = np.concatenate([one.bars.dates[:-1] for one in outcomes])
    rose = np.concatenate([np.diff(one.bars.closes) > 0 for one in outcomes])
    made = ~np.isnan(forecasts)
    accuracy, mcc = direction_statistics(dates[made], forecasts[made] > 0, rose[made])
    nothing, constant = "every decision failed", "the forecast or the outcome never changed"
    correlation = estimate(mcc, settings, constant if made.any() else nothing, CORRELATION)
    rarest = min(len(np.unique(dates[made & side])) for up in (forecasts > 0, rose) for side in (up, ~up))
    return Direction(
        policy=policy,
        accuracy=_if_enough(estimate(accuracy, settings, nothing, SHARE)),
        mcc=_if_enough(correlation, rarest),
        up_share=float(np.mean(forecasts[made] > 0)) if made.any() else None,
        failed_decisions=int((~made).sum()),
        stated=stated,
        symbol=symbol,
    )


def _forecasts(outcome: EpisodeOutcome) -> Floats:
    return np.full(len(outcome.targets), np.nan) if outcome.forecasts is None else outcome.forecasts


def _if_enough(found: Estimate, rarest: int | None = None) -> Estimate:
    """The estimate, without its interval if that rests on too few dates. They may all go one way by chance."""
    if found.dates < _LEAST_DATES:
        return without_interval(found, f"an interval needs at least {_LEAST_DATES} dates")
    if rarest is not None and rarest < _LEAST_OF_EACH:
        needs = f"each forecast and each outcome on at least {_LEAST_OF_EACH} dates"
        return without_interval(found, f"an interval needs {needs}")
    return found


def _traded(policy: str, books: Sequence[Book], evidence: BacktestEvidence, symbol: str | None = None) -> TaskReturns:
    figures = [_figures(book.earnings(), evidence) for book in books]
    defined = {name: [one[name] for one in figures if one[name] is not None] for name in figures[0]}
    means: dict[str, Any] = {name: float(np.mean(values)) if values else None for name, values in defined.items()}
    return TaskReturns(policy=policy, n=len(books), symbol=symbol, **means)


def _phases(
    held: Sequence[tuple[str | None, str, Sequence[Book]]], evidence: BacktestEvidence
) -> Iterator[PhaseReturns]:
    """The figures of each symbol and policy in each phase. A return belongs to the date of the close that ends it."""
    for name, start, end in map(Phase.read, evidence.settings.phases or ()):
        for symbol, policy, books in held:
            whole = joined(books)
            earned = whole.on((whole.dates >= np.datetime64(start)) & (whole.dates <= np.datetime64(end)))
            if days := len(earned.dates):
                figures = _figures(earned, evidence)
                yield PhaseReturns(phase=name, start=start, end=end, policy=policy, symbol=symbol, days=days, **figures)


def _figures(earned: Earnings, evidence: BacktestEvidence) -> dict[str, Any]:
    found = performance(
        np.cumprod([1, *earned.growth]),
        evidence.settings.risk_free,
        evidence.days_per_year,
        invested=earned.invested if evidence.conventions.rate_on_invested else None,
    )
    ratios = {name: getattr(found, name) for name in ("sharpe", "max_drawdown", "calmar")}
    return {"gross_return": float(earned.gross.sum()), "net_return": float(earned.net.sum()), **ratios}
