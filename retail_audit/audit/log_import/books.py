"""An account in money: what it held, made and paid in each step, and what it was worth."""

from dataclasses import replace

import numpy as np
import pandas as pd

from retail_audit.audit.log_import.fills import Marks, without_split_shares
from retail_audit.audit.log_import.price_grid import PriceGrid
from retail_audit.core.arrays import Floats, Ints, carry_forward
from retail_audit.core.errors import InputError
from retail_audit.core.text import one_line
from retail_audit.panels.logs.log import Activity
from retail_audit.scorers.portfolio.history import AccountFacts, AccountHistory

DUST = 1e-9  # What rounding leaves of a position that was sold in fractions, as a share of all that was traded.
_STALE = np.timedelta64(12, "D")  # Longer than any exchange's holidays.
_MOST_LEVERAGE = 2  # Deposits that fund less than this implies cannot be the whole account.


class Books:
    """The account in money, as (steps, symbols). `held` is the value of each position as each step ends."""

    def __init__(self, grid: PriceGrid, marks: Marks, rows: pd.DataFrame, codes: Ints, span: slice) -> None:
        self.rows, self._grid, self._marks, self._codes, self._span = rows, grid, marks, codes, span
        self._cells = rows.step.to_numpy() - span.start, np.searchsorted(codes, rows.code)
        self.returns = grid.table(grid.returns, codes, span)
        self._prices = grid.table(marks.closes * marks.shares, codes, span, carried=True)
        self.held, self.execution, self.fees = (np.zeros(self.returns.shape) for _ in range(3))
        self.traded, self.inside, self.values, self._paid_in = (np.zeros(len(self.returns)) for _ in range(4))

    def fill(self, sized: bool) -> list[str]:
        """Work through fills, and return any doubts about them."""
        fills, doubts = without_split_shares(self.rows, self._grid, self._marks)
        shares, closes = self._marks.shares[fills.bar], self._prices[self._cells]
        prices = np.where(fills.price > 0, fills.price * shares, closes)
        units = fills.amount.to_numpy(float) / shares
        if not sized and "trip" in fills:
            units = np.sign(units) / pd.Series(prices).groupby(fills.trip.to_numpy()).transform("first").to_numpy()
        self.rows = fills.assign(units=units, value=units * prices)
        is_transfer = (fills.price == 0).to_numpy()
        totals = self._summed(units).cumsum(axis=0)
        self.held = np.where(np.abs(totals) > DUST * self._summed(np.abs(units)).cumsum(axis=0), totals, 0)
        self.held *= self._prices
        self.execution = self._summed(units * (closes - prices))
        self.fees = self._summed(-np.nan_to_num(fills.fee.to_numpy(float)))
        self._paid_in = self._summed(units * closes * is_transfer).sum(axis=1)
        values = np.where(is_transfer, 0, units * prices)
        bought, sold = self._summed(np.maximum(values, 0)), self._summed(np.maximum(-values, 0))
        self.traded = (bought + sold).sum(axis=1)
        first_sides = self._summed(np.sign(units) * ~fills.duplicated(["step", "code"]).to_numpy())
        self.inside = (first_sides * np.minimum(bought, sold)).sum(axis=1)
        return doubts

    def hold_amounts(self, in_value: bool) -> None:
        """Hold the quantities or values that the rows give, each bought at its close."""
        per_unit = self._prices[self._cells] if in_value else self._shares_counted()
        units = self._levels(self.rows.amount.to_numpy(float) / per_unit)
        self.held = units * self._prices
        self.traded = (np.abs(np.diff(units, axis=0, prepend=0)) * self._prices).sum(axis=1)

    def _shares_counted(self) -> Floats:
        """What one first share is in each row's quantity. One that stays the same through a split is adjusted."""
        shares, rows = self._marks.shares, self.rows.assign(shares=self._marks.shares[self.rows.bar])
        before = rows.groupby("code")[["amount", "shares"]].shift()
        across = (rows.shares != before.shares) & (rows.amount * before.amount > 0)
        is_adjusted = (rows.amount == before.amount)[across].sum() > across.sum() / 2
        return np.asarray(shares[self._grid.edges[rows.code + 1] - 1] if is_adjusted else rows.shares)

    def hold_shares(self, scale: float, opening: float) -> None:
        """Hold the shares of the account that the rows give, times `scale`."""
        weights = self._levels(self.rows.amount.to_numpy(float) * scale)
        closing = opening * np.cumprod(1 + (_lagged(weights) * self.returns).sum(axis=1))
        if (closing <= 0).any():
            raise InputError(
                f"With these weights the account loses all that it has by {self._day(int(np.argmax(closing <= 0)))}. "
                "If they are numbers of shares, pass --log-units quantity."
            )
        self.held, self.values = weights * closing[:, None], np.append(opening, closing[:-1])
        self.traded = np.abs(self.held - _lagged(self.held) * (1 + self.returns)).sum(axis=1)

    def value(self, activity: Activity, cash: float | None) -> str:
        """Work out the account's value at the start of each step, and say where it came from."""
        deposits = np.zeros(len(self.values))
        if activity.flows is not None:
            # Money counts from the start of the step that it arrives in, since that step's fills may spend it.
            steps = np.searchsorted(self._grid.times[self._span], activity.flows.time.to_numpy("datetime64[us]"))
            deposits = np.bincount(steps, activity.flows.amount, len(self.values) + 1)[:-1].astype(float)
        arrived, left = np.maximum(deposits, 0), np.minimum(deposits, 0)
        gained = np.cumsum(arrived + _lagged(self.profits() + self._paid_in + left))
        gross = np.abs(self.held).sum(axis=1)
        opening = cash or activity.opening_value
        self.values = (opening or 0) + gained
        is_idle = (_lagged(gross) == 0) & (self.traded == 0) & (self.values <= 0.01)  # As once all is withdrawn.
        self.values = carry_forward(np.where(is_idle, np.nan, self.values)[None])[0]
        if opening and (self.values > 0).all():
            return f"The account starts with {opening:,.2f}, from {'--cash' if cash else 'the log'}."
        if cash:
            raise InputError(
                f"With --cash {cash:g} the account has lost all that it has by "
                f"{self._day(int(np.argmax(self.values <= 0)))}. Give what it really started with, or leave it out."
            )
        if (self.values > 0).all() and (gross <= _MOST_LEVERAGE * self.values).all():
            return "The account starts with nothing but the deposits in the log."
        self.values = np.full(len(gross), float(np.max(np.maximum(gross, self.traded / 2))))
        return (
            f"The account's value is taken to be the largest that it ever held, {self.values[0]:,.2f}. That only sets "
            "the units. Pass --cash to give what it started with."
        )

    def profits(self) -> Floats:
        """Each step's profit after fees."""
        return np.asarray((_lagged(self.held) * self.returns + self.execution + self.fees).sum(axis=1))

    def with_own_profit(self, facts: AccountFacts, activity: Activity) -> AccountFacts:
        """Add the log's own profit, and ours on the same terms: up to its last record, and without dividends."""
        rows, last = self.rows, int(self._cells[0].max())
        own, moves = activity.own_profit, np.diff(self._prices, axis=0, prepend=self._prices[:1])
        by_step = (_lagged(self.held / self._prices) * moves + self.execution + self.fees).sum(axis=1)
        ours = float((by_step if activity.unit == "fills" else self.profits())[: last + 1].sum())
        if own is not None and "trip" in rows:
            is_open = (rows.trip.notna() & ~rows.trip.duplicated(keep=False)).to_numpy()
            ours -= float((rows.units * self._prices[last, self._cells[1]] - rows.value - rows.fee)[is_open].sum())
        if own is None and activity.closing_cash is not None and activity.opening_value is not None:
            deposits = 0.0 if activity.flows is None else activity.flows.amount.sum()
            paid_in = activity.opening_value + deposits + self._paid_in.sum()
            own = float(activity.closing_cash + self.held[last].sum() - paid_in)
        return facts if own is None else replace(facts, own_profit=own, comparable_profit=ours)

    def refuse_held_splits(self) -> None:
        grid = self._grid
        if not grid.suspected_splits.any():
            return
        steps, places = np.nonzero(grid.table(grid.suspected_splits, self._codes, self._span) * _lagged(self.held))
        if len(steps):
            raise InputError(
                f"{one_line(grid.symbols[self._codes[places[0]]])} moves as much as a split would, into "
                f"{self._day(steps[0])}, while it is held. Give adjusted closes, or pass --keep-jumps if that is real."
            )

    def stale_positions(self) -> list[str]:
        """A doubt about positions that are held long after their prices end, if there are any."""
        grid = self._grid
        ends = grid.days[grid.steps[grid.edges[self._codes + 1] - 1]]
        stale = ((grid.days[self._span, None] > ends + _STALE) & (self.held != 0)).any(axis=0)
        if not stale.any():
            return []
        names = one_line(", ".join(grid.symbols[self._codes[stale]]))
        return [f"The prices of {names} end while the position is held, so it is valued at the last one."]

    def history(self, market: Floats) -> AccountHistory:
        grid, values = self._grid, self.values
        # The first step is there for its fills. If they neither made nor cost anything, it is left out.
        start = 0 if self.execution[0].any() or self.fees[0].any() or len(values) == 1 else 1
        traded = self.traded / values
        traded[start] = traded[: start + 1].sum()
        days, steps_in_days = np.unique(grid.days, return_counts=True)
        return AccountHistory(
            times=grid.times[self._span][start:],
            symbols=grid.symbols[self._codes].to_numpy(dtype=object),
            weights=(_lagged(self.held) / values[:, None])[start:],
            returns=self.returns[start:],
            execution=(self.execution / values[:, None])[start:],
            fees=(self.fees / values[:, None])[start:],
            traded=traded[start:],
            inside=(self.inside / values)[start:],
            market=market[start:],
            values=values[start:],
            steps_per_day=float(np.median(steps_in_days)),
            days_per_year=365 if np.mean(~np.is_busday(days)) > 0.2 else 252,
        )

    def _day(self, step: int) -> np.datetime64:
        return self._grid.days[self._span][step]

    def _summed(self, values: Floats) -> Floats:
        """The rows' values, summed by step and symbol."""
        shape = self.returns.shape
        sums = np.bincount(np.ravel_multi_index(self._cells, shape), values, shape[0] * shape[1])
        return sums.astype(float, copy=False).reshape(shape)

    def _levels(self, values: Floats) -> Floats:
        """The value of each symbol's latest row as each step ends, or 0 before its first."""
        levels = np.full(self.returns.shape, np.nan)
        levels[0] = 0
        latest = ~self.rows.duplicated(["step", "code"], keep="last").to_numpy()
        levels[self._cells[0][latest], self._cells[1][latest]] = values[latest]
        return carry_forward(levels.T).T


def _lagged(values: Floats) -> Floats:
    """Each step's value as of the step before, and 0 for the first."""
    return np.concatenate([np.zeros_like(values[:1]), values[:-1]])
