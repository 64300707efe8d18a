"""From a log and prices to a run."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import bars, literal_scores
from hypothesis import given
from hypothesis import strategies as st
from log_helpers import actions, daily

import retail_audit as ra

DATES = ["2024-03-07", "2024-03-08", "2024-03-11", "2024-03-12"]  # New York's clocks change on the 10th.
SHANGHAI = (("09:31", "11:30"), ("13:01", "15:00"))
FIGURES = ("timing_alpha", "ex_ante", "hindsight", "switch_timing")


def log_of(columns, *rows):
    return pd.DataFrame([row.split(",") for row in rows], columns=columns.split(","))


def imported(folder, log, prices, **options):
    options["settings"] = ra.LogSettings(**options.get("settings", {}))
    return ra.export(ra.import_log(log, prices, folder / str(len(list(folder.iterdir()))), **options))


def figures(source):
    found = ra.score(source)
    return [getattr(getattr(found, name), part) for name in FIGURES for part in ("estimate", "low", "n")]


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """Bars, a blinded run on them, and that run's positions as its agent might have logged them."""
    prices = bars(("AAA", "BBB", "NA"), DATES)
    run = ra.generate(prices, tmp_path_factory.mktemp("run"), policy="momentum")
    table = ra.export(run)
    times = pd.to_datetime(table.date) + pd.to_timedelta(570 + 10 * table.step, unit="min")
    return prices, run, pd.DataFrame({"symbol": table.symbol, "time": times, "position": table.action.astype(int)})


def as_trades(log):
    change = log.position - log.groupby("symbol").position.shift(fill_value=0)
    first = ~log.symbol.duplicated()
    side = np.select([change > 0, change < 0], ["BUY", "Sell"], "hold")
    return log.assign(side=side, qty=0.1 * change.abs()).drop(columns="position")[(change != 0) | first]


@pytest.mark.parametrize(
    "written",
    [
        lambda log: log,
        lambda log: log.assign(position=250 * log.position).sample(frac=1, random_state=0),
        lambda log: log.assign(position=log.position.map({1: "long", 0: "flat"})),
        lambda log: log.assign(time=log.time - pd.Timedelta(seconds=40)),
        lambda log: log.assign(time=log.time.dt.tz_localize("America/New_York").dt.tz_convert("UTC")),
        lambda log: log.assign(
            time=log.time.dt.tz_localize("America/New_York").map(pd.Timestamp.timestamp).astype(int)
        ),
        lambda log: as_trades(log).iloc[::-1],
        lambda log: as_trades(log).drop(columns="qty"),
        lambda log: (trades := as_trades(log)).assign(qty=np.where(trades.pop("side") == "Sell", -1, 1) * trades.qty),
    ],
    ids=["1/0", "shares", "long/flat", "a little early", "UTC", "epoch", "trades", "words", "signed quantities"],
)
def test_a_runs_own_log_imports_to_the_runs_own_scores(audited, tmp_path, written):
    prices, run, log = audited
    written(log).to_csv(tmp_path / "log.csv", index=False)
    until = ra.LogSettings(until=DATES[-1], stamps="decision")
    again = ra.import_log(tmp_path / "log.csv", prices, tmp_path / "run", horizon=10, settings=until)
    assert figures(again) == pytest.approx(figures(run))


@given(st.integers(-3600, 7 * 3600), st.sampled_from(["start", "end"]), st.sampled_from([1, 5, 30]))
def test_a_label_starts_at_the_first_price_at_or_after_the_decision(tmp_path_factory, seconds, stamps, every):
    prices = bars(dates=DATES[:2], every=every)
    known_at = prices.timestamp + pd.Timedelta(minutes=every)
    if stamps == "end":
        prices["timestamp"] = known_at
    moment = pd.Timestamp(DATES[0] + " 09:30") + pd.Timedelta(seconds=seconds)
    log = pd.DataFrame({"symbol": "AAA", "time": [moment], "position": 1})
    [step] = imported(
        tmp_path_factory.mktemp("runs"), log, prices, episode="week", settings={"stamps": "decision"}
    ).to_dict("records")
    at = int(np.argmax(known_at >= moment))
    assert step["time"] == str(known_at[at])
    assert step["return"] == pytest.approx(prices.close[at + 1] / prices.close[at] - 1)


