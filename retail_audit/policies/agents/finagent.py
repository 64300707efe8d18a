"""FinAgent, as FINSABER runs it: five calls a day, two charts, and a memory searched at three horizons."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from retail_audit.core.daily import DailyBars
from retail_audit.core.policy import Decision
from retail_audit.core.settings.fields import setting
from retail_audit.policies.agents.base import RehearsingAgent
from retail_audit.policies.agents.calls import TEXT, Ask, one_of
from retail_audit.policies.agents.observation import Scene, excerpts
from retail_audit.policies.agents.training import rehearse
from retail_audit.policies.agents.turn import AgentEpisode, AgentTurn, Calls, Item
from retail_audit.policies.daily.rules import AtrBand, Bollinger, SmaCross, TrendFollowing
from retail_audit.renderers.candle_chart import draw_candles, draw_trades

HORIZONS = {"short": 1, "medium": 7, "long": 14}
LOOK_BACK = 14
_RULES = {"sma-cross": SmaCross(), "bollinger": Bollinger(), "atr-band": AtrBand(), "trend": TrendFollowing()}
_RULE_BARS = 250  # Enough for an ATR to forget where it began.


@dataclass(frozen=True, kw_only=True)
class FinAgent(RehearsingAgent):
    """The FinAgent agent and its arguments."""

    top: int = setting(5, min=1, help="The memories that each search takes.")
    documents: int = setting(10, min=1, help="The most documents in a prompt.")
    persona: str | None = setting(None, help="Who the model is told that it is, when it decides.")

    name, template, draws_charts = "finagent", "finagent-1.jinja", True

    def history_needed(self) -> int:
        return max(LOOK_BACK, *(rule.history_needed() for rule in _RULES.values()))

    def most_calls(self) -> int:
        return 5

    def new_episode(self) -> AgentEpisode:
        return _FinAgentEpisode(self)


@dataclass(frozen=True)
class _Act:
    """A past decision, with the position that followed it and the move that this met."""

    action: str
    position: float
    move: float


class _FinAgentEpisode:
    def __init__(self, agent: FinAgent) -> None:
        self._agent = agent
        self._stores: dict[str, list[Item]] = {}
        self._acts: deque[_Act] = deque(maxlen=LOOK_BACK + 1)
        self._last: str | None = None
        self._begun = False

    def converse(self, scene: Scene, turn: AgentTurn) -> Calls:
        if not self._begun:
            self._begun = True
            training = yield from rehearse(
                scene, turn, self._day, self._agent.training_days, self._agent.history_needed()
            )
            self._settle(training.position, scene)  # The account itself starts in cash.
            training.finish()
        return (yield from self._day(scene, turn))

    def _settle(self, position: float, scene: Scene) -> None:
        """Record how the last decision turned out, if that is still to do."""
        if self._last:
            self._acts.append(_Act(self._last, position, scene.moves(1)[0]))
        self._last = None

    def _day(self, scene: Scene, turn: AgentTurn) -> Calls:
        self._settle(scene.position, scene)
        self._last = "no decision"  # Until every call has succeeded.
        horizons, past, review = dict.fromkeys(HORIZONS, TEXT), None, None

        documents = excerpts(scene.published(scene.step, scene.step), self._agent.documents)
        latest = yield Ask("latest", {"summary": TEXT, **horizons}, {"scene": scene, "documents": documents})
        summary: str = latest["summary"]
        queries = {name: latest[name] for name in HORIZONS}
        if summaries := self._retrieve_and_store(scene, turn, "summaries", queries, dict.fromkeys(HORIZONS, summary)):
            past = (yield Ask("past", {"summary": TEXT}, {"scene": scene, "summaries": summaries}))["summary"]
        known = {"scene": scene, "latest": summary, "past": past}

        changes = {bars: scene.change(bars) for bars in HORIZONS.values()}
        shown = (prices[-1 - LOOK_BACK :] for prices in (scene.opens, scene.highs, scene.lows, scene.closes))
        candles = partial(draw_candles, *shown, unit=scene.unit)
        moves = yield Ask("prices", horizons, {**known, "changes": changes, "moves": scene.moves(LOOK_BACK)}, candles)
        reflections = self._retrieve_and_store(scene, turn, "price reflections", moves, moves)

        lessons: list[str] = []
        if acts := list(self._acts)[-LOOK_BACK:]:
            positions = np.array([act.position for act in acts], float)
            before = self._acts[0].position if len(self._acts) > LOOK_BACK else 0
            trades = partial(draw_trades, scene.closes[-1 - len(acts) :], positions, before=before, unit=scene.unit)
            review = yield Ask("trades", {"review": TEXT, "lesson": TEXT}, {**known, "acts": acts}, trades)
            lessons = self._retrieve_and_store(scene, turn, "lessons", {"": review["review"]}, {"": review["lesson"]})

        facts: dict[str, Any] = {"moves": moves, "reflections": reflections, "review": review, "lessons": lessons}
        facts |= {"signals": rule_signals(scene), "persona": self._agent.persona}
        said = yield Ask("decision", {"reason": TEXT, "action": one_of("buy", "sell", "hold")}, known | facts)
        self._last = turn.state["action"] = said["action"]
        return Decision(scene.order(said["action"]), said["reason"])

    def _retrieve_and_store(
        self, scene: Scene, turn: AgentTurn, kind: str, keys: Mapping[str, str], texts: Mapping[str, str]
    ) -> list[str]:
        """At each horizon, take the earlier texts whose keys are most like today's, and then store today's."""
        found: dict[str, int] = {}
        for horizon, key in keys.items():
            name = f"{horizon}-term {kind}" if horizon else kind
            store = self._stores.setdefault(name, [])
            for hit in turn.search(f"its {name}", key, store.copy, self._agent.top):
                found[hit["text"]] = max(hit["id"], found.get(hit["text"], 0))
            store.append(Item(scene.step, key, texts[horizon]))
        return sorted(found, key=found.__getitem__)


def rule_signals(scene: Scene) -> dict[str, str]:
    """What each classic rule that has enough bars says at this close."""
    prices = [values[-_RULE_BARS:] for values in (scene.opens, scene.highs, scene.lows, scene.closes)]
    count = len(prices[0])
    bars = DailyBars(np.arange(count).astype("datetime64[D]"), *prices, np.full(count, np.nan))  # type: ignore[call-arg]
    signals = {}
    for name, rule in _RULES.items():
        if count > rule.history_needed():
            buy, sell = rule.signals(bars)
            signals[name] = "buy" if buy[-1] else "sell" if sell[-1] else "hold"
    return signals
