"""A backtest's scores, against statsmodels, scipy, arch, worked values and planted effects."""

import csv
import importlib.util
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import retail_audit as ra
from retail_audit.backtest.report.text import best_policy_sentence, headline
from retail_audit.backtest.score.metrics import result_of
from retail_audit.backtest.score.portfolio import joined_returns
from retail_audit.backtest.score.regimes import years_of
from retail_audit.backtest.score.score import score_evidence
from retail_audit.backtest.score.timing import positions_of
from retail_audit.backtest.study_score import score_study
from retail_audit.core.daily import DailyBars
from retail_audit.scorers import timing
from retail_audit.scorers.inference.paired_tests import moments_of, overlap_of, paired_tests, pooled_sharpe_gap

spec = importlib.util.spec_from_file_location("walks", Path(__file__).parents[2] / "benchmarks/simulated_backtests.py")
sim = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sim)

SETTINGS = ra.ScoreSettings()
RULES = {"fade": sim.trend(1, False), "follow": sim.trend(20), "flat": lambda bars: np.zeros(len(bars))}


@pytest.fixture(scope="module")
def evidence():
    return sim.backtest(sim.walks(1, 3, 8, reversal=0.4), RULES)


@pytest.fixture(scope="module")
def score(evidence):
    return score_evidence(evidence, SETTINGS)


def find(records, **fields):
    (found,) = (one for one in records if all(getattr(one, name) == value for name, value in fields.items()))
    return found


def own(evidence, policy):
    return [outcome for outcome in evidence.outcomes if outcome.policy == policy]


def pairs(evidence, policy):
    return [(one, evidence.baselines[one.symbol, one.start]) for one in own(evidence, policy)]


def returns(outcome):
    return outcome.equity[1:] / outcome.equity[:-1] - 1


def in_stock(outcome):
    """The money in the stock at each close, from the fills."""
    shares = [sum(fill.shares for fill in outcome.fills if fill.day <= day) for day in range(len(outcome.bars))]
    return np.array(shares) * outcome.bars.closes


def excess(outcome):
    return returns(outcome) - 0.03 / 252 * (in_stock(outcome) / outcome.equity)[:-1]


def tiny(evidence, opens, closes, orders, **terms):
    """One outcome on the first days of the sample, with a thousand dollars."""
    opens, closes = np.array(opens, dtype=float), np.array(closes, dtype=float)
    bars = DailyBars(evidence.market_dates[: len(opens)], opens, opens, opens, closes, opens)
    settings = ra.BacktestSettings(cash=1000, **{**sim.FREE, **terms})
    return sim.outcome_of("p", "A", ("2004-01-01", "2004-01-31"), bars, np.array(orders, dtype=float), settings)


def test_one_result_matches_values_worked_out_by_arithmetic(evidence):
    # Buys 99 at 10 and sells them at 12, with a fee of 1 each time.
    outcome = tiny(evidence, [10, 10, 9, 9, 12, 12], [10, 9, 8, 13, 12, 12], [1, 1, 1, 0, 0], min_fee=1)
    assert outcome.equity.tolist() == [1000, 900, 801, 1296, 1196, 1196]
    result = result_of(replace(outcome, spend=46.0), evidence)
    assert (result.trades, result.longest_drawdown_days, result.mean_drawdown_days) == (2, 2, 2)
    assert (result.cumulative_return, result.net_return, result.commission_ratio) == pytest.approx((0.196, 0.15, 0.002))
    assert result.turnover == pytest.approx(99 * 22 / outcome.equity.mean() * 252 / 5)
    assert result.exposure == pytest.approx((891 / 900 + 792 / 801 + 1287 / 1296) / 5)
    unpriced = result_of(replace(outcome, spend=None), evidence)
    assert unpriced.net_return is None and "no prices" in unpriced.reasons["net_return"]


def test_results_hold_only_what_was_asked_for_and_json_explains_each_null(score):
    printed = json.loads(json.dumps(score.to_dict(), allow_nan=False))
    assert printed == score.to_dict()
    assert {row["policy"] for row in printed["results"]} == set(RULES)
    assert {row["policy"] for row in printed["league"]} == {*RULES, "buy-and-hold"}
    for row in (*printed["results"], *printed["league"]):
        assert {key for key, value in row.items() if value is None} - {"symbol"} == set(row["reasons"])
    assert max(map(len, str(score).splitlines())) <= 100


