"""Daily bars, members and documents, and the simulated daily market."""

import json
from dataclasses import astuple
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import exchange_calendars
import numpy as np
import pandas as pd
import pytest
import yfinance
from curl_cffi import requests

from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.settings.data import BarSettings
from retail_audit.panels.bars import yahoo
from retail_audit.panels.daily.load import describe, load_market

DATA = Path(__file__).parents[3] / "shared" / "data"
real = pytest.mark.skipif(not DATA.exists(), reason="The real data is not here.")
SCHEDULE = exchange_calendars.get_calendar("XNYS", start="2023-01-01", end="2023-12-31").schedule
SESSIONS = SCHEDULE.index


def stock(symbol="AAA", dates=SESSIONS):
    close = 100.0 + np.arange(len(dates)) / 4
    prices = {"open": close - 1, "high": close + 2, "low": close - 2, "close": close, "adj_close": close / 2}
    return pd.DataFrame({"symbol": symbol, "date": dates, **prices, "volume": 1000.0})


def said(market):
    return " ".join((*market.notes, *market.warnings))


def texts(dates):
    return np.asarray(dates).astype("datetime64[D]").astype(str).tolist()


def assert_same(one, other):
    for left, right in zip(astuple(one), astuple(other), strict=True):
        np.testing.assert_array_equal(left, right)


def test_prices_are_scaled_by_the_adjusted_close_and_the_data_covers_the_holidays_around_it():
    market = load_market(stock().sample(frac=1, random_state=0))
    assert [one[0] for one in astuple(market.bars["AAA"])[1:]] == [49.5, 51, 49, 50, 1000]
    assert texts(market.days) == texts(SESSIONS)
    assert texts(market.covers) == ["2022-12-31", "2024-01-01"]
    assert not (market.unadjusted or market.no_opens or market.jumps or market.warnings or market.simulated)


