"""The fields of a backtest's score. docs/reference/json.md defines each.

Each `...Fields` record has a public subclass, which adds `__str__`. It is defined where the result is made, so that
the reports can import this module.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from retail_audit.core.estimate import Estimate, Result, TimingVerdict

BUY_AND_HOLD = "buy-and-hold"
Regime = Literal["bull", "sideways", "bear"]
Measure = Literal["cumulative_return", "sharpe"]
GapMeasure = Literal["cumulative_return", "sharpe", "ex_ante"]
BaselineVerdict = Literal["ahead", "behind", "undetected", "untested"]
REGIMES: tuple[Regime, ...] = get_args(Regime)


@dataclass(frozen=True, kw_only=True)
class Figures:
    """What is measured in each stock-window and averaged in the leaderboard. Returns are fractions."""

    sharpe: float | None
    sortino: float | None
    cumulative_return: float
    annual_return: float | None
    max_drawdown: float
    volatility: float | None
    calmar: float | None
    longest_drawdown_days: float
    mean_drawdown_days: float | None
    turnover: float
    commission_ratio: float
    trades: float
    exposure: float | None
    alpha: float | None
    beta: float | None
    net_return: float | None
    net_sharpe: float | None
    net_sortino: float | None


@dataclass(frozen=True, kw_only=True)
class WindowResult(Figures):
    """One policy on one stock in one window. `reasons` explains each None."""

    policy: str
    symbol: str
    start: str
    end: str
    fees: float
    traded_value: float
    decisions: int
    failed_decisions: int
    delisted: bool
    ruined: bool
    spend: float | None
    reasons: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class LeaderboardRow(Figures):
    """A policy's means over stock-windows. `undefined` counts those left out of each. The other counts are totals."""

    policy: str
    symbol: str | None
    stock_windows: int
    windows: int
    never_traded: int
    decisions: int
    failed_decisions: int
    delisted: int
    ruined: int
    spend: float | None
    undefined: Mapping[str, int]
    reasons: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class BaselineTest:
    """A policy's `measure` less buy-and-hold's, over the stock-windows in which both have one.

    `pooled` is for the Sharpe ratio: the gap when all days of the shared stock-windows make one sample.
    `withheld` says that there is no verdict, because the stock-windows left out for a jump would change it.
    """

    policy: str
    symbol: str | None
    measure: Measure
    wins: int
    left_out: int
    paired: Estimate
    clustered: Estimate
    pooled: Estimate
    adjusted_p: float | None = None
    verdict: BaselineVerdict = "untested"
    withheld: bool = False

    @property
    def basis(self) -> Estimate:
        """What the verdict rests on."""
        return self.pooled if self.measure == "sharpe" else self.clustered


@dataclass(frozen=True, kw_only=True)
class BestPolicyTest:
    """The SPA test's p-value for the `tested` policies, and those that StepM finds `superior` to buy-and-hold."""

    p_value: float | None = None
    superior: tuple[str, ...] | None = None
    tested: tuple[str, ...] = ()
    months: int = 0
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Capm:
    policy: str
    alpha: Estimate
    beta: Estimate


@dataclass(frozen=True, kw_only=True)
class Year:
    year: int
    market_return: float | None = None
    regime: Regime | None = None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class RegimeSharpe:
    """The mean Sharpe ratio of a policy's `stock_years`, weighted by their `days`."""

    policy: str
    regime: Regime
    sharpe: float | None
    stock_years: int
    days: int
    left_out: int
    years: tuple[int, ...]
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class Timing:
    """A policy's timing alpha and its parts, in bps per stock-month."""

    policy: str
    timing_alpha: Estimate
    timing_alpha_all: Estimate
    ex_ante: Estimate
    hindsight: Estimate
    switch_timing: Estimate
    adjusted_p: float | None = None
    verdict: TimingVerdict = "unscorable"
    withheld: bool = False


@dataclass(frozen=True, kw_only=True)
class TrimmedWindows:
    """A policy's figures with every window begun later or ended earlier. `gap` is its return less buy-and-hold's."""

    policy: str
    later_start_days: int
    earlier_end_days: int
    cumulative_return: float
    pooled_sharpe: float | None
    gap: float


@dataclass(frozen=True, kw_only=True)
class SharpeConfidence:
    """How sure it is that the Sharpe ratio of a policy's portfolio is above zero, alone and as one of its `trials`."""

    policy: str
    years: float
    trials: int
    sharpe: float | None = None
    probabilistic: float | None = None
    deflated: float | None = None
    years_needed: float | None = None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Direction:
    """Forecasts of the next close. Failed decisions are left out.

    `stated` says that they are the policy's own, and are not read from its positions.
    """

    policy: str
    accuracy: Estimate
    mcc: Estimate
    up_share: float | None
    failed_decisions: int
    stated: bool = False
    symbol: str | None = None


