"""One symbol's daily bars."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from retail_audit.core.arrays import Array, Floats


@dataclass(frozen=True, eq=False)
class DailyBars:
    """In order of date, with none repeated. Prices are adjusted, finite and positive. An unknown volume is NaN."""

    dates: Array  # datetime64[D]
    opens: Floats
    highs: Floats
    lows: Floats
    closes: Floats
    volumes: Floats

    def __len__(self) -> int:
        return len(self.dates)

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def __add__(self, later: Self) -> Self:
        return type(self)(*(np.concatenate([vars(self)[name], values]) for name, values in vars(later).items()))

    def between(self, first: np.datetime64, last: np.datetime64) -> Self:
        """Both ends are included."""
        return self[self.dates.searchsorted(first) : self.dates.searchsorted(last, side="right")]
