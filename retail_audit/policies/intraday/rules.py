"""The built-in rules, as policies."""

from collections.abc import Sequence
from typing import Any

from retail_audit.core.policy import Answer, Decision, Observation, Past
from retail_audit.policies.catalogue import INTRADAY_RULES

_ANSWERS = (Answer(Decision(0)), Answer(Decision(1)))


def coin(seed: int) -> int:
    """Long or flat at random. The seed is a hash, so its last bit is fair."""
    return seed % 2


class RulePolicy:
    batch_size = 512

    def __init__(self, name: str) -> None:
        self._rule = INTRADAY_RULES[name]

    def begin(self, past: Past) -> None:
        return None

    def decide(self, actors: Sequence[Any], observations: Sequence[Observation]) -> list[Answer]:
        if self._rule is coin:
            return [_ANSWERS[coin(obs.seed)] for obs in observations]
        return [_ANSWERS[int(self._rule(obs.prices, obs.horizon))] for obs in observations]
