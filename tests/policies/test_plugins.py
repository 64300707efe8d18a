"""Python policies: finding them, their arguments, async code and the batch form."""

import asyncio
import json
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from agent_helpers import actions, command, expected_actions, generate, holds, serving
from helpers import FIXTURES, SMALL, journal
from hypothesis import given
from hypothesis import strategies as st

import retail_audit as ra
from retail_audit.audit.run.identity import Identity
from retail_audit.core.arguments import parse_arguments

MINE = """
import asyncio
from retail_audit import Decision

def above(obs, level=100):
    return obs.prices[-1] > level

async def above_async(obs, level):
    await asyncio.sleep(0)
    return above(obs, level)

class Above:
    def __init__(self, level):
        self.level = level

    def decide(self, obs):
        return above(obs, self.level)

class AboveAsync(Above):
    async def decide(self, obs):
        return await above_async(obs, self.level)

class AboveBatch(Above):
    def decide_batch(self, observations):
        return [above(obs, self.level) for obs in observations]

def echo(obs, **given):
    return Decision(1, memo=repr(given)) if obs.step < 5 else int(given["api_key"])

def model(prompt, word="FLAT"):
    return f"ACTION: {word}"
"""


def above(level):
    return (ra.build_panel(SMALL).prices[:, 9:50:10] > level).astype(int).ravel().tolist()


@pytest.fixture
def mine(cli, monkeypatch, tmp_path):
    """mine.py, which is also an installed package with an entry point."""
    Path("mine.py").write_text(MINE)
    Path("mine-1.dist-info").mkdir()
    Path("mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("mine-1.dist-info/entry_points.txt").write_text("[retail_audit.policies]\nmy-agent = mine:Above\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    "policy",
    ["mine.py:above", "mine:above_async", "mine.py:AboveAsync", "mine:AboveBatch", "my-agent", "mine.py:Above"],
)
def test_every_form_takes_arguments(cli, mine, policy):
    generate(cli, policy, "--arg", "level=100.2")
    assert actions("run") == above(100.2) != above(100)
    assert ra.score("run").name == f"{policy} (level=100.2)"
    assert "--arg level was 100.2, not 100" in generate(cli, policy, "--arg", "level=100", status=2)


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--policy my-agnet", 'Did you mean "my-agent"?'),
        ("--policy mine.py:above --arg levle=1", 'Did you mean "level"?'),
        ("--policy mine.py:Above", "'level'"),
        ("--policy mine.py:above --arg hunter2", "NAME=VALUE"),
        ("--policy mine.py:above --arg level=1 --arg level=2", "twice"),
        ("--policy mine.py:above --arg level=NaN", "finite"),
        ("--policy mine.py:above --arg level=env:NO_SUCH_VARIABLE", "is not set"),
        ("--policy mine.py:echo --arg api_key=hunter2", "api_key=env:VARIABLE"),
        ('--policy mine.py:echo --arg db={"password":"hunter2"}', "password=env:VARIABLE"),
        ("--policy mine.py:echo --arg db=pg://me:hunter2@db", "db=env:VARIABLE"),
        ('--policy mine.py:echo --arg credentials={"pin":"hunter2"}', "credentials=env:VARIABLE"),
        ("--policy trend --arg level=1", "takes no arguments"),
        ("--policy trend --batch-size 2", "no use for --batch-size"),
        ("--policy mine.py:above --timeout 5", "no use for --timeout"),
        ("--policy mine.py:above --device cpu", "only to a --model"),
        ("--model hf:x --arg level=1", "for your own code"),
        ("--model cmd:agent", "pass it as --policy"),
        ("--model mine:model", "py:module:name"),
        ("--model mine.py:Above", "not a function"),
        ("--model mine.py:model --reply action", "token probabilities"),
        ("--model mine.py:model --temperature 1", "a parameter named temperature"),
        ("--model mine.py:model --max-tokens 9", "a parameter named max_tokens"),
        ("--model mine.py:model --input chart", "a parameter named images"),
        ("--model mine.py:model --input-price 1 --output-price 1 --max-cost 1", "no use for --input-price"),
    ],
)
def test_bad_use(cli, mine, flags, phrase):
    errors = cli("generate", "--data", SMALL, "--out", "run", *flags.split(), status=2).stderr
    assert phrase in errors
    assert "hunter2" not in errors
    assert not Path("run").exists()


def test_how_a_value_is_read():
    texts = ["5", ".5", "False", "None", "007", "a b", "1#2", '"5"', "[1,'a']", "2024-01-05", "x=y", ""]
    values = [5, 0.5, False, None, "007", "a b", "1#2", "5", [1, "a"], "2024-01-05", "x=y", ""]
    assert repr([parse_arguments([f"v={text}"])["v"] for text in texts]) == repr(values)


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(), st.lists, max_leaves=4
    )
)
def test_any_json_value_can_be_given(value):
    assert repr(parse_arguments([f"v={json.dumps(value)}"])["v"]) == repr(value)


