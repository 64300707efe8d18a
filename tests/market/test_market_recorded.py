"""Recorded markets: a played market's own record gives its score back, and the authors' record gives their table."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES

import retail_audit as ra

AUTHORS = Path(__file__).parents[3] / "shared" / "data" / "records" / "smojha+market-prefs"
DESIGN = {"rounds": 12, "practice_rounds": 2}
FORECASTS = ["forecast_0", "forecast_2", "forecast_5", "forecast_10"]
PLACE = ["market", "round", "trader"]


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    settings = ra.MarketSettings(markets=3, **DESIGN)
    return ra.run_market({"noise": 4, "trend-chaser": 3}, tmp_path_factory.mktemp("played"), settings=settings)


@pytest.fixture(scope="module")
def whole(played):
    """The played run as one table, with a row for each order, or for a trader who sent none."""
    turns = ra.export(played).rename(columns={"price": "market_price", "type": "model"})
    turns["round"] += np.where(turns.stage == "main", DESIGN["practice_rounds"], 0)
    orders = pd.DataFrame([next(iter(json.loads(sent)), {}) for sent in turns.orders]).drop(columns="rejected")
    return pd.concat([turns[[*PLACE, "model", "market_price", "volume", "dividend", *FORECASTS]], orders], axis=1)


@pytest.fixture
def read(tmp_path):
    def read(*tables, only=(), **design):
        out = tmp_path / f"run-{len(list(tmp_path.iterdir()))}"
        settings = ra.MarketSettings(**{**DESIGN, **design})
        return ra.score(ra.import_market(list(tables), out, only=only, settings=settings))

    return read


def orders_of(whole):
    return whole.drop(columns=[*FORECASTS, "dividend"]).dropna(subset="side")


def test_a_whole_record_scores_as_the_market_that_made_it(played, whole, read):
    found, truth = read(whole), ra.score(played)
    assert found.measures == truth.measures and found.trader_types == truth.trader_types
    assert [one.traders for one in found.markets] == [one.traders for one in truth.markets]
    assert tuple(vars(found.record_check).values()) == (3 * 14, 0, 0, 0)


def test_forecasts_may_be_long_and_numbered_without_the_practice(whole, read):
    long = whole[whole["round"] > 2].melt(PLACE, FORECASTS, "horizon", "forecast")
    long = long.assign(horizon=long.horizon.str.removeprefix("forecast_"), round=long["round"] - 2)
    apart = read(long, whole.drop(columns=FORECASTS).sample(frac=1, random_state=0))
    tests = {kind.name: kind.forecasts[1].tests["bias"].effect.estimate for kind in read(whole).trader_types}
    assert {kind.name: kind.forecasts[1].tests["bias"].effect.estimate for kind in apart.trader_types} == pytest.approx(
        tests
    )


@pytest.mark.parametrize(("column", "reason"), [("dividend", "no dividends"), ("filled", "no fills")])
def test_what_a_record_lacks_is_null_with_its_reason(whole, read, column, reason):
    found = read(whole.drop(columns=column))
    for measure in ("final_value", "trading_gain", "timing_alpha"):
        lacking = found.trader_types[0].measures[measure]
        assert lacking.estimate is None and reason in lacking.reason
    assert found.markets[0].final_value_spread is None and reason in found.markets[0].reasons["final_value_spread"]
    assert found.measures["turnover"] == read(whole).measures["turnover"]
    json.dumps(found.to_dict(), allow_nan=False)


def test_forecasts_alone_give_prices_and_no_volumes(played, whole, read, tmp_path):
    found = read(whole[[*PLACE, "market_price", *FORECASTS]])
    assert [one.prices for one in found.markets] == [one.prices for one in ra.score(played).markets]
    assert found.markets[0].volumes is None and found.measures["turnover"].reason == "the record has no volumes"
    assert found.trader_types[0].measures["side_predictability"].reason == "the record has no orders"
    assert "every price there is taken for a trade" in " ".join(found.warnings)
    assert "forecast-statistics" in found.tables() and len(found.figures()["prices"].axes) == 1


def test_the_records_prices_stand_and_differences_are_counted(whole, read):
    changed, at = orders_of(whole), lambda rows, number: (rows.market == 1) & (rows["round"] == number)
    changed.loc[at(changed, 5), "market_price"] = 99.0
    changed.loc[at(changed, 6) | at(changed, 7), "volume"] = 50
    found = read(changed)
    assert (found.record_check.price_differences, found.record_check.volume_differences) == (1, 2)
    assert found.markets[0].prices[2] == 99 and "another price in 1 of 42 rounds" in " ".join(found.warnings)
    assert "fills do not add up" in " ".join(found.warnings)


def test_without_prices_ours_are_used_and_the_score_says_so(played, whole, read):
    found = read(orders_of(whole).drop(columns=["market_price", "volume"]))
    assert found.measures["mse_fundamental"] == ra.score(played).measures["mse_fundamental"]
    assert found.record_check.rounds == 0 and "come from our clearing" in " ".join(found.warnings)


@pytest.mark.parametrize(("price", "floored"), [(14.5, 0), (14.0, 2)])
def test_fractional_limits_are_cleared_as_fits_the_record(read, price, floored):
    orders = {"trader": [1, 2], "side": ["Bid", "Ask"], "price": [14.75, 14.25], "round": 1, "quantity": 1}
    found = read(pd.DataFrame({**orders, "market_price": price}), rounds=1, practice_rounds=0)
    assert tuple(vars(found.record_check).values()) == (1, 0, 0, floored)


def test_a_design_that_the_record_contradicts_is_warned_of(whole, read):
    warnings = " ".join(read(whole, dividends=(1, 2), shares=1, cash=1).warnings)
    assert "Check --cash" in warnings
    assert "a dividend of 0.4, which the design lacks" in warnings and "Check --shares" in warnings


def test_a_market_that_was_cut_short_is_left_out(whole, read):
    found = read(whole[(whole.market != 2) | (whole["round"] < 14)])
    assert [one.name for one in found.markets] == ["1", "3"] and "cut short: 1 market (2)" in " ".join(found.warnings)


def test_the_number_of_rounds_is_the_records_unless_it_is_given(whole, read):
    found = read(whole, rounds=30, practice_rounds=3)
    assert len(found.fundamental_values) == 11 and "The first 3 were taken as practice" in found.warnings[0]
    with pytest.raises(ra.InputError, match="longest market has 14 rounds"):
        read(whole, rounds=13)


def test_traders_with_other_names_in_the_forecasts_are_not_joined_or_counted_twice(whole, read):
    forecasts = whole[[*PLACE, "model", *FORECASTS]].assign(trader=lambda rows: rows.trader + 100)
    found, joined = read(orders_of(whole), forecasts), read(whole)
    assert found.measures["turnover"] == joined.measures["turnover"] and found.markets[0].size == 7
    assert found.trader_types[0].forecasts == joined.trader_types[0].forecasts and found.trader_types[0].count == 4


def test_otrees_names_are_understood(whole, read):
    owners = {"round": "subsession.round_number", "trader": "participant.code", "market": "session.code"}
    owners |= {"market_price": "group.price", "volume": "group.volume", "dividend": "subsession.dividend"}
    export = whole.replace({"side": {"buy": "Buyer", "sell": "Seller"}}).rename(
        columns=lambda name: owners.get(name, f"player.{name}")
    )
    found, truth = read(export.assign(**{"group.id_in_subsession": 1})), read(whole)
    assert found.markets == truth.markets and found.trader_types == truth.trader_types


def test_the_groups_of_a_session_and_of_other_sessions_are_kept_apart(whole, read):
    orders = orders_of(whole).drop(columns=["market_price", "volume", "filled"])
    grouped = orders.assign(session=np.where(orders.market < 3, "am", "pm"), group=2 - orders.market % 2)
    found = read(grouped := grouped.drop(columns="market"))
    assert [one.name for one in found.markets] == ["am/1", "am/2", "pm/1"]
    assert [one.prices for one in found.markets] == [one.prices for one in read(whole).markets]
    with pytest.raises(ra.InputError, match="stands for several markets"):
        read(grouped, pd.DataFrame({"session": ["am"], "treatment": "calm"}))


def test_a_table_may_name_only_the_market_and_write_its_numbers_as_decimals(whole, read):
    forecasts = whole[[*PLACE, *FORECASTS]].astype(float)
    found = read(whole.drop(columns=FORECASTS).assign(session="am"), forecasts)
    assert found.trader_types == read(whole).trader_types


def test_a_last_round_with_no_orders_counts_if_the_record_says_that_none_traded(whole, read):
    results = whole[["market", "round", "market_price", "volume"]].drop_duplicates()
    results.loc[results["round"] == 14, "volume"] = 0
    found = read(orders_of(whole).query("round < 14"), results)
    assert [(len(one.prices), one.volumes[-1]) for one in found.markets] == [(12, 0)] * 3


def test_forecasts_that_stop_early_are_not_moved_in_silence(whole, read):
    tables = orders_of(whole), whole[[*PLACE, *FORECASTS]].query("round <= 12")
    assert "taken to be the first after the practice" in " ".join(read(*tables).warnings)
    errors = [read(*some, rounds=14, practice_rounds=0).trader_types[0].forecasts[0] for some in (tables, [whole])]
    assert errors[0].by_round.mean == (*errors[1].by_round.mean[:12], None, None)


def test_forecasts_are_never_dropped_in_silence(whole, read):
    with pytest.raises(ra.InputError, match=r'"forecast_1".*Give --horizons'):
        read(whole.rename(columns={"forecast_5": "forecast_1"}))
    found = read(orders_of(whole), whole[[*PLACE, *FORECASTS]].assign(market=whole.market + 10))
    assert "no orders or prices: 3 markets (11, 12, 13)" in " ".join(found.warnings)


def test_practice_that_is_marked_must_be_the_designs(whole, read):
    marked = orders_of(whole).drop(columns=["market_price", "volume"]).assign(is_practice=lambda t: t["round"] <= 2)
    assert len(read(marked).markets) == 3
    restarted = marked.assign(round=marked["round"] - 2 * ~marked.is_practice)
    with pytest.raises(ra.InputError, match="number the rounds straight through"):
        read(restarted, practice_rounds=0)


def test_the_command_reads_a_folder_and_picks_a_treatment(cli, whole):
    Path("record").mkdir()
    orders_of(whole).rename(columns={"market": "Session", "round": "Period"}).to_csv(
        "record/o.csv", sep=";", decimal=","
    )
    Path("record/sessions.csv").write_text("session,treatment\n1,<b>calm\n2,wild\n3,<b>calm\n")
    command = "market", "--recorded", "record", "--practice-rounds", 2, "--rounds", 12, "--out"
    cli(*command, "all")
    for _ in range(2):
        cli(*command, "calm", "--only", "<b>calm")
    assert [one.name for one in ra.score("calm", report="calm.html").markets] == ["1", "3"]
    assert "<b>calm" not in Path("calm.html").read_text()
    assert [(row.name, row.markets) for row in ra.compare(["all"]).table] == [("<b>calm", 2), ("wild", 1)]
    assert "Did you mean" in cli(*command, "x", "--only", "wilde", status=2).output
    assert "already exists" in cli(*command, "calm", status=2).output
    assert "made with --recorded" in cli("market", "--traders", "noise=2", "--out", "calm", status=2).output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "either --traders"),
        ("--recorded x.csv --traders noise=2", "either --traders"),
        ("--traders noise=2 --only a", "--only is only for --recorded"),
        ("--recorded x.csv --markets 3", "no use for --markets"),
        ("--recorded x.csv --dry-run", "no use for --dry-run"),
    ],
)
def test_flags_that_do_not_fit_are_refused(cli, flags, message):
    assert message in cli("market", *flags.split(), "--out", "run", status=2).output


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("side", "hold", "Write buy or sell"),
        ("quantity", 1.5, "not a whole number"),
        ("quantity", None, "number of shares"),
        ("price", None, "limit price"),
        ("price", -3.0, "not from 0 to"),
        ("round", 0, "not a whole number of 1 or more"),
        ("filled", 9.0, "more than the order's quantity"),
        ("market_price", 77.0, "another row has 77.0 for the same market and round"),
        ("model", "other", "for the same trader"),
    ],
)
def test_a_bad_cell_is_refused_by_its_row(whole, read, column, value, message):
    orders = orders_of(whole).reset_index(drop=True)
    orders.loc[0, column] = value
    with pytest.raises(ra.InputError, match=message):
        read(orders)


def test_a_missing_column_is_named(whole, read):
    with pytest.raises(ra.InputError, match='no "quantity" column'):
        read(orders_of(whole).drop(columns="quantity"))


def test_the_stored_format_scores_shows_and_exports(tmp_path):
    run = FIXTURES / "market-v3"
    found = ra.score(run)
    assert [one.prices for one in found.markets] == [(15, 15.5, 14), (14, 13, 13)]
    # It buys at 15 and sells at 14: (((100 - 15) x 1.05 + 5) x 1.05 + 2 + 14) x 1.05 + 4, and then 4 shares at 14.
    assert found.markets[0].traders[0]["final_value"] == pytest.approx(180.710625)
    assert found.trader_types[0].counts["missing_forecasts"] == 0
    assert "buy 1 at 16: filled 1" in ra.show(run) and "for round 1" in ra.show(run, market=2, trader=2, step=1)
    assert ra.export(run).groupby("market_name").bought.sum().tolist() == [0, 0]
    edited = shutil.copytree(run, tmp_path / "run") / "decisions.jsonl"
    edited.write_text(edited.read_text().replace("15.5", "16.5"))
    with pytest.raises(ra.InputError, match="not as it was written"):
        ra.score(edited.parent)


@pytest.fixture(scope="module")
def authors(tmp_path_factory):
    if not AUTHORS.is_dir():
        pytest.skip("the authors' record is not distributed with the project, and ../shared/data is absent")
    return ra.compare([ra.import_market(AUTHORS, tmp_path_factory.mktemp("authors"))]).runs


def test_our_clearing_gives_every_price_and_volume_of_the_authors_record(authors):
    check = authors["gpt-4o"].record_check
    assert (check.rounds, check.price_differences, check.volume_differences) == (12 * 33, 0, 0)
    assert authors["gpt-4o"].provenance["record"]["left_out"] == ["7q3yvb8o", "277kl2ox"]


@pytest.mark.parametrize(
    ("name", "distance", "correlation"),
    [
        ("gpt-4o", 0.7889, 0.0497),
        ("mixed", 5.8583, 0.2673),
        ("claude-3.5-sonnet", 0.5361, 0.0133),
        ("gemini-1.5-pro", 4.1111, -0.4009),
    ],
)
def test_the_authors_record_gives_table_1(authors, name, distance, correlation):
    measures = authors[name].measures
    assert round(measures["mse_fundamental"].estimate, 4) == distance
    assert round(measures["reference_correlation"].estimate, 4) == correlation
    humans = pd.read_csv(AUTHORS / "mean_human_prices.csv").price
    assert authors[name].reference == pytest.approx(humans.tolist())


@pytest.mark.usefixtures("authors")
def test_the_authors_own_errors_use_the_price_three_rounds_too_early():
    rows = pd.read_csv(AUTHORS / "forecasts.csv")
    prices = rows.groupby(["sesion", "round"]).price.first()
    for place, ahead in enumerate((0, 2, 5, 10)):
        earlier = prices.reindex(pd.MultiIndex.from_arrays([rows.sesion, rows["round"] + ahead - 3])).to_numpy()
        gaps = (earlier - rows[f"pl_f{place}"] - rows[f"pl_fcast_err_{place}"]).dropna()
        assert len(gaps) > 7000 and not gaps.any()


@pytest.mark.usefixtures("authors")
def test_the_authors_record_gives_the_prices_and_forecasts_of_table_3(tmp_path):
    run = ra.import_market(AUTHORS / "forecasts.csv", tmp_path, only=["claude-3.5-sonnet", "mixed"])
    kind = ra.score(run).trader_types[0]
    rows = [kind.prices, *(one.forecasts for one in kind.forecasts)]
    assert [(round(one.mean, 2), round(one.sd, 2), one.min, one.max, one.q1, one.q3) for one in rows] == [
        (14.65, 1.00, 13, 20, 14, 15),
        (14.67, 0.98, 13, 20, 14, 15),
        (14.78, 1.12, 14, 21, 14, 15),
        (14.90, 1.49, 14, 22, 14, 16),
        (15.13, 2.04, 14, 25, 14, 16),
    ]
