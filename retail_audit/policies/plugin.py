"""A user's function or class, as a policy."""

import copy
import inspect
import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from retail_audit.core.errors import AuditError, InputError, RunStopped
from retail_audit.core.policy import Answer, Decision, Observation, Past
from retail_audit.core.text import one_line
from retail_audit.policies.state import StateKeeper, shared_sizes

log = logging.getLogger(__name__)

_INTERFACE = "Give a function of one observation, or a class with decide(obs) that can be built with no arguments."


@dataclass(frozen=True)
class _Actor:
    decide: Callable[[Observation], Any]
    keeper: StateKeeper | None = None


class PluginPolicy:
    """Runs one stock-day at a time, so each decision is archived before the next is asked for."""

    batch_size = 1

    def __init__(self, name: str, target: Any) -> None:
        self._name = name
        self._target = target
        inner: Any = target.func if isinstance(target, partial) else target
        self._is_class = inspect.isclass(inner)
        self._warned: set[str] = set()
        self._kind = inner if self._is_class else type(inner)
        self._shared = shared_sizes(self._kind)
        self._file = source_file(inner)
        self._has_instances = callable(getattr(inner, "decide", None))
        if not self._has_instances and (self._is_class or not callable(target)):
            raise InputError(f"{name} is not a policy. {_INTERFACE}")
        if inspect.iscoroutinefunction(inner.decide if self._has_instances else inner):
            raise InputError(f"{name} is async. Wrap it in a plain function that calls asyncio.run.")
        if self._is_class:
            self._check_arguments(target)
        elif not self._has_instances:
            self._check_arguments(target, "obs")

    def begin(self, past: Past) -> _Actor:
        if not self._has_instances:
            return _Actor(self._target)
        if shared_sizes(self._kind) != self._shared:
            self._warn_once(
                "changes a list, dict or set that belongs to its class. That carries one stock-day into the next, "
                "can reveal later prices, and is lost on a resume. Create it in __init__."
            )
        with self._guarded("at the start of a stock-day"):
            instance = self._target() if self._is_class else copy.deepcopy(self._target)
            keeper = StateKeeper(instance)
            actor = _Actor(instance.decide, keeper)
            restored = not past or keeper.restore(past[-1][1].state)
        if not restored:
            self._replay(actor, past)
        return actor

    def decide(self, actors: Sequence[_Actor], observations: Sequence[Observation]) -> list[Answer]:
        return [self._answer(actor, obs) for actor, obs in zip(actors, observations, strict=True)]

    def _answer(self, actor: _Actor, obs: Observation) -> Answer:
        with self._guarded(f"at step {obs.step}"):
            decision = self._checked(actor.decide(obs), obs.step)
            state = actor.keeper.capture() if actor.keeper else None
        if actor.keeper and state is None:
            self._warn_once(
                "has attributes that cannot be archived, so a resume would ask it again for the finished steps of "
                "one stock-day. Define get_state and set_state to avoid that."
            )
        return Answer(decision, state=state)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s %s", self._name, message)

    def _replay(self, actor: _Actor, past: Past) -> None:
        log.warning(
            "Replaying %d steps to rebuild the state of %s. Their archived decisions stand.", len(past), self._name
        )
        changed = sum(self._answer(actor, obs).decision.action != then.decision.action for obs, then in past)
        if changed:
            log.warning("It answered %d of them differently, so its state may differ. Draw from obs.seed.", changed)

    def _checked(self, value: Any, step: int) -> Decision:
        given = value if isinstance(value, Decision) else Decision(value)
        action, probability = given.action, given.probability

        def refuse(what: str, shown: Any, fix: str) -> InputError:
            return InputError(f"{self._name} returned the {what} {one_line(repr(shown))} at step {step}. {fix}")

        if action is not None and not (isinstance(action, Real | np.bool_) and action in (0, 1)):
            raise refuse("action", action, "Return 1 for long, 0 for flat, or None for a failed decision.")
        if probability is not None and not (isinstance(probability, Real) and 0 <= probability <= 1):
            raise refuse("probability", probability, "Give a number from 0 to 1, or None.")
        if not isinstance(given.memo, str | None):
            raise refuse("memo", given.memo, "Give text, or None.")
        if given.failure is not None and (action is not None or not isinstance(given.failure, str)):
            raise refuse("failure", given.failure, "A failure is text, and goes with an action of None.")
        return Decision(
            None if action is None else int(action),
            given.memo,
            None if probability is None else float(probability),
            (given.failure or "the policy gave no action") if action is None else None,
        )

    def _check_arguments(self, target: Any, *arguments: str) -> None:
        try:
            inspect.signature(target).bind(*arguments)
        except TypeError as error:
            raise InputError(f"{self._name} cannot be called as a policy ({error}). {_INTERFACE}") from error
        except ValueError:
            pass  # Compiled callables have no signature to check.

    @contextmanager
    def _guarded(self, when: str) -> Iterator[None]:
        try:
            yield
        except AuditError:
            raise
        except (Exception, SystemExit) as error:
            raise RunStopped(f"{self._name} raised {describe_error(error, self._file)} {when}.") from error


def source_file(target: Any) -> Path | None:
    named = inspect.unwrap(target) if inspect.isclass(target) or inspect.isroutine(target) else type(target)
    try:
        return Path(inspect.getfile(named))
    except (TypeError, OSError):
        return None


def describe_error(error: BaseException, file: Path | None) -> str:
    """The error, and the last line of the user's file that it passed through."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) == file]
    place = f" ({file.name} line {frames[-1].lineno})" if frames and file else ""
    return f"{type(error).__name__}: {one_line(str(error), 300)}{place}"
