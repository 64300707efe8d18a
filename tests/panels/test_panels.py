import exchange_calendars
import numpy as np
import pandas as pd
import pytest
from helpers import bars
from scipy import stats

import retail_audit as ra
from retail_audit.panels.intraday.panel import labels, minute_prices, sample

SHANGHAI = ra.BarSettings(calendar="XSHG")
END_STAMPED = (("09:31", "11:30"), ("13:01", "15:00"))


def scaled(close):
    return 100 * close.to_numpy() / close.iloc[0]


@pytest.mark.parametrize(
    ("calendar", "hours", "stamps"),
    [
        ("XNYS", (("09:30", "15:59"),), "start"),
        ("XNYS", (("09:31", "16:00"),), "end"),
        ("XSHG", (("09:30", "11:29"), ("13:00", "14:59")), "start"),
        ("XSHG", END_STAMPED, "end"),
        ("XLON", (("08:00", "16:29"),), "start"),
    ],
)
def test_either_stamp_gives_every_minute_in_order(calendar, hours, stamps):
    frame = bars(hours=hours)
    panel = ra.build_panel(frame.sample(frac=1, random_state=0), bars=ra.BarSettings(calendar=calendar))
    np.testing.assert_allclose(panel.prices[0], scaled(frame.close))
    assert f"timestamped at their {stamps}" in str(panel)


def test_an_auction_bar_is_not_minute_one():
    frame = bars(hours=(("09:30", "11:30"), ("13:01", "15:00")))
    np.testing.assert_allclose(ra.build_panel(frame, bars=SHANGHAI).prices[0], scaled(frame.close[1:]))


@pytest.mark.parametrize("first", [90, 91])
def test_with_extended_hours_the_opening_surge_in_volume_tells_the_stamps(first):
    frame = bars(hours=(("08:00", "17:00"),))
    frame["volume"] = np.where((frame.index >= first) & (frame.index < first + 390), 5000, 100)
    np.testing.assert_allclose(ra.build_panel(frame).prices[0], scaled(frame.close[first : first + 390]))


def test_ambiguous_stamps_are_refused_until_a_flag_settles_them():
    frame = bars(hours=(("09:30", "16:00"),))
    with pytest.raises(ra.InputError, match="--stamps start or --stamps end"):
        ra.build_panel(frame)
    panel = ra.build_panel(frame, bars=ra.BarSettings(stamps="end"))
    np.testing.assert_allclose(panel.prices[0], scaled(frame.close[1:]))


@pytest.mark.parametrize(("horizon", "steps"), [(1, 239), (5, 47), (7, 33), (10, 23), (20, 11)])
def test_steps_and_labels(horizon, steps):
    frame = bars(hours=END_STAMPED)
    price = dict(enumerate(frame.close, start=1))
    expected = [price[(t + 1) * horizon] / price[t * horizon] - 1 for t in range(1, steps + 1)]
    np.testing.assert_allclose(labels(ra.build_panel(frame, bars=SHANGHAI), horizon)[0], expected, atol=1e-14)


def test_coarse_bars_work_when_they_divide_the_horizon():
    frame = bars(hours=(("09:45", "11:30"), ("13:15", "15:00")), every=15)
    panel, close = ra.build_panel(frame, bars=SHANGHAI), scaled(frame.close)
    np.testing.assert_allclose(labels(panel, 30)[0], close[3::2] / close[1:-2:2] - 1)
    np.testing.assert_allclose(minute_prices(panel, 0)[[0, 14, 28, 29, 43, 44]], close[[0, 0, 0, 1, 1, 2]])
    with pytest.raises(ra.InputError, match="--horizon 15"):
        labels(panel, 10)


def test_missing_zero_and_negative_prices_repeat_the_last():
    frame = bars()
    frame.loc[[11, 12, 13], "close"] = [0, -1, np.nan]
    prices = ra.build_panel(frame.drop(10)).prices[0]
    assert set(prices[9:14]) == {prices[9]} != {prices[14]}


def test_every_drop_is_counted_by_reason():
    frame = pd.concat(
        [
            bars(["full"]),
            bars(["just enough"]).drop(range(100, 139)),
            bars(["too sparse"]).drop(range(100, 140)),
            bars(["late"]).drop(0),
            bars(dates=["2024-07-03", "2024-07-04"]),
            bars(["full"]).head(3),
        ]
    )
    panel = ra.build_panel(frame)
    assert list(panel.symbols) == ["full", "just enough"]
    assert panel.dropped == {
        "XNYS was shut that day": 1,
        "short session": 1,
        "no price in the first bar": 1,
        "under 90% of bars priced": 1,
    }
    assert "3 bars repeating another" in str(panel)
    assert len(ra.build_panel(frame, bars=ra.BarSettings(min_coverage=0.5))) == 3


def test_zones_and_offsets_across_a_clock_change(tmp_path):
    frame = bars(dates=["2024-03-08", "2024-03-11"])
    zoned = frame.timestamp.dt.tz_localize("America/New_York")
    frame.assign(timestamp=zoned).to_csv(tmp_path / "offsets.csv", index=False)
    naive_utc = frame.assign(timestamp=zoned.dt.tz_convert(None))
    for panel in (
        ra.build_panel(tmp_path / "offsets.csv"),
        ra.build_panel(naive_utc, bars=ra.BarSettings(timezone="UTC")),
        ra.build_panel(naive_utc),
    ):
        np.testing.assert_array_equal(panel.prices, ra.build_panel(frame).prices)
    assert "Took times as UTC, since only then" in str(panel)


