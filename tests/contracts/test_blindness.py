"""A policy sees only the past, and cannot tell which stock, day or price level it is looking at."""

import io
import json
import re
import tempfile
from dataclasses import fields, replace
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, ScriptedModel, bars
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

import retail_audit as ra
from retail_audit.core.seeds import digest
from retail_audit.core.settings.intraday import ShownState
from retail_audit.core.settings.model import InputForm, ReplyMode
from retail_audit.renderers.intraday_prompt import Prompt

conditions = st.fixed_dictionaries(
    {
        "horizon": st.sampled_from([20, 30, 45]),
        "memory": st.sampled_from([None, 0, 2]),
        "state": st.sampled_from(get_args(ShownState)),
        "input": st.sampled_from(get_args(InputForm)),
        "chart_minutes": st.sampled_from([None, 40]),
        "consistency": st.booleans(),
        "own_template": st.booleans(),
        "name": st.sampled_from(["hf:echo", "openai:echo"]),
        "reply": st.sampled_from(get_args(ReplyMode)),
        "price_list": st.sampled_from(["closes", "minutes"]),
        "summary": st.booleans(),
    }
)


def echo(request):
    """Replies that depend on every character of the prompt, so that a leak would spread."""
    mark = digest([request.prompt_hash(), request.image_hash(), request.seed])
    action = str(int(mark, 16) % 2)
    if request.schema:
        return json.dumps({"memo": mark[:6], "action": int(action)})
    return action if request.choices else f"thought {mark[:6]}" + ("" if request.stop else f"\nACTION: {action}")


def template_variables():
    """All that a user's template can reach."""
    obs = ra.Observation(prices=np.full(10, 100.0), step=1, steps=2, horizon=10)
    return list(Prompt(ra.ModelSettings(name="hf:echo"), ra.RunSettings(), 1)._variables(obs, "note", None))


def in_every_input_and_state(*arguments):
    """So that no pair is left to chance."""

    def decorate(test):
        for at, (shown, state) in enumerate(product(get_args(InputForm), get_args(ShownState))):
            rest = {"horizon": 45, "memory": [None, 2][at % 2], "chart_minutes": [40, None, None][at % 3]}
            switches = dict.fromkeys(("summary", "consistency", "own_template"), False)
            plain = {"name": "hf:echo", "reply": "free", "price_list": "closes"}
            test = example({"input": shown, "state": state, **rest, **switches, **plain}, *arguments)(test)
        return test

    return decorate


def seen(frame, condition):
    """All that a policy and a model are shown on one stock-day, chart files included, as lists by step."""
    run = ra.RunSettings(**{name: condition[name] for name in ("horizon", "memory", "state")})
    model = ra.ModelSettings(
        **{name: condition[name] for name in ("name", "input", "reply", "price_list", "summary")},
        chart_minutes=None if condition["input"] == "text" else condition["chart_minutes"],
        consistency=condition["consistency"] and run.memory is not None,
    )
    panel, observations = ra.build_panel(frame), []

    def spy(obs):
        observations.append({field.name: getattr(obs, field.name) for field in fields(obs)} | {"prices": [*obs.prices]})
        return ra.Decision(int(obs.prices[-1] > 100), memo=f"at {obs.prices[-1]}")

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        if condition["own_template"]:
            model = replace(model, template=Path(folder, "all.jinja"))
            model.template.write_text(" ".join("{{ " + name + " }}" for name in template_variables()))
        requests = ScriptedModel(echo).install(patch).requests
        ra.generate(panel, f"{folder}/spy", policy=spy, settings=run)
        ra.generate(panel, f"{folder}/model", model=model, settings=run)
    each = len(requests) // len(observations)
    return observations, [requests[at : at + each] for at in range(0, len(requests), each)]


@settings(max_examples=25)
@in_every_input_and_state(4, 1, set())
@given(conditions, st.integers(1, 6), st.integers(0, 999), st.sets(st.integers(1, 389), max_size=20))
def test_prices_after_a_decision_change_nothing_up_to_it(condition, step, seed, gaps):
    now = step * condition["horizon"]
    gaps = [*gaps, *([now - 1] if seed % 2 else [])]  # A gap at the decision must not be filled from after it.
    frame = bars(seed=seed)
    changed = frame.copy()
    changed.loc[now:, "close"] = np.random.default_rng(seed).uniform(1, 500, 390 - now)
    for before, after in zip(seen(frame.drop(gaps), condition), seen(changed.drop(gaps), condition), strict=True):
        assert before[:step] == after[:step]
        assert before[step] != after[step]


@settings(max_examples=25)
@in_every_input_and_state(7, 14, 1)
@given(conditions, st.sampled_from([0.001, 0.3, 7, 1234.567]), st.sampled_from([1, 14, 140]), st.integers(0, 999))
def test_symbol_date_and_price_level_change_no_prompt(condition, scale, days, seed):
    frame = bars(seed=seed)
    frame["close"] = (frame.close / frame.close[0] * 40).round(2)  # Many of these fall on a rounding tie.
    other = frame.assign(symbol="ZZZ", timestamp=frame.timestamp + pd.Timedelta(days=days), close=frame.close * scale)
    original = seen(frame, condition)
    assert seen(other, condition) == original
    text = " ".join(message.text for step in original[1] for request in step for message in request.messages)
    assert not re.search(r"AAA|2024-|\d\d:\d\d|\b40\.\d\d", text)
    for png in (png for step in original[1] for request in step for png in request.images):
        assert Image.open(io.BytesIO(png)).info == {}
        assert not re.search(rb"(tEXt|zTXt|iTXt|tIME|eXIf)", png[:100] + png[-100:])


def test_an_observation_is_a_read_only_copy_of_the_past(tmp_path):
    observations = []
    ra.generate(SMALL, tmp_path, policy=lambda obs: observations.append(obs) or 1)
    assert len(observations) == 30
    for obs in observations:
        assert (len(obs.prices), obs.prices[0], obs.steps, obs.horizon) == (10 * obs.step, 100, 5, 10)
        assert len(obs.prices.base) == obs.prices.nbytes
        with pytest.raises(ValueError, match="WRITEABLE"):
            obs.prices.flags.writeable = True
    assert len({obs.seed for obs in observations}) == 30
