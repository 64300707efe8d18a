"""What is peculiar to each service, replayed on the mock in the words that third parties recorded."""

import json
import math
from pathlib import Path

import pytest
from helpers import SMALL, by_cell, journal, manifest
from mock_service import Response, error

import retail_audit as ra

ONE_DAY = {"stock_days": 1}
SWITCHES = {"reasoning_effort", "chat_template_kwargs", "thinking", "enable_thinking"}
NO_TEMPERATURE = "Unsupported value: 'temperature' does not support 0.0 with this model."


def gemini(call):
    unknown = sorted(call.body.keys() & {"seed", *SWITCHES} - {"reasoning_effort"})
    said = "\n".join(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.' for name in unknown)
    return Response(400, [{"error": {"code": 400, "message": said, "status": "INVALID_ARGUMENT"}}]) if said else None


def openrouter(call):
    said = "Reasoning is mandatory for this endpoint and cannot be disabled."
    return error(400, message=said) if "reasoning_effort" in call.body else None


def always_reasons(call):
    if unknown := call.body.keys() & SWITCHES - {"reasoning_effort"}:
        return error(400, message=f"Unknown parameter: '{min(unknown)}'.")
    if "max_tokens" in call.body:
        return error(400, message="'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
    if "reasoning_effort" in call.body:
        return error(400, message="Unsupported value: 'reasoning_effort' does not support 'none' with this model.")
    return error(400, message=NO_TEMPERATURE) if "temperature" in call.body else None


def strict_and_silent(call):
    return error(400, message="Bad request.") if call.body.keys() & SWITCHES - {"reasoning_effort"} else None


@pytest.mark.parametrize(
    ("behave", "dropped", "warning"),
    [
        (gemini, ["chat_template_kwargs", "enable_thinking", "seed", "thinking"], "mock-1 refused our seed"),
        (openrouter, ["reasoning_effort"], None),
        (always_reasons, sorted({*SWITCHES, "temperature"}), "mock-1 refused our default temperature"),
        (strict_and_silent, ["chat_template_kwargs", "enable_thinking", "thinking"], None),
    ],
)
def test_a_refused_default_is_dropped_and_recorded_and_a_resume_is_the_same(hosted, service, behave, dropped, warning):
    service.behave = behave
    whole = hosted("openai", "whole", settings={"stock_days": 2})
    assert len(service.calls) <= 10 + len(dropped) + 1
    assert [record["calls"][0]["dropped"] for record in journal(whole)] == [dropped] * 10
    assert not service.calls[-1].body.keys() & set(dropped)
    assert [one for one in ra.score(whole).warnings if "refused" in one and not one.startswith(warning)] == []
    assert any("refused" in one for one in ra.score(whole).warnings) == bool(warning)
    service.behave = lambda call: error(402) if len(service.answered) >= 13 else behave(call)
    with pytest.raises(ra.RunStopped):
        hosted("openai", settings={"stock_days": 2})
    service.behave = behave
    assert by_cell(resumed := hosted("openai", settings={"stock_days": 2})) == by_cell(whole)
    assert manifest(resumed)["dropped_defaults"] == manifest(whole)["dropped_defaults"] == {"mock-1": dropped}


@pytest.mark.parametrize(
    ("back_end", "model", "field"),
    [
        ("openai", {"temperature": 0}, "temperature"),
        ("openai", {"options": {"seed": 7}}, "seed"),
        ("openai", {"options": {"reasoning_effort": "none"}}, "reasoning_effort"),
        ("anthropic", {"temperature": 0}, "temperature"),
        ("anthropic", {"options": {"thinking": {"type": "disabled"}}}, "thinking"),
    ],
)
def test_a_users_setting_is_never_dropped(hosted, service, back_end, model, field):
    service.behave = lambda call: error(400, message=f"`{field}` is not supported.") if field in call.body else None
    with pytest.raises(ra.InputError, match=f"`{field}` is not supported"):
        hosted(back_end, model=model)
    assert len(service.calls) == 1


def test_what_one_condition_had_to_drop_does_not_carry_over_to_the_next(cli, service, no_figure_files):
    service.behave = lambda call: (
        error(400, message=NO_TEMPERATURE) if {"top_p", "temperature"} <= {*call.body} else None
    )
    grid = f'data = "{SMALL}"\nmodel = "openai:m"\nbase_url = "{service.url}"\noptions = [{{top_p = 0.5}}, "off"]'
    Path("grid.toml").write_text(grid)
    cli("study", "grid.toml")
    assert {call.body.get("temperature") for call in service.answered if "top_p" not in call.body} == {0}


def test_an_unexplained_error_in_the_middle_of_a_run_does_not_turn_thinking_on(hosted, service):
    service.behave = lambda call: error(400) if call.number == 3 else None
    with pytest.raises(ra.InputError, match="400"):
        hosted("openai", settings=ONE_DAY)
    assert all(call.body.keys() >= SWITCHES for call in service.calls)


def test_five_candidates_are_asked_for_and_one_is_enough(hosted, service):
    def behave(call):
        if call.body["top_logprobs"] > 5:
            return error(400, message="Invalid value for 'top_logprobs': must be less than or equal to 5.")
        token = {"token": "1", "logprob": math.log(0.9999)}
        return call.says("1", logprobs={"content": [{**token, "top_logprobs": [token]}]})

    service.behave = behave
    records = journal(hosted("openai", model={"reply": "action"}, settings=ONE_DAY))
    assert [(record["action"], record["probability"]) for record in records] == [(1, 1.0)] * 5


def test_a_model_that_refuses_logprobs_is_told_of_the_other_replies(hosted, service):
    service.behave = lambda call: error(400, message="logprobs are not supported with reasoning models.")
    with pytest.raises(ra.InputError, match="Use --reply free or json"):
        hosted("openai", model={"reply": "action"})
    assert len(service.calls) == 1


@pytest.mark.parametrize("model", [{"temperature": 0.7}, {"options": {"top_k": 20}}, {}])
def test_anthropic_is_sent_the_users_sampling_under_the_version_that_takes_it(hosted, service, model):
    run = hosted("anthropic", model=model, settings=ONE_DAY)
    sent = service.calls[0]
    assert sent.body.get("temperature") == manifest(run)["model"]["temperature"] == model.get("temperature")
    assert (sent.headers["anthropic-version"] == "2023-06-01") == bool(model)


@pytest.mark.parametrize(
    ("back_end", "refusal"),
    [
        ("openai", error(400, message="The response was filtered due to the prompt.", code="content_filter")),
        ("openai", error(403, message='This model requires moderation. Your input was flagged for "x".')),
        ("openai", Response(200, {"choices": [{"index": 0, "finish_reason": "content_filter"}]})),
        ("anthropic", error(400, message="Output blocked by content filtering policy")),
    ],
)
def test_a_filtered_prompt_is_a_failed_decision(hosted, service, back_end, refusal):
    service.behave = lambda call: refusal if call.number == 3 else None
    records = journal(hosted(back_end, settings=ONE_DAY))
    assert [record.get("failure") for record in records] == [None, None, "refused", None, None]


@pytest.mark.parametrize(
    ("back_end", "field", "off"),
    [
        ("openai", "chat_template_kwargs", {"enable_thinking": False}),
        ("openai", "thinking", {"type": "disabled"}),
        ("openai", "enable_thinking", False),
        ("anthropic", "thinking", {"type": "between_tools"}),
    ],
    ids=["llama.cpp", "DeepSeek", "Alibaba", "Sonnet 5.5"],
)
def test_thinking_is_turned_off_each_services_way(hosted, service, back_end, field, off):
    def behave(call):
        if call.anthropic and call.body.get("thinking") == {"type": "disabled"}:
            return error(400, message='"thinking.type.disabled" is not supported for this model.')
        return None if call.body.get(field) == off else call.says(None, "max_tokens")

    service.behave = behave
    assert [record.get("failure") for record in journal(hosted(back_end, settings=ONE_DAY))] == [None] * 5


@pytest.mark.parametrize("options", [{"reasoning_effort": "high"}, {"chat_template_kwargs": {"enable_thinking": True}}])
def test_a_user_who_sets_thinking_is_not_contradicted(hosted, service, options):
    hosted("openai", model={"options": options}, settings=ONE_DAY)
    assert {name: value for name, value in service.calls[0].body.items() if name in SWITCHES} == options


def test_a_refused_schema_falls_back_to_a_json_object_that_is_still_checked(hosted, service):
    def behave(call):
        if call.body["response_format"] != {"type": "json_object"}:
            return error(400, message="This response_format type is unavailable now")
        return call.says(json.dumps({"memo": "Up.", "action": 2 if call.number == 3 else 1}))

    service.behave = behave
    run = hosted("openai", model={"reply": "json"}, settings={"stock_days": 2})
    assert ra.score(run).failures == {"not in the schema": 1}
    assert any("refused our JSON schema" in warning for warning in ra.score(run).warnings)


def test_the_users_output_config_joins_our_schema(hosted, service):
    service.behave = lambda call: call.says('{"memo": "Up.", "action": 1}')
    hosted("anthropic", model={"reply": "json", "options": {"output_config": {"effort": "low"}}}, settings=ONE_DAY)
    sent = service.calls[0].body["output_config"]
    assert (sent["effort"], sent["format"]["type"]) == ("low", "json_schema")


def test_a_studys_default_temperature_passes_over_anthropic_and_moves_no_folder(cli, service, no_figure_files):
    def run(text):
        service.calls.clear()
        Path("grid.toml").write_text(f'data = "{SMALL}"\nstock_days = 2\nbase_url = "{service.url}"\n{text}')
        said = cli("study", "grid.toml").stderr
        return said, {(call.body["model"], call.body.get("temperature")) for call in service.calls}

    assert run('model = "anthropic:a"')[1] == {("a", None)}
    said, sent = run('temperature = 0.7\nmodel = ["anthropic:a", "openai:o"]')
    assert sent == {("o", 0.7)} and "does not apply to anthropic:a" in said
    assert run('[[grid]]\nmodel = "anthropic:a"\ntemperature = 0.5')[1] == {("a", 0.5)}