def test_an_agent_that_trades_on_the_bar_just_seen_earns_none_of_it(tmp_path):
    prices = daily("ABCDEFGH", "2020-01-06", "2021-12-31")
    moves = prices.groupby("symbol").close.pct_change()
    for name, seen in (("honest", moves), ("cheating", moves.groupby(prices.symbol).shift(-1))):
        ra.import_log(prices.assign(position=(seen > 0).astype(int)).drop(columns="close"), prices, tmp_path / name)
    assert [ra.score(tmp_path / name).verdict for name in ("honest", "cheating")] == ["undetected", "favourable"]


@pytest.mark.parametrize("every", [1, 30])
def test_a_backtesters_log_stamped_like_its_bars_is_not_credited_with_them(tmp_path, every):
    prices = bars("ABCD", DATES, every=every)
    log = prices.assign(position=(prices.close.diff() > 0).astype(int)).drop(columns="close")
    cautious = ra.score(ra.import_log(log, prices, tmp_path / "a"))
    literal = ra.score(ra.import_log(log, prices, tmp_path / "b", settings=ra.LogSettings(stamps="decision")))
    assert (cautious.verdict, literal.verdict) == ("undetected", "favourable")
    assert "--log-stamps decision" in cautious.warnings[1]


def test_a_short_first_bar_ends_where_the_next_begins(tmp_path):
    prices = pd.concat([bars(dates=DATES, hours=[("09:30", "09:30"), ("10:00", "15:00")], every=60)])
    log = log_of("symbol,time,action", f"AAA,{DATES[0]} 10:29:30,buy")
    assert imported(tmp_path, log, prices).time[0] == f"{DATES[0]} 11:00:00"


def test_hourly_bars_with_extended_hours_need_their_stamps(tmp_path):
    prices = bars(dates=DATES, hours=[("08:00", "18:00")], every=60)
    log = log_of("symbol,time,action", f"AAA,{DATES[0]} 10:29:30,buy")
    with pytest.raises(ra.InputError, match="--stamps start or"):
        imported(tmp_path, log, prices, bars=ra.BarSettings(timezone="America/New_York"))


@pytest.mark.parametrize(
    ("column", "first", "second", "timezone"),
    [
        ("time", "2024-03-07", "2024-03-08 11:00:30", None),
        ("time", "2024-03-07", "2024-03-08 10:00:30", "America/Chicago"),
        ("time", "2024-03-07T05:00:00Z", "2024-03-08T16:00:30Z", None),
        ("Time (UTC)", "2024-03-07 20:59:30", "2024-03-08 16:00:30", None),
    ],
)
def test_a_bare_date_among_times_waits_for_the_close_in_any_zone(tmp_path, column, first, second, timezone):
    log = log_of(f"symbol,{column},action", f"AAA,{first},buy", f"AAA,{second},sell")
    table = imported(tmp_path, log, bars(dates=DATES), episode="week", settings={"timezone": timezone})
    assert (table.time.iloc[0], table.time.iloc[-1]) == ("2024-03-07 16:00:00", "2024-03-08 11:01:00")


def test_where_the_market_never_shuts_a_bare_date_still_waits_for_the_days_end(tmp_path):
    prices = bars(dates=["2024-03-03", "2024-03-04"], hours=[("00:00", "23:00")], every=60)
    log = log_of("symbol,time,position", "AAA,2024-03-03,1", "AAA,2024-03-04 05:10,0")
    table = imported(tmp_path, log, prices, episode="month", bars=ra.BarSettings(calendar="24/7"))
    assert table.time[0] == "2024-03-04 00:00:00"


def test_a_log_in_pacific_time_is_noticed(tmp_path, audited):
    prices, _, log = audited
    with pytest.raises(ra.InputError, match="fall outside the hours of XNYS"):
        imported(tmp_path, log.assign(time=log.time - pd.Timedelta(hours=3)), prices)


