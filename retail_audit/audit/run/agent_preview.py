"""Plays a published agent through one stock-day with made-up replies, for `--dry-run`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retail_audit.audit.run.plan import Plan
from retail_audit.audit.run.stock_day import StockDay
from retail_audit.core.model import Reply, Request
from retail_audit.models.tokens import fewest_tokens, most_tokens
from retail_audit.panels.intraday.panel import minute_prices
from retail_audit.policies.agents.base import AgentPolicy

_FEW_WORDS = 3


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
