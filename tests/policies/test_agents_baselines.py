"""The model-driven baselines of FinHEAR's paper, the agents' training periods, and runs stored without them."""

import itertools
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, by_cell, journal
from published_helpers import (
    DAYS,
    FIRST,
    MODEL,
    Scripted,
    count_words,
    knowledge_file,
    roles,
    run,
    stock,
    stored_backtest,
)

import retail_audit as ra
from retail_audit.core.model import Reply
from retail_audit.models import embeddings
from retail_audit.policies import replies
from retail_audit.policies.agents.fincon import cvar
from retail_audit.policies.agents.turn import Item, nearest

FEW_POINTS = ra.RecallSettings(points=50, history_days=10)


def documents(*rows):
    """Each is its day, counted from the first decision, and its symbol, kind and text."""
    columns = ["published", "symbol", "kind", "text"]
    return [pd.DataFrame([(f"{DAYS[FIRST + day]}T15:00:00Z", *rest) for day, *rest in rows], columns=columns)]


def in_turn(*answers):
    given = iter(answers)
    return lambda prompt: next(given)


def forecasts(out, policy):
    [row] = [one for one in ra.score(out).tasks.direction if one.policy == policy]
    return row


@pytest.mark.parametrize("agent", ["finhear", "finagent", "generative-agent", "fincon"])
def test_training_reads_only_the_history(tmp_path, monkeypatch, agent):
    """Every price and document from the window's first day on is changed, and no training prompt is."""
    trained = []
    for scale in (1, 1.2):
        model, data = Scripted(monkeypatch), stock()
        data.loc[FIRST:, ["open", "high", "low", "close", "adj_close"]] *= scale
        news = documents((-2, "AAA", "news", "PLANTpast"), (0, "AAA", "news", f"PLANT{scale}"))
        run(tmp_path / str(scale), agent, 1, data, args={"training": 4}, documents=news)
        today = next(at for at, prompt in enumerate(model.prompts()) if DAYS[FIRST] in prompt)
        trained.append(model.prompts()[:today])
    days = sorted(set(re.findall(r"2021-\d\d-\d\d", str(trained[0]))))
    last = FIRST - (agent == "fincon")  # Its last decision is judged by the history's last close.
    assert trained[0] == trained[1] and "PLANTpast" in str(trained[0]) and days == list(DAYS[last - 4 : last])


def test_finhear_starts_its_window_with_the_reliability_that_training_earned(tmp_path, monkeypatch):
    Scripted(monkeypatch, event={"situation": "oil"}, decision={"direction": "up"})
    data, base = stock(), knowledge_file(tmp_path / "base.json", ("oil", "Wait."))
    [record] = run(tmp_path / "run", "finhear", 1, data, args={"training": 12, "knowledge": base})
    rises = (data.close.diff()[FIRST - 11 : FIRST + 1] > 0).sum()
    assert record["state"]["alpha"] == (rises + 1) / 14 and roles(record).count("decision") == 13
    assert forecasts(tmp_path / "run", "finhear").accuracy.n == 1


def test_finagent_reviews_its_training_trades_and_starts_in_cash(tmp_path, monkeypatch):
    model = Scripted(monkeypatch, decision={"action": "buy"})
    run(tmp_path / "run", "finagent", 1, args={"training": 3}, model=ra.ModelSettings(name=MODEL, input="joint"))
    assert model.prompts("trades")[-1].count("- buy, long") == 3
    assert ["You are long" in prompt for prompt in model.prompts("decision")] == [False, True, True, False]
    ra.show(tmp_path / "run", step=1, charts_to=tmp_path / "charts")
    assert len(list((tmp_path / "charts").iterdir())) == sum(len(request.images) for request in model.requests)


def test_a_new_backtest_trains_by_default_and_says_where_the_history_falls_short(tmp_path, monkeypatch):
    model = Scripted(monkeypatch)
    how = {"policy": "finhear", "model": MODEL, "settings": ra.BacktestSettings(start=DAYS[9], end=DAYS[10])}
    score = ra.score(ra.run_backtest(stock(), tmp_path / "run", **how))
    assert len(model.prompts("decision")) == 9 - 5 + 1
    assert "training period of finhear is cut short in 1 stock-window" in " ".join(score.biases)


