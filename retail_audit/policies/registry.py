"""From what a user gave as a policy to a loaded one, in any study. `catalogue` lists the built-in names."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from retail_audit.core.arguments import resolve_arguments
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.market import LONG_FLAT
from retail_audit.core.redaction import Secrets
from retail_audit.core.settings.fields import StudyName
from retail_audit.core.settings.model import POLICY_PACING, BackendSettings
from retail_audit.core.user_code import ASYNC_BATCH_SIZE, Caller, is_async, unbound
from retail_audit.models.registry import BACK_ENDS, is_model
from retail_audit.policies.answers import PolicyInterface
from retail_audit.policies.catalogue import AGENTS, INTRADAY_RULES, MARKET_RULES, names
from retail_audit.policies.external import command, url
from retail_audit.policies.external.process import PipeTransport
from retail_audit.policies.external.protocol import OutsidePolicy, Transport
from retail_audit.policies.external.url import Address
from retail_audit.policies.interface import Interface
from retail_audit.policies.intraday.rules import RulePolicy
from retail_audit.policies.market.answers import TraderInterface
from retail_audit.policies.market.long_flat import LongFlatTraders
from retail_audit.policies.market.rules import RuleTraders
from retail_audit.policies.own_calls import GatedCalls, OwnCalls
from retail_audit.policies.plugins.adapter import BatchPolicy, PluginPolicy, decides_singly, has_batch_form
from retail_audit.policies.plugins.importer import OWN_CODE, Code, given_code, installed_policies, named_code

_COMMAND_PACING = ("batch_size", "timeout")
_INTERFACES: dict[StudyName, Interface[Any, Any]] = {
    "intraday": PolicyInterface(),
    "backtest": PolicyInterface(),
    "market": TraderInterface(),
}

# Starts a policy for one run, and cleans up after it. The event says that the run is stopping.
# It yields a `Policy`, which in the market takes its observations and returns `Turn`s.
Start = Callable[[Event], AbstractContextManager[Any]]


@dataclass(frozen=True, kw_only=True)
class PolicyChoice:
    """A policy as the user gave it.

    Attributes:
        home: Where its relative paths start, if not the working folder.
        long_flat: It is an intraday policy that is to trade in the market.
    """

    spec: Any = field(repr=False)
    arguments: Mapping[str, Any] | None = None
    backend: BackendSettings = field(default_factory=BackendSettings)
    home: Path | None = None
    long_flat: bool = False


@dataclass(frozen=True, kw_only=True)
class LoadedPolicy:
    """A policy that is ready to start. Loading starts no process, and makes no connection.

    Attributes:
        batch_size: How many episodes, or traders, are asked at once.
        uses: The back-end settings that it takes, and "arg" if it takes arguments.
        batched: It answers for many episodes in one call.
        concurrent: Each episode under way is asked by a thread of its own.
        start_singly: Starts the `decide` of a policy that runs through its `decide_batch`.
        rule: The name of a built-in rule. An intraday one can also decide many whole stock-days at once.
    """

    name: str
    start: Start
    batch_size: int
    uses: frozenset[str] = frozenset()
    batched: bool = False
    concurrent: bool = False
    code_hash: str | None = None
    code: Code | None = None
    start_singly: Start | None = None
    rule: str | None = None

    @property
    def unchecked(self) -> tuple[str, ...]:
        """What the policy uses that `code_hash` does not cover."""
        if self.code:
            return self.code.unchecked
        return ("the agent's code",) if is_outside(self.name.removeprefix(LONG_FLAT)) and self.code_hash is None else ()


def load_policy(choice: PolicyChoice, study: StudyName = "intraday", also: Sequence[str] = ()) -> LoadedPolicy:
    """Load a built-in rule, an entry point, `file.py:name`, `module:name`, `cmd:...`, a URL, or a callable.

    Models, agents and daily strategies are not loaded here: a study builds the last two from `catalogue`. A setting
    that the policy has no use for is refused, except in the market, where another trader may use it. A mistyped
    name is matched against the study's built-in names, and `also` against these.
    """
    loaded = _load(choice, study, also)
    if study != "market":
        if choice.arguments and "arg" not in loaded.uses:
            raise InputError(f"The built-in rule {loaded.name} takes no arguments. Leave out --arg.")
        choice.backend.refuse_unused(loaded.name, loaded.uses)
    return loaded


def is_outside(spec: str) -> bool:
    return spec.startswith(command.PREFIX) or "://" in spec


def public_name(spec: str) -> str:
    """The name of a policy with any key or password left out."""
    if spec.startswith(command.PREFIX):
        return command.Command(spec).name(with_folders=True)
    return Address(spec).name if is_outside(spec) else spec


def policy_name(spec: Any) -> str:
    """The name under which a run records a policy. The user's code is not loaded for it."""
    if not isinstance(spec, str):
        return given_code(spec).name
    if spec.startswith(command.PREFIX):
        return command.Command(spec).name()
    return Address(spec).name if is_outside(spec) else Path(spec).name


