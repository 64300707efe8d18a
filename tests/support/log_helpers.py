"""Prices for imported logs, and a short way to read their actions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest


def daily(symbols=("AAA",), first="2024-04-01", last="2024-05-24", seed=0):
    """Closes on a stretch of weekdays with no holiday."""
    days, random = pd.bdate_range(first, last), np.random.default_rng(seed)
    closes = {symbol: 50 * np.cumprod(1 + random.normal(0, 0.02, len(days))) for symbol in symbols}
    return pd.concat(pd.DataFrame({"symbol": name, "date": days, "close": close}) for name, close in closes.items())


def actions(table):
    return "".join("x" if pd.isna(action) else str(action) for action in table.action)


def real_records():
    """The folder of what real agents did. The test is skipped without it."""
    folder = Path(__file__).parents[3] / "shared" / "data" / "records"
    if not folder.is_dir():
        pytest.skip("real logs are not distributed with the project, and ../shared/data/records is absent")
    return folder
