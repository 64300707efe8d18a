"""Signal overlap, the counterparty test and the fingerprint."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import as_table, rule_decisions, rule_table

import retail_audit as ra
from retail_audit.controls.counterparty import predict_actions, trade_against
from retail_audit.controls.signal_overlap import project
from retail_audit.panels.intraday.panel import labels
from retail_audit.signals.features import at_decisions, tabular_features
from retail_audit.signals.forecasters.gbdt import forecast_with_trees
from retail_audit.signals.forecasters.gru import forecast_with_gru
from retail_audit.signals.forecasters.walk_forward import WalkForward

FULL = ra.ScoreSettings(full=True)
REVERTING = "sim:dates=45,stocks=12,minutes=120,reversal=0.4"


@pytest.fixture(scope="module")
def momentum(tmp_path_factory):
    return ra.score(ra.generate(REVERTING, tmp_path_factory.mktemp("run"), policy="momentum"), FULL)


def test_a_policy_that_is_the_reversal_signal_leaves_almost_no_residual():
    found = ra.score(
        rule_table("sim:dates=150,stocks=20,minutes=240,reversal=0.2,tails=0,clustering=0", "reversal"), FULL
    )
    row = found.overlap["reversal"]
    assert row["timing"].estimate == pytest.approx(-found.timing_alpha.estimate)
    assert row["correlation"].estimate == pytest.approx(-np.sqrt(2 / np.pi), abs=0.03)  # A normal and its sign.
    assert abs(row["share_kept"].estimate) < 0.12
    assert abs(row["residual_ex_ante"].estimate) < 0.12 * abs(row["ex_ante"].estimate)


def test_timing_that_no_price_signal_holds_is_kept(tmp_path):
    table = rule_table("sim:dates=30,stocks=10,minutes=240")
    row = ra.score(table.assign(action=table.return_bps < 0), FULL).overlap["reversal"]
    assert row["share_kept"].estimate == pytest.approx(1, abs=0.02)


def test_the_projection_agrees_with_least_squares():
    decisions = rule_decisions(ra.build_panel("sim:dates=6,stocks=5,minutes=120"), "trend")
    random = np.random.default_rng(0)
    signals = [scale * (random.normal(size=decisions.actions.shape) - decisions.actions) for scale in (1e-4, 50)]
    rows = decisions.actions.std(axis=1) > 0
    q, *s = (x[rows] - x[rows].mean(axis=1, keepdims=True) for x in (1 - decisions.actions, *signals))
    fit = sm.OLS(q.ravel(), np.column_stack([x.ravel() for x in s])).fit()
    found = project(decisions, signals)
    assert found.correlation.value == pytest.approx(np.sqrt(fit.rsquared))
    assert found.residual_timing.value == pytest.approx(fit.resid @ decisions.returns_bps[rows].ravel() / rows.sum())


def test_the_forecasters_learn_a_planted_effect(momentum):
    for name in ("gbdt", "gru"):
        row = momentum.overlap[name]
        assert row["timing"].dates == 30
        assert row["forecast_correlation"].low > 0.1
        assert row["share_kept"].high < 0.9
    assert momentum.overlap["all"]["correlation"].estimate >= momentum.overlap["gbdt"]["correlation"].estimate


def test_momentum_can_be_predicted_and_here_it_pays(momentum):
    row = momentum.counterparty["prices"]
    assert row["accuracy"].low > 0.98
    assert row["gain_over_repeat"].low > 0.4
    assert row["earnings"].low < -momentum.ex_ante.estimate < row["earnings"].high
    assert row["break_even_cost"].low > 0
    assert "would erase" in " ".join(str(momentum).split())


def test_a_coin_cannot_be_predicted(tmp_path):
    found = ra.score(ra.export(ra.generate(REVERTING, tmp_path, policy="random")), FULL)
    for name in ("prices", "prices_and_actions"):
        assert found.counterparty[name]["accuracy"].estimate == pytest.approx(0.5, abs=0.025)
    assert "not clearly better" in " ".join(str(found).split())


def test_predictable_is_not_profitable_on_a_random_walk():
    found = ra.score(rule_table("sim:dates=60,stocks=10,minutes=240", "trend"), FULL)
    row = found.counterparty["prices_and_actions"]
    assert found.timing_alpha.high < -40
    assert row["accuracy"].low > 0.8
    assert row["earnings"].sign == 0


def test_a_habit_that_is_not_in_prices_is_found_in_past_actions():
    table = rule_table("sim:dates=20,stocks=10,minutes=120")
    phase = np.repeat(np.random.default_rng(0).integers(0, 2, 200), 11)
    found = ra.score(table.assign(action=(table.step + phase) % 2), FULL).counterparty
    assert found["prices"]["accuracy"].estimate < 0.65 < 0.9 < found["prices_and_actions"]["accuracy"].estimate


def test_the_break_even_cost_by_hand():
    decisions = rule_decisions(ra.build_panel("sim:dates=2,stocks=1,minutes=30"), "trend")
    decisions = replace(decisions, returns_bps=np.array([[-10.0, 20.0]] * 2))
    # The opposite of (long, flat) is (0, 1), and less its exposure it is (-1/2, +1/2): two units traded.
    earnings, break_even = trade_against(decisions, np.array([[1.0, 0.0]] * 2))
    assert (earnings.value, break_even.value) == pytest.approx((15, 7.5))


@pytest.mark.parametrize("dates", [1, 2, 3, 11, 150])
def test_walk_forward_trains_only_on_earlier_dates(dates):
    index = np.repeat(np.arange(dates), 2)
    splits = list(WalkForward().split(index))
    assert all(index[train].max() < index[test].min() for train, test in splits)
    assert sum(test.sum() for _, test in splits) == 2 * (dates - max(1, dates // 3))


def forecasts(panel):
    decisions = rule_decisions(panel, "momentum")
    features = at_decisions(tabular_features, panel.prices, 10, decisions.steps)
    assert features.shape[2] == 38
    guesses = predict_actions(decisions, features, panel.prices[:, 9:-1:10], 0)
    return {
        "gbdt": forecast_with_trees(features, labels(panel, 10), decisions.date_index, 0),
        "gru": forecast_with_gru(panel.prices, 10, decisions.date_index, 0),
        "prices": guesses["prices"],
        "prices_and_actions": guesses["prices_and_actions"],
    }


@pytest.mark.parametrize("date", [4, 7])
def test_corrupting_all_that_comes_later_changes_no_earlier_forecast(date):
    panel = ra.build_panel("sim:dates=12,stocks=10,minutes=120,momentum=0.3")
    start, end = 10 * date, 10 * date + 10
    prices, noise = panel.prices.copy(), np.random.default_rng(0).uniform(50, 200, panel.prices.shape)
    prices[end:], prices[start:end, 50:] = noise[end:], noise[start:end, 50:]  # From this date's step 5 on.
    before, after = forecasts(panel), forecasts(replace(panel, prices=prices))
    for name, original in before.items():
        assert np.isfinite(original[start:end]).all()
        np.testing.assert_array_equal(after[name][:start], original[:start])
        np.testing.assert_array_equal(after[name][start:end, :5], original[start:end, :5])
        assert (after[name][end:] != original[end:]).any()


@pytest.mark.parametrize("rule", ["trend", "contrarian", "momentum", "reversal"])
def test_a_rule_is_its_own_nearest_rule(tmp_path, rule):
    found = ra.score(ra.generate("sim:dates=5,stocks=4", tmp_path, policy=rule))
    assert (found.nearest_rule, found.rule_agreement[rule].estimate) == (rule, 1)
    driver = "day_return" if rule in ("trend", "contrarian") else "last_return"
    assert found.fingerprint[driver].estimate == (1 if rule in ("trend", "momentum") else -1)


def test_a_planted_disposition_effect(tmp_path):
    class SellsWinners:
        entry = 0.0

        def decide(self, obs):
            if not obs.position:
                self.entry = obs.prices[-1]
                return 1
            return obs.seed % 100 >= (60 if obs.prices[-1] > self.entry else 10)

    found = ra.score(ra.generate("sim:dates=30,stocks=10", tmp_path, policy=SellsWinners)).fingerprint
    measured = [found[name].estimate for name in ("gains_realised", "losses_realised", "disposition")]
    assert measured == pytest.approx([0.6, 0.1, 0.5], abs=0.025)
    assert found["flat_steps"].estimate == 1


def test_holding_times_and_time_of_day():
    decisions = rule_decisions(ra.build_panel("sim:dates=2,stocks=1,minutes=70"), "trend")
    actions = np.array([[1, 1, 1, 0, 0, 1], [1, np.nan, 1, 0, 0, 0]])
    found = ra.score(as_table(replace(decisions, actions=actions))).fingerprint
    assert [found[name].estimate for name in ("long_steps", "flat_steps", "time_of_day")] == pytest.approx(
        [2, 2.5, -5 / 6]
    )
