"""A study, laid out for the terminal and as a page. Conditions are numbered, unless all were given names."""

from functools import partial

from retail_audit.audit.report.comparison import EXPECTED, correlation_sentence
from retail_audit.audit.report.page import LIMITS, forest_block
from retail_audit.audit.score.results import UNFINISHED, ConditionScore, StudyFields, decisive, ex_ante_label
from retail_audit.audit.score.wording import EpisodeWords
from retail_audit.audit.study.factor_report import FACTOR_METHOD, factor_findings, factor_tables
from retail_audit.audit.study.levels import levels_of
from retail_audit.audit.study.pivots import pivot_blocks, pivot_tables, sweeps_of
from retail_audit.core.estimate import LEVEL, Estimate
from retail_audit.core.text import count, one_line
from retail_audit.reports import charts
from retail_audit.reports.page import Block, Chart, Details, Page, Section
from retail_audit.reports.tables import (
    ADJUSTED_P,
    BPS,
    COEFFICIENT,
    NUMBER,
    PERCENT,
    Cell,
    Compound,
    Label,
    Listing,
    Row,
    Table,
    Unit,
    p_cell,
)
from retail_audit.reports.terminal import as_text, grid_text, listing_text, paragraph

_UNEVEN_FAILURES = 0.01
_WORDS = EpisodeWords()
_WHOLE = Unit("count", decimals=0, signed=False)
_METHOD = (
    "Timing is in bps per stock-day, averaged over repeats, with 95% intervals. Timing alpha covers only the switching "
    "stock-days, which differ between conditions, so their count and its mean over all days stand beside it. Ex-ante "
    "is that mean with its hindsight removed, and decides the verdict. A verdict ignores the other conditions; the "
    "adjusted p allows for their number, by Holm's method. IC is the rank correlation of action and next return, "
    "across stocks, and portfolio return is the long stocks' mean return less all stocks'."
)
_NO_FACTORS = "No two finished conditions differ in just one setting."


def study_text(study: StudyFields) -> str:
    pivots = [table for sweep in sweeps_of(study) for table in pivot_tables(sweep)]
    blocks = [
        paragraph(_sample(study)),
        listing_text(_overview(study)),
        listing_text(_papers_measure(study)),
        paragraph(_method(study)),
        *(f"{paragraph(pivot.title)}\n{grid_text(pivot)}" for pivot in pivots[:1]),
        *([listing_text(spread)] if (spread := _spread(study)).rows else []),
        *([as_text(_differences(study))] if study.conditions[1:] else []),
        *map(as_text, factor_tables(study)),
        *([paragraph(FACTOR_METHOD)] if study.factors else []),
        paragraph(" ".join([*_findings(study), _against_ic(study)])),
        *map(paragraph, factor_findings(study)),
    ]
    return "\n\n".join(blocks)


def study_page(study: StudyFields) -> Page:
    forest = [
        [Row(name, one.timing_alpha), Row(ex_ante_label(one), decisive(one), main=True)] for name, one in _named(study)
    ]
    keys = ["timing_alpha", "timing_alpha_all", "hindsight", "ex_ante", "switch_timing", "portfolio_return"]
    measures = {**dict.fromkeys(keys, BPS), "ic": COEFFICIENT}
    titles = {"ic": "IC", "ex_ante": "Ex-ante", "timing_alpha_all": "Timing alpha over all stock-days"}
    every_figure = [
        Table(
            key.replace("_", "-"),
            titles.get(key, key.replace("_", " ").capitalize()),
            [Row(_measuring(key, name), getattr(one, key), unit) for name, one in _named(study)],
            last="dates" if key in ("ic", "portfolio_return") else "stock-days",
        )
        for key, unit in measures.items()
    ]
    caption = "Timing alpha (grey) and ex-ante timing (blue), with 95% intervals"
    return Page(
        title=f"A study of {count(len(study.conditions), 'condition')}",
        subtitle=_sample(study),
        headline="Which conditions show real timing?",
        tone="neutral",
        opening=[*_findings(study), *factor_findings(study)],
        warnings=study.warnings,
        sections=[
            Section(
                "Conditions",
                [
                    *forest_block("forest", caption, forest, _WORDS),
                    _overview(study),
                    _papers_measure(study),
                    _method(study),
                    Details("Each measure", every_figure),
                ],
            ),
            Section(
                "Against the first condition",
                [_differences(study)] if study.conditions[1:] else ["There is only one condition."],
            ),
            *([Section("Setting by setting", blocks)] if (blocks := pivot_blocks(study)) else []),
            Section(
                "What each setting does",
                [FACTOR_METHOD, *factor_tables(study)] if study.factors else [_NO_FACTORS],
            ),
            Section("Timing and IC", _ic_blocks(study)),
            Section("Repeats", _repeat_blocks(study)),
            Section("Settings and limits", [_settings(study), LIMITS]),
        ],
    )


