"""The logs of AI-Trader and TradingAgents."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import literal_scores
from log_helpers import actions, daily, real_records

import retail_audit as ra
from retail_audit.audit.log_import.archive import Imported
from retail_audit.panels.logs.ai_trader import read_log as read_ai_trader
from retail_audit.panels.logs.load import load_log
from retail_audit.panels.logs.log import FLAT, HOLD, LONG
from retail_audit.panels.logs.trading_agents import read_rating

REAL = Path(__file__).parents[3] / "shared" / "data" / "agent_logs" / "ai_trader"
CASES = Path(__file__).parents[1] / "fixtures" / "cases"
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


@pytest.mark.parametrize(("last_hour", "total"), [(1, 10), (3, 70), (4, -20)])
def test_an_account_runs_on_while_the_log_says_that_the_agent_holds(ai_trader, last_hour, total):
    records = [{"date": HOURS[0], "id": 0, "positions": {"A": 0, "CASH": 100.0}}]
    for hour in range(1, last_hour + 1):
        action = {"action": "buy", "symbol": "A", "amount": 10} if hour == 1 else {"action": "no_trade"}
        records.append({"date": HOURS[hour], "id": hour, "this_action": action, "positions": {"A": 10, "CASH": -10.0}})
    write_lines("gpt/position/position.jsonl", records)
    ai_trader("gpt")
    account = Imported.open(Path("run")).account
    assert (account.weights * account.returns).sum(axis=1) @ account.values == pytest.approx(total)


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
        ("### \u2705 Final Recommendation: **Buy** ZZA\n\n- Recommendation: Sell, says the bear.", LONG),
        ("## 1) **Rating: Sell**\n\n**Decision:** Exit now.", FLAT),
        ("Recommendation: SELL / REDUCE", FLAT),
        ("Recommendation: Hold until earnings, do not sell", HOLD),
        ("Recommendation: Sell the whole holding", FLAT),
        ("## Final Verdict\n\n**Strong Buy**", LONG),
        ("Final recommendation for Zeta Works: Sell", FLAT),
        ("The bull wants to buy. On balance, I recommend selling ZZA. It is dear.", FLAT),
        ('The bull said "I recommend buying". My recommendation is to **hold**.', HOLD),
        ("### 一、最终交易建议：**卖出**（Sell）", FLAT),
        ("投资建议：继续持有，而非卖出", HOLD),
        ("综合来看，我的建议是买入。", LONG),
        ("最终评级：不建议买入", None),
        ("最终评级：买入/持有/卖出", None),
        ("最终建议：买入（Buy）\n最终决策：卖出", None),
        ("最终建议：逢低买入", None),
        ("建议：买入价为 50 元", None),
        ("FINAL TRANSACTION PROPOSAL: **BUY/HOLD/SELL**", None),
        ("A clear and actionable recommendation: Buy, Sell, or Hold.", None),
        ("Recommendation: Buy, Sell, or Hold", None),
        ("Recommendation: Do not buy", None),
        ("Recommendation: Buy is not justified", None),
        ("Recommendation: Buy ZZA on a pullback", None),
        ("Recommendation: Buy protective puts", None),
        ("Recommendation: Sell-side targets are too high", None),
        ("Recommendation: Hold off", None),
        ("I do not recommend buying.", None),
        ("If it breaks 40, I recommend selling.", None),
        ("The risky analyst's recommendation: Buy", None),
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


def calls(path):
    records = load_log(path, None, ra.LogSettings()).records
    return list(zip(records.symbol, records.time.dt.day, actions(records.astype({"action": "Int8"})), strict=True))


@pytest.mark.parametrize(
    ("case", "positions"),
    [("tradingagents-chinese-rating", "110100"), ("tradingagents-rating-names-the-stock", "11001100")],
)
def test_ratings_in_chinese_or_among_other_words_are_read(tmp_path, case, positions):
    run = ra.import_log(CASES / case / "results", CASES / case / "prices.csv", tmp_path)
    assert actions(ra.export(run)) == positions


def test_every_layout_of_trading_agents_gives_the_same_decisions(tmp_path):
    texts = {"2024-04-01": "Rating: Buy\n\nDecision: add slowly.", "2024-04-02": "Hard to say.", "2024-04-03": "SELL"}
    states = {
        day: {"company_of_interest": "AAA", "trade_date": day, "final_trade_decision": text}
        for day, text in texts.items()
    }
    files = {"first/AAA/TradingAgentsStrategy_logs/full_states_log.json": json.dumps(states)}
    memory = ""
    for day, text in texts.items():
        files[f"growing/AAA/logs/full_states_log_{day}.json"] = json.dumps({d: states[d] for d in states if d <= day})
        files[f"flat/AAA/logs/full_states_log_{day}.json"] = json.dumps(states[day])
        files[f"flat/AAA/{day}/reports/final_trade_decision.md"] = f"{text}\n"
        files[f"command/AAA/{day}/reports/final_trade_decision.md"] = f"### Portfolio Manager Decision\n{text}"
        files[f"saved/AAA/{day}/5_portfolio/decision.md"] = text
        memory += f"[{day} | AAA | Hold | +1.0% | +0.5% | 5d]\n\nDECISION:\n{text}\n\nREFLECTION:\nRating: Sell"
        memory += "\n\n<!-- ENTRY_END -->\n\n"
    files["memory/trading_memory.md"] = memory
    files["command/AAA/2024-04-02/reports/final_trade_decision.md"] = "### Risky Analyst Analysis\nRating: Buy"
    files["undated/AAA_20260101_120000/5_portfolio/decision.md"] = "Rating: Buy"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for layout in ("first", "growing", "flat", "command", "saved", "memory"):
        assert calls(tmp_path / layout) == [("AAA", 1, "1"), ("AAA", 2, "x"), ("AAA", 3, "0")], layout
    with pytest.raises(ra.InputError, match="does not say which date"):
        calls(tmp_path / "undated")


def test_the_real_trading_agents_run_loses_no_decision(tmp_path):
    folder = real_records() / "Vaibhav-03+AdvNLP769Project"
    table = ra.export(ra.import_log(folder / "eval_results", next(folder.rglob("AAPL-YFin*.csv")), tmp_path))
    ratings = "".join({LONG: "B", HOLD: "H", FLAT: "S"}[read_rating(memo)] for memo in table.memo)
    assert (ratings, actions(table)) == ("HHHHHSSSSSHHBSHSSHS", "0000000000001000000")  # As read by eye.


def test_ai_traders_fills_are_priced_from_its_cash_and_its_reasoning_is_kept_once(tmp_path):
    def record(hour, number, shares, cash, **action):
        positions = {"A": shares[0], "B": shares[1], "C": 0, "CASH": cash}
        return {"date": HOURS[hour], "id": number, "positions": positions} | ({"this_action": action} if action else {})

    records = [
        record(0, 0, (0, 0), 1000),
        record(1, 1, (0, 5), 945, action="buy", symbol="B", amount=5),
        record(1, 2, (0, 3), 966, action="sell", symbol="B", amount=2, price=11),
        record(2, 3, (0, 3), 966, action="no_trade", symbol="", amount=0),
        record(3, 4, (10, 3), 814, action="buy", symbol="A", amount=10, fee=2),
        record(4, 3, (0, 3), 966, action="no_trade", symbol="", amount=0),
    ]
    write_lines(tmp_path / "position/position.jsonl", records)
    for name in (HOURS[1], HOURS[2].replace(":", "-")):
        said = [{"role": "assistant", "content": f"At {name[11:13]}."}]
        tool = {"role": "user", "content": "Tool results"}
        write_lines(tmp_path / "log" / name / "log.jsonl", [{"new_messages": said}, {"new_messages": tool}])
    write_lines(tmp_path / "log" / HOURS[3] / "log.jsonl", ["cut short"])
    log = read_ai_trader(tmp_path / "position/position.jsonl")
    fills = log.activity.rows
    assert "".join(fills.symbol) == "BBAA"
    expected = [[5, 11, 0], [-2, 11, 1], [10, 15, 2], [-10, np.nan, 0]]
    np.testing.assert_allclose(fills[["amount", "price", "fee"]], expected)
    assert (log.activity.opening_value, log.activity.closing_cash) == (1000, 966)
    assert "In 1 record, the first on 2024-04-02 11:00:00" in log.activity.doubts[0]
    memos = log.records.query("memo != ''")[["symbol", "memo"]].to_numpy().tolist()
    assert memos == [["A", "buy 10"], ["B", "buy 5"], ["B", "sell 2\n\nAt 11."], ["B", "At 12."]]
    assert "reasoning in 1 file" in log.warnings[0]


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
