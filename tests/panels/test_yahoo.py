"""`yahoo:` through the real yfinance, whose HTTP calls are answered here in the shape of Yahoo's chart replies."""

import json
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yfinance
from curl_cffi import requests

import retail_audit as ra
from retail_audit.panels.bars import yahoo

NOW = datetime(2024, 3, 20, 15, tzinfo=UTC)  # Mid-session, and nine days after the clocks changed.
LISTED = {"AAPL": "America/New_York", "^GSPC": "America/New_York", "BP.L": "Europe/London"}
HOURS = {"America/New_York": ("09:30", "15:59"), "Europe/London": ("08:00", "16:29")}


def price(seconds):
    return 100 + np.sin(seconds / 7000)


class Yahoo:
    """Refuses what Yahoo refuses: minute bars over 30 days old, or over 7 days of them at once."""

    def __init__(self):
        self.now, self.asked, self.fault = NOW, [], None
        self.listed = pd.Timestamp("2000-01-01", tz="UTC")

    def get(self, url, params=None, timeout=None):
        body = {"chart": self.chart(url.rpartition("/")[2], params)}
        return SimpleNamespace(text=json.dumps(body), json=lambda: body, status_code=200)

    def chart(self, symbol, params):
        if symbol not in LISTED:
            raise requests.exceptions.HTTPError("HTTP Error 404", response=SimpleNamespace(status_code=404))
        zone = LISTED[symbol]
        meta = {"exchangeTimezoneName": zone, "instrumentType": "EQUITY", "currency": "USD", "validRanges": ["1d"]}
        if "period1" not in params:
            return {"result": [{"meta": meta}], "error": None}
        if self.fault and len(self.asked) >= 2:
            raise self.fault
        start, end = (pd.Timestamp(params[name], unit="s", tz="UTC") for name in ("period1", "period2"))
        self.asked.append((symbol, start, end))
        if params["interval"] == "1m" and (end - start > timedelta(7) or self.now - start > timedelta(30)):
            return {"result": None, "error": {"description": "1m data not available for this range."}}
        if end < self.listed:
            reason = f"Data doesn't exist for startDate = {params['period1']}, endDate = {params['period2']}"
            return {"result": None, "error": {"code": "Bad Request", "description": reason}}
        times = pd.date_range(
            max(start, self.listed), min(end, self.now), freq=params["interval"] + "in", inclusive="left"
        )
        times = times.tz_convert(zone)
        times = times[times.indexer_between_time(*HOURS[zone])]
        stamps = times[times.day_of_week < 5].as_unit("s").asi8
        days = np.array_split(stamps, np.flatnonzero(np.diff(stamps) > 3600) + 1) if len(stamps) else []
        meta["tradingPeriods"] = [
            [{"timezone": "", "gmtoffset": 0, "start": int(day[0]), "end": int(day[-1]) + 60}] for day in days
        ]
        quote = {
            name: price(stamps + shift).tolist() for name, shift in (("open", 9), ("high", 8), ("low", 7), ("close", 0))
        }
        quote = {**quote, "volume": [100] * len(stamps)} if len(stamps) else {}
        return {
            "result": [{"meta": meta, "timestamp": stamps.tolist(), "indicators": {"quote": [quote]}}],
            "error": None,
        }


@pytest.fixture(scope="module")
def zone_cache(tmp_path_factory):
    yfinance.set_tz_cache_location(str(tmp_path_factory.mktemp("yfinance")))


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path, zone_cache):
    server = Yahoo()
    monkeypatch.setattr(requests.Session, "request", lambda *_, **__: pytest.fail("A real request was attempted."))
    for method in ("get", "cache_get"):
        monkeypatch.setattr(yfinance.data.YfData, method, lambda _, url, **more: server.get(url, **more))
    monkeypatch.setattr(yahoo, "now", lambda: server.now)
    monkeypatch.setenv("RETAIL_AUDIT_CACHE", str(tmp_path / "cache"))
    return server


