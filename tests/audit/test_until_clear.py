"""A run that stops once its verdict is clear."""

import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, ScriptedModel, by_cell, journal
from hypothesis import given
from hypothesis import strategies as st

import retail_audit as ra
from retail_audit.models.local.chat_format import choice_reply
from retail_audit.scorers.inference.always_valid import FEWEST_DATES, Bound

PLANTED, NOTHING = "sim:dates=60,stocks=2,minutes=120,reversal=0.4", "sim:dates=20,stocks=2,minutes=60"
UNTIL_CLEAR = ra.RunSettings(until_clear=True)


def literal_evidence(run, planned, column="action"):
    """E after each date from the fourth, by loops."""
    values, means, found = [], [], []
    for _, date in pd.DataFrame(journal(run)).groupby("date"):
        p, r = (date.pivot(index="symbol", columns="step", values=name).to_numpy() for name in (column, "return"))
        c = (0.5 + sum(means, np.zeros(p.shape[1]))) / (len(means) + 1)
        u = np.array([[np.mean([*day[: t + 1], *c[t + 1 :]]) for t in range(len(c))] for day in p])
        values.append(((p - u) * r).sum(axis=1).mean() * 1e4)
        means.append(p.mean(axis=0))
        if values[3:]:
            rho, s, v = np.mean(np.square(values[:3])) * planned / 8, sum(values[3:]), sum(np.square(values[3:]))
            found.append(math.sqrt(rho / (v + rho)) * math.exp(s**2 / (2 * (v + rho))))
    return found


def follow(obs):
    return int(obs.prices[-1] > obs.prices[-11:][0])


def estimates(value):
    if isinstance(value, dict):
        yield from [value] if "low" in value else (one for item in value.values() for one in estimates(item))
    elif isinstance(value, list):
        yield from (one for item in value for one in estimates(item))


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    return ra.generate(PLANTED, tmp_path_factory.mktemp("clear") / "run", policy="momentum", settings=UNTIL_CLEAR)


def test_it_takes_dates_in_order_and_stops_on_the_first_that_passes_the_bound(stopped):
    *before, last = literal_evidence(stopped, 60)
    assert max(before) < 20 <= last
    dates, found = [record["date"] for record in journal(stopped)], ra.score(stopped)
    assert dates == sorted(dates)
    assert sorted(set(dates)) == sorted(set(ra.build_panel(PLANTED).dates.astype(str)))[: found.dates]
    assert (found.verdict, found.planned_dates, found.warnings) == ("adverse", 60, ())
    assert found.ex_ante.p_value == pytest.approx(1 / last)
    assert found.ex_ante.estimate + found.hindsight.estimate == pytest.approx(found.timing_alpha_all.estimate)
    assert f"stopped after {found.dates} of 60 dates" in found.summary[-1]
    assert found.provenance["run"]["status"] == "complete"


def test_no_way_of_scoring_it_gives_a_fixed_interval(stopped, cli):
    other = ra.generate(PLANTED, "whole", policy="reversal")
    compared = ra.compare([stopped, other]).to_dict()
    results = [
        ra.score(stopped, ra.ScoreSettings(interval="bootstrap"), report="page.html").to_dict(),
        ra.score(ra.export(stopped)).to_dict(),
        [compared["runs"][0], compared["pairs"]],
    ]
    for result in results:
        assert {one["method"] for one in estimates(result)} == {"always-valid", None}
    assert results[0]["ex_ante"] == pytest.approx(results[1]["ex_ante"])
    assert compared["pairs"][0]["differences"]["ex_ante"]["high"] < 0
    assert compared["runs"][1]["ex_ante"]["method"] == "jackknife"
    assert "95%, always-valid" in Path("page.html").read_text()


def test_a_run_that_stops_on_bid_ask_bounce_is_not_said_to_be_unchanged_by_a_delay(tmp_path):
    data = "sim:dates=120,stocks=3,minutes=120,bounce_bps=15,seed=2"
    found = ra.score(ra.generate(data, tmp_path, policy="momentum", settings=UNTIL_CLEAR))
    assert (found.verdict, found.controls["delay_effect"].sign, found.switch_timing.sign) == ("adverse", 0, 0)
    said = " ".join(str(found).split())
    assert "too few to rule out bid-ask bounce" in said
    assert "leaves open whether the effect comes from when" in said


def test_a_run_that_is_never_clear_ends_with_its_sample_and_a_wider_interval(cli):
    cli("generate", "--data", NOTHING, "--policy", "trend", "--until-clear", "--out", "open")
    whole = ra.generate(NOTHING, "fixed", policy="trend")
    found, fixed = ra.score("open"), ra.score(whole)
    assert by_cell("open") == by_cell(whole)
    assert found.verdict == "undetected"
    assert found.ex_ante.high - found.ex_ante.low > 1.2 * (fixed.ex_ante.high - fixed.ex_ante.low)


