"""Bounded retries. A service's trouble stops the run, and is never scored as the model's failure."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from threading import Event
from typing import TypeVar

from retail_audit.core.errors import RunStopped
from retail_audit.core.model import Model, Reply, Request

Result = TypeVar("Result")

FIRST_WAIT_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30.0
_LONGEST_RETRY_AFTER_SECONDS = 120.0


class Transient(Exception):
    """A rate limit, outage or garbled response: the same call may succeed later. `billed` is what it used."""

    def __init__(self, message: str, retry_after: float | None = None, billed: Reply | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.billed = billed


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
                advice = "If it is a rate limit, lower --batch-size or raise --retries."
                raise RunStopped(f"After {tries} tries, {trouble}. {advice}") from None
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
        wasted: list[Reply] = []

        def attempt() -> Reply:
            try:
                return self.model.complete([request])[0]
            except Transient as trouble:
                wasted.append(trouble.billed or Reply(None))
                raise

        reply = retry(attempt, self.retries, self.stopping)
        return reduce(_with_usage, wasted, reply)


def _with_usage(reply: Reply, other: Reply) -> Reply:
    return replace(
        reply,
        input_tokens=reply.input_tokens + other.input_tokens,
        output_tokens=reply.output_tokens + other.output_tokens,
    )
