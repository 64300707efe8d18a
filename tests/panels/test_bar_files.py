"""Bars as vendors write them: layouts, zones and calendars."""

import zipfile

import exchange_calendars
import numpy as np
import pandas as pd
import pytest
from helpers import bars

import retail_audit as ra
from retail_audit.panels.intraday.build import load_bars
from retail_audit.panels.intraday.panel import labels

SHANGHAI_HOURS = (("09:31", "11:30"), ("13:01", "15:00"))
CLOCK_CHANGE = ["2024-03-08", "2024-03-11"]


def panel(data, **flags):
    return ra.build_panel(data, bars=ra.BarSettings(**flags))


def assert_holds(built, frame, width=390):
    """The panel's prices are the frame's, which is in order of date, symbol and time."""
    closes = frame.close.to_numpy().reshape(-1, width)
    np.testing.assert_allclose(built.prices, 100 * closes / closes[:, :1])


def at(times):
    return pd.DataFrame({"symbol": "A", "timestamp": times, "close": 100 + np.arange(len(times)) / 100})


def test_utc_bars_and_naive_shanghai_bars_meet_on_one_clock(tmp_path):
    frame = bars("AB", hours=SHANGHAI_HOURS)
    naive, other = frame[:240], frame[240:]
    naive.to_csv(tmp_path / "a.csv")
    other.assign(timestamp=other.timestamp.dt.tz_localize("Asia/Shanghai").dt.tz_convert("UTC")).to_csv(
        tmp_path / "b.csv"
    )
    assert_holds(panel(tmp_path), frame, 240)
    assert "Took the calendar as XSHG" in str(panel(tmp_path))
    assert load_bars(tmp_path, ra.BarSettings()).tidy().time.tolist() == frame.timestamp.tolist()


@pytest.mark.parametrize(
    "write",
    [
        lambda zoned: zoned.dt.tz_convert("UTC").astype(str),
        lambda zoned: zoned.dt.tz_convert(None),
        lambda zoned: zoned.dt.as_unit("ms").astype("int64"),
        lambda zoned: zoned.dt.tz_localize(None).dt.as_unit("s").astype("int64"),
        lambda zoned: zoned + pd.Timedelta("59.999s"),
    ],
    ids=["offset", "naive UTC", "epoch", "wall time as epoch", "last instant"],
)
def test_a_daylight_saving_week(write):
    frame = bars(dates=CLOCK_CHANGE)
    assert_holds(panel(frame.assign(timestamp=write(frame.timestamp.dt.tz_localize("America/New_York")))), frame)


@pytest.mark.parametrize("zone", ["America/Chicago", "Europe/Berlin", "Asia/Tokyo"])
@pytest.mark.parametrize("hours", [("09:30", "15:59"), ("04:00", "19:59")])
def test_bars_in_a_third_zone_are_refused_until_it_is_given(zone, hours):
    frame = bars(hours=[hours])
    regular = frame.timestamp.between("2024-03-04 09:30", "2024-03-04 15:59")
    moved = frame.timestamp.dt.tz_localize("America/New_York").dt.tz_convert(zone).dt.tz_localize(None)
    written = frame.assign(timestamp=moved, volume=np.where(regular, 5000, 50))
    with pytest.raises(ra.InputError, match="--timezone"):
        panel(written, stamps="start")
    assert_holds(panel(written, timezone=zone), frame[regular])


def test_a_split_overnight_changes_no_label_and_one_within_a_day_gets_a_warning():
    frame = bars(dates=["2024-03-04", "2024-03-05"])
    overnight, midday = (
        panel(frame.assign(close=frame.close.where(frame.index < row, frame.close / 2))) for row in (390, 500)
    )
    np.testing.assert_allclose(labels(overnight, 10), labels(panel(frame), 10))
    assert not overnight.warnings
    assert "for AAA on 2024-03-05. Check for a bad print or a split" in midday.warnings[0]


@pytest.mark.parametrize("symbols", [["AAPL"], ["000001", "NA"]])
@pytest.mark.parametrize("by_ticker", [False, True])
@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_yfinance_with_three_header_rows_and_close_first(tmp_path, symbols, by_ticker, form):
    frame = bars(symbols)
    fields = frame.rename(columns={"close": "Close"}).assign(High=99.0, Low=1.0, Open=7.0, Volume=5)
    wide = fields.pivot(index="timestamp", columns="symbol").tz_localize("America/New_York").tz_convert("UTC")
    wide = wide.rename_axis(index="Datetime", columns=["Price", "Ticker"])
    wide = wide.swaplevel(axis=1) if by_ticker else wide
    if form != "frame":
        getattr(wide, f"to_{form}")(tmp_path / "t")
    built = panel(wide if form == "frame" else tmp_path / "t")
    assert_holds(built, frame)
    assert list(built.symbols) == symbols


