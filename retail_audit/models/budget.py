"""Estimates of a request's tokens and cost, and the counting of each try that a service may charge for."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache, partial
from itertools import count
from threading import Event
from typing import Final, NamedTuple, Protocol, TypeVar

from retail_audit.core.errors import InputError
from retail_audit.core.model import TOO_DEEP, TOO_LARGE, Model, Reply, Request
from retail_audit.core.settings.model import BackendSettings

Result = TypeVar("Result")

_PIECES = re.compile(r"\d{1,3}|[^\W\d]+|[^\w\s]+")
_WORD_PIECE = re.compile(r"[A-Za-z][A-Za-z]{0,5}")  # A plain first letter lets the search skip ahead.
_SPACED_NUMBER = re.compile(r" \d")
_IMAGE_TOKENS = (64, 400)  # For one chart.
_TEMPLATE_TOKENS = 40  # At most, for a chat template's marks and default system prompt.
_tickets = count()


def fewest_tokens(request: Request) -> int:
    """A low estimate of a prompt's tokens, for a tokenizer that takes whole words and three digits at a time."""
    return sum(map(_pieces, _text(request).split("\n"))) + _IMAGE_TOKENS[0] * len(request.images)


@lru_cache(maxsize=256)  # Most of a prompt's lines are in every prompt.
def _pieces(line: str) -> int:
    return len(_PIECES.findall(line))


def most_tokens(request: Request) -> int:
    """A high estimate of a prompt's tokens, for a tokenizer that splits long words and takes a digit at a time."""
    text = _text(request)
    marks = len("".join(_WORD_PIECE.sub("a", text).split()))  # Each piece of a word, digit or sign.
    pieces = marks + text.count("\n") + len(_SPACED_NUMBER.findall(text))
    return pieces + _TEMPLATE_TOKENS + _IMAGE_TOKENS[1] * len(request.images)


def _text(request: Request) -> str:
    return "\n".join([*(message.text for message in request.messages), request.prefill])


def cost(backend: BackendSettings, input_tokens: float, output_tokens: float, embedding_tokens: float = 0) -> float:
    input_price, output_price = backend.input_price or 0, backend.output_price or 0
    embedding_price = input_price if backend.embedding_price is None else backend.embedding_price
    return (input_tokens * input_price + output_tokens * output_price + embedding_tokens * embedding_price) / 1e6


class Tokens(NamedTuple):
    """A count of each kind of token that has its own price."""

    input: int = 0
    output: int = 0
    embedding: int = 0

    def plus(self, other: "Tokens", times: int = 1) -> "Tokens":
        return Tokens(*(own + times * more for own, more in zip(self, other, strict=True)))


class _Uncounted(Enum):
    UNCOUNTED = "The service may charge for the try, and gave no count of its tokens."


UNCOUNTED: Final = _Uncounted.UNCOUNTED
Billed = Tokens | _Uncounted


def billed_for(reply: Reply) -> Billed:
    if not reply.input_tokens and (reply.text or reply.reasoning or reply.stop_reason in (TOO_LARGE, TOO_DEEP)):
        return UNCOUNTED
    return Tokens(reply.input_tokens, reply.output_tokens)


class FailedTry(Exception):
    """A try that gave nothing to use. `billed` is None if it was free."""

    def __init__(self, message: str, billed: Billed | None = None) -> None:
        super().__init__(message)
        self.billed = billed


class UnfitService(FailedTry, InputError):
    """A reply shows that the service cannot do what the run needs."""


class Till(Protocol):
    """Where a run's tries are counted. Many threads may call it, and each try has a `ticket` of its own."""

    def hold(self, ticket: Hashable, expected: Tokens, stopping: Event) -> None:
        """Wait until the cap has room for a try, and set that aside. Raise `RunStopped` if it never will have."""

    def settle(self, ticket: Hashable, used: Tokens | None) -> None:
        """Count what a try used, in place of anything set aside for it. With None, what was set aside stands."""


@dataclass(frozen=True)
class Purse:
    """Pays for tries at a till. If it is `capped`, each waits for room first."""

    till: Till
    capped: bool
    stopping: Event

    def pay(self, attempt: Callable[[], tuple[Result, Billed]], estimate: Callable[[], Tokens]) -> Result:
        """Make one try. If the service does not say what that used, it counts as the high `estimate`."""
        ticket = next(_tickets)
        if self.capped:
            self.till.hold(ticket, estimate(), self.stopping)
        billed: Billed | None = None
        try:
            result, billed = attempt()
            return result
        except FailedTry as error:
            billed = error.billed
            raise
        finally:
            if billed is UNCOUNTED:
                self.till.settle(ticket, None if self.capped else estimate())
            else:
                self.till.settle(ticket, billed or Tokens())


@dataclass(frozen=True)
class Paid:
    """A model whose every call is paid for from a purse."""

    model: Model
    purse: Purse

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        return [self.purse.pay(partial(self._attempt, one), partial(_most_for, one)) for one in requests]

    def _attempt(self, request: Request) -> tuple[Reply, Billed]:
        [reply] = self.model.complete([request])
        if self.purse.capped and reply.text and not reply.input_tokens:
            problem = "The server reports no token usage, so spending cannot be capped. Leave out --max-cost."
            raise UnfitService(problem, UNCOUNTED)
        return reply, billed_for(reply)


def _most_for(request: Request) -> Tokens:
    return Tokens(most_tokens(request), request.max_tokens)
