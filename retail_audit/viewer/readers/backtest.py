"""Lays out a backtest: an episode is one policy on one stock in one window."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from retail_audit.backtest.engine.episode import SteppedEpisode
from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.run.journal import EpisodeLog, EpisodeLogs
from retail_audit.backtest.run.show import archived_strategy
from retail_audit.backtest.score.evidence import EpisodeOutcome, outcome_of
from retail_audit.backtest.score.score import score
from retail_audit.core.arrays import Floats, carry_forward
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import count, one_line
from retail_audit.policies.agents.base import Agent
from retail_audit.reports.tables import PERCENT
from retail_audit.viewer.content import (
    CHANGE,
    FAILURES,
    PRICE,
    SYMBOL,
    Column,
    Episodes,
    Moment,
    Plot,
    Reading,
    Shelf,
    Story,
    own_calls,
    position_text,
    said_in,
    side_of,
    ticks_of,
)

_RETURN = "The change in the account's value, after fees. It is blank for an episode that the score leaves out."
_WHEN = (
    "A trade is marked at the close on which it was decided, and is filled on the next day. What followed is the "
    "stock's move from that close to the next."
)
_SHELF = Shelf(
    "stock-window",
    (
        SYMBOL,
        Column("date", "From", "date"),
        Column("return", "Return", unit=CHANGE, help=_RETURN),
        Column("stock", "Stock", unit=CHANGE, help="The change in the stock's close over the same days."),
        Column("held", "Position", unit=PERCENT, help="The mean position. A short's is below zero."),
        Column("trades", "Trades", help="The orders that were filled."),
        FAILURES,
    ),
    "return",
)


def read(path: Path) -> Reading:
    run = BacktestRun.open(path)
    logs = EpisodeLogs(run, keep={number for number, entry, _ in run.episodes() if entry.stepped}).logs
    entries = sorted(run.identity.policies, key=lambda entry: (not entry.asks_model, not entry.stepped))
    groups = [
        _episodes(run, entry.label, [(at, log) for at, log in logs.items() if log.entry is entry and log.orders])
        for entry in entries
    ]
    subject = run.identity.model.name if run.identity.model else ", ".join(entry.label for entry in entries)
    return Reading(subject=f"A backtest of {subject}", groups=groups, score=partial(score, path, ScoreSettings()))


def _episodes(run: BacktestRun, policy: str, logs: Sequence[tuple[int, EpisodeLog]]) -> Episodes:
    return Episodes.of_rows(
        _SHELF,
        [_row(run, log) for _, log in logs],
        condition=policy,
        places=[(log.selection.symbol, log.selection.start) for _, log in logs],
        sizes=[len(log.orders) for _, log in logs],
        stories=lambda _: lambda row: _story(run, *logs[row]),
        axis=("days", run.identity.conventions.calendar_bars),
    )


def _values(outcome: EpisodeOutcome) -> Floats:
    """The account's value at each close up to the one after the last decision."""
    return outcome.equity[outcome.dates.searchsorted(outcome.bars.dates)][: len(outcome.targets) + 1]


def _positions(outcome: EpisodeOutcome) -> Floats:
    """A position stands through a failed decision."""
    return np.nan_to_num(carry_forward(outcome.targets[None])[0])


def _doubt(run: BacktestRun, log: EpisodeLog) -> str | None:
    """Why the score sets an episode's prices apart, if it does."""
    place, doubted = (log.selection.symbol, log.selection.start), run.manifest.get("doubted", ())
    return next((one["reason"] for one in doubted if (one["symbol"], one["start"]) == place), None)


def _row(run: BacktestRun, log: EpisodeLog) -> dict[str, Any]:
    outcome = outcome_of(run, log)
    values, closes = _values(outcome), outcome.bars.closes
    return {
        "symbol": outcome.symbol,
        "date": outcome.start,
        "return": values[-1] / values[0] - 1 if log.finished and not _doubt(run, log) else None,
        "stock": closes[len(values) - 1] / closes[0] - 1,
        "held": _positions(outcome).mean(),
        "trades": len(outcome.fills),
        "failures": log.failures.total(),
    }


def _story(run: BacktestRun, number: int, log: EpisodeLog) -> Story:
    outcome = outcome_of(run, log)
    values, dates, closes = _values(outcome), outcome.bars.dates.astype(str).tolist(), outcome.bars.closes
    fills: dict[int, list[str]] = {}
    for fill in outcome.fills:
        trade = f"{'bought' if fill.shares > 0 else 'sold'} {round(abs(fill.shares), 2):,.12g}"
        fills.setdefault(fill.day - 1, []).append(f"{trade} at {fill.price:,.6g}, fee {PRICE.show(fill.fee)}")
    moments = []
    for day, (order, held) in enumerate(zip(log.orders, _positions(outcome).tolist(), strict=True)):
        record, action = (log.records[day], order) if log.entry.stepped else ({}, held)
        facts = {"Close": f"{closes[day]:,.6g}", "Account": PRICE.show(values[day])}
        moments.append(
            Moment(
                title=dates[day],
                x=day,
                action=position_text(action),
                side=side_of(action),
                level=held,
                probability=record.get("probability"),
                outcome=CHANGE.show(closes[day + 1] / closes[day] - 1),
                facts=facts | ({"The next day": "; ".join(fills[day])} if day in fills else {}),
                said=said_in(record),
            )
        )
    lines = {"Adjusted close": closes, "The account, from the same start": values * closes[0] / values[0]}
    trades = [(fill.day - 1, closes[fill.day - 1], 1 if fill.shares > 0 else -1) for fill in outcome.fills]
    return Story(
        title=f"{one_line(outcome.symbol)}, {outcome.start} to {outcome.end}",
        moments=moments,
        plot=Plot(lines=lines, ticks=ticks_of(dates), trades=trades),
        notes=list(_notes(run, log, outcome)),
        explain=partial(_explain, run, number, log) if log.entry.asks_model else own_calls(log.records),
    )


def _notes(run: BacktestRun, log: EpisodeLog, outcome: EpisodeOutcome) -> Iterator[str]:
    yield _WHEN
    if doubt := _doubt(run, log):
        yield f"The score leaves it out, since its prices are in doubt: {doubt.rstrip('.')}."
    if not log.finished:
        yield f"It is unfinished, with {len(log.orders):,} of {count(log.steps, 'decision')}."
    if log.breakdown:
        yield f"It broke down at step {log.breakdown['step']}: {log.breakdown['error']}"
    if outcome.delisted:
        yield f"Its prices stop on {outcome.bars.dates[-1]}, and any position is closed at that close."
    if outcome.ruined:
        yield "A short lost the whole account."


def _explain(run: BacktestRun, number: int, log: EpisodeLog, charts: Path) -> Iterator[Iterable[str]]:
    model, strategy = run.identity.model, archived_strategy(log.entry, run.identity.template_text)
    assert model
    episode = SteppedEpisode(run.sample, log.selection, run.identity, log.entry.label, number)
    for record in log.records:
        episode.restore(record)
    if isinstance(strategy, Agent):  # It would otherwise play the window again from its start for every step.
        return (turn.transcript(charts) for turn in strategy.explain_each(model, episode.past))
    return (strategy.explain(model, episode.past[: step + 1], charts) for step in range(len(episode.past)))
