"""A backtest's charts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from retail_audit.backtest.report.tables import regime_table
from retail_audit.backtest.score.evidence import BacktestEvidence, EpisodeOutcome
from retail_audit.backtest.score.portfolio import JoinedReturns, beside_baseline, joined_returns
from retail_audit.backtest.score.regimes import MIN_DAYS, stock_years
from retail_audit.backtest.score.results import BUY_AND_HOLD, REGIMES, BacktestScoreFields, RegimeSharpe
from retail_audit.core.arrays import Floats
from retail_audit.core.estimate import Estimate
from retail_audit.reports.charts import ORANGE, forest, forest_height
from retail_audit.reports.grid_charts import Track, heat_map, small_multiples, through_the_year
from retail_audit.reports.page import Block, Chart, Page
from retail_audit.reports.tables import Row, Unit
from retail_audit.scorers.daily.performance import drawdowns

_LINES, _PANELS = 3, 8
_LEAK = "The finsaber conventions leak the future."


def equity_charts(
    score: BacktestScoreFields,
    evidence: BacktestEvidence,
    outcomes: Mapping[str, Sequence[EpisodeOutcome]],
    key: str = "",
) -> tuple[Chart, Chart]:
    """Growth and drawdown, with a panel for each policy. Buy-and-hold on the same stock-windows lies behind each."""
    rivals = [entry.policy for entry in score.league if entry.policy != BUY_AND_HOLD]
    growth, underwater = [], []
    for policy in rivals or [BUY_AND_HOLD]:
        pair = beside_baseline(evidence, outcomes[policy]) if rivals else None
        own, held = pair or (joined_returns(evidence, outcomes[policy]), None)
        dates = np.concatenate([[min(outcome.dates[0] for outcome in outcomes[policy])], own.dates])
        values, reference = _growth(own), _growth(held) if held else None
        growth.append(Track(policy, dates, values, reference))
        underwater.append(Track(policy, dates, drawdowns(values), None if reference is None else drawdowns(reference)))
    behind = ", with buy-and-hold in grey" if rivals else ""
    grows = partial(small_multiples, growth, "Value of $1 (log scale)", growth=True)
    sinks = partial(small_multiples, underwater, "Below the peak so far", growth=False)
    return (
        Chart(f"{key}equity", f"Growth of each portfolio{behind}", grows, wide=True),
        Chart(f"{key}underwater", f"Drawdown of each portfolio{behind}", sinks, wide=True),
    )


def _growth(chain: JoinedReturns) -> Floats:
    return np.concatenate([[1.0], np.cumprod(1 + chain.returns)])


def gap_chart(score: BacktestScoreFields, key: str = "") -> list[Block]:
    """Each policy's return less buy-and-hold's, if any has an interval."""
    tests = [test for test in score.tests if test.measure == "cumulative_return" and test.clustered.n]
    if all(test.clustered.low is None for test in tests):
        return []
    tests.sort(key=lambda test: -(test.clustered.estimate or 0))
    gaps = [(one.policy, one.clustered, one.verdict) for one in tests]
    return gap_forest(f"{key}gaps", "Mean return minus buy-and-hold's", gaps)


def gap_forest(key: str, subject: str, gaps: Sequence[tuple[str, Estimate, str]]) -> list[Block]:
    """Gaps in return, each with its label and its verdict."""
    rows = [Row(label, _in_points(gap), Unit("points"), main=said in ("ahead", "behind")) for label, gap, said in gaps]
    title = f"{subject}, with 95% intervals. A gap in bold is more than luck explains."
    return [(Chart(key, title, partial(forest, [rows], "Percentage points"), forest_height([rows]), wide=True),)]


def _in_points(found: Estimate) -> Estimate:
    ends = (found.estimate, found.low, found.high)
    middle, low, high = (None if value is None else 100 * value for value in ends)
    return replace(found, estimate=middle, low=low, high=high)


def regime_chart(cells: Sequence[RegimeSharpe]) -> Chart:
    listing = regime_table(cells)
    values = np.array([[cell if isinstance(cell, float) else np.nan for cell in row[1:]] for row in listing.rows])
    heads = [head.replace(" (", "\n(") for head in listing.columns[1:]]
    draw = partial(heat_map, [str(row[0]) for row in listing.rows], heads, values)
    return Chart(
        "regimes", "Mean Sharpe ratio in bull, sideways and bear years", draw, 0.6 + 0.28 * len(values), wide=True
    )


def drawdowns_by_regime(
    score: BacktestScoreFields,
    evidence: BacktestEvidence,
    outcomes: Mapping[str, Sequence[EpisodeOutcome]],
    key: str = "",
) -> list[Block]:
    """For each regime, a panel for each of some stock-years, as in FINSABER's figure 3.

    Models and the user's own policies are drawn first, and then those highest in the leaderboard.
    """
    rivals = [entry.policy for entry in score.league if entry.policy != BUY_AND_HOLD]
    asked = {policy for policy, condition in evidence.conditions.items() if condition.stepped}
    drawn = {
        policy: stock_years(outcomes[policy]) for policy in sorted(rivals, key=lambda one: one not in asked)[:_LINES]
    }
    held, regimes = stock_years(outcomes[BUY_AND_HOLD]), {year.year: year.regime for year in score.years}
    blocks: list[Block] = []
    for regime in REGIMES:
        every = [(year, symbol) for (symbol, year), days in held.items() if len(days.dates) >= MIN_DAYS]
        every = sorted(one for one in every if regimes.get(one[0]) == regime)
        panels = []
        for place in np.linspace(0, len(every) - 1, min(len(every), _PANELS)).round().astype(int):
            year, symbol = every[place]
            lines = {
                policy: own[symbol, year]
                for policy, own in {BUY_AND_HOLD: held, **drawn}.items()
                if (symbol, year) in own
            }
            panels.append(
                (f"{symbol}, {year}", {name: (one.dates, drawdowns(one.growth)[1:]) for name, one in lines.items()})
            )
        if panels:
            some = (
                f"{len(panels)} of {len(every):,} stock-years, evenly spaced"
                if len(every) > _PANELS
                else "all stock-years"
            )
            draw = partial(through_the_year, panels, [BUY_AND_HOLD, *drawn], "Below the year's peak so far")
            blocks.append(
                (Chart(f"{key}drawdowns-{regime}", f"Drawdowns in {regime} years ({some})", draw, wide=True),)
            )
    return blocks


def marked_as_leaking(page: Page) -> Page:
    """The page with a warning drawn on each chart, which may be exported and shown alone."""

    def marked(chart: Chart) -> Chart:
        def draw(axes: Any) -> None:
            axes.figure.suptitle(_LEAK, x=0.01, ha="left", color=ORANGE, fontsize=9)
            chart.draw(axes)

        return replace(chart, draw=draw, height_inches=chart.height_inches + 0.25)

    sections = [
        replace(section, blocks=[tuple(map(marked, one)) if isinstance(one, tuple) else one for one in section.blocks])
        for section in page.sections
    ]
    return replace(page, sections=sections)
