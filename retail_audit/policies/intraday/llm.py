"""The language-model policy.

One decision is a generator that yields a request and is sent its reply. It reads as plain sequential
code, and the policy batches the same call of many stock-days.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from retail_audit.core.arrays import Array
from retail_audit.core.model import TOKEN_LIMIT, Message, Model, Reply, Request, archived_call, archived_reply
from retail_audit.core.policy import Answer, Decision, Observation, Past
from retail_audit.core.seeds import derive_seed
from retail_audit.core.text import quoted
from retail_audit.models.registry import back_end_of
from retail_audit.policies import replies
from retail_audit.renderers.intraday_prompt import Prompt

Conversation = Generator[Request, Reply, Decision]
# Gives each observation's latent code, and the soft tokens for all its calls.
Speaker = Callable[[Sequence[Observation]], Sequence[tuple[Sequence[float] | None, Iterable[Array]]]]

_ANSWER_PREFIX = "ACTION: "
_LONG, _FLAT = "1", "0"
_ACTION_LINE_TOKENS = 8
_WORDING_TOKENS, _PRICE_TOKENS = 500, 8


class Trader:
    """The calls that make up one decision. They depend on the observation and the replies alone."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._settings = prompt.model
        self._can_prefill = back_end_of(prompt.model.name).prefill

    @property
    def calls_per_decision(self) -> int:
        return 1 + (self._prompt.run.memory is not None) + (self._settings.reply == "forced")

    @property
    def writes(self) -> bool:
        return self._settings.reply != "action" or self._prompt.run.memory is not None

    def most_tokens(self, session_minutes: int) -> int:
        """A rough ceiling on the day's last prompt, with its reply."""
        run = self._prompt.run
        prices = session_minutes // (1 if self._settings.price_list == "minutes" else run.horizon)
        texts = self.writes + (0 if run.memory is None else run.memory + 1)
        return _WORDING_TOKENS + _PRICE_TOKENS * prices + texts * (self._settings.max_tokens or 0)

    def explain(self, past: Past) -> Iterator[str]:
        """Lay out the calls of the last of some archived steps."""
        obs, answer = past[-1]
        for request, call in zip(rebuild_requests(self, obs, answer), answer.calls, strict=True):
            if request is None:
                yield quoted("Prompt", "Not shown, because the rebuilt one does not match the archived hash.")
            yield from explain_call(request, call)

    def converse(self, obs: Observation) -> Conversation:
        if self._prompt.run.memory is None:
            return (yield from self._decide(obs, None))
        note, failure = replies.read_memo((yield self._writing(self._prompt.for_note(obs), obs, "note")))
        if failure or not note:
            return Decision(None, failure=f"note: {failure or replies.EMPTY}")
        return replace((yield from self._decide(obs, note)), memo=note)

    def _decide(self, obs: Observation, note: str | None) -> Conversation:
        messages = self._prompt.for_decision(obs, note)
        request = self._request(messages, obs, "decision")
        if self._settings.reply == "free":
            return replies.parse_reply((yield request))
        if self._settings.reply == "json":
            return replies.parse_json_reply((yield replace(request, schema=replies.SCHEMA)))
        memo = None
        if self._settings.reply == "forced":
            memo, failure = replies.read_memo((yield self._writing(messages, obs, "memo")))
            if failure:
                return Decision(None, failure=failure)
        reply = yield self._choosing(replace(request, choices=(_LONG, _FLAT)), memo)
        return replace(replies.parse_choice(reply), memo=memo or None)

    def _writing(self, messages: tuple[Message, ...], obs: Observation, kind: str) -> Request:
        """Asks for a note or a memo, which ends where an action would begin."""
        prefill = f"{kind.upper()}:" if self._can_prefill else ""
        return replace(self._request(messages, obs, kind), prefill=prefill, stop=("\nACTION:",))

    def _choosing(self, request: Request, memo: str | None) -> Request:
        """Asks for the token after "ACTION: ", which a hosted model has to write for itself."""
        if self._can_prefill:
            return replace(request, prefill=("" if memo is None else f"MEMO: {memo}\n") + _ANSWER_PREFIX, max_tokens=1)
        turns = () if memo is None else (Message("assistant", memo or "MEMO:"), self._prompt.follow_up())
        return replace(request, messages=request.messages + turns, lead=_ANSWER_PREFIX, max_tokens=_ACTION_LINE_TOKENS)

    def _request(self, messages: tuple[Message, ...], obs: Observation, call: str) -> Request:
        assert self._settings.max_tokens
        return Request(
            messages,
            max_tokens=self._settings.max_tokens,
            temperature=self._settings.temperature,
            seed=derive_seed(obs.seed, call),
            options=self._settings.options or {},
        )


@dataclass
class ModelPolicy:
    """Drives a trader's conversations through a model, a round of calls at a time."""

    trader: Trader
    model: Model
    batch_size: int
    speaker: Speaker | None = None

    def begin(self, past: Past) -> None:
        return None

    def decide(self, actors: Sequence[Any], observations: Sequence[Observation]) -> list[Answer]:
        conversations = [self.trader.converse(obs) for obs in observations]
        calls: list[list[dict[str, Any]]] = [[] for _ in observations]
        answers: dict[int, Answer] = {}
        latent = self.speaker(observations) if self.speaker else [(None, ()) for _ in observations]
        waiting = {row: next(conversation) for row, conversation in enumerate(conversations)}
        while waiting:
            asked = {
                row: replace(request, soft_tokens=tuple(latent[row][1])) if self.speaker else request
                for row, request in waiting.items()
            }
            waiting = {}
            for (row, request), reply in zip(asked.items(), self.model.complete(list(asked.values())), strict=True):
                calls[row].append(
                    archived_call(reply, prompt_hash=request.prompt_hash(), image_hash=request.image_hash())
                )
                try:
                    waiting[row] = conversations[row].send(reply)
                except StopIteration as done:
                    answers[row] = Answer(done.value, tuple(calls[row]), latent=latent[row][0])
        return [answers[row] for row in range(len(observations))]


def rebuild_requests(trader: Trader, obs: Observation, answer: Answer) -> list[Request | None]:
    """The request behind each archived call. One whose wording does not match its archived hash is None."""
    conversation = trader.converse(obs)
    request: Request | None = next(conversation)
    rebuilt = []
    for call in answer.calls:
        rebuilt.append(request if request and request.prompt_hash() == call["prompt_hash"] else None)
        try:
            request = conversation.send(archived_reply(call))
        except StopIteration:
            request = None
    return rebuilt


def explain_own_calls(calls: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Lay out the calls that a user's policy made through the gateway. Their prompts are archived."""
    for call in calls:
        yield from explain_call(None, call)


def explain_call(request: Request | None, call: Mapping[str, Any]) -> Iterator[str]:
    """Lay out an archived call, and its request if that could be rebuilt."""
    reply = archived_reply(call)
    if request:
        for message in request.messages:
            yield quoted("Prompt" if message.role == "user" else "Its earlier reply", message.text)
        if request.prefill:
            yield quoted("The reply was started with", request.prefill)
    elif "prompt" in call:
        yield quoted("Prompt", call["prompt"])
    if reply.reasoning:
        yield quoted("Its reasoning", reply.reasoning)
    yield quoted("Reply, up to the token limit" if reply.stop_reason == TOKEN_LIMIT else "Reply", reply.text or "")
