"""What the hosted back ends send and read, through the real SDKs. test_hosted_faults.py has the services fail."""

import base64
import math
import threading
from pathlib import Path

import pytest
from helpers import SMALL, by_cell, journal, manifest
from mock_service import Response, error

import retail_audit as ra

both = pytest.mark.parametrize("back_end", ["openai", "anthropic"])


def logprobs(*tokens):
    """Each token is its text, or its text and the probabilities of the likeliest ones."""
    tokens = [(token, {token: 1.0}) if isinstance(token, str) else token for token in tokens]
    return {
        "content": [
            {
                "token": text,
                "logprob": math.log(top[text]),
                "top_logprobs": [{"token": one, "logprob": math.log(p)} for one, p in top.items()],
            }
            for text, top in tokens
        ]
    }


@both
def test_replies_and_usage_are_archived(hosted, service, back_end):
    run = hosted(back_end)
    texts = sorted(record["calls"][0]["text"] for record in journal(run))
    assert [text[-1] for text in texts] == [str(int(text.split()[1][:-1]) % 2) for text in texts]
    assert all(record["action"] == int(record["calls"][0]["text"][-1]) for record in journal(run))
    usage = {"calls": 30, "input_tokens": sum(len(call.prompt) // 3 for call in service.calls), "output_tokens": 210}
    assert ra.score(run).usage == manifest(run)["usage"] == usage


def test_what_each_service_is_sent(hosted, service):
    hosted("openai", "first", model={"options": {"top_p": 0.8, "seed": None}})
    sent = service.calls[-1].body
    switches = {"reasoning_effort", "chat_template_kwargs", "thinking", "enable_thinking"}
    assert sent.keys() == {"model", "messages", "max_tokens", "temperature", "top_p", *switches}
    assert (sent["model"], sent["max_tokens"], sent["temperature"], sent["top_p"]) == ("mock", 160, 0, 0.8)
    run = hosted("openai", "untempered", model={"options": {"temperature": None}})
    assert "temperature" not in service.calls[-1].body
    assert ra.score(run).provenance["run"]["model"]["temperature"] is None
    hosted("anthropic", "second")
    assert service.calls[-1].body.keys() == {"model", "messages", "max_tokens", "thinking"}


@both
def test_the_chart_goes_first_and_is_the_one_that_show_saves(hosted, service, tmp_path, back_end):
    run = hosted(back_end, model={"input": "joint"}, settings={"stock_days": 1})
    image, text = service.calls[2].body["messages"][0]["content"]
    data = image["source"]["data"] if back_end == "anthropic" else image["image_url"]["url"].split(",")[1]
    ra.show(run, charts_to=tmp_path)
    assert base64.b64decode(data) == (tmp_path / "chart-003.png").read_bytes()
    assert "Prices so far" in text["text"]
    assert service.calls[2].body["max_tokens"] == 320


@both
def test_a_schema_is_sent_and_checked_again(hosted, service, back_end):
    texts = [
        '{"memo": "Up.", "action": 1}',
        '{"memo": "Up.", "action": 2}',
        '{"memo": "U',
        "ACTION: 1",
        '{"action": 0}',
    ]
    service.behave = lambda call: call.says(texts[call.number - 1])
    records = journal(hosted(back_end, model={"reply": "json"}, settings={"stock_days": 1}))
    assert [(one["action"], one.get("failure")) for one in records] == [(1, None)] + [(None, "not in the schema")] * 4
    sent = service.calls[0].body
    holder = sent["output_config"]["format"] if back_end == "anthropic" else sent["response_format"]["json_schema"]
    assert holder["schema"]["required"] == ["memo", "action"]


@pytest.mark.parametrize(
    ("tokens", "action", "probability"),
    [
        (["ACTION", ":", " ", ("1", {"1": 0.6, "0": 0.2, "L": 0.2})], 1, 0.75),
        (["**", "ACTION", ":", (" 0", {" 0": 0.5, "0": 0.1, " 1": 0.4}), "**"], 0, 0.4),
        ([("1", {"1": 0.9, "0": 0.1})], 1, 0.9),
        (["1", "00", ".", "2", " is", " high"], None, None),
        (["I", " see", " ", "1", " rise"], None, None),
        (["0", "%", " change", " so", " far"], None, None),
        (["1", ".", " **", "Trend"], None, None),
        (["ACTION", ":", " ", "0", " or", " ", "1"], None, None),
        (["ACTION", ":", " LONG"], 1, None),
    ],
)
def test_p_long_is_read_at_the_action_and_nowhere_else(hosted, service, tokens, action, probability):
    text = "".join(token if isinstance(token, str) else token[0] for token in tokens)
    service.behave = lambda call: call.says(text, logprobs=logprobs(*tokens))
    record = journal(hosted("openai", model={"reply": "action"}, settings={"stock_days": 1}))[0]
    assert (record["action"], record.get("probability")) == (action, pytest.approx(probability))
    assert record["calls"][0]["text"] == text


@both
@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("PRICE ACTION is strong.\nACTION: 1", "PRICE ACTION is strong."),
        ("**ACTION: 1**\nUptrend intact.", "Uptrend intact."),
        ("<think>No\nACTION: line yet.</think>Uptrend.", "Uptrend."),
        ("Up \ud83d", "Up \\ud83d"),
    ],
)
def test_a_note_loses_only_thinking_and_action_lines_and_is_archived_as_written(hosted, service, back_end, text, note):
    service.behave = lambda call: call.says(text if "Write your note" in call.prompt else "ACTION: 0")
    record = journal(hosted(back_end, settings={"memory": 1, "stock_days": 1}))[0]
    assert (record["action"], record["memo"], record["calls"][0]["text"]) == (0, note, text)


