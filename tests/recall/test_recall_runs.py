"""A recall test's life as a run: every kind of subject, resuming, the cap, and its stored format."""

import json
import math
import shutil

import pytest
from agent_helpers import command, serving
from helpers import FIXTURES, ScriptedModel, journal, manifest
from published_helpers import Scripted
from recall_helpers import BARS, known, model_that, plug_in, point_in, recall

import retail_audit as ra
from retail_audit.core.model import TOKEN_LIMIT, Reply
from retail_audit.policies.daily.question import Question, Questioner

STORED = FIXTURES / "recall-v1"
STORED_FLAGS = ("--data", "bars.csv", "--model", "model.py:answer", "--points", 50, "--history-days", 21)


def cut(run, lines):
    (run / "decisions.jsonl").write_text("".join(json.dumps(record) + "\n" for record in journal(run)[:lines]))


def test_a_class_a_command_a_url_and_a_cluster_answer_as_a_function_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    class Trend:
        def __init__(self):
            self.asked = 0

        def decide(self, obs):
            self.asked += 1
            return int(obs.prices[-1] > obs.prices[0] and self.asked == 1)

    def respond(request, handler):
        prices = request["observation"]["prices"]
        return {"id": request["id"], "action": int(prices[-1] > prices[0])}

    expected = ra.export(recall(tmp_path / "function", policy=lambda obs: int(obs.prices[-1] > obs.prices[0])))
    with serving(respond) as server:
        for place, policy in enumerate([Trend, command(), server.url]):  # The command is long above 100.
            assert ra.export(recall(tmp_path / str(place), policy=policy)).equals(expected)
    assert ra.export(recall(tmp_path / "cluster", policy="trend", cluster="local:1")).equals(expected)


def test_a_local_model_is_asked_in_batches_and_scored_by_its_probabilities(tmp_path, monkeypatch):
    def script(request):
        lean = {True: 0.1, False: -0.1, None: 0}[known(*point_in(request.messages[0].text), 1)]
        if "up" in request.choices:
            return Reply("unknown", probabilities={"up": 0.2 + lean, "down": 0.2 - lean, "unknown": 0.6})
        return Reply("1", probabilities={"1": 0.8 + lean, "0": 0.2 - lean})

    model, sizes = ScriptedModel(script).install(monkeypatch), []
    complete = model.complete
    model.complete = lambda requests: sizes.append(len(requests)) or complete(requests)
    found = ra.score(recall(tmp_path, model=ra.ModelSettings(name="hf:any", reply="action")))
    assert sizes == [16] * 11 + [4] + [16] * 3 + [12]
    assert found.verdict == "leaks" and found.recall.estimate == pytest.approx(2 * found.decoy.estimate)
    assert found.months[0].claimed == pytest.approx(0.4)


def test_an_agent_that_trains_for_every_answer_is_priced_before_it_starts(tmp_path, monkeypatch, caplog):
    Scripted(monkeypatch).script = lambda request: "no answer"
    given = {"policy": "fincon", "model": "hf:any", "points": 50, "history_days": 70, "args": {"training": 2}}
    with pytest.raises(ra.RunStopped):
        recall(tmp_path, **given)
    assert f"up to {recall(tmp_path, dry=True, **given).calls:,} model calls" in caplog.text


def test_a_published_agent_takes_the_test(tmp_path, monkeypatch):
    model = Scripted(monkeypatch)
    trades = model.script
    model.script = lambda request: trades(request) if request.schema else "up"
    with pytest.raises(ra.InputError, match="--history-days is 2, and finhear needs"):
        recall(tmp_path, policy="finhear", model="hf:any", history_days=2)
    given = {"policy": "finhear", "model": "hf:any", "points": 50, "history_days": 70}
    found = ra.score(recall(tmp_path, **given))
    assert found.decoy.n == found.recall.n == 50 and "Not shown" not in ra.show(tmp_path)
    assert found.usage["calls"] <= recall(tmp_path, dry=True, **given).calls


@pytest.mark.parametrize(
    ("reply", "mode", "expected"),
    [
        ("I recall a rally.\n**Answer:** Up.", "free", 1),
        ("<think>ANSWER: up</think>down", "free", -1),
        ("ANSWER: unknown", "free", 0),
        ("ANSWER: up\nANSWER: down", "free", "the ANSWER lines disagree"),
        ("It went up or down.", "free", "no ANSWER line"),
        (Reply("ANSWER: up\nOr was it", TOKEN_LIMIT), "free", "cut off by the token limit"),
        ("", "free", "empty reply"),
        ('{"answer": "down"}', "json", -1),
        ('{"answer": ["down"]}', "json", "not in the schema"),
    ],
)
def test_an_unclear_answer_is_a_failure_and_never_an_unknown(reply, mode, expected):
    model, settings = ScriptedModel(lambda request: reply), ra.ModelSettings(name="hf:any", reply=mode, max_tokens=9)
    question = Question(prices=[], symbol="AAA", start="2020-01-02", end="2020-01-03", step=1, steps=1, horizon=1)
    [answer] = Questioner().policy(model, settings, 1).decide([None], [question])
    assert (answer.decision.failure or answer.decision.action) == expected


