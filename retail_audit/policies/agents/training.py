"""An agent's training period: the history's last days, played before the window's first decision."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from retail_audit.core.policy import Decision
from retail_audit.core.seeds import derive_seed
from retail_audit.core.text import count
from retail_audit.policies.agents.calls import CallFailed
from retail_audit.policies.agents.observation import Scene
from retail_audit.policies.agents.turn import AgentTurn, Calls


def training_days(scene: Scene, days: int, warm_up: int) -> Iterator[Scene]:
    """The scene at each of the last `days` closes before this one, oldest first, as far as `warm_up` bars precede it.

    An intraday episode has no history, and so has none.
    """
    for ago in range(min(days, len(scene.closes) - 1 - warm_up) if scene.daily else 0, 0, -1):
        yield replace(scene.back(ago), seed=derive_seed(scene.seed, "training", ago))


def rehearse(scene: Scene, turn: AgentTurn, day: Callable[[Scene, AgentTurn], Calls], days: int, warm_up: int) -> Calls:
    """Play an agent's `day` on each day of its training period, and return the `Training`."""
    training = Training(turn)
    for earlier in training_days(scene, days, warm_up):
        yield from training.play(earlier, day)
    return training


class Training:
    """Plays days on which nothing is traded. A failed call loses only its day, and is reported at the end."""

    def __init__(self, turn: AgentTurn) -> None:
        self.position = 0.0
        self._turn = turn
        self._failures: list[CallFailed] = []

    def attempt(self, calls: Calls) -> Calls:
        """Make some calls, and return what they give, or None if one fails. Their figures are not the decision's."""
        state = self._turn.state
        try:
            return (yield from calls)
        except CallFailed as error:
            self._failures.append(error)
            return None
        finally:
            self._turn.state = {"found": state["found"]}

    def play(self, scene: Scene, day: Callable[[Scene, AgentTurn], Calls]) -> Calls:
        """Decide one day from the position that the last one left."""
        self._turn.note("Training", f"This close is {count(1 - scene.step, 'day')} before the window's first.")
        decision: Decision | None = yield from self.attempt(day(replace(scene, position=self.position), self._turn))
        if decision and decision.action is not None:
            self.position = decision.action

    def finish(self) -> None:
        """Fail the window's first decision if any call failed, so that the run's score counts and reports it."""
        if self._failures:
            self._turn.state["failed_training_calls"] = len(self._failures)
            raise CallFailed(f"in training, {self._failures[0]}")
