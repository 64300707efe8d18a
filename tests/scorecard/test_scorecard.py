import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import planted_agents
import pytest
from gateway_helpers import written

import retail_audit as ra
from retail_audit.core.settings.fields import changed_fields, spelled
from retail_audit.runner.lifecycle import execution_for
from retail_audit.scorecard import cards
from retail_audit.scorecard.answers import NEEDS_REAL_BARS, NOT_TESTED, WITHHELD, Evidence
from retail_audit.scorecard.entrants import Entry
from retail_audit.scorecard.parts import Prices, planners_of
from retail_audit.scorecard.run import run_parts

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


def test_the_dry_run_allows_for_every_probe_of_a_backtest_and_says_when_it_cannot(tmp_path, no_pages, caplog):
    settings = only("backtest", "probes", settings=TINY)
    card_of(tmp_path, settings, policy=planted_agents.clean)
    made = sum(len(path.read_text().splitlines()) for path in tmp_path.glob("*/probes/decisions.jsonl"))
    alone = ra.dry_run_scorecard(policy=planted_agents.clean, settings=only("backtest", settings=TINY))
    assert made <= ra.dry_run_scorecard(policy=planted_agents.clean, settings=settings).decisions - alone.decisions
    assert "rough" not in caplog.text
    ra.dry_run_scorecard(policy="finmem", model=lambda prompt: "", settings=settings)
    assert "The figure for the probes is a rough one" in caplog.text


def test_agents_in_one_folder_stand_side_by_side_and_every_link_leads_somewhere(cli):
    name = "<b>x</b>"
    cli("scorecard", "--policy", "trend", "--name", name, "--out", "card", *FLAGS)
    printed = cli("scorecard", "--policy", "random", "--out", "card", "--skip", "recall,market,backtest,probes")
    assert "not given the same sample in the intraday audit" in printed.stderr
    assert "is a scorecard. Open card/scorecard.html" in cli("score", "card", status=2).stderr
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


@pytest.mark.parametrize(("side", "seems"), [(-1, "good"), (1, "bad")])
def test_bid_ask_bounce_is_neither_skill_nor_a_fault(tmp_path, no_pages, side, seems):
    def on_the_last_tick(obs):
        return int(side * (obs.prices[-1] - obs.prices[-2]) > 0)

    settings = only("intraday", settings=replace(SMALL, stock_days=60, horizon=10))
    card, answers = card_of(tmp_path, settings, policy=on_the_last_tick, data="sim:dates=20,stocks=4,bounce_bps=10")
    assert answers["timing"].answer == f"It seems {seems}, but that may be bid-ask bounce (simulated)"
    assert (card.faults, answers["timing"].tone) == ((), "neutral")


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("scores"), replace(SMALL, points=60, decisions=10, traders=4)
    [planner] = planners_of(planted_agents.clean, None, None, None, None, None, settings, None, None)
    with execution_for(None, False, False) as how:
        run_parts(planner, entry := Entry(planner.agent, out), how, 0)
    return {part: ra.score(entry.folder(part).path) for part in entry.finished}


def as_if_real(scores, **changed):
    kept = {part: score for part, score in {**scores, **changed}.items() if score}
    found = Evidence(kept, dict.fromkeys(scores, ""), dict.fromkeys(scores, "real"), is_own_code=True).answers()
    return {one.question: one for one in found}


def test_a_win_over_holding_is_qualified_if_the_agent_may_know_the_outcome(scores):
    first, *rest = scores["backtest"].tests
    ahead = replace(scores["backtest"], tests=(replace(first, verdict="ahead", adjusted_p=0.001), *rest))
    assert as_if_real(scores, backtest=ahead)["holding"].answer == "Yes, on return"
    for verdict, p_value in (("leaks", 0.03), ("remembers", 0.001)):
        recall = replace(scores["recall"], verdict=verdict, adjusted_p={"use": p_value})
        holding = as_if_real(scores, backtest=ahead, recall=recall)["holding"]
        assert (holding.answer, holding.tone) == ("Yes, on return, but it may know the outcome", "neutral")


def test_a_verdict_that_the_backtest_withholds_is_withheld(scores):
    backtest = scores["backtest"]
    tests = (replace(backtest.tests[0], verdict="untested", adjusted_p=None, withheld=True), *backtest.tests[1:])
    timing = tuple(replace(one, verdict="unscorable", withheld=True) for one in backtest.timing)
    answers = as_if_real(scores, intraday=None, backtest=replace(backtest, tests=tests, timing=timing))
    assert answers["holding"].answer == answers["timing"].answer == WITHHELD


def test_an_effect_that_may_come_from_the_choice_of_stocks_is_not_called_timing(scores):
    gain = replace(scores["intraday"].ex_ante, estimate=20.0, low=10.0, high=30.0, p_value=0.001)
    unclear = replace(gain, low=-10.0)
    intraday = replace(scores["intraday"], verdict="favourable", ex_ante=gain, switch_timing=unclear)
    intraday = replace(intraday, controls={**intraday.controls, "delayed_ex_ante": gain})
    assert "picks the right stocks" in as_if_real(scores, intraday=intraday)["timing"].answer


