"""FinCon (Yu and others, 2024): analysts, a manager who alone decides, and beliefs learnt on the history."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from retail_audit.core.daily import Document
from retail_audit.core.settings.fields import setting
from retail_audit.policies.agents.base import TRAINING_DAYS, Agent
from retail_audit.policies.agents.calls import TEXT, Ask, one_of, sized_decision, sized_fields
from retail_audit.policies.agents.observation import Scene, excerpts
from retail_audit.policies.agents.training import Training, training_days
from retail_audit.policies.agents.turn import AgentEpisode, AgentTurn, Calls, Item

ANALYSTS = ("prices", "news", "filings", "macro")
MANAGER = "manager"
_DAYS_REVIEWED = 5
_YES_OR_NO = one_of("yes", "no")


@dataclass(frozen=True, kw_only=True)
class FinCon(Agent):
    """The FinCon agent and its arguments."""

    training: int = setting(TRAINING_DAYS, help="The last days of the history, on which it learns its beliefs.")
    passes: int = setting(3, min=1, max=20, help="The most times that it goes through those days.")
    window: int = setting(5, min=1, help="The moves that the price analyst reads, and the days that a report lasts.")
    documents: int = setting(10, min=1, help="The most documents in a prompt.")
    top: int = setting(3, min=1, help="The similar days that the manager recalls.")
    tail: float = setting(0.01, min=0.001, max=1, help="The share of the worst days whose mean profit is the CVaR.")

    name, template, first_format = "fincon", "fincon-1.jinja", 3

    def history_needed(self) -> int:
        return self.window + (self.training + 1 if self.training else 0)

    def most_calls(self) -> int:
        return len(ANALYSTS) + 1

    def opening_calls(self, history: int) -> int:
        return self.passes * (self.training * self.most_calls() + 2 + len(ANALYSTS)) if self.training else 0

    def new_episode(self) -> AgentEpisode:
        return _FinConEpisode(self)


def cvar(profits: Sequence[float], tail: float) -> float:
    """The conditional value at risk: the mean of the worst `tail` share of the profits, rounded up to whole days."""
    return float(np.mean(sorted(profits)[: math.ceil(tail * len(profits))]))


def overlap(first: Sequence[float], second: Sequence[float]) -> float:
    """The share of days on which two passes took the same side."""
    return float(np.mean(np.sign(first) == np.sign(second)))


def analyst_of(document: Document) -> str:
    if document.market_wide or document.kind == "macro":
        return "macro"
    return "news" if document.kind == "news" else "filings"


class _Day(NamedTuple):
    """A day of a pass: the manager's reason, its position, and the move that followed."""

    reason: str | None
    position: float
    move: float

    @property
    def profit(self) -> float:
        return self.position * self.move


class _Desk:
    """The team on one pass, or in the window. `memory` holds the days whose outcome is known."""

    def __init__(self, agent: FinCon, beliefs: Mapping[str, str], memory: Sequence[Item] = ()) -> None:
        self.memory = list(memory)
        self.days: list[_Day] = []
        self.consulted: set[str] = set()
        self._agent, self._beliefs = agent, beliefs
        self._reports: dict[str, dict[str, Any]] = {}
        self._open = False  # Whether the last day awaits its outcome.
        self._said: tuple[str, str] | None = None  # That day's reports, and the manager's reason.

    def settle(self, position: float, move: float) -> None:
        """Take in the outcome of the last day."""
        day = _Day(self._said[1] if self._said else None, position, move)
        self.days.append(day)
        if self._said:
            details = {"position": position, "move": round(move, 6)}
            self.memory.append(Item(len(self.memory) + 1, *self._said, details=details))
        self._open, self._said = False, None

    def day(self, scene: Scene, turn: AgentTurn) -> Calls:
        agent = self._agent
        if self._open:
            self.settle(scene.position, scene.moves(1)[0])
        self._open = True
        alert = self._alert(turn)
        yield from self._consult(scene)
        reports = {
            analyst: {**report, "age": scene.step - report["step"]}
            for analyst, report in self._reports.items()
            if analyst == "filings" or report["step"] > scene.step - agent.window  # A filing stands until the next.
        }
        situation = " ".join(report["analysis"] for report in reports.values())
        similar = turn.search("the manager's memory", situation, self.memory.copy, agent.top)
        facts = {"scene": scene, "reports": reports, "similar": similar, "alert": alert}
        said = yield Ask("decision", sized_fields(scene), {**facts, "belief": self._beliefs.get(MANAGER)})
        self._said = situation, said["reason"]
        turn.state["cautious"] = alert is not None
        return sized_decision(said)

    def _consult(self, scene: Scene) -> Calls:
        """Ask the price analyst, and each other one that has something new to read."""
        published = scene.published(scene.step, scene.step)
        for analyst in ANALYSTS:
            documents = excerpts([one for one in published if analyst_of(one) == analyst], self._agent.documents)
            if documents or analyst == "prices":
                facts = {"scene": scene, "analyst": analyst, "documents": documents}
                facts |= {"moves": scene.moves(self._agent.window), "belief": self._beliefs.get(analyst)}
                said = yield Ask(f"{analyst} analyst", {"analysis": TEXT, "direction": one_of("up", "down")}, facts)
                self._reports[analyst] = {**said, "step": scene.step}
                self.consulted.add(analyst)

    def _alert(self, turn: AgentTurn) -> float | None:
        """The CVaR, if the last day's loss has lowered it."""
        profits = [day.profit for day in self.days]
        if not profits or profits[-1] >= 0:
            return None
        before, now = cvar(profits[:-1] or [0.0], self._agent.tail), cvar(profits, self._agent.tail)
        if now >= before:
            return None
        turn.note("Risk alert", f"The CVaR of its daily profits fell from {before:+.2%} to {now:+.2%}.")
        return now


