"""A grid of conditions on one sample."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import ScriptedModel, journal, stand_in
from mock_service import Response, error
from statsmodels.stats.multitest import multipletests

import retail_audit as ra
from retail_audit.audit.study.grid import read_grid
from retail_audit.runner.study import StudyFile

STUDIES = Path(__file__).parents[2] / "studies"
TOP = 'data = "sim:dates=4,stocks=3,minutes=60"\nstock_days = 8\n'
GRID = TOP + 'model = ["hf:one", "hf:two"]\n[[grid]]\nstate = ["price", "ledger"]\n[[grid]]\nmemory = 1\n'


def write(text, name="study.toml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def coin(request):
    return f"ACTION: {(request.seed + len(request.messages[0].text)) % 2}" if not request.stop else "A note."


@pytest.fixture
def loads(monkeypatch):
    """The names of the models that get loaded, and the one scripted model behind them."""
    names, model = [], ScriptedModel(coin)
    stand_in(monkeypatch, lambda source, one, backend: names.append(one.name) or model)
    return names, model


def test_each_model_loads_once_and_every_run_has_the_same_sample(cli, loads):
    found = json.loads(cli("study", write(GRID), "--out", "out", "--json").stdout)
    assert loads[0] == ["hf:one", "hf:two"]
    names = ["hf:one", "hf:one state=ledger", "hf:two", "hf:two state=ledger", "hf:one memory=1", "hf:two memory=1"]
    assert [condition["name"] for condition in found["conditions"]] == names
    samples = {frozenset((one["date"], one["symbol"]) for one in journal(run)) for run in Path("out/runs").iterdir()}
    assert [len(sample) for sample in samples] == [8]
    assert json.loads(Path("out/study.json").read_text()) == found
    assert {"figure-forest.pdf", "figure-timing-against-ic.png"} <= {
        path.name for path in Path("out/exports").iterdir()
    }


@pytest.mark.usefixtures("no_figure_files")
def test_a_study_resumes_and_an_extended_one_runs_only_what_is_new(cli, loads):
    names, model = loads

    def interrupted(request):
        if len(model.requests) > 100:
            raise KeyboardInterrupt
        return coin(request)

    model.script = interrupted
    cli("study", write(GRID), "--out", "out", status=1)
    model.script = coin
    resumed = cli("study", "study.toml", "--out", "out", "--json").stdout
    assert len(model.requests) == 8 * 40 + 8  # The interrupted batch was never answered.
    assert resumed == cli("study", "study.toml", "--out", "whole", "--json").stdout
    names.clear()
    model.requests.clear()
    cli("study", write(GRID + '[[grid]]\nmodel = "hf:two"\nsummary = true'), "--out", "out")
    assert (names, len(model.requests)) == (["hf:two"], 40)


@pytest.mark.usefixtures("no_figure_files")
def test_figures_equal_those_of_score_and_compare_and_repeats_show_their_spread(cli):
    text = 'data = "sim:dates=30,stocks=6,minutes=120,momentum=0.3"\n[[grid]]\npolicy = ["momentum", "reversal"]\n'
    found = ra.study(write(text + '[[grid]]\npolicy = "random"\nrepeats = 3'), "out")
    first, second, coins = found.conditions
    runs = [[Path("out/runs", repeat.run) for repeat in one.repeats] for one in found.conditions]
    alone = ra.score(runs[0][0])
    assert (first.ex_ante, first.timing_alpha, first.ic) == (
        alone.ex_ante,
        alone.timing_alpha,
        alone.cross_section["ic"],
    )
    assert (first.verdict, second.verdict) == ("favourable", "adverse")
    assert second.versus_first == ra.compare([runs[1][0], runs[0][0]]).pairs[0].differences["ex_ante"]

    each = [ra.score(run).ex_ante.estimate for run in runs[2]]
    assert len(set(each)) == 3
    assert [repeat.ex_ante for repeat in coins.repeats] == pytest.approx(each)
    assert coins.ex_ante.estimate == pytest.approx(np.mean(each))
    assert f"{min(each):+.1f} to {max(each):+.1f}" in str(found)

    raw = [one.ex_ante.p_value for one in found.conditions]
    assert [one.ex_ante_adjusted_p for one in found.conditions] == pytest.approx(multipletests(raw, method="holm")[1])
    points = [(one.timing_alpha.estimate, one.ic.estimate) for one in found.conditions]
    assert found.timing_ic_correlation == pytest.approx(np.corrcoef(np.transpose(points))[0, 1])


@pytest.mark.usefixtures("no_figure_files")
def test_a_condition_that_cannot_be_read_does_not_stop_the_others(cli, loads):
    loads[1].script = lambda request: "No." if "You are flat" in request.messages[0].text else coin(request)
    text = (
        TOP
        + 'model = "hf:one"\nstate = ["position", "price"]\n[[grid]]\n[[grid]]\npolicy = "always-flat"\nstate = "price"'
    )
    assert "1 run stopped early" in cli("study", write(text), "--out", "out", status=1).stderr
    conditions = json.loads(Path("out/study.json").read_text())["conditions"]
    assert [one["verdict"] == "unscorable" for one in conditions] == [True, False, True]
    assert conditions[1]["versus_first"]["reason"] == "the baseline stopped early"


@pytest.mark.usefixtures("no_figure_files")
def test_conditions_that_come_to_the_same_run_are_one_with_the_most_repeats(cli, loads):
    grids = "[[grid]]\n[[grid]]\ntemperature = 0\nrepeats = 2\n[[grid]]\nmax_tokens = 160\n"
    grids += '[[grid]]\nmemory = ["off", 1]\nconsistency = [false, true]'
    found = ra.study(write(TOP + 'model = "hf:one"\n' + grids), "out")
    runs = {"hf:one": 2, "hf:one memory=1": 1, "hf:one memory=1 consistency": 1}
    assert {one.name: len(one.repeats) for one in found.conditions} == runs


@pytest.mark.usefixtures("no_figure_files")
def test_an_edited_template_is_a_new_condition_and_the_rest_stand(cli, loads):
    for wording in ("Old", "New"):
        write(wording + " {{ prices }}", "own.jinja")
        cli("study", write(TOP + 'model = "hf:one"\ntemplate = ["off", "own.jinja"]'), "--out", "out")
    assert len(loads[1].requests) == 3 * 40


def test_a_local_model_beside_a_hosted_one_is_free(cli, service):
    hosted = f'[[grid]]\nmodel = "openai:mock"\nbase_url = "{service.url}"\ninput_price = 1\noutput_price = 5\n'
    alone = ra.dry_run_study(write(TOP + "max_cost = 1\n" + hosted))
    mixed = ra.dry_run_study(write(TOP + "max_cost = 1\n" + hosted + '[[grid]]\nmodel = "vllm:some/model"'))
    assert (mixed.cost, mixed.calls) == (alone.cost, 2 * alone.calls)


@pytest.mark.usefixtures("no_figure_files")
def test_one_cap_covers_the_whole_study(cli, service):
    prices = f'base_url = "{service.url}"\ninput_price = 1000\noutput_price = 0\n'
    text = TOP + prices + 'model = "openai:mock"\nstate = ["price", "position"]\n'
    assert "--max-cost of 9" in cli("study", write(text + "max_cost = 9"), "--out", "out", status=1).stderr
    assert len(service.calls) > 40
    assert sum(len(call.prompt) // 3 for call in service.calls) <= 9000
    cli("study", write(text + "max_cost = 9\nsummary = true"), "--out", "out", status=1)
    assert sum(len(call.prompt) // 3 for call in service.calls) <= 9000
    service.behave = lambda call: error(429) if call.number == 70 else None
    cli("study", write(text + "max_cost = 90"), "--out", "out")
    assert len(service.answered) == 80


@pytest.mark.usefixtures("no_figure_files")
def test_a_change_of_served_model_between_conditions_gets_a_warning(cli, service):
    service.behave = lambda call: Response(200, {**call.trades().body, "model": f"mock-{(call.number - 1) // 40}"})
    text = TOP + f'base_url = "{service.url}"\nmodel = "openai:mock"\nstate = ["price", "position"]'
    assert "may explain a difference: mock-0, mock-1" in ra.study(write(text), "out").warnings[-1]


@pytest.mark.usefixtures("no_figure_files")
def test_files_are_found_beside_the_study_file(cli, loads):
    write("Prices: {{ prices }}", "plan/short.jinja")
    write("def decide(obs):\n    return obs.step % 2", "plan/mine.py")
    ra.build_panel("sim:dates=3,stocks=2,minutes=60", "plan/panel.parquet")
    grids = '[[grid]]\nmodel = "hf:one"\ntemplate = ["off", "short.jinja"]\n[[grid]]\npolicy = "mine.py:decide"'
    found = ra.study(write('data = "panel.parquet"\n' + grids, "plan/study.toml"), "out")
    assert [one.name for one in found.conditions] == ["hf:one", "hf:one template=short.jinja", "mine.py:decide"]
    assert sum(request.messages[0].text.startswith("Prices: 100.00") for request in loads[1].requests) == 30


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ('policy = "trend"', "names no data"),
        (TOP + "policy = trend", "not valid TOML"),
        (TOP, "Give either"),
        (TOP + 'policy = "trend"\nhorizons = [5]', 'Did you mean "horizon"?'),
        (TOP + 'policy = "trend"\nhorizon = []', "empty list"),
        (TOP + 'policy = "trend"\nseed = [0, 1]', "set repeats"),
        (TOP + '[[grid]]\npolicy = "trend"\nseed = 1', "Move it above"),
        (TOP + '[[grid]]\npolicy = "trend"\nsummary = true', "applies only to a model"),
        (TOP + '[[grid]]\npolicy = "trend"\n[[grid]]\npolicy = "trend"\nhorizon = "ten"', "grid 2: horizon is 'ten'"),
        (TOP + '[[grid]]\npolicy = "trend"\n[[grid]]\nmodel = "anthropic:mock"', "Set ANTHROPIC_API_KEY"),
        (TOP + 'model = "openai:mock"\nbase_url = ["http://127.0.0.1:1", "http://127.0.0.1:2"]', "two servers"),
        (TOP + 'policy = ["trend", "trned"]', 'Did you mean "trend"?'),
        (TOP + 'policy = "trend"\nhorizon = [10, 50]', "horizon=50"),
    ],
)
@pytest.mark.usefixtures("no_figure_files")
def test_a_bad_file_is_refused_before_anything_runs(cli, text, phrase):
    assert phrase in cli("study", write(text), "--out", "out", status=2).stderr
    assert not Path("out").exists()


@pytest.mark.usefixtures("no_figure_files")
def test_a_changed_sample_is_refused(cli):
    cli("study", write(TOP + 'policy = "trend"'), "--out", "out")
    changed = write(TOP + 'policy = ["momentum", "trend"]\nseed = 1')
    assert "--seed was 0, not 1" in cli("study", changed, "--out", "out", status=2).stderr
    assert len(list(Path("out/runs").iterdir())) == 1


@pytest.mark.parametrize(
    ("name", "conditions", "calls"),
    [("paper-grid", 15, 3 * (47 + 23 + 11) + 3 * (23 + 11)), ("paper-memory", 8, 8 * 2 * 23)],
)
def test_the_papers_studies_plan_without_a_gpu(name, conditions, calls):
    file = STUDIES / f"{name}.toml"
    assert [one.jobs[0].model.name for one in read_grid(StudyFile.read(file)).conditions] == [
        "vllm:Qwen/Qwen3.5-9B"
    ] * conditions
    assert ra.dry_run_study(file, data="sim:dates=150,stocks=11").calls == 1500 * calls


def test_the_laptop_study_plans():
    assert ra.dry_run_study(STUDIES / "laptop.toml").calls == 6 * 33 * 12
