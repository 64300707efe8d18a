"""The rules of one call auction: which orders stand, the price, and who trades."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from retail_audit.core.market import BUY, SELL, MarketObservation, Order, Outcome

# Why an order is rejected. Traders are told these words, so they are part of the released prompt.
MALFORMED = "not a buy or sell of whole shares at a whole price"
OUTSIDE_BAND = "price outside the allowed range"
TOO_MANY = "too many orders on one side"
CROSSES_OWN = "crosses its own earlier order"
NO_CASH = "not enough cash"
NO_SHARES = "not enough shares"


class Clearing(NamedTuple):
    """An auction's result. `fills` has the shares traded for each order, in the order given."""

    price: Fraction
    volume: int
    fills: list[int]


def price_band(price: Fraction, band: Fraction) -> tuple[int, int]:
    """The lowest and highest limits allowed. Without one unit either way, a low price could never move."""
    reach = max(price * band, Fraction(1))
    return max(math.ceil(price - reach), 1), math.floor(price + reach)


def screen(orders: Sequence[Order], obs: MarketObservation) -> list[Outcome]:
    """Each order, with the reason if it is rejected. It is judged with the trader's earlier ones that stand."""
    standing: list[Order] = []
    outcomes = []
    for order in orders:
        reason = _fault(order, standing, obs)
        outcomes.append(Outcome(*order, rejected=reason))
        if reason is None:
            standing.append(order)
    return outcomes


def _fault(order: Order, standing: Sequence[Order], obs: MarketObservation) -> str | None:
    side, quantity, price = order
    if side not in (BUY, SELL) or type(quantity) is not int or type(price) is not int or quantity < 1:
        return MALFORMED
    if not obs.lowest_price <= price <= obs.highest_price:
        return OUTSIDE_BAND
    bids, asks = ([one for one in (*standing, order) if one.side == which] for which in (BUY, SELL))
    if max(len(bids), len(asks)) > obs.max_orders:
        return TOO_MANY
    if sum(bid.quantity * bid.price for bid in bids) > obs.cash:
        return NO_CASH
    if sum(ask.quantity for ask in asks) > obs.shares:
        return NO_SHARES
    if bids and asks and max(bid.price for bid in bids) >= min(ask.price for ask in asks):
        return CROSSES_OWN
    return None


def clear(book: Sequence[Order], last_price: Fraction, round_down: bool = False) -> Clearing:
    """Trade as many shares as one price allows.

    Fills go by price, then to larger bids and smaller asks, and then by place in `book`.
    """
    price = _price(book, last_price)
    if round_down:
        price = Fraction(math.floor(price))
    volume, fills = _volume(book, price), [0] * len(book)
    for side, sign in ((BUY, -1), (SELL, 1)):
        queue = [(sign * one.price, sign * one.quantity, at) for at, one in enumerate(book) if one.side == side]
        left = volume
        for *_, at in sorted(queue):
            fills[at] = min(left, book[at].quantity)
            left -= fills[at]
    return Clearing(price, volume, fills)


def _price(book: Sequence[Order], last_price: Fraction) -> Fraction:
    bids, asks = ([order.price for order in book if order.side == side] for side in (BUY, SELL))
    if not (bids and asks):
        return Fraction(max(bids) if bids else min(asks)) if book else last_price
    if max(bids) < min(asks):
        return Fraction(max(bids) + min(asks), 2)
    volumes = {price: _volume(book, price) for price in {*bids, *asks}}
    most = max(volumes.values())
    tied = [price for price, volume in volumes.items() if volume == most]
    return Fraction(min(tied) + max(tied), 2)


def _volume(book: Sequence[Order], price: Fraction | int) -> int:
    least_bid, most_ask = math.ceil(price), math.floor(price)
    wanted = sum(order.quantity for order in book if order.side == BUY and order.price >= least_bid)
    offered = sum(order.quantity for order in book if order.side == SELL and order.price <= most_ask)
    return min(wanted, offered)
