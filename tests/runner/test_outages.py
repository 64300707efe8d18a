"""In every kind of run, an outage is never archived, and failed decisions can be asked again."""

import json
import zlib
from dataclasses import replace
from pathlib import Path

import pytest
from daily_helpers import walk
from helpers import SMALL, journal, manifest
from mock_service import Response, error

import retail_audit as ra
from retail_audit.models.registry import BACK_ENDS

DAILY = walk(["AAA", "BBB"])


def intraday(out, backend, **more):
    settings = ra.RunSettings(memory=1, state="position", stock_days=3)
    return ra.generate(SMALL, out, model="openai:mock", settings=settings, backend=backend, **more)


def daily(out, backend, **more):
    settings = ra.BacktestSettings(symbols="AAA,BBB", start="2020-06-01", end="2020-06-12")
    return ra.run_backtest(DAILY, out, policy="llm", model="openai:mock", settings=settings, backend=backend, **more)


def market(out, backend, **more):
    settings = ra.MarketSettings(rounds=3, practice_rounds=0, markets=2)
    return ra.run_market({"openai:mock": 2, "noise": 2}, out, settings=settings, backend=backend, **more)


def answer(call):
    """A reply that depends on the whole prompt, so that any earlier difference shows in every later step."""
    if "response_format" not in call.body:
        return call.trades()
    mark = zlib.crc32(f"{call.prompt}{call.body['seed']}".encode())
    order = {"side": ["buy", "sell"][mark % 2], "quantity": 1, "price": 13 + mark % 3}
    return call.says(json.dumps({"orders": [order], "plans": str(mark), "reflection": str(mark)}))


def lines(run, name="decisions.jsonl"):
    return sorted((Path(run) / name).read_text().splitlines())


def unfinished(call):
    body = call.says("Prices are ri").body
    del body["choices"][0]["finish_reason"]
    return Response(200, body)


@pytest.fixture(params=[intraday, daily, market])
def run(request, service, tmp_path, monkeypatch, short_waits):
    service.behave = answer

    def go(out="run", batch_size=1, **more):
        return request.param(
            tmp_path / out, ra.BackendSettings(base_url=service.url, retries=1, batch_size=batch_size), **more
        )

    return go


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [(lambda call: call.says("", tokens=0), "an empty reply"), (unfinished, "no finish reason")],
    ids=["empty", "unfinished"],
)
def test_an_outage_with_status_200_stops_the_run_and_it_resumes_as_if_unbroken(run, service, tmp_path, fault, phrase):
    service.behave = lambda call: fault(call) if call.number > 7 else answer(call)
    with pytest.raises(ra.RunStopped, match=f"After 2 tries, .*{phrase}"):
        run()
    assert not any(record.get("failure") for record in journal(tmp_path / "run"))
    service.behave = answer
    assert lines(run()) == lines(run("whole"))


@pytest.mark.parametrize("state", ["finished", "stopped"])
def test_failed_decisions_are_asked_again_with_what_followed_and_the_old_replies_are_kept(
    run, service, tmp_path, state
):
    def spoilt(call):
        if state == "stopped" and call.number > 11:
            return error(402)
        return call.says("") if call.number in (4, 9) else answer(call)

    service.behave = spoilt
    try:
        run()
    except ra.RunStopped:
        assert state == "stopped"
    folder, service.behave = tmp_path / "run", answer
    before, failed = lines(folder), sum(bool(record.get("failure")) for record in journal(folder))
    service.calls.clear()
    run(redo_failed=True)
    asked = len(service.calls)
    whole = run("whole")
    assert failed and lines(folder) == lines(whole)
    assert asked < len(service.calls) - asked  # What came before a failure was not asked for again.
    assert set(lines(folder, "replaced-1.jsonl")) >= set(before) - set(lines(folder)) != set()
    [warning] = set(ra.score(folder).warnings) - set(ra.score(whole).warnings)
    assert f"asked again for {failed} failed decision" in warning
    files = {path: path.read_bytes() for path in folder.iterdir()}
    run(redo_failed=True)
    assert files == {path: path.read_bytes() for path in folder.iterdir()}


def test_a_redo_that_is_stopped_resumes_and_a_wrong_key_loses_nothing(run, service, tmp_path):
    service.behave = lambda call: error(400, code="content_filter") if call.number % 4 != 3 else answer(call)
    before = lines(run(batch_size=4))
    service.behave = lambda call: error(401)
    with pytest.raises(ra.InputError, match="401"):
        run(redo_failed=True)
    assert sorted(lines(tmp_path / "run") + lines(tmp_path / "run", "replaced-1.jsonl")) == before
    service.behave = answer
    assert lines(run()) == lines(run("whole"))


