"""What the published agents share: no leaks, resuming, failures, `show` and the intraday audit."""

import io
import json
import math
import re
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, by_cell
from mock_service import Response
from PIL import Image
from published_helpers import DAYS, FIRST, MODEL, Scripted, count_words, filled, knowledge_file, roles, run, stock

import retail_audit as ra
from retail_audit.audit.study.grid import read_grid
from retail_audit.core.model import REFUSED, TOKEN_LIMIT, Reply
from retail_audit.models.embeddings import DEFAULT_EMBEDDER, Embedder, load_encoder
from retail_audit.policies.agents.finmem import LayeredMemory, Trace
from retail_audit.policies.agents.observation import excerpts
from retail_audit.policies.agents.turn import nearest
from retail_audit.runner.study import StudyFile

ARGS = {
    "finhear": {"min_similarity": -1, "training": 2},
    "finmem": {"training": 3},
    "finagent": {"training": 2},
    "generative-agent": {"training": 3, "reflect_at": 15},
    "fincon": {"training": 2, "passes": 2},
}
each_agent = pytest.mark.parametrize("agent", ARGS)


def news(*rows, kind="news"):
    return pd.DataFrame([{"symbol": "AAA", "published": when, "text": text, "kind": kind} for when, text in rows])


def after(steps, *traces):
    layers = LayeredMemory()
    layers.traces = dict(enumerate(traces))
    for _ in range(steps):
        layers.step()
    return layers.traces


def test_finmems_items_decay_at_their_stores_rates():
    short, mid, long, own = after(
        5, Trace("", "short", 50), Trace("", "mid", 79), Trace("", "long", 95), Trace("", "reflection", 40)
    ).values()
    assert [one.store for one in (short, mid, long, own)] == ["short", "mid", "long", "reflection"]
    importances = [50 * 0.92**5, 79 * 0.967**5, 95 * 0.988**5, 40 * 0.988**5]
    assert [one.importance for one in (short, mid, long, own)] == pytest.approx(importances)
    assert [one.recency for one in (short, mid, long, own)] == pytest.approx(np.exp(-5 / np.array([3, 90, 365, 365])))


def test_finmems_items_change_store_at_60_and_80_and_drop_out():
    starts = [("short", 65), ("short", 66), ("mid", 62), ("mid", 82), ("mid", 83), ("long", 80), ("long", 81)]
    moved = after(1, *(Trace("", store, importance) for store, importance in starts))
    assert [one.store for one in moved.values()] == ["short", "mid", "short", "mid", "long", "mid", "long"]
    assert after(8, Trace("", "short", 50)) and not after(9, Trace("", "short", 50))  # exp(-9 / 3) < 0.05
    assert after(172, Trace("", "reflection", 40)) and not after(173, Trace("", "reflection", 40))  # Importance < 5


@pytest.mark.parametrize(
    ("store", "chances"),
    [
        ("short", {50: 0.5, 70: 0.45, 90: 0.05}),
        ("mid", {40: 0.05, 60: 0.8, 80: 0.15}),
        ("long", {40: 0.05, 60: 0.15, 80: 0.8}),
    ],
)
def test_finmems_starting_importance(store, chances):
    layers, random = LayeredMemory(), np.random.default_rng(0)
    for _ in range(3000):
        layers.add(store, "", random)
    drawn = Counter(trace.importance for trace in layers.traces.values())
    assert {value: times / 3000 for value, times in drawn.items()} == pytest.approx(chances, abs=0.025)


def test_finmem_ranks_by_similarity_plus_recency_plus_importance():
    layers = LayeredMemory()
    traces = [("oil", 10, 8), ("gas", 50, 0), ("gas", 58, 1), ("oil", 50, 2)]  # 1.17, 1.5, 1.30 and 2.01
    layers.traces = {n: Trace(text, "short", importance, age) for n, (text, importance, age) in enumerate(traces)}
    assert [hit["id"] for hit in nearest(count_words, "oil", layers.items("short"), 3)] == [3, 1, 2]


