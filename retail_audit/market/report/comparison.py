"""A comparison of markets as sentences, tables and a page."""

import math
from functools import partial

import numpy as np

from retail_audit.core.text import count, one_line
from retail_audit.market.report import text as shown
from retail_audit.market.report.charts import mean_paths
from retail_audit.market.report.page import forecast_blocks, reference_credit, reference_line
from retail_audit.market.score.results import MarketComparisonFields, MarketGap, TypeResult
from retail_audit.reports.charts import LEGEND_LINE_INCHES
from retail_audit.reports.page import Block, Chart, Details, Page, Section
from retail_audit.reports.tables import ADJUSTED_P, Cell, Compound, Label, Listing, Row, Table, Unit
from retail_audit.reports.terminal import as_text, grid_text, paragraph

_COLUMNS = {
    "mse_fundamental": ("Squared distance", Unit("cash squared", decimals=4, signed=False)),
    "reference_correlation": ("Correlation", Unit("correlation", decimals=4)),
    "final_value_spread": ("Wealth SD", shown.DISTANCE),
}
_GAPS = {
    "mse_fundamental": ("mean squared distance", Unit("cash squared", decimals=2)),
    "relative_deviation": ("mean overpricing", Unit("fraction", " pts", 100)),
    "reference_correlation": ("correlation", Unit("correlation", decimals=3)),
}
_MOST_SAID, _MOST_LINES = 3, 7


def comparison_summary(found: MarketComparisonFields) -> tuple[str, ...]:
    by_class: dict[str, list[str]] = {}
    for row in found.table:
        by_class.setdefault(row.classification, []).append(one_line(row.name))
    classes = " ".join(
        f"{'No single pattern' if name == 'mixed' else name.capitalize()}: {', '.join(rows)}."
        for name, rows in by_class.items()
    )
    if not found.pairs:
        return (classes,)
    clear = sorted((gap for gap in found.pairs if _is_clear(gap)), key=lambda gap: gap.adjusted_p or 0)
    tested = sum(gap.verdict != "untested" for gap in found.pairs)
    if not tested:
        return "No gap can be tested, since that takes two markets of each kind whose prices vary.", classes
    if not clear:
        fewest = count(min(row.markets for row in found.table), "market")
        return (
            f"None of {count(tested, 'gap')} is clear. With as few as {fewest}, a large one could be missed.",
            classes,
        )
    sentences = [
        f"{one_line(gap.first)} has a {gap.verdict} {_GAPS[gap.measure][0]} than {one_line(gap.second)}."
        for gap in clear[:_MOST_SAID]
    ]
    return f"{len(clear):,} of {count(tested, 'gap')} {'is' if len(clear) == 1 else 'are'} clear.", *sentences, classes


def _is_clear(gap: MarketGap) -> bool:
    return gap.verdict in ("higher", "lower")


def _legend(found: MarketComparisonFields) -> str:
    sources = {score.reference_source for score in found.runs.values()}
    path = "the mean price path of people" if "humans" in sources else "a --reference path, if one is given"
    return (
        f"The squared distance is that of prices from fundamental value, and the correlation is with {path}. "
        "Wealth SD is the standard deviation of final portfolio values within a market. Each is a mean over markets."
    )


def market_listing(found: MarketComparisonFields, intervals: bool) -> Listing:
    """The paper's Table 1."""
    rows: list[list[Cell]] = []
    for row in found.table:
        figures = [
            unit.bracketed(row.measures[name]) if intervals else unit.cell(row.measures[name].estimate)
            for name, (_, unit) in _COLUMNS.items()
        ]
        bubbles = row.classifications.get("human-like", 0)
        tally = Compound(f"{bubbles:,} of {row.markets:,}", {"": bubbles, "of": row.markets})
        rows.append([row.name, *figures, row.classification, tally])
    return Listing("markets", ["Run", *(head for head, _ in _COLUMNS.values()), "Class", "Bubbles"], rows, wide=True)


