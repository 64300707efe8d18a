"""`export` for a market run: a row for each trader in each round."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from retail_audit.core.files import FilePath
from retail_audit.core.market import TEXTS, PastRound, net_bought
from retail_audit.market.record.markets import RecordedRound
from retail_audit.market.run.archive import MarketRun
from retail_audit.market.run.show import recorded_steps, steps_of
from retail_audit.market.score.score import measured_markets
from retail_audit.reports.export import write_decisions, write_frame

_COLUMNS = {
    **{"market": "int64", "stage": "str", "round": "int64", "trader": "int64", "type": "str"},
    **{"price": "float64", "volume": "Int64", "dividend": "float64", "bought": "Int64", "shares": "Int64"},
    **{"cash": "float64", "orders": "str", "failure": "str", "thoughts": "str", "plans": "str", "insights": "str"},
}
_COUNTS = ("decisions", "failed_decisions", "orders", "rejected_orders", "shares_traded", "missing_forecasts")


def export(path: FilePath, out: FilePath | None = None) -> pd.DataFrame:
    run = MarketRun.open(path)
    types = _COLUMNS | {f"forecast_{ahead}": "float64" for ahead in run.experiment.settings.horizons}
    if run.experiment.record:
        types |= {"market_name": "str", "trader_name": "str"}
    return write_decisions(list(_rows(run)), types, out, marks=("trader", "type", "bought"))


def export_episodes(path: FilePath, out: FilePath | None) -> pd.DataFrame:
    """A row for each trader in each finished market, with its figures and counts."""
    rows = [
        {"market": market.number, "trader": at + 1, "type": kind}
        | {name: values[at] for name, values in market.figures.items()}
        | {name: market.counts[at][name] for name in _COUNTS}
        for market in measured_markets(MarketRun.open(path))[0]
        for at, kind in enumerate(market.types.tolist())
    ]
    return write_frame(pd.DataFrame(rows), out, ("trader", "trading_gain"))


def _rows(run: MarketRun) -> Iterator[dict[str, Any]]:
    for recorded in run.recorded_markets():
        for number, own in enumerate(recorded.traders, start=1):
            names = {"market_name": recorded.name, "trader_name": own.name, "type": own.type}
            for stage, past in recorded_steps(own):
                place = {"market": recorded.number, "stage": stage, "round": past.round, "trader": number}
                yield {**place, **names, **_outcome(past), **({} if own.has_orders else {"orders": None})}
    for market in run.markets():
        for trader, kind in enumerate(run.experiment.seats, start=1):
            for step in steps_of(market, trader):
                row = {"market": market.number, "stage": step.obs.stage, "round": step.obs.round, "trader": trader}
                texts = {name: getattr(step.turn.decision, name) for name in TEXTS}
                yield {**row, "type": kind.name, **texts, **(_outcome(step.past) if step.past else {})}


def _outcome(past: PastRound | RecordedRound) -> dict[str, Any]:
    amounts = {name: getattr(past, name) for name in ("price", "dividend", "cash")}
    bought = net_bought(past.orders)
    return {
        **{name: float(amount) for name, amount in amounts.items() if amount is not None},
        **{f"forecast_{ahead}": price for ahead, price in past.forecasts.items()},
        "volume": past.volume,
        "bought": None if past.shares is None else bought,
        "shares": past.shares,
        "orders": json.dumps([order._asdict() for order in past.orders]),
    }