def pacing_of(spec: str) -> tuple[str, ...]:
    """The back-end settings that a policy is sure to have a use for, to judge by its name."""
    if spec.startswith(command.PREFIX):
        return _COMMAND_PACING
    return POLICY_PACING if is_outside(spec) else ()


def _load(choice: PolicyChoice, study: StudyName, also: Sequence[str]) -> LoadedPolicy:
    spec = choice.spec
    if choice.long_flat and study == "market":
        return _as_trader(_load(choice, "intraday", also))
    if not isinstance(spec, str):
        return _users_own(choice, lambda own_calls: _in_process(given_code(spec), choice, study, own_calls))
    if spec in (MARKET_RULES if study == "market" else INTRADAY_RULES):
        rule = RuleTraders(spec) if study == "market" else RulePolicy(spec)
        return LoadedPolicy(
            name=spec, start=lambda stopping: nullcontext(rule), batch_size=rule.batch_size, batched=True, rule=spec
        )
    if spec in AGENTS and study != "market":
        raise InputError(f"{spec} is built in, and needs a --model. Give both to generate or backtest.")
    if is_outside(spec):
        if choice.backend.gateway and not spec.startswith(command.PREFIX):
            raise InputError(
                "A URL agent runs in an environment of its own, so --gateway cannot lead its calls. "
                "Give it as cmd:COMMAND or as Python code, or leave --gateway out."
            )
        return _users_own(choice, partial(_outside, choice, _INTERFACES[study]))
    if is_model(spec):
        raise InputError(f'"{spec}" is a model. Pass it as --model.')
    find = partial(_find_code, spec, choice.home, study, also)
    return _users_own(choice, lambda own_calls: _in_process(find(), choice, study, own_calls))


def _users_own(choice: PolicyChoice, load: Callable[[OwnCalls], LoadedPolicy]) -> LoadedPolicy:
    """Load the user's code or command, behind the gateway if they asked for one."""
    service = choice.backend.gateway
    own_calls = GatedCalls(service, choice.arguments) if service else OwnCalls()
    with own_calls.importing():
        loaded = load(own_calls)
    return replace(loaded, uses=loaded.uses | set(own_calls.uses))


def _as_trader(loaded: LoadedPolicy) -> LoadedPolicy:
    @contextmanager
    def start(stopping: Event) -> Iterator[object]:
        with loaded.start(stopping) as policy:
            yield LongFlatTraders(policy)

    return replace(loaded, name=LONG_FLAT + loaded.name, start=start, start_singly=None)


