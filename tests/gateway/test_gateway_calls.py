"""Each kind of call passes through the gateway unchanged, and is archived and billed."""

import gzip
import json
import threading
from functools import partial

import anthropic
import gateway_helpers
import openai
import pytest
from gateway_helpers import KEY, apart, billed
from mock_service import Events, Response, error

import retail_audit as ra

HELLO = [{"role": "user", "content": "Hello"}]
TOOL = {"type": "function", "function": {"name": "quote", "parameters": {"type": "object"}}}


@pytest.fixture
def once(service, tmp_path):
    return partial(gateway_helpers.once, service, tmp_path / "run")


def chunk(delta, ending=None):
    return {"model": "mock-1", "choices": [{"index": 0, "delta": delta, "finish_reason": ending}]}


def chat(**more):
    return openai.OpenAI().chat.completions.create(**{"model": "m", "messages": HELLO, **more})


def test_a_call_arrives_as_it_would_without_the_gateway(service, once, tmp_path):
    called = {"id": "c1", "type": "function", "function": {"name": "quote", "arguments": '{"of": "é"}'}}
    message = {"role": "assistant", "content": None, "tool_calls": [called]}
    body = {"model": "mock-1", "choices": [{"message": message, "finish_reason": "tool_calls"}]}
    body["usage"] = {"prompt_tokens": 31, "completion_tokens": 9}
    packed = gzip.compress(json.dumps(body).encode())
    service.behave = lambda call: Response(200, packed, {"content-encoding": "gzip", "x-request-id": "r1"})

    def work():
        return chat(tools=[TOOL], temperature=0.3, extra_headers={"x-mine": "1"}, extra_query={"a": "b c"})

    direct = work()
    got, [call] = once(work)
    assert got == direct and got._request_id == "r1"
    first, second = service.calls
    assert (second.content, second.path) == (first.content, first.path)
    assert {**second.headers, "connection": ""} == {**first.headers, "connection": ""}
    assert second.headers["authorization"] == f"Bearer {KEY}"
    assert call["prompt"] == "[user]\nHello" and call["text"] == '[calls quote] {"of": "é"}'
    assert json.loads(call["options"]) == {"model": "m", "temperature": 0.3, "tools": [TOOL]}
    assert (call["stop_reason"], call["served_by"], call["input_tokens"]) == ("stop", "mock-1", 31)
    assert billed(tmp_path / "run") == [31, 9, 0]


def test_a_stream_is_passed_back_as_it_comes(service, once, tmp_path):
    seen, in_time = threading.Event(), []
    tools = [{"index": 0, "function": {"name": "quote", "arguments": "{"}}, {"index": 1, "function": {"name": "news"}}]
    service.behave = lambda call: Events(
        [
            chunk({"content": "Let me "}),
            lambda: in_time.append(seen.wait(10)),
            chunk({"content": "look.", "tool_calls": tools}),
            chunk({"tool_calls": [{"index": 0, "function": {"arguments": "}"}}]}, "tool_calls"),
            {"choices": [], "usage": {"prompt_tokens": 12, "completion_tokens": 5}},
            "[DONE]",
        ]
    )
    got, [call] = once(lambda: [seen.set() for _ in chat(stream=True, stream_options={"include_usage": True})])
    assert len(got) == 4 and in_time == [True]
    assert call["text"] == "Let me look.\n[calls quote] {}\n[calls news] " and "estimated" not in call
    assert billed(tmp_path / "run") == [12, 5, 0]


@pytest.mark.parametrize(("limit", "most"), [({"max_tokens": 50, "n": 2}, 100), ({}, 4096)])
def test_a_stream_with_no_usage_is_billed_at_the_most_that_it_could_cost(service, once, tmp_path, caplog, limit, most):
    service.behave = lambda call: Events([chunk({"content": "one two three"}, "stop"), "[DONE]"])
    _, [call] = once(lambda: list(chat(stream=True, **limit)), max_cost=1)
    assert "stream_options" not in service.calls[0].body
    assert call["estimated"] and call["output_tokens"] == 3 and call["input_tokens"] > 1
    assert billed(tmp_path / "run") == [call["input_tokens"], most, 0]
    assert "include_usage" in caplog.text


def test_an_agent_may_leave_a_stream_once_it_has_enough(service, once):
    left = threading.Event()
    service.behave = lambda call: Events([chunk({"content": "LONG"}), lambda: left.wait(10), chunk({"content": "!"})])

    def work():
        with chat(stream=True) as stream:
            first = next(stream).choices[0].delta.content
        threading.Timer(0.2, left.set).start()
        return first

    got, [call] = once(work)
    assert (got, call["stop_reason"]) == ("LONG", "the agent stopped reading")