@pytest.mark.parametrize("kept", [5, 150, -3, None])
def test_a_resumed_run_stops_where_it_would_have(stopped, tmp_path, kept):
    run = shutil.copytree(stopped, tmp_path / "run")
    lines = (run / "decisions.jsonl").read_text().splitlines(keepends=True)
    (run / "decisions.jsonl").write_text("".join(lines[:kept]) + ("" if kept is None else lines[kept][:20]))
    assert any("unfinished" in warning for warning in ra.score(run).warnings) == (kept is not None)
    assert by_cell(ra.generate(PLANTED, run, policy="momentum", settings=UNTIL_CLEAR)) == by_cell(stopped)


def test_a_run_whose_failures_are_asked_again_ends_on_whole_dates(tmp_path, monkeypatch):
    def ask(broken):
        def answer(request):
            failed = broken and request.seed % 3 > 0
            return "No idea." if failed else f"ACTION: {int('rose' in request.messages[0].text)}"

        ScriptedModel(answer).install(monkeypatch)
        model = ra.ModelSettings(name="hf:any", summary=True)
        return ra.score(ra.generate(PLANTED, tmp_path, model=model, settings=UNTIL_CLEAR, redo_failed=not broken))

    before, after = ask(True), ask(False)
    assert (after.verdict, after.failed_decisions, after.missing_decisions) == ("adverse", 0, 0)
    assert (before.failed_decisions > 100, after.stock_days) == (True, 2 * after.dates)


def test_a_policy_in_threads_is_asked_nothing_past_the_stop(stopped, tmp_path):
    run = ra.generate(PLANTED, tmp_path, policy=follow, settings=UNTIL_CLEAR, backend=ra.BackendSettings(batch_size=8))
    assert [one["action"] for one in by_cell(run)] == [one["action"] for one in by_cell(stopped)]


def test_a_sampled_local_model_stops_on_its_chances(monkeypatch, tmp_path):
    def answer(request):
        return choice_reply(request, np.array([0.2 if "rose" in request.messages[0].text else -0.2, 0]), 9)

    ScriptedModel(answer).install(monkeypatch)
    model = ra.ModelSettings(name="hf:any", reply="action", summary=True, temperature=1)
    run = ra.generate(PLANTED, tmp_path, model=model, settings=UNTIL_CLEAR)
    *before, last = literal_evidence(run, 60, "probability")
    assert max(*before, *literal_evidence(run, 60)) < 20 <= last
    assert (ra.score(run).verdict, ra.score(run).verdict_basis) == ("adverse", "expected_ex_ante")


def test_a_policy_that_never_switches_is_not_stopped_by_a_rising_market(tmp_path):
    data = "sim:dates=40,stocks=1,minutes=60,drift_bps=2000,volatility_bps=10"
    found = ra.score(ra.generate(data, tmp_path, policy="always-long", settings=UNTIL_CLEAR))
    assert (found.dates, found.verdict) == (40, "unscorable")


@given(st.lists(st.sampled_from([0.0, 1e-3, 1.0, 1.0, 1.0, 1.0, 1.1, -1.0, 5.0]), min_size=30), st.integers(13, 99))
def test_no_date_that_is_skipped_could_have_passed_the_bound(values, planned):
    bounds = [Bound.of(np.array(values[:dates]), planned) for dates in range(len(values) + 1)]
    assert not any(bound.is_passed for bound in bounds[:FEWEST_DATES])
    for dates, bound in enumerate(bounds):
        assert not any(later.is_passed for later in bounds[dates + 1 : dates + bound.dates_to_pass])


def test_dates_with_nothing_at_stake_do_not_set_the_scale():
    assert Bound.of(np.array([0, 0, 0, np.nan, *[1.0] * 16]), 20).is_passed


@pytest.mark.parametrize(
    ("flags", "said"),
    [("--data sim:dates=12,stocks=1", "under 13 dates"), (f"--data {NOTHING} --shard 1/2", "--shard")],
)
def test_what_could_not_stop_is_refused(cli, flags, said):
    assert said in cli("generate", *flags.split(), "--policy", "trend", "--until-clear", "--out", "x", status=2).stderr
    assert not Path("x").exists()


def test_a_stored_run_is_still_finished_and_clear():
    found = ra.score(FIXTURES / "until-clear-v1")
    assert (found.verdict, found.warnings) == ("adverse", ())
    assert found.ex_ante.p_value == pytest.approx(1 / literal_evidence(FIXTURES / "until-clear-v1", 24)[-1])
