"""A recall test's report, with what it knows by month."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array
from retail_audit.recall.report.text import COVARIANCE, figure_rows, figures_table, headline, sample_line
from retail_audit.recall.score.results import RecallScoreFields
from retail_audit.reports.charts import BLUE, GREEN, GREY, INK, ORANGE, add_legend, forest, forest_height
from retail_audit.reports.page import Block, Chart, Details, Page, Section, Tone
from retail_audit.reports.tables import PERCENT, Listing

_TONES: dict[str | None, Tone] = {"leaks": "bad", "remembers": "bad"}
_COLOURS = {"use": ORANGE, "decoy": BLUE, "recall": GREEN}
_ANSWERS_A_MEAN, _WIDEST_MEAN = 20, 13
_TICK_MONTHS = (1, 2, 3, 6, 12, 24, 60, 120, 240)
_ARMS = (
    "A point is one stock on one date. The named arm shows its symbol, its date and its past prices. The blind arm "
    "shows the same prices alone. The decoy arm shows the true symbol and date, over prices whose daily moves have "
    "random signs. The recall arm, which only a model takes, gives a symbol and two dates, and asks which way it went."
)
_RUNNING = (
    "Each line adds up a figure's terms, month by month. It climbs steadily through the months whose outcomes are "
    "known, and wanders through the others. Judge by the table, since chance also makes a line drift."
)
_CLAIMED = (
    "The model may answer that it does not know. A fall in how often it gives a direction suggests where its "
    "knowledge ends. A direction may still be a guess: the recall figure tests whether it is right."
)


def score_page(score: RecallScoreFields) -> Page:
    groups = figure_rows(score)
    draw = partial(forest, groups, "Covariance of answers with outcomes")
    figures = Chart("figures", "The figures, with 95% intervals", draw, forest_height(groups), wide=True)
    monthly: list[Block] = [_RUNNING, (Chart("known", "What it gets right", partial(_known, score), wide=True),)]
    if any(month.answers for month in score.months):
        monthly += [_CLAIMED, (Chart("claimed", "What it claims to know", partial(_claimed, score), wide=True),)]
    return Page(
        title=f"Recall test of {score.name}",
        subtitle=sample_line(score),
        headline=headline(score),
        tone=_TONES.get(score.verdict, "neutral"),
        opening=[" ".join(score.summary)],
        warnings=score.warnings,
        sections=[
            Section("The figures", [_ARMS, (figures,), figures_table(score)]),
            Section("What it knows, by month", [*monthly, Details("Each month's figures", [_by_month(score)])]),
        ],
    )


def _by_month(score: RecallScoreFields) -> Listing:
    rows = [
        [one.month, one.points, *map(COVARIANCE.cell, (one.use, one.decoy, one.recall)), PERCENT.cell(one.claimed)]
        for one in score.months
    ]
    return Listing("months", ["Month", "Points", "Use", "Decoy", "Recall", "Gives a direction"], rows, wide=True)


def _known(score: RecallScoreFields, axes: Any) -> None:
    for name, colour in _COLOURS.items():
        if None not in (terms := [getattr(month, name) for month in score.months]):
            axes.plot(_middles(score), np.cumsum(terms), color=colour, linewidth=1.8, label=name.capitalize())
    axes.axhline(0, color=INK, linewidth=0.8, zorder=1)
    _finish(score, "Running sum of\nanswer times outcome", axes)


def _claimed(score: RecallScoreFields, axes: Any) -> None:
    """A dot for each month, and where months have few answers, a mean over several."""
    answers = pd.Series([month.answers for month in score.months])
    shares = 100 * pd.Series([month.claimed for month in score.months], dtype=float)
    width = min(int(_ANSWERS_A_MEAN / answers[answers > 0].mean()) // 2 * 2 + 1, _WIDEST_MEAN)
    totals, counts = (one.rolling(width, min_periods=1, center=True).sum() for one in (shares * answers, answers))
    axes.plot(_middles(score), shares, "o", color=GREEN, alpha=0.45, markersize=3.5, label="Each month")
    label = "Moving mean" if width > 1 else None
    axes.plot(_middles(score), totals / counts, color=GREEN, linewidth=1.8, label=label)
    axes.set_ylim(-4, 104)
    _finish(score, "P(up) + P(down), %", axes)


def _middles(score: RecallScoreFields) -> Array:
    return np.array([f"{month.month}-15" for month in score.months], "datetime64[D]")


def _finish(score: RecallScoreFields, label: str, axes: Any) -> None:
    if score.cutoff:
        axes.axvline(np.datetime64(score.cutoff), color=GREY, linestyle="--", linewidth=1.2, label="Cutoff")
    months = np.arange(np.datetime64(score.months[0].month), np.datetime64(score.months[-1].month) + 1)
    most = 4 if axes.figure.get_figwidth() < 6 else 8
    step = next((step for step in _TICK_MONTHS if len(months) <= most * step), _TICK_MONTHS[-1])
    ticks = months[months.astype(int) % step == 0]
    axes.set_xticks(
        ticks.astype("datetime64[D]"), ticks.astype("datetime64[Y]" if step >= 12 else ticks.dtype).astype(str)
    )
    axes.set_ylabel(label)
    add_legend(axes, 2 if axes.figure.get_figwidth() < 6 else 4)
