"""Runs of every kind through the gateway: whose each call is, the cap, outages and resuming."""

import json
import shlex
import shutil
import sys
import threading
from pathlib import Path

import anthropic
import openai
import pytest
from daily_helpers import walk
from gateway_helpers import SWALLOWER, apart, billed, counted, generate, once, through, written
from helpers import FIXTURES, SMALL, by_cell, journal, manifest
from mock_service import DROP, HANG, Events, Response, error

import retail_audit as ra

EXAMPLE = Path(__file__).parents[2] / "examples" / "langchain_agent.py"
FEW = "sim:dates=2,stocks=1,minutes=40"  # Six decisions.
DAILY = walk(("AAA", "BBB"), first="2019-09-01", last="2020-03-31")
DAYS = ra.BacktestSettings(symbols=["AAA", "BBB"], start="2020-03-20", end="2020-03-31")
POINTS = ra.RecallSettings(points=50, history_days=25)
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def agent(tmp_path):
    return written(tmp_path)


def always_long(call):
    return call.says("ACTION: 1")


def cost_of(service):
    read, wrote = counted(service)
    return (read + 10 * wrote) / 1e6


def tool_user(call):
    """A model that asks for the tool, and then follows what that said. LangChain reaches it by the Responses API."""
    last = call.body["input"][-1]
    if last["type"] == "function_call_output":
        text = {
            "type": "output_text",
            "text": "So: FLAT" if last["output"][0] == "-" else "So: LONG",
            "annotations": [],
        }
        item = {"type": "message", "role": "assistant", "content": [text]}
    else:
        item = {"type": "function_call", "call_id": "c1", "name": "price_change", "arguments": '{"minutes": 5}'}
    whole = {"id": f"r{call.number}", "model": "mock-1", "status": "completed", "output": [{"id": "i1", **item}]}
    return Response(200, {**whole, "usage": {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}})


def test_a_langchain_agent_with_a_tool_is_archived_capped_and_resumed(service, cli, tmp_path):
    service.behave = tool_user
    command = ["generate", "--data", FEW, "--policy", f"{EXAMPLE}:decide", "--out", "run", "--gateway", "openai"]
    command += ["--base-url", f"{service.url}/v1", "--input-price", 1, "--output-price", 10]
    stopped = cli(*command, "--max-cost", 0.005, status=1).stderr
    assert "--max-cost" in stopped and "Repeat the command" in stopped and "would cost about" in stopped
    assert 0 < len(journal("run")) < 6 and 300e-6 * len(service.calls) <= 0.005
    cli(*command, "--max-cost", 1)
    records, prices = by_cell("run"), ra.build_panel(FEW).prices
    rose = [int(day[at] >= day[at - 5]) for day in prices for at in (9, 19, 29)]
    assert [record["action"] for record in records] == rose and 0 < sum(rose) < 6
    for asking, answering in (record["calls"] for record in records):
        assert asking["text"] == '[calls price_change] {"minutes": 5}' and "[tool]" in answering["prompt"]
    assert len(service.calls) == 12 + len(apart("run")) <= 13
    assert billed("run") == [100 * len(service.calls), 20 * len(service.calls), 0]
    assert "| [calls price_change]" in cli("show", "run", "--step", 1).stdout
    assert ra.score("run").usage == {"calls": 12, "input_tokens": 1200, "output_tokens": 240}


def test_langchain_streaming_a_chat(service, tmp_path):
    def work():
        from langchain_openai import ChatOpenAI

        return [chunk.text for chunk in ChatOpenAI(model="m", stream_usage=True).stream("Well?") if chunk.text]

    deltas = [{"delta": {"role": "assistant", "content": "LO"}}, {"delta": {"content": "NG"}, "finish_reason": "stop"}]
    usage = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}
    service.behave = lambda call: Events([*({"choices": [delta]} for delta in deltas), usage, "[DONE]"])
    got, [call] = once(service, tmp_path, work)
    assert (got, call["text"], billed(tmp_path)) == (["LO", "NG"], "LONG", [9, 2, 0])


