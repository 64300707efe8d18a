"""The generative agent of Park and others (2023), as a trader: a stream of memories, and reflections on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from retail_audit.core.settings.fields import setting
from retail_audit.policies.agents.base import TRAINING_DAYS, Agent
from retail_audit.policies.agents.calls import TEXT, Ask, sized_decision, sized_fields, some_of, whole_number, wording
from retail_audit.policies.agents.observation import Scene, excerpts
from retail_audit.policies.agents.training import rehearse
from retail_audit.policies.agents.turn import AgentEpisode, AgentTurn, Calls, Hit, Item, spread_out

QUESTIONS = ("first", "second", "third")
_IMPORTANCE = whole_number(1, 10)
_LATEST = 30  # The memories from which the questions for a reflection are drawn.


@dataclass(frozen=True, kw_only=True)
class GenerativeAgent(Agent):
    """The generative agent and its arguments."""

    training: int = setting(TRAINING_DAYS, help="The last days of the history, which it observes and reflects on.")
    window: int = setting(5, min=1, help="The moves that it is shown when it decides.")
    documents: int = setting(10, help="The most documents that it observes in a day.")
    top: int = setting(8, min=1, help="The memories that each search takes.")
    decay: float = setting(0.9, max=1, help="The recency that a memory keeps for each day on which it is not recalled.")
    reflect_at: int = setting(150, min=1, help="It reflects when its new observations' importance adds up to this.")

    name, template, first_format = "generative-agent", "generative-1.jinja", 3

    def history_needed(self) -> int:
        return max(self.training + 1, self.window)

    def most_calls(self) -> int:
        return 3 + len(QUESTIONS)

    def opening_calls(self, history: int) -> int:
        return self.training * (self.most_calls() - 1)

    def new_episode(self) -> AgentEpisode:
        return _GenerativeEpisode(self)


@dataclass
class _Memory:
    """An observation or an insight, with the steps at which it was `made` and last `recalled`."""

    text: str
    importance: int
    made: int
    recalled: int


class _GenerativeEpisode:
    def __init__(self, agent: GenerativeAgent) -> None:
        self._agent = agent
        self._stream: list[_Memory] = []  # A memory's number is its place, from 1.
        self._unreflected = 0
        self._begun = False

    def converse(self, scene: Scene, turn: AgentTurn) -> Calls:
        if not self._begun:
            self._begun = True
            (yield from rehearse(scene, turn, self._observe, self._agent.training, warm_up=1)).finish()
        yield from self._observe(scene, turn)
        facts = {"scene": scene, "moves": scene.moves(self._agent.window)}
        query = " ".join([wording(self._agent.template, "query", **facts), *self._made_at(scene.step)])
        memories = self._recall(query, scene, turn)
        return sized_decision((yield Ask("decision", sized_fields(scene), {**facts, "memories": memories})))

    def _made_at(self, step: int) -> list[str]:
        return [memory.text for memory in self._stream if memory.made == step]

    def _observe(self, scene: Scene, turn: AgentTurn) -> Calls:
        """Add the day's move and documents to the stream, at the importance that the model gives each."""
        documents = excerpts(scene.published(scene.step, scene.step), self._agent.documents)
        seen = [wording(self._agent.template, "move", scene=scene), *documents]
        numbers = [str(number) for number in range(1, len(seen) + 1)]
        rated = yield Ask("importance", dict.fromkeys(numbers, _IMPORTANCE), {"scene": scene, "seen": seen})
        for number, text in zip(numbers, seen, strict=True):
            self._stream.append(_Memory(text, rated[number], scene.step, scene.step))
        self._unreflected += sum(rated.values())
        if self._unreflected >= self._agent.reflect_at:
            turn.note("Reflection", f"The importance of its new observations has reached {self._unreflected}.")
            self._unreflected = 0
            yield from self._reflect(scene, turn)

    def _reflect(self, scene: Scene, turn: AgentTurn) -> Calls:
        latest = [memory.text for memory in self._stream[-_LATEST:]]
        questions = yield Ask("questions", dict.fromkeys(QUESTIONS, TEXT), {"scene": scene, "latest": latest})
        for question in questions.values():
            memories = self._recall(question, scene, turn)
            cited = some_of(sorted(hit["id"] for hit in memories))
            facts = {"scene": scene, "question": question, "memories": memories}
            said = yield Ask("insight", {"insight": TEXT, "evidence": cited, "importance": _IMPORTANCE}, facts)
            self._stream.append(_Memory(said["insight"], said["importance"], scene.step, scene.step))

    def _recall(self, query: str, scene: Scene, turn: AgentTurn) -> list[Hit]:
        """The best memories by recency, importance and similarity, each spread over 0 to 1. They come oldest first."""

        def items() -> list[Item]:
            recency = self._agent.decay ** np.array([scene.step - memory.recalled for memory in self._stream], float)
            bonuses = spread_out(recency) + spread_out(np.array([one.importance for one in self._stream], float))
            return [
                Item(at + 1, one.text, one.text, float(bonuses[at]), _details(one, float(recency[at]), scene.step))
                for at, one in enumerate(self._stream)
            ]

        hits = turn.search("its memory stream", query, items, self._agent.top, rescaled=True)
        for hit in hits:
            self._stream[hit["id"] - 1].recalled = scene.step
        return sorted(hits, key=lambda hit: hit["id"])


def _details(memory: _Memory, recency: float, step: int) -> dict[str, Any]:
    return {"recency": round(recency, 3), "importance": memory.importance, "age": step - memory.made}
