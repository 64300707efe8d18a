"""Lays out a probe: an episode is one decision in one test, with the answers of its two arms side by side."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import one_line
from retail_audit.probes.run.archive import Answers, PlannedTest, ProbeRun
from retail_audit.probes.score.score import laid_out, score
from retail_audit.probes.score.wording import words_for
from retail_audit.reports.tables import POINTS
from retail_audit.scorers import shifts
from retail_audit.viewer.content import (
    DATE,
    FAILURES,
    SYMBOL,
    Column,
    Episodes,
    Moment,
    Reading,
    Shelf,
    Story,
    position_text,
    said_in,
    side_of,
)

_SHELF = Shelf(
    "pair",
    (
        SYMBOL,
        DATE,
        Column("step", "Step"),
        Column("shift", "Shift", unit=POINTS, help="The second arm's chance of long less the first's, in points."),
        FAILURES,
    ),
    "shift",
    "Arm",
)


def read(path: Path) -> Reading:
    run = ProbeRun.open(path)
    answers = Answers(run)
    return Reading(
        subject=f"A probe of {run.identity.policy}",
        groups=[_pairs(run, answers, test) for test in run.identity.tests],
        score=partial(score, path, ScoreSettings()),
    )


def _pairs(run: ProbeRun, answers: Answers, test: PlannedTest) -> Episodes:
    """The pairs of which both arms are answered, with the widest first."""
    actions, chances = laid_out(run, answers, test)
    rows, asked = [], []
    found = shifts.shifts(actions if chances is None else chances)
    for at in np.argsort(-np.abs(found), kind="stable"):
        pair, shift = test.pairs[at], found[at]
        arms = [[record for record in answers.of_arm(arm) if record] for arm in pair]
        if all(arms):
            date, symbol, step = run.identity.arms[pair[0]]
            failures = sum(record["action"] is None for arm in arms for record in arm)
            rows.append({"symbol": symbol, "date": date, "step": step, "shift": shift, "failures": failures})
            asked.append(arms)
    return Episodes.of_rows(
        _SHELF,
        rows,
        condition=test.name,
        places=[(row["symbol"], row["date"], str(row["step"])) for row in rows],
        sizes=[2] * len(rows),
        stories=lambda _: lambda at: _story(test.name, rows[at], asked[at]),
    )


def _story(test: str, row: Mapping[str, Any], arms: Sequence[Sequence[Mapping[str, Any]]]) -> Story:
    words, moments = words_for(test), []
    for name, (first, *again) in zip((words.first, words.second), arms, strict=True):
        said = said_in(first)
        said += [
            one._replace(label=f"{one.label}, when asked again")
            for record in again
            for one in said_in(record)
            if one not in said
        ]
        moments.append(
            Moment(
                title=name[0].upper() + name[1:],
                action=position_text(first["action"]),
                side=side_of(first["action"]),
                probability=first.get("probability"),
                facts={"Asked again": position_text(again[0]["action"])} if again else {},
                said=said,
            )
        )
    return Story(
        title=f"{one_line(row['symbol'])} on {row['date']}, step {row['step']}",
        moments=moments,
        notes=[f"The same decision, asked with a change to {words.change}. The lines that differ are marked."],
        side_by_side=True,
        explain=lambda _: [[arm[0].get("shown", "")] for arm in arms],
    )
