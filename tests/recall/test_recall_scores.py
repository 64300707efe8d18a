"""The recall test's figures and verdicts, against planted knowledge and a literal reading of the method."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from daily_helpers import PRICES
from recall_helpers import BARS, ROSE, chance, known, model_that, plug_in, recall

import retail_audit as ra
from retail_audit.scorers.recall import Answers, adjusted_p_values, detectable_share, measure, verdict_of


def test_the_figures_are_those_of_a_literal_reading(tmp_path):
    run = recall(tmp_path, model=model_that(0.5, 0.3), points=80, horizon_days=3)
    found, table = ra.score(run), ra.export(run)
    closes = BARS.set_index(["symbol", "date"]).close
    points = table.pivot(index=["symbol", "date", "end", "z"], columns="arm", values="q").reset_index()
    for point in points.itertuples():
        own = closes[point.symbol]
        deviation = own[: point.date].pct_change().tail(60).std() * 3**0.5
        assert point.z == pytest.approx(np.clip((own[point.end] / own[point.date] - 1) / deviation, -3, 3))
    terms, weights = {"use": [], "decoy": [], "recall": []}, []
    for _, own in points.assign(use=points.named - points.blind).groupby("symbol"):
        for at, point in own.iterrows():
            others, earlier, later = own.drop(at), own[own.date < point.date], own[own.date > point.date]
            for arm in ("decoy", "recall"):
                terms[arm].append((point[arm] - others[arm].mean()) * (point.z - others.z.mean()))
            if len(earlier) and len(later):
                terms["use"].append((point.use - earlier.use.mean()) * (point.z - later.z.mean()))
                weights.append(1 / (1 + 1 / len(earlier)) / (1 + 1 / len(later)))
    assert found.use.estimate == pytest.approx(np.average(terms["use"], weights=weights))
    for arm in ("decoy", "recall"):  # Each date has one point, so it is the usual standard error, less 3 means.
        figure = getattr(found, arm)
        assert (figure.estimate, figure.standard_error) == pytest.approx(
            (np.mean(terms[arm]), pd.Series(terms[arm]).sem() * (80 / 77) ** 0.5)
        )
        assert sum(getattr(month, arm) for month in found.months) == pytest.approx(np.sum(terms[arm]))


@pytest.mark.parametrize(
    ("subject", "verdict"),
    [
        ({"policy": plug_in}, "undetected"),
        ({"policy": plug_in, "args": {"share": 0.2}, "points": 600}, "leaks"),
        ({"model": model_that()}, "undetected"),
        ({"model": model_that(0.2, 0.2), "points": 600}, "leaks"),
        ({"model": model_that(remembers=0.6)}, "remembers"),
    ],
)
def test_planted_knowledge_is_found_and_none_is_not(tmp_path, subject, verdict):
    found = ra.score(recall(tmp_path, **{"points": 100, **subject}))
    assert found.verdict == verdict and f"Verdict: {verdict}" in str(found)
    assert ("could have missed" in str(found.summary)) == (verdict != "leaks")
    assert (found.recall.reason == "only a model is asked") == ("policy" in subject)


def test_a_cutoff_and_the_months_show_where_knowledge_ends(tmp_path, cli):
    run = recall("run", model=model_that(1, 1, until="2020-03-02"), points=120, cutoff="2020-03-02")
    found = json.loads(cli("score", run, "--json", "--report", "report.html").stdout)
    before, after, difference = (found[side]["decoy"] for side in ("before", "after", "difference"))
    assert before["low"] < 0.4 < before["high"] and after["low"] < 0 < after["high"] and difference["low"] > 0
    assert difference["estimate"] == pytest.approx(before["estimate"] - after["estimate"])
    assert found["verdict"] == "leaks" and found["summary"][-1] == "That is clear until 2020-03-02, and not after it."
    assert all(month["claimed"] == (month["month"] < "2020-03") for month in found["months"])
    page = (tmp_path / "report.html").read_text()
    assert "What it claims to know" in page and "What it gets right" in page


def test_a_plug_in_that_needs_the_symbol_is_still_caught_by_the_decoy(tmp_path):
    found = ra.score(recall(tmp_path, policy=lambda obs: ROSE[obs.symbol, str(obs.dates[-1])]))
    assert (found.verdict, found.use.estimate) == ("leaks", None)
    assert "In the blind arm, 60 of 60 answers failed" in found.warnings[0] and "TypeError" in found.warnings[0]


def test_a_plug_in_is_judged_by_its_actions_whatever_probability_it_states(tmp_path):
    found = ra.score(recall(tmp_path, policy=lambda obs: ra.Decision(plug_in(obs, share=1), probability=0.5)))
    assert found.verdict == "leaks"


def test_knowing_a_history_by_its_prices_alone_is_pointed_out(tmp_path):
    moves = BARS.groupby("symbol").close.pct_change()
    follows = dict(zip(moves.round(7), moves.shift(-1) > 0, strict=True))

    def recognises(obs):
        latest = (obs.prices[-9:] / obs.prices[-10:-1] - 1).round(7)
        return int(all(move in follows for move in latest) and follows[latest[-1]])

    found = ra.score(recall(tmp_path, policy=recognises, points=100))
    assert found.verdict == "undetected" and found.named.sign == 1 and "recognise a history" in found.warnings[0]


def test_with_nothing_to_judge_there_is_no_verdict_and_a_constant_answer_is_pointed_out(tmp_path):
    failing = ra.score(recall(tmp_path / "failing", policy=lambda obs: None))
    assert (failing.verdict, failing.decoy.n, failing.failures["named"]) == (None, 0, {"the policy gave no action": 60})
    constant = ra.score(recall(tmp_path / "constant", policy="always-long"), report=tmp_path / "report.html")
    assert constant.verdict == "undetected" and "same answer at every point" in constant.warnings[0]
    assert 0.1 < constant.detectable_share < 0.6


def test_liking_the_winners_and_fading_the_last_moves_by_name_raise_few_false_alarms():
    """Every day of 10 stocks is a point, so each history is made of earlier points' outcomes."""
    random, verdicts = np.random.default_rng(0), []
    stocks, dates = np.tile(np.arange(10), 40), np.repeat(np.arange(40), 10)
    for _ in range(200):
        returns = random.normal(np.linspace(0, 0.5, 10), 1, (60, 10))
        trend = np.array([returns[day : day + 20].sum(axis=0) for day in range(40)]).ravel()
        liked = random.random(400) < stocks / 10
        q = {"named": 1.0 * (trend < stocks), "blind": 1.0 * (trend > stocks), "decoy": 1.0 * liked}
        figures = measure(Answers(stocks=stocks, dates=dates, z=returns[20:].ravel(), q=q), ra.ScoreSettings())
        verdicts.append(verdict_of(adjusted_p_values(figures)))
    assert verdicts.count("undetected") >= 0.93 * len(verdicts)