@pytest.mark.parametrize(
    "path",
    ["{symbol}_{date}.csv", "{symbol}/{date}.csv.gz", "2024/{date}/{symbol}_1min.txt", "symbol={symbol}/{date}/0.csv"],
)
def test_symbols_and_dates_come_from_file_names(tmp_path, path):
    frame = bars(["000001", "BRK.B"], CLOCK_CHANGE)
    for (date, symbol), part in frame.groupby([frame.timestamp.dt.date, "symbol"]):
        file = tmp_path / path.format(symbol=symbol, date=date)
        file.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"Time": part.timestamp.dt.time, "Last": part.close}).to_csv(file, index=False)
    built = panel(tmp_path)
    assert_holds(built, frame)
    assert list(built.symbols) == ["000001", "BRK.B"] * 2


def test_one_files_dates_settle_the_order_in_another(tmp_path):
    frame = bars(dates=["2024-03-04", "2024-03-14"])
    for number, part in enumerate((frame[:390], frame[390:])):
        part.to_csv(tmp_path / f"{number}.csv", date_format="%d/%m/%Y %H:%M")
    assert list(panel(tmp_path).dates.astype(str)) == ["2024-03-04", "2024-03-14"]
    with pytest.raises(ra.InputError, match="--date-order"):
        panel(tmp_path / "0.csv")


def test_a_sheet_for_each_symbol(tmp_path):
    frame = bars("AB", every=15)
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for symbol, part in frame.groupby("symbol"):
            part.set_index("timestamp").rename_axis(None)[["close"]].to_excel(book, sheet_name=symbol)
    assert_holds(built := panel(tmp_path / "book.xlsx"), frame, 26)
    assert list(built.symbols) == ["A", "B"]


def test_files_with_no_header(cli, tmp_path):
    frame = bars()
    frame[["timestamp", "close"]].to_csv("t.csv", header=False, index=False, sep=";", decimal=",")
    assert "--columns" in cli("panel", "--data", "t.csv", status=2).stderr
    cli("panel", "--data", "t.csv", "--columns", "timestamp,close", "--out", "panel")
    assert_holds(panel("panel"), frame)
    lean = [f"{(570 + minute) * 60_000},1,1,1,{round(close * 1e4)},9\n" for minute, close in enumerate(frame.close)]
    with zipfile.ZipFile("20240304_trade.zip", "w") as archive:
        archive.writestr("20240304_aaa_minute_trade.csv", "".join(lean))
    assert_holds(built := panel("20240304_trade.zip"), frame)
    assert (built.symbols[0], str(built.dates[0])) == ("AAA", "2024-03-04")


def test_a_tdx_export(tmp_path):
    frame = bars(hours=SHANGHAI_HOURS)
    rows = [f"{time:%Y/%m/%d,%H%M},1,{close}" for time, close in zip(frame.timestamp, frame.close, strict=True)]
    lines = ["600000 某某银行 1分钟线 不复权", "   日期\t  时间\t  开盘\t  收盘", *rows, "数据来源:模拟"]
    (tmp_path / "SH#600000.txt").write_bytes("\r\n".join(lines).encode("gbk"))
    assert_holds(panel(tmp_path), frame, 240)