class _FinConEpisode:
    def __init__(self, agent: FinCon) -> None:
        self._agent = agent
        self._beliefs: dict[str, str] = {}
        self._desk: _Desk | None = None

    def converse(self, scene: Scene, turn: AgentTurn) -> Calls:
        if self._desk is None:
            training = Training(turn)
            memory = yield from self._train(scene, turn, training)
            self._desk = _Desk(self._agent, self._beliefs, memory)
            turn.state["beliefs"] = dict(self._beliefs)
            training.finish()
        return (yield from self._desk.day(scene, turn))

    def _train(self, scene: Scene, turn: AgentTurn, training: Training) -> Calls:
        """Learn the beliefs, and return the last pass's memory. The last outcome is the history's last close.

        Each pass starts without memories, since those of an earlier pass would tell it the outcome of its own days.
        """
        agent = self._agent
        if not (scene.daily and agent.training and len(scene.closes) > agent.window + 2):
            return []
        history, earlier = scene.back(1), None
        for number in range(1, agent.passes + 1):
            desk, training.position = _Desk(agent, dict(self._beliefs)), 0.0
            for day in training_days(history, agent.training, agent.window):
                yield from training.play(day, desk.day)
            desk.settle(training.position, history.moves(1)[0])
            turn.note(f"Pass {number}", f"It made {_total(desk.days):+.2%} in {len(desk.days)} days.")
            if earlier and _positions(earlier) == _positions(desk):
                turn.note("Training ends", "The new beliefs changed no position.")
                break
            yield from training.attempt(self._revise(history, earlier, desk))
            earlier = desk
        return desk.memory

    def _revise(self, scene: Scene, earlier: _Desk | None, latest: _Desk) -> Calls:
        """Draw a lesson from a better pass and a worse one, and rewrite the beliefs that it bears on."""
        if earlier:
            worse, better = sorted((earlier.days, latest.days), key=_total)
            pairs = sorted(zip(better, worse, strict=True), key=lambda pair: pair[1].profit - pair[0].profit)
            apart = [pair for pair in pairs[:_DAYS_REVIEWED] if pair[0].position != pair[1].position]
            review: dict[str, Any] = {"totals": (_total(better), _total(worse)), "apart": apart}
            change = 1 - overlap(_positions(earlier), _positions(latest))
        else:  # A first pass has only its own best and worst days to set against each other.
            ranked = sorted(latest.days, key=lambda day: day.profit)
            review = {
                "won": [day for day in ranked[::-1][:_DAYS_REVIEWED] if day.profit > 0],
                "lost": [day for day in ranked[:_DAYS_REVIEWED] if day.profit < 0],
                "total": _total(latest.days),
            }
            change = 1.0
        analysts = [analyst for analyst in ANALYSTS if analyst in latest.consulted]
        fields = {"lesson": TEXT, **dict.fromkeys(analysts, _YES_OR_NO)}
        facts = {"scene": scene, "analysts": analysts, **review}
        said = yield Ask("comparison" if earlier else "review", fields, facts)
        for member in (MANAGER, *(analyst for analyst in analysts if said[analyst] == "yes")):
            facts = {"member": member, "belief": self._beliefs.get(member), "lesson": said["lesson"], "change": change}
            self._beliefs[member] = (yield Ask(f"{member} belief", {"belief": TEXT}, facts))["belief"]


def _total(days: Sequence[_Day]) -> float:
    return sum(day.profit for day in days)


def _positions(desk: _Desk) -> list[float]:
    return [day.position for day in desk.days]
