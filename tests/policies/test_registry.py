"""The catalogue of built-in policies, and what loading one says about how to run it."""

import json
import subprocess
import sys
from threading import Event

import pytest

import retail_audit as ra
from retail_audit.policies import catalogue
from retail_audit.policies.registry import PolicyChoice, load_policy


def plain(obs):
    return 1


async def waits(obs):
    return 1


class Batched:
    def decide(self, obs):
        return 1

    def decide_batch(self, observations):
        return [1] * len(observations)


def test_the_names_can_be_read_without_numpy():
    ask = "import sys; from retail_audit.policies import catalogue as c; "
    ask += "assert 'finmem' in c.AGENTS and 'ppo' in c.names('backtest') and 'numpy' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", ask]).returncode == 0


def test_every_line_leads_to_its_policy():
    for table in (catalogue.INTRADAY_RULES, catalogue.STRATEGIES, catalogue.MARKET_RULES):
        assert all(map(callable, table.values()))
    assert [agent.name for agent in catalogue.AGENTS.values()] == list(catalogue.AGENTS)
    assert not catalogue.STRATEGIES.keys() & catalogue.INTRADAY_RULES.keys()


@pytest.mark.parametrize(
    ("study", "typed", "meant"),
    [("intraday", "finmen", "finmem"), ("backtest", "sma_cross", "sma-cross"), ("market", "noisy", "noise")],
)
def test_a_mistyped_name_is_matched_within_its_study(study, typed, meant):
    with pytest.raises(ra.InputError, match=f'Did you mean "{meant}"'):
        load_policy(PolicyChoice(spec=typed), study)


@pytest.mark.parametrize(
    ("study", "spec", "batch_size", "concurrent", "uses"),
    [
        ("intraday", "trend", 512, False, ""),
        ("intraday", plain, 1, False, "arg batch_size"),
        ("intraday", waits, 16, True, "arg batch_size timeout"),
        ("backtest", Batched, 64, False, "arg batch_size"),
        ("market", plain, 1, False, "arg"),
        ("market", Batched, 1, False, "arg"),
        ("market", waits, 16, True, "arg batch_size timeout"),
    ],
)
def test_each_kind_of_policy_has_its_own_pace(study, spec, batch_size, concurrent, uses):
    loaded = load_policy(PolicyChoice(spec=spec), study)
    assert (loaded.batch_size, loaded.concurrent, loaded.uses) == (batch_size, concurrent, set(uses.split()))
    with loaded.start(Event()) as started:
        assert started.batch_size == batch_size


def test_a_trader_ignores_the_settings_that_others_in_the_market_may_use():
    backend = ra.BackendSettings(batch_size=8, retries=1)
    assert load_policy(PolicyChoice(spec=plain, backend=backend), "market").batch_size == 1
    assert not load_policy(PolicyChoice(spec="noise", arguments={"level": 1}, backend=backend), "market").uses
    with pytest.raises(ra.InputError, match="no use for --retries"):
        load_policy(PolicyChoice(spec=plain, backend=backend))


@pytest.mark.parametrize(
    ("reply", "error", "said"),
    [
        ({"action": 1}, ra.InputError, "a list of orders"),
        ({"action": [], "protocol": 2}, ra.InputError, "speaks protocol 2"),
        ({"action": [], "state": [float("nan")]}, ra.InputError, "state with NaN"),
        ({"error": "no funds"}, ra.RunStopped, "an error in practice round 1: no funds"),
    ],
)
def test_a_market_agents_bad_reply_stops_the_run(tmp_path, reply, error, said):
    (agent := tmp_path / "agent.py").write_text(
        f"import json, sys\nfor line in sys.stdin:\n    request = json.loads(line)\n"
        f"    assert list(request) == ['protocol', 'study', 'id', 'observation', 'state', 'args']\n"
        f"    print(json.dumps({{'id': request['id'], **json.loads({json.dumps(reply)!r})}}))\n"
    )
    with pytest.raises(error, match=said):
        ra.run_market({f"cmd:{sys.executable} {agent}": 2}, tmp_path / "run")
