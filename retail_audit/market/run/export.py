"""`export` for a market run: a row for each trader in each round."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from retail_audit.core.files import FilePath
from retail_audit.core.market import BUY, TEXTS
from retail_audit.market.run.archive import MarketRun
from retail_audit.market.run.show import steps_of
from retail_audit.reports.export import write_decisions

_COLUMNS = {
    **{"market": "int64", "stage": "str", "round": "int64", "trader": "int64", "type": "str"},
    **{"price": "float64", "volume": "Int64", "dividend": "float64", "bought": "Int64", "shares": "Int64"},
    **{"cash": "float64", "orders": "str", "failure": "str", "thoughts": "str", "plans": "str", "insights": "str"},
}


def export(path: FilePath, out: FilePath | None = None) -> pd.DataFrame:
    run = MarketRun.open(path)
    types = _COLUMNS | {f"forecast_{ahead}": "float64" for ahead in run.experiment.settings.horizons}
    return write_decisions(list(_rows(run)), types, out, marks=("trader", "type", "bought"))


def _rows(run: MarketRun) -> Iterator[dict[str, Any]]:
    for market in run.markets():
        for trader, kind in enumerate(run.experiment.seats, start=1):
            for step in steps_of(market, trader):
                row = {"market": market.number, "stage": step.obs.stage, "round": step.obs.round, "trader": trader}
                texts = {name: getattr(step.turn.decision, name) for name in TEXTS}
                row |= {"type": kind.name, **texts}
                if past := step.past:
                    row |= {name: float(getattr(past, name)) for name in ("price", "dividend", "cash")}
                    row |= {f"forecast_{ahead}": price for ahead, price in past.forecasts.items()}
                    row |= {
                        "volume": past.volume,
                        "bought": sum(one.filled if one.side == BUY else -one.filled for one in past.orders),
                        "shares": past.shares,
                        "orders": json.dumps([order._asdict() for order in past.orders]),
                    }
                yield row
