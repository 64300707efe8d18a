"""What keeps many calls at a time cheap must change nothing that a service or a user sees."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mock_service import error

import retail_audit as ra
from retail_audit.core.model import Message, Request
from retail_audit.models.loading import load_model
from retail_audit.models.tokens import most_tokens

both = pytest.mark.parametrize("back_end", ["openai", "anthropic"])
AT_ONCE = 6
PATHS = {"openai": "/chat/completions", "anthropic": "/v1/messages"}


def ask_together(service, back_end, base_url):
    """Calls that are all under way at once, and so cannot share a client."""
    meeting = threading.Barrier(AT_ONCE, timeout=20)
    service.behave = lambda call: (meeting.wait(), call.says(call.prompt))[1]
    model = load_model(ra.ModelSettings(name=f"{back_end}:mock"), ra.BackendSettings(base_url=base_url, timeout=37))
    texts = [f"Call {number}" for number in range(AT_ONCE)]
    with ThreadPoolExecutor(AT_ONCE) as threads:
        replies = threads.map(lambda text: model.complete([Request((Message("user", text),), temperature=None)]), texts)
        assert [reply.text for [reply] in replies] == texts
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
    assert [(call.path, call.headers) for call in service.calls] == [(first.path, first.headers)] * AT_ONCE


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
    assert [call.path.startswith(service.url) for call in service.calls] == [True] * AT_ONCE


@settings(max_examples=300)
@given(
    st.text(st.one_of(st.sampled_from("abcXYZ 019.,\n\t\x1c\xa0٣é"), st.characters()), max_size=60) | st.text("ab 1")
)
def test_the_high_estimate_counts_each_short_word_digit_sign_and_line(text):
    def estimate(text):
        return most_tokens(Request((Message("user", text),)))

    assert estimate(text) - estimate("") == len(re.findall(r" (?=\d)|[A-Za-z]{1,6}|\S|\n", text))