def _find_code(spec: str, home: Path | None, study: StudyName, also: Sequence[str]) -> Code:
    """Import `file.py:name`, `module:name` or an entry point."""
    noun, advice = _INTERFACES[study].noun, OWN_CODE
    if study == "market":  # There, models are listed among the traders.
        models = ", ".join(f"{prefix}:{back_end.example}" for prefix, back_end in BACK_ENDS.items())
        advice = f"A model is one of {models}. {OWN_CODE}"
    if ":" in spec:
        return named_code(spec, home, noun, advice)
    installed = installed_policies()
    if spec not in installed:
        shown = re.sub(r"(?s)[\s?@].*", "...", spec)  # The rest of a command or an address may hold a key.
        raise unknown_name(noun, shown, dict.fromkeys([*also, *names(study), *sorted(installed)]), advice)
    if len(installed[spec]) > 1:
        raise InputError(f'Several packages install a {noun} "{spec}". Give {" or ".join(sorted(installed[spec]))}.')
    return replace(named_code(installed[spec].pop(), None), name=spec)


def _in_process(code: Code, choice: PolicyChoice, study: StudyName, own_calls: OwnCalls) -> LoadedPolicy:
    arguments, keys = resolve_arguments(choice.arguments)
    in_market, inner = study == "market", unbound(code.target)
    batched = has_batch_form(code.target) and not in_market
    waits = is_async(inner.decide_batch if batched else getattr(inner, "decide", inner))
    secrets = Secrets([*keys, *own_calls.secrets])
    caller = Caller(code.name, code.target, secrets, choice.backend.timeout if waits else None)
    singly = partial(PluginPolicy, _INTERFACES[study], code.target, arguments, caller, own_calls)
    policy = BatchPolicy(code.target, arguments, caller, own_calls) if batched else singly()
    uses = {"arg"}
    if waits:
        uses.add("timeout")
    if waits or not (in_market or choice.long_flat):  # The market's plain code is never run in threads.
        uses.add("batch_size")
        # One at a time, the gateway can tell which decision each call belongs to.
        usual = ASYNC_BATCH_SIZE if waits and not batched and not choice.backend.gateway else policy.batch_size
        policy.batch_size = choice.backend.batch_size or usual

    @contextmanager
    def start(build: Callable[[], object], stopping: Event) -> Iterator[object]:
        with own_calls.running(), closing(caller):
            yield build()

    return LoadedPolicy(
        name=code.name,
        start=partial(start, lambda: policy),
        batch_size=policy.batch_size,
        uses=frozenset(uses),
        batched=batched,
        concurrent=waits if in_market else not batched and policy.batch_size > 1,
        code_hash=code.hash,
        code=code,
        start_singly=partial(start, singly) if batched and decides_singly(code.target) else None,
    )


def _outside(choice: PolicyChoice, interface: Interface[Any, Any], own_calls: OwnCalls) -> LoadedPolicy:
    spec, backend = choice.spec, choice.backend
    agent = command.Command(spec, choice.home) if spec.startswith(command.PREFIX) else Address(spec)
    if isinstance(agent, Address):
        name, code_hash, batch_size = agent.name, None, backend.batch_size or url.BATCH_SIZE
    else:
        agent.program()  # Refuse a missing one now.
        name, code_hash, batch_size = agent.name(), agent.code_hash(), backend.batch_size or 1
    arguments, keys = resolve_arguments(choice.arguments)
    secrets = Secrets([*keys, *agent.keys, *own_calls.secrets], agent.doubtful)

    def connect(stopping: Event) -> Transport:
        if isinstance(agent, Address):
            return url.HttpTransport(agent, secrets, backend, stopping)
        return PipeTransport(name, agent, secrets, backend.timeout)

    @contextmanager
    def start(stopping: Event) -> Iterator[object]:
        with own_calls.running(), closing(connect(stopping)) as channel:
            yield OutsidePolicy(interface, name, channel, arguments, secrets, batch_size, own_calls)

    uses = frozenset(["arg", *pacing_of(spec)])
    return LoadedPolicy(name=name, start=start, batch_size=batch_size, uses=uses, concurrent=True, code_hash=code_hash)
