"""A user's function or class, in the batch form that a run drives."""

import copy
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

import numpy as np

from retail_audit.core.errors import InputError
from retail_audit.core.policy import Answer, Observation, Past
from retail_audit.core.text import count
from retail_audit.core.user_code import Caller, check_call, is_async, unbound
from retail_audit.policies.answers import checked_decision
from retail_audit.policies.interface import Interface, Obs, Record
from retail_audit.policies.own_calls import OwnCalls
from retail_audit.policies.plugins.state import StateKeeper, shared_sizes

log = logging.getLogger(__name__)

_BATCH_USAGE = "decide_batch takes a list of observations, and returns a list with an answer for each."


@dataclass
class _Actor:
    """One episode's copy of the user's code.

    It is filled in at its first decision, so a class that fails to build disturbs no call under way.
    """

    past: Sequence[tuple[Any, Any]]
    decide: Callable[[Any], Any] | None = None
    instance: Any = None
    keeper: StateKeeper | None = None


def attributes_of(actor: Any) -> Mapping[str, Any]:
    """The attributes of an episode's own instance, if it has one."""
    return getattr(actor.instance, "__dict__", {}) if isinstance(actor, _Actor) else {}


def has_instances(target: Any) -> bool:
    """Whether each episode gets a copy of its own: of a class, or of an object with `decide`."""
    return callable(getattr(unbound(target), "decide", None))


def decides_singly(target: Any) -> bool:
    inner = unbound(target)
    return has_instances(target) or (callable(inner) and not inspect.isclass(inner))


class PluginPolicy(Generic[Obs, Record]):
    """Asks a function, or an instance of a class for each episode, one decision at a time.

    A class gets `arguments` when it is built, and anything else gets them with each observation.
    """

    def __init__(
        self,
        interface: Interface[Obs, Record],
        target: Any,
        arguments: Mapping[str, Any],
        caller: Caller,
        own_calls: OwnCalls,
    ) -> None:
        self._own_calls = own_calls
        self.batch_size = 1  # So each decision is archived before the next is asked for.
        self._interface: Interface[Obs, Record] = interface
        self._target = target
        self._arguments = arguments
        self._caller = caller
        inner = unbound(target)
        self._is_class = inspect.isclass(inner)
        self._warned: set[str] = set()
        self._kind = inner if self._is_class else type(inner)
        self._shared = shared_sizes(self._kind)
        self._has_instances = has_instances(target)
        if not decides_singly(target):
            raise InputError(f"{caller.name} is not a {interface.noun}. {interface.usage}")
        decide = inner.decide if self._has_instances else target
        self._is_async = is_async(decide)
        if self._is_class:
            check_call(caller.name, target, 0, arguments, interface.usage)
        else:
            check_call(caller.name, decide, 1, arguments, interface.usage)

    def begin(self, past: Sequence[tuple[Obs, Record]]) -> _Actor:
        return _Actor(tuple(past))

    def decide(self, actors: Sequence[_Actor], observations: Sequence[Obs]) -> list[Record]:
        name = self._caller.name
        if resumed := [actor for actor in actors if actor.decide is None and actor.past]:
            self._own_calls.answers(name, 0, partial(self._answers, resumed, ()))
        return self._own_calls.answers(name, len(actors), partial(self._answers, actors, observations))

    def _answers(self, actors: Sequence[_Actor], observations: Sequence[Obs]) -> list[Record]:
        """Build those that need it, and ask as many as there are observations."""
        for actor in actors:
            if actor.decide is None:
                self._build(actor)
        return [self._answer(actor, obs) for actor, obs in zip(actors, observations, strict=False)]

    def _build(self, actor: _Actor) -> None:
        arguments = copy.deepcopy(self._arguments)  # A list among them must not carry one episode into the next.
        if not self._has_instances:
            actor.decide = partial(self._target, **arguments)
            return
        episode = self._interface.episode
        if shared_sizes(self._kind) != self._shared:
            self._warn_once(
                f"changes a list, dict or set that belongs to its class. That carries one {episode} into the next, "
                "can reveal later prices, and is lost on a resume. Create it in __init__."
            )

        def build() -> bool:
            instance = self._target(**arguments) if self._is_class else copy.deepcopy(self._target)
            actor.instance, actor.keeper = instance, StateKeeper(instance)
            restored = not actor.past or actor.keeper.restore(actor.past[-1][1].state)
            actor.decide = instance.decide if self._is_class else partial(instance.decide, **arguments)
            return restored

        if not self._caller.call(build, f"at the start of a {episode}", on_loop=self._is_async):
            self._replay(actor)

    def _answer(self, actor: _Actor, obs: Obs) -> Record:
        assert actor.decide
        interface, caller, when = self._interface, self._caller, self._interface.when(obs)
        value = caller.call(partial(actor.decide, interface.own_copy(obs)), when)
        with caller.guarded(when):
            record = interface.check_value(value, obs, caller.name, caller.secrets)
            if not actor.keeper:
                return record
            state = actor.keeper.capture()
        if state is None or caller.secrets.within(state):
            self._warn_once(
                f"has attributes that cannot be archived, so a resume would ask it again for the finished "
                f"{interface.steps} of each {interface.episode} under way. Define get_state and set_state, "
                "and leave keys out, to avoid that."
            )
            return record
        return replace(record, state=state)

    def _replay(self, actor: _Actor) -> None:
        self._warn_once(
            f"is shown its finished {self._interface.steps} again. "
            "Replaying them rebuilds its state, and the archived decisions stand."
        )
        alike = [self._interface.acts_alike(self._answer(actor, obs), archived) for obs, archived in actor.past]
        if not all(alike):
            self._warn_once("answered some of them differently, so its state may differ. Draw from obs.seed.")

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s %s", self._caller.name, message)


def has_batch_form(target: Any) -> bool:
    return callable(getattr(unbound(target), "decide_batch", None))


class BatchPolicy:
    """Asks a `decide_batch` about many stock-days at once. One instance serves them all, so no state is archived."""

    def __init__(self, target: Any, arguments: Mapping[str, Any], caller: Caller, own_calls: OwnCalls) -> None:
        self.batch_size = 64
        self._own_calls = own_calls
        self._target = target
        self._arguments = copy.deepcopy(arguments)
        self._caller = caller
        inner = unbound(target)
        self._is_async = is_async(inner.decide_batch)
        self._decide: Callable[[list[Observation]], Any] | None = None
        if inspect.isclass(inner):
            check_call(caller.name, target, 0, arguments, _BATCH_USAGE)
        else:
            bound = (target.args, target.keywords) if isinstance(target, partial) else ((), {})
            check_call(caller.name, partial(inner.decide_batch, *bound[0], **bound[1]), 1, arguments, _BATCH_USAGE)
            self._decide = partial(inner.decide_batch, *bound[0], **{**bound[1], **self._arguments})

    def forget(self) -> None:
        """Have a class built again before the next decision."""
        if inspect.isclass(unbound(self._target)):
            self._decide = None

    def begin(self, past: Past) -> None:
        return None

    def decide(self, actors: Sequence[Any], observations: Sequence[Observation]) -> list[Answer]:
        return self._own_calls.answers(self._caller.name, len(observations), partial(self._answers, observations))

    def _answers(self, observations: Sequence[Observation]) -> list[Answer]:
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
            raise InputError(f"{caller.name} returned {got} for {asked} at step {step}. {_BATCH_USAGE}")
        with caller.guarded(when):
            pairs = zip(values, observations, strict=True)
            return [Answer(checked_decision(value, caller.name, obs, caller.secrets)) for value, obs in pairs]
