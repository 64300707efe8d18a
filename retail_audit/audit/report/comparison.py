"""A comparison, laid out for the terminal and as a page."""

from dataclasses import replace
from itertools import takewhile

from retail_audit.audit.report import portfolio
from retail_audit.audit.report.page import LIMITS, forest_block
from retail_audit.audit.report.tables import placebo_table
from retail_audit.audit.score.portfolio_summary import ACTIVE_PARTS, SIZE, SUMMED
from retail_audit.audit.score.results import (
    ComparedRun,
    ComparisonFields,
    Pair,
    confirming,
    decisive,
    ex_ante_label,
    judged_by,
)
from retail_audit.audit.score.wording import EpisodeWords
from retail_audit.core.estimate import LEVEL
from retail_audit.core.text import count, one_line
from retail_audit.reports.page import Block, Page, Section
from retail_audit.reports.tables import ADJUSTED_P, BPS, NAMED_BPS, PERCENT, POINTS, Label, Row, Table, Unit
from retail_audit.reports.terminal import as_text, paragraph

EXPECTED = "Expected ex-ante scores the chance with which each action was drawn, which leaves less noise."
_LABEL_CHARACTERS = 28
DIFFERENCES = {
    "timing_alpha": ("Timing alpha (the paper's measure)", NAMED_BPS),
    "timing_alpha_all": ("Timing alpha over all {stock_day}s", NAMED_BPS),
    "hindsight": ("of which hindsight", NAMED_BPS),
    "ex_ante": ("of which ex-ante", NAMED_BPS),
    "expected_ex_ante": ("Expected ex-ante", NAMED_BPS),
    "switch_timing": ("Switch timing", NAMED_BPS),
    "exposure": ("Exposure", POINTS),
    "switches": ("Switches a {day}, where there are any", Unit("count")),
    "switches_all": ("Switches a {day}, over all {stock_day}s", Unit("count")),
}
_METHOD = (
    "Each difference uses only the {stock_day}s that both runs have, and its interval allows for stocks that move "
    "together on a {date}. The p-values are adjusted for the number of pairs, by Holm's method. The intervals are not."
)

_ACCOUNT_METHOD = (
    "Each difference of two accounts uses only the times that both cover. The active part is what an agent's choices "
    "added, before fees, to its usual exposure to the market. It grows with the share of the account that is put at "
    "risk. The p-values are adjusted for the number of pairs, by Holm's method. The intervals are not, and they speak "
    "of this one history."
)


def comparison_text(comparison: ComparisonFields) -> str:
    shown = map(as_text, [*_accounts_table(comparison), _runs_table(comparison), *_pair_tables(comparison)])
    return "\n\n".join(
        [
            paragraph(EpisodeWords(comparison.episode).definition),
            *shown,
            *map(paragraph, [*_against_ic(comparison), *_methods(comparison)]),
            "\n".join(map(paragraph, _findings(comparison))),
        ]
    )