@pytest.mark.parametrize(
    "text",
    [
        "symbol,filled_at,side,filled_qty,status\nAAA,2024-04-01 10:00,buy,5,filled\nAAA,,buy,0,canceled\n"
        "AAA,2024-04-03 10:00,sell,5,canceled\nAAA,2024-04-04 10:00,buy,5,filled",
        "DataDiscriminator,Symbol,Date/Time,Quantity\nOrder,AAA,20240401;100001,5\nOrder,AAA,2024-04-03;10:00:01,-5\n"
        "Order,AAA,20240404;100001,5\n,AAA,,5",
        "Date,Action,Symbol,Quantity\n2024-04-01,Buy,aaa.us,5\n2024-04-02,Cash Dividend,aaa.us,\n"
        "2024-04-02,Bank Interest,,\n2024-04-03,Sell,aaa.us,5\n2024-04-04,Buy,aaa.us,5",
        "Symbol,Size,EntryTime,ExitTime\nAAA,5,2024-04-01,2024-04-03\nAAA,5,2024-04-04,",
        "证券代码,成交日期,买卖标志,成交数量\nAAA,20240401,买入,100\nAAA,20240403,卖出,100\nAAA,20240404,买入,100",
        "date,symbol,side,qty,entry_date\n2024-04-01,AAA,buy,5,2024-04-01\n2024-04-03,AAA,sell,5,2024-04-01\n"
        "2024-04-04,AAA,buy,5,2024-04-04",
        "symbol,open_date,exit_date,position\nAAA,2024-04-01,2024-04-03,long\nAAA,2024-04-03,2024-04-04,short\n"
        "AAA,2024-04-04,,long",
        "symbol,open_time,close_time,position\nAAA,2024-03-28,2024-04-01,1\nAAA,2024-04-02,2024-04-03,0\n"
        "AAA,2024-04-03,2024-04-04,1",
        "date,symbol,side,status\n2024-04-01,AAA,buy,filled\n2024-04-02,AAA,sell,cancelled\n"
        "2024-04-03,AAA,sell,\n2024-04-04,AAA,buy,filled",
        "symbol,date,side,position\nAAA,2024-04-01,long,9\nAAA,2024-04-03,short,9\nAAA,2024-04-04,long,9",
    ],
)
def test_brokers_and_backtesters_exports(tmp_path, text):
    (tmp_path / "log.csv").write_text(text + "\n", encoding="utf-8")
    assert actions(imported(tmp_path, tmp_path / "log.csv", daily(), bars=ra.BarSettings(calendar="XNYS"))) == "1101"


def test_a_short_week_counts_in_timing_alpha_and_a_long_gap_is_no_step(tmp_path):
    prices = daily(first="2024-06-17", last="2024-08-09").loc[lambda rows: rows.date != "2024-06-19"]
    log = prices.assign(position=np.arange(len(prices)) % 2).drop(columns="close")
    found = ra.score(ra.import_log(log, prices[~prices.date.between("2024-07-01", "2024-07-21")], tmp_path))
    assert found.timing_alpha.n == found.switching_stock_days == 5
    assert "gap in the prices, such as AAA from 2024-06-28 to 2024-07-22" in found.warnings[1]


def test_round_trips_between_two_closes_and_a_split_in_a_holding_get_warnings(tmp_path):
    prices = daily().assign(adj_close=lambda rows: rows.close)
    prices["close"] *= np.where(prices.date < "2024-04-17", 4, 1)
    trips = [f"AAA,2024-04-0{day} {hour}:00,{size}" for day in (1, 2, 3) for hour, size in ((10, 5), (11, -5))]
    log = log_of("symbol,time,qty", *trips, "AAA,2024-04-15 10:00,5", "AAA,2024-04-19 10:00,-20")
    said = " ".join(ra.score(ra.import_log(log, prices, tmp_path, bars=ra.BarSettings(calendar="XNYS"))).warnings)
    assert "6 of 8 changes of position were undone" in said
    assert "AAA split on 2024-04-17 while it was held" in said


def test_a_missing_price_is_never_filled_from_before_the_decision(tmp_path):
    prices = daily("AB").loc[lambda rows: (rows.symbol == "B") | (rows.date != "2024-04-03")]
    table = imported(
        tmp_path, log_of("symbol,date,action", "B,2024-04-01,sell", "A,2024-04-03,buy", "A,2024-04-05,hold"), prices
    )
    closes = prices[prices.symbol == "A"].set_index("date").close
    first = table[table.symbol == "A"].iloc[0]
    assert (first.step, first["return"]) == (4, pytest.approx(closes["2024-04-05"] / closes["2024-04-04"] - 1))


@pytest.mark.parametrize(
    ("time", "day"),
    [("2024-07-02", 2), ("2024-07-02 16:00", 2), ("2024-07-02 16:01", 3), ("2024-07-03 14:00", 5), ("2024-07-06", 8)],
)
def test_with_daily_bars_a_decision_waits_for_the_close_even_on_a_half_day(tmp_path, time, day):
    prices = daily(first="2024-07-01", last="2024-07-12").loc[lambda rows: rows.date != "2024-07-04"]
    assert (
        imported(tmp_path, log_of("symbol,time,action", f"AAA,{time},buy"), prices).time[0][:10] == f"2024-07-{day:02}"
    )