@pytest.mark.parametrize("agent", ["finhear", "finmem", "generative-agent", "fincon"])
def test_one_failed_training_call_is_reported_and_costs_no_decision(tmp_path, monkeypatch, agent):
    failures = iter([Reply("?")])
    Scripted(
        monkeypatch, **dict.fromkeys(("risk", "training", "importance", "analyst"), lambda _: next(failures, None))
    )
    records = run(tmp_path / "run", agent, 2, args={"training": 3})
    assert None not in [record["action"] for record in records]
    assert f"In the training of {agent}, 1 call failed" in str(ra.score(tmp_path / "run").warnings)
    assert "Not shown" not in ra.show(tmp_path / "run", step=2)


def test_a_recall_test_keeps_the_answers_whose_training_lost_a_day(tmp_path, monkeypatch):
    calls = itertools.count()
    Scripted(monkeypatch, training=lambda _: None if next(calls) % 7 else Reply("?"))
    how = {"policy": "finmem", "model": MODEL, "args": {"training": 3}}
    how["backend"] = ra.BackendSettings(batch_size=1, allow_failures=True)  # The script has no answer to a question.
    score = ra.score(ra.run_recall("sim:years=1,stocks=1", tmp_path / "run", settings=FEW_POINTS, **how))
    assert not any(score.failures[arm] for arm in ("named", "blind", "decoy"))
    assert f"In the training of finmem, {len(range(0, 50 * 3 * 3, 7))} calls failed" in str(score.warnings)


def test_a_decision_that_the_release_failed_for_one_training_call_is_replayed_so(tmp_path, monkeypatch):
    failures = iter([Reply("?")])
    Scripted(monkeypatch, training=lambda _: next(failures, None))
    first, _ = run(tmp_path / "run", "finmem", 2, args={"training": 3})
    first |= {"action": None, "failure": "training: not in the schema", "calls": first["calls"][:3]}
    first["state"] = {"found": first["state"]["found"][:12]}
    del first["forecast"], first["memo"]
    (tmp_path / "run" / "decisions.jsonl").write_text(json.dumps(first) + "\n")
    assert [one["action"] is None for one in run(tmp_path / "run", "finmem", 2, args={"training": 3})] == [True, False]


def test_a_training_that_mostly_fails_fails_the_first_decision(tmp_path, monkeypatch):
    failures = iter([Reply("?")] * 2)
    Scripted(monkeypatch, risk=lambda _: next(failures, None))
    first, second = run(tmp_path / "run", "finhear", 2, args={"training": 3})
    assert first["failure"] == "in training, risk: not in the schema" and roles(first).count("decision") == 1
    assert second["action"] is not None and forecasts(tmp_path / "run", "finhear").failed_decisions == 1


def test_keywords_cut_down_an_entry_and_its_rewriting(tmp_path, monkeypatch):
    rewritten = {"principle": "Wait patiently whenever uncertainty about inflation is high."}
    model = Scripted(monkeypatch, event={"situation": "oil"}, decision={"direction": "up"}, rewriting=rewritten)
    base = knowledge_file(
        tmp_path / "base.json", ("The oil falls.", "Buy the airlines, because their fuel is cheaper.")
    )
    run(tmp_path / "run", "finhear", 2, stock([-0.01]), args={"knowledge": base, "keywords": True})
    first, second = model.prompts("expertise")
    assert "case: oil, falls\n" in first and "case: buy, airlines, fuel, cheaper\n" in first
    assert "case: patiently, whenever, uncertainty, inflation\n" in second


def test_the_generative_agent_spreads_similarity_over_0_to_1():
    items = [Item(1, "oil gas coal", ""), Item(2, "oil gas coal wind", "", bonus=0.5)]  # Cosines of 0.58 and 0.5.
    assert [
        nearest(embeddings.Embedder(count_words), "oil", items, 1, rescaled)[0]["id"] for rescaled in (False, True)
    ] == [2, 1]


def test_the_generative_agent_reflects_when_importance_piles_up_and_recalls_by_it(tmp_path, monkeypatch):
    ratings = in_turn(*({"1": rating} for rating in (10, 1, 1, 1, 1)))
    says = {"importance": ratings, "insight": {"insight": "INSIGHT", "importance": 1}}
    Scripted(monkeypatch, **says)
    args = {"training": 0, "reflect_at": 13, "top": 2, "decay": 0.5}
    records = run(tmp_path / "run", "generative-agent", 5, stock([0.01] * 4), args=args)
    day = ["importance", "decision"]
    assert [roles(one) for one in records] == [day] * 3 + [
        ["importance", "questions", *["insight"] * 3, "decision"],
        day,
    ]
    recalled = {hit["id"]: hit["recency"] for hit in records[2]["state"]["found"][0]}
    assert recalled == {1: 0.5, 3: 1}  # The first is two days old, and was recalled yesterday.


