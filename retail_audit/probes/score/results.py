"""The fields of a probe's score. docs/reference/json.md defines each."""

from collections.abc import Mapping
from dataclasses import dataclass

from retail_audit.core.estimate import Estimate, Result


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One test's result, in shares of 1.

    Attributes:
        shift: The second arm's chance of long, less the first's.
        flips: The share of pairs whose actions differ.
        noise_floor: The same, between two askings of one arm.
        excess_flips: The difference of those.
        adjusted_p: Of the shift, after Holm's correction over every shift and excess of the probe.
        flips_adjusted_p: Of the excess, likewise.
        failed: The replies that failed. Each dropped its pair.
        basis: "probability" if the shift is in the model's own probabilities, "position" if it is in positions
            that include shorts or parts, and otherwise "action".
    """

    name: str
    shift: Estimate
    flips: float | None
    noise_floor: float | None
    excess_flips: Estimate
    adjusted_p: float | None = None
    flips_adjusted_p: float | None = None
    failed: int
    basis: str
    sentence: str = ""


@dataclass(frozen=True, kw_only=True)
class ProbeScoreFields(Result):
    """A probe's results. `left_out` says what each test that did not fit the run would need."""

    name: str
    source: str
    summary: tuple[str, ...]
    tests: tuple[Finding, ...]
    left_out: Mapping[str, str]
    usage: Mapping[str, int]
    warnings: tuple[str, ...]