def gap_table(found: MarketComparisonFields, every: bool) -> Table:
    """The gaps: `every` one, or only the clear ones."""
    rows = [
        Row(
            Label(
                f"{one_line(gap.first, 40)} minus {one_line(gap.second, 40)}: {_GAPS[gap.measure][0]}",
                {"": _GAPS[gap.measure][0], "first": gap.first, "second": gap.second},
            ),
            gap.difference,
            _GAPS[gap.measure][1],
            main=_is_clear(gap),
            adjusted_p=gap.adjusted_p,
        )
        for gap in found.pairs
        if every or _is_clear(gap)
    ]
    return Table("gaps" if every else "clear-gaps", "Every gap" if every else "Clear gaps", rows, last=ADJUSTED_P)


def comparison_text(found: MarketComparisonFields) -> str:
    gaps = gap_table(found, every=len(found.table) == 2)
    parts = [
        paragraph(" ".join(found.summary)),
        grid_text(market_listing(found, intervals=False)),
        paragraph(_legend(found)),
        *([as_text(gaps)] if gaps.rows else []),
    ]
    return "\n\n".join(parts)


def _forecasters(found: MarketComparisonFields) -> list[tuple[str, TypeResult]]:
    """Each run's types that forecast, named by the run alone if it has only one."""
    named = []
    for name, score in found.runs.items():
        kinds = [kind for _, kind in shown.forecasters(score)]
        named += [(name if len(kinds) == 1 else f"{name}: {kind.name}", kind) for kind in kinds]
    return named


def _forecast_listing(kinds: list[tuple[str, TypeResult]]) -> Listing:
    rows: list[list[Cell]] = []
    for name, kind in kinds:
        verdicts = [test.rejected for one in kind.forecasts for test in one.tests.values() if test.rejected is not None]
        failed = sum(verdicts)
        tally = Compound(f"{failed} of {len(verdicts)}", {"": failed, "of": len(verdicts)})
        rows.append([name, tally, shown.clearest_fault(kind) or shown.unseen_faults(kind)])
    return Listing("forecast-tests", ["Traders", "Tests failed", "The clearest fault"], rows)


def comparison_page(found: MarketComparisonFields) -> Page:
    scores = list(found.runs.values())
    paths = {name: np.mean([one.prices for one in score.markets], axis=0) for name, score in found.runs.items()}
    drawn = dict(list(paths.items())[:_MOST_LINES])
    values = np.array(scores[0].fundamental_values) if len({one.fundamental_values for one in scores}) == 1 else None
    referred = next((score for score in scores if score.reference), scores[0])
    draw = partial(mean_paths, drawn, values, reference_line(referred))
    title = "Mean price, by round" + (f", of the first {_MOST_LINES}" if len(drawn) < len(paths) else "")
    height = 3.4 + LEGEND_LINE_INCHES * math.ceil(len(drawn) / 2)
    prices: list[Block] = [
        market_listing(found, intervals=True),
        _legend(found) + " A bubble here is a market that is human-like, with a crash.",
        (Chart("prices", title, draw, height, wide=True),),
        *reference_credit(referred),
    ]
    sections = [Section("Prices", prices)]
    if found.pairs:
        clear = gap_table(found, every=False)
        method = "Each gap is tested by Welch's t-test over markets, and its p-value allows for all the others."
        every = Details("Every gap", [gap_table(found, every=True)])
        sections.append(Section("Gaps", [method, *([clear] if clear.rows else []), every]))
    if kinds := _forecasters(found):
        about = (
            "Nothing that a rational trader knows can predict its errors. A run's own report gives each test of that."
        )
        sections.append(Section("Forecasts", [about, _forecast_listing(kinds), *forecast_blocks(kinds)]))
    return Page(
        title=f"Study {one_line(found.name, 200)}" if found.name else "Markets compared",
        subtitle=f"{count(sum(row.markets for row in found.table), 'market')} of {count(len(found.table), 'kind')}",
        headline=found.summary[0].rstrip("."),
        tone="neutral",
        opening=found.summary[1:],
        warnings=found.warnings,
        sections=sections,
    )
