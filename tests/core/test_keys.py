"""Arguments, options and engine options agree on what a key is, and no refusal quotes one."""

import json
from dataclasses import replace

import pytest

import retail_audit as ra
from retail_audit.core.arguments import archivable_arguments
from retail_audit.core.redaction import Secrets
from retail_audit.core.settings.fields import archived_fields, from_archive

KEY = "sk-" + "QwErTyUiOpAsDfGhJkLzXcVbNm"
NESTED = "limit_mm_per_prompt"
TAKERS = {
    "args": archivable_arguments,
    "options": lambda given: ra.ModelSettings(name="openai:any", options=given).options,
    "market options": lambda given: ra.MarketSettings(options=given).options,
    "engine options": lambda given: ra.BackendSettings(engine_options={NESTED: given}).engine_options[NESTED],
}


@pytest.mark.parametrize("taker", TAKERS)
@pytest.mark.parametrize(
    ("given", "secret"),
    [
        ({"api_key": "hunter2"}, "hunter2"),
        ({"access_token": "plain"}, "plain"),
        ({"user": KEY}, KEY),
        ({"": KEY}, KEY),
        ({"eos_token": KEY}, KEY),
        ({"metadata": {"tags": [["a", f"see {KEY}"]]}}, KEY),
        ({KEY: 1}, KEY),
        ({"quotas": {KEY: {"password": "hunter2"}}}, KEY),
        ({"credentials": {"first": "hunter2"}}, "hunter2"),
        ({"extra_headers": {"X-Auth-Token": "abcd1234efgh"}}, "abcd1234efgh"),
        ({"proxy": "http://me:hunter2@127.0.0.1/"}, "hunter2"),
    ],
)
def test_a_key_is_refused_and_not_quoted(taker, given, secret):
    with pytest.raises(ra.InputError, match="seems to hold a key") as refusal:
        TAKERS[taker](given)
    assert secret not in str(refusal.value)


@pytest.mark.parametrize("taker", TAKERS)
@pytest.mark.parametrize(
    "given",
    [
        {"eos_token": "<|endoftext|>"},
        {"eos_token": "END_OF_TURN_1", "pad_token": "PAD"},
        {"api_token": "EMPTY", "use_auth_token": "auto", "access_token": "/run/secrets/token"},
        {"idempotency_key": "3f2b8c1e-9d4a-4b7e-8a55-0c1d2e3f4a5b", "thinkToken": "reasoning_v2"},
        {"max_tokens": 100, "stop_token_ids": [1, 2]},
        {"sort_key": "return_20d", "prompt_cache_key": "0a1b2c3d4e5f6a7b8c9d"},
    ],
)
def test_a_harmless_name_passes(taker, given):
    assert TAKERS[taker](given) == given


def test_only_an_argument_may_name_a_variable_since_no_option_is_filled_in():
    given = {"api_key": "env:MINE"}
    assert archivable_arguments(given) == given
    with pytest.raises(ra.InputError, match="api_key"):
        TAKERS["options"](given)


@pytest.mark.parametrize(("record", "more"), [(ra.ModelSettings, {"name": "openai:any"}), (ra.MarketSettings, {})])
def test_stored_options_are_read_whole_and_shown_without_their_key(record, more):
    stored = from_archive(record, {**more, "options": {"user": KEY}})
    assert json.loads(json.dumps(archived_fields(replace(stored, max_tokens=5))))["options"] == {"user": KEY}
    assert KEY not in f"{stored} {stored.options}"


def test_a_key_that_a_service_has_masked_is_hidden_too():
    assert Secrets().hide("Bad key sk-ab***yz or sk-ab...yz for sk-learn") == "Bad key [key] or [key] for sk-learn"
