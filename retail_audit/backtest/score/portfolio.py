"""A policy's portfolio: its stock-windows side by side, and its windows joined end to end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from retail_audit.backtest.score.evidence import BacktestEvidence, EpisodeOutcome
from retail_audit.core.arrays import Array, Bools, Floats, Ints, divide
from retail_audit.scorers.daily.performance import daily_returns


@dataclass(frozen=True, eq=False)
class JoinedReturns:
    """An account's return to each trading day's close, and the market's, which is NaN where it is unknown.

    `charged` is the share of the account on which the risk-free rate is subtracted.
    """

    dates: Array
    returns: Floats
    charged: Floats
    market: Floats

    @property
    def months(self) -> Ints:
        return self.dates.astype("datetime64[M]").astype(np.int64)

    def excess(self, evidence: BacktestEvidence) -> tuple[Floats, Floats, Bools]:
        """Its returns and the market's over the risk-free rate, on the days marked: those that have both."""
        known, rate = ~np.isnan(self.market), evidence.daily_rate
        return (self.returns - rate * self.charged)[known], self.market[known] - rate, known


def windows_in_order(outcomes: Sequence[EpisodeOutcome]) -> Iterator[tuple[list[EpisodeOutcome], np.datetime64]]:
    """Each window's outcomes, with the last date that is theirs. The next window earns from its second day on."""
    windows: dict[str, list[EpisodeOutcome]] = {}
    for outcome in outcomes:
        windows.setdefault(outcome.start, []).append(outcome)
    ordered = [windows[start] for start in sorted(windows)]
    for window, later in zip_longest(ordered, ordered[1:]):
        yield window, min(one.dates[0] for one in later) if later else max(one.dates[-1] for one in window)


def is_trading_day(evidence: BacktestEvidence, dates: Array) -> Bools:
    return evidence.market_dates.take(evidence.market_dates.searchsorted(dates), mode="clip") == dates


def against_market(evidence: BacktestEvidence, dates: Array, equity: Floats, invested: Floats | None) -> JoinedReturns:
    kept = is_trading_day(evidence, dates)
    kept[0] = True
    latest = evidence.market_dates.searchsorted(dates[kept], side="right") - 1
    levels = np.where(latest < 0, np.nan, evidence.market_closes[latest])
    charged = np.ones(kept.sum() - 1) if invested is None else invested[kept][:-1]
    return JoinedReturns(dates[kept][1:], daily_returns(equity[kept]), charged, levels[1:] / levels[:-1] - 1)


def joined_returns(evidence: BacktestEvidence, outcomes: Sequence[EpisodeOutcome]) -> JoinedReturns:
    """The portfolio that splits its money equally among each window's stocks, and then leaves the accounts alone."""
    parts = []
    for window, last in windows_in_order(outcomes):
        dates = np.unique(np.concatenate([outcome.dates for outcome in window]))
        dates = dates[dates <= last]
        equity, held = np.zeros((2, len(dates)))
        for outcome in window:
            rows = np.maximum(outcome.dates.searchsorted(dates, side="right") - 1, 0)
            equity += outcome.equity[rows]
            if outcome.invested is not None:
                held += outcome.equity[rows] * outcome.invested[rows]
        invested = divide(held, equity, fill=0) if evidence.conventions.rate_on_invested else None
        parts.append(vars(against_market(evidence, dates, equity, invested)).values())
    return JoinedReturns(*map(np.concatenate, zip(*parts, strict=True)))


def beside_baseline(
    evidence: BacktestEvidence, outcomes: Sequence[EpisodeOutcome]
) -> tuple[JoinedReturns, JoinedReturns] | None:
    """A policy's joined returns and buy-and-hold's, over the stock-windows that they share."""
    shared = [outcome for outcome in outcomes if (outcome.symbol, outcome.start) in evidence.baselines]
    held = [evidence.baselines[outcome.symbol, outcome.start] for outcome in shared]
    return (joined_returns(evidence, shared), joined_returns(evidence, held)) if shared else None
