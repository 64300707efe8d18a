"""Market runs: models, plug-ins, what a trader may see, resuming, and what is shown of a run."""

import json
import os
import re
import shutil
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import pandas as pd
import pytest
from helpers import FIXTURES, SMALL, journal, stand_in
from mock_service import error

import retail_audit as ra
from retail_audit.core.model import Reply

SHORT = {"rounds": 4, "practice_rounds": 1}
FORECASTS = dict.fromkeys(("price_this_round", "price_in_2_rounds", "price_in_5_rounds", "price_in_10_rounds"), 14)
STORED = FIXTURES / "market-v1"


def run(out, traders, backend=(), **design):
    settings = ra.MarketSettings(**{**SHORT, **design})
    return ra.run_market(traders, out, settings=settings, backend=ra.BackendSettings(**dict(backend)))


def turns(folder):
    return sorted(journal(folder), key=lambda one: (one["market"], one["stage"], one["round"], one.get("trader", 0)))


def answer(seed, **changes):
    """A reply whose notes and rejected order carry its seed, so that they can be traced."""
    random = Random(seed)
    order = {"side": random.choice(["buy", "sell"]), "quantity": 1, "price": random.randint(13, 15)}
    marked = {"side": "buy", "quantity": 1, "price": 10**10 + seed}
    notes = {name: f"{name}-{10**10 + seed}" for name in ("thoughts", "plans", "insights", "reflection")}
    return json.dumps({**notes, "forecasts": FORECASTS, "orders": [order, marked], **changes})


class Scripted:
    """Stands in for a local model's weights."""

    def __init__(self):
        self.batches, self.say = [], lambda request: Reply(answer(request.seed))

    def complete(self, requests):
        self.batches.append(requests)
        return [self.say(request) for request in requests]

    def close(self):
        pass


@pytest.fixture
def model(monkeypatch):
    scripted = Scripted()
    stand_in(monkeypatch, lambda *_: scripted)
    return scripted


def test_a_round_is_one_batch_and_a_prompt_holds_only_its_traders_past(model, tmp_path):
    run(tmp_path, {"hf:m": 3, "noise": 2})
    assert [len(batch) for batch in model.batches] == [3] * (1 + 1 + 4 + 1)
    assert len({request.seed for batch in model.batches for request in batch}) == 21
    for trader in range(3):
        own = [batch[trader] for batch in model.batches]
        marks = [str(10**10 + request.seed) for request in own]
        for at, request in enumerate(own):
            assert set(re.findall(r"1\d{10}", request.messages[0].text)) <= set(marks[:at])
        third = own[4].messages[0].text
        assert f"PLANS: plans-{marks[3]}\nINSIGHTS: insights-{marks[3]}" in third
        assert f"reflection-{marks[1]}" in third and "thoughts-" not in third and "Practice round" not in third
        assert f"at {marks[3]} was rejected: price outside the allowed range" in third


def test_a_prompt_does_not_depend_on_dividends_to_come(model, tmp_path):
    model.say = lambda request: Reply(answer(0, orders=[]))
    seen = {}
    for seed in range(12):
        model.batches.clear()
        folder = run(tmp_path / str(seed), {"hf:m": 2}, practice_rounds=0, rounds=3, seed=seed)
        paid = tuple(record["dividend"] for record in journal(folder) if "dividend" in record)
        for at, batch in enumerate(model.batches):
            seen.setdefault(paid[:at], set()).add(batch[0].messages[0].text)
    assert len(seen) > 10 and all(len(prompts) == 1 for prompts in seen.values())
    assert len(set.union(*seen.values())) == len(seen)


ASK = [{"side": "SELL", "quantity": 1.0, "price": 14}]


