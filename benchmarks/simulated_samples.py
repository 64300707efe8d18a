"""Samples of any size for the power benchmark: days drawn from some bars with random signs, and policies on them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from retail_audit.audit.run.sampling import with_chances
from retail_audit.core.arrays import BPS, Floats, Ints
from retail_audit.panels.intraday.panel import Panel
from retail_audit.scorers.decisions import Decisions


@dataclass(frozen=True)
class Sample:
    """Returns in bps, as (dates, stocks, intervals). Decision t sees interval t - 1, and earns interval t.

    Attributes:
        first_bar: The part of each return that its first bar makes.
        planted: The part that could be predicted.
    """

    returns: Floats
    first_bar: Floats
    planted: Floats

    def with_reversal(self, slope: float | Floats, of: str = "all") -> Self:
        """Each return gives back a share `of` the last: "all", the date's mean ("market"), or the rest ("own")."""
        market = np.broadcast_to(self.returns.mean(axis=1, keepdims=True), self.returns.shape)
        last = {"all": self.returns, "market": market, "own": self.returns - market}[of]
        planted = np.zeros(last.shape)
        planted[..., 1:] = -slope * last[..., :-1]
        return replace(self, returns=self.returns + planted, planted=planted)


@dataclass(frozen=True, eq=False)
class Bars:
    """A panel's returns over each interval's first bar and over its others, as (2, stock-days, intervals)."""

    name: str
    parts: Floats
    rows: list[Ints]  # Of each date.

    @classmethod
    def of(cls, name: str, panel: Panel, horizon: int) -> Self:
        bars = max(horizon // panel.bar_minutes, 1)
        moves = np.diff(np.log(panel.prices), axis=1, prepend=np.log(panel.prices[:, :1])) * BPS
        moves = moves[:, : moves.shape[1] // bars * bars].reshape(len(panel), -1, bars)
        rows = [np.flatnonzero(panel.dates == date) for date in np.unique(panel.dates)]
        return cls(name, np.stack([moves[..., 0], moves[..., 1:].sum(axis=2)]), [one for one in rows if len(one) >= 50])

    def draw(self, dates: int, stocks: int, random: np.random.Generator, drift_bps: float = 0) -> Sample:
        """Dates with replacement, each with other stocks and new signs. All stocks of a date share the signs."""
        rows = np.array(
            [random.permutation(self.rows[at])[:stocks] for at in random.integers(len(self.rows), size=dates)]
        )
        intervals = self.parts.shape[2]
        first, rest = self.parts[:, rows] * (2 * random.integers(2, size=(2, dates, 1, intervals)) - 1)
        return Sample(first + rest + drift_bps / intervals, first, np.zeros_like(first))


@dataclass(frozen=True)
class Trader:
    """Follows the last move, or with `trend` the day's.

    Attributes:
        follows: The chance that it does so. At 1 it is a plain rule.
        lean: What is added to the log odds of long.
        inertia: What is added to the log odds of its own last action, so that its inputs depend on its earlier draws.
        memo: The spread of a random term in the log odds, as a memo that was sampled first would add.
    """

    follows: float = 1.0
    trend: bool = False
    lean: float = 0.0
    inertia: float = 0.0
    memo: float = 0.0

    def decide(self, sample: Sample, random: np.random.Generator) -> Decisions:
        dates, stocks, intervals = sample.returns.shape
        returns, first = (one.reshape(-1, intervals) for one in (sample.returns, sample.first_bar))
        rose = (returns.cumsum(axis=1) if self.trend else returns)[:, :-1] > 0
        days = np.repeat(np.arange(dates), stocks)
        late = returns[:, 1:-1] - first[:, 1:-1] + first[:, 2:]
        rule = Decisions(days, days, rose.astype(float), returns[:, 1:], late_returns_bps=late)
        if self.follows == 1:
            return rule
        odds = self.lean + logit(self.follows) * (2 * rose - 1)
        if self.memo:
            odds += self.memo * random.standard_normal(odds.shape)
        lots = random.random(odds.shape)
        for step in range(1, intervals - 1) if self.inertia else ():
            odds[:, step] += self.inertia * (2 * (lots[:, step - 1] < expit(odds[:, step - 1])) - 1)
        chances = expit(odds)
        return with_chances(replace(rule, actions=(lots < chances).astype(float)), chances, None, declared=True)[0]


def planted_only(decisions: Decisions, sample: Sample) -> Decisions:
    """The same actions on the predictable part of each return, which gives an effect's true size with little noise."""
    return replace(decisions, returns_bps=sample.planted[..., 1:].reshape(decisions.actions.shape))