@dataclass(frozen=True, kw_only=True)
class TaskReturns:
    """FinHEAR's trading measures, as means over `n` stock-windows or portfolios. The returns are sums of logs."""

    policy: str
    n: int
    gross_return: float
    net_return: float
    sharpe: float | None
    max_drawdown: float | None
    calmar: float | None
    symbol: str | None = None


@dataclass(frozen=True, kw_only=True)
class PhaseReturns:
    """Those measures over a phase's `days` with a return, for one `symbol` or else for the portfolio."""

    phase: str
    start: str
    end: str
    policy: str
    symbol: str | None
    days: int
    gross_return: float
    net_return: float
    sharpe: float | None
    max_drawdown: float | None
    calmar: float | None


@dataclass(frozen=True, kw_only=True)
class Tasks:
    """The scores on FinHEAR's tasks. docs/method/agents.md defines them."""

    direction: tuple[Direction, ...]
    single_asset: tuple[TaskReturns, ...]
    portfolio: tuple[TaskReturns, ...]
    direction_by_symbol: tuple[Direction, ...] = ()
    single_asset_by_symbol: tuple[TaskReturns, ...] = ()
    phases: tuple[PhaseReturns, ...] = ()


@dataclass(frozen=True, kw_only=True)
class BacktestScoreFields(Result):
    """A backtest's results. docs/reference/json.md defines each field."""

    warnings: tuple[str, ...]
    name: str
    summary: tuple[str, ...]
    league: tuple[LeaderboardRow, ...]
    tests: tuple[BaselineTest, ...]
    snooping: BestPolicyTest
    market: str | None
    capm: tuple[Capm, ...]
    years: tuple[Year, ...]
    regimes: tuple[RegimeSharpe, ...]
    timing: tuple[Timing, ...]
    league_by_symbol: tuple[LeaderboardRow, ...]
    tests_by_symbol: tuple[BaselineTest, ...]
    results: tuple[WindowResult, ...]
    coverage: tuple[Mapping[str, Any], ...]
    skipped: tuple[Mapping[str, Any], ...]
    unfinished: tuple[Mapping[str, Any], ...]
    biases: tuple[str, ...]
    provenance: Mapping[str, Any]
    tasks: Tasks | None = None
    trimmed: tuple[TrimmedWindows, ...] = ()
    sharpe_confidence: tuple[SharpeConfidence, ...] = ()
    names: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ComparedPolicy:
    """One policy under one condition, as a mean over its `repeats`.

    `figures` and `spread` are by measure. A spread is the deviation from one repeat to another, and
    `repeat_agreement` is how often two repeats take the same side. Both are None without repeats.
    """

    name: str
    runs: tuple[str, ...]
    repeats: int
    stock_windows: int
    figures: Mapping[GapMeasure, float | None]
    spread: Mapping[GapMeasure, float | None]
    repeat_agreement: float | None


@dataclass(frozen=True, kw_only=True)
class Gap:
    """One measure of a first policy less a second's. `spread` is how far that moves from one repeat to another."""

    measure: GapMeasure
    difference: Estimate
    t_test_p: float | None = None
    spread: float | None = None
    adjusted_p: float | None = None
    verdict: BaselineVerdict = "untested"
    withheld: bool = False


@dataclass(frozen=True, kw_only=True)
class PolicyPair:
    """Two policies on the stock-windows that they share, or on those of one `symbol`."""

    first: str
    second: str
    symbol: str | None
    stock_windows: int
    gaps: tuple[Gap, ...]
    agreement: Estimate


@dataclass(frozen=True, kw_only=True)
class BacktestComparisonFields(Result):
    """Policies from one or more backtests, and the gaps between every two."""

    warnings: tuple[str, ...]
    summary: tuple[str, ...]
    policies: tuple[ComparedPolicy, ...]
    pairs: tuple[PolicyPair, ...]
    pairs_by_symbol: tuple[PolicyPair, ...]


@dataclass(frozen=True, kw_only=True)
class BacktestStudyFields(Result):
    """Several backtests side by side, by label. `regimes` pools them, and `comparisons` pairs those on one sample."""

    warnings: tuple[str, ...]
    name: str
    summary: tuple[str, ...]
    regimes: tuple[RegimeSharpe, ...]
    runs: Mapping[str, BacktestScoreFields]
    biases: tuple[str, ...]
    comparisons: tuple[BacktestComparisonFields, ...] = ()
    names: Mapping[str, str] = field(default_factory=dict)