@pytest.mark.parametrize("batch_size", [1, 4])
def test_the_cap_holds_and_a_swallowed_refusal_is_no_flat(service, agent, tmp_path, batch_size):
    service.behave, run = always_long, tmp_path / "run"
    with pytest.raises(ra.RunStopped, match="--max-cost"):
        generate(service, run, f"{agent}:decide", max_cost=0.001, batch_size=batch_size)
    assert 0.0007 < cost_of(service) <= 0.001 and 0 < len(journal(run)) < 30
    generate(service, run, f"{agent}:decide", max_cost=1, batch_size=batch_size)
    assert [record["action"] for record in journal(run)] == [1] * 30
    assert billed(run) == [*counted(service), 0]
    assert sum(len(record.get("calls", ())) for record in journal(run)) + len(apart(run)) == len(service.calls)


def test_a_call_is_given_to_a_decision_only_where_that_can_be_told(service, tmp_path):
    together = threading.Barrier(2, timeout=10)

    def policy(obs):
        paired = obs.step == 2  # Both stock-days are then under way at once.
        if paired:
            together.wait()
        asked = [{"role": "user", "content": f"seed {obs.seed}"}]
        openai.OpenAI().chat.completions.create(model="m", messages=asked)
        if paired:
            together.wait()
        return ra.Decision(1, memo=f"[user]\nseed {obs.seed}")

    records = journal(run := generate(service, tmp_path, policy, FEW, batch_size=2))
    assert records[0]["calls"] and not any("calls" in record for record in records if record["step"] == 2)
    assert all(
        [call["prompt"] for call in record["calls"]] == [record["memo"]] for record in records if "calls" in record
    )
    assert {call["prompt"] for call in apart(run)} == {record["memo"] for record in records if "calls" not in record}
    assert ra.score(run).usage["calls"] == manifest(run)["usage"]["calls"] == 6


def test_async_code_is_asked_one_decision_at_a_time(service, tmp_path):
    source = """
        import openai
        client = openai.AsyncOpenAI()
        async def decide(obs):
            await client.chat.completions.create(model="m", messages=[dict(role="user", content="Hello")])
            return 1
    """
    run = generate(service, tmp_path / "run", f"{written(tmp_path, source)}:decide", FEW)
    assert [len(record["calls"]) for record in journal(run)] == [1] * 6


def test_shards_keep_their_unattributed_calls_when_merged(service, tmp_path):
    class Batched:
        def decide_batch(self, observations):
            openai.OpenAI().chat.completions.create(model="m", messages=HELLO)
            return [1] * len(observations)

    data, backend = "sim:dates=2,stocks=2,minutes=30", through(service)
    shards = [ra.generate(data, tmp_path / str(n), policy=Batched, backend=backend, shard=(n, 2)) for n in (1, 2)]
    run = ra.merge(shards, tmp_path / "run")
    assert len(apart(run)) == ra.score(run).usage["calls"] == len(service.calls) == 4


def test_calls_made_to_rebuild_a_state_are_not_the_next_decisions(service, tmp_path):
    class Keeper:
        def decide(self, obs):
            self.last = openai.OpenAI().chat.completions.create(model="m", messages=HELLO)  # It cannot be archived.
            return 1

    service.behave = lambda call: error(503) if call.number == 3 else None
    with pytest.raises(ra.RunStopped):
        generate(service, tmp_path, Keeper, FEW, retries=0)
    generate(service, tmp_path, Keeper, FEW)
    assert [len(record["calls"]) for record in journal(tmp_path)] == [1] * 6
    assert [call["why"] for call in apart(tmp_path)] == ["old steps were being shown again"] * 2
    assert ra.score(tmp_path).usage["calls"] == 6


