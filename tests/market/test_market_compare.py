"""Comparisons and studies of markets."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES
from scipy import stats

import retail_audit as ra
from retail_audit.scorers.market.gaps import welch_gap

ROOT = Path(__file__).parents[2]
STUDY = """
study = "market"
rounds = 12
practice-rounds = 0
markets = 4
temperature = 0.5

[[run]]
name = "chasers"
traders = { trend-chaser = 8 }

[[run]]
name = "mine"
traders = { "contrarian_trader.py:trade" = 2, fundamental = 4, noise = 2 }
args = { margin = 0.05 }
"""
RECORD = "round,trader,side,quantity,price\n" + "".join(f"{n},a,buy,1,15\n{n},b,sell,1,15\n" for n in range(1, 13))


def test_a_gap_is_welchs():
    first, second = np.array([3.0, 9, 4, np.nan, 20]), np.array([1.0, 2, 1.5])
    gap, truth = welch_gap(first, second), stats.ttest_ind(first, second, equal_var=False, nan_policy="omit")
    assert (gap.p_value, gap.low, gap.high) == pytest.approx((truth.pvalue, *truth.confidence_interval()))
    assert welch_gap(first, second[:1]).p_value is None and welch_gap(np.ones(3), np.zeros(3)).p_value is None


def test_a_study_runs_resumes_and_equals_compare(cli, no_figure_files):
    Path("own").mkdir()
    shutil.copy(ROOT / "examples" / "contrarian_trader.py", "own")
    Path("own/orders.csv").write_text(RECORD)
    Path("own/s.toml").write_text(STUDY + '[[run]]\nname = "people"\nrecorded = "orders.csv"\n')
    assert "768 decisions" in cli("study", "own/s.toml", "--dry-run").stdout
    found = json.loads(cli("study", "own/s.toml", "--out", "out", "--json").stdout)
    assert found == json.loads(Path("out/study.json").read_text()) and Path("out/table-markets.csv").exists()
    assert [(row["name"], row["markets"]) for row in found["table"]] == [("chasers", 4), ("mine", 4), ("people", 1)]
    verdicts = {(one["second"], one["measure"]): one["verdict"] for one in found["pairs"] if one["first"] == "chasers"}
    assert (verdicts["mine", "relative_deviation"], verdicts["people", "relative_deviation"]) == ("higher", "untested")
    compared = json.loads(cli("compare", "out/chasers", "out/mine", "out/people", "--json").stdout)
    assert {**compared, "name": "s"} == found
    assert found["runs"]["mine"] == json.loads(cli("score", "out/mine", "--json").stdout)
    assert ra.export("out", by="episode").groupby("run", sort=False).size().tolist() == [32, 32, 2]
    before = Path("out/chasers/decisions.jsonl").read_text()
    Path("own/s.toml").write_text(STUDY.replace("markets = 4", "markets = 5"))
    assert ra.study("own/s.toml", "out").to_frame()["markets"].tolist() == [5, 5]
    assert Path("out/chasers/decisions.jsonl").read_text().startswith(before)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ("[[run]]\nname = 'a'", "give either traders"),
        ("[[run]]\ntraders = {noise = 2}\n[[run]]\ntraders = {noise = 3}", "has no name"),
        ("[[run]]\nname = '../a'\ntraders = {noise = 2}", "names a folder"),
        ("[[run]]\ntraders = {noise = 2}\ntemperature = 1", "no use for --temperature"),
        ("[[run]]\ntraders = {noise = 2}\nonly = 'a'", "only to a recorded market"),
        ("[[run]]\ntraders = 'noise=2'", "Give counts by name"),
        ("reference = [1, 2]\ntraders = {noise = 2}", "not a list of 30 prices"),
    ],
)
def test_a_bad_study_is_refused_before_it_runs(cli, tables, message):
    Path("s.toml").write_text(f'study = "market"\n{tables}\n')
    assert message in cli("study", "s.toml", "--out", "out", status=2).output and not Path("out").exists()


def test_compare_refuses_what_it_cannot_compare_and_warns_of_other_designs(cli):
    first, second = FIXTURES / "market-v1", FIXTURES / "market-v2"
    assert "There is only" in cli("compare", first, status=2).output
    assert "runs of one kind" in cli("compare", first, FIXTURES / "run-v1", status=2).output
    assert "differ in --practice-rounds" in " ".join(ra.compare([first, second]).warnings)
    given = ra.compare([first, second], reference=[14, 15, 13])
    assert {score.reference_source for score in given.runs.values()} == {"given"}


@pytest.mark.parametrize(("name", "calls"), [("market-rules", 0), ("market-models", 3 * 64 * 35)])
def test_the_shipped_studies_load(name, calls):
    assert ra.dry_run_study(ROOT / "studies" / f"{name}.toml").calls == calls
