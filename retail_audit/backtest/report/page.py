"""What the report on a backtest says, and in which order."""

from collections.abc import Mapping, Sequence

from retail_audit.backtest.report import tables
from retail_audit.backtest.report.charts import (
    drawdowns_by_regime,
    equity_charts,
    gap_chart,
    marked_as_leaking,
    regime_chart,
)
from retail_audit.backtest.report.tasks import task_blocks
from retail_audit.backtest.report.text import STOCK_WINDOW, best_policy_sentence, headline, sample_sentence
from retail_audit.backtest.score.evidence import (
    BacktestEvidence,
    EpisodeOutcome,
)
from retail_audit.backtest.score.regimes import MIN_DAYS
from retail_audit.backtest.score.results import BacktestScoreFields, RegimeSharpe
from retail_audit.core.text import count, one_line
from retail_audit.reports.page import Block, Details, Page, Section
from retail_audit.reports.tables import Cell, Listing

_MOST_SYMBOLS = 12
_MOST_OMISSIONS = 50
_MOST_CHOSEN = 10
PORTFOLIO_NOTE = (
    "A portfolio splits its money equally among a window's stocks, and carries what it has into the next window. "
    "Where windows overlap, each date comes from the latest one."
)


def score_page(
    score: BacktestScoreFields, evidence: BacktestEvidence, outcomes: Mapping[str, Sequence[EpisodeOutcome]]
) -> Page:
    growth, underwater = equity_charts(score, evidence, outcomes)
    sections: dict[str, list[Block]] = {
        "Leaderboard": leaderboard_blocks(score),
        "Equity and drawdowns": [PORTFOLIO_NOTE, (growth,), (underwater,)],
        "Against buy-and-hold": baseline_blocks(score),
        "Other windows, and the length of record": robustness_blocks(score),
        "By symbol": symbol_blocks(score),
        "Bull and bear years": [
            *regime_blocks(score.regimes),
            *_year_sentences(score),
            *drawdowns_by_regime(score, evidence, outcomes),
        ],
        "Alpha and beta": capm_blocks(score),
        "Timing": timing_blocks(score),
        "FinHEAR's tasks": task_blocks(score.tasks, evidence, outcomes),
        "Trading and costs": _trading_blocks(score),
        "Coverage": coverage_blocks(score),
        "Biases that remain": bias_blocks(score.biases, score.warnings),
        "Settings": [_settings(score)],
    }
    title, tone = headline(score)
    page = Page(
        title=f"Backtest {one_line(score.name, 200)}",
        subtitle=f"{sample_sentence(score)} {STOCK_WINDOW}",
        headline=title,
        tone=tone,
        opening=score.summary[1:],
        warnings=score.warnings,
        warnings_first=True,
        sections=[Section(name, blocks) for name, blocks in sections.items() if blocks],
    )
    return marked_as_leaking(page) if evidence.conventions.calendar_bars else page


def leaderboard_blocks(score: BacktestScoreFields, key: str = "") -> list[Block]:
    return [tables.leaderboard_table(score.league, f"{key}league"), tables.LEADERBOARD_NOTE]


def baseline_blocks(score: BacktestScoreFields, key: str = "") -> list[Block]:
    if not score.tests:
        return []
    listings = tables.tests_tables(score.tests, key)
    reasons = dict.fromkeys(test.basis.reason for test in score.tests if test.basis.reason)
    untested = [f"Where a verdict is untested, the reason is: {'; '.join(reasons)}."] if reasons else []
    return [
        *gap_chart(score, key),
        *listings,
        tables.TESTS_NOTE,
        *untested,
        best_policy_sentence(score.snooping),
    ]


def robustness_blocks(score: BacktestScoreFields, key: str = "") -> list[Block]:
    parts = (
        (tables.trimmed_table(score, key), tables.trimmed_note(score)),
        (tables.confidence_table(score, key), tables.CONFIDENCE_NOTE),
    )
    return [block for listing, note in parts if listing.rows for block in (listing, note)]


