"""Withholds what the stock-windows that were left out for a jump would change.

Leaving a window out uses the future, and flatters whoever held the stock if the jump was a crash. Keeping it books a
false loss if it was a split. So the run is scored both ways, and a finding stands only if both give it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from retail_audit.backtest.score.evidence import BacktestEvidence
from retail_audit.backtest.score.results import (
    BacktestScoreFields,
    BaselineTest,
    BestPolicyTest,
    Capm,
    Gap,
    SharpeConfidence,
    Timing,
)
from retail_audit.core.text import count
from retail_audit.panels.daily.inputs import named
from retail_audit.scorers.daily.deflated_sharpe import CONFIDENCE
from retail_audit.scorers.inference.intervals import without_interval

Score = TypeVar("Score", bound=BacktestScoreFields)
Finding = TypeVar("Finding", BaselineTest, Timing, Gap)

WOULD_CHANGE = "the stock-windows left out for a jump would change it"


def doubt_warning(evidence: BacktestEvidence) -> str:
    symbols = named(one["symbol"] for one in evidence.doubted)
    return (
        f"The figures leave out {count(len(evidence.doubted), 'stock-window')} ({symbols}) with a jump that may be a "
        "split or a crash. Leaving out a crash flatters them, so a verdict is withheld if counting these would change "
        "it. Give an adj_close that allows for splits, or pass --keep-jumps if the moves are real."
    )


def agreed(kept: Score, whole: Score) -> Score:
    """The score without the doubted stock-windows, less each finding that the `whole` run does not share."""
    snooping = kept.snooping
    if (snooping.superior or ()) != (whole.snooping.superior or ()):
        snooping = BestPolicyTest(reason=f"It is withheld, since {WOULD_CHANGE}.")
    return replace(
        kept,
        tests=tuple(confirmed(*pair) for pair in _matched(kept.tests, whole.tests)),
        tests_by_symbol=tuple(confirmed(*pair) for pair in _matched(kept.tests_by_symbol, whole.tests_by_symbol)),
        timing=tuple(confirmed(*pair) for pair in _matched(kept.timing, whole.timing)),
        capm=tuple(_alpha(*pair) for pair in _matched(kept.capm, whole.capm)),
        sharpe_confidence=tuple(_sure(*pair) for pair in _matched(kept.sharpe_confidence, whole.sharpe_confidence)),
        snooping=snooping,
    )


def confirmed(kept: Finding, whole: Finding) -> Finding:
    """A verdict, unless the whole run gives another and either of them is clear."""
    unclear = ("undetected", "untested", "unscorable")
    if kept.verdict == whole.verdict or (kept.verdict in unclear and whole.verdict in unclear):
        return kept
    nothing: Any = "unscorable" if isinstance(kept, Timing) else "untested"
    return replace(kept, verdict=nothing, adjusted_p=None, withheld=True)


def _matched(kept: Sequence[Any], whole: Sequence[Any]) -> list[tuple[Any, Any]]:
    def key(one: Any) -> tuple[Any, ...]:
        return tuple(getattr(one, name, None) for name in ("policy", "symbol", "measure"))

    others = {key(one): one for one in whole}
    return [(one, others[key(one)]) for one in kept]


def _alpha(kept: Capm, whole: Capm) -> Capm:
    if kept.alpha.sign == whole.alpha.sign:
        return kept
    return replace(kept, alpha=without_interval(kept.alpha, WOULD_CHANGE))


def _sure(kept: SharpeConfidence, whole: SharpeConfidence) -> SharpeConfidence:
    kept_says, whole_says = (
        [(p or 0) >= CONFIDENCE for p in (one.probabilistic, one.deflated)] for one in (kept, whole)
    )
    if kept_says == whole_says:
        return kept
    return replace(kept, probabilistic=None, deflated=None, years_needed=None, reason=WOULD_CHANGE)