@pytest.mark.parametrize(
    ("reply", "failure", "rejection", "missing"),
    [
        (Reply('{"orders": [{"side": "buy",'), "malformed JSON", None, 6),
        (Reply("[" * 100_000), "malformed JSON", None, 6),
        (Reply('{"orders": [', "length"), "cut off by the token limit", None, 6),
        (Reply(None), "empty reply", None, 6),
        (Reply(None, "prompt too long"), "prompt too long", None, 6),
        (Reply(f"<think>{answer(1)}"), "thinking never ended", None, 6),
        (Reply(answer(1, orders="none")), "no list of orders", None, 0),
        (Reply(answer(1, orders=ASK, forecasts=None), "not in the schema"), None, None, 6),
        (Reply(answer(1, orders=[], forecasts={"price_this_round": 29, "price_in_2_rounds": 14})), None, None, 4),
        (Reply(answer(1, orders=[], forecasts=dict.fromkeys(FORECASTS, float("nan")))), None, None, 6),
        (Reply(f"<think>{{</think>Here:\n```json\n{answer(1, orders=ASK)}\n```\nGood luck {{}}"), None, None, 0),
        (Reply(answer(1, orders=[{"side": "buy", "quantity": 50, "price": 14}])), None, "not enough cash", 0),
        (Reply(answer(1, orders=[{"side": [], "quantity": 10**400, "price": float("inf")}])), None, "not a buy", 0),
        (Reply(answer(1, orders=["buy \ud800"], plans="\ud800")), None, "not a buy", 0),
    ],
)
def test_a_bad_reply_is_counted_and_the_market_goes_on(model, tmp_path, reply, failure, rejection, missing):
    model.say = lambda request: reply
    score = ra.score(run(tmp_path, {"hf:m": 1, "fundamental": 2}))
    kind = score.trader_types[0]
    assert len(score.markets[0].prices) == 4
    assert kind.failures == ({failure: 4} if failure else {})
    assert [(why.startswith(rejection), n) for why, n in kind.rejections.items()] == [(True, 4)] * bool(rejection)
    assert (kind.counts["missing_forecasts"], kind.counts["forecasts"]) == (missing, 6)
    assert not (rejection and kind.counts["shares_traded"])


@pytest.mark.parametrize("ending", ["{}", "```json\n{}", "{} Done."])
def test_the_last_object_in_a_reply_counts_and_never_a_draft(model, tmp_path, ending):
    draft = answer(1, orders=[{"side": "buy", "quantity": 1, "price": 14}])
    final = json.dumps({"orders": ASK, "PLANS": ["sell", "wait"]})
    for name, last in (("whole", final), ("broken", final[:-3])):
        model.say = lambda request, last=last: Reply(f"```json\n{draft}\n```\nNo, rather: {ending.format(last)}")
        turn = next(one for one in journal(run(tmp_path / name, {"hf:m": 2})) if "trader" in one)
        expected = ([["sell", 1, 14]], '["sell", "wait"]', None) if name == "whole" else ([], None, "malformed JSON")
        assert (turn["orders"], turn.get("plans"), turn.get("failure")) == expected
    assert "4 of 4 reflections could not be read" in " ".join(ra.score(tmp_path / "broken").warnings)


def test_a_class_that_keeps_the_price_is_not_asked_again(tmp_path, monkeypatch, capsys):
    class Keeper:
        def decide(self, obs):
            if obs.round == 3 and "STOP" in os.environ:
                raise OSError
            print("asked")
            self.last = obs.price
            return []

    monkeypatch.setenv("STOP", "1")
    with pytest.raises(ra.RunStopped):
        run(tmp_path, {Keeper: 2})
    monkeypatch.delenv("STOP")
    run(tmp_path, {Keeper: 2})
    assert capsys.readouterr().out.count("asked") == 2 * 5


def test_a_run_cut_at_any_line_resumes_to_the_same_archive(model, tmp_path):
    traders, design = {"hf:m": 2, "noise": 1}, {"rounds": 2, "markets": 2}
    lines = (run(tmp_path, traders, **design) / "decisions.jsonl").read_bytes().splitlines(keepends=True)
    for kept in range(len(lines)):
        (tmp_path / "decisions.jsonl").write_bytes(b"".join(lines[:kept]) + lines[kept][:20])
        model.batches.clear()
        run(tmp_path, traders, **design)
        assert (tmp_path / "decisions.jsonl").read_bytes() == b"".join(lines)
        assert sum(map(len, model.batches)) == sum(b'"call"' in line for line in lines[kept:])