@pytest.mark.parametrize("move", [0.02, -0.02])
def test_finmems_profit_moves_the_importance_of_what_it_cited(tmp_path, monkeypatch, move):
    Scripted(monkeypatch, decision={"action": "buy"})
    records = run(tmp_path / "run", "finmem", 3, stock([move, 0]), args={"training": 0})
    before, then = (next(hit for hit in one["state"]["found"][3] if hit["id"] == 1) for one in records[1:])
    assert then["importance"] == pytest.approx((before["importance"] + math.copysign(5, move)) * 0.988, abs=0.1)


def test_finmem_trains_on_its_history_and_files_documents_by_kind(tmp_path, monkeypatch):
    model, data = Scripted(monkeypatch), stock()
    today = f"{DAYS[FIRST]}T15:00:00Z"
    kinds = {"news": "PLANTnews", "10-Q": "PLANTquarter", "10-K": "PLANTyear"}
    documents = [news((today, text), kind=kind) for kind, text in kinds.items()]
    first, second = run(tmp_path / "run", "finmem", 2, data, args={"training": 3}, documents=documents)
    assert (roles(first), roles(second)) == (["training"] * 3 + ["decision"], ["decision"])
    for prompt, day in zip(model.prompts("training"), range(FIRST - 3, FIRST), strict=True):
        assert DAYS[day] in prompt and f"{data.close[day + 1] / data.close[day] - 1:+.2%}" in prompt
        assert "PLANT" not in prompt
    stores = [[hit["text"] for hit in hits] for hits in first["state"]["found"][-4:]]
    assert stores[:3] == [["PLANTnews"], ["(10-Q) PLANTquarter"], ["(10-K) PLANTyear"]] and len(stores[3]) == 3


def test_finagent_makes_five_calls_and_recalls_the_day_most_like_today(tmp_path, monkeypatch):
    days = iter([("oil", "FIRST"), ("gas", "SECOND"), ("coal", "THIRD"), ("gas", "FOURTH")])

    def latest(_):
        query, summary = next(days)
        return {"summary": summary, "short": query, "medium": query, "long": query}

    model = Scripted(monkeypatch, latest=latest)
    records = run(tmp_path / "run", "finagent", 4, stock([0, 0, 0.2]), args={"top": 1})
    assert roles(records[0]) == ["latest", "prices", "decision"]
    assert roles(records[3]) == ["latest", "past", "prices", "trades", "decision"]
    assert [word in model.prompts("past")[-1] for word in ("FIRST", "SECOND", "THIRD")] == [False, True, False]
    assert "trend buy" in model.prompts("decision")[-1] and "bollinger sell" in model.prompts("decision")[-1]
    assert model.prompts("trades")[-1].count("\n- ") == 3 and not any(one.images for one in model.requests)


def test_finagents_charts_hide_the_price_level_and_show_saves_them(tmp_path, monkeypatch):
    joint, seen = ra.ModelSettings(name=MODEL, input="joint"), []
    for scale in (1, 7):
        model, data = Scripted(monkeypatch), stock()
        data[["open", "high", "low", "close", "adj_close"]] *= scale
        run(tmp_path / f"run{scale}", "finagent", 2, data, model=joint)
        seen.append([png for request in model.requests for png in request.images])
    assert seen[0] == seen[1] and len(set(seen[0])) == 3 and not Image.open(io.BytesIO(seen[0][0])).info
    ra.show(tmp_path / "run1", step=2, charts_to=tmp_path / "charts")
    assert [path.read_bytes() for path in sorted((tmp_path / "charts").iterdir())] == seen[0][1:]


@each_agent
def test_tomorrows_news_and_outcome_reach_no_prompt_retrieval_or_rewritten_entry(tmp_path, monkeypatch, agent):
    today, tomorrow = DAYS[FIRST + 3], DAYS[FIRST + 4]
    earlier = [(f"{DAYS[FIRST]}T15:00:00Z", "PLANTpast")]
    later = [(f"{today}T21:30:00Z", "PLANTevening"), (today, "PLANTdated"), (f"{tomorrow}T15:00:00Z", "PLANTnext")]
    says = {"decision": lambda prompt: {"direction": "up"}} if agent == "finhear" else {}
    moves, found = [-0.01, -0.01, -0.01], []
    for name, planted, move in (("plain", [], 0.01), ("planted", [*later, ("", "PLANTundated")], -0.1777)):
        model = Scripted(monkeypatch, **says)
        documents = [news(*earlier, *planted)]
        records = run(tmp_path / name, agent, 5, stock([*moves, move]), args=ARGS[agent], documents=documents)
        calls = sum(len(record["calls"]) for record in records[:4])
        found.append((records[:4], model.prompts()[:calls]))
    assert found[0] == found[1] and "PLANTpast" in str(found[1])
    assert not any(mark in str(found[1]) for mark in ("PLANTevening", "PLANTdated", "PLANTnext", "17.77"))
    then = "".join(model.prompts()[calls:])  # The plants are real: all but the undated one arrive a day later.
    assert all(mark in then for mark in ("PLANTevening", "PLANTdated", "PLANTnext")) and "PLANTundated" not in then
    assert agent == "finmem" or "-17.77%" in then


