"""The fields of what `score`, `compare` and `study` return.

Each `...Fields` record has a public subclass, which adds `__str__`. It is defined where the result is made, so that
the reports can import this module.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from retail_audit.core.estimate import Estimate, Result, TimingVerdict, VerdictBasis
from retail_audit.core.settings.data import EpisodeSpan
from retail_audit.scorers.inference.power import Power

UNFINISHED = "it stopped early"  # Why a study's condition has no figures.


class Judged(Protocol):
    """The figures that a verdict on timing may rest on: those of the actions, and those of their chances."""

    @property
    def ex_ante(self) -> Estimate: ...
    @property
    def switch_timing(self) -> Estimate: ...
    @property
    def expected_ex_ante(self) -> Estimate: ...
    @property
    def expected_switch_timing(self) -> Estimate: ...


def basis_of(found: Judged) -> VerdictBasis:
    return "ex_ante" if found.expected_ex_ante.estimate is None else "expected_ex_ante"


def decisive(found: Judged) -> Estimate:
    """The ex-ante figure that decides the verdict."""
    return found.ex_ante if basis_of(found) == "ex_ante" else found.expected_ex_ante


def ex_ante_label(found: Judged) -> str:
    return "ex-ante" if basis_of(found) == "ex_ante" else "expected ex-ante"


def confirming(found: Judged) -> Estimate:
    """The switch timing that goes with it."""
    return found.switch_timing if basis_of(found) == "ex_ante" else found.expected_switch_timing


@dataclass(frozen=True, kw_only=True)
class Contribution:
    """One symbol's part in an account: `active` and `total` in summed percent, and its profit in the log's currency."""

    symbol: str
    active: float
    total: float
    net_profit: float | None


@dataclass(frozen=True, kw_only=True)
class PortfolioScore:
    """An imported account's results. Estimates are in summed percent of the account, and their `n` counts steps.

    Attributes:
        total: Its return, which is `passive + active + fees`.
        passive: What its usual exposure to the market gave.
        timing: What it made by holding more or less of the market than usual.
        selection: What its symbols made beyond their betas, at equal sizes.
        sizing: What its own sizes added to that.
        execution: What its fills made between their own prices and their bars' closes.
        fees: What it paid, as zero or less.
        active: `timing + selection + sizing + execution`.
        gross_profit: Before fees, in the log's currency. None if the log gives no amounts of money.
        net_profit: The same after fees.
        own_profit: The profit that the log itself states, if any.
        comparable_profit: Our figure for the same thing.
        verdict: The verdict on `active`, whether or not the run's rests on it.
        long_flat_verdict: The verdict on ex-ante timing, likewise.
        active_after_fees: `active + fees`.
        break_even_bps: The cost of each purchase and sale, in bps of its value, that would erase `active`.
        best_symbol: The one that adds most to `active`. None if there is only one.
        active_without_best: `active` with that symbol's place left in cash.
        delayed_active: `active` with every position taken a step late, at the close.
        delay_effect: `delayed_active - active`.
        long_exposure: The mean share of the account held long.
        short_exposure: The mean share held short.
        contributors: The ten symbols that matter most to `active`, the best first.
        market: What the market's return is that of.
        value_from: Where the account's value came from.
        withheld: The run's verdict would be favourable, but unlisted open trades or past prices could explain that.
        may_be_bounce: The run's verdict does not survive a delay, and may come from bid-ask bounce.
        doubts: What is missing or was assumed that could change the verdict.
    """

    total: Estimate
    passive: Estimate
    timing: Estimate
    selection: Estimate
    sizing: Estimate
    execution: Estimate
    fees: Estimate
    active: Estimate
    gross_profit: float | None
    net_profit: float | None
    own_profit: float | None
    comparable_profit: float | None
    verdict: TimingVerdict
    long_flat_verdict: TimingVerdict
    active_after_fees: Estimate
    break_even_bps: Estimate
    best_symbol: str | None
    active_without_best: Estimate
    delayed_active: Estimate
    delay_effect: Estimate
    long_exposure: float
    short_exposure: float
    contributors: tuple[Contribution, ...]
    market: str
    value_from: str
    withheld: bool
    may_be_bounce: bool
    doubts: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ScoreFields(Result):
    """An audit's results. docs/reference/json.md defines each field.

    `verdict` and `summary` follow `verdict_basis`. Every figure outside `portfolio` reads a log as long or flat.
    """

    name: str
    verdict: TimingVerdict
    summary: tuple[str, ...]
    timing_alpha: Estimate
    timing_alpha_all: Estimate
    ex_ante: Estimate
    hindsight: Estimate
    switch_timing: Estimate
    exposure: float | None
    switches: float | None
    episode: EpisodeSpan
    stock_days: int
    switching_stock_days: int
    dates: int
    steps: int
    decisions: int
    failed_decisions: int
    missing_decisions: int
    failures: Mapping[str, int]
    controls: Mapping[str, Estimate]
    returns: Mapping[str, Estimate]
    cross_section: Mapping[str, Estimate]
    fingerprint: Mapping[str, Estimate]
    rule_agreement: Mapping[str, Estimate]
    nearest_rule: str | None
    power: Power
    placebo: Mapping[str, Estimate] | None
    overlap: Mapping[str, Mapping[str, Estimate]] | None
    counterparty: Mapping[str, Mapping[str, Estimate]] | None
    usage: Mapping[str, int]
    reasons: Mapping[str, str]
    warnings: tuple[str, ...]
    provenance: Mapping[str, Any]
    verdict_basis: VerdictBasis = "ex_ante"
    portfolio: PortfolioScore | None = None
    expected_ex_ante: Estimate = field(default_factory=Estimate)
    expected_switch_timing: Estimate = field(default_factory=Estimate)
    expected_controls: Mapping[str, Estimate] = field(default_factory=dict)
    hedged_ex_ante: Estimate = field(default_factory=Estimate)
    hedged_verdict: TimingVerdict = "unscorable"
    hedged_controls: Mapping[str, Estimate] = field(default_factory=dict)
    planned_dates: int | None = None


@dataclass(frozen=True, kw_only=True)
class ComparedRun:
    """One run in a comparison, scored on its own whole sample."""

    name: str
    policy: str
    stock_days: int
    switching_stock_days: int
    verdict: TimingVerdict
    timing_alpha: Estimate
    timing_alpha_all: Estimate
    ex_ante: Estimate
    hindsight: Estimate
    switch_timing: Estimate
    verdict_basis: VerdictBasis = "ex_ante"
    portfolio: PortfolioScore | None = None
    expected_ex_ante: Estimate = field(default_factory=Estimate)
    expected_switch_timing: Estimate = field(default_factory=Estimate)
    ic: Estimate = field(default_factory=Estimate)
    portfolio_return: Estimate = field(default_factory=Estimate)


@dataclass(frozen=True, kw_only=True)
class Pair:
    """The differences of two runs: `first` less `second`, on the `stock_days` that they share.

    `portfolio` has the differences of two imported accounts on the times that they share, if either log gives sizes
    or shorts. The pair is then judged by those. `adjusted_p` is Holm's, over all pairs.
    `agreement` is the share of their valid decisions on which the two take the same action.
    """

    first: str
    second: str
    stock_days: int
    same_sample: bool
    differences: Mapping[str, Estimate]
    adjusted_p: Mapping[str, float | None] = field(default_factory=dict)
    placebo: Mapping[str, Estimate] | None = None
    portfolio: Mapping[str, Estimate] | None = None
    agreement: Estimate = field(default_factory=Estimate)


def judged_by(pair: Pair) -> str:
    """The key of the difference in timing that has the least noise."""
    return "expected_ex_ante" if "expected_ex_ante" in pair.differences else "ex_ante"


@dataclass(frozen=True, kw_only=True)
class ComparisonFields(Result):
    """Several runs, and the difference of every pair."""

    episode: EpisodeSpan
    runs: tuple[ComparedRun, ...]
    pairs: tuple[Pair, ...]
    warnings: tuple[str, ...]
    portfolio_ic_correlation: float | None = None
    reasons: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Repeat:
    """One run of a condition. `run` is its folder's name."""

    run: str
    timing_alpha: float | None
    ex_ante: float | None


