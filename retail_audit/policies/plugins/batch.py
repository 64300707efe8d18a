"""The batch form: a user's `decide_batch`, which answers for many stock-days in one call."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from retail_audit.core.errors import InputError
from retail_audit.core.policy import Answer, Observation, Past
from retail_audit.core.text import count
from retail_audit.core.user_code import Caller, check_call, is_async, unbound
from retail_audit.policies.plugins.answers import checked_decision

_INTERFACE = "decide_batch takes a list of observations, and returns a list with an answer for each."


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