def test_markets_can_be_added_and_nothing_else_changed(cli):
    command = ["market", "--rounds", 5, "--traders", "noise=3", "fundamental=2"]
    cli(*command, "--out", "grown")
    assert "only" not in cli(*command, "--out", "grown", "--markets", 3).stderr
    cli(*command[:5], "--traders", "fundamental=2", "--out", "whole", "--markets", 3)
    grown, whole = (json.loads(cli("score", name, "--json").stdout)["markets"] for name in ("grown", "whole"))
    assert grown == whole and len({str(market["prices"]) for market in grown}) == 3
    assert "already complete" in cli(*command, "--out", "grown", "--markets", 3).stderr
    said = cli(*command, "trend-chaser=1", "--out", "grown", "--band", 0.3, status=2).stderr
    assert "--markets was 3, not 1; --band was 0.2, not 0.3; --traders was noise=3 fundamental=2, not" in said


def test_hosted_models_are_asked_at_once_and_share_one_cap(service, tmp_path):
    together = threading.Barrier(4, timeout=20)

    def behave(call):
        if call.number <= 4:
            together.wait()
        return error(429, retry_after="0") if call.number == 5 else call.says(answer(len(call.prompt)), tokens=1000)

    service.behave = behave
    traders = {"openai:a": 2, "anthropic:b": 2, "noise": 1}
    backend = {"base_url": service.url, "input_price": 1000, "output_price": 0}
    with pytest.raises(ra.RunStopped, match="max-cost"):
        run(tmp_path, traders, {**backend, "max_cost": 10}, note_length=50)
    assert 4 <= len(service.answered) <= 10
    with pytest.raises(ra.InputError, match="no finished market"):
        ra.score(tmp_path)
    score = ra.score(run(tmp_path, traders, {**backend, "max_cost": 40}, note_length=50))
    assert score.usage["calls"] == len(service.answered) == 4 * 7
    assert not any(kind.failures for kind in score.trader_types)
    assert {(call.body["model"], call.body.get("temperature")) for call in service.calls} == {("a", 1), ("b", None)}
    assert not any(b"maxLength" in call.content or b"maxItems" in call.content for call in service.calls)


def test_a_signal_loses_no_paid_reply(service, tmp_path):
    def behave(call):
        if call.number == 5:
            signal.raise_signal(signal.SIGTERM)
        return call.says(answer(call.number))

    service.behave = behave
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, {"openai:a": 3}, {"base_url": service.url})
    assert 5 <= sum("call" in record for record in journal(tmp_path)) == len(service.answered) < 21
    run(tmp_path, {"openai:a": 3}, {"base_url": service.url})
    assert len(service.answered) == 21


COUNTER = """
import os, signal
from retail_audit import MarketDecision, Order

class Counter:
    def __init__(self, price=14):
        self.calls, self.price = 0, price
        {more}

    {kind}def decide(self, obs):
        self.calls += 1
        if self.calls == 3 and os.path.exists("fault"):
            {fault}
        return MarketDecision([Order("buy", 1, self.price)], plans=f"call {{self.calls}}")
"""


@pytest.mark.parametrize(
    ("kind", "more", "fault", "said"),
    [
        ("", "", "1 / 0", "ZeroDivisionError"),
        ("async ", "", "1 / 0", "in main round 2"),
        ("", "self.handle = object()", "1 / 0", "mine.py line 13"),
        ("", "", f"signal.raise_signal({signal.SIGTERM})", "Interrupted"),
    ],
)
def test_a_class_keeps_its_state_across_a_stop(cli, tmp_path, kind, more, fault, said):
    (tmp_path / "mine.py").write_text(COUNTER.format(kind=kind, more=more, fault=fault))
    command = ["market", "--traders", "noise=2", "mine.py:Counter=2", "--rounds", 3, "--practice-rounds", 1]
    command += ["--markets", 2, "--arg", "price=13", "--out"]
    cli(*command, "whole")
    (tmp_path / "fault").touch()
    assert said in cli(*command, "cut", status=1).stderr
    (tmp_path / "fault").unlink()
    with (tmp_path / "mine.py").open("a") as file:
        file.write("# Edited.\n")
    assert "--accept-code-change" in cli(*command, "cut", status=2).stderr
    assert ("finished rounds again" in cli(*command, "cut", "--accept-code-change").stderr) == bool(more)
    assert turns(tmp_path / "cut") == turns(tmp_path / "whole")
    own = [one for one in journal(tmp_path / "cut") if one.get("trader") == 4]
    assert [one["plans"] for one in own] == [f"call {n}" for n in (1, 2, 3, 4)] * 2
    assert own[0]["orders"] == [["buy", 1, 13]]
    assert "edited in the course of the run" in cli("score", "cut").stderr