def test_every_layout_gives_the_same_bars(tmp_path):
    long = pd.concat([stock("AAA"), stock("NA", SESSIONS[100:])])
    wide = long.rename(columns=lambda name: name.replace("_", " ").title()).pivot(index="Date", columns="Symbol")
    wide = wide.rename_axis(columns=["Price", "Ticker"])
    wide.to_csv(tmp_path / "wide.csv")
    long[::-1].to_csv(tmp_path / "german.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    (tmp_path / "each").mkdir()
    for symbol, rows in long.groupby("symbol"):
        rows.drop(columns="symbol").to_csv(tmp_path / "each" / f"{symbol}.csv", index=False)
    expected = load_market(long).bars
    for source in (wide, tmp_path / "wide.csv", tmp_path / "german.csv", tmp_path / "each", f"{tmp_path}/each/*.csv"):
        market = load_market(source)
        assert list(market.bars) == ["AAA", "NA"]
        assert not market.warnings
        for symbol, bars in expected.items():
            assert_same(market.bars[symbol], bars)


def test_three_header_rows_with_the_close_first_and_no_adjusted_close(tmp_path):
    (tmp_path / "y.csv").write_text(
        "Price,Close,High,Low,Open,Volume\nTicker,AAPL,AAPL,AAPL,AAPL,AAPL\nDate,,,,,\n"
        "2023-01-03,12,13,10,11,500\n2023-01-04,13,14,11,12,600\n"
    )
    market = load_market(tmp_path / "y.csv")
    assert [one[0] for one in astuple(market.bars["AAPL"])[1:]] == [11, 13, 10, 12, 500]
    assert market.unadjusted == {"AAPL"}


@pytest.mark.parametrize("column", ["close", "adj_close"])
def test_a_close_alone_stands_in_for_the_other_prices(column):
    market = load_market(stock()[["symbol", "date", column]])
    np.testing.assert_array_equal(market.bars["AAA"].opens, stock()[column])
    assert np.isnan(market.bars["AAA"].volumes).all()
    assert (market.no_opens, bool(market.unadjusted)) == ({"AAA"}, column == "close")


def test_raw_opens_are_not_mixed_with_an_adjusted_close_that_is_named_as_the_close():
    market = load_market(stock(), bars=BarSettings(columns="close=adj_close"))
    np.testing.assert_array_equal(market.bars["AAA"].opens, stock().adj_close)
    assert (market.no_opens, market.unadjusted) == ({"AAA"}, set())


def test_a_split_is_a_jump_only_where_it_is_not_adjusted():
    rows = stock()
    rows.loc[100:, ["open", "high", "low", "close"]] /= 2
    assert not load_market(rows).jumps
    assert texts(load_market(rows.drop(columns="adj_close")).jumps["AAA"]) == texts(SESSIONS[100:101])
    rows.loc[100, "open"] = rows.close[99] / 2
    assert "AAA on 2023-05-26 move overnight by the ratio" in said(load_market(rows.assign(adj_close=rows.close)))


def test_faults_are_counted_and_no_bar_depends_on_a_later_row():
    rows = stock()
    for row, column, value in [
        *((3, "close", 0), (4, "close", np.nan), (5, "adj_close", -1)),
        *((6, "open", 0), (7, "open", 120), (8, "low", np.nan), (9, "volume", -5)),
    ]:
        rows.loc[row, column] = value
    market = load_market(pd.concat([rows, rows[20:22], stock("BAD").assign(close=-1.0), stock("GOOD")]))
    bars = market.bars["AAA"]
    assert list(market.bars) == ["AAA", "GOOD"]
    assert texts(bars.dates) == texts(SESSIONS.delete([3, 4, 5]))
    assert (bars.opens[3], bars.opens[4], bars.highs[4], bars.lows[5]) == (bars.closes[3], 60, 60, bars.opens[5])
    assert np.isnan(bars.volumes[6])
    for words in (
        *("251 bars (AAA, BAD", "1 row (AAA on 2023-01-09) with no close", "whose adjusted close", "the open of 1 bar"),
        *("Widened the range of 1 bar", "the low of 1 bar", "the volume of 1 bar", "2 repeated rows", "Left out BAD"),
        "lack 3 bars",
    ):
        assert words in said(market)
    for length in (7, 8, 9, 30):
        assert_same(load_market(rows[:length]).bars["AAA"], bars[: length - 3])


def test_the_earlier_source_wins_and_one_that_ends_early_is_pointed_out():
    short = pd.concat([stock(symbol, SESSIONS[:50]) for symbol in ("BRK.B", "X", "Y")]).assign(volume=7)
    market = load_market([stock("BRK-B"), short])
    assert list(market.bars) == ["BRK-B", "X", "Y"]
    assert market.bars["BRK-B"].volumes[0] == 1000
    assert "Took BRK.B from an earlier source" in said(market)
    assert "2 stocks (X, Y) will look delisted" in said(market)
    assert describe(["/some/where/a.csv", short, "yahoo:AAPL"]) == "a.csv + data in memory + yahoo:AAPL"


def test_an_index_does_not_carry_the_data_past_its_stocks_and_holes_are_pointed_out():
    dates = SESSIONS[:100].delete(40)
    market = load_market(pd.concat([stock("^X"), stock("A", dates), stock("B", dates.delete(slice(5, 30)))]))
    assert texts(market.days) == texts(dates)
    assert len(market.bars["^X"]) == len(SESSIONS)
    assert f"1 session of XNYS, the first on {SESSIONS[40].date()}" in said(market)
    assert "The bars of B stop for over 20" in said(market)


def test_copies_of_a_bar_on_weekends_and_holidays_are_dropped():
    market = load_market(stock().set_index("date").asfreq("D").ffill())
    assert_same(market.bars["AAA"], load_market(stock()).bars["AAA"])
    coin = stock(dates=pd.date_range("2023-01-01", "2023-03-01"))
    assert len(load_market(coin, bars=BarSettings(calendar="24/7")).days) == len(coin)


def test_fifteen_minute_bars_become_one_bar_a_session():
    sessions = SCHEDULE["2023-10-30":"2023-11-28"]  # With a clock change and a half day.
    hour = pd.Timedelta(hours=1)
    times = [pd.date_range(day.open - hour, day.close + hour, freq="15min") for day in sessions.itertuples()]
    rows = stock(dates=times[0].append(times[1:])).drop(columns="adj_close")
    market = load_market(rows, bars=BarSettings(stamps="start"))
    regular = [rows[(rows.date >= day.open) & (rows.date < day.close)] for day in sessions.itertuples()]
    assert {len(day) for day in regular} == {26, 14}  # 26 x 252 = 6,552 a year.
    expected = [(d.open.iloc[0], d.high.max(), d.low.min(), d.close.iloc[-1], d.volume.sum()) for d in regular]
    np.testing.assert_array_equal(np.transpose(astuple(market.bars["AAA"])[1:]), expected)
    assert texts(market.days) == texts(sessions.index)
    assert "into 21 daily bars" in said(market)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (pd.concat([stock(), stock()[:1].assign(open=98.0)]), "row 251: the open of AAA on 2023-01-03 is 98.0"),
        (stock(dates=pd.date_range("2023-01-01", periods=30, freq="W")), "weekly or monthly"),
        (stock(dates=pd.date_range("2021-01-01", periods=30, freq="MS")), "weekly or monthly"),
        (stock(dates=pd.date_range("2023-01-01", periods=30)), "pass its --calendar"),
        (stock().assign(close=0), "no price above zero"),
        (stock().drop(columns="date"), "no .timestamp. column"),
        ([], "No data"),
        (7, "Expected a path"),
        (["sim:", stock()], "does not mix"),
        ("sim:yeras=3", 'Did you mean "years"'),
        ("sim:years=3,dates=9", "both years and dates"),
        ("sim:stocks=3,delistings=3", "fewer delistings"),
        ("sim:years=99", "50 years at most"),
        ("sim:stocks=0", "stocks is 0"),
    ],
)
def test_bad_data_is_refused(data, words):
    with pytest.raises(InputError, match=words):
        load_market(data)


