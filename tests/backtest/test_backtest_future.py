"""No decision, selection or prompt may depend on what came later."""

import re
from dataclasses import replace
from typing import get_args
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from daily_helpers import FREE, PRICES, Listener, as_bars, backtest, evidence, walk, with_other_future
from helpers import journal
from hypothesis import given, settings
from hypothesis import strategies as st
from published_helpers import count_words
from torch.optim.optimizer import register_optimizer_step_post_hook

import retail_audit as ra
from retail_audit.backtest.run.schedule import make_schedule
from retail_audit.core.settings.backtest import CONVENTIONS, SelectorName
from retail_audit.panels.daily.load import load_market
from retail_audit.policies.catalogue import DAILY_RULES, STRATEGIES
from retail_audit.policies.daily.base import Stage

JUNE = {"symbols": "AAA", "start": "2020-06-01", "end": "2020-06-30"}


def orders(strategy, frame, first=200):
    return strategy.orders(Stage(bars=as_bars(frame), first=first, conventions=CONVENTIONS["standard"]))


def assert_blind_to_the_future(strategy, seed, known):
    data = walk(last="2020-03-31", seed=seed)
    whole = orders(strategy, data)[: known + 1]
    changed = with_other_future(data, data.date[200 + known])
    np.testing.assert_array_equal(orders(strategy, changed)[: known + 1], whole)
    np.testing.assert_array_equal(orders(strategy, data[: 200 + known + 1]), whole)


@settings(max_examples=80)
@given(name=st.sampled_from(list(DAILY_RULES)), seed=st.integers(0, 1000), known=st.integers(0, 120))
def test_changing_or_appending_later_bars_alters_no_order_of_a_rule(name, seed, known):
    assert_blind_to_the_future(DAILY_RULES[name](), seed, known)


@pytest.mark.parametrize(("name", "args"), [("arima", {}), ("xgboost", {}), ("a2c", {"timesteps": 200})])
@settings(max_examples=3)
@given(seed=st.integers(0, 1000), known=st.integers(20, 120))
def test_nor_of_what_is_trained(name, args, seed, known):
    """Features scaled over the whole file would fail this."""
    assert_blind_to_the_future(STRATEGIES[name](**args), seed, known)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *((name, {"epochs": 3}) for name in ("alstm", "informer")),
        ("stocknet", {"epochs": 2, "documents": 1}),
        ("dqn", {"timesteps": 250}),
        ("ppo", {"timesteps": 64, "signed": True, "forecast": True, "window": 5}),
    ],
)
@settings(max_examples=2)
@given(seed=st.integers(0, 1000), known=st.integers(0, 120))
def test_nor_any_order_or_forecast_of_finhears_baselines(name, args, seed, known):
    """Nor anything that they learn, which is held to the bars and the documents before the window."""
    data, learnt = walk(last="2020-03-31", seed=seed), []
    texts = [ra.Document(kind="news", text=f"word{step % 7}", published="", step=step) for step in range(-190, 125, 2)]
    other = [one if one.step <= known + 1 else replace(one, text="another word") for one in texts]

    def decided(frame, documents):
        stage = Stage(bars=as_bars(frame), first=200, conventions=CONVENTIONS["standard"], shorts=True, fractions=True)
        found = STRATEGIES[name](**args).decide(replace(stage, documents=tuple(documents)))
        return np.array(found)[:, : known + 1]

    def noting_weights(optimiser, *_):
        learnt.append(sum(float(one.detach().sum()) for one in optimiser.param_groups[0]["params"]))

    with (
        patch("retail_audit.policies.daily.networks.load_encoder", lambda name: count_words),
        patch.dict(STRATEGIES["ppo"].options, n_steps=64),
        register_optimizer_step_post_hook(noting_weights),
    ):
        whole = decided(data, texts)
        weights, learnt[:] = learnt.copy(), []
        decided(with_other_future(data, data.date[199]), [one for one in texts if one.step < 1])
        assert learnt == weights and weights
        np.testing.assert_array_equal(decided(with_other_future(data, data.date[200 + known]), other), whole)


