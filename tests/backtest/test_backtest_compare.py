"""`compare` on backtests, repeats, templates, and the figures that say how far a result can be trusted."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from daily_helpers import FREE, Listener, backtest, evidence, walk
from helpers import journal
from scipy import stats

import retail_audit as ra
from retail_audit.scorers.daily.deflated_sharpe import TrackRecord, expected_best

DATA = walk(["AAA", "BBB"], "2017-10-02", "2020-12-31")
HALVES = {"symbols": "AAA,BBB", "start": "2018-01-01", "end": "2020-12-31", "window": "6m", "history": "2m"}
JUNE = {"symbols": "AAA", "start": "2020-06-01", "end": "2020-06-30", "history": "2m"}
_OPENS = DATA.pivot(index="date", columns="symbol", values="open")
RISES = _OPENS.shift(-2) > _OPENS.shift(-1)


def remembers(obs):
    """Knows what a named stock did next. Blind, it follows the last move."""
    if obs.symbol:
        return int(RISES[obs.symbol][obs.dates[-1]])
    return int(obs.prices[-1] > obs.prices[-2])


def coin(prompt, seed, temperature):
    return f"ACTION: {seed % 2}"


def gaps(pair):
    return {gap.measure: gap for gap in pair.gaps}


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    return backtest(DATA, tmp_path_factory.mktemp("rules") / "rules", "sma-cross,bollinger", **HALVES)


def test_named_against_blind_finds_a_planted_memory(tmp_path):
    runs = [backtest(DATA, tmp_path / name, remembers, blind=name == "b", **HALVES) for name in "ab"]
    found = ra.compare(runs, report=tmp_path / "page.html")
    assert [one.name.rpartition(":")[2] for one in found.policies] == [
        *("remembers (named)", "remembers (blind)", "buy-and-hold")
    ]
    named, _, blind = found.pairs
    assert [gap.verdict for gap in named.gaps] == ["ahead"] * 3 and {gap.verdict for gap in blind.gaps} == {
        "undetected"
    }
    first, second = (ra.export(run).action for run in runs)
    assert named.agreement.estimate == pytest.approx((first == second).mean())
    assert "(named) is ahead of" in " ".join(found.summary) and not found.warnings
    assert "The gaps for each symbol alone" in (tmp_path / "page.html").read_text()


def test_policies_within_one_run_match_their_score_and_scipy(rules):
    found, score = ra.compare([rules]), ra.score(rules)
    pairs = {(pair.first, pair.second): gaps(pair) for pair in found.pairs}
    for test in score.tests:
        assert pairs[test.policy, "buy-and-hold"][test.measure].difference == test.basis
    for timing in score.timing:
        assert pairs[timing.policy, "buy-and-hold"]["ex_ante"].difference.low == pytest.approx(timing.ex_ante.low)
    returns = pd.DataFrame(score.to_dict()["results"]).groupby("policy").cumulative_return.apply(list)
    truth = stats.ttest_rel(returns["sma-cross"], returns["bollinger"])
    assert pairs["sma-cross", "bollinger"]["cumulative_return"].t_test_p == pytest.approx(truth.pvalue)
    assert len(found.pairs_by_symbol) == 6


def test_the_command_chooses_policies_and_refuses_what_cannot_be_compared(cli, rules):
    found = json.loads(cli("compare", rules, "--policy", "sma-cross,bollinger", "--json").stdout)
    assert [(pair["first"], pair["second"]) for pair in found["pairs"]] == [("sma-cross", "bollinger")]
    assert "bollinger" in cli("compare", rules, "--policy", "bolinger", status=2).stderr
    assert "only bollinger" in cli("compare", rules, "--policy", "bollinger", status=2).stderr
    assert "share no stock-window" in cli("compare", rules, backtest(DATA, "june", "atr-band", **JUNE), status=2).stderr
    cli("generate", "--data", "sim:dates=3,stocks=2,minutes=60", "--policy", "trend", "--out", "intraday")
    assert "runs of one kind" in cli("compare", rules, "intraday", status=2).stderr
    assert "only for a backtest" in cli("compare", "intraday", "intraday", "--policy", "x", status=2).stderr


def test_other_terms_prices_and_samples_are_named(tmp_path, rules):
    other = pd.concat([DATA[DATA.symbol == "AAA"], walk(["BBB"], "2017-10-02", "2020-12-31", seed=5)])
    run = backtest(other, tmp_path / "costly", "sma-cross", fee_bps=50, **{**HALVES, "end": "2019-12-31"})
    found = ra.compare([rules, run], policies=["sma-cross"])
    assert [one.name for one in found.policies] == ["sma-cross (no fee-bps)", "sma-cross (fee-bps 50.0)"]
    assert found.pairs[0].stock_windows == 8
    for words in ("on the 8 that both have", "differ in --fee-bps", "different prices"):
        assert any(words in warning for warning in found.warnings)


def test_other_documents_or_another_allowance_make_no_repeat(tmp_path):
    model, runs = Listener().model, []
    for text, shorts in (("good news", False), ("bad news", False), ("good news", True)):
        news = pd.DataFrame({"symbol": ["AAA"], "date": "2020-06-02", "text": text})
        out = tmp_path / str(len(runs))
        runs.append(backtest(DATA, out, "llm,recent-momentum", model=model, documents=news, shorts=shorts, **JUNE))
    assert [one.repeats for one in ra.compare(runs, policies=["llm"]).policies] == [1, 1, 1]
    names = [one.name for one in ra.compare(runs, policies=["recent-momentum"]).policies]
    assert names == ["recent-momentum (no shorts)", "recent-momentum (shorts)"]


def test_the_headline_says_what_could_not_be_tested(tmp_path):
    run = backtest(DATA, tmp_path, "sma-cross,bollinger", **{**HALVES, "window": None})
    assert (
        ra.compare([run]).summary[0].startswith("Returns and Sharpe ratios cannot be tested (a test needs 4 windows)")
    )


def test_a_policy_whose_decisions_fail_is_not_compared(rules, tmp_path):
    run = backtest(DATA, tmp_path / "failing", lambda obs: None if obs.step % 4 else 1, **HALVES)
    pair = ra.compare([run, rules]).pairs[0]
    assert {gap.verdict for gap in pair.gaps} == {"untested"} and "failed" in pair.gaps[0].difference.reason


def test_repeats_are_averaged_and_their_spread_stands_beside_the_gap(tmp_path):
    terms = {**HALVES, "symbols": "AAA", "start": "2020-01-01", "window": "3m", **FREE}
    model = ra.ModelSettings(name=f"{__file__}:coin", temperature=1)
    runs = [backtest(DATA, tmp_path / str(n), "llm,sma-cross", model=model, repeat=n, **terms) for n in range(3)]
    scores = [ra.score(run) for run in runs]
    returns = [row.cumulative_return for score in scores for row in score.league if row.policy == "llm"]
    found = ra.compare(runs)
    sampled, rule, _ = found.policies
    assert (sampled.repeats, rule.repeats, rule.spread["sharpe"]) == (3, 1, None)
    assert sampled.figures["cumulative_return"] == pytest.approx(np.mean(returns))
    assert found.pairs[0].gaps[0].spread == sampled.spread["cumulative_return"] >= np.std(returns, ddof=1) - 1e-12
    # A fair coin holds each day's move of 2% with a deviation of a half, over 65 days in each of four windows.
    truth = {"cumulative_return": 0.01 * (65 / 4) ** 0.5, "sharpe": 0.5**0.5, "ex_ante": 100 * (21.7 / 12) ** 0.5}
    assert sampled.spread == pytest.approx(truth, rel=0.5)
    assert sampled.repeat_agreement == pytest.approx(0.5, abs=0.06) and "Spread" in str(found)
    assert any("one draw" in bias for bias in scores[0].biases)


@pytest.mark.usefixtures("no_figure_files")
def test_a_study_names_rows_after_the_model_and_pools_no_two_conditions(cli):
    DATA.to_csv("daily.csv", index=False)
    Path("m.py").write_text("def ask(prompt, seed): return f'ACTION: {seed % 2}'")
    Path("s.toml").write_text(
        'study = "backtest"\ndata = "daily.csv"\nsymbols = "AAA"\nstart = 2020-10-01\nhistory = "1m"\n'
        'model = "m.py:ask"\n[[run]]\nname = "named"\nrepeat = [0, 1]\n[[run]]\nname = "blind"\nblind = true\n'
    )
    study = ra.study("s.toml", "out")
    assert list(study.runs) == ["named-repeat-0", "named-repeat-1", "blind"]
    counted = {cell.policy: cell.stock_years for cell in study.regimes if cell.stock_years}
    assert counted == {"buy-and-hold": 3, "m.py:ask (named)": 2, "m.py:ask (blind)": 1}
    assert [one.repeats for one in study.comparisons[0].policies] == [2, 1, 1]
    assert {row.policy for row in study.runs["blind"].league} == {"llm", "buy-and-hold"}
    table = pd.read_csv("out/table-sharpe.csv")
    assert set(table.iloc[:, 0]) == {"buy-and-hold", "m.py:ask (named)", "m.py:ask (blind)"}
    assert "\nllm " not in str(study) + str(ra.score("out/blind")) and "\nm.py:ask " in str(ra.score("out/blind"))


def test_model_spend_enters_the_net_ratios(tmp_path, service):
    backend = ra.BackendSettings(base_url=service.url, input_price=2e5, output_price=0)
    run = backtest(DATA, tmp_path, model="openai:mock", backend=backend, risk_free=0, **JUNE)
    [result], [outcome] = ra.score(run).results, evidence(run).outcomes
    costs = [0.2 * sum(call["input_tokens"] for call in record["calls"]) for record in journal(run)]
    net = pd.Series(outcome.equity - np.cumsum([0, *costs])).pct_change().dropna()
    assert result.net_sharpe == pytest.approx(net.mean() / net.std() * 252**0.5) and result.net_sharpe < result.sharpe
    assert result.net_sortino == pytest.approx(net.mean() / net[net < 0].std() * 252**0.5)


def test_a_trimmed_window_gives_what_a_run_that_ended_then_does(rules, tmp_path):
    terms = {**HALVES, "window": None, "start": "2020-01-01"}
    whole = ra.score(backtest(DATA, tmp_path / "whole", "sma-cross", **terms))
    short = ra.score(backtest(DATA, tmp_path / "short", "sma-cross", **{**terms, "end": "2020-11-01"}))
    trims = {(one.later_start_days, one.earlier_end_days): one for one in whole.trimmed if one.policy == "sma-cross"}
    for trim, score in ((trims[0, 0], whole), (trims[0, 60], short)):
        returns, sharpe = score.tests
        assert (trim.gap, len(trims)) == (pytest.approx(returns.clustered.estimate), 9)
        held = next(one for one in score.trimmed if one.policy == "buy-and-hold")
        assert trim.pooled_sharpe - held.pooled_sharpe == pytest.approx(sharpe.pooled.estimate)
    values = ra.export(tmp_path / "whole").query("date == '2020-01-31'").value.to_numpy()
    ends = [one.equity[-1] for one in evidence(tmp_path / "whole").outcomes]
    assert trims[30, 0].cumulative_return == pytest.approx(np.mean(ends / values) - 1)


def test_the_deflated_sharpe_ratio_matches_its_paper_s_example():
    record = TrackRecord(2.5 / 250**0.5, 1250, skewness=-3, kurtosis=10)
    luck = expected_best(100) * (0.5 / 250) ** 0.5
    assert (luck, record.probability(luck)) == pytest.approx((0.1132, 0.9004), abs=1e-4)
    needed = record.periods_needed(100)
    assert TrackRecord(record.sharpe, needed, -3, 10).deflated(100) == pytest.approx(0.95)
    assert TrackRecord(2 / 252**0.5, 0).periods_needed(1) / 252 == pytest.approx(0.69, abs=0.005)


def test_the_deflated_ratio_counts_the_policies_tried(rules):
    few, many = (
        {one.policy: one for one in ra.score(rules, ra.ScoreSettings(trials=n)).sharpe_confidence} for n in (None, 50)
    )
    assert (few["bollinger"].trials, many["bollinger"].trials, many["buy-and-hold"].trials) == (2, 50, 1)
    assert few["bollinger"].probabilistic > few["bollinger"].deflated > many["bollinger"].deflated
    assert many["buy-and-hold"].deflated == many["buy-and-hold"].probabilistic


class TestTemplates:
    def test_a_backtest_s_is_used_stored_and_part_of_its_identity(self, cli):
        DATA.to_csv("daily.csv", index=False)
        Path("m.py").write_text("def ask(prompt): return f'ACTION: {len(prompt) % 2}'")
        Path("p.jinja").write_text("Mine: {{ symbol }} {{ closes }}")
        command = (
            "backtest --data daily.csv --symbols AAA --start 2020-12-21 --model m.py:ask --template p.jinja --out r"
        )
        assert "Mine: AAA" in cli(*command.split(), "--dry-run").stdout
        cli(*command.split())
        Path("p.jinja").write_text("Edited: {{ closes }}")
        assert "Mine: AAA" in cli("show", "r", "--step", 2).stdout
        assert "--template was" in cli(*command.split(), status=2).stderr

    @pytest.mark.parametrize(
        ("text", "policy", "message"),
        [
            ("{{ close }}", "llm", "closes"),
            ("{{ closes }", "llm", "line 1"),
            ("{{ closes }}", "llm-cot", "same as llm"),
            ("{{ closes }}{% if position %}{{ moves.nothing }}{% endif %}", "llm", "template failed"),
            ("{{ closes }}", "finmem", "no use for --template"),
        ],
    )
    def test_a_slip_costs_no_call(self, tmp_path, service, text, policy, message):
        (tmp_path / "p.jinja").write_text(text)
        model = ra.ModelSettings(name="openai:mock", template=tmp_path / "p.jinja")
        with pytest.raises(ra.InputError, match=message):
            backtest(
                DATA, tmp_path / "run", policy, model=model, backend=ra.BackendSettings(base_url=service.url), **JUNE
            )
        assert not service.calls and not (tmp_path / "run").exists()

    def test_the_built_in_prompt_says_when_prices_are_scaled(self, tmp_path):
        for as_traded in (False, True):
            listener = Listener()
            backtest(DATA, tmp_path / str(as_traded), model=listener.model, as_traded=as_traded, **JUNE)
            assert ("scaled so that the first is 100:\n100.00" in listener.prompts[0]) != as_traded

    def test_a_market_s_is_used_stored_and_rehearsed(self, cli):
        Path("m.py").write_text('def bid(prompt): return \'{"orders": [], "reflection": "none"}\'')
        Path("p.jinja").write_text("Mine: {{ obs.price | number }} of {{ design.rounds }}")
        command = ["market", "--traders", "py:m.py:bid=2", "--rounds", 2, "--template", "p.jinja", "--out"]
        cli(*command, "r")
        Path("p.jinja").write_text("{{ obs.price }}{% if obs.stage == 'final' %}{{ obs.nothing }}{% endif %}")
        shown = cli("show", "r", "--step", 1).stdout
        assert "Mine: 14 of 2" in shown and "differs" not in shown
        assert "template failed in final" in cli(*command, "other", status=2).stderr and not Path("other").exists()
        assert "no use for --template" in cli(*command[:2], "noise=2", *command[3:], "n", status=2).stderr
