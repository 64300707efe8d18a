"""One stock's history as a Gymnasium environment, for trading it or for forecasting its direction."""

from typing import Any

import gymnasium
import numpy as np

from retail_audit.core.arrays import Array, Floats
from retail_audit.policies.daily.base import targets_of


class GymMarket(gymnasium.Env[Array, Any]):
    """Walks the history once an episode. As in the engine, an action is taken on a close and fills at the next open.

    The state is a row of `features` and the position. An action runs from -1, which is flat or with `shorts` all
    short, to 1, which is all in. The reward is the percentage gained from the fill to the following open, less `cost`
    for each unit traded.
    """

    def __init__(self, features: Floats, opens: Floats, cost: float, fractions: bool, shorts: bool = False) -> None:
        self._features = features
        self._gains = opens[2:] / opens[1:-1] - 1
        self._cost = cost
        self._fractions, self._shorts = fractions, shorts
        self._day, self._position = 0, 0.0
        bound = float(np.abs(features).max()) + 1
        self.observation_space = gymnasium.spaces.Box(-bound, bound, (features.shape[1] + 1,), np.float32)
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._day, self._position = 0, 0.0
        return state_of(self._features[0], 0.0), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        target = self.target_of(action, self._position)
        reward = 100 * (target * self._gains[self._day] - self._cost * abs(target - self._position))
        self._day, self._position = self._day + 1, target
        return state_of(self._features[self._day], target), float(reward), False, self._day == len(self._gains), {}

    def target_of(self, action: Any, position: float) -> float:
        """The position after an action. Fractions go in tenths, so that a slight change pays no fee."""
        lean = float(action[0])
        if self._fractions:
            return round(lean if self._shorts else (lean + 1) / 2, 1) + 0.0
        return 1.0 if lean > 0 else -1.0 if self._shorts else 0.0


class FourActionMarket(GymMarket):
    """The same market, in which an action is long, short, hold or close."""

    def __init__(self, features: Floats, opens: Floats, cost: float, fractions: bool, shorts: bool = False) -> None:
        super().__init__(features, opens, cost, fractions, shorts)
        self._targets = targets_of(shorts)
        self.action_space = gymnasium.spaces.Discrete(len(self._targets))

    def target_of(self, action: Any, position: float) -> float:
        target = float(self._targets[action])
        return position if np.isnan(target) else target


class DirectionGame(GymMarket):
    """The action is 1 if the next close will be higher, and otherwise 0. It earns 1 if it is right, and -1 if not."""

    def __init__(self, features: Floats, closes: Floats) -> None:
        super().__init__(features, closes, 0.0, False)
        self._rose = np.diff(closes) > 0
        self.action_space = gymnasium.spaces.Discrete(2)

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward = 1.0 if action == self._rose[self._day] else -1.0
        self._day += 1
        return state_of(self._features[self._day], 0.0), reward, False, self._day == len(self._rose), {}


def state_of(features: Floats, position: float) -> Array:
    return np.append(features, position).astype(np.float32)
