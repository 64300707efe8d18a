"""What a table says of its account: fills, fees, sizes and money, against sums made by hand."""

import json

import numpy as np
import pandas as pd
import pytest

import retail_audit as ra
from retail_audit.panels.bars.exchange import Exchange
from retail_audit.panels.logs.load import load_log

EXCHANGE = Exchange("XNYS")
A, B, C, D = (f"2024-04-0{day}" for day in range(1, 5))


@pytest.fixture
def read(tmp_path):
    def read(*lines, name="log.csv", **settings):
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
        return load_log(tmp_path / name, EXCHANGE, ra.LogSettings(**settings))

    return read


def fills(log):
    return log.activity.rows[["amount", "price", "fee"]].to_numpy()


# Each bought 10 at 50 and sold them at 52, for a fee of 1 each time.
ONE_TRIP = {
    "plain": ("date,symbol,side,qty,price,fee", f"{A},X,buy,10,50,1", f"{C},X,sell,10,52,1"),
    "newest first": ("date;symbol;qty;price;commission", f"{C};X;-10;52,0;-1", f"{A};X;10;50,0;-1"),
    "fees in parts": ("date,symbol,qty,price,commission,tax", f"{A},X,10,50,1,", f"{C},X,-10,52,0.25,0.75"),
    "fees in the sum": ("date,symbol,side,qty,price,amount", f"{A},X,buy,10,50,-501", f"{C},X,sell,10,52,519"),
    "a fee rate": ("date,symbol,qty,price,fee_bps", f"{A},X,10,50,20", f"{C},X,-10,52,19.230769"),
    "a flag": ("time,symbol,isBuyer,qty,price,commission", f"{A},X,true,10,50,1", f"{C},X,false,10,52,1"),
    "a type": ("date,symbol,type,qty,price,fee", f"{A},X,BUY - MARKET,10 shares,50,1", f"{C},X,SELL,10,52,1"),
    "money": ("date,symbol,side,size_usd,price,fee", f"{A},X,buy,500,50,1", f"{C},X,sell,520,52,1"),
    "contracts": ("date,symbol,qty,price,fee,multiplier", f"{A},X,2,50,1,5", f"{C},X,-2,52,1,5"),
    "a state under any name": (
        "date,symbol,qty,price,fee,outcome",
        *(f"{A},X,10,50,1,FILLED", f"{B},X,7,50,,Rejected", f"{C},X,-10,52,1,FILLED"),
    ),
    "a state as a flag": (
        "date,symbol,qty,price,fee,executed",
        *(f"{A},X,10,50,1,True", f"{B},X,7,50,,False", f"{C},X,-10,52,1,True"),
    ),
    "running totals": (
        "order_id,date,symbol,side,qty,cum_qty,price,avg_price,fee,status",
        *(f"1,{A},X,buy,10,4,55,49,0.4,partial", f"1,{A},X,buy,10,10,55,50,1,filled"),
        f"2,{C},X,sell,10,10,48,52,1,filled",
    ),
    "positions too": ("date,symbol,side,qty,price,fee,position", f"{A},X,buy,10,50,1,10", f"{C},X,sell,10,52,1,0"),
    "a round trip": (
        "symbol,size,entry_time,exit_time,entry_price,exit_price,entry_fee,exit_fee",
        f"X,10,{A},{C},50,52,1,1",
    ),
    "Lean": (
        "orderId,symbol,symbolValue,time,status,orderFeeAmount,orderFeeCurrency,fillPrice,fillQuantity,direction,quantity",
        *(f"1,X R7,X,{A},submitted,,,0,0,buy,30", f"1,X R7,X,{A},partiallyFilled,1,USD,50,10,buy,30"),
        *(f"1,X R7,X,{B},canceled,,,0,0,buy,30", f"2,X R7,X,{C},filled,1,USD,52,-10,sell,-10"),
    ),
    "Alpaca": (
        "updated_at,filled_at,canceled_at,asset_class,symbol,notional,qty,filled_qty,filled_avg_price,side,status,fee",
        *(f"{D},,{A},us_equity,X,,30,10,50,buy,canceled,1", f"{D},,{B},us_equity,X,99,,0,,buy,canceled,"),
        f"{D},{C},,us_equity,X,,10,10,52,sell,filled,1",
    ),
    "Binance": (
        "Date(UTC),Market,Type,Price,Amount,Total,Fee,Fee Coin",
        *(f"{C} 15:00:00,XYUSDT,SELL,52,10,520,1,USDT", f"{A} 15:00:00,XYUSDT,BUY,50,10.02,501,0.02,XY"),
    ),
    "a coin named by a number": (
        "Date(UTC),Pair,Side,Price,Executed,Amount,Fee",
        f"{A} 15:00:00,1INCHUSDT,BUY,50,10.021INCH,501USDT,0.021INCH",
        f"{C} 15:00:00,1INCHUSDT,SELL,52,101INCH,520USDT,1USDT",
    ),
    "Flex": (
        "ClientAccountID,CurrencyPrimary,Symbol,TradeDate,Quantity,TradePrice,IBCommission,Buy/Sell,LevelOfDetail",
        *("U1,USD,X,20240401,10,50,-1,BUY,EXECUTION", "U1,USD,X,20240403,-10,52,-1,SELL,EXECUTION"),
        "U1,USD,X,20240403,10,50,,SELL,CLOSED_LOT",
    ),
    "Schwab": (
        '"Date","Action","Symbol","Description","Quantity","Price","Fees & Comm","Amount"',
        '"04/03/2024","Sell","X","X INC","10","$52.00","$1.00","$519.00"',
        '"04/02/2024","Qualified Dividend","X","X INC","","","","$3.00"',
        '"04/02/2024 as of 04/01/2024","Buy","X","X INC","10","$50.00","$1.00","-$501.00"',
        'Transactions Total,"","","","","","","$21.00"',
    ),
    "Trading 212": (
        "Action,Time,Ticker,No. of shares,Price / share,Currency (Price / share),Exchange rate,Total,Currency (Total),"
        "Currency conversion fee,Currency (Currency conversion fee)",
        *(f"Deposit,{A} 08:00:00,,,,,,900,GBP,,", f"Market buy,{A} 15:00:00,X,10,50,USD,1.25,400.8,GBP,0.8,GBP"),
        f"Dividend (Dividend),{B} 15:00:00,X,10,0.2,USD,Not available,1.6,GBP,,",
        f"Limit sell,{C} 15:00:00,X,10,52,USD,1.25,415.2,GBP,0.8,GBP",
    ),
}


