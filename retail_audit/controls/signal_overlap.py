"""How much of trading against the policy is just a known price signal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from retail_audit.core.arrays import Floats, divide
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.statistic import Statistic
from retail_audit.scorers.timing import centred, ex_ante, timing_alpha


@dataclass(frozen=True)
class Projection:
    """The inverted schedule q = 1 - p, and its residual q - b s after a pooled fit on signals s."""

    correlation: Statistic
    timing: Statistic
    residual_timing: Statistic
    share_kept: Statistic
    ex_ante: Statistic
    residual_ex_ante: Statistic


def project(decisions: Decisions, signals: Sequence[Floats]) -> Projection:
    """Regress the opposite actions on some signals, and score what is left.

    The fit is on the stock-days that switch, with q and s centred within each. Every replicate refits b.
    With several signals, the correlation is the multiple one, and so is never negative.
    """
    inverted = 1 - decisions.actions
    signals = [signal / (np.abs(signal[decisions.valid]).max(initial=0) or 1) for signal in signals]
    columns = np.stack([centred(decisions, column) for column in (inverted, *signals)], axis=1).round(12)
    moments = decisions.by_date(columns @ columns.transpose(0, 2, 1) * decisions.switching[:, None, None])

    def fit(weights: Floats) -> tuple[Floats, Floats]:
        pooled = np.tensordot(weights, moments, axes=1)
        return (np.linalg.pinv(pooled[:, 1:, 1:], rtol=1e-10) @ pooled[:, 1:, :1])[..., 0], pooled

    def correlation(weights: Floats) -> Floats:
        slopes, pooled = fit(weights)
        explained = divide((slopes * pooled[:, 0, 1:]).sum(axis=1), pooled[:, 0, 0])
        return np.sqrt(explained.clip(0, 1)) * (np.sign(slopes[:, 0]) if len(signals) == 1 else 1)

    def with_residual(measure: Callable[[Decisions, Floats], Statistic]) -> tuple[Statistic, Statistic]:
        whole, parts = measure(decisions, inverted), [measure(decisions, signal) for signal in signals]

        def at(weights: Floats) -> Floats:
            explained = fit(weights)[0] * np.stack([part.at(weights) for part in parts], axis=1)
            return whole.at(weights) - explained.sum(axis=1)

        return whole, Statistic(at, whole.counts)

    timing, residual = with_residual(timing_alpha)
    return Projection(
        Statistic(correlation, timing.counts), timing, residual, residual / timing, *with_residual(ex_ante)
    )


def forecast_correlation(decisions: Decisions, signal: Floats) -> Statistic:
    """The pooled correlation of a signal with the next return: whether it forecasts anything at all."""
    x, y = np.where(decisions.valid, signal, 0), decisions.earned_bps
    sums = decisions.by_date(np.stack([decisions.valid, x, y, x * x, y * y, x * y], axis=2).sum(axis=1))

    def at(weights: Floats) -> Floats:
        n, sx, sy, sxx, syy, sxy = (weights @ sums).T
        return divide(n * sxy - sx * sy, np.sqrt(((n * sxx - sx**2) * (n * syy - sy**2)).clip(0)))

    return Statistic(at, decisions.by_date(decisions.scored))
