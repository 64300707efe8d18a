"""Phrases against outcomes: planted effects, traps, and a slow reading of the formulas."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, literal_scores, ragged_table, rule_table
from log_helpers import daily

import retail_audit as ra
from retail_audit.audit.phrases.memos import Memos

WALK = "sim:dates=40,stocks=8,minutes=200"


@pytest.fixture(scope="module")
def walk():
    return rule_table(WALK, "trend")


def coins(table, chance, seed=0):
    return np.random.default_rng(seed).random(len(table)) < chance


def saying(table, **marks):
    """The table with a memo for each row, which has each of these words where its marks are true."""
    parts = [np.where(said, f"{word.title()}. ", "") for word, said in marks.items()]
    return table.assign(memo=["Well. " + "".join(words) for words in zip(*parts, strict=True)])


def mistimed(table, bps):
    return table.assign(return_bps=table.return_bps - bps * (2 * table.action - 1))


def by_phrase(table, *given):
    return {one.phrase: one for one in ra.phrases(table, given).phrases}


def test_a_planted_phrase_is_found_and_one_said_at_random_is_not(walk):
    marks = {word: coins(walk, 0.2, seed) for seed, word in enumerate(("breakout", "cheap", "weather"))}
    result = ra.phrases(saying(mistimed(walk, 15 * marks["breakout"] - 15 * marks["cheap"]), **marks))
    findings = {one.phrase: one.finding for one in result.phrases}
    assert findings == {"breakout": "worse", "cheap": "better", "weather": "undetected"}
    assert any(line.startswith('"breakout" goes with worse timing') for line in result.summary)
    frame = result.to_frame().set_index("phrase")
    assert frame.timing_gap.to_dict() == {one.phrase: one.timing_gap.estimate for one in result.phrases}
    assert len(repr(result)) < 250
    assert "weather" in result._repr_html_()
    assert [table.shape[0] for table in result.tables().values()] == [3, 3]


def test_a_phrase_is_not_blamed_for_the_action_the_hour_or_a_bad_policy(walk):
    morning, long = walk.step <= 6, walk.action == 1
    marks = {
        "bullish": coins(walk, np.where(long, 0.7, 0.05), 1),
        "early": coins(walk, np.where(morning, 0.7, 0.05), 2),
        "weather": coins(walk, 0.3, 3),
    }
    rising = mistimed(walk, 20 * morning).assign(return_bps=lambda one: one.return_bps + 15)
    found = by_phrase(saying(rising, **marks))
    assert [one.finding for one in found.values()] == ["undetected"] * 3
    assert (found["bullish"].ex_ante.sign, found["early"].ex_ante.sign) == (1, -1)  # So the traps are real.
    assert found["bullish"].long_gap_adjusted_p < 0.001 < 0.05 < found["weather"].long_gap_adjusted_p
    assert found["bullish"].long_when_said == pytest.approx(long[marks["bullish"]].mean())


def test_a_phrase_about_the_past_carries_no_hindsight():
    table = rule_table("sim:dates=60,stocks=25,minutes=100", "trend")
    days = table.groupby(["date", "symbol"])
    said = table.action != days.action.shift(fill_value=0)
    paper = ((table.action - days.action.transform("mean")) * table.return_bps)[said].groupby(table.date).mean()
    assert paper.mean() < -3 * paper.sem()
    [found] = by_phrase(saying(table, switching=said), "switching").values()
    assert (found.ex_ante.sign, found.finding) == (0, "undetected")


def test_the_figures_follow_the_formulas():
    table = ragged_table(3, dates=30, steps=7)
    said = coins(table, 0.45)
    found = by_phrase(saying(table, up=said, down=~said), "up", "down", "well")
    scores = literal_scores(table, 7)
    assert found["well"].ex_ante.estimate * found["well"].said == pytest.approx(scores.ex_ante.sum())

    valid = table.assign(m=said.astype(float)).dropna(subset="action")
    for (date, _), day in valid.groupby(["date", "symbol"]):
        usual, own = valid[valid.date != date].groupby("step").action.mean(), day.set_index("step").action
        expected = [
            np.mean([own[s] if s in own.index and s <= t else usual[s] for s in range(1, 8)]) for t in own.index
        ]
        valid.loc[day.index, "w"] = own.to_numpy() - expected

    def gap(rows):
        m, r = (rows[name] - rows.groupby(["step", "action"])[name].transform("mean") for name in ("m", "return_bps"))
        return (m * rows.w * r).sum() / (m * m).sum()

    left_out = np.array([gap(valid[valid.date != date]) for date in valid.date.unique()])
    up = found["up"]
    assert up.ex_ante.estimate == pytest.approx((valid.w * valid.return_bps)[valid.m == 1].mean())
    assert up.timing_gap.estimate == pytest.approx(gap(valid)) == pytest.approx(-found["down"].timing_gap.estimate)
    assert up.timing_gap.standard_error == pytest.approx(np.sqrt(29 * left_out.var()))
    assert up.timing_gap_adjusted_p == pytest.approx(min(1, 2 * up.timing_gap.p_value))  # "well" is no test.


def test_too_little_evidence_gives_no_test_and_says_why(walk):
    marks = {
        "once": (walk.date == walk.date[0]) | coins(walk, 0.003),
        "rare": coins(walk, 0.002),
        "buy": walk.action == 1,
    }
    found = by_phrase(saying(walk, **marks), *marks, "well", "absent")
    assert {one.finding for one in found.values()} == {"untested"}
    assert [one.timing_gap.reason for one in found.values()] == [
        *["needs 30 decisions, spread over 6 dates"] * 2,
        "the step and the action tell whether it is said",
        "always said",
        "never said",
    ]


@pytest.mark.parametrize(
    ("phrase", "said"),
    [
        ("take profit", [1, 0, 0, 0, 0]),
        ("up", [0, 1, 0, 0, 0]),
        ("DON'T", [0, 0, 1, 0, 0]),
        ("52 week high", [0, 0, 1, 0, 0]),
        ("上涨", [0, 0, 0, 1, 0]),
        ("straße", [0, 0, 0, 0, 1]),
    ],
)
def test_a_phrase_is_whole_words_in_one_clause(phrase, said):
    memos = [
        "**Take  Profit** on the upturn",
        "Take. Profit is up!",
        "Don’t buy the 52-week high",
        "价格上涨了",
        "STRASSE",
    ]
    assert Memos(memos).saying(phrase).tolist() == list(map(bool, said))


@pytest.mark.parametrize(
    ("phrase", "saying_it", "other"),
    [
        ("price > MA", "Price>MA now", "Price < MA now"),
        ("+1%", "A move of +1%.", "A move of -1%."),
        ("-1%", "A move of −1%.", "A move of 0%-1%."),
        ("📈", "Trend 📈", "Trend 📉"),
        ("दिन", "अच्छा दिन।", "अच्छा दान।"),
        ("상승", "가격이 상승했습니다", "가격이 하락했습니다"),
        ("ขึ้น", "ราคาปรับตัวขึ้นแรง", "ราคาปรับตัวลงแรง"),
        ("action", "L’action monte", "La transaction"),
    ],
)
def test_signs_and_other_languages_keep_their_meaning(phrase, saying_it, other):
    assert Memos([saying_it, other]).saying(phrase).tolist() == [True, False]


def test_phrases_that_differ_by_a_sign_are_each_tried(walk):
    high = coins(walk, 0.3)
    found = by_phrase(walk.assign(memo=np.where(high, "RSI > 50", "RSI < 50")), "RSI > 50", "RSI < 50")
    assert [one.said for one in found.values()] == [high.sum(), (~high).sum()]


@pytest.mark.parametrize("phrase", ["कीमत में तेजी", "ราคาปรับตัวขึ้น", "p/e is high", "macd金叉", "die straße", "η τάσης"])
def test_a_common_phrase_is_spelled_as_in_the_memos(phrase):
    assert Memos([f"{phrase}.", "..."] * 2).commonest(1) == [phrase]


def test_the_commonest_leave_out_fillers_numbers_and_parts_of_a_longer_phrase():
    memos = ["I see the price at 101.5, and no clear trend."] * 6 + ["I see the price at 99. It is very cheap."] * 3
    assert Memos([*memos, "I see the price. 继续持有"] * 2).commonest(5) == ["no clear trend", "cheap", "继续持有"]


def test_a_run_its_export_and_the_command_agree(cli):
    def decide(obs):
        return ra.Decision(None if obs.seed % 11 == 0 else obs.seed % 2, ("Buy the dip", "Wait", None)[obs.seed % 3])

    run = ra.generate("sim:dates=12,stocks=3", "run", policy=decide)
    printed = json.loads(cli("phrases", run, "--phrase", "the DIP", "--phrase", "The dip", "--json").stdout)
    table = ra.export(run)
    assert printed["phrases"] == ra.phrases(table, ["the DIP"]).to_dict()["phrases"]
    assert printed["memos"] == len(table.dropna(subset=["action", "memo"]))
    assert printed["phrases"][0]["said"] == (table.dropna(subset="action").memo == "Buy the dip").sum()


def test_a_logs_memo_goes_with_the_return_after_it(tmp_path):
    prices = daily(("AAA", "BBB", "CCC", "DDD", "EEE", "FFF"), last="2024-05-24")
    coming = prices.groupby("symbol").close.shift(-1).to_numpy() > prices.close.to_numpy()
    sure = coins(prices, 0.5)
    log = prices[["date", "symbol"]].assign(
        position=np.where(sure, coming, ~coming).astype(int), memo=np.where(sure, "sure", "guess")
    )
    result = ra.phrases(ra.import_log(log, prices, tmp_path / "run"), "sure")
    assert result.phrases[0].finding == "better"
    assert "only if each memo was written before the return" in " ".join(result.warnings)


def test_what_has_no_memos_is_refused(cli, walk):
    with pytest.raises(ra.InputError, match="has a memo"):
        ra.phrases(walk)
    assert "not a run of the intraday audit" in cli("phrases", FIXTURES / "market-v1", status=2).stderr
    with pytest.raises(ra.InputError, match="the limit is 200"):
        ra.phrases(pd.DataFrame(), [f"w{number}" for number in range(201)])
