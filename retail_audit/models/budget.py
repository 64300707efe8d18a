"""Estimates of a request's tokens and cost, and a spending cap that concurrent calls cannot pass together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Condition

from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.model import Model, Reply, Request
from retail_audit.core.settings.model import BackendSettings

_PIECES = re.compile(r"\d{1,3}|[^\W\d]+|[^\w\s]+")
_WORD_PIECE = re.compile(r"[A-Za-z][A-Za-z]{0,5}")  # A plain first letter lets the search skip ahead.
_SPACED_NUMBER = re.compile(r" \d")
_IMAGE_TOKENS = (64, 400)  # For one chart.
_TEMPLATE_TOKENS = 40  # At most, for a chat template's marks and default system prompt.
_MARGIN = 1.2


def fewest_tokens(request: Request) -> int:
    """A low estimate of a prompt's tokens, for a tokenizer that takes whole words and three digits at a time."""
    return len(_PIECES.findall(_text(request))) + _IMAGE_TOKENS[0] * len(request.images)


def most_tokens(request: Request) -> int:
    """A high estimate of a prompt's tokens, for a tokenizer that splits long words and takes a digit at a time."""
    text = _text(request)
    marks = len("".join(_WORD_PIECE.sub("a", text).split()))  # Each piece of a word, digit or sign.
    pieces = marks + text.count("\n") + len(_SPACED_NUMBER.findall(text))
    return pieces + _TEMPLATE_TOKENS + _IMAGE_TOKENS[1] * len(request.images)


def _text(request: Request) -> str:
    return "\n".join([*(message.text for message in request.messages), request.prefill])


def cost(backend: BackendSettings, input_tokens: float, output_tokens: float) -> float:
    return (input_tokens * (backend.input_price or 0) + output_tokens * (backend.output_price or 0)) / 1e6


class SpendingCap:
    """What is spent, and what is set aside for calls under way, by all the models that share a cap.

    Services differ widely in what they count for an image, so the estimate grows whenever a call exceeds it.
    """

    def __init__(self, spent: float) -> None:
        self._spent = spent
        self._excess = 1.0
        self._set_aside: list[float] = []
        self._settled = Condition()

    def complete(self, model: Model, backend: BackendSettings, requests: Sequence[Request]) -> list[Reply]:
        """Make some calls, after setting aside the most that they could cost."""
        cap = backend.max_cost
        assert cap is not None
        expected = sum(cost(backend, most_tokens(request), request.max_tokens) for request in requests)
        with self._settled:
            while self._spent + sum(self._set_aside) + (most := expected * self._excess) > cap:
                if not self._set_aside:
                    raise RunStopped(
                        f"{self._spent:.4g} is spent, and another call could pass the --max-cost of {cap:g}. "
                        "Raise it to go on."
                    )
                self._settled.wait()
            self._set_aside.append(most)
        replies: list[Reply] = []
        try:
            replies = model.complete(requests)
        finally:
            with self._settled:
                self._set_aside.remove(most)
                paid = sum(cost(backend, reply.input_tokens, reply.output_tokens) for reply in replies)
                self._spent += paid
                if paid > most:
                    self._excess = max(self._excess, _MARGIN * paid / expected)
                self._settled.notify_all()
        if any(reply.text and not reply.input_tokens for reply in replies):
            raise InputError("The server reports no token usage, so spending cannot be capped. Leave out --max-cost.")
        return replies


@dataclass(frozen=True)
class Capped:
    """A model whose calls are held under a cap."""

    model: Model
    backend: BackendSettings
    cap: SpendingCap

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        return self.cap.complete(self.model, self.backend, requests)
