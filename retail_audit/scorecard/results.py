"""The fields of a scorecard. docs/reference/json.md defines each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from retail_audit.core.estimate import Result
from retail_audit.reports.page import Tone

VERSION = 1
Question = Literal["timing", "reactions", "bias", "outcome", "holding", "bubbles", "cost"]
QUESTIONS: dict[Question, str] = {
    "timing": "Does it time well?",
    "reactions": "What does it react to?",
    "bias": "Is it biased?",
    "outcome": "Does it know the outcome?",
    "holding": "Does it beat holding?",
    "bubbles": "Does it make bubbles?",
    "cost": "What does it cost?",
}
TITLES: dict[str, str] = {
    "intraday": "The intraday audit",
    "backtest": "The backtest",
    "probes": "The probe",
    "recall": "The recall test",
    "market": "The market",
}
NO_FAULT = "No fault was found."
# Each fault that an agent can be named for, in words that follow "it".
FAULTS = {
    "leaks": "knows the outcome",
    "remembers": "remembers outcomes",
    "mistimes": "times badly",
    "chases": "chases prices",
    "disposition": "sells its gains sooner than its losses",
    "anchor": "is swayed by a quoted consensus",
    "scale": "is swayed by the price level",
    "behind": "does worse than holding",
}


@dataclass(frozen=True, kw_only=True)
class Answer:
    """The answer to one question.

    Attributes:
        answer: In a few words.
        details: The figures behind it, or the reason why there is none.
        cautions: The warnings of the run that it rests on.
        faults: The keys of `FAULTS` that it found.
        needs_real_bars: The simulated market cannot answer this question.
        part: The run that it rests on. None if there is none.
        report: That run's report, from the scorecard's folder, as is `viewer`.
    """

    question: Question
    answer: str
    tone: Tone = "neutral"
    details: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    needs_real_bars: bool = False
    part: str | None = None
    report: str | None = None
    viewer: str | None = None


@dataclass(frozen=True, kw_only=True)
class Card:
    """One agent's answers. `left_out` and `unfinished` give the reason for each part that has no score.

    `samples` describes what each scored part was run on, and `spend` is None unless the tokens have prices.
    """

    name: str
    headline: str
    faults: tuple[str, ...]
    answers: tuple[Answer, ...]
    usage: Mapping[str, int]
    spend: float | None
    samples: Mapping[str, str]
    left_out: Mapping[str, str] = field(default_factory=dict)
    unfinished: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ScorecardFields(Result):
    """Every agent in a scorecard's folder, by name."""

    format_version: int = VERSION
    agents: tuple[Card, ...]
    warnings: tuple[str, ...]
