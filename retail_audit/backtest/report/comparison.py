"""A comparison of backtests: its sentences, its tables, and their layout for the terminal and the report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from retail_audit.backtest.report import tables
from retail_audit.backtest.report.charts import gap_forest
from retail_audit.backtest.report.text import MEASURE_NAMES, STOCK_WINDOW, WITHHELD, titled
from retail_audit.backtest.score.caveats import listed_names
from retail_audit.backtest.score.results import BacktestComparisonFields, ComparedPolicy, Gap, GapMeasure, PolicyPair
from retail_audit.backtest.score.withholding import WOULD_CHANGE
from retail_audit.core.text import count, one_line
from retail_audit.reports.page import Block, Details, Page, Section
from retail_audit.reports.tables import ADJUSTED_P, PERCENT, Cell, Label, Listing, Unit, p_cell
from retail_audit.reports.terminal import paragraph

_MEASURES: dict[GapMeasure, tuple[str, str, Unit]] = {  # The words in a sentence, a heading, and the unit.
    "cumulative_return": (MEASURE_NAMES["cumulative_return"], "Return", tables.RETURN),
    "sharpe": (MEASURE_NAMES["sharpe"], "Pooled Sharpe", tables.GAP),
    "ex_ante": ("ex-ante timing", "Ex-ante (bps)", tables.WHOLE_BPS),
}
_MOST_SENTENCES = 6
_MOST_DRAWN = 28
_POLICIES_NOTE = (
    "Each policy on its own n stock-windows. The return is the mean over those, the Sharpe ratio takes all their days "
    "as one sample, and ex-ante timing is per stock and month."
)
_REPEATS_NOTE = (
    "A policy's figures above are means over its repeats. The spread is how far they move from one repeat to "
    "another, as a standard deviation. Agree is how often two repeats take the same side."
)
_GAPS_NOTE = (
    "A gap is the first policy's figure minus the second's, on the stock-windows that both have. The intervals allow "
    "for stocks that move together and windows that overlap. The adjusted p also allows for every gap tested here, by "
    "Holm's method, and decides the verdict. The FINSABER paper's t-test allows for none of that."
)
_SPREAD_NOTE = "Spread is how far the gap moves by chance from one repeat to another."
_AGREEMENT_NOTE = "The share of days on which both are long, both flat or both short. Failed decisions are left out."


def comparison_summary(comparison: BacktestComparisonFields) -> Iterator[str]:
    """The findings as sentences, starting with the headline."""
    gaps = [(pair, gap) for pair in comparison.pairs for gap in pair.gaps]
    clear = [(pair, gap) for pair, gap in gaps if gap.verdict in ("ahead", "behind")]
    withheld = sum(gap.withheld for _, gap in gaps)
    if not gaps:
        yield "These runs are repeats of one policy."
    elif clear:
        yield f"Gaps that are more than luck explains: {len(clear):,} of {len(gaps):,}."
    elif withheld:
        yield f"{WITHHELD}."
    elif all(gap.verdict == "untested" for _, gap in gaps):
        yield f"No gap can be tested: {gaps[0][1].difference.reason}."
    else:
        yield _nothing_found([gap for _, gap in gaps])
    for pair, gap in sorted(clear, key=lambda one: one[1].adjusted_p or 0)[:_MOST_SENTENCES]:
        yield _finding(pair, gap)
    if withheld:
        yield f"There is no verdict on {count(withheld, 'gap')}, since {WOULD_CHANGE}."
    for one in [one for one in comparison.policies if one.repeats > 1][:_MOST_SENTENCES]:
        spread = 100 * (one.spread["cumulative_return"] or 0)
        yield f"Over {one.repeats} repeats, {one_line(one.name, 200)} has a spread in return of {spread:.1f} points."


def _nothing_found(gaps: Sequence[Gap]) -> str:
    untested = [gap for gap in gaps if gap.verdict == "untested"]
    if not untested:
        return "No gap is more than luck explains."
    reason = untested[0].difference.reason
    if all(gap.measure == "ex_ante" for gap in gaps if gap.verdict != "untested"):
        return f"Returns and Sharpe ratios cannot be tested ({reason}). No gap in timing is more than luck explains."
    return f"{len(untested):,} of {len(gaps):,} gaps cannot be tested ({reason}). No other is more than luck explains."


def _finding(pair: PolicyPair, gap: Gap) -> str:
    words, _, unit = _MEASURES[gap.measure]
    better, worse = (pair.first, pair.second) if gap.verdict == "ahead" else (pair.second, pair.first)
    size, spread = abs(gap.difference.estimate or 0), gap.spread
    unit = replace(unit, signed=False, suffix={"cumulative_return": " points", "ex_ante": " bps"}.get(gap.measure, ""))
    beside = "" if spread is None else f", against a spread of {unit.show(spread)} between repeats"
    return f"By {words}, {one_line(better, 200)} is ahead of {one_line(worse, 200)} by {unit.show(size)}{beside}."


def _policies_table(policies: Sequence[ComparedPolicy]) -> Listing:
    rows: list[list[Cell]] = [
        [one.name, *(unit.cell(one.figures[key]) for key, (_, _, unit) in _MEASURES.items()), one.stock_windows]
        for one in policies
    ]
    return Listing("policies", ["Policy", *(head for _, head, _ in _MEASURES.values()), "n"], rows, wide=True)


def _repeats_table(policies: Sequence[ComparedPolicy]) -> Listing:
    rows: list[list[Cell]] = [
        [
            one.name,
            one.repeats,
            *(replace(unit, signed=False).cell(one.spread[key]) for key, (_, _, unit) in _MEASURES.items()),
            PERCENT.cell(one.repeat_agreement),
        ]
        for one in policies
        if one.repeats > 1
    ]
    heads = [head for _, head, _ in _MEASURES.values()]
    return Listing("repeats", ["Spread", "Repeats", *heads, "Agree"], rows, wide=True, rows_are="Policy")


def _title(pair: PolicyPair) -> str:
    return f"{f'{pair.symbol}: ' if pair.symbol else ''}{pair.first} minus {pair.second}"


def _names(pair: PolicyPair) -> dict[str, str]:
    return {"first": pair.first, "second": pair.second} | ({"symbol": pair.symbol} if pair.symbol else {})


def _gaps_table(pairs: Sequence[PolicyPair], measure: GapMeasure, key: str) -> Listing:
    _, head, unit = _MEASURES[measure]
    rows: list[dict[str, Cell]] = []
    gaps = [(pair, gap) for pair in pairs for gap in pair.gaps if gap.measure == measure]
    for pair, gap in gaps:
        row: dict[str, Cell] = {head: Label(_title(pair), _names(pair))}
        row["Gap"], row["95% interval"] = tables.with_interval(gap.difference, unit)
        if any(other.spread is not None for _, other in gaps):
            row["Spread"] = replace(unit, signed=False).cell(gap.spread)
        if measure == "cumulative_return":
            row["t-test p"] = p_cell(gap.t_test_p)
        rows.append({**row, ADJUSTED_P: p_cell(gap.adjusted_p), "Verdict": tables.verdict_cell(gap)})
    columns = list(rows[0]) if rows else [head]
    cells = [list(row.values()) for row in rows]
    return Listing(f"{key}-{measure.replace('_', '-')}", columns, cells, wide=True, rows_are="Policies")


def _agreement_table(pairs: Sequence[PolicyPair]) -> Listing:
    rows: list[list[Cell]] = [
        [
            Label(f"{pair.first} and {pair.second}", _names(pair)),
            *tables.with_interval(pair.agreement, PERCENT),
            pair.stock_windows,
        ]
        for pair in pairs
    ]
    return Listing("agreement", ["Policies", "Agree", "95% interval", "Stock-windows"], rows, wide=True)


def _parts(comparison: BacktestComparisonFields) -> list[tuple[str, list[Listing], str]]:
    """Each part that has anything to show, as its title, its tables and its note."""
    pairs, repeated = comparison.pairs, any(one.repeats > 1 for one in comparison.policies)
    reasons = dict.fromkeys(gap.difference.reason for pair in pairs for gap in pair.gaps if gap.difference.reason)
    notes = [_GAPS_NOTE, _SPREAD_NOTE if repeated else ""]
    if reasons:
        notes.append(f"Where a verdict is untested, the reason is: {'; '.join(reasons)}.")
    parts = [
        ("Policies", [_policies_table(comparison.policies)], _POLICIES_NOTE),
        ("Repeats", [_repeats_table(comparison.policies)], _REPEATS_NOTE),
        ("Gaps", [_gaps_table(pairs, measure, "gaps") for measure in _MEASURES], " ".join(filter(None, notes))),
        ("Agreement", [_agreement_table(pairs)], _AGREEMENT_NOTE),
    ]
    return [part for part in parts if part[1][0].rows]


def comparison_text(comparison: BacktestComparisonFields) -> str:
    parts = [paragraph(f"Warning: {warning}") for warning in comparison.warnings]
    parts += ["\n".join(map(paragraph, comparison.summary)), *comparison_tables_text(comparison)]
    if comparison.pairs_by_symbol:
        parts.append("--report and --json give the gaps for each symbol.")
    return "\n\n".join(parts)


def comparison_tables_text(comparison: BacktestComparisonFields) -> list[str]:
    return [titled(*part) for part in _parts(comparison)]


def comparison_sections(comparison: BacktestComparisonFields, key: str = "") -> list[Section]:
    sections = []
    for title, listings, note in _parts(comparison):
        blocks: list[Block] = [*(replace(one, key=key + one.key) for one in listings), note]
        if title == "Gaps":
            blocks = [*_gap_chart(comparison.pairs, key), *blocks]
            if by_symbol := comparison.pairs_by_symbol:
                alone = [_gaps_table(by_symbol, measure, f"{key}symbols") for measure in _MEASURES]
                blocks.append(Details("The gaps for each symbol alone", alone))
        sections.append(Section(title, blocks))
    return sections


def _gap_chart(pairs: Sequence[PolicyPair], key: str) -> list[Block]:
    gaps = [(pair, pair.gaps[0]) for pair in pairs if pair.gaps[0].difference.low is not None]
    if not 0 < len(gaps) <= _MOST_DRAWN:
        return []
    return gap_forest(
        f"{key}gaps", "Gaps in mean return", [(_title(pair), gap.difference, gap.verdict) for pair, gap in gaps]
    )


def comparison_page(comparison: BacktestComparisonFields) -> Page:
    runs = list(dict.fromkeys(run for one in comparison.policies for run in one.runs))
    return Page(
        title="Comparison of backtests",
        subtitle=f"Policies from {listed_names(runs)}. {STOCK_WINDOW}",
        headline=comparison.summary[0].rstrip("."),
        tone="neutral",
        opening=comparison.summary[1:],
        warnings=comparison.warnings,
        warnings_first=True,
        sections=comparison_sections(comparison),
    )
