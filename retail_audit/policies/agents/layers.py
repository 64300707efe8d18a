"""FinMem's layered memory, in which items fade, and move between stores by importance."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from retail_audit.policies.agents.memory import Item


class Store(NamedTuple):
    recency_steps: float
    decay: float
    importances: tuple[float, ...]
    chances: tuple[float, ...]


STORES = {
    "short": Store(3, 0.92, (50, 70, 90), (0.5, 0.45, 0.05)),
    "mid": Store(90, 0.967, (40, 60, 80), (0.05, 0.8, 0.15)),
    "long": Store(365, 0.988, (40, 60, 80), (0.05, 0.15, 0.8)),
    "reflection": Store(365, 0.988, (40, 60, 80), (0.05, 0.15, 0.8)),
}
LEAST_RECENCY, LEAST_IMPORTANCE = 0.05, 5
MID_FROM, LONG_FROM = 60, 80
FEEDBACK = 5


@dataclass
class Trace:
    text: str
    store: str
    importance: float
    age: int = 0

    @property
    def recency(self) -> float:
        return math.exp(-self.age / STORES[self.store].recency_steps)


class Layers:
    def __init__(self) -> None:
        self.traces: dict[int, Trace] = {}
        self._added = 0

    def add(self, store: str, text: str, random: np.random.Generator) -> None:
        _, _, importances, chances = STORES[store]
        self._added += 1
        drawn = int(np.searchsorted(np.cumsum(chances[:-1]), random.random(), side="right"))
        self.traces[self._added] = Trace(text, store, importances[drawn])

    def items(self, store: str) -> list[Item]:
        return [
            Item(
                number,
                trace.text,
                trace.text,
                trace.recency + trace.importance / 100,
                {"recency": round(trace.recency, 3), "importance": round(trace.importance, 1)},
            )
            for number, trace in self.traces.items()
            if trace.store == store
        ]

    def reward(self, cited: set[int], sign: int) -> None:
        for number in cited:
            self.traces[number].importance += FEEDBACK * sign

    def step(self) -> None:
        """Each item ages and decays in its store, and then drops out, or moves by one store, or stays."""
        for number, trace in list(self.traces.items()):
            trace.age += 1
            trace.importance *= STORES[trace.store].decay
            if trace.recency < LEAST_RECENCY or trace.importance < LEAST_IMPORTANCE:
                del self.traces[number]
            else:
                trace.store = _next_store(trace)


def _next_store(trace: Trace) -> str:
    if trace.store == "short":
        return "mid" if trace.importance >= MID_FROM else "short"
    if trace.store == "mid":
        return "long" if trace.importance >= LONG_FROM else "mid" if trace.importance >= MID_FROM else "short"
    return "mid" if trace.store == "long" and trace.importance < LONG_FROM else trace.store
