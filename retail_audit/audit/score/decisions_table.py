"""Reads a table of `date, symbol, step, action, return`, and checks it, the unit of its returns included."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from retail_audit.core.arrays import BPS, Array, Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.policy import Decision
from retail_audit.core.settings.data import EPISODES, EpisodeSpan
from retail_audit.core.text import count, one_line
from retail_audit.scorers.decisions import Decisions
from retail_audit.tables.column_names import DATE, SYMBOL, Vocabulary
from retail_audit.tables.parse_numbers import BLANKS, normalized
from retail_audit.tables.table import InputTable, lookalike_warnings

_REFUSED_ABOVE, _ODD_ABOVE = 0.15, 0.06
_REFUSED_BELOW_BPS, _ODD_BELOW_BPS = 0.25, 5.0
_OUT_OF_LINE = 30  # One date's or symbol's typical return, as a multiple of the others'.
_ROWS_TO_JUDGE = 10
COLUMNS: Vocabulary = {
    **DATE,
    **SYMBOL,
    "step": ("step number", "步", "步数", "步骤"),
    "action": ("decision", "position", "signal", "动作", "操作", "决策", "仓位", "持仓"),
    # Not "ret" or "pct_change", which are as often the return before the decision.
    "return": ("returns", "next return", "forward return", "fwd return", "收益", "收益率"),
    "return_bps": ("returns bps", "return bp", "next return bps", "forward return bps"),
    **dict.fromkeys(("steps", "memo", "failure", "imported_by", "planned_dates", "drawn_with"), ()),
}
_KEYS = ("date", "symbol", "step")
_LAYOUT = "A decisions table has the columns date, symbol, step, action, and return or return_bps."
_ACTIONS = {
    **dict.fromkeys(("long", "true", "wahr", "vrai", "verdadero", "多", "做多", "多头"), 1.0),
    **dict.fromkeys(("flat", "false", "falsch", "faux", "falso", "空仓"), 0.0),
}
_NUMBERING = "Number each stock-day's decisions 1, 2, 3 and so on."
_DAYS = {"day": 1, "week": 5, "month": 21}
_MOST_STEPS = 86_400


def read_returns_bps(table: InputTable, actions: Floats, steps: int) -> tuple[Floats, list[str]]:
    """Each row's return in bps, and warnings about their size."""
    column = "return_bps" if table.has("return_bps") else "return"
    given = table.numbers(column)
    table.refuse(
        np.isnan(given) & ~np.isnan(actions), column, ", but the row has an action. Fill it in or remove the row."
    )
    sizes = pd.Series(np.abs(given)).where(given != 0)
    typical = float(sizes.median()) if sizes.notna().any() else np.nan
    daily = typical * np.sqrt(steps)
    if column == "return" and daily > _REFUSED_ABOVE:
        raise InputError(
            f"{table.name}: the return column looks like percent or bps, since its typical size, {typical:.3g}, "
            f"would be a {typical:.0%} move in one step. Write fractions (0.001 for 0.1%), or write bps "
            "(10 for 0.1%) in a column named return_bps."
        )
    if column == "return_bps" and daily < _REFUSED_BELOW_BPS:
        raise InputError(
            f"{table.name}: the return_bps column looks like fractions or percent, since its typical size is "
            f"{typical:.3g}. Write bps (10 for 0.1%), or write fractions in a column named return."
        )
    returns_bps = given if column == "return_bps" else given.clip(-BPS, BPS) * BPS
    table.refuse(returns_bps < -BPS, column, ", a loss of over 100%. Check that it is not in percent, or fix the row.")
    table.refuse(returns_bps > 10 * BPS, column, ", a gain of over 1,000% in one step. Fix or remove the row.")
    if column == "return_bps" and table.has("return"):
        apart = ~np.isclose(table.numbers("return"), given / BPS, rtol=1e-3, atol=1e-4, equal_nan=True)
        table.refuse(apart, "return", ", which disagrees with return_bps. Keep one of the two columns.")

    warnings = [warning for by in ("date", "symbol") for warning in _out_of_line(table, sizes, by)]
    daily_bps = daily * (1 if column == "return_bps" else BPS)
    if daily_bps > _ODD_ABOVE * BPS or daily_bps < _ODD_BELOW_BPS:
        percent = daily_bps / np.sqrt(steps) / 100
        warnings.append(
            f"The typical return is {percent:.2g}% a step, which is odd for a stock. Check the unit of {column}."
        )
    return returns_bps, warnings