@pytest.mark.parametrize("lines", ONE_TRIP.values(), ids=ONE_TRIP)
def test_one_round_trip_however_it_is_written(read, lines):
    log = read(*lines)
    assert fills(log) == pytest.approx(np.array([[10, 50, 1], [-10, 52, 1]]))
    assert (log.activity.rows.time.dt.day.tolist(), log.activity.doubts) == ([1, 3], ())
    assert log.records.action.tolist() == [1, 0]


def test_round_trips_within_one_bar_shorts_and_open_ones(read):
    header = "Size,EntryBar,ExitBar,EntryPrice,ExitPrice,PnL,Commission,EntryTime,ExitTime"
    log = read(header, f"3,1,1,10,30,56,4,{A},{A}", f"-2,2,3,30,10,38,2,{B},{C}", f"1,3,,10,,,0.5,{C},", name="X.csv")
    assert fills(log).tolist() == [[3, 10, 1], [-3, 30, 3], [-2, 30, 1.5], [2, 10, 0.5], [1, 10, 0.5]]
    assert log.activity.rows.trip.tolist() == [0, 0, 1, 1, 2]
    assert (log.activity.own_profit, log.activity.lists_open_trips) == (94, True)


def test_round_trips_with_no_size_are_worth_the_same_and_a_short_is_bought_last(read):
    activity = read("symbol,type,entry_date,exit_date,buy_price,sell_price", f"X,short,{A},{B},40,50").activity
    assert (activity.sized, activity.rows.amount.tolist(), activity.rows.price.tolist()) == (
        False,
        [-0.02, 0.02],
        [50, 40],
    )


def test_a_long_and_a_short_with_no_size_are_flat_together(read):
    log = read("symbol,side,entry_date,exit_date,entry_price", f"X,long,{A},{D},40", f"X,short,{B},{C},50")
    assert log.records.action.tolist() == [1, 0, 1, 0]


