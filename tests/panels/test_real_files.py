"""Real vendors' files, read in place. The expected labels were worked out apart from this reader."""

import json

import numpy as np
import pytest

import retail_audit as ra
from retail_audit.panels.intraday.panel import labels


@pytest.fixture
def samples(real_bars):
    return real_bars("any").parents[1] / "vendor_samples"


@pytest.mark.parametrize(
    ("file", "flags", "first", "last"),
    [
        ("yfinance_multiheader_AAPL.csv", {}, -27.025, 42.076),
        ("yfinance_indexcol_prepost_MSFT.csv", {}, -36.870, 31.043),
        ("ibkr_AAPL.csv", {}, 18.412, 6.267),
        ("alphavantage_style_AAPL.csv", {}, -38.150, 0.803),
        ("ninjatrader_SPY.csv", {"columns": "timestamp,open,high,low,close,volume"}, -11.244, -10.682),
        ("lean/*/*_trade.zip", {}, 21.499, -16.696),
        ("joinquant_style_002537.csv", {}, 337.323, 0),
        ("joinquant_style_index.csv", {}, 17.094, 18.872),
    ],
)
def test_a_vendors_file_gives_the_known_labels(samples, file, flags, first, last):
    panel = ra.build_panel(samples / file, bars=ra.BarSettings(**flags))
    np.testing.assert_allclose(labels(panel, 10)[0, [0, -1]] * 1e4, [first, last], atol=5e-4)
    assert not panel.warnings


@pytest.mark.parametrize(
    ("file", "flags", "status", "phrase"),
    [
        ("yfinance_long_amex.csv", [], 0, "Dropped 3 stock-days: under 90% of bars priced"),
        ("finam_YNDX.csv", ["--calendar", "XMOS"], 0, "Kept 2 stock-days"),
        ("finam_YNDX.csv", [], 2, "--calendar XMOS"),
        ("ninjatrader_SPY.csv", [], 2, "has no header"),
        ("alphavantage_raw_MSFT.csv", [], 2, "The fullest has 26% of its bars"),
        ("lean/goog", [], 2, "1: short session"),
        ("baostock_DAILY_300721.csv", [], 2, "daily bars"),
        ("tdx_gbk_DAILY_601003.txt", [], 2, "daily bars"),
    ],
)
def test_the_other_files_are_read_or_refused_for_their_true_reason(cli, samples, file, flags, status, phrase):
    assert phrase in cli("panel", "--data", samples / file, *flags, status=status).output


@pytest.mark.parametrize(
    "name",
    [
        "us_50_1min",
        "us_sp500_2023_1min",
        "us_lean_1min",
        "cn_two_stocks_2022_1min",
        "cn_sse_index_1min",
        "cn_ashare_2025_15min",
    ],
)
def test_every_minute_file_audits_with_no_nan(cli, real_bars, name):
    flags = ["--policy", "trend", "--horizon", 30, "--stock-days", 400, "--out", "run"]
    cli("generate", "--data", real_bars(name), *flags)
    scores = json.loads(cli("score", "run", "--json").stdout, parse_constant=pytest.fail)
    for key in ("timing_alpha", "timing_alpha_all", "ex_ante", "hindsight", "switch_timing"):
        assert scores[key]["low"] < scores[key]["estimate"] < scores[key]["high"]