def test_a_window_without_a_trade_is_left_out_of_the_ratios_and_kept_in_the_return():
    rules = {"late": lambda bars: (bars.dates >= np.datetime64("2005-01-01")).astype(float)}
    found = score_evidence(sim.backtest(sim.walks(2, 1, 2), rules), SETTINGS)
    (idle, active), standing = found.results, find(found.league, policy="late")
    assert idle.sharpe is None and idle.reasons["sharpe"] == "it never traded"
    assert (standing.sharpe, standing.undefined["sharpe"], standing.never_traded) == (active.sharpe, 1, 1)
    assert standing.cumulative_return == pytest.approx(active.cumulative_return / 2)
    assert find(found.tests, measure="sharpe").left_out == 1
    assert {(test.verdict, test.paired.p_value, test.clustered.p_value) for test in found.tests} == {
        ("untested", None, None)
    }
    assert "too few windows" in found.summary[0]


def test_paired_tests_match_scipy_and_statsmodels(evidence, score):
    mine, held = np.array([[one.equity[-1] / 1e5 - 1 for one in pair] for pair in pairs(evidence, "follow")]).T
    test = find(score.tests, policy="follow", measure="cumulative_return")
    assert test.paired.p_value == pytest.approx(stats.ttest_rel(mine, held).pvalue)
    groups = pd.factorize(pd.Series([one.start for one in own(evidence, "follow")]))[0]
    fit = sm.OLS(mine - held, np.ones(len(mine))).fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
    clustered = test.clustered
    assert (clustered.low, clustered.high, clustered.p_value) == pytest.approx((*fit.conf_int()[0], fit.pvalues[0]))
    assert (clustered.n, clustered.dates, test.wins) == (24, 8, np.sum(mine > held))


def test_stepm_gives_a_headline_only_on_a_long_record(score):
    undecided = tuple(replace(test, verdict="undetected") for test in score.tests)
    for months, leads in ((60, False), (240, True)):
        found = replace(score, tests=undecided, snooping=replace(score.snooping, months=months))
        assert found.snooping.superior and ("month by month" in headline(found)[0]) == leads
        assert ("one time in ten" in best_policy_sentence(found.snooping)) != leads


def test_the_pooled_sharpe_gap_takes_all_days_as_one_sample(evidence, score):
    sides = zip(*pairs(evidence, "follow"), strict=True)
    mine, held = (np.concatenate([excess(one) for one in side]) for side in sides)
    gap = (mine.mean() / mine.std(ddof=1) - held.mean() / held.std(ddof=1)) * 252**0.5
    assert find(score.tests, policy="follow", measure="sharpe").pooled.estimate == pytest.approx(gap)


def test_a_mean_of_sharpe_ratios_flatters_a_contrarian_on_a_random_walk_and_the_pooled_one_does_not():
    moves = np.random.default_rng(0).normal(0, 0.015, (3000, 352))
    prices = np.cumprod(1 + moves, axis=1)
    held = moves[:, 101:]
    mine = held * (prices[:, 100:-1] < prices[:, :-101])
    spans = [(10 * (row % 50), 10 * (row % 50) + 9) for row in range(len(held))]
    traded = mine.any(axis=1)
    assert np.mean(mine[traded].mean(axis=1) / mine[traded].std(axis=1)) * 252**0.5 > 0.1
    pooled = pooled_sharpe_gap(*(np.array([moments_of(row) for row in side]) for side in (mine, held)), spans, 252)
    assert -0.07 < pooled.low < 0 < pooled.high < 0.07


def test_overlapping_windows_raise_false_alarms_only_in_the_papers_test():
    random, spans = np.random.default_rng(0), [(100 * year, 100 * year + 199) for year in range(19) for _ in range(4)]
    alarms = []
    for _ in range(600):
        yearly = random.normal(size=(20, 1)) + random.normal(size=(20, 4))
        alarms.append([test.p_value < 0.05 for test in paired_tests((yearly[1:] + yearly[:-1]).ravel(), spans)])
    papers, clustered = np.mean(alarms, axis=0)
    assert papers > 0.25 and 0.025 < clustered < 0.075
    assert overlap_of(tuple(sorted(set(spans)))).independent == pytest.approx(19**2 / 37)