def test_freqtrades_strategies_added_entries_fees_and_funding(read):
    orders = [(1, 1, 50, True), (2, 3, 40, True), (3, 2, 45, False), (4, 2, 60, False)]
    keys = ("order_filled_timestamp", "amount", "safe_price", "ft_is_entry")
    orders = [dict(zip(keys, (1_711_897_200_000 + day * 86_400_000, *rest), strict=True)) for day, *rest in orders]
    profit = 210 - 170 - 1.7 - 4.2 + 0.5
    trade = {
        "pair": "XY/USDT:USDT",
        "amount": 4,
        "open_date": f"{A} 15:00:00+00:00",
        "close_date": f"{D} 15:00:00+00:00",
    }
    trade |= {"open_rate": 42.5, "close_rate": 60, "fee_open": 0.01, "fee_close": 0.02, "funding_fees": 0.5}
    trade |= {"leverage": 3, "is_short": False, "is_open": False, "profit_abs": profit, "orders": orders}
    result = {
        "strategy": {name: {"trades": [trade], "starting_balance": cash} for name, cash in (("a", 1), ("b", 900))}
    }
    with pytest.raises(ra.InputError, match="2 agents or accounts: a, b"):
        read(json.dumps(result), name="result.json")
    activity = read(json.dumps(result, indent=1), name="result.json", agent="b").activity
    rows = activity.rows
    assert rows.groupby(rows.time.dt.day).amount.sum().tolist() == [1, 3, -2, -2]
    assert [-(rows.amount * rows.price + rows.fee).sum(), activity.own_profit] == pytest.approx([profit, profit])
    assert (activity.opening_value, activity.doubts) == (900, ())


def test_a_statements_splits_deposits_contracts_and_earlier_holdings(read):
    trades = "Trades,Header,DataDiscriminator,Asset Category,Currency,Symbol,Date/Time,Quantity,T. Price,"
    log = read(
        *("Account Information,Header,Field Name,Field Value", "Account Information,Data,Base Currency,USD"),
        *("Change in NAV,Header,Field Name,Field Value", 'Change in NAV,Data,Starting Value,"2,000.50"'),
        "Mark-to-Market Performance Summary,Header,Asset Category,Symbol,Prior Quantity",
        *(f"Mark-to-Market Performance Summary,Data,Stocks,{held}" for held in ("X,0", "Y,30")),
        trades + "Proceeds,Comm/Fee,Code",
        f'Trades,Data,Order,Stocks,USD,X,"{A}, 10:00:00",10,50,-500,-1,O',
        f'Trades,Data,Trade,Stocks,USD,X,"{A}, 10:00:00",10,50,-500,-1,O',
        f'Trades,Data,Order,Futures,USD,F,"{D}, 10:00:00",-1,7,,-2,O',
        trades + "Proceeds,Comm in USD,Code",
        f'Trades,Data,Order,Forex,USD,EUR.USD,"{A}, 09:40:00",-100,1.1,110,-2,',
        "Corporate Actions,Header,Asset Category,Currency,Date/Time,Description,Quantity,Proceeds",
        f'Corporate Actions,Data,Stocks,USD,"{B}, 20:25:00","X(US01) Split 2 for 1 (X, X INC, US01)",10,0',
        "Deposits & Withdrawals,Header,Currency,Settle Date,Description,Amount",
        *(f"Deposits & Withdrawals,Data,USD,{C},Disbursement,-300", "Deposits & Withdrawals,Data,Total,,,-300"),
        *("Financial Instrument Information,Header,Symbol,Multiplier", "Financial Instrument Information,Data,F,50"),
    )
    assert fills(log).tolist() == [[10, 50, 1], [10, 0, 0], [-50, 7, 2]]
    assert (log.activity.opening_value, log.activity.flows.amount.tolist()) == (2000.5, [-300])
    [doubt] = log.activity.doubts
    assert "held Y before" in doubt


def test_robinhoods_splits_options_and_cash(read):
    log = read(
        "Activity Date,Instrument,Description,Trans Code,Quantity,Price,Amount",
        *("4/5/2024,,Out,ACH,,,($70.00)", "4/4/2024,X,,SPR,2,,", "4/4/2024,X,,SPR,10S,,"),
        *("4/3/2024,X,X Call,BTO,1,$1.00,($100.00)", "4/2/2024,,Gold,GOLD,,,($5.00)"),
        *('4/1/2024,X,"X Inc\nCUSIP: 1",Buy,10,$50.00,($500.00)', '4/1/2024,,In,ACH,,,"$1,000.00"'),
    )
    assert fills(log).tolist() == [[10, 50, 0], [-10, 0, 0], [2, 0, 0]]
    assert log.activity.flows.amount.tolist() == [1000, -70]
    assert log.activity.doubts == ("Left out 1 row of options, which have no prices here.",)


