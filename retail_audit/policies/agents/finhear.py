"""FinHEAR: six agents, a knowledge base that learns from outcomes, and risk-aware sizing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.files import user_path
from retail_audit.core.policy import Decision
from retail_audit.core.seeds import derive_seed, digest
from retail_audit.core.settings.fields import setting
from retail_audit.policies.agents.base import RehearsingAgent
from retail_audit.policies.agents.calls import TEXT, Ask, one_of
from retail_audit.policies.agents.finhear_knowledge import (
    STARTER,
    keywords_of,
    read_knowledge,
)
from retail_audit.policies.agents.observation import Scene, excerpts
from retail_audit.policies.agents.training import rehearse
from retail_audit.policies.agents.turn import AgentEpisode, AgentTurn, Calls, Hit, Item

_VIEW = {"analysis": TEXT, "direction": one_of("up", "down")}
_USUAL_SIMILARITY = 0.5  # Without expertise. At the floor, that ablation would also take away nearly every position.
_SIDES = {"long": 1, "short": -1, "close": 0}


class ScaledBeta(NamedTuple):
    alpha: float
    beta: float
    low: float
    high: float

    def draw(self, seed: int) -> float:
        """Draw rho (equation 2) by inverting one uniform draw, since NumPy may change how it samples a Beta."""
        uniform = np.random.default_rng(seed).random()
        return round(self.low + (self.high - self.low) * float(betaincinv(self.alpha, self.beta, uniform)), 6)


LOW_RISK, HIGH_RISK = ScaledBeta(5, 2, 0.75, 0.9), ScaledBeta(2, 5, 0.1, 0.4)


def hit_rate(hits: int, misses: int) -> float:
    """The share of hits, smoothed by one hit and one miss so that an untried entry stands at a half."""
    return (hits + 1) / (hits + misses + 2)


def position_score(rho: float, reliability: float, similarity: float, floors: tuple[float, float]) -> float:
    """The risk-adjusted size of a position (equation 3)."""
    return rho * max(reliability, floors[0]) * math.sqrt(max(similarity, floors[1]))


def choose_action(score: float, direction: str, hold_below: float, close_above: float) -> str:
    """The action for a score, by equation 4 as printed: the highest scores close the position."""
    if score > close_above:
        return "close"
    if score < hold_below:
        return "hold"
    return "long" if direction == "up" else "short"


def _beta(name: str, shape: Any) -> tuple[float, ...]:
    numbers = isinstance(shape, list | tuple) and len(shape) == 4 and all(type(x) in (int, float) for x in shape)
    if not (numbers and min(shape[:2]) > 0 and 0 <= shape[2] <= shape[3] <= 1):
        raise InputError(f"{name} is {shape!r}. Give two shapes and a range in 0 to 1, as [2, 2, 0.4, 0.75].")
    return tuple(map(float, shape))


@dataclass(frozen=True, kw_only=True)
class FinHear(RehearsingAgent):
    """The FinHEAR agent and its arguments.

    Setting `refinement`, `history`, `expertise` or `risk` to false is one of the paper's four ablations.
    """

    refinement: bool = True
    history: bool = True
    expertise: bool = True
    risk: bool = True
    window: int = setting(5, min=1, help="The bars, with their documents, that the trend agent reads.")
    documents: int = setting(10, min=1, help="The most documents in a prompt.")
    knowledge: str | None = setting(None, help="The path of a knowledge base.", unset="the starter base")
    style: str | None = setting(None, help="Use only the entries of this style.")
    keywords: bool = setting(False, help="Cut every entry down to its keywords, as in the paper's Table 5.")
    min_similarity: float = setting(0.3, min=-1, max=1, help="An entry less similar than this is not used.")
    reliability_floor: float = setting(0.4, max=1, help="The floor under alpha in equation 3.")
    similarity_floor: float = setting(0.25, max=1, help="The floor under gamma.")
    medium_risk: Sequence[float] = setting(
        (2, 2, 0.4, 0.75), parse=_beta, help="The shapes and range of rho at medium risk."
    )
    hold_below: float = setting(0.2, max=1, help="The lower threshold of equation 4.")
    close_above: float = setting(0.6, max=1, help="Its upper threshold.")
    softmax_temperature: float = setting(0.1, min=0.001, help="T in equation 5, for the portfolio.")

    name, template = "finhear", "finhear-1.jinja"
    later_arguments = RehearsingAgent.later_arguments | {"keywords"}

    def __post_init__(self) -> None:
        style: object = self.style
        if isinstance(style, int):  # A subfolder may be named for a year.
            object.__setattr__(self, "style", str(style))
        super().__post_init__()
        if self.hold_below > self.close_above:
            raise InputError(f"hold-below is {self.hold_below}, over close-above at {self.close_above}. Lower it.")

    def history_needed(self) -> int:
        return self.window if self.history else 1

    @property
    def training_days(self) -> int:
        """Only the knowledge base keeps a lesson for longer than the window, so without it more days are wasted."""
        return self.training if self.refinement and self.expertise else min(self.training, self.window)

    def as_kept(self, text: str) -> str:
        """A text as the knowledge base holds it."""
        return keywords_of(text) if self.keywords else text

    def most_calls(self) -> int:
        refining = 1 + self.expertise if self.refinement else 0
        return 2 + self.history + self.expertise + self.risk + refining

    @property
    def embeds(self) -> bool:
        return self.expertise

    def read_inputs(self, home: Path | None) -> str | None:
        """Read the knowledge base, and return its digest. `show` skips this, since retrievals are archived."""
        if not self.expertise:
            return None
        path = STARTER if self.knowledge is None else (home or Path()) / user_path(self.knowledge)
        entries = [
            replace(entry, query=self.as_kept(entry.query), knowledge=self.as_kept(entry.knowledge))
            for entry in read_knowledge(path)
        ]
        vars(self)["items"] = [
            Item(number, entry.query, entry.knowledge, details={"query": entry.query, "hits": 0, "misses": 0})
            for number, entry in enumerate(entries, start=1)
            if self.style is None or self.style.casefold() == entry.style.casefold()
        ]
        if not self.items:
            raise unknown_name("style", str(self.style), sorted({entry.style for entry in entries} - {""}))
        return digest([[item.id, item.key, item.text] for item in self.items])

    def new_episode(self) -> AgentEpisode:
        return _FinHearEpisode(self)

    @cached_property
    def items(self) -> list[Item]:
        self.read_inputs(None)
        return vars(self)["items"]


@dataclass(frozen=True)
class _Forecast:
    """The forecast at one step. `lesson` is the refinement agent's correction of it."""

    step: int
    direction: str
    reason: str
    entry: Hit | None
    lesson: str | None = None


