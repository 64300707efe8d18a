"""The language-model policy.

One decision is a generator that yields a request and is sent its reply. It reads as plain sequential
code, and the policy batches the same call of many stock-days.
"""

from collections.abc import Generator, Sequence
from dataclasses import asdict, replace
from typing import Any

from retail_audit.core.model import Message, Model, Reply, Request
from retail_audit.core.policy import Answer, Decision, Observation, Past
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings import ModelSettings
from retail_audit.policies.replies import EMPTY, UNFINISHED_THINKING, parse_reply, without_thinking
from retail_audit.renderers.prompt import Prompt

Conversation = Generator[Request, Reply, Decision]

_ANSWER_PREFIX = "ACTION: "
_MEMO_PREFIX = "MEMO:"
_LONG, _FLAT = "1", "0"


class Trader:
    """The calls that make up one decision. They depend on the observation and the replies alone."""

    def __init__(self, settings: ModelSettings, prompt: Prompt) -> None:
        self._settings = settings
        self._prompt = prompt

    def converse(self, obs: Observation) -> Conversation:
        if self._prompt.memory is None:
            return (yield from self._decide(obs, None))
        reply = yield replace(self._request(self._prompt.for_note(obs), obs, "note"), prefill="NOTE:", stop=("ACTION",))
        note = without_thinking(reply.text or "")
        if not note:
            return Decision(None, failure=f"note: {UNFINISHED_THINKING if note is None else EMPTY}")
        return replace((yield from self._decide(obs, note)), memo=note)

    def _decide(self, obs: Observation, note: str | None) -> Conversation:
        messages = self._prompt.for_decision(obs, note)
        request = self._request(messages, obs, "decision")
        if self._settings.reply == "free":
            return parse_reply((yield request))
        memo, prefill = None, _ANSWER_PREFIX
        if self._settings.reply == "forced":
            written = yield replace(self._request(messages, obs, "memo"), prefill=_MEMO_PREFIX, stop=("ACTION",))
            memo = without_thinking(written.text or "")
            if memo is None:
                return Decision(None, failure=UNFINISHED_THINKING)
            prefill = f"{_MEMO_PREFIX} {memo}\n{_ANSWER_PREFIX}"
        reply = yield replace(request, prefill=prefill, choices=(_LONG, _FLAT), max_tokens=1)
        if reply.text not in (_LONG, _FLAT):
            return Decision(None, memo or None, failure="the reply is neither answer")
        probability = reply.probabilities[_LONG] if reply.probabilities else None
        return Decision(int(reply.text == _LONG), memo or None, probability)

    def _request(self, messages: tuple[Message, ...], obs: Observation, call: str) -> Request:
        return Request(
            messages,
            max_tokens=self._settings.max_tokens,
            temperature=self._settings.temperature,
            seed=derive_seed(obs.seed, call),
        )


class ModelPolicy:
    """Drives a trader's conversations through a model, a round of calls at a time."""

    def __init__(self, trader: Trader, model: Model, batch_size: int) -> None:
        self.batch_size = batch_size
        self._trader = trader
        self._model = model

    def begin(self, past: Past) -> None:
        return None

    def decide(self, actors: Sequence[Any], observations: Sequence[Observation]) -> list[Answer]:
        conversations = [self._trader.converse(obs) for obs in observations]
        calls: list[list[dict[str, Any]]] = [[] for _ in observations]
        answers: dict[int, Answer] = {}
        waiting = {row: next(conversation) for row, conversation in enumerate(conversations)}
        while waiting:
            asked, waiting = waiting, {}
            for (row, request), reply in zip(asked.items(), self._model.complete(list(asked.values())), strict=True):
                calls[row].append({"prompt_hash": request.prompt_hash(), **asdict(reply)})
                try:
                    waiting[row] = conversations[row].send(reply)
                except StopIteration as done:
                    answers[row] = Answer(done.value, tuple(calls[row]))
        return [answers[row] for row in range(len(observations))]


def rebuild_calls(trader: Trader, obs: Observation, answer: Answer) -> list[tuple[Request | None, Reply]]:
    """The requests behind an archived answer. One that does not match its archived hash is None."""
    conversation = trader.converse(obs)
    request: Request | None = next(conversation)
    rebuilt = []
    for call in answer.calls:
        reply = Reply(**{name: value for name, value in call.items() if name != "prompt_hash"})
        rebuilt.append((request if request and request.prompt_hash() == call["prompt_hash"] else None, reply))
        try:
            request = conversation.send(reply)
        except StopIteration:
            request = None
    return rebuilt
