"""A backtest's tables, for the terminal and the report alike."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from retail_audit.backtest.score.caveats import listed_names
from retail_audit.backtest.score.conditions import run_levels
from retail_audit.backtest.score.results import (
    BUY_AND_HOLD,
    REGIMES,
    BacktestScoreFields,
    BaselineTest,
    Gap,
    LeaderboardRow,
    RegimeSharpe,
    Timing,
    TrimmedWindows,
)
from retail_audit.core.estimate import Estimate
from retail_audit.core.text import count
from retail_audit.reports.tables import (
    ADJUSTED_P,
    NUMBER,
    PERCENT,
    Cell,
    Compound,
    FormattedNumber,
    Label,
    Listing,
    Unit,
    p_cell,
)

Columns = Mapping[str, tuple[str, Unit]]  # By heading, a field and its unit.

RATIO = Unit("ratio", decimals=2, signed=False)
GAP = Unit("ratio", decimals=2)
RETURN = Unit("fraction", "%", 100)
_FINE = Unit("fraction", "%", 100, 2, signed=False)
_WHOLE = Unit("count", decimals=0, signed=False)
WHOLE_BPS = Unit("bps", decimals=0)
_CENTURY = 100
_NO_GAP = 0.0005  # A table shows less as 0.0%.

_LEADERBOARD = {
    "Sharpe": ("sharpe", RATIO),
    "Sortino": ("sortino", RATIO),
    "Calmar": ("calmar", RATIO),
    "Return": ("cumulative_return", RETURN),
    "Per year": ("annual_return", RETURN),
    "Drawdown": ("max_drawdown", PERCENT),
    "Volatility": ("volatility", PERCENT),
    "n": ("stock_windows", _WHOLE),
    "No trade": ("never_traded", _WHOLE),
}
_TRADING = {
    "Exposure": ("exposure", PERCENT),
    "Trades": ("trades", NUMBER),
    "Turnover": ("turnover", NUMBER),
    "Fees": ("commission_ratio", _FINE),
    "Longest dip": ("longest_drawdown_days", _WHOLE),
    "Mean dip": ("mean_drawdown_days", _WHOLE),
    "Failed": ("failed_decisions", _WHOLE),
    "Delisted": ("delisted", _WHOLE),
}
_SPEND = {
    "Spend ($)": ("spend", RATIO),
    "Return": ("cumulative_return", _FINE),
    "Net return": ("net_return", _FINE),
    "Sharpe": ("sharpe", RATIO),
    "Net Sharpe": ("net_sharpe", RATIO),
    "Sortino": ("sortino", RATIO),
    "Net Sortino": ("net_sortino", RATIO),
}

LEADERBOARD_NOTE = (
    "Means over n stock-windows. Those with no trade have a return of 0, and are left out of the Sharpe, Sortino "
    "and Calmar ratios."
)
TRADING_NOTE = (
    "Means per stock-window. Turnover is the value traded in a year over the account's value, fees are a share of "
    "the starting cash, and a dip is the days spent below a peak. Failed decisions and delistings are totals."
)
SPEND_NOTE = (
    "The spend is a total, and the rest are means. A net figure takes each day's model calls out of the account. "
    "It is n/a if the run has no token prices."
)
CONFIDENCE_NOTE = (
    "For each policy's portfolio, how sure it is that the true Sharpe ratio is above zero, given the length and the "
    "fat tails of its record. The deflated figure also allows for the number of policies tried, which --trials can "
    "raise, and the last column is the record that would bring it to 95%. Above zero is not skill: in a rising market, "
    "holding gets there too."
)
TESTS_NOTE = (
    "The gap is the policy's mean minus buy-and-hold's, on the stock-windows that both have. The t-test, as in the "
    "FINSABER paper, treats those as independent. The robust p and the intervals allow for stocks that move together "
    "and windows that overlap. A mean of Sharpe ratios flatters rules that sell after gains, so the Sharpe verdict "
    "uses the pooled gap, with all days as one sample. The adjusted p also allows for the number of tests, by Holm's "
    "method, and decides the verdict."
)
TIMING_NOTE = (
    "In bps (0.01%) per stock and calendar month, before fees. "
    "Timing alpha compares each position with the month's average one, which "
    "includes later decisions. Hindsight is what that alone adds, and the ex-ante part is the rest."
)
REGIME_NOTE = (
    "The mean Sharpe ratio of a stock in a calendar year. The market gains 20% or more in a bull year, and loses 20% "
    "or more in a bear year."
)


def _by_policy(key: str, entries: Sequence[LeaderboardRow], columns: Columns, first: str = "Policy") -> Listing:
    rows = [[one.policy, *(unit.cell(getattr(one, name)) for name, unit in columns.values())] for one in entries]
    return Listing(key, [first, *columns], rows, wide=True, rows_are="Policy")


def leaderboard_table(entries: Sequence[LeaderboardRow], key: str = "league", first: str = "Policy") -> Listing:
    return _by_policy(key, entries, _LEADERBOARD, first)


def side_by_side(runs: Mapping[str, BacktestScoreFields], measure: str) -> Listing:
    """One of the leaderboard's measures, with a column for each run."""
    heading, unit = {"sharpe": ("Sharpe ratio", RATIO), "annual_return": ("Annual return", RETURN)}[measure]
    leaderboards = [{one.policy: unit.cell(getattr(one, measure)) for one in score.league} for score in runs.values()]
    policies = dict.fromkeys(policy for one in leaderboards for policy in one)
    rows = [[policy, *(one.get(policy) for one in leaderboards)] for policy in policies]
    return Listing(measure.replace("_", "-"), [heading, *runs], rows, wide=True, rows_are="Policy")