@each_agent
def test_running_june_and_then_january_carries_nothing_back(tmp_path, monkeypatch, agent):
    Scripted(monkeypatch)
    base = {"knowledge": knowledge_file(tmp_path / "base.json", ("the price", "Wait."))} if agent == "finhear" else {}
    how = {"args": ARGS[agent] | base, "documents": [news(("2021-06-01T15:00:00Z", "PLANTjune"))]}
    early = 20 if agent == "finagent" else 10  # FinAgent needs 20 bars first, which takes it to February.
    before = run(tmp_path / "before", agent, 5, first=early, **how)
    assert "PLANTjune" in str(run(tmp_path / "june", agent, 8, first=102, **how))
    assert run(tmp_path / "after", agent, 5, first=early, **how) == before and "PLANT" not in str(before)


@each_agent
def test_episodes_in_one_batch_share_no_memory(tmp_path, monkeypatch, agent):
    Scripted(monkeypatch)
    data, documents = pd.concat([stock(), stock(symbol="BBB", seed=1)]), [news((DAYS[FIRST - 1], "PLANTaaa"))]
    records = run(tmp_path / "run", agent, 5, data, args=ARGS[agent], documents=documents)
    assert {record["symbol"] for record in records if "PLANTaaa" in str(record)} == {"AAA"}


@each_agent
def test_show_has_every_call_of_a_decision_and_of_the_training_before_it(tmp_path, monkeypatch, agent):
    model = Scripted(monkeypatch)
    documents = [news(*((DAYS[FIRST + day], f"PLANT{day}") for day in range(-3, 2)))]
    records = run(tmp_path / "run", agent, 3, args=ARGS[agent], documents=documents)
    shown = "\n".join(ra.show(tmp_path / "run", step=step) for step in (1, 2, 3))
    assert re.findall(r"Said by ([a-z ]+) \(", shown) == [role for record in records for role in roles(record)]
    assert all(line in shown for prompt in model.prompts() for line in prompt.splitlines())


@each_agent
def test_a_blind_run_shows_no_symbol_date_or_news(tmp_path, monkeypatch, agent):
    model = Scripted(monkeypatch)
    run(tmp_path / "run", agent, 3, args=ARGS[agent], documents=[news((DAYS[FIRST], "PLANT"))], blind=True)
    assert not any(mark in prompt for prompt in model.prompts() for mark in ("AAA", "2021-", "PLANT"))


def intraday(out, agent, **more):
    settings = ra.RunSettings(horizon=60)
    ra.generate("sim:dates=2,stocks=1", out, policy=agent, model=MODEL, args=ARGS[agent], settings=settings, **more)
    return by_cell(out)


@each_agent
@pytest.mark.parametrize("study", ["backtest", "intraday"])
def test_a_killed_run_resumes_with_its_memory_and_repeats_no_call(tmp_path, monkeypatch, agent, study):
    def go(name):
        documents = [news(*((DAYS[FIRST + day], f"PLANT{day}") for day in range(-3, 5)))]
        daily = {"steps": 6, "args": ARGS[agent], "documents": documents}
        return run(tmp_path / name, agent, **daily) if study == "backtest" else intraday(tmp_path / name, agent)

    whole = Scripted(monkeypatch)
    expected, model = go("whole"), Scripted(monkeypatch)
    answer, rounds = model.complete, iter(range(1, 1000))

    def dying(requests):
        if requests and next(rounds) in (3, 5, 14, 19):
            raise ra.RunStopped("Killed.")
        return answer(requests)

    model.complete, stops, records = dying, 0, None
    while records is None:
        try:
            records = go("killed")
        except ra.RunStopped:
            stops += 1
    assert stops >= 2 and records == expected
    assert sorted(model.prompts()) == sorted(whole.prompts())