def test_all_the_minute_history_comes_in_replies_that_yahoo_allows(server):
    panel = ra.build_panel("yahoo:aapl, ^GSPC")
    days = pd.bdate_range("2024-02-20", "2024-03-19")  # Today is unfinished.
    assert panel.dates.astype(str).tolist() == days.repeat(2).strftime("%Y-%m-%d").tolist()
    assert panel.symbols.tolist() == ["AAPL", "^GSPC"] * len(days)
    opens = (days + pd.Timedelta("09:30:00")).tz_localize("America/New_York").as_unit("s").asi8
    closes = price(opens[:, None] + 60 * np.arange(390))
    np.testing.assert_allclose(panel.prices[::2], 100 * closes / closes[:, :1])
    assert len(server.asked) == 10
    assert yfinance.config.debug.hide_exceptions


def test_the_cache_is_extended_and_outlasts_yahoos_history(server, caplog):
    first = ra.build_panel("yahoo:AAPL,start=2024-03-14")
    pinned = next(note for note in first.notes if "yahoo:" in note).split()[-1]
    server.now += timedelta(1)
    assert len(ra.build_panel("yahoo:AAPL,start=2024-03-14")) == len(first) + 1
    assert [(end - start).days for _, start, end in server.asked] == [6, 1]
    server.now += timedelta(90)
    np.testing.assert_array_equal(ra.build_panel(pinned).prices, first.prices)
    assert len(ra.build_panel("yahoo:AAPL,start=2024-03-12,end=2024-03-15")) == 2
    assert "Left out 2 days" in caplog.text
    assert len(server.asked) == 2


@pytest.mark.parametrize("fault", [yfinance.exceptions.YFRateLimitError(), requests.exceptions.ConnectionError("down")])
def test_an_outage_stops_the_command_and_a_repeat_goes_on(cli, server, fault):
    server.fault = fault
    assert "repeat the command" in cli("panel", "--data", "yahoo:AAPL", status=1).stderr
    server.fault = None
    assert "Kept 21 stock-days" in cli("panel", "--data", "yahoo:AAPL").stdout
    assert len(server.asked) == len(set(server.asked)) == 5


def test_the_days_before_a_listing_are_empty(server):
    server.listed = pd.Timestamp("2024-03-14", tz="UTC")
    assert ra.build_panel("yahoo:AAPL").dates.astype(str).tolist() == [f"2024-03-{day}" for day in (14, 15, 18, 19)]


def test_a_damaged_day_in_the_cache_is_fetched_again(server, tmp_path):
    first = ra.build_panel("yahoo:AAPL,start=2024-03-14")
    next(tmp_path.rglob("2024-03-15.parquet")).write_bytes(b"PAR1")
    np.testing.assert_array_equal(ra.build_panel("yahoo:AAPL,start=2024-03-14").prices, first.prices)


def test_the_calendar_follows_the_symbols_zone(cli):
    flags = ["--policy", "trend", "--out", "run"]
    assert (
        "5-minute bars on XLON" in cli("generate", "--data", "yahoo:BP.L,interval=5m,start=2024-03-18", *flags).stderr
    )


@pytest.mark.parametrize(
    ("spec", "phrase"),
    [
        ("yahoo:", "names no symbol"),
        ("yahoo:AAPL MSFT", "commas between"),
        ("yahoo:../AAPL", "not a Yahoo symbol"),
        ("yahoo:NOSUCH", "does not know the symbol NOSUCH"),
        ("yahoo:AAPL,intervall=5m", 'Did you mean "interval"'),
        ("yahoo:AAPL,interval=1d", "Choose from: 1m"),
        ("yahoo:AAPL,start=3/4/2024", "not a date"),
        ("yahoo:AAPL,start=2024-03-20", "no finished day"),
        ("yahoo:AAPL,start=2023-01-03,end=2023-01-05", "keeps them for 30 days"),
        ("yahoo:AAPL,start=2024-03-16,end=2024-03-17", "no 1m bars for AAPL"),
        ("yahoo:AAPL,BP.L,start=2024-03-19", "one exchange at a time"),
    ],
)
def test_bad_requests(cli, spec, phrase):
    assert phrase in cli("panel", "--data", spec, status=2).stderr


def test_without_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "yfinance", None)
    assert " 'yfinance>=" in cli("panel", "--data", "yahoo:AAPL", status=2).stderr
