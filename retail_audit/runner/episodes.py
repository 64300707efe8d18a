"""Steps one policy through episodes: together in batches, or each at its own pace in threads."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, Protocol

from retail_audit.core.policy import Answer, Observation, Past, Policy
from retail_audit.runner.task import Started, Stepping
from retail_audit.runner.threads import Call, Lane, run_in_threads


class Episode(Protocol):
    @property
    def past(self) -> Past:
        """The steps that were finished before a resume."""

    @property
    def done(self) -> bool: ...

    def observe(self) -> Observation: ...

    def advance(self, answer: Answer) -> Mapping[str, Any]:
        """Take the answer to the last observation, and return its record for the archive."""


def step_episodes(episodes: Iterable[Episode], stepping: Stepping) -> None:
    """Finish every episode with a task's only decider, in the way that suits it."""
    [decider] = stepping.deciders
    if decider.concurrent:
        step_in_threads(episodes, decider, stepping)
    else:
        step_in_batches(episodes, decider.policy, stepping)


def step_in_batches(
    episodes: Iterable[Episode], policy: Policy, stepping: Stepping, clock: Callable[[Any], Any] | None = None
) -> None:
    """Finish every episode, `policy.batch_size` at a time.

    `clock` gives an episode's present time. With it, those that are ahead wait for the others.
    """
    waiting = iter(episodes)
    while cohort := list(islice(waiting, policy.batch_size)):
        seats = [(episode, policy.begin(episode.past)) for episode in cohort]
        while seats := [(episode, actor) for episode, actor in seats if not episode.done]:
            due = seats
            if clock:
                now = min(clock(episode) for episode, _ in seats)
                due = [seat for seat in seats if clock(seat[0]) == now]
            answers = policy.decide([actor for _, actor in due], [episode.observe() for episode, _ in due])
            stepping.archive(episode.advance(answer) for (episode, _), answer in zip(due, answers, strict=True))


def step_in_threads(episodes: Iterable[Episode], decider: Started, stepping: Stepping) -> None:
    """Finish every episode, with `decider.width` decisions under way."""
    policy: Policy = decider.policy

    def next_decision(episode: Episode, actor: Any) -> Call:
        obs = episode.observe()
        return lambda: (episode, actor, policy.decide([actor], [obs])[0])

    def keep(decided: tuple[Episode, Any, Answer]) -> Call | None:
        episode, actor, answer = decided
        stepping.journal.append([episode.advance(answer)])
        return None if episode.done else next_decision(episode, actor)

    first_decisions = (next_decision(episode, policy.begin(episode.past)) for episode in episodes)
    lane = Lane(first_decisions, keep, decider.width, own_code=bool(decider.code))
    run_in_threads([lane], stepping.interrupts, stepping.stopping, first_alone=True)
