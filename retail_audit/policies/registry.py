"""From a policy's name to the policy, and to a digest of its code."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import Any

from retail_audit.core.arguments import resolve_arguments
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.policy import Policy
from retail_audit.core.redaction import Secrets
from retail_audit.core.settings.model import POLICY_PACING, BackendSettings
from retail_audit.core.user_code import ASYNC_BATCH_SIZE, Caller, is_async, unbound
from retail_audit.models.registry import is_model
from retail_audit.policies.agents.catalogue import is_agent
from retail_audit.policies.external import command, url
from retail_audit.policies.external.process import Pipes
from retail_audit.policies.external.protocol import OutsidePolicy
from retail_audit.policies.external.url import Address
from retail_audit.policies.intraday import rules
from retail_audit.policies.plugins.adapter import BatchPolicy, PluginPolicy, decides_singly, has_batch_form
from retail_audit.policies.plugins.importer import OWN_CODE, Code, given_code, installed_policies, named_code

_COMMAND_PACING = ("batch_size", "timeout")

# Starts a policy for one run, and cleans up after it. The event says that the run is stopping.
Start = Callable[[Event], AbstractContextManager[Policy]]


@dataclass(frozen=True, kw_only=True)
class PolicyChoice:
    """A policy as the user gave it. `home` is where its relative paths start, if not the working folder."""

    spec: Any = field(repr=False)
    arguments: Mapping[str, Any] | None = None
    backend: BackendSettings = field(default_factory=BackendSettings)
    home: Path | None = None


@dataclass(frozen=True)
class LoadedPolicy:
    """Loading starts no process, and makes no connection."""

    name: str
    code_hash: str | None
    start: Start
    side_by_side: bool = False  # Several stock-days are under way at once.
    concurrent: bool = False  # Each stock-day under way is asked for by a thread of its own.
    code: Code | None = None
    start_singly: Start | None = None  # The `decide` of a policy that runs through its `decide_batch`.
    rule: str | None = None  # The name of a built-in rule, which can also decide many whole stock-days at once.

    @property
    def unchecked(self) -> tuple[str, ...]:
        """What the policy uses that `code_hash` does not cover."""
        if self.code:
            return self.code.unchecked
        return ("the agent's code",) if is_outside(self.name) and self.code_hash is None else ()


def load_policy(choice: PolicyChoice, also: Sequence[str] = ()) -> LoadedPolicy:
    """Load a built-in name, an entry point, `file.py:name`, `module:name`, `cmd:...`, a URL, or a callable.

    A mistyped name is `also` matched against these.
    """
    spec = choice.spec
    if not isinstance(spec, str):
        return _in_process(given_code(spec), choice)
    if spec in rules.NAMES:
        if choice.arguments:
            raise InputError(f"The built-in rule {spec} takes no arguments. Leave out --arg.")
        choice.backend.refuse_unused(spec, ())
        return LoadedPolicy(
            spec, None, lambda stopping: nullcontext(rules.RulePolicy(spec)), side_by_side=True, rule=spec
        )
    if is_agent(spec):
        raise InputError(f"{spec} is built in, and needs a --model. Give both to generate or backtest.")
    if is_outside(spec):
        return _command(choice) if spec.startswith(command.PREFIX) else _url(choice)
    if is_model(spec):
        raise InputError(f'"{spec}" is a model. Pass it as --model.')
    return _in_process(named_code(spec, choice.home) if ":" in spec else _entry_point(spec, also), choice)


def is_outside(spec: str) -> bool:
    return spec.startswith(command.PREFIX) or "://" in spec


def public_name(spec: str) -> str:
    """`spec` with no key in it."""
    if spec.startswith(command.PREFIX):
        return command.Command(spec).name(with_folders=True)
    return Address(spec).name if is_outside(spec) else spec


def pacing_of(spec: str) -> tuple[str, ...]:
    """The back-end settings that a policy is sure to have a use for, to judge by its name."""
    return _COMMAND_PACING if spec.startswith(command.PREFIX) else POLICY_PACING if is_outside(spec) else ()


def _entry_point(name: str, also: Sequence[str]) -> Code:
    installed = installed_policies()
    if name not in installed:
        first_word = re.split(r"[\s?@]", name)[0]  # The rest of a command or an address may hold a key.
        shown = name if name == first_word else f"{first_word}..."
        raise unknown_name("policy", shown, [*also, *rules.NAMES, *sorted(installed)], OWN_CODE)
    if len(installed[name]) > 1:
        raise InputError(f'Several packages install a policy "{name}". Give {" or ".join(sorted(installed[name]))}.')
    return replace(named_code(installed[name].pop(), None), name=name)


def _in_process(code: Code, choice: PolicyChoice) -> LoadedPolicy:
    arguments, keys = resolve_arguments(choice.arguments)
    batched, inner = has_batch_form(code.target), unbound(code.target)
    waits = is_async(inner.decide_batch if batched else getattr(inner, "decide", inner))
    caller = Caller(code.name, code.target, Secrets(keys), choice.backend.timeout if waits else None)
    policy = (BatchPolicy if batched else PluginPolicy)(code.target, arguments, caller)
    choice.backend.refuse_unused(code.name, ["batch_size"] + ["timeout"] * waits)
    usual = ASYNC_BATCH_SIZE if waits and not batched else policy.batch_size
    policy.batch_size = choice.backend.batch_size or usual

    @contextmanager
    def start(stopping: Event) -> Iterator[Policy]:
        with closing(caller):
            yield policy

    @contextmanager
    def start_singly(stopping: Event) -> Iterator[Policy]:
        with closing(caller):
            yield PluginPolicy(code.target, arguments, caller)

    return LoadedPolicy(
        code.name,
        code.hash,
        start,
        side_by_side=batched or policy.batch_size > 1,
        concurrent=not batched and policy.batch_size > 1,
        code=code,
        start_singly=start_singly if batched and decides_singly(code.target) else None,
    )


def _command(choice: PolicyChoice) -> LoadedPolicy:
    given, backend = command.Command(choice.spec, choice.home), choice.backend
    name, width = given.name(), backend.batch_size or 1
    backend.refuse_unused(name, _COMMAND_PACING)
    given.program()
    arguments, keys = resolve_arguments(choice.arguments)
    secrets = Secrets([*keys, *given.keys], given.doubtful)

    @contextmanager
    def start(stopping: Event) -> Iterator[Policy]:
        with closing(Pipes(name, given, secrets, backend.timeout)) as pipes:
            yield OutsidePolicy(name, pipes, arguments, secrets, width)

    return LoadedPolicy(name, given.code_hash(), start, side_by_side=width > 1, concurrent=True)


def _url(choice: PolicyChoice) -> LoadedPolicy:
    address, backend = Address(choice.spec), choice.backend
    width = backend.batch_size or url.BATCH_SIZE
    backend.refuse_unused(address.name, POLICY_PACING)
    arguments, keys = resolve_arguments(choice.arguments)
    secrets = Secrets([*keys, *address.keys], address.doubtful)

    @contextmanager
    def start(stopping: Event) -> Iterator[Policy]:
        with closing(url.Web(address, secrets, backend, stopping)) as channel:
            yield OutsidePolicy(address.name, channel, arguments, secrets, width)

    return LoadedPolicy(address.name, None, start, side_by_side=width > 1, concurrent=True)
