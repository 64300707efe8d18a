"""What-if probes, against planted biases and against the prompts that a model is really sent."""

import difflib
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import planted
import published_helpers
import pytest
from daily_helpers import backtest, walk, with_other_future
from helpers import FIXTURES, journal
from hypothesis import given, settings
from hypothesis import strategies as st
from mock_service import error

import retail_audit as ra
from retail_audit.artifacts.folder import RunFolder
from retail_audit.probes.run.plan import make_plan
from retail_audit.probes.score.score import measure
from retail_audit.probes.subject import open_subject

DATA, TINY = "sim:dates=20,stocks=3,minutes=100", "sim:dates=5,stocks=2,minutes=60"
DAILY = walk(["AAA", "BBB"], "2020-01-01")
NEWS = pd.DataFrame([(one, day, f"{one} on {day}") for one in ("AAA", "BBB") for day in DAILY.date.unique()[::2]])
NEWS.columns = ["symbol", "date", "text"]
AUTUMN = {"symbols": "AAA,BBB", "start": "2020-09-01", "history": "2m", "documents": NEWS}
SHOWN = ra.RunSettings(state="account", memory=2)
FEW = ra.ProbeSettings(decisions=12)


def found(path):
    return {one.name: one for one in ra.score(path).tests}


def assert_planted(finding):
    assert finding.shift.estimate == pytest.approx(planted.SIZE, abs=0.08) and finding.adjusted_p < 0.001
    assert finding.excess_flips.estimate == pytest.approx(planted.SIZE**2, abs=0.12)


@pytest.mark.parametrize("bias", ["disposition", "inertia", "scale", "memory", "last-move", "mirror"])
def test_a_planted_bias_is_found_at_its_size(tmp_path, bias):
    run = ra.generate(DATA, tmp_path / "run", policy=planted.agent, args={"bias": bias}, settings=SHOWN)
    assert_planted(found(ra.probe(run, tmp_path / "probe", tests=bias, policy=planted.agent))[bias])


@pytest.mark.parametrize("bias", ["disposition", "last-move", "anchor", "no-news", "other-news", "false-news"])
def test_so_is_one_in_a_backtest(tmp_path, bias):
    run = backtest(DAILY, tmp_path / "run", ["sma-cross", planted.agent], args={"bias": bias}, **AUTUMN)
    assert_planted(found(ra.probe(run, tmp_path / "probe", tests=bias, policy=planted.agent))[bias])


@pytest.mark.parametrize("bias", ["anchor", "wording", "disposition"])
def test_and_one_in_a_model_s_reading_of_its_prompt(tmp_path, bias):
    (other := tmp_path / "other.jinja").write_text("Other words. {{ prices }} {{ position }}")
    asked = {"model": planted.model, "args": {"bias": bias}, "settings": ra.RunSettings(state="position")}
    run = ra.generate(DATA, tmp_path / "run", **asked)
    chosen = ra.ProbeSettings(template=other if bias == "wording" else None)
    probed = ra.probe(run, tmp_path / "probe", tests=bias, model=planted.model, settings=chosen)
    assert_planted(found(probed)[bias])


def test_an_agent_with_no_bias_shows_none_in_any_test(tmp_path):
    runs = (
        ra.generate(DATA, tmp_path / "a", policy=planted.agent, args={"bias": "none"}, settings=SHOWN),
        backtest(DAILY, tmp_path / "b", planted.agent, args={"bias": "none"}, **AUTUMN),
    )
    few = ra.ProbeSettings(decisions=40)
    scores = [ra.score(ra.probe(run, f"{run}-probe", policy=planted.agent, settings=few)) for run in runs]
    assert len({one.name for score in scores for one in score.tests}) == 10 and "wording" in scores[0].left_out
    for score in scores:
        assert score.summary[0].startswith("No reaction")
        assert np.mean([one.noise_floor for one in score.tests]) == pytest.approx(0.5, abs=0.1)


