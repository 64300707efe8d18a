"""However a run stops, repeating the command finishes it, and asks nothing twice."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
from collections import Counter, deque
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, by_cell, journal, manifest

import retail_audit as ra
from retail_audit.artifacts.journal import Journal
from retail_audit.policies.plugins.state import NotData, decode, encode

AGENT = """
import os, sys
from retail_audit import Decision

class Agent:
    def __init__(self):
        self.seen = []

    def decide(self, obs):
        if os.path.getsize("asked") == int(os.environ.get("AFTER", -1)):
            exec(compile(os.environ["THEN"], "trouble", "exec"))
        with open("asked", "a") as asked:
            asked.write(".")
        self.seen.append(obs.prices[-1])
        action = None if obs.step == 2 else int(obs.prices[-1] >= max(self.seen))
        return Decision(action, memo=f"{obs.position} {len(self.seen)} {len(''.join(obs.memory))}")
"""
COMMAND = ["generate", "--data", SMALL, "--policy", "agent.py:Agent", "--memory", "2", "--out"]


@pytest.fixture
def whole(cli):
    """The decisions of a run that nothing disturbed."""
    Path("agent.py").write_text(AGENT)
    Path("asked").write_text("")
    cli(*COMMAND, "whole")
    Path("asked").write_text("")
    return by_cell("whole")


def start(then, **options):
    environment = {**os.environ, "AFTER": "13", "THEN": then}
    command = [sys.executable, "-m", "retail_audit", *COMMAND, "run"]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, **options)


def resumes_to(cli, whole, asked=30):
    cli(*COMMAND, "run")
    assert by_cell("run") == whole
    assert len(Path("asked").read_text()) == asked
    assert manifest("run")["status"] == "complete"


@pytest.mark.parametrize(
    ("then", "status", "message"),
    [
        ("os.kill(os.getpid(), 2)", 1, "Interrupted"),
        ("os.kill(os.getpid(), 15)", 1, "Interrupted"),
        ("os.kill(os.getpid(), 9)", -9, ""),
        ("1 / 0", 1, "ZeroDivisionError: division by zero (agent.py line 11) at step 4"),
        ("sys.exit(0)", 1, "SystemExit"),
    ],
)
def test_signals_and_crashes(cli, whole, then, status, message):
    process = start(then, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    errors = process.communicate(timeout=120)[1]
    assert (process.returncode, len(journal("run"))) == (status, 13)
    assert message in errors
    assert "Traceback" not in errors
    assert "13 of 30 decisions" in cli("score", "run").stderr
    resumes_to(cli, whole)


def test_a_second_writer_is_refused(cli, whole):
    process = start("print(flush=True); input()", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        process.stdout.readline()
        assert "Another process is writing" in cli(*COMMAND, "run", status=2).stderr
    finally:
        process.communicate("\n", timeout=120)
    assert by_cell("run") == whole


@pytest.mark.parametrize(
    ("tail", "kept"), [(slice(0, 40), 12), (slice(0, -1), 13), (b"\0" * 50, 12), (b'{"episo\n', 12), (b"", 12)]
)
def test_a_torn_last_line(cli, whole, tail, kept):
    cli(*COMMAND, "run")
    path = Path("run/decisions.jsonl")
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:12]) + (lines[12][tail] if isinstance(tail, slice) else tail))
    assert ra.score("run").decisions == kept
    resumes_to(cli, whole, asked=60 - kept)


@pytest.mark.parametrize("damage", [lambda line: line[:30] + "\n", lambda line: line * 2, lambda line: ""])
def test_damage_in_the_middle_is_reported_and_left_alone(cli, whole, damage):
    path = Path("whole/decisions.jsonl")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text(damaged := "".join([*lines[:6], damage(lines[6]), *lines[7:]]))
    for command in ([*COMMAND, "whole"], ["score", "whole"]):
        assert "decisions.jsonl line" in cli(*command, status=2).stderr
    assert path.read_text() == damaged


def test_a_full_disk_keeps_even_the_decision_in_hand(cli, whole, monkeypatch):
    write = os.write

    def cramped(descriptor, data):
        room = 2500 - os.fstat(descriptor).st_size if Path("run/.decisions.reserve").exists() else len(data)
        if room <= 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(descriptor, data[:room])

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", cramped)
        errors = cli(*COMMAND, "run", status=1).stderr
    assert "No space left" in errors
    assert f"holds {len(journal('run'))} of 30" in errors
    assert 0 < len(journal("run")) < 30
    resumes_to(cli, whole)


def test_an_interrupt_waits_for_the_write(cli, whole, monkeypatch):
    append = Journal.append
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", lambda *args: (signal.raise_signal(signal.SIGINT), append(*args)))
        cli(*COMMAND, "run", status=1)
    signal.signal(signal.SIGINT, earlier)
    assert len(journal("run")) == 1
    resumes_to(cli, whole)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--horizon", "20"], "--horizon was 10, not 20"),
        (["--seed", "1"], "--seed was 0, not 1"),
        (["--stock-days", "2"], "--stock-days was 6, not 2"),
        (["--memory", "1"], "--memory was 2, not 1"),
        (["--policy", "trend"], "audits agent.py:Agent, not trend"),
        (["--data", SMALL + ",seed=1"], "prices differ"),
    ],
)
def test_different_settings_are_refused_by_name(cli, whole, flags, named):
    before = {path: path.read_bytes() for path in Path("whole").iterdir()}
    assert named in cli(*COMMAND, "whole", *flags, status=2).stderr
    assert {path: path.read_bytes() for path in Path("whole").iterdir()} == before


def test_edited_code_resumes_only_when_accepted_and_the_score_says_so(cli, whole):
    start("1 / 0").communicate(timeout=120)
    Path("agent.py").write_text(AGENT + "# mended\n")
    assert "--accept-code-change" in cli(*COMMAND, "run", status=2).stderr
    cli(*COMMAND, "run", "--accept-code-change")
    assert by_cell("run") == whole
    assert "code was changed after 13 decisions" in cli("score", "run").stderr


class Above:
    def __init__(self, levels):
        self.levels = levels

    def decide(self, obs):
        return obs.prices[-1] > self.levels[0]


def with_helper(level):
    names = {}
    exec(f"def helper(): return {level}\ndef policy(obs): return obs.prices[-1] > helper()", names)
    return names["policy"]


@pytest.mark.parametrize(
    "above",
    [
        lambda level: lambda obs: obs.prices[-1] > level,
        lambda level: partial(lambda obs, config: obs.prices[-1] > config["level"], config={"level": level}),
        lambda level: Above([level]),
        lambda level: partial(Above, np.array([level])),
        with_helper,
    ],
)
def test_a_callable_with_other_values_or_helpers_is_another_policy(tmp_path, above):
    for _ in range(2):
        ra.generate(SMALL, tmp_path, policy=above(100))
    with pytest.raises(ra.InputError, match="code has changed"):
        ra.generate(SMALL, tmp_path, policy=above(101))


def test_reusing_a_run_names_what_could_have_changed_unseen(tmp_path, caplog):
    config = {"level": 100}
    for _ in range(2):
        ra.generate(SMALL, tmp_path, policy=lambda obs: obs.prices[-1] > config["level"])
    assert caplog.text.count("a change to config would go unnoticed") == 1


ASKED = []


class Opaque:
    """It holds an object that cannot be archived."""

    def __init__(self):
        self.client = object()
        self.recent = deque(maxlen=3)

    def decide(self, obs):
        ASKED.append(obs.step)
        if len(ASKED) == 4:
            raise KeyboardInterrupt
        self.recent.append(obs.prices[-1])
        return ra.Decision(1, memo=f"{sum(self.recent):.4f}")


class WithHooks(Opaque):
    def get_state(self):
        return list(self.recent)

    def set_state(self, state):
        self.recent.extend(state)


class AllData(Opaque):
    def __init__(self):
        self.recent = deque(maxlen=3)


@pytest.mark.parametrize(("policy", "replayed"), [(Opaque, 3), (WithHooks, 0), (AllData, 0)])
def test_state_is_archived_or_else_rebuilt_with_a_warning(tmp_path, caplog, policy, replayed):
    ASKED.clear()
    with pytest.raises(KeyboardInterrupt):
        ra.generate(SMALL, tmp_path / "run", policy=policy)
    ra.generate(SMALL, tmp_path / "run", policy=policy)
    assert len(ASKED) == 31 + replayed
    assert ("get_state" in caplog.text) == bool(replayed)
    assert by_cell(tmp_path / "run") == by_cell(ra.generate(SMALL, tmp_path / "whole", policy=policy))


def test_a_policys_keys_stay_out_of_the_archive(tmp_path):
    class Agent:
        def __init__(self):
            self.address = "user:hunter2@host"

        def decide(self, obs):
            self.calls = obs.step
            if obs.step > 2:
                self.session = {"api_token": "hunter2"}
            return 1

    ra.generate(SMALL, tmp_path, policy=Agent)
    assert journal(tmp_path)[0]["state"]["attributes"] == {"calls": 1}
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_number_drawn_in_init_survives_a_resume(tmp_path):
    class Agent:
        def __init__(self):
            self.threshold = random.random()

        def decide(self, obs):
            ASKED.append(obs.step)
            return 1 / (len(ASKED) - 4) and ra.Decision(1, probability=self.threshold)

    ASKED.clear()
    with pytest.raises(ra.RunStopped):
        ra.generate(SMALL, tmp_path, policy=Agent)
    assert len({record["probability"] for record in journal(ra.generate(SMALL, tmp_path, policy=Agent))}) == 6


def test_state_shared_through_the_class_gets_a_warning(tmp_path, caplog):
    class Agent:
        seen = []  # noqa: RUF012

        def decide(self, obs):
            self.seen.append(obs.step)
            return 1

    ra.generate(SMALL, tmp_path, policy=Agent)
    assert caplog.text.count("belongs to its class") == 1


def test_state_comes_back_with_its_types():
    value = {1: (2, {3}), "low": -np.inf, "arrays": [np.eye(2), np.float32(1.5)], (4,): deque([Counter("aab")], 2)}
    assert repr(decode(json.loads(json.dumps(encode(value), allow_nan=False)))) == repr(value)
    for generator in (random.Random(1), np.random.default_rng(1)):
        assert decode(json.loads(json.dumps(encode(generator)))).random() == generator.random()
    with pytest.raises(NotData):
        encode([value, value])
