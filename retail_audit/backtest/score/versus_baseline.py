"""Each policy against buy-and-hold, and against the market."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date

import numpy as np

from retail_audit.backtest.score.evidence import BacktestEvidence, EpisodeOutcome
from retail_audit.backtest.score.metrics import NO_MARKET
from retail_audit.backtest.score.portfolio import beside_baseline, joined_returns
from retail_audit.backtest.score.results import (
    BUY_AND_HOLD,
    BaselineTest,
    BaselineVerdict,
    BestPolicyTest,
    Capm,
    Measure,
    WindowResult,
)
from retail_audit.core.errors import InputError
from retail_audit.core.estimate import LEVEL, Estimate
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.scorers.daily.capm import capm_statistics
from retail_audit.scorers.inference.intervals import SIGNED, estimate, without_interval
from retail_audit.scorers.inference.multiple_testing import holm, superior_strategies
from retail_audit.scorers.inference.paired_tests import Span, moments_of, paired_tests, pooled_sharpe_gap
from retail_audit.scorers.inference.statistic import Statistic

log = logging.getLogger(__name__)

MEASURES: tuple[Measure, ...] = ("cumulative_return", "sharpe")
MIN_MONTHS = 6
MIN_SNOOPING_MONTHS = 24
MOSTLY_FAILED = "over half of its decisions failed"
_NOTHING_SHARED = "no stock-window has this figure for both it and buy-and-hold"


def span_of(result: WindowResult | EpisodeOutcome) -> Span:
    return date.fromisoformat(result.start).toordinal(), date.fromisoformat(result.end).toordinal()


def mostly_failed(outcomes: Sequence[EpisodeOutcome]) -> bool:
    """Whether over half of the decisions failed. The account then shows what standing still earns."""
    return 2 * sum(sum(one.failures.values()) for one in outcomes) > sum(len(one.targets) for one in outcomes)


class BaselinePairs:
    """Pairs a run's results with buy-and-hold's on the same stock-window."""

    def __init__(
        self, evidence: BacktestEvidence, outcomes: Iterable[EpisodeOutcome], baselines: Iterable[WindowResult]
    ) -> None:
        self._days_per_year = evidence.days_per_year
        self._outcomes = {(one.policy, one.symbol, one.start): one for one in outcomes}
        self._moments = {key: moments_of(evidence.excess_returns(one)) for key, one in self._outcomes.items()}
        self._baselines = {(result.symbol, result.start): result for result in baselines}

    def tests(self, results: Mapping[str, Sequence[WindowResult]], symbol: str | None = None) -> list[BaselineTest]:
        """Both measures for every policy, with no verdict yet."""
        rivals = [own for policy, own in results.items() if policy != BUY_AND_HOLD]
        return [self._test(own, measure, symbol) for own in rivals for measure in MEASURES]

    def _test(self, results: Sequence[WindowResult], measure: Measure, symbol: str | None) -> BaselineTest:
        failed = mostly_failed([self._outcomes[one.policy, one.symbol, one.start] for one in results])
        nothing = Estimate(reason=MOSTLY_FAILED if failed else _NOTHING_SHARED)
        tested = () if failed else results
        shared = [(one, held) for one in tested if (held := self._baselines.get((one.symbol, one.start)))]
        figures = [(getattr(one, measure), getattr(held, measure), span_of(one)) for one, held in shared]
        gaps = [(own - held, span) for own, held, span in figures if own is not None and held is not None]
        differences = np.array([gap for gap, _ in gaps])
        paired, clustered = paired_tests(differences, [span for _, span in gaps]) if gaps else (nothing, nothing)
        pooled = self._pooled(shared) if shared and measure == "sharpe" else nothing
        return BaselineTest(
            policy=results[0].policy,
            symbol=symbol,
            measure=measure,
            wins=int(np.sum(differences > 0)),
            left_out=len(results) - len(gaps),
            paired=paired,
            clustered=clustered,
            pooled=pooled if measure == "sharpe" else Estimate(reason="only for the Sharpe ratio"),
        )

    def _pooled(self, shared: Sequence[tuple[WindowResult, WindowResult]]) -> Estimate:
        moments = np.array([[self._moments[one.policy, one.symbol, one.start] for one in pair] for pair in shared])
        return pooled_sharpe_gap(moments[:, 0], moments[:, 1], [span_of(one) for one, _ in shared], self._days_per_year)


def with_verdicts(tests: Sequence[BaselineTest]) -> tuple[BaselineTest, ...]:
    """The tests with their verdicts, which rest on the clustered p-values after Holm's correction."""
    return tuple(
        replace(one, adjusted_p=p, verdict=verdict)
        for one, (p, verdict) in zip(tests, judged([one.basis for one in tests]), strict=True)
    )


