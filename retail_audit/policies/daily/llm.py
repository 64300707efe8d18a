"""A plain language-model trader, with and without a chain of thought."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from retail_audit.core.daily import DailyObservation, allowed_positions
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.json_nesting import read_json
from retail_audit.core.model import Message, Model
from retail_audit.core.policy import Decision, Observation, Past, Policy
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.core.settings.fields import setting
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import ModelSettings
from retail_audit.policies import replies
from retail_audit.policies.agents.finhear_knowledge import STARTER, read_knowledge
from retail_audit.policies.daily.base import ModelStrategy
from retail_audit.policies.intraday.llm import Conversation, ModelPolicy, Trader
from retail_audit.renderers.daily_prompt import DailyPrompt

_ANSWER_TOKENS = 48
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
        shown = {name: getattr(self, name) for name in ("days", "documents", "characters", "position")}
        return DailyPrompt(settings, RunSettings(), 1, self.version, self.own_template, reasons=self.reasons, **shown)

    def history_needed(self) -> int:
        return 0

    def calls_per_decision(self, settings: ModelSettings) -> int:
        return self._trader(settings).calls_per_decision

    def policy(self, model: Model, settings: ModelSettings, batch_size: int) -> Policy:
        return ModelPolicy(self._trader(settings), model, batch_size)

    def explain(self, settings: ModelSettings, past: Past, charts_to: Path | None) -> Iterator[str]:
        return self._trader(settings).explain(past)

    def _trader(self, settings: ModelSettings) -> Trader:
        if settings.input != "text":
            raise InputError(f"The plain daily trader reads text, so it cannot take --input {settings.input}.")
        if settings.reply in ("forced", "action"):  # Both take the likelier action, so one flag serves both traders.
            settings = replace(settings, reply="forced" if self.reasons else "action")
        prompt = self.prompt(settings)
        if prompt.version > 1:
            return _SizedReasoner(prompt)
        return _JsonAction(prompt) if settings.reply == "json" and not self.reasons else Trader(prompt)


def _principles(name: str, given: Any) -> str | tuple[str, ...]:
    if isinstance(given, str):
        return given
    if not (isinstance(given, list | tuple) and given and all(isinstance(text, str) for text in given)):
        raise InputError(f"{name} is {given!r}. Give starter, the path of a knowledge base, or a list of texts.")
    return tuple(given)


@dataclass(frozen=True)
class ReasoningTrader(PlainTrader):
    """Reasons before it acts. With either of its own arguments, it also forecasts and sizes its position."""

    sized: bool = setting(False, help="Ask for a forecast, and for any position that the run allows.")
    principles: str | Sequence[str] | None = setting(
        None, parse=_principles, help="A knowledge base to show in every prompt: starter, or a path."
    )

    reasons = True
    later_arguments = frozenset({"sized", "principles"})

    @property
    def version(self) -> int:
        return 2 if self.sized or self.principles else 1

    def backtest_defaults(self, settings: BacktestSettings) -> Mapping[str, Any]:
        """A user's template says for itself what to reply, so it is sized only on request."""
        return {"sized": (settings.shorts or settings.fractions) and self.own_template is None}

    def read_inputs(self, home: Path | None) -> None:
        """Put a knowledge base's entries in place of its name. They are archived, so that `show` needs no file."""
        if isinstance(name := self.principles, str):
            entries = read_knowledge(STARTER if name == "starter" else (home or Path()) / user_path(name))
            object.__setattr__(self, "principles", tuple(f"{entry.query} {entry.knowledge}" for entry in entries))

    def prompt(self, settings: ModelSettings) -> DailyPrompt:
        return replace(super().prompt(settings), principles=self.principles or ())


class _SizedReasoner(Trader):
    """Asks for a forecast and a signed position. With a forced reply, those are JSON that follows a free memo."""

    def converse(self, obs: Observation) -> Conversation:
        assert isinstance(obs, DailyObservation)
        messages, limits = self._prompt.for_decision(obs, None), (obs.shorts, obs.fractions)
        if self._settings.reply == "free":
            return replies.parse_sized_reply((yield self._request(messages, obs, "decision")), *limits)
        memo, parts = None, {"memo": {"type": "string"}}
        if self._settings.reply == "forced":
            memo, failure = replies.read_memo((yield self._writing(messages, obs, "memo")))
            if failure:
                return Decision(None, failure=failure)
            messages, parts = (*messages, Message("assistant", memo or "MEMO:"), self._prompt.follow_up()), {}
        answers = {
            "forecast": {"type": "string", "enum": ["up", "down"]},
            "action": {"type": "number", "enum": allowed_positions(*limits)},
        }
        schema = {**replies.SCHEMA, "properties": {**parts, **answers}, "required": [*parts, *answers]}
        request = replace(self._request(messages, obs, "decision"), schema=schema)
        if memo is not None:  # The limit on the memo's length may be too low for the JSON.
            request = replace(request, max_tokens=max(request.max_tokens, _ANSWER_TOKENS))
        return replies.parse_sized_json((yield request), memo, *limits)


class _JsonAction(Trader):
    """Asks for JSON that holds only the action, since a memo would be a chain of thought."""

    def converse(self, obs: Observation) -> Conversation:
        reply = yield replace(self._request(self._prompt.for_decision(obs, None), obs, "decision"), schema=_ACTION_ONLY)
        with suppress(ValueError, TypeError):
            reply = replace(reply, text=json.dumps({"memo": "", **read_json(reply.text or "")}))
        return replies.parse_json_reply(reply)
