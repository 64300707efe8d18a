"""One stock's history as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from retail_audit.core.arrays import Array, Floats


class GymMarket(gymnasium.Env[Array, Array]):
    """Walks the history once an episode. As in the engine, an action is taken on a close and fills at the next open.

    The state is a row of `features` and the position. An action runs from -1, which is flat, to 1, which is all in.
    The reward is the percentage gained from the fill to the following open, less `cost` for each unit traded.
    """

    def __init__(self, features: Floats, opens: Floats, cost: float, fractions: bool) -> None:
        self._features = features
        self._gains = opens[2:] / opens[1:-1] - 1
        self._cost = cost
        self._fractions = fractions
        self._day, self._position = 0, 0.0
        bound = float(np.abs(features).max()) + 1
        self.observation_space = gymnasium.spaces.Box(-bound, bound, (features.shape[1] + 1,), np.float32)
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._day, self._position = 0, 0.0
        return state_of(self._features[0], 0.0), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        target = target_of(action, self._fractions)
        reward = 100 * (target * self._gains[self._day] - self._cost * abs(target - self._position))
        self._day, self._position = self._day + 1, target
        return state_of(self._features[self._day], target), float(reward), False, self._day == len(self._gains), {}


def state_of(features: Floats, position: float) -> Array:
    return np.append(features, position).astype(np.float32)


def target_of(action: Array, fractions: bool) -> float:
    """The position for an action. Fractions go in tenths, so that a slight change pays no fee."""
    return round((float(action[0]) + 1) / 2, 1) if fractions else float(action[0] > 0)
