"""Long/flat policies as market traders."""

import sys

import numpy as np
import pytest
from agent_helpers import serving
from helpers import journal

import retail_audit as ra
from retail_audit.core.market import ORDER_RULE

DESIGN = ra.MarketSettings(rounds=8, practice_rounds=2)


def run(out, policy, copies=2, design=DESIGN):
    return ra.run_market({ra.LongFlat(policy): copies, "noise": 6}, out, settings=design, accept_code_change=True)


def orders(folder):
    return [record["orders"] for record in journal(folder) if "trader" in record]


def test_the_orders_are_the_stated_ones(tmp_path):
    def dealer(obs):
        return [ra.Order("sell", 1, 20)] if obs.round <= 6 else [ra.Order("buy", 1, 20)]

    design = ra.MarketSettings(rounds=12, practice_rounds=0, shares=2, opening_price=20)
    run = ra.run_market({ra.LongFlat(lambda obs: int(2 <= obs.step <= 7)): 1, dealer: 1}, tmp_path, settings=design)
    # Each trade is at the midpoint of the two limits, so the second order starts from 20.5 or 19.5.
    sent = {2: ["buy", 1, 21], 3: ["buy", 1, 22], 8: ["sell", 1, 19], 9: ["sell", 1, 18]}
    assert orders(run)[::2] == [[sent[number]] if number in sent else [] for number in range(1, 13)]


def test_no_order_is_rejected_and_the_score_states_the_rule(tmp_path):
    score = ra.score(ra.run_market({"long-flat:momentum": 4, "noise": 16}, tmp_path))
    kind = score.trader_types[0]
    assert kind.name == "long-flat:momentum" and kind.counts["shares_traded"] > 8
    assert kind.counts["rejected_orders"] == kind.counts["missing_forecasts"] == 0
    assert ORDER_RULE in " ".join(score.summary)


def test_a_policy_sees_each_stage_as_a_stock_day_of_the_earlier_prices(tmp_path):
    seen = []

    def policy(obs):
        seen.append(obs)
        return ra.Decision(obs.step % 2, memo=f"memo {obs.step}")

    prices = [14, *ra.score(run(tmp_path, policy, copies=1)).markets[0].prices]
    assert [(obs.step, obs.steps) for obs in seen] == [(1, 2), (2, 2), *((step, 8) for step in range(1, 9))]
    for obs in seen[2:]:
        assert len(obs.prices) == obs.step * obs.horizon and not obs.prices.flags.writeable
        np.testing.assert_allclose(obs.prices[9::10], 100 * np.array(prices[: obs.step]) / 14)
        assert obs.position == (obs.step - 1) % 2 and len(obs.memory) == len(obs.trades) == obs.step - 1


def test_a_failed_decision_is_counted_and_sends_no_order(tmp_path):
    kind = ra.score(run(tmp_path, lambda obs: None)).trader_types[0]
    assert (kind.counts["failed_decisions"], kind.counts["orders"]) == (16, 0)


class Counting:
    asked = 0
    stop_at = None

    def __init__(self):
        self.calls = 0

    def decide(self, obs):
        if Counting.asked == Counting.stop_at:
            raise RuntimeError("stopped")
        Counting.asked += 1
        self.calls += 1
        assert self.calls == obs.step
        return int(self.calls % 3 == 0 or (obs.entry_price or 0) > obs.prices[-1])


@pytest.mark.parametrize("stop_at", [1, 4, 5, 11])
def test_a_class_resumes_with_its_state_and_is_asked_nothing_twice(tmp_path, monkeypatch, stop_at):
    whole = run(tmp_path / "whole", Counting)
    monkeypatch.setattr(Counting, "asked", 0)
    monkeypatch.setattr(Counting, "stop_at", stop_at)
    with pytest.raises(ra.RunStopped):
        run(tmp_path / "run", Counting)
    Counting.stop_at = None
    assert journal(run(tmp_path / "run", Counting)) == journal(whole) and Counting.asked == 20


def test_a_batch_policy_and_a_command_trade_as_the_same_rule_does(tmp_path):
    class Batch:
        def decide_batch(self, observations):
            return [int(obs.prices[-1] < 100) for obs in observations]

    agent = tmp_path / "agent.py"
    agent.write_text(
        "import json, sys\nfor line in sys.stdin:\n    asked = json.loads(line)\n"
        "    action = int(asked['observation']['prices'][-1] < 100)\n"
        "    print(json.dumps({'id': asked['id'], 'action': action}), flush=True)\n"
    )
    policies = "contrarian", Batch, f"cmd:{sys.executable} {agent}"
    rule, batch, command = (run(tmp_path / str(place), policy) for place, policy in enumerate(policies))
    assert ra.score(rule).markets[0].prices == ra.score(command).markets[0].prices and orders(rule) == orders(batch)


def test_a_url_and_async_code_trade_as_the_same_rule_does(tmp_path):
    async def waits(obs):
        return int(obs.prices[-1] < 100)

    def prices(name, policy):
        return ra.score(run(tmp_path / name, policy)).markets[0].prices

    with serving(lambda request, _: {"action": int(request["observation"]["prices"][-1] < 100)}) as server:
        assert prices("url", server.url) == prices("async", waits) == prices("rule", "contrarian")


@pytest.mark.parametrize(
    ("trader", "message"),
    [
        ("momentum", "write long-flat:momentum"),
        ("long-flat:hf:m", "A model writes its own orders"),
        ("long-flat:finmem", "needs a --model"),
        ("long-flat:momentun", "momentum"),
        (lambda obs: 1, "put long-flat: before its name"),
    ],
)
def test_a_trader_of_the_wrong_kind_is_told_the_fix(tmp_path, trader, message):
    with pytest.raises(ra.InputError, match=message):
        ra.run_market({trader: 2}, tmp_path)
