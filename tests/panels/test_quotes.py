"""The prices that a log is joined to."""

import numpy as np
import pandas as pd

from retail_audit.core.settings.data import BarSettings
from retail_audit.panels.logs.prices import load_quotes

NEW_YORK = BarSettings(calendar="XNYS")
PRICES = ["price", "raw", "open", "high", "low"]


def test_the_range_is_on_the_basis_of_the_raw_close():
    bars = pd.DataFrame({"symbol": "A", "date": ["2024-03-04", "2024-03-05"], "open": 99.0, "high": 103.0, "low": 98.0})
    both = load_quotes(bars.assign(close=100.0, adj_close=50.0), NEW_YORK, None).frame
    assert both[PRICES].to_numpy().tolist() == [[50, 100, 99, 103, 98]] * 2
    plain = load_quotes(bars.assign(close=100.0), NEW_YORK, None).frame
    assert plain[PRICES].to_numpy().tolist() == [[100, 100, 99, 103, 98]] * 2
    adjusted = load_quotes(bars.assign(adj_close=50.0), NEW_YORK, None).frame
    np.testing.assert_array_equal(adjusted[PRICES], [[50, 50, np.nan, np.nan, np.nan]] * 2)


def test_a_thinned_step_has_the_range_of_all_its_bars():
    starts = pd.date_range("2024-03-04 09:30", periods=390, freq="min")
    closes = 100 + np.random.default_rng(0).normal(size=390).cumsum() / 10
    one = pd.DataFrame({"timestamp": starts, "open": closes + 0.01, "high": closes + 1, "low": closes - 1})
    bars = pd.concat([one.assign(symbol=symbol, close=closes) for symbol in "AB"])
    frame = load_quotes(bars, BarSettings(calendar="XNYS", stamps="start"), 30).frame
    steps = closes.reshape(13, 30)
    expected = np.c_[steps[:, -1], steps[:, -1], steps[:, 0] + 0.01, steps.max(1) + 1, steps.min(1) - 1]
    np.testing.assert_allclose(frame[PRICES], np.tile(expected, (2, 1)))