def test_a_passing_fault_never_reaches_the_agent(service, agent, tmp_path):
    faults = {2: error(429, retry_after="0"), 4: error(503), 6: DROP, 8: Response(200, b"<html>")}
    service.behave = lambda call: faults.get(call.number) or always_long(call)
    run = generate(service, tmp_path / "run", f"{agent}:decide", FEW)
    assert [(record["action"], len(record["calls"])) for record in journal(run)] == [(1, 1)] * 6
    assert {call.headers["x-stainless-retry-count"] for call in service.calls} == {"0"}


@pytest.mark.parametrize(
    ("fault", "tries", "said"),
    [
        (error(503), 2, "The fault is the service's"),
        (error(429, "insufficient_quota"), 1, "out of credit"),
        (HANG, 2, "timed out"),
    ],
)
def test_an_outage_stops_the_run_and_the_sdk_adds_no_tries(service, agent, tmp_path, fault, tries, said):
    service.behave = lambda call: fault if call.number > 3 else call.trades()
    with pytest.raises(ra.RunStopped, match=said):
        generate(service, tmp_path / "run", f"{agent}:Twice", FEW, retries=1, timeout=1 if fault is HANG else 60)
    assert len(service.calls) == 3 + tries and len(journal(tmp_path / "run")) == 1
    assert [call["why"] for call in apart(tmp_path / "run")] == ["its answer was not used"]
    service.behave = lambda call: None
    runs = [generate(service, tmp_path / name, f"{agent}:Twice", FEW) for name in ("run", "whole")]
    assert journal(runs[0]) == journal(runs[1])


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("retries", [0, 1])
def test_an_agents_own_time_out_stands_only_if_it_asks_again(service, tmp_path, retries, batch_size):
    impatient = written(tmp_path, SWALLOWER.replace("OpenAI()", f"OpenAI(timeout=1.5, max_retries={retries})"))
    service.behave = lambda call: HANG if call.number == 2 else always_long(call)
    if retries:
        generate(service, tmp_path / "run", f"{impatient}:decide", FEW, batch_size=batch_size)
    else:
        with pytest.raises(ra.RunStopped, match="gave up on a call"):
            generate(service, tmp_path / "run", f"{impatient}:decide", FEW, batch_size=batch_size)
    actions = [record["action"] for record in journal(tmp_path / "run")]
    assert set(actions) == {1} and (len(actions) == 6) == bool(retries)


def test_an_agent_whose_every_request_is_refused_is_not_scored_as_flat(service, agent, tmp_path):
    service.behave = lambda call: error(400, message="Unsupported parameter: max_tokens.")
    with pytest.raises(ra.InputError, match="Unsupported parameter"):
        generate(service, tmp_path / "run", f"{agent}:decide", FEW)
    assert len(service.calls) == 1
    assert len(journal(generate(service, tmp_path / "run", f"{agent}:decide", FEW, assume_finished=True))) == 6


@pytest.mark.parametrize("ending", [[], [{"error": {"message": "Overloaded"}}]])
def test_a_stream_that_breaks_off_is_no_answer(service, tmp_path, ending):
    def policy(obs):
        try:
            return len(list(openai.OpenAI().chat.completions.create(model="m", messages=HELLO, stream=True))) % 2
        except Exception:
            return 0

    service.behave = lambda call: Events([{"choices": [{"delta": {"content": "I would"}}]}, *ending])
    with pytest.raises(ra.RunStopped, match="The fault is the service's"):
        generate(service, tmp_path, policy, FEW)
    assert not journal(tmp_path) and apart(tmp_path)[0]["text"] == "I would"