def test_an_hourly_bar_that_starts_at_half_past_three_ends_at_the_close(tmp_path):
    log = log_of("symbol,time,action", f"AAA,{DATES[0]} 16:10,buy")
    assert imported(tmp_path, log, bars(dates=DATES, every=60), episode="week").time[0] == f"{DATES[1]} 10:30:00"


def test_utc_decisions_meet_naive_shanghai_bars(tmp_path):
    prices = bars(dates=DATES, hours=SHANGHAI)
    times = [f"{DATES[0]} {clock}" for clock in ("01:45", "02:10", "03:00", "04:00", "06:30")]
    log = pd.DataFrame({"symbol": "AAA", "time": times, "position": [1, 0, 1, 0, 1]})
    with pytest.raises(ra.InputError, match="--log-timezone UTC"):
        imported(tmp_path, log, prices)
    table = imported(tmp_path, log, prices, settings={"timezone": "UTC"})
    assert table.equals(imported(tmp_path, log.assign(time=log.time + "Z"), prices))
    assert [time[11:16] for time in table.time[table.action.diff().fillna(1) != 0]] == [
        "09:45",
        "10:10",
        "11:00",
        "13:01",
        "14:30",
    ]


@pytest.mark.parametrize(("episode", "clusters", "steps"), [("week", 8, 5), ("month", 2, 22)])
def test_the_episode_sets_the_scores_the_clusters_and_the_wording(cli, episode, clusters, steps):
    prices = daily(("AAA", "day"))
    prices.to_csv("day.csv", index=False)
    log = prices.assign(position=np.random.default_rng(1).integers(0, 2, len(prices)), memo="a day to date")
    log.drop(columns="close").to_csv("log.csv", index=False)
    assert (
        f"in {clusters} {episode}s"
        in cli("import", "log.csv", "--data", "day.csv", "--episode", episode, "--out", "run").stderr
    )

    log["return_bps"] = 1e4 * (log.groupby("symbol").close.shift(-1) / log.close - 1)
    log["date"] = log.date.dt.to_period(episode[0].upper())
    log["step"] = log.groupby(["date", "symbol"]).cumcount() + 1
    truth = literal_scores(log.dropna().rename(columns={"position": "action"}), steps)
    found = json.loads(cli("score", "run", "--json").stdout)
    assert (found["episode"], found["ex_ante"]["dates"], found["missing_decisions"]) == (episode, clusters, 0)
    assert [found[name]["estimate"] for name in FIGURES[1::2]] == pytest.approx(
        truth[list(FIGURES[1::2])].mean().tolist()
    )

    result = cli("score", "run", "--full", "--report", "page.html")
    page = Path("page.html").read_text()
    assert "not blinded" in result.stderr
    assert "not blinded" in page
    assert f"bps a stock-{episode}" in " ".join(result.stdout.split())
    assert "stock-day" not in result.output + page
    assert all(own in page for own in ("day.csv", "a day to date", f": day in the {episode} of"))
    cli("export", "run", "--out", "table.csv")
    assert figures("table.csv") == pytest.approx(figures("run"))
    exported = ra.score("table.csv")
    [added] = set(exported.warnings) - set(ra.score("run").warnings)
    assert (exported.episode, "long/flat reading" in added) == (episode, True)
    assert set(ra.score("run").warnings) < set(exported.warnings)
    assert "| a day to date" in cli("show", "run", "--symbol", "day").stdout