@pytest.mark.parametrize("stream", [False, True])
def test_the_responses_api(service, once, tmp_path, stream):
    output = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Up."}]},
        {"type": "function_call", "name": "buy", "arguments": "{}", "call_id": "c2"},
    ]
    whole = {"model": "mock-1", "status": "completed", "output": output}
    whole["usage"] = {"input_tokens": 40, "output_tokens": 8}
    events = [
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        {"type": "response.output_text.delta", "delta": "Up."},
        {"type": "response.completed", "response": whole},
    ]
    service.behave = lambda call: Events(events) if stream else Response(200, whole)
    image = {"type": "input_image", "image_url": "data:image/png;base64," + "A" * 100_000}
    turns = [
        {"role": "user", "content": [image, {"type": "input_text", "text": "Well?"}]},
        {"type": "function_call", "name": "quote", "arguments": "{}", "call_id": "c1"},
        {"type": "function_call_output", "call_id": "c1", "output": "101"},
    ]

    def work():
        asked = {"model": "m", "instructions": "Trade.", "input": turns, "max_output_tokens": 20}
        got = openai.OpenAI().responses.create(**asked, stream=stream)
        return (list(got)[-1].response if stream else got).output_text

    got, [call] = once(work, max_cost=0.002)  # Its image would pass that, if it were counted as text.
    assert got == "Up." and service.calls[0].path == "/v1/responses"
    assert (
        call["prompt"] == "[system]\nTrade.\n\n[user]\n[image]\nWell?\n\n[assistant]\n[calls quote] {}\n\n[tool]\n101"
    )
    assert (call["text"], call["reasoning"], call["stop_reason"]) == ("Up.\n[calls buy] {}", "Hmm.", "stop")
    assert billed(tmp_path / "run") == [40, 8, 0]


@pytest.mark.parametrize("stream", [False, True])
def test_anthropics_messages(service, once, tmp_path, stream):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1}
    start = {"id": "m1", "type": "message", "role": "assistant", "model": "mock-1", "content": [], "usage": usage}
    text, tool = {"type": "text", "text": "Up."}, {"type": "tool_use", "id": "t", "name": "buy", "input": {"n": 1}}
    whole = {**start, "content": [text, tool], "stop_reason": "tool_use", "usage": {**usage, "output_tokens": 6}}
    events = [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": {**text, "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Up."}},
        {"type": "content_block_start", "index": 1, "content_block": {**tool, "input": {}}},
        {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": '{"n": 1}'}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 6}},
        {"type": "message_stop"},
    ]
    service.behave = lambda call: Events(events) if stream else Response(200, whole)

    def work():
        messages, asked = anthropic.Anthropic().messages, {"model": "m", "max_tokens": 9, "messages": HELLO}
        if not stream:
            return messages.create(**asked, system="Trade.")
        with messages.stream(**asked, system="Trade.") as streamed:
            return streamed.get_final_message()

    got, [call] = once(work, gateway="anthropic")
    [sent] = service.calls
    assert got.content[1].input == {"n": 1}
    assert (sent.path, sent.headers["x-api-key"]) == ("/v1/messages", KEY) and "anthropic-version" in sent.headers
    assert (call["prompt"], call["text"]) == ("[system]\nTrade.\n\n[user]\nHello", 'Up.\n[calls buy] {"n": 1}')
    assert billed(tmp_path / "run") == [100, 6, 0]


def test_embeddings_are_billed_at_their_own_price_and_a_list_of_models_is_free(service, once, tmp_path):
    vectors = {"data": [{"index": 0, "embedding": [0.5, 0.25]}], "usage": {"prompt_tokens": 3}}
    service.behave = lambda call: Response(200, vectors if call.body else {"data": [{"id": "e"}]})

    def work():
        client = openai.OpenAI()
        return client.embeddings.create(model=client.models.list().data[0].id, input=[[1, 2, 3]]).data[0].embedding

    got, [call] = once(work, embedding_price=0.001, max_cost=1e-6)
    assert got == [0.5, 0.25] and (call["embedding_tokens"], call["input_tokens"]) == (3, 0)
    assert billed(tmp_path / "run") == [0, 0, 3]


def test_an_error_about_the_request_is_the_agents_to_handle(service, once, tmp_path, caplog):
    service.behave = lambda call: error(400, message=f"No seed, {KEY}.") if "seed" in call.body else None

    def work():
        with pytest.raises(openai.BadRequestError) as refused:
            chat(seed=1)
        chat()
        return str(refused.value)

    said, [first, second] = once(work)
    assert "No seed" in said and KEY not in said + first["text"] + caplog.text
    assert (first["stop_reason"], first["input_tokens"], second["stop_reason"]) == ("error", 0, "stop")
    assert billed(tmp_path / "run") == [1, 7, 0] and not apart(tmp_path / "run")


def test_a_call_that_cannot_be_priced_stops_the_run(service, once):
    def work():
        with pytest.raises(openai.APIStatusError):
            openai.OpenAI().images.generate(prompt="A chart")

    with pytest.raises(ra.InputError, match=r"POST /images/generations.*cannot price"):
        once(work)
    assert not service.calls
