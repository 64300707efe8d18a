"""A study from Python: its names, its pivots, and its tables for a paper."""

import json
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import retail_audit as ra

pytestmark = pytest.mark.usefixtures("no_figure_files")
DATA = "sim:dates=5,stocks=3,minutes=90,momentum=0.3"


@pytest.fixture(autouse=True)
def no_charts(monkeypatch, tmp_path):
    monkeypatch.setattr("retail_audit.reports.write._image", lambda chart, narrow=False: "data:,")
    monkeypatch.chdir(tmp_path)


def lagging(obs, minutes=1):
    return int(obs.prices[-1] > obs.prices[-1 - minutes])


def runs_of(study):
    return [Path("out/runs", one.repeats[0].run) for one in study.conditions]


def test_a_dict_gives_the_study_that_its_file_gives():
    Path("study.toml").write_text(f'data = "{DATA}"\n[[grid]]\npolicy = ["trend", "random"]\nhorizon = [10, 20]')
    grid = {"policy": ("trend", "random"), "horizon": np.array([10, 20]), "memory": None}
    assert ra.study({"data": DATA, "grid": [grid]}, "out") == ra.study("study.toml", "from-file")
    assert ra.dry_run_study({"data": DATA, **grid}) == ra.dry_run_study("study.toml")


def test_a_dict_takes_data_in_memory_and_functions_even_of_one_name():
    policies = [partial(lagging, minutes=1), partial(lagging, minutes=5)]
    grids = [{"policy": policies}, {"model": lambda prompt: f"ACTION: {len(prompt) % 2}"}]
    study = ra.study({"data": ra.build_panel(DATA), "grid": grids}, "out")
    assert [one.name for one in study.conditions] == ["lagging", "lagging (2)", "py:<lambda>"]
    alone = ra.score(ra.generate(DATA, "alone", policy=policies[1]))
    assert study.conditions[1].ex_ante == alone.ex_ante != study.conditions[0].ex_ante
    grids[0]["policy"].reverse()
    ra.study({"data": ra.build_panel(DATA), "grid": grids}, "out")
    assert len(list(Path("out/runs").iterdir())) == 3


class Lagging:
    def __init__(self, minutes):
        self.minutes = minutes

    def decide(self, obs):
        return lagging(obs, self.minutes)


def test_a_dict_takes_objects_that_decide_and_a_series_as_a_list():
    study = ra.study({"data": DATA, "policy": [Lagging(1), Lagging(5)], "horizon": pd.Series([10, 30])}, "out")
    assert study.to_frame().groupby(["policy", "horizon"])["ex_ante"].first().nunique() == 4


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"policy": "trend", "horizons": 5}, 'Did you mean "horizon"?'),
        ({"policy": "trend", 5: 1}, "Give keys as text"),
        ({"policy": 5}, "policy is 5"),
        ({"policy": "trend", "horizon": range(10**9)}, "more runs than the limit"),
        ({"policy": "trend", "name": " "}, "Give text of 1 to 120"),
        ({"name": "Mine", "grid": [{"policy": "trend"}]}, r"Move it below a \[\[grid"),
        ({"policy": ["trend", "random"], "name": ["A"]}, "name lists 1, but policy lists 2"),
        ({"policy": ["trend", "random"], "horizon": [5, 10], "name": list("ABCD")}, "policy lists 2 and horizon"),
    ],
)
def test_a_bad_dict_is_refused_before_anything_runs(keys, said):
    with pytest.raises(ra.InputError, match=said):
        ra.study({"data": DATA, **keys}, "out")
    assert not Path("out").exists()


def test_names_reach_tables_headings_and_compare_and_a_new_name_runs_nothing():
    grids = [
        {"policy": ["trend", "reversal"], "name": ["Follower", "Fader"]},
        {"policy": "momentum", "horizon": [10, 30], "name": "Every {horizon} min"},
        {"policy": "random", "horizon": [10, 30], "name": "Coin"},
    ]
    study = ra.study({"data": DATA, "grid": grids}, "out")
    names = ["Follower", "Fader", "Every 10 min", "Every 30 min", "Coin (horizon=10)", "Coin (horizon=30)"]
    assert list(study.to_frame()["name"]) == list(pd.read_csv("out/exports/table-conditions.csv")["Condition"]) == names
    assert "Fader & " in Path("out/exports/table-conditions.tex").read_text()
    assert "minus that of Follower" in str(study)
    runs = runs_of(study)
    assert "Timing audit of Fader" in ra.score(runs[1])._repr_html_()
    compared = ra.compare(runs[:2])
    assert [(run.name, run.policy) for run in compared.runs] == [("Follower", "trend"), ("Fader", "reversal")]
    assert [run.name for run in ra.compare({"a": runs[0], "b": runs[1]}).runs] == ["a", "b"]

    journal = (runs[0] / "decisions.jsonl").stat().st_mtime_ns
    renamed = ra.study({"data": DATA, "grid": [{"policy": "trend", "name": "Other"}, {"policy": "reversal"}]}, "out")
    assert runs_of(renamed) == runs[:2] and (runs[0] / "decisions.jsonl").stat().st_mtime_ns == journal
    assert [ra.score(run).name for run in runs[:2]] == ["Other", "reversal"]


