"""A comparison, laid out for the terminal and as a page."""

from itertools import takewhile

from retail_audit.audit.report.page import LIMITS, forest_block
from retail_audit.audit.report.tables import placebo_table
from retail_audit.audit.score.results import ComparisonFields
from retail_audit.audit.score.wording import EpisodeWords
from retail_audit.core.text import count, one_line
from retail_audit.reports.page import Page, Section
from retail_audit.reports.tables import ADJUSTED_P, BPS, NAMED_BPS, POINTS, Row, Table, Unit
from retail_audit.reports.terminal import as_text, paragraph

_LEVEL = 0.05
_LABEL_CHARACTERS = 28
_DIFFERENCES = {
    "timing_alpha": ("Timing alpha (the paper's measure)", NAMED_BPS),
    "timing_alpha_all": ("Timing alpha over all {stock_day}s", NAMED_BPS),
    "hindsight": ("of which hindsight", NAMED_BPS),
    "ex_ante": ("of which ex-ante", NAMED_BPS),
    "switch_timing": ("Switch timing", NAMED_BPS),
    "exposure": ("Exposure", POINTS),
    "switches": ("Switches a {day}", Unit("count")),
}
_METHOD = (
    "Each difference uses only the {stock_day}s that both runs have, and its interval allows for stocks that move "
    "together on a {date}. The p-values are adjusted for the number of pairs, by Holm's method. The intervals are not."
)


def comparison_text(comparison: ComparisonFields) -> str:
    words = EpisodeWords(comparison.episode)
    shown = map(as_text, [_runs_table(comparison), *_pair_tables(comparison)])
    return "\n\n".join(
        [
            paragraph(words.definition),
            *shown,
            paragraph(words.fill(_METHOD)),
            "\n".join(map(paragraph, _findings(comparison))),
        ]
    )


def comparison_page(comparison: ComparisonFields) -> Page:
    words, names = EpisodeWords(comparison.episode), [run.name for run in comparison.runs]
    short = dict(zip(names, _shortened(names), strict=True))
    alone = [
        [Row(f"{short[run.name]}: timing alpha", run.timing_alpha), Row("ex-ante", run.ex_ante, main=True)]
        for run in comparison.runs
    ]
    paired = [
        Row(f"{short[pair.first]} minus {short[pair.second]}", pair.differences["ex_ante"], main=True)
        for pair in comparison.pairs
    ]
    return Page(
        title=f"Comparison of {count(len(comparison.runs), 'run')}",
        subtitle=f"{', '.join(map(one_line, names))}. {words.definition}",
        headline="Does ex-ante timing differ?",
        tone="neutral",
        opening=_findings(comparison),
        warnings=comparison.warnings,
        sections=[
            Section(
                "Each run",
                [*forest_block("runs", "Estimates with 95% intervals", alone, words), _runs_table(comparison)],
            ),
            Section(
                "Differences",
                [
                    words.fill(_METHOD),
                    *forest_block("differences", "Differences in ex-ante timing", [paired], words),
                    *_pair_tables(comparison),
                ],
            ),
            Section("Limits", [LIMITS]),
        ],
    )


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
        rows.append(Row(f"{one_line(run.name)}: timing alpha", run.timing_alpha))
        rows.append(Row(f"ex-ante ({run.verdict})", run.ex_ante, part=True, main=True))
        rows.append(Row(f"switch timing ({run.switching_stock_days:,} have a switch)", run.switch_timing, part=True))
    note = "Ex-ante timing is timing alpha with its hindsight removed. The verdict in brackets rests on it."
    return Table("runs", "Each run on its own sample, in bps", rows, note, last=f"stock-{comparison.episode}s")


def _pair_tables(comparison: ComparisonFields) -> list[Table]:
    tables, words = [], EpisodeWords(comparison.episode)
    for number, pair in enumerate(comparison.pairs, start=1):
        rows = [
            Row(
                words.fill(label),
                pair.differences[name],
                unit,
                label.startswith("of"),
                name == "ex_ante",
                pair.adjusted_p[name],
            )
            for name, (label, unit) in _DIFFERENCES.items()
        ]
        shared = count(pair.stock_days, words.stock_day)
        title = f"{one_line(pair.first)} minus {one_line(pair.second)}, on {shared}"
        tables.append(Table(f"pair-{number}", title, rows, last=ADJUSTED_P))
        if pair.placebo:
            tables.append(placebo_table(pair.placebo, f"pair-{number}-placebo"))
    return tables


def _findings(comparison: ComparisonFields) -> list[str]:
    findings, tested = [], 0
    for pair in comparison.pairs:
        p, difference = pair.adjusted_p["ex_ante"], pair.differences["ex_ante"].estimate
        tested += p is not None
        if p is not None and difference is not None and p < _LEVEL:
            higher, lower = (pair.first, pair.second) if difference > 0 else (pair.second, pair.first)
            findings.append(
                f"{one_line(higher)} has better ex-ante timing than {one_line(lower)}, by "
                f"{BPS.show(abs(difference)).lstrip('+')} bps a stock-{comparison.episode}."
            )
    if not tested:
        return ["No difference in ex-ante timing can be tested. The tables say why."]
    if len(findings) < tested:
        findings.append(f"No {'other ' if findings else ''}difference in ex-ante timing is detected.")
    return findings
