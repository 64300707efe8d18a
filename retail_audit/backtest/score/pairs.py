"""The gaps between two policies on the stock-windows that they share, with each policy's repeats averaged."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations, pairwise, product

import numpy as np

from retail_audit.backtest.score.evidence import BacktestEvidence, EpisodeOutcome
from retail_audit.backtest.score.results import ComparedPolicy, Gap, GapMeasure, PolicyPair
from retail_audit.backtest.score.timing import positions_of
from retail_audit.backtest.score.versus_baseline import MIN_MONTHS, by_month, mostly_failed, span_of
from retail_audit.core.arrays import Floats, finite_or_none
from retail_audit.core.estimate import Estimate
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.scorers import timing
from retail_audit.scorers.decisions import Positions
from retail_audit.scorers.inference.intervals import SHARE, estimate
from retail_audit.scorers.inference.paired_tests import moments_of, paired_tests, pooled_sharpe, pooled_sharpe_gap
from retail_audit.scorers.inference.statistic import Statistic, average, mean

StockWindow = tuple[str, str, str]  # A window's start and end, and the symbol.

MEASURES: tuple[GapMeasure, ...] = ("cumulative_return", "sharpe", "ex_ante")
_NO_DECISIONS = "they share no month with a valid decision"


@dataclass(frozen=True, eq=False)
class Repeat:
    """One policy in one run."""

    run: str
    evidence: BacktestEvidence
    outcomes: Mapping[StockWindow, EpisodeOutcome]

    @classmethod
    def of(cls, run: str, evidence: BacktestEvidence, outcomes: Iterable[EpisodeOutcome]) -> "Repeat":
        return cls(run, evidence, {(one.start, one.end, one.symbol): one for one in outcomes})


@dataclass(frozen=True, eq=False)
class Side:
    """One policy's repeats on some stock-windows."""

    name: str
    repeats: Sequence[Repeat]
    windows: Sequence[StockWindow]

    @cached_property
    def outcomes(self) -> list[list[EpisodeOutcome]]:
        return [[one.outcomes[key] for key in self.windows] for one in self.repeats]

    @cached_property
    def returns(self) -> Floats:
        """As (repeats, stock-windows)."""
        return np.array([[one.equity[-1] / one.equity[0] - 1 for one in own] for own in self.outcomes])

    @cached_property
    def moments(self) -> Floats:
        """As (repeats, stock-windows, moments)."""
        pairs = zip(self.repeats, self.outcomes, strict=True)
        return np.array([[moments_of(repeat.evidence.excess_returns(one)) for one in own] for repeat, own in pairs])

    @cached_property
    def positions(self) -> list[Positions | None]:
        return [positions_of(one.evidence, own) for one, own in zip(self.repeats, self.outcomes, strict=True)]

    @cached_property
    def figures(self) -> dict[GapMeasure, Floats]:
        """Each measure, for each repeat."""
        return {
            "cumulative_return": self.returns.mean(axis=1),
            "sharpe": pooled_sharpe(self.moments.sum(axis=1).T, self.days_per_year),
            "ex_ante": np.array([timing.ex_ante(one).value if one else np.nan for one in self.positions]),
        }

    @property
    def days_per_year(self) -> int:
        return self.repeats[0].evidence.days_per_year

    @cached_property
    def spreads(self) -> dict[GapMeasure, float | None]:
        """Each measure's deviation from one repeat to another.

        A few repeats can land close together by chance. So it is at least what their differences imply, stock-window
        by stock-window or month by month, since each of those has random choices of its own.
        """
        if len(self.repeats) < 2:
            return dict.fromkeys(MEASURES)
        usual = self.moments.mean(axis=0)
        one_swapped = pooled_sharpe((usual.sum(axis=0) + self.moments - usual).T, self.days_per_year)
        months = pairwise(map(timing.ex_ante, _aligned(self.positions)))
        errors = [estimate(one - other, ScoreSettings(), "").standard_error or 0 for one, other in months]
        variances = (
            self.returns.var(axis=0, ddof=1).sum() / len(self.windows) ** 2,
            one_swapped.var(axis=1, ddof=1).sum(),
            np.mean(np.square(errors or [0])) / 2,
        )
        return {
            measure: finite_or_none(np.maximum(self.figures[measure].var(ddof=1), np.nan_to_num(least)) ** 0.5)
            for measure, least in zip(MEASURES, variances, strict=True)
        }

    def alone(self) -> ComparedPolicy:
        repeats = _aligned(self.positions)
        agreements = [_agreement(*pair) for pair in combinations(repeats, 2)]
        return ComparedPolicy(
            name=self.name,
            runs=tuple(one.run for one in self.repeats),
            repeats=len(self.repeats),
            stock_windows=len(self.windows),
            figures={measure: finite_or_none(values.mean()) for measure, values in self.figures.items()},
            spread=self.spreads,
            repeat_agreement=finite_or_none(average(agreements).value) if agreements else None,
        )


