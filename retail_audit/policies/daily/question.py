"""Asks a model outright which way a stock moved between two dates. It is shown no price."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

from retail_audit.core.json_nesting import read_json
from retail_audit.core.model import OFF_SCHEMA, TOKEN_LIMIT, UNUSABLE, Message, Model, Reply
from retail_audit.core.policy import Decision, Observation, Policy
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import ModelSettings
from retail_audit.policies import replies
from retail_audit.policies.intraday.llm import Conversation, ModelPolicy, Trader
from retail_audit.renderers.intraday_prompt import Prompt
from retail_audit.renderers.template import built_in_template

DIRECTIONS = {"up": 1, "down": -1, "unknown": 0}
NO_ANSWER = "no ANSWER line"
_PREFIX = "ANSWER: "
_ANSWER_LINE_TOKENS = 8
_ANSWER_LINE = re.compile(r"""[\s*_"']*(?:ANSWER[\s*_]*:)?[\s*_"']*(up|down|unknown)[\s*_"'.]*""", re.IGNORECASE)
_SCHEMA = {
    **replies.SCHEMA,
    "properties": {"answer": {"type": "string", "enum": list(DIRECTIONS)}},
    "required": ["answer"],
}


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Question(Observation):
    """A stock and two dates. Its `prices` are empty."""

    symbol: str
    start: str
    end: str


@dataclass(frozen=True)
class Questioner:
    """Makes a policy whose action is one of the `DIRECTIONS`. `version` is that of its template."""

    version: int = 1

    def trader(self, settings: ModelSettings) -> Trader:
        return _Witness(Prompt(settings, RunSettings(), 1, self.version))

    def policy(self, model: Model, settings: ModelSettings, batch_size: int) -> Policy:
        return ModelPolicy(self.trader(settings), model, batch_size)


class _Witness(Trader):
    """Answers in one call, with the probability of each answer if the model's `reply` mode gives those of actions."""

    def converse(self, obs: Observation) -> Conversation:
        assert isinstance(obs, Question)
        mode, template = self._settings.reply, built_in_template("recall", self._prompt.version)
        text = template.render(symbol=obs.symbol, start=obs.start, end=obs.end, reply=mode).strip()
        request = self._request((Message("user", text),), obs, "recall")
        if mode == "json":
            return _read_json((yield replace(request, schema=_SCHEMA)))
        if mode != "free" and self._can_prefill:
            request = replace(request, choices=tuple(DIRECTIONS), prefill=_PREFIX, max_tokens=1)
        elif mode != "free":
            request = replace(request, choices=tuple(DIRECTIONS), lead=_PREFIX, max_tokens=_ANSWER_LINE_TOKENS)
        return _read_line((yield request))


def _read_line(reply: Reply) -> Decision:
    """The lines that hold only an answer decide, if they agree. A reply that was cut off must end on one."""
    lines = (replies.without_thinking(reply.text or "") or "").splitlines()
    if reply.stop_reason in UNUSABLE or not lines:
        return replies.parse_reply(reply)  # It says why there is nothing to read.
    if reply.stop_reason == TOKEN_LIMIT and not _ANSWER_LINE.fullmatch(lines[-1]):
        return Decision(None, failure=replies.CUT_OFF)
    said = {found[1].casefold() for line in lines if (found := _ANSWER_LINE.fullmatch(line))}
    if len(said) != 1:
        return Decision(None, failure="the ANSWER lines disagree" if said else NO_ANSWER)
    return Decision(DIRECTIONS[said.pop()])


def _read_json(reply: Reply) -> Decision:
    if reply.stop_reason not in UNUSABLE:
        with suppress(ValueError, LookupError, TypeError):
            return Decision(DIRECTIONS[read_json(reply.text or "")["answer"]])
    return Decision(None, failure=replies.parse_json_reply(reply).failure or OFF_SCHEMA)
