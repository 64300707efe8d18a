"""The tables and charts of FinHEAR's tasks."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from retail_audit.backtest.report.tables import RATIO, RETURN, Columns, with_interval
from retail_audit.backtest.score.evidence import BacktestEvidence
from retail_audit.backtest.score.finhear_books import Book, Outcomes, by_symbol, joined, portfolio_books, single_books
from retail_audit.backtest.score.results import Direction, PhaseReturns, TaskReturns, Tasks
from retail_audit.core.estimate import Estimate
from retail_audit.core.text import count, one_line
from retail_audit.reports.grid_charts import Track, small_multiples
from retail_audit.reports.page import Block, Chart
from retail_audit.reports.tables import COEFFICIENT, PERCENT, Cell, Listing

_MOST_SYMBOLS = 5
_PORTFOLIO = "Portfolio"
_FORECASTS: Columns = {"ACC": ("accuracy", PERCENT), "MCC": ("mcc", COEFFICIENT)}
_RETURNS: Columns = {"return": ("gross_return", RETURN), "Sharpe": ("sharpe", RATIO)}
_RISKS: Columns = {"drawdown": ("max_drawdown", PERCENT), "Calmar": ("calmar", RATIO)}
_AS_ABOVE = "The return is before costs, and the other figures are after them. None is tested against luck."
_DIRECTION_NOTE = (
    "How often the policy guessed the direction of the next close. A policy that states no forecast of its own is "
    "taken to expect a rise when it is long, so buy-and-hold shows the share of days that rose. MCC is the Matthews "
    "correlation of forecast and outcome, and is n/a if the forecast never changes. The intervals do not allow for "
    "trying many policies. They need 20 dates, and for MCC also ten dates with each forecast and each outcome."
)
_SINGLE_NOTE = (
    "Means over n stock-windows. The return is FinHEAR's CR: the sum of each position times the log return from that "
    "close to the next. A real order cannot fill at the close that it was decided on, so the leaderboard is the "
    "better guide. Every figure but the gross return pays 0.05% on each buy and sale."
)
_PORTFOLIO_TASK_NOTE = (
    "The same measures, as means over n windows. FinHEAR weights its positions by a softmax of their scores, and "
    "other policies give each stock an equal share. Markowitz is long only, needs 20 days of history, and stays in "
    "cash if no stock beat cash there."
)


def task_tables(tasks: Tasks | None, key: str = "") -> Iterator[tuple[str, list[Listing], str]]:
    """The title, tables and note of each of FinHEAR's tasks."""
    if tasks is None:
        return
    several = 1 < len({one.symbol for one in tasks.direction_by_symbol}) <= _MOST_SYMBOLS
    yield "Next-day direction", [_direction(f"{key}direction", tasks.direction)], _DIRECTION_NOTE
    if several:
        table = _across_symbols(f"{key}direction-by-symbol", tasks.direction_by_symbol, _FORECASTS)
        yield "Direction by symbol", [table], "ACC is the accuracy. --json has the intervals."
    yield "Single-asset task", [_traded(f"{key}single-asset", tasks.single_asset)], _SINGLE_NOTE
    if several:
        parts = (("returns", _RETURNS), ("risks", _RISKS))
        tables = [_across_symbols(f"{key}{name}-by-symbol", tasks.single_asset_by_symbol, own) for name, own in parts]
        yield "Single assets by symbol", tables, _AS_ABOVE
    if tasks.portfolio:
        yield "Portfolio task", [_traded(f"{key}portfolio", tasks.portfolio)], _PORTFOLIO_TASK_NOTE
    yield from _phase_tables(tasks.phases, key)


def task_blocks(tasks: Tasks | None, evidence: BacktestEvidence, outcomes: Outcomes, key: str = "") -> list[Block]:
    if tasks is None:
        return []
    blocks: list[Block] = []
    for title, tables, note in task_tables(tasks, key):
        blocks += [f"{title}. {note}", *tables]
    return [*blocks, *((chart,) for chart in _return_charts(evidence, outcomes, key))]


def _direction(key: str, forecasts: Sequence[Direction]) -> Listing:
    rows: list[list[Cell]] = [
        [
            one.policy,
            *with_interval(one.accuracy, PERCENT),
            *with_interval(one.mcc, COEFFICIENT),
            PERCENT.cell(one.up_share),
            one.accuracy.n,
            one.failed_decisions,
            "own" if one.stated else "position",
        ]
        for one in forecasts
    ]
    columns = ["Policy", "Accuracy", "95% interval", "MCC", "95% interval", "Said up", "n", "Failed", "Forecast"]
    return Listing(key, columns, rows, wide=True)


