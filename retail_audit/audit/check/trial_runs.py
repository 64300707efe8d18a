"""Plays a policy through a few stock-days for `check`, going on past its mistakes so as to find them all."""

import json
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from threading import Event
from typing import Any

import numpy as np

from retail_audit.audit.check.shared_state import generator_positions
from retail_audit.audit.run.stock_day import StockDay
from retail_audit.core.errors import AuditError
from retail_audit.core.policy import Answer, Decision, Observation, Policy
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.user_code import Unanswered
from retail_audit.panels.intraday.panel import Panel
from retail_audit.policies.external.protocol import OutsidePolicy
from retail_audit.policies.plugins.adapter import attributes_of
from retail_audit.policies.registry import Start

Cell = tuple[int, int]  # A stock-day's row, and a step.
ERRORED = Answer(Decision(None, failure="an error in the check"))
_MOST_RESTARTS = 12
_MOST_OPENING_ERRORS = 40


class GaveUp(Exception):
    """The check ends early, since going on would take long and show nothing new."""


@dataclass
class Trial:
    """The answers of one pass. `generators` is where the random generators stood after each step, from step 0."""

    answers: dict[Cell, Answer] = field(default_factory=dict)
    generators: dict[Cell, dict[str, Any]] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)  # For each step, or round of steps.


class TrialRunner:
    """Runs passes over a sample, whose last row is a decoy. `errors` gathers what went wrong in all of them."""

    def __init__(self, sample: Panel, settings: RunSettings) -> None:
        self.rows, self.decoy = range(len(sample) - 1), len(sample) - 1
        self.errors: list[AuditError] = []
        self.asked = 0
        self._sample = sample
        self._settings = settings
        self._restarts = 0

    def one_by_one(self, start: Start, rows: Sequence[int], salt: int = 0, resuming: Trial | None = None) -> Trial:
        """Run each stock-day alone. With `resuming`, only its second half, after the first half of that pass.

        The shared generators are seeded for each stock-day from `salt`, so that drawing on them hides no other fault.
        """
        trial = Trial()
        with self._started(start) as running, _generators_restored():
            for row in rows:
                day = StockDay(self._sample, row, self._settings)
                if resuming and any(at == row and one is ERRORED for (at, _), one in resuming.answers.items()):
                    continue  # A run would have stopped there, with nothing like this in its archive.
                while resuming and (obs := day.observe()).step <= obs.steps // 2:
                    day.restore(_as_archived(resuming.answers[row, obs.step]))
                random.seed(seed := derive_seed(salt, row))
                np.random.seed(seed)
                trial.generators[row, 0] = generator_positions({})
                actor = running().begin(day.past)
                while not day.done:
                    obs, began = day.observe(), time.perf_counter()
                    [answer] = self._ask(running(), [actor], [obs])
                    trial.seconds.append(time.perf_counter() - began)
                    trial.answers[row, obs.step] = answer
                    trial.generators[row, obs.step] = generator_positions(attributes_of(actor))
                    day.advance(answer)
                    if row == self.decoy and obs.step == obs.steps - 1:
                        break  # One step short, which puts any count of calls out of phase.
        return trial

    def together(self, start: Start, in_threads: bool) -> Trial:
        """Run all stock-days in step, as many at once as a run would take."""
        trial = Trial()
        days = [StockDay(self._sample, row, self._settings) for row in self.rows]
        with ExitStack() as stack, self._started(start) as running, _generators_restored():
            width, actors = running().batch_size, [running().begin(()) for _ in days]
            pool = ThreadPoolExecutor(width)
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            while not days[0].done:
                policy, seen, began = running(), [day.observe() for day in days], time.perf_counter()
                size = 1 if in_threads else width
                parts = [(policy, actors[at : at + size], seen[at : at + size]) for at in range(0, len(days), size)]
                mapping: Callable[..., Iterator[list[Answer]]] = pool.map if in_threads else map
                answers = [answer for part in mapping(lambda part: self._ask(*part), parts) for answer in part]
                trial.seconds.append(time.perf_counter() - began)
                for row, (day, obs, answer) in enumerate(zip(days, seen, answers, strict=True)):
                    trial.answers[row, obs.step] = answer
                    day.advance(answer)
        return trial

    def _ask(self, policy: Policy, actors: Sequence[Any], observations: Sequence[Observation]) -> list[Answer]:
        self.asked += len(observations)
        try:
            return policy.decide(actors, observations)
        except AuditError as error:
            self.errors.append(error)
            if isinstance(error, Unanswered):
                raise GaveUp("it did not answer") from error
            if len(self.errors) == self.asked >= _MOST_OPENING_ERRORS:
                raise GaveUp("none of its answers could be used") from error
            return [ERRORED for _ in observations]

    @contextmanager
    def _started(self, start: Start) -> Iterator[Callable[[], Policy]]:
        """Yields a function that gives the running policy, and starts an agent again if it has crashed."""
        stopping = Event()
        with ExitStack() as stack:
            policy = stack.enter_context(start(stopping))

            def running() -> Policy:
                nonlocal policy
                if isinstance(policy, OutsidePolicy) and policy.channel.broken:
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


def _as_archived(answer: Answer) -> dict[str, Any]:
    return json.loads(json.dumps({**asdict(answer.decision), "state": answer.state}))


@contextmanager
def _generators_restored() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