@dataclass(frozen=True, kw_only=True)
class ConditionScore:
    """One condition of a study, averaged over its repeats.

    `settings` are those that are not defaults. `given_name` is any that the study's file gives it, to which `name` adds
    what tells it from others of that name.
    """

    name: str
    settings: Mapping[str, Any]
    verdict: TimingVerdict
    timing_alpha: Estimate
    ex_ante: Estimate
    hindsight: Estimate
    switch_timing: Estimate
    ic: Estimate
    versus_first: Estimate
    ex_ante_adjusted_p: float | None = None
    versus_first_adjusted_p: float | None = None
    exposure: float | None
    switches: float | None
    decisions: int
    failed_decisions: int
    repeats: tuple[Repeat, ...]
    verdict_basis: VerdictBasis = "ex_ante"
    adjusted_p: float | None = None
    expected_ex_ante: Estimate = field(default_factory=Estimate)
    expected_switch_timing: Estimate = field(default_factory=Estimate)
    timing_alpha_all: Estimate = field(default_factory=Estimate)
    portfolio_return: Estimate = field(default_factory=Estimate)
    switching_stock_days: float = 0.0
    given_name: str | None = None


@dataclass(frozen=True, kw_only=True)
class FactorEffect:
    """What changing one setting from `baseline` to `level` does, when all the others stay the same.

    Attributes:
        factor: The setting.
        pairs: The conditions that were compared, by their numbers from 1, the baseline's first.
        stock_days: Those with a valid decision in every one of their runs.
        switching_stock_days: How many of those switch, in a mean run at the baseline and in one at the level.
        differences: The level less the baseline, averaged over the pairs.
        adjusted_p: Holm's, over all the study's effects, for each measure.
    """

    factor: str
    baseline: Any
    level: Any
    pairs: tuple[tuple[int, int], ...]
    stock_days: int
    switching_stock_days: tuple[float, float]
    differences: Mapping[str, Estimate]
    adjusted_p: Mapping[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class StudyFields(Result):
    """A study's results. docs/reference/json.md defines each field."""

    data: str
    stock_days: int
    dates: int
    conditions: tuple[ConditionScore, ...]
    timing_ic_correlation: float | None
    reasons: Mapping[str, str]
    warnings: tuple[str, ...]
    factors: tuple[FactorEffect, ...] = ()
    portfolio_ic_correlation: float | None = None


def decisive_delay(score: ScoreFields) -> tuple[Estimate, Estimate]:
    """The figure that decides the verdict as it is under a delay, and the delay's effect on it."""
    controls = score.expected_controls if score.verdict_basis == "expected_ex_ante" else score.controls
    return controls["delayed_ex_ante"], controls["delay_effect"]