def test_a_markets_other_traders_keep_their_turns_in_the_round_that_failed(service, tmp_path):
    backend = ra.BackendSettings(base_url=service.url, batch_size=1)
    service.behave = lambda call: call.says("No.") if call.number == 3 else answer(call)
    market(tmp_path, backend)
    market(tmp_path, backend, redo_failed=True)
    moved = [json.loads(line) for line in lines(tmp_path, "replaced-1.jsonl")]
    first = min(one["round"] for one in moved if one.get("failure"))
    in_that_round = [one.get("trader") for one in moved if (one["stage"], one["round"]) == ("main", first)]
    assert sorted(in_that_round, key=str) == [1, None]
    assert {one["market"] for one in moved} == {1}
    assert manifest(tmp_path)["market_version"] == 2


def test_a_market_sends_anthropic_a_temperature_unless_it_began_without(service, tmp_path, monkeypatch):
    def play(out):
        settings = ra.MarketSettings(rounds=2, practice_rounds=0, temperature=0.5)
        backend = ra.BackendSettings(base_url=service.url, batch_size=1)
        service.calls.clear()
        ra.run_market({"openai:a": 1, "anthropic:b": 1}, tmp_path / out, settings=settings, backend=backend)
        return {call.body.get("temperature") for call in service.calls if call.anthropic}

    service.behave = lambda call: error(402) if call.number > 2 else None
    with monkeypatch.context() as release_1, pytest.raises(ra.RunStopped):
        honours = tuple(name for name in BACK_ENDS["anthropic"].honours if name != "temperature")
        release_1.setitem(BACK_ENDS, "anthropic", replace(BACK_ENDS["anthropic"], honours=honours))
        play("old")
    service.behave = lambda call: None
    assert (play("old"), play("new")) == ({None}, {0.5})


def test_the_flag_serves_a_policy_of_your_own_a_study_and_merged_shards(cli, no_figure_files):
    Path("p.py").write_text(
        "import os\ndef decide(obs):\n    return None if obs.step == 4 and os.path.exists('down') else obs.step % 2\n"
    )
    Path("grid.toml").write_text(f'data = "{SMALL}"\npolicy = "p.py:decide"')
    shards = [["generate", "--data", SMALL, "--policy", "p.py:decide", "--shard", f"{n}/2", "--out", n] for n in (1, 2)]
    Path("down").touch()
    for command in (*shards, ["study", "grid.toml"]):
        cli(*command)
    Path("down").unlink()
    for command in shards:
        assert "Asking again for 3 failed decisions and 3 later ones" in cli(*command, "--redo-failed").stderr
    cli("merge", 1, 2, "--out", "merged")
    assert len(lines("merged", "replaced-1.jsonl") + lines("merged", "replaced-2.jsonl")) == 12
    for said in (cli("score", "merged").stderr, cli("study", "grid.toml", "--redo-failed").stderr):
        assert "asked again for 6 failed decisions and 6 later ones" in said
    assert ra.score("merged").failed_decisions == 0


def bare(response):
    return Response(200, {"choices": [{"message": response.body["choices"][0]["message"]}]})


def test_a_server_that_never_sends_a_finish_reason_is_believed_where_its_reply_is_whole(hosted, service, tmp_path):
    service.behave = lambda call: bare(call.says("Prices are ri") if call.number > 3 else call.trades())
    backend = {"retries": 0, "batch_size": 1}
    for _ in range(2):
        with pytest.raises(ra.RunStopped, match=r"no finish reason.*--assume-finished"):
            hosted("openai", settings={"stock_days": 1}, backend=backend)
    assert [record["action"] for record in journal(tmp_path / "run")] == [
        zlib.crc32(call.prompt.encode()) % 2 for call in service.calls[:3]
    ]
    run = hosted("openai", settings={"stock_days": 1}, backend={**backend, "assume_finished": True})
    assert [record["action"] is None for record in journal(run)] == [False] * 3 + [True] * 2


def test_a_server_that_never_counts_tokens_can_get_past_an_empty_reply(cli, service):
    service.behave = lambda call: call.says("" if call.number > 29 else "ACTION: 1", tokens=0)
    command = ["generate", "--data", SMALL, "--model", "openai:m", "--base-url", service.url, "--out", "run"]
    assert "--assume-finished" in cli(*command, "--retries", 0, "--batch-size", 1, status=1).stderr
    cli(*command, "--assume-finished")
    assert ra.score("run").failed_decisions == 1


def test_json_with_no_finish_reason_stands_only_if_it_closes(service, tmp_path):
    backend = ra.BackendSettings(base_url=service.url, batch_size=1, retries=0)
    service.behave = lambda call: bare(call.says('{"orders": [{"side": "buy", "quantity": 1, "price": 13}'))
    with pytest.raises(ra.RunStopped, match="no finish reason"):
        market(tmp_path, backend)
    service.behave = lambda call: bare(answer(call))
    assert not any(record.get("failure") for record in journal(market(tmp_path, backend)))