@pytest.mark.parametrize("assume_finished", [False, True])
@pytest.mark.parametrize("gateway", ["openai", "anthropic"])
def test_an_error_in_a_stream_is_no_answer_though_the_agent_hangs_up_first(service, tmp_path, gateway, assume_finished):
    def policy(obs):
        calls = openai.OpenAI().chat.completions if gateway == "openai" else anthropic.Anthropic().messages
        try:
            return len(list(calls.create(model="m", max_tokens=9, messages=HELLO, stream=True))) % 2
        except Exception:
            return 0

    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    service.behave = lambda call: Events([overloaded, lambda: service.closed.wait(0.2)])
    with pytest.raises(ra.RunStopped, match="The fault is the service's"):
        generate(service, tmp_path, policy, FEW, gateway=gateway, assume_finished=assume_finished)
    assert not journal(tmp_path)


def test_a_command_agent(service, tmp_path):
    source = """
        import json, os, sys, urllib.request
        for line in sys.stdin:
            asked = json.loads(line)
            body = dict(model="m", max_tokens=10, messages=[dict(role="user", content=str(asked["id"]))])
            url, key = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", os.environ["ANTHROPIC_API_KEY"]
            try:
                urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), {"x-api-key": key}))
                print(json.dumps(dict(id=asked["id"], action=1)))
            except OSError:
                sys.exit("No answer.")
    """
    policy, run = f"cmd:{shlex.join([sys.executable, str(written(tmp_path, source))])}", tmp_path / "run"
    service.behave = lambda call: call.says("Yes.", tokens=20)
    with pytest.raises(ra.RunStopped, match="--max-cost"):
        generate(service, run, policy, FEW, gateway="anthropic", max_cost=0.0004)
    generate(service, run, policy, FEW, gateway="anthropic")
    assert [[call["text"] for call in record["calls"]] for record in journal(run)] == [["Yes."]] * 6
    assert billed(run) == [120, 42, 0]


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_backtest_stops_at_the_cap_and_takes_the_spend_out_of_the_account(service, agent, tmp_path, batch_size):
    def run(**more):
        policies = [f"{agent}:decide", "buy-and-hold"] if batch_size else [f"{agent}:decide", f"{agent}:Twice"]
        backend = through(service, batch_size=batch_size, **more)
        return ra.run_backtest(DAILY, tmp_path / "run", policy=policies, settings=DAYS, backend=backend)

    service.behave = always_long
    with pytest.raises(ra.RunStopped, match="--max-cost"):
        run(max_cost=0.0006)
    assert all(record["action"] == 1 for record in journal(tmp_path / "run"))  # None is set aside as a breakdown.
    league = ra.score(path := run()).league
    unused = sum(call["input_tokens"] + 70 for call in apart(path) if call["why"] == "its answer was not used") / 1e6
    assert sum(entry.spend for entry in league) == pytest.approx(cost_of(service) - unused)
    assert batch_size or "| seed " in ra.show(path, step=1)
    assert [entry.spend for entry in league if entry.policy == "buy-and-hold"] in ([], [0])


def test_a_market(service, agent, tmp_path):
    def run(**more):
        traders = {f"{agent}:trade": 1, f"long-flat:{agent}:Twice": 1, "noise": 2}
        settings = ra.MarketSettings(markets=1, rounds=3, practice_rounds=0)
        return ra.run_market(traders, tmp_path / "run", settings=settings, backend=through(service, **more))

    with pytest.raises(ra.RunStopped, match="--max-cost"):
        run(max_cost=0.0004)
    path = run()
    turns = [record for record in journal(path) if "trader" in record]
    assert {(turn["trader"], len(turn.get("calls", ()))) for turn in turns} == {(1, 1), (2, 2), (3, 0), (4, 0)}
    assert ra.show(path, trader=2).count("| seed ") == 6
    assert ra.score(path).usage["calls"] == 9 and billed(path) == [*counted(service), 0]


