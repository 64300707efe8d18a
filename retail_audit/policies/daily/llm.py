"""A plain language-model trader, with and without a chain of thought."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

from retail_audit.core.errors import InputError
from retail_audit.core.model import Model
from retail_audit.core.nesting import read_json
from retail_audit.core.policy import Answer, Observation, Past, Policy
from retail_audit.core.settings.fields import setting
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import ModelSettings
from retail_audit.core.text import quoted
from retail_audit.policies import replies
from retail_audit.policies.daily.base import ModelStrategy
from retail_audit.policies.intraday.llm import Conversation, ModelPolicy, Trader, explain_call, rebuild_requests
from retail_audit.renderers.daily_prompt import DailyPrompt

_ACTION_ONLY = {**replies.SCHEMA, "properties": {"action": {"type": "integer", "enum": [1, 0]}}, "required": ["action"]}


@dataclass(frozen=True)
class PlainTrader(ModelStrategy):
    """Sees `days` closes, the opening `characters` of the last week's latest `documents`, and its `position`."""

    days: int = setting(20, min=1)
    documents: int = 5
    characters: int = setting(400, min=1)
    position: bool = True

    reasons: ClassVar[bool] = False
    own_template: ClassVar[str | None] = None  # It is no argument, and so no field.

    def worded(self, template: str) -> Self:
        """The same trader, with the text of a user's template in place of the built-in one."""
        trader = replace(self)
        object.__setattr__(trader, "own_template", template)
        return trader

    def prompt(self, settings: ModelSettings) -> DailyPrompt:
        shown = asdict(self)
        return DailyPrompt(settings, RunSettings(), 1, self.version, self.own_template, reasons=self.reasons, **shown)

    def history_needed(self) -> int:
        return 0

    def calls_per_decision(self, settings: ModelSettings) -> int:
        return self._trader(settings).calls_per_decision

    def policy(self, model: Model, settings: ModelSettings, batch_size: int) -> Policy:
        return ModelPolicy(self._trader(settings), model, batch_size)

    def explain(self, settings: ModelSettings, past: Past, charts_to: Path | None) -> Iterator[str]:
        return explain_trader(self._trader(settings), *past[-1])

    def _trader(self, settings: ModelSettings) -> Trader:
        if settings.input != "text":
            raise InputError(f"The plain daily trader reads text, so it cannot take --input {settings.input}.")
        if settings.reply in ("forced", "action"):  # Both take the likelier action, so one flag serves both traders.
            settings = replace(settings, reply="forced" if self.reasons else "action")
        prompt = self.prompt(settings)
        return _JsonAction(prompt) if settings.reply == "json" and not self.reasons else Trader(prompt)


@dataclass(frozen=True)
class ReasoningTrader(PlainTrader):
    reasons = True


def explain_trader(trader: Trader, obs: Observation, answer: Answer) -> Iterator[str]:
    """Lay out the calls behind an archived answer."""
    for request, call in zip(rebuild_requests(trader, obs, answer), answer.calls, strict=True):
        if request is None:
            yield quoted("Prompt", "Not shown, because the rebuilt one does not match the archived hash.")
        yield from explain_call(request, call)


class _JsonAction(Trader):
    """Asks for JSON that holds only the action, since a memo would be a chain of thought."""

    def converse(self, obs: Observation) -> Conversation:
        reply = yield replace(self._request(self._prompt.for_decision(obs, None), obs, "decision"), schema=_ACTION_ONLY)
        with suppress(ValueError, TypeError):
            reply = replace(reply, text=json.dumps({"memo": "", **read_json(reply.text or "")}))
        return replies.parse_json_reply(reply)
