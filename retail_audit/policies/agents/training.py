"""An agent's training period: the history's last days, played before the window's first decision."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from retail_audit.core.policy import Decision
from retail_audit.core.seeds import derive_seed
from retail_audit.core.text import count
from retail_audit.policies.agents.calls import CallFailed
from retail_audit.policies.agents.observation import Scene
from retail_audit.policies.agents.turn import AgentTurn, Calls

_FAILED = "failed_training_calls"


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
    """Plays days on which nothing is traded. A failed call loses only its day, and is counted at the end."""

    def __init__(self, turn: AgentTurn) -> None:
        self.position = 0.0
        self._turn = turn
        self._attempts = 0
        self._failures: list[CallFailed] = []

    def attempt(self, calls: Calls) -> Calls:
        """Make some calls, and return what they give, or None if one fails. Their figures are not the decision's."""
        state = self._turn.state
        self._attempts += 1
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
        """Record how many calls failed. If most of the training was lost, the window's first decision fails too.

        A stored decision that failed for less is replayed as it was made.
        """
        if not self._failures:
            return
        self._turn.state[_FAILED] = len(self._failures)
        reason = str(self._failures[0])
        if not reason.startswith("training: "):
            reason = f"in training, {reason}"
        if 2 * len(self._failures) > self._attempts or reason == self._turn.archived_failure:
            raise CallFailed(reason)


def failed_in_training(record: Mapping[str, Any]) -> int:
    """The training calls that failed before one archived decision of a built-in strategy."""
    return int((record.get("state") or {}).get(_FAILED, 0))


def training_warning(failed: int, whose: str) -> str:
    return (
        f"In the training of {whose}, {count(failed, 'call')} failed, and each lost a day or a lesson. "
        "Read them with retail-audit show."
    )
