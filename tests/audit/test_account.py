"""The rebuilt account, against plain sums of cash flows and worked examples."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES
from hypothesis import given, settings
from hypothesis import strategies as st

import retail_audit as ra
from retail_audit.audit.log_import.archive import Imported

DAYS = pd.bdate_range("2024-04-01", "2024-05-24").strftime("%Y-%m-%d")
CASH = 50_000.0


def ohlc(seed, symbols=("AAA", "BBB", "CCC")):
    random, frames = np.random.default_rng(seed), []
    for symbol in symbols:
        opens, closes = (50 * np.cumprod(1 + random.normal(0, 0.012, 2 * len(DAYS)))).reshape(-1, 2).T
        ends = {"high": np.maximum(opens, closes) * 1.004, "low": np.minimum(opens, closes) * 0.996}
        frames.append(pd.DataFrame({"symbol": symbol, "date": DAYS, "open": opens, **ends, "close": closes}))
    return pd.concat(frames, ignore_index=True)


def random_fills(prices, seed, size=40):
    """Buys and short sales inside the bars, often several in one."""
    random = np.random.default_rng(seed)
    bars = prices[prices.date < DAYS[-1]].sample(size, replace=True, random_state=seed).sort_values("date")
    return pd.DataFrame(
        {
            "symbol": bars.symbol,
            "date": bars.date,
            "quantity": random.choice([-30, -7.5, 10, 20], size),
            "price": random.uniform(bars.low, bars.high),
            "fee": random.choice([0, 1.25], size),
        }
    ).reset_index(drop=True)


def flat_prices(closes, **more):
    return pd.DataFrame({"symbol": "AAA", "date": DAYS[: len(closes)], "close": closes, **more})


def fills_of(*rows):
    """Each row is a day's number, a quantity and a price."""
    return pd.DataFrame(
        [("AAA", DAYS[day], *rest) for day, *rest in rows], columns=["symbol", "date", "quantity", "price"]
    )


def profit(account):
    return float((account.values * (account.weights * account.returns + account.execution + account.fees).sum(1)).sum())


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory):
    def rebuilt(log, prices, **options):
        return Imported.open(ra.import_log(log, prices, tmp_path_factory.mktemp("run"), **options))

    return rebuilt


@settings(max_examples=8)
@given(seed=st.integers(0, 10**6), cash=st.sampled_from([None, CASH]))
def test_the_parts_add_up_to_a_plain_sum_of_cash_flows(tmp_path_factory, seed, cash):
    prices = ohlc(seed)
    fills = random_fills(prices, seed)
    last = prices[prices.date == DAYS[-1]].set_index("symbol").close
    gross = (fills.quantity * (fills.symbol.map(last) - fills.price)).sum()
    until = ra.LogSettings(until=DAYS[-1])
    run = ra.import_log(fills, prices, tmp_path_factory.mktemp("run"), cash=cash, settings=until)
    found, account = ra.score(run).portfolio, Imported.open(run).account
    assert (found.gross_profit, found.net_profit) == pytest.approx((gross, gross - fills.fee.sum()))
    parts = [
        getattr(found, name).estimate for name in ("passive", "timing", "selection", "sizing", "execution", "fees")
    ]
    assert sum(parts) == pytest.approx(found.total.estimate) and sum(parts[1:5]) == pytest.approx(found.active.estimate)

    # Each step's return, from the cash and the holdings at each close.
    closes = prices.pivot(index="date", columns="symbol", values="close")
    held = fills.pivot_table("quantity", "date", "symbol", "sum").reindex_like(closes).fillna(0).cumsum()
    paid = (fills.quantity * fills.price + fills.fee).groupby(fills.date).sum().reindex(DAYS).fillna(0).cumsum()
    gained = np.append(0, (held * closes).sum(axis=1) - paid)
    values = cash + gained[:-1] if cash else account.values[0]
    assert found.total.estimate == pytest.approx(100 * np.sum(np.diff(gained) / values))


@settings(max_examples=8)
@given(
    seed=st.integers(0, 10**6), cut=st.integers(10, 30), unit=st.sampled_from(["fills", "quantity", "value", "weight"])
)
def test_later_prices_change_no_earlier_weight(rebuilt, seed, cut, unit):
    prices = ohlc(seed)
    log = random_fills(prices, seed).query("date <= @DAYS[@cut]")
    options = {"until": DAYS[-1]}
    if unit != "fills":
        sizes = log.quantity * {"quantity": 1, "value": 50, "weight": 0.01}[unit]
        log, options = log[["symbol", "date"]].assign(position=sizes), {**options, "kind": "positions", "units": unit}
    later = np.where(prices.date > DAYS[cut], np.random.default_rng(seed).uniform(0.9, 1.1, len(prices)), 1)
    other = prices.assign(**{name: prices[name] * later for name in ("open", "high", "low", "close")})
    first, second = (
        rebuilt(log, one, cash=CASH, settings=ra.LogSettings(**options)).account for one in (prices, other)
    )
    known = np.sum(first.times < np.datetime64(DAYS[cut + 2]))  # The next day's weights are fixed at this close.
    assert np.array_equal(first.weights[:known], second.weights[:known])
    assert not np.array_equal(first.returns[:known], second.returns[:known])


