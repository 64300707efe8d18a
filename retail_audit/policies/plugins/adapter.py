"""A user's function or class, as a policy."""

import copy
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from retail_audit.core.errors import InputError
from retail_audit.core.policy import Answer, Observation, Past
from retail_audit.core.text import count
from retail_audit.core.user_code import Caller, check_call, is_async, unbound
from retail_audit.policies.answers import checked_decision
from retail_audit.policies.plugins.state import StateKeeper, shared_sizes

log = logging.getLogger(__name__)

INTERFACE = "Give a function of one observation, or a class with decide(obs)."
_INTERFACE = "decide_batch takes a list of observations, and returns a list with an answer for each."


@dataclass
class _Actor:
    """It is filled in at its first decision, so a class that fails to build disturbs no call under way."""

    past: Past
    decide: Callable[[Observation], Any] | None = None
    instance: Any = None
    keeper: StateKeeper | None = None


def attributes_of(actor: Any) -> Mapping[str, Any]:
    """Those of a stock-day's own instance, if it has one."""
    return getattr(actor.instance, "__dict__", {}) if isinstance(actor, _Actor) else {}


def decides_singly(target: Any) -> bool:
    inner = unbound(target)
    return callable(getattr(inner, "decide", None)) or (callable(inner) and not inspect.isclass(inner))


class PluginPolicy:
    """A class gets `arguments` when it is built, and anything else with each observation."""

    def __init__(self, target: Any, arguments: Mapping[str, Any], caller: Caller) -> None:
        self.batch_size = 1  # So each decision is archived before the next is asked for.
        self._target = target
        self._arguments = arguments
        self._caller = caller
        inner = unbound(target)
        self._is_class = inspect.isclass(inner)
        self._warned: set[str] = set()
        self._kind = inner if self._is_class else type(inner)
        self._shared = shared_sizes(self._kind)
        self._has_instances = callable(getattr(inner, "decide", None))
        if not decides_singly(target):
            raise InputError(f"{caller.name} is not a policy. {INTERFACE}")
        decide = inner.decide if self._has_instances else target
        self._is_async = is_async(decide)
        check_call(caller.name, target if self._is_class else decide, int(not self._is_class), arguments, INTERFACE)

    def begin(self, past: Past) -> _Actor:
        return _Actor(past)

    def decide(self, actors: Sequence[_Actor], observations: Sequence[Observation]) -> list[Answer]:
        for actor in actors:
            if actor.decide is None:
                self._build(actor)
        return [self._answer(actor, obs) for actor, obs in zip(actors, observations, strict=True)]

    def _build(self, actor: _Actor) -> None:
        arguments = copy.deepcopy(self._arguments)  # A list among them must not carry one stock-day into the next.
        if not self._has_instances:
            actor.decide = partial(self._target, **arguments)
            return
        if shared_sizes(self._kind) != self._shared:
            self._warn_once(
                "changes a list, dict or set that belongs to its class. That carries one stock-day into the next, "
                "can reveal later prices, and is lost on a resume. Create it in __init__."
            )

        def build() -> bool:
            instance = self._target(**arguments) if self._is_class else copy.deepcopy(self._target)
            actor.instance, actor.keeper = instance, StateKeeper(instance)
            restored = not actor.past or actor.keeper.restore(actor.past[-1][1].state)
            actor.decide = instance.decide if self._is_class else partial(instance.decide, **arguments)
            return restored

        if not self._caller.call(build, "at the start of a stock-day", on_loop=self._is_async):
            self._replay(actor)

    def _answer(self, actor: _Actor, obs: Observation) -> Answer:
        assert actor.decide
        caller, when = self._caller, f"at step {obs.step}"
        value = caller.call(partial(actor.decide, obs), when)
        with caller.guarded(when):
            decision = checked_decision(value, caller.name, obs, caller.secrets)
            state = actor.keeper.capture() if actor.keeper else None
        if actor.keeper and (state is None or caller.secrets.within(state)):
            self._warn_once(
                "has attributes that cannot be archived, so a resume would ask it again for the finished steps of "
                "the stock-days under way. Define get_state and set_state, and leave keys out, to avoid that."
            )
            return Answer(decision)
        return Answer(decision, state=state)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s %s", self._caller.name, message)

    def _replay(self, actor: _Actor) -> None:
        name, past = self._caller.name, actor.past
        log.warning("Replaying %d steps to rebuild the state of %s. Their archived decisions stand.", len(past), name)
        changed = sum(self._answer(actor, obs).decision.action != then.decision.action for obs, then in past)
        if changed:
            log.warning("It answered %d of them differently, so its state may differ. Draw from obs.seed.", changed)


def has_batch_form(target: Any) -> bool:
    return callable(getattr(unbound(target), "decide_batch", None))


class BatchPolicy:
    """A class is built once, and that instance serves every stock-day, so it has no state to archive."""

    def __init__(self, target: Any, arguments: Mapping[str, Any], caller: Caller) -> None:
        self.batch_size = 64
        self._target = target
        self._arguments = copy.deepcopy(arguments)
        self._caller = caller
        inner = unbound(target)
        self._is_async = is_async(inner.decide_batch)
        self._decide: Callable[[list[Observation]], Any] | None = None
        if inspect.isclass(inner):
            check_call(caller.name, target, 0, arguments, _INTERFACE)
        else:
            bound = (target.args, target.keywords) if isinstance(target, partial) else ((), {})
            check_call(caller.name, partial(inner.decide_batch, *bound[0], **bound[1]), 1, arguments, _INTERFACE)
            self._decide = partial(inner.decide_batch, *bound[0], **{**bound[1], **self._arguments})

    def forget(self) -> None:
        """Have a class built again before the next decision."""
        if inspect.isclass(unbound(self._target)):
            self._decide = None

    def begin(self, past: Past) -> None:
        return None

    def decide(self, actors: Sequence[Any], observations: Sequence[Observation]) -> list[Answer]:
        caller, step = self._caller, observations[0].step
        if self._decide is None:
            build = partial(self._target, **self._arguments)
            self._decide = caller.call(build, "as it was built", on_loop=self._is_async).decide_batch
        assert self._decide
        when = f"in decide_batch at step {step}"
        values = caller.call(partial(self._decide, list(observations)), when)
        is_list = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim == 1)
        if not is_list or len(values) != len(observations):
            got = count(len(values), "answer") if is_list else f"a value of type {type(values).__name__}"
            asked = count(len(observations), "observation")
            raise InputError(f"{caller.name} returned {got} for {asked} at step {step}. {_INTERFACE}")
        with caller.guarded(when):
            pairs = zip(values, observations, strict=True)
            return [Answer(checked_decision(value, caller.name, obs, caller.secrets)) for value, obs in pairs]
