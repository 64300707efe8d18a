"""Timing alpha for daily decisions. An episode is one symbol in one calendar month."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from retail_audit.backtest.score.evidence import BacktestEvidence, EpisodeOutcome
from retail_audit.backtest.score.portfolio import is_trading_day, windows_in_order
from retail_audit.backtest.score.results import Timing
from retail_audit.backtest.score.versus_baseline import MIN_MONTHS, by_month
from retail_audit.core.arrays import BPS, Array, Floats
from retail_audit.core.estimate import LEVEL, Estimate
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.scorers import timing
from retail_audit.scorers.decisions import Positions
from retail_audit.scorers.inference.multiple_testing import holm

_PARTS = ("timing_alpha", "timing_alpha_all", "ex_ante", "hindsight", "switch_timing")


def timing_of(
    evidence: BacktestEvidence, outcomes: Mapping[str, Sequence[EpisodeOutcome]], settings: ScoreSettings
) -> tuple[Timing, ...]:
    """Each policy's split, with a verdict on its ex-ante part after Holm's correction over the policies."""
    splits = [_split(policy, positions_of(evidence, own), settings) for policy, own in outcomes.items()]
    adjusted = holm([split.ex_ante.p_value if split.timing_alpha.n else None for split in splits])
    return tuple(
        split
        if p is None
        else replace(split, adjusted_p=p, verdict=timing.VERDICTS[split.ex_ante.sign if p < LEVEL else 0])
        for split, p in zip(splits, adjusted, strict=True)
    )


def _split(policy: str, positions: Positions | None, settings: ScoreSettings) -> Timing:
    if positions is None or not positions.varies:
        why = "its position never changes" if positions and positions.valid.any() else "it made no valid decision"
        parts: dict[str, Any] = dict.fromkeys(_PARTS, Estimate(reason=why))
        return Timing(policy=policy, **parts)
    overall, ex_ante = timing.timing_alpha_all(positions), timing.ex_ante(positions)
    few = f"needs {MIN_MONTHS} months"
    return Timing(
        policy=policy,
        timing_alpha=by_month(timing.timing_alpha(positions), settings, "no stock-month switches"),
        timing_alpha_all=by_month(overall, settings, few),
        ex_ante=by_month(ex_ante, settings, few),
        hindsight=by_month(overall - ex_ante, settings, few),
        switch_timing=by_month(timing.switch_timing(positions, positions.actions), settings, few),
    )


def positions_of(evidence: BacktestEvidence, outcomes: Sequence[EpisodeOutcome]) -> Positions | None:
    """A row for each stock-month. A decision's column is the trading day of the month on which it would fill."""
    symbols = {symbol: place for place, symbol in enumerate(sorted({outcome.symbol for outcome in outcomes}))}
    parts = []
    for window, last in windows_in_order(outcomes):
        for outcome in window:
            dates, targets, labels = _labelled(evidence, outcome)
            own = dates <= last
            parts.append((np.full(own.sum(), symbols[outcome.symbol]), dates[own], targets[own], labels[own]))
    stocks, dates, targets, labels = map(np.concatenate, zip(*parts, strict=True))
    if not len(dates):
        return None
    months = dates.astype("datetime64[M]")
    columns = evidence.market_dates.searchsorted(dates) - evidence.market_dates.searchsorted(months.astype(dates.dtype))
    _, firsts, rows = np.unique(months.astype(np.int64) * len(symbols) + stocks, return_index=True, return_inverse=True)
    actions, returns_bps = np.full((2, len(firsts), columns.max() + 1), np.nan)
    actions[rows, columns], returns_bps[rows, columns] = targets, labels * BPS
    return Positions(months[firsts], np.array(list(symbols))[stocks[firsts]], actions, returns_bps, uneven=True)


def _labelled(evidence: BacktestEvidence, outcome: EpisodeOutcome) -> tuple[Array, Floats, Floats]:
    """Each real open after the first decision: its date, the target going into it, and the return to the next.

    The last runs to that day's close, where the account is valued.
    """
    bars, targets = outcome.bars, outcome.targets
    fills = np.flatnonzero(is_trading_day(evidence, bars.dates))
    fills = fills[fills > outcome.warm_up]
    opens = bars.opens[fills]
    labels = np.concatenate([opens[1:], bars.closes[fills[-1:]]]) / opens - 1
    dates, targets = bars.dates[fills], targets[fills - 1]
    if outcome.ruined:
        ruin = outcome.dates[np.argmax(outcome.equity <= 0)]
        # The account clears its target at the close that ruins it, which lies inside that decision's label.
        if (day := int(dates.searchsorted(ruin))) < len(dates) and targets[day] == 0:
            targets[day] = targets[day - 1] if day and targets[day - 1] < 0 else -1.0
        return dates[: day + 1], targets[: day + 1], labels[: day + 1]
    return dates, targets, labels
