"""Each control, in a world where its right answer is known."""

import base64
import json
import re
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, as_table, bars, ragged_table, rule_decisions, rule_table
from scipy import stats
from statsmodels.stats.power import TTestPower

import retail_audit as ra
from retail_audit.controls import registry
from retail_audit.controls.placebo import placebo_market
from retail_audit.controls.registry import Control
from retail_audit.scorers.inference.power import power_of
from retail_audit.scorers.inference.statistic import mean

PLACEBO = ra.RunSettings(placebo=True)


def alpha(actions, returns):
    return np.sum((actions - np.mean(actions)) * returns)


def covers(found, value):
    return found.low < value < found.high


def test_shuffles_equal_the_mean_over_every_deal():
    decisions = rule_decisions(ra.build_panel("sim:dates=3,stocks=3,minutes=60"), "trend")
    found = ra.score(as_table(decisions))
    p, r, dates = decisions.actions, decisions.returns_bps, decisions.dates
    switching = np.flatnonzero(p.std(axis=1) > 0)
    assert 0 < len(switching) < 9
    pairs = [(i, j) for i in switching for j in range(9) if i != j]
    expected = {
        "complement": np.mean([alpha(1 - p[i], r[i]) for i in switching]),
        "shuffle_global": np.mean([alpha(p[i], r[j]) for i, j in pairs]),
        "shuffle_same_date": np.mean([alpha(p[i], r[j]) for i, j in pairs if dates[i] == dates[j]]),
        "shuffle_within_day": np.mean(
            [alpha(np.array(order), r[i]) for i in switching for order in permutations(p[i])]
        ),
        "matched_random": np.mean(
            [alpha(p[i], r[i]) - alpha(np.array(order), r[i]) for i in switching for order in permutations(p[i])]
        ),
    }
    assert {name: found.controls[name].estimate for name in expected} == pytest.approx(expected, abs=1e-9)
    assert found.controls["complement"].low == pytest.approx(-found.timing_alpha.high)


def test_the_global_shuffles_interval_leaves_out_a_dates_returns_as_well_as_its_schedules():
    table = rule_table("sim:dates=5,stocks=3,minutes=90", "momentum").drop([3, 20, 21])
    replicates = [
        ra.score(table[table.date != date]).controls["shuffle_global"].estimate for date in table.date.unique()
    ]
    assert ra.score(table).controls["shuffle_global"].standard_error == pytest.approx(np.sqrt(4 * np.var(replicates)))


@pytest.mark.parametrize("interval", ["jackknife", "bootstrap"])
def test_timing_the_market_survives_the_same_date_shuffle_but_not_the_global_one(interval):
    table = rule_table("sim:dates=80,stocks=20,minutes=240,factor=0.5")
    market = table.groupby(["date", "step"]).return_bps.transform("mean")
    noise = np.random.default_rng(0).random(len(table)) < 0.2
    found = ra.score(table.assign(action=(market > 0) ^ noise), ra.ScoreSettings(interval=interval))
    intact = found.timing_alpha.estimate
    assert intact > 100
    assert found.controls["shuffle_same_date"].estimate == pytest.approx(intact, rel=0.05)
    assert abs(found.controls["shuffle_global"].estimate) < 0.05 * intact
    assert found.controls["shuffle_global"].high < 0.15 * intact


def test_timing_single_stocks_survives_neither_shuffle():
    table = rule_table("sim:dates=40,stocks=20,minutes=240,factor=0")
    found = ra.score(table.assign(action=table.return_bps > 0))
    for name in ("shuffle_same_date", "shuffle_global"):
        assert abs(found.controls[name].estimate) < 0.02 * found.timing_alpha.estimate


def test_the_delay_removes_bounce_and_keeps_slower_timing(tmp_path):
    market = "sim:dates=60,stocks=10,minutes=240"
    bounce = ra.score(ra.generate(f"{market},bounce_bps=12", tmp_path / "bounce", policy="reversal"))
    assert bounce.verdict == "favourable"
    assert bounce.controls["undelayed_ex_ante"].low > 15
    assert covers(bounce.controls["delayed_ex_ante"], 0)
    assert "may be bid-ask bounce" in " ".join(str(bounce).split())

    slow = ra.score(ra.generate(f"{market},reversal=0.2", tmp_path / "slow", policy="reversal"))
    assert slow.controls["delayed_ex_ante"].low > 0.6 * slow.controls["undelayed_ex_ante"].estimate > 0
    assert "survives, so" in " ".join(str(slow).split())


def test_delayed_labels_are_one_minute_later_at_both_ends(tmp_path):
    run = ra.generate(SMALL, tmp_path, policy="momentum")
    table, prices = ra.export(run).query("step < 5"), ra.build_panel(SMALL).prices
    late = [day[(t + 1) * 10 + 1 - 1] / day[t * 10 + 1 - 1] - 1 for day in prices for t in range(1, 5)]
    controls = ra.score(run).controls
    assert controls["undelayed_ex_ante"].estimate == pytest.approx(ra.score(table).ex_ante.estimate)
    assert controls["delayed_ex_ante"].estimate == pytest.approx(
        ra.score(table.assign(**{"return": late})).ex_ante.estimate
    )


def test_coarse_bars_have_no_one_minute_delay(tmp_path):
    run = ra.generate(bars(dates=["2024-03-04", "2024-03-05"], every=5), tmp_path, policy="momentum")
    assert ra.score(run).controls["delayed_ex_ante"].reason == "needs a generated run on one-minute bars"


