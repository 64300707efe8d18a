"""FinMem, as FINSABER runs it: one call a day over a layered memory, after a training period."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from retail_audit.core.daily import Document, ForecastDecision
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.core.settings.fields import setting
from retail_audit.policies.agents.base import TRAINING_DAYS, Agent
from retail_audit.policies.agents.calls import TEXT, Ask, one_of, some_of, wording
from retail_audit.policies.agents.observation import Scene, labelled, passages
from retail_audit.policies.agents.training import Training
from retail_audit.policies.agents.turn import AgentEpisode, AgentTurn, Calls, Item

MOMENTUM_BARS, PROFIT_BARS = 3, 7
_FILINGS = {"10Q": "mid", "10K": "long"}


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


class LayeredMemory:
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


@dataclass(frozen=True, kw_only=True)
class FinMem(Agent):
    """The FinMem agent and its arguments."""

    training: int = setting(
        TRAINING_DAYS, help="The last days of the history, on which it is told the next move and explains it."
    )
    top: int = setting(3, min=1, help="The memories that it takes from each store.")
    persona: str | None = setting(None, help="Who the model is told that it is. It is also the query for memories.")
    forecast: bool = setting(False, help="Also ask for the direction of the next move.")

    name, template = "finmem", "finmem-1.jinja"
    later_arguments = frozenset({"forecast"})

    def backtest_defaults(self, settings: BacktestSettings) -> Mapping[str, Any]:
        """In a run with shorts it is FinHEAR's baseline, and otherwise FINSABER's."""
        return {"forecast": settings.shorts}

    def history_needed(self) -> int:
        return max(self.training, MOMENTUM_BARS)

    def most_calls(self) -> int:
        return 1

    def opening_calls(self, history: int) -> int:
        return self.training

    def new_episode(self) -> AgentEpisode:
        return _FinMemEpisode(self)


class _FinMemEpisode:
    def __init__(self, agent: FinMem) -> None:
        self._agent = agent
        self._layers = LayeredMemory()
        self._profits: deque[float] = deque(maxlen=PROFIT_BARS)
        self._begun = False

    def converse(self, scene: Scene, turn: AgentTurn) -> Calls:
        random, training = np.random.default_rng(derive_seed(scene.seed, "importance")), Training(turn)
        if self._begun:
            self._profits.append(scene.position * scene.moves(1)[0])
        elif scene.daily:
            yield from self._train(scene, turn, training, random)
        self._begun = True
        self._take_in(scene.published(scene.step, scene.step), random)
        training.finish()
        facts = self._recall(scene, turn)
        facts.update(momentum=scene.change(MOMENTUM_BARS), bars=MOMENTUM_BARS)
        numbers = sorted(hit["id"] for hits in facts["memories"].values() for hit in hits)
        fields = {"reason": TEXT, "action": one_of("buy", "sell", "hold")}
        ask = Ask("decision", fields | ({"cited": some_of(numbers)} if numbers else {}), facts)
        said = yield ask.with_forecast() if self._agent.forecast else ask
        self._layers.add("reflection", said["reason"], random)
        cited, sign = set(said.get("cited", ())), int(np.sign(sum(self._profits)))
        self._layers.reward(cited, sign)
        turn.note(
            "Feedback",
            f"Its last {PROFIT_BARS} positions made {sum(self._profits):+.2%}, so the importance of the cited "
            f"memories ({', '.join(map(str, sorted(cited))) or 'none'}) moves by {FEEDBACK * sign:+d}.",
        )
        turn.state["action"] = said["action"]
        return ForecastDecision(scene.order(said["action"]), said["reason"], direction=said.get("direction"))

    def _train(self, scene: Scene, turn: AgentTurn, training: Training, random: np.random.Generator) -> Calls:
        """Replay the history, whose every next move is in the observation."""
        by_step = defaultdict(list)
        for document in scene.documents:
            by_step[document.step].append(document)
        for ago in range(len(scene.closes) - 1, 0, -1):
            self._take_in(by_step[scene.step - ago], random)
            if ago <= self._agent.training:
                move = float(scene.closes[-ago] / scene.closes[-ago - 1] - 1)
                yield from training.attempt(self._explain(scene.back(ago), move, turn, random))

    def _explain(self, scene: Scene, move: float, turn: AgentTurn, random: np.random.Generator) -> Calls:
        said = yield Ask("training", {"reason": TEXT}, self._recall(scene, turn) | {"move": move})
        self._layers.add("reflection", said["reason"], random)

    def _take_in(self, documents: Iterable[Document], random: np.random.Generator) -> None:
        """A step passes, and its documents come in. A long one becomes a memory for each passage."""
        self._layers.step()
        for document in documents:
            store = _FILINGS.get(document.kind.upper().replace("-", "")[:3], "short")
            for passage in passages(document.text):
                self._layers.add(store, labelled(document, passage), random)

    def _recall(self, scene: Scene, turn: AgentTurn) -> dict[str, Any]:
        agent = self._agent
        persona = agent.persona or wording(agent.template, "persona", scene=scene)
        memories = {
            store: turn.search(f"the {store} store", persona, partial(self._layers.items, store), agent.top)
            for store in STORES
        }
        return {"scene": scene, "persona": persona, "memories": memories}
