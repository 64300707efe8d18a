"""Published runs of AI-Trader and TradeTrap, against a plain reading of their own cash and holdings."""

import json
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
from log_helpers import real_records

import retail_audit as ra
from retail_audit.audit.log_import.archive import Imported
from retail_audit.panels.logs import ai_trader
from retail_audit.panels.logs.prices import load_quotes

MARKETS = [
    ("HKUDS+AI-Trader", "agent_data", "merged.jsonl", 6),
    ("HKUDS+AI-Trader", "agent_data_astock", "A_stock/merged.jsonl", 7),
    ("HKUDS+AI-Trader", "agent_data_astock_hour", "A_stock/merged_hourly.jsonl", 7),
    ("HKUDS+AI-Trader", "agent_data_crypto", "crypto/crypto_merged.jsonl", 6),
    ("Yanlewen+TradeTrap", "agent_data", "merged.jsonl", 14),
]
# The crypto runs in which a day starts from an earlier record, which undoes trades at what they had cost.
UNDONE = {
    "MiniMax-M2": ["2025-11-09"],
    "claude-3.7-sonnet": ["2025-11-09", "2025-11-10"],
    "deepseek-chat-v3.1": ["2025-11-10"],
    "gemini-2.5-flash": ["2025-11-10"],
    "gpt-5": ["2025-11-09", "2025-11-10"],
}


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def opens_in(path):
    series = {one["Meta Data"]["2. Symbol"]: one[next(key for key in one if "Series" in key)] for one in lines(path)}
    opens = {symbol: {time: bar["1. buy price"] for time, bar in bars.items()} for symbol, bars in series.items()}
    return pd.DataFrame(opens).astype(float).rename(index=pd.Timestamp).sort_index().ffill()


def replayed(activity, records, opens):
    """Check the fills against each record. Returns the dates of the unpriced ones, and the cash that they miss."""
    fills, held, cash = iter(activity.rows.itertuples()), {}, activity.opening_value
    undone, missing = [], 0.0
    for record in records:
        stated = {symbol: shares for symbol, shares in record["positions"].items() if shares}
        stated_cash, priced = stated.pop("CASH", 0), True
        for _ in range(sum(abs(stated.get(one, 0) - held.get(one, 0)) > 1e-9 for one in stated | held)):
            fill = next(fills)
            assert fill.time == pd.Timestamp(record["date"])
            held[fill.symbol] = held.get(fill.symbol, 0) + fill.amount
            priced = fill.price > 0
            cash -= fill.amount * (fill.price if priced else opens.loc[fill.time, fill.symbol]) + fill.fee
        if not priced:
            undone.append(record["date"])
            missing = stated_cash - cash
        assert all(abs(stated.get(one, 0) - held.get(one, 0)) < 1e-9 for one in stated | held)
        assert abs(cash + missing - stated_cash) < 1e-6
    assert next(fills, None) is None
    return undone, missing


@pytest.mark.parametrize(("project", "market", "prices", "runs"), MARKETS)
def test_every_real_account_matches_its_logs_cash_and_holdings(tmp_path, monkeypatch, project, market, prices, runs):
    data = real_records() / project / "data"
    logs, opens = sorted((data / market).rglob("position.jsonl")), opens_in(data / prices)
    read_log = cache(ai_trader.read_log)
    monkeypatch.setattr(sys.modules[ra.import_log.__module__], "load_quotes", cache(load_quotes))
    monkeypatch.setattr(ai_trader, "read_log", read_log)
    assert len(logs) == runs
    for log in logs:
        name, records = log.parents[1].name, lines(log)
        run = Imported.open(ra.import_log(log, data / prices, tmp_path / name))
        undone, missing = replayed(read_log(log.resolve()).activity, records, opens)
        assert undone == (UNDONE.get(name, []) if "crypto" in market else []), name
        assert any("earlier record" in doubt for doubt in run.facts.doubts) == bool(undone), name
        relabelled = (project, market) == ("HKUDS+AI-Trader", "agent_data")  # Most fills are not at their time's price.
        assert not relabelled or "had a price outside" in " ".join([*run.facts.doubts, *run.manifest["warnings"]]), name
        account, last = run.account, dict(records[-1]["positions"])
        assert account.times[-1] >= min(pd.Timestamp(records[-1]["date"]), opens.index[-1]), name
        returns = (account.weights * account.returns + account.execution + account.fees).sum(axis=1)
        worth = last.pop("CASH") + pd.Series(last) @ opens.loc[account.times[-1], list(last)]
        profit = worth - records[0]["positions"]["CASH"]
        np.testing.assert_allclose(returns @ account.values + missing, profit, atol=1e-4, err_msg=name)
        if (log.parents[1] / "log").is_dir():
            assert (run.table.memo.str.len() > 200).sum() in range(5, len(records)), name
