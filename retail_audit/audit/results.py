"""The record that `score` returns."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from retail_audit.core.estimate import Estimate


@dataclass(frozen=True, kw_only=True)
class Score:
    """An audit's results. docs/scoring.md defines each field; `print(score)` lays them out."""

    name: str
    verdict: str
    summary: tuple[str, ...]
    timing_alpha: Estimate
    timing_alpha_all: Estimate
    ex_ante: Estimate
    hindsight: Estimate
    switch_timing: Estimate
    exposure: float | None
    switches: float | None
    stock_days: int
    switching_stock_days: int
    dates: int
    steps: int
    decisions: int
    failed_decisions: int
    missing_decisions: int
    failures: Mapping[str, int]
    reasons: Mapping[str, str]
    warnings: tuple[str, ...]
    provenance: Mapping[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """The object that `score --json` prints."""
        return plain(asdict(self))

    def __str__(self) -> str:
        from retail_audit.audit.presentation import score_text

        return score_text(self)


def plain(value: Any) -> Any:
    """`value` with lists for tuples, as it would come back from JSON."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value
