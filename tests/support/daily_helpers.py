"""Simulated daily bars, and short ways to run a backtest on them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import retail_audit as ra
from retail_audit.backtest.run.archive import BacktestRun
from retail_audit.backtest.score.evidence import read_evidence
from retail_audit.core.daily import DailyBars

REAL = Path(__file__).parents[3] / "shared" / "data"
needs_real_data = pytest.mark.skipif(
    not (REAL / "daily").is_dir(), reason="real bars are not distributed with the project, and ../shared/data is absent"
)
PRICES = ["open", "high", "low", "close", "adj_close"]
FREE = {"fee_per_share": 0, "min_fee": 0}


def walk(symbols=("AAA",), first="2019-01-01", last="2020-12-31", seed=0, sigma=0.02):
    """A martingale on weekdays, which moves both overnight and by day."""
    random, dates, frames = np.random.default_rng(seed), pd.bdate_range(first, last), []
    for symbol in symbols:
        path = 50 * np.cumprod(1 + random.normal(0, sigma / 2**0.5, 2 * len(dates)))
        opens, closes, reach = path[::2], path[1::2], 1 + random.uniform(0, sigma, (2, len(dates)))
        highs, lows = np.maximum(opens, closes) * reach[0], np.minimum(opens, closes) / reach[1]
        prices = dict(zip(PRICES, (opens, highs, lows, closes, closes), strict=True))
        frames.append(pd.DataFrame({"symbol": symbol, "date": dates, **prices, "volume": 1e6 * reach[0]}))
    return pd.concat(frames, ignore_index=True)


def as_bars(frame):
    columns = (frame[name].to_numpy(float) for name in ("open", "high", "low", "close", "volume"))
    return DailyBars(frame.date.to_numpy("datetime64[D]"), *columns)


def with_other_future(frame, after, seed=99):
    """The same up to and including a date, and unlike it afterwards."""
    changed, later = frame.copy(), frame.date > after
    factors = np.random.default_rng(seed).uniform(0.85, 1.15, (later.sum(), 1))
    changed.loc[later, [*PRICES, "volume"]] *= factors
    return changed


def backtest(data, out, policy=None, **more):
    """Settings and the other arguments are given together."""
    settings = {name: more.pop(name) for name in list(more) if name in ra.BacktestSettings.__dataclass_fields__}
    return ra.run_backtest(data, out, policy=policy, settings=ra.BacktestSettings(**settings), **more)


def evidence(run):
    return read_evidence(BacktestRun.open(run))


class Listener:
    """Makes a model function that keeps its prompts, and whose answer depends on all of each."""

    def __init__(self):
        self.prompts = prompts = []

        def model(prompt):
            prompts.append(prompt)
            return f"Because.\nACTION: {sum(prompt.encode()) % 2}"

        self.model = model
