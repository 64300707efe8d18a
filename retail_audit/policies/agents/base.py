"""What the published agents have in common.

An agent is a generator that yields calls and is sent their replies. Its memory is never stored: it follows from
the archived replies and retrievals, so a resume or `show` plays them again, and needs neither model nor embedder.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from retail_audit.core.model import Model
from retail_audit.core.policy import Answer, Observation, Past, Policy
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.core.settings.fields import field_names, refuse_unused, setting
from retail_audit.core.settings.model import ModelSettings
from retail_audit.models.embeddings import DEFAULT_EMBEDDER, Embedder, Encode, load_encoder, split_embedder
from retail_audit.models.registry import back_end_of
from retail_audit.policies.agents.turn import AgentEpisode, AgentTurn, Embed
from retail_audit.policies.daily.base import ModelStrategy

TRAINING_DAYS = 60
_PLAIN_ONLY = {"input", "reply", "price_list", "chart_minutes", "summary", "consistency", "template", "latent"}


@dataclass(frozen=True, kw_only=True)
class Agent(ModelStrategy):
    """A published agent. Its fields are its `--arg`s."""

    words: int = setting(50, min=3, help="The most that each text in a reply should run to.")
    embedder: str = setting(
        DEFAULT_EMBEDDER, help="hf:NAME_OR_FOLDER[@REVISION] of a sentence-transformers model, or openai:NAME."
    )

    name: ClassVar[str]
    template: ClassVar[str]
    draws_charts: ClassVar[bool] = False

    def __post_init__(self) -> None:
        split_embedder(self.embedder)
        super().__post_init__()

    @abstractmethod
    def new_episode(self) -> AgentEpisode: ...

    @abstractmethod
    def most_calls(self) -> int: ...

    def turn(self, settings: ModelSettings, obs: Observation) -> AgentTurn:
        return AgentTurn(self.name, self.template, self.words, settings, obs)

    @property
    def embeds(self) -> bool:
        return True

    def calls_per_decision(self, settings: ModelSettings) -> int:
        """The most calls in a decision. The settings that shape only the plain trader's prompt are refused here."""
        used = field_names(ModelSettings) - _PLAIN_ONLY
        if self.draws_charts:
            used.add("input")
        if settings.reply == "json":
            used.add("reply")
        refuse_unused(settings, self.name, used)
        return self.most_calls()

    @property
    def hosted_embedder(self) -> str | None:
        """The embedder, if it is used and its calls are paid for."""
        return self.embedder if self.embeds and back_end_of(self.embedder).paid else None

    def policy(self, model: Model, settings: ModelSettings, batch_size: int, hosted: Encode | None = None) -> Policy:
        """`hosted` stands for the `hosted_embedder`. A local one is loaded now, so that its failure costs no call."""
        if not self.embeds:
            return AgentPolicy(self, model, settings, batch_size, None)
        return AgentPolicy(self, model, settings, batch_size, Embedder(hosted or load_encoder(self.embedder)))

    def explain(self, settings: ModelSettings, past: Past, charts_to: Path | None) -> Iterator[str]:
        *_, last = self.explain_each(settings, past, only_last=True)
        return last.transcript(charts_to)

    def explain_each(self, settings: ModelSettings, past: Past, only_last: bool = False) -> Iterator[AgentTurn]:
        """Each archived step, played again so that it has its `transcript`."""
        episode = self.new_episode()
        for number, (obs, answer) in enumerate(past, start=1):
            yield self.turn(settings, obs).replay(episode, answer, traced=number == len(past) or not only_last)


@dataclass(frozen=True, kw_only=True)
class RehearsingAgent(Agent):
    """An agent whose training period is its ordinary day, played on the history with nothing at stake."""

    training: int = setting(0, help="The last days of the history that it plays first, as far as there are any.")

    later_arguments: ClassVar[frozenset[str]] = frozenset({"training"})

    def backtest_defaults(self, settings: BacktestSettings) -> Mapping[str, Any]:
        return {"training": TRAINING_DAYS}

    @property
    def training_days(self) -> int:
        return self.training

    def history_wanted(self) -> int:
        return self.history_needed() + self.training_days

    def opening_calls(self, history: int) -> int:
        return min(self.training_days, history - self.history_needed()) * self.most_calls()


@dataclass
class AgentPolicy:
    """Sends the next call of every episode to the model as one batch."""

    agent: Agent
    model: Model
    settings: ModelSettings
    batch_size: int
    embed: Embed | None

    def begin(self, past: Past) -> AgentEpisode:
        episode = self.agent.new_episode()
        for obs, answer in past:
            self.agent.turn(self.settings, obs).replay(episode, answer)
        return episode

    def decide(self, actors: Sequence[AgentEpisode], observations: Sequence[Observation]) -> list[Answer]:
        pairs = zip(actors, observations, strict=True)
        turns = [self.agent.turn(self.settings, obs).start(episode, self.embed) for episode, obs in pairs]
        while waiting := [turn for turn in turns if turn.ask]:
            requests = [turn.request() for turn in waiting]
            for turn, request, reply in zip(waiting, requests, self.model.complete(requests), strict=True):
                turn.take(request, reply)
        return [turn.answer() for turn in turns]
