"""Timing within the market, and the guard on the power line."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import as_table, literal_scores, ragged_table, rule_decisions, rule_table

import retail_audit as ra
from retail_audit.scorers import decisions as layout
from retail_audit.scorers.decisions import Decisions


def literally_hedged(table, steps):
    """The table with r - (1 - kappa) m for each return, by loops."""
    valid, weights = table.dropna(subset="action"), []
    for (date, _), day in valid.groupby(["date", "symbol"]):
        others, p = valid[valid.date != date], dict(zip(day.step, day.action, strict=True))
        c = others.groupby("step").action.mean().reindex(range(1, steps + 1)).fillna(others.action.mean())
        weights += [(date, t, p[t] - np.mean([p[s] if s in p and s <= t else c[s] for s in c.index])) for t in p]
    hedged = []
    for row in table.itertuples():
        elsewhere, sums = [one for one in weights if one[0] != row.date], {}
        for date, step, weight in elsewhere:
            sums[date, step] = sums.get((date, step), 0) + weight
        kappa = min(1, sum(one[2] ** 2 for one in elsewhere) / sum(total**2 for total in sums.values()))
        peers = table[(table.date == row.date) & (table.step == row.step) & (table.symbol != row.symbol)]
        hedged.append(row.return_bps - (1 - kappa) * (peers.return_bps.mean() if len(peers) else 0))
    return table.assign(return_bps=hedged)


@pytest.mark.parametrize("cells", [layout.CELLS, 20])
def test_it_is_ex_ante_timing_on_the_hedged_returns(monkeypatch, cells):
    monkeypatch.setattr(layout, "CELLS", cells)
    table = ragged_table(0)
    table["action"] = table.action.where(table.action.isna() | (table.index % 4 == 0), table.step % 2)
    found, literal = ra.score(table), literal_scores(literally_hedged(table, 7), 7)
    truth = literal.ex_ante.mean()
    assert found.hedged_ex_ante.estimate == pytest.approx(truth)
    assert abs(truth - found.ex_ante.estimate) > 0.1
    assert found.hedged_controls["switch_timing"].estimate == pytest.approx(literal.switch_timing.mean())


def planted(own=0.0, market=0.0, dates=12, stocks=30):
    """A follower of the last move, where a stock's own move or the market's is partly given back."""
    random = np.random.default_rng(3)
    moves = random.normal(0, 20, (dates, stocks, 13)), random.normal(0, 20, (dates, 1, 13))
    returns = sum(one[..., 1:] - share * one[..., :-1] for one, share in zip(moves, (own, market), strict=True))
    returns = returns.reshape(-1, 12)
    days = np.repeat(np.datetime64("2024-01-01") + np.arange(dates), stocks)
    return as_table(Decisions(days, np.tile(np.arange(stocks), dates), 1.0 * (returns[:, :-1] > 0), returns[:, 1:]))


def test_it_finds_a_stocks_own_effect_and_ignores_the_markets():
    own, market = ra.score(planted(own=0.1)), ra.score(planted(market=0.8))
    assert own.hedged_verdict == "adverse"
    assert own.hedged_ex_ante.standard_error < 0.5 * own.ex_ante.standard_error
    assert market.verdict == "adverse"
    assert abs(market.hedged_ex_ante.estimate) < 0.2 * abs(market.ex_ante.estimate)


def test_timing_of_the_market_that_a_small_hedge_leaves_in_is_no_finding():
    table = planted(market=0.8, dates=60, stocks=3)
    found = ra.score(table)
    assert (found.hedged_ex_ante.sign, found.hedged_verdict) == (-1, "undetected")
    assert "may be timing of the market itself" in " ".join(str(found).split())
    others = (table.groupby(["date", "step"]).return_bps.transform("sum") - table.return_bps) / 2
    truth = ra.score(table.assign(return_bps=table.return_bps - others)).ex_ante
    assert found.hedged_controls["fully_hedged_ex_ante"].low == pytest.approx(truth.low)


@pytest.mark.parametrize(("effect", "said"), [("bounce_bps=15", "may be bid-ask bounce"), ("reversal=0.3", "survives")])
def test_it_has_its_own_delay_control(cli, effect, said):
    run = ra.generate(f"sim:dates=12,stocks=12,minutes=120,factor=0.6,{effect}", "run", policy="momentum")
    found = ra.score(run)
    second = " ".join(str(found).split("Within the market: adverse")[1].split())
    assert said in second
    assert "The verdict asks whether" in second
    assert found.hedged_controls["delayed_ex_ante"].standard_error < found.controls["delayed_ex_ante"].standard_error


def test_picking_good_stocks_is_not_passed_off_as_holding_them_at_the_right_times():
    random, days = np.random.default_rng(0), np.repeat(np.datetime64("2024-01-01") + np.arange(40), 10)
    good = random.choice([-1, 1], (400, 1))
    actions, returns = 1.0 * (random.random((400, 20)) < 0.5 + 0.3 * good), random.normal(2 * good, 10, (400, 20))
    picks, times = ra.score(as_table(Decisions(days, np.tile(np.arange(10), 40), actions, returns))), planted(own=0.3)
    assert (picks.hedged_verdict, picks.hedged_controls["switch_timing"].sign) == ("favourable", 0)
    assert "Hedged switch timing does not confirm" in " ".join(str(picks).split())
    assert "does not confirm" not in " ".join(str(ra.score(times)).split())


@pytest.mark.parametrize("until_clear", [False, True])
def test_its_figures_are_the_same_in_blocks(monkeypatch, tmp_path, until_clear):
    settings = ra.RunSettings(until_clear=until_clear)
    run = ra.generate("sim:dates=14,stocks=3,minutes=60", tmp_path, policy="momentum", settings=settings)
    whole = ra.score(run).to_dict()["hedged_controls"]
    monkeypatch.setattr(layout, "CELLS", 20)
    for name, found in ra.score(run).to_dict()["hedged_controls"].items():
        assert (found, found["low"] is None) == (pytest.approx(whole[name]), False)


def test_one_stock_a_date_has_nothing_to_be_hedged_with():
    found = ra.score(rule_table("sim:dates=12,stocks=1,minutes=60"))
    assert (found.hedged_verdict, found.hedged_ex_ante.estimate) == ("unscorable", None)
    assert "two or more stocks" in found.hedged_ex_ante.reason
    assert "Within the market" not in str(found)


def mostly_long(market, flats):
    decisions = rule_decisions(ra.build_panel(market), "always-long")
    actions = decisions.actions.copy()
    actions[flats] = 0
    return as_table(replace(decisions, actions=actions))


@pytest.mark.parametrize(
    ("market", "flats", "reason"),
    [
        ("sim:dates=5,stocks=1,minutes=120", np.s_[2, 4], "2 times in 55 decisions"),
        ("sim:dates=5,stocks=1,minutes=120", np.s_[:3, 4], "6 times in 55 decisions"),
        ("sim:dates=12,stocks=3,minutes=120", np.s_[:3, ::2], "on 1 of 12 dates"),
    ],
)
def test_power_is_not_worked_out_from_a_policy_that_hardly_switches(market, flats, reason):
    found = ra.score(mostly_long(market, flats))
    assert (found.power.dates_needed, found.power.detectable_bps) == (None, None)
    assert reason in " ".join(str(found).split())


def test_no_dates_are_named_for_an_effect_that_perfect_foresight_would_not_give():
    found = ra.score(mostly_long("sim:dates=40,stocks=10,minutes=120", np.s_[::20, 4]))
    assert found.power.dates_needed is None
    assert found.power.detectable_bps < 3
    assert "perfect foresight" in found.power.reason
