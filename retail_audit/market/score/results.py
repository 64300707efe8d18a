"""The record that `score` returns for a market run. docs/market.md defines each field."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from retail_audit.core.estimate import Estimate
from retail_audit.core.plain import plain


@dataclass(frozen=True, kw_only=True)
class MarketResult:
    """One market. `traders` has each trader's number, type and figures."""

    market: int
    prices: tuple[float, ...]
    volumes: tuple[int, ...]
    dividends: tuple[float, ...]
    classification: str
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
class MarketScore:
    """A market experiment's results; `print(score)` lays them out. In each estimate, `dates` counts markets."""

    study: str = "market"
    name: str
    classification: str
    classifications: Mapping[str, int]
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

    def to_dict(self) -> dict[str, Any]:
        """The object that `score --json` prints."""
        return plain(asdict(self))

    def __str__(self) -> str:
        from retail_audit.market.report.text import score_text

        return score_text(self)
