"""The fields of what `plan` returns."""

from collections.abc import Mapping
from dataclasses import dataclass

from retail_audit.core.estimate import Result, VerdictBasis


@dataclass(frozen=True, kw_only=True)
class Design:
    """One split of a sample into dates and stocks, and what it takes. For two conditions, the totals cover both runs.

    Attributes:
        stocks: The stocks on each date.
        dates: The dates that give an 80% chance of detecting the effect.
        dates_low: The lower end of a likely range for those, since the pilot measures the noise only roughly.
        dates_high: Its upper end.
        stock_days: What to give as `--stock-days`.
        fits: Whether the data has that many dates.
    """

    stocks: int
    dates: int
    dates_low: int | None
    dates_high: int | None
    stock_days: int
    decisions: int
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    hours: float | None
    fits: bool


@dataclass(frozen=True, kw_only=True)
class PlanFields(Result):
    """The designs that would detect an effect. docs/reference/json.md defines each field."""

    name: str
    versus: str | None
    effect_bps: float
    basis: VerdictBasis
    pilot_stock_days: int
    pilot_dates: int
    designs: tuple[Design, ...]
    cheapest: Design | None
    reasons: Mapping[str, str]
    warnings: tuple[str, ...]