def _all_named(study: StudyFields) -> bool:
    return all(one.given_name for one in study.conditions)


def _references(study: StudyFields) -> list[str]:
    """How a sentence or a chart refers to each condition: by name if all have one, and otherwise by number."""
    by_name = _all_named(study)
    return [one_line(one.name, 200) if by_name else str(at) for at, one in enumerate(study.conditions, start=1)]


def _named(study: StudyFields) -> list[tuple[Label, ConditionScore]]:
    """Each condition with its label, which gives a CSV file its name, its number and its level of each factor."""
    named, by_name = [], _all_named(study)
    levels = levels_of([one.settings for one in study.conditions])
    for number, (one, own) in enumerate(zip(study.conditions, levels, strict=True), start=1):
        text = ("" if by_name else f"{number}. ") + one_line(one.name, 200)
        named.append((Label(text, {"": one.name, "number": number, **own}), one))
    return named


def _measuring(key: str, name: Label) -> Label:
    """A condition's label for a table of estimates, whose CSV file starts with the measure's JSON key."""
    return Label(name, {"Condition": name.values[""], **name.values, "": key})


def _judged(one: ConditionScore) -> Compound:
    """The ex-ante figure behind the verdict. Its CSV file also gets the JSON key that it has."""
    cell = BPS.bracketed(decisive(one))
    return Compound(cell, {**cell.values, "basis": one.verdict_basis})


def _sample(study: StudyFields) -> str:
    size, dates = count(study.stock_days, "stock-day"), count(study.dates, "date")
    return f"The shared sample is {size} of {study.data}, on {dates}. {_WORDS.definition}"


def _method(study: StudyFields) -> str:
    referred = zip(_references(study), study.conditions, strict=True)
    numbers = [reference for reference, one in referred if one.verdict_basis == "expected_ex_ante"]
    if not numbers:
        return _METHOD
    noun = "conditions" if numbers[1:] else "condition"
    return f"{_METHOD} For {noun} {', '.join(numbers)}, the ex-ante figure is the expected one. {EXPECTED}"


def _overview(study: StudyFields) -> Listing:
    columns = ["Condition", "Timing alpha", "Ex-ante", "Verdict", ADJUSTED_P, "IC", "Long", "Switches", "Failed"]
    rows: list[list[Cell]] = [
        [
            name,
            BPS.bracketed(one.timing_alpha),
            _judged(one),
            one.verdict,
            None if one.adjusted_p is None else p_cell(one.adjusted_p),
            COEFFICIENT.cell(one.ic.estimate),
            PERCENT.cell(one.exposure),
            NUMBER.cell(one.switches),
            PERCENT.cell(one.failed_decisions / one.decisions),
        ]
        for name, one in _named(study)
    ]
    return Listing("conditions", columns, rows, wide=True)


def _papers_measure(study: StudyFields) -> Listing:
    columns = ["The paper's measure", "Switching stock-days", "Timing alpha on those", "Over all stock-days"]
    rows: list[list[Cell]] = [
        [
            name,
            _WHOLE.cell(one.switching_stock_days),
            BPS.bracketed(one.timing_alpha),
            BPS.bracketed(one.timing_alpha_all),
        ]
        for name, one in _named(study)
    ]
    return Listing("switching", columns, rows, wide=True, rows_are="Condition")


def _differences(study: StudyFields) -> Table:
    rows = [
        Row(_measuring("versus_first", name), one.versus_first, adjusted_p=one.versus_first_adjusted_p)
        for name, one in _named(study)[1:]
    ]
    constant = any(one.exposure in (0, 1) for one in study.conditions)
    notes = ["A condition that is always long or always flat counts as zero here."] if constant else []
    failed = [one.failed_decisions / one.decisions for one in study.conditions]
    if max(failed) - min(failed) > _UNEVEN_FAILURES:
        notes.append("Some conditions fail more often. Their sums cover fewer steps, which can explain a difference.")
    first = f"that of {_references(study)[0]}" if _all_named(study) else "condition 1's"
    return Table("versus-first", f"Ex-ante timing minus {first}, in bps", rows, " ".join(notes), last=ADJUSTED_P)


