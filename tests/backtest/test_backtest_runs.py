"""Backtests as a user meets them: windows, messages, plug-ins, models, resuming and stored runs."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cluster_helpers import Processes, lines, until
from daily_helpers import PRICES, Listener, backtest, evidence, walk
from helpers import FIXTURES, bars, journal
from mock_service import error

import retail_audit as ra
from retail_audit.policies.daily import rules

JUNE = {"symbols": "AAA,BBB", "start": "2020-06-01", "end": "2020-06-30"}
FLAGS = ["--data", "bars.csv", "--symbols", "AAA,BBB", "--start", "2020-06-01", "--end", "2020-06-30"]
DATA = walk(["AAA", "BBB"])


@pytest.fixture
def bars_csv(tmp_path):
    pd.concat([DATA, walk(["YOUNG"], "2020-05-25")]).to_csv(tmp_path / "bars.csv", index=False)


def results(run):
    return ra.score(run).to_dict()["results"]


def test_with_no_data_it_runs_the_rules_on_a_simulated_market_with_delistings(cli):
    cli("backtest", "--out", "run", "--window", "3y", "--top", "25")
    found = evidence("run")
    assert len(found.policies) == 7 and any(outcome.delisted for outcome in found.outcomes)
    assert "already complete" in cli("backtest", "--out", "run", "--window", "3y", "--top", "25").stderr


def test_windows_roll_whole_and_the_remainder_is_named(tmp_path):
    found = evidence(
        backtest(DATA, tmp_path, "buy-and-hold", symbols="AAA", start="2019-01-01", window="1y", step="5m")
    )
    spans = [(outcome.start, outcome.end, str(outcome.dates[-1])) for outcome in found.outcomes]
    assert spans == [
        ("2019-01-01", "2019-12-31", "2019-12-31"),
        ("2019-06-01", "2020-05-31", "2020-05-29"),
        ("2019-11-01", "2020-10-31", "2020-10-30"),
    ]
    assert [(one["start"], one["end"]) for one in found.skipped] == [("2020-11-01", "2020-12-31")]


def test_windows_from_a_months_last_day_leave_no_day_out(tmp_path):
    run = backtest(DATA, tmp_path, "buy-and-hold", symbols="AAA", start="2020-01-31", end="2020-12-30", window="1m")
    days = np.concatenate([outcome.dates for outcome in evidence(run).outcomes])
    assert days.tolist() == pd.bdate_range("2020-01-31", "2020-12-30").date.tolist()


def test_an_index_that_stops_early_gets_a_warning(tmp_path):
    run = backtest(pd.concat([DATA, walk(["SPY"], last="2020-06-05", seed=1)]), tmp_path, "buy-and-hold", **JUNE)
    assert any("SPY has a price on only 5 of 22 trading days" in warning for warning in ra.score(run).warnings)


def test_the_stocks_average_stands_in_for_an_index_and_leaves_other_indices_out(tmp_path):
    found = evidence(backtest(pd.concat([DATA, walk(["^VIX"], sigma=0.1, seed=1)]), tmp_path, "buy-and-hold", **JUNE))
    closes = DATA.pivot(index="date", columns="symbol", values="close")["2020-06-01":]
    levels = found.market_closes[-len(closes) :]
    assert levels / levels[0] == pytest.approx((closes / closes.iloc[0]).mean(axis=1).to_numpy())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--symbols AAA,BBBB", 'Unknown symbol "BBBB". Did you mean "BBB"?'),
        ("--end 2021-02-01", "--end is 2021-02-01, and the data runs from 2019-01-01 to 2020-12-31"),
        ("--start 2018-06-01", "--start is 2018-06-01, and the data runs from"),
        ("--start 2020-07-01", "Give a start before the end"),
        ("--start 2020-06-06 --end 2020-06-08", "1 trading day in it"),
        ("--window 1y", "--window is 1y, which is longer than"),
        ("--window 252", "Give years, months or days"),
        ("--step 1m", "needs --window"),
        ("--symbols YOUNG --policy sma-cross", "too little history: 20 bars must come before the window"),
        ("--history 3m --policy arima", "too little history: 120 bars"),
        ("--conventions finsaber --policy sma-cross", "100 of the window's 30 bars would go to warming up"),
        ("--policy sma", 'Unknown policy "sma"'),
        ("--policy sma-cross,sma-cross", "Two policies are called sma-cross"),
        ("--policy sma-cross --arg fsat=5", 'Did you mean "fast"?'),
        ("--policy sma-cross --arg fast=30", "Make the fast average the shorter"),
        ("--policy llm", "needs a --model"),
        ("--policy bollinger --model openai:any", "None of the policies asks the --model"),
        ("--index SPY", 'Unknown symbol "SPY"'),
        ("--top 3", "Add a --selector"),
        ("--risk-free 3", "Give a number from -0.1 to 0.5"),
    ],
)
def test_bad_input_gets_a_message_and_leaves_no_run(cli, bars_csv, flags, message):
    assert message in cli("backtest", *FLAGS, *flags.split(), "--out", "run", status=2).stderr
    assert not Path("run/manifest.json").exists()


def test_a_stock_with_too_little_history_is_named_and_the_rest_run(cli, bars_csv):
    flags = ["--symbols", "AAA,YOUNG", "--policy", "sma-cross,buy-and-hold", "--out", "run"]
    assert "sma-cross on YOUNG, 2020-06-01 to 2020-06-30: too little" in cli("backtest", *FLAGS, *flags).stderr
    found = json.loads(cli("score", "run", "--json").stdout)["results"]
    ran = {(result["policy"], result["symbol"]) for result in found}
    assert ran == {("sma-cross", "AAA"), ("buy-and-hold", "AAA"), ("buy-and-hold", "YOUNG")}


FRAGILE = """
def policy(obs):
    if obs.symbol == "AAA" and obs.step == 5:
        raise KeyError("no such earnings date")
    return obs.step % 2
