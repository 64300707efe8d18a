"""Splits stock-days so that a model is always tested on later dates than it was trained on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from retail_audit.core.arrays import Bools, Ints


@dataclass(frozen=True)
class WalkForward:
    """Splits by date: the first `first_share` only train, and the rest are tested in up to `folds` blocks."""

    first_share: float = 1 / 3
    folds: int = 4

    def split(self, date_index: Ints, block_done: Callable[[], None] = lambda: None) -> Iterator[tuple[Bools, Bools]]:
        """For each block, the rows of all earlier dates and the rows of the block. `block_done` follows each."""
        dates = np.unique(date_index)
        tested = dates[max(1, int(len(dates) * self.first_share)) :]
        for block in np.array_split(tested, self.folds):
            if len(block):
                yield date_index < block[0], np.isin(date_index, block)
                block_done()
