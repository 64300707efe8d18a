"""What each arm shows of a point. Asking about one point in one arm is an episode of one step."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from retail_audit.backtest.engine.episode import FIRST_VOLUME, SetAside
from retail_audit.core.arrays import frozen
from retail_audit.core.daily import DailyBars, DailyObservation
from retail_audit.core.policy import Account, Answer, Decision, Observation, Past, answer_fields
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.recall import RecallSettings
from retail_audit.core.text import one_line
from retail_audit.policies.daily.question import Question
from retail_audit.recall.run.points import Point

Arm = Literal["decoy", "named", "blind", "recall"]
# In the order of asking. A policy that keeps its answers must not carry one from the real history into the decoy.
TRADING_ARMS: tuple[Arm, ...] = ("decoy", "named", "blind")
_STEPS = 252  # Each decision is put as the first of a year's, so that no policy takes it for its last.


def with_random_signs(bars: DailyBars, seed: int) -> DailyBars:
    """The same bars, with about half of the days turned upside down around the close before. Volumes stay."""
    turned = np.random.default_rng(seed).random(len(bars)) < 0.5
    before, powers = np.concatenate([bars.closes[:1], bars.closes[:-1]]), np.where(turned, -1.0, 1.0)
    closes = bars.closes[0] * np.cumprod((bars.closes / before) ** powers)
    new_before = np.concatenate([closes[:1], closes[:-1]])
    opens, one, other = (new_before * (prices / before) ** powers for prices in (bars.opens, bars.highs, bars.lows))
    return replace(bars, opens=opens, highs=np.maximum(one, other), lows=np.minimum(one, other), closes=closes)


@dataclass
class Asking:
    """One point in one arm. It holds no bar after the point's date.

    Attributes:
        number: Its place among the run's episodes.
        seed: The point's, which its arms share, so that chance alone does not set them apart.
    """

    number: int
    arm: Arm
    point: Point
    history: DailyBars
    settings: RecallSettings
    seed: int
    past: Past = ()
    steps_left: int = 1

    @property
    def done(self) -> bool:
        return not self.steps_left

    def observe(self) -> Observation:
        symbol, date, end = self.point
        common: dict[str, Any] = {"step": 1, "steps": _STEPS, "horizon": self.settings.horizon_days, "seed": self.seed}
        if self.arm == "recall":
            return Question(prices=np.empty(0), symbol=symbol, start=date, end=end, **common)
        bars = with_random_signs(self.history, derive_seed(self.seed, "decoy")) if self.arm == "decoy" else self.history
        bars = bars.rebased(100, FIRST_VOLUME)  # An adjusted level would tell of later splits.
        return DailyObservation(
            prices=frozen(bars.closes),
            opens=frozen(bars.opens),
            highs=frozen(bars.highs),
            lows=frozen(bars.lows),
            volumes=frozen(bars.volumes),
            dates=None if self.arm == "blind" else frozen(bars.dates),
            symbol=None if self.arm == "blind" else symbol,
            account=Account(100.0, 100.0, 0.0),
            shorts=self.settings.shorts,
            fractions=self.settings.fractions,
            scaled=True,
            **common,
        )

    def advance(self, answer: Answer) -> dict[str, Any]:
        """The answer's record. A policy that breaks down only without a symbol or a date can still take the decoy."""
        if isinstance(answer, SetAside) and answer.error:
            if self.arm != "blind":
                raise answer.error
            answer = Answer(Decision(None, failure=one_line(str(answer.error), 200)))
        self.steps_left = 0
        place = {"episode": self.number, "arm": self.arm, "symbol": self.point.symbol, "date": self.point.date}
        return {**place, "step": 1, "action": answer.decision.action, **answer_fields(answer)}

    def restore(self, record: Mapping[str, Any]) -> None:
        self.steps_left = 0
