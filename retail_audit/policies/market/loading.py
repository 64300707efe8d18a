"""From a market trader's name to the trader. Loading reads no weights, starts no process and makes no connection."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any

from retail_audit.core.market import Traders
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.core.user_code import is_async, parameters_of
from retail_audit.models.function import FunctionModel
from retail_audit.models.registry import FUNCTION, honours, is_function, is_model, split_name, with_defaults
from retail_audit.policies.plugins.importer import OWN_CODE, Code, named_code
from retail_audit.policies.registry import PolicyChoice, load_policy

_ASKING = ("max_tokens", "temperature", "revision", "dtype", "options")
_MAX_TOKENS, _TEMPERATURE = 1024, 1.0
_ADVICE = f"A model is hf:NAME, vllm:NAME, openai:NAME or anthropic:NAME. {OWN_CODE}"


@dataclass(frozen=True, kw_only=True)
class LoadedTrader:
    """Either `start` or `model` is set.

    Attributes:
        uses: The settings of the market's models and of the back end that it honours, and "arg" if it takes any.
        width: How many of its traders are asked at once. None is all of them.
        concurrent: Each is asked by a thread of its own, and not in a batch.
        start: Starts it for one run, and leaves the cleaning up to the stack.
    """

    name: str
    uses: frozenset[str] = frozenset()
    width: int | None = None
    concurrent: bool = False
    code_hash: str | None = None
    code: Code | None = None
    start: Callable[[ExitStack, Event], Traders] | None = None
    model: ModelSettings | None = None
    backend: BackendSettings = field(default_factory=BackendSettings)
    function: FunctionModel | None = None


def load_trader(
    spec: Any, settings: MarketSettings, backend: BackendSettings, args: Mapping[str, Any] | None
) -> LoadedTrader:
    """A rule, a model, an entry point, `file.py:name`, `module:name`, `cmd:...`, a URL, or a function or class."""
    if isinstance(spec, str) and is_model(spec):
        return _model(spec, settings, backend, args)
    loaded = load_policy(PolicyChoice(spec=spec, arguments=args, backend=backend), "market")
    return LoadedTrader(
        name=loaded.name,
        uses=loaded.uses,
        width=loaded.batch_size,
        concurrent=loaded.concurrent,
        code_hash=loaded.code_hash,
        code=loaded.code,
        start=lambda stack, stopping: stack.enter_context(loaded.start(stopping)),
    )


def _model(
    name: str, settings: MarketSettings, backend: BackendSettings, args: Mapping[str, Any] | None
) -> LoadedTrader:
    """In a mix, each model is given only the settings that it can honour."""
    code = named_code(split_name(name)[1], None, "model", _ADVICE) if is_function(name) else None
    uses = {setting for setting in (*_ASKING, *vars(backend)) if honours(name, setting)} - {"allow_failures"}
    if code:
        uses -= {"max_tokens", "temperature"} - set(parameters_of(code.target))
        uses -= set() if is_async(code.target) else {"timeout"}
        name = f"{FUNCTION}:{code.name}"
    own = BackendSettings(**{setting: value for setting, value in vars(backend).items() if setting in uses})
    given = ModelSettings(name=name, **{setting: getattr(settings, setting) for setting in _ASKING if setting in uses})
    function = FunctionModel(code.target, args, given, own) if code else None
    model = function.settings if function else with_defaults(given, own)
    temperature = _TEMPERATURE if given.temperature is None and model.temperature is not None else model.temperature
    return LoadedTrader(
        name=name,
        uses=frozenset({*uses, "reply", "note_length", *["arg"] * bool(code)}),
        width=function.batch_size if function else backend.batch_size,
        concurrent=function.batch_size > 1 if function else honours(name, "base_url"),
        code_hash=code.hash if code else None,
        code=code,
        model=replace(model, reply=settings.reply, max_tokens=given.max_tokens or _MAX_TOKENS, temperature=temperature),
        backend=own,
        function=function,
    )