def test_a_single_run_can_be_named_and_namesakes_are_told_apart(cli):
    for out, policy in (("one", "trend"), ("two", "random")):
        cli("generate", "--data", DATA, "--policy", policy, "--out", out, "--name", "Mine")
    assert [run["name"] for run in json.loads(cli("compare", "one", "two", "--json").stdout)["runs"]] == [
        "Mine (one)",
        "Mine (two)",
    ]
    identity = ra.score("one").provenance["run"]["identity_hash"]
    assert ra.score(ra.generate(DATA, "one", policy="trend")).name == "Mine"
    renamed = ra.score(ra.generate(DATA, "one", policy="trend", name="Yours"))
    assert (renamed.name, renamed.provenance["run"]["identity_hash"]) == ("Yours", identity)
    assert "Yours minus Mine" in str(ra.compare(["one", "two"]))


def test_a_pivot_and_a_plot_put_each_condition_in_its_place():
    grids = [{"policy": ["trend", "reversal"], "horizon": [30, 10]}, {"policy": "trend", "horizon": 15}]
    study = ra.study({"data": DATA, "grid": [*grids, {"policy": "random"}]}, "out")
    alone = {
        (policy, horizon): ra.score(ra.generate(DATA, f"{policy}{horizon}", policy=policy, settings=settings)).ex_ante
        for policy, horizon in [("trend", 10), ("trend", 15), ("trend", 30), ("reversal", 10), ("reversal", 30)]
        for settings in [ra.RunSettings(horizon=horizon)]
    }
    pivot = pd.read_csv("out/exports/table-pivot-horizon-ex-ante.csv", index_col=0)
    assert list(pivot.index) == ["trend", "reversal"]
    assert list(pivot)[::3] == ["horizon=10", "horizon=15", "horizon=30"]
    for (policy, horizon), found in alone.items():
        cells = [pivot.loc[policy, f"horizon={horizon}{end}"] for end in ("", " low", " high")]
        assert cells == [found.estimate, found.low, found.high]
    assert np.isnan(pivot.loc["reversal", "horizon=15"])

    [axes] = study.figures()["ex-ante-by-horizon"].axes
    [dots] = [line for line in axes.lines if line.get_label() == "policy=trend"]
    assert list(dots.get_ydata()) == [alone["trend", horizon].estimate for horizon in (10, 15, 30)]
    assert dots.get_xdata() == pytest.approx([10, 15, 30], abs=0.5)


def test_a_name_that_a_row_shares_labels_it():
    grids = [{"policy": "trend", "name": "Follower"}, {"policy": "random", "name": "Coin"}]
    study = ra.study({"data": DATA, "horizon": [10, 30], "grid": grids}, "out")
    pivot = study.tables()["pivot-horizon-ex-ante"]
    assert pivot[["Condition", "policy"]].to_numpy().tolist() == [["Follower", "trend"], ["Coin", "random"]]


def test_memory_that_is_off_is_not_drawn_as_a_number():
    study = ra.study({"data": DATA, "policy": "random", "memory": [5, "off", 0]}, "out")
    [axes] = study.figures()["ex-ante-by-memory"].axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["off", "0", "5"]
    assert not any(key.startswith("pivot") for key in study.tables())


def test_a_studys_csv_has_a_column_for_each_factor_with_its_defaults():
    grids = [{"policy": "trend", "horizon": [10, 30]}, {"policy": lagging, "args": [{"minutes": 2}, {"minutes": 4}]}]
    study = ra.study({"data": DATA, "grid": grids}, "out")
    for name in ("conditions", "switching", "ex-ante"):
        table = pd.read_csv(f"out/exports/table-{name}.csv")
        assert list(table["horizon"]) == [10, 30, 10, 10]
        assert list(table["args.minutes"].fillna(0)) == [0, 0, 2, 4]
        assert list(table["policy"]) == ["trend", "trend", "lagging", "lagging"]
    table = pd.read_csv("out/exports/table-conditions.csv")
    assert list(table["Ex-ante low"]) == [one.ex_ante.low for one in study.conditions]
    assert list(study.to_frame()["ex_ante_low"]) == list(table["Ex-ante low"])
    assert list(study.to_frame()["horizon"]) == [10, 30, 10, 10]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_export_stacks_a_studys_runs_under_their_factors(cli, suffix):
    grids = [{"policy": "random", "state": ["price", "ledger"], "repeats": 2}, {"policy": "trend", "name": "=Mine"}]
    study = ra.study({"data": DATA, "grid": grids}, "out")
    for _ in range(2):
        assert "Wrote 75 episodes" in cli("export", "out", "--by", "episode", "--out", f"all.{suffix}").stderr
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet, "jsonl": partial(pd.read_json, lines=True)}[suffix]
    days = read(f"all.{suffix}")
    assert list(days)[:5] == ["condition", "policy", "state", "repeat", "date"]
    assert days["condition"].iloc[-1] == ("'=Mine" if suffix == "csv" else "=Mine")
    means = days.groupby("condition", sort=False)["ex_ante_bps"].mean()
    assert list(means) == pytest.approx([one.ex_ante.estimate for one in study.conditions])
    decisions = ra.export("out")
    assert len(decisions) == sum(one.decisions for one in study.conditions)
    assert list(decisions["trades"].notna()) == list(decisions["state"] == "ledger")


