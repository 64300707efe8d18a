"""`compare`, for markets: the paper's Table 1, and the gaps between every two of its rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from retail_audit.core.errors import InputError
from retail_audit.core.estimate import LEVEL
from retail_audit.core.files import FilePath
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.fields import spelled
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import attribute_warnings, count, one_line
from retail_audit.market.report.comparison import comparison_page, comparison_summary, comparison_text
from retail_audit.market.report.page import market_page
from retail_audit.market.run.archive import MarketRun
from retail_audit.market.run.traders import MODEL_SETTINGS
from retail_audit.market.score.metrics import MeasuredMarket
from retail_audit.market.score.reference import Reference
from retail_audit.market.score.results import ComparedMarkets, MarketComparisonFields, MarketGap
from retail_audit.market.score.score import MarketScore, given_reference, measured_markets, score_markets
from retail_audit.reports.page import Page
from retail_audit.reports.result import Reported, publish
from retail_audit.reports.write import Destination
from retail_audit.scorers.inference.intervals import cut_off
from retail_audit.scorers.inference.multiple_testing import holm
from retail_audit.scorers.market.gaps import welch_gap

# The measures whose gaps are tested, each with the widest that a gap can be.
_TESTED = {"mse_fundamental": np.inf, "relative_deviation": np.inf, "reference_correlation": 2.0}
_NOT_OF_THE_DESIGN = {"markets", "seed", *MODEL_SETTINGS}
_MOST_ROWS = 100


@dataclass(frozen=True, kw_only=True)
class MarketComparison(MarketComparisonFields, Reported):
    """Several market runs side by side, and the gaps between every two. `print(comparison)` lays them out."""

    runs: Mapping[str, MarketScore]

    _ROWS = "table"

    def __str__(self) -> str:
        return comparison_text(self)

    def _page(self) -> Page:
        return comparison_page(self)


def compare(
    runs: Mapping[str, FilePath],
    settings: ScoreSettings,
    *,
    reference: Reference | None = None,
    table: TableSettings | None = None,
    report: Destination = None,
    export_to: Destination = None,
) -> MarketComparison:
    """Compare market runs, by name. `retail_audit.compare` explains the arguments."""
    result = compare_runs(runs, settings, reference, table)
    if len(result.table) == 1:
        raise InputError(f"There is only {one_line(result.table[0].name)} to compare. Give another market run.")
    return publish(result, report, export_to)


def compare_runs(
    paths: Mapping[str, FilePath], settings: ScoreSettings, reference: Reference | None, table: TableSettings | None
) -> MarketComparison:
    """A row for each run, or for each model or treatment of a record that has several."""
    runs = {name: MarketRun.open(path) for name, path in paths.items()}
    scores: dict[str, MarketScore] = {}
    rows: list[ComparedMarkets] = []
    for source, run in runs.items():
        (measured, usage), prices = measured_markets(run), given_reference(run, reference, table)
        groups: dict[str | None, list[MeasuredMarket]] = {}
        for market in measured:
            groups.setdefault(market.group, []).append(market)
        if len(rows) + len(groups) > _MOST_ROWS:
            raise InputError(f"There are over {_MOST_ROWS} runs and kinds of market to compare. Give fewer.")
        for group, markets in groups.items():
            name = source if len(groups) == 1 else str(group) if len(runs) == 1 else f"{source}: {group}"
            score = score_markets(run, markets, usage, settings, prices)
            if len(groups) > 1:
                score = replace(score, name=str(group))
            scores[name] = publish(score, None, None, partial(market_page, score, run))
            facts = {part: getattr(score, part) for part in ("classification", "classifications", "measures")}
            rows.append(ComparedMarkets(name=name, run=source, markets=len(markets), **facts))
    said = [(one_line(name), score.warnings) for name, score in scores.items()]
    result = MarketComparison(
        summary=(),
        table=tuple(rows),
        pairs=_gaps(scores),
        runs=scores,
        warnings=(*attribute_warnings(said), *_mismatches(runs)),
    )
    return replace(result, summary=comparison_summary(result))


def _gaps(scores: Mapping[str, MarketScore]) -> tuple[MarketGap, ...]:
    """Each measure's gap between every two rows, after Holm's correction over them all."""
    gaps = []
    for first, second in combinations(scores, 2):
        for measure, widest in _TESTED.items():
            sides = (
                np.array([getattr(market, measure) for market in scores[name].markets], dtype=float)
                for name in (first, second)
            )
            gap = cut_off(welch_gap(*sides), widest)
            gaps.append(MarketGap(first=first, second=second, measure=measure, difference=gap))
    return tuple(map(_judged, gaps, holm([one.difference.p_value for one in gaps])))


def _judged(gap: MarketGap, adjusted_p: float | None) -> MarketGap:
    if adjusted_p is None:
        return gap
    if adjusted_p > LEVEL:
        return replace(gap, adjusted_p=adjusted_p, verdict="undetected")
    return replace(gap, adjusted_p=adjusted_p, verdict="higher" if gap.difference.sign > 0 else "lower")


def _mismatches(runs: Mapping[str, MarketRun]) -> Iterator[str]:
    """What else than the traders could make a gap."""
    (first, model), *others = runs.items()
    for name, run in others:
        ours, theirs = vars(model.experiment.settings), vars(run.experiment.settings)
        if terms := [spelled(term) for term in ours if term not in _NOT_OF_THE_DESIGN and ours[term] != theirs[term]]:
            both = f"{one_line(first)} and {one_line(name)}"
            yield f"{both} differ in --{', --'.join(terms)}, so part of a gap may come from that."
    if copies := len(runs) - len({run.manifest["identity_hash"] for run in runs.values()}):
        yield f"The same experiment and seed stand here more than once, in {count(copies, 'extra run')}."