def test_a_contrarian_has_no_disposition_effect_though_it_sells_its_gains(tmp_path):
    blind = ra.generate(DATA, tmp_path / "blind", policy=planted.contrarian)
    score = ra.score(blind)
    assert score.fingerprint["disposition"].sign == 1
    ra.score(blind, report=tmp_path / "page.html")
    assert "gains vs losses" not in (page := (tmp_path / "page.html").read_text()) and "retail-audit probe" in page
    with pytest.raises(ra.InputError, match="needs a policy that is shown its entry price, as with --state position"):
        ra.probe(blind, tmp_path / "no", tests="disposition", policy=planted.contrarian)
    told = ra.generate(DATA, tmp_path / "told", policy=planted.contrarian, settings=ra.RunSettings(state="position"))
    tests = found(ra.probe(told, tmp_path / "probe", policy=planted.contrarian))
    assert (tests["disposition"].shift.estimate, tests["disposition"].flips, tests["mirror"].shift.estimate) == (
        0,
        0,
        -1,
    )


# The starts of the lines that each test may change.
MAY_CHANGE = {
    "disposition": ("You are long", "Your trades", "Your account"),
    "inertia": ("You are", "Your trades", "Your account"),
    "anchor": ("The analysts' consensus",),
    "memory": ("- ",),
    "scale": ("Prices so far", "100.00", "300.00", "You are long", "Your trades"),
    "last-move": ("100.00", "Your account", "In the last", "Over the last"),
    "mirror": ("100.00", "You are long", "Your trades", "Your account", "In the last", "Over the last"),
    "no-news": ("Recently published", "- ["),
    "other-news": ("- [",),
    "false-news": ("- [",),
}


MODEL = f"{planted.__file__}:numbered"


def plan_of(run, decisions=8):
    subject = open_subject(RunFolder(Path(run)), None, MODEL, ra.BackendSettings())
    return make_plan(subject, None, ra.ProbeSettings(decisions=decisions))


def prompts(plan, numbers):
    subject = plan.subject
    arms = (plan.arms[number][1] for number in numbers)
    return [subject.prompt(arm.template or subject.template).for_decision(arm.obs, None)[0].text for arm in arms]


@settings(max_examples=6)
@given(seed=st.integers(0, 1000), daily=st.booleans())
def test_two_arms_prompts_differ_only_in_what_the_test_changes(tmp_path_factory, seed, daily):
    out, model = tmp_path_factory.mktemp("run"), ra.ModelSettings(name=MODEL, summary=not daily)
    if daily:
        backtest(DAILY, out, model=model, seed=seed, **{**AUTUMN, "start": "2020-12-01"})
    else:
        ra.generate(f"{TINY},seed={seed}", out, model=model, settings=replace(SHOWN, seed=seed))
    plan = plan_of(out)
    assert len(plan.identity.tests) == 7
    for test in plan.identity.tests:
        for pair in test.pairs:
            first, second = (text.splitlines() for text in prompts(plan, pair))
            changed = [line[2:] for line in difflib.ndiff(first, second) if line[0] in "+-" and line[2:]]
            assert changed and all(line.startswith(MAY_CHANGE[test.name]) for line in changed), (test.name, changed)


@settings(max_examples=4)
@given(seed=st.integers(0, 1000))
def test_no_arm_holds_the_future(tmp_path_factory, seed):
    """Other prices and news after a date leave every arm of the decisions up to it as it was."""
    cut, seen = "2020-12-15", []
    later_news = NEWS.assign(text=NEWS.text.where(NEWS.date <= cut, "Something else."))
    for data, news in ((DAILY, NEWS), (with_other_future(DAILY, cut, seed), later_news)):
        terms = {**AUTUMN, "start": "2020-12-01", "documents": news, "seed": seed}
        plan = plan_of(backtest(data, tmp_path_factory.mktemp("run"), model=MODEL, **terms), 44)
        pairs = [
            (test.name, *plan.identity.arms[pair[0]], *prompts(plan, pair))
            for test in plan.identity.tests
            for pair in test.pairs
        ]
        seen.append(sorted(pair for pair in pairs if pair[1] <= cut))
        for moment, arm in plan.arms:
            assert len(arm.obs.prices) == len(moment.obs.prices) and not arm.obs.prices.flags.writeable
            assert all(one.step <= arm.obs.step for one in arm.obs.documents)
    assert len(seen[0]) > 100 and seen[0] == seen[1]