def comparison_page(comparison: ComparisonFields) -> Page:
    words, names = EpisodeWords(comparison.episode), [run.name for run in comparison.runs]
    short = dict(zip(names, _shortened(names), strict=True))
    alone = [
        [Row(f"{short[run.name]}: timing alpha", run.timing_alpha), Row(ex_ante_label(run), decisive(run), main=True)]
        for run in comparison.runs
    ]
    accounts = {short[run.name]: run.portfolio.active for run in comparison.runs if run.portfolio}
    labelled = [(f"{short[pair.first]} minus {short[pair.second]}", pair) for pair in comparison.pairs]
    timing = [
        Row(label, pair.differences[judged_by(pair)], main=True) for label, pair in labelled if not pair.portfolio
    ]
    active = {label: pair.portfolio["active"] for label, pair in labelled if pair.portfolio}
    each: list[Block] = [*forest_block("runs", "Estimates with 95% intervals", alone, words), _runs_table(comparison)]
    each += _against_ic(comparison)
    sections = [Section("Each run", each)]
    if table := _accounts_table(comparison):
        chart = portfolio.active_forest("accounts", "The active part, with 95% intervals", accounts)
        sections = [Section("Each account", [*chart, *table]), Section("Each run, read as long or flat", each)]
    differences = [
        *_methods(comparison),
        *portfolio.active_forest("active-differences", "Differences in the active part", active),
        *forest_block("differences", "Differences in ex-ante timing", [timing], words),
        *_pair_tables(comparison),
    ]
    sections.insert(1, Section("Differences", differences))
    return Page(
        title=f"Comparison of {count(len(comparison.runs), 'run')}",
        subtitle=f"{', '.join(map(one_line, names))}. {words.definition}",
        headline="Did one agent's choices earn more?" if active else "Does ex-ante timing differ?",
        tone="neutral",
        opening=_findings(comparison),
        warnings=comparison.warnings,
        sections=[*sections, Section("Limits", [portfolio.LIMITS if active else LIMITS])],
    )


def correlation_sentence(figure: str, correlation: float, across: str) -> str:
    return f"Across {across}, {figure} and IC have a correlation of {correlation:+.2f}."


def _against_ic(comparison: ComparisonFields) -> list[str]:
    if comparison.portfolio_ic_correlation is None:
        return []
    return [
        correlation_sentence("portfolio return", comparison.portfolio_ic_correlation, "the runs")
        + " Portfolio return is the long stocks' mean return less all stocks', and IC is the rank correlation of "
        "action and next return. This is a description, not a test."
    ]


def _methods(comparison: ComparisonFields) -> list[str]:
    timing = EpisodeWords(comparison.episode).fill(_METHOD)
    return list(dict.fromkeys(_ACCOUNT_METHOD if pair.portfolio else timing for pair in comparison.pairs))


def _of(run: ComparedRun, text: str, measure: str, verdict: str | None = None) -> Label:
    """A row's label, with the run, the measure and any verdict in columns of their own."""
    return Label(text, {"": measure, "run": run.name, "verdict": verdict})


def _accounts_table(comparison: ComparisonFields) -> list[Table]:
    """The table of each account, if any run's verdict rests on one."""
    if all(run.verdict_basis != "portfolio" for run in comparison.runs):
        return []
    rows = []
    for run in comparison.runs:
        if found := run.portfolio:
            rows.append(Row(_of(run, f"{one_line(run.name)}: total", "total"), found.total, SUMMED))
            active = _of(run, f"active ({found.verdict})", "active", found.verdict)
            rows.append(Row(active, found.active, SUMMED, part=True, main=True))
    note = "Where a log gives sizes or shorts, its verdict is the one in brackets here."
    return [Table("accounts", "Each account over its own times, summed", rows, note, last="steps")]


def _shortened(names: list[str]) -> list[str]:
    """Names that fit a chart. Long ones lose the start that they share, or else become numbers."""
    if max(map(len, names)) <= _LABEL_CHARACTERS:
        return names
    same = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    shared = min(len(list(same)), max(map(len, names)) - _LABEL_CHARACTERS + 3)
    cut = [one_line(f"...{name[shared:]}" if shared else name, _LABEL_CHARACTERS) for name in names]
    return cut if len(set(cut)) == len(cut) else [f"run {number}" for number in range(1, len(names) + 1)]