def test_cvar_is_the_mean_of_the_worst_days():
    profits = np.random.default_rng(0).normal(size=300)
    assert cvar(profits.tolist(), 0.01) == pytest.approx(profits[profits <= np.quantile(profits, 0.01)].mean())


def test_fincons_manager_is_cautious_only_after_its_cvar_falls(tmp_path, monkeypatch):
    model = Scripted(monkeypatch, decision={"position": 1})
    run(tmp_path / "run", "fincon", 6, stock([0.01, -0.02, -0.01, 0.03, -0.04]), args={"training": 0})
    alerts = [re.findall(r"Risk alert.* to (\S+)\. ", prompt) for prompt in model.prompts("decision")]
    assert alerts == [[], [], ["-2.00%"], [], [], ["-4.00%"]]


def test_each_of_fincons_analysts_reads_its_own_kind_and_the_manager_only_their_reports(tmp_path, monkeypatch):
    model = Scripted(monkeypatch)
    news = documents((0, "AAA", "news", "RAWnews"), (0, "AAA", "10-K", "RAWfiling"), (0, None, "macro", "RAWrates"))
    records = run(tmp_path / "run", "fincon", 3, args={"training": 0, "window": 2}, documents=news)
    assert [re.findall(r"RAW\w+", prompt) for prompt in model.prompts()[:5]] == [
        *([], ["RAWnews"], ["RAWfiling"], ["RAWrates"], [])
    ]
    assert roles(records[1]) == ["prices analyst", "decision"]
    assert re.findall(r"The (\w+) analyst", model.prompts("decision")[-1]) == ["prices", "filings"]


def test_fincon_learns_from_the_better_pass_by_as_much_as_the_passes_differ(tmp_path, monkeypatch):
    data = stock()
    rose = np.sign(data.close.diff()[FIRST - 4 : FIRST]).astype(int).tolist()
    worse = [-rose[0], *rose[1:]]
    sides = in_turn(*({"position": side, "reason": "R"} for side in (*worse, *rose, *rose, 1, 1)))
    beliefs = in_turn(*({"belief": f"BELIEF{number}"} for number in range(3)))
    says = {"review": {"prices": "yes"}, "comparison": {"prices": "no"}}
    model = Scripted(monkeypatch, decision=sides, belief=beliefs, **says)
    first, second = run(tmp_path / "run", "fincon", 2, data, args={"training": 4, "passes": 5})
    total = data.close.pct_change()[FIRST - 4 : FIRST].abs().sum()
    [comparison] = model.prompts("comparison")  # The third pass changed nothing, and so was the last.
    assert f"The better pass made {total:+.2%}" in comparison and comparison.count("\n- ") == 1
    assert "BELIEF0\nRewrite about 25%" in model.prompts("belief")[-1]
    assert first["state"]["beliefs"] == {"manager": "BELIEF2", "prices": "BELIEF1"}
    assert roles(second) == ["prices analyst", "decision"]
    assert "BELIEF1" in model.prompts("analyst")[-1] and "BELIEF2" in model.prompts("decision")[-1]
    remembers = ["At similar times" in prompt for prompt in model.prompts("decision")]
    assert remembers == [False, True, True, True] * 3 + [True, True]  # No pass recalls an earlier one's outcomes.


@pytest.mark.parametrize("agent", ["generative-agent", "fincon", "finmem"])
def test_an_agents_forecast_is_scored_apart_from_its_position(tmp_path, monkeypatch, agent):
    Scripted(monkeypatch, decision={"direction": "up", "position": -0.3, "action": "sell"})
    records = run(tmp_path / "run", agent, 3, stock([0.01] * 3), args={"training": 0})
    assert {record["action"] for record in records} == {-1 if agent == "finmem" else -0.3}
    assert forecasts(tmp_path / "run", agent).accuracy.estimate == 1


@pytest.mark.parametrize(
    ("text", "action", "direction"),
    [
        ("It fell.\nFORECAST: down\nACTION: -0.35", -0.35, "down"),
        ("**Forecast:** UP\n**ACTION:** +.5", 0.5, "up"),
        ("FORECAST: down\nACTION: −40%", -0.4, "down"),
        ("ACTION: short.", -1, None),
        ("FORECAST: up\nFORECAST: down\nACTION: 0", 0, None),
        ("ACTION: 50", None, None),
        ("ACTION: 0,5", None, None),
        ("ACTION: 0.5 short", None, None),
        ("ACTION: 0.5\nACTION: -0.5, on reflection", None, None),
    ],
)
def test_a_sized_reply(text, action, direction):
    decision = replies.parse_sized_reply(Reply(text), shorts=True, fractions=True)
    assert (decision.action, getattr(decision, "direction", None)) == (action, direction)