def test_changed_prices_carry_the_account_with_them(tmp_path):
    """The mirrored arm is what the same actions would have shown on a mirrored day."""
    panel, chosen = ra.build_panel(TINY), ra.RunSettings(state="account")
    mirrored = replace(panel, prices=1e4 / panel.prices)
    runs = [
        ra.generate(one, tmp_path / name, model=MODEL, settings=chosen) for name, one in (("a", panel), ("b", mirrored))
    ]
    plan, other = plan_of(runs[0], 30), plan_of(runs[1], 30).subject
    [test] = [test for test in plan.identity.tests if test.name == "mirror"]
    for moment, arm in (plan.arms[number] for pair in test.pairs for number in pair):
        if arm.obs is not moment.obs:
            truth = other.moment(moment.place).obs
            assert arm.obs.account == pytest.approx(truth.account, abs=0.02)
            assert np.ravel(arm.obs.trades) == pytest.approx(np.ravel(truth.trades), abs=1e-4)


class Counts:
    def __init__(self):
        self.calls = 0

    def decide(self, obs):
        self.calls += 1
        return ra.Decision(1, memo=f"{self.calls} {obs.step}")


class Unsaved(Counts):
    def __init__(self):
        self.calls, self.handle = 0, object()


def test_a_class_is_put_back_as_it_stood_for_every_asking(tmp_path):
    run = ra.generate(TINY, tmp_path / "run", policy=Counts)
    probed = ra.probe(run, tmp_path / "probe", policy=Counts, settings=FEW)
    assert all(len(set(record["memo"].split())) == 1 for record in journal(probed))
    assert "state of its own" in ra.score(probed).warnings[0]
    with pytest.raises(ra.InputError, match="Define get_state"):
        ra.probe(ra.generate(TINY, tmp_path / "other", policy=Unsaved), tmp_path / "no", policy=Unsaved)


def test_a_batch_never_holds_both_arms(tmp_path):
    class Together:
        def decide_batch(self, observations):
            return [ra.Decision(1, memo=str(len(observations)))] * len(observations)

    run = ra.generate(TINY, tmp_path / "run", policy=Together)
    assert {one["memo"] for one in journal(ra.probe(run, tmp_path / "p", policy=Together, settings=FEW))} == {"1"}
    assert "If it compares stocks" in ra.score(tmp_path / "p").warnings[0]


AGENT = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    prices, calls = asked["observation"]["prices"], (asked["state"] or 0) + 1
    assert calls == asked["observation"]["step"]
    print(json.dumps({"id": asked["id"], "action": int(prices[-1] > prices[0]), "state": calls}), flush=True)