def test_a_round_trip_inside_one_bar_counts(rebuilt):
    prices = flat_prices([50.0] * 8, high=52.0, low=49.0)
    account = rebuilt(fills_of((2, 10, 49.5), (2, -10, 51.5), (5, -10, 51), (5, 10, 50)), prices, cash=1000).account
    assert profit(account) == pytest.approx(30) and not account.weights.any()
    assert account.inside[account.inside != 0] == pytest.approx([495 / 1000, -500 / 1020])


def test_a_fill_goes_in_the_neighbouring_bar_that_could_have_given_it_and_one_that_none_could_is_counted(rebuilt):
    closes = np.array([50, 50, 50, 55, 55, 55, 55, 55.0])
    prices = flat_prices(closes, high=closes + 1, low=closes - 1)
    run = rebuilt(fills_of((2, 10, 54.5), (6, -10, 55.5)), prices, cash=1000)
    assert run.account.times[0].astype("datetime64[D]") == np.datetime64(DAYS[3])  # Not held through the rise.
    assert (profit(run.account), run.facts.doubts) == (pytest.approx(10), ())
    run = rebuilt(fills_of((1, 10, 45), (6, -10, 55.5)), prices, cash=1000)
    assert profit(run.account) == pytest.approx(105)
    assert "1 of 2 fills had a price outside" in run.facts.doubts[0]


SPLIT = flat_prices([100, 100, 102, 51, 52, 53, 53.0], adj_close=[50, 50, 51, 51, 52, 53, 53.0])


@pytest.mark.parametrize(
    "fills",
    [
        [(1, 10, 100), (5, -20, 53)],
        [(1, 10, 100), (3, 10, 0), (5, -20, 53)],
        [(1, 10, np.nan), (3, 10, np.nan), (5, -20, np.nan)],
        [(1, 20, 50), (5, -20, 53)],
    ],
    ids=["as they stood", "with the new shares", "with those and no prices", "adjusted"],
)
def test_a_split_makes_and_loses_nothing(rebuilt, fills):
    run = rebuilt(fills_of(*fills), SPLIT, cash=1000)
    assert profit(run.account) == pytest.approx(60)
    assert run.account.weights[:, 0] == pytest.approx([1, 1, 1, 1, 0]) and not run.facts.doubts