def test_members_take_the_spelling_of_the_bars(tmp_path):
    path = tmp_path / "members.csv"
    path.write_text("Ticker,Date added,Date removed\nBRK.B,2010-02-16,\nOLD,2001-01-02,2005-03-01\nOLD,2009-01-02,\n")
    members = load_market(stock("BRK-B"), members=path).members
    assert members.symbol.tolist() == ["BRK-B", "OLD", "OLD"]
    assert texts(members.end) == ["NaT", "2005-03-01", "NaT"]
    assert "No member" in said(load_market(stock(), members=path))
    for end, words in (("2000-01-01", "before its start"), ("soon", "not a date")):
        path.write_text(f"symbol,start,end\nA,2001-01-02,\nB,2001-01-02,{end}\n")
        with pytest.raises(InputError, match=f"line 3: end .*{words}"):
            load_market(stock(), members=path)


VISIBLE = {
    "2023-03-10T20:59:00Z": "2023-03-10",
    "2023-03-10T21:00:00Z": "2023-03-13",  # On the bell.
    "2023-03-13T19:59:00Z": "2023-03-13",
    "2023-03-13T20:30:00Z": "2023-03-14",  # The clocks have changed.
    "2023-03-15T03:00:00+08:00": "2023-03-14",
    "2023-11-24 12:59": "2023-11-24",
    "2023-11-24 13:30": "2023-11-27",  # A half day.
    "2023-11-05 01:30": "2023-11-06",
    "2023-07-03": "2023-07-05",
    "2023-06-01 00:00:00": "2023-06-02",
    "2023-06-06T00:00:00Z": "2023-06-07",
    "2023-06-08T04:00:00Z": "2023-06-09",  # Midnight in New York.
}


def visible(market):
    return dict(zip(market.documents.text, texts(market.documents.visible), strict=True))


def test_a_document_is_visible_from_the_first_close_after_it_and_never_without_a_date(tmp_path):
    news = pd.DataFrame({"published_at": ["", *VISIBLE, "2023-07-03"], "title": ["undated", *VISIBLE, "2023-07-03"]})
    news.assign(ticker="aaa").to_csv(tmp_path / "news.csv", index=False)
    market = load_market(stock(), documents=tmp_path / "news.csv")
    assert visible(market) == VISIBLE
    assert market.documents.visible.is_monotonic_increasing
    assert set(market.documents.symbol + market.documents.kind) == {"AAAnews"}
    for words in ("1 document with no date", "1 repeated document", "no zone, as America/New_York"):
        assert words in said(market)


def test_times_in_doubt_are_taken_as_later():
    days = exchange_calendars.get_calendar("XSHG", start="2023-01-01", end="2023-06-30").sessions

    def first_seen(column, time, **flags):
        news = pd.DataFrame({column: [time], "text": "x"})
        return visible(load_market(stock(dates=days), documents=news, bars=BarSettings(**flags)))["x"]

    assert first_seen("time", "2023-03-14T06:59Z", calendar="XSHG") == "2023-03-14"
    assert first_seen("time (UTC)", "2023-03-14 07:01", calendar="XSHG", timezone="Asia/Shanghai") == "2023-03-15"
    assert first_seen("time", "2023-03-14 10:00", calendar="XSHG") == "2023-03-15"
    assert first_seen("time", "2023-03-14 10:00", calendar="XSHG", timezone="Asia/Shanghai") == "2023-03-14"
    assert first_seen("time", "2023-03-14T12:00Z") == "2023-03-15"  # New York's close would let it in that day.


