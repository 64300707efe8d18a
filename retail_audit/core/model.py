"""What a language model is asked, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from retail_audit.core.seeds import digest

FINISHED = "stop"
TOKEN_LIMIT = "length"


@dataclass(frozen=True)
class Message:
    role: str
    text: str


@dataclass(frozen=True)
class Request:
    """One call. The reply continues `prefill`; with `choices` it is exactly one of them."""

    messages: tuple[Message, ...]
    prefill: str = ""
    choices: tuple[str, ...] = ()
    stop: tuple[str, ...] = ()
    max_tokens: int = 1
    temperature: float = 0.0
    seed: int = 0

    def prompt_hash(self) -> str:
        """A short digest of the wording, archived so that a rebuilt prompt can be checked."""
        return digest([[[message.role, message.text] for message in self.messages], self.prefill])[:16]


@dataclass(frozen=True)
class Reply:
    """`probabilities` are taken before temperature, and sum to 1 over the request's choices."""

    text: str | None
    stop_reason: str = FINISHED
    input_tokens: int = 0
    output_tokens: int = 0
    probabilities: Mapping[str, float] | None = None


class Model(Protocol):
    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        """One reply for each request, in order. A prompt that does not fit is an error."""