@pytest.mark.parametrize(
    ("agent", "role", "reply", "reason"),
    [
        ("finhear", "risk", Reply('{"reason": "x", "risk": "none"}'), "not in the schema"),
        ("finhear", "trend", Reply('{"analysis": "It is', TOKEN_LIMIT), "cut off by the token limit"),
        ("finhear", "event", Reply(None, REFUSED), "refused"),
        ("finmem", "decision", Reply(""), "empty reply"),
        ("finmem", "decision", Reply('{"reason": "x", "action": "hold", "cited": [99]}'), "not in the schema"),
        ("finagent", "past", Reply('{"summary": " "}'), "not in the schema"),
        ("finagent", "trades", Reply("[]"), "not in the schema"),
        ("generative-agent", "importance", Reply('{"1": 11}'), "not in the schema"),
        ("fincon", "decision", Reply('{"reason": "x", "direction": "up", "position": 2}'), "not in the schema"),
        ("fincon", "decision", Reply('{"reason": "x", "direction": "up", "position": true}'), "not in the schema"),
    ],
)
def test_a_failed_inner_call_is_a_counted_failure(tmp_path, monkeypatch, agent, role, reply, reason):
    replies = iter([reply])
    Scripted(monkeypatch, **{role: lambda _: next(replies, None)})
    records = run(tmp_path / "run", agent, 4, args=ARGS[agent] | ({} if agent == "finmem" else {"training": 0}))
    [failed] = [record for record in records if record["action"] is None]
    assert failed["failure"] == f"{role}: {reason}" and role in roles(failed)
    assert "Said by decision" in ra.show(tmp_path / "run", step=4)


def test_show_lays_out_a_decision_without_the_model_the_embedder_or_the_knowledge_file(tmp_path, monkeypatch):
    model = Scripted(monkeypatch, decision={"direction": "up", "reason": "\x1b[2J"}, event={"situation": "oil"})
    args = {"knowledge": knowledge_file(tmp_path / "base.json", ("oil", "Wait."))}
    last = run(tmp_path / "run", "finhear", 3, stock([-0.01, -0.01]), args=args)[-1]
    knowledge_file(tmp_path / "base.json", ("oil", "Edited."))
    with pytest.raises(ra.InputError, match="knowledge base has changed"):
        run(tmp_path / "run", "finhear", 3, stock([-0.01, -0.01]), args=args)
    (tmp_path / "base.json").unlink()
    monkeypatch.undo()
    shown = ra.show(tmp_path / "run", step=3)
    for prompt, call in zip(model.prompts()[-7:], last["calls"], strict=True):
        assert all(line in shown for line in prompt.splitlines() if "\x1b" not in line)
        assert f"Said by {call['role']} ({call['input_tokens']:,} tokens in" in shown
    assert "Retrieved from the knowledge base" in shown and f"= {last['state']['score']:.3f}" in shown
    assert "\x1b" not in shown


def test_a_stored_run_of_each_agent_still_opens_and_its_prompts_rebuild(tmp_path):
    stored = shutil.copytree(FIXTURES / "agents-v1", tmp_path / "stored")
    for agent in ("finhear", "finmem", "finagent"):
        for shown in (ra.show(stored / "daily", policy=agent, step=3), ra.show(stored / agent)):
            assert "Told to decision" in shown and "Not shown" not in shown
    assert len(ra.score(stored / "daily").tasks.direction) == 4


