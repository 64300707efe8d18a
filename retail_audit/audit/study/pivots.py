"""A study's conditions laid out against one factor: as pivot tables, and as plots if the factor is a number."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from retail_audit.audit.score.results import UNFINISHED, ConditionScore, StudyFields, decisive
from retail_audit.audit.study.levels import (
    Levels,
    differences_text,
    level_key,
    level_text,
    levels_of,
    setting_text,
    varying,
)
from retail_audit.core.estimate import Estimate
from retail_audit.core.text import one_line
from retail_audit.reports.charts import LEGEND_LINE_INCHES, PALETTE, Series, against_levels
from retail_audit.reports.page import Block, Chart, Details
from retail_audit.reports.tables import BPS, Cell, Label, Listing

_NOTE = (
    "Along a row or a line, the conditions differ in one setting alone, and a condition with no such partner is left "
    "out. Each interval is that condition's own. Two conditions share their prices, so they can differ clearly "
    "although their intervals overlap: the next section tests that."
)


def _switches(one: ConditionScore) -> Estimate:
    return Estimate(estimate=None if one.ex_ante.reason == UNFINISHED else one.switches)


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    unit: str
    of: Callable[[ConditionScore], Estimate]


_TIMING = (
    Measure("ex-ante", "Ex-ante timing", "bps per stock-day", decisive),
    Measure("timing-alpha", "Timing alpha", "bps per switching stock-day", lambda one: one.timing_alpha),
)
_SWITCHES = Measure("switches", "Switches", "per switching stock-day", _switches)


@dataclass(frozen=True)
class Sweep:
    """The conditions that vary one factor.

    Attributes:
        levels: The factor's values, in order.
        others: For each row, the other factors' levels.
        rows: For each row, its condition at each level, or None where there is none.
        fixed: The levels that all rows share, and that some condition outside them does not.
    """

    factor: str
    levels: Sequence[Any]
    others: Sequence[Levels]
    rows: Sequence[Sequence[ConditionScore | None]]
    fixed: Levels

    @property
    def key(self) -> str:
        return re.sub(r"\W", "-", self.factor, flags=re.ASCII).replace("_", "-")

    @property
    def is_numeric(self) -> bool:
        return _are_numbers(self.levels)

    @property
    def size(self) -> int:
        return sum(one is not None for row in self.rows for one in row)

    def title(self, measure: Measure, by: str) -> str:
        """It says all that the rows' and columns' own labels do not, since a paper may show it alone."""
        settings = ", ".join(setting_text(name, value) for name, value in self.fixed.items())
        bases = {one.verdict_basis for row in self.rows for one in row if one}
        is_expected = measure.of is decisive and "expected_ex_ante" in bases
        name = f"{measure.title} (expected, where actions were drawn)" if is_expected else measure.title
        return f"{name} by {by}, at {settings}" if settings else f"{name} by {by}"


def _are_numbers(levels: Sequence[Any]) -> bool:
    """Whether there are two numbers or more, and nothing else but None for a setting that is off."""
    given = [level for level in levels if level is not None]
    return len(given) > 1 and all(type(level) in (int, float) and math.isfinite(level) for level in given)


def sweeps_of(study: StudyFields) -> list[Sweep]:
    """A sweep for each factor that changes while all else stays the same. The fullest and the numeric come first."""
    levels = levels_of([one.settings for one in study.conditions])
    found = [sweep for factor in varying(levels)[::-1] if (sweep := _sweep(factor, levels, study.conditions)).rows]
    return sorted(found, key=lambda sweep: (-sweep.size, not sweep.is_numeric))


def _sweep(factor: str, levels: Sequence[Levels], conditions: Sequence[ConditionScore]) -> Sweep:
    alike: dict[str, dict[str, int]] = {}  # By the other levels, and then by this one, a condition's place.
    for place, own in enumerate(levels):
        alike.setdefault(level_key({**own, factor: None}), {}).setdefault(level_key(own[factor]), place)
    rows = [row for row in alike.values() if len(row) > 1]
    values = list({key: levels[place][factor] for row in rows for key, place in row.items()}.values())
    if _are_numbers(values):
        values.sort(key=lambda value: -math.inf if value is None else value)
    others = [{name: value for name, value in levels[min(row.values())].items() if name != factor} for row in rows]
    fixed = [name for name in varying(levels) if others and name != factor and name not in varying(others)]
    return Sweep(
        factor,
        values,
        others,
        [[conditions[row[key]] if key in row else None for key in map(level_key, values)] for row in rows],
        {name: others[0][name] for name in fixed if others[0][name] is not None},
    )


def pivot_tables(sweep: Sweep) -> list[Listing]:
    """A table for each measure of timing, with a column for each level. A lone row makes no pivot."""
    if len(sweep.rows) < 2:
        return []
    factors, heading, labels = varying(sweep.others), "Condition", _row_names(sweep)
    if len(factors) == 1 and not _given_names(sweep):
        heading, labels = factors[0], [level_text(own[factors[0]]) for own in sweep.others]
    columns = [heading, *(f"{sweep.factor}={level_text(level)}" for level in sweep.levels)]
    tables = []
    for measure in _TIMING:
        rows: list[list[Cell]] = [
            [Label(label, own), *(None if one is None else BPS.bracketed(measure.of(one)) for one in row)]
            for label, own, row in zip(labels, sweep.others, sweep.rows, strict=True)
        ]
        title = sweep.title(measure, f"{heading.lower()} and {sweep.factor}")
        title += f", in {measure.unit}, with 95% intervals"
        tables.append(Listing(f"pivot-{sweep.key}-{measure.key}", columns, rows, wide=True, title=title))
    return tables


def _row_names(sweep: Sweep) -> list[str]:
    return _given_names(sweep) or [text or "the defaults" for text in differences_text(sweep.others)]


def _given_names(sweep: Sweep) -> list[str]:
    """The name that each row's conditions share, if every row has one of its own."""
    shared = [{one.given_name for one in row if one} for row in sweep.rows]
    names = [name for own in shared for name in own if name and len(own) == 1]
    return names if len(set(names)) == len(shared) else []


