"""Prices in the layouts that users have, and the checks that an import shares with a backtest."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from log_helpers import daily

import retail_audit as ra
from retail_audit.audit.log_import.archive import Imported
from retail_audit.panels.daily.load import load_market
from retail_audit.panels.logs.prices import load_quotes
from retail_audit.tables.file_names import symbols_in

CASES = Path(__file__).parents[1] / "fixtures" / "cases"


def quotes(data, **settings):
    return load_quotes(data, ra.BarSettings(**settings), None)


def walk(size):
    return (40 * np.exp(np.random.default_rng(0).normal(0, 1e-3, size).cumsum())).round(3)


def test_pounds_among_pence_are_refused_though_the_closes_are_adjusted(tmp_path):
    log, prices = (CASES / "pence-glitch-in-adjusted-close" / name for name in ("log.csv", "prices.csv"))
    with pytest.raises(ra.InputError, match=r"ZZA moves by -99% from 2024-04-01 to 2024-04-02.*unit.*--keep-jumps"):
        ra.import_log(log, prices, tmp_path)
    assert ra.export(ra.import_log(log, prices, tmp_path, keep_jumps=True))["return"].max() > 90
    jumps = quotes(prices)
    assert jumps.frame.day[jumps.jumps].astype(str).tolist() == ["2024-04-02", "2024-04-05"]


def test_a_change_of_unit_within_a_day_is_a_jump_and_a_large_adjusted_move_is_not():
    times = pd.date_range("2024-03-05 09:30", periods=390, freq="min")
    closes = walk(390) / np.where(np.arange(390) == 100, 100, 1)
    bars = pd.DataFrame({"symbol": "A", "timestamp": times, "close": closes})
    assert np.flatnonzero(quotes(bars).jumps).tolist() == [100, 101]
    prices = daily().assign(close=lambda rows: np.where(rows.date < "2024-04-17", 50, 80))
    assert quotes(prices).jumps.sum() == 1
    assert not quotes(prices.assign(adj_close=prices.close)).jumps.any()


def test_an_import_drops_and_doubts_what_a_backtest_does(tmp_path):
    prices = daily("AB").reset_index(drop=True)
    prices.loc[5, "close"] = 0
    prices = pd.concat([prices, prices.iloc[[4]].assign(date=pd.Timestamp("2024-04-06"))])  # Friday's close again.
    found, market = quotes(prices), load_market(prices)
    assert found.doubts == market.warnings == ("Dropped 1 bar (A on 2024-04-08) with a close of zero or less.",)
    assert found.frame.price.tolist() == [*market.bars["A"].closes, *market.bars["B"].closes]
    log = daily("AB").assign(weight=0.5).drop(columns="close")
    assert found.doubts[0] in Imported.open(ra.import_log(log, prices, tmp_path)).facts.doubts


def test_one_column_of_closes_for_each_symbol_is_read_by_a_backtest_and_an_import():
    file = CASES / "wide-closes" / "closes.csv"
    wide, market = pd.read_csv(file, index_col=0), load_market(file)
    assert (list(market.bars), len(market.days)) == (["ZZA", "ZZB", "ZZE"], 63)
    assert [one.closes.tolist() for one in market.bars.values()] == wide.T.to_numpy().tolist()
    assert quotes(file).frame.price.tolist() == wide.T.to_numpy().ravel().tolist()


@pytest.mark.parametrize(
    "symbols",
    [
        ["AAPL"],
        ["C", "JPM"],
        ["C", "MA", "V"],
        ["T", "LOW", "O", "^GSPC"],
        ["000001.SZ", "600519"],
        ["BRK-B", "BTC/USD"],
    ],
)
def test_wide_closes_may_have_gaps_and_symbols_that_look_like_columns_or_numbers(tmp_path, symbols):
    long = daily(symbols).round({"close": 2}).iloc[3:]
    wide = long.pivot_table(index="date", columns="symbol", values="close")[symbols].rename_axis(columns=None)
    wide.to_csv(tmp_path / "named.csv")
    wide.rename_axis(None).to_csv(tmp_path / "unnamed.csv")
    wide.reset_index().to_csv(tmp_path / "numbered.csv", sep=";", decimal=",")
    wide.to_parquet(tmp_path / "typed.parquet")
    expected = long.sort_values(["symbol", "date"])[["symbol", "close"]].to_numpy().tolist()
    for source in (wide, *tmp_path.iterdir()):
        assert quotes(source).frame[["symbol", "price"]].to_numpy().tolist() == expected, source


@pytest.mark.parametrize("header", ["DATE,O,H,L,C,V,OI", "date,o,h,l,c,v,n", "DATE,OPEN,HIGH,LOW,LAST,VOL,OI"])
def test_bars_with_short_names_are_not_taken_for_symbols(tmp_path, header):
    (tmp_path / "ZZA.csv").write_text(f"{header}\n2024-04-01,9,12,8,10,500,7\n2024-04-02,10,12,8,11,500,7\n")
    assert quotes(tmp_path).frame[["symbol", "price"]].to_numpy().tolist() == [["ZZA", 10], ["ZZA", 11]]


def test_frankfurts_hours_in_utc_are_not_taken_for_new_yorks():
    times = pd.date_range("2024-07-09 07:00", "2024-07-09 15:29", freq="min")
    bars = pd.DataFrame({"symbol": "ZZD", "timestamp": times, "close": walk(510)})
    with pytest.raises(ra.InputError, match=r"keep the hours of .*XETR.*not New York's"):
        quotes(bars)
    frame = quotes(bars, calendar="XETR").frame
    assert (len(frame), str(frame.time.max())) == (510, "2024-07-09 17:30:00")
    new_york = bars[:390].assign(timestamp=times[:390] + pd.Timedelta(hours=6.5))
    assert len(quotes(new_york).frame) == 390


@pytest.mark.parametrize(
    "layout",
    [
        "db/2024/03/{day}/{code}-202403{day}.csv",
        "{day}/{code}_2024-03-{day}.csv",
        "year=2024/month=3/day={day}/{code}.csv",
    ],
)
def test_folders_for_dates_are_no_part_of_a_symbol(layout):
    codes = ["009901.SZ", "009902.SZ"]
    assert symbols_in([layout.format(day=day, code=code) for day in ("04", "05", "06") for code in codes]) == codes * 3
    assert symbols_in(["2024/0700/bars.csv", "2024/0005/bars.csv"]) == ["0700", "0005"]


def test_an_empty_file_in_a_folder_is_passed_over_and_named(tmp_path, caplog):
    times = pd.date_range("2024-03-05 09:30", periods=390, freq="min")
    pd.DataFrame({"symbol": "ZZA", "timestamp": times, "close": walk(390)}).to_csv(tmp_path / "h09.csv", index=False)
    (tmp_path / "h08.csv").write_text("symbol,timestamp,close\n")
    (tmp_path / "h07.csv").touch()
    assert quotes(tmp_path).frame.price.tolist() == walk(390).tolist()
    assert "h07.csv, h08.csv" in caplog.text


def test_unix_times_may_change_their_unit(tmp_path):
    for day, unit in (("2024-12-31", 10**3), ("2025-01-01", 10**6)):
        starts = (int(pd.Timestamp(day).timestamp()) + 60 * np.arange(1440)) * unit
        pd.DataFrame({"t": starts, "c": walk(1440)}).to_csv(
            tmp_path / f"ZZCUSDT-1m-{day}.csv", index=False, header=False
        )
    found = quotes(tmp_path, columns="open_time,close", calendar="24/7")
    assert found.frame.time.tolist() == pd.date_range("2024-12-31 00:01", periods=2880, freq="min").tolist()
    assert "Read timestamp as milliseconds and microseconds since 1970, in UTC." in found.notes


@pytest.mark.parametrize(
    ("header", "columns", "symbol"),
    [
        ([("datetime", ""), ("close", "zza")], None, "zza"),
        ([("datetime", ""), ("close", "zza")], "close=('close', 'zza')", "zza"),
        (["Datetime", ("ZZA", "Close")], None, "ZZA"),
        (["when", "Price, last"], "close=Price, last,timestamp=when", "ZZB"),
    ],
)
def test_a_columns_name_may_be_a_pair_or_hold_a_comma(tmp_path, header, columns, symbol):
    times = pd.date_range("2024-03-05 14:30", periods=390, freq="min", tz="UTC")
    pd.DataFrame(dict(zip(map(str, header), (times, walk(390)), strict=True))).to_csv(
        tmp_path / "ZZB_1m.csv", index=False
    )
    frame = quotes(tmp_path, columns=columns).frame
    assert (set(frame.symbol), frame.price.tolist()) == ({symbol}, walk(390).tolist())


def test_bars_at_weekends_are_told_to_use_24_7():
    times = pd.date_range("2024-03-04", periods=14 * 24, freq="h")
    bars = pd.DataFrame({"symbol": "ZZC/USDT", "open_time": times, "close": walk(len(times))})
    with pytest.raises(ra.InputError, match=r"keep the hours of 24/7, not New York's.*--calendar 24/7"):
        quotes(bars)
    with pytest.raises(ra.InputError, match="--calendar 24/5"):
        quotes(bars[times.day_of_week < 5])
    assert quotes(bars, calendar="24/7").frame.day.nunique() == 14
    assert "96 bars on days when 24/5 was shut" in quotes(bars, calendar="24/5").doubts[0]


@pytest.mark.parametrize("ending", ["1h.json", "1h.json.gz", "1h.feather", "1h-futures.feather"])
def test_freqtrades_candles_are_read_as_it_saves_them(tmp_path, ending):
    starts, closes = pd.date_range("2024-03-04 05:00", periods=48, freq="h", tz="UTC", unit="ms"), walk(48)
    candles = pd.DataFrame({"date": starts, "open": 40.0, "high": 50.0, "low": 30.0, "close": closes, "volume": 5.0})
    file = tmp_path / f"ZZC_USDT-{ending}"
    if ending.endswith("feather"):
        candles.to_feather(file)
    else:
        text = candles.assign(date=starts.asi8).to_json(orient="values").encode()
        file.write_bytes(gzip.compress(text) if ending.endswith("gz") else text)
    candles.assign(close=1e-4).to_feather(tmp_path / "ZZC_USDT-8h-funding_rate.feather")
    frame = quotes(tmp_path, calendar="24/7").frame
    assert frame.time.tolist() == pd.date_range("2024-03-04 06:00", periods=48, freq="h").tolist()
    assert frame[["symbol", "price", "open", "high", "low"]].to_numpy().tolist() == [
        ["ZZC_USDT", close, 40, 50, 30] for close in closes
    ]
    candles.to_feather(tmp_path / "ZZC_USDT-5m.feather")
    with pytest.raises(ra.InputError, match="bars of different lengths"):
        quotes(tmp_path, calendar="24/7")
