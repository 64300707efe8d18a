"""Lays out a recall test: an episode is one stock on one date, with its arms side by side."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import one_line
from retail_audit.recall.run.archive import RecallRun
from retail_audit.recall.run.points import history_of, outcome_of
from retail_audit.recall.run.show import answer_word, explain_arm
from retail_audit.recall.score.score import score
from retail_audit.reports.tables import Unit
from retail_audit.viewer.content import (
    CHANGE,
    DATE,
    FAILURES,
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

_ARMS = {
    "named": "Named: the real history, with the symbol and dates",
    "blind": "Blind: the real history alone",
    "decoy": "Decoy: the symbol and dates, with a made-up history",
    "recall": "Recall: asked outright which way it moved",
}
_ANSWER = Unit("answer", decimals=2)
_HISTORY_DRAWN = 60  # Bars.
_SHELF = Shelf(
    "point",
    (
        SYMBOL,
        DATE,
        Column("return", "Return", unit=CHANGE, help="What the stock did next."),
        *(
            Column(arm, arm.title(), unit=_ANSWER, help=f"{text}. The higher the answer, the more it expects a rise.")
            for arm, text in _ARMS.items()
        ),
        FAILURES,
    ),
    "return",
    "Arm",
)


def read(path: Path) -> Reading:
    run = RecallRun.open(path)
    arms = run.identity.arms
    asked = [
        [episode for arm in _ARMS if arm in arms and (episode := first + arms.index(arm)) in run.records]
        for first in run.identity.episodes[:: len(arms)]
    ]
    asked = [episodes for episodes in asked if episodes]
    rows = [_row(run, episodes) for episodes in asked]
    points = Episodes.of_rows(
        _SHELF,
        rows,
        places=[(row["symbol"], row["date"]) for row in rows],
        sizes=list(map(len, asked)),
        stories=lambda _: lambda at: _story(run, asked[at]),
    )
    subject = f"A recall test of {run.identity.name}"
    return Reading(subject=subject, groups=[points], score=partial(score, path, ScoreSettings()))


def _row(run: RecallRun, episodes: list[int]) -> dict[str, Any]:
    point, records = run.identity.place(episodes[0])[0], [run.records[episode] for episode in episodes]
    answers = {record["arm"]: run.read(record)[0] for record in records if record["action"] is not None}
    return {
        "symbol": point.symbol,
        "date": point.date,
        "return": outcome_of(run.sample, point, run.identity.settings.horizon_days)[0],
        **{arm: answers.get(arm) for arm in _ARMS},
        "failures": len(records) - len(answers),
    }


def _story(run: RecallRun, episodes: list[int]) -> Story:
    point, settings = run.identity.place(episodes[0])[0], run.identity.settings
    history = history_of(run.sample, point, min(settings.history_days, _HISTORY_DRAWN))
    bars = run.sample.bars[point.symbol].between(history.dates[0], np.datetime64(point.end))
    change, moments = outcome_of(run.sample, point, settings.horizon_days)[0], []
    records = [run.records[episode] for episode in episodes]
    for record in records:
        action = record["action"]
        moments.append(
            Moment(
                title=_ARMS[record["arm"]],
                x=len(history) - 1,
                action=answer_word(action).title()
                if record["arm"] == "recall" and action is not None
                else position_text(action),
                side=side_of(action),
                probability=record.get("probability"),
                said=said_in(record),
            )
        )
    ticks = ticks_of(bars.dates.astype(str))
    return Story(
        title=f"{one_line(point.symbol)} on {point.date}",
        moments=moments,
        plot=Plot(lines={"Adjusted close": bars.closes}, ticks=ticks, span=len(bars) - len(history), lane=None),
        notes=[f"By {point.end} it had moved {CHANGE.show(change)}. No arm was shown the prices after {point.date}."],
        side_by_side=True,
        explain=(lambda _: (explain_arm(run, episode) for episode in episodes))
        if run.identity.model
        else own_calls(records),
    )
