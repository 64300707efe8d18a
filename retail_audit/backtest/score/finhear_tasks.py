"""FinHEAR's tasks: the next day's direction, trading one stock, and a portfolio. docs/method/agents.md defines them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np
from scipy.special import softmax

from retail_audit.backtest.score.evidence import BacktestEvidence, EpisodeOutcome
from retail_audit.backtest.score.results import BUY_AND_HOLD, Direction, TaskReturns, Tasks
from retail_audit.core.arrays import Array, Floats, carry_forward
from retail_audit.core.estimate import Estimate
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.scorers.daily.finhear import direction_statistics, log_returns, markowitz
from retail_audit.scorers.daily.performance import performance
from retail_audit.scorers.inference.intervals import CORRELATION, SHARE, estimate, without_interval

COST_BPS = 5.0
EQUAL_WEIGHT, MARKOWITZ = "equal weight", "Markowitz"
_LEAST_HISTORY = _LEAST_DATES = 20
_LEAST_OF_EACH = 10

Book = tuple[Floats, Floats]  # Closes, and the weights held from each to the next, with a column for each stock.


def tasks_of(
    evidence: BacktestEvidence, outcomes: Mapping[str, Sequence[EpisodeOutcome]], settings: ScoreSettings
) -> Tasks | None:
    if evidence.histories is None:
        return None
    singles = {policy: [_book([one], one.bars.dates) for one in own] for policy, own in outcomes.items()}
    portfolios: dict[tuple[bool, str], list[Book]] = {}
    for name, book in _portfolios(evidence, outcomes):
        portfolios.setdefault(name, []).append(book)
    return Tasks(
        direction=tuple(_direction(policy, own, settings) for policy, own in outcomes.items()),
        single_asset=tuple(_traded(policy, books, evidence) for policy, books in singles.items()),
        portfolio=tuple(_traded(name, books, evidence) for (_, name), books in portfolios.items()),
    )


def _direction(policy: str, outcomes: Sequence[EpisodeOutcome], settings: ScoreSettings) -> Direction:
    """Score a policy's forecasts of the next close.

    One that states no forecast is taken to expect a rise when it is long. No change counts as down.
    """
    forecasts = np.concatenate([one.targets if one.forecasts is None else one.forecasts for one in outcomes])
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
    )


def _if_enough(found: Estimate, rarest: int | None = None) -> Estimate:
    """The estimate, without its interval if that rests on too few dates. They may all go one way by chance."""
    if found.dates < _LEAST_DATES:
        return without_interval(found, f"an interval needs at least {_LEAST_DATES} dates")
    if rarest is not None and rarest < _LEAST_OF_EACH:
        needs = f"each forecast and each outcome on at least {_LEAST_OF_EACH} dates"
        return without_interval(found, f"an interval needs {needs}")
    return found


def _portfolios(
    evidence: BacktestEvidence, outcomes: Mapping[str, Sequence[EpisodeOutcome]]
) -> Iterator[tuple[tuple[bool, str], Book]]:
    """Each window's portfolios, over the stocks that every policy finished. A name's flag marks a policy's own."""
    found = {policy: {(one.start, one.symbol): one for one in own} for policy, own in outcomes.items()}
    windows: dict[str, list[tuple[str, str]]] = {}
    for key in sorted(set.intersection(*map(set, found.values()))):
        windows.setdefault(key[0], []).append(key)
    for keys in (keys for keys in windows.values() if keys[1:]):
        held = [found[BUY_AND_HOLD][key] for key in keys]
        dates = reduce(np.union1d, (one.bars.dates for one in held))
        closes, _ = _book(held, dates)
        trading = np.column_stack([_spread(one, np.ones(len(one.targets)), dates, ends=True) for one in held])
        yield (False, EQUAL_WEIGHT), (closes, trading / len(keys))
        if (weights := _markowitz(evidence, held)) is not None:
            yield (False, MARKOWITZ), (closes, trading * weights)
        for policy in (policy for policy in found if policy != BUY_AND_HOLD):
            own = [found[policy][key] for key in keys]
            positions = _book(own, dates)[1]
            if any(one.logits is not None for one in own):  # A stock on which every decision failed has none.
                logits = [_spread(one, one.targets if one.logits is None else one.logits, dates) for one in own]
                yield (True, policy), (closes, np.sign(positions) * softmax(np.column_stack(logits), axis=1))
            else:
                yield (True, policy), (closes, positions / len(keys))


def _markowitz(evidence: BacktestEvidence, stocks: Sequence[EpisodeOutcome]) -> Floats | None:
    """Markowitz weights from the days of history that all the stocks have. None if those are too few."""
    histories = [(evidence.histories or {})[one.symbol, one.start] for one in stocks]
    days = reduce(np.intersect1d, (bars.dates for bars in histories))
    if len(days) <= max(_LEAST_HISTORY, len(stocks)):
        return None
    closes = np.column_stack([bars.closes[bars.dates.searchsorted(days)] for bars in histories])
    return markowitz(closes[1:] / closes[:-1] - 1 - evidence.settings.risk_free / evidence.days_per_year)


def _book(stocks: Sequence[EpisodeOutcome], dates: Array) -> Book:
    closes = [one.bars.closes[(one.bars.dates.searchsorted(dates, side="right") - 1).clip(0)] for one in stocks]
    return np.column_stack(closes), np.column_stack([_spread(one, one.targets, dates, ends=True) for one in stocks])


def _spread(stock: EpisodeOutcome, values: Floats, dates: Array, ends: bool = False) -> Floats:
    """The latest valid value on each date but the last, or 0 before any. With `ends`, 0 once the prices stop."""
    known = np.nan_to_num(carry_forward(np.concatenate([[0.0], values])[None])[0])
    latest = known[stock.bars.dates[:-1].searchsorted(dates[:-1], side="right")]
    return np.where(ends & (dates[:-1] >= stock.bars.dates[-1]), 0.0, latest)


def _traded(policy: str, books: Sequence[Book], evidence: BacktestEvidence) -> TaskReturns:
    gross, net = ([log_returns(*book, cost_bps) for book in books] for cost_bps in (0.0, COST_BPS))
    figures = [
        performance(
            np.exp(np.cumsum([0, *returns])),
            evidence.settings.risk_free,
            evidence.days_per_year,
            invested=weights.sum(axis=1) if evidence.conventions.rate_on_invested else None,
        )
        for returns, (_, weights) in zip(net, books, strict=True)
    ]

    def mean(values: Sequence[float | None]) -> float | None:
        defined = [value for value in values if value is not None]
        return float(np.mean(defined)) if defined else None

    return TaskReturns(
        policy=policy,
        n=len(books),
        gross_return=float(np.mean([returns.sum() for returns in gross])),
        net_return=float(np.mean([returns.sum() for returns in net])),
        **{name: mean([getattr(one, name) for one in figures]) for name in ("sharpe", "max_drawdown", "calmar")},
    )
