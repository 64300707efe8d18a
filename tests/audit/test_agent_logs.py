"""The logs of AI-Trader and TradingAgents."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import literal_scores
from log_helpers import actions, daily

import retail_audit as ra
from retail_audit.panels.logs.log import FLAT, HOLD, LONG
from retail_audit.panels.logs.trading_agents import read_rating

REAL = Path(__file__).parents[3] / "shared" / "data" / "agent_logs" / "ai_trader"
HOURS = [f"2024-04-0{day} {hour}:00:00" for day in (1, 2) for hour in (10, 11, 12)]


def write_lines(path, records):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


@pytest.fixture
def ai_trader(cli):
    opens = dict(zip(HOURS, [10, 11, 12, 15, 18, 9], strict=True))
    series = {time: {"1. buy price": str(price), "4. sell price": "1"} for time, price in reversed(opens.items())}
    write_lines("merged.jsonl", [{"Meta Data": {"2. Symbol": one}, "Time Series (60min)": series} for one in "AB"])
    books = [(0, 0), (1, 5), (1, 0), (1, 7), (2, 7), (3, 0), (4, 2)]
    records = [
        {"date": HOURS[hour], "id": at, "this_action": {"action": "buy", "symbol": "A", "amount": shares}}
        | {"positions": {"A": shares, "B": 0, "CASH": 100.0}}
        for at, (hour, shares) in enumerate(books)
    ]
    del records[0]["this_action"]
    write_lines("gpt/position/position.jsonl", records[::-1])
    return lambda *flags, status=0: cli("import", "--data", "merged.jsonl", "--out", "run", *flags, status=status)


def test_ai_trader_earns_from_the_open_it_traded_at_and_its_last_record_of_an_hour_stands(ai_trader):
    ai_trader("gpt")
    table = ra.export("run")
    assert table.query("symbol == 'A'")[["step", "action", "return"]].to_numpy(float) == pytest.approx(
        np.array([[2, 1, 12 / 11 - 1], [1, 0, 18 / 15 - 1], [2, 1, 9 / 18 - 1]])
    )
    assert actions(table.query("symbol == 'B'")) == "000"
    assert ra.score("run").name == "gpt"


def test_ai_traders_files_are_checked(ai_trader):
    assert "does not apply to a log of AI-Trader" in ai_trader("gpt", "--log-kind", "trades", status=2).stderr
    Path("log.csv").write_text("symbol,date,action\nA,2024-04-01,buy\n")
    assert "suits only its own logs" in ai_trader("log.csv", status=2).stderr
    with Path("gpt/position/position.jsonl").open("a") as file:
        file.write('{"date": "2024-04')
    assert "line 8 is not whole JSON" in ai_trader("gpt", status=2).stderr


@pytest.mark.parametrize(
    ("text", "call"),
    [
        ("**Rating**: Overweight\n\n**Executive Summary**: Not a Sell.\nRating: Sell", LONG),
        ("## Rating： **UNDERWEIGHT** (Score: 31/100)", FLAT),
        ("After the debate.\n\n1. **Rating**: Hold.\n", HOLD),
        ("The bear said Sell.\nFINAL TRANSACTION PROPOSAL: **BUY**", LONG),
        ("Operating: Sell side pressure is easing.\nRecommendation: Buy\nFinal decision - Buy", LONG),
        ("Last week's view:\n> Rating: Sell\nRating: Buy", LONG),
        ("SELL", FLAT),
        ("Rating: Sell\n", FLAT),
        ("Summary.\nRecommendation: Buy\nFinal decision: Sell", None),
        ("Rating: Buy/Hold", None),
        ("Rating: Buy if it dips", None),
        ("Rating: Neutral", None),
        ("The analysts' rating: Buy is tempting.", None),
        ("I cannot advise on buying or selling.", None),
        ("", None),
    ],
)
def test_a_rating_counts_only_where_it_is_plainly_the_decision(text, call):
    assert read_rating(text) == call if call is not None else np.isnan(read_rating(text))


def test_trading_agents_decisions_take_effect_at_that_days_close(cli):
    prices = daily()
    prices.to_csv("prices.csv", index=False)
    for day, rating in enumerate(["Hold", "Buy", "Unsure", "Hold", "Underweight"], start=1):
        date, state = f"2024-04-0{day}", {"final_trade_decision": f"**Rating**: {rating}\n\nBecause."}
        file = f"results/AAA/TradingAgentsStrategy_logs/full_states_log_{date}.json"
        write_lines(file, [{date: state} if day % 2 else {**state, "company_of_interest": "AAA"}])
    assert "memory_log_path=None" in cli("import", "results", "--data", "prices.csv", "--out", "run").stderr
    table = ra.export("run")
    assert (actions(table), table.memo[1], table.failure[2]) == (
        "01x10",
        "**Rating**: Buy\n\nBecause.",
        "no clear rating",
    )
    assert table["return"].tolist() == pytest.approx(prices.close.pct_change()[1:6].tolist())
    Path(file).write_text("{}")
    assert (
        "has no final_trade_decision" in cli("import", "results", "--data", "prices.csv", "--out", "b", status=2).stderr
    )


def real_logs(market):
    if not REAL.is_dir():
        pytest.skip("real logs are not distributed with the project, and ../shared/data/agent_logs is absent")
    return sorted((REAL / market).glob("*.position.jsonl")), REAL / market / "prices_merged.jsonl"


def test_a_real_agents_scores_equal_a_plain_reading_of_its_files(tmp_path):
    logs, prices = real_logs("us")
    books = {record["date"]: record["positions"] for record in map(json.loads, logs[1].read_text().splitlines()[1:])}
    rows = []
    for one in map(json.loads, prices.read_text().splitlines()):
        opens = sorted((time, float(bar["1. buy price"])) for time, bar in one["Time Series (60min)"].items())
        for (time, now), (later, then) in pairwise(opens):
            if time in books and time[:10] == later[:10]:
                symbol = one["Meta Data"]["2. Symbol"]
                rows.append(
                    (time[:10], symbol, int(time[11:13]) - 9, int(books[time][symbol] > 0), 1e4 * (then / now - 1))
                )
    table = pd.DataFrame(rows, columns=["date", "symbol", "step", "action", "return_bps"])
    found, plain = ra.score(ra.import_log(logs[1], prices, tmp_path)), ra.score(table)
    assert (found.decisions, found.dates, found.stock_days) == (len(table), 28, 28 * 101)
    assert vars(found.ex_ante) == pytest.approx(vars(plain.ex_ante))
    few = table[table.symbol.isin(table.symbol[table.action == 1])]
    assert found.switch_timing.estimate == pytest.approx(literal_scores(few, 5).switch_timing.sum() / found.stock_days)


@pytest.mark.parametrize(("market", "agents", "episode"), [("us", 6, "day"), ("cn_daily", 7, "week")])
def test_every_real_agent_gets_an_interval(tmp_path, market, agents, episode):
    logs, prices = real_logs(market)
    comparison = ra.compare([ra.import_log(log, prices, tmp_path / log.name) for log in logs])
    assert (len(comparison.runs), comparison.episode) == (agents, episode)
    assert all(run.ex_ante.low < run.ex_ante.high for run in comparison.runs)
