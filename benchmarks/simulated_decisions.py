"""The rule `trend` on a simulated market, for the scoring benchmarks, with its scores worked out from the formulas.

python benchmarks/simulated_decisions.py sim:... (RUN | TABLE.parquet)
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import retail_audit as ra
from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.manifest import new_manifest
from retail_audit.audit.planning import Job, draw_sample, make_plan
from retail_audit.core.arrays import Floats, Ints
from retail_audit.panels.storage import save_panel

_HORIZON = 10


def decided(panel: ra.Panel, rows: Ints | slice = slice(None)) -> tuple[Ints, Floats]:
    """The actions and the returns that followed, as (stock-days, steps)."""
    closes = panel.prices[:, _HORIZON - 1 :: _HORIZON][rows]
    return (closes[:, :-1] > 100).astype(np.int64), closes[:, 1:] / closes[:, :-1] - 1


def as_frame(panel: ra.Panel, rows: Ints | slice = slice(None)) -> pd.DataFrame:
    actions, returns = decided(panel, rows)
    days = pd.DataFrame({"date": panel.dates[rows].astype(str), "symbol": panel.symbols[rows]})
    frame = days.take(np.repeat(days.index, actions.shape[1])).reset_index(drop=True)
    steps = np.tile(np.arange(1, actions.shape[1] + 1), len(days))
    return frame.assign(**{"step": steps, "action": actions.ravel(), "return": returns.ravel()})


def write_run(panel: ra.Panel, path: Path) -> None:
    job = Job.of("trend", None, ra.RunSettings(stock_days=len(panel)), None)
    plan, folder = make_plan(job, draw_sample(panel, job.settings)), RunFolder(path)
    folder.write_manifest(new_manifest(plan, "simulated", {}) | {"status": "complete"})
    save_panel(plan.sample, folder.sample)
    with folder.journal.open("wb") as journal:
        for rows in np.array_split(np.argsort(plan.sample.draws), len(panel) // 5000 + 1):
            frame = as_frame(panel, rows)
            frame.insert(0, "episode", np.repeat(rows, plan.steps))
            cells = {name: pc.cast(pa.array(column), pa.string()) for name, column in frame.items()}
            cells["return"] = pc.if_else(pc.equal(cells["return"], "0"), "0.0", cells["return"])
            keys = ('{"episode":', ',"date":"', '","symbol":"', '","step":', ',"action":', ',"return":')
            parts = [part for pair in zip(keys, cells.values(), strict=True) for part in pair]
            journal.write("".join(pc.binary_join_element_wise(*parts, "}\n", "").to_pylist()).encode())


def by_the_formulas(panel: ra.Panel) -> dict[str, float]:
    """See docs/method.md."""
    actions, returns = decided(panel)
    alpha = ((actions - actions.mean(axis=1, keepdims=True)) * returns).sum(axis=1)
    ex_ante, everywhere = 0.0, actions.sum(axis=0)
    for date in np.unique(panel.dates):
        own, earned = actions[panel.dates == date], returns[panel.dates == date]
        usual = (everywhere - own.sum(axis=0)) / (len(actions) - len(own))
        expected = (own.cumsum(axis=1) + usual.sum() - usual.cumsum()) / actions.shape[1]
        ex_ante += ((own - expected) * earned).sum()
    return {
        "timing_alpha": 1e4 * alpha[actions.std(axis=1) > 0].mean(),
        "timing_alpha_all": 1e4 * alpha.mean(),
        "ex_ante": 1e4 * ex_ante / len(actions),
    }


if __name__ == "__main__":
    market, out = ra.build_panel(sys.argv[1]), Path(sys.argv[2])
    if out.suffix == ".parquet":
        as_frame(market).to_parquet(out)
    else:
        write_run(market, out)
    print(json.dumps(by_the_formulas(market)))