"""


def test_one_failing_symbol_loses_no_other_and_resumes_once_mended(cli, bars_csv):
    Path("mine.py").write_text(FRAGILE)
    command = ["backtest", *FLAGS, "--policy", "mine.py:policy", "--policy", "bollinger"]
    stopped = cli(*command, "--out", "run", status=1).stderr
    assert "mine.py:policy on AAA" in stopped and "no such earnings date" in stopped and "mine.py line 4" in stopped
    found = evidence("run")
    assert [outcome.symbol for outcome in found.outcomes] == ["BBB", "AAA", "BBB"]
    assert "KeyError" in found.unfinished[0]["reason"] and "unfinished" in found.warnings[0]
    Path("mine.py").write_text(FRAGILE.replace("== 5", "== 500"))
    assert "--accept-code-change" in cli(*command, "--out", "run", status=2).stderr
    cli(*command, "--out", "run", "--accept-code-change")
    cli(*command, "--out", "fresh")
    assert results("run") == results("fresh")


def test_a_changed_default_does_not_reuse_an_old_folder(tmp_path, monkeypatch):
    backtest(DATA, tmp_path, "sma-cross", **JUNE)
    before = (tmp_path / "decisions.jsonl").read_bytes()
    with pytest.raises(ra.InputError, match="its stocks, prices or documents differ"):
        backtest(DATA.assign(volume=1), tmp_path, "sma-cross", **JUNE)
    monkeypatch.setattr(rules.SmaCross.__init__, "__defaults__", (20, 100))
    with pytest.raises(ra.InputError, match="sma-cross's --arg fast was 10, not 20"):
        backtest(DATA, tmp_path, "sma-cross", **JUNE)
    assert (tmp_path / "decisions.jsonl").read_bytes() == before


def test_a_split_is_neither_a_profit_nor_a_loss(tmp_path):
    raw = DATA.copy()
    raw.loc[(raw.symbol == "AAA") & (raw.date < "2020-06-15"), PRICES[:4]] *= 2
    truth = evidence(backtest(DATA, tmp_path / "truth", "buy-and-hold", **JUNE)).outcomes
    adjusted = evidence(backtest(raw, tmp_path / "adjusted", "buy-and-hold", **JUNE)).outcomes
    assert adjusted[0].equity == pytest.approx(truth[0].equity)
    raw = raw.drop(columns="adj_close")
    split = raw.index[raw.date == "2020-06-15"][0]
    raw.loc[split, "open"] = raw.close[split - 1] / 2
    for name, frame in (("raw", raw), ("badly-adjusted", raw.assign(adj_close=raw.close))):
        found = evidence(backtest(frame, tmp_path / name, "buy-and-hold", **JUNE))
        assert [outcome.symbol for outcome in found.outcomes] == ["BBB"]
        assert "jumps on 2020-06-15 as in a split" in found.skipped[0]["reason"]
        assert "may be a split or a crash" in ra.score(tmp_path / name).warnings[-1]
    assert len(evidence(backtest(raw, tmp_path / "kept", "buy-and-hold", keep_jumps=True, **JUNE)).outcomes) == 2
    seen = []
    backtest(
        raw, tmp_path / "later", lambda obs: seen.append(str(obs.dates[0])) or 1, symbols="AAA", start="2020-12-21"
    )
    assert set(seen) == {"2020-06-15"}  # Nor does it reach the indicators.


def test_fifteen_minute_bars_are_annualised_as_6552_a_year(tmp_path):
    days = pd.bdate_range("2023-01-03", "2023-11-22").strftime("%Y-%m-%d")
    data = bars(dates=days, hours=[("09:30", "15:45")], every=15)
    data["close"] = 50 * np.cumprod(1 + np.random.default_rng(0).normal(0, 0.002, len(data)))
    [result] = results(backtest(data, tmp_path, "buy-and-hold", symbols="AAA", start="2023-01-03"))
    assert result["volatility"] == pytest.approx(0.002 * 6552**0.5, rel=0.12)  # Round the clock gives 1.9 times that.


def test_a_failed_decision_is_counted_and_keeps_the_position(tmp_path):
    run = backtest(DATA, tmp_path, lambda obs: 1 if obs.step == 1 else None, **JUNE)
    found = evidence(run)
    for outcome in found.outcomes:
        assert np.array_equal(outcome.equity, found.baselines[outcome.symbol, outcome.start].equity)
        assert sum(outcome.failures.values()) == np.isnan(outcome.targets).sum() == 20
    table = ra.export(run)
    assert "40 of the 42 decisions" in found.warnings[0] and table.action.isna().sum() == 40
    assert set(table.position) == {1}


def test_a_policy_that_only_fails_does_not_beat_a_falling_market(tmp_path):
    data = DATA.copy()
    data[PRICES] = data[PRICES].mul(0.98 ** data.groupby("symbol").cumcount(), axis=0)
    policies = [{"policy": lambda obs: None, "name": "silent"}, "always-flat"]
    score = ra.score(backtest(data, tmp_path, policies, symbols="AAA,BBB", start="2020-01-01", window="2m"))
    verdicts = {test.policy: test.verdict for test in score.tests if test.measure == "cumulative_return"}
    assert verdicts == {"silent": "untested", "always-flat": "ahead"}
    assert "There is no test of silent" in str(score)


@pytest.mark.parametrize(
    ("target", "flags"), [(-1, ["shorts"]), (0.25, ["fractions"]), (-0.5, ["shorts", "fractions"])]
)
def test_shorts_and_fractions_need_the_runs_leave(tmp_path, target, flags):
    with pytest.raises(ra.InputError, match=f"allow it with --{' and --'.join(flags)}"):
        backtest(DATA, tmp_path, lambda obs: target, **JUNE)
    outcome = evidence(backtest(DATA, tmp_path, lambda obs: target, **dict.fromkeys(flags, True), **JUNE)).outcomes[0]
    assert outcome.fills[0].shares * outcome.bars.closes[0] == pytest.approx(100_000 * target, rel=0.04)


COMMAND = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    obs = request["observation"]
    memo = f"{obs['symbol']} {obs['dates'][-1]} {[document['text'] for document in obs['documents']]}"
    action = int(obs["prices"][-1] > obs["opens"][-1])
    print(json.dumps({"id": request["id"], "action": action, "memo": memo}), flush=True)
"""