@pytest.mark.parametrize("selector", get_args(SelectorName)[1:])
@settings(max_examples=4)
@given(seed=st.integers(0, 1000))
def test_nor_any_selection(selector, seed):
    data = walk(list("ABCDEFGH"), "2018-01-01", seed=seed)
    members = pd.DataFrame({"symbol": list("ABCDEFGH"), "start": "2018-01-01", "end": None})
    chosen = ra.BacktestSettings(selector=selector, top=3, start="2020-01-01", end="2020-12-31", seed=seed)
    first = make_schedule(load_market(data, members=members), chosen, CONVENTIONS["standard"]).coverage[0]["chosen"]
    # The first choice is about to fail and leave the index, and another stock is about to join it.
    other = with_other_future(data, "2019-12-31").query("symbol != @first[0] or date < '2020-01-01'")
    members.loc[members.symbol == first[0], "end"] = "2020-01-02"
    members.loc[8] = ["NEW", "2020-01-02", None]
    market = load_market(pd.concat([other, walk(["NEW"], "2018-01-01", sigma=0.001)]), members=members)
    assert make_schedule(market, chosen, CONVENTIONS["standard"]).coverage[0]["chosen"] == first


def test_an_observation_is_a_frozen_copy_that_ends_today(tmp_path):
    data, seen = walk(["AAA", "BBB", "CCC"]).query("symbol != 'AAA' or date <= '2020-06-19'"), []
    backtest(data, tmp_path, lambda obs: seen.append(obs) or 1, history="1y", as_traded=True, **JUNE)
    rows = data.query("symbol == 'AAA' and date >= '2019-06-01'")
    for obs in seen:
        past = rows[rows.date <= pd.bdate_range("2020-06-01", periods=obs.step)[-1]]
        for values, name in zip((obs.opens, obs.highs, obs.lows, obs.prices), PRICES, strict=False):
            assert values == pytest.approx(past[name].to_numpy())
            assert len(values.base) == values.nbytes and not values.flags.writeable
        assert obs.dates[-1] == past.date.iloc[-1]
    assert len(seen) == 14 and {obs.steps for obs in seen} == {21}  # The schedule does not give the delisting away.


def friday(obs):
    """Holds over the weekend after a Friday that rose."""
    return int(obs.dates[-1].item().weekday() >= 4 and obs.prices[-1] > obs.opens[-1])


def test_the_friday_rule_earns_nothing_on_a_random_walk_unless_the_conventions_leak(tmp_path):
    data = walk([f"S{number}" for number in range(40)], "2020-01-01")
    terms = {"symbols": list(data.symbol.unique()), "start": "2020-01-01", **FREE}
    t_values = {}
    for name in CONVENTIONS:
        outcomes = evidence(backtest(data, tmp_path / name, friday, conventions=name, **terms)).outcomes
        gains = np.array([outcome.equity[-1] / outcome.equity[0] - 1 for outcome in outcomes])
        t_values[name] = gains.mean() / gains.std(ddof=1) * len(gains) ** 0.5
    assert abs(t_values["standard"]) < 2 and t_values["finsaber"] > 8


NEW_YORK = ra.BarSettings(calendar="09:30-16:00 America/New_York", timezone="America/New_York")
NEWS = pd.DataFrame(
    [
        ("AAA", "2020-06-10 15:59", "news", "BEFORE-THE-BELL"),
        ("AAA", "2020-06-10 16:01", "news", "AFTER-THE-BELL"),
        ("AAA", "2020-06-12", "10-Q", "FILED-ON-FRIDAY"),
        ("AAA", None, "news", "NO-DATE"),
        (None, "2020-06-17 14:00", "macro", "FOR-EVERYONE"),
        ("BBB", "2020-06-10 10:00", "news", "ANOTHER-STOCK"),
        ("AAA", "2020-07-01 10:00", "news", "NEXT-MONTH"),
    ],
    columns=["symbol", "timestamp", "kind", "text"],
)


def prompts(tmp_path, data, name="run", documents=NEWS, **terms):
    listener = Listener()
    backtest(data, tmp_path / name, model=listener.model, documents=documents, bars=NEW_YORK, **{**JUNE, **terms})
    return listener.prompts


