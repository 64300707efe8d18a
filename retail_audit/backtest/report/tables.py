"""A backtest's tables, for the terminal and the report alike."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from retail_audit.backtest.score.results import (
    REGIMES,
    BacktestScoreFields,
    Contrast,
    InRegime,
    Standing,
    Tasks,
    Traded,
)
from retail_audit.core.estimate import Estimate
from retail_audit.core.text import count
from retail_audit.reports.page import Block
from retail_audit.reports.tables import COEFFICIENT, PERCENT, Cell, Listing, Shown, Unit, p_text

Columns = Mapping[str, tuple[str, Unit]]  # By heading, a field and its unit.

RATIO = Unit("ratio", decimals=2, signed=False)
GAP = Unit("ratio", decimals=2)
RETURN = Unit("fraction", "%", 100)
_FINE = Unit("fraction", "%", 100, 2, signed=False)
_WHOLE = Unit("count", decimals=0, signed=False)
_TENTHS = Unit("count", signed=False)
_BPS = Unit("bps", decimals=0)

_LEAGUE = {
    "Sharpe": ("sharpe", RATIO),
    "Sortino": ("sortino", RATIO),
    "Calmar": ("calmar", RATIO),
    "Return": ("cumulative_return", RETURN),
    "A year": ("annual_return", RETURN),
    "Drawdown": ("max_drawdown", PERCENT),
    "Volatility": ("volatility", PERCENT),
    "n": ("stock_windows", _WHOLE),
    "Idle": ("never_traded", _WHOLE),
}
_TRADING = {
    "Exposure": ("exposure", PERCENT),
    "Trades": ("trades", _TENTHS),
    "Turnover": ("turnover", _TENTHS),
    "Fees": ("commission_ratio", _FINE),
    "Longest dip": ("longest_drawdown_days", _WHOLE),
    "Mean dip": ("mean_drawdown_days", _WHOLE),
    "Failed": ("failed_decisions", _WHOLE),
    "Delisted": ("delisted", _WHOLE),
}
_SPEND = {"Spend ($)": ("spend", RATIO), "Return": ("cumulative_return", _FINE), "Net of spend": ("net_return", _FINE)}

LEAGUE_NOTE = (
    "Means over n stock-windows. Idle counts those with no trade: their return is 0, and they are left out of the "
    "ratios."
)
TRADING_NOTE = (
    "Means for a stock-window. Turnover is the value traded in a year over the account's value, fees are a share of "
    "the starting cash, and a dip is the days spent below a peak. Failed decisions and delistings are totals."
)
SPEND_NOTE = "The spend is a total, and the returns are means. It is n/a if the run has no prices for its calls."
TESTS_NOTE = (
    "A gap is the policy's mean less buy-and-hold's, on the stock-windows that they share. The paper's t-test takes "
    "those to be independent. The intervals and the cluster p allow for stocks that move together and windows that "
    "overlap. A mean of Sharpe ratios flatters rules that sell after gains, so that verdict is on the pooled gap, "
    "which takes all days as one sample. Holm p allows for the number of tests, and decides the verdict."
)
TIMING_NOTE = (
    "In bps per stock-month, before fees. Timing alpha compares each position with the month's average one, which "
    "includes later decisions. Hindsight is what that alone adds, and the ex-ante part is the rest."
)
REGIME_NOTE = (
    "The mean Sharpe ratio of a stock in a calendar year. The market gains 20% or more in a bull year, and loses 20% "
    "or more in a bear year."
)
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


def _standings(key: str, standings: Sequence[Standing], columns: Columns, first: str = "Policy") -> Listing:
    rows = [[one.policy, *(unit.cell(getattr(one, name)) for name, unit in columns.values())] for one in standings]
    return Listing(key, [first, *columns], rows, wide=True)


def league_table(standings: Sequence[Standing], key: str = "league", first: str = "Policy") -> Listing:
    return _standings(key, standings, _LEAGUE, first)


def side_by_side(runs: Mapping[str, BacktestScoreFields], measure: str) -> Listing:
    """One of the league's measures, with a column for each run."""
    heading, unit = {"sharpe": ("Sharpe ratio", RATIO), "annual_return": ("Annual return", RETURN)}[measure]
    leagues = [{one.policy: unit.cell(getattr(one, measure)) for one in score.league} for score in runs.values()]
    policies = dict.fromkeys(policy for league in leagues for policy in league)
    rows = [[policy, *(league.get(policy) for league in leagues)] for policy in policies]
    return Listing(measure.replace("_", "-"), [heading, *runs], rows, wide=True)


