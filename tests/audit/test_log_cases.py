"""Logs in the layouts of real tools that were once misread or refused, each imported to its right value."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from daily_helpers import REAL

import retail_audit as ra
from retail_audit.panels.bars.exchange import Exchange
from retail_audit.panels.logs.load import load_log

CASES = Path(__file__).parents[1] / "fixtures/cases"
ARENA = REAL / ("records/Scodive+alpha-arena-prompt/snapshot/2025-10-28T070456Z/trades.json")


def imported(tmp_path, file, calendar=None, **settings):
    """The steps that are long, all the steps, and the log's activity."""
    log, settings = CASES / file, ra.LogSettings(**settings)
    bars, episode = ra.BarSettings(calendar=calendar), "week"
    run = ra.import_log(log, log.parent / "prices.csv", tmp_path / "run", settings=settings, bars=bars, episode=episode)
    actions = ra.export(run).action
    return actions.sum(), len(actions), load_log(log, Exchange(calendar or "XNYS"), settings).activity


def cash(activity):
    rows = activity.rows
    return -(rows.amount * rows.price + rows.fee).sum()


def test_binance_quantities_and_fees_carry_their_coins(tmp_path):
    long, steps, activity = imported(tmp_path, "binance-trade-history/log.csv", "24/7")
    assert steps - long == 1
    assert long >= 264
    assert activity.rows.amount.tolist() == [10, -1, -9]
    assert (cash(activity), activity.doubts) == (pytest.approx(909 + 100 - 1000 - 2), ())


@pytest.mark.parametrize(("file", "days", "paid_in"), [("log", 10, 500), ("second", 11, 100), ("third", 10, None)])
def test_cash_rows_are_no_trades_and_deposits_are_kept(tmp_path, file, days, paid_in):
    long, _, activity = imported(tmp_path, f"broker-cash-rows-refused/{file}.csv")
    assert (long, len(activity.rows), cash(activity), activity.doubts) == (days, 2, pytest.approx(2), ())
    assert (None if activity.flows is None else activity.flows.amount.sum()) == paid_in


def test_a_cancelled_order_is_no_fill(tmp_path):
    long, steps, activity = imported(tmp_path, "cancelled-orders-in-state-column/log.csv")
    assert (long, steps, activity.rows.amount.tolist()) == (4, 19, [5, -5, 5, -5])


def test_a_remainder_is_flat_and_stays_in_the_account(tmp_path):
    long, steps, activity = imported(tmp_path, "dust-counts-as-long/log.csv")
    assert (long, steps, activity.rows.amount.sum()) == (4, 37, pytest.approx(0.48317265 - 0.4831))


def test_freqtrades_result_its_zip_and_its_table_are_one_log(tmp_path):
    folder = CASES / "freqtrade-files"
    trips = pd.read_csv(folder / "trades.csv")
    with zipfile.ZipFile(tmp_path / "result.zip", "w") as archive:
        archive.writestr("result_config.json", json.dumps({"strategy": "Mine", "stake_amount": 100}))
        archive.writestr("result_Mine.py", "class Mine: ...")
        archive.write(folder / "backtest-result.json", "result.json")
    long, _, activity = imported(tmp_path, "freqtrade-files/backtest-result.json", "24/7", stamps="decision")
    assert long == (pd.to_datetime(trips.close_date) - pd.to_datetime(trips.open_date)).sum() / pd.Timedelta(hours=1)
    assert cash(activity) == pytest.approx((trips.amount * (trips.close_rate - trips.open_rate)).sum())
    assert (activity.rows.trip.nunique(), activity.lists_open_trips) == (6, True)
    for other in (tmp_path / "result.zip", folder / "trades.csv"):
        pd.testing.assert_frame_equal(load_log(other, Exchange("24/7"), ra.LogSettings()).activity.rows, activity.rows)


def test_freqtrades_shorts_are_shorts(tmp_path):
    file = "freqtrade-shorts-read-as-longs/trades.csv"
    long, _, activity = imported(tmp_path, file, "24/7", stamps="decision")
    trips = pd.read_csv(CASES / file)
    assert (long, activity.rows.groupby("trip").amount.first().tolist()) == (0, [-2] * 90)
    assert cash(activity) == pytest.approx((2 * (trips.open_rate - trips.close_rate)).sum())


def test_a_statement_is_read_whatever_follows_its_trades(tmp_path):
    long, steps, activity = imported(tmp_path, "ibkr-activity-statement/log.csv")
    assert (long, steps, cash(activity), activity.doubts) == (6, 7, pytest.approx(509 - 501 - 2), ())


def test_leans_symbol_is_the_ticker_and_not_its_id(tmp_path):
    long, _, activity = imported(tmp_path, "lean-symbol-id/order-events.json")
    assert (long, activity.rows[["symbol", "amount"]].to_numpy().tolist()) == (1, [["ZZA", 5], ["ZZA", -5]])


def test_agents_are_never_netted(tmp_path):
    with pytest.raises(ra.InputError, match=r'"model_id" .* 2 agents or accounts: alpha, beta.* --agent NAME'):
        imported(tmp_path, "several-agents-merged/log.csv", "24/7")
    assert not (tmp_path / "run").exists()
    long, _, activity = imported(tmp_path, "several-agents-merged/log.csv", "24/7", agent="alpha")
    assert (long, activity.rows.amount.tolist()) == (54, [1, -1])


def test_vectorbts_open_trade_has_no_exit(tmp_path):
    long, steps, activity = imported(tmp_path, "vectorbt-trades/log.csv", until="2024-05-31")
    assert (long, steps, activity.rows.amount.tolist()) == (53, 61, [2, -2, -2, 2, 2])
    assert (activity.own_profit, activity.lists_open_trips) == (4, True)


def test_one_column_of_trades_for_each_symbol(tmp_path):
    long, _, activity = imported(tmp_path, "wide-actions/log.csv")
    wide = pd.read_csv(CASES / "wide-actions/log.csv", index_col="date")
    assert (long, activity.unit) == (20, "fills")
    assert (
        activity.rows.pivot(index="time", columns="symbol", values="amount").to_numpy().tolist() == wide.values.tolist()
    )


@pytest.mark.skipif(not ARENA.exists(), reason="real logs are not distributed with the project, and are absent")
def test_alpha_arenas_fills_and_fees_give_its_own_profit():
    trips = pd.DataFrame(json.loads(ARENA.read_text())["trades"])
    assert trips.model_id.nunique() == 6
    for agent, own in trips.groupby("model_id"):
        activity = load_log(ARENA, Exchange("24/7"), ra.LogSettings(agent=agent)).activity
        assert (len(activity.rows), activity.doubts) == (2 * len(own), ())
        assert np.sum(activity.rows.groupby("trip").amount.first() < 0) == np.sum(own.side == "short")
        assert activity.own_profit == pytest.approx(own.realized_net_pnl.sum())
        assert cash(activity) == pytest.approx(own.realized_gross_pnl.sum() - own.total_commission_dollars.sum())
        assert cash(activity) == pytest.approx(activity.own_profit, rel=0.01)  # Its own net is not quite that sum.
