"""Logs that would make an agent with no skill look good, or hide the skill of one that has it."""

import numpy as np
import pandas as pd
import pytest

import retail_audit as ra
from retail_audit.audit.log_import.archive import Imported

DAYS = pd.bdate_range("2023-01-02", periods=250).strftime("%Y-%m-%d").to_numpy()
ANY_DAY = ra.BarSettings(calendar="09:30-16:00 America/New_York")


def walk(seed, symbol="AAA", drift=0.0):
    random = np.random.default_rng(seed)
    opens, closes = (100 * np.cumprod(1 + random.normal(drift / 2, 0.01, 2 * len(DAYS)))).reshape(-1, 2).T
    ends = {"high": np.maximum(opens, closes) * 1.003, "low": np.minimum(opens, closes) * 0.997}
    return pd.DataFrame({"symbol": symbol, "date": DAYS, "open": opens, **ends, "close": closes})


def trades(long, prices, clock=""):
    """Ten shares held after each day on which `long` is true, traded at those `prices`."""
    change = 10 * np.diff(long.astype(int), prepend=0)
    log = pd.DataFrame({"symbol": "AAA", "time": DAYS + clock, "quantity": change, "price": prices})
    return log[change != 0]


@pytest.fixture
def scored(tmp_path_factory):
    def scored(log, prices, until=None, **options):
        settings = ra.LogSettings(until=until)
        scored.run = ra.import_log(
            log, prices, tmp_path_factory.mktemp("run"), bars=ANY_DAY, settings=settings, **options
        )
        return ra.score(scored.run)

    return scored


@pytest.mark.parametrize(
    ("clock", "shown", "columns"),
    [
        (" 16:00", "close", None),
        ("", "close", None),
        ("", "close", ["symbol", "date", "close"]),
        (" 18:00", "open", None),
    ],
)
def test_trading_at_a_price_that_is_already_past_is_not_favourable(scored, clock, shown, columns):
    bars = walk(0)
    past = bars.close.shift() if shown == "close" else bars.open
    found = scored(trades((bars.close > past).to_numpy(), past, clock), bars[columns or bars.columns])
    assert found.portfolio.active.sign > 0 and found.portfolio.short_exposure == 0
    assert found.verdict == "unscorable" and "already past" in found.summary[0]


@pytest.mark.parametrize(("clock", "column", "ahead"), [("", "close", 0), ("", "open", 1), (" 09:30", "open", 1)])
def test_real_foresight_at_prices_that_could_be_had_is(scored, clock, column, ahead):
    bars = walk(0)
    rises = (bars.close > bars.open).shift(ahead - 1, fill_value=False).to_numpy()
    found = scored(trades(rises, bars[column], clock), bars)
    assert (found.verdict, found.portfolio.doubts) == ("favourable", ())


@pytest.mark.parametrize("factor", [0.97, 0.9])
def test_closes_adjusted_for_dividends_hide_no_skill(scored, factor):
    bars = walk(1)
    log = trades((bars.close.shift(-1) > bars.close).to_numpy(), bars.close)
    found = scored(log, bars[["symbol", "date"]].assign(close=bars.close * factor))
    assert found.portfolio.active.low == pytest.approx(scored(log, bars).portfolio.active.low)
    assert found.verdict == "favourable" and "one side of the prices" in found.portfolio.doubts[0]


def test_buying_every_low_and_selling_every_high_is_doubted(scored):
    bars, long = walk(2), np.arange(len(DAYS)) % 4 < 2
    found = scored(trades(long, np.where(long, bars.low, bars.high)), bars)
    assert "best price of their bar" in found.portfolio.doubts[0] and "could be had" in " ".join(found.summary)


def closed_trips(bars, every=None):
    """Lots that are sold at +3%: one bought `every` so many days, or else always one, with some one-day trades."""
    closes, trips, day = bars.close.to_numpy(), [], 0
    while day < len(closes) - 1:
        later = np.flatnonzero(closes[day:] > 1.03 * closes[day])
        sold = day + 1 if not every and len(trips) % 5 == 4 else day + later[0] if len(later) else None
        if sold:
            trips.append((bars.symbol[0], DAYS[day], DAYS[sold], 10))
        day = day + every if every else sold or len(closes)
    return pd.DataFrame(trips, columns=["symbol", "entry_time", "exit_time", "quantity"])


