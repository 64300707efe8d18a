"""FinHEAR's risk-aware sizing: equations 2 to 4 of its paper."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv


class ScaledBeta(NamedTuple):
    alpha: float
    beta: float
    low: float
    high: float

    def draw(self, seed: int) -> float:
        """Equation 2. It inverts one uniform draw, since NumPy may change how it samples a Beta."""
        uniform = np.random.default_rng(seed).random()
        return round(self.low + (self.high - self.low) * float(betaincinv(self.alpha, self.beta, uniform)), 6)


LOW_RISK, HIGH_RISK = ScaledBeta(5, 2, 0.75, 0.9), ScaledBeta(2, 5, 0.1, 0.4)


def hit_rate(hits: int, misses: int) -> float:
    """Smoothed by one hit and one miss, so that an untried entry stands at a half."""
    return (hits + 1) / (hits + misses + 2)


def position_score(rho: float, reliability: float, similarity: float, floors: tuple[float, float]) -> float:
    """Equation 3."""
    return rho * max(reliability, floors[0]) * math.sqrt(max(similarity, floors[1]))


def choose_action(score: float, direction: str, hold_below: float, close_above: float) -> str:
    """Equation 4, as printed: the highest scores close the position."""
    if score > close_above:
        return "close"
    if score < hold_below:
        return "hold"
    return "long" if direction == "up" else "short"
