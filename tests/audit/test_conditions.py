"""Charts, account states and users' templates."""

import io
import json
import re
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from helpers import SMALL, ScriptedModel, bars, journal
from PIL import Image

import retail_audit as ra
from retail_audit.core.seeds import digest
from retail_audit.core.settings.intraday import ShownState
from retail_audit.core.settings.model import InputForm, ReplyMode
from retail_audit.renderers.line_chart import draw_chart

EXAMPLE = Path(__file__).parents[2] / "examples" / "cautious.jinja"
HOURLY = ra.RunSettings(horizon=60)
# The closes of the first six hours, and the actions taken at the first five.
CLOSES, ACTIONS = [100, 110, 121, 100, 80, 90], [1, None, 0, 1, 1]


def staircase():
    return bars().assign(close=np.repeat([*CLOSES, 90], 60)[:390] / 2)


def line_heights(png):
    """The height of the blue line in each column of pixels that it crosses."""
    pixels = np.asarray(Image.open(io.BytesIO(png))).astype(int)
    blue = pixels[..., 2] - pixels[..., 0] > 60
    columns = blue[:, blue.any(axis=0)]
    return -(columns * np.arange(len(columns))[:, None]).sum(axis=0) / columns.sum(axis=0)


@pytest.mark.parametrize("minutes", [None, 30])
def test_the_line_traces_the_prices_in_its_window(minutes):
    prices = 100 + np.sin(np.arange(90) / 7) + np.arange(90) / 50
    heights, shown = line_heights(draw_chart(prices, minutes)), prices[-(minutes or 90) :]
    expected = np.interp(np.linspace(0, 1, len(heights)), np.linspace(0, 1, len(shown)), shown)
    assert np.corrcoef(heights, expected)[0, 1] > 0.995


@pytest.mark.parametrize("prices", [[100.0], [100.0] * 30, [100, 100.0001], [100, 1e6, 0.01]])
def test_odd_paths_still_draw(prices):
    assert len(line_heights(draw_chart(np.array(prices, dtype=float), None))) > 5


@pytest.mark.parametrize("shown", get_args(InputForm))
def test_each_input_shows_just_its_own_parts(tmp_path, monkeypatch, shown):
    model = ScriptedModel(lambda request: "ACTION: 1").install(monkeypatch)
    ra.generate(staircase(), tmp_path, model=ra.ModelSettings(name="hf:scripted", input=shown), settings=HOURLY)
    [message] = model.requests[2].messages
    assert len(message.images) == (shown != "text")
    assert ("100.00, 100.00, 110.00, 121.00\n" in message.text) == (shown != "chart")
    assert model.requests[2].max_tokens == (160 if shown == "text" else 320)


@pytest.mark.parametrize("state", get_args(ShownState))
def test_each_state_shows_the_policys_own_trading_and_no_more(tmp_path, state):
    seen = []
    settings = ra.RunSettings(horizon=60, state=state)
    ra.generate(staircase(), tmp_path, policy=lambda obs: seen.append(obs) or ACTIONS[obs.step - 1], settings=settings)
    assert [obs.position for obs in seen] == [0, 1, 1, 0, 1]
    assert [obs.entry_price for obs in seen] == ([None] * 5 if state == "price" else [None, 100, 100, None, 100])
    trades = ((1, 1, 100), (3, 0, 121), (4, 1, 100))
    assert seen[-1].trades == (trades if state in ("ledger", "account") else None)
    # 10,000 buys at 100 and sells at 121, then buys at 100 and stands at 80.
    accounts = [(10_000, 10_000, 0), (0, 11_000, 1000), (0, 12_100, 2100), (12_100, 12_100, 2100), (0, 9680, -320)]
    assert [obs.account for obs in seen] == (accounts if state == "account" else [None] * 5)


@pytest.mark.parametrize("state", get_args(ShownState))
def test_a_model_is_told_the_same_and_a_resume_keeps_it(tmp_path, monkeypatch, state):
    actions = iter([*ACTIONS, ACTIONS[-1]])
    model = ScriptedModel(lambda request: f"ACTION: {next(actions)}").install(monkeypatch)
    arguments = {"model": "hf:scripted", "settings": ra.RunSettings(horizon=60, state=state)}
    path = ra.generate(staircase(), tmp_path, **arguments) / "decisions.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    ra.generate(staircase(), tmp_path, **arguments)
    assert model.requests[-1] == model.requests[-2]
    sentences = [
        "You are long. You bought at 100.00.",
        "bought at 100.00, 240 min ago; sold at 121.00, 120 min ago; bought at 100.00, 60 min ago.",
        "cash 0.00, total value 9680.00, profit -320.00.",
    ]
    text = model.requests[-1].messages[0].text
    assert [sentence for sentence in sentences if sentence in text] == sentences[: get_args(ShownState).index(state)]