@pytest.mark.parametrize(("every", "until"), [(3, DAYS[130]), (None, None)])
def test_selling_only_winners_is_never_favourable(scored, every, until):
    found = []
    for world in range(4):
        stocks = [walk(100 * world + n, f"S{n}") for n in range(8)]
        found.append(scored(pd.concat(closed_trips(one, every) for one in stocks), pd.concat(stocks), until))
    assert any(one.portfolio.active.sign > 0 for one in found)
    assert "favourable" not in [one.verdict for one in found]


def test_an_index_must_cover_the_account_and_no_other_index_joins_the_market(scored):
    bars = walk(3, drift=0.003)
    held = trades(np.ones(len(DAYS)), bars.close).assign(side="buy")
    for part in (bars[:20], bars[-20:], bars.drop(range(100, 140))):
        with pytest.raises(ra.InputError, match="--index SPY lacks prices"):
            scored(held, pd.concat([bars, part.assign(symbol="SPY")]), DAYS[-1], index="SPY")
    beside = scored(held, pd.concat([bars, walk(4, "^VIX")]), DAYS[-1])
    assert beside.portfolio.active == scored(held, bars, DAYS[-1]).portfolio.active


def test_a_sale_of_what_the_log_never_bought_is_doubted_and_a_covered_short_is_not(scored):
    bars = walk(5)
    log = pd.DataFrame({"symbol": "AAA", "date": DAYS[[5, 50]], "side": ["sell", "buy"], "quantity": [500, 100]})
    assert "sells more AAA than it bought" in scored(log, bars).portfolio.doubts[0]
    assert not scored(log.assign(quantity=500), bars).portfolio.doubts


def holdings(column, amounts):
    """The same amounts, by symbol, on each of some days."""
    rows = [(symbol, day, amount) for day in DAYS[:20] for symbol, amount in amounts.items()]
    return pd.DataFrame(rows, columns=["symbol", "date", column])


def test_weights_and_values_are_read_at_their_true_size(scored):
    names = [f"S{n}" for n in range(40)]
    prices = pd.concat(walk(n, name)[:21] for n, name in enumerate(names))
    small = holdings("weight", dict.fromkeys(names, 2.5) | {"S0": 0})
    assert scored(small, prices).portfolio.long_exposure == pytest.approx(0.975)

    turns = holdings("weight", {"S0": 0, "S1": 0}).assign(weight=[1, 0, 0, 1] * 10)
    assert scored(turns, prices).portfolio.long_exposure == pytest.approx(1)

    found = scored(holdings("market_value", {"S0": 4000, "S1": 0, "CASH": 96_000}), prices).portfolio
    assert (found.long_exposure, found.doubts) == (pytest.approx(0.04, rel=0.01), ())


@pytest.mark.parametrize("quantities", [[400] * 6, [100] * 3 + [400] * 3], ids=["adjusted", "as they stood"])
def test_quantities_are_read_in_their_own_shares_across_a_split(tmp_path, quantities):
    adjusted = np.array([25, 26, 27, 28, 29, 30, 31.0])
    prices = pd.DataFrame(
        {"symbol": "AAA", "date": DAYS[:7], "close": adjusted * [4, 4, 4, 1, 1, 1, 1], "adj_close": adjusted}
    )
    log = pd.DataFrame({"symbol": "AAA", "date": DAYS[:6], "position": quantities})
    run = ra.import_log(log, prices, tmp_path, bars=ANY_DAY, settings=ra.LogSettings(kind="positions"))
    assert ra.score(run).portfolio.net_profit == pytest.approx(400 * 6)


def test_a_final_withdrawal_is_no_ruin_and_an_export_says_what_it_lacks(scored):
    bars = walk(6)
    sale = 100 * bars.close[30]
    rows = [
        ("", DAYS[0], "deposit", None, None, 20_000),
        ("AAA", DAYS[1], "buy", 100, bars.close[1], -100 * bars.close[1]),
        ("AAA", DAYS[30], "sell", 100, bars.close[30], sale),
        ("", DAYS[32], "withdrawal", None, None, 100 * bars.close[1] - sale - 20_000),
    ]
    scored(pd.DataFrame(rows, columns=["symbol", "date", "action", "quantity", "price", "amount"]), bars, DAYS[40])
    assert Imported.open(scored.run).account.values[0] == 20_000
    assert "without sizes" in ra.show(scored.run) and "without sizes" in " ".join(
        ra.score(ra.export(scored.run)).warnings
    )