def test_documents_keep_their_text_kind_and_symbols(tmp_path):
    (tmp_path / "AAA.csv").write_text("date,time,headline\n2023-02-01,15:00,007\n2023-02-01,,=1+1\n")
    filings = pd.DataFrame(
        {
            "symbols": [["AAA", "ZZZ"], None],
            "filing_date": ["2023-03-01", "2023-04-03"],
            "date": "2022-12-31",
            "form": ["10-K", None],
            "title": ["<b>Report</b>", "Rates"],
            "body": ["One.\nTwo.", None],
        }
    )
    market = load_market(stock(), documents=[filings, tmp_path / "AAA.csv"])
    assert market.documents.astype(str).to_numpy().tolist() == [
        ["AAA", "news", "007", "2023-02-01 15:00", "2023-02-01"],
        ["AAA", "news", "=1+1", "2023-02-01", "2023-02-02"],
        ["AAA", "10-K", "<b>Report</b>\nOne.\nTwo.", "2023-03-01", "2023-03-02"],
        ["ZZZ", "10-K", "<b>Report</b>\nOne.\nTwo.", "2023-03-01", "2023-03-02"],
        ["", "news", "Rates", "2023-04-03", "2023-04-04"],
    ]
    assert "No bars match the symbols of 1 document (ZZZ)" in said(market)
    with pytest.raises(InputError, match='no "date" column'):
        load_market(stock(), documents=filings[["title", "body"]])
    assert load_market(stock(), documents=filings.assign(filing_date="", date="")).documents.empty


def test_a_first_or_last_row_of_words_is_a_document(tmp_path):
    (tmp_path / "news.csv").write_text(
        'body,date,kind\n"Rates\nheld",2023-03-01,\n"1 up, 2 down",2023-03-02,\nNo date,,macro\nRates cut,2023-03-03,\n'
    )
    market = load_market(stock(), documents=tmp_path / "news.csv")
    assert market.documents.text.tolist() == ["Rates\nheld", "1 up, 2 down", "Rates cut"]
    assert "1 document with no date" in said(market)


def test_the_simulated_market_is_whole_and_repeatable():
    market = load_market("sim:")
    assert (len(market.bars), len(market.days), str(market.days[-1])) == (41, 3018, "2023-12-29")
    assert texts(market.days[-250:]) == texts(SESSIONS)
    assert sum(one.dates[-1] < market.days[-1] for one in market.bars.values()) == 5
    assert sum(one.dates[0] > market.days[0] for one in market.bars.values()) == 5
    for one in market.bars.values():
        assert np.all((one.lows > 0) & (one.lows <= np.minimum(one.opens, one.closes)))
        assert np.all(one.highs >= np.maximum(one.opens, one.closes))
    for spell in market.members.itertuples():
        dates = market.bars[spell.symbol].dates
        assert spell.start in dates
        assert market.days[~(market.days >= spell.end.to_datetime64())][-1] in dates
    assert set(market.documents.kind) == {"news", "10-K", "10-Q", "macro"}
    assert (market.documents.visible > pd.to_datetime(market.documents.published)).all()
    assert_same(load_market("sim:years=12,stocks=40,seed=0").bars["SIM040"], market.bars["SIM040"])
    assert load_market("sim:seed=1").bars["^SIM"].closes[-1] != market.bars["^SIM"].closes[-1]
    assert len(load_market("sim:dates=2,stocks=7").days) == 2


