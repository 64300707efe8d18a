"""`--dry-run`, for any study: the first prompt, and what a run would take. It calls no model and writes nothing.

An episode is played twice against a stand-in for the model: once with short replies and a thrifty tokenizer, and
once with long replies and a wasteful one. Those are the low case and the high case.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.model import Reply, Request
from retail_audit.core.seeds import derive_seed
from retail_audit.core.text import count, printable
from retail_audit.models.budget import cost, fewest_tokens, most_tokens
from retail_audit.models.registry import back_end_of
from retail_audit.policies.agents.base import Agent, AgentPolicy
from retail_audit.reports.frames import Record
from retail_audit.reports.page import Page, Section, SideBySide
from retail_audit.reports.result import Reported
from retail_audit.runner.episodes import Episode
from retail_audit.runner.model_session import ChosenModel
from retail_audit.runner.task import Decider, ModelDecider, PolicyDecider, gated

_ENDS = ("low", "high")
_PRICED_BY_RUNNING = (
    "The policy's own calls cannot be counted without making them. To price them, start with a small --max-cost. "
    "When that stops a run, it says what that one run would cost in all, and the run can be resumed."
)
_FEW_WORDS = 3
_SHORT_MEMO_TOKENS = 10
_SWITCH_EVERY = 2  # In the high case, which lengthens the list of trades in the prompt.


@dataclass(frozen=True, kw_only=True)
class Preview(Reported):
    """What a run would take from the start. Each pair is a low and a high estimate.

    With `own_calls`, a policy behind the gateway makes calls too. They cannot be foreseen, and are in no figure here.
    With `unseen_calls`, the user's code decides without a gateway, so it may call a model unseen.
    """

    decisions: int
    calls: int = 0
    input_tokens: tuple[int, int] = (0, 0)
    output_tokens: tuple[int, int] = (0, 0)
    cost: tuple[float, float] | None = None
    first_prompt: str | None = None
    own_calls: bool = False
    unseen_calls: bool = False

    def __str__(self) -> str:
        lines = [] if self.first_prompt is None else ["The first prompt:", "", printable(self.first_prompt), ""]
        return "\n".join([*lines, f"{self._gist()}.", *self._spending()])

    def _gist(self) -> str:
        calls = f"up to {count(self.calls, 'model call')}" if self.calls else "no model calls"
        if self.own_calls:
            calls = f"{calls} and the policy's own" if self.calls else "with the policy's own model calls"
        elif self.unseen_calls and not self.calls:
            calls += " of ours"
        return f"{count(self.decisions, 'decision')}, {calls}"

    def _records(self, rows: str | None) -> list[Record]:
        if rows is not None:
            return super()._records(rows)
        pairs = {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens, "cost": self.cost}
        ends = {f"{name}_{end}": pair and pair[at] for name, pair in pairs.items() for at, end in enumerate(_ENDS)}
        return [{"decisions": self.decisions, "calls": None if self.own_calls else self.calls, **ends}]

    def _page(self) -> Page:
        prompts = [SideBySide("The first prompt", [("", self.first_prompt)])] if self.first_prompt else []
        return Page(
            title="Dry run",
            subtitle="What the run would take from the start. No model was called.",
            headline=self._gist(),
            tone="neutral",
            opening=self._spending(),
            warnings=(),
            sections=[Section("Prompt", prompts)],
        )

    def _spending(self) -> list[str]:
        lines = []
        if self.calls:
            lines.append("Input tokens: {:,} to {:,}.".format(*self.input_tokens))
            lines.append("Output tokens: {:,} to {:,}.".format(*self.output_tokens))
            if self.cost:
                lines.append(
                    "Cost: {:,.{digits}f} to {:,.{digits}f}.".format(*self.cost, digits=2 if self.cost[0] >= 1 else 4)
                )
            else:
                lines.append("Cost: for a hosted model, give --input-price and --output-price.")
        if self.own_calls:
            lines.append(_PRICED_BY_RUNNING)
        elif self.unseen_calls:
            lines.append("If the policy calls a model itself, pass --gateway to archive, count and cap its calls.")
        return lines


@dataclass(frozen=True)
class Workload:
    """What one model would be asked. `tokens` has a row for the low case and the high, of input and output."""

    model: ChosenModel
    calls: int
    tokens: Floats
    first_prompt: str

    @classmethod
    def of(cls, model: ChosenModel, played: Callable[[bool], "StandIn"], times: int) -> Self:
        """So many `times` what an episode takes. `played` plays it in the low case, or with True in the high."""
        low, high = played(False), played(True)
        return cls(model, times * high.calls, times * np.array([low.tokens, high.tokens]), high.first_prompt)


def preview(decisions: int, workloads: Sequence[Workload], deciders: Sequence[Decider | None] = ()) -> Preview:
    """Add up some workloads. There is a cost only if every hosted model has its prices."""
    tokens = sum((one.tokens for one in workloads), np.zeros((2, 2))).round().astype(int).tolist()
    paid = [one for one in workloads if back_end_of(one.model.name).paid]
    low, high = (float(sum(cost(one.model.backend, *one.tokens[case]) for one in paid)) for case in (0, 1))
    own = [one for one in deciders if isinstance(one, PolicyDecider) and not one.subject.rule]
    return Preview(
        own_calls=bool(gated(own)),
        unseen_calls=len(gated(own)) < len(own),
        decisions=decisions,
        calls=sum(one.calls for one in workloads),
        input_tokens=(tokens[0][0], tokens[1][0]),
        output_tokens=(tokens[0][1], tokens[1][1]),
        cost=(low, high) if paid and all(one.model.backend.input_price is not None for one in paid) else None,
        first_prompt=workloads[0].first_prompt if workloads else None,
    )


class StandIn(ABC):
    """Stands in for a model, and counts the input and output tokens that it would use."""

    def __init__(self, high: bool, soft_tokens: int = 0) -> None:
        self.high = high
        self.calls = 0
        self.tokens = np.zeros(2)
        self.first_prompt = ""
        self.asked: list[str] = []  # A digest of each prompt, with its images.
        self._soft_tokens = soft_tokens

    @abstractmethod
    def reply(self, request: Request) -> tuple[Reply, int]:
        """A made-up reply, and its length in the low case. In the high case it runs to the limit."""

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        [request] = requests
        self.calls += 1
        self.asked.append(f"{request.prompt_hash()} {request.image_hash()}")
        self.first_prompt = self.first_prompt or "\n".join(self._lines(request))
        reply, length = self.reply(request)
        used = (most_tokens(request), request.max_tokens) if self.high else (fewest_tokens(request), length)
        self.tokens += (used[0] + self._soft_tokens, used[1])
        return [reply]

    def _lines(self, request: Request) -> Iterator[str]:
        for message in request.messages:
            yield from ("[chart]" for _ in message.images)
            yield message.text
        if self._soft_tokens:
            yield f"[{self._soft_tokens} soft tokens]"
        if request.prefill:
            yield f"[the reply is started with: {request.prefill}]"


class _TraderStandIn(StandIn):
    """Answers a plain trader's prompts with `action`."""

    action = 0

    def reply(self, request: Request) -> tuple[Reply, int]:
        if request.choices:
            return Reply(str(self.action), probabilities=dict.fromkeys(request.choices, 0.5)), 1
        length = request.max_tokens if self.high else min(_SHORT_MEMO_TOKENS, request.max_tokens)
        if request.schema:
            return Reply(f'{{"memo": "", "action": {self.action}}}'), length
        return Reply("word " * length if request.stop else f"ACTION: {self.action}"), length