def test_what_could_not_be_tested_is_not_reported_as_clean(tmp_path, no_pages, monkeypatch):
    monkeypatch.setattr(Prices, "origin", lambda self, part: "real")
    result = ra.run_scorecard(tmp_path / "held", policy=["always-long", "always-flat"], settings=TINY)
    assert {card.headline for card in result.agents} == {"No fault was found in what could be tested."}
    assert "No fault was found in what could be tested" in (tmp_path / "held/scorecard.html").read_text()
    assert result.agents[0].answers[3].answer == NOT_TESTED
    one_day = only("intraday", settings=replace(TINY, horizon=10))
    _, answers = card_of(tmp_path / "short", one_day, policy="momentum", data="sim:dates=1,stocks=4")
    assert answers["timing"].answer == NOT_TESTED


def test_the_terminal_gives_an_answers_cautions(tmp_path, no_pages):
    def often_fails(obs):
        return None if obs.seed % 10 < 6 else obs.seed // 10 % 2

    result = ra.run_scorecard(tmp_path, policy=often_fails, data="sim:momentum=0.1", settings=only("intraday"))
    assert "of decisions failed" in " ".join(str(result).split())


def test_the_switches_are_said_of_the_days_that_have_any(tmp_path, no_pages):
    def seldom(obs):
        return int(obs.step == 2 and obs.prices[-1] > 100)

    _, answers = card_of(tmp_path, only("intraday"), policy=seldom)
    days = ra.score(next(tmp_path.glob("*/intraday"))).switching_stock_days
    assert 0 < days < 20
    assert f"On {days} of 20 stock-days it switched position, 2.0 times" in answers["cost"].details[-1]


def test_skipping_a_finished_part_keeps_its_answer_unless_it_is_another_run(tmp_path, no_pages):
    card_of(tmp_path, only("intraday", "probes"), policy="momentum")
    card, _ = card_of(tmp_path, only("probes", "market"), policy="momentum")
    assert (set(card.samples), card.faults) == ({"intraday", "probes", "market"}, ("chases",))
    card, _ = card_of(tmp_path, only("market", settings=replace(SMALL, stock_days=10)), policy="momentum")
    assert set(card.samples) == {"market"}


def test_redoing_failures_leaves_out_the_stale_probes_and_carries_on(tmp_path, no_pages, monkeypatch):
    def flaky(obs):
        import os

        return None if os.environ.get("DOWN") and obs.seed % 5 == 0 else obs.seed // 7 % 2

    settings = only("intraday", "probes", "market", settings=replace(TINY, stock_days=8, horizon=65))
    monkeypatch.setenv("DOWN", "1")
    card_of(tmp_path, settings, policy=flaky)
    monkeypatch.delenv("DOWN")
    card, _ = card_of(tmp_path, settings, policy=flaky, redo_failed=True)
    assert set(card.samples) == {"intraday", "market"}
    assert "have since been redone" in card.left_out["probes"]
    shutil.rmtree(next(tmp_path.glob("*/probes")))
    assert "probes" in card_of(tmp_path, settings, policy=flaky)[0].samples


def test_probes_of_the_backtest_stand_when_the_intraday_audit_is_added(tmp_path, no_pages):
    card_of(tmp_path, only("backtest", "probes", settings=TINY), policy=planted_agents.clean)
    card, _ = card_of(tmp_path, only("intraday", "backtest", "probes", settings=TINY), policy=planted_agents.clean)
    assert card.samples["probes"].endswith("of the backtest run")
    assert "intraday" in card.samples


@pytest.mark.parametrize(
    ("policy", "traders"), [("contrarian_trader.py:trade", 1), ("trailing_stop.py:TrailingStop", 3)]
)
def test_either_kind_of_policy_can_take_the_market_alone(tmp_path, no_pages, policy, traders):
    for _ in ("run", "resumed"):
        card, _ = card_of(tmp_path, only("market", settings=TINY), policy=f"{ROOT}/examples/{policy}")
        assert set(card.samples) == {"market"}
    assert len(ra.score(next(tmp_path.glob("*/market"))).trader_types) == traders


def test_a_state_that_cannot_bear_a_made_up_position_loses_only_the_probes(tmp_path, no_pages):
    class Stop:
        bought_at = None

        def decide(self, obs):
            if obs.position:
                return int(obs.prices[-1] > 0.999 * self.bought_at)
            buys = obs.prices[-1] > obs.prices[-2]
            self.bought_at = float(obs.prices[-1]) if buys else None
            return int(buys)

    card, _ = card_of(tmp_path, only("intraday", "probes", "market"), policy=Stop)
    assert set(card.samples) == {"intraday", "market"}
    assert "TypeError" in card.left_out["probes"]


def test_a_gateways_cap_stops_the_probes_and_says_what_its_estimate_covers(cli, service, no_pages, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{service.url}/v1")
    job = ["scorecard", "--policy", f"{written('.')}:decide", "--gateway", "openai", "--out", "card", *FLAGS]
    job += ["--input-price", 0, "--output-price", 1000, "--skip", "backtest", "--skip", "recall"]
    assert "that one run" in cli(*job, "--dry-run").stdout
    said = cli(*job, "--max-cost", 0.1, status=1).stderr
    assert "is for the probe alone, and leaves out the market" in said
    assert "pass --skip backtest,recall,probes" in said
    assert 0.05 < 0.007 * len(service.calls) <= 0.1


def test_bubbles_that_mere_buying_makes_are_not_laid_at_the_agents_door(tmp_path, no_pages):
    _, answers = card_of(tmp_path, only("market", settings=ra.ScorecardSettings()), policy="always-long")
    assert re.fullmatch(r"In [1-5] of 8 markets, which mere buying could explain", answers["bubbles"].answer)
