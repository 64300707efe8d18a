"""`export` for a market run: a row for each trader in each round."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.files import replacing, user_path
from retail_audit.core.market import BUY, TEXTS
from retail_audit.core.text import encodable, spreadsheet_text
from retail_audit.market.run.archive import MarketRun
from retail_audit.market.run.show import steps_of
from retail_audit.tables.read import JSON_LINES, read_table

_COLUMNS = {
    **{"market": "int64", "stage": "str", "round": "int64", "trader": "int64", "type": "str"},
    **{"price": "float64", "volume": "Int64", "dividend": "float64", "bought": "Int64", "shares": "Int64"},
    **{"cash": "float64", "orders": "str", "failure": "str", "thoughts": "str", "plans": "str", "insights": "str"},
}


def export(path: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    run = MarketRun.open(path)
    file = None if out is None else user_path(out)
    if file:
        _check_destination(file)
    types = _COLUMNS | {f"forecast_{ahead}": "float64" for ahead in run.experiment.settings.horizons}
    frame = pd.DataFrame(list(_rows(run)), columns=list(types), dtype=object).astype(types)
    if file:
        with replacing(file) as scratch:
            if file.suffix.lower() == ".csv":
                texts = [name for name, kind in types.items() if kind == "str"]
                inert = {name: frame[name].map(spreadsheet_text, na_action="ignore") for name in texts}
                frame.assign(**inert).to_csv(scratch, index=False)
            elif file.suffix.lower() == ".parquet":
                frame.to_parquet(scratch, index=False)
            else:
                frame.to_json(scratch, orient="records", lines=True, double_precision=15, compression=None)
    return frame


def _rows(run: MarketRun) -> Iterator[dict[str, Any]]:
    for market in run.markets():
        for trader, kind in enumerate(run.experiment.seats, start=1):
            for step in steps_of(market, trader):
                row = {"market": market.number, "stage": step.obs.stage, "round": step.obs.round, "trader": trader}
                texts = {name: getattr(step.turn.decision, name) for name in TEXTS}
                row |= {name: text and encodable(text) for name, text in {"type": kind.name, **texts}.items()}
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


def _check_destination(file: Path) -> None:
    """Only an earlier table of this kind may be overwritten, which a run's own journal is not."""
    if file.suffix.lower() not in (".csv", ".parquet", *JSON_LINES):
        raise InputError(f"Cannot tell the format of {file}. End it in .csv, .parquet or .jsonl.")
    if file.is_file() and file.stat().st_size:
        marks = ["trader", "type", "bought"]
        try:
            read_table(file, dict.fromkeys(marks, ())).require(marks, "")
        except InputError:
            raise InputError(f"{file} exists and is not a market's table. Choose another --out.") from None