def test_a_position_that_the_run_does_not_allow_is_a_failure():
    for text, limits in (("ACTION: -1", (False, True)), ("ACTION: 0.5", (True, False))):
        assert replies.parse_sized_reply(Reply(text), *limits).failure == replies.NOT_ALLOWED


@pytest.mark.parametrize("reply", ["free", "json", "forced"])
def test_chain_of_thought_shorts_sizes_forecasts_and_reads_the_whole_base(tmp_path, monkeypatch, reply):
    model = Scripted(monkeypatch)
    said = json.dumps({"memo": "Hm.", "forecast": "up", "action": -0.3})
    model.complete = lambda requests: [
        Reply(said if one.schema else "Hm." if one.stop else "FORECAST: up\nACTION: -0.3") for one in requests
    ]
    base = knowledge_file(tmp_path / "base.json", ("Oil falls.", "Buy."), ("Rates rise.", "Sell."))
    how = {"args": {"principles": base}, "model": ra.ModelSettings(name=MODEL, reply=reply)}
    records = run(tmp_path / "run", "llm-cot", 2, stock([0.01] * 2), **how)
    assert [(record["action"], record["forecast"]) for record in records] == [(-0.3, 1)] * 2
    (tmp_path / "base.json").unlink()
    shown = ra.show(tmp_path / "run", step=2)
    assert all(text in shown for text in ("- Oil falls. Buy.", "- Rates rise. Sell.", "Your position is -0.3 now"))
    assert "Not shown" not in shown and forecasts(tmp_path / "run", "llm-cot").accuracy.estimate == 1


@pytest.mark.parametrize("name", ["baselines-v1", "baselines-v3"])
def test_a_stored_run_opens_shows_and_resumes_as_it_was_made(tmp_path, monkeypatch, caplog, name):
    """The first was made before `ppo`, `llm-cot` and the agents had their later arguments."""
    monkeypatch.setattr(embeddings, "_DEFAULT_COMMIT", "0" * 40)  # A later default moves no stored run.
    out, model = shutil.copytree(FIXTURES / name, tmp_path / "run"), Scripted(monkeypatch)
    stepped = [record for record in journal(out) if "action" in record]
    for policy in {record["policy"] for record in stepped}:
        shown = ra.show(out, policy=policy, step=1) + ra.show(out, policy=policy, step=3)
        assert "Not shown" not in shown and ("Said by decision" in shown or "Reply" in shown)
    assert len(ra.score(out).tasks.direction) == len({record["policy"] for record in journal(out)}) + 1
    before, kept = (
        by_cell(out),
        [one for one in journal(out) if "forecasts" in one or (one.get("calls") and one["step"] < 3)],
    )
    (out / "decisions.jsonl").write_text("".join(json.dumps(record) + "\n" for record in kept))
    stored_backtest(out, later=name.endswith("3"))
    assert [one for one in by_cell(out) if "action" in one] == [one for one in before if "action" in one]
    assert len(model.requests) == sum(len(record["calls"]) for record in stepped if record["step"] == 3)
    assert ("ppo goes on as this run began it" in caplog.text) == name.endswith("1")
    if name.endswith("1"):
        [ppo] = [record for record in journal(out) if record["policy"] == "ppo"]
        assert min(ppo["orders"]) > 0.2 and "forecasts" not in ppo


@pytest.mark.parametrize("name", ["baselines-v1", "baselines-v3"])
@pytest.mark.parametrize("policy", ["llm-cot", "finhear"])
def test_a_probe_asks_a_stored_policy_as_it_was_made(tmp_path, monkeypatch, name, policy):
    model = Scripted(monkeypatch)
    ra.probe(FIXTURES / name, tmp_path / "probe", policy=policy, tests="mirror")
    stored = {call["prompt_hash"] for one in journal(FIXTURES / name) for call in one.get("calls", ())}
    assert stored & {request.prompt_hash() for request in model.requests}