def _runs_table(comparison: ComparisonFields) -> Table:
    rows = []
    for run in comparison.runs:
        verdict = run.portfolio.long_flat_verdict if run.portfolio else run.verdict
        measure, switching = ex_ante_label(run), f"switch timing ({run.switching_stock_days:,} have a switch)"
        rows += [
            Row(_of(run, f"{one_line(run.name)}: timing alpha", "timing alpha"), run.timing_alpha),
            Row(_of(run, f"{measure} ({verdict})", measure, verdict), decisive(run), part=True, main=True),
            Row(_of(run, switching, "switch timing"), confirming(run), part=True),
        ]
    note = "Ex-ante timing is timing alpha with its hindsight removed. The verdict in brackets rests on it."
    if any(run.verdict_basis == "expected_ex_ante" for run in comparison.runs):
        note += f" {EXPECTED}"
    title = "Each run on its own sample, in bps"
    if any(run.verdict_basis == "portfolio" for run in comparison.runs):
        title, note = "Each run read as long or flat, in bps", f"{note} This reading drops sizes and shorts."
    return Table("runs", title, rows, note, last=f"stock-{comparison.episode}s")


def _pair_tables(comparison: ComparisonFields) -> list[Table]:
    tables, words = [], EpisodeWords(comparison.episode)
    for number, pair in enumerate(comparison.pairs, start=1):
        names = f"{one_line(pair.first)} minus {one_line(pair.second)}"
        if pair.portfolio:
            rows = [
                Row(label, pair.portfolio[name], SUMMED, name in ACTIVE_PARTS, name == "active", pair.adjusted_p[name])
                for name, label in portfolio.PARTS.items()
            ]
            title = f"{names}, on {count(pair.portfolio['active'].n, 'step')}"
            tables.append(_pair_table(number, pair, title, rows))
            continue
        rows = [
            Row(
                words.fill(label),
                pair.differences[name],
                unit,
                label.startswith("of"),
                name == judged_by(pair),
                pair.adjusted_p[name],
            )
            for name, (label, unit) in DIFFERENCES.items()
            if name in pair.differences
        ]
        title = f"{names}, on {count(pair.stock_days, words.stock_day)}"
        rows.append(Row("Decisions on which they agree", pair.agreement, PERCENT))
        tables.append(_pair_table(number, pair, title, rows))
        if pair.placebo:
            tables.append(placebo_table(pair.placebo, f"pair-{number}-placebo"))
    return tables


def _pair_table(number: int, pair: Pair, title: str, rows: list[Row]) -> Table:
    named = [replace(row, label=Label(row.label, {"first": pair.first, "second": pair.second})) for row in rows]
    return Table(f"pair-{number}", title, named, last=ADJUSTED_P)


def _findings(comparison: ComparisonFields) -> list[str]:
    findings = []
    for measure, accounts in (("the active part", True), ("ex-ante timing", False)):
        pairs = [pair for pair in comparison.pairs if bool(pair.portfolio) == accounts]
        tested = [
            (pair, p) for pair in pairs if (p := pair.adjusted_p["active" if accounts else judged_by(pair)]) is not None
        ]
        clear = [_finding(pair, comparison) for pair, p in tested if p < LEVEL]
        findings += clear
        if pairs and not tested:
            findings.append(f"No difference in {measure} can be tested. The tables say why.")
        elif len(clear) < len(tested):
            findings.append(f"No {'other ' if clear else ''}difference in {measure} is detected.")
    return findings


def _finding(pair: Pair, comparison: ComparisonFields) -> str:
    difference = (pair.portfolio["active"] if pair.portfolio else pair.differences[judged_by(pair)]).estimate or 0
    higher, lower = map(one_line, (pair.first, pair.second) if difference > 0 else (pair.second, pair.first))
    if pair.portfolio:
        found = (
            f"The choices of {higher} earned more than those of {lower}, by {SIZE.show(abs(difference))} before fees."
        )
    else:
        size = BPS.fitted_to(pair.differences[judged_by(pair)]).show(abs(difference)).lstrip("+")
        found = f"{higher} has better ex-ante timing than {lower}, by {size} bps a stock-{comparison.episode}."
    doubted = [
        one_line(run.name)
        for run in comparison.runs
        if run.name in (pair.first, pair.second)
        and run.portfolio
        and (run.portfolio.doubts or run.portfolio.may_be_bounce)
    ]
    return f"{found} That is in doubt: see the warnings about {' and '.join(doubted)}." if doubted else found
