"""What stands between a run and its model: loading it once, and retrying, keeping and capping its calls."""

import logging
from collections.abc import Callable
from threading import Event
from typing import Any, Self

from retail_audit.core.model import Backend, Model
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models.budget import Capped
from retail_audit.models.retry import Retrying
from retail_audit.runner.reply_cache import Pending, Remembering

log = logging.getLogger(__name__)


class ModelHolder:
    """Keeps one model loaded, under a key that says what it can stand in for.

    `spent` is the cost so far of everything that shares the spending cap.
    """

    def __init__(self) -> None:
        self.spent = 0.0
        self._loaded: tuple[Any, Backend] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._loaded:
            (_, backend), self._loaded = self._loaded, None
            backend.close()

    def _holds(self, key: Any) -> bool:
        return self._loaded is not None and self._loaded[0] == key

    def _held(self, key: Any, model: ModelSettings, load: Callable[[], Backend]) -> Backend:
        if not self._holds(key):
            self.__exit__()
            log.info("Loading %s%s.", model.name, f" ({model.dtype})" if model.dtype else "")
            self._loaded = key, load()
        assert self._loaded
        return self._loaded[1]


def wrapped(
    model: Model,
    backend: BackendSettings,
    *,
    retry_until: Event | None,
    pending: Pending | None,
    own_code: bool,
    spent: float,
) -> Model:
    """Calls are retried only if there is an event to end that, and kept only if there is a place for them."""
    if retry_until is not None:
        model = Retrying(model, backend.retries, retry_until)
    if pending is not None:
        model = Remembering(model, pending, own_code=own_code)
    if backend.max_cost is not None:  # Outermost, so that a remembered call is counted, once.
        model = Capped(model, backend, backend.max_cost, spent)
    return model
