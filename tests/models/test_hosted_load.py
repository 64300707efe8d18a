"""A service and a user see the same, however many calls are under way."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mock_service import DROP, HANG, Response, error

import retail_audit as ra
from retail_audit.core.model import Message, Request
from retail_audit.models.budget import most_tokens
from retail_audit.models.registry import load_model
from retail_audit.models.retry import Transient

both = pytest.mark.parametrize("back_end", ["openai", "anthropic"])
AT_ONCE, CALLS = 6, 12
PATHS = {"openai": "/chat/completions", "anthropic": "/v1/messages"}


def loaded(back_end, base_url, timeout=37):
    return load_model(ra.ModelSettings(name=f"{back_end}:mock"), ra.BackendSettings(base_url=base_url, timeout=timeout))


def ask(model, text="Long or flat?"):
    return model.complete([Request((Message("user", text),), temperature=None)])[0].text


def ask_together(service, back_end, base_url):
    """Calls that are all under way at once, and so cannot share a client. Then as many again."""
    meeting = threading.Barrier(AT_ONCE, timeout=20)
    service.behave = lambda call: (meeting.wait(), call.says(call.prompt))[1]
    model = loaded(back_end, base_url)
    texts = [f"Call {number}" for number in range(10, 10 + CALLS)]
    with ThreadPoolExecutor(AT_ONCE) as threads:
        assert list(threads.map(partial(ask, model), texts)) == texts
    model.close()


@both
def test_every_call_has_the_key_the_headers_and_the_address(service, monkeypatch, back_end):
    monkeypatch.setenv(f"{back_end.upper()}_API_KEY", "a-key-for-the-mock")
    monkeypatch.setenv(f"{back_end.upper()}_CUSTOM_HEADERS", "x-team: audit")
    ask_together(service, back_end, f"{service.url}/gateway")
    first = service.calls[0]
    assert first.path == f"/gateway{PATHS[back_end]}"
    assert "a-key-for-the-mock" in str(first.headers)
    assert (first.headers["x-team"], float(first.headers["x-stainless-read-timeout"])) == ("audit", 37)
    assert [(call.path, call.headers) for call in service.calls] == [(first.path, first.headers)] * CALLS


@both
def test_a_base_urls_query_follows_the_whole_path_and_is_kept_out_of_errors(hosted, service, back_end):
    query = "?api-version=7&code=hunter2hunter2"
    ask_together(service, back_end, f"{service.url}/gateway{query}")
    assert {call.path for call in service.calls} == {f"/gateway{PATHS[back_end]}{query}"}
    service.behave = lambda call: error(404, message=f"Nothing at {call.path}")
    service.url += query
    with pytest.raises(ra.InputError, match=r"api-version=7&code=\[key\]"):
        hosted(back_end)


@both
def test_every_call_goes_through_the_proxy(service, monkeypatch, back_end):
    """The mock is its own proxy. A request to a proxy has the whole URL in place of a path."""
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", service.url)
    ask_together(service, back_end, service.url)
    assert [call.path.startswith(service.url) for call in service.calls] == [True] * CALLS


@both
def test_text_reaches_the_service_as_it_was_written(service, back_end):
    with closing(loaded(back_end, service.url)) as model:
        ask(model, 'Größe "5"\n😀')
    assert service.calls[0].prompt == 'Größe "5"\n😀'


@both
def test_the_latest_cookie_is_sent_back(service, back_end):
    cookies = "-aabb"

    def behave(call):
        cookie = cookies[call.number - 1]
        return Response(200, call.trades().body, {} if cookie == "-" else {"set-cookie": f"seat={cookie}"})

    service.behave = behave
    with closing(loaded(back_end, service.url)) as model:
        for _ in cookies:
            ask(model)
    assert "".join(call.headers.get("cookie", "-")[-1] for call in service.calls) == "-" + cookies[:-1]


@both
@pytest.mark.parametrize(
    ("trouble", "kind", "phrase"),
    [
        (DROP, Transient, "connection to .* failed"),
        (HANG, Transient, "timed out"),
        (Response(502, b"<html>Bad gateway</html>"), Transient, "502 .<html>Bad gateway"),
        (error(429, code="insufficient_quota"), ra.RunStopped, "out of credit"),
        (error(401, message="Expired."), ra.InputError, "401 .Expired.. Check the key"),
    ],
)
def test_trouble_reads_the_same_on_the_first_call_and_on_a_later_one(service, back_end, trouble, kind, phrase):
    service.behave = lambda call: trouble if call.number in (1, 4) else None
    with closing(loaded(back_end, service.url, timeout=1 if trouble is HANG else 37)) as model:
        for _ in range(2):
            with pytest.raises(kind, match=phrase):
                ask(model)
            assert ask(model) == ask(model)


@settings(max_examples=300)
@given(
    st.text(st.one_of(st.sampled_from("abcXYZ 019.,\n\t\x1c\xa0٣é"), st.characters()), max_size=60) | st.text("ab 1")
)
def test_the_high_estimate_counts_each_short_word_digit_sign_and_line(text):
    def estimate(text):
        return most_tokens(Request((Message("user", text),)))

    assert estimate(text) - estimate("") == len(re.findall(r" (?=\d)|[A-Za-z]{1,6}|\S|\n", text))
