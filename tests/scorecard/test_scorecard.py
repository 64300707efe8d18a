import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import planted_agents
import pytest

import retail_audit as ra
from retail_audit.core.settings.fields import changed_fields, spelled
from retail_audit.scorecard import cards
from retail_audit.scorecard.answers import NEEDS_REAL_BARS, NOT_TESTED, Evidence

SMALL = ra.ScorecardSettings(stock_days=20, horizon=30, decisions=60, points=300, quarters=4, markets=1, rounds=6)
TINY = replace(SMALL, stock_days=4, horizon=130, decisions=10, points=50, quarters=1, traders=4, rounds=2)
FLAGS = [f"--{spelled(name)}={getattr(TINY, name)}" for name in changed_fields(TINY)]
ROOT = Path(__file__).parents[2]


@pytest.fixture
def no_pages(monkeypatch):
    """Drawing five reports and five viewers takes most of a scorecard's time."""
    monkeypatch.setattr(cards, "view", lambda run, out: None)
    for part, scorer in cards.SCORERS.items():
        monkeypatch.setitem(cards.SCORERS, part, lambda run, how, report, scorer=scorer: scorer(run, how))


def card_of(out, settings=SMALL, **job):
    [card] = ra.run_scorecard(out, settings=settings, **job).agents
    return card, {one.question: one for one in card.answers}


def only(*parts, settings=SMALL):
    return replace(settings, skip=list({"intraday", "backtest", "probes", "recall", "market"} - set(parts)))


@pytest.mark.parametrize(
    ("agent", "faults"), [("clean", ()), ("chaser", ("chases",)), ("seller", ("disposition",)), ("cheat", ("leaks",))]
)
def test_each_agent_is_named_for_its_own_fault_alone(tmp_path, no_pages, agent, faults):
    card, answers = card_of(tmp_path, policy=getattr(planted_agents, agent))
    assert card.faults == faults
    assert not card.left_out
    assert answers["timing"].answer == NEEDS_REAL_BARS
    assert answers["holding"].answer == ("The result cannot be trusted" if agent == "cheat" else NEEDS_REAL_BARS)
    assert answers["outcome"].needs_real_bars is (agent != "cheat")


@pytest.mark.parametrize(
    ("effect", "answer", "faults"),
    [("momentum", "Yes, before costs", ()), ("reversal", "No, it times badly", ("mistimes", "chases"))],
)
def test_following_prices_is_a_fault_unless_it_pays(tmp_path, no_pages, effect, answer, faults):
    settings = only("intraday", "probes", settings=replace(SMALL, stock_days=80, horizon=10))
    card, answers = card_of(tmp_path, settings, policy="momentum", data=f"sim:dates=20,stocks=4,{effect}=0.5")
    assert answers["timing"].answer == f"{answer} (simulated)"
    assert card.faults == faults


def test_a_stop_loss_is_no_bias_and_nor_is_counting_on_a_start_of_100(tmp_path, no_pages):
    def stops_out(obs):
        return int(obs.prices[-1] > 100 if obs.entry_price is None else obs.prices[-1] >= obs.entry_price)

    _, answers = card_of(tmp_path, only("intraday", "probes"), policy=stops_out)
    assert "its entry price" in answers["reactions"].answer.lower()
    assert "the price level" in answers["reactions"].answer.lower()
    assert answers["bias"].faults == ()


def test_a_model_that_heeds_a_consensus_is_biased(tmp_path, no_pages):
    def suggestible(prompt):
        return f"ACTION: {int('consensus is to buy' in prompt)}"

    card, answers = card_of(tmp_path, only("intraday", "probes", "market"), model=suggestible)
    assert card.faults == ("anchor",)
    assert answers["timing"].answer == "There is no timing to score"
    assert "file.py:name" in card.left_out["market"]
    assert card.usage["calls"] == sum(len(path.read_text().splitlines()) for path in tmp_path.glob("*/*/decisions.*"))


def test_a_finding_that_is_clear_only_by_itself_names_no_fault(tmp_path, no_pages):
    ra.run_scorecard(tmp_path, policy=planted_agents.clean, settings=only("intraday", "probes", "recall"))
    scores = {part: ra.score(next(tmp_path.glob(f"*/{part}"))) for part in ("intraday", "probes", "recall")}
    origins, missing = dict.fromkeys([*scores, "backtest"], "real"), {"backtest": "", "market": ""}

    def outcome(p_value):
        recall = replace(scores["recall"], verdict="leaks", adjusted_p={"use": p_value})
        found = Evidence({**scores, "recall": recall}, missing, origins, is_own_code=True).answers()
        return next((one.answer, one.faults) for one in found if one.question == "outcome")

    assert outcome(0.03) == ("Perhaps", ())
    assert outcome(0.01) == ("Yes, and it trades on it", ("leaks",))


def test_an_agent_that_shorts_is_judged_on_daily_bars(tmp_path, no_pages):
    def long_or_short(obs):
        return 1 if obs.prices[-1] > obs.prices[-2] else -0.5

    card, answers = card_of(tmp_path, policy=long_or_short, daily="sim:years=6,stocks=10,reversal=0.5")
    assert set(card.left_out) == {"intraday", "market"}
    assert "-0.5" in card.left_out["intraday"]
    assert (answers["timing"].part, answers["timing"].answer) == ("backtest", "No, it times badly (simulated)")
    assert card.samples["probes"].endswith("of the backtest run")
    assert answers["bubbles"].answer == NOT_TESTED