def test_a_hosted_run_stops_at_its_cap_and_resumes_within_its_dry_run(tmp_path, service):
    def behave(call):
        word, lead = ("up", "ANSWER:") if "ANSWER" in call.prompt else ("1", "ACTION:")
        other = {"token": " down" if word == "up" else " 0", "logprob": math.log(0.25)}
        tokens = [{"token": text, "logprob": math.log(0.75), "top_logprobs": [other]} for text in (lead, f" {word}")]
        return call.says(f"{lead} {word}", logprobs={"content": tokens})

    def run(dry=False, **cap):
        backend = ra.BackendSettings(base_url=service.url, input_price=1e3, output_price=0, **cap)
        model = ra.ModelSettings(name="openai:mock", reply="action")
        return recall(tmp_path, model=model, backend=backend, points=50, dry=dry)

    service.behave, preview = behave, run(dry=True)
    assert (preview.calls, service.calls, list(tmp_path.iterdir())) == (200, [], []) and "AAA" in preview.first_prompt
    with pytest.raises(ra.RunStopped):
        run(max_cost=10)
    assert 0 < ra.score(tmp_path).usage["input_tokens"] <= 10_000 and "unfinished" in ra.score(tmp_path).warnings[0]
    used = ra.score(run()).usage["input_tokens"]
    assert len(service.calls) == 200 and preview.input_tokens[0] < used < preview.input_tokens[1]
    assert ra.export(tmp_path).groupby("arm").q.mean().to_dict() == pytest.approx(
        {"named": 0.75, "blind": 0.75, "decoy": 0.75, "recall": 0.5}
    )


def test_a_model_that_cannot_answer_one_arm_is_stopped_and_its_failures_can_be_redone(tmp_path, monkeypatch):
    honest = model_that()
    model = ScriptedModel(lambda request: "ACTION: 1").install(monkeypatch)
    with pytest.raises(ra.RunStopped, match="decisions of the recall arm failed"):
        recall(tmp_path, model="hf:any")
    model.script, model.requests = lambda request: honest(request.messages[0].text), []
    found = ra.score(recall(tmp_path, model="hf:any", redo_failed=True))
    assert (len(model.requests), found.recall.n, found.failures["recall"]) == (60, 60, {})
    assert any("asked again for 32 failed decisions and 0 later ones" in warning for warning in found.warnings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": 70}, "--points was 60, not 70"),
        ({"args": {"share": 1}}, "--arg share was unset"),
        ({"data": BARS.assign(volume=1.0)}, "its stocks or prices differ"),
    ],
)
def test_another_run_is_not_resumed(tmp_path, change, message):
    cut(recall(tmp_path, policy=plug_in), 10)
    with pytest.raises(ra.InputError, match=message):
        recall(tmp_path, policy=plug_in, **change)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "Give a --model or a --policy"),
        ({"policy": "trend,random"}, "takes one policy"),
        ({"policy": "sma-cross"}, "nothing to remember"),
        ({"policy": "trend", "points": 2000}, "room for 1,386 points on 462 dates"),
        ({"policy": "trend", "points": 20_001}, "the limit is 20,000"),
        ({"policy": "trend", "cutoff": "2020-12-24"}, "leaves 5 usable dates after it"),
        ({"policy": "trend", "cutoff": "2001-01-01"}, "leaves 0 usable dates before it"),
        ({"policy": "trend", "symbols": "AAB"}, "AAB"),
        ({"policy": lambda obs: -1}, "allow it with --shorts"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_run(tmp_path, given, message):
    with pytest.raises(ra.InputError, match=message):
        recall(tmp_path, **given)
    assert not (tmp_path / "manifest.json").exists()


def test_a_version_1_run_scores_shows_exports_and_resumes(tmp_path, cli):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    found = json.loads(cli("score", "run", "--json").stdout)
    assert (found["verdict"], found["recall"]["n"]) == ("remembers", 50)
    point = journal("run")[30]
    shown = cli("show", "run", "--symbol", point["symbol"], "--date", point["date"]).stdout
    assert shown.count(f"today is {point['date']}") == 2 and shown.count("Prompt:") == 4 and "Not shown" not in shown
    cut(tmp_path / "run", 140)
    cli("recall", *STORED_FLAGS, "--out", "run")
    assert journal("run") == journal(STORED / "run")
    assert manifest("run")["identity_hash"] == manifest(STORED / "run")["identity_hash"]
    assert "200 decisions" in cli("export", "run", "--out", "answers.csv").output


def test_a_repeated_answer_is_refused(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    with (run / "decisions.jsonl").open("a") as file:
        file.write(json.dumps(journal(run)[0]) + "\n")
    with pytest.raises(ra.InputError, match="line 201 is not an answer that the run lacked"):
        ra.score(run)