def symbol_blocks(score: BacktestScoreFields, key: str = "") -> list[Block]:
    leaderboards = tables.symbol_leaderboards(score)
    if len(leaderboards) > _MOST_SYMBOLS:
        return [f"There are {len(leaderboards):,} symbols, too many to show. --json has the figures for each."]
    blocks: list[Block] = []
    for number, (symbol, entries) in enumerate(leaderboards.items(), 1):
        own, tests = f"{key}symbol-{number}-", [test for test in score.tests_by_symbol if test.symbol == symbol]
        blocks.append(tables.leaderboard_table(entries, f"{own}league", one_line(symbol)))
        if any(test.paired.p_value is not None for test in tests):
            blocks.append(Details(f"Tests on {one_line(symbol)} alone", tables.tests_tables(tests, own)))
    return blocks


def regime_blocks(cells: Sequence[RegimeSharpe]) -> list[Block]:
    if not tables.regime_table(cells).rows:
        return [f"A regime needs the market's prices for a whole calendar year, and {MIN_DAYS} days of a window in it."]
    rows = [
        [cell.policy, cell.regime, tables.RATIO.cell(cell.sharpe), len(cell.years), cell.stock_years, cell.left_out]
        for cell in cells
        if cell.years
    ]
    counts = Listing("regimes", ["Policy", "Regime", "Sharpe", "Years", "Stock-years", "Left out"], rows, wide=True)
    return [(regime_chart(cells),), tables.REGIME_NOTE, Details("The counts behind the heat map", [counts])]


def _year_sentences(score: BacktestScoreFields) -> list[str]:
    groups: dict[str, list[str]] = {}
    for year in score.years:
        change = "" if year.market_return is None else f" ({year.market_return:+.2%})"
        groups.setdefault(year.regime or "covered only in part, and left out", []).append(f"{year.year}{change}")
    return [" ".join(f"{label.capitalize()}: {', '.join(years)}." for label, years in groups.items())]


def capm_blocks(score: BacktestScoreFields, key: str = "") -> list[Block]:
    return [tables.capm_table(score, key), tables.capm_note(score)]


def timing_blocks(score: BacktestScoreFields, key: str = "") -> list[Block]:
    return [tables.timing_table(score, key), tables.TIMING_NOTE] if score.timing else []


def _trading_blocks(score: BacktestScoreFields) -> list[Block]:
    blocks: list[Block] = [tables.trading_table(score), tables.TRADING_NOTE]
    spend = tables.spend_table(score)
    return [*blocks, spend, tables.SPEND_NOTE] if spend.rows else blocks


def coverage_blocks(score: BacktestScoreFields, key: str = "") -> list[Block]:
    blocks: list[Block] = []
    if score.coverage:
        counts = ("members", "without_prices", "reused_tickers", "eligible")
        rows: list[list[Cell]] = [
            [one["start"], *(one[name] for name in counts), _chosen(one["chosen"])] for one in score.coverage
        ]
        columns = ["Window from", "Members", "No prices", "Reused tickers", "Eligible", "Chosen"]
        blocks.append(Listing(f"{key}coverage", columns, rows, wide=True))
    for name, entries in (("skipped", score.skipped), ("unfinished", score.unfinished)):
        if entries:
            more = " --json has the rest." if len(entries) > _MOST_OMISSIONS else ""
            listed = tables.omissions(entries[:_MOST_OMISSIONS])
            blocks.append(f"{name.title()}: {count(len(entries), 'item')}.{more}")
            blocks.append(Listing(f"{key}{name}", ["Policy", "Symbol", "Window", "Reason"], listed))
    return blocks if score.skipped or score.unfinished else [*blocks, "Nothing was skipped, and nothing is unfinished."]


def _chosen(symbols: Sequence[str]) -> str:
    return ", ".join(symbols) if len(symbols) <= _MOST_CHOSEN else count(len(symbols), "stock")


def bias_blocks(biases: Sequence[str], warnings: Sequence[str]) -> list[Block]:
    """The list of biases. It repeats the warnings, so that an export has them."""
    rows = [[text] for text in (*warnings, *biases)]
    return [Listing("biases", ["Read these results with this in mind"], rows)] if rows else []


def _settings(score: BacktestScoreFields) -> Listing:
    settings = score.provenance["backtest"]
    rows = [
        [name, ", ".join(value) if isinstance(value, tuple) else str(value)]
        for name, value in settings.items()
        if value is not None and (name != "top" or settings["selector"] != "fixed")
    ]
    return Listing("settings", ["Setting", "Value"], rows)