def test_the_placebo_keeps_sizes_and_co_movement():
    real = ra.build_panel("sim:dates=4,stocks=3")
    before, after = (
        (p.prices[:, 1:] / p.prices[:, :-1] - 1).reshape(4, 3, -1) for p in (real, placebo_market(real, 0))
    )
    np.testing.assert_allclose(np.abs(after), np.abs(before), atol=1e-12)
    np.testing.assert_allclose(after[:, 0] * after[:, 1], before[:, 0] * before[:, 1], atol=1e-12)
    flipped = (before * after).sum(axis=1) < 0
    assert flipped.mean() == pytest.approx(0.5, abs=0.05)
    assert (flipped[0] == flipped[1]).mean() == pytest.approx(0.5, abs=0.1)


def real_and_placebo(data, folder, policy):
    real = ra.generate(data, folder / "real", policy=policy)
    return real, ra.generate(data, folder / "placebo", policy=policy, settings=PLACEBO)


def test_the_placebo_agrees_with_trends_hindsight(tmp_path):
    real, placebo = real_and_placebo("sim:dates=80,stocks=10,minutes=240", tmp_path, "trend")
    found = ra.score(real, placebo=placebo).placebo
    assert found["timing_alpha_all"].high < -25
    assert covers(found["timing_alpha_all"], found["hindsight"].estimate)
    assert covers(found["placebo_minus_hindsight"], 0)
    assert ra.compare([placebo, real]).pairs[0].placebo == found
    assert "placebo market" in " ".join(ra.score(placebo).warnings)


def test_the_placebo_on_real_bars(real_bars, tmp_path):
    real, placebo = real_and_placebo(real_bars("us_50_1min"), tmp_path, "trend")
    found = ra.score(real, placebo=placebo).placebo
    assert covers(found["timing_alpha_all"], -37)
    assert covers(found["placebo_minus_hindsight"], 0)


def test_the_placebo_removes_planted_predictability(tmp_path):
    real, placebo = real_and_placebo("sim:dates=40,stocks=10,minutes=240,momentum=0.3", tmp_path, "momentum")
    found = ra.score(real, placebo=placebo)
    assert (found.verdict, ra.score(placebo).verdict) == ("favourable", "undetected")
    assert covers(found.placebo["real_minus_placebo"], found.ex_ante.estimate)


@pytest.mark.parametrize(
    ("data", "policy", "phrase"), [(SMALL + ",seed=1", "trend", "prices differ"), (SMALL, "random", "audits")]
)
def test_another_runs_placebo_is_refused(tmp_path, data, policy, phrase):
    real = ra.generate(SMALL, tmp_path / "real", policy="trend")
    with pytest.raises(ra.InputError, match=phrase):
        ra.score(real, placebo=ra.generate(data, tmp_path / "placebo", policy=policy, settings=PLACEBO))


@pytest.mark.parametrize("seed", range(3))
def test_ic_and_portfolio_return_agree_with_scipy_and_pandas(seed):
    table = ragged_table(seed).assign(return_bps=lambda t: t.return_bps.round(-1))  # With ties.
    found, moments = ra.score(table).cross_section, table.dropna().groupby(["date", "step"])
    ic = moments.apply(
        lambda m: (
            stats.spearmanr(m.action, m.return_bps)[0] if m.action.nunique() > 1 < m.return_bps.nunique() else np.nan
        )
    )
    excess = moments.apply(lambda m: m.return_bps[m.action == 1].mean() - m.return_bps.mean())
    assert found["ic"].estimate == pytest.approx(ic.groupby("date").mean().mean())
    assert found["portfolio_return"].estimate == pytest.approx(excess.groupby("date").sum().mean())


def test_long_only_return_its_parts_and_costs():
    day = rule_table("sim:dates=1,stocks=1,minutes=70")
    day = day.assign(action=[1, None, 1, 0, 0, 1], return_bps=[10, 99, 20, -5, 15, 30])
    found = ra.score(day, ra.ScoreSettings(cost_bps=2)).returns
    expected = {"long_only": 60, "from_exposure": 0.6 * 70, "from_timing": 18, "trades": 4, "net": 52}
    assert {name: part.estimate for name, part in found.items()} == pytest.approx(expected)


@pytest.mark.parametrize("dates", [3, 5, 11, 150])
def test_power_agrees_with_statsmodels(dates):
    found = ra.Estimate(estimate=0, standard_error=7.0, dates=dates)
    spread, power = 7 * np.sqrt(dates), power_of(found, 4)
    assert TTestPower().power(power.detectable_bps / spread, dates, 0.05) == pytest.approx(0.8, abs=1e-3)
    assert power.dates_needed == pytest.approx(np.ceil(TTestPower().solve_power(4 / spread, None, 0.05, 0.8)), abs=1)
    assert power_of(replace(found, standard_error=None, reason="why"), 4).reason == "why"


def test_a_control_is_one_function_and_one_line(cli, monkeypatch):
    def first_step(decisions):
        return mean(decisions, decisions.returns_bps[:, 0], decisions.scored)

    added = Control("first_step", "First return of each {stock_day}", first_step)
    monkeypatch.setattr(registry, "CONTROLS", (*registry.CONTROLS, added))
    run = ra.generate("sim:dates=4,stocks=3,minutes=60", "run", policy="momentum")
    first = 1e4 * ra.export(run).query("step == 1")["return"].mean()

    found = json.loads(cli("score", run, "--json").stdout)["controls"]
    assert list(found) == [control.name for control in registry.CONTROLS]
    assert found["first_step"]["estimate"] == pytest.approx(first)
    assert re.search(rf"First return of each stock-day +{re.escape(f'{first:+.1f}')}", str(ra.score(run)))
    ra.score(run, report="page.html")
    page = Path("page.html").read_text()
    forest = base64.b64decode(re.search(r'<img alt="Estimates[^>]*base64,([^"]+)', page)[1]).decode()
    assert "First return of each stock-day" in page
    assert "First return of each stock-day" in forest