def _out_of_line(table: InputTable, sizes: pd.Series, by: str) -> list[str]:
    distinct, codes = table.distinct([by])
    groups = sizes.groupby(distinct.texts(by).astype("category").array.take(codes))
    medians = groups.median()[groups.count() >= _ROWS_TO_JUDGE]
    if len(medians) < 2 or medians.max() < _OUT_OF_LINE * medians.min():
        return []
    return [
        f"Returns for the {by} {medians.idxmax()} are {medians.max() / medians.min():,.0f} times as large as for "
        f"{medians.idxmin()}. Check that they are in the same unit."
    ]


@dataclass(frozen=True, eq=False)
class DecisionLog:
    """A checked table. `source_rows` gives each decision's row in it, or -1 for a step with none."""

    table: InputTable
    decisions: Decisions
    source_rows: Ints
    warnings: tuple[str, ...]
    imported_by: EpisodeSpan | None

    def failures(self) -> dict[str, int]:
        reasons = self._texts("failure", self.source_rows[(self.source_rows >= 0) & ~self.decisions.valid])
        return dict(Counter(reason or "empty action" for reason in reasons).most_common())

    def probabilities(self) -> Floats | None:
        """The table's probability of long for each decision, if it has one. `export` writes `drawn_with`."""
        column = "drawn_with" if self.table.has("drawn_with") else "probability"
        if not self.table.has(column):
            return None
        given = self.table.numbers(column)
        self.table.refuse((given < 0) | (given > 1), column, ". Give the chance of long, from 0 to 1.")
        return np.where(self.source_rows >= 0, given[self.source_rows], np.nan)

    def planned_dates(self) -> int | None:
        """What `export` says of a run that was made with --until-clear."""
        if not self.table.has("planned_dates"):
            return None
        stated = self.table.loose_numbers("planned_dates")
        wrong = ~((stated == np.floor(stated[0])) & (stated >= len(self.decisions.date_starts)) & (stated < 1e9))
        self.table.refuse(wrong, "planned_dates", ". Give the most dates that the run could take, on every row.")
        return int(stated[0])

    def in_full(self, rows: Sequence[int]) -> dict[int, dict[int, Decision]]:
        def day(row: int) -> dict[int, Decision]:
            steps = np.flatnonzero(self.source_rows[row] >= 0)
            memos, failures = (self._texts(column, self.source_rows[row, steps]) for column in ("memo", "failure"))
            return {
                int(step) + 1: Decision(None if np.isnan(action) else int(action), memo, failure=failure)
                for step, action, memo, failure in zip(
                    steps, self.decisions.actions[row, steps], memos, failures, strict=True
                )
            }

        return {row: day(row) for row in rows}

    def _texts(self, column: str, rows: Ints) -> list[str]:
        return self.table.texts(column).iloc[rows].tolist() if self.table.has(column) else [""] * len(rows)


