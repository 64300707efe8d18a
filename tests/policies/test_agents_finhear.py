"""FinHEAR's equations, ablations and tasks, against the paper's formulas worked out apart."""

import json
import math
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from published_helpers import DAYS, FIRST, MODEL, Scripted, knowledge_file, roles, run, stock
from scipy import optimize, stats

import retail_audit as ra
from retail_audit.backtest.study import read_backtests
from retail_audit.core.model import Reply
from retail_audit.policies.agents import finhear
from retail_audit.runner.study import StudyFile
from retail_audit.scorers.daily.finhear import markowitz

UP, LOW = {"direction": "up"}, {"risk": "low"}
SITUATION = {"situation": "rates rise"}


@pytest.fixture
def base(tmp_path):
    entries = ("oil falls", "Buy airlines.", "value"), ("rates rise very fast", "Sell growth.", "macro")
    return {"knowledge": knowledge_file(tmp_path / "base.json", *entries, ("rates fall", "Buy growth.", "value"))}


def test_equation_1_takes_the_entry_with_the_highest_cosine_within_the_style(tmp_path, monkeypatch, base):
    model = Scripted(monkeypatch, event=SITUATION)
    [record] = run(tmp_path / "all", "finhear", 1, args=base)
    assert record["state"]["gamma"] == pytest.approx(2 / math.sqrt(2 * 4), abs=1e-4)
    [record] = run(tmp_path / "value", "finhear", 1, args={**base, "style": "Value"})
    assert record["state"]["gamma"] == 0.5
    assert ["Sell growth." in prompt for prompt in model.prompts("expertise")] == [True, False]
    [record] = run(tmp_path / "strict", "finhear", 1, args={**base, "min_similarity": 0.8})
    assert "expertise" not in roles(record) and record["state"]["gamma"] == 0


@pytest.mark.parametrize(
    ("shape", "paper"), [(finhear.LOW_RISK, (5, 2, 0.75, 0.15)), (finhear.HIGH_RISK, (2, 5, 0.1, 0.3))]
)
def test_equation_2_draws_from_the_papers_betas(shape, paper):
    assert stats.kstest([shape.draw(seed) for seed in range(1000)], stats.beta(*paper).cdf).pvalue > 0.01


@pytest.mark.parametrize(("risk", "low", "high"), [("low", 0.75, 0.9), ("medium", 0.4, 0.75), ("high", 0.1, 0.4)])
def test_equation_3_follows_the_entrys_record_down_to_its_floor(tmp_path, monkeypatch, base, risk, low, high):
    Scripted(monkeypatch, event=SITUATION, decision=UP, risk={"risk": risk})
    moves = [0.01, 0.01, -0.01, 0, -0.01, -0.01, -0.01]
    states = [record["state"] for record in run(tmp_path / "run", "finhear", 8, stock(moves), args=base)]
    for state, alpha in zip(states, [1 / 2, 2 / 3, 3 / 4, 3 / 5, 3 / 6, 3 / 7, 0.4, 0.4], strict=True):
        assert low <= state["rho"] <= high
        assert state["score"] == pytest.approx(state["rho"] * alpha * 0.5**0.25, abs=1e-4)
    assert finhear.position_score(0.8, 0.5, -0.3, (0.4, 0.25)) == 0.8 * 0.5 * 0.5


def test_equation_4_includes_both_thresholds_in_the_trading_band():
    scores = (0.199, 0.2, 0.6, 0.601)
    assert [finhear.choose_action(w, "up", 0.2, 0.6) for w in scores] == ["hold", "long", "long", "close"]
    assert [finhear.choose_action(w, "down", 0.2, 0.6) for w in scores] == ["hold", "short", "short", "close"]


def test_each_action_moves_the_position_as_far_as_the_run_allows(tmp_path, monkeypatch, base):
    def play(out, **terms):
        risks, views = iter(["low", "high", "low", "medium"]), iter(["up", "down", "down", "up"])
        says = {"risk": lambda _: {"risk": next(risks)}, "decision": lambda _: {"direction": next(views)}}
        Scripted(monkeypatch, event=SITUATION, **says)
        args = {**base, "refinement": False, "medium_risk": [2, 2, 1, 1], "close_above": 0.4}
        return run(tmp_path / out, "finhear", 4, args=args, **terms)

    records = play("free")
    scores = [record["state"]["score"] for record in records]
    assert [record["state"]["action"] for record in records] == ["long", "hold", "short", "close"]
    assert [record["action"] for record in records] == [scores[0], scores[0], -scores[2], 0]
    assert [record["action"] for record in play("plain", shorts=False, fractions=False)] == [1, 1, 0, 0]


