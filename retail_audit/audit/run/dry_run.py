"""`--dry-run`: the first prompt, and what a run would take. It calls no model and writes nothing."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retail_audit.audit.run.plan import Job, ModelChoice, Plan, draw_sample, make_plan
from retail_audit.audit.run.stock_day import StockDay
from retail_audit.core.model import Reply, Request
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.text import count, printable
from retail_audit.models.budget import cost, fewest_tokens, most_tokens
from retail_audit.models.registry import honours
from retail_audit.panels.intraday.build import Data, build_panel
from retail_audit.panels.intraday.panel import minute_prices
from retail_audit.policies.agents.base import AgentPolicy
from retail_audit.policies.intraday.llm import ModelPolicy, Trader

_FEW_WORDS = 3
_SHORT_MEMO_TOKENS = 10
_SWITCH_EVERY = 2  # In the dear case, which lengthens the ledger.


class AgentStandIn:
    """In the dear case every text is long and unlike the rest, and every forecast is wrong and has to be reviewed."""

    soft_tokens = 0

    def __init__(self, dear: bool) -> None:
        self._dear = dear
        self.requests: list[Request] = []
        self.tokens = np.zeros(2, dtype=int)

    def play(self, plan: Plan) -> None:
        agent, model, horizon = plan.job.agent, plan.identity.model, plan.identity.settings.horizon
        assert agent and model
        self._words = agent.words if self._dear else _FEW_WORDS
        number = int(np.argmin(np.asarray(plan.sample.draws)))
        day, prices = StockDay(plan.sample, number, plan.identity.settings), minute_prices(plan.sample, number)
        policy = AgentPolicy(agent, self, model, 1, lambda texts: np.ones((len(texts), 1)))
        mind = policy.begin(())
        while not day.done:
            obs = day.observe()
            rises = prices[len(obs.prices) - 1 + horizon] > prices[len(obs.prices) - 1]
            self._direction = "down" if rises == self._dear else "up"
            day.advance(policy.decide([mind], [obs])[0])

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        [request] = requests
        assert request.schema
        text = json.dumps({name: self._value(part) for name, part in request.schema["properties"].items()})
        self.requests.append(request)
        self.tokens += (
            (most_tokens(request), request.max_tokens) if self._dear else (fewest_tokens(request), len(text.split()))
        )
        return [Reply(text)]

    def _value(self, part: Mapping[str, Any]) -> Any:
        if "enum" in part:
            return self._direction if self._direction in part["enum"] else part["enum"][0]
        return [] if "items" in part else f"{len(self.requests)} " * self._dear + "market " * self._words


@dataclass(frozen=True, kw_only=True)
class Preview:
    """Each pair is a low and a high estimate: short replies and a thrifty tokenizer, then the reverse."""

    decisions: int
    calls: int = 0
    input_tokens: tuple[int, int] = (0, 0)
    output_tokens: tuple[int, int] = (0, 0)
    cost: tuple[float, float] | None = None
    first_prompt: str | None = None

    def __str__(self) -> str:
        lines = [] if self.first_prompt is None else ["The first prompt:", "", printable(self.first_prompt), ""]
        lines.append(f"{count(self.decisions, 'decision')}, {count(self.calls, 'model call')}.")
        if self.calls:
            lines.append("Input tokens: {:,} to {:,}.".format(*self.input_tokens))
            lines.append("Output tokens: {:,} to {:,}.".format(*self.output_tokens))
            priced = self.cost and "{:,.{digits}f} to {:,.{digits}f}".format(
                *self.cost, digits=2 if self.cost[0] >= 1 else 4
            )
            lines.append(f"Cost: {priced or 'for a hosted model, give --input-price and --output-price'}.")
        return "\n".join(lines)


def dry_run(
    data: Data,
    *,
    policy: Any = None,
    model: ModelChoice | None = None,
    args: Mapping[str, Any] | None = None,
    settings: RunSettings | None = None,
    bars: BarSettings | None = None,
    backend: BackendSettings | None = None,
) -> Preview:
    """What `generate` would take from the start with these arguments."""
    job = Job.of(policy, model, settings, backend, args)
    return preview([make_plan(job, draw_sample(build_panel(data, bars=bars), job.settings))])


def preview(plans: Sequence[Plan]) -> Preview:
    """The plans' totals. There is a cost only if every hosted model has its prices."""
    calls, tokens, costs, first = 0, np.zeros((2, 2), dtype=int), np.zeros(2), None
    asking = [plan for plan in plans if plan.identity.model]
    for plan in asking:
        for dear in (0, 1):
            stand_in = AgentStandIn(bool(dear)) if plan.job.agent else _StandIn(bool(dear))
            stand_in.play(plan)
            used = len(plan.sample) * stand_in.tokens
            tokens[dear] += used
            costs[dear] += cost(plan.backend, *used)
        calls += len(plan.sample) * len(stand_in.requests)
        first = first or "\n".join(_lines(stand_in.requests[0], stand_in.soft_tokens))
    priced = [
        plan.backend.input_price is not None
        for plan in asking
        if plan.identity.model and honours(plan.identity.model.name, "input_price")
    ]
    return Preview(
        decisions=sum(len(plan.sample) * plan.steps for plan in plans),
        calls=calls,
        input_tokens=(int(tokens[0, 0]), int(tokens[1, 0])),
        output_tokens=(int(tokens[0, 1]), int(tokens[1, 1])),
        cost=(float(costs[0]), float(costs[1])) if priced and all(priced) else None,
        first_prompt=first,
    )


def rehearse_template(plan: Plan) -> None:
    """Render a user's template through a whole day, so that a slip in it costs no call."""
    if plan.identity.template_text is not None:
        _StandIn(dear=True).play(plan)


class _StandIn:
    """Plays one stock-day with made-up replies, to measure the prompts that they lead to."""

    def __init__(self, dear: bool) -> None:
        self._dear = dear
        self._action = self.soft_tokens = 0
        self.requests: list[Request] = []
        self.tokens = np.zeros(2, dtype=int)

    def play(self, plan: Plan) -> None:
        self.soft_tokens = plan.channel.header["settings"]["tokens"] if plan.channel else 0
        policy = ModelPolicy(Trader(plan.identity.prompt(plan.sample.bar_minutes)), self, 1)
        day = StockDay(plan.sample, int(np.argmin(np.asarray(plan.sample.draws))), plan.identity.settings)
        while not day.done:
            obs = day.observe()
            self._action = obs.step // _SWITCH_EVERY % 2 if self._dear else 0
            day.advance(policy.decide([None], [obs])[0])

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        [request] = requests
        length = (
            request.max_tokens if self._dear else 1 if request.choices else min(_SHORT_MEMO_TOKENS, request.max_tokens)
        )
        self.requests.append(request)
        self.tokens += ((most_tokens if self._dear else fewest_tokens)(request) + self.soft_tokens, length)
        if request.choices:
            return [Reply(str(self._action), probabilities=dict.fromkeys(request.choices, 0.5))]
        if request.schema:
            return [Reply(f'{{"memo": "", "action": {self._action}}}')]
        return [Reply("word " * length if request.stop else f"ACTION: {self._action}")]


def _lines(request: Request, soft_tokens: int) -> Iterator[str]:
    for message in request.messages:
        yield from ["[chart]"] * len(message.images)
        yield message.text
    if soft_tokens:
        yield f"[{soft_tokens} soft tokens]"
    if request.prefill:
        yield f"[the reply is started with: {request.prefill}]"
