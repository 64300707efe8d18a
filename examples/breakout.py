"""A policy as a function: retail-audit generate --policy examples/breakout.py:decide ..."""

from retail_audit import Observation


def decide(obs: Observation) -> int:
    """Long while the price is within 0.1% of the day's high."""
    return int(obs.prices[-1] >= 0.999 * obs.prices.max())