def test_a_miss_rewrites_the_runs_own_copy_of_the_entry_and_corrects_the_trend(tmp_path, monkeypatch, base):
    before = Path(base["knowledge"]).read_bytes()
    fixes = {"rewriting": {"principle": "Wait a day."}, "refinement": {"lesson": "It was priced in."}}
    model = Scripted(monkeypatch, event=SITUATION, decision=UP, **fixes)
    records = run(tmp_path / "run", "finhear", 3, stock([0.01, -0.02]), args=base)
    assert [len(record["calls"]) for record in records] == [5, 5, 7]
    assert [record["state"]["found"][0][0]["text"] for record in records] == ["Sell growth."] * 2 + ["Wait a day."]
    assert ["It was priced in." in prompt for prompt in model.prompts("trend")] == [False, False, True]
    assert "-2.00%" in model.prompts("refinement")[0]
    assert Path(base["knowledge"]).read_bytes() == before


def test_each_ablation_removes_just_its_part(tmp_path, monkeypatch, base):
    texts = {name: {"analysis": f"VIEW-{name}", **UP} for name in ("trend", "expertise")}
    says = {**texts, "event": {**SITUATION, **UP, "analysis": "VIEW-event"}, "decision": UP, "risk": LOW}
    whole = ["refinement", "rewriting", "trend", "event", "expertise", "risk", "decision"]
    gone = {"refinement": whole[:2], "history": ["trend"], "expertise": ["rewriting", "expertise"], "risk": ["risk"]}
    news = pd.DataFrame({"symbol": "AAA", "published": [DAYS[FIRST - 2]], "text": "EARLIER"})
    found = {}
    for part in ("nothing", *gone):
        model = Scripted(monkeypatch, **says)
        args = base | ({part: False} if part in gone else {})
        found[part] = last = run(tmp_path / part, "finhear", 2, stock([-0.01]), args=args, documents=[news])[-1]
        assert roles(last) == [role for role in whole if role not in gone.get(part, ())]
        seen = [f"VIEW-{name}" in model.prompts("decision")[-1] for name in ("trend", "event", "expertise")]
        assert seen == [part != "history", True, part != "expertise"]
        assert ("EARLIER" in "".join(model.prompts())) == (part != "history")
        assert bool(model.embedded) == (part != "expertise")
    alphas = {part: record["state"].get("alpha") for part, record in found.items()}
    assert alphas == {"nothing": 1 / 3, "refinement": 0.5, "history": 1 / 3, "expertise": 0.5, "risk": None}
    assert found["risk"]["action"] == 1 and 0.2 < found["nothing"]["action"] < 0.6
    assert 0.75 * 0.5**1.5 <= found["expertise"]["action"] <= 0.9 * 0.5**1.5


def test_the_window_sets_how_far_back_the_trend_agent_reads(tmp_path, monkeypatch):
    model = Scripted(monkeypatch)
    run(tmp_path / "run", "finhear", 5, stock([0.01, 0.02, 0.03, 0.04]), args={"window": 3})
    assert "oldest first: +2.00%, +3.00%, +4.00%.\n" in model.prompts("trend")[-1]


def test_policies_that_differ_only_in_their_thresholds_share_their_calls(tmp_path, monkeypatch):
    model = Scripted(monkeypatch)
    policies = [{"policy": "finhear", "name": str(low), "args": {"hold_below": low}} for low in (0, 0.6)]
    records = run(tmp_path / "run", policies, 3)
    assert 2 * len(model.requests) == sum(len(record["calls"]) for record in records)
    assert all(record["action"] for record in records[:3]) and not any(record["action"] for record in records[3:])


def rows(tasks, table):
    return {row["policy"]: row for row in tasks[table]}


