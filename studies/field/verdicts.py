"""One agent's verdict, what it could have missed, and the correction for auditing many agents."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from retail_audit import Estimate, Score
from retail_audit.reports.tables import BPS, Listing, Row
from retail_audit.scorers.inference.multiple_testing import holm

LEVEL = 0.05
_FOUR_TIMES_IN_FIVE = 0.8416  # The normal distribution's 80th percentile.


@dataclass(frozen=True)
class Audited:
    """An agent's score. `adjusted_p` is Holm's, over all the agents audited."""

    group: str
    name: str
    score: Score
    adjusted_p: float | None = None

    @property
    def decisive(self) -> Estimate:
        """The figure that its verdict rests on."""
        if self.score.verdict_basis == "portfolio" and self.score.portfolio:
            return self.score.portfolio.active
        return self.score.ex_ante

    @property
    def verdict(self) -> str:
        """The score's own, unless that is a finding which does not survive the correction."""
        survives = self.adjusted_p is not None and self.adjusted_p < LEVEL
        return self.score.verdict if survives or self.score.verdict == "unscorable" else "undetected"

    @property
    def could_miss(self) -> float | None:
        """Roughly the smallest effect that its own test, uncorrected, would find four times in five."""
        found = self.decisive
        if found.low is None or found.high is None or found.standard_error is None:
            return None
        return (found.high - found.low) / 2 + _FOUR_TIMES_IN_FIVE * found.standard_error


@dataclass
class Findings:
    """What the audit of some sources found. `panels` are further rows for the chart, by title and unit."""

    agents: list[Audited] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)
    panels: dict[tuple[str, str], list[Row]] = field(default_factory=dict)


def corrected(agents: Sequence[Audited]) -> list[Audited]:
    adjusted = holm([agent.decisive.p_value for agent in agents])
    return [replace(agent, adjusted_p=p_value) for agent, p_value in zip(agents, adjusted, strict=True)]


def with_interval(found: Estimate) -> str:
    return f"{BPS.show(found.estimate)} ({BPS.interval(found) or found.reason})"