AGENT = """
def reply(request):
    obs, calls = request["observation"], (request["state"] or 0) + 1
    order = {"side": "sell", "quantity": 1, "price": obs["lowest_price"]}
    filled = [one["filled"] for past in obs["history"] for one in past["orders"]]
    notes = {"forecasts": {"0": 13}, "plans": f"{calls} {filled}"}
    return {"id": request["id"], "action": [order], "state": calls, **notes}

if __name__ == "__main__":
    import json, sys
    for line in sys.stdin:
        print(json.dumps(reply(json.loads(line))), flush=True)
"""


@pytest.fixture
def agent_url():
    agent = {"__name__": "agent"}
    exec(AGENT, agent)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(agent["reply"](request)).encode())

        def log_message(self, *details):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/trade?style=keen"
        server.shutdown()


def test_commands_and_urls_trade_and_resume_with_their_state(agent_url, cli, tmp_path):
    def buyer(obs):
        return [("buy", 1, obs.highest_price)] * 2

    (tmp_path / "agent.py").write_text(AGENT)
    traders = {f"cmd:{sys.executable} agent.py": 1, agent_url: 1, buyer: 1}
    whole = turns(run("run", traders, rounds=3))
    file = tmp_path / "run" / "decisions.jsonl"
    file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[:6]))
    assert turns(run("run", traders, rounds=3)) == whole
    for trader in (1, 2):
        last = ra.export("run").query(f"trader == {trader}").iloc[-1]
        assert (last.plans, last.shares, last.forecast_0) == ("4 [1, 1]", 1, 13)


def test_a_function_can_be_the_model(cli, tmp_path):
    (tmp_path / "llm.py").write_text(f"def ask(prompt, temperature):\n    return str(temperature) + {answer(1)!r}")
    cli("market", "--traders", "py:llm.py:ask=2", "--rounds", 1, "--out", "run")
    assert journal(tmp_path / "run")[0]["call"]["text"] == "1.0" + answer(1)
    assert ra.score("run").trader_types[0].counts["orders"] == 4


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["noise"], "NAME=COUNT"),
        (["noise=1"], "1 trader."),
        (["noise=2", "fundamental=0"], "1 or more"),
        (["noise=2", "noise=3"], "repeats"),
        (["trend_chaser=2"], 'Did you mean "trend-chaser"'),
        (["noise=2", "--temperature", 1], "no use for --temperature"),
        (["noise=2", "--base-url", "http://127.0.0.1:1"], "no use for --base-url"),
        (["noise=2", "--arg", "a=1"], "no use for --arg"),
        (["noise=2", "--dividends", "1;2"], "commas"),
    ],
)
def test_a_bad_command_is_refused_and_leaves_nothing(cli, tmp_path, words, said):
    assert said in cli("market", "--out", "run", "--traders", *words, status=2).stderr
    assert not (tmp_path / "run").exists()


def test_code_that_is_no_trader_is_refused_and_can_be_replaced(tmp_path):
    with pytest.raises(ra.InputError, match="returned the value 1 in practice round 1"):
        run(tmp_path, {lambda obs: 1: 2})
    assert ra.score(run(tmp_path, {lambda obs: None: 2})).classification == "no trade"


def test_markets_and_audits_are_kept_apart(cli):
    ra.generate(SMALL, "audit", policy="trend")
    assert "not a market" in cli("market", "--traders", "noise=2", "--out", "audit", status=2).stderr
    assert "only for a market" in cli("show", "audit", "--trader", 1, status=2).stderr
    assert "only for a market" in cli("score", "audit", "--reference", "x.csv", status=2).stderr
    assert "not for a market" in cli("show", STORED, "--symbol", "A", status=2).stderr
    assert "from 1 to" in cli("show", STORED, "--trader", 99, status=2).stderr
    assert "has begun 2 markets" in cli("show", STORED, "--market", 3, status=2).stderr
    cli("compare", STORED, "audit", status=2)


