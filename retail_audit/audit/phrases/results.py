"""The fields of a phrase test. docs/method/phrases.md defines each."""

from dataclasses import dataclass
from typing import Literal

from retail_audit.core.estimate import Estimate, Result


@dataclass(frozen=True, kw_only=True)
class Phrase:
    """One phrase. Each adjusted p-value is Holm's, over the phrases that were tried.

    Attributes:
        said: The decisions whose memo has it.
        share: Those, out of all the valid decisions with a memo.
        long_when_said: The share of them that are long.
        long_gap: That share, less the share among the decisions whose memo lacks it.
        ex_ante: Ex-ante timing when it is said, in bps a decision.
        timing_gap: How much higher that is than when it is not, at the same step and with the same action.
        finding: What the timing gap shows.
    """

    phrase: str
    said: int
    share: float
    long_when_said: float | None
    long_gap: Estimate
    long_gap_adjusted_p: float | None = None
    ex_ante: Estimate
    ex_ante_adjusted_p: float | None = None
    timing_gap: Estimate
    timing_gap_adjusted_p: float | None = None
    finding: Literal["worse", "better", "undetected", "untested"] = "untested"


@dataclass(frozen=True, kw_only=True)
class PhrasesFields(Result):
    """What followed the phrases in some memos. `memos` counts the valid decisions that have one."""

    name: str
    memos: int
    summary: tuple[str, ...]
    phrases: tuple[Phrase, ...]
    warnings: tuple[str, ...]
