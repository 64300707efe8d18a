"""The tables of FinHEAR's tasks, for the terminal and the report alike."""

from collections.abc import Iterator, Sequence

from retail_audit.backtest.report.tables import RATIO, RETURN
from retail_audit.backtest.score.results import Tasks, Traded
from retail_audit.reports.page import Block
from retail_audit.reports.tables import COEFFICIENT, PERCENT, Cell, Listing

_DIRECTION_NOTE = (
    "Whether the next close is higher. FinHEAR states a forecast, and any other policy is taken to expect a rise when "
    "it is long, so buy-and-hold shows the share of days that rose. MCC is n/a if the forecast never changes. "
    "Intervals cluster by date, and do not allow for trying many policies. They need 20 dates, and for MCC ten with "
    "each forecast and each outcome."
)
_SINGLE_NOTE = (
    "Means over n stock-windows of FinHEAR's CR: the sum of each position times the log return from that close to the "
    "next. No order can get that close, so the league is the better guide. All but Gross are net of 5 bps a side."
)
_PORTFOLIO_NOTE = (
    "The same measures, as means over n windows. FinHEAR weights its positions by a softmax of their scores, and "
    "other policies give each stock an equal share. Markowitz is long only, needs 20 days of history, and stays in "
    "cash if no stock beat cash there."
)


def task_tables(tasks: Tasks | None, key: str = "") -> Iterator[tuple[str, Listing, str]]:
    """The title, the table and the note of each."""
    if tasks is None:
        return
    rows: list[list[Cell]] = [
        [
            one.policy,
            PERCENT.cell(one.accuracy.estimate),
            PERCENT.interval(one.accuracy) or "n/a",
            COEFFICIENT.cell(one.mcc.estimate),
            COEFFICIENT.interval(one.mcc) or "n/a",
            PERCENT.cell(one.up_share),
            one.accuracy.n,
            one.failed_decisions,
        ]
        for one in tasks.direction
    ]
    columns = ["Policy", "ACC", "95% interval", "MCC", "95% interval", "Said up", "n", "Failed"]
    yield "Next-day direction", Listing(f"{key}direction", columns, rows, wide=True), _DIRECTION_NOTE
    yield "Single-asset task", _traded(f"{key}single-asset", tasks.single_asset), _SINGLE_NOTE
    if tasks.portfolio:
        yield "Portfolio task", _traded(f"{key}portfolio", tasks.portfolio), _PORTFOLIO_NOTE


def task_blocks(tasks: Tasks | None, key: str = "") -> list[Block]:
    tables = task_tables(tasks, key)
    return [block for title, table, note in tables for block in (f"{title}. {note}", table)]


def _traded(key: str, traded: Sequence[Traded]) -> Listing:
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
    return Listing(key, ["Policy", "Gross CR", "Net CR", "Sharpe", "Drawdown", "Calmar", "n"], rows, wide=True)