def pair_of(first: Side, second: Side, settings: ScoreSettings, symbol: str | None = None) -> PolicyPair:
    """The first less the second, with no verdicts yet. Both sides have the same stock-windows."""
    spans = [span_of(one) for one in first.outcomes[0]]
    t_test, returns = paired_tests(first.returns.mean(axis=0) - second.returns.mean(axis=0), spans)
    sharpe = pooled_sharpe_gap(first.moments.mean(axis=0), second.moments.mean(axis=0), spans, first.days_per_year)
    ex_ante = agreement = Estimate(reason=_NO_DECISIONS)
    if positions := _aligned([*first.positions, *second.positions]):
        ours, theirs = positions[: len(first.repeats)], positions[len(first.repeats) :]
        gap = average(list(map(timing.ex_ante, ours))) - average(list(map(timing.ex_ante, theirs)))
        ex_ante = by_month(gap, settings, f"needs {MIN_MONTHS} months")
        alike = average([_agreement(*pair) for pair in product(ours, theirs)])
        agreement = by_month(alike, settings, _NO_DECISIONS, SHARE)
    differences = dict(zip(MEASURES, (returns, sharpe, ex_ante), strict=True))
    if failing := [side.name for side in (first, second) if any(map(mostly_failed, side.outcomes))]:
        t_test = Estimate(reason=f"over half of the decisions of {failing[0]} failed")
        differences = dict.fromkeys(MEASURES, t_test)
    return PolicyPair(
        first=first.name,
        second=second.name,
        symbol=symbol,
        stock_windows=len(spans),
        gaps=tuple(
            Gap(
                measure=measure,
                difference=difference,
                t_test_p=t_test.p_value if measure == "cumulative_return" else None,
                spread=_joint_spread(first, second, measure),
            )
            for measure, difference in differences.items()
        ),
        agreement=agreement,
    )


def _joint_spread(first: Side, second: Side, measure: GapMeasure) -> float | None:
    """The deviation of the gap between one repeat of each. A side with no repeats counts as fixed."""
    spreads = [spread for side in (first, second) if (spread := side.spreads[measure]) is not None]
    return float(np.linalg.norm(spreads)) if spreads else None


def _agreement(first: Positions, second: Positions) -> Statistic:
    """The share of the days with two valid decisions on which both are long, both flat or both short."""
    return mean(first, np.sign(first.actions) == np.sign(second.actions), first.valid & second.valid)


def _aligned(every: Sequence[Positions | None]) -> list[Positions]:
    """The positions on the stock-months that all have, at one width. Ruin, for one, ends a policy's early."""
    found = [one for one in every if one is not None]
    if len(found) < len(every):
        return []
    keys = [np.char.add(one.dates.astype(str), one.symbols) for one in found]
    shared, width = reduce(np.intersect1d, keys), max(one.steps for one in found)
    aligned = []
    for one, rows in zip(found, (np.isin(own, shared) for own in keys), strict=True):
        padding = (0, 0), (0, width - one.steps)
        actions, returns = (
            np.pad(values[rows], padding, constant_values=np.nan) for values in (one.actions, one.returns_bps)
        )
        aligned.append(Positions(one.dates[rows], one.symbols[rows], actions, returns, uneven=True))
    return aligned if len(shared) else []