class _AgentStandIn(StandIn):
    """Answers a published agent's prompts, and forecasts `direction`. In the high case each text is unlike the rest."""

    direction = "up"
    words = _FEW_WORDS

    def reply(self, request: Request) -> tuple[Reply, int]:
        assert request.schema
        text = json.dumps({name: self._value(part) for name, part in request.schema["properties"].items()})
        return Reply(text), len(text.split())

    def _value(self, part: Mapping[str, Any]) -> Any:
        if self.high and part["type"] == "number":  # A position. FinCon stops training if two passes take the same.
            return part["enum"][derive_seed(self.calls) % len(part["enum"])]
        if "enum" in part:
            return self.direction if self.direction in part["enum"] else part["enum"][0]
        if "items" in part:
            return []
        return (f"{self.calls - 1} " if self.high else "") + "market " * self.words


def play(
    decider: ModelDecider, episode: Episode, rises: Callable[[int], bool], high: bool, soft_tokens: int = 0
) -> Iterator[StandIn]:
    """Play an episode against a stand-in, and yield that after each step.

    `rises` says whether the price rises after a step. In the high case an agent's every forecast is wrong, and so
    has to be reviewed.
    """
    prompter, settings = decider.prompter, decider.model.settings
    trader, agent = _TraderStandIn(high, soft_tokens), _AgentStandIn(high)
    if isinstance(prompter, Agent):
        agent.words = prompter.words if high else _FEW_WORDS
        policy = AgentPolicy(prompter, agent, settings, 1, lambda texts: np.ones((len(texts), 1)))
    else:
        policy = prompter.policy(trader, settings, 1)
    actor = policy.begin(episode.past)
    while not episode.done:
        obs = episode.observe()
        trader.action = obs.step // _SWITCH_EVERY % 2 if high else 0
        agent.direction = "down" if rises(obs.step) == high else "up"
        episode.advance(policy.decide([actor], [obs])[0])
        yield agent if isinstance(prompter, Agent) else trader
