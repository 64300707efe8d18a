"""From the policies that a user names to loaded ones."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from retail_audit.core.arguments import archivable_arguments
from retail_audit.core.errors import InputError, require_extra, unknown_name
from retail_audit.core.settings.backtest import Conventions
from retail_audit.core.settings.model import GATEWAY_SETTINGS, BackendSettings
from retail_audit.policies.catalogue import DAILY_RULES, INTRADAY_RULES, STRATEGIES, argument_names, check_arguments
from retail_audit.policies.daily.base import ModelStrategy, Strategy, WindowStrategy
from retail_audit.policies.registry import PolicyChoice, pacing_of
from retail_audit.runner.task import PolicyDecider

_NAMES = re.compile(r"[\w\s,-]+")
_ALL_RULES = "rules"


@dataclass(frozen=True, kw_only=True)
class PolicyEntry:
    """A policy as the manifest records it.

    Attributes:
        label: Its name in results.
        args: A built-in strategy's `arguments`, defaults included, so that a changed default makes another run.
        version: That of a built-in strategy's logic and prompts.
        code_hash: Of the user's code, or of the knowledge base that a built-in strategy reads.
        stepped: Whether it is asked close by close, or works out a window at once.
        sizing: How the account sizes its orders.
        warm_up: The window's bars that pass before its first decision.
    """

    label: str
    name: str
    args: Mapping[str, Any] | None = None
    version: int | None = None
    code_hash: str | None = None
    stepped: bool = True
    asks_model: bool = False
    sizing: str = "target"
    warm_up: int = 0

    @property
    def reads(self) -> bool:
        """Whether it is handed the documents."""
        return self.stepped or "embedder" in (self.args or {})


@dataclass(frozen=True)
class Contender:
    """One of a backtest's policies: either a built-in `strategy`, or a `decider` that was loaded by name.

    `given` names the strategy's arguments that the user set.
    """

    entry: PolicyEntry
    strategy: Strategy | None = None
    decider: PolicyDecider | None = None
    given: frozenset[str] = frozenset()

    @property
    def history_needed(self) -> int:
        return self.strategy.history_needed() - self.entry.warm_up if self.strategy else 0

    def with_arguments(self, changes: Mapping[str, Any]) -> Self:
        """The strategy with some arguments changed to values that are known to be good. It keeps what it has read."""
        strategy = copy(self.strategy)
        assert strategy
        vars(strategy).update(changes)
        entry = replace(self.entry, args=archivable_arguments(strategy.arguments()), version=strategy.version)
        return replace(self, entry=entry, strategy=strategy)


def load_contenders(
    policy: Any,
    args: Mapping[str, Any] | None,
    conventions: Conventions,
    backend: BackendSettings,
    has_model: bool,
    home: Path | None,
) -> list[Contender]:
    """Load a backtest's policies. `args` go to every plug-in, and to each built-in strategy that has them."""
    shared = archivable_arguments(args) or {}
    listed = list(_listed(("llm" if has_model else _ALL_RULES) if policy is None else policy))
    if not listed:
        raise InputError("The list of policies is empty. Name one, or leave it out for the seven rules.")
    plug_ins = sum(not _is_built_in(spec) for spec, _, _ in listed)
    if not has_model and not plug_ins:
        backend.refuse_unused("A run of built-in strategies with no --model", ())
    contenders, known = [], set()
    for spec, label, own in listed:
        taken = {
            name: value for name, value in shared.items() if not _is_built_in(spec) or name in argument_names(spec)
        }
        known |= taken.keys() | set(argument_names(spec))
        pacing = backend if plug_ins == 1 and not has_model and not _is_built_in(spec) else _pacing(spec, backend)
        choice = PolicyChoice(spec=spec, arguments={**taken, **own} or None, backend=pacing, home=home)
        contenders.append(_load_contender(choice, label, conventions))
    if unknown := shared.keys() - known:
        raise unknown_name("argument", min(unknown), sorted(known), "" if known else "These policies take none.")
    _check_together([contender.entry for contender in contenders], has_model)
    return contenders


