"""Language models as market traders. A reply that cannot be read is a counted failure, and sends no orders."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from retail_audit.core.json_nesting import shallow
from retail_audit.core.market import FINAL, REFLECTION, MarketDecision, MarketObservation, MarketPast, Turn
from retail_audit.core.model import TOKEN_LIMIT, UNREADABLE, Model, Reply, Request, archived_call
from retail_audit.core.settings.model import ModelSettings
from retail_audit.core.text import encodable
from retail_audit.models.registry import back_end_of
from retail_audit.policies.market.answers import plain_forecasts, plain_orders
from retail_audit.policies.replies import CUT_OFF, EMPTY, UNFINISHED_THINKING, without_thinking
from retail_audit.renderers.market_prompt import NOTES, MarketPrompt, forecast_key, reply_schema

MALFORMED_JSON = "malformed JSON"
NO_ORDER_LIST = "no list of orders"
NO_REFLECTION = "no reflection"
_OBJECT_START = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder(strict=False)  # Models put real line breaks inside their notes.


@dataclass(frozen=True)
class ModelTraders:
    """Traders that share a model. They keep nothing: their notes come with each observation."""

    model: Model
    asked: ModelSettings
    prompt: MarketPrompt

    def begin(self, past: MarketPast) -> None:
        return None

    def decide(self, actors: Sequence[None], observations: Sequence[MarketObservation]) -> list[Turn]:
        requests = [self._request(obs) for obs in observations]
        return [
            Turn(read_reply(reply, obs), archived_call(reply, prompt_hash=request.prompt_hash()))
            for obs, request, reply in zip(observations, requests, self.model.complete(requests), strict=True)
        ]

    def _request(self, obs: MarketObservation) -> Request:
        asked, design = self.asked, self.prompt.design
        assert asked.max_tokens
        schema = reply_schema(obs.stage, design, back_end_of(asked.name).length_limits)
        return Request(
            self.prompt.messages(obs),
            schema=schema if design.reply == "json" else None,
            max_tokens=asked.max_tokens,
            temperature=asked.temperature,
            seed=obs.seed,
            options=asked.options or {},
        )


def read_reply(reply: Reply, obs: MarketObservation) -> MarketDecision:
    """Read a model's reply. Orders stand even if forecasts or notes are missing, and the other way round."""
    if reply.stop_reason in UNREADABLE:
        return MarketDecision(failure=reply.stop_reason)
    answer = _json_object(reply.text or "")
    if answer is None:
        text = without_thinking(reply.text or "")
        if reply.stop_reason == TOKEN_LIMIT:
            return MarketDecision(failure=CUT_OFF)
        if not text:
            return MarketDecision(failure=UNFINISHED_THINKING if text is None else EMPTY)
        if (answer := _json_within(text)) is None:
            return MarketDecision(failure=MALFORMED_JSON)
    answer = {name.lower(): value for name, value in answer.items()}  # The prompt calls the notes PLANS and INSIGHTS.
    if obs.stage in (REFLECTION, FINAL):
        reflection = _text(answer.get("reflection"))
        return MarketDecision(thoughts=reflection, failure=NO_REFLECTION if reflection is None else None)
    orders, forecasts = answer.get("orders"), answer.get("forecasts")
    return MarketDecision(
        plain_orders(orders) if isinstance(orders, list) else (),
        plain_forecasts(forecasts, obs.forecast_caps, forecast_key) if isinstance(forecasts, dict) else {},
        **{name: _text(answer.get(name)) for name in NOTES},
        failure=None if isinstance(orders, list) else NO_ORDER_LIST,
    )


def _json_within(text: str) -> dict[str, Any] | None:
    """The last object in the text. An earlier one may be a draft, so a last one that is broken leaves none."""
    found, end = None, 0
    while start := _OBJECT_START.search(text, end):
        try:
            found, end = _DECODER.raw_decode(text, start.start())
            shallow(found)
        except (ValueError, RecursionError):
            return None
    return found


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        found = shallow(_DECODER.decode(text))
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def _text(value: Any) -> str | None:
    """A note as text. One that came as a list or an object is kept as JSON."""
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    return encodable(value.strip()) if isinstance(value, str) else None