def test_no_text_of_the_users_is_reworded_for_a_log_scored_by_week(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prices = daily(("DAY", "date"))
    log = prices.assign(position=np.random.default_rng(1).integers(0, 2, len(prices)), memo="a stock-day memo")
    log.drop(columns="close").to_csv("stock-day bot.csv", index=False)
    table = ra.export(ra.import_log("stock-day bot.csv", prices, "run", episode="week"))
    table.loc[3, ["action", "failure"]] = np.nan, "bad date or day"
    table.to_csv("stock-day bot.csv", index=False)

    score = ra.score("stock-day bot.csv", report="page.html")
    pair = ra.compare({"stock-day bot": table, "other day": "run"})
    texts = {"terminal": " ".join(str(score).split()), "page": Path("page.html").read_text(), "compare": str(pair)}
    assert all("stock-day bot" in text and "A stock-week is one stock in one week" in text for text in texts.values())
    assert "(bad date or day: 1)" in texts["terminal"]
    assert all(own in texts["page"] for own in ("(bad date or day: 1)", "a stock-day memo", ": date in the week of"))
    users = r"stock-day (bot|memo)|bad date or day|other day|: date in|seen symbols, dates"
    for text in (*texts.values(), json.dumps([score.summary, score.to_dict()["controls"], score.power.reason])):
        ours = re.sub(rf'{users}|<style>.*?</style>|base64,[^"]+|"\w+":', "", text, flags=re.DOTALL)
        assert re.findall(r".{0,30}\b(?:[Dd]ay|[Dd]ate)s?\b", ours) == []


def test_hold_keeps_the_position_and_a_failure_is_never_a_flat(tmp_path):
    words = ["hold", "buy", "", "HOLD", "sell", "", None, "Buy"]
    log = pd.DataFrame({"symbol": "AAA", "date": pd.bdate_range("2024-04-01", periods=8), "action": words})
    assert actions(imported(tmp_path, log.drop(6), daily())) == "01x10xx1"
    assert ra.score(tmp_path / "0").failures == {"empty action": 3}


def test_a_partial_sale_stays_long_and_rounding_leaves_no_position(tmp_path):
    rows = [f"AAA,2024-04-0{day},{size}" for day, size in enumerate([0.1, 0.2, -0.15, -0.15, -1], start=1)]
    assert actions(imported(tmp_path, log_of("symbol,date,quantity", *rows), daily())) == "11100"
    assert "short after 1 row" in " ".join(ra.score(tmp_path / "0").warnings)


def test_a_list_of_holdings_implies_the_sales(tmp_path):
    held = {"01": "AB", "02": "BC", "03": "BC", "04": "AC"}
    log = log_of("symbol,date,position", *(f"{one},2024-04-{day},10" for day, some in held.items() for one in some))
    assert actions(imported(tmp_path, log, daily("ABC"))) == "1001" + "1110" + "111"
    assert actions(imported(tmp_path, log.assign(shares=7), daily("ABC"))) == "1001" + "1110" + "111"
    assert actions(imported(tmp_path, log, daily("ABC"), settings={"kind": "positions"})) == "1" * 11


def test_the_later_of_two_rows_at_one_time_stands(tmp_path):
    log = log_of("symbol,date,position", "AAA,2024-04-01,0", "AAA,2024-04-01,5", "AAA,2024-04-02,0", "AAA,2024-04-03,0")
    assert actions(imported(tmp_path, log, daily())) == actions(imported(tmp_path, log[::-1], daily())) == "100"
    with pytest.raises(ra.InputError, match="neither is known to be the later"):
        imported(tmp_path, log.iloc[[2, 0, 3, 1]], daily())


def test_a_log_of_trades_ends_at_the_last_unless_told(tmp_path):
    log = log_of("symbol,date,side,qty", "AAA,2024-04-01,buy,5", "AAA,2024-04-02,sell,5", "AAA,2024-04-03,buy,5")
    assert actions(imported(tmp_path, log, daily())) == "101"
    assert "--log-until" in " ".join(ra.score(tmp_path / "0").warnings)
    assert actions(imported(tmp_path, log, daily(), settings={"until": "2024-04-09"})) == "101111"


def test_a_split_is_never_booked_as_a_return(tmp_path):
    prices = daily()
    raw = prices.assign(close=np.where(prices.date < "2024-04-17", 2, 1) * prices.close)
    log = prices.assign(position=np.arange(len(prices)) % 2).drop(columns="close")
    with pytest.raises(ra.InputError, match=r"AAA moves by -\d\d% from 2024-04-16 to 2024-04-17.*split"):
        imported(tmp_path, log, raw)
    assert imported(tmp_path, log, raw.assign(**{"Adj Close": prices.close})).equals(imported(tmp_path, log, prices))
    assert imported(tmp_path, log, raw, keep_jumps=True)["return"].min() < -0.4


def test_a_days_episode_leaves_out_the_night(tmp_path, audited):
    prices, _, log = audited
    halved = prices.assign(close=np.where(prices.timestamp < DATES[2], 2, 1) * prices.close)
    pd.testing.assert_frame_equal(imported(tmp_path, log, halved), imported(tmp_path, log, prices))


@pytest.mark.parametrize(
    ("log", "flags", "phrase"),
    [
        ("symbol,date,what\nAAA,2024-04-01,buy", "", "--log-columns action=NAME"),
        ("symbol,date,action\nAAA,2024-04-01,maybe", "", 'log.csv line 2: action is "maybe"'),
        ("symbol,date,action\nAAA,04/01/2024,buy", "", "--log-date-order"),
        ("symbol,date,quantity\nAAA,2024-04-01,5", "", "could be held or traded"),
        ("symbol,date,signal\nAAA,2024-04-01,0\nAAA,2024-04-02,-1", "", "0 could mean flat or hold"),
        ("symbol,date,side,qty\nAAA,2024-04-01,buy,", "", "line 2: quantity is empty"),
        ("symbol,date,side,qty\nAAA,2024-04-01,,5", "", "a trade needs a side"),
        ("symbol,date,action\nAAB,2024-04-01,buy", "", "(AAB, ...) has prices (AAA, ...)"),
        ("symbol,date,qty\nAAA,2024-04-01,5", "--log-kind trades", "--log-columns action=NAME"),
        ("symbol,date,side,qty\nAAA,2024-04-01,2,5", "", "a trade needs a side"),
        ("symbol,date,action,shares\nAAA,2024-04-01,buy,5\nAAA,2024-04-02,sell,0", "", "may be what is held"),
        ("symbol,date,side,qty\nAAA,2024-04-01,Sell (a dividend cut),5", "", "a trade needs a side"),
        ("symbol,date,action\nAAA,2024-04-01,Divest", "", 'action is "Divest"'),
        ("symbol,opened,exit_date,qty\nAAA,2024-04-01,2024-04-03,5", "", "--log-columns entry_time=NAME"),
        ("symbol,date,action\nAAA,2024-04-01,2", "", "actions such as 2"),
        (
            "symbol,date,action,weight\nAAA,2024-04-01,buy,0.2\nAAA,2024-04-02,sell,0.2",
            "",
            "nothing would ever be sold",
        ),
        ("symbol,date,qty,status\nAAA,2024-04-01,-5,odd", "", 'status is "odd"'),
        ("symbol,time,action\nAAA,2024-04-01 15:30,buy", "", "Nothing in prices.csv shows its exchange"),
        ("symbol,date,action\nAAA,2025-04-01,buy", "", "no step to score"),
        ("symbol,date,action\nAAA,2024-04-01,buy", "--episode day", "Use --episode week or month"),
        ("symbol,date,action\nAAA,2024-04-01,buy", "--horizon 10", "does not apply to these prices"),
        ("symbol,date,action\nAAA,2024-04-01,buy", "--log-until soon", "Give a date"),
        ("symbol,date,action\nAAA,2024-04-01,buy", "--data sim:", "no clock times"),
        ("symbol,date,action\nAAA,2024-04-01,buy", "--data weekly.csv", "weekly or monthly bars"),
        ("symbol,time,action\nAAA,2024-04-01 15:30,buy", "--data abroad.csv", "when XNYS was shut"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_run(cli, log, flags, phrase):
    Path("log.csv").write_text(log + "\n")
    for name, prices in {"prices": daily(), "weekly": daily()[::5], "abroad": daily(last="2024-06-03")}.items():
        prices.to_csv(f"{name}.csv", index=False)
    assert phrase in cli("import", "log.csv", "--data", "prices.csv", "--out", "run", *flags.split(), status=2).stderr
    assert not Path("run").exists()


def test_a_folder_takes_only_the_same_import_again_and_damage_is_noticed(cli, audited):
    prices, run, log = audited
    for _ in range(2):
        ra.import_log(log, prices, "run")
    for folder in ("run", run):
        with pytest.raises(ra.InputError, match="holds a different run"):
            ra.import_log(log[:50], prices, folder)
    assert (
        "not a run of the intraday"
        in cli("generate", "--data", "sim:dates=2", "--policy", "trend", "--out", "run", status=2).stderr
    )
    assert "part of a run" in cli("export", "run", "--out", "run/decisions.parquet", status=2).stderr
    pd.read_parquet("run/decisions.parquet").assign(action=1).to_parquet("run/decisions.parquet")
    assert "damaged" in cli("score", "run", status=2).stderr


def test_imports_compare_only_by_one_episode(tmp_path, audited):
    prices, _, log = audited
    for name, episode, sign in (("a", "week", 1), ("b", "week", 0), ("c", "day", 1)):
        ra.import_log(log.assign(position=log.position == sign), prices, tmp_path / name, episode=episode)
    assert "a minus b, on 6 stock-weeks" in str(ra.compare([tmp_path / "a", tmp_path / "b"]))
    with pytest.raises(ra.InputError, match="Import them alike"):
        ra.compare([tmp_path / "a", tmp_path / "c"])
