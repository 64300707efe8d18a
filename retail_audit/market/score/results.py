"""The fields of a market run's score, and of a comparison. docs/reference/json.md defines each.

`MarketScore` adds `__str__`. It is defined where the score is made, so that the reports can import this module.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from retail_audit.core.estimate import Estimate, Result
from retail_audit.market.record.markets import RecordCheck
from retail_audit.scorers.market.bubbles import Pattern, Shape

PAPER_CAVEAT = (
    "The paper's tests and their Newey-West versions fail a rational forecaster far more often than 5% of the time, "
    "so they are kept only for comparison with the paper."
)


@dataclass(frozen=True, kw_only=True)
class MarketResult:
    """One market. `traders` has each trader's number, type and figures, and `reasons` says what a record lacks."""

    market: int
    name: str | None
    group: str | None
    size: int
    prices: tuple[float, ...]
    volumes: tuple[int, ...] | None
    dividends: tuple[float, ...] | None
    classification: Pattern
    shape: Shape | None
    hump_p: float | None
    peak_p: float | None
    mse_fundamental: float
    relative_deviation: float
    relative_absolute_deviation: float
    amplitude: float
    duration: float
    turnover: float | None
    reference_correlation: float | None
    final_value_spread: float | None
    traders: tuple[Mapping[str, Any], ...]
    reasons: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class ForecastTest:
    """Whether something that traders knew predicts their errors.

    Attributes:
        effect: The mean error, turned by the sign of what they knew.
        rounding: The most of it that comes from forecasting in whole numbers.
        p_value: The chance of so large an effect, if its true size were `rounding`.
        adjusted_p: The same, allowing for all of their type's tests.
        rejected: Whether that is at most 5%. None if there is no test. False does not show a forecast to be rational.
    """

    effect: Estimate
    rounding: float
    p_value: float | None
    adjusted_p: float | None = None
    rejected: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Spread:
    """A row of the paper's Table 3: the count, mean, standard deviation, extremes and quartiles of some values."""

    n: int
    mean: float
    sd: float | None
    min: float
    max: float
    q1: float
    q3: float


@dataclass(frozen=True, kw_only=True)
class ErrorsByRound:
    """Forecast errors, by the round in which the forecast was made."""

    mean: tuple[float | None, ...]
    median: tuple[float | None, ...]
    q1: tuple[float | None, ...]
    q3: tuple[float | None, ...]


@dataclass(frozen=True, kw_only=True)
class HorizonResult:
    """One trader type's forecasts at one horizon. `paper` and `newey_west` give the share of traders who pass."""

    horizon: int
    tests: Mapping[str, ForecastTest]
    mean_error: Estimate
    mean_absolute_error: Estimate
    forecasts: Spread | None
    errors: Spread | None
    by_round: ErrorsByRound
    paper: Mapping[str, Estimate]
    newey_west: Mapping[str, Estimate]
    paper_caveat: str = PAPER_CAVEAT


@dataclass(frozen=True, kw_only=True)
class TypeResult:
    """All the traders of one kind. `count` is the number in each market, and the other counts are over all."""

    name: str
    count: int
    measures: Mapping[str, Estimate]
    prices: Spread | None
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
    reference_source: Literal["humans", "given"] | None = None
    record_check: RecordCheck | None = None


@dataclass(frozen=True, kw_only=True)
class ComparedMarkets:
    """A row of a comparison: a run, or one model or treatment of a recorded one. `markets` counts them."""

    name: str
    run: str
    markets: int
    classification: Pattern | Literal["mixed"]
    classifications: Mapping[Pattern, int]
    measures: Mapping[str, Estimate]


@dataclass(frozen=True, kw_only=True)
class MarketGap:
    """The first row's measure less the second's. `adjusted_p` allows for every gap in the comparison."""

    first: str
    second: str
    measure: str
    difference: Estimate
    adjusted_p: float | None = None
    verdict: Literal["higher", "lower", "undetected", "untested"] = "untested"


@dataclass(frozen=True, kw_only=True)
class MarketComparisonFields(Result):
    """Market runs side by side. `runs` has the whole score of each row of `table`, and a study has a `name`."""

    study: Literal["market"] = "market"
    name: str = ""
    summary: tuple[str, ...]
    table: tuple[ComparedMarkets, ...]
    pairs: tuple[MarketGap, ...]
    runs: Mapping[str, MarketScoreFields]
    warnings: tuple[str, ...]
