"""How far a result rests on its window (FINSABER, appendix D), and on the number of policies that were tried."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from retail_audit.backtest.score.evidence import BacktestEvidence, EpisodeOutcome
from retail_audit.backtest.score.portfolio import joined_returns
from retail_audit.backtest.score.results import BUY_AND_HOLD, SharpeConfidence, TrimmedWindows
from retail_audit.backtest.score.versus_baseline import MOSTLY_FAILED, mostly_failed, span_of
from retail_audit.core.arrays import Floats, Ints, divide
from retail_audit.scorers.daily.deflated_sharpe import TrackRecord
from retail_audit.scorers.inference.paired_tests import pooled_sharpe

Outcomes = Mapping[str, Sequence[EpisodeOutcome]]

_MONTH, _LEAST_TRIM = 30, 3  # Days.
_LEAST_DAYS = 60


def trimmed_windows(evidence: BacktestEvidence, outcomes: Outcomes) -> Iterator[TrimmedWindows]:
    """Each policy's figures with up to two months cut from either end of every window, or less from a short one.

    The archived positions stand, so a later start begins with whatever was then held.
    """
    step = min(_MONTH, *((last - first) // 6 for first, last in map(span_of, evidence.baselines.values())))
    if step < _LEAST_TRIM:
        return
    trims = np.array(list(product((0, step, 2 * step), repeat=2)))
    held = {key: _trimmed(evidence, one, trims)[0] for key, one in evidence.baselines.items()}
    for policy, own in outcomes.items():
        sums = np.array([_trimmed(evidence, one, trims) for one in own])
        returns, sharpes = sums[:, 0].mean(axis=0), pooled_sharpe(sums[:, 1:].sum(axis=0), evidence.days_per_year)
        gaps = returns - np.mean([held[one.symbol, one.start] for one in own], axis=0)
        for (later, earlier), total, sharpe, gap in zip(trims.tolist(), returns, sharpes, gaps, strict=True):
            yield TrimmedWindows(
                policy=policy,
                later_start_days=later,
                earlier_end_days=earlier,
                cumulative_return=float(total),
                pooled_sharpe=None if np.isnan(sharpe) else float(sharpe),
                gap=float(gap),
            )


def _trimmed(evidence: BacktestEvidence, outcome: EpisodeOutcome, trims: Ints) -> Floats:
    """The return, and the three moments of the excess returns, with a column for each trim."""
    dates, excess = outcome.dates, evidence.excess_returns(outcome)
    last = (dates.searchsorted(np.datetime64(outcome.end) - trims[:, 1], side="right") - 1).clip(0)
    first = np.minimum(dates.searchsorted(np.datetime64(outcome.start) + trims[:, 0]), last)
    running = np.zeros((3, len(dates)))
    running[:, 1:] = np.cumsum([np.ones(len(excess)), excess, excess**2], axis=1)
    growth = divide(outcome.equity[last], outcome.equity[first], fill=0)
    return np.vstack([growth - 1, running[:, last] - running[:, first]])


def sharpe_confidence(evidence: BacktestEvidence, outcomes: Outcomes, trials: int | None) -> Iterator[SharpeConfidence]:
    """The probabilistic and deflated Sharpe ratios of each portfolio. Buy-and-hold counts as no trial."""
    tried = max(trials or 1, sum(policy != BUY_AND_HOLD for policy in evidence.policies))
    for policy, own in outcomes.items():
        chain, year = joined_returns(evidence, own), evidence.days_per_year
        found = SharpeConfidence(
            policy=policy, years=len(chain.returns) / year, trials=1 if policy == BUY_AND_HOLD else tried
        )
        if mostly_failed(own):
            yield replace(found, reason=MOSTLY_FAILED)
        elif np.count_nonzero(chain.returns) < _LEAST_DAYS:
            yield replace(found, reason=f"it needs {_LEAST_DAYS} days in the market")
        else:
            record = TrackRecord.of(chain.returns - evidence.daily_rate * chain.charged)
            needed = record.periods_needed(found.trials)
            yield replace(
                found,
                sharpe=record.sharpe * year**0.5,
                probabilistic=record.probability(),
                deflated=record.deflated(found.trials),
                years_needed=None if needed is None else needed / year,
                reason="no record would do, as the ratio is not above zero" if needed is None else None,
            )
