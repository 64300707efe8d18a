"""The call auction: clearing against a brute-force search, the checks on orders, and the money."""

from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retail_audit import InputError, MarketDecision, MarketSettings, Order
from retail_audit.core.market import Turn
from retail_audit.market.engine import auction
from retail_audit.market.engine.auction import clear, price_band, screen
from retail_audit.market.engine.market import Market

LAST = Fraction(14)


def buy(quantity, price):
    return Order("buy", quantity, price)


def sell(quantity, price):
    return Order("sell", quantity, price)


def orders(prices, quantities):
    return st.builds(Order, st.sampled_from(["buy", "sell"]), quantities, prices)


def volume_at(book, price):
    """Share by share."""
    buyers = [one for one in book if one.side == "buy" and one.price >= price for _ in range(one.quantity)]
    sellers = [one for one in book if one.side == "sell" and one.price <= price for _ in range(one.quantity)]
    return len(list(zip(buyers, sellers, strict=False)))


def new_market(traders=2, **design):
    return Market(MarketSettings(**{"practice_rounds": 0, **design}), 1, [False] * traders)


def play(market, *sent):
    for trader, own in enumerate(sent, start=1):
        market.take(trader, Turn(MarketDecision(tuple(own))))
    return market.close_round()


@settings(max_examples=300)
@given(st.lists(orders(st.integers(8, 20), st.integers(1, 6)), max_size=14), st.booleans())
def test_clearing_trades_the_most_that_any_price_allows(book, round_down):
    price, volume, fills = clear(book, LAST, round_down)
    by_price = {Fraction(quarter, 4): volume_at(book, Fraction(quarter, 4)) for quarter in range(28, 88)}
    assert volume == max(by_price.values()) == volume_at(book, price)
    if volume:
        best = [one for one, traded in by_price.items() if traded == volume]
        middle = (min(best) + max(best)) / 2
        assert price == (middle // 1 if round_down else middle)
    for side, sign in (("buy", 1), ("sell", -1)):
        own = [(order, filled) for order, filled in zip(book, fills, strict=True) if order.side == side]
        assert sum(filled for _, filled in own) == volume
        assert all(0 <= filled <= order.quantity for order, filled in own)
        assert all(sign * (order.price - price) >= 0 for order, filled in own if filled)
        served = [sign * order.price for order, filled in own if filled]
        passed_over = [sign * order.price for order, filled in own if filled < order.quantity]
        assert max(passed_over, default=-99) <= min(served, default=99)


@pytest.mark.parametrize(
    ("book", "price", "rounded", "fills"),
    [
        ([buy(1, 16), sell(1, 13)], 14.5, 14, [1, 1]),  # A tie takes the midpoint.
        ([buy(2, 16), buy(1, 15), sell(2, 12), sell(1, 16)], 14, 14, [2, 0, 2, 0]),
        ([buy(1, 12), buy(1, 13), sell(1, 16)], 14.5, 14, [0, 0, 0]),  # No overlap.
        ([buy(1, 12), buy(1, 15)], 15, 15, [0, 0]),
        ([sell(1, 13), sell(1, 16)], 13, 13, [0, 0]),
        ([], 14, 14, []),
        ([buy(1, 15), buy(3, 15), sell(2, 15)], 15, 15, [0, 2, 2]),  # Larger bids first.
        ([sell(3, 15), sell(1, 15), buy(2, 15)], 15, 15, [1, 1, 2]),  # Smaller asks first.
        ([buy(3, 15), buy(1, 16), sell(2, 15)], 15, 15, [1, 1, 2]),  # Price before size.
    ],
)
def test_ties_and_empty_sides(book, price, rounded, fills):
    assert clear(book, LAST) == (price, sum(fills) // 2, fills)
    assert clear(book, LAST, round_down=True).price == rounded


@pytest.mark.parametrize(
    ("price", "band"), [(14, (12, 16)), (15, (12, 18)), (14.5, (12, 17)), (3, (2, 4)), (1, (1, 2))]
)
def test_the_band_is_a_fifth_and_at_least_one_unit(price, band):
    assert price_band(Fraction(price), Fraction(1, 5)) == band


@pytest.mark.parametrize(
    ("sent", "reasons"),
    [
        ([buy(1, 12), sell(4, 16)], [None, None]),
        ([buy(1, 11), sell(1, 17)], [auction.OUTSIDE_BAND] * 2),
        ([buy(5, 16), buy(2, 12), buy(1, 12)], [None, auction.NO_CASH, None]),
        ([sell(3, 14), sell(2, 15), sell(1, 15)], [None, auction.NO_SHARES, None]),
        ([buy(1, 14), sell(1, 14), sell(1, 15)], [None, auction.CROSSES_OWN, None]),
        ([buy(1, 12)] * 4 + [sell(1, 15)], [None, None, None, auction.TOO_MANY, None]),
        ([buy(0, 14), buy(-1, 14), buy(1, 14.5), buy("1", 14), Order("hold", 1, 14)], [auction.MALFORMED] * 5),
    ],
)
def test_a_bad_order_is_rejected_as_sent(sent, reasons):
    outcomes = screen(sent, new_market().observe(1))
    assert [one.rejected for one in outcomes] == reasons
    assert [one[:3] for one in outcomes] == sent


def test_cash_may_be_spent_to_the_last_unit_and_no_further():
    obs = new_market().observe(1)
    assert not screen([buy(7, 14)], replace(obs, cash=Fraction(98)))[0].rejected
    assert screen([buy(7, 14)], replace(obs, cash=98 - Fraction(1, 10**30)))[0].rejected


def test_the_papers_example_makes_128():
    market = new_market(cash=120, shares=5, dividends=[0.4], redemption=14)
    play(market, [], [])
    assert market.accounts[1].cash == 128


ROUND = st.lists(st.lists(orders(st.integers(10, 19), st.integers(-1, 5)), max_size=5), min_size=3, max_size=3)


@given(st.lists(ROUND, min_size=1, max_size=8), st.integers(0, 9), st.booleans())
def test_money_moves_only_by_trades_interest_and_dividends(rounds, seed, round_down):
    market = new_market(3, cash=45, shares=2, seed=seed, round_down=round_down)
    for sent in rounds:
        before = [(own.cash, own.shares) for own in market.accounts.values()]
        play(market, *sent)
        for (cash, shares), own in zip(before, market.accounts.values(), strict=True):
            past = own.history[-1]
            bought = sum(one.filled * (1 if one.side == "buy" else -1) for one in past.orders)
            assert not any(one.filled for one in past.orders if one.rejected)
            assert own.shares == shares + bought >= 0
            assert cash - bought * past.price >= 0
            assert own.cash == (cash - bought * past.price) * Fraction(21, 20) + own.shares * past.dividend
        assert past.dividend in (Fraction(2, 5), 1)
        assert sum(own.shares for own in market.accounts.values()) == 6
        total = sum(cash for cash, _ in before) * Fraction(21, 20) + 6 * past.dividend
        assert sum(own.cash for own in market.accounts.values()) == total


def test_neither_the_lot_nor_the_dividend_is_biased():
    closes = [play(new_market(3, seed=seed), [buy(1, 14)], [buy(1, 14)], [sell(1, 14)]) for seed in range(400)]
    assert 170 < sum(close["shares"][0] == 5 for close in closes) < 230
    assert 170 < sum(close["dividend"] == 1 for close in closes) < 230


def test_practice_leaves_notes_and_nothing_else():
    market = new_market(practice_rounds=1)
    market.take(1, Turn(MarketDecision((buy(2, 16),), plans="keep this")))
    market.take(2, Turn(MarketDecision((sell(2, 16),))))
    assert market.close_round()["price"] == 16
    obs = market.observe(1)
    assert (obs.stage, obs.round, obs.price, obs.cash, obs.shares) == ("main", 1, 14, 100, 4)
    assert (obs.history, obs.plans) == ((), "keep this")


def test_fundamental_value_is_what_a_share_pays_discounted():
    assert {MarketSettings().fundamental(left) for left in range(31)} == {14}
    assert MarketSettings(interest=0, redemption=0).fundamental(10) == 7
    worth = sum(0.7 / 1.05**k for k in range(1, 6)) + 20 / 1.05**5
    assert float(MarketSettings(redemption=20).fundamental(5)) == pytest.approx(worth)


@pytest.mark.parametrize(
    ("design", "said"),
    [
        ({"interest": 0}, "Give --redemption"),
        ({"interest": 5}, "from 0 to 1"),
        ({"dividends": []}, "one or more"),
        ({"dividends": [1, float("nan")]}, "dividends is nan"),
        ({"dividends": [0]}, "would pay nothing"),
        ({"horizons": [0, 1]}, "one cap for each"),
        ({"horizons": [0, 2, 2, 5]}, "each once"),
        ({"rounds": 0}, "1 or more"),
        ({"rounds": 500, "interest": 1}, "too large"),
    ],
)
def test_a_bad_design_is_refused(design, said):
    with pytest.raises(InputError, match=said):
        MarketSettings(**design)
