"""Whatever a service charges for counts against the cap, in this command and in every later one."""

import json
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from helpers import SMALL
from mock_service import DROP, HANG, Response, error
from published_helpers import count_words, filled

import retail_audit as ra

PRICES = {"input_price": 100, "output_price": 0}
AGENT = ["--data", "sim:dates=1,stocks=1,minutes=40", "--policy", "finhear", "--arg", "embedder=openai:e"]


pytestmark = pytest.mark.usefixtures("short_waits")


def charged(calls):
    """At `PRICES`, by the mock's own count."""
    return sum(len(call.prompt) // 3 for call in calls) / 1e4


def bill(run):
    return json.loads((Path(run) / "bill.jsonl").read_text())["tokens"]


@pytest.mark.parametrize(
    "fault",
    [lambda call: call.says("Well,", "error"), lambda call: DROP, lambda call: Response(200, b'{"choices": [{"mess')],
    ids=["given up", "dropped", "garbled"],
)
def test_tries_that_gave_no_decision_count_over_three_commands(hosted, service, fault):
    service.behave = fault
    for _ in range(3):
        with pytest.raises(ra.RunStopped) as stopped:
            hosted("openai", backend={**PRICES, "max_cost": 0.2})
    assert "--max-cost of 0.2" in str(stopped.value)
    assert 0.08 < charged(service.calls) <= 0.2


def test_free_tries_do_not_count_and_a_later_cap_covers_what_came_before_it(hosted, service, tmp_path):
    service.behave = lambda call: error(429) if call.number % 3 == 0 or call.number > 20 else None
    with pytest.raises(ra.RunStopped, match="429"):
        hosted("openai")
    assert bill(tmp_path / "run") == [round(1e4 * charged(service.answered)), 7 * len(service.answered), 0]
    service.behave = lambda call: None
    with pytest.raises(ra.RunStopped, match="--max-cost"):
        hosted("openai", backend={**PRICES, "max_cost": 0.4})
    assert 0.35 < charged(service.answered) <= 0.4


def test_a_run_from_before_bills_were_kept_is_charged_for_its_decisions_even_when_redone(cli, service):
    command = ["generate", "--data", SMALL, "--model", "openai:mock", "--base-url", service.url, "--out", "run"]
    service.behave = lambda call: call.says("No.") if call.number == 1 else None
    cli(*command)
    Path("run/bill.jsonl").unlink()
    cap = ["--input-price", 100, "--output-price", 0, "--max-cost", cap_at := charged(service.calls) + 0.05]
    assert "--max-cost" in cli(*command, *cap, "--redo-failed", status=1).stderr
    assert cap_at - 0.04 < charged(service.calls) <= cap_at


def test_a_reply_that_ends_the_command_is_charged_though_it_leaves_no_run(hosted, service):
    for _ in range(6):
        with pytest.raises(ra.AuditError) as stopped:
            hosted("openai", model={"reply": "action"}, backend={**PRICES, "max_cost": 0.06})
    assert "--max-cost" in str(stopped.value)
    assert 0 < charged(service.calls) <= 0.06


def test_what_charts_were_found_to_cost_is_remembered(hosted, service):
    service.behave = lambda call: call.says("ACTION: 1", tokens=8700)
    for _ in range(2):
        with pytest.raises(ra.RunStopped, match="--max-cost"):
            hosted("openai", model={"input": "chart"}, backend={**PRICES, "max_cost": 2})
    assert len(service.calls) == 2


def test_the_calls_under_way_when_a_process_is_killed_count(hosted, service, tmp_path):
    stuck = threading.Semaphore(0)
    service.behave = lambda call: (stuck.release() or HANG) if call.number > 1 else None
    flags = ["--model", "openai:mock", "--base-url", service.url, "--input-price", "100", "--output-price", "0"]
    command = ["generate", "--data", SMALL, "--out", tmp_path / "run", *flags, "--max-cost", "0.3"]
    with subprocess.Popen([sys.executable, "-m", "retail_audit", *command], stderr=subprocess.DEVNULL) as process:
        try:
            assert all(stuck.acquire(timeout=60) for _ in range(6))
        finally:
            process.send_signal(signal.SIGKILL)
    service.behave = lambda call: None
    with pytest.raises(ra.RunStopped, match="--max-cost"):
        hosted("openai", backend={**PRICES, "max_cost": 0.3})
    assert len(service.calls) > 7 and charged(service.calls) <= 0.3


def test_a_knowledge_bases_wasted_tries_count_on_a_resume(service, tmp_path):
    (tmp_path / "letter.txt").write_text("Buy what is cheap.")
    service.behave = lambda call: call.says("Well,", "error")
    backend = ra.BackendSettings(base_url=service.url, **PRICES, max_cost=0.1)
    for _ in range(3):
        with pytest.raises(ra.RunStopped):
            ra.build_knowledge(tmp_path / "letter.txt", tmp_path / "base.json", model="openai:mock", backend=backend)
    assert 0.04 < charged(service.calls) <= 0.1


def words_in(call):
    return sum(len(text.split()) for text in call.body["input"])


def agents_service(call):
    if "embeddings" not in call.path:
        return call.says(json.dumps(filled(call.body["response_format"]["json_schema"]["schema"], call.prompt)))
    vectors = count_words(call.body["input"]).reshape(-1, 128, 32).sum(axis=1).tolist()
    data = [{"index": n, "embedding": one} for n, one in enumerate(vectors)]
    return Response(200, {"data": data, "usage": {"prompt_tokens": words_in(call)}})


def test_a_hosted_embedder_is_retried_charged_and_capped(cli, service, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", service.url)
    command = ["generate", *AGENT, "--model", "openai:m", "--input-price", 0, "--output-price", 0, "--out", "run"]
    service.behave = agents_service
    assert "--max-cost" in cli(*command, "--embedding-price", 1000, "--max-cost", 0.1, status=1).stderr
    assert not any("embeddings" in call.path for call in service.calls)
    service.behave = lambda call: error(503) if call.number % 2 else agents_service(call)
    said = cli(*command, "--embedding-price", 1000, "--max-cost", 50).stderr
    embedded = sum(words_in(call) for call in service.answered if "embeddings" in call.path)
    assert bill("run")[2] == embedded > 100
    assert float(re.search(r"has cost ([\d.]+),", said)[1]) == pytest.approx(embedded / 1000, rel=1e-3)


def test_a_model_that_is_free_takes_a_cap_for_its_embedder(cli, service, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", service.url)
    Path("m.py").write_text(
        "import json\nfrom published_helpers import filled\n"
        "def model(prompt, schema):\n    return json.dumps(filled(schema, prompt))\n"
    )
    command = ["generate", *AGENT, "--model", "m.py:model", "--embedding-price", 1000, "--out", "run"]
    service.behave = agents_service
    assert "--max-cost" in cli(*command, "--max-cost", 0.1, status=1).stderr
    cli(*command, "--max-cost", 50)
    assert bill("run") == [0, 0, sum(map(words_in, service.calls))]
