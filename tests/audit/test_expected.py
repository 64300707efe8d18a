"""Scoring the chance with which each action was drawn, and only where that is known."""

import inspect
import json
import math
import re
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ScriptedModel, as_table, journal, literal_scores, rule_decisions

import retail_audit as ra
from retail_audit.audit.run.sampling import with_chances
from retail_audit.models.local.chat_format import choice_reply
from retail_audit.scorers.chances import fits_the_draws
from retail_audit.scorers.timing import ex_ante

MARKET = "sim:dates=16,stocks=2,minutes=120,reversal=0.5"
SAMPLED = ra.ScoreSettings(sampled=True)


def leaning(text):
    """The log odds of long, for a model that tends to follow the last move and to keep its position."""
    return {"rose": 0.4, "fell": -0.4}.get(re.search(r"price (\w+) [\dn]", text)[1], 0) + 0.3 * ("You are long" in text)


def answer(request):
    if not request.choices:
        return f"Memo {request.seed % 3}."
    return choice_reply(request, np.array([leaning(request.messages[0].text) + 0.1 * ("2" in request.prefill), 0]), 50)


@pytest.fixture
def local(monkeypatch, tmp_path):
    """Generates a run whose logits are scripted, and whose draws are those of the local back ends."""
    ScriptedModel(answer).install(monkeypatch)

    def generate(name="hf:any", state="price", **settings):
        model = ra.ModelSettings(name=name, **{"reply": "action", "summary": True, **settings})
        out = tmp_path / f"run-{len(list(tmp_path.iterdir()))}"
        return ra.generate(MARKET, out, model=model, settings=ra.RunSettings(state=state))

    return generate


def follower(obs, draws=True):
    chance = 0.6 if obs.prices[-1] > obs.prices[-11:][0] else 0.4
    lot = np.random.default_rng(obs.seed).random() if draws else 0.5
    return ra.Decision(int(lot < chance), probability=chance)


def literal(run, temperature=1):
    table = pd.DataFrame(journal(run))
    long, flat = table.probability ** (1 / temperature), (1 - table.probability) ** (1 / temperature)
    return literal_scores(table.assign(action=long / (long + flat), return_bps=table["return"] * 1e4), 11)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1},
        {"temperature": 0.5, "state": "position"},
        {"temperature": 2, "name": "vllm:any", "reply": "forced", "options": {"top_p": 0.5, "top_k": 1}},
    ],
)
def test_a_local_models_verdict_rests_on_the_tempered_chances(local, settings):
    run = local(**settings)
    found, truth = ra.score(run), literal(run, settings["temperature"])
    assert found.expected_ex_ante.estimate == pytest.approx(truth.ex_ante.mean())
    assert found.expected_switch_timing.estimate == pytest.approx(truth.switch_timing.mean())
    assert (found.verdict, found.verdict_basis) == ("adverse", "expected_ex_ante")
    assert found.expected_ex_ante.standard_error < 0.6 * found.ex_ante.standard_error


@pytest.mark.parametrize("settings", [None, SAMPLED])
def test_an_exported_table_keeps_the_tempered_chances(local, tmp_path, settings):
    run = local(temperature=1.5)
    ra.export(run, tmp_path / "table.csv")
    found = ra.score(tmp_path / "table.csv", settings)
    assert found.verdict_basis == "expected_ex_ante"
    assert found.expected_ex_ante.estimate == pytest.approx(literal(run, 1.5).ex_ante.mean())
    assert "drawn_with" not in ra.export(local())


def test_chances_that_hardly_vary_are_not_shown_as_a_clear_effect_of_zero(cli):
    rule = rule_decisions(ra.build_panel(MARKET), "momentum")
    chances = 0.5 + 2e-4 * rule.actions
    actions = 1.0 * (np.random.default_rng(0).random(chances.shape) < chances)
    table = as_table(replace(rule, actions=actions)).assign(probability=chances.ravel())
    found, truth = ra.score(table, SAMPLED, report="page.html"), 2e-4 * ex_ante(rule).value
    assert (found.verdict, -0.05 < truth < 0) == ("adverse", True)
    assert re.search(rf"Expected ex-ante +{truth:.3f} ", str(found))
    assert f"cost {-truth:.3f} bps" in Path("page.html").read_text()
    assert "effect of 0.0 bps" not in " ".join(str(found).split())