def test_a_probe_and_a_recall_test_share_a_client_that_a_module_made_once(service, tmp_path, monkeypatch):
    written(tmp_path, name="gated_module.py")
    monkeypatch.syspath_prepend(tmp_path)
    given = {"policy": "gated_module:decide", "backend": through(service)}
    source = ra.generate(SMALL, tmp_path / "run", **given)
    probed = ra.probe(source, tmp_path / "probe", tests=["last-move"], settings=ra.ProbeSettings(decisions=5), **given)
    recalled = ra.run_recall(DAILY, tmp_path / "recall", settings=POINTS, **given)
    calls = [ra.score(run).usage["calls"] for run in (source, probed, recalled)]
    assert calls == [len(journal(run)) for run in (source, probed, recalled)] and sum(calls) == len(service.calls)
    assert all("| ACTION" in ra.show(run) for run in (source, probed, recalled))


def test_a_stored_run_keeps_its_calls_and_its_bill(service, tmp_path):
    run = shutil.copytree(FIXTURES / "gateway-v1", tmp_path / "run")
    records = journal(run)
    calls = [call for record in records for call in record.get("calls", ())] + apart(run)
    assert ra.score(run).usage["input_tokens"] == sum(call["input_tokens"] for call in calls) == billed(run)[0]
    assert apart(run) and "| seed " in ra.show(run)
    (run / "decisions.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records[:-1]))
    with pytest.raises(ra.RunStopped, match="--max-cost"):  # That is room for one call, but for the bill.
        generate(service, run, f"{run / 'agent.py'}:decide", FEW, max_cost=0.0003)
    assert len(journal(generate(service, run, f"{run / 'agent.py'}:decide", FEW))) == 6 and len(service.calls) == 1


def test_a_check_is_capped_and_the_cap_is_no_fault_of_the_policys(service, agent):
    settings = ra.RunSettings(stock_days=2, horizon=120)
    assert ra.check(f"{agent}:decide", settings=settings, backend=through(service)).decisions == len(service.calls)
    service.answered.clear()
    with pytest.raises(ra.RunStopped, match="--max-cost"):
        ra.check(f"{agent}:decide", settings=settings, backend=through(service, max_cost=0.0008))
    assert 0 < cost_of(service) <= 0.0008


@pytest.mark.parametrize(("study", "name"), [("backtest", "decide"), ("market", "trade")])
def test_the_other_studies_checks_are_capped_too(service, agent, study, name):
    with pytest.raises(ra.RunStopped, match="--max-cost"):
        ra.check(f"{agent}:{name}", study=study, backend=through(service, max_cost=0.0008))
    assert 0 < cost_of(service) <= 0.0008


def test_a_study_has_one_cap(service, agent, cli, tmp_path):
    study = f'data = "{FEW}"\ngateway = "openai"\ninput_price = 1\noutput_price = 10\nmax_cost = 0.0008\n'
    written(tmp_path, study + '[[grid]]\npolicy = ["trend", "agent.py:decide", "agent.py:Twice"]', "study.toml")
    assert "--max-cost" in cli("study", "study.toml", "--out", "study", status=1).stderr
    assert len(service.calls) > 6 and cost_of(service) <= 0.0008


def test_no_dry_run_claims_that_the_policy_makes_no_calls(service, agent, tmp_path):
    given = {"policy": f"{agent}:decide", "backend": through(service)}
    source = ra.generate(SMALL, tmp_path / "run", **given)
    service.calls.clear()
    for preview in (
        ra.dry_run(SMALL, **given),
        ra.dry_run_backtest(DAILY, settings=DAYS, **given),
        ra.dry_run_market({f"{agent}:trade": 2}, backend=through(service)),
        ra.dry_run_probe(source, tests=["last-move"], **given),
        ra.dry_run_recall(DAILY, settings=POINTS, **given),
    ):
        assert "with the policy's own model calls" in str(preview) and "no model calls" not in str(preview)
    assert "pass --gateway" in str(ra.dry_run(SMALL, policy=given["policy"]))
    assert str(ra.dry_run(SMALL, policy="trend")) == "30 decisions, no model calls." and not service.calls
