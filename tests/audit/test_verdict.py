"""The verdict in worlds whose truth is known."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from helpers import as_table, rule_decisions, rule_table

import retail_audit as ra
from retail_audit.audit.score.verdict import Estimator, judge, measure_split
from retail_audit.panels.intraday.simulate import SimulatedMarket, simulate

WORLDS = 400


@cache
def null_world(seed):
    panel = simulate(SimulatedMarket(dates=20, stocks=6, minutes=240, seed=seed))
    return rule_decisions(panel, "trend"), panel.prices[:, 9:230:10] < 99


@pytest.mark.parametrize("trouble", ["none", "fails while down 1%", "log ends once down 1%"])
def test_trend_looks_adverse_by_the_papers_measure_but_ex_ante_covers_zero(trouble):
    covered, flagged, alphas = [], [], []
    for seed in range(WORLDS):
        decisions, down = null_world(seed)
        lost = {"none": False, "fails while down 1%": down}.get(trouble, np.maximum.accumulate(down, axis=1))
        decisions = replace(decisions, actions=np.where(lost, np.nan, decisions.actions))
        split = measure_split(decisions, Estimator(ra.ScoreSettings()))
        covered.append(judge(decisions, split) == "undetected")
        flagged.append(split.timing_alpha.high < 0)
        alphas.append(split.timing_alpha.estimate)
    assert np.mean(alphas) < -35
    assert np.mean(flagged) > 0.98
    assert 0.925 <= np.mean(covered) <= 0.975


def test_a_log_that_ends_scores_like_one_that_fails():
    decisions, down = null_world(0)
    stopped = np.maximum.accumulate(down, axis=1)
    failing = as_table(replace(decisions, actions=np.where(stopped, np.nan, decisions.actions)))
    failed, ended = ra.score(failing), ra.score(failing.dropna())
    assert failed.failed_decisions == stopped.sum() > 0
    assert (ended.failed_decisions, ended.steps) == (0, 23)
    assert ended.ex_ante.estimate == pytest.approx(failed.ex_ante.estimate)
    assert ended.ex_ante.low == pytest.approx(failed.ex_ante.low)


def test_drift_is_not_mistaken_for_skill():
    assert ra.score(rule_table("sim:dates=300,stocks=20,minutes=120,drift_bps=300", "trend")).verdict == "undetected"


@pytest.mark.parametrize(("planted", "sign", "verdict"), [("momentum", 1, "favourable"), ("reversal", -1, "adverse")])
def test_planted_skill_shows_up_in_ex_ante_at_its_size(planted, sign, verdict):
    table = rule_table(f"sim:dates=200,stocks=20,minutes=240,{planted}=0.15", "momentum")
    found = ra.score(table)
    # The next return is 0.15 times the last, and the rule is half a unit from its mean on the same side.
    planted_bps = sign * 0.15 * 23 * table.return_bps.abs().mean() / 2
    assert found.verdict == verdict
    assert found.ex_ante.estimate == pytest.approx(planted_bps, rel=0.15)
    assert found.switch_timing.estimate == pytest.approx(planted_bps / 2, rel=0.2)
    assert "which stocks were held" not in " ".join(str(found).split())


def picker_table():
    table = rule_table("sim:dates=30,stocks=10,minutes=120")
    table["action"] = table.groupby(["date", "symbol"]).return_bps.transform("sum").gt(0).astype(int)
    return table


def test_a_stock_picker_that_never_switches_is_unscorable():
    found = ra.score(picker_table())
    assert (found.verdict, found.timing_alpha.estimate, found.switch_timing.estimate) == ("unscorable", None, 0)
    assert found.ex_ante.low > 0


def test_picking_is_not_reported_as_timing(tmp_path):
    table = picker_table()
    table.loc[0, "action"] = 1 - table.action[0]
    found = ra.score(table, report=tmp_path / "page.html")
    assert found.verdict == "favourable"
    assert "Under a quarter of the stock-days switch" in found.warnings[0]
    assert "its choice of what to hold and when earned" in (tmp_path / "page.html").read_text()
    assert "which stocks were held, and not from when" in found.summary[-1]


@pytest.mark.parametrize("rule", ["always-flat", "always-long"])
def test_a_constant_policy_has_no_score_rather_than_zero(rule):
    found = ra.score(rule_table("sim:dates=10,stocks=2,minutes=60", rule))
    assert found.verdict == "unscorable"
    assert [found.timing_alpha.estimate, found.timing_alpha_all.estimate, found.switches] == [None] * 3
    assert found.timing_alpha.reason == found.reasons["switches"] == "no stock-day switches"
    assert "0 bps" not in str(found)


def test_one_date_gives_the_papers_figure_and_no_verdict():
    found = ra.score(rule_table("sim:dates=1,stocks=10"))
    assert found.verdict == "unscorable"
    assert found.timing_alpha.estimate < 0
    assert (found.timing_alpha.low, found.ex_ante.estimate) == (None, None)
    assert "two dates" in found.ex_ante.reason


def test_two_dates_give_a_verdict_and_a_warning():
    found = ra.score(rule_table("sim:dates=2,stocks=10"))
    assert found.ex_ante.low < found.ex_ante.estimate < found.ex_ante.high
    assert "only 2 dates" in found.warnings[0]


def test_failures_are_never_flats():
    found = ra.score(rule_table("sim:dates=3,stocks=2,minutes=60").assign(action=None))
    assert (found.verdict, found.exposure, found.failed_decisions) == ("unscorable", None, 30)