def test_every_output_follows_the_expected_figure_when_the_actions_alone_are_unclear(local, cli):
    run = local(temperature=3)
    found = ra.score(run, report="page.html")
    assert (found.ex_ante.sign, found.verdict) == (0, "adverse")
    assert found.power.detectable_bps < 3.1 * found.expected_ex_ante.standard_error
    page = Path("page.html").read_text()
    assert f"timing cost {-found.expected_ex_ante.estimate:.1f} bps" in page
    assert "the effect survives" in " ".join(str(found).split())
    assert "does not confirm" not in page

    compared = ra.compare({"hot": run, "coin": ra.generate(MARKET, "flat", policy="always-flat")})
    assert (compared.runs[0].verdict, compared.runs[0].verdict_basis) == ("adverse", "expected_ex_ante")
    assert compared.pairs[0].differences["expected_ex_ante"].estimate == pytest.approx(found.expected_ex_ante.estimate)
    assert "coin has better ex-ante timing than hot" in str(compared)


@pytest.mark.parametrize(
    ("settings", "reason"), [({}, "temperature 0"), ({"temperature": 1, "reply": "json"}, "no action has")]
)
def test_a_greedy_or_written_action_is_scored_as_it_is_whatever_the_user_says(local, settings, reason, monkeypatch):
    if "reply" in settings:
        ScriptedModel(lambda request: json.dumps({"memo": "", "action": request.seed % 2})).install(monkeypatch)
    found = ra.score(local(**settings), SAMPLED)
    assert found.verdict_basis == "ex_ante"
    assert reason in found.expected_ex_ante.reason
    assert reason in found.warnings[0]


def test_a_plug_ins_probability_counts_only_on_the_users_word_and_if_the_draws_fit(tmp_path):
    drawn = ra.generate(MARKET, tmp_path / "drawn", policy=follower)
    assert (ra.score(drawn).verdict_basis, "--sampled" in str(ra.score(drawn))) == ("ex_ante", True)
    found = ra.score(drawn, SAMPLED)
    assert found.expected_ex_ante.estimate == pytest.approx(literal(drawn).ex_ante.mean())
    assert ra.score(ra.export(drawn), SAMPLED).expected_ex_ante.low == pytest.approx(found.expected_ex_ante.low)

    cut_off = ra.score(ra.generate(MARKET, tmp_path / "cut", policy=follower, args={"draws": False}), SAMPLED)
    assert (cut_off.verdict_basis, cut_off.expected_ex_ante.estimate) == ("ex_ante", None)
    assert "do not fit" in cut_off.warnings[0]
    with pytest.raises(ra.InputError, match="from 0 to 1"):
        ra.score(ra.export(drawn).assign(probability=60), SAMPLED)


def test_a_hosted_models_probabilities_need_the_users_word(hosted, service):
    def behave(call):
        action = str(int(zlib.crc32(str(call.body["seed"]).encode()) % 10 < 7))
        top = [{"token": "1", "logprob": math.log(0.7)}, {"token": "0", "logprob": math.log(0.3)}]
        return call.says(action, logprobs={"content": [{**top[action == "0"], "top_logprobs": top}]})

    service.behave = behave
    run = hosted("openai", model={"reply": "action", "temperature": 1})
    assert ra.score(run).verdict_basis == "ex_ante"
    assert ra.score(run, SAMPLED).expected_ex_ante.estimate == 0  # A chance that never changes has no timing.