def read_decisions(table: InputTable) -> DecisionLog:
    table.require([*_KEYS, "action", "return_bps" if table.has("return_bps") else "return"], _LAYOUT)
    dates, symbols, stock_day = _stock_days(table)
    step, steps = _steps(table, len(dates))
    cells = stock_day * steps + step - 1
    del stock_day, step
    actions, imported_by = _actions(table), _imported_by(table)
    returns_bps, warnings = read_returns_bps(table, actions, max(1, steps // _DAYS[imported_by or "day"]))

    source_rows = _first_rows(table, cells, len(dates) * steps, actions, returns_bps).reshape(-1, steps)
    logged = source_rows >= 0
    grid_actions, grid_returns = actions[source_rows], returns_bps[source_rows]
    grid_actions[~logged] = grid_returns[~logged] = np.nan

    if repeats := len(cells) - np.count_nonzero(logged):
        warnings.append(f"Ignored {count(int(repeats), 'row')} repeating another exactly.")
    if not imported_by and logged[:, :2].mean(axis=0).min() < 0.5:
        warnings.append(f"Most stock-days lack step 1 or 2, and each is taken to have {steps} steps. {_NUMBERING}")
    decisions = Decisions(dates, symbols, grid_actions, grid_returns, uneven=bool(imported_by))
    warnings += lookalike_warnings(sorted(set(symbols)))
    return DecisionLog(table, decisions, source_rows, tuple(warnings), imported_by)


def _stock_days(table: InputTable) -> tuple[Array, Array, Ints]:
    """The stock-days' dates and symbols, in order, and each row's stock-day."""
    day_index, days = pd.factorize(table.dates("date").view(np.int64), sort=True)
    named, symbol_codes = table.distinct(["symbol"])
    symbol_index, symbols = pd.factorize(named.labels("symbol"), sort=True)
    stock_day, keys = pd.factorize(day_index * len(symbols) + symbol_index[symbol_codes], sort=True)
    day, symbol = np.divmod(keys, len(symbols))
    return days.view("datetime64[D]")[day], symbols.to_numpy(dtype=object)[symbol], stock_day


def _steps(table: InputTable, stock_days: int) -> tuple[Ints, int]:
    """Each row's step, and the number scheduled for a day."""
    step = table.loose_numbers("step")
    table.refuse(~((step >= 1) & (step <= _MOST_STEPS) & (step == np.floor(step))), "step", f". {_NUMBERING}")
    if table.has("steps"):
        stated = table.loose_numbers("steps")
        wrong = ~((stated == np.floor(stated[0])) & (stated >= step) & (stated <= _MOST_STEPS))
        table.refuse(wrong, "steps", ". Give the number of steps scheduled for a day, the same on every row.")
        return step.astype(np.int64), int(stated[0])
    # The largest step sets the length of every day, so a stray one would change every score.
    if step.max() > 2 * len(pd.unique(step)) + 10 or step.max() * stock_days > max(20 * len(step), 1e6):
        table.refuse(step == step.max(), "step", f", far more than the stock-days have rows for. {_NUMBERING}")
    return step.astype(np.int64), int(step.max())


def _imported_by(table: InputTable) -> EpisodeSpan | None:
    """The episode of the imported run that this table was exported from."""
    if not table.has("imported_by"):
        return None
    distinct, _ = table.distinct(["imported_by"])
    episodes = distinct.texts("imported_by").str.lower()
    wrong = ~episodes.isin(EPISODES) | (episodes != episodes.iloc[0])
    distinct.refuse(wrong, "imported_by", ". Give day, week or month, the same on every row.")
    return episodes.iloc[0]


def _actions(table: InputTable) -> Floats:
    distinct, codes = table.distinct(["action"])
    words = normalized(distinct.texts("action")).str.lower()
    named = words.map(_ACTIONS).to_numpy(dtype=float)[codes]
    actions = np.where(np.isnan(named), table.loose_numbers("action"), named)
    known = (actions == 0) | (actions == 1) | words.isin(BLANKS).to_numpy()[codes]
    table.refuse(~known, "action", ". Write 1 for long or 0 for flat, or leave it empty for a failed decision.")
    return actions


def _first_rows(table: InputTable, cells: Ints, size: int, *columns: Floats) -> Ints:
    """The first row for each of `size` cells, or -1, refusing a later one that tells another story."""
    first_rows = np.full(size, -1)
    first_rows[cells] = np.arange(len(cells))
    if np.count_nonzero(first_rows >= 0) == len(cells):
        return first_rows
    np.minimum.at(first_rows, cells, np.arange(len(cells)))
    twin = first_rows[cells]
    for values in columns:
        clashes = np.flatnonzero((values != values[twin]) & ~(np.isnan(values) & np.isnan(values)[twin]))
        if len(clashes):
            row = clashes[0]
            date, symbol, step = (one_line(table.texts(name).iloc[row]) for name in _KEYS)
            raise InputError(
                f"{table.place(row)}: {symbol} on {date} has step {step} twice, with another action or return "
                f"at {table.place(twin[row])}. Remove one of these conflicting duplicates. If the table holds several "
                "runs, as a study's export does, score each run's rows by themselves."
            )
    return first_rows