def _plots(sweep: Sweep) -> list[Block]:
    if not sweep.is_numeric:
        return []
    names, charts = _row_names(sweep), []
    for measure in (*_TIMING, _SWITCHES):
        series = [
            Series(one_line(name, 56), [Estimate() if one is None else measure.of(one) for one in row], colour)
            for name, row, colour in zip(names, sweep.rows, PALETTE, strict=False)
        ]
        if any(found.estimate is not None for one in series for found in one.estimates):
            labels = (one_line(sweep.factor), f"{measure.title},\n{measure.unit}")
            draw = partial(against_levels, sweep.levels, series, labels)
            height = 2.6 + LEGEND_LINE_INCHES * len(series)
            title = sweep.title(measure, sweep.factor) + ("" if measure is _SWITCHES else ", with 95% intervals")
            charts.append(Chart(f"{measure.key}-by-{sweep.key}", title, draw, height))
    left_out = [f"Only the first {len(PALETTE)} of {len(names)} rows are drawn."] if names[len(PALETTE) :] else []
    return [tuple(charts), *left_out] if charts else []


def pivot_blocks(study: StudyFields) -> list[Block]:
    """The fullest pivot, the plots, and on request the pivots on the other factors. Empty if there are none."""
    sweeps = sweeps_of(study)
    pivots = [tables for sweep in sweeps if (tables := pivot_tables(sweep))]
    blocks: list[Block] = [*(pivots[0] if pivots else ()), *(block for sweep in sweeps for block in _plots(sweep))]
    if others := [table for tables in pivots[1:] for table in tables]:
        blocks.append(Details("With another setting as the columns", others))
    return [_NOTE, *blocks] if blocks else []