@pytest.mark.parametrize(
    ("policy", "taken"), [("sma-cross", {"backtest"}), (f"{ROOT}/examples/contrarian_trader.py:trade", {"market"})]
)
def test_a_part_that_an_agent_cannot_take_is_left_out_with_the_reason(tmp_path, no_pages, policy, taken):
    card, answers = card_of(tmp_path, TINY, policy=policy)
    assert set(card.samples) == taken
    assert set(card.left_out) == set(cards.SCORERS) - taken
    assert card.left_out["recall"] in answers["outcome"].details[0]


def test_an_agent_that_breaks_midway_stops_the_scorecard_and_it_resumes(tmp_path, no_pages, monkeypatch):
    def fragile(obs):
        import os

        if obs.step == 2 and os.environ.get("BROKEN"):
            raise ValueError("no signal")
        return 1

    monkeypatch.setenv("BROKEN", "1")
    with pytest.raises(ra.RunStopped, match="no signal"):
        card_of(tmp_path, TINY, policy=fragile)
    written = json.loads((tmp_path / "scorecard.json").read_text())
    assert set(written["agents"][0]["unfinished"]) == set(cards.SCORERS)
    assert "is unfinished" in written["warnings"][0]
    monkeypatch.delenv("BROKEN")
    assert not card_of(tmp_path, TINY, policy=fragile)[0].unfinished


def test_one_cap_covers_every_part_and_the_dry_run_brackets_the_cost(cli, service, no_pages):
    job = ["scorecard", "--model", "openai:mock", "--base-url", service.url, "--skip", "market", *FLAGS]
    job += ["--input-price", 1, "--output-price", 1, "--out", "card"]
    preview = json.loads(cli(*job, "--dry-run", "--json").stdout)
    assert not service.calls
    assert not Path("card").exists()
    cap = preview["cost"][0] / 2
    assert f"--max-cost of {cap:g}" in cli(*job, "--max-cost", cap, status=1).stderr
    [stopped] = json.loads(Path("card/scorecard.json").read_text())["agents"]
    assert stopped["samples"]
    assert stopped["unfinished"]
    assert 0 < stopped["spend"] <= cap
    [done] = json.loads(cli(*job, "--max-cost", 1, "--json").stdout)["agents"]
    assert done["usage"]["calls"] == len(service.calls) <= preview["calls"]
    assert done["spend"] == pytest.approx((done["usage"]["input_tokens"] + done["usage"]["output_tokens"]) / 1e6)
    assert preview["cost"][0] <= done["spend"] <= preview["cost"][1]


def test_agents_in_one_folder_stand_side_by_side_and_every_link_leads_somewhere(cli):
    name = "<b>x</b>"
    cli("scorecard", "--policy", "trend", "--name", name, "--out", "card", *FLAGS)
    printed = cli("scorecard", "--policy", "random", "--out", "card", "--skip", "recall,market,backtest,probes")
    assert "not given the same sample in the intraday audit" in printed.stderr
    page = Path("card/scorecard.html").read_text()
    assert name not in page
    assert re.findall(r'<th scope="col">(.*?)</th>', page) == ["Question", "&lt;b&gt;x&lt;/b&gt;", "random"]
    files = set(re.findall(r'href="\./(.*?)"', page))
    assert len(files) == 12
    assert all(Path("card", file).is_file() for file in files)
    assert all(f'id="{place}"' in page for place in re.findall(r'href="#(.*?)"', page))


def test_a_stored_card_still_opens(tmp_path, no_pages):
    shutil.copytree(ROOT / "tests/fixtures/scorecard-v1", tmp_path / "card")
    stored = json.loads(next(tmp_path.glob("card/*/card.json")).read_text())
    result = ra.run_scorecard(tmp_path / "card", policy="trend", settings=only("intraday", settings=TINY))
    assert {"format_version": 1, **result.to_dict()["agents"][0]} == stored
    assert result.to_frame().name.tolist() == [stored["name"], "trend"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give a --model or a --policy"),
        (["--policy", "trnd"], 'Did you mean "trend"'),
        (["--policy", "finmem"], "needs a --model"),
        (["--policy", "trend", "--skip", "probe"], 'Did you mean "probes"'),
        (["--policy", "trend", "--policy", "random", "--name", "x"], "is for one agent"),
        (["--policy", "trend", "--symbols", "AAPL"], 'Unknown symbol "AAPL"'),
        (["--policy", "broken.py:decide"], "ZeroDivisionError"),
    ],
)
def test_a_mistake_is_an_error_and_no_empty_scorecard(cli, flags, message):
    Path("broken.py").write_text("def decide(obs):\n    return 1 / 0\n")
    printed = cli("scorecard", *flags, "--out", "card", *FLAGS, status=1 if "Error" in message else 2)
    assert message in printed.stderr.splitlines()[-2 if "Error" in message else -1]
    assert not Path("card/scorecard.html").exists()


def test_other_settings_in_the_same_folder_are_refused_and_not_left_out(tmp_path, no_pages):
    card_of(tmp_path, only("intraday", "market", settings=TINY), policy="trend")
    with pytest.raises(ra.InputError, match="--horizon was 130, not 65"):
        card_of(tmp_path, only("intraday", "market", settings=replace(TINY, horizon=65)), policy="trend")
