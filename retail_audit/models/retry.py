"""Bounded retries. A service's trouble stops the run, and is never scored as the model's failure."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from threading import Event
from typing import TypeVar

from retail_audit.core.errors import RunStopped
from retail_audit.core.model import Model, Reply, Request
from retail_audit.models.budget import Billed, FailedTry, Tokens

Result = TypeVar("Result")

FIRST_WAIT_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30.0
_LONGEST_RETRY_AFTER_SECONDS = 120.0
RATE_ADVICE = "That is a rate limit, so lower --batch-size or raise --retries."
_OUTAGE_ADVICE = "The fault is the service's, so try again later."


class Transient(FailedTry):
    """A rate limit, outage or garbled response: the same call may succeed later. `advice` is for when none does."""

    def __init__(
        self, message: str, retry_after: float | None = None, billed: Billed | None = None, advice: str = _OUTAGE_ADVICE
    ) -> None:
        super().__init__(message, billed)
        self.retry_after = retry_after
        self.advice = advice


def retry(call: Callable[[], Result], retries: int, stopping: Event) -> Result:
    """Repeat `call` while it raises `Transient`, up to `retries` more times. Once `stopping` is set, no call starts.

    It waits as long as the service asks, or else twice as long each time.
    """
    tries, wait, backoff = 0, 0.0, FIRST_WAIT_SECONDS
    while not stopping.wait(wait):
        try:
            return call()
        except Transient as trouble:
            tries += 1
            if tries > retries:
                after = "After 1 try" if tries == 1 else f"After {tries} tries"
                raise RunStopped(f"{after}, {trouble}. {trouble.advice}") from None
            if (trouble.retry_after or 0) > _LONGEST_RETRY_AFTER_SECONDS:
                raise RunStopped(f"{trouble}, and asks for a wait of {trouble.retry_after:,.0f} seconds.") from None
            wait = backoff if trouble.retry_after is None else trouble.retry_after
            wait *= random.uniform(1, 1.25)  # So that calls refused together do not return together.
            backoff = min(2 * backoff, _LONGEST_BACKOFF_SECONDS)
    raise RunStopped("The run is stopping.")


@dataclass(frozen=True)
class Retrying:
    """Retries a model's calls. A reply's token counts include those of the tries that were thrown away."""

    model: Model
    retries: int
    stopping: Event

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        return [self._persist(request) for request in requests]

    def _persist(self, request: Request) -> Reply:
        wasted: list[Tokens] = []

        def attempt() -> Reply:
            try:
                return self.model.complete([request])[0]
            except Transient as trouble:
                if isinstance(trouble.billed, Tokens):
                    wasted.append(trouble.billed)
                raise

        reply = retry(attempt, self.retries, self.stopping)
        return reduce(_with_usage, wasted, reply)


def _with_usage(reply: Reply, more: Tokens) -> Reply:
    return replace(reply, input_tokens=reply.input_tokens + more.input, output_tokens=reply.output_tokens + more.output)
