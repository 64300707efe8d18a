"""Steps a policy through episodes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, Protocol

from retail_audit.artifacts.journal import Journal
from retail_audit.core.policy import Answer, Observation, Past, Policy
from retail_audit.runner.interrupts import Interrupts

Advanced = Callable[[Sequence[Answer]], None]


class Episode(Protocol):
    @property
    def past(self) -> Past:
        """The steps that were finished before a resume."""

    @property
    def done(self) -> bool: ...

    def observe(self) -> Observation: ...

    def advance(self, answer: Answer) -> Mapping[str, Any]:
        """Take the answer to the last observation, and return its record for the archive."""


def run_episodes(
    episodes: Iterable[Episode],
    policy: Policy,
    journal: Journal,
    advanced: Advanced,
    clock: Callable[[Any], Any] | None = None,
) -> None:
    """Finish every episode, `policy.batch_size` at a time, and tell `advanced` of each archived batch.

    `clock` gives an episode's present time. With it, those that are ahead wait for the others.
    """
    waiting = iter(episodes)
    with Interrupts() as interrupts:
        while cohort := list(islice(waiting, policy.batch_size)):
            seats = [(episode, policy.begin(episode.past)) for episode in cohort]
            while seats := [(episode, actor) for episode, actor in seats if not episode.done]:
                due = seats
                if clock:
                    now = min(clock(episode) for episode, _ in seats)
                    due = [seat for seat in seats if clock(seat[0]) == now]
                answers = policy.decide([actor for _, actor in due], [episode.observe() for episode, _ in due])
                interrupts.release()  # Code that swallowed a signal has answered for the signal, not for itself.
                interrupts.hold()
                journal.append([seat[0].advance(answer) for seat, answer in zip(due, answers, strict=True)])
                advanced(answers)
                interrupts.release()