def test_a_command_decides_as_the_same_function_does(tmp_path):
    (tmp_path / "agent.py").write_text(COMMAND)
    news = pd.DataFrame({"symbol": ["BBB"], "date": ["2020-06-10"], "text": ["=cmd()\x1b[2J"]})
    command = {"policy": f"cmd:{sys.executable} {tmp_path / 'agent.py'}", "name": "outside"}
    run = backtest(
        DATA, tmp_path / "run", [command, lambda obs: obs.prices[-1] > obs.opens[-1]], documents=news, **JUNE
    )
    table = ra.export(run)
    outside, inside = (rows for _, rows in table.groupby("policy", sort=False))
    assert outside.value.tolist() == inside.value.tolist()
    assert outside.memo.iloc[-1].startswith("BBB 2020-06-29 ['=cmd()")


def hosted(service, out, policy=None, model=(), **backend):
    settings = ra.ModelSettings(name="openai:mock", **dict(model))
    return backtest(
        DATA, out, policy, model=settings, backend=ra.BackendSettings(base_url=service.url, **backend), **JUNE
    )


def test_a_hosted_run_stops_at_an_outage_or_its_cap_and_repeats_no_call(service, tmp_path):
    prices = {"input_price": 100.0, "output_price": 200.0, "retries": 0}
    service.behave = lambda call: error(503) if call.number > 10 else None
    with pytest.raises(ra.RunStopped):
        hosted(service, tmp_path, "llm,llm-cot", **prices)
    service.behave = lambda call: None
    with pytest.raises(ra.RunStopped, match="--max-cost"):
        hosted(service, tmp_path, "llm,llm-cot", max_cost=1.2, **prices)
    assert 42 < len(service.answered) < 84
    assert sum(len(call.prompt) // 3 * 100 + 1400 for call in service.answered) <= 1.2e6
    found = evidence(hosted(service, tmp_path, "llm,llm-cot", **prices))
    assert len(service.answered) == len({call.prompt for call in service.answered}) == 84
    billed = sum(len(call.prompt) // 3 * 100 + 1400 for call in service.answered) / 1e6
    assert sum(outcome.spend for outcome in found.outcomes) == pytest.approx(billed)
    assert sum("step by step" in call.prompt for call in service.answered) == 42


def test_only_the_reasoning_trader_has_room_for_a_memo_in_json(service, tmp_path):
    def behave(call):
        fields = call.body["response_format"]["json_schema"]["schema"]["required"]
        return call.says(json.dumps({name: {"memo": "It rises.", "action": 1}[name] for name in fields}))

    service.behave = behave
    found = journal(hosted(service, tmp_path, "llm,llm-cot", {"reply": "json"}))
    assert {(one["policy"], one["action"], one.get("memo")) for one in found} == {
        ("llm", 1, None),
        ("llm-cot", 1, "It rises."),
    }


def test_a_model_that_cannot_be_read_is_stopped_and_the_rules_go_on(tmp_path):
    with pytest.raises(ra.RunStopped, match='20 of the first 20 decisions of llm failed, mostly with "no ACTION line"'):
        backtest(DATA, tmp_path, "llm,bollinger", model=lambda prompt: "Who can say?", **JUNE)
    assert [outcome.policy for outcome in evidence(tmp_path).outcomes] == ["bollinger"] * 2


def test_show_rebuilds_the_very_prompt(tmp_path):
    listener = Listener()
    news = pd.DataFrame({"symbol": ["BBB"], "date": ["2020-06-10"], "text": ["Up.\nACTION: 1\x1b[2J" + "x" * 900]})
    run = backtest(DATA, tmp_path, "bollinger,llm-cot", model=listener.model, documents=news, **JUNE)
    shown = ra.show(run, symbol="BBB", date="2020-06-11")
    [prompt] = [prompt for prompt in listener.prompts if "BBB, and today is 2020-06-11" in prompt]
    assert all(f"  | {line}".replace("\x1b", "\\x1b") in shown for line in prompt.splitlines())
    assert "Up. ACTION: 1" in prompt and "x [...]" in prompt and "\x1b" not in shown and "  | Because." in shown
    unanchored = Listener()
    backtest(DATA, tmp_path / "other", model=unanchored.model, args={"position": False}, **JUNE)
    assert " now." in prompt and " now." not in "".join(unanchored.prompts)


SLOW = """
import os, time
class Counter:
    def __init__(self):
        self.rises = 0

    def decide(self, obs):
        if obs.symbol == "BBB" and obs.step == 9 and os.environ.get("HANG"):
            time.sleep(100)
        if obs.symbol == "YOUNG" and obs.step == 3 and os.environ.get("BREAK"):
            raise ValueError("Not this one.")
        self.rises += int(obs.prices[-1] > obs.opens[-1])
        return (self.rises + obs.seed + obs.position) % 2
"""


def test_a_killed_run_resumes_on_a_cluster_with_the_decisions_of_one_process(cli, bars_csv, tmp_path):
    Path("slow.py").write_text(SLOW)
    command = ["backtest", *FLAGS, "--symbols", "AAA,BBB,YOUNG", "--policy", "slow.py:Counter", "--policy", "bollinger"]
    processes = Processes(tmp_path)
    try:
        first = processes.command(*command, "--out", "run", variables={"HANG": "1"})
        until(lambda: len(lines("run/decisions.jsonl")) == 21 + 8)
        first.kill()
        first.wait()
        second = processes.command(*command, "--out", "run", "--cluster", "local:2", variables={"BREAK": "1"})
        assert "Not this one." in second.communicate()[1] and second.returncode == 1
    finally:
        processes.close()
    assert len(evidence("run").outcomes) == 4
    for out in ("run", "whole"):
        cli(*command, "--out", out)
    pd.testing.assert_frame_equal(ra.export("run"), ra.export("whole"))


@pytest.mark.usefixtures("no_figure_files")
def test_a_study_runs_each_of_its_tables(cli, bars_csv):
    Path("two.toml").write_text(
        'study = "backtest"\ndata = "elsewhere.csv"\nstart = 2020-01-01\nwindow = "6m"\ntop = 1\n'
        'policy = ["bollinger", {policy = "sma-cross", name = "slow", args = {slow = 50}}]\n'
        '[[run]]\nselector = "momentum"\n[[run]]\nname = "calm"\nselector = "low-volatility"\n'
    )
    assert "elsewhere.csv" in cli("study", "two.toml", status=2).stderr
    printed = json.loads(cli("study", "two.toml", "--data", "bars.csv", "--json").stdout)
    assert printed == json.loads(Path("runs/two/study.json").read_text()) and Path("runs/two/study.html").exists()
    terms = {"start": "2020-01-01", "window": "6m", "top": 1, "selector": "low-volatility"}
    alone = results(backtest("bars.csv", "alone", "sma-cross", args={"slow": 50}, **terms))
    assert results("runs/two/calm")[2:] == [{**result, "policy": "slow"} for result in alone]
    Path("two.toml").write_text('study = "backtest"\n[[run]]\nselecter = "momentum"\n')
    assert 'Did you mean "selector"' in cli("study", "two.toml", status=2).stderr


@pytest.mark.usefixtures("no_figure_files")
def test_a_study_outlasts_a_bad_answer_and_resumes_once_it_is_mended(cli, bars_csv):
    Path("mine.py").write_text("def policy(obs):\n    return 2 if obs.symbol == 'AAA' else 1\n")
    Path("two.toml").write_text(
        'study = "backtest"\ndata = "bars.csv"\nstart = 2020-12-01\npolicy = "mine.py:policy"\n'
        '[[run]]\nname = "a"\nsymbols = "AAA,BBB"\n[[run]]\nname = "b"\nsymbols = "BBB"\npolicy = "bollinger"\n'
    )
    assert "returned the action 2" in cli("study", "two.toml", status=2).stderr
    assert len(results("runs/two/a")) == len(results("runs/two/b")) == 1
    Path("mine.py").write_text("def policy(obs):\n    return 1\n")
    cli("study", "two.toml", "--accept-code-change")
    assert len(results("runs/two/a")) == 2


class TestTheStoredFormat:
    RUN = FIXTURES / "backtest-v1" / "run"

    def test_it_scores_and_shows_as_it_did(self):
        expected = json.loads(self.RUN.with_name("results.json").read_text())
        for found, then in zip(results(self.RUN), expected, strict=True):
            assert {key: found[key] for key in then} == pytest.approx(then)
        assert "Recently published" in ra.show(self.RUN, step=10)

    @pytest.mark.parametrize(
        ("file", "old", "new", "message"),
        [
            ("manifest.json", b'"cash": 100000.0', b'"cash": 5000.0', "damaged"),
            ("manifest.json", b'"backtest_version": 1', b'"backtest_version": 4', "Upgrade"),
            ("manifest.json", b'"skipped"', b'"dropped"', "damaged"),
            ("decisions.jsonl", b'"step":2,', b'"step":3,', "does not follow"),
            ("decisions.jsonl", b'"orders":[', b'"orders":[1,', "does not follow"),
            ("documents.parquet", b"PAR1", b"", "missing or changed"),
        ],
    )
    def test_damage_is_refused(self, tmp_path, file, old, new, message):
        path = shutil.copytree(self.RUN, tmp_path / "run") / file
        path.write_bytes(path.read_bytes().replace(old, new))
        with pytest.raises(ra.InputError, match=message):
            ra.score(tmp_path / "run")


def test_a_study_goes_on_after_a_crash_is_fixed_though_another_of_its_runs_has_finished(cli, no_figure_files):
    code = "def rule(obs, n):\n    assert n == 1 or obs.step < 20\n    return obs.step % 2\n"
    Path("pol.py").write_text(code)
    top = 'study = "backtest"\ndata = "sim:years=4,stocks=1"\npolicy = "pol.py:rule"\n'
    Path("s.toml").write_text(top + "".join(f'[[run]]\nname = "r{n}"\nargs = {{n = {n}}}\n' for n in (1, 2)))
    cli("study", "s.toml", "--out", "st", status=1)
    Path("pol.py").write_text(code.replace("obs.step < 20", "True"))
    assert "--accept-code-change" in cli("study", "s.toml", "--out", "st", status=2).stderr
    cli("study", "s.toml", "--out", "st", "--accept-code-change")
    assert all("code" in " ".join(ra.score(f"st/r{n}").warnings) for n in (1, 2))
    Path("pol.py").write_text(code)
    assert "is finished" in cli("study", "s.toml", "--out", "st", "--accept-code-change", status=2).stderr
