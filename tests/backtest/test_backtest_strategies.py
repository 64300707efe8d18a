"""The strategies and selectors, against FINSABER's tables, libraries and planted effects."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from daily_helpers import PRICES, REAL, as_bars, backtest, evidence, needs_real_data, walk

import retail_audit as ra
from retail_audit.backtest.run.plan import make_plan
from retail_audit.backtest.run.schedule import make_schedule
from retail_audit.backtest.study import read_backtests
from retail_audit.core.settings.backtest import CONVENTIONS
from retail_audit.panels.daily.load import load_market
from retail_audit.policies.catalogue import STRATEGIES
from retail_audit.policies.daily.base import Stage
from retail_audit.runner.study import StudyFile
from retail_audit.signals import indicators
from retail_audit.signals.selectors import select

CORE = REAL / "daily" / "core_daily.parquet"
PAPER_WINDOW = {"start": "2022-10-06", "end": "2023-04-06"}
# Sharpe, cumulative return, drawdown and volatility for TSLA, NFLX and AMZN, from Table 2 of the FINSABER paper.
TABLE_2 = {
    "buy-and-hold": "-0.342 -20.483 -52.729 55.910 1.326 43.079 -20.184 41.523 -0.460 -13.250 -31.546 35.624",
    "sma-cross": "-0.293 -5.540 -18.517 38.602 -1.020 -8.285 -15.942 20.477 -0.420 -4.433 -18.910 27.084",
    "wma-cross": "0.215 3.741 -18.492 42.062 -0.803 -6.004 -14.290 19.826 -0.563 -6.121 -21.030 26.831",
    "atr-band": "-0.595 -19.142 -39.599 42.161 0.150 2.992 -12.231 19.314 0.622 11.007 -15.842 23.272",
    "bollinger": "-0.769 -24.747 -44.655 45.366 -0.558 -4.996 -13.244 16.754 -0.402 -7.105 -20.615 26.559",
    "turn-of-month": "0.219 3.639 -11.642 31.042 0.559 8.383 -10.641 17.194 -0.037 0.039 -14.892 20.722",
    "arima": "0.601 15.007 -24.446 41.402 1.159 23.783 -15.043 25.749 -0.225 -4.752 -20.046 26.899",
}


def cells(result):
    return [result["sharpe"], *(100 * result[key] for key in ("cumulative_return", "max_drawdown", "volatility"))]


@needs_real_data
def test_the_finsaber_conventions_give_the_84_cells_of_table_2(tmp_path):
    symbols = ["TSLA", "NFLX", "AMZN"]
    run = backtest(CORE, tmp_path, list(TABLE_2), symbols=symbols, conventions="finsaber", **PAPER_WINDOW)
    score = ra.score(run)
    results = {(result["policy"], result["symbol"]): result for result in score.to_dict()["results"]}
    found = [cell for policy in TABLE_2 for symbol in symbols for cell in cells(results[policy, symbol])]
    assert len(found) == 84
    assert found == pytest.approx([float(cell) for row in TABLE_2.values() for cell in row.split()], abs=0.002)
    assert "leak the future" in score.warnings[0] and "leak the future" in ra.show(run)


@needs_real_data
def test_the_standard_conventions_keep_teslas_return_and_raise_its_volatility(tmp_path):
    [result] = ra.score(
        backtest(CORE, tmp_path, "buy-and-hold", symbols="tsla", as_traded=True, **PAPER_WINDOW)
    ).to_dict()["results"]
    assert cells(result)[1:3] == pytest.approx([-20.483, -52.729], abs=0.001)
    assert cells(result)[3] == pytest.approx(67.5, abs=0.1)


@needs_real_data
def test_the_papers_studies_plan_on_the_real_data():
    members = REAL / "daily" / "sp500_ticker_start_end.csv"
    market, sizes = load_market([CORE, *sorted(CORE.parent.glob("sp500_*.parquet"))], members=members), {}
    for name in ("selected-four", "composite"):
        path = Path(__file__).parents[2] / "studies" / f"finsaber-{name}.toml"
        for run, job in read_backtests(StudyFile.read(path)).jobs.items():
            plan = make_plan(job, market)
            sizes[run] = len(plan.identity.selections)
            assert len(plan.identity.policies) == 9
            assert all(480 < row["members"] < 510 and row["without_prices"] for row in plan.facts["coverage"])
    assert sizes == {"selected-four": 3 * 19 + 12, "random": 100, "momentum": 100, "low-volatility": 100, "fincon": 100}


def test_the_indicators_agree_with_pandas():
    frame = walk()
    bars, close, late = as_bars(frame), frame.close, slice(400, None)  # By then an average's seed is forgotten.
    wilder = {"alpha": 1 / 14, "adjust": False}
    ranges = pd.concat([frame.high - frame.low, frame.high - close.shift(), close.shift() - frame.low], axis=1)
    gains, losses = (moves.clip(lower=0).ewm(**wilder).mean() for moves in (close.diff(), -close.diff()))
    line = close.ewm(span=12).mean() - close.ewm(span=26).mean()
    for found, expected in (
        (indicators.sma(bars.closes, 10), close.rolling(10).mean()),
        (indicators.wma(bars.closes, 4), close.rolling(4).apply(lambda last: np.average(last, weights=[1, 2, 3, 4]))),
        (indicators.atr(bars, 14), ranges.max(axis=1).ewm(**wilder).mean()),
        (indicators.rsi(bars.closes), 100 - 100 / (1 + gains / losses)),
        (indicators.macd(bars.closes)[1], line.ewm(span=9).mean()),
    ):
        assert found[late] == pytest.approx(expected[late].to_numpy())


def positions(tmp_path, data, policy, **terms):
    [outcome] = evidence(backtest(data, tmp_path / policy, policy, symbols="AAA", **terms)).outcomes
    return pd.Series(outcome.targets, outcome.bars.dates[:-1])


def test_the_rules_warm_up_on_the_history_and_are_long_or_flat(tmp_path):
    data = walk()
    close = data.set_index("date").close
    above = (close.rolling(10).mean() > close.rolling(20).mean()).astype(float)
    first_cross = above["2020":].index[above.diff()["2020":] > 0][0]
    held = positions(tmp_path, data, "sma-cross", start=first_cross.date())
    assert held.tolist() == above[first_cross:].iloc[:-1].tolist()
    highest, stop = close.rolling(20).max(), 2 * indicators.atr(as_bars(data), 10)
    expected = pd.Series(np.nan, close.index).mask(close < highest - stop, 0).mask(close == highest, 1)["2020":]
    held = positions(tmp_path, data, "trend-following", start="2020-01-01")
    assert held.tolist() == expected.ffill().fillna(0).iloc[:-1].tolist()


def test_turn_of_month_leaves_even_if_its_day_is_a_holiday(tmp_path):
    data = walk()
    data = data[data.date != "2020-07-03"]
    held = positions(tmp_path, data, "turn-of-month", start="2020-06-10", end="2020-07-20")
    assert [f"{day:%d}" for day in held.index[held == 1]] == ["26", "29", "30", "01", "02"]


def seesaw(days=500):
    """Each day's move mostly undoes the last, and all of it comes between the close and the next close's open."""
    random, moves = np.random.default_rng(0), [0.02]
    for _ in range(days):
        moves.append(-0.9 * moves[-1] + random.normal(0, 0.005))
    path, frame = 50 * np.exp(np.cumsum(moves)), walk()[:days].copy()
    frame[PRICES] = np.column_stack([path[:-1], *np.sort([path[:-1], path[1:]], axis=0)[::-1], path[1:], path[1:]])
    return frame


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("arima", {}),
        ("xgboost", {}),
        ("a2c", {"timesteps": 1000, "learning_rate": 1e-3}),
        ("ppo", {"timesteps": 2048}),
        ("sac", {"timesteps": 220, "learning_rate": 3e-3}),
        ("td3", {"timesteps": 220, "learning_rate": 1e-3}),
    ],
)
def test_what_is_trained_finds_a_planted_effect(name, args):
    bars = as_bars(seesaw())
    orders = STRATEGIES[name](**args).orders(Stage(bars=bars, first=400, conventions=CONVENTIONS["standard"]))
    assert np.mean(orders[:-1] == (np.diff(bars.closes[400:]) > 0)) > 0.68


def test_arima_equals_appending_each_close_with_no_refit():
    from statsmodels.tsa.arima.model import ARIMA

    bars = as_bars(walk()[:230])
    closes = 100 * bars.closes / bars.closes[199]
    fitted, expected = ARIMA(closes[:200], order=(5, 1, 0)).fit(), []
    for close in closes[200:]:
        fitted = fitted.extend([close])
        expected.append(float(fitted.forecast()[0] > close))
    stage = Stage(bars=bars, first=200, conventions=CONVENTIONS["standard"])
    assert STRATEGIES["arima"]().orders(stage).tolist() == expected


def test_the_environment_passes_gymnasiums_check_and_pays_from_the_next_open():
    from gymnasium.utils.env_checker import check_env

    from retail_audit.policies.daily.gym_env import GymMarket

    market = GymMarket(np.eye(4), np.array([1.0, 100, 110, 55]), cost=0.001, fractions=False)
    with warnings.catch_warnings(action="error"):
        check_env(market, skip_render_check=True)
    market.reset()
    assert market.step(np.ones(1))[1:4] == (pytest.approx(9.9), False, False)
    assert market.step(-np.ones(1))[1:4] == (pytest.approx(-0.1), False, True)


def pasts(**returns):
    frame = walk(first="2017-01-01")
    return {
        symbol: as_bars(frame[: len(moves)].assign(close=np.cumprod(1 + np.asarray(moves))))
        for symbol, moves in returns.items()
    }


def test_momentum_skips_the_latest_month_and_low_volatility_reads_only_that():
    days = np.arange(150)
    jumps = {"TOO_OLD": 49, "FIRST": 50, "LAST": 128, "TOO_NEW": 129}
    ranked = select("momentum", pasts(**{s: (days == day) * day / 100 for s, day in jumps.items()}), 2, 0, 0)
    assert ranked == ["LAST", "FIRST"]
    noise = np.random.default_rng(0).normal(0, 0.01, 150)
    calm = pasts(LATELY=np.where(days < 130, 5, 0.5) * noise, ALWAYS=noise, NEVER=3 * noise)
    assert select("low-volatility", calm, 2, 0, 0) == ["LATELY", "ALWAYS"]


def test_fincon_falls_back_to_unlike_stocks_when_its_choice_is_too_alike():
    noise = np.random.default_rng(0).normal(0, 0.01, (6, 505))
    noise -= noise[:, 1:].mean(axis=1, keepdims=True)
    others = {"DULL": noise[1] + 1e-4, "HEDGE": noise[2] - noise[0] - 1e-4, "POOR": noise[3] - 1e-3}
    assert select("fincon", pasts(BEST=noise[0] + 3e-3, GOOD=noise[4] + 2e-3, **others), 2, 0, 0) == ["BEST", "GOOD"]
    twins = pasts(BEST=noise[0] + 3e-3, TWIN=noise[0] + noise[5] / 5 + 2e-3, **others)
    assert select("fincon", twins, 2, 0, 0) == ["BEST", "HEDGE"]


def test_a_selector_sees_the_first_days_members_and_counts_those_without_prices():
    data = pd.concat([walk(["IN", "JOINS", "LATER", "LEFT", "NEVER"]), walk(["REUSED"], "2020-09-01")])
    spells = [
        ("IN", "2010-01-01", None),
        ("JOINS", "2020-01-01", None),
        ("LATER", "2020-01-02", None),
        ("LEFT", "2010-01-01", "2019-12-20"),
        ("REUSED", "2010-01-01", "2020-05-01"),
        ("UNPRICED", "2010-01-01", None),
    ]
    market = load_market(data, members=pd.DataFrame(spells, columns=["symbol", "start", "end"]))
    schedule = make_schedule(market, ra.BacktestSettings(start="2020-01-01", end="2020-12-31"), CONVENTIONS["standard"])
    [row] = schedule.coverage
    assert sorted(row["chosen"]) == ["IN", "JOINS"]
    assert (row["members"], row["without_prices"], row["reused_tickers"]) == (4, 2, 1)
    assert "only 2 of 5" in schedule.skipped[0]["reason"]


def test_the_random_selector_is_fair_and_seeded():
    stocks = pasts(**{symbol: [0.0] for symbol in "ABCD"})
    counts = pd.Series([select("random", stocks, 1, seed, 0)[0] for seed in range(2000)]).value_counts()
    assert counts.between(440, 560).all() and len(counts) == 4