@each_agent
def test_the_intraday_audit_scores_each_agent_on_prices_alone(tmp_path, monkeypatch, agent):
    model = Scripted(monkeypatch)
    records = intraday(tmp_path / "run", agent)
    assert len(records) == 10 and {record["action"] for record in records} <= {0, 1}
    assert not any(
        record[key] in prompt for record in records for key in ("symbol", "date") for prompt in model.prompts()
    )
    assert all("60-minute interval" in prompt for prompt in model.prompts("decision"))
    how = {"policy": agent, "model": MODEL, "args": ARGS[agent], "settings": ra.RunSettings(horizon=60)}
    most = ra.dry_run("sim:dates=2,stocks=1", **how).calls
    assert len(model.requests) <= most
    assert most == {"finhear": 66, "finmem": 10, "finagent": 46, "fincon": 20}.get(agent, most)
    if agent == "finhear":
        assert ra.score(tmp_path / "run").name.startswith("finhear on hf:scripted")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--policy", "finhear"], "needs a --model"),
        (["--policy", "finhaer"], 'Did you mean "finhear"'),
        (["--policy", "finmem", "--model", MODEL, "--input", "chart"], "no use for --input"),
        (["--policy", "finmem", "--model", MODEL, "--reply", "action"], "no use for --reply"),
        (["--policy", "finmem", "--model", MODEL, "--memory", 2], "no use for --memory"),
        (["--policy", "finmem", "--model", MODEL, "--arg", "trainig=2"], 'Did you mean "training"'),
    ],
)
def test_settings_that_an_agent_cannot_honour_are_refused(cli, flags, message):
    assert message in cli("generate", "--data", "sim:dates=2,stocks=1", "--out", "run", *flags, status=2).stderr


def test_a_hosted_model_and_a_hosted_embedder(tmp_path, monkeypatch, service):
    def behave(call):
        if "embeddings" in call.path:
            vectors = count_words(call.body["input"]).reshape(-1, 128, 32).sum(axis=1).tolist()
            return Response(200, {"data": [{"index": n, "embedding": one} for n, one in enumerate(vectors)][::-1]})
        schema = call.body["response_format"]["json_schema"]["schema"]
        assert "Length" not in str(schema)
        return call.says(
            json.dumps(filled(schema, call.prompt) | ({"situation": "gas"} if "situation" in str(schema) else {}))
        )

    service.behave = behave
    monkeypatch.setenv("OPENAI_BASE_URL", service.url)
    base = knowledge_file(tmp_path / "base.json", ("oil", "No."), ("gas", "Yes."), ("coal", "No."))
    [record] = run(tmp_path / "run", "finhear", 1, args={"embedder": "openai:e", "knowledge": base}, model="openai:m")
    assert [(hit["text"], hit["similarity"]) for hit in record["state"]["found"][0]] == [("Yes.", 1)]
    assert all(call["input_tokens"] and call["output_tokens"] for call in record["calls"])
    monkeypatch.setenv("OPENAI_API_KEY", "a-secret-key")
    service.behave = lambda call: Response(401, b"a-secret-key is wrong") if "embeddings" in call.path else behave(call)
    with pytest.raises(ra.InputError, match=r"embedder openai:e failed: .* 401 \(\[key\] is wrong"):
        run(tmp_path / "other", "finhear", 1, args={"embedder": "openai:e", "knowledge": base}, model="openai:m")


@pytest.mark.model
def test_the_real_embedder_gives_the_similarities_that_sentence_transformers_documents():
    vectors = Embedder(load_encoder(DEFAULT_EMBEDDER))(
        ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    )
    assert (vectors @ vectors.T)[np.triu_indices(3, 1)] == pytest.approx([0.6660, 0.1046, 0.1411], abs=1e-4)


def test_no_kind_of_document_crowds_out_another():
    wide = [ra.Document(kind="news", text=f"W{number}", published="", market_wide=True, step=4) for number in range(9)]
    own = [ra.Document(kind=kind, text="own", published="", step=2) for kind in ("10-K", "news")]
    assert excerpts(own + wide, 4, now=5) == [
        "3 days ago: (10-K) own",
        "3 days ago: own",
        "1 day ago: (market-wide) W7",
        "1 day ago: (market-wide) W8",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            'policy = "finhear"\n[[grid]]\nmodel = ["hf:a", "hf:b"]',
            [("finhear", "hf:a", None), ("finhear", "hf:b", None)],
        ),
        (
            'model = "hf:a"\nmemory = 1\n[[grid]]\npolicy = ["finmem", "trend"]',
            [("finmem", "hf:a", None), ("trend", None, 1)],
        ),
    ],
)
def test_a_studys_grid_takes_the_missing_half_of_an_agent_from_the_top(tmp_path, text, expected):
    (tmp_path / "study.toml").write_text(text)
    jobs = [condition.jobs[0] for condition in read_grid(StudyFile.read(tmp_path / "study.toml")).conditions]
    assert [(job.policy, job.model and job.model.name, job.settings.memory) for job in jobs] == expected