class _FinHearEpisode:
    """One episode's recent forecasts, and its own copy of each knowledge entry that an outcome has changed."""

    def __init__(self, agent: FinHear) -> None:
        self._agent = agent
        self._forecasts: list[_Forecast] = []
        self._changed: dict[int, Item] = {}
        self._begun = False

    def converse(self, scene: Scene, turn: AgentTurn) -> Calls:
        if not self._begun:
            self._begun = True
            (
                yield from rehearse(scene, turn, self._day, self._agent.training_days, self._agent.history_needed())
            ).finish()
        return (yield from self._day(scene, turn))

    def _day(self, scene: Scene, turn: AgentTurn) -> Calls:
        agent, trend, expert, entry, risk = self._agent, None, None, None, None
        self._forecasts = [reading for reading in self._forecasts if reading.step >= scene.step - agent.window]
        if agent.refinement and self._forecasts and self._forecasts[-1].step == scene.step - 1:
            yield from self._refine(scene, turn)
        if agent.history:
            published = scene.published(scene.step - agent.window + 1, scene.step - 1)
            earlier = excerpts(published, agent.documents, scene.step)
            past = {"moves": scene.moves(agent.window), "documents": earlier, "readings": self._forecasts}
            trend = yield Ask("trend", _VIEW, {"scene": scene, **past})
        today = excerpts(scene.published(scene.step, scene.step), agent.documents)
        event = yield Ask("event", {"situation": TEXT, **_VIEW}, {"scene": scene, "documents": today, "trend": trend})
        if agent.expertise and (entry := self._retrieve(event["situation"], turn)):
            expert = yield Ask("expertise", _VIEW, {"scene": scene, "event": event, "entry": entry})
        views = {"scene": scene, "trend": trend, "event": event, "expert": expert}
        if agent.risk:
            risk = (yield Ask("risk", {"reason": TEXT, "risk": one_of("low", "medium", "high")}, views))["risk"]
        said = yield Ask("decision", {"reason": TEXT, "direction": one_of("up", "down")}, views)
        self._forecasts.append(_Forecast(scene.step, said["direction"], said["reason"], entry))
        return Decision(self._size(scene, turn, said["direction"], risk, entry), said["reason"])

    def _retrieve(self, situation: str, turn: AgentTurn) -> Hit | None:
        def items() -> list[Item]:
            return [self._changed.get(item.id, item) for item in self._agent.items]

        [best] = turn.search("the knowledge base", situation, items, 1)
        if best["similarity"] < self._agent.min_similarity:
            turn.note("No expertise", f"The best entry is less similar than {self._agent.min_similarity:g}.")
            return None
        return best

    def _refine(self, scene: Scene, turn: AgentTurn) -> Calls:
        """Judge the last forecast, whose bar has only now come into the observation."""
        last, move = self._forecasts[-1], scene.moves(1)[0]
        right = last.direction == ("up" if move > 0 else "down")
        turn.note("The last forecast", f"It was {last.direction}, and the move was {move:+.2%}.")
        if entry := last.entry:
            record = {"query": entry["query"], "hits": entry["hits"] + right, "misses": entry["misses"] + (not right)}
            self._changed[entry["id"]] = Item(entry["id"], entry["query"], entry["text"], details=record)
        if right:
            return
        lesson = (yield Ask("refinement", {"lesson": TEXT}, {"scene": scene, "last": last}))["lesson"]
        self._forecasts[-1] = replace(last, lesson=lesson)
        if entry:
            said = yield Ask("rewriting", {"principle": TEXT}, {"scene": scene, "last": last, "lesson": lesson})
            self._changed[entry["id"]] = replace(
                self._changed[entry["id"]], text=self._agent.as_kept(said["principle"])
            )

    def _size(self, scene: Scene, turn: AgentTurn, direction: str, risk: str | None, entry: Hit | None) -> float:
        agent = self._agent
        figures: dict[str, Any] = {"score": 1.0, "action": "long" if direction == "up" else "short"}
        lines = ["Without risk sizing, w = 1."]
        if risk:
            shapes = {"low": LOW_RISK, "medium": ScaledBeta(*agent.medium_risk), "high": HIGH_RISK}
            rho = shapes[risk].draw(derive_seed(scene.seed, "rho"))
            alpha = hit_rate(entry["hits"], entry["misses"]) if entry else hit_rate(0, 0)
            gamma = entry["similarity"] if entry else 0.0 if agent.expertise else _USUAL_SIMILARITY
            floors = agent.reliability_floor, agent.similarity_floor
            score = round(position_score(rho, alpha, gamma, floors), 6)
            action = choose_action(score, direction, agent.hold_below, agent.close_above)
            figures = {"risk": risk, "rho": rho, "alpha": alpha, "gamma": gamma, "score": score, "action": action}
            lines = [
                "Risk is {}, so rho is drawn from Beta({:g}, {:g}) on [{:g}, {:g}].".format(risk, *shapes[risk]),
                f"w = rho {rho:.3f} x max(reliability {alpha:.3f}, {floors[0]:g}) "
                f"x sqrt(max(similarity {gamma:.3f}, {floors[1]:g})) = {score:.3f}",
                f"It holds below {agent.hold_below:g}, and closes above {agent.close_above:g}.",
            ]
        action, score = figures["action"], figures["score"]
        target = scene.position if action == "hold" else scene.target(_SIDES[action], score)
        kinds = {"shorts": scene.shorts, "part positions": scene.fractions}
        limits = [f"no {kind}" for kind, allowed in kinds.items() if not allowed]
        lines.append(f"The forecast is {direction}, so the action is {action} and the position is {target:.3g}.")
        if limits:
            lines.append(f"This run allows {' and '.join(limits)}.")
        turn.note("The size", "\n".join(lines))
        turn.state |= {"direction": direction, **figures, "logit": round(score / agent.softmax_temperature, 6)}
        return target