def test_equations_5_and_6_and_the_baselines_match_a_literal_loop(tmp_path, monkeypatch):
    Scripted(monkeypatch)
    data, steps = pd.concat([stock(symbol=name, seed=seed) for seed, name in enumerate("ABC")]), 20
    policies = ["finhear", "recent-momentum", "mean-reversion"]
    records = run(tmp_path / "run", policies, steps, data, args={"softmax_temperature": 0.2, "hold_below": 0.1})
    tasks = ra.score(tmp_path / "run").to_dict()["tasks"]
    closes = data.pivot(index="date", columns="symbol", values="close").to_numpy()
    gains = np.diff(np.log(closes), axis=0)[FIRST : FIRST + steps]
    own = [[one for one in records if one["policy"] == "finhear" and one["symbol"] == name] for name in "ABC"]
    held = np.array([[record["action"] for record in one] for one in own]).T
    scores = np.array([[record["state"]["score"] for record in one] for one in own]).T
    assert held.min() < 0 < held.max()
    trend = np.sign(closes[FIRST : FIRST + steps] - closes[FIRST - 5 : FIRST + steps - 5])
    history = closes[1:FIRST] / closes[: FIRST - 1] - 1 - 0.03 / 252
    weights = {
        "finhear": np.sign(held) * np.exp(scores / 0.2) / np.exp(scores / 0.2).sum(axis=1, keepdims=True),
        "recent-momentum": trend / 3,
        "mean-reversion": -trend / 3,
        "equal weight": np.full((steps, 3), 1 / 3),
        "Markowitz": np.tile(markowitz(history), (steps, 1)),
    }
    assert rows(tasks, "portfolio").keys() == weights.keys()
    for name, row in rows(tasks, "portfolio").items():
        gross = sum(gains[t, i] * weights[name][t, i] for t in range(steps) for i in range(3))
        traded = np.abs(weights[name][0]).sum() + np.abs(weights[name][1:] - weights[name][:-1]).sum()
        assert (row["gross_return"], row["net_return"]) == pytest.approx((gross, gross - 0.0005 * traded), abs=1e-7)
    assert rows(tasks, "single_asset")["finhear"]["gross_return"] == pytest.approx((gains * held).sum() / 3)

    said = np.array([[record["state"]["direction"] == "up" for record in one] for one in own]).T
    direction = rows(tasks, "direction")["finhear"]
    assert direction["accuracy"]["estimate"] == pytest.approx(np.mean(said == (gains > 0)))
    assert direction["mcc"]["estimate"] == pytest.approx(stats.pearsonr(said.ravel() * 1, gains.ravel() > 0)[0])
    by_date = (said == (gains > 0)).mean(axis=1)
    interval = stats.ttest_1samp(by_date, 0.5).confidence_interval()
    assert (direction["accuracy"]["low"], direction["accuracy"]["high"]) == pytest.approx(interval)
    assert "never changed" in rows(tasks, "direction")["buy-and-hold"]["mcc"]["reason"]


def test_markowitz_finds_the_sharpe_ratio_that_an_optimiser_does():
    returns = np.random.default_rng(3).normal([0.002, 0.001, -0.001, 0.0015], [0.02, 0.01, 0.01, 0.03], (500, 4))
    best = optimize.minimize(
        lambda weights: -(returns @ weights).mean() / (returns @ weights).std(),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    )
    assert markowitz(returns) == pytest.approx(best.x, abs=1e-3)
    assert not markowitz(returns - 0.01).any()


def test_a_failed_forecast_is_counted_and_is_neither_right_nor_wrong(tmp_path, monkeypatch, cli):
    replies = iter([UP, Reply("?"), {"direction": "down"}, UP])
    Scripted(monkeypatch, decision=lambda _: next(replies))
    run(tmp_path / "run", "finhear", 4, stock([0.01, 0.01, -0.01, -0.01]))
    row = rows(json.loads(cli("score", "run", "--json").stdout)["tasks"], "direction")["finhear"]
    assert (row["accuracy"]["estimate"], row["accuracy"]["n"], row["failed_decisions"]) == (2 / 3, 3, 1)
    assert row["accuracy"]["low"] is None and "20 dates" in row["accuracy"]["reason"]
    assert "66.7%" in cli("score", "run").stdout


@pytest.mark.parametrize(("downs", "has_interval"), [(2, False), (12, True)])
def test_mcc_has_no_interval_where_one_forecast_is_rare(tmp_path, monkeypatch, downs, has_interval):
    views = iter(["down"] * downs + ["up"] * 24)
    Scripted(monkeypatch, decision=lambda _: {"direction": next(views)})
    run(tmp_path / "run", "finhear", 24, stock([0.01, 0.01, -0.01, -0.01] * 6))
    row = rows(ra.score(tmp_path / "run").to_dict()["tasks"], "direction")["finhear"]
    assert row["mcc"]["estimate"] is not None and (row["mcc"]["low"] is not None) == has_interval


@pytest.mark.parametrize("name", ["finhear-tasks", "finhear-ablations", "finhear-grid", "finhear-baselines"])
def test_the_shipped_studies_load(name):
    path = Path(__file__).parents[2] / "studies" / f"{name}.toml"
    jobs = read_backtests(StudyFile(path, tomllib.loads(path.read_text()))).jobs
    designs = [(one.entry.name, str(one.entry.args)) for job in jobs.values() for one in job.contenders]
    assert len(set(designs)) >= 5 and all(job.settings.shorts and job.settings.fractions for job in jobs.values())


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"hold_below": 0.7}, "over close-above"),
        ({"style": "valeu"}, 'Did you mean "value"'),
        ({"medium_risk": [2, 2, 0.9, 0.1]}, "two shapes and a range"),
        ({"embedder": "MiniLM"}, "hf:NAME_OR_FOLDER"),
        ({"knowledge": "absent.json"}, "Cannot read absent.json"),
        ({"risk": "no"}, "true or false"),
    ],
)
def test_bad_arguments_are_refused_before_any_run(tmp_path, args, message):
    with pytest.raises(ra.InputError, match=message):
        run(tmp_path / "run", "finhear", 1, args=args, model=MODEL)
    assert not (tmp_path / "run").exists()
