"""What a language model is asked, what it answers, and the tokens that it uses."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Protocol, runtime_checkable

from retail_audit.core.arrays import Array
from retail_audit.core.json_nesting import DEEPEST_REPLY
from retail_audit.core.policy import REPLY_LIMIT
from retail_audit.core.seeds import digest

# Why a reply ended. After any but the first two there is nothing in it to act on.
FINISHED = "stop"
TOKEN_LIMIT = "length"
TOO_LONG = "prompt too long"
REFUSED = "refused"
OFF_SCHEMA = "not in the schema"
TOO_LARGE = f"reply over {REPLY_LIMIT}"
TOO_DEEP = f"reply nested over {DEEPEST_REPLY} levels deep"
UNREADABLE = (TOO_LONG, REFUSED, TOO_LARGE, TOO_DEEP)
UNUSABLE = (*UNREADABLE, OFF_SCHEMA)

# Why a call that came through the gateway is archived apart from the decisions.
SHARED = "several decisions were under way"
BETWEEN = "no decision was under way"
REPLAYED = "old steps were being shown again"
DROPPED = "its answer was not used"


@dataclass(frozen=True)
class Message:
    """One turn of a conversation. `images` are PNG files, and come before the text.

    `lasting` is how many characters of the text the next step's will start with, if that is known. It is only a hint
    for a model's cache.
    """

    role: str
    text: str
    images: tuple[bytes, ...] = ()
    lasting: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Request:
    """One call to a model.

    Attributes:
        messages: The conversation so far.
        prefill: The start of the reply, written for the model. Hosted back ends cannot take one.
        choices: Asks for the probability of each. A local model's reply is then one of them.
        lead: What a hosted model may write before its choice, in place of a prefill.
        schema: A JSON schema that the reply must follow.
        stop: A local model is stopped before the first of these. A hosted reply is paid for, and kept whole.
        max_tokens: The limit on the reply.
        temperature: 0 is greedy. None leaves it to a service that has no such setting.
        seed: For sampling.
        options: The user's further settings, in the back end's own terms.
        soft_tokens: Embeddings that follow the last message's text. Only local back ends can take them.
    """

    messages: tuple[Message, ...]
    prefill: str = ""
    choices: tuple[str, ...] = ()
    lead: str = ""
    schema: Mapping[str, Any] | None = None
    stop: tuple[str, ...] = ()
    max_tokens: int = 1
    temperature: float | None = 0.0
    seed: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)
    soft_tokens: tuple[Array, ...] = field(default=(), compare=False)

    @property
    def images(self) -> list[bytes]:
        return [image for message in self.messages for image in message.images]

    def prompt_hash(self) -> str:
        """A short digest of the wording, archived so that a rebuilt prompt can be checked."""
        return digest([[[message.role, message.text] for message in self.messages], self.prefill])[:16]

    def image_hash(self) -> str | None:
        """A short digest of the images, apart from the wording's since a later image library may draw other bytes."""
        return hash_images(self.images)

    def key(self) -> str:
        """A digest of the request, among those of its run."""
        fields = {**vars(self), "messages": [self.prompt_hash(), self.image_hash()]}
        del fields["soft_tokens"]  # They follow from the decision, which the seed stands for.
        return digest(fields)[:32]


@dataclass(frozen=True)
class Reply:
    """A model's answer to one request. `probabilities` sum to 1 over the request's choices.

    `served_by` is a service's own name for its model, and `reasoning` is any thinking that it reports beside the text.
    `dropped` names the fields that the service refused as we had set them, and that the user had not set.
    """

    text: str | None
    stop_reason: str = FINISHED
    input_tokens: int = 0
    output_tokens: int = 0
    probabilities: Mapping[str, float] | None = None
    served_by: str | None = None
    reasoning: str | None = None
    dropped: Sequence[str] | None = None


def archived_call(reply: Reply, **facts: str | None) -> dict[str, Any]:
    """A call as the archive holds it: some `facts` about its request, and then its reply."""
    return {name: value for name, value in {**facts, **vars(reply)}.items() if value is not None or name == "text"}


def archived_reply(call: Mapping[str, Any]) -> Reply:
    return Reply(**{one.name: call[one.name] for one in fields(Reply) if one.name in call})


def hash_images(images: Sequence[bytes]) -> str | None:
    return hashlib.sha256(b"".join(images)).hexdigest()[:16] if images else None


class Model(Protocol):
    """Anything that answers requests: a back end, or a wrapper around one."""

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        """One reply for each request, in order. A prompt that does not fit is never cut: its reply is TOO_LONG."""


@runtime_checkable
class Sizing(Protocol):
    """A model that can say how large a batch fits in its memory."""

    def batch_size(self, tokens: int, writes: bool) -> int:
        """How many conversations of up to so many tokens to take at once, given whether replies are written out."""


class Backend(Model, Protocol):
    """A model that holds memory or connections until it is closed."""

    def close(self) -> None:
        """Free its memory and connections."""


@dataclass
class Usage:
    """A running count of model calls and their tokens."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def add(self, calls: Iterable[Mapping[str, Any]]) -> None:
        """Count calls as the archive records them."""
        for call in calls:
            self.calls += 1
            self.input_tokens += call["input_tokens"]
            self.output_tokens += call["output_tokens"]