@pytest.mark.parametrize(("option", "slope"), [("", 0), ("momentum=0.2", 0.2), ("reversal=0.2", -0.2)])
def test_the_simulated_market_holds_only_what_is_planted(option, slope):
    market = load_market(f"sim:drift=0,delistings=0,listings=0,{option}")
    closes = np.array([one.closes for one in market.bars.values()])
    returns = closes[:, 1:] / closes[:, :-1] - 1
    assert np.corrcoef(returns[:, 1:].ravel(), returns[:, :-1].ravel())[0, 1] == pytest.approx(slope, abs=0.03)
    daily = returns.mean(axis=0)
    assert abs(daily.mean()) < 3 * daily.std() / np.sqrt(len(daily))
    assert np.corrcoef(daily, returns[-1])[0, 1] > 0.9
    assert market.documents.equals(load_market("sim:drift=0.3,delistings=0,listings=0").documents)


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Answers the real yfinance in the shape of Yahoo's chart replies."""
    server = SimpleNamespace(now=datetime(2023, 12, 29, 17, tzinfo=UTC), asked=[], down=())

    def get(_, url, params=None, timeout=None):
        symbol = url.rpartition("/")[2]
        if symbol == "NOPE":
            raise requests.exceptions.HTTPError("HTTP Error 404", response=SimpleNamespace(status_code=404))
        meta = {"exchangeTimezoneName": "America/New_York", "instrumentType": "EQUITY", "currency": "USD"}
        result = {"meta": {**meta, "validRanges": ["1d", "max"]}}
        if params.get("range") != "1d":
            if symbol in server.down:
                raise requests.exceptions.ConnectionError("down")
            server.asked.append(symbol)
            quote = stock().drop(columns=["symbol", "date"]).to_dict("list")
            result["timestamp"] = pd.DatetimeIndex(SCHEDULE.open).as_unit("s").asi8.tolist()
            result["indicators"] = {"adjclose": [{"adjclose": quote.pop("adj_close")}], "quote": [quote]}
        body = {"chart": {"result": [result], "error": None}}
        return SimpleNamespace(text=json.dumps(body), json=lambda: body, status_code=200)

    yfinance.set_tz_cache_location(str(tmp_path / "zones"))
    monkeypatch.setattr(requests.Session, "request", lambda *_, **__: pytest.fail("A real request was attempted."))
    for method in ("get", "cache_get"):
        monkeypatch.setattr(yfinance.data.YfData, method, get)
    monkeypatch.setattr(yahoo, "now", lambda: server.now)
    monkeypatch.setenv("RETAIL_AUDIT_CACHE", str(tmp_path / "cache"))
    return server


def test_yahoo_gives_finished_days_and_keeps_them_through_an_outage(server):
    server.down = ["MSFT"]
    with pytest.raises(RunStopped, match="MSFT"):
        load_market("yahoo:aapl,NOPE,MSFT")
    server.down = []
    market = load_market("yahoo:aapl,NOPE,MSFT")
    assert list(market.bars) == ["AAPL", "MSFT"]
    assert "does not know the symbol NOPE" in market.warnings[0]
    assert_same(market.bars["AAPL"], load_market(stock()[:-1]).bars["AAA"])
    server.now += timedelta(30)
    pinned = next(note for note in market.notes if "yahoo:" in note).split()[-1]
    assert_same(load_market(pinned).bars["MSFT"], market.bars["MSFT"])
    assert server.asked == ["AAPL", "MSFT"]
    assert len(load_market("yahoo:AAPL,start=2023-12-01").days) == 20
    with pytest.raises(InputError, match="NOPE"):
        load_market("yahoo:NOPE")


@real
def test_the_real_daily_files():
    files = [DATA / "daily" / f"{name}_daily.parquet" for name in ("core", "sp500_delisted_or_renamed")]
    members, news = DATA / "daily" / "sp500_ticker_start_end.csv", DATA / "news"
    documents = [news / "investorbench_summaries.parquet", news / "stockbench_headlines.parquet"]
    market = load_market(files, members=members, documents=documents)
    assert sum(map(len, market.bars.values())) == 46_656 + 155_111
    assert texts(market.covers) == ["1999-10-30", "2024-03-10"]
    assert "2005-06-02" in texts(market.jumps["ANTM"])  # A 2-for-1 split that its adjusted close misses.
    spells = market.members.set_index("symbol")
    assert spells.end["FB"] == spells.start["META"]  # So an end is the first day out.
    assert len(market.documents) == 5_471 - 2 + 5_523
    assert "as UTC" in said(market)


@real
@pytest.mark.parametrize(
    ("name", "length", "first_close"),
    [("baostock_DAILY_300721.csv", 804, 24.06), ("tdx_gbk_DAILY_601003.txt", 3366, 2.22), ("lean", 1, 748.4)],
)
def test_vendors_files(name, length, first_close):
    bars = next(iter(load_market(DATA / "vendor_samples" / name).bars.values()))
    assert (len(bars), bars.closes[0]) == (length, first_close)
