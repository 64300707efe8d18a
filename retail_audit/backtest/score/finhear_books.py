"""What each policy holds in FinHEAR's trading tasks, close by close, and the log returns that this earns."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from retail_audit.backtest.score.evidence import BacktestEvidence, EpisodeOutcome
from retail_audit.backtest.score.results import BUY_AND_HOLD
from retail_audit.core.arrays import Array, Bools, Floats, carry_forward
from retail_audit.scorers.daily.finhear import growth, log_returns, markowitz

COST_BPS = 5.0
EQUAL_WEIGHT, MARKOWITZ = "equal weight", "Markowitz"
_LEAST_HISTORY = 20

Outcomes = Mapping[str, Sequence[EpisodeOutcome]]  # By policy.


class Earnings(NamedTuple):
    """The log return to the close of each date, before and after costs, and the share `invested` going into it.

    `growth` is what the account's value is multiplied by on that date, after costs.
    """

    dates: Array
    gross: Floats
    net: Floats
    growth: Floats
    invested: Floats

    def on(self, days: Bools) -> "Earnings":
        return Earnings(*(values[days] for values in self))


class Book(NamedTuple):
    """One window's closes, and the weights held from each to the next, with a column for each stock."""

    dates: Array
    closes: Floats
    weights: Floats

    def earnings(self) -> Earnings:
        gross, net = (log_returns(self.closes, self.weights, cost_bps) for cost_bps in (0.0, COST_BPS))
        grown = growth(self.closes, self.weights) * np.exp(net - gross)
        return Earnings(self.dates[1:], gross, net, grown, self.weights.sum(axis=1))


def joined(books: Sequence[Book]) -> Earnings:
    """The earnings of some windows end to end. Where they overlap, each date comes from the latest."""
    ordered = sorted(books, key=lambda book: book.dates[0])
    lasts = [*(book.dates[0] for book in ordered[1:]), ordered[-1].dates[-1]]
    parts = [book.earnings().on(book.dates[1:] <= last) for book, last in zip(ordered, lasts, strict=True)]
    return Earnings(*map(np.concatenate, zip(*parts, strict=True)))


def single_books(outcomes: Sequence[EpisodeOutcome]) -> list[Book]:
    return [_book([one], one.bars.dates) for one in outcomes]


def portfolio_books(evidence: BacktestEvidence, outcomes: Outcomes) -> list[tuple[str, list[Book]]]:
    """Each portfolio's name, and its book in each window. The baselines come first."""
    portfolios: dict[tuple[bool, str], list[Book]] = {}
    for name, book in _portfolios(evidence, outcomes):
        portfolios.setdefault(name, []).append(book)
    return [(name, books) for (_, name), books in portfolios.items()]


def by_symbol(evidence: BacktestEvidence, outcomes: Outcomes) -> dict[str, Outcomes]:
    """Each listed stock's outcomes. A selector's stocks come and go, and so have none of their own."""
    if evidence.settings.selector != "fixed":
        return {}
    found: dict[str, dict[str, list[EpisodeOutcome]]] = {}
    for policy, own in outcomes.items():
        for one in own:
            found.setdefault(one.symbol, {}).setdefault(policy, []).append(one)
    return dict(sorted(found.items()))


def _portfolios(evidence: BacktestEvidence, outcomes: Outcomes) -> Iterator[tuple[tuple[bool, str], Book]]:
    """Each window's portfolios, over the stocks that every policy finished. A name's flag marks a policy's own."""
    found = {policy: {(one.start, one.symbol): one for one in own} for policy, own in outcomes.items()}
    windows: dict[str, list[tuple[str, str]]] = {}
    for key in sorted(set.intersection(*map(set, found.values()))):
        windows.setdefault(key[0], []).append(key)
    for keys in (keys for keys in windows.values() if keys[1:]):
        held = [found[BUY_AND_HOLD][key] for key in keys]
        dates = reduce(np.union1d, (one.bars.dates for one in held))
        closes = _book(held, dates).closes
        trading = np.column_stack([_spread(one, np.ones(len(one.targets)), dates, ends=True) for one in held])
        yield (False, EQUAL_WEIGHT), Book(dates, closes, trading / len(keys))
        if (weights := _markowitz(evidence, held)) is not None:
            yield (False, MARKOWITZ), Book(dates, closes, trading * weights)
        for policy in (policy for policy in found if policy != BUY_AND_HOLD):
            own = [found[policy][key] for key in keys]
            positions = _book(own, dates).weights
            if any(one.logits is not None for one in own):  # A stock on which every decision failed has none.
                logits = [_spread(one, one.targets if one.logits is None else one.logits, dates) for one in own]
                yield (True, policy), Book(dates, closes, np.sign(positions) * softmax(np.column_stack(logits), axis=1))
            else:
                yield (True, policy), Book(dates, closes, positions / len(keys))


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
    weights = [_spread(one, one.targets, dates, ends=True) for one in stocks]
    return Book(dates, np.column_stack(closes), np.column_stack(weights))


def _spread(stock: EpisodeOutcome, values: Floats, dates: Array, ends: bool = False) -> Floats:
    """The latest valid value on each date but the last, or 0 before any. With `ends`, 0 once the prices stop."""
    known = np.nan_to_num(carry_forward(np.concatenate([[0.0], values])[None])[0])
    latest = known[stock.bars.dates[:-1].searchsorted(dates[:-1], side="right")]
    return np.where(ends & (dates[:-1] >= stock.bars.dates[-1]), 0.0, latest)
