"""`market --dry-run`: what a market would take."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from retail_audit.core.market import BUY, SELL, MarketObservation
from retail_audit.core.model import Reply, Request
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.market.engine.market import TRADING, Market
from retail_audit.market.run.traders import Roster
from retail_audit.renderers.market_prompt import forecast_key
from retail_audit.runner.dry_run import Preview, StandIn, Workload, preview
from retail_audit.runner.task import ModelDecider


def dry_run_market(
    traders: Mapping[Any, int],
    *,
    settings: MarketSettings | None = None,
    args: Mapping[str, Any] | None = None,
    backend: BackendSettings | None = None,
) -> Preview:
    """What `run_market` would take from the start with these arguments."""
    return preview_of(Roster.of(traders, settings, backend, args))


def preview_of(*rosters: Roster) -> Preview:
    decisions, workloads = 0, []
    for roster in rosters:
        design = roster.experiment.settings
        decisions += design.markets * roster.experiment.turns
        for kind, decider in zip(roster.experiment.traders, roster.deciders, strict=True):
            if isinstance(decider, ModelDecider):
                played = partial(_played, decider, design)
                workloads.append(Workload.of(decider.model, played, kind.count * design.markets))
    return preview(decisions, workloads, [decider for roster in rosters for decider in roster.deciders])


def _played(decider: ModelDecider, design: MarketSettings, high: bool) -> StandIn:
    """The stand-in, after a market in which it was the only trader."""
    market, stand_in = Market(design, 1, [True]), _MarketStandIn(high)
    trader = decider.prompter.policy(stand_in, decider.model.settings, 1)
    while not market.done:
        stand_in.obs = market.observe(1)
        market.take(1, trader.decide([None], [stand_in.obs])[0])
        market.close_round()
    return stand_in


class _MarketStandIn(StandIn):
    """Answers `obs`. In the high case it sends every order allowed, and fills its reply with notes, which come back."""

    obs: MarketObservation

    def reply(self, request: Request) -> tuple[Reply, int]:
        obs, words = self.obs, request.max_tokens if self.high else 2
        fields: dict[str, Any] = {"reflection": "word " * words}
        if obs.stage in TRADING:
            sides = [(BUY, obs.lowest_price), (SELL, obs.highest_price)] if self.high else []
            orders = [{"side": side, "quantity": 1, "price": price} for side, price in sides] * obs.max_orders
            fields = {"orders": orders, **dict.fromkeys(("plans", "insights"), "word " * (words // 2))}
            fields["forecasts"] = {forecast_key(ahead): int(obs.price) for ahead in obs.forecast_caps}
        text = json.dumps(fields)
        return Reply(text), len(text.split())