def _load_contender(choice: PolicyChoice, label: str | None, conventions: Conventions) -> Contender:
    name = choice.spec
    if name not in STRATEGIES:
        decider = PolicyDecider.load(choice, "backtest", also=[_ALL_RULES])
        name, code_hash = decider.subject.name, decider.subject.code_hash
        entry = PolicyEntry(label=label or name, name=name, args=choice.arguments, code_hash=code_hash)
        return Contender(entry, decider=decider)
    kind = STRATEGIES[name]
    require_extra(f"--policy {name}", kind.extra, *kind.packages)
    check_arguments(name, choice.arguments)
    strategy = kind(**{**(kind.package_defaults if conventions.package_rules else {}), **(choice.arguments or {})})
    inputs_hash = strategy.read_inputs(choice.home)
    entry = PolicyEntry(
        label=label or name,
        name=name,
        args=archivable_arguments(strategy.arguments()),
        version=strategy.version,
        code_hash=inputs_hash,
        asks_model=isinstance(strategy, ModelStrategy),
    )
    if isinstance(strategy, WindowStrategy):
        entry = replace(
            entry,
            stepped=False,
            sizing=strategy.package_sizing if conventions.package_rules else entry.sizing,
            warm_up=strategy.history_needed() if conventions.warm_up_inside and not strategy.trains else 0,
        )
    return Contender(entry, strategy, given=frozenset(choice.arguments or ()))


def _listed(policy: Any) -> Iterator[tuple[Any, str | None, Mapping[str, Any]]]:
    """Each policy, with the label and the arguments that are its own."""
    for one in policy if isinstance(policy, list | tuple) else [policy]:
        if isinstance(one, Mapping):
            if unknown := one.keys() - {"policy", "name", "args"}:
                raise unknown_name("key of a policy:", min(map(str, unknown)), ("policy", "name", "args"))
            if "policy" not in one or not isinstance(one.get("name", ""), str):
                raise InputError('A policy\'s table needs "policy", and may have a "name" in text and "args".')
            if one["policy"] == _ALL_RULES:
                raise InputError('"rules" is seven policies, so it takes no name or args. Give each its own table.')
            yield one["policy"], one.get("name"), archivable_arguments(one.get("args")) or {}
        elif isinstance(one, str) and _NAMES.fullmatch(one):
            for name in filter(None, map(str.strip, one.split(","))):
                yield from ((spec, None, {}) for spec in (DAILY_RULES if name == _ALL_RULES else [name]))
        else:
            yield one, None, {}


def _is_built_in(spec: Any) -> bool:
    return spec in STRATEGIES or spec in INTRADAY_RULES


def _pacing(spec: Any, backend: BackendSettings) -> BackendSettings:
    """The back-end settings that a policy is sure to have a use for, where several share them."""
    names = pacing_of(spec) if isinstance(spec, str) else ()
    if backend.gateway and not _is_built_in(spec):
        names += GATEWAY_SETTINGS
    return BackendSettings(**{name: vars(backend)[name] for name in names})


def _check_together(entries: Sequence[PolicyEntry], has_model: bool) -> None:
    label, times = Counter(entry.label for entry in entries).most_common(1)[0]
    if times > 1:
        raise InputError(f"Two policies are called {label}. Keep one, or give each a name in a study file.")
    if impostors := [entry.name for entry in entries if entry.label == "buy-and-hold" != entry.name]:
        raise InputError(f"buy-and-hold is the baseline's name. Call {impostors[0]} something else.")
    asking = [entry.label for entry in entries if entry.asks_model]
    if asking and not has_model:
        raise InputError(f"--policy {asking[0]} needs a --model, as in --model hf:ibm-granite/granite-4.0-350m.")
    if has_model and not asking:
        raise InputError("None of the policies asks the --model. Add --policy llm or llm-cot, or leave it out.")