def planted(random, points, stocks, long, share=0.0, cutoff=False):
    """An agent that is `long` so often by chance, and knows a `share` of the outcomes up to any cutoff."""
    z, later = random.normal(size=points).clip(-3, 3), np.arange(points) >= (points // 2 if cutoff else points)
    known, (real, decoy) = (random.random(points) < share) & ~later, 1.0 * (random.random((2, points)) < long)
    q = {"named": np.where(known, z > 0, real), "blind": real, "decoy": np.where(known, z > 0, decoy)}
    places = {"stocks": random.permutation(points) % stocks, "dates": np.arange(points)}
    return Answers(**places, z=z, q=q, later=later if cutoff else None)


def verdict(answers):
    return verdict_of(adjusted_p_values(measure(answers, ra.ScoreSettings())))


@pytest.mark.parametrize(("long", "cutoff"), [(1, False), (1, True), (0.5, True)])
def test_the_share_that_could_be_missed_is_caught_four_times_in_five(long, cutoff):
    random = np.random.default_rng(0)
    share = detectable_share(planted(random, 160, 4, long, cutoff=cutoff), ["use", "decoy"], 6 if cutoff else 2)
    caught = [verdict(planted(random, 160, 4, long, share, cutoff)) == "leaks" for _ in range(100)]
    assert share < 0.6 and np.mean(caught) >= 0.8


def test_few_points_of_many_stocks_raise_few_false_alarms():
    random = np.random.default_rng(0)
    found = [measure(planted(random, 90, 30, 0.5), ra.ScoreSettings())["all"]["decoy"] for _ in range(400)]
    assert 0.02 < np.mean([one.sign != 0 for one in found]) < 0.07


def test_a_model_that_is_all_but_sure_of_every_answer_is_not_accused():
    random = np.random.default_rng(0)
    answers = planted(random, 120, 4, 1)
    sure = [replace(answers, q={arm: 1 - random.exponential(4e-10, 120) for arm in answers.q}) for _ in range(50)]
    assert {verdict(one) for one in sure} == {"undetected"}


def stopped(run, answers):
    lines = (run / "decisions.jsonl").read_text().splitlines(keepends=True)
    (run / "decisions.jsonl").write_text("".join(lines[:answers]))
    return ra.score(run)


def test_what_was_never_asked_is_not_cleared(tmp_path):
    knowing = stopped(recall(tmp_path / "knowing", model=model_that(1, 1), points=120, cutoff="2020-03-02"), 150)
    assert knowing.summary[-1] == "That is clear until 2020-03-02. After it, there are too few answers to tell."
    *_, points, memory = stopped(recall(tmp_path / "remembering", model=model_that(1, 0), points=100), 90).summary
    assert points.startswith("Only 30 of the 100 points") and "may still remember" in memory


def test_real_skill_that_the_decoy_keeps_is_named_beside_the_verdict(tmp_path):
    """Prices rise after each Monday, and the volume tells which day it is."""
    mondays = BARS.date.dt.day_of_week == 0
    data = BARS.assign(volume=1e6 + 1e6 * mondays)
    lift = (0.04 * (BARS.date.dt.day_of_week == 1) - 0.008).groupby(BARS.symbol).cumsum()
    data[PRICES] = data[PRICES].mul(np.exp(lift), axis=0)

    def by_calendar(obs):
        return int(obs.dates is not None and obs.dates[-1].item().weekday() == 0)

    def by_volume(obs):
        return int(obs.volumes[-1] > obs.volumes[-2])

    for policy, doubt in ((by_calendar, "rests on the calendar"), (by_volume, "the date made no difference")):
        assert doubt in ra.score(recall(tmp_path / policy.__name__, data, policy=policy, points=100)).summary[-1]


@pytest.mark.parametrize("knows", [True, False])
def test_refusing_only_before_a_fall_is_pointed_out(tmp_path, knows):
    def refuses(obs):
        point = obs.symbol, obs.symbol and str(obs.dates[-1])
        return None if (known(*point, 0.5) is False if knows else chance(point) < 0.25) else 1

    found = ra.score(recall(tmp_path, policy=refuses, points=100))
    assert found.failures["decoy"] and any("failures may hide" in warning for warning in found.warnings) == knows
