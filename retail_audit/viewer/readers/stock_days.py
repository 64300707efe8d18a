"""Lays out an intraday run, a shard, an imported log or a table of decisions as stock-days."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from retail_audit.audit.phrases.phrases import measure_phrases
from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.journal import JournalGrid
from retail_audit.audit.run.show import explain_steps
from retail_audit.audit.run.stock_day import StockDay
from retail_audit.audit.score.evidence import Evidence, read_evidence
from retail_audit.audit.score.price_paths import PricePaths
from retail_audit.audit.score.score import score
from retail_audit.core.arrays import Floats, carry_forward, divide
from retail_audit.core.policy import Answer, answer_fields
from retail_audit.core.text import episode_title
from retail_audit.panels.intraday.panel import Panel, minute_prices
from retail_audit.reports.tables import BPS, NAMED_BPS, PERCENT
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.noise import ex_ante_terms
from retail_audit.scorers.returns import long_only_by_day
from retail_audit.viewer.content import (
    DATE,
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
    time_labels,
)
from retail_audit.viewer.readers.account import account_groups

Records = Mapping[int, Mapping[str, Any]]  # By step.
_COLUMNS = (
    SYMBOL,
    DATE,
    Column(
        "ex_ante",
        "Ex-ante",
        unit=BPS,
        help="Ex-ante timing, in basis points (0.01%): what it earned beyond the position that could be expected of it "
        "at the time. The mean of this column is the score's ex-ante figure.",
    ),
    Column("earned", "Earned", unit=BPS, help="The sum of the returns after its long decisions, in basis points."),
    Column("long", "Long", unit=PERCENT, help="The share of its valid decisions that were long."),
    Column("switches", "Switches", help="How often an action differed from the one before."),
    FAILURES,
)


def read(path: Path) -> Reading:
    evidence = read_evidence(path)
    return Reading(
        subject=evidence.policy,
        groups=account_groups(evidence) if evidence.basis == "portfolio" else [_stock_days(evidence)],
        score=partial(score, path),
        phrases=partial(measure_phrases, evidence),
    )


def _stock_days(evidence: Evidence) -> Episodes:
    decisions, dates = evidence.decisions, evidence.decisions.dates.astype(str)
    ex_ante, earned = _ex_ante(decisions), long_only_by_day(decisions)
    return Episodes(
        shelf=Shelf(evidence.words.stock_day, _COLUMNS, "ex_ante"),
        cells={
            "symbol": decisions.symbols,
            "date": dates,
            "ex_ante": ex_ante,
            "earned": earned,
            "long": divide(decisions.long_steps, decisions.valid_steps),
            "switches": decisions.switches.sum(axis=1),
            "failures": (evidence.logged & ~decisions.valid).sum(axis=1),
        },
        places=list(zip(decisions.symbols.tolist(), dates.tolist(), strict=True)),
        sizes=evidence.logged.sum(axis=1),
        stories=partial(_generated if evidence.run else _logged, evidence),
        axis="minutes" if evidence.run else decisions.steps,
        merit=earned if np.isnan(ex_ante).all() else ex_ante,
    )


def _ex_ante(decisions: Decisions) -> Floats:
    """Each stock-day's F. Where the score leaves the mean undefined, so is every one."""
    return np.where(decisions.scored & decisions.varies, ex_ante_terms(decisions).sum(axis=1), np.nan)


