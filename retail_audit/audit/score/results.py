"""The fields of what `score`, `compare` and `study` return.

Each `...Fields` record has a public subclass, which adds `__str__`. It is defined where the result is made, so that
the reports can import this module.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from retail_audit.core.estimate import Estimate, Result, TimingVerdict
from retail_audit.core.settings.data import EpisodeSpan
from retail_audit.scorers.inference.power import Power

UNFINISHED = "it stopped early"  # Why a study's condition has no figures.


@dataclass(frozen=True, kw_only=True)
class ScoreFields(Result):
    """An audit's results. docs/reference/json.md defines each field."""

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


@dataclass(frozen=True, kw_only=True)
class Pair:
    """The differences of two runs: `first` less `second`, on the `stock_days` that they share.

    `adjusted_p` is Holm's, over all pairs.
    """

    first: str
    second: str
    stock_days: int
    same_sample: bool
    differences: Mapping[str, Estimate]
    adjusted_p: Mapping[str, float | None] = field(default_factory=dict)
    placebo: Mapping[str, Estimate] | None = None


@dataclass(frozen=True, kw_only=True)
class ComparisonFields(Result):
    """Several runs, and the difference of every pair."""

    episode: EpisodeSpan
    runs: tuple[ComparedRun, ...]
    pairs: tuple[Pair, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Repeat:
    """One run of a condition. `run` is its folder's name."""

    run: str
    timing_alpha: float | None
    ex_ante: float | None


@dataclass(frozen=True, kw_only=True)
class ConditionScore:
    """One condition of a study, averaged over its repeats. `settings` are those that are not defaults."""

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
