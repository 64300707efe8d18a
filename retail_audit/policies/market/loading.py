"""From a market trader's name to the trader. Loading reads no weights, starts no process and makes no connection."""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any

from retail_audit.core.arguments import resolve_arguments
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.market import Traders
from retail_audit.core.redaction import Secrets
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.core.user_code import ASYNC_BATCH_SIZE, Caller, is_async, parameters_of, unbound
from retail_audit.models.function import FunctionModel
from retail_audit.models.registry import FUNCTION, honours, is_function, is_model, split_name, with_defaults
from retail_audit.policies.external import command, url
from retail_audit.policies.external.process import Pipes
from retail_audit.policies.external.url import Address
from retail_audit.policies.market.plugins import OutsideTraders, PluginTraders
from retail_audit.policies.market.rules import RULES, RuleTraders
from retail_audit.policies.plugins.importer import OWN_CODE, Code, given_code, installed_policies, named_code
from retail_audit.policies.registry import is_outside, pacing_of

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
    if not isinstance(spec, str):
        return _in_process(given_code(spec), backend, args)
    if spec in RULES:
        return LoadedTrader(name=spec, start=lambda stack, stopping: RuleTraders(spec))
    if is_model(spec):
        return _model(spec, settings, backend, args)
    if is_outside(spec):
        return _outside(spec, backend, args)
    if ":" in spec:
        return _in_process(named_code(spec, None, "trader", _ADVICE), backend, args)
    installed = installed_policies()
    if spec not in installed:
        shown = re.sub(r"(?s)[\s?@].*", "...", spec)  # The rest of a command or an address may hold a key.
        raise unknown_name("trader", shown, [*RULES, *sorted(installed)], _ADVICE)
    first, *others = sorted(installed[spec])
    if others:
        raise InputError(f'Several packages install "{spec}". Give {" or ".join([first, *others])}.')
    return _in_process(replace(named_code(first, None), name=spec), backend, args)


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


def _in_process(code: Code, backend: BackendSettings, args: Mapping[str, Any] | None) -> LoadedTrader:
    arguments, keys = resolve_arguments(args)
    inner = unbound(code.target)
    waits = is_async(getattr(inner, "decide", inner))
    caller = Caller(code.name, code.target, Secrets(keys), backend.timeout if waits else None)
    traders = PluginTraders(code.target, arguments, caller)

    def start(stack: ExitStack, stopping: Event) -> Traders:
        stack.enter_context(closing(caller))
        return traders

    return LoadedTrader(
        name=code.name,
        uses=frozenset(["arg", *["batch_size", "timeout"] * waits]),
        width=(backend.batch_size or ASYNC_BATCH_SIZE) if waits else 1,
        concurrent=waits,
        code_hash=code.hash,
        code=code,
        start=start,
    )


def _outside(spec: str, backend: BackendSettings, args: Mapping[str, Any] | None) -> LoadedTrader:
    agent = command.Command(spec) if spec.startswith(command.PREFIX) else Address(spec)
    arguments, keys = resolve_arguments(args)
    secrets = Secrets([*keys, *agent.keys], agent.doubtful)
    if isinstance(agent, Address):
        name, code_hash, width = agent.name, None, url.BATCH_SIZE
    else:
        agent.program()
        name, code_hash, width = agent.name(), agent.code_hash(), 1

    def start(stack: ExitStack, stopping: Event) -> Traders:
        if isinstance(agent, Address):
            return OutsideTraders(name, url.Web(agent, secrets, backend, stopping), arguments, secrets)
        pipes = stack.enter_context(closing(Pipes(name, agent, secrets, backend.timeout)))
        return OutsideTraders(name, pipes, arguments, secrets)

    uses = frozenset(["arg", *pacing_of(spec)])
    return LoadedTrader(
        name=name, uses=uses, width=backend.batch_size or width, concurrent=True, code_hash=code_hash, start=start
    )
