"""Each example passes `check`, and decides as its twin in another form does."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import by_cell

import retail_audit as ra

EXAMPLES = Path(__file__).parents[2] / "examples"
DATA = "sim:dates=4,stocks=2"


def decided(folder, policy, **given):
    run = ra.generate(DATA, folder, policy=policy, **given)
    assert ra.score(run).switches > 1
    return [(record["action"], record.get("memo")) for record in by_cell(run)]


@pytest.mark.parametrize("policy", ["breakout.py:decide", "trailing_stop.py:TrailingStop", "reflective.py:Reflective"])
def test_the_python_examples_pass_the_check(policy):
    found = ra.check(f"{EXAMPLES}/{policy}", settings=ra.RunSettings(memory=2, state="account"))
    assert (found.faults, found.notes) == ((), ())


def test_the_agent_with_memory_follows_only_while_that_has_paid(tmp_path):
    found = decided(tmp_path, f"{EXAMPLES}/reflective.py:Reflective", args={"window": 1})
    rose = np.diff(ra.build_panel(DATA).prices[:, 9:380:10], prepend=100) > 0
    # With one lesson, it follows a move that carried on and fades one that turned: either way, the move before.
    assert np.array_equal(np.reshape([action for action, _ in found], (8, 38))[:, 1:], rose[:, :-1])


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
def test_the_javascript_agent(tmp_path):
    policy = f"cmd:node {shlex.quote(str(EXAMPLES / 'trailing_stop.js'))}"
    found = ra.check(policy, settings=ra.RunSettings(stock_days=3), backend=ra.BackendSettings(batch_size=3))
    assert (found.faults, found.notes) == ((), ())
    twin = decided(tmp_path / "py", f"{EXAMPLES}/trailing_stop.py:TrailingStop")
    assert decided(tmp_path / "js", policy) == twin != decided(tmp_path / "wide", policy, args={"slack": 0.01})


def test_the_server(tmp_path):
    with subprocess.Popen([sys.executable, EXAMPLES / "server.py", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert ra.check(url, settings=ra.RunSettings(horizon=60))
            assert decided(tmp_path / "url", url) == decided(tmp_path / "py", f"{EXAMPLES}/breakout.py:decide")
        finally:
            server.kill()
