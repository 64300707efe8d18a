"""`export` of a backtest: what a policy was shown, its stock-windows, and a study's folder."""

import numpy as np
import pytest

import retail_audit as ra

DATA = "sim:stocks=2,years=4"


def telltale(obs):
    seen = [float(obs.prices[-1]), obs.position, obs.entry_price, obs.account and obs.account.value]
    return ra.Decision(obs.step // 3 % 2, memo=repr([None if one is None else float(one) for one in seen]))


@pytest.mark.parametrize("blind", [False, True])
def test_the_price_and_the_state_are_those_that_the_policy_saw(tmp_path, blind):
    run = ra.run_backtest(
        DATA, tmp_path / "run", policy=[telltale, "sma-cross"], settings=ra.BacktestSettings(blind=blind)
    )
    table = ra.export(run)
    own, shown = table[table["policy"] == "telltale"], ["price", "held", "entry_price", "shown_value"]
    np.testing.assert_array_equal(own[shown], np.array(list(map(eval, own["memo"])), dtype=float))
    assert len(own) < len(table) and table.drop(own.index)[shown].isna().all(axis=None)


def test_a_studys_stock_windows_average_to_its_leaderboards(tmp_path, monkeypatch):
    monkeypatch.setattr("retail_audit.reports.write.render", lambda *_, **__: b"")
    runs = [{"name": "free"}, {"name": "costly", "slippage_bps": 10}]
    study = ra.study({"study": "backtest", "data": DATA, "policy": [telltale], "run": runs}, tmp_path / "out")
    windows = ra.export(tmp_path / "out", tmp_path / "windows.parquet", by="episode")
    assert list(windows)[:4] == ["run", "slippage_bps", "policy", "symbol"]
    means = windows.groupby("slippage_bps")["cumulative_return"].mean()
    leaderboards = study.to_frame().query("policy == 'telltale'").set_index("slippage_bps")["cumulative_return"]
    assert means.to_dict() == pytest.approx(leaderboards.to_dict()) and means[10] < means.drop(10).item()
    assert set(study.tables()["leaderboards"]["slippage_bps"]) == set(means.index)
    assert len(ra.export(tmp_path / "out")) == windows["decisions"].sum()
