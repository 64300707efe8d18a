"""`check` on daily policies and market traders: sound ones pass, and each planted fault is named."""

import json
import sys
from pathlib import Path

import pytest

import retail_audit as ra

EXAMPLE = Path(__file__).parents[2] / "examples" / "contrarian_trader.py"
SHORT = {
    "market": ra.MarketSettings(rounds=8, practice_rounds=2, markets=3),
    "backtest": ra.BacktestSettings(history="3m", top=3),
}
HEAD = "import random\nfrom retail_audit import *\n"
FORGETFUL = """
class p:
    def __init__(self): self.n = 0
    def get_state(self): return None
    def set_state(self, state): pass
    def decide(self, obs):
        self.n += 1
        return {}"""
PLANTED = [
    ("market", None, "def p(obs): return [Order('buy', 1, obs.lowest_price + obs.seed % 2)]"),
    ("market", None, "def p(obs): return [Order('buy', 1 + 50 * (obs.round == 2), obs.lowest_price)]"),
    ("market", "answer", "def p(obs): return [Order('buy', 1, obs.price * 1.01 if obs.round == 3 else 14)]"),
    ("market", "answer", "def p(obs): return [Order('buy', 1, 1000)]"),
    ("market", "answer", "def p(obs): return 1"),
    ("market", "answer", "def p(obs): pass"),
    ("market", "error", "def p(obs): return [] if obs.stage == 'practice' else [] * obs.history[-1].volume"),
    ("market", "seed", "def p(obs): return [Order('buy', 1, random.randint(obs.lowest_price, obs.highest_price))]"),
    ("market", "seed", "def p(obs): return MarketDecision(forecasts={0: 14 * random.random()})"),
    ("market", "state", "seen = []\ndef p(obs): seen.append(1); return MarketDecision(forecasts={0: len(seen) % 7})"),
    ("market", "resume", FORGETFUL.format("MarketDecision(forecasts={0: self.n})")),
    (
        "backtest",
        None,
        "def p(obs): return obs.prices[-1] > obs.opens[-20:].mean() or bool(obs.documents[-1].step % 2)",
    ),
    ("backtest", "answer", "def p(obs): return -1 if obs.prices[-1] < obs.opens[-1] else 1"),
    ("backtest", "error", "def p(obs): return obs.prices[-1] > obs.prices[-200]"),
    ("backtest", "seed", "def p(obs): return random.random() < 0.5"),
    ("backtest", "state", "seen = []\ndef p(obs): seen.append(obs.symbol); return len(seen) % 7 < 3"),
    ("backtest", "resume", FORGETFUL.format("self.n % 3 == 0")),
]


@pytest.fixture
def planted(tmp_path):
    def write(source):
        (tmp_path / "planted.py").write_text(HEAD + source)
        return f"{tmp_path}/planted.py:p"

    return write


@pytest.mark.parametrize(("study", "expected", "source"), PLANTED)
def test_a_planted_fault_is_found_and_no_other(planted, study, expected, source):
    found = ra.check(planted(source), settings=SHORT[study])
    assert found.study == study and {fault.kind for fault in found.faults} == {expected} - {None}, found


def test_our_market_example_passes_with_no_flag(cli):
    found = json.loads(cli("check", f"{EXAMPLE}:trade", "--arg", "margin=0.05", "--json").stdout)
    assert (found["passed"], found["study"], found["stock_days"], found["steps"]) == (True, "market", 6, 33)


@pytest.mark.parametrize("trader", ["trend-chaser", "long-flat:random", ra.LongFlat(lambda obs: obs.step % 2)])
def test_built_in_and_long_flat_traders_pass(trader):
    found = ra.check(trader, settings=SHORT["market"])
    assert found and found.notes == ()


def test_the_study_is_told_from_an_annotation_or_a_flag(cli, planted):
    policy = planted("class p:\n def decide(self, obs: 'DailyObservation'): return -int(obs.lows[-1] < obs.lows[-2])")
    assert "allow it with --shorts" in cli("check", policy, status=2).stdout
    assert "no faults in" in (text := cli("check", policy, "--shorts").stdout) and "5 simulated stock-windows" in text


@pytest.mark.parametrize(("field", "study"), [("cash", "market"), ("volumes", "backtest")])
def test_a_policy_of_another_study_is_told_the_flag(planted, field, study):
    assert f"Add --study {study}." in str(ra.check(planted(f"def p(obs): return obs.{field}")))


def test_a_command_is_checked_as_a_trader(tmp_path):
    (agent := tmp_path / "agent.py").write_text(
        "import json, sys\nfor line in sys.stdin:\n    asked = json.loads(line)\n"
        "    order = {'side': 'sell', 'quantity': 1, 'price': asked['observation']['lowest_price']}\n"
        "    print(json.dumps({'id': asked['id'], 'action': [order]}), flush=True)\n"
    )
    found = ra.check(f"cmd:{sys.executable} {agent}", settings=SHORT["market"])
    assert found and "not enough shares" in found.notes[0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("random --study market --horizon 5", "--horizon is not for the market study"),
        ("random --shorts --rounds 5", "different studies"),
        ("sma-cross", "built in, and needs no check"),
        ("noise --arg a=1", "takes no arguments"),
    ],
)
def test_flags_that_do_not_fit_are_refused(cli, flags, message):
    assert message in cli("check", *flags.split(), status=2).output
