"""What each setting of a study does, and the figures that set runs beside each other."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import literal_scores, rule_decisions, rule_table
from scipy import stats
from statsmodels.stats.multitest import multipletests

import retail_audit as ra
from retail_audit.audit.score.verdict import Estimator
from retail_audit.audit.study.factors import factor_effects

MARKET = "sim:dates=20,stocks=3,minutes=120"
# With a memory it keeps its position until the day's trend turns. Its `mood` changes only a few random actions.
AGENT = """
from retail_audit import Decision

def decide(obs, mood=0):
    rose = obs.prices[-1] > (obs.prices[0] if obs.memory else obs.prices[-11:][0])
    return Decision(int(rose != (obs.seed % 50 == mood)), memo="noted")
"""
STUDY = f"""
data = "{MARKET}"
policy = "agent.py:decide"
[[grid]]
memory = [0, 1]
args = [{{mood = 0}}, {{mood = 1}}]
"""


def test_a_study_tells_persistence_from_worse_timing(cli, no_figure_files):
    Path("agent.py").write_text(AGENT)
    Path("study.toml").write_text(STUDY)
    study = ra.study("study.toml", "out")
    memory, mood = study.factors
    assert (memory.factor, memory.baseline, memory.level, memory.pairs) == ("memory", 0, 1, ((1, 3), (2, 4)))
    assert (mood.factor, mood.baseline, mood.level, mood.pairs) == ("args.mood", 0, 1, ((1, 2), (3, 4)))

    tables = [ra.export(f"out/runs/{one.repeats[0].run}") for one in study.conditions]
    days = [literal_scores(t.assign(action=t.action.astype(float), return_bps=t["return"] * 1e4), 11) for t in tables]
    for key, column in (("switches_all", "switches"), ("timing_alpha_all", "alpha")):
        by_date = [one.groupby("date")[column].mean() for one in days]
        test, found = (
            stats.ttest_rel((by_date[2] + by_date[3]) / 2, (by_date[0] + by_date[1]) / 2),
            memory.differences[key],
        )
        assert [found.low, found.high] == pytest.approx(test.confidence_interval())
        raw = [test.pvalue, mood.differences[key].p_value]
        assert [memory.adjusted_p[key], mood.adjusted_p[key]] == pytest.approx(multipletests(raw, method="holm")[1])
    switching = [one.switching.sum() for one in days]
    assert [one.switching_stock_days for one in study.conditions] == switching
    assert memory.switching_stock_days == (np.mean(switching[:2]), np.mean(switching[2:]))
    assert [one.timing_alpha_all.estimate for one in study.conditions] == pytest.approx([d.alpha.mean() for d in days])
    points = [(one.portfolio_return.estimate, one.ic.estimate) for one in study.conditions]
    assert study.portfolio_ic_correlation == pytest.approx(stats.pearsonr(*np.transpose(points)).statistic)

    for output in (" ".join(str(study).split()), Path("out/study.html").read_text()):
        assert "With memory=1 in place of memory=0, the policy switches less" in output
        assert "The paper" in output.split("the policy switches less")[1][:60]
        assert "No change in ex-ante timing is detected" in output
        assert "No other setting clearly changes" in output


def test_only_finished_conditions_that_differ_in_one_setting_are_paired():
    run = [rule_decisions(ra.build_panel("sim:dates=3,stocks=2,minutes=60"), "momentum")]
    settings = [
        {"model": "a"},
        {"model": "a", "state": "ledger"},
        {"model": "b", "state": "account"},
        {"model": "b", "state": "ledger"},
        {"model": "b"},
        {"policy": "trend"},
    ]
    found = factor_effects(settings, [run, run, run, run, None, run], Estimator(ra.ScoreSettings()))
    assert [(one.factor, one.baseline, one.level, one.pairs) for one in found] == [
        ("model", "a", "b", ((2, 4),)),
        ("state", "price", "ledger", ((1, 2),)),
        ("state", "ledger", "account", ((4, 3),)),
    ]


@pytest.mark.parametrize("repeats", [1, 2])
def test_a_setting_that_only_makes_decisions_fail_changes_nothing(repeats):
    whole = rule_decisions(ra.build_panel(f"{MARKET},reversal=0.4"), "momentum")
    failed = np.random.default_rng(0).random((repeats, *whole.actions.shape)) < 0.3
    patchy = [replace(whole, actions=np.where(one, np.nan, whole.actions)) for one in failed]
    [memory] = factor_effects([{}, {"memory": 5}], [[whole], patchy], Estimator(ra.ScoreSettings()))
    assert [one.estimate for one in memory.differences.values()] == [0] * 5
    assert set(memory.adjusted_p.values()) == {1}


def test_compare_gives_the_rate_of_agreement_and_the_correlation_with_ic():
    tables = {rule: rule_table(MARKET, rule) for rule in ("trend", "momentum", "reversal")}
    tables["trend"].loc[::9, "action"] = np.nan
    found = ra.compare(tables)
    same = (tables["trend"].action == tables["momentum"].action)[tables["trend"].action.notna()]
    assert (found.pairs[0].agreement.estimate, found.pairs[0].agreement.n) == (pytest.approx(same.mean()), len(same))
    assert found.pairs[2].agreement.estimate == 0
    alone = pd.DataFrame([{k: v.estimate for k, v in ra.score(one).cross_section.items()} for one in tables.values()])
    assert found.portfolio_ic_correlation == pytest.approx(alone.ic.corr(alone.portfolio_return))
    assert f"{same.mean():.1%}" in str(found)
    apart = ra.compare([tables["trend"], rule_table(MARKET, horizon=20)])
    assert (apart.pairs[0].agreement.estimate, apart.portfolio_ic_correlation) == (None, None)