def test_many_windows_that_are_nearly_the_same_have_no_clustered_test():
    paired, clustered = paired_tests(np.arange(12.0), [(day, day + 700) for day in range(0, 360, 30)])
    assert paired.p_value < 0.001 and clustered.p_value is None and "overlap" in clustered.reason


def test_capm_matches_least_squares_refitted_without_each_month(evidence, score):
    market, parts = pd.Series(evidence.market_closes, evidence.market_dates).pct_change(), []
    for start in sorted({one.start for one in evidence.outcomes}):
        window = [one for one in own(evidence, "follow") if one.start == start]
        equity, held = pd.Series(sum(one.equity for one in window), window[0].dates), sum(map(in_stock, window))
        parts.append((equity.pct_change() - 0.03 / 252 * (held / equity).shift()).dropna())
    y = pd.concat(parts)
    x, months = sm.add_constant(market[y.index].to_numpy() - 0.03 / 252), y.index.to_period("M")
    refits = np.array([np.linalg.lstsq(x[months != one], y[months != one])[0] for one in months.unique()])
    capm = find(score.capm, policy="follow")
    assert (capm.alpha.estimate / 252, capm.beta.estimate) == pytest.approx(sm.OLS(y.to_numpy(), x).fit().params)
    assert (capm.alpha.standard_error / 252, capm.beta.standard_error) == pytest.approx(np.sqrt(95 * refits.var(0)))
    one = own(evidence, "follow")[0]
    line = stats.linregress(market[one.dates[1:]] - 0.03 / 252, excess(one))
    result = find(score.results, policy="follow", symbol=one.symbol, start=one.start)
    assert (result.alpha, result.beta) == pytest.approx((252 * line.intercept, line.slope))


def test_a_planted_effect_is_found_by_every_test(score):
    assert {test.verdict for test in score.tests if test.policy == "fade"} == {"ahead"}
    assert score.snooping.superior == ("fade",) and score.snooping.p_value < 0.01 and score.snooping.months == 96
    assert find(score.capm, policy="fade").alpha.low > 0
    assert [find(score.timing, policy=name).verdict for name in ("fade", "flat")] == ["favourable", "unscorable"]
    assert score.summary[0].startswith("Beat buy-and-hold") and score.summary[0].endswith(": fade.")


def test_the_spa_p_value_is_archs_on_monthly_gains():
    from arch.bootstrap import SPA

    evidence = sim.backtest(sim.walks(3, 1, 6), {"a": sim.trend(5), "b": sim.trend(3, False)})
    gains = pd.DataFrame(
        {
            name: pd.concat(pd.Series(returns(a) - returns(b), a.dates[1:]) for a, b in pairs(evidence, name))
            for name in "ab"
        }
    )
    monthly = gains.resample("MS").sum()
    oracle = SPA(np.zeros(len(monthly)), -monthly.to_numpy(), block_size=3, seed=5)
    oracle.compute()
    assert score_evidence(evidence, SETTINGS).snooping.p_value == pytest.approx(oracle.pvalues["consistent"], abs=0.06)


def test_without_arch_the_correction_is_null_and_names_the_extra(evidence, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "arch.bootstrap", None)
    found = score_evidence(evidence, SETTINGS)
    assert found.snooping.p_value is None and found.snooping.superior is None and '"backtest" extra' in str(found)
    assert "arch>=" in caplog.text and sys.executable not in str(found)
    assert find(found.tests, policy="fade", measure="sharpe").verdict == "ahead"


def test_a_policy_that_missed_windows_is_paired_only_on_those_it_ran(evidence):
    kept = [one for one in own(evidence, "follow") if one.start >= "2010"]
    found = score_evidence(replace(evidence, outcomes=kept, warnings=["First."]), SETTINGS)
    gaps = [(one.equity[-1] - evidence.baselines[one.symbol, one.start].equity[-1]) / 1e5 for one in kept]
    assert find(found.tests, measure="cumulative_return").clustered.estimate == pytest.approx(np.mean(gaps))
    assert "no result for fade and flat" in found.warnings[1] and "24 stock-windows: follow (6)" in found.warnings[2]
    assert str(found).startswith("Warning: First.")


