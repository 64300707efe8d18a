"""A probe's score, laid out for the terminal and as a page."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from retail_audit.core.estimate import is_clear
from retail_audit.core.text import one_line
from retail_audit.probes.score.results import ProbeScoreFields
from retail_audit.probes.score.wording import reacts, words_for
from retail_audit.reports.charts import forest, forest_height
from retail_audit.reports.page import Block, Chart, Page, Section, SideBySide
from retail_audit.reports.tables import ADJUSTED_P, PERCENT, Cell, Listing, Row, Unit, in_points, p_cell
from retail_audit.reports.terminal import grid_text, paragraph

_POINTS = Unit("fraction", "", 100)
_NOTE = (
    "Each test asks n decisions again in two versions, its arms. The shift is the second arm's chance of long minus "
    "the first's, in percentage points, or its position if it has shorts or parts. Flips is how often the two arms' "
    "actions differ, and Noise is how often two askings of one arm do. The adjusted p-values allow for all the tests, "
    "by Holm's method."
)


class Pair(NamedTuple):
    """One decision's two arms, as the records of their first askings, and how far those lie apart."""

    date: str
    symbol: str
    step: int
    records: Sequence[Mapping[str, Any]]
    gap: float

    @property
    def title(self) -> str:
        return f"{one_line(self.symbol)} on {self.date}, step {self.step}"

    def arms(self, test: str) -> list[tuple[str, str]]:
        """Each arm's name with its answer, and what was shown and said."""
        names = words_for(test)[:2]
        return [
            (f"{name[0].upper()}{name[1:]}: {_answer(one)}", one.get("shown", ""))
            for name, one in zip(names, self.records, strict=True)
        ]


def _answer(record: Mapping[str, Any]) -> str:
    action, chance = record["action"], record.get("probability")
    if action is None:
        return f"failed, with {one_line(str(record.get('failure')), 200)}"
    side = {0: "flat", 1: "long"}.get(action, f"a position of {action:g}")
    return side + ("" if chance is None else f", P(long) {chance:.3f}")


def _shifts_table(score: ProbeScoreFields) -> Listing:
    rows: list[list[Cell]] = [
        [
            one.name,
            _POINTS.cell(one.shift.estimate),
            _POINTS.interval(one.shift, "n/a"),
            p_cell(one.adjusted_p),
            PERCENT.cell(one.flips),
            PERCENT.cell(one.noise_floor),
            p_cell(one.flips_adjusted_p),
            one.shift.n,
            one.failed,
        ]
        for one in score.tests
    ]
    columns = ["Test", "Shift", "95% interval", ADJUSTED_P, "Flips", "Noise", "Their p", "n", "Failed"]
    return Listing("shifts", columns, rows, wide=True)


def _subtitle(score: ProbeScoreFields) -> str:
    name, source = one_line(score.name, 200), one_line(score.source, 200)
    return f"Decisions of {name} in {source}, asked again with one thing changed."


def score_text(score: ProbeScoreFields) -> str:
    parts = [
        paragraph(_subtitle(score)),
        "\n".join(map(paragraph, score.summary)),
        f"{grid_text(_shifts_table(score))}\n{paragraph(_NOTE, '  ')}",
    ]
    if score.left_out:
        parts.append(paragraph(f"These do not fit the run: {', '.join(score.left_out)}. --report says why."))
    return "\n\n".join(parts)


def score_page(score: ProbeScoreFields, widest: Mapping[str, Sequence[Pair]]) -> Page:
    rows = [Row(one.name, in_points(one.shift), Unit("points"), main=is_clear(one.adjusted_p)) for one in score.tests]
    title = "Each test's shift towards long, with 95% intervals. One in bold is more than luck explains."
    chart = Chart("shifts", title, partial(forest, [rows], "Percentage points"), forest_height([rows]), wide=True)
    arms = [[one.name, *words[:2], words.should_matter] for one in score.tests for words in [words_for(one.name)]]
    legend = Listing("arms", ["Test", "First arm", "Second arm", "Should it matter?"], arms)
    sections = [Section("The tests", [(chart,), _shifts_table(score), _NOTE, legend])]
    for one in sorted(score.tests, key=lambda one: not reacts(one)):
        blocks: list[Block] = [SideBySide(pair.title, pair.arms(one.name)) for pair in widest[one.name] if pair.gap > 0]
        if blocks:
            caveat = "" if reacts(one) else " They may differ by chance alone."
            sections.append(Section(one_line(one.name), [f"{one.sentence} These pairs differ most.{caveat}", *blocks]))
    if score.left_out:
        needs = Listing("left-out", ["Test", "It needs"], [list(item) for item in score.left_out.items()])
        sections.append(Section("Tests that do not fit this run", [needs]))
    return Page(
        title=f"Probe of {one_line(score.source, 200)}",
        subtitle=_subtitle(score),
        headline=score.summary[0].rstrip("."),
        tone="neutral",
        opening=score.summary[1:],
        warnings=score.warnings,
        sections=sections,
    )