@pytest.mark.parametrize("calendar", ["XHKG", "XTKS", "XASX", "XBOM", "BVMF", "CMES", "IEPA", "us_futures", "24/7"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_every_minute_of_a_calendars_sessions_in_order(calendar, side):
    exchange = exchange_calendars.get_calendar(calendar, start="2024-03-01", end="2024-03-31", side=side)
    frame = at(exchange.sessions_minutes("2024-03-12", "2024-03-14"))
    built = panel(frame, calendar=calendar)
    assert_holds(built, frame, len(frame) // 3)
    assert list(built.dates.astype(str)) == ["2024-03-12", "2024-03-13", "2024-03-14"]


@pytest.mark.parametrize(
    ("calendar", "spans"),
    [
        ("08:00-10:00", [("03 08:00", "03 09:59")]),
        ("9:00-10:15, 10:30-11:30 Asia/Shanghai", [("03 09:01", "03 10:15"), ("03 10:31", "03 11:30")]),
        ("21:00-02:30,09:00-15:00", [("02 21:00", "03 02:29"), ("03 09:00", "03 14:59")]),
        ("20:00-24:00", [("03 20:01", "04 00:00")]),
        ("00:00-24:00", [("03 00:01", "04 00:00")]),
    ],
)
def test_hours_given_by_hand(calendar, spans):
    times = [pd.date_range(f"2024-03-{first}", f"2024-03-{last}", freq="min") for first, last in spans]
    frame = at(times[0].append(times[1:]))
    assert_holds(built := panel(frame, calendar=calendar), frame, len(frame))
    assert str(built.dates[0]) == "2024-03-03"


def test_a_session_in_which_the_clocks_change_is_dropped():
    frame = at(pd.date_range("2024-10-26", "2024-10-28", freq="min", tz="Europe/London", inclusive="left"))
    built = panel(frame, calendar="00:00-24:00 Europe/London")
    assert_holds(built, frame[:1440], 1440)
    assert built.dropped == {"the clocks changed during the session": 1}


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ({"calendar": "24/7"}, "never shuts.*--stamps"),
        ({"calendar": "09:30-16:00"}, "hours in --calendar have none"),
        ({"calendar": "09:30-25:00"}, "one or two spans"),
        ({"calendar": "09:30-16:00 Mars/Olympus"}, "Unknown time zone"),
        ({"separator": "ab"}, "one punctuation mark"),
        ({"encoding": "klingon"}, "such as utf-8"),
        ({"columns": "timestamp,close=Last"}, "Give pairs"),
    ],
)
def test_bad_settings(flags, phrase):
    frame = bars()
    with pytest.raises(ra.InputError, match=phrase):
        panel(frame.assign(timestamp=frame.timestamp.dt.tz_localize("America/New_York")), **flags)


@pytest.mark.parametrize(
    ("opening", "closing", "stamps"),
    [
        ((0, 500, 50), (470, 2000, 0, 0), "start"),  # No volume is given outside regular hours.
        ((0, 0, 500), (400, 2000, 0, 0), "end"),
        ((9, 290, 1570), (1300, 2500, 5100, 760), "end"),  # A busy last minute before the open.
        ((9, 290, 1570), (2500, 5100, 760, 700), None),  # Or is it a late opening auction?
    ],
)
def test_stamps_from_the_auctions(opening, closing, stamps):
    frame = bars(hours=[("09:00", "16:29")]).assign(volume=0)
    frame.loc[29:418, "volume"] = 300
    frame.loc[29:31, "volume"], frame.loc[419:422, "volume"] = opening, closing
    if stamps:
        assert_holds(panel(frame), frame[30 + (stamps == "end") :][:390])
    else:
        with pytest.raises(ra.InputError, match="--stamps"):
            panel(frame)


def test_a_start_stamped_symbol_does_not_hide_among_extended_end_stamped_ones():
    extended = bars("AB", hours=[("08:01", "17:00")])
    regular = extended.timestamp.between("2024-03-04 09:31", "2024-03-04 16:00")
    frame = pd.concat([extended.assign(volume=np.where(regular, 5000, 50)), bars("Z").assign(volume=10)])
    with pytest.raises(ra.InputError, match="those of Z seem to be timestamped at their start"):
        panel(frame)


def test_daily_bars_are_tidied_with_their_dates_kept_and_refused_by_the_intraday_audit():
    days = pd.to_datetime(["2024-03-05", "2024-03-04", "2024-03-04", "2024-03-06"], utc=True)
    frame = pd.DataFrame({"Ticker": "A", "Date": days, "Adj Close": 9.0, "Close": [2.0, 1.0, 1.0, 0.0]})
    tidy = load_bars(frame, ra.BarSettings()).tidy()
    assert tidy.to_numpy().tolist() == [["A", pd.Timestamp("2024-03-04"), 1], ["A", pd.Timestamp("2024-03-05"), 2]]
    with pytest.raises(ra.InputError, match="daily bars"):
        panel(frame)
    with pytest.raises(ra.InputError, match=r"row 3.*row 2.*conflicting"):
        load_bars(frame.assign(Close=[1, 2, 3, 4]), ra.BarSettings()).tidy()