def all_leaderboards(runs: Mapping[str, BacktestScoreFields]) -> Listing:
    """A study's leaderboards as one. Its CSV file has a column for each setting in which the runs differ."""
    levels = run_levels({label: score.provenance for label, score in runs.items()})
    rows = [
        [Label(f"{label}: {policy}", {"": policy, **levels[label]}), *cells]
        for label, score in runs.items()
        for policy, *cells in leaderboard_table(score.league).rows
    ]
    return Listing("leaderboards", ["Policy", *_LEADERBOARD], rows, wide=True)


def trading_table(score: BacktestScoreFields) -> Listing:
    return _by_policy("trading", score.league, _TRADING)


def spend_table(score: BacktestScoreFields) -> Listing:
    """What model calls cost. It has no rows unless a policy made any."""
    return _by_policy("spend", [entry for entry in score.league if entry.spend != 0], _SPEND)


def symbol_leaderboards(score: BacktestScoreFields) -> dict[str, list[LeaderboardRow]]:
    """A leaderboard for each symbol. A lone symbol gets none, since the run's is the same."""
    groups: dict[str, list[LeaderboardRow]] = {}
    for entry in score.league_by_symbol:
        groups.setdefault(entry.symbol or "", []).append(entry)
    return groups if len(groups) > 1 else {}


def tests_tables(tests: Sequence[BaselineTest], key: str = "") -> list[Listing]:
    returns, ratios = [], []
    for test in tests:
        won = Compound(f"{test.wins:,} of {test.clustered.n:,}", {"": test.wins, "of": test.clustered.n})
        p_values = [p_cell(test.paired.p_value), p_cell(test.clustered.p_value)]
        verdict = [p_cell(test.adjusted_p), verdict_cell(test)]
        if test.measure == "sharpe":
            gap = GAP.cell(test.clustered.estimate)
            ratios.append([test.policy, gap, *p_values, *with_interval(test.pooled, GAP), *verdict])
        else:
            returns.append([test.policy, *with_interval(test.clustered, RETURN), won, *p_values, *verdict])
    heads, last = ["t-test p", "Robust p"], [ADJUSTED_P, "Verdict"]
    listing = partial(Listing, wide=True, rows_are="Policy")
    return [
        listing(f"{key}tests-return", ["Return", "Gap", "95% interval", "Won", *heads, *last], returns),
        listing(f"{key}tests-sharpe", ["Sharpe", "Gap", *heads, "Pooled", "95% interval", *last], ratios),
    ]


def capm_note(score: BacktestScoreFields) -> str:
    market = score.market or "the stocks' equal-weighted average"
    return f"Each policy's equal-weighted portfolio, regressed on {market}. Intervals resample whole months."


