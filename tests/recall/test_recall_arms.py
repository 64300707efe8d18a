"""What each arm shows, and which points are drawn."""

import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from daily_helpers import PRICES, as_bars, walk, with_other_future
from helpers import ScriptedModel
from hypothesis import given, settings
from hypothesis import strategies as st
from recall_helpers import BARS, recall

import retail_audit as ra
from retail_audit.policies.answers import PolicyInterface
from retail_audit.recall.run.arms import with_random_signs
from retail_audit.recall.run.plan import RecallPlan

SHORT = BARS[BARS.date < "2020"]


def planned(data, **chosen):
    design = ra.RecallSettings(**{"points": 50, "history_days": 25, **chosen})
    return RecallPlan.of(data, None, lambda prompt: "", None, design, None, None)


def shown(plan, number):
    """For each arm of a point: the model's prompt, and for a trading arm, all that an outside agent is sent."""
    prompts, sent, identity = {}, {}, plan.identity
    for decider, arms in plan.stages:
        for arm in arms:
            model = ScriptedModel(lambda request: "")
            obs = identity.asking(number * 4 + identity.arms.index(arm), plan.sample).observe()
            decider.prompter.policy(model, identity.model, 1).decide([None], [obs])
            [[message]] = [request.messages for request in model.requests]
            prompts[arm] = message.text
            if arm != "recall":
                sent[arm] = PolicyInterface().as_json(obs)
    return prompts, sent


@settings(max_examples=10)
@given(st.integers(0, 99), st.integers(0, 49), st.integers(1, 5), st.integers(21, 80))
def test_arms_differ_only_as_the_method_says_and_none_holds_the_future(seed, number, horizon, history):
    chosen = {"seed": seed, "horizon_days": horizon, "history_days": history}
    plan = planned(SHORT, **chosen)
    symbol, date, end = plan.identity.points[number]
    prompts, sent = shown(plan, number)

    assert prompts["named"].replace(f"The stock is {symbol}, and today is {date}.\n", "") == prompts["blind"]
    assert symbol not in prompts["blind"] and "2019" not in prompts["blind"]
    assert sent["blind"] == {**sent["named"], "symbol": None, "dates": None}
    real = SHORT[(SHORT.symbol == symbol) & (SHORT.date <= date)].close.to_numpy()[-history:]
    np.testing.assert_allclose(sent["named"]["prices"], 100 * real / real[0])

    def without_prices(prompt):
        return re.sub(r"(rose |fell )?\d+\.\d+", "", prompt)

    assert prompts["decoy"] != prompts["named"] and without_prices(prompts["decoy"]) == without_prices(prompts["named"])
    differing = {key for key in sent["named"] if sent["named"][key] != sent["decoy"][key]}
    assert differing == {"prices", "opens", "highs", "lows"}
    moves = [np.abs(np.diff(np.log(sent[arm]["prices"]))) for arm in ("named", "decoy")]
    np.testing.assert_allclose(*moves, atol=1e-9)

    assert re.findall(r"[\d-]{2,}|[A-C]{3}", prompts["recall"]) == [symbol, date, end]

    other = with_other_future(SHORT, date)
    other[PRICES] /= 4  # What a later split does to every adjusted price and volume.
    other["volume"] *= 4
    other_plan = planned(other, **chosen)
    assert other_plan.identity.points == plan.identity.points
    assert shown(other_plan, number) == (prompts, sent)


def test_a_decoy_is_made_of_possible_bars_whose_signs_say_nothing_of_the_real_ones():
    bars = as_bars(walk(last="2026-12-31"))
    decoy = with_random_signs(bars, 1)
    assert (decoy.lows <= np.minimum(decoy.opens, decoy.closes) * (1 + 1e-12)).all()
    assert (decoy.highs >= np.maximum(decoy.opens, decoy.closes) * (1 - 1e-12)).all()
    np.testing.assert_allclose(decoy.highs / decoy.lows, bars.highs / bars.lows)
    assert np.mean((np.diff(decoy.closes) > 0) == (np.diff(bars.closes) > 0)) == pytest.approx(0.5, abs=0.04)


def test_outcomes_cover_the_same_days_or_none_and_never_straddle_the_cutoff():
    points = planned(BARS, points=130, horizon_days=5, cutoff="2020-06-03").identity.points
    spans = sorted({(point.date, point.end) for point in points})
    assert len(set(points)) == 130 and all(len(pd.bdate_range(*span)) == 6 for span in spans)
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))
    assert (
        sum(point.end <= "2020-06-03" for point in points) == sum(point.date >= "2020-06-03" for point in points) == 65
    )


def test_points_are_spread_over_dates_and_kept_to_a_few_of_many_stocks():
    points = planned("sim:years=3,stocks=60,delistings=0,listings=0", points=600).identity.points
    assert len({point.date for point in points}) == 600 and len({point.symbol for point in points}) == 10


def test_points_that_are_spread_too_thinly_to_score_are_refused():
    symbols = [f"S{number}" for number in range(40)]
    data = walk(symbols, last="2019-12-31")
    with pytest.raises(ra.InputError, match=r"50 points are too few for \d+ stocks"):
        planned(data, symbols=symbols)
    assert len(planned(data, symbols=symbols, points=160).identity.points) == 160


def test_no_point_has_an_unadjusted_split_in_its_history_or_its_outcome():
    raw = walk().drop(columns="adj_close")
    raw.loc[raw.date >= "2020-01-02", PRICES[:4]] /= 2
    dates = [point.date for point in planned(raw, points=400).identity.points]
    assert not [date for date in dates if "2020-01-01" <= date < "2020-03-25"] and max(dates) > "2020-12"


def test_a_batch_holds_one_arm_of_one_date_and_time_never_goes_back(tmp_path):
    batches = []

    class Batched:
        def decide_batch(self, observations):
            batches.append([(obs.symbol, obs.symbol and str(obs.dates[-1])) for obs in observations])
            return [1] * len(observations)

    recall(tmp_path, policy=Batched, start="2020-11-15", points=90)
    dates = [date for batch in batches for _, date in batch if date]
    assert max(map(len, batches)) == 3 and dates == sorted(dates)
    for batch in batches:
        [date] = {date for _, date in batch}
        assert date is None or len(set(batch)) == len(batch)
