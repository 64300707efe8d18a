"""Who may call the gateway, where it leads, and what becomes of keys. Every server here is our own, on 127.0.0.1."""

import http.client
import json
import os
import sys
from contextlib import closing, nullcontext, suppress
from urllib.parse import urlsplit

import openai
import pytest
from gateway_helpers import KEY, SWALLOWER, TWO_DECISIONS, generate, once, stored_text, through, written
from helpers import SMALL, journal
from mock_service import Response, Service, error

import retail_audit as ra

BODY = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hello"}]})


@pytest.fixture
def other():
    with closing(Service()) as mock:
        yield mock


def post(key, target="/v1/chat/completions", address=None, **headers):
    """The status of a call to the gateway."""
    address = urlsplit(address or os.environ["OPENAI_BASE_URL"])
    assert address.hostname == "127.0.0.1"
    with closing(http.client.HTTPConnection(address.hostname, address.port, timeout=10)) as connection:
        connection.request("POST", target, BODY, {**({"Authorization": f"Bearer {key}"} if key else {}), **headers})
        return connection.getresponse().status


def test_a_caller_without_the_token_is_refused_and_the_token_ends_with_the_run(service, tmp_path):
    seen = {}

    def work():
        seen.update(token=os.environ["OPENAI_API_KEY"], address=os.environ["OPENAI_BASE_URL"])
        return [post(key) for key in (None, "another", seen["token"][:-1], seen["token"])]

    statuses, calls = once(service, tmp_path, work)
    assert statuses == [401, 401, 401, 200] and len(calls) == 1
    assert post(seen["token"], address=seen["address"]) == 403
    assert len(service.calls) == 1 and seen["token"] not in str(service.calls[0].headers)


@pytest.mark.parametrize(("key", "calls_first"), [("its-own-key", False), (KEY, True)])
def test_an_agent_that_brings_its_own_key_and_swallows_the_refusal_is_not_scored(service, tmp_path, key, calls_first):
    def policy(obs):
        assert not calls_first or post(os.environ["OPENAI_API_KEY"]) == 200
        return int(post(key) == 200)

    with pytest.raises(ra.InputError, match="must take its key from OPENAI_API_KEY"):
        generate(service, tmp_path / "run", policy)
    assert not (tmp_path / "run" / "manifest.json").exists()


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_neither_followed_nor_passed_back(service, other, tmp_path, status):
    service.behave = lambda call: Response(status, {}, {"location": f"{other.url}/v1/chat/completions"})
    with pytest.raises(ra.InputError, match="follows no redirect"):
        generate(service, tmp_path / "run", f"{written(tmp_path)}:decide")
    assert (len(service.calls), other.calls) == (1, [])


@pytest.mark.parametrize(
    "target",
    [
        "http://{}/v1/chat/completions",
        "//{}/v1/chat/completions",
        "/v1@{}/chat/completions",
        "/v1/chat/completions/../../files",
        "/v1/chat/completions?to=http://{}",
        "/v1/chat/completions",
    ],
)
def test_no_request_target_or_host_leads_elsewhere(service, other, tmp_path, target):
    host, statuses = urlsplit(other.url).netloc, []

    def work():
        statuses.append(post(os.environ["OPENAI_API_KEY"], target.format(host), Host=host))

    with suppress(ra.InputError):
        once(service, tmp_path, work)
    assert not other.calls and statuses == [200 if service.calls else 402]
    for call in service.calls:
        assert urlsplit(call.path).path == "/v1/chat/completions" and call.headers["host"] in service.url


def test_no_key_is_stored_or_shown(service, tmp_path, caplog):
    tokens = []

    class Leaky:
        def decide(self, obs):
            self.note = token = os.environ["OPENAI_API_KEY"]
            tokens.append(token)
            asked = [{"role": "user", "content": f"I hold {token}."}]
            reply = openai.OpenAI().chat.completions.create(model="m", messages=asked, user=token)
            return ra.Decision(1, memo=f"{token} {reply.choices[0].message.content}")

    service.behave = lambda call: call.says(f"You sent {KEY}.") if call.number < 3 else error(401, message=f"Bad {KEY}")
    with pytest.raises(ra.InputError, match="Check the key in OPENAI_API_KEY") as refused:
        generate(service, tmp_path, Leaky)
    assert [record["calls"][0]["text"] for record in journal(tmp_path)] == ["You sent [key]."] * 2
    everything = stored_text(tmp_path) + caplog.text + str(refused.value)
    assert tokens[0] != KEY and KEY not in everything and tokens[0] not in everything


@pytest.mark.parametrize("fails", [False, True])
def test_the_environment_is_put_back(service, tmp_path, monkeypatch, fails):
    monkeypatch.setenv("no_proxy", "127.0.0.1,intranet")
    monkeypatch.delenv("NO_PROXY", raising=False)
    before, during = dict(os.environ), {}

    def policy(obs):
        during.update(os.environ)
        return 1 // (not fails)

    with pytest.raises(ra.RunStopped) if fails else nullcontext():
        generate(service, tmp_path, policy, TWO_DECISIONS)
    assert dict(os.environ) == before
    assert during["OPENAI_API_BASE"] == during["OPENAI_BASE_URL"] != before["OPENAI_BASE_URL"]
    assert "intranet" in during["NO_PROXY"]


def test_the_service_may_be_named_by_its_usual_variable(service, tmp_path):
    ra.generate(
        TWO_DECISIONS, tmp_path / "run", policy=f"{written(tmp_path)}:decide", backend=through(service, base_url=None)
    )
    assert [len(record["calls"]) for record in journal(tmp_path / "run")] == [1, 1] and len(service.calls) == 2


def test_a_call_made_on_import_is_refused_even_in_a_dry_run(service, tmp_path):
    agent = written(tmp_path, SWALLOWER + "\n    ask('Are you there?')\n")
    with pytest.raises(ra.InputError, match="as it is imported"):
        ra.dry_run(SMALL, policy=f"{agent}:decide", backend=through(service))
    assert not service.calls


def test_an_agent_that_goes_round_the_gateway_stops_a_capped_run_once(service, tmp_path, caplog):
    client = openai.OpenAI()  # Made before the run, so it has the mock's own address.

    def policy(obs):
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hello"}])
        return 1

    with pytest.raises(ra.RunStopped, match="goes round the gateway"):
        generate(service, tmp_path, policy, max_cost=1)
    assert len(service.calls) == 20
    assert len(journal(generate(service, tmp_path, policy, max_cost=1))) == 30
    assert "goes round the gateway" in caplog.text


def test_what_cannot_use_a_gateway_is_refused_with_the_reason(service, cli, tmp_path, monkeypatch):
    own = ["--policy", f"{written(tmp_path)}:decide"]
    for who, reason in [
        (["--policy", "trend"], "no use for --gateway"),
        (["--policy", service.url], "environment of its own"),
        (["--model", "openai:m"], "a client of its own"),
        ([*own, "--cluster", "local:1"], "workers cannot reach it"),
        ([*own, "--max-cost", 1, "--embedding-price", 1], "--input-price"),
    ]:
        assert reason in cli("generate", "--data", SMALL, "--gateway", "openai", "--out", "run", *who, status=2).stderr
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert '"api" extra' in cli("check", own[1], "--gateway", "openai", status=2).stderr
    assert not service.calls and not (tmp_path / "run").exists()
