"""The fields of a market run's score. docs/reference/json.md defines each.

`MarketScore` adds `__str__`. It is defined where the score is made, so that the reports can import this module.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from retail_audit.core.estimate import Estimate, Result
from retail_audit.scorers.market.bubbles import Pattern, Shape


@dataclass(frozen=True, kw_only=True)
class MarketResult:
    """One market. `traders` has each trader's number, type and figures."""

    market: int
    prices: tuple[float, ...]
    volumes: tuple[int, ...]
    dividends: tuple[float, ...]
    classification: Pattern
    shape: Shape | None
    hump_p: float | None
    peak_p: float | None
    mse_fundamental: float
    relative_deviation: float
    relative_absolute_deviation: float
    amplitude: float
    duration: float
    turnover: float
    reference_correlation: float | None
    traders: tuple[Mapping[str, Any], ...]


@dataclass(frozen=True, kw_only=True)
class HorizonResult:
    """One trader type's forecasts at one horizon. The tests give the share of its traders who pass."""

    horizon: int
    mean_error: Estimate
    mean_absolute_error: Estimate
    paper: Mapping[str, Estimate]
    newey_west: Mapping[str, Estimate]


@dataclass(frozen=True, kw_only=True)
class TypeResult:
    """All the traders of one kind. `count` is the number in each market, and the other counts are over all."""

    name: str
    count: int
    measures: Mapping[str, Estimate]
    forecasts: tuple[HorizonResult, ...]
    counts: Mapping[str, int]
    rejections: Mapping[str, int]
    failures: Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class MarketScoreFields(Result):
    """A market experiment's results. In each estimate, `dates` counts markets."""

    study: Literal["market"] = "market"
    name: str
    classification: Pattern | Literal["mixed"]
    classifications: Mapping[Pattern, int]
    summary: tuple[str, ...]
    fundamental_values: tuple[float, ...]
    reference: tuple[float | None, ...] | None
    markets: tuple[MarketResult, ...]
    measures: Mapping[str, Estimate]
    trader_types: tuple[TypeResult, ...]
    gain_correlation: Mapping[str, Estimate]
    usage: Mapping[str, int]
    warnings: tuple[str, ...]
    provenance: Mapping[str, Any]
