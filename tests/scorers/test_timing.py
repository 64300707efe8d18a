"""The formulas, against the paper, worked values, loops and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import literal_scores, ragged_table, rule_table
from scipy import stats

import retail_audit as ra


def one_day(actions, returns_bps, date="2024-01-02", symbol="A"):
    steps = range(1, len(actions) + 1)
    return pd.DataFrame({"date": date, "symbol": symbol, "step": steps, "action": actions, "return_bps": returns_bps})


def clustered(values, dates):
    groups = pd.factorize(dates)[0]
    return sm.OLS(np.asarray(values), np.ones(len(values))).fit(
        cov_type="cluster", cov_kwds={"groups": groups}, use_t=True
    )


@pytest.mark.parametrize(
    ("long", "long_sum", "flat", "flat_sum", "alpha"), [(7, -576.7, 16, 575.9, -576.4), (16, 359.4, 7, 1404.0, -867.3)]
)
def test_the_papers_examples(long, long_sum, flat, flat_sum, alpha):
    found = ra.score(one_day([0] * flat + [1] * long, [flat_sum / flat] * flat + [long_sum / long] * long))
    assert found.timing_alpha.estimate == pytest.approx(alpha, abs=0.1)
    assert found.exposure == pytest.approx(long / 23)
    assert found.switches == 1


@pytest.mark.parametrize(
    ("file", "calendar", "policy", "counts", "values", "half_widths"),
    [
        ("us_50_1min", "XNYS", "trend", (550, 385), (-57.456, -40.219, -6.074, -34.145), (11.3, 14.4)),
        ("us_50_1min", "XNYS", "momentum", (550, 550), (-11.546, -11.546, -3.720, -7.826), (14.2, 13.4)),
        ("us_sp500_2023_1min", "XNYS", "trend", (3315, 2319), (-50.132, -35.070, -1.109, -33.961), (7.1, 8.2)),
        ("cn_two_stocks_2022_1min", "XSHG", "momentum", (20, 19), (-80.231, -76.219, -65.121, -11.098), (98.8, 94.7)),
    ],
)
def test_worked_values_on_real_bars(real_bars, tmp_path, file, calendar, policy, counts, values, half_widths):
    run = ra.generate(real_bars(file), tmp_path, policy=policy, bars=ra.BarSettings(calendar=calendar))
    found = ra.score(run)
    assert (found.ex_ante.n, found.timing_alpha.n) == counts
    parts = (found.timing_alpha, found.timing_alpha_all, found.ex_ante, found.hindsight)
    assert [part.estimate for part in parts] == pytest.approx(values, abs=6e-4)

    # The worked half-widths are plain cluster-robust ones, which the jackknife comes near.
    table = ra.export(run)
    p, r = (table[name].to_numpy(float).reshape(-1, found.steps) for name in ("action", "return"))
    dates = table.date.to_numpy()[:: found.steps]
    c = np.array([p[dates != date].mean(axis=0) for date in dates])
    u = (p.cumsum(axis=1) + c.sum(axis=1, keepdims=True) - c.cumsum(axis=1)) / found.steps
    alpha, ex_ante = (((p - centre) * r).sum(axis=1) * 1e4 for centre in (p.mean(axis=1, keepdims=True), u))
    switching = p.std(axis=1) > 0
    fits = clustered(alpha[switching], dates[switching]), clustered(ex_ante, dates)
    assert [np.diff(fit.conf_int())[0, 0] / 2 for fit in fits] == pytest.approx(half_widths, abs=0.051)
    ours = [part.high - part.estimate for part in (found.timing_alpha, found.ex_ante)]
    assert ours == pytest.approx(half_widths, rel=0.1)


def test_trend_scores_minus_61_on_a_pure_random_walk():
    # 40 bps in each of 24 intervals.
    data = f"sim:dates=400,stocks=50,minutes=240,volatility_bps={40 * 24**0.5},factor=0,tails=0,clustering=0"
    found = ra.score(rule_table(data))
    assert found.steps == 23
    assert found.timing_alpha.estimate == pytest.approx(-61, abs=1.5)
    assert found.switches == pytest.approx(3.1, abs=0.1)
    assert found.verdict == "undetected"


@pytest.mark.parametrize("seed", range(6))
def test_ragged_tables_agree_with_loops(seed):
    table = ragged_table(seed)
    found, days = ra.score(table), literal_scores(table, 7)
    assert found.timing_alpha.estimate == pytest.approx(days.alpha[days.switching].mean())
    assert found.timing_alpha_all.estimate == pytest.approx(days.alpha.mean())
    assert found.ex_ante.estimate == pytest.approx(days.ex_ante.mean())
    assert found.hindsight.estimate == pytest.approx((days.alpha - days.ex_ante).mean())
    assert found.switch_timing.estimate == pytest.approx(days.switch_timing.mean())
    assert found.switches == pytest.approx(days.switches[days.switching].mean())
    assert found.exposure == pytest.approx(table.action.mean())
    assert found.failed_decisions == table.action.isna().sum()
    assert found.missing_decisions == 7 * found.stock_days - len(table)


def test_a_step_that_no_other_date_has_takes_their_overall_exposure():
    table = ragged_table(0)
    table = table[(table.step < 7) | (table.date == "2024-01-01")]
    assert ra.score(table).ex_ante.estimate == pytest.approx(literal_scores(table, 7).ex_ante.mean())


def test_the_jackknife_recomputes_the_usual_exposure():
    table = ragged_table(1, dates=6)
    replicates = [literal_scores(table[table.date != date], 7).ex_ante.mean() for date in table.date.unique()]
    found = ra.score(table).ex_ante
    assert found.high - found.estimate == pytest.approx(stats.t.ppf(0.975, 5) * np.sqrt(5 * np.var(replicates)))


def test_clustered_errors_agree_with_statsmodels_on_equal_dates():
    table = rule_table("sim:dates=12,stocks=5,minutes=120", "momentum")
    found, days = ra.score(table), literal_scores(table, 11)
    for ours, column in ((found.timing_alpha_all, "alpha"), (found.switch_timing, "switch_timing")):
        fit = clustered(days[column], days.date)
        assert ours.standard_error == pytest.approx(fit.bse[0])
        assert [ours.low, ours.high] == pytest.approx(fit.conf_int()[0])
        assert ours.p_value == pytest.approx(fit.pvalues[0])


def test_the_bootstrap_agrees_with_scipy():
    table = rule_table("sim:dates=40,stocks=3,minutes=80", "momentum")
    by_date = literal_scores(table, 7).groupby("date").alpha.mean().to_numpy()
    theirs = stats.bootstrap([by_date], np.mean, method="percentile", rng=0)
    ours = ra.score(table, ra.ScoreSettings(interval="bootstrap")).timing_alpha_all
    assert [ours.low, ours.high] == pytest.approx(theirs.confidence_interval, abs=0.2 * theirs.standard_error)


def test_a_day_with_failures_needs_five_valid_decisions():
    returns = [10, -10, 10, -10, 10, -10]
    four = one_day([1, 0, 1, 0, None, None], returns, symbol="four")
    five = one_day([1, 0, 1, 0, 0, None], returns, symbol="five")
    found = ra.score(pd.concat([four, five]))
    assert (found.timing_alpha.n, found.timing_alpha.estimate) == (1, pytest.approx(16))
    assert (found.timing_alpha_all.n, found.timing_alpha_all.estimate) == (2, pytest.approx(18))