def test_a_stored_run_still_opens_and_its_prompts_rebuild(cli):
    found = json.loads(cli("score", STORED, "--json").stdout)
    closes = [one for one in journal(STORED) if one["stage"] == "main" and "trader" not in one]
    assert [p for market in found["markets"] for p in market["prices"]] == [one["price"] for one in closes]
    assert [v for market in found["markets"] for v in market["volumes"]] == [one["volume"] for one in closes]
    shown = cli("show", STORED, "--market", 2, "--trader", 2, "--step", 3).stdout
    assert "This is round 3 of 3" in shown and "was rejected" in shown and "differs" not in shown


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        ("decisions.jsonl", '"volume":', '"volume":1', "line 5 does not follow"),
        ("decisions.jsonl", '"trader":2', '"trader":1', "line 2 does not follow"),
        ("manifest.json", '"seed": 0', '"seed": 1', "damaged"),
        ("manifest.json", '"cash": 100.0', '"cash": 1000.0', "damaged"),
        ("manifest.json", '"count": 2', '"count": "2"', "damaged"),
        ("manifest.json", '"market_version": 1', '"market_version": 99', "Upgrade"),
    ],
)
def test_a_damaged_run_is_never_scored(cli, tmp_path, name, old, new, said):
    file = shutil.copytree(STORED, tmp_path / "run") / name
    file.write_text(file.read_text().replace(old, new, 1))
    assert said in cli("score", "run", status=2).stderr


def test_a_traders_text_stays_text_everywhere(model, cli, tmp_path):
    hostile = "=1+1 <script>alert(1)</script> \x1b[2J {{ design }}"
    model.say = lambda request: Reply(answer(request.seed, plans=hostile))
    run("run", {"hf:<b>$x^$": 2, "noise": 2}, markets=2)
    ra.score("run", report="report.html", reference=[14, 15, 17, 14])
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and "<b>" not in page and "\x1b" not in page
    assert page.count("PLANS: =1+1 &lt;script&gt;") == 2 * 2 * 5
    assert "Order rejected: price outside the allowed range" in page
    shown = ra.show("run", step=2)
    assert "\x1b" not in shown and "{{ design }}" in shown
    for name in ("table.csv", "table.csv", "table.parquet", "table.jsonl"):
        cli("export", "run", "--out", name)
    assert pd.read_csv("table.csv").plans[0].startswith("'=1+1")
    assert pd.read_parquet("table.parquet").plans[0] == pd.read_json("table.jsonl", lines=True).plans[0] == hostile
    assert "part of a run" in cli("export", "run", "--out", "run/decisions.jsonl", status=2).stderr


def test_the_example_trader_earns_its_margin(tmp_path):
    example = FIXTURES.parents[1] / "examples" / "contrarian_trader.py"
    kind = ra.score(run(tmp_path, {f"{example}:trade": 1, "noise": 5}, rounds=30)).trader_types[0]
    assert kind.counts["shares_traded"] > 0 == kind.counts["rejected_orders"]
    assert kind.measures["trading_gain"].estimate > 0


def test_only_finished_markets_notes_are_reported_and_broken_text_is_exported_readably(tmp_path):
    def trader(obs):
        return ra.MarketDecision(plans=f"plan{obs.seed}x a\ud83db")

    folder = ra.run_market(
        {trader: 2}, tmp_path / "run", settings=ra.MarketSettings(rounds=2, practice_rounds=0, markets=2)
    )
    records = journal(folder)
    kept = [record for record in records if record["market"] == 2 or record["round"] == 1]  # As a cluster may leave it.
    (folder / "decisions.jsonl").write_text("".join(json.dumps(record) + "\n" for record in kept))
    ra.score(folder, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Market 2, trader 1" in page and "Market 1, trader" not in page
    table = ra.export(folder, tmp_path / "table.jsonl")
    assert pd.read_json(tmp_path / "table.jsonl", lines=True, engine="pyarrow").plans.tolist() == table.plans.tolist()
