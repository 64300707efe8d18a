"""A function from prompt to text, plugged in as a model."""

import json
from pathlib import Path

import pytest
from agent_helpers import actions
from helpers import SMALL, ScriptedModel, by_cell, journal

import retail_audit as ra
from retail_audit.core.policy import MOST_REPLY_BYTES

ASKED = []


def scripted(prompt):
    return f"Length {len(prompt)}.\nACTION: {sum(map(ord, prompt)) % 2}"


async def scripted_async(prompt):
    return scripted(prompt)


@pytest.mark.parametrize("function", [scripted, scripted_async])
def test_a_function_is_asked_and_read_as_a_hosted_model_is(cli, monkeypatch, function):
    settings = ra.RunSettings(memory=2)
    ra.generate(SMALL, "mine", model=function, settings=settings)
    hosted = ScriptedModel(lambda request: scripted(request.messages[0].text).split(*request.stop or "#")[0])
    hosted.install(monkeypatch)
    ra.generate(SMALL, "hosted", model="openai:x", settings=settings)
    assert by_cell("mine") == by_cell("hosted")
    assert len(set(actions("mine"))) == 2
    shown = ra.show("mine")
    assert f"decided by py:{function.__name__}" in shown
    assert shown.count("Prices so far") == 10


def test_a_function_gets_what_it_has_parameters_for(cli):
    Path("m.py").write_text(
        "def f(prompt, images, seed, temperature, max_tokens, schema, tag):\n"
        "    import json\n"
        "    memo = [tag, images[0][1:4].decode(), temperature, max_tokens, schema['required'], seed]\n"
        "    return json.dumps({'memo': json.dumps(memo), 'action': 1})\n"
    )
    words = ["generate", "--data", SMALL, "--stock-days", 1, "--out", "run", "--input", "joint", "--reply", "json"]
    words += ["--temperature", 0.5, "--arg", "tag=a", "--model"]
    cli(*words, "m.py:f")
    memos = [json.loads(record["memo"]) for record in journal("run")]
    assert memos[0][:5] == ["a", "PNG", 0.5, 320, ["memo", "action"]]
    assert len({memo[5] for memo in memos}) == 5
    assert "already complete" in cli(*words, f"py:{Path('m.py').absolute()}:f").stderr
    Path("m.py").write_text(Path("m.py").read_text() + "# edited")
    assert "code has changed" in cli(*words, "m.py:f", status=2).stderr


@pytest.mark.parametrize(
    ("third", "error", "phrase"),
    [
        (lambda: 1 / 0, ra.RunStopped, "ZeroDivisionError"),
        (lambda: {"text": "ACTION: 1"}, ra.InputError, "type dict"),
        (lambda: "é" * (MOST_REPLY_BYTES // 2 + 1), ra.InputError, "over the limit of 4 MiB"),
    ],
)
def test_a_function_in_trouble_stops_the_run_and_an_unreadable_reply_is_counted(tmp_path, third, error, phrase):
    def model(prompt):
        ASKED.append(prompt)
        return third() if len(ASKED) == 3 else {5: None, 6: "Perhaps."}.get(len(ASKED), "ACTION: 1")

    ASKED.clear()
    with pytest.raises(error, match=phrase):
        ra.generate(SMALL, tmp_path, model=model)
    assert len(journal(tmp_path)) == 2
    assert ra.score(ra.generate(SMALL, tmp_path, model=model)).failures == {"empty reply": 1, "no ACTION line": 1}
    assert len(ASKED) == 31
