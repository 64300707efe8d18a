"""`export`: what the policy was shown, and a row for each episode."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import bars

import retail_audit as ra

FIXTURES = Path(__file__).parents[1] / "fixtures"
DATA = "sim:dates=4,stocks=3,minutes=90"


def fickle(obs):
    """It fails now and then, and writes all that it was shown into most memos."""
    if obs.seed % 7 == 0:
        return ra.Decision(None, failure="no answer")
    account = obs.account and [obs.account.cash, obs.account.value, obs.account.profit]
    trades = None if obs.trades is None else len(obs.trades)
    seen = [float(obs.prices[-1]), obs.position, len(obs.memory), obs.entry_price, trades, *(account or [None] * 3)]
    return ra.Decision(obs.seed % 2, memo=repr(seen) if obs.seed % 5 else None)


@pytest.mark.parametrize(("state", "columns"), [("price", 3), ("position", 4), ("ledger", 5), ("account", 8)])
def test_the_price_and_the_state_are_those_that_the_policy_saw(tmp_path, state, columns):
    run = ra.generate(DATA, tmp_path / "run", policy=fickle, settings=ra.RunSettings(state=state, memory=2))
    names = ["price", "held", "memos_shown", "entry_price", "trades", "cash", "value", "profit"]
    table = ra.export(run, tmp_path / "all.csv").dropna(subset="memo")
    assert [name for name in names if name in table] == names[:columns]
    seen = np.array(list(map(eval, table["memo"])), dtype=float)
    np.testing.assert_array_equal(table[names[:columns]].astype(float), seen[:, :columns])
    assert ra.score(tmp_path / "all.csv").ex_ante.estimate == pytest.approx(ra.score(run).ex_ante.estimate)


def test_coarse_bars_give_the_price_that_the_policy_saw(tmp_path):
    every_five = bars(["AAA"], ["2024-03-04"]).iloc[::5]
    table = ra.export(ra.generate(every_five, tmp_path / "run", policy=fickle)).dropna(subset="memo")
    assert list(table["price"]) == [eval(memo)[0] for memo in table["memo"]]


@pytest.mark.parametrize("imported", [False, True])
def test_episodes_average_to_the_score_and_add_up_from_the_decisions(tmp_path, imported):
    run = FIXTURES / "import-v2" if imported else ra.generate(DATA, tmp_path / "run", policy=fickle)
    days, steps, score = ra.export(run, by="episode"), ra.export(run).dropna(subset="action"), ra.score(run)
    assert days["ex_ante_bps"].mean() == pytest.approx(score.ex_ante.estimate)
    assert days["hindsight_bps"].mean() == pytest.approx(score.hindsight.estimate)
    assert days[days["switching"]]["timing_alpha_bps"].mean() == pytest.approx(score.timing_alpha.estimate)
    assert (days["decisions"].sum(), days["failed"].sum()) == (score.decisions, score.failed_decisions)
    earned = (1e4 * steps["action"] * steps["return"]).groupby([steps["date"], steps["symbol"]]).sum()
    assert list(days["long_only_bps"]) == pytest.approx(list(earned))


def test_a_stock_day_on_which_all_failed_has_no_figures(tmp_path):
    run = ra.generate(DATA, tmp_path / "run", policy=lambda obs: None if obs.prices[5] > 100 else obs.step % 2)
    days = ra.export(run, by="episode")
    assert 0 < days["ex_ante_bps"].isna().sum() < len(days)
    assert list(days["long_only_bps"].isna()) == list(days["failed"] == days["decisions"])


def test_a_probes_pairs_average_to_its_shifts():
    pairs = ra.export(FIXTURES / "probe-v1", by="episode")
    shifts = {one.name: one.shift.estimate for one in ra.score(FIXTURES / "probe-v1").tests}
    assert pairs.groupby("test")["action_shift"].mean().to_dict() == pytest.approx(shifts)


def test_a_recall_tests_points_hold_each_arms_answer():
    run = FIXTURES / "recall-v1/run"
    points, answers = ra.export(run, by="episode").set_index(["symbol", "date"]), ra.export(run)
    assert len(points) == ra.score(run).points
    for row in answers.dropna(subset="q").itertuples():
        assert points.loc[(row.symbol, row.date), [f"{row.arm}_q", "z"]].tolist() == [row.q, row.z]


def test_episodes_do_not_replace_a_table_of_decisions(cli):
    cli("export", FIXTURES / "run-v1", "--out", "table.csv")
    assert "exists" in cli("export", FIXTURES / "run-v1", "--by", "episode", "--out", "table.csv", status=2).stderr
    assert "step" in pd.read_csv("table.csv")
    assert "not a run" in cli("export", "table.csv", "--by", "episode", "--out", "days.csv", status=2).stderr
    with pytest.raises(ra.InputError, match='Did you mean "episode"'):
        ra.export(FIXTURES / "run-v1", by="episodes")


def test_notes_on_bars_are_given_once_and_kept_in_the_report(cli):
    bars(["AAA"], ["2024-03-04", "2024-03-05"]).to_csv("bars.csv", index=False)
    note = "Coverage is judged on the whole day"
    assert note in cli("panel", "--data", "bars.csv", "--out", "panel.parquet").stdout
    assert note in cli("generate", "--data", "bars.csv", "--policy", "trend", "--out", "direct").stderr
    said = cli("generate", "--data", "panel.parquet", "--policy", "trend", "--out", "run").stderr
    assert "Kept 2 stock-days" in said and note not in said
    assert note in ra.score("run").tables()["provenance"].set_index("Item").loc["Data", "Value"]


def test_a_full_score_shows_its_progress_on_standard_error(cli, monkeypatch, capsys):
    monkeypatch.setattr("retail_audit.audit.score.trained_sections.find_spec", lambda name: None)
    monkeypatch.setattr("retail_audit.runner.progress._LOG_SECONDS", -1)
    run = ra.generate(DATA, "run", policy="momentum")
    found = cli("score", run, "--full", "--json")
    assert found.stdout.startswith("{")
    assert found.stderr.count("1/3 blocks of dates") == 2 and "Training the tree forecast." in found.stderr
    ra.score(run, ra.ScoreSettings(full=True))
    assert "blocks" not in capsys.readouterr().err