def test_files_folders_globs_and_saved_panels_agree(tmp_path):
    frame = bars(["000001", "NA"], ["2024-03-04", "2024-03-05"])
    frame.to_parquet(tmp_path / "all.parquet")
    (tmp_path / "parts").mkdir()
    for symbol, part in frame.groupby("symbol"):
        part.rename(columns=str.title).to_csv(tmp_path / "parts" / f"{symbol}.csv", index=False, sep=";")
    expected = ra.build_panel(frame, tmp_path / "saved")
    for source in ("all.parquet", "parts", "parts/*.csv", "saved"):
        panel = ra.build_panel(tmp_path / source)
        np.testing.assert_array_equal(panel.prices, expected.prices)
        assert list(panel.symbols) == ["000001", "NA"] * 2
        assert str(panel).replace("Read cells separated by semicolons.\n", "") == str(expected)


def test_samples_are_seeded_nested_and_spread_over_dates():
    panel = ra.build_panel("sim:dates=7,stocks=10,minutes=30")

    def keys(size, seed):
        chosen = sample(panel, size, seed)
        return set(zip(chosen.dates, chosen.symbols, strict=True))

    assert keys(10, 0) < keys(24, 0) != keys(24, 1)
    assert sorted(np.unique(sample(panel, 24, 0).dates, return_counts=True)[1]) == [3, 3, 3, 3, 4, 4, 4]


def test_the_simulated_market_has_a_factor_fat_tails_and_a_busy_open():
    panel = ra.build_panel("sim:dates=300,stocks=4,seed=3")
    returns = (panel.prices[:, 1:] / panel.prices[:, :-1] - 1).reshape(300, 4, 389)
    assert np.corrcoef(returns[:, 0].ravel(), returns[:, 1].ravel())[0, 1] == pytest.approx(0.3, abs=0.04)
    assert stats.kurtosis(returns[..., 150:250].ravel()) > 3
    assert returns[..., :10].std() > 2 * returns[..., 200:210].std()
    assert returns.sum(axis=2).std() == pytest.approx(0.02, rel=0.1)
    np.testing.assert_array_equal(ra.build_panel("sim:dates=2,stocks=4,seed=3").prices, panel.prices[:8])


@pytest.mark.parametrize(("option", "slope"), [("", 0), ("momentum=0.2", 0.2), ("reversal=0.1", -0.1)])
def test_the_planted_slope_is_the_one_asked_for(option, slope):
    returns = labels(ra.build_panel(f"sim:dates=200,stocks=20,{option}"), 10)
    assert np.polyfit(returns[:, :-1].ravel(), returns[:, 1:].ravel(), 1)[0] == pytest.approx(slope, abs=0.02)


@pytest.mark.parametrize(
    ("file", "calendar", "stock_days", "stamps", "dropped"),
    [
        ("us_lean_1min", "XNYS", 41, "start", ("short session", 1)),
        ("cn_sse_index_1min", "XSHG", 364, "end", ("under 90% of bars priced", 2)),
        ("cn_ashare_2025_15min", "XSHG", 18_000, "end", ("no price in the first bar", 34)),
    ],
)
def test_real_files_are_fully_accounted_for(real_bars, file, calendar, stock_days, stamps, dropped):
    panel = ra.build_panel(real_bars(file), bars=ra.BarSettings(calendar=calendar))
    assert len(panel) + sum(panel.dropped.values()) == stock_days
    assert dropped in panel.dropped.items()
    assert f"timestamped at their {stamps}" in str(panel)
    assert (panel.prices > 0).all()


def test_a_place_in_the_draw_does_not_tell_which_others_share_its_date():
    drawn = sample(ra.build_panel("sim:dates=20,stocks=5,minutes=30"), 100, 0)
    rounds = drawn.dates[np.argsort(drawn.draws)].reshape(5, 20)
    assert all(len(set(dates)) == 20 for dates in rounds)
    assert np.mean(rounds[1:] == rounds[:-1]) < 0.2


def test_weekdays_past_a_calendars_last_year_are_full_sessions_with_a_warning():
    end = pd.Timestamp(exchange_calendars.get_calendar("XSHG", start="2024-03-01", end="2024-03-31").bound_max())
    week = pd.date_range(end + pd.Timedelta(days=60), periods=7)
    hours = (("09:30", "11:29"), ("13:00", "14:59"))
    panel = ra.build_panel(
        bars(dates=["2024-03-04", *week.strftime("%Y-%m-%d")[week.day_of_week < 5]], hours=hours), bars=SHANGHAI
    )
    assert panel.prices.shape == (6, 240)
    assert f"calendar ends on {end.date()}" in panel.warnings[0]
    with pytest.raises(ra.InputError, match="calendar covers"):
        ra.build_panel(bars(dates=["2060-03-05"], hours=hours), bars=SHANGHAI)
