"""Decisions that may be short or fractional."""

from functools import cached_property

import numpy as np

from retail_audit.core.arrays import Bools
from retail_audit.scorers.decisions import Decisions


class Positions(Decisions):
    """Actions run from -1 to 1, and any change of size is a switch. Only the measures in `timing` apply."""

    @cached_property
    def varies(self) -> bool:
        return bool(np.fmax.reduce(self.actions, axis=None) > np.fmin.reduce(self.actions, axis=None))

    @cached_property
    def has_both(self) -> Bools:
        return np.fmax.reduce(self.actions, axis=1) > np.fmin.reduce(self.actions, axis=1)