def test_a_key_from_the_environment_reaches_the_policy_and_nothing_else(cli, mine, monkeypatch):
    monkeypatch.setenv("MINE", "hunter2")
    flags = ["--arg", "api_key=env:MINE", "--arg", "max_tokens=9", "--arg", "sort_key=close"]
    assert "with base 10: '[key]'" in generate(cli, "mine.py:echo", *flags, status=1)
    assert journal("run")[0]["memo"] == "{'api_key': '[key]', 'max_tokens': 9, 'sort_key': 'close'}"
    assert not holds("run", "hunter2")


def test_a_list_argument_does_not_carry_between_stock_days(tmp_path):
    def policy(obs, seen):
        seen.append(obs.step)
        return ra.Decision(1, memo=str(len(seen)))

    run = ra.generate(SMALL, tmp_path, policy=policy, args={"seen": [np.int64(0)]})
    assert [record["memo"] for record in journal(run)] == list("23456") * 6


def test_a_run_without_arguments_keeps_its_identity_hash():
    manifest = json.loads((FIXTURES / "run-v1/manifest.json").read_text())
    assert Identity.from_manifest(manifest).to_manifest()["identity_hash"] == manifest["identity_hash"]


@pytest.mark.usefixtures("no_figure_files")
def test_a_study_of_arguments_and_outside_agents(cli, mine, monkeypatch):
    with serving() as server:
        Path("study.toml").write_text(
            f'data = "{SMALL}"\ntimeout = 60\n'
            '[[grid]]\npolicy = "mine.py:Above"\nargs = [{level = 100}, {level = 100.2}]\n'
            f'[[grid]]\npolicy = ["trend", "{command(flags="--key hunter2222")}", "{server.url}/a?token=hunter2"]\n'
            '[[grid]]\nmodel = "mine.py:model"\nargs = {word = "LONG"}\n'
        )
        Path("elsewhere").mkdir()
        monkeypatch.chdir("elsewhere")
        result = cli("study", "../study.toml", "--out", "out", "--json")
    conditions = json.loads(result.stdout)["conditions"]
    found = [actions(Path("out/runs", condition["repeats"][0]["run"])) for condition in conditions]
    assert found == [above(100), above(100.2), above(100), expected_actions(), expected_actions(), [1] * 30]
    assert len({condition["name"] for condition in conditions}) == 6
    assert "hunter2" not in result.output + str(list(Path("out").rglob("*")))
    assert not holds("out", "hunter2")


ASKED = []


def test_async_stock_days_overlap_and_resume_from_their_state(tmp_path):
    meeting = asyncio.Barrier(6)

    class Agent:
        def __init__(self):
            asyncio.get_running_loop()  # As a client session needs.
            self.count = 0

        async def decide(self, obs):
            ASKED.append(obs.seed)
            if obs.step == 2:
                await meeting.wait()
            if len(ASKED) == 20:
                sys.exit()
            self.count += bool(obs.prices[-1] > 100)
            return self.count % 2

    ASKED.clear()
    with pytest.raises(ra.RunStopped, match="SystemExit"):
        ra.generate(SMALL, tmp_path, policy=Agent)
    assert actions(ra.generate(SMALL, tmp_path, policy=Agent)) == expected_actions()
    assert len(ASKED) == 31


def test_a_hung_async_policy_is_cancelled_and_not_scored(tmp_path):
    cancelled = threading.Event()

    async def hang(obs):
        try:
            await asyncio.sleep(300)
        finally:
            cancelled.set()

    with pytest.raises(ra.RunStopped, match=r"no answer within 0\.3 seconds"):
        ra.generate(SMALL, tmp_path, policy=hang, backend=ra.BackendSettings(timeout=0.3))
    assert cancelled.wait(60)
    assert journal(tmp_path) == []


def test_an_async_policy_runs_from_inside_an_event_loop(tmp_path):
    async def policy(obs):
        return obs.prices[-1] > 100

    async def notebook():
        return ra.generate(SMALL, tmp_path, policy=policy)

    assert actions(asyncio.run(notebook())) == above(100)


@pytest.mark.parametrize("width", [None, 3])
def test_plain_code_gets_threads_only_when_asked(tmp_path, width):
    def policy(obs):
        return ra.Decision(1, memo=threading.current_thread().name)

    run = ra.generate(SMALL, tmp_path, policy=policy, backend=ra.BackendSettings(batch_size=width))
    assert {record["memo"] == "MainThread" for record in journal(run)} == {width is None}


