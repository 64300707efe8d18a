"""A service's trouble never becomes the model's failure, and never costs a finished call."""

import shutil
import signal
import subprocess
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from helpers import SMALL, by_cell, journal, manifest
from mock_service import DROP, HANG, Response, Service, error

import retail_audit as ra

both = pytest.mark.parametrize("back_end", ["openai", "anthropic"])
TROUBLE = {
    "429": lambda: error(429, "rate_limit_error", code="rate_limit_exceeded"),
    "413 for a rate limit": lambda: error(413, code="rate_limit_exceeded"),
    "a shared context that is full": lambda: error(400, message="Context size has been exceeded."),
    "500": lambda: error(500),
    "529": lambda: error(529, "overloaded_error"),
    "a gateway's page": lambda: Response(502, b"<html>Bad gateway</html>", {"content-type": "text/html"}),
    "time-out": lambda: HANG,
    "dropped connection": lambda: DROP,
    "half a body": lambda: Response(200, b'{"choices": [', {"content-length": 500}),
    "malformed JSON": lambda: Response(200, b'{"choices": [{"mess'),
    "an error sent as 200": lambda: Response(200, {"error": {"message": "upstream failed"}}),
    "an empty reply that counts no tokens": lambda: in_both_protocols(" ", "end_turn"),
    "no finish reason": lambda: in_both_protocols("ACTION: 1", None),
}
PRICES = {"input_price": 1000, "output_price": 5000}


pytestmark = pytest.mark.usefixtures("short_waits")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """Each back end's decisions when nothing goes wrong."""
    with closing(Service()) as service, pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.environ", {"no_proxy": "127.0.0.1"})
        backend = ra.BackendSettings(base_url=service.url)
        return {
            name: by_cell(ra.generate(SMALL, tmp_path_factory.mktemp(name), model=f"{name}:mock", backend=backend))
            for name in ("openai", "anthropic")
        }


def in_both_protocols(text, ending):
    choices = [{"message": {"content": text}, "finish_reason": ending}]
    return Response(200, {"choices": choices, "content": [{"type": "text", "text": text}], "stop_reason": ending})


def cost(calls):
    return sum(len(call.prompt) // 3 * 1000 + 7 * 5000 for call in calls) / 1e6


@both
@pytest.mark.parametrize("trouble", TROUBLE)
def test_trouble_on_one_call_in_twenty_changes_no_decision(hosted, service, unbroken, back_end, trouble):
    service.behave = lambda call: TROUBLE[trouble]() if call.number % 20 == 0 else None
    backend = {"timeout": 1} if trouble == "time-out" else {}
    assert by_cell(hosted(back_end, backend=backend)) == unbroken[back_end]
    assert len(service.calls) > 30


@both
@pytest.mark.parametrize("trouble", TROUBLE)
def test_trouble_on_every_call_stops_the_run_and_it_resumes(hosted, service, tmp_path, unbroken, back_end, trouble):
    service.behave = lambda call: TROUBLE[trouble]() if call.number > 7 else None
    backend = {"retries": 1, "batch_size": 1, "timeout": 1 if trouble == "time-out" else 30}
    with pytest.raises(ra.RunStopped, match="After 2 tries"):
        hosted(back_end, backend=backend)
    assert len(service.calls) == 9
    assert (len(journal(tmp_path / "run")), ra.score(tmp_path / "run").failed_decisions) == (7, 0)
    service.behave = lambda call: None
    resumed = by_cell(hosted(back_end))
    assert len(service.calls) == 9 + 23
    assert resumed == unbroken[back_end]


@both
@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"retry_after": "7"}, 7), ({"retry_after_ms": "2500", "retry_after": "3"}, 2.5), ({"retry_after": "date"}, 60)],
)
def test_retry_after_is_honoured(hosted, service, monkeypatch, back_end, headers, seconds):
    waits = []

    class Impatient(threading.Event):
        def wait(self, timeout=None):
            waits.append(timeout)
            return self.is_set()

    def refuse():
        date = format_datetime(datetime.now(UTC) + timedelta(seconds=61), usegmt=True)
        return error(429, **{name: value.replace("date", date) for name, value in headers.items()})

    monkeypatch.setattr("retail_audit.runner.driver.Event", Impatient)
    service.behave = lambda call: refuse() if call.number == 1 else None
    hosted(back_end)
    assert seconds * 0.95 <= max(waits) <= seconds * 1.3


@both
@pytest.mark.parametrize("ending", ["insufficient_system_resource", "error"])
def test_a_reply_that_the_service_gave_up_on_is_asked_again_and_its_tokens_count(hosted, service, back_end, ending):
    service.behave = lambda call: call.says("Well,", ending) if call.number % 5 == 0 else None
    found = ra.score(hosted(back_end))
    assert (found.failed_decisions, found.usage["output_tokens"]) == (0, 7 * len(service.calls))


def test_a_full_shared_context_is_no_failure_however_long_replies_may_be(hosted, service):
    service.behave = lambda call: TROUBLE["a shared context that is full"]() if call.number % 5 == 0 else None
    assert ra.score(hosted("openai", model={"max_tokens": 2000})).failed_decisions == 0


def test_a_cap_holds_when_charts_cost_far_more_than_expected(hosted, service):
    service.behave = lambda call: call.says("ACTION: 1", tokens=8700)
    with pytest.raises(ra.RunStopped, match="--max-cost"):
        hosted("openai", model={"input": "chart"}, backend={**PRICES, "max_cost": 40})
    assert len(service.calls) == 4


