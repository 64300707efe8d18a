"""An absurd size is refused before any work, in a message that states the limit."""

from pathlib import Path

import pytest

import retail_audit as ra
from retail_audit.panels.intraday.simulate import parse_market

GRID = 'data = "sim:dates=2,stocks=1"\npolicy = "trend"\n'


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("generate --data sim: --model openai:m --base-url http://127.0.0.1:1 --batch-size 99999999999", "65,536"),
        ("backtest --model openai:m --base-url http://127.0.0.1:1 --batch-size 70000", "65,536"),
        ("latent pretrain --data sim: --batch-size 99999999999", "65,536"),
        ("market --traders noise=4 --markets 99999999999", "100,000"),
        ("generate --policy trend --data sim:dates=99999999,stocks=1,minutes=3", "50000"),
        ("generate --policy trend --data sim:dates=1,stocks=99999999,minutes=3", "100000"),
        ("generate --policy trend --data sim:dates=1,stocks=1,minutes=999999999", "1440"),
        ("generate --policy trend --data sim:dates=3000,stocks=1000", "1,000,000,000"),
        ("generate --policy trend --data sim:dates=10000,stocks=10000,minutes=3", "5,000,000"),
        ("backtest --data sim:dates=2,stocks=9999999", "10000"),
    ],
)
def test_a_flag(cli, command, limit):
    assert limit in cli(*command.split(), "--out", "run", status=2).stderr
    assert not Path("run").exists()


def test_from_python(tmp_path):
    with pytest.raises(ra.InputError, match="the limit is 100,000"):
        ra.run_market({"noise": 4}, tmp_path / "run", settings=ra.MarketSettings(markets=10**12))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        pytest.param(GRID + "#" * (2 << 20), "1 MiB", id="size"),
        pytest.param(GRID + "args = " + "[" * 100_000 + "]" * 100_000, "100 levels", id="depth"),
        pytest.param(GRID + "args" + ".a" * 2000 + " = 1", "100 levels", id="dotted depth"),
        pytest.param(GRID + "seed = " + "9" * 10_000, "4300 digits", id="digits"),
        pytest.param(GRID + f"repeats = 900\nhorizon = {list(range(1, 100))}", "10,000", id="repeats"),
        pytest.param(GRID + f"memory = {list(range(999))}\nhorizon = {list(range(1, 999))}", "10,000", id="cells"),
        pytest.param('study = "backtest"\n' + "[[run]]\n" * 50_000, "10,000", id="backtests"),
    ],
)
def test_a_study_file(cli, text, limit):
    Path("study.toml").write_text(text)
    assert limit in cli("study", "study.toml", status=2).stderr


def test_large_sizes_that_make_sense_are_taken(cli):
    cli("market", "--traders", "noise=4", "--markets", 20_000, "--dry-run")
    Path("p.py").write_text("def decide(obs):\n    return 1\n")
    cli("generate", "--data", "sim:dates=2,stocks=1", "--policy", "p.py:decide", "--batch-size", 10_000, "--dry-run")
    assert parse_market("sim:dates=2520,stocks=500", 390).stocks == 500
