"""FinHEAR's two rule baselines. Its paper gives no parameters, so they read the five days that its agents do."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.settings.fields import check_whole
from retail_audit.policies.daily.base import Stage, WindowStrategy, buy_or_sell
from retail_audit.signals.indicators import trailing


@dataclass(frozen=True)
class RecentMomentum(WindowStrategy):
    """Long after a rise over `window` days. Otherwise it is short, or flat where the run allows no shorts."""

    window: int = 5

    follows: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_whole(self, "window", 1)

    def history_needed(self) -> int:
        return self.window

    def orders(self, stage: Stage) -> Floats:
        begin = stage.first if stage.conventions.warm_up_inside else 0
        closes = trailing(stage.bars.closes[begin:], self.window + 1)[stage.first - begin :]
        lean = (closes[:, -1] - closes[:, 0]) * (1 if self.follows else -1)
        return buy_or_sell(lean > 0, ~np.isnan(lean), exit_to=-1.0 if stage.shorts else 0.0)


@dataclass(frozen=True)
class MeanReversion(RecentMomentum):
    """Long after a fall over `window` days."""

    follows = False