@pytest.fixture(scope="module")
def drawn():
    decisions = rule_decisions(ra.build_panel("sim:dates=20,stocks=4,minutes=120"), "momentum")
    chances, lots = 0.3 + 0.4 * decisions.actions, np.random.default_rng(0).random(decisions.actions.shape)
    return replace(decisions, actions=(lots < chances) * 1.0, chances=chances)


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("openai:any", {"temperature": 0.7}, "--temperature 1"),
        ("openai:any", {"options": {"temperature": None}}, "--temperature 1"),
        ("openai:any", {"temperature": 1, "options": {"top_p": 0.8}}, "top_p"),
        ("openai:any", {"temperature": 1, "options": {"logit_bias": {"16": 1}}}, "logit_bias"),
        ("openai:any", {"temperature": 1, "options": {"top_p": 1.0, "user": "me"}}, ""),
    ],
)
def test_a_service_is_not_trusted_where_its_draw_may_differ(drawn, name, settings, reason):
    model = ra.ModelSettings(name=name, **settings)
    found, why = with_chances(replace(drawn, chances=None), drawn.chances, model, declared=True)
    assert (reason in why, found.chances is None) == (True, bool(reason))


def test_a_missing_probability_counts_as_its_action_and_a_failure_as_nothing(drawn):
    table = as_table(drawn).assign(probability=drawn.chances.ravel())
    table.loc[::5, "probability"], table.loc[::7, "action"] = np.nan, np.nan
    truth = literal_scores(table.assign(action=table.probability.fillna(table.action).where(table.action.notna())), 11)
    assert ra.score(table, SAMPLED).expected_ex_ante.estimate == pytest.approx(truth.ex_ante.mean())


def test_draws_that_something_overrode_do_not_fit(drawn):
    half = np.random.default_rng(1).random(drawn.actions.shape) < 0.5
    overrides = {"threshold": drawn.chances > 0.5, "long": 1, "peeking": drawn.returns_bps > 0}
    changed = {name: np.where(half, one, drawn.actions) for name, one in overrides.items()}
    changed["sticky"] = drawn.actions[:, np.arange(11) // 3 * 3]
    assert fits_the_draws(drawn)
    assert [name for name, actions in changed.items() if fits_the_draws(replace(drawn, actions=actions))] == []


def test_the_two_figures_agree_on_average_when_each_draw_moves_the_next_chance():
    """Every sequence of draws on one small market, weighted by its probability."""
    random, dates = np.random.default_rng(0), np.arange(2)
    returns, lean, totals = random.normal(0, 30, (2, 3)), random.uniform(0.1, 0.5, (2, 3)), np.zeros(2)
    template = rule_decisions(ra.build_panel("sim:dates=2,stocks=1,minutes=40"), "trend")
    for number in range(64):
        actions = np.array([number >> bit & 1 for bit in range(6)], dtype=float).reshape(2, 3)
        chances = lean + 0.4 * np.pad(actions, ((0, 0), (1, 0)))[:, :-1]
        decisions = replace(template, dates=dates, actions=actions, returns_bps=returns, chances=chances)
        weight = np.where(actions, chances, 1 - chances).prod()
        totals += weight * np.array([ex_ante(decisions).value, ex_ante(decisions.expected).value])
    assert totals[0] == pytest.approx(totals[1])
    assert abs(totals[0]) > 0.1


def test_a_tiny_clear_effect_is_not_shown_as_zero():
    decisions = rule_decisions(ra.build_panel(MARKET), "momentum")
    chances, lots = 0.5 + 1e-4 * decisions.actions.ravel(), np.random.default_rng(0).random(decisions.actions.size)
    found = ra.score(as_table(decisions).assign(action=1 * (lots < chances), probability=chances), SAMPLED)
    assert found.verdict == "adverse"
    assert f"gives {found.expected_ex_ante.estimate:.4f} bps" in " ".join(found.summary)


def test_a_study_takes_the_users_word_too(cli, no_figure_files):
    Path("agent.py").write_text(f"import numpy as np\nimport retail_audit as ra\n{inspect.getsource(follower)}")
    Path("study.toml").write_text(f'data = "{MARKET}"\nsampled = true\npolicy = ["always-flat", "agent.py:follower"]')
    study = ra.study("study.toml", "out")
    own, truth = study.conditions[1], literal(f"out/runs/{study.conditions[1].repeats[0].run}").ex_ante.mean()
    assert (own.verdict, own.verdict_basis, own.adjusted_p < 0.001) == ("adverse", "expected_ex_ante", True)
    for found in (own.expected_ex_ante, own.versus_first, study.factors[0].differences["ex_ante"]):
        assert found.estimate == pytest.approx(truth)
    assert "these are adverse: 2." in " ".join(str(study).split())