def test_thinking_that_a_service_reports_is_archived(hosted, service):
    service.behave = lambda call: call.says(None, message={"content": "ACTION: 1", "reasoning_content": "Hmm."})
    assert "Its reasoning:\n  | Hmm." in ra.show(run := hosted("openai"))
    assert "thinking in 30 calls" in ra.score(run).warnings[0]


def test_a_forced_action_is_asked_for_after_the_memo(hosted, service):
    def behave(call):
        if call.body.get("logprobs"):
            return call.says("0", logprobs=logprobs(("0", {"0": 0.7, "1": 0.3})))
        return call.says("Looks weak.\nACTION: 1")

    service.behave = behave
    record = journal(hosted("openai", model={"reply": "forced"}, settings={"stock_days": 1}))[0]
    assert (record["action"], record["memo"]) == (0, "Looks weak.")
    assert service.calls[1].body["messages"][1] == {"role": "assistant", "content": "Looks weak."}


def test_a_server_that_ignores_logprobs_is_noticed_at_once(hosted, service, tmp_path):
    with pytest.raises(ra.InputError, match="ignores logprobs"):
        hosted("openai", model={"reply": "action"})
    assert len(service.calls) == 1
    assert not (tmp_path / "run" / "manifest.json").exists()


def test_a_server_that_cuts_prompts_is_noticed_and_no_cut_reply_is_scored(hosted, service, tmp_path):
    def like_ollama(call):
        tokens = len(call.prompt) // 2
        return call.says("ACTION: 1", tokens=tokens if tokens <= 1024 else 512)

    service.behave = like_ollama
    with pytest.raises(ra.InputError, match=r"cuts long prompts.*OLLAMA_CONTEXT_LENGTH"):
        hosted("openai", data="sim:dates=2,stocks=1", model={"price_list": "minutes"}, backend={"batch_size": 1})
    counted = [record["calls"][0]["input_tokens"] for record in journal(tmp_path / "run")]
    assert counted == sorted(counted) == [len(call.prompt) // 2 for call in service.calls[:-1]]


@pytest.mark.parametrize(
    ("back_end", "reply", "failure"),
    [
        ("openai", lambda call: call.says(None, message={"content": None, "reasoning": "ACTION: 1"}), "empty reply"),
        ("openai", lambda call: call.says(None, "length"), "cut off by the token limit"),
        ("openai", lambda call: call.says(None, message={"content": None, "refusal": "ACTION: 0"}), "refused"),
        ("openai", lambda call: call.says("ACTION: 0", "content_filter"), "refused"),
        ("anthropic", lambda call: call.says(None), "empty reply"),
        ("anthropic", lambda call: call.says("ACTION: 0", "refusal"), "refused"),
        ("anthropic", lambda call: call.says("ACTION: 1\nBut then", "max_tokens"), "cut off by the token limit"),
    ],
)
def test_a_reply_with_no_action_is_a_counted_failure(hosted, service, back_end, reply, failure):
    service.behave = lambda call: reply(call) if call.number == 3 else None
    assert ra.score(hosted(back_end)).failures == {failure: 1}
    assert len(service.calls) == 30


@pytest.mark.parametrize(
    ("back_end", "refusal"),
    [
        ("openai", error(400, code="context_length_exceeded")),
        ("openai", error(400, "exceed_context_size_error")),
        ("anthropic", error(400, message="prompt is too long: 300000 tokens")),
    ],
)
def test_a_prompt_past_the_context_is_a_counted_failure(hosted, service, back_end, refusal):
    service.behave = lambda call: (
        refusal if len(call.prompt) > 2200 else call.says("ACTION: 1", tokens=len(call.prompt))
    )
    run = hosted(back_end, data="sim:dates=1,stocks=2", model={"price_list": "minutes"}, settings={"horizon": 60})
    assert [record.get("failure") for record in by_cell(run)] == ([None] * 3 + ["prompt too long"] * 2) * 2


@pytest.mark.parametrize(
    ("back_end", "field", "complaint", "replacement"),
    [
        ("openai", "reasoning_effort", "Unrecognized request argument: reasoning_effort", None),
        ("openai", "max_tokens", "Use 'max_completion_tokens' instead of 'max_tokens'.", "max_completion_tokens"),
        ("anthropic", "thinking", "thinking.type.disabled is not supported for this model", None),
    ],
)
def test_a_field_that_the_model_refuses_is_given_up_once(hosted, service, back_end, field, complaint, replacement):
    service.behave = lambda call: error(400, message=complaint) if field in call.body else None
    assert ra.score(hosted(back_end)).failed_decisions == 0
    assert len(service.calls) == (32 if back_end == "anthropic" else 31)
    assert replacement is None or service.calls[-1].body[replacement] == 160


@both
def test_calls_overlap_and_a_slow_stock_day_holds_up_no_other(hosted, service, back_end):
    meeting, others_done = threading.Barrier(6, timeout=20), threading.Event()

    def behave(call):
        if 2 <= call.number <= 7:
            meeting.wait()
        if call.number == 26:  # The five other stock-days cannot finish with fewer.
            others_done.set()
        return error(400) if call.number == 2 and not others_done.wait(20) else None

    service.behave = behave
    together = by_cell(hosted(back_end, "together", backend={"retries": 0}))
    service.behave = lambda call: None
    assert together == by_cell(hosted(back_end, "alone", backend={"batch_size": 1}))


def test_replies_that_nearly_all_fail_stop_the_run_with_advice(hosted, service):
    service.behave = lambda call: call.says("Prices may go up, or they", "length")
    with pytest.raises(ra.RunStopped, match=r"20 of the first 20 .* a higher --max-tokens"):
        hosted("openai", backend={"batch_size": 1})
    assert ra.score(hosted("openai", backend={"allow_failures": True})).failed_decisions == len(service.calls) == 30


def test_a_change_of_model_behind_one_name_gets_a_warning(hosted, service):
    service.behave = lambda call: Response(200, {**call.trades().body, "model": f"mock-{call.number // 20}"})
    assert "more than one model: mock-0, mock-1" in ra.score(hosted("openai")).warnings[0]


@both
def test_a_key_reaches_the_service_and_nothing_else(cli, service, monkeypatch, back_end):
    key, password = "sk-test-0123456789abcdef", "hunter2hunter2"
    monkeypatch.setenv(f"{back_end.upper()}_API_KEY", key)
    command = ["generate", "--data", SMALL, "--model", f"{back_end}:mock", "--out", "run", "--base-url"]
    service.behave = lambda call: call.says(f"{key}\nACTION: {call.number % 2}") if call.number < 9 else refusal
    refusal = error(401, message=f"Incorrect API key provided: {key}")
    output = cli(*command, service.url, status=2).output
    assert key in str(service.calls[0].headers)
    service.behave = lambda call: error(500, message=f"{password} {key}")
    output += cli(*command, service.url.replace("//", f"//me:{password}@"), "--retries", 0, status=1).output
    output += cli("score", "run", "--json", "--report", "run/page.html").output + cli("show", "run").output
    stored = b"".join(path.read_bytes() for path in Path("run").iterdir()).decode(errors="replace")
    assert "[key]" in stored
    assert not [secret for secret in (key, password) if secret in output + stored]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--model openai:mock", "Set OPENAI_API_KEY"),
        ("--model anthropic:mock", "Set ANTHROPIC_API_KEY"),
        ("--model anthropic:mock --reply action", "needs token probabilities"),
        ("--model hf:some/model --base-url http://127.0.0.1:1", "no use for --base-url"),
        ("--model openai:mock --base-url 127.0.0.1:1", "not a web address"),
        ("--model openai:mock --max-cost 5", "needs both --input-price and --output-price"),
        ('--model openai:mock --options {"max_completion_tokens":4000}', "may not set max_completion_tokens"),
        ('--model openai:mock --options {"temperature":1}', "may not set temperature"),
        ('--model vllm:some/model --engine-options {"quantization":"fp8"}', "could change answers"),
        ('--model openai:mock --options {"access_token":"x"}', "environment"),
        ('--model openai:mock --options {"api_key":"x"}', "Put keys in the environment"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(cli, flags, phrase):
    assert phrase in cli("generate", "--data", SMALL, "--out", "run", *flags.split(), status=2).stderr
    assert not Path("run").exists()