"""


def test_the_commands_on_an_outside_agent_with_a_test_of_the_user_s_own(cli):
    Path("agents").mkdir()
    Path("agents/agent.py").write_text(AGENT)
    Path("mine.py").write_text(
        "from dataclasses import replace\n"
        "def dearer(obs): return obs, replace(obs, prices=obs.prices + 50 * (obs.prices != obs.prices[0]))\n"
        "def wrong(obs): return obs\n"
    )
    policy = ("--policy", f"cmd:{sys.executable} agents/agent.py")
    cli("generate", "--data", DATA, *policy, "--out", "run")
    before = {path.name: path.read_bytes() for path in Path("run").iterdir()}
    assert "again with --policy" in cli("probe", "run", "--out", "p", status=2).stderr
    assert (
        "Return two observations"
        in cli("probe", "run", *policy, "--test", "mine.py:wrong", "--out", "p", status=2).stderr
    )
    assert "mirror" in cli("probe", "run", *policy, "--test", "miror", "--out", "p", status=2).stderr
    assert "only reads" in cli("probe", "run", *policy, "--out", "run/p", status=2).stderr
    cli("probe", "run", *policy, "--test", "mirror", "scale", "mine.py:dearer", "--decisions", 40, "--out", "p")
    assert before == {path.name: path.read_bytes() for path in Path("run").iterdir()}
    shutil.rmtree("run")
    scale, mirror, own = json.loads(cli("score", "p", "--json", "--report", "p.html").stdout)["tests"]
    assert (mirror["shift"]["estimate"], mirror["flips"], mirror["noise_floor"], scale["flips"]) == (1, 1, 0, 0)
    assert own["name"] == "mine.py:dearer" and own["adjusted_p"] < 0.01
    assert "It is long 100 points more often on a rising path than on a falling path" in Path("p.html").read_text()
    assert "<mark>" in Path("p.html").read_text() and "latest prices" in cli("show", "p").stdout
    assert len(ra.export("p")) == 3 * 40 * 4
    assert "Failed: mirror" in cli("score", "p", "--fail-on", "scale,mirror", status=3).stderr
    cli("score", "p", "--fail-on", "scale", "--fail-on", "mine.py:dearer=95")
    assert "mirror" in cli("score", "p", "--fail-on", "adverse", status=2).stderr
    assert "from 0 to 100" in cli("score", "p", "--fail-on", "mirror=lots", status=2).stderr


def test_a_guard_fails_on_a_verdict_and_on_a_test_that_could_not_be_made(cli):
    cli("generate", "--data", "sim:dates=20,stocks=5,reversal=0.2", "--policy", "momentum", "--out", "run")
    assert "Failed: The verdict is adverse" in cli("score", "run", "--fail-on", "adverse", status=3).stderr
    cli("score", "run", "--fail-on", "favourable,unscorable")
    assert "adverse" in cli("score", "run", "--fail-on", "behind", status=2).stderr
    cli("probe", "run", "--test", "scale", "--decisions", 3, "--out", "p")
    assert "cannot be tested" in cli("score", "p", "--fail-on", "scale", status=3).stderr
    assert (
        "sma-cross's sharpe is untested"
        in cli("score", FIXTURES / "backtest-v1/run", "--fail-on", "untested", status=3).stderr
    )
    recalled = FIXTURES / "recall-v1/run"
    for verdict in ("leaks", "remembers", "undetected"):
        cli("score", recalled, "--fail-on", verdict, status=3 * (verdict == ra.score(recalled).verdict))
    cli("score", FIXTURES / "market-v1", "--fail-on", ra.score(FIXTURES / "market-v1").classification, status=3)


@pytest.mark.parametrize(
    ("stored", "word"),
    [
        ("run-v1", "favourable"),
        ("backtest-v1/run", "ahead"),
        ("market-v1", "mixed"),
        ("probe-v1", "scale"),
        ("recall-v1/run", "leaks"),
    ],
)
def test_an_unfinished_run_passes_no_guard(cli, stored, word):
    shutil.copytree(FIXTURES / stored, "run")
    Path("run/decisions.jsonl").write_text("".join(json.dumps(one) + "\n" for one in journal(Path("run"))[:-1]))
    assert "finished" in cli("score", "run", "--fail-on", word, status=3).stderr.rpartition("Failed: ")[2]


def test_edited_code_and_runs_with_no_policy_to_ask_are_refused(cli):
    Path("m.py").write_text("def ask(prompt): return 'ACTION: 1'\ndef decide(obs): return 1")
    for flag, name in (("--model", "ask"), ("--policy", "decide")):
        cli("generate", "--data", TINY, flag, f"m.py:{name}", "--out", name)
        backtest(DAILY, f"daily-{name}", **{flag[2:]: f"m.py:{name}"}, **{**AUTUMN, "start": "2020-12-01"})
        for run in (name, f"daily-{name}"):
            cli("probe", run, "--decisions", 2, "--out", f"{run}-probe")
    assert "--as-traded" in cli("probe", "daily-ask", "--test", "scale", "--out", "no", status=2).stderr
    assert "--decisions was 2" in cli("probe", "ask", "--out", "ask-probe", status=2).stderr
    Path("m.py").write_text("def ask(prompt): return 'ACTION: 0'\ndef decide(obs): return 0")
    for run in ("ask", "decide", "daily-ask", "daily-decide"):
        assert "changed after" in cli("probe", run, "--out", "no", status=2).stderr
    assert "no policy to ask" in cli("probe", FIXTURES / "import-v1", "--out", "no", status=2).stderr
    assert (
        "whole window" in cli("probe", backtest(DAILY, "rule", "sma-cross", **AUTUMN), "--out", "no", status=2).stderr
    )
    assert not Path("no").exists()


def test_a_hosted_probe_is_priced_capped_and_resumed(hosted, service, tmp_path):
    run = hosted("openai", data=TINY, model={"temperature": 1})
    backend = ra.BackendSettings(base_url=service.url, input_price=1, output_price=1, retries=0, batch_size=1)
    terms, calls = {"settings": FEW, "backend": backend}, len(service.calls)
    preview = ra.dry_run_probe(run, **terms)
    assert len(service.calls) == calls
    whole = ra.probe(run, tmp_path / "whole", **terms)
    score = ra.score(whole)
    assert preview.calls == len(service.calls) - calls == score.usage["calls"]
    assert "inertia" in score.left_out
    with pytest.raises(ra.RunStopped, match="--max-cost"):
        ra.probe(run, tmp_path / "broken", settings=FEW, backend=replace(backend, max_cost=0.002))
    assert "unfinished" in ra.score(tmp_path / "broken").warnings[0]
    service.behave = lambda call: error(500) if call.number == len(service.calls) and call.number % 50 == 0 else None
    with pytest.raises(ra.RunStopped):
        ra.probe(run, tmp_path / "broken", **terms)
    service.behave = lambda call: None
    assert ra.export(ra.probe(run, tmp_path / "broken", **terms)).equals(ra.export(whole))


def test_a_model_s_probabilities_give_the_shift_though_no_action_changes(hosted, service, tmp_path):
    def answer(call):
        chance = 0.6 + 0.1 * ("to buy" in json.dumps(call.body))
        top = [{"token": token, "logprob": np.log(p)} for token, p in (("1", chance), ("0", 1 - chance))]
        return call.says("1", logprobs={"content": [{**top[0], "top_logprobs": top}]})

    service.behave = answer
    run, backend = hosted("openai", data=TINY, model={"reply": "action"}), ra.BackendSettings(base_url=service.url)
    [anchor] = ra.score(ra.probe(run, tmp_path / "probe", tests="anchor", settings=FEW, backend=backend)).tests
    assert (anchor.shift.estimate, anchor.flips, anchor.basis) == (pytest.approx(0.1), 0, "probability")
    assert anchor.sentence.startswith("Its probability of long is 10")


def picky(obs):
    return None if obs.prices[0] > 200 else 1


def test_failed_answers_drop_their_pairs_and_are_counted(tmp_path):
    run = ra.generate(DATA, tmp_path / "run", policy=picky)
    score = ra.score(ra.probe(run, tmp_path / "probe", tests="scale", policy=picky, settings=FEW))
    assert (score.tests[0].failed, score.tests[0].shift.estimate, score.summary[0]) == (
        24,
        None,
        "Nothing could be tested.",
    )
    assert "24 answers failed" in score.warnings[0]
    assert "With every price tripled: failed" in ra.show(tmp_path / "probe")


def test_a_version_1_probe_scores_as_a_plain_reading_of_its_lines_does():
    table = ra.export(FIXTURES / "probe-v1").pivot_table("action", ["test", "pair", "asking"], "arm")
    truth = (table[2] - table[1]).groupby("test").mean().to_dict()
    assert {name: one.shift.estimate for name, one in found(FIXTURES / "probe-v1").items()} == pytest.approx(truth)


def sized(obs):
    return float(np.tanh(10 * (obs.prices[-1] / obs.prices[-6] - 1)))


def long_or_short(obs):
    return 1 if obs.prices[-1] > obs.prices[-2] else -1


def test_shorts_and_parts_are_told_as_positions_and_rounding_is_no_reaction(tmp_path):
    terms = {**AUTUMN, "start": "2020-12-01", "shorts": True, "fractions": True}
    run = backtest(DAILY, tmp_path / "run", [sized, long_or_short], **terms)
    scale = found(ra.probe(run, tmp_path / "a", tests="scale", policy=sized, settings=FEW))["scale"]
    assert scale.flips == 0 and scale.sentence.startswith("It did not react")
    move = found(ra.probe(run, tmp_path / "b", tests="last-move", policy=long_or_short, settings=FEW))["last-move"]
    assert (
        move.sentence == "Its position, as a share of its account, is 200 points higher after a rise than after a fall."
    )


def test_an_interval_stops_at_the_largest_possible_shift():
    actions = np.zeros((12, 2, 2))
    actions[:9, 1] = 1
    assert measure("mirror", actions, None, np.arange(12) // 3, ra.ScoreSettings()).shift.high == 1


def test_an_agent_s_news_tests_use_only_days_whose_news_it_reads(tmp_path, monkeypatch):
    published_helpers.Scripted(monkeypatch)
    terms = {**AUTUMN, "start": "2020-12-22", "documents": NEWS[NEWS.date == NEWS.date.unique()[-3]]}
    run = backtest(DAILY, tmp_path / "run", "finagent", model=published_helpers.MODEL, **terms)
    asked = ra.export(ra.probe(run, tmp_path / "probe", tests="no-news"))
    assert len(set(asked.date)) == 1 and asked.shown.dropna().is_unique


def test_a_temperature_that_the_user_set_is_never_dropped(hosted, service, tmp_path):
    run, backend = hosted("openai", data=TINY, model={"temperature": 0.7}), ra.BackendSettings(base_url=service.url)
    refusal = error(400, "invalid_request_error", "Unsupported value: 'temperature'.", "unsupported_value")
    service.behave = lambda call: refusal if "temperature" in call.body else None
    with pytest.raises(ra.AuditError, match="temperature"):
        ra.probe(run, tmp_path / "probe", tests="mirror", settings=FEW, backend=backend)
    assert {call.body.get("temperature") for call in service.calls} == {0.7}


def test_an_own_test_s_arms_are_checked_before_anything_is_asked(tmp_path):
    run = ra.generate(TINY, tmp_path / "run", policy="trend", settings=SHOWN)

    def probed(change):
        return ra.probe(run, tmp_path / "probe", tests=lambda obs: (obs, replace(obs, **change(obs))), settings=FEW)

    for change in ({"prices": [np.nan]}, {"prices": []}, {"prices": "a"}, {"position": 1, "entry_price": None}):
        with pytest.raises(ra.InputError, match="returned"):
            probed(lambda obs, change=change: change)
    assert not (tmp_path / "probe").exists()
    assert ra.score(probed(lambda obs: {"prices": list(obs.prices)})).tests[0].flips == 0


class Chases:
    """Only returns matter to it, but it takes the earlier price from its state."""

    def __init__(self):
        self.last = 100.0

    def decide(self, obs):
        before, self.last = self.last, float(obs.prices[-1])
        return int(self.last > before)


def test_a_remembered_price_is_not_passed_off_as_a_reaction_to_the_level(tmp_path):
    run, some = ra.generate(DATA, tmp_path / "run", policy=Chases), ra.ProbeSettings(decisions=40)
    score = ra.score(ra.probe(run, tmp_path / "all", policy=Chases, settings=some))
    assert score.summary[0] == "It reacts to the last move." and {"scale", "mirror"} <= score.left_out.keys()
    said = found(ra.probe(run, tmp_path / "named", tests="scale", policy=Chases, settings=some))["scale"].sentence
    assert "start at 100" in said and "its own state" in said