def test_overlapping_windows_count_each_date_once_from_the_latest():
    evidence = sim.backtest(sim.walks(4, 1, 4), {"follow": sim.trend(5)}, window_years=2)
    outcomes = evidence.outcomes
    latest = {day: value for one in outcomes for day, value in zip(one.dates[1:], returns(one), strict=True)}
    chain = joined_returns(evidence, outcomes)
    assert chain.dates.tolist() == evidence.market_dates[1:].tolist()
    assert chain.returns == pytest.approx(list(latest.values()))
    marked = [replace(one, targets=np.full(len(one.targets), place / 4)) for place, one in enumerate(outcomes)]
    positions = positions_of(evidence, marked)
    assert positions.valid.sum() == len(latest) and len(positions) == 48
    assert positions.actions[:, 5].tolist() == [0] * 12 + [0.25] * 12 + [0.5] * 24


def test_a_stock_with_a_bar_on_an_odd_day_joins_the_same_portfolio(evidence):
    first, *others = [one for one in own(evidence, "follow") if one.start == "2004-01-01"]
    odd = replace(first, dates=np.insert(first.dates, 2, "2004-01-03"), equity=np.insert(first.equity, 2, 5.0))
    odd = replace(odd, invested=np.insert(first.invested, 2, 0.5))
    assert joined_returns(evidence, [odd, *others]).returns == pytest.approx(
        joined_returns(evidence, [first, *others]).returns
    )


def test_regimes_follow_the_markets_whole_years(evidence, score):
    levels = pd.Series(evidence.market_closes, evidence.market_dates)
    changes = levels.groupby(levels.index.year).agg(lambda year: year.iloc[-1] / year.iloc[0] - 1)
    regimes = pd.cut(changes, [-1, -0.2, 0.2, 9], labels=["bear", "sideways", "bull"])
    assert {year.year: year.regime for year in score.years} == regimes.to_dict() and regimes.nunique() > 1
    for regime in set(regimes):
        rows = [one for one in score.results if one.policy == "follow" and regimes[int(one.start[:4])] == regime]
        cell = find(score.regimes, policy="follow", regime=regime)
        assert cell.sharpe == pytest.approx(np.average([r.sharpe for r in rows], weights=[r.decisions for r in rows]))
        assert find(score.regimes, policy="flat", regime=regime).left_out == cell.stock_years == len(rows)
    closes = np.where(evidence.market_dates > np.datetime64("2011-10-01"), np.nan, evidence.market_closes)
    *whole, part = years_of(replace(evidence, market_closes=closes))
    assert whole == list(score.years[:-1]) and (part.regime, part.market_return) == (None, None) and part.reason


def test_a_label_runs_from_the_next_open_and_a_failure_is_no_position(evidence):
    outcome = tiny(evidence, [20, 20, 22, 11, 22], [20, 21, 20, 20, 33], [0.5, np.nan, -0.25, 1])
    positions = positions_of(evidence, [outcome])
    np.testing.assert_array_equal(positions.actions, [[np.nan, 0.5, np.nan, -0.25, 1]])
    np.testing.assert_allclose(positions.returns_bps, [[np.nan, 1000, -5000, 10000, 5000]])
    held, earned = np.array([0.5, -0.25, 1]), np.array([1000, 10000, 5000])
    assert timing.timing_alpha_all(positions).value == pytest.approx((held - held.mean()) @ earned)
    assert timing.switch_timing(positions, positions.actions).value == pytest.approx((-7500 + 1.75 * 5000) / 5)


def test_the_short_that_ruins_an_account_keeps_its_label(evidence):
    outcome = tiny(evidence, [10, 10, 10, 30, 30], [10, 10, 30, 30, 30], [-1, -1, -1, -1])
    positions = positions_of(evidence, [outcome])
    assert outcome.ruined and outcome.targets.tolist() == [-1, 0, 0, 0]
    np.testing.assert_array_equal(positions.actions, [[np.nan, -1, -1]])
    assert result_of(outcome, evidence).cumulative_return == -1


def test_on_a_random_walk_timing_alpha_is_all_hindsight():
    def gappy(bars):
        return np.where(np.arange(len(bars)) % 7, sim.trend(5)(bars) - 0.5, np.nan)

    found = score_evidence(sim.backtest(sim.walks(5, 4, 10), {"follow": sim.trend(5), "gappy": gappy}), SETTINGS)
    for split in found.timing:
        assert split.timing_alpha.high < -50 and split.verdict == "undetected"
        assert split.ex_ante.estimate + split.hindsight.estimate == pytest.approx(split.timing_alpha_all.estimate)
    assert find(found.league, policy="gappy").failed_decisions > 1400


