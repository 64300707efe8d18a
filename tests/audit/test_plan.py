"""From a pilot to the size and cost of a run."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES, ScriptedModel, as_table, rule_table
from statsmodels.stats.power import TTestPower

import retail_audit as ra
from retail_audit.core.model import Reply
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.timing import ex_ante

PILOT = "sim:dates=10,stocks=3,minutes=120"


def world(dates, stocks, seed, lag=1, varies=0.0):
    """A follower of the last `lag` moves, one or two, among stocks that share half their variance."""
    random = np.random.default_rng(seed)
    moves = random.normal(0, 20, (dates, stocks, 22)) + random.normal(0, 20, (dates, 1, 22))
    actions = 1.0 * (moves[..., 1:21] + (lag - 1) * moves[..., :20] > 0)
    returns = moves[..., 2:] + varies * random.standard_normal((dates, 1, 1)) * (actions - 0.5)
    days = np.repeat(np.datetime64("2000-01-01") + np.arange(dates), stocks)
    return Decisions(days, np.tile(np.arange(stocks), dates), actions.reshape(-1, 20), returns.reshape(-1, 20))


@pytest.mark.parametrize(("varies", "lags"), [(0, [1]), (10, [1]), (0, [1, 2])])
def test_each_design_has_80_percent_power_by_the_noise_of_a_long_run_of_that_design(varies, lags):
    pilot, *other = (as_table(world(150, 4, 0, lag, varies)) for lag in lags)
    found = ra.plan(pilot, ra.PlanSettings(effect_bps=5), versus=other[0] if other else None)
    assert [design.stocks for design in found.designs] == [1, 2, 5, 10, 20, 50]
    for design in found.designs[::2]:
        values, *less = (ex_ante(world(2000, design.stocks, 1, lag, varies)).in_order() for lag in lags)
        assert TTestPower().power(5 / np.std(values - sum(less)), design.dates, 0.05) == pytest.approx(0.8, abs=0.08)
        assert design.dates_low < design.dates < design.dates_high
    assert found.cheapest == found.designs[0]


def test_calls_tokens_money_and_hours_scale_from_the_pilots(cli, monkeypatch):
    ScriptedModel(
        lambda request: Reply(f"ACTION: {request.seed % 2}" if not request.stop else "A note.", "stop", 300, 20)
    ).install(monkeypatch)
    cli("generate", "--data", PILOT, "--model", "hf:any", "--out", "plain")
    cli("generate", "--data", PILOT, "--model", "hf:any", "--memory", 1, "--horizon", 20, "--out", "notes")
    paces = [json.loads(Path(run, "pace.json").read_text()) for run in ("plain", "notes")]
    assert [pace["decisions"] for pace in paces] == [330, 150]
    flags = ["--effect-bps", 20, "--input-price", 2, "--output-price", 10]
    best = json.loads(cli("plan", "plain", "notes", *flags, "--json").stdout)["cheapest"]
    days = best["stock_days"]
    assert (days, best["calls"]) == (best["stocks"] * best["dates"], days * (11 + 2 * 5))
    assert (best["input_tokens"], best["output_tokens"]) == (300 * best["calls"], 20 * best["calls"])
    assert best["cost"] == pytest.approx(best["calls"] * (300 * 2 + 20 * 10) / 1e6)
    assert best["hours"] == pytest.approx(days / 30 * sum(pace["seconds"] for pace in paces) / 3600)
    assert f"--stock-days {days}," in " ".join(cli("plan", "plain", "notes", *flags).stdout.split())


def test_a_released_run_has_no_pace_until_one_is_given():
    run = FIXTURES.parents[1] / "examples" / "granite-run"
    assert ra.plan(run).reasons.keys() == {"cost", "hours"}
    best = ra.plan(run, ra.PlanSettings(decisions_per_second=2)).cheapest
    assert best.hours == pytest.approx(best.stock_days * 11 / 7200)


def test_the_cheapest_has_the_fewest_stocks_that_fit_in_the_dates():
    pilot = as_table(world(30, 4, 0))
    _, two, five, *_, fifty = ra.plan(pilot).designs
    most = (two.dates + five.dates) // 2
    found = ra.plan(pilot, ra.PlanSettings(max_dates=most))
    assert (found.cheapest.stocks, found.cheapest.dates <= most) == (3, True)
    assert f"at least {found.cheapest.dates} dates and 3 stocks" in " ".join(str(found).split())
    none = ra.plan(pilot, ra.PlanSettings(max_dates=fifty.dates // 2))
    assert (none.cheapest, "no design fits" in str(none)) == (None, True)


def test_a_sampled_pilot_is_planned_by_its_chances():
    rule = world(30, 3, 0)
    chances = 0.4 + 0.2 * rule.actions
    drawn = replace(rule, actions=1.0 * (np.random.default_rng(1).random(chances.shape) < chances))
    table = as_table(drawn).assign(probability=chances.ravel())
    found, plain = (ra.plan(table, ra.PlanSettings(effect_bps=2, sampled=one)) for one in (True, False))
    assert (found.basis, plain.basis) == ("expected_ex_ante", "ex_ante")
    assert plain.cheapest.dates / found.cheapest.dates == pytest.approx(0.25 / 0.1**2, rel=0.2)


def test_a_pilot_with_one_stock_a_date_says_nothing_of_more():
    found = ra.plan(as_table(world(30, 1, 0)))
    assert [design.stocks for design in found.designs] == [1]
    assert "move together" in found.warnings[0]


def test_a_thin_pilot_owns_up_to_knowing_little_of_many_stocks():
    """Its two stocks a date happen to show no covariance. On that market, 50 a date have a variance of about 430."""
    found = ra.plan(FIXTURES.parents[1] / "examples" / "granite-run", ra.PlanSettings(effect_bps=15))
    fifty = found.designs[-1]
    assert fifty.dates < TTestPower().solve_power(15 / 430**0.5, None, 0.05, 0.8) < fifty.dates_high
    assert "stocks a date or more, over twice the dates" in found.warnings[0]


def test_half_finished_stock_days_are_left_out(tmp_path):
    run = ra.generate(PILOT, tmp_path, policy="momentum")
    lines = (run / "decisions.jsonl").read_text().splitlines(keepends=True)
    (run / "decisions.jsonl").write_text("".join(line for at, line in enumerate(lines) if at < 220 or at % 11 < 2))
    assert ra.plan(run).pilot_stock_days == 20


def one_flat():
    table = rule_table("sim:dates=5,stocks=1,minutes=120", "always-long")
    return table.assign(action=table.action.where(table.index != 30, 0))


@pytest.mark.parametrize(
    ("pilots", "effect", "said"),
    [
        (lambda: [one_flat()], 10, "hardly switches .2 times in 55 decisions"),
        (lambda: [rule_table(PILOT, "always-flat")], 10, "hardly switches"),
        (lambda: [rule_table(PILOT), rule_table(PILOT, "always-long")], 10, "hardly switches"),
        (lambda: [rule_table(PILOT), rule_table(PILOT)], 10, "differ in only 0 decisions"),
        (lambda: [rule_table(PILOT), rule_table(PILOT).assign(symbol=lambda t: t.symbol + "x")], 10, "share no"),
        (lambda: [rule_table("sim:dates=2,stocks=20")], 10, "2 dates"),
        (lambda: [rule_table(PILOT).assign(action=np.nan)], 10, "0 dates"),
        (lambda: [rule_table(PILOT).assign(return_bps=0.0)], 10, "hardly vary"),
        (lambda: [rule_table(PILOT)], 5000, "perfect foresight"),
        (lambda: [rule_table(PILOT)], 0.001, "1,000,000 dates"),
        (lambda: [FIXTURES / "import-v1"], 10, "imported log"),
        (lambda: [FIXTURES / "market-v1"], 10, "not a run of the intraday audit"),
    ],
)
def test_what_cannot_be_extrapolated_is_refused(pilots, effect, said):
    pilot, other, *_ = *pilots(), None
    with pytest.raises(ra.InputError, match=said):
        ra.plan(pilot, ra.PlanSettings(effect_bps=effect), versus=other)