def test_export_says_what_is_wrong_with_a_studys_folder():
    ra.study({"data": DATA, "policy": "trend"}, "out")
    for text in ("{", "[]", '{"conditions": [{"name": "x"}]}'):
        Path("out/study.json").write_text(text)
        with pytest.raises(ra.InputError, match=r"study.json is damaged"):
            ra.export("out")
    Path("out/study.json").unlink()
    with pytest.raises(ra.InputError, match="Repeat its study command"):
        ra.export("out")


def test_a_name_takes_the_samples_settings_as_they_were_given():
    sample = {"data": DATA, "seed": 7, "stock_days": 6, "after": date(2000, 1, 1)}
    study = ra.study({**sample, "policy": "trend", "name": "{seed} {stock_days} {stock-days} {after} {a-b}"}, "out")
    assert study.conditions[0].name == "7 6 6 2000-01-01 {a-b}"


def test_a_pivot_or_plot_of_part_of_a_study_says_which_part():
    grids = [{"policy": ["trend", "reversal"], "horizon": [10, 30], "state": "ledger"}, {"policy": "random"}]
    ra.study({"data": DATA, "grid": [*grids, {"policy": "momentum", "memory": [1, 2]}]}, "out")
    shows = pd.read_csv("out/exports/index.csv", index_col="file")["shows"]
    assert "by policy and horizon, at state=ledger, in" in shows["table-pivot-horizon-ex-ante.csv"]
    assert "by memory, at policy=momentum, state=price, horizon=10, with" in shows["figure-ex-ante-by-memory.pdf"]


def test_a_studys_csv_says_which_figure_and_which_condition_a_row_holds():
    def sampler(obs):
        chance = 0.2 + 0.6 * lagging(obs)
        return ra.Decision(int(np.random.default_rng(obs.seed).random() < chance), probability=chance)

    grid = {"policy": [sampler, "trend"], "horizon": [10, 15], "repeats": 2}
    study = ra.study({"data": DATA, "sampled": True, **grid}, "out")
    tables, conditions = study.tables(), study.to_dict()["conditions"]
    overview = tables["conditions"]
    assert list(overview["Ex-ante basis"]) == ["expected_ex_ante"] * 2 + ["ex_ante"] * 2
    for row, one in zip(overview.to_dict("records"), conditions, strict=True):
        assert row["Ex-ante"] == one[row["Ex-ante basis"]]["estimate"]
    for key in ("switching", "repeats", "hindsight", "ex-ante"):
        assert list(tables[key]["Condition"]) == [one["name"] for one in conditions]
    for key, rows in (("ex-ante", conditions), ("versus-first", conditions[1:])):
        found = [one[measure]["estimate"] for one, measure in zip(rows, tables[key]["measure"], strict=True)]
        assert list(tables[key]["estimate"]) == found
    assert "Ex-ante timing (expected, where actions were drawn) by policy and horizon" in str(study)


def test_a_stacked_table_is_not_scored_as_one_run():
    study = ra.study({"data": DATA, "policy": ["trend", "random"], "state": "account"}, "out")
    table = ra.export("out")
    with pytest.raises(ra.InputError, match="score each run's rows by themselves"):
        ra.score(table)
    assert ra.score(table[table["policy"] == "random"]).ex_ante == study.conditions[1].ex_ante


def test_a_dict_of_backtests_takes_a_function_as_its_model():
    def model(prompt):
        return f"ACTION: {len(prompt) % 2}"

    data, terms = "sim:stocks=2,years=4", {"window": "3m", "start": "2023-10-01", "history": "1y"}
    runs = [{"name": "asked"}, {"name": "ruled", "model": None, "policy": "sma-cross"}]
    study = ra.study({"study": "backtest", "data": data, "members": None, "model": model, **terms, "run": runs}, "out")
    alone = ra.export(ra.run_backtest(data, "alone", model=model, settings=ra.BacktestSettings(**terms)))
    assert set(alone["action"]) == {0, 1} and ra.export("out/asked").equals(alone)
    for key in ("sharpe", "run-2-tests-return", "run-2-tests-sharpe"):
        assert "sma-cross" in list(study.tables()[key]["Policy"])
