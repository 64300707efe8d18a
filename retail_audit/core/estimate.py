"""An estimate, which is a figure with its uncertainty, and the base of the results that hold estimates."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

Method = Literal["jackknife", "bootstrap", "t-test", "always-valid"]
TimingVerdict = Literal["favourable", "adverse", "undetected", "unscorable"]
VerdictBasis = Literal["portfolio", "ex_ante", "expected_ex_ante"]

LEVEL = 0.05  # Of every test of significance.


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A value and its 95% interval. Whatever is undefined is None, and `reason` says why.

    Attributes:
        estimate: The value.
        low: The interval's lower end.
        high: The interval's upper end.
        n: How many units the value averages: stock-days, unless its owner says otherwise.
        dates: How many dates those fall on. Intervals cluster by date.
        standard_error: The spread of the value over resampled dates.
        p_value: Two-sided, against zero. None for a share or a count.
        method: How the interval was worked out.
        reason: Why the value or its interval is missing.
    """

    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0
    dates: int = 0
    standard_error: float | None = None
    p_value: float | None = None
    method: Method | None = None
    reason: str | None = None

    @property
    def sign(self) -> int:
        """1 or -1 when the whole interval is above or below zero, otherwise 0."""
        if self.low is None or self.high is None:
            return 0
        return (self.low > 0) - (self.high < 0)


def is_clear(p_value: float | None) -> bool:
    """Whether a test was made, and its p-value is below the level."""
    return p_value is not None and p_value < LEVEL


@dataclass(frozen=True)
class Result:
    """The base of every record that a command prints."""

    def to_dict(self) -> dict[str, Any]:
        """The object that the command prints with `--json`."""
        return _as_json(asdict(self))


def _as_json(value: Any) -> Any:
    """`value` with lists for tuples, as it would come back from JSON."""
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    return [_as_json(item) for item in value] if isinstance(value, list | tuple) else value