def test_the_friday_leak_earns_no_timing_since_labels_start_at_a_real_open(tmp_path):
    rule = tmp_path / "friday.py"
    rule.write_text("def rule(obs):\n    return int(obs.prices[-1] > obs.opens[-1])\n")
    bars = sim.walks(6, 1, 5).stocks["S0"]
    table = {"date": bars.dates, "symbol": "A", "open": bars.opens, "high": bars.highs, "low": bars.lows}
    pd.DataFrame({**table, "close": bars.closes, "adj_close": bars.closes}).to_csv(tmp_path / "a.csv", index=False)
    settings = ra.BacktestSettings(symbols="A", start="2005-01-01", history="1y", conventions="finsaber")
    ra.run_backtest(data=tmp_path / "a.csv", policy=f"{rule}:rule", out=tmp_path / "run", settings=settings)
    found = ra.score(tmp_path / "run")
    assert found.league[0].policy != "buy-and-hold" and found.league[0].cumulative_return > 2
    assert found.timing[0].verdict == "undetected" and "leak" in found.warnings[0]


def test_per_share_fees_on_a_low_price_are_named():
    market = sim.walks(7, 1, 1)
    bars = market.stocks["S0"]
    penny = replace(market, stocks={"S0": replace(bars, opens=bars.opens / 100, closes=bars.closes / 100)})
    assert "Fees came to" in " ".join(score_evidence(sim.backtest(penny, RULES), SETTINGS).biases)
    assert "Fees came to" not in " ".join(score_evidence(sim.backtest(market, RULES), SETTINGS).biases)


def test_the_report_leads_with_warnings_keeps_names_inert_and_exports_unrounded_numbers(tmp_path):
    name = "=<b>$x_{\x1b[2J"
    skipped = [{"policy": None, "symbol": "GONE", "start": "2004-01-01", "end": "2004-12-31", "reason": "<i>none"}]
    evidence = sim.backtest(sim.walks(8, 1, 1), {name: sim.trend(5)})
    evidence = replace(evidence, warnings=["Mind the gap."], skipped=skipped)
    found = score_evidence(evidence, SETTINGS, report=tmp_path / "r.html", export_to=tmp_path)
    page = (tmp_path / "r.html").read_text()
    assert page.index("Mind the gap.") < page.index("too few windows") and "GONE" in page
    assert not any(mark in page for mark in ("<b>", "<i>", "\x1b")) and "\x1b" not in str(found)
    rows = {row["Policy"][:2]: row for row in csv.DictReader((tmp_path / "table-league.csv").read_text().splitlines())}
    assert float(rows["'="]["Drawdown"]) == found.results[0].max_drawdown
    assert "Mind the gap." in (tmp_path / "table-biases.csv").read_text()
    assert {path.stem for path in tmp_path.glob("*.png")} == {
        f"figure-{name}" for name in ("equity", "underwater", "regimes", "drawdowns-sideways")
    }


def test_a_study_pools_regimes_by_days_and_says_whose_warning_it_is(tmp_path):
    runs = {label: sim.backtest(sim.walks(seed, 1, 1), {"follow": sim.trend(5)}) for seed, label in enumerate("ab")}
    level = np.ones(len(runs["a"].market_dates))
    runs = {label: replace(run, market_closes=level) for label, run in runs.items()}
    study = score_study("both", {**runs, "b": replace(runs["b"], warnings=["Careful."])}, report=tmp_path / "s.html")
    cell = find(study.regimes, policy="follow", regime="sideways")
    assert cell.sharpe == pytest.approx(np.mean([run.results[0].sharpe for run in study.runs.values()]))
    assert (cell.stock_years, cell.years) == (2, (2004,)) and study.runs["a"].capm[0].beta.estimate is None
    assert str(study).startswith("Warning: b: Careful.") and json.dumps(study.to_dict(), allow_nan=False)
    assert all(text in (tmp_path / "s.html").read_text() for text in ("b: Careful.", "Side by side", "Ex-ante"))
