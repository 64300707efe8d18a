"""The rule `trend` on a simulated market, for the scoring benchmarks, with its scores worked out from the formulas.

python benchmarks/simulated_decisions.py sim:... (RUN | TABLE.parquet)
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import retail_audit as ra
from retail_audit.core.arrays import Floats, Ints

_HORIZON = 10


def decided(panel: ra.Panel) -> tuple[Ints, Floats]:
    """The actions and the returns that followed, as (stock-days, steps)."""
    closes = panel.prices[:, _HORIZON - 1 :: _HORIZON]
    return (closes[:, :-1] > 100).astype(np.int64), closes[:, 1:] / closes[:, :-1] - 1


def as_frame(panel: ra.Panel) -> pd.DataFrame:
    actions, returns = decided(panel)
    days = pd.DataFrame({"date": panel.dates.astype(str), "symbol": panel.symbols})
    frame = days.take(np.repeat(days.index, actions.shape[1])).reset_index(drop=True)
    steps = np.tile(np.arange(1, actions.shape[1] + 1), len(days))
    return frame.assign(**{"step": steps, "action": actions.ravel(), "return": returns.ravel()})


def write_run(panel: ra.Panel, path: Path) -> None:
    ra.generate(panel, path, policy="trend", settings=ra.RunSettings(stock_days=len(panel)))


def by_the_formulas(panel: ra.Panel) -> dict[str, float]:
    """See docs/method/timing.md."""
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