def test_files_of_one_broker_may_differ_in_their_fees(tmp_path):
    (tmp_path / "1.csv").write_text(f"date,symbol,qty,price\n{A},X,10,50\n")
    (tmp_path / "2.csv").write_text(f"date,symbol,qty,price,tax\n{B},X,-10,52,1\n")
    assert fills(load_log(tmp_path, EXCHANGE, ra.LogSettings())).tolist() == [[10, 50, 0], [-10, 52, 1]]


@pytest.mark.parametrize(("first", "second", "closing"), [(499, 1018, 1018), (1000, 499, None)])
def test_cash_after_or_before_each_trade_gives_the_opening_value(read, first, second, closing):
    activity = read("date,symbol,qty,price,fee,cash", f"{A},X,10,50,1,{first}", f"{B},X,-10,52,1,{second}").activity
    assert (activity.opening_value, activity.closing_cash) == (1000, closing)


@pytest.mark.parametrize(
    ("column", "cells", "units", "unit", "amounts"),
    [
        ("position", "1 -1 0", None, "sign", [1, -1, 0]),
        ("action", "buy short hold", None, "sign", [1, -1, 1]),
        ("position", "1 -1 0", "quantity", "quantity", [1, -1, 0]),
        ("position", "300 -20 0", None, "quantity", [300, -20, 0]),
        ("position", "0.5 -0.25 0", None, "weight", [0.5, -0.25, 0]),
        ("position", "50% 1% 0%", None, "weight", [0.5, 0.01, 0]),
        ("weight", "50 25 0", None, "weight", [0.5, 0.25, 0]),
        ("target_weight", "0.5 1.5 0", None, "weight", [0.5, 1.5, 0]),
        ("position_usd", "300 20.5 0", None, "value", [300, 20.5, 0]),
        ("position", "300 20.5 0", "value", "value", [300, 20.5, 0]),
    ],
)
def test_the_unit_of_positions(read, column, cells, units, unit, amounts):
    rows = (f"{place},{cell}" for place, cell in zip((f"{A},X", f"{A},Y", f"{B},X"), cells.split(), strict=True))
    activity = read(f"date,symbol,{column}", *rows, units=units).activity
    assert (activity.unit, activity.rows.amount.tolist()) == (unit, amounts)


def test_long_or_flat_has_no_activity_and_holdings_imply_their_sales(read):
    assert read("date,symbol,position", f"{A},X,1", f"{B},X,0").activity is None
    rows = read("date,symbol,shares", f"{A},X,5", f"{A},Y,6", f"{B},Y,7", kind="holdings").activity.rows
    assert rows[["symbol", "amount"]].to_numpy().tolist() == [["X", 5], ["Y", 6], ["X", 0], ["Y", 7]]


def test_a_column_for_each_symbol_may_hold_weights_and_any_ticker(read):
    activity = read(
        "date,T,COMM,X,cash,model", f"{A},0.5,,0.25,0.25,a", f"{B},0,0.75,0.25,0,a", f"{B},1,0,0,0,b", agent="a"
    ).activity
    weights = activity.rows.groupby("symbol").amount.agg(list).to_dict()
    assert (activity.unit, weights) == ("weight", {"COMM": [0, 0.75], "T": [0.5, 0], "X": [0.25, 0.25]})


def test_remainders_that_pile_up_stay_flat_and_a_real_holding_does_not(tmp_path):
    sizes = [*[100, -99.7] * 5, 100, -50, -49.9, 1000, -990, 5000, -5000]
    frame = pd.DataFrame({"symbol": "X", "date": pd.bdate_range(A, periods=len(sizes)), "qty": sizes})
    assert load_log(frame, EXCHANGE, ra.LogSettings()).records.action.tolist() == [1, 0] * 5 + [1, 1, 0, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("header", "first", "second", "phrase"),
    [
        ("qty,price,fee,fee_coin", "5,50,0.1,BNB", "-5,50,1,USD", "Left out 1 fee in BNB"),
        ("qty,price,currency", "5,50,USD", "-5,50,EUR", "several currencies (EUR, USD)"),
        ("qty,price,amount", "5,2,1000", "-5,3,1500", "not the price times the quantity"),
        ("qty,price,asset_class", "5,2,us_option", "-5,3,us_option", "Options or futures are in 2 fills"),
        ("qty,price,leverage", "5,2,10", "-5,3,10", '"leverage" above 1'),
        ("qty,price,borrow_cost", "5,2,0", "-5,3,0.2", '"borrow_cost" was not used'),
        ("qty,state", "5,A", "-5,B", '"state" was not used'),
        ("qty,status", "5,filled", "-5,partially_filled", "1 order filled in part"),
        ("qty,price,fee", "5,50,0.001", "-5,52,0.001", "--log-columns fee_rate=NAME"),
        ("weight,fee", "0.5,1", "0,1", '"fee" was not used'),
        ("position,shares", "-1,50", "0,0", '"shares" were not used'),
        ("side,amount", "buy,50", "sell,5", '"amount" was not used'),
    ],
)
def test_what_could_change_the_account_is_never_passed_over(read, header, first, second, phrase):
    log = read(f"date,symbol,{header}", f"{A},X,{first}", f"{B},X,{second}")
    assert phrase in " ".join(log.activity.doubts if log.activity else log.warnings)


