"""A backtest's score, and a study's, laid out for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from retail_audit.backtest.report import tables
from retail_audit.backtest.report.tasks import task_tables
from retail_audit.backtest.score.caveats import listed_names
from retail_audit.backtest.score.results import (
    BUY_AND_HOLD,
    BacktestScoreFields,
    BacktestStudyFields,
    BaselineTest,
    BestPolicyTest,
    Timing,
)
from retail_audit.backtest.score.versus_baseline import MOSTLY_FAILED, span_of
from retail_audit.backtest.score.withholding import WOULD_CHANGE
from retail_audit.core.text import count, one_line
from retail_audit.reports.page import Tone
from retail_audit.reports.tables import Listing, p_text
from retail_audit.reports.terminal import grid_text, paragraph
from retail_audit.scorers.inference.paired_tests import FEW_APART, FEW_WINDOWS, MIN_WINDOWS

MEASURE_NAMES = {"cumulative_return": "return", "sharpe": "pooled Sharpe ratio"}
STOCK_WINDOW = "A stock-window is one stock in one window."
WITHHELD = "The verdict depends on stock-windows with a jump that may be a split or a crash"
_OVER_A_YEAR = 400  # Days.
_STEPM_MONTHS = 228  # On five years, StepM picks a worthless policy one time in ten.
_MOST_SYMBOLS = 6
_MOST_OMISSIONS = 5


def sample_sentence(score: BacktestScoreFields) -> str:
    results, settings = score.results, score.provenance["backtest"]
    chosen = "" if settings["selector"] == "fixed" else f", chosen by the {settings['selector']} selector,"
    return (
        f"{count(len({one.symbol for one in results}), 'stock')}{chosen} in "
        f"{count(len({one.start for one in results}), 'window')} from {min(one.start for one in results)} to "
        f"{max(one.end for one in results)}, under the {settings['conventions']} conventions."
        + "".join(
            f" The policy {one_line(label)} is shown as {one_line(name, 200)}." for label, name in score.names.items()
        )
    )


def headline(score: BacktestScoreFields) -> tuple[str, Tone]:
    """The main finding in one line, and its tone for the report."""
    tests = score.tests
    if not tests:
        return "There is no other policy to compare with buy-and-hold", "neutral"
    if winners := _policies([test for test in tests if test.verdict == "ahead"]):
        won = [test.measure for test in tests if test.verdict == "ahead"]
        joint = " and " if len(won) == len(winners) * len(MEASURE_NAMES) else " or "
        measures = joint.join(name for measure, name in MEASURE_NAMES.items() if measure in won)
        return f"Beat buy-and-hold on {measures}, by more than luck explains: {listed_names(winners)}", "good"
    if any(test.withheld for test in tests):
        return WITHHELD, "neutral"
    if (superior := score.snooping.superior) and score.snooping.months >= _STEPM_MONTHS:
        return f"Beat buy-and-hold month by month, but not window by window: {listed_names(superior)}", "neutral"
    if all(test.basis.reason == MOSTLY_FAILED for test in tests):
        return "Most decisions failed, so there is nothing to compare with buy-and-hold", "neutral"
    if all(test.verdict == "untested" for test in tests):
        return "There are too few windows to tell skill from luck", "neutral"
    tone: Tone = "bad" if any(test.verdict == "behind" for test in tests) else "neutral"
    return "No policy beat buy-and-hold by more than luck explains", tone


def summary_of(score: BacktestScoreFields) -> Iterator[str]:
    """The findings as sentences, starting with the headline."""
    yield headline(score)[0] + "."
    for held in score.league:
        if held.policy == BUY_AND_HOLD:
            ratio = "" if held.sharpe is None else f", with a Sharpe ratio of {held.sharpe:.2f}"
            mean = f", on average over {held.stock_windows:,} stock-windows" if held.stock_windows > 1 else ""
            first, last = span_of(score.results[0])
            yearly = f" ({held.annual_return or 0:.1%} a year)" if last - first > _OVER_A_YEAR else ""
            yield f"Buy-and-hold returned {held.cumulative_return:.1%}{yearly}{ratio}{mean}."
    if not score.tests:
        return
    for measure, name in MEASURE_NAMES.items():
        if clauses := list(_verdict_clauses([test for test in score.tests if test.measure == measure])):
            yield f"By {name}: {'; '.join(clauses)}."
    if failed := _policies([test for test in score.tests if test.basis.reason == MOSTLY_FAILED]):
        yield f"There is no test of {listed_names(failed)}: over half of the decisions failed."
    if any(test.basis.reason in (FEW_WINDOWS, FEW_APART) for test in score.tests):
        yield f"A test needs {MIN_WINDOWS} windows, or more if they overlap. Try more years or a shorter --window."
    if score.snooping.p_value is not None:
        yield best_policy_sentence(score.snooping)
    yield from _timing_sentences(score.timing)
    findings: list[BaselineTest | Timing] = [*score.tests, *score.timing]
    if withheld := list(dict.fromkeys(one.policy for one in findings if one.withheld)):
        yield f"A verdict on {listed_names(withheld)} is withheld, since {WOULD_CHANGE}."


def _verdict_clauses(tests: Sequence[BaselineTest]) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for test in sorted(tests, key=lambda test: -(test.basis.estimate or 0)):
        if (difference := test.basis.estimate) is not None:
            side = "ahead" if difference > 0 else "behind"
            words = {
                "undetected": f"{side}, though that could be luck",
                "untested": f"{side}, though that cannot be tested",
            }
            label = words.get(test.verdict, f"clearly {side}") if difference else "level"
            groups.setdefault(label, []).append(test.policy)
    for label, policies in groups.items():
        yield f"{listed_names(policies)} {'is' if len(policies) == 1 else 'are'} {label}"


def best_policy_sentence(snooping: BestPolicyTest) -> str:
    if snooping.p_value is None:
        return f"There is no month-by-month test of the best policy. {snooping.reason}"
    tested = snooping.tested
    tried = one_line(tested[0]) if len(tested) == 1 else f"the best of {len(tested)} policies"
    found = f" The StepM test confirms this for {listed_names(snooping.superior)}." if snooping.superior else ""
    if found and snooping.months < _STEPM_MONTHS:
        found += " On a record this short, luck passes these tests up to one time in ten, so they decide no verdict."
    return (
        f"Over {snooping.months:,} months, {tried} {'earned' if snooping.superior else 'did not earn'} clearly more "
        f"than buy-and-hold (p-value {p_text(snooping.p_value)}, by Hansen's SPA test).{found}"
    )


def _timing_sentences(splits: Sequence[Timing]) -> Iterator[str]:
    clear = [split for split in splits if split.verdict in ("favourable", "adverse")]
    for verdict, returns in (("favourable", "stronger"), ("adverse", "weaker")):
        if policies := [split.policy for split in clear if split.verdict == verdict]:
            yield f"Timing is {verdict} for {listed_names(policies)}: positions were larger before {returns} returns."
    if doubted := [split.policy for split in clear if split.switch_timing.sign != split.ex_ante.sign]:
        yield (
            f"For {listed_names(doubted)}, switch timing does not confirm this, so it may come from which stocks "
            "were held, and not from when."
        )
    if (
        not clear
        and not any(split.withheld for split in splits)
        and any(split.verdict == "undetected" for split in splits)
    ):
        yield "Once hindsight is taken out, neither good nor bad timing is detected in any policy."


def _policies(tests: Sequence[BaselineTest]) -> list[str]:
    return list(dict.fromkeys(test.policy for test in tests))


def score_text(score: BacktestScoreFields) -> str:
    parts = [
        *(paragraph(f"Warning: {warning}") for warning in score.warnings),
        paragraph(f"Backtest {one_line(score.name, 200)}: {sample_sentence(score)} {STOCK_WINDOW}"),
        "\n".join(map(paragraph, score.summary)),
        *_leaderboards(score),
        titled("Trading", [tables.trading_table(score)], tables.TRADING_NOTE),
        titled("Model spend", [tables.spend_table(score)], tables.SPEND_NOTE),
        _tests(score),
        titled("Other windows", [tables.trimmed_table(score)], tables.trimmed_note(score)),
        titled("Length of record", [tables.confidence_table(score)], tables.CONFIDENCE_NOTE),
        titled("Alpha and beta (CAPM)", [tables.capm_table(score)], tables.capm_note(score)),
        titled("Bull and bear years", [tables.regime_table(score.regimes)], tables.REGIME_NOTE),
        titled("Timing", [tables.timing_table(score)], tables.TIMING_NOTE),
        *_tasks(score),
        *_omissions(score),
        _points("Biases that remain", score.biases),
    ]
    return "\n\n".join(filter(None, parts))


def study_text(study: BacktestStudyFields, comparisons: Sequence[str]) -> str:
    """A study whose results have their names already, with its `comparisons` laid out."""
    parts = [paragraph(f"Warning: {warning}") for warning in study.warnings]
    parts += [paragraph(f"Study {one_line(study.name, 200)}. {STOCK_WINDOW}"), "\n".join(map(paragraph, study.summary))]
    for label, score in study.runs.items():
        findings = score.summary[2:] if len(study.runs) > 1 else ()
        parts.append("\n".join(map(paragraph, [f"== {one_line(label)}: {sample_sentence(score)}", *findings])))
        parts += [*_leaderboards(score), *_tasks(score), *_omissions(score)]
    parts.append(titled("Bull and bear years, over all runs", [tables.regime_table(study.regimes)], tables.REGIME_NOTE))
    return "\n\n".join(filter(None, [*parts, *comparisons, _points("Biases that remain", study.biases)]))


def _leaderboards(score: BacktestScoreFields) -> Iterator[str]:
    yield titled("Leaderboard", [tables.leaderboard_table(score.league)], tables.LEADERBOARD_NOTE)
    leaderboards = tables.symbol_leaderboards(score)
    if len(leaderboards) > _MOST_SYMBOLS:
        yield f"--json gives a leaderboard for each of the {len(leaderboards):,} symbols."
    else:
        yield from (titled(one_line(symbol), [tables.leaderboard_table(rows)]) for symbol, rows in leaderboards.items())


def _tasks(score: BacktestScoreFields) -> list[str]:
    return [titled(title, listings, note) for title, listings, note in task_tables(score.tasks)]


def _tests(score: BacktestScoreFields) -> str:
    if all(test.paired.p_value is None for test in score.tests):
        return ""
    note = tables.TESTS_NOTE
    if score.snooping.p_value is None:  # Otherwise the summary has it.
        note += f" {best_policy_sentence(score.snooping)}"
    return titled("Against buy-and-hold", tables.tests_tables(score.tests), note)


def titled(title: str, listings: Sequence[Listing], note: str = "") -> str:
    body = "\n\n".join(grid_text(listing) for listing in listings if listing.rows)
    return "\n".join(filter(None, [title, body, paragraph(note, "  ")])) if body else ""


def _omissions(score: BacktestScoreFields) -> Iterator[str]:
    groups: dict[str, Sequence[Mapping[str, Any]]] = {"Skipped": score.skipped, "Unfinished": score.unfinished}
    for title, entries in groups.items():
        rows = tables.omissions(entries[:_MOST_OMISSIONS])
        lines = [one_line(f"Policy {row[0]}, symbol {row[1]}, {row[2]}: {row[3]}", 400) for row in rows]
        if more := len(entries) - len(rows):
            lines.append(f"{more:,} more, which --json lists.")
        yield _points(f"{title} ({len(entries):,})", lines)


def _points(title: str, points: Sequence[str]) -> str:
    return "\n".join([title, *("  -" + paragraph(point, "    ")[3:] for point in points)]) if points else ""
