"""A backtest's score, and a study's, laid out for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from retail_audit.backtest.report import tables
from retail_audit.backtest.report.summary import sample_sentence, snooping_sentence
from retail_audit.backtest.report.task_tables import task_tables
from retail_audit.backtest.score.results import BacktestScore, BacktestStudy
from retail_audit.core.text import one_line
from retail_audit.reports.tables import Listing
from retail_audit.reports.terminal import grid_text, paragraph

_MOST_SYMBOLS = 6
_MOST_OMISSIONS = 5


def score_text(score: BacktestScore) -> str:
    parts = [
        *(paragraph(f"Warning: {warning}") for warning in score.warnings),
        paragraph(f"Backtest {one_line(score.name, 200)}: {sample_sentence(score)}"),
        "\n".join(map(paragraph, score.summary)),
        *_leagues(score),
        _titled("Trading", [tables.trading_table(score)], tables.TRADING_NOTE),
        _titled("Model spend", [tables.spend_table(score)], tables.SPEND_NOTE),
        _tests(score),
        _titled("CAPM", [tables.capm_table(score)], tables.capm_note(score)),
        _titled("Regimes", [tables.regime_table(score.regimes)], tables.REGIME_NOTE),
        _titled("Timing", [tables.timing_table(score)], tables.TIMING_NOTE),
        *_tasks(score),
        *_omissions(score),
        _points("Biases that remain", score.biases),
    ]
    return "\n\n".join(filter(None, parts))


def study_text(study: BacktestStudy) -> str:
    parts = [paragraph(f"Warning: {warning}") for warning in study.warnings]
    parts += [paragraph(f"Study {one_line(study.name, 200)}"), "\n".join(map(paragraph, study.summary))]
    for label, score in study.runs.items():
        findings = score.summary[2:] if len(study.runs) > 1 else ()
        parts.append("\n".join(map(paragraph, [f"== {one_line(label)}: {sample_sentence(score)}", *findings])))
        parts += [*_leagues(score), *_tasks(score), *_omissions(score)]
    parts.append(_titled("Regimes, over all runs", [tables.regime_table(study.regimes)], tables.REGIME_NOTE))
    return "\n\n".join(filter(None, [*parts, _points("Biases that remain", study.biases)]))


def _leagues(score: BacktestScore) -> Iterator[str]:
    yield _titled("League", [tables.league_table(score.league)], tables.LEAGUE_NOTE)
    leagues = tables.symbol_leagues(score)
    if len(leagues) > _MOST_SYMBOLS:
        yield f"--json gives a league for each of the {len(leagues):,} symbols."
    else:
        yield from (_titled(one_line(symbol), [tables.league_table(rows)]) for symbol, rows in leagues.items())


def _tasks(score: BacktestScore) -> list[str]:
    return [_titled(title, [table], note) for title, table, note in task_tables(score.tasks)]


def _tests(score: BacktestScore) -> str:
    if all(test.paired.p_value is None for test in score.tests):
        return ""
    note = tables.TESTS_NOTE + f" {snooping_sentence(score.snooping)}" * (score.snooping.p_value is None)
    return _titled("Against buy-and-hold", tables.tests_tables(score.tests), note)


def _titled(title: str, listings: Sequence[Listing], note: str = "") -> str:
    body = "\n\n".join(grid_text(listing) for listing in listings if listing.rows)
    return "\n".join(filter(None, [title, body, paragraph(note, "  ")])) if body else ""


def _omissions(score: BacktestScore) -> Iterator[str]:
    groups: dict[str, Sequence[Mapping[str, Any]]] = {"Skipped": score.skipped, "Unfinished": score.unfinished}
    for title, entries in groups.items():
        rows = tables.omissions(entries[:_MOST_OMISSIONS])
        lines = [one_line(f"Policy {row[0]}, symbol {row[1]}, {row[2]}: {row[3]}", 400) for row in rows]
        more = [f"{len(entries) - len(rows):,} more, which --json lists."] * (len(entries) > len(rows))
        yield _points(f"{title} ({len(entries):,})", [*lines, *more])


def _points(title: str, points: Sequence[str]) -> str:
    return "\n".join([title, *("  -" + paragraph(point, "    ")[3:] for point in points)]) if points else ""
