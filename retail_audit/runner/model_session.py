"""The one way from a user's choice of model to one that is pinned, loaded, retried and capped."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from retail_audit.core.errors import InputError
from retail_audit.core.model import Backend, Model, Reply, Request, Sizing
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models import registry
from retail_audit.models.budget import Paid, Purse, Till
from retail_audit.models.embeddings import require_embedder
from retail_audit.models.function import FunctionModel
from retail_audit.models.registry import FUNCTION, OWN_FUNCTION, back_end_of, is_function, split_name
from retail_audit.models.retry import Retrying
from retail_audit.policies.plugins.importer import Code, given_code, named_code
from retail_audit.runner.reply_cache import Pending, Remembering

if TYPE_CHECKING:  # It needs an extra.
    from retail_audit.models.hosted.embeddings import HostedEncoder

log = logging.getLogger(__name__)

ModelChoice: TypeAlias = str | ModelSettings | Callable[..., Any]
PASSED_FUNCTION = f"{FUNCTION}:function"  # The name of a model that was passed as a function, until it is loaded.


def given_model(model: ModelChoice) -> tuple[ModelSettings, Code | None]:
    """Turn a public function's `model` argument into settings, and the code if it is a function itself."""
    if callable(model):
        return ModelSettings(name=PASSED_FUNCTION), given_code(model)
    if not isinstance(model, str | ModelSettings):
        raise InputError(f"model is a {type(model).__name__}. Give a name, ModelSettings or a function.")
    return ModelSettings(name=model) if isinstance(model, str) else model, None


def model_code(name: str, home: Path | None = None) -> Code | None:
    """Find the user's function that a model's name stands for, if it stands for one."""
    return named_code(split_name(name)[1], home, "model", OWN_FUNCTION) if is_function(name) else None


@dataclass(frozen=True)
class ChosenModel:
    """A model whose settings have been checked. Making one loads no weights, and needs no network.

    Attributes:
        given: The model as the user chose it.
        settings: The same with its defaults, and once it is pinned, with its revision and number type.
        args: Arguments for a function.
        home: Where a function's relative path starts, if not the working folder.
    """

    given: ModelSettings
    settings: ModelSettings
    backend: BackendSettings
    args: Mapping[str, Any] | None = None
    home: Path | None = None
    code: Code | None = None
    function: FunctionModel | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls,
        given: ModelSettings,
        backend: BackendSettings,
        code: Code | None = None,
        *,
        args: Mapping[str, Any] | None = None,
        home: Path | None = None,
        prices_weights: bool = False,
    ) -> Self:
        """Check a model. With `prices_weights`, a local one may be given prices, which the caller has a use for."""
        if prices_weights and back_end_of(given.name).weights and backend.max_cost is None:
            backend = replace(backend, input_price=None, output_price=None)
        own = backend
        if backend.embedding_price is not None and not back_end_of(given.name).paid:  # The cap is for the embedder.
            own = replace(backend, embedding_price=None, max_cost=None)
        settings = registry.with_defaults(given, own)
        if not (code := code or model_code(given.name, home)):
            return cls(given, settings, backend)
        function = FunctionModel(code.target, args, replace(given, name=f"{FUNCTION}:{code.name}"), own)
        return cls(given, function.settings, backend, args, home, code, function)

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def code_hash(self) -> str | None:
        return self.code.hash if self.code else None

    @property
    def unchecked(self) -> tuple[str, ...]:
        return self.code.unchecked if self.code else ()

    @property
    def width(self) -> int:
        """How many calls it takes at once."""
        if self.function:
            return self.function.batch_size
        return self.backend.batch_size or back_end_of(self.name).batch_size

    @property
    def concurrent(self) -> bool:
        """Whether each call has a thread of its own. Otherwise they go in batches."""
        return self.width > 1 if self.function else back_end_of(self.name).threaded

    @property
    def weights_key(self) -> tuple[Any, ...]:
        """What two choices must have in common to share a loaded model."""
        model, backend = self.settings, self.backend
        service = backend.base_url, backend.timeout, backend.assume_finished
        placement = *service, backend.device, backend.tensor_parallel, backend.context
        takes_embeddings = model.latent is not None and back_end_of(model.name).restarts_for_latent
        return takes_embeddings, model.name, model.revision, model.dtype, repr(backend.engine_options), placement


class ModelSession:
    """Keeps models loaded from one run to the next, and lets go of them when others are needed."""

    def __init__(self) -> None:
        self._loaded: dict[tuple[Any, ...], Backend] = {}

    def holds(self, model: ChosenModel) -> bool:
        return model.weights_key in self._loaded

    def load(self, models: Sequence[ChosenModel]) -> None:
        needed = {model.weights_key: model for model in models if not model.function}
        if needed.keys() <= self._loaded.keys():
            return
        for key in self._loaded.keys() - needed.keys():
            self._loaded.pop(key).close()
        for key, model in needed.items():
            if key not in self._loaded:
                settings = model.settings
                log.info("Loading %s%s.", settings.name, f" ({settings.dtype})" if settings.dtype else "")
                self._loaded[key] = registry.load_model(settings, model.backend)

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].close()

    def width(self, model: ChosenModel, conversation: tuple[int, bool] | None) -> int:
        """How many episodes a loaded model takes at once.

        Some can work that out from the `conversation`: its most tokens, and whether replies are written out.
        """
        loaded = self._loaded.get(model.weights_key)
        if conversation and isinstance(loaded, Sizing) and model.backend.batch_size is None:
            return loaded.batch_size(*conversation)
        return model.width

    @contextmanager
    def calling(self, model: ChosenModel, stopping: Event, pending: Pending | None, cap: Till) -> Iterator[Model]:
        """Yield a loaded model whose calls are retried until `stopping`, kept in `pending`, and held under `cap`."""
        with ExitStack() as stack:
            called: Model = (
                stack.enter_context(closing(model.function)) if model.function else self._loaded[model.weights_key]
            )
            if back_end_of(model.name).paid:
                if model.given.temperature is not None and model.settings.temperature is not None:
                    called = _UsersTemperature(called)
                called = Paid(called, Purse(cap, model.backend.max_cost is not None, stopping))
            if model.concurrent:
                called = Retrying(called, model.backend.retries, stopping)
            if pending is not None:
                called = Remembering(called, pending, own_code=bool(model.code))
            yield called


@dataclass(frozen=True)
class _UsersTemperature:
    """Sends the temperature among the user's options, so that it is not taken for a default that may be dropped."""

    model: Model

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        marked = [replace(one, options={**one.options, "temperature": one.temperature}) for one in requests]
        return self.model.complete(marked)


def hosted_encoder(name: str, backend: BackendSettings, stopping: Event, cap: Till) -> "HostedEncoder":
    """Connect to a hosted embedder, whose calls are retried until `stopping`, and held under `cap`."""
    source = require_embedder(name)
    from retail_audit.models.hosted.embeddings import HostedEncoder

    return HostedEncoder(source, backend, Purse(cap, backend.max_cost is not None, stopping), stopping)
