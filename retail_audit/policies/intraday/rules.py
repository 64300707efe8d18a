"""The built-in rules, as policies."""

from collections.abc import Sequence
from typing import Any

from retail_audit.core.policy import Answer, Decision, Observation, Past
from retail_audit.signals.rules import RULES

NAMES = (*RULES, "random")
_ANSWERS = (Answer(Decision(0)), Answer(Decision(1)))


def coin(seed: int) -> int:
    """The seed is a hash, so its last bit is fair."""
    return seed % 2


class RulePolicy:
    batch_size = 512

    def __init__(self, name: str) -> None:
        self._name = name

    def begin(self, past: Past) -> None:
        return None

    def decide(self, actors: Sequence[Any], observations: Sequence[Observation]) -> list[Answer]:
        if self._name == "random":
            return [_ANSWERS[coin(obs.seed)] for obs in observations]
        rule = RULES[self._name]
        return [_ANSWERS[int(rule(obs.prices, obs.horizon))] for obs in observations]
