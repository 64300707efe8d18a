"""Plays a policy through a few episodes for `check`, going on past its mistakes so as to find them all."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from threading import Event
from typing import Any

import numpy as np

from retail_audit.checker.shared_state import generator_positions
from retail_audit.checker.simulated_episodes import Choice, Course
from retail_audit.core.errors import AuditError
from retail_audit.core.policy import Policy
from retail_audit.core.seeds import derive_seed
from retail_audit.core.user_code import Unanswered
from retail_audit.policies.external.protocol import OutsidePolicy
from retail_audit.policies.market.long_flat import LongFlatTraders
from retail_audit.policies.plugins.adapter import attributes_of
from retail_audit.policies.registry import Start

Cell = tuple[int, int]  # An episode's row, and a step.
ERRORED = Choice(None, "an error")
_MOST_RESTARTS = 12
_MOST_OPENING_ERRORS = 40


class GaveUp(Exception):
    """The check ends early, since going on would take long and show nothing new."""


@dataclass
class Trial:
    """The answers of one pass. `generators` is where the random generators stood after each step, from step 0."""

    answers: dict[Cell, Choice] = field(default_factory=dict)
    given: dict[Cell, tuple[Any, Any]] = field(default_factory=dict)  # Each observation, and the answer as it came.
    generators: dict[Cell, dict[str, Any]] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)  # For each step, or round of steps.


class TrialRunner:
    """Runs passes over a course. `errors` gathers what went wrong in all of them."""

    def __init__(self, course: Course) -> None:
        self.course = course
        self.rows, self.decoy = range(course.size), course.size
        self.errors: list[AuditError] = []
        self.asked = 0
        self._restarts = 0

    def one_by_one(self, start: Start, rows: Sequence[int], salt: int = 0, resuming: Trial | None = None) -> Trial:
        """Run each episode alone. With `resuming`, only its second half, after the first half of that pass.

        The shared generators are seeded for each episode from `salt`, so that drawing on them hides no other fault.
        """
        trial, course = Trial(), self.course
        with self._started(start) as running, _generators_restored():
            for row in rows:
                episode = course.episode(row)
                if resuming and any(at == row and one is ERRORED for (at, _), one in resuming.answers.items()):
                    continue  # A run would have stopped there, with nothing like this in its archive.
                while resuming and (step := len(episode.past) + 1) <= course.steps // 2:
                    episode.restore(course.record(episode, resuming.given[row, step][1]))
                random.seed(seed := derive_seed(salt, row))
                np.random.seed(seed)
                trial.generators[row, 0] = generator_positions({})
                actor = running().begin(episode.past)
                for step in range(len(episode.past) + 1, course.steps + 1):
                    obs, began = episode.observe(), time.perf_counter()
                    [answer] = self._ask(running(), [actor], [obs])
                    trial.seconds.append(time.perf_counter() - began)
                    self._keep(trial, (row, step), obs, answer)
                    trial.generators[row, step] = generator_positions(attributes_of(actor))
                    episode.advance(answer)
                    if row == self.decoy and step == course.steps - 1:
                        break  # One step short, which puts any count of calls out of phase.
        return trial

    def together(self, start: Start, in_threads: bool) -> Trial:
        """Run all episodes in step, as many at once as a run would take."""
        trial = Trial()
        episodes = [self.course.episode(row) for row in self.rows]
        with ExitStack() as stack, self._started(start) as running, _generators_restored():
            width, actors = running().batch_size, [running().begin(()) for _ in episodes]
            pool = ThreadPoolExecutor(width)
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            for step in range(1, self.course.steps + 1):
                policy, seen, began = running(), [episode.observe() for episode in episodes], time.perf_counter()
                size = 1 if in_threads else width
                parts = [(policy, actors[at : at + size], seen[at : at + size]) for at in range(0, len(episodes), size)]
                mapping: Callable[..., Iterator[list[Any]]] = pool.map if in_threads else map
                answers = [answer for part in mapping(lambda part: self._ask(*part), parts) for answer in part]
                trial.seconds.append(time.perf_counter() - began)
                for row, (episode, obs, answer) in enumerate(zip(episodes, seen, answers, strict=True)):
                    self._keep(trial, (row, step), obs, answer)
                    episode.advance(answer)
        return trial

    def _keep(self, trial: Trial, cell: Cell, obs: Any, answer: Any) -> None:
        trial.answers[cell] = ERRORED if answer is self.course.errored else self.course.choice(answer)
        trial.given[cell] = obs, answer

    def _ask(self, policy: Policy, actors: Sequence[Any], observations: Sequence[Any]) -> list[Any]:
        self.asked += len(observations)
        try:
            return policy.decide(actors, observations)
        except AuditError as error:
            self.errors.append(error)
            if isinstance(error, Unanswered):
                raise GaveUp("it did not answer") from error
            if len(self.errors) == self.asked >= _MOST_OPENING_ERRORS:
                raise GaveUp("none of its answers could be used") from error
            return [self.course.errored for _ in observations]

    @contextmanager
    def _started(self, start: Start) -> Iterator[Callable[[], Policy]]:
        """Yields a function that gives the running policy, and starts an agent again if it has crashed."""
        stopping = Event()
        with ExitStack() as stack:
            policy = stack.enter_context(start(stopping))

            def running() -> Policy:
                nonlocal policy
                agent = policy.policy if isinstance(policy, LongFlatTraders) else policy
                if isinstance(agent, OutsidePolicy) and agent.channel.broken:
                    self._restarts += 1
                    if self._restarts > _MOST_RESTARTS:
                        raise GaveUp("it had to be started again too often")
                    stack.close()
                    policy = stack.enter_context(start(stopping))
                return policy

            try:
                yield running
            finally:
                stopping.set()


@contextmanager
def _generators_restored() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