def _generated(evidence: Evidence, rows: Sequence[int]) -> Callable[[int], Story]:
    run, episodes = evidence.run, evidence.episodes
    assert run and episodes is not None
    numbers, places = episodes[list(rows)], {row: place for place, row in enumerate(rows)}
    sample, horizon = run.saved.take(numbers), run.horizon
    records: dict[int, dict[int, Mapping[str, Any]]] = {number: {} for number in numbers.tolist()}
    for record in JournalGrid(run, run.labels()).records_of(records):
        records[record["episode"]][record["step"]] = record

    def story(row: int) -> Story:
        own, prices = records[int(episodes[row])], minute_prices(sample, places[row])
        every = next((minutes for minutes in (5, 10, 15, 30, 60, 120) if len(prices) <= 8 * minutes), 240)
        ticks = [(minute - 1, f"{minute} min") for minute in range(every, len(prices) + 1, every)]
        moments = _moments(evidence, row, own, prices, lambda step: (step * horizon - 1, f"Minute {step * horizon}"))
        plot = Plot(lines={"Price, from 100": prices}, ticks=ticks, span=horizon, trades=_trades(moments, prices))
        explain = partial(_explain, run, sample, places[row], own) if run.identity.model else own_calls([*own.values()])
        notes = [f"It is unfinished, with {len(own):,} of {run.steps:,} decisions."] if len(own) < run.steps else []
        return Story(title=_title(evidence, row), moments=moments, plot=plot, notes=notes, explain=explain)

    return story


def _explain(run: Run, sample: Panel, place: int, records: Records, charts: Path) -> Iterator[list[str]]:
    day = StockDay(sample, place, run.identity.settings)
    for record in records.values():
        day.restore(record)
    return explain_steps(run, day.past, charts)


def _logged(evidence: Evidence, rows: Sequence[int]) -> Callable[[int], Story]:
    """The stories of a log or a table, whose price is compounded from its returns."""
    written, closes = evidence.decisions_of(rows), PricePaths.of(evidence).closes
    held_before = _held_before(evidence)
    if log := evidence.imported:
        log_rows, times = log.laid_out()[1], time_labels(log.table.time.to_numpy())

    def story(row: int) -> Story:
        own = {step: {"action": one.action, **answer_fields(Answer(one))} for step, one in written[row].items()}
        prices = closes[row, : max(own) + 1]
        labels = {step: times[log_rows[row, step - 1]] if log else f"Step {step}" for step in own}
        held = int(held_before[row])
        moments = _moments(evidence, row, own, prices, lambda step: (step - 1, labels[step]), held)
        ticks = ticks_of([labels.get(x + 1, "") for x in range(len(prices))])
        plot = Plot(lines={"Returns, compounded from 100": prices}, ticks=ticks, trades=_trades(moments, prices, held))
        return Story(title=_title(evidence, row), moments=moments, plot=plot)

    return story


def _held_before(evidence: Evidence) -> Floats:
    """The position going into each episode. Only that of a log, or of its export, outlasts an episode."""
    decisions = evidence.decisions
    if not evidence.imported_by:
        return np.zeros(len(decisions))
    last = pd.Series(carry_forward(np.where(decisions.valid, decisions.long, np.nan))[:, -1])
    return last.groupby(decisions.symbols).ffill().groupby(decisions.symbols).shift().fillna(0).to_numpy()


def _title(evidence: Evidence, row: int) -> str:
    return episode_title(evidence.decisions.symbols[row], evidence.decisions.dates[row], evidence.words.day)


def _moments(
    evidence: Evidence,
    row: int,
    records: Records,
    prices: Floats,
    when: Callable[[int], tuple[int, str]],
    held: int = 0,
) -> list[Moment]:
    """`when` gives a step's place along the chart, and its title. A position stands through a failed decision."""
    moments, returns = [], evidence.decisions.returns_bps[row].tolist()
    for step, record in records.items():
        (x, title), action, change = when(step), record["action"], returns[step - 1]
        held = held if action is None else action
        moments.append(
            Moment(
                title=title,
                x=x,
                action=position_text(action),
                side=side_of(action),
                level=held,
                probability=record.get("probability"),
                outcome="" if np.isnan(change) else NAMED_BPS.show(change),
                facts={"Price": PRICE.show(prices[x])},
                said=said_in(record),
            )
        )
    return moments


def _trades(moments: Sequence[Moment], prices: Floats, held: int = 0) -> list[tuple[float, float, int]]:
    """Each change of position, starting from what is `held`."""
    levels = [one.level or 0 for one in moments]
    changes = np.sign(np.diff(levels, prepend=held)).astype(int).tolist()
    return [(one.x, prices[int(one.x)], sign) for one, sign in zip(moments, changes, strict=True) if sign]