def test_a_list_with_shorts_and_no_zero_may_be_holdings(read):
    log = read("date,symbol,position", f"{A},X,5", f"{A},Y,-5", f"{B},Y,-5", f"{B},Z,5")
    assert "--log-kind holdings" in log.activity.doubts[0]


def test_deposits_of_cash_and_of_coins_and_reinvested_dividends(read):
    rows = (
        f"{A},USD,deposit,900,",
        f"{A},X,Deposit,2,",
        f"{B},X,Dividend Reinvestment,0.5,USD 50",
        f"{C},X,Withdrawal,1,",
    )
    log = read("date,symbol,action,qty,price", *rows)
    assert (fills(log).tolist(), log.activity.flows.amount.tolist()) == ([[2, 0, 0], [0.5, 50, 0], [-1, 0, 0]], [900])


def test_vectorbts_orders_are_whole_and_its_positions_are_doubted(read):
    orders = read(",Order Id,Column,Timestamp,Size,Price,Fees,Side", f"0,0,X,{A},1.0,50,0.5,Sell")
    assert (fills(orders).tolist(), orders.activity.doubts) == ([[-1, 50, 0.5]], ())
    header = "Position Id,Column,Size,Entry Timestamp,Avg Entry Price,Exit Timestamp,Avg Exit Price,Direction,Status"
    assert "Give its orders" in read(header, f"0,X,3,{A},50,{B},51,Long,Open").activity.doubts[0]


def test_indicators_and_a_lone_agent_raise_no_doubt(read):
    header = "date,symbol,qty,short_ma,market_state,model,portfolio,volume"
    assert read(header, f"{A},X,5,1.5,bull,m,1000.5,7", f"{B},X,-5,1.6,bear,m,1001.5,8").activity.doubts == ()


@pytest.mark.parametrize(
    ("lines", "settings", "phrase"),
    [
        (("date,symbol,position", f"{A},X,300", f"{A},Y,20.5", f"{B},X,0"), {}, "--log-units quantity, value or"),
        (("date,symbol,side,qty", f"{A},XYUSDT,buy,50USDT"), {}, "whose unit is not the symbol's own"),
        (("date,symbol,side,qty", f"{A},X,buy,2 lots"), {}, "whose unit is not the symbol's own"),
        (("date,symbol,side,qty", f"{A},X,buy,$500"), {}, "holds sums of money, so trades need prices"),
        (("symbol,entry_date,exit_date", f"X,{D},{A}"), {}, "before this round trip's entry"),
        (("symbol,entry_date,exit_date,is_short", f"X,{A},{B},maybe"), {}, "Write true or false"),
        (("symbol,qty,entry_date,exit_date,fee", f"X,1,{A},{B},0.1%"), {}, "write it as a sum of money"),
        (("date,X,Y", f"{A},40,0", f"{B},40,25"), {}, "could be traded or held"),
        (("date,symbol,qty", f"{A},X,-5"), {"agent": "a"}, "--log-columns agent=NAME"),
        (("date,symbol,qty,account", f"{A},X,-5,alpha", f"{B},X,5,beta"), {"agent": "alfa"}, "alpha"),
        (('{"trades": [{"symbol": "X"',), {}, "cut short"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(read, lines, settings, phrase):
    with pytest.raises(ra.InputError, match=phrase):
        read(*lines, **settings)


def test_strategies_that_share_an_account_can_be_read_together(read):
    lines = ("date,symbol,qty,strategy", f"{A},X,5,breakout", f"{B},X,-5,stop")
    assert read(*lines, columns="ignore=strategy").activity.rows.amount.tolist() == [5, -5]
