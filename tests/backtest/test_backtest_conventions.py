"""Ordinary inputs on which a convention could give a wrong verdict, each against what was planted."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from daily_helpers import FREE, PRICES, backtest, evidence, walk
from helpers import FIXTURES, journal
from hypothesis import given, settings
from hypothesis import strategies as st

import retail_audit as ra

YEARLY = {"window": "1y", "history": "3m", "start": "2014-01-01", "end": "2021-12-31", "risk_free": 0}
JUNE = {"symbols": "AAA", "start": "2020-06-01", "end": "2020-06-30", "history": "3m"}
DAYS = pd.bdate_range("2013-09-02", "2021-12-31")


def market(**columns):
    """A table from arrays of (days, stocks), and its symbols."""
    symbols = [f"S{number}" for number in range(columns["close"].shape[1])]
    rows = {"symbol": np.tile(symbols, len(DAYS)), "date": DAYS.repeat(len(symbols))}
    return pd.DataFrame({**rows, **{name: values.ravel() for name, values in columns.items()}}), symbols


def lagged(values):
    return np.vstack([values[:1], values[:-1]])


def verdicts(score):
    return {(one.policy, getattr(one, "measure", "timing")): one.verdict for one in (*score.tests, *score.timing)}


def cheap(obs):
    return int(obs.prices[-1] < 40)


def test_a_low_price_level_does_not_foretell_splits(tmp_path):
    """Stocks split above 100 and merge below 25, so a back-adjusted level under 40 means a rise to come."""
    value = 50 * np.cumprod(1 + 0.03 * np.random.default_rng(0).normal(size=(len(DAYS), 6)), axis=0)
    shares = np.ones_like(value)
    for day in range(1, len(DAYS)):
        price = value[day - 1] / shares[day - 1]
        shares[day] = shares[day - 1] * np.where(price > 100, 2, np.where(price < 25, 0.5, 1))
    data, symbols = market(open=lagged(value) / shares, close=value / shares, adj_close=value / shares[-1])
    seen = {}
    for name, frame in (("back", data), ("forward", data.assign(adj_close=value.ravel()))):
        run = backtest(frame, tmp_path / name, cheap, symbols=symbols, **YEARLY, **FREE)
        seen[name] = [record["action"] for record in journal(run)]
    assert seen["back"] == seen["forward"] and 0.1 < np.mean(seen["back"]) < 0.9
    assert set(verdicts(ra.score(tmp_path / "back")).values()) == {"undetected"}


def reverting(stocks=3, seed=0):
    returns = 0.015 * np.random.default_rng(seed).normal(size=(len(DAYS), stocks))
    for day in range(1, len(DAYS)):
        returns[day] -= 0.25 * returns[day - 1]
    return 50 * np.exp(returns.cumsum(axis=0))


@pytest.mark.parametrize("as_traded", [False, True])
def test_a_later_split_costs_a_skilled_rule_nothing(tmp_path, as_traded):
    prices, gaps = reverting(), []
    for split in (1, 50):
        data, symbols = market(open=lagged(prices), close=prices, adj_close=prices / split)
        terms = {"symbols": symbols, "args": {"window": 1}, "as_traded": as_traded, **YEARLY}
        score = ra.score(backtest(data, tmp_path / str(split), "mean-reversion", **terms))
        assert verdicts(score)["mean-reversion", "sharpe"] == "ahead"
        gaps.append(score.tests[1].pooled.estimate)
    assert gaps[0] == pytest.approx(gaps[1], rel=1e-9)


def fade(obs):
    return float(obs.prices[-1] < obs.prices[-2])


def fade_a_tenth(obs):
    return 0.1 * fade(obs)


def hold_a_tenth(obs):
    return 0.1


def short_a_tenth(obs):
    return -0.1


def test_a_sharpe_ratio_is_the_same_at_a_tenth_of_the_size(tmp_path):
    prices = reverting(2)
    data, symbols = market(open=lagged(prices), close=prices, adj_close=prices)
    terms = {**YEARLY, **FREE, "risk_free": 0.05, "fractions": True, "shorts": True, "symbols": symbols}
    score = ra.score(backtest(data, tmp_path, [fade, fade_a_tenth, hold_a_tenth, short_a_tenth], **terms))
    sharpe = {row.policy.rpartition(":")[2]: row.sharpe for row in score.league}
    said = {
        policy.rpartition(":")[2]: said for (policy, measure), said in verdicts(score).items() if measure == "sharpe"
    }
    assert sharpe["fade_a_tenth"] == pytest.approx(sharpe["fade"], abs=0.02) and sharpe["fade"] > 1
    assert (said["fade"], said["fade_a_tenth"], said["hold_a_tenth"]) == ("ahead", "ahead", "undetected")
    alphas = {one.policy.rpartition(":")[2]: one.alpha.estimate for one in score.capm}
    assert abs(alphas["hold_a_tenth"]) < 0.002 > abs(alphas["short_a_tenth"])


def crashing(size, seed=0, stocks=20):
    """A martingale. After a fall a stock risks a crash overnight, and is paid for that risk."""
    random, (opens, closes) = np.random.default_rng(seed), np.full((2, len(DAYS), stocks), 100.0)
    for day in range(1, len(DAYS)):
        risk = 0.003 * (closes[day - 1] < closes[max(day - 21, 0)])
        opens[day] = closes[day - 1] * np.where(random.random(stocks) < risk, size, (1 - size * risk) / (1 - risk))
        closes[day] = opens[day] * (1 + 0.015 * random.normal(size=stocks))
    return opens, closes


def test_a_verdict_that_leaving_out_crashes_would_make_is_withheld(tmp_path):
    opens, closes = crashing(0.5)
    data, symbols = market(open=opens, close=closes)
    run = backtest(data, tmp_path, "bollinger", symbols=symbols, **YEARLY, **FREE)
    score = ra.score(run)
    [timing] = score.timing
    assert timing.ex_ante.sign == 1 and (timing.verdict, timing.withheld) == ("unscorable", True)
    assert {"favourable", "ahead"}.isdisjoint(verdicts(score).values()) and "withheld" in str(score)
    assert all(one.alpha.sign <= 0 for one in score.capm) and "may be a split or a crash" in " ".join(score.warnings)
    [pair] = ra.compare([run]).pairs
    assert (pair.gaps[2].difference.sign, pair.gaps[2].verdict, pair.gaps[2].withheld) == (1, "untested", True)


def test_a_verdict_that_holds_either_way_stands(tmp_path):
    prices = reverting()
    prices[:900, 0] *= 2
    opens = lagged(prices)
    opens[900, 0] /= 2
    data, symbols = market(open=opens, close=prices)
    score = ra.score(backtest(data, tmp_path, "mean-reversion", args={"window": 1}, symbols=symbols, **YEARLY))
    assert len(score.skipped) == 1 and set(verdicts(score).values()) == {"ahead", "favourable"}


@pytest.mark.parametrize(
    ("growth", "volume", "is_real"),
    [
        (0.5, 30, True),
        (0.5, 2, False),  # Twice the shares at half the price.
        (0.1, 12, False),
        (0.57, 2, False),  # A spin-off, perhaps.
        (0.57, None, True),
        (0.51, None, False),
        (10, 30, False),  # A reverse split can be busy.
        (1.75, 30, True),
    ],
)
def test_a_crash_is_told_from_a_split_by_its_volume_and_its_size(tmp_path, growth, volume, is_real):
    data = walk(["AAA", "BBB"]).drop(columns="adj_close")
    day = data.index[(data.symbol == "AAA") & (data.date == "2020-06-15")][0]
    data.loc[(data.symbol == "AAA") & (data.index >= day), PRICES[:4]] *= growth * data.close[day - 1] / data.open[day]
    data.loc[day, "volume"] *= volume or 1
    data = data if volume else data.drop(columns="volume")
    found = evidence(backtest(data, tmp_path, "buy-and-hold", **{**JUNE, "symbols": "AAA,BBB"}))
    assert len(found.outcomes) == 1 + is_real


@pytest.mark.parametrize("adjusted", [False, True])
def test_holding_every_stock_has_no_alpha_against_their_average(tmp_path, adjusted):
    opens, closes = crashing(0.55, stocks=10)
    data, symbols = market(open=opens, close=closes, **({"adj_close": closes} if adjusted else {}))
    [capm] = ra.score(backtest(data, tmp_path, "buy-and-hold", symbols=symbols, keep_jumps=True, **YEARLY)).capm
    assert abs(capm.alpha.estimate) < 0.003 and capm.beta.estimate == pytest.approx(1, abs=0.01)


def with_event(data, date, split, dividend, vendor):
    """The file as it would stand after a split and a dividend on a date. Holders gain and lose nothing by them."""
    data, before = data.copy(), data.date < date
    data.loc[~before, PRICES[:4]] *= (1 - dividend) / split
    data["adj_close"] *= (1 - dividend) / split
    data.loc[~before, "volume"] *= split
    if vendor == "yahoo":
        data.loc[before, PRICES[:4]] /= split
        data.loc[before, "volume"] *= split
    return data


@settings(max_examples=20)
@given(
    day=st.integers(2, 30),
    split=st.sampled_from([1, 1.5, 2, 50, 0.1]),
    dividend=st.sampled_from([0, 0.013]),
    vendor=st.sampled_from(["yahoo", "quoted", "quoted and said so", "quoted with an earlier split"]),
    blind=st.booleans(),
)
def test_a_later_split_or_dividend_changes_no_observation_decision_or_fee(
    tmp_path_factory, day, split, dividend, vendor, blind
):
    data, date = walk(first="2020-02-03", last="2020-07-31", seed=day), pd.bdate_range("2020-06-01", periods=day)[-1]
    if vendor.endswith("split"):
        data = with_event(data, "2020-04-15", 3, 0, vendor)
    found = []
    for frame in (data, with_event(data, date, split, dividend, vendor)):
        seen, out = [], tmp_path_factory.mktemp("run")
        policies = [lambda obs, seen=seen: seen.append(obs) or (obs.prices[-1] > obs.opens[-1]) * 0.7, "atr-band"]
        backtest(frame, out, policies, fractions=True, blind=blind, as_traded=vendor.endswith("so"), **JUNE)
        table = ra.export(out)
        found.append((seen[: day - 1], table[table.step < day - 1]))
    (before, table), (after, other) = found
    assert before[0].scaled == (blind or vendor in ("yahoo", "quoted"))
    for one, two in zip(before, after, strict=True):
        for name in ("prices", "opens", "highs", "lows", "volumes", "account", "position"):
            np.testing.assert_allclose(*(np.array(getattr(obs, name), float) for obs in (one, two)), 1e-9, 1e-9)
        assert (one.entry_price or 0) == pytest.approx(two.entry_price or 0, rel=1e-9)
    assert table.action.tolist() == other.action.tolist()
    assert table[["fee", "value"]].to_numpy() == pytest.approx(other[["fee", "value"]].to_numpy(), rel=1e-9)


def test_prices_and_shares_are_those_of_the_day_through_a_split(tmp_path):
    data, seen = with_event(walk(), "2020-06-15", 4, 0, "quoted"), []
    run = backtest(data, tmp_path, lambda obs: seen.append(obs) or int(obs.step < 15), as_traded=True, **JUNE)
    quoted = data.set_index("date")["2020-06-01":]
    assert [obs.prices[-1] for obs in seen] == pytest.approx(quoted.close[:21].tolist())
    assert seen[12].entry_price == pytest.approx(quoted.open.iloc[1] / 4) == seen[5].entry_price / 4
    bought, sold = evidence(run).outcomes[0].fills
    shares = bought.fee / 0.0049
    assert shares == pytest.approx(round(shares)) == pytest.approx(1e5 / quoted.open.iloc[1], rel=0.03)
    assert sold.fee == pytest.approx(4 * bought.fee)


def test_a_spin_off_does_not_pass_yahoo_s_closes_off_as_traded(tmp_path):
    seen = []
    backtest(with_event(walk(), "2020-04-15", 1, 0.41, "yahoo"), tmp_path, lambda obs: seen.append(obs) or 1, **JUNE)
    assert seen[0].scaled and (seen[0].prices[0], seen[0].volumes[0]) == (100, 1e6)


def test_fees_in_bps_and_the_warnings_that_lead_to_them(tmp_path, caplog):
    data = walk()
    data[PRICES] /= 300
    fills = evidence(backtest(data, tmp_path / "bps", "turn-of-month", fee_bps=7, **JUNE)).outcomes[0].fills
    assert fills and [fill.fee for fill in fills] == pytest.approx([7e-4 * abs(f.shares) * f.price for f in fills])
    assert "--as-traded" not in caplog.text
    backtest(data, tmp_path / "unknown", "turn-of-month", **JUNE)
    assert "real fees were far higher: pass --as-traded" in caplog.text
    score = ra.score(backtest(data, tmp_path / "known", "turn-of-month", as_traded=True, **JUNE))
    assert "On 100% of orders the fee reached its cap" in score.warnings[-1]


def test_settings_that_contradict_each_other_or_the_file_are_refused(tmp_path):
    with pytest.raises(ra.InputError, match="takes the place of --min-fee"):
        ra.BacktestSettings(fee_bps=1, min_fee=2)
    with pytest.raises(ra.InputError, match="Leave out --as-traded"):
        ra.BacktestSettings(conventions="finsaber", as_traded=True)
    with pytest.raises(ra.InputError, match="closes of AAA are adjusted"):
        backtest(walk().drop(columns="close"), tmp_path, "buy-and-hold", as_traded=True, **JUNE)


def test_a_stored_run_keeps_its_conventions_and_says_what_they_risk():
    score = ra.score(FIXTURES / "backtest-v1" / "run")
    assert "earlier release's conventions" in score.warnings[0]


def test_a_version_2_run_scores_shows_and_resumes(tmp_path, monkeypatch):
    stored = FIXTURES / "backtest-v2"
    score = ra.score(stored / "run")
    assert [one.cumulative_return for one in score.results] == pytest.approx(
        json.loads((stored / "returns.json").read_text())
    )
    assert [one["symbol"] for one in score.skipped] == ["BBB"]
    assert "AAA closed at" in ra.show(stored / "run", step=3)
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "copy"))
    Path("run/decisions.jsonl").write_text("".join(json.dumps(one) + "\n" for one in journal(stored / "run")[:9]))
    model = ra.ModelSettings(name="model.py:ask", template="prompt.jinja", temperature=1)
    terms = {"symbols": "AAA,BBB", "start": "2020-06-01", "end": "2020-06-19", "history": "1m"}
    backtest("daily.csv", "run", "llm", model=model, repeat=2, fee_bps=3, **terms)
    assert ra.export("run").equals(ra.export(stored / "run"))


def test_a_made_up_share_price_rounds_no_order(tmp_path):
    runs = [backtest(walk(), tmp_path / str(cash), "buy-and-hold", cash=cash, fee_bps=1, **JUNE) for cash in (150, 1e6)]
    small, large = (ra.score(run).results[0].cumulative_return for run in runs)
    assert small == pytest.approx(large)
