"""FinHEAR's learned baselines, and the tasks by symbol and by phase."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from daily_helpers import as_bars, backtest, walk
from helpers import journal
from published_helpers import count_words

import retail_audit as ra
from retail_audit.core.settings.backtest import CONVENTIONS
from retail_audit.policies.catalogue import STRATEGIES
from retail_audit.policies.daily.base import CLOSE, HOLD, LONG, SHORT, Stage
from retail_audit.policies.daily.networks import action_labels

FREELY = {"shorts": True, "fractions": True}
SUMMER = {"start": "2020-06-01", "end": "2020-08-31", **FREELY}


def moving_by(moves):
    """Bars that open at the close before."""
    path, frame = 50 * np.exp(np.cumsum([0, *moves])), walk()[: len(moves)].copy()
    low, high = np.sort([path[:-1], path[1:]], axis=0)
    return frame.assign(open=path[:-1], high=high, low=low, close=path[1:], adj_close=path[1:])


def seesaw():
    random, moves = np.random.default_rng(0), [0.02]
    for _ in range(499):
        moves.append(-0.9 * moves[-1] + random.normal(0, 0.005))
    return moving_by(moves)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *((name, {"epochs": 10}) for name in ("alstm", "informer", "stocknet")),
        ("dqn", {"timesteps": 1500}),
        ("ppo", {"timesteps": 512, "signed": True, "forecast": True, "window": 5}),
    ],
)
def test_each_baseline_forecasts_a_planted_effect_and_trades_it_both_ways(monkeypatch, name, args):
    monkeypatch.setitem(STRATEGIES["ppo"].options, "n_steps", 256)
    bars = as_bars(seesaw())
    orders, up = STRATEGIES[name](**args).decide(
        Stage(bars=bars, first=400, conventions=CONVENTIONS["standard"], **FREELY)
    )
    moves, held = np.diff(np.log(bars.closes[400:])), np.nan_to_num(orders[:-1])
    assert np.mean(up[:-1] == (moves > 0)) > 0.72
    assert np.corrcoef(held, moves)[0, 1] > 0.5 and held.min() < 0 < held.max()
    assert (len(set(np.abs(held))) > 2) == (name == "ppo")  # Only PPO sizes.


def test_stocknet_finds_an_effect_that_only_the_documents_hold(tmp_path, monkeypatch):
    monkeypatch.setattr("retail_audit.policies.daily.networks.load_encoder", lambda name: count_words)
    moves = np.random.default_rng(1).normal(0, 0.01, 450)
    data = moving_by(moves)
    told = np.where(moves[2:] > 0, "Orders are strong.", "Demand is weak.")
    news = pd.DataFrame({"symbol": "AAA", "published": data.date[:-2], "text": told})  # Each is read a day later.
    found = {}
    for blind in (False, True):
        how = {"args": {"epochs": 8, "documents": 1}, "documents": [news], "blind": blind, "start": "2020-05-01"}
        tasks = ra.score(backtest(data, tmp_path / str(blind), "stocknet", **how)).tasks
        [found[blind]] = [one.accuracy.estimate for one in tasks.direction if one.policy == "stocknet"]
    assert found[False] > 0.95 and found[True] < 0.65


def test_stocknet_says_when_its_history_has_no_documents(tmp_path):
    news = pd.DataFrame({"symbol": "AAA", "published": ["2020-06-10"], "text": "Too late to learn from."})
    run = backtest(walk(), tmp_path, "stocknet", args={"epochs": 1}, documents=[news], **SUMMER)
    assert "so stocknet read prices alone" in " ".join(ra.score(run).biases)


def test_the_four_labels():
    closes = np.exp(np.cumsum([0, 0.04, 0.01, -0.01, -0.05, -0.01, 0.03]))
    assert action_labels(closes).tolist() == [LONG, HOLD, CLOSE, SHORT, HOLD, LONG]


def test_the_environments_pay_a_short_a_hold_and_a_right_forecast():
    from gymnasium.utils.env_checker import check_env

    from retail_audit.policies.daily.gym_env import DirectionGame, FourActionMarket, GymMarket

    prices = np.array([1.0, 100, 110, 55, 66])
    four, game = FourActionMarket(np.eye(5), prices, 0.001, False, shorts=True), DirectionGame(np.eye(5), prices)
    with warnings.catch_warnings(action="error"):
        for market in (four, game):
            check_env(market, skip_render_check=True)
            market.reset()
    assert [four.step(action)[1] for action in (SHORT, HOLD, CLOSE)] == pytest.approx([-10.1, 50, -0.1])
    assert [game.step(action)[1] for action in (1, 0, 0, 0)] == [1, -1, 1, -1]
    targets = [
        GymMarket(np.eye(5), prices, 0, fractions, shorts).target_of([-0.42], 0)
        for shorts in (True, False)
        for fractions in (True, False)
    ]
    assert targets == [-0.4, -1, 0.3, 0]


def test_the_direction_task_scores_the_forecasts_and_not_the_positions(tmp_path):
    data = walk(["AAA", "BBB"])
    run = backtest(data, tmp_path, "alstm,recent-momentum", symbols="AAA,BBB", args={"epochs": 2}, **SUMMER)
    tasks, hits = ra.score(run).tasks, {}
    for record in (one for one in journal(run) if one["policy"] == "alstm"):
        closes = data.query("symbol == @record['symbol'] and '2020-06-01' <= date <= '2020-08-31'").close
        hits[record["symbol"]] = np.mean(np.sign(np.diff(closes)) == record["forecasts"])
    own = {one.symbol: one.accuracy.estimate for one in tasks.direction_by_symbol if one.policy == "alstm"}
    assert own == pytest.approx(hits)
    assert {one.policy for one in tasks.direction if one.stated} == {"alstm"}
    lines = journal(run)
    lines[0]["forecasts"].pop()
    (run / "decisions.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    with pytest.raises(ra.InputError, match="line 1 does not follow"):
        ra.score(run)


@pytest.mark.parametrize("name", ["alstm", "informer", "stocknet", "dqn", "ppo"])
def test_too_short_a_history_leaves_a_baseline_out_with_a_warning(tmp_path, caplog, name):
    score = ra.score(backtest(walk(), tmp_path, [name, "recent-momentum"], history="5m", **SUMMER))
    assert [(one["policy"], one["reason"][:18]) for one in score.skipped] == [(name, "too little history")]
    assert f"{name} on AAA" in caplog.text and f"There is no result for {name}" in " ".join(score.warnings)


def test_without_shorts_a_baseline_never_goes_short(tmp_path):
    run = backtest(seesaw(), tmp_path, "alstm,dqn", args={"epochs": 4, "timesteps": 300}, start="2020-09-01")
    assert {order for record in journal(run) for order in record["orders"]} - {None} == {0, 1}


def test_a_phase_holds_the_returns_of_its_dates_across_windows_and_needs_no_new_run(tmp_path):
    data = walk(["AAA", "BBB"])
    how = {"symbols": "AAA,BBB", "window": "2m", "step": "1m", **SUMMER}
    before = journal(backtest(data, tmp_path / "run", "recent-momentum", **how))
    run = backtest(data, tmp_path / "run", "recent-momentum", phases="<i>rally = 2020-06-15..2020-07-20", **how)
    score = ra.score(run, report=tmp_path / "report.html")
    closes = data.pivot(index="date", columns="symbol", values="close")
    earned = (np.sign(closes.diff(5)).shift() * np.log(closes).diff())["2020-06-15":"2020-07-20"]
    found = {one.symbol: one for one in score.tasks.phases if one.policy == "recent-momentum"}
    expected = {**earned.sum(), None: earned.mean(axis=1).sum()}
    assert {symbol: one.gross_return for symbol, one in found.items()} == pytest.approx(expected)
    assert {one.days for one in found.values()} == {len(earned)} and journal(run) == before
    page = (tmp_path / "report.html").read_text()
    assert "Phase <i>rally, 2020-06-15 to 2020-07-20" in str(score) and "Phase &lt;i&gt;rally" in page
    assert all(f"Cumulative return on {subject}" in page for subject in ("AAA", "BBB", "the portfolio"))


@pytest.mark.parametrize(
    ("phases", "message"),
    [
        ("2020-06-15..2020-07-20", "Give a name and two dates"),
        ("a=2020-06-15..July", "Give a date"),
        ("a=2020-07-15..2020-06-20", "start before the end"),
        ("a=2020-06-15..2020-07-20,a=2020-06-16..2020-07-20", "a name of its own"),
        ("a=2020-01-15..2020-07-20", "Give dates within it"),
        ([], "Give from 1 to 20"),
    ],
)
def test_a_bad_phase_is_refused(tmp_path, phases, message):
    with pytest.raises(ra.InputError, match=message):
        backtest(walk(), tmp_path / "run", "recent-momentum", phases=phases, **SUMMER)