def _traded(key: str, traded: Sequence[TaskReturns]) -> Listing:
    rows: list[list[Cell]] = [
        [
            one.policy,
            *map(RETURN.cell, (one.gross_return, one.net_return)),
            RATIO.cell(one.sharpe),
            PERCENT.cell(one.max_drawdown),
            RATIO.cell(one.calmar),
            one.n,
        ]
        for one in traded
    ]
    return Listing(key, ["Policy", "Gross return", "Net return", "Sharpe", "Drawdown", "Calmar", "n"], rows, wide=True)


def _phase_tables(found: Sequence[PhaseReturns], key: str) -> Iterator[tuple[str, list[Listing], str]]:
    phases: dict[str, list[PhaseReturns]] = {}
    for one in found:
        phases.setdefault(one.phase, []).append(one)
    for number, (name, own) in enumerate(phases.items(), 1):
        stocks, portfolios = [one for one in own if one.symbol], [one for one in own if not one.symbol]
        fits = len({one.symbol for one in stocks}) <= _MOST_SYMBOLS
        shown = {"": stocks if fits else [], "-portfolio": portfolios}
        tables = [_across_symbols(f"{key}phase-{number}{end}", rows, _RETURNS) for end, rows in shown.items() if rows]
        fewest, most = min(one.days for one in own), max(one.days for one in own)
        days = count(most, "day") if fewest == most else f"{fewest:,} to {most:,} days"
        note = f"Over {days}, dated with hindsight. {_AS_ABOVE}{'' if fits else ' --json has each symbol.'}"
        yield f"Phase {one_line(name)}, {own[0].start} to {own[0].end}", tables, note


def _across_symbols(key: str, records: Sequence[Direction | TaskReturns | PhaseReturns], columns: Columns) -> Listing:
    """A row for each policy, with the same columns for each symbol."""
    symbols = list(dict.fromkeys(one.symbol for one in records))
    policies: dict[str, dict[str | None, Any]] = {}
    for one in records:
        policies.setdefault(one.policy, {})[one.symbol] = one
    rows: list[list[Cell]] = []
    for policy, own in policies.items():
        figures = (
            (getattr(own.get(symbol), name, None), unit) for symbol in symbols for name, unit in columns.values()
        )
        rows.append([policy, *(unit.cell(one.estimate if isinstance(one, Estimate) else one) for one, unit in figures)])
    heads = [f"{one_line(symbol or _PORTFOLIO, 20)} {heading}" for symbol in symbols for heading in columns]
    return Listing(key, ["Policy", *heads], rows, wide=True)


def _return_charts(evidence: BacktestEvidence, outcomes: Outcomes, key: str) -> Iterator[Chart]:
    """The paper's figures 3 to 5: each policy's cumulative return on each stock, and on the portfolio."""
    stocks: Mapping[str, Outcomes] = by_symbol(evidence, outcomes)
    for number, (symbol, own) in enumerate(stocks.items() if len(stocks) <= _MOST_SYMBOLS else (), 1):
        books = [(policy, single_books(windows)) for policy, windows in own.items()]
        yield _return_chart(f"{key}cumulative-{number}", one_line(symbol, 20), books)
    if portfolios := portfolio_books(evidence, outcomes):
        yield _return_chart(f"{key}cumulative-portfolio", "the portfolio", portfolios)


def _return_chart(key: str, subject: str, held: Sequence[tuple[str, Sequence[Book]]]) -> Chart:
    """A panel for each holder but the first, which is the baseline, and lies behind each on the same dates."""
    (baseline, baseline_books), tracks = held[0], []
    passive = joined(baseline_books)
    for name, books in held[1:] or held:
        earned = joined(books)
        dates = np.concatenate([[min(book.dates[0] for book in books)], earned.dates])
        shared = np.where(np.isin(passive.dates, earned.dates), passive.gross, 0)
        reference = np.cumsum([0, *shared])[passive.dates.searchsorted(dates, side="right")]
        tracks.append(Track(name, dates, np.cumsum([0, *earned.gross]), reference))
    draw = partial(small_multiples, tracks, "Sum of log returns", growth=False)
    return Chart(key, f"Cumulative return on {subject} before costs, with {baseline} in grey", draw, wide=True)
