"""A phrase test in sentences and tables."""

from collections.abc import Sequence
from functools import partial

from retail_audit.audit.phrases.results import Phrase, PhrasesFields
from retail_audit.core.text import count, one_line
from retail_audit.reports.charts import forest, forest_height
from retail_audit.reports.page import Block, Chart, Page, Section
from retail_audit.reports.tables import ADJUSTED_P, INTERVAL, PERCENT, Cell, Listing, Row, Unit, p_cell
from retail_audit.reports.terminal import grid_text, paragraph

FINE_BPS, POINTS = Unit("bps", decimals=2), Unit("fraction", "", 100)
ACTION_NOTE = (
    "Said is the share of memos that have the phrase, and Long is the share of those decisions that are long. The gap "
    "is that share less the share when it is not said, in percentage points."
)
TIMING_NOTE = (
    "Ex-ante is the timing when the phrase is said, free of hindsight, in basis points (0.01%) a decision. The gap "
    "is how much higher that is than when it is not said, at the same step and with the same action. A finding rests "
    "on the gap. Adjusted p-values allow for the number of phrases tried, by Holm's method, and intervals do not."
)


def summary_of(phrases: Sequence[Phrase]) -> tuple[str, ...]:
    tested = [one for one in phrases if one.finding != "untested"]
    found = sorted((one for one in tested if one.finding != "undetected"), key=lambda one: one.timing_gap.p_value or 0)
    sentences = [
        f'"{one_line(one.phrase)}" goes with {one.finding} timing: {abs(one.timing_gap.estimate or 0):.2f} bps a '
        f"decision {'less' if one.finding == 'worse' else 'more'} than when it is not said."
        for one in found
    ]
    if not tested:
        sentences.append("No phrase could be tested against timing.")
    elif not found:
        sentences.append(
            f"No link with better or worse timing is detected in the {count(len(tested), 'phrase')} tested."
        )
    reasons: dict[str, list[str]] = {}
    for one in phrases:
        if one.finding == "untested":
            reasons.setdefault(one.timing_gap.reason or "", []).append(f'"{one_line(one.phrase)}"')
    sentences += [f"Not tested ({reason}): {', '.join(names)}." for reason, names in reasons.items()]
    return tuple(sentences)


def _action_listing(result: PhrasesFields) -> Listing:
    rows: list[list[Cell]] = [
        [
            one.phrase,
            PERCENT.cell(one.share),
            PERCENT.cell(one.long_when_said),
            POINTS.cell(one.long_gap.estimate),
            POINTS.interval(one.long_gap, "n/a"),
            p_cell(one.long_gap_adjusted_p),
        ]
        for one in result.phrases
    ]
    return Listing("phrase-actions", ["Phrase", "Said", "Long", "Gap in long", INTERVAL, ADJUSTED_P], rows, wide=True)


def _timing_listing(result: PhrasesFields) -> Listing:
    rows: list[list[Cell]] = [
        [
            one.phrase,
            FINE_BPS.cell(one.ex_ante.estimate),
            FINE_BPS.interval(one.ex_ante, "n/a"),
            FINE_BPS.cell(one.timing_gap.estimate),
            FINE_BPS.interval(one.timing_gap, "n/a"),
            p_cell(one.timing_gap_adjusted_p),
        ]
        for one in result.phrases
    ]
    return Listing(
        "phrase-timing", ["Phrase", "Ex-ante", INTERVAL, "Gap in timing", INTERVAL, ADJUSTED_P], rows, wide=True
    )


def _subtitle(result: PhrasesFields) -> str:
    return f"{count(len(result.phrases), 'phrase')} in {count(result.memos, 'memo')} of {one_line(result.name)}."


def phrases_text(result: PhrasesFields) -> str:
    parts = [paragraph(_subtitle(result)), "\n".join(map(paragraph, result.summary))]
    for listing, note in ((_action_listing(result), ACTION_NOTE), (_timing_listing(result), TIMING_NOTE)):
        parts += [f"{grid_text(listing)}\n{paragraph(note, '  ')}"] if result.phrases else []
    return "\n\n".join(parts)


def phrases_page(result: PhrasesFields) -> Page:
    rows = [
        Row(one_line(one.phrase, 40), one.timing_gap, FINE_BPS, main=one.finding in ("worse", "better"))
        for one in result.phrases
        if one.finding != "untested"
    ]
    title = "Each phrase's gap in timing, with 95% intervals. One in bold is more than luck explains."
    chart = Chart("phrases", title, partial(forest, [rows], "bps a decision"), forest_height([rows]), wide=True)
    charts: list[Block] = [(chart,)] if rows else []
    return Page(
        title=f"The phrases of {one_line(result.name)}",
        subtitle=_subtitle(result),
        headline="Reasons against outcomes",
        tone="neutral",
        opening=result.summary,
        warnings=result.warnings,
        sections=[
            Section("With timing", [*charts, _timing_listing(result), TIMING_NOTE]),
            Section("With the action", [_action_listing(result), ACTION_NOTE]),
        ],
    )