def test_a_batch_never_mixes_steps_even_on_a_resume(tmp_path):
    class Stacked:
        def decide_batch(self, observations):
            ASKED.append(len(observations))
            if len(ASKED) == 3:
                raise KeyboardInterrupt
            return np.stack([obs.prices for obs in observations])[:, -1] > 100

    ASKED.clear()
    with pytest.raises(KeyboardInterrupt):
        ra.generate(SMALL, tmp_path, policy=Stacked, backend=ra.BackendSettings(batch_size=4))
    assert actions(ra.generate(SMALL, tmp_path, policy=Stacked)) == above(100)
    assert ASKED == [4] * 6 + [2] * 5


@pytest.mark.parametrize(("answers", "phrase"), [([1], "1 answer for 6"), (1, "type int"), ([2] * 6, "action 2")])
def test_a_bad_batch(tmp_path, answers, phrase):
    def policy(obs):
        return 1

    policy.decide_batch = lambda observations: answers
    with pytest.raises(ra.InputError, match=phrase):
        ra.generate(SMALL, tmp_path, policy=policy)


@pytest.mark.usefixtures("no_figure_files")
def test_two_folders_neighbours_of_one_name_are_kept_apart(cli):
    for folder, action in (("v1", 1), ("v2", 0)):
        Path(folder).mkdir()
        Path(folder, "rule_.py").write_text(f"ACTION = {action}")
        Path(folder, "late_.py").write_text(f"MEMO = '{folder}'")
        Path(folder, "agent.py").write_text(
            "import os, sys\nsys.path.insert(0, os.path.dirname(__file__))\n"
            "from retail_audit import Decision\nfrom rule_ import ACTION\n"
            "def decide(obs):\n    from late_ import MEMO\n    return Decision(ACTION, MEMO)"
        )
    Path("study.toml").write_text(f'data = "{SMALL}"\npolicy = ["v1/agent.py:decide", "v2/agent.py:decide"]')
    runs = [Path("out/runs", one.repeats[0].run) for one in ra.study("study.toml", "out").conditions]
    assert [{(one["action"], one["memo"]) for one in journal(run)} for run in runs] == [{(1, "v1")}, {(0, "v2")}]


def test_an_edit_to_the_module_that_makes_the_policy_is_noticed(cli):
    Path("maker_.py").write_text("def make(n):\n    return lambda obs: obs.step % n == 0")
    command = ["generate", "--data", SMALL, "--policy", "made_:decide", "--out", "run"]
    for size, status in ((2, 0), (3, 2)):
        Path("made_.py").write_text(f"from maker_ import make\ndecide = make({size})")
        errors = cli(*command, status=status).stderr
    assert "code has changed" in errors


@pytest.mark.parametrize("threads", [1, 2])
def test_an_answer_spoilt_by_ctrl_c_is_not_archived(tmp_path, threads):
    def decide(obs):
        try:
            if obs.step == 3 and not signalled:
                signalled.append(True)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.3)
                return 0
        except KeyboardInterrupt:
            return 0
        return 1

    signalled = []
    with pytest.raises(KeyboardInterrupt):
        ra.generate(SMALL, tmp_path, policy=decide, backend=ra.BackendSettings(batch_size=threads))
    assert {record["action"] for record in journal(tmp_path)} == {1}


def test_a_model_functions_reply_to_ctrl_c_is_not_remembered(tmp_path):
    def reply(prompt):
        try:
            if "Your note for" in prompt and not signalled:
                signalled.append(True)
                signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            return "ACTION: 0"
        return "A note.\nACTION: 1"

    signalled, arguments = [], {"model": reply, "settings": ra.RunSettings(memory=1)}
    with pytest.raises(KeyboardInterrupt):
        ra.generate(SMALL, tmp_path, **arguments)
    assert {record["action"] for record in journal(ra.generate(SMALL, tmp_path, **arguments))} == {1}


def test_ordinary_arguments_pass_and_a_vendors_key_never_reaches_the_archive(tmp_path):
    key = "sk-proj-" + "a1B2" * 8
    args = {"sort_key": "return_20d", "base_token": "ETHUSDT", "signal": "hf_momentum_reversal_v2"}
    run = ra.generate(SMALL, tmp_path / "a", policy=lambda obs, **_: ra.Decision(None, failure=f"Bad {key}"), args=args)
    assert ra.score(run).failures == {"Bad [key]": 30}
    for keyed in ({"api_keys": ["abc"]}, {"api_key_fallback": "abc"}, {"gemini": "AIza" + "x" * 35}):
        with pytest.raises(ra.InputError, match="seems to hold a key"):
            ra.generate(SMALL, tmp_path / "b", policy=lambda obs, **_: 1, args=keyed)
