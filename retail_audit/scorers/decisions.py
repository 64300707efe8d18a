"""Actions and the returns that followed them, laid out as (stock-days, steps)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from retail_audit.core.arrays import Array, Bools, Floats, Ints, carry_forward, keeps_all, lagged

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")

CELLS = 1 << 19  # Decisions in a block, give or take a date.
MIN_VALID_WITH_FAILURES = 5


def in_blocks(work: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """Run a function of `Decisions` on each block of whole dates, and join what it returns.

    Any other positional argument but a scalar or None must have a row for each stock-day, and is cut alike.
    The result is an array with a row for each stock-day or each date, a statistic that can be `joined`,
    a text that all blocks share, or a tuple or dict of such.
    """

    @wraps(work)
    def whole(*arguments: Any, **options: Any) -> Any:
        blocks = _blocks(arguments[0].date_starts, *arguments[0].actions.shape)
        if len(blocks) < 2:
            return work(*arguments, **options)
        cut: Any = ([one if np.isscalar(one) or one is None else one[rows] for one in arguments] for rows in blocks)
        return _joined([work(*block, **options) for block in cut])

    return whole


def _blocks(date_starts: Ints, stock_days: int, steps: int) -> list[slice]:
    starts = date_starts[np.diff(date_starts * steps // CELLS, prepend=-1) > 0].tolist()
    return list(map(slice, starts, [*starts[1:], stock_days]))


def _joined(parts: list[Any]) -> Any:
    first = parts[0]
    if isinstance(first, dict):
        return {key: _joined([part[key] for part in parts]) for key in first}
    if isinstance(first, tuple):
        return tuple(_joined(list(alike)) for alike in zip(*parts, strict=True))
    if isinstance(first, str):
        return first
    if not isinstance(first, np.ndarray):
        return first.joined(parts)
    return np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class Decisions:
    """The actions and returns of some stock-days, sorted by date. There is a column for every scheduled step.

    Attributes:
        dates: Each stock-day's date.
        symbols: Each stock-day's symbol.
        actions: 1 or 0, and NaN where a decision failed or was never logged.
        returns_bps: The return after each decision, and NaN where it is unknown.
        uneven: Whether episodes differ in length, as weeks do, so that a step with no return is no failure.
        late_returns_bps: The returns a minute later, but for the last step's. None without one-minute prices.
        chances: The chance of long with which each action was drawn. None unless actions are known to be drawn so.
    """

    dates: Array
    symbols: Array
    actions: Floats
    returns_bps: Floats
    uneven: bool = False
    late_returns_bps: Floats | None = None
    chances: Floats | None = None

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, rows: Array | slice) -> "Decisions":
        late, chances = (None if one is None else one[rows] for one in (self.late_returns_bps, self.chances))
        return Decisions(
            self.dates[rows], self.symbols[rows], self.actions[rows], self.returns_bps[rows], self.uneven, late, chances
        )

    @property
    def expected(self) -> "Decisions":
        """The same with each action's chance in its place, where that is known."""
        if self.chances is None:
            return self
        return Positions(self.dates, self.symbols, self.chances, self.returns_bps, self.uneven, self.late_returns_bps)

    def take(self, rows: Array) -> "Decisions":
        return self if keeps_all(rows, len(self)) else self[rows]

    @property
    def steps(self) -> int:
        return self.actions.shape[1]

    @cached_property
    def date_index(self) -> Ints:
        return np.repeat(np.arange(len(self.date_starts)), np.diff(self.date_starts, append=len(self)))

    @cached_property
    def date_starts(self) -> Ints:
        """The first row of each date."""
        return np.flatnonzero(np.append(True, self.dates[1:] != self.dates[:-1])[: len(self)])

    def by_date(self, values: Array) -> Floats:
        """Sums of stock-days' values over each date."""
        return np.add.reduceat(values, self.date_starts, axis=0, dtype=float)

    def total_by_date(self, values: Array) -> Floats:
        """Sums over each date's stock-days and steps."""
        starts, whole = self.date_starts * (values.size // max(len(self), 1)), values.dtype == bool
        return np.add.reduceat(values.ravel(), starts, dtype=np.uint32 if whole else float).astype(float)

    @cached_property
    def valid(self) -> Bools:
        return ~np.isnan(self.actions)

    @cached_property
    def long(self) -> Bools:
        return self.actions == 1

    @cached_property
    def valid_steps(self) -> Ints:
        return np.einsum("ds->d", self.valid, dtype=np.int64)

    @cached_property
    def long_steps(self) -> Ints:
        return np.einsum("ds->d", self.long, dtype=np.int64)

    @property
    def exposure(self) -> float:
        """The mean valid action."""
        return float(self.long_steps.sum() / self.valid_steps.sum())

    @cached_property
    def earned_bps(self) -> Floats:
        """Returns after valid decisions, and zero elsewhere."""
        return self.returns_bps if self.valid.all() else np.where(self.valid, self.returns_bps, 0.0)

    @cached_property
    def scored(self) -> Bools:
        """Stock-days with a valid decision."""
        return self.valid_steps > 0

    @cached_property
    def varies(self) -> bool:
        """Whether both actions occur anywhere."""
        return bool(0 < self.long_steps.sum() < self.valid_steps.sum())

    @cached_property
    def has_both(self) -> Bools:
        return (self.long_steps > 0) & (self.long_steps < self.valid_steps)

    @cached_property
    def switching(self) -> Bools:
        """The stock-days in the paper's timing alpha."""
        enough = self.valid_steps >= min(MIN_VALID_WITH_FAILURES, self.steps)
        if self.uneven:
            enough |= (self.valid | np.isnan(self.returns_bps)).all(axis=1)
        return self.has_both & enough

    @cached_property
    def previous(self) -> Floats:
        """The last valid action before each step, and NaN before the first."""
        return lagged(carry_forward(self.actions))

    @cached_property
    def position(self) -> Floats:
        """What is held going into each decision. The day starts flat."""
        return (self.previous == 1).astype(float)

    @cached_property
    @in_blocks
    def switches(self) -> Bools:
        """Where a valid action differs from the valid one before it."""
        return np.abs(self.actions - self.previous) == 1


class Positions(Decisions):
    """Decisions whose actions run from -1 to 1, where any change is a switch. Only the measures in `timing` apply."""

    @cached_property
    def varies(self) -> bool:
        return bool(np.fmax.reduce(self.actions, axis=None) > np.fmin.reduce(self.actions, axis=None))

    @cached_property
    def has_both(self) -> Bools:
        return np.fmax.reduce(self.actions, axis=1) > np.fmin.reduce(self.actions, axis=1)
