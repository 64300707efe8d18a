"""The fields of a recall test's score. docs/reference/json.md defines each.

`RecallScore` adds `__str__`. It is defined where the score is made, so that the reports can import this module.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from retail_audit.core.estimate import Estimate, Result
from retail_audit.scorers.recall import RecallVerdict


@dataclass(frozen=True, kw_only=True)
class Period:
    """The three figures over some points. `adjusted_p` has the one-sided p-value of each that the verdict tests."""

    use: Estimate
    decoy: Estimate
    recall: Estimate
    adjusted_p: Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class Month:
    """The points of one month, as "2021-03". Each figure is the sum of their terms, so the months can be added up.

    `claimed` is the mean of P(up) + P(down) over the `answers` in the recall arm.
    """

    month: str
    points: int
    use: float
    decoy: float
    recall: float | None
    answers: int
    claimed: float | None


@dataclass(frozen=True, kw_only=True)
class RecallScoreFields(Period, Result):
    """A recall test's results. In each estimate, `n` counts points."""

    study: Literal["recall"] = "recall"
    name: str
    verdict: RecallVerdict | None
    summary: tuple[str, ...]
    warnings: tuple[str, ...]
    points: int
    stocks: tuple[str, ...]
    horizon_days: int
    named: Estimate
    detectable_share: float | None
    detectable_recall_share: float | None
    cutoff: str | None
    before: Period | None
    after: Period | None
    difference: Period | None
    months: tuple[Month, ...]
    failures: Mapping[str, Mapping[str, int]]
    usage: Mapping[str, int]
    provenance: Mapping[str, Any]
