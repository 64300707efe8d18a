"""One decision of an agent, made live or played again from the archive."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Protocol

from retail_audit.core.errors import InputError
from retail_audit.core.model import Reply, Request
from retail_audit.core.policy import Answer, Decision, Observation
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.model import ModelSettings
from retail_audit.policies.agents.calls import Ask, CallFailed
from retail_audit.policies.agents.memory import Embed, Hit, Item, nearest
from retail_audit.policies.agents.observation import Scene
from retail_audit.policies.intraday.llm import archived_reply

if TYPE_CHECKING:
    from retail_audit.policies.agents.base import Agent

Calls = Generator[Ask, dict[str, Any], Any]


class Mind(Protocol):
    """One episode's memory."""

    def converse(self, scene: Scene, turn: "AgentTurn") -> Calls:
        """Returns the `Decision`."""


class AgentTurn:
    """One decision under way.

    Attributes:
        state: What is archived beside the calls: `found`, with the hits of each search, and the agent's own figures.
        parts: Headings and texts for `show`.
        charts: For `show`, each call's role, its chart, and the archived hash of that.
    """

    def __init__(self, agent: "Agent", settings: ModelSettings, obs: Observation) -> None:
        self.state: dict[str, Any] = {"found": []}
        self.parts: list[tuple[str, str]] = []
        self.charts: list[tuple[str, bytes, str | None]] = []
        self.ask: Ask | None = None
        self._agent, self._settings, self._obs = agent, settings, obs
        self._calls: list[dict[str, Any]] = []
        self._embed: Embed | None = None
        self._archived: Iterator[list[Hit]] = iter(())
        self._traced = False

    def search(self, store: str, query: str, items: Callable[[], Sequence[Item]], most: int) -> list[Hit]:
        hits = nearest(self._embed, query, items(), most) if self._embed else next(self._archived, None)
        if hits is None:
            raise self._unlike_archive()
        self.state["found"].append(hits)
        if self._traced:
            lines = [_spelled(hit) for hit in hits] or ["Nothing."]
            self.note(f"Retrieved from {store}", "\n".join([f"Query: {query}", *lines]))
        return hits

    def note(self, heading: str, text: str) -> None:
        if self._traced:
            self.parts.append((heading, text))

    def start(self, mind: Mind, embed: Embed | None) -> "AgentTurn":
        self._embed = embed
        self._conversation = mind.converse(Scene.of(self._obs), self)
        self._go_on(lambda: next(self._conversation))
        return self

    def request(self) -> Request:
        assert self.ask
        seed = derive_seed(self._obs.seed, self.ask.role, len(self._calls))
        return self.ask.request(self._agent.template, self._settings, self._agent.words, seed)

    def take(self, request: Request | None, reply: Reply) -> None:
        assert self.ask
        hashes = {"prompt_hash": request.prompt_hash(), "image_hash": request.image_hash()} if request else {}
        call = {"role": self.ask.role, **hashes, **asdict(reply)}
        self._calls.append({name: value for name, value in call.items() if value is not None or name == "text"})
        try:
            fields = self.ask.read(reply)
        except CallFailed as error:
            failure = error
            return self._go_on(lambda: self._conversation.throw(failure))
        self._go_on(lambda: self._conversation.send(fields))

    def answer(self) -> Answer:
        return Answer(self._decision, tuple(self._calls), self.state)

    def replay(self, mind: Mind, answer: Answer, traced: bool = False) -> "AgentTurn":
        self._archived, self._traced = iter((answer.state or {}).get("found", ())), traced
        try:
            self.start(mind, None)
            for call in answer.calls:
                if not self.ask or self.ask.role != call.get("role"):
                    raise self._unlike_archive()
                if traced:
                    self._trace(self.ask.role, call)
                self.take(None, archived_reply(call))
        except (LookupError, TypeError, ValueError) as error:
            raise self._unlike_archive() from error
        if self.ask or self._decision.action != answer.decision.action:
            raise self._unlike_archive()
        return self

    def _go_on(self, step: Callable[[], Ask]) -> None:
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
            told = "[chart]\n" * len(request.images) + request.messages[0].text
            self.charts += [(role, png, call.get("image_hash")) for png in request.images]
        self.note(f"Told to {role}", told)
        if reply.reasoning:
            self.note(f"Reasoning of {role}", reply.reasoning)
        tokens = f" ({reply.input_tokens:,} tokens in, {reply.output_tokens:,} out)" * bool(reply.input_tokens)
        self.note(f"Said by {role}{tokens}", reply.text or "")

    def _unlike_archive(self) -> InputError:
        return InputError(
            f"Step {self._obs.step} of {self._agent.name} does not follow from its archived replies, so its memory "
            "cannot be rebuilt. Restore the run from a copy, or start a new one."
        )


def _spelled(hit: Hit) -> str:
    figures = ", ".join(f"{name} {value}" for name, value in hit.items() if name not in ("id", "text"))
    return f"[{hit['id']}] {hit['text']} ({figures})"