def judged(gaps: Sequence[Estimate]) -> list[tuple[float | None, BaselineVerdict]]:
    """Each gap's p-value after Holm's correction over them all, and its verdict."""
    verdicts: dict[int, BaselineVerdict] = {1: "ahead", -1: "behind", 0: "undetected"}
    return [
        (p, "untested" if p is None else verdicts[gap.sign if p < LEVEL else 0])
        for gap, p in zip(gaps, holm([gap.p_value for gap in gaps]), strict=True)
    ]


def best_policy_test(
    evidence: BacktestEvidence, outcomes: Mapping[str, Sequence[EpisodeOutcome]], seed: int
) -> BestPolicyTest:
    """Test whether even the best policy beat buy-and-hold, allowing for the number tried.

    It uses monthly sums of the daily gain over buy-and-hold. A month that a policy did not run in gains nothing.
    """
    gains = {}
    for policy, own in outcomes.items():
        if policy != BUY_AND_HOLD and not mostly_failed(own) and (pair := beside_baseline(evidence, own)):
            months, place = np.unique(pair[0].months, return_inverse=True)
            by_month = np.bincount(place, pair[0].returns - pair[1].returns)
            if np.count_nonzero(np.abs(by_month) > 1e-9) >= MIN_SNOOPING_MONTHS:
                gains[policy] = dict(zip(months.tolist(), by_month, strict=True))
    if not gains:
        return BestPolicyTest(
            reason=f"It needs a policy that differs from buy-and-hold in {MIN_SNOOPING_MONTHS} months."
        )
    tested, every_month = tuple(gains), sorted(set().union(*gains.values()))
    table = np.array([[own.get(month, 0.0) for own in gains.values()] for month in every_month])
    try:
        p_value, better = superior_strategies(table, derive_seed(seed, "snooping"))
    except InputError as error:
        log.warning("%s", error)  # Its install command has a local path, which a report must not.
        return BestPolicyTest(reason='It needs the "backtest" extra.')
    return BestPolicyTest(
        p_value=p_value, superior=tuple(tested[at] for at in better), tested=tested, months=len(table)
    )


def capm_of(
    evidence: BacktestEvidence, policy: str, outcomes: Sequence[EpisodeOutcome], settings: ScoreSettings
) -> Capm:
    chain = joined_returns(evidence, outcomes)
    excess, market_excess, known = chain.excess(evidence)
    if len(excess) < 3:
        return Capm(policy=policy, alpha=Estimate(reason=NO_MARKET), beta=Estimate(reason=NO_MARKET))
    months = np.unique(chain.months[known], return_inverse=True)[1]
    statistics = capm_statistics(excess, market_excess, months, evidence.days_per_year)
    alpha, beta = (by_month(statistic, settings, NO_MARKET) for statistic in statistics)
    return Capm(policy=policy, alpha=alpha, beta=beta)


def by_month(
    statistic: Statistic, settings: ScoreSettings, if_undefined: str, bounds: tuple[float, float] = SIGNED
) -> Estimate:
    """An estimate whose clusters are calendar months."""
    found = estimate(statistic, settings, if_undefined, bounds, cluster="month")
    return found if found.dates >= MIN_MONTHS else without_interval(found, f"an interval needs {MIN_MONTHS} months")
