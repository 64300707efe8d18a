"""A spending cap that concurrent calls cannot run past together."""

from collections.abc import Sequence
from threading import Condition

from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.model import Model, Reply, Request
from retail_audit.core.settings.intraday import BackendSettings
from retail_audit.models.tokens import most_tokens

_MARGIN = 1.2


def cost(backend: BackendSettings, input_tokens: float, output_tokens: float) -> float:
    return (input_tokens * (backend.input_price or 0) + output_tokens * (backend.output_price or 0)) / 1e6


class Capped:
    """Sets aside the most that a call could cost before making it. `spent` is what earlier work cost.

    Services differ widely in what they count for an image, so the estimate grows whenever a call exceeds it.
    """

    def __init__(self, model: Model, backend: BackendSettings, cap: float, spent: float) -> None:
        self._model = model
        self._backend = backend
        self._cap = cap
        self._spent = spent
        self._excess = 1.0
        self._set_aside: list[float] = []
        self._settled = Condition()

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        expected = sum(cost(self._backend, most_tokens(request), request.max_tokens) for request in requests)
        with self._settled:
            while self._spent + sum(self._set_aside) + (most := expected * self._excess) > self._cap:
                if not self._set_aside:
                    raise RunStopped(
                        f"{self._spent:.4g} is spent, and another call could pass the --max-cost of {self._cap:g}. "
                        "Raise it to go on."
                    )
                self._settled.wait()
            self._set_aside.append(most)
        replies: list[Reply] = []
        try:
            replies = self._model.complete(requests)
        finally:
            with self._settled:
                self._set_aside.remove(most)
                paid = sum(cost(self._backend, reply.input_tokens, reply.output_tokens) for reply in replies)
                self._spent += paid
                if paid > most:
                    self._excess = max(self._excess, _MARGIN * paid / expected)
                self._settled.notify_all()
        if any(reply.text and not reply.input_tokens for reply in replies):
            raise InputError("The server reports no token usage, so spending cannot be capped. Leave out --max-cost.")
        return replies
