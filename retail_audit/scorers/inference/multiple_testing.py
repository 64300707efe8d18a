"""Correction for making many comparisons."""

from collections.abc import Sequence

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.errors import missing_extra

DRAWS = 1000
_BLOCK = 3  # The mean run of periods that the bootstrap keeps together.


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down adjusted p-values. A missing one is no test, and does not count."""
    tests = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    floor = 0.0
    for rank, (p, index) in enumerate(tests):
        adjusted[index] = floor = max(floor, min(1.0, (len(tests) - rank) * p))
    return adjusted


def superior_strategies(gains: Floats, seed: int) -> tuple[float, list[int]]:
    """Hansen's consistent SPA p-value, and the columns that Romano and Wolf's StepM finds better at 5%.

    `gains` is each strategy's return less the benchmark's, as (periods, strategies). No column may be constant.
    """
    try:
        from arch.bootstrap import StepM
    except ImportError:
        raise missing_extra("The correction for trying many strategies", "backtest") from None
    steps = StepM(np.zeros(len(gains)), -gains, block_size=_BLOCK, reps=DRAWS, seed=np.random.default_rng(seed))
    steps.spa.compute()
    p_value = float(steps.spa.pvalues["consistent"])
    steps.compute()
    return p_value, [int(column) for column in steps.superior_models]
