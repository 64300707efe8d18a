"""Actions and the returns that followed them, laid out as (stock-days, steps)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retail_audit.core.arrays import Array, Bools, Floats, Ints, carry_forward, lagged

MIN_VALID_WITH_FAILURES = 5


@dataclass(frozen=True, eq=False)
class Decisions:
    """Stock-days sorted by date. There is a column for every scheduled step.

    Attributes:
        dates: Each stock-day's date.
        symbols: Each stock-day's symbol.
        actions: 1 or 0, and NaN where a decision failed or was never logged.
        returns_bps: The return after each decision, and NaN where it is unknown.
        uneven: Whether episodes differ in length, as weeks do, so that a step with no return is no failure.
    """

    dates: Array
    symbols: Array
    actions: Floats
    returns_bps: Floats
    uneven: bool = False

    def __len__(self) -> int:
        return len(self.actions)

    def take(self, rows: Array) -> "Decisions":
        return Decisions(self.dates[rows], self.symbols[rows], self.actions[rows], self.returns_bps[rows], self.uneven)

    @property
    def steps(self) -> int:
        return self.actions.shape[1]

    @cached_property
    def date_index(self) -> Ints:
        return np.unique(self.dates, return_inverse=True)[1]

    @cached_property
    def date_starts(self) -> Ints:
        """The first row of each date."""
        return np.flatnonzero(np.diff(self.date_index, prepend=-1))

    def by_date(self, values: Array) -> Floats:
        """Sums of stock-days' values over each date."""
        return np.add.reduceat(values, self.date_starts, axis=0, dtype=float)

    @cached_property
    def valid(self) -> Bools:
        return ~np.isnan(self.actions)

    @cached_property
    def earned_bps(self) -> Floats:
        """Returns after valid decisions, and zero elsewhere."""
        return np.where(self.valid, self.returns_bps, 0.0)

    @cached_property
    def scored(self) -> Bools:
        """Stock-days with a valid decision."""
        return np.asarray(self.valid.any(axis=1))

    @cached_property
    def varies(self) -> bool:
        """Whether both actions occur anywhere."""
        return bool((self.actions == 1).any() and (self.actions == 0).any())

    @cached_property
    def has_both(self) -> Bools:
        return np.asarray((self.actions == 1).any(axis=1) & (self.actions == 0).any(axis=1))

    @cached_property
    def switching(self) -> Bools:
        """The stock-days in the paper's timing alpha."""
        enough = self.valid.sum(axis=1) >= min(MIN_VALID_WITH_FAILURES, self.steps)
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
        return np.nan_to_num(self.previous)

    @cached_property
    def switches(self) -> Bools:
        """Where a valid action differs from the valid one before it."""
        return np.abs(self.actions - self.previous) == 1