def _settings(study: StudyFields) -> Listing:
    rows = [
        [
            Label(reference, label.values),
            ", ".join(f"{name}={value}" for name, value in one.settings.items()),
            "\n".join(repeat.run for repeat in one.repeats),
        ]
        for reference, (label, one) in zip(_references(study), _named(study), strict=True)
    ]
    return Listing("settings", ["Condition", "Settings other than the defaults", "Folders in runs/"], rows)


def _spread(study: StudyFields) -> Listing:
    def span(values: list[float | None]) -> Compound:
        known = [value for value in values if value is not None]
        ends = BPS.interval(Estimate(low=min(known, default=None), high=max(known, default=None)), "n/a")
        return Compound(ends, ends.values)

    rows: list[list[Cell]] = [
        [name, len(one.repeats), span([r.timing_alpha for r in one.repeats]), span([r.ex_ante for r in one.repeats])]
        for name, one in _named(study)
        if one.repeats[1:]
    ]
    columns = ["Spread over repeats", "Runs", "Timing alpha", "Ex-ante"]
    return Listing("repeats", columns, rows, wide=True, rows_are="Condition")


def _repeat_blocks(study: StudyFields) -> list[Block]:
    if not (spread := _spread(study)).rows:
        return ["No condition was repeated. Set repeats and a temperature to see how much a rerun would differ."]
    return [
        "The lowest and highest figure over runs that differ only in the policy's random choices. Both figures are "
        "those of the actions that were taken.",
        spread,
    ]


def _against_ic(study: StudyFields) -> str:
    if study.timing_ic_correlation is None:
        return f"The correlation of timing alpha and IC {study.reasons['timing_ic_correlation']}."
    points = sum(None not in (one.ic.estimate, one.timing_alpha.estimate) for one in study.conditions)
    sentences = [correlation_sentence("timing alpha", study.timing_ic_correlation, count(points, "condition"))]
    if study.portfolio_ic_correlation is not None:
        sentences.append(f"For portfolio return and IC it is {study.portfolio_ic_correlation:+.2f}.")
    return " ".join([*sentences, "The conditions share their prices, so this is a description, not a test."])


def _ic_blocks(study: StudyFields) -> list[Block]:
    points = {name: (one.ic, one.timing_alpha) for name, one in zip(_references(study), study.conditions, strict=True)}
    points = {name: pair for name, pair in points.items() if all(found.estimate is not None for found in pair)}
    blocks: list[Block] = [
        f"Timing asks when a stock is held, and IC asks which stocks are held at one time. {_against_ic(study)}"
    ]
    if points:
        draw = partial(charts.scatter, points, ("IC", "Timing alpha, bps per stock-day"))
        blocks.append((Chart("timing-against-ic", "Each condition, with 95% intervals", draw, 3.6, wide=True),))
    return blocks


def _findings(study: StudyFields) -> list[str]:
    tested = [(name, one) for name, one in _named(study) if one.adjusted_p is not None]
    if not tested:
        return ["No condition can be scored: none switches, or there is only one date."]
    corrected = "With hindsight removed, and allowing for the number of conditions"
    negative = sum(one.timing_alpha.sign < 0 for _, one in tested)
    findings = [f"The paper's timing alpha is clearly negative in {negative} of the {len(tested)} scorable conditions."]
    for sign, word in ((-1, "adverse"), (1, "favourable")):
        if names := [name for name, one in tested if (one.adjusted_p or 0) < LEVEL and decisive(one).sign == sign]:
            findings.append(f"{corrected}, these are {word}: {'; '.join(names)}.")
    if len(findings) == 1:
        findings.append(f"{corrected}, none shows good or bad timing.")
    untested = [
        f"{reference} ({_why_untested(one)})"
        for reference, one in zip(_references(study), study.conditions, strict=True)
        if one.adjusted_p is None
    ]
    return [*findings, f"These cannot be scored: {', '.join(untested)}."] if untested else findings


def _why_untested(one: ConditionScore) -> str | None:
    if one.exposure in (0, 1) and one.ex_ante.reason != UNFINISHED:
        return "always long" if one.exposure else "always flat"
    return one.ex_ante.reason