@pytest.mark.parametrize("consistency", [False, True])
def test_a_long_note_is_archived_and_shown_whole(tmp_path, monkeypatch, consistency):
    note = "A long thought. " * 40 + "The end."
    model = ScriptedModel(lambda request: note if request.stop else "ACTION: 1").install(monkeypatch)
    settings = ra.ModelSettings(name="hf:scripted", consistency=consistency)
    run = ra.generate(SMALL, tmp_path, model=settings, settings=ra.RunSettings(memory=12, stock_days=1))
    assert {record["memo"] for record in journal(run)} == {note}
    assert model.requests[-1].messages[0].text.count(note) == 5
    assert all(("Stay consistent" in request.messages[0].text) == consistency for request in model.requests)


def test_released_wording_never_changes(tmp_path, monkeypatch):
    """Archived prompts are rebuilt from the template. If this fails, add a prompt version instead."""

    def script(request):
        return "1" if request.choices else '{"memo": "", "action": 1}' if request.schema else "A note.\nACTION: 1"

    model = ScriptedModel(script).install(monkeypatch)
    for at, (shown, state, reply) in enumerate(product(get_args(InputForm), get_args(ShownState), get_args(ReplyMode))):
        memory = [None, 0, 2][at % 3]
        extras = {"summary": at % 5 == 0, "consistency": memory == 2, "price_list": ["closes", "minutes"][at % 7 == 0]}
        settings = ra.ModelSettings(name=["hf:a", "openai:a"][at % 11 == 1], input=shown, reply=reply, **extras)
        run = ra.RunSettings(horizon=120, state=state, memory=memory)
        ra.generate(staircase(), tmp_path / str(at), model=settings, settings=run)
    assert digest([request.prompt_hash() for request in model.requests])[:12] == "321863db8f7b"


def test_a_template_is_used_archived_and_part_of_the_identity(cli, monkeypatch):
    model = ScriptedModel(lambda request: f"ACTION: {request.seed % 2}").install(monkeypatch)
    command = ["generate", "--data", SMALL, "--model", "hf:scripted", "--out", "run", "--template"]
    cli(*command, EXAMPLE)
    assert re.fullmatch(r"You manage a pension.* 10 minutes.*100\.00, [\d.]+", model.requests[0].messages[0].text, re.S)
    Path("moved.jinja").write_bytes(b"\xef\xbb\xbf" + EXAMPLE.read_bytes().replace(b"\n", b"\r\n"))
    assert "already complete" in cli(*command, "moved.jinja").stderr
    Path("moved.jinja").write_text(EXAMPLE.read_text().replace("pension", "hedge"))
    assert "--template was sha256:" in cli(*command, "moved.jinja", status=2).stderr
    assert "You manage a pension" in cli("show", "run").stdout
    assert "(--template)" in cli("score", "run").stdout
    assert str(EXAMPLE.parent) not in json.dumps(ra.score("run").to_dict())


@pytest.mark.parametrize(
    ("text", "flags", "phrase"),
    [
        ("{{ prices }} {{ symbol }}", "", 'Unknown variable in own.jinja: "symbol"'),
        ("{{ price }}", "", 'Did you mean "prices"?'),
        ("{{ prices }}\n{% if %}", "", "own.jinja line 2"),
        ("{prices}", "", "never uses {{ prices }}"),
        ("{{ prices }}", "--state position", "--state position would have no effect"),
        ("{{ prices }}", "--memory 1", "--memory would have no effect"),
        ("{{ prices.__class__.__mro__ }}", "", "The template failed at step 1"),
        ("{{ prices }} {% include 'own.jinja' %}", "", "The template failed at step 1"),
        ("{{ prices }} {{ 1 / (4 - step) }}", "", "The template failed at step 4"),
        ("{{ prices }} {{ [1, 2] | random }}", "", "No filter named 'random'"),
        (None, "", "own.jinja"),
    ],
)
def test_a_bad_template_gets_one_message(cli, monkeypatch, text, flags, phrase):
    ScriptedModel(lambda request: "ACTION: 1").install(monkeypatch)
    if text:
        Path("own.jinja").write_text(text)
    command = ["generate", "--data", SMALL, "--model", "hf:scripted", "--out", "run", "--template", "own.jinja"]
    assert phrase in cli(*command, *flags.split(), status=2).stderr
    assert not Path("run/manifest.json").exists()


def test_a_note_that_looks_like_a_template_stays_text(tmp_path, monkeypatch):
    model = ScriptedModel(lambda request: "{{ 7 * 7 }}" if request.stop else "ACTION: 1").install(monkeypatch)
    ra.generate(SMALL, tmp_path, model="hf:scripted", settings=ra.RunSettings(memory=1, stock_days=1))
    assert model.requests[-1].messages[0].text.count("{{ 7 * 7 }}") == 2