@both
def test_a_wait_of_an_hour_stops_the_run_instead(hosted, service, back_end):
    service.behave = lambda call: error(429, retry_after="3600")
    with pytest.raises(ra.RunStopped, match="a wait of 3,600 seconds"):
        hosted(back_end)
    assert len(service.calls) == 1


@pytest.mark.parametrize(
    ("back_end", "response", "status", "phrase"),
    [
        ("openai", error(429, "insufficient_quota", code="credit_balance_exhausted"), 1, "out of credit"),
        ("openai", error(429, code="project_spend_limit_exceeded"), 1, "out of credit"),
        ("openai", error(429, "billing_not_active"), 1, "out of credit"),
        ("anthropic", error(402), 1, "out of credit"),
        ("anthropic", error(429, code="enforced_spend_limit_reached"), 1, "out of credit"),
        ("anthropic", error(400, message="Your credit balance is too low"), 1, "out of credit"),
        ("anthropic", error(400, message="You have reached your specified API usage limits."), 1, "over its limit"),
        ("openai", error(401), 2, "Check the key in OPENAI_API_KEY"),
        ("anthropic", error(401), 2, "Check the key in ANTHROPIC_API_KEY"),
        ("openai", error(404, code="model_not_found"), 2, 'name, "mock"'),
        ("anthropic", error(404, "not_found_error"), 2, 'name, "mock"'),
        ("openai", error(400, message="max_tokens is too low"), 2, "max_tokens is too low"),
    ],
)
def test_a_fault_that_waiting_cannot_mend_stops_at_once(cli, service, back_end, response, status, phrase):
    service.behave = lambda call: response
    flags = ["--data", SMALL, "--model", f"{back_end}:mock", "--base-url", service.url, "--out", "run"]
    assert phrase in cli("generate", *flags, status=status).stderr
    assert len(service.calls) == 1
    service.behave = lambda call: None
    cli("generate", *flags)


def test_no_server_at_all(hosted, service):
    service.close()
    with pytest.raises(ra.RunStopped, match=r"connection to 127\.0\.0\.1:\d+ failed"):
        hosted("openai")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stop_between_note_and_decision_repeats_no_finished_call(hosted, service, tmp_path, stop):
    stuck, released = threading.Semaphore(0), threading.Event()

    def behave(call):
        if call.number > 24 and "Your note for this decision" in call.prompt:
            stuck.release()
            released.wait(60)
            return DROP
        return None

    service.behave = behave
    flags = ["--model", "openai:mock", "--base-url", service.url, "--memory", "2", "--batch-size", "3"]
    command = [sys.executable, "-m", "retail_audit", "generate", "--data", SMALL, "--out", tmp_path / "run", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert all(stuck.acquire(timeout=60) for _ in range(3))
        process.send_signal(stop)
        if stop == signal.SIGINT:
            assert any("Interrupt again" in line for line in process.stderr)
            process.send_signal(stop)
        assert process.wait(60) == (1 if stop == signal.SIGINT else -stop)
    released.set()
    with (tmp_path / "run" / "decisions.jsonl").open("a") as file:
        file.write('{"episode": 3, "da')
    service.behave = lambda call: None
    resumed = by_cell(hosted("openai", settings={"memory": 2}))
    assert len(service.answered) == 60
    assert resumed == by_cell(hosted("openai", "whole", settings={"memory": 2}))


@both
def test_a_finished_run_repeats_and_rescores_with_the_server_off(hosted, service, tmp_path, back_end):
    run = hosted(back_end, settings={"memory": 1})
    before = ra.score(run).to_dict()
    service.close()
    hosted(back_end, settings={"memory": 1})
    assert ra.score(run).to_dict() == ra.score(shutil.copytree(run, tmp_path / "copy")).to_dict() == before


@both
@pytest.mark.parametrize("memory", [None, 1])
def test_a_cap_is_never_passed_and_raising_it_resumes(hosted, service, back_end, memory):
    for cap in (3, 3, 5):
        with pytest.raises(ra.RunStopped, match=f"--max-cost of {cap}"):
            hosted(back_end, settings={"memory": memory}, backend={**PRICES, "max_cost": cap})
        assert cap - 1.3 < cost(service.calls) <= cap
    run = hosted(back_end, settings={"memory": memory}, backend={**PRICES, "max_cost": 100})
    assert len(service.calls) == ra.score(run).usage["calls"] == (60 if memory else 30)


def test_a_cap_needs_a_server_that_counts_tokens(hosted, service):
    service.behave = lambda call: Response(200, {**call.trades().body, "usage": None})
    with pytest.raises(ra.InputError, match="no token usage"):
        hosted("openai", backend={**PRICES, "max_cost": 100})
    assert len(service.calls) == 1


def test_a_dry_run_counts_the_papers_69000_calls_and_makes_none(cli, service, tmp_path):
    flags = ["--data", "sim:dates=150,stocks=10,minutes=240", "--memory", "1", "--base-url", service.url]
    text = cli(
        "generate", *flags, "--model", "openai:mock", "--input-price", 1, "--output-price", 5, "--dry-run"
    ).stdout
    assert "34,500 decisions, up to 69,000 model calls." in text
    assert "Write your note" in text
    assert "Output tokens: 690,000 to 11,040,000." in text
    assert (service.calls, list(tmp_path.iterdir())) == ([], [])


def test_a_dry_runs_prompt_and_cost_match_the_run(hosted, service):
    backend = ra.BackendSettings(base_url=service.url, **PRICES)
    preview = ra.dry_run(SMALL, model="openai:mock", backend=backend)
    usage = manifest(hosted("openai"))["usage"]
    assert (preview.first_prompt, preview.calls) == (service.calls[0].prompt, usage["calls"])
    assert preview.cost[0] < cost(service.calls) < preview.cost[1]
