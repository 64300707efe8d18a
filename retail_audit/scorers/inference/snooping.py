"""Whether the best of many strategies beats a benchmark by more than the best of as many lucky ones would."""

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.errors import missing_extra

DRAWS = 1000
_BLOCK = 3  # The mean run of periods that the bootstrap keeps together.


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