def trading_table(score: BacktestScoreFields) -> Listing:
    return _standings("trading", score.league, _TRADING)


def spend_table(score: BacktestScoreFields) -> Listing:
    """It has no rows unless a policy called a model."""
    return _standings("spend", [standing for standing in score.league if standing.spend != 0], _SPEND)


def symbol_leagues(score: BacktestScoreFields) -> dict[str, list[Standing]]:
    """Empty if there is only one symbol, whose league is the run's."""
    groups: dict[str, list[Standing]] = {}
    for standing in score.league_by_symbol:
        groups.setdefault(standing.symbol or "", []).append(standing)
    return groups if len(groups) > 1 else {}


def tests_tables(tests: Sequence[Contrast], key: str = "") -> list[Listing]:
    returns, ratios = [], []
    for test in tests:
        won = f"{test.wins:,} of {test.clustered.n:,}"
        p_values = [_p_cell(test.paired.p_value), _p_cell(test.clustered.p_value)]
        verdict = [_p_cell(test.adjusted_p), test.verdict]
        if test.measure == "sharpe":
            gap = GAP.cell(test.clustered.estimate)
            ratios.append([test.policy, gap, *p_values, *_with_interval(test.pooled, GAP), *verdict])
        else:
            returns.append([test.policy, *_with_interval(test.clustered, RETURN), won, *p_values, *verdict])
    heads, last = ["Paper p", "Cluster p"], ["Holm p", "Verdict"]
    return [
        Listing(f"{key}tests-return", ["Return", "Gap", "95% interval", "Won", *heads, *last], returns, wide=True),
        Listing(f"{key}tests-sharpe", ["Sharpe", "Gap", *heads, "Pooled", "95% interval", *last], ratios, wide=True),
    ]


def capm_note(score: BacktestScoreFields) -> str:
    market = score.market or "the stocks' equal-weighted average"
    return f"Each policy's equal-weighted portfolio against {market}, each date once. Intervals cluster by month."


def capm_table(score: BacktestScoreFields) -> Listing:
    rows = [
        [one.policy, *_with_interval(one.alpha, RETURN), _p_cell(one.alpha.p_value), *_with_interval(one.beta, RATIO)]
        for one in score.capm
    ]
    return Listing("capm", ["Policy", "Alpha a year", "95% interval", "p", "Beta", "95% interval"], rows, wide=True)


def timing_table(score: BacktestScoreFields) -> Listing:
    rows = [
        [
            one.policy,
            *(_BPS.cell(part.estimate) for part in (one.timing_alpha_all, one.hindsight)),
            *_with_interval(one.ex_ante, _BPS),
            _p_cell(one.adjusted_p),
            one.verdict,
        ]
        for one in score.timing
    ]
    columns = ["Policy", "Timing alpha", "Hindsight", "Ex-ante", "95% interval", "Holm p", "Verdict"]
    return Listing("timing", columns, rows, wide=True)


def regime_table(cells: Sequence[InRegime]) -> Listing:
    """It has no rows if no year has a regime."""
    years = {regime: {year for cell in cells if cell.regime == regime for year in cell.years} for regime in REGIMES}
    rows: dict[str, list[Cell]] = {}
    for cell in cells:
        if years[cell.regime]:
            rows.setdefault(cell.policy, [cell.policy]).append(RATIO.cell(cell.sharpe))
    heads = [f"{regime.title()} ({count(len(found), 'year')})" for regime, found in years.items() if found]
    return Listing("regimes", ["Policy", *heads], list(rows.values()), wide=True)


def omissions(entries: Sequence[Mapping[str, Any]]) -> list[list[Cell]]:
    """What was skipped or is unfinished: the policy, symbol, window and reason of each."""
    return [
        [one["policy"] or "all", one["symbol"] or "all", f"{one['start']} to {one['end']}", one["reason"]]
        for one in entries
    ]


def _with_interval(found: Estimate, unit: Unit) -> tuple[Cell, str]:
    return unit.cell(found.estimate), unit.interval(found) or "n/a"


def _p_cell(p_value: float | None) -> Cell:
    return "n/a" if p_value is None else Shown(p_value, p_text(p_value))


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
