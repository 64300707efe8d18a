"""The account, against a plain double-entry reading of its fills and against worked examples."""

import numpy as np
import pytest
from daily_helpers import FREE, as_bars, backtest, evidence, walk
from hypothesis import given, settings
from hypothesis import strategies as st

import retail_audit as ra
from retail_audit.backtest.engine.account import StockAccount
from retail_audit.core.daily import DailyBars
from retail_audit.core.settings.backtest import CONVENTIONS
from retail_audit.scorers.daily.performance import performance


def traded(opens, closes, orders, conventions="standard", **terms):
    opens, closes = np.array(opens, float), np.array(closes, float)
    bars = DailyBars(np.datetime64("2020-01-01") + np.arange(len(opens)), opens, opens, opens, closes, opens)
    account = StockAccount(bars, ra.BacktestSettings(**terms), CONVENTIONS[conventions])
    for day, order in enumerate(orders):
        account.act(day, order)
    return account


def fee_for(shares, price):
    return min(max(0.0049 * abs(shares), 0.99), 0.01 * abs(shares) * price)


@settings(max_examples=200)
@given(
    orders=st.lists(st.sampled_from([None, 0, 1, 1, 0, -1, 0.3, 0.8, -0.5]), min_size=1, max_size=40),
    long_only=st.booleans(),
    seed=st.integers(0, 10_000),
    level=st.sampled_from([0.001, 0.01, 1, 40]),
    cash=st.sampled_from([500, 100_000]),
    slippage=st.sampled_from([0, 25]),
)
def test_cash_and_shares_reconcile(orders, long_only, seed, level, cash, slippage):
    orders = [abs(order) if long_only and order else order for order in orders]
    path = 50 * level * np.cumprod(1 + np.random.default_rng(seed).normal(0, 0.03, 2 * len(orders) + 2))
    opens, closes = path[::2], path[1::2]
    account = traded(opens, closes, orders, cash=cash, slippage_bps=slippage)
    money, shares, values = cash, 0, []
    for day, close in enumerate(closes):
        for fill in (fill for fill in account.fills if fill.day == day):
            assert fill.shares % 1 == 0 and fill.shares and orders[day - 1] is not None
            assert fill.price == pytest.approx(opens[day] * (1 + np.sign(fill.shares) * slippage / 1e4))
            assert fill.fee == pytest.approx(fee_for(fill.shares, fill.price))
            money, shares = money - fill.shares * fill.price - fill.fee, shares + fill.shares
            assert money >= -1e-9 and (shares >= 0 or not long_only)
        if day and orders[day - 1] is not None:
            assert shares * orders[day - 1] > 0 or shares == 0
        values.append(money + shares * close)
    assert account.equity() == pytest.approx(values)
    assert account.shares == shares and (shares < 0 or account.cash == pytest.approx(money, abs=1e-6))


@given(price=st.floats(0.01, 900), cash=st.floats(1, 200_000))
def test_all_in_is_the_most_that_cash_covers(price, cash):
    shares = traded([price] * 2, [price] * 2, [1], cash=cash).shares
    assert shares * price + fee_for(shares, price) <= cash < (shares + 1) * price + fee_for(shares + 1, price) + 1e-9


def test_an_order_is_sized_at_the_close_and_cut_or_dropped_at_the_open():
    assert traded([100, 90], [100, 90], [1]).shares == 999
    assert traded([100, 125], [100, 125], [1]).shares == 799
    dropped = traded([100, 125], [100, 125], [1], "finsaber")
    assert (dropped.shares, dropped.target, dropped.cash) == (0, 0, 100_000)


def test_repeating_a_target_or_failing_trades_nothing():
    account = traded([10, 10, 5, 20, 20], [10, 5, 20, 20, 20], [0.5, 0.5, None, 0.5])
    assert [fill.shares for fill in account.fills] == [5000]


def test_a_short_gains_from_a_fall_and_can_ruin_the_account():
    assert traded([100, 100, 80], [100, 80, 80], [-1, 0], **FREE).equity().tolist() == [100_000, 120_000, 120_000]
    ruined = traded([100, 100, 210, 50], [100, 210, 50, 50], [-1, None, 1], **FREE)
    assert ruined.equity().tolist() == [100_000, 0, 0, 0]
    assert performance(ruined.equity(), 0.03).annual_return == -1


def test_a_delisted_stock_is_sold_at_its_last_close_and_stays_in(tmp_path):
    data = walk(["AAA", "GONE"], "2020-01-01").query("symbol == 'AAA' or date <= '2020-03-31'")
    run = backtest(data, tmp_path, "buy-and-hold", symbols="AAA,GONE", start="2020-01-01", haircut=0.3, **FREE)
    alive, gone = evidence(run).outcomes
    (buy, sale), last_close = gone.fills, data.close.iloc[-1]
    assert (gone.delisted, alive.delisted, sale.shares) == (True, False, -buy.shares)
    assert gone.equity[-1] == pytest.approx(100_000 + buy.shares * (0.7 * last_close - buy.price))
    assert np.array_equal(gone.dates, alive.dates) and len(set(gone.equity[gone.dates >= gone.bars.dates[-1]])) == 1


def test_a_halted_stock_fills_at_its_next_real_open(tmp_path):
    data = walk(["AAA", "BBB", "HALT"], "2020-01-01", "2020-02-28")
    data = data.query("symbol != 'HALT' or not '2020-01-02' <= date <= '2020-01-10'")
    [outcome] = evidence(backtest(data, tmp_path, "buy-and-hold", symbols="HALT", start="2020-01-01")).outcomes
    assert outcome.fills[0].price == data.query("symbol == 'HALT'").open.iloc[1]
    assert len(outcome.dates) == 43 and set(outcome.equity[:8]) == {100_000} and not outcome.delisted


def test_the_ratios_follow_appendix_c():
    equity = as_bars(walk()).closes
    returns, found = np.diff(equity) / equity[:-1], performance(equity, 0.03)
    excess = (returns.mean() - 0.03 / 252) * 252**0.5
    assert found.sharpe == pytest.approx(excess / returns.std(ddof=1))
    assert found.sortino == pytest.approx(excess / returns[returns < 0].std(ddof=1))
    assert found.annual_return == pytest.approx(np.prod(1 + returns) ** (252 / len(returns)) - 1)
    assert found.max_drawdown == pytest.approx(min(equity[t] / equity[: t + 1].max() - 1 for t in range(len(equity))))
    idle = performance(np.full(50, 100.0), 0.03)
    assert (idle.sharpe, idle.sortino, idle.calmar, idle.volatility) == (None, None, None, 0)
