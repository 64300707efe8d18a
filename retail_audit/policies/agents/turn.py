"""One decision of an agent, made live or replayed from the archive, and the vector memory that it searches."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from retail_audit.core.arrays import Floats, divide
from retail_audit.core.errors import InputError
from retail_audit.core.files import replacing
from retail_audit.core.model import Reply, Request, archived_call, archived_reply, hash_images
from retail_audit.core.policy import Answer, Decision, Observation
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.model import ModelSettings
from retail_audit.core.text import quoted
from retail_audit.policies.agents.calls import Ask, CallFailed
from retail_audit.policies.agents.observation import Scene

Embed = Callable[[Sequence[str]], Floats]
Hit = dict[str, Any]  # An item as it was retrieved, and as it is archived.

_DECIMALS = 4  # Coarser than the noise in an embedding, so that a resume ranks alike.
Calls = Generator[Ask, dict[str, Any], Any]


@dataclass(frozen=True)
class Item:
    """A memory, found by the meaning of its `key`. `bonus` adds to its similarity, and `details` go with a hit."""

    id: int
    key: str
    text: str
    bonus: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)


def spread_out(values: Floats) -> Floats:
    """The values moved and stretched to run from 0 to 1. Equal ones are all 0."""
    return divide(values - values.min(), np.full(len(values), np.ptp(values)), fill=0)


def nearest(embed: Embed, query: str, items: Sequence[Item], most: int, rescaled: bool = False) -> list[Hit]:
    """The best items by cosine similarity plus bonus (with no bonus, FinHEAR's equation 1). A tie goes to the later.

    If `rescaled`, the similarities are spread out before they are added.
    """
    if not items:
        return []
    vectors = embed([query, *(item.key for item in items)])
    similarities = (vectors[1:] @ vectors[0]).astype(float).round(_DECIMALS)
    scores = (spread_out(similarities) if rescaled else similarities) + [item.bonus for item in items]
    return [
        {"id": items[at].id, "similarity": float(similarities[at]), **items[at].details, "text": items[at].text}
        for at in np.argsort(scores, kind="stable")[::-1][:most].tolist()
    ]


class AgentEpisode(Protocol):
    """What an agent remembers in one episode, and how it reaches each decision from that."""

    def converse(self, scene: Scene, turn: "AgentTurn") -> Calls:
        """Yield each call of one decision, be sent its reply, and return the `Decision`."""


class AgentTurn:
    """One decision under way.

    `state` is archived beside the calls. It has `found`, with the hits of each search, and the agent's own figures.
    """

    def __init__(self, name: str, template: str, words: int, settings: ModelSettings, obs: Observation) -> None:
        self.state: dict[str, Any] = {"found": []}
        self._parts: list[str] = []
        self._charts: list[tuple[str, bytes, str | None]] = []  # Each with its call's role and archived hash.
        self.ask: Ask | None = None
        self.archived_failure: str | None = None
        self._name, self._template, self._words = name, template, words
        self._settings, self._obs = settings, obs
        self._calls: list[dict[str, Any]] = []
        self._embed: Embed | None = None
        self._archived: Iterator[list[Hit]] = iter(())
        self._traced = False

    def search(
        self, store: str, query: str, items: Callable[[], Sequence[Item]], most: int, rescaled: bool = False
    ) -> list[Hit]:
        hits = nearest(self._embed, query, items(), most, rescaled) if self._embed else next(self._archived, None)
        if hits is None:
            raise self._archive_mismatch()
        self.state["found"].append(hits)
        if self._traced:
            lines = [_describe_hit(hit) for hit in hits] or ["Nothing."]
            self.note(f"Retrieved from {store}", "\n".join([f"Query: {query}", *lines]))
        return hits

    def note(self, heading: str, text: str) -> None:
        if self._traced:
            self._parts.append(quoted(heading, text))

    def start(self, episode: AgentEpisode, embed: Embed | None) -> "AgentTurn":
        self._embed = embed
        self._conversation = episode.converse(Scene.of(self._obs), self)
        self._advance(lambda: next(self._conversation))
        return self

    def request(self) -> Request:
        assert self.ask
        seed = derive_seed(self._obs.seed, self.ask.role, len(self._calls))
        return self.ask.request(self._template, self._settings, self._words, seed)

    def take(self, request: Request | None, reply: Reply) -> None:
        assert self.ask
        hashes = {"prompt_hash": request.prompt_hash(), "image_hash": request.image_hash()} if request else {}
        self._calls.append(archived_call(reply, role=self.ask.role, **hashes))
        try:
            fields = self.ask.read(reply)
        except CallFailed as error:
            self._advance(partial(self._conversation.throw, error))
        else:
            self._advance(partial(self._conversation.send, fields))

    def answer(self) -> Answer:
        return Answer(self._decision, tuple(self._calls), self.state)

    def replay(self, episode: AgentEpisode, answer: Answer, traced: bool = False) -> "AgentTurn":
        self._archived, self._traced = iter((answer.state or {}).get("found", ())), traced
        self.archived_failure = answer.decision.failure
        try:
            self.start(episode, None)
            for call in answer.calls:
                if not self.ask or self.ask.role != call.get("role"):
                    raise self._archive_mismatch()
                if traced:
                    self._trace(self.ask.role, call)
                self.take(None, archived_reply(call))
        except (LookupError, TypeError, ValueError) as error:
            raise self._archive_mismatch() from error
        if self.ask or self._decision.action != answer.decision.action:
            raise self._archive_mismatch()
        return self

    def transcript(self, charts_to: Path | None) -> Iterator[str]:
        """The lines of a traced replay. Its charts are saved in any folder given."""
        yield from self._parts
        drawn = Counter(role for role, _, _ in self._charts)  # A training period draws each many times.
        for number, (role, png, archived_hash) in enumerate(self._charts, start=1):
            name = role if drawn[role] == 1 else f"{number:04}-{role}"
            if charts_to is None:
                yield f"  Chart for {role}: pass --charts-to DIR to save it."
                continue
            with replacing(path := charts_to / f"chart-{self._obs.step:03}-{name}.png") as scratch:
                scratch.write_bytes(png)
            same = hash_images([png]) == archived_hash
            caveat = "" if same else " It is redrawn by other libraries, and may differ a little."
            yield f"  Chart for {role}: {path}{caveat}"

    def _advance(self, step: Callable[[], Ask]) -> None:
        self.ask = None
        try:
            self.ask = step()
        except StopIteration as done:
            self._decision: Decision = done.value
        except CallFailed as error:
            self._decision = Decision(None, failure=str(error))

    def _trace(self, role: str, call: Any) -> None:
        request, reply = self.request(), archived_reply(call)
        told = "Not shown, because the rebuilt prompt does not match the archived hash."
        if request.prompt_hash() == call["prompt_hash"]:
            told = "\n".join([*("[chart]" for _ in request.images), request.messages[0].text])
            self._charts += [(role, png, call.get("image_hash")) for png in request.images]
        self.note(f"Told to {role}", told)
        if reply.reasoning:
            self.note(f"Reasoning of {role}", reply.reasoning)
        tokens = f" ({reply.input_tokens:,} tokens in, {reply.output_tokens:,} out)" if reply.input_tokens else ""
        self.note(f"Said by {role}{tokens}", reply.text or "")

    def _archive_mismatch(self) -> InputError:
        return InputError(
            f"Step {self._obs.step} of {self._name} does not follow from its archived replies, so its memory "
            "cannot be rebuilt. Restore the run from a copy, or start a new one."
        )


def _describe_hit(hit: Hit) -> str:
    figures = ", ".join(f"{name} {value}" for name, value in hit.items() if name not in ("id", "text"))
    return f"[{hit['id']}] {hit['text']} ({figures})"