def test_fills_from_before_a_split_that_the_prices_hide_are_refused_and_leave_no_run(tmp_path):
    with pytest.raises(ra.InputError, match=r"filled at 100 .* closed at 50.*split"):
        ra.import_log(fills_of((1, 10, 100), (5, -20, 53)), flat_prices(SPLIT.adj_close), tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_dividend_is_earned_and_leaves_no_remainder(rebuilt):
    prices = flat_prices([50, 50, 50, 49, 49, 49, 49.0], adj_close=49.0)
    account = rebuilt(fills_of((1, 10, 50), (4, -10, 49)), prices, cash=1000).account
    assert (profit(account), account.weights[-1, 0]) == (pytest.approx(0), 0)


def test_the_market_is_the_index_or_else_the_mean_of_all_the_prices(rebuilt):
    prices = ohlc(0)
    returns = prices.pivot(index="date", columns="symbol", values="close").pct_change().iloc[2:7]
    log = fills_of((1, 10, np.nan), (5, -10, np.nan))
    assert rebuilt(log, prices).account.market == pytest.approx(returns.mean(axis=1))
    assert rebuilt(log, prices, index="ccc").account.market == pytest.approx(returns.CCC)
    with pytest.raises(ra.InputError, match='--index symbol "SPY"'):
        rebuilt(log, prices, index="SPY")


def test_what_the_account_leaves_out_is_a_doubt(rebuilt):
    log = pd.concat([fills_of((1, 10, 50), (4, -5, 50), (20, -5, 50)), fills_of((2, 10, 50)).assign(symbol="ZZZ")])
    doubts = " ".join(rebuilt(log, flat_prices([50.0] * 8)).facts.doubts)
    assert "1 symbol with no prices: ZZZ" in doubts and "1 record from after the last price" in doubts


@pytest.mark.parametrize(("cash", "said"), [(5, "lost all"), (0, "above 0"), (np.nan, "above 0"), ("9", "above 0")])
def test_cash_that_cannot_be_right_is_refused(rebuilt, cash, said):
    with pytest.raises(ra.InputError, match=said):
        rebuilt(fills_of((0, 10, 50), (3, -10, 47)), flat_prices([50, 49, 48, 47, 47.0]), cash=cash)


@pytest.mark.parametrize(
    ("logged", "priced"),
    [("ZZC/USDT", "ZZC_USDT"), ("ZZC/USDT:USDT", "ZZCUSDT"), ("ZZC", "ZZC-USD"), ("ZZC/USDT:USDT", "ZZC_USDT_USDT")],
)
def test_a_pair_is_found_under_another_spelling(rebuilt, logged, priced):
    prices = flat_prices([50, 51, 52, 53, 53.0]).assign(symbol=priced)
    log = fills_of((0, 1, 50), (3, -1, 53)).assign(symbol=logged)
    assert profit(rebuilt(log, prices, bars=ra.BarSettings(calendar="24/7")).account) == pytest.approx(3)


def test_a_log_that_names_no_symbol_takes_the_only_one_in_the_prices_but_another_name_does_not(rebuilt, tmp_path):
    prices, log = flat_prices([50, 51, 52, 53, 53.0]), fills_of((0, 1, 50), (3, -1, 53))
    log.drop(columns="symbol").to_csv(tmp_path / "trades.csv", index=False)
    run = rebuilt(tmp_path / "trades.csv", prices)
    assert profit(run.account) == pytest.approx(3) and "as AAA" in " ".join(run.manifest["warnings"])
    with pytest.raises(ra.InputError, match="No symbol in the log"):
        rebuilt(log.assign(symbol="BBB"), prices)


def case(name, log, tmp_path, *flags, cli):
    folder = FIXTURES / "cases" / name
    cli("import", folder / log, "--data", folder / "prices.csv", "--calendar", "24/7", *flags, "--out", "run")
    return pd.read_csv(folder / log), Imported.open(tmp_path / "run"), json.loads(cli("score", "run", "--json").stdout)


def test_a_market_that_never_closes_keeps_its_midnight_step(cli, tmp_path):
    _, run, _ = case("crypto-midnight-hour-dropped", "log.csv", tmp_path, cli=cli)
    long = run.table[run.table.action == 1]
    assert (run.manifest["steps"], len(long)) == (24, 13)
    assert long["return"].sum() == pytest.approx(0.13, abs=0.005)


@pytest.mark.parametrize(
    ("name", "side"),
    [("fill-time-moved-one-bar", 1), ("freqtrade-shorts-read-as-longs", -1), ("same-bar-round-trips-vanish", 1)],
)
def test_a_bot_that_wins_is_favourable_and_has_its_own_profit(cli, tmp_path, name, side):
    trades, run, found = case(name, "trades.csv", tmp_path, cli=cli)
    assert found["portfolio"]["gross_profit"] == pytest.approx(
        side * trades.amount @ (trades.close_rate - trades.open_rate)
    )
    assert (found["verdict"], found["verdict_basis"]) == ("favourable", "portfolio")
    if name == "fill-time-moved-one-bar":  # Its fills are at the opens, so its times are not moved to the closes.
        assert run.table["return"][run.table.action == 1].sum() == pytest.approx(trades.profit_ratio.sum(), abs=1e-3)
        assert found["portfolio"]["long_flat_verdict"] == "favourable"


def test_a_version_2_import_opens_and_damage_to_its_account_is_noticed(tmp_path):
    run = shutil.copytree(FIXTURES / "import-v2", tmp_path / "run")
    fills = pd.read_csv(FIXTURES / "import-v2.csv")
    found = ra.score(run).portfolio
    assert found.net_profit == pytest.approx(-(fills.quantity @ fills.price) - fills.fee.sum())

    text = (run / "manifest.json").read_text()
    for old, new, said in (
        ('"decisive": true', '"decisive": false', "account.parquet"),
        ('d_version": 2', 'd_version": 3', "Upgrade"),
    ):
        (run / "manifest.json").write_text(text.replace(old, new))
        with pytest.raises(ra.InputError, match=said):
            ra.score(run)


def test_a_folder_does_not_take_the_same_signs_with_other_sizes(tmp_path):
    prices = flat_prices([50, 51, 52, 53, 53.0])
    for _ in range(2):
        ra.import_log(fills_of((0, 1, 50), (3, -1, 53)), prices, tmp_path)
    with pytest.raises(ra.InputError, match="different run"):
        ra.import_log(fills_of((0, 2, 50), (3, -2, 53)), prices, tmp_path)
