"""What the published agents have in common.

An agent is a generator that yields calls and is sent their replies. Its memory is never stored: it follows from
the archived replies and retrievals, so a resume or `show` plays them again, and needs neither model nor embedder.
"""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Protocol

from retail_audit.core.checks import check_whole
from retail_audit.core.errors import InputError
from retail_audit.core.model import Model, Reply, Request
from retail_audit.core.policy import Answer, Decision, Observation, Past, Policy
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings import ModelSettings
from retail_audit.models.embedding import DEFAULT_EMBEDDER, Embedder, load_encoder, split_embedder
from retail_audit.policies.agents.calls import Ask, CallFailed
from retail_audit.policies.agents.memory import Embed, Hit, Item, nearest
from retail_audit.policies.agents.scene import Scene
from retail_audit.policies.daily.strategy import ModelStrategy
from retail_audit.policies.llm import archived_reply

Calls = Generator[Ask, dict[str, Any], Any]
_UNUSED_SETTINGS = ("price_list", "chart_minutes", "summary", "consistency", "template", "latent")


class Mind(Protocol):
    """One episode's memory."""

    def converse(self, scene: Scene, turn: "Turn") -> Calls:
        """Returns the `Decision`."""


@dataclass(frozen=True, kw_only=True)
class Agent(ModelStrategy):
    """
    Attributes:
        words: The most that each text in a reply should run to.
        embedder: `hf:NAME_OR_FOLDER` of a sentence-transformers model, or `openai:NAME`.
    """

    words: int = 50
    embedder: str = DEFAULT_EMBEDDER

    name: ClassVar[str]
    template: ClassVar[str]
    draws_charts: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_whole(self, "words", 3)
        split_embedder(self.embedder)

    @abstractmethod
    def mind(self) -> Mind: ...

    @abstractmethod
    def most_calls(self) -> int: ...

    @property
    def retrieves(self) -> bool:
        return True

    def calls_per_decision(self, settings: ModelSettings) -> int:
        """Refuses the settings that shape the plain trader's prompt."""
        for name in (*_UNUSED_SETTINGS, *["input"] * (not self.draws_charts), *["reply"] * (settings.reply != "json")):
            if getattr(settings, name) != getattr(ModelSettings, name):
                raise InputError(f"{self.name} has no use for --{name.replace('_', '-')}. Leave it out.")
        return self.most_calls()

    def policy(self, model: Model, settings: ModelSettings, batch_size: int) -> Policy:
        if self.retrieves:
            load_encoder(self.embedder)  # One that cannot load must cost no call.
        return AgentPolicy(self, model, settings, batch_size, Embedder(self.embedder))

    def explain(self, settings: ModelSettings, past: Past) -> Iterator[tuple[str, str]]:
        *_, last = self.explain_each(settings, past, only_last=True)
        yield from last.parts

    def charts(self, settings: ModelSettings, past: Past) -> list[tuple[str, bytes, str | None]]:
        *_, last = self.explain_each(settings, past, only_last=True)
        return last.charts

    def explain_each(self, settings: ModelSettings, past: Past, only_last: bool = False) -> Iterator["Turn"]:
        """Each archived step, played again with its `parts` and `charts` filled in."""
        mind = self.mind()
        for number, (obs, answer) in enumerate(past, start=1):
            yield Turn(self, settings, obs).replay(mind, answer, traced=number == len(past) or not only_last)


class Turn:
    """One decision under way.

    Attributes:
        state: What is archived beside the calls: `found`, with the hits of each search, and the agent's own figures.
        parts: Headings and texts for `show`.
        charts: For `show`, each call's role, its chart, and the archived hash of that.
    """

    def __init__(self, agent: Agent, settings: ModelSettings, obs: Observation) -> None:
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

    def start(self, mind: Mind, embed: Embed | None) -> "Turn":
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

    def replay(self, mind: Mind, answer: Answer, traced: bool = False) -> "Turn":
        self._archived, self._traced = iter((answer.state or {}).get("found", ())), traced
        self.start(mind, None)
        for call in answer.calls:
            if not self.ask or self.ask.role != call.get("role"):
                raise self._unlike_archive()
            if traced:
                self._trace(self.ask.role, call)
            self.take(None, archived_reply(call))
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


class AgentPolicy:
    """Sends the next call of every episode to the model as one batch."""

    def __init__(self, agent: Agent, model: Model, settings: ModelSettings, batch_size: int, embed: Embed) -> None:
        self.batch_size = batch_size
        self._agent, self._model, self._settings, self._embed = agent, model, settings, embed

    def begin(self, past: Past) -> Mind:
        mind = self._agent.mind()
        for obs, answer in past:
            Turn(self._agent, self._settings, obs).replay(mind, answer)
        return mind

    def decide(self, actors: Sequence[Mind], observations: Sequence[Observation]) -> list[Answer]:
        seats = zip(actors, observations, strict=True)
        turns = [Turn(self._agent, self._settings, obs).start(mind, self._embed) for mind, obs in seats]
        while waiting := [turn for turn in turns if turn.ask]:
            requests = [turn.request() for turn in waiting]
            for turn, request, reply in zip(waiting, requests, self._model.complete(requests), strict=True):
                turn.take(request, reply)
        return [turn.answer() for turn in turns]


def _spelled(hit: Hit) -> str:
    figures = ", ".join(f"{name} {value}" for name, value in hit.items() if name not in ("id", "text"))
    return f"[{hit['id']}] {hit['text']} ({figures})"