def capm_table(score: BacktestScoreFields, key: str = "") -> Listing:
    rows = [
        [one.policy, *with_interval(one.alpha, RETURN), p_cell(one.alpha.p_value), *with_interval(one.beta, RATIO)]
        for one in score.capm
    ]
    return Listing(
        f"{key}capm", ["Policy", "Yearly alpha", "95% interval", "p", "Beta", "95% interval"], rows, wide=True
    )


def timing_table(score: BacktestScoreFields, key: str = "") -> Listing:
    rows = [
        [
            one.policy,
            *(WHOLE_BPS.cell(part.estimate) for part in (one.timing_alpha_all, one.hindsight)),
            *with_interval(one.ex_ante, WHOLE_BPS),
            p_cell(one.adjusted_p),
            verdict_cell(one),
        ]
        for one in score.timing
    ]
    columns = ["Policy", "Timing alpha", "Hindsight", "Ex-ante", "95% interval", ADJUSTED_P, "Verdict"]
    return Listing(f"{key}timing", columns, rows, wide=True)


def trimmed_table(score: BacktestScoreFields, key: str = "") -> Listing:
    """Each policy's figures as run, and their range over the trimmed windows."""
    rows = []
    for policy, trims in trims_by_policy(score).items():
        row: list[Cell] = [policy]
        for name, unit in (("cumulative_return", RETURN), ("pooled_sharpe", RATIO), ("gap", RETURN)):
            values = [value for one in trims if (value := getattr(one, name)) is not None]
            span = Estimate(
                estimate=getattr(trims[0], name), low=min(values, default=None), high=max(values, default=None)
            )
            row += ["", ""] if name == "gap" and policy == BUY_AND_HOLD else with_interval(span, unit)
        rows.append(row)
    return Listing(f"{key}trimmed", ["Policy", "Return", "Range", "Sharpe", "Range", "Gap", "Range"], rows, wide=True)


def trims_by_policy(score: BacktestScoreFields) -> dict[str, list[TrimmedWindows]]:
    return {policy: list(own) for policy, own in groupby(score.trimmed, key=lambda one: one.policy)}


def trimmed_note(score: BacktestScoreFields) -> str:
    most = max((one.later_start_days for one in score.trimmed), default=0)
    gaps = {policy: [one.gap for one in trims] for policy, trims in trims_by_policy(score).items()}
    fickle = [policy for policy, own in gaps.items() if min(own) < -_NO_GAP and max(own) > _NO_GAP]
    return (
        f"The range is over the same decisions with every window begun up to {most} days later, ended up to {most} "
        "days earlier, or both. The Sharpe ratio is pooled, and the gap is the return minus buy-and-hold's."
        + (f" It changes sign for {listed_names(fickle)}." if fickle else "")
    )


def confidence_table(score: BacktestScoreFields, key: str = "") -> Listing:
    rows: list[list[Cell]] = [
        [
            one.policy,
            RATIO.cell(one.sharpe),
            NUMBER.cell(one.years),
            PERCENT.cell(one.probabilistic),
            one.trials,
            PERCENT.cell(one.deflated),
            _years_cell(one.years_needed),
        ]
        for one in score.sharpe_confidence
        if one.sharpe is not None
    ]
    columns = ["Policy", "Sharpe", "Years", "Probabilistic", "Tried", "Deflated", "Years needed"]
    return Listing(f"{key}sharpe-confidence", columns, rows, wide=True)


def _years_cell(years: float | None) -> Cell:
    return NUMBER.cell(years) if years is None or years < _CENTURY else FormattedNumber(years, f"over {_CENTURY}")


def verdict_cell(finding: BaselineTest | Timing | Gap) -> str:
    return "withheld" if finding.withheld else finding.verdict


def regime_table(cells: Sequence[RegimeSharpe]) -> Listing:
    """Each policy's Sharpe ratio by regime. It has no rows if no year has a regime."""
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


def with_interval(found: Estimate, unit: Unit) -> tuple[Cell, str]:
    return unit.cell(found.estimate), unit.interval(found, "n/a")
