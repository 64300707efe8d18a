"""The language model that a backtest's policies ask."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from retail_audit.core.errors import InputError
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models.function import FunctionModel
from retail_audit.models.registry import FUNCTION, OWN_FUNCTION, honours, is_function, split_name, with_defaults
from retail_audit.policies.plugins.importer import Code, given_code, named_code

ModelChoice = str | ModelSettings | Callable[..., Any]
_INTRADAY = ("price_list", "chart_minutes", "summary", "consistency", "template", "latent")


@dataclass(frozen=True)
class Mind:
    """Making one loads no weights. `given` is the model as the user chose it, and `settings` has the defaults too."""

    given: ModelSettings
    settings: ModelSettings
    backend: BackendSettings
    function: FunctionModel | None = None
    code: Code | None = None

    @classmethod
    def of(cls, model: ModelChoice, backend: BackendSettings, home: Path | None = None, target: Any = None) -> Self:
        """`target` is the function behind a `model` that is only named after it."""
        if callable(model):
            target, model = model, f"{FUNCTION}:function"
        if not isinstance(model, str | ModelSettings):
            raise InputError(f"model is a {type(model).__name__}. Give a name, ModelSettings or a function.")
        given = ModelSettings(name=model) if isinstance(model, str) else model
        for name in _INTRADAY:
            if vars(given)[name] != getattr(ModelSettings, name):
                raise InputError(f"{name} is a setting of the intraday audit. Leave it out of a backtest.")
        if not honours(given.name, "max_cost") and backend.max_cost is None and not is_function(given.name):
            backend = replace(backend, input_price=None, output_price=None)  # They still price a local model's tokens.
        settings = with_defaults(given, backend)
        if not is_function(given.name):
            return cls(given, settings, backend)
        code = given_code(target) if target else named_code(split_name(given.name)[1], home, "model", OWN_FUNCTION)
        function = FunctionModel(code.target, None, replace(given, name=f"{FUNCTION}:{code.name}"), backend)
        return cls(given, function.settings, backend, function, code)