def test_a_document_reaches_a_prompt_only_after_it_is_published_and_never_if_undated(tmp_path):
    first_seen = {}
    for prompt in prompts(tmp_path, walk(["AAA", "BBB"])):
        for text in (text for text in NEWS.text if text in prompt):
            first_seen.setdefault(text, re.search(r"today is 2020-(\S+)\.", prompt)[1])
    assert first_seen == {
        "BEFORE-THE-BELL": "06-10",
        "AFTER-THE-BELL": "06-11",
        "FILED-ON-FRIDAY": "06-15",
        "FOR-EVERYONE": "06-17",
    }


def test_changing_the_bar_that_an_order_fills_on_changes_no_prompt_before_it(tmp_path):
    data = walk(["AAA", "BBB"])
    before, after = prompts(tmp_path, data), prompts(tmp_path, with_other_future(data, "2020-06-12"), "other")
    assert before[:10] == after[:10] and "2020-06-12" in before[9] and before[10] != after[10]


class Learner:
    def __init__(self):
        self.lessons = []

    def decide(self, obs):
        self.lessons.append(str(obs.dates[-1]))
        return ra.Decision(1, memo=max(self.lessons))


def test_running_june_and_then_january_carries_nothing_back(tmp_path):
    data, january = walk(), {"symbols": "AAA", "start": "2020-01-01", "end": "2020-01-31"}
    backtest(data, tmp_path / "june", Learner, **JUNE)
    with pytest.raises(ra.InputError, match="--start was 2020-06-01, not 2020-01-01"):
        backtest(data, tmp_path / "june", Learner, **january)
    overlapping = backtest(data, tmp_path / "both", Learner, **{**january, "end": "2020-06-30"}, window="3m", step="1m")
    for run in (backtest(data, tmp_path / "january", Learner, **january), overlapping):
        assert all(record["memo"] == record["date"] for record in journal(run))


def test_a_batch_holds_one_date_and_its_class_never_goes_back_in_time(tmp_path):
    sizes = []

    class Together:
        def __init__(self):
            self.latest = np.datetime64("1900-01-01")

        def decide_batch(self, observations):
            [today] = {obs.dates[-1] for obs in observations}
            assert today > self.latest
            self.latest = today
            sizes.append(len(observations))
            return [1] * len(observations)

    data = walk(list("ABC"))
    data = data[(data.symbol != "B") | ~data.date.between("2020-06-03", "2020-06-12")]
    terms = {"symbols": "A,B,C", "start": "2020-06-01", "end": "2020-08-31", "window": "2m", "step": "1m"}
    backtest(data, tmp_path, Together, backend=ra.BackendSettings(batch_size=2), **terms)
    assert sizes[:11] == [2, 2] + [1] * 8 + [2]


def test_bars_after_the_end_change_no_result_and_block_no_resume(tmp_path):
    data = walk(list("ABC"))
    data = data[(data.symbol != "A") | ~data.date.between("2020-03-01", "2020-11-30")]
    terms = {"symbols": "A", "start": "2020-01-01", "end": "2020-10-30", "haircut": 0.5}
    [early] = evidence(backtest(data[data.date <= "2020-10-30"], tmp_path / "a", "buy-and-hold", **terms)).outcomes
    for out in ("a", "b"):
        [late] = evidence(backtest(data, tmp_path / out, "buy-and-hold", **terms)).outcomes
        assert late.delisted and late.equity.tolist() == early.equity.tolist()


def test_a_blind_run_is_the_same_under_another_name_date_and_price_level(tmp_path):
    data = walk(["AAA", "BBB"], last="2020-07-31")
    disguised = data.assign(symbol="Z" + data.symbol, date=data.date - pd.Timedelta(weeks=209))
    disguised[[*PRICES, "volume"]] *= 7.3
    there = {"symbols": "ZAAA", "start": "2016-05-30", "end": "2016-06-28"}
    here = prompts(tmp_path, data, blind=True, history="90d")
    assert here == prompts(tmp_path, disguised, "other", documents=(), blind=True, history="90d", **there)
    assert not re.search(r"AAA|2020|BELL|EVERYONE", "".join(here))
    seen = []
    for name, frame, terms in (("a", data, JUNE), ("b", disguised, there)):
        backtest(frame, tmp_path / name, lambda obs: seen.append(obs) or 1, blind=True, history="90d", **terms)
    for one, other in zip(seen[:21], seen[21:], strict=True):
        for name in one.__dataclass_fields__:
            np.testing.assert_array_equal(getattr(one, name), getattr(other, name))
    assert seen[0].prices[0] == 100