def test_a_dry_run_counts_every_pass_of_training(tmp_path, monkeypatch):
    model, args = Scripted(monkeypatch), {"training": 10, "words": 5}
    settings = ra.BacktestSettings(start=DAYS[FIRST], end=DAYS[FIRST + 1], shorts=True, fractions=True)
    two, four = (
        ra.dry_run_backtest(stock(), policy="fincon", model=MODEL, args=args | {"passes": passes}, settings=settings)
        for passes in (2, 4)
    )
    run(tmp_path / "run", "fincon", 1, args=args | {"passes": 4})
    assert four.input_tokens[1] > 1.8 * two.input_tokens[1] and 80 < len(model.requests) <= four.calls


def test_a_dry_run_allows_for_the_documents_in_every_stocks_training(monkeypatch):
    Scripted(monkeypatch)
    news = documents(*((day, "BBB", "news", "word " * 100) for day in range(-10, -1) for _ in range(10)))
    data, how = pd.concat([stock(), stock(symbol="BBB")]), {"args": {"training": 10}, "documents": news}
    both, heavy, light = (
        ra.dry_run_backtest(
            data,
            policy="generative-agent",
            model=MODEL,
            settings=ra.BacktestSettings(symbols=symbols, start=DAYS[FIRST], end=DAYS[FIRST + 2]),
            **how,
        ).input_tokens
        for symbols in (["AAA", "BBB"], ["BBB"], ["AAA"])
    )
    assert both[0] <= light[0] + heavy[0] and light[1] + heavy[1] <= both[1] and heavy[1] > 2 * light[1]


def test_a_recall_tests_dry_run_allows_for_every_training_forecast_to_be_wrong(monkeypatch):
    Scripted(monkeypatch)
    how = {"policy": "finhear", "model": MODEL, "args": {"training": 4}, "settings": FEW_POINTS}
    days, reviews = 5, 4  # Each day has five calls, and each review of a wrong forecast two.
    assert ra.dry_run_recall("sim:years=1,stocks=1", **how).calls >= 50 * (3 * (5 * days + 2 * reviews) + 1)


@pytest.mark.parametrize("position", [-1, -0.5, 0.5, 1])
def test_the_trading_tasks_risks_are_those_of_a_real_account(tmp_path, monkeypatch, position):
    """Rises and falls of 10% alternate, so no position has a mean gain, and each loses by compounding."""
    Scripted(monkeypatch, decision={"position": position})
    moves, how = np.array([0.1, -0.1] * 5), {"risk_free": 0, "phases": f"all={DAYS[FIRST]}..{DAYS[FIRST + 10]}"}
    run(tmp_path / "run", "fincon", 10, stock(moves), args={"training": 0}, **how)
    tasks, account = ra.score(tmp_path / "run").tasks, np.cumprod([1, *(1 + position * moves)])
    for rows in (tasks.single_asset, tasks.phases):
        [row] = [one for one in rows if one.policy == "fincon"]
        assert row.sharpe == pytest.approx(0, abs=0.01) and row.calmar < 0
        assert row.max_drawdown == pytest.approx((account / np.maximum.accumulate(account)).min() - 1, abs=1e-3)
        assert row.gross_return == pytest.approx(position * np.log1p(moves).sum())


def test_an_embedder_is_pinned_to_a_commit_that_a_resume_keeps(tmp_path, monkeypatch):
    model, commits = Scripted(monkeypatch), iter(["a" * 40, "b" * 40])
    loaded = []
    monkeypatch.setattr("retail_audit.models.local.revisions.hub_commit", lambda *_: next(commits))
    monkeypatch.setattr(
        "retail_audit.policies.agents.base.load_encoder", lambda name: loaded.append(name) or count_words
    )
    args = {"training": 0, "embedder": "hf:some/embedder"}
    records = run(tmp_path / "run", "finmem", 2, args=args)
    (tmp_path / "run" / "decisions.jsonl").write_text(json.dumps(records[0]) + "\n")
    assert run(tmp_path / "run", "finmem", 2, args=args) == records and len(model.requests) == 3
    assert loaded == [f"hf:some/embedder@{'a' * 40}"] * 2
    with pytest.raises(ra.InputError, match="embedder was"):
        run(tmp_path / "run", "finmem", 2, args=args | {"embedder": f"hf:some/embedder@{'c' * 40}"})


def test_an_embedder_in_a_folder_is_pinned_to_its_files(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    pinned = embeddings.pinned_embedder(f"hf:{tmp_path}")
    (tmp_path / "config.json").write_text('{"edited": 1}')
    assert embeddings.pinned_embedder(f"hf:{tmp_path}", pinned) != pinned
    with pytest.raises(ra.InputError, match="not the one that the run used"):
        embeddings.load_encoder(pinned)
