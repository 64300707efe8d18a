"""Settles each round of a record: its own price and volume, checked against our clearing of its orders."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from retail_audit.core.market import BUY, MAIN, PRACTICE, SELL, Order
from retail_audit.core.settings.market import MarketSettings, exact
from retail_audit.market.engine.auction import clear
from retail_audit.market.record.read import OrderRow, Session

_TICKS = 10_000  # Our auction takes whole prices, so fractional limits are cleared in these parts of a unit.


@dataclass
class Settled:
    """A session's rounds, each with its stage, round, price, volume and dividend, by the session's own numbers.

    `counts` has the fields of a `RecordCheck`, and the scored rounds that were "silent" or "unpriced".
    """

    rounds: dict[int, dict[str, Any]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    fills_add_up: bool = True


def settle_all(sessions: Sequence[Session], settings: MarketSettings) -> list[Settled]:
    """Settle each session. The paper's exchange rounded limits down, so that is done too if it fits better."""
    as_written = [_settle(session, settings, floor=settings.round_down) for session in sessions]
    if not _differences(as_written):
        return as_written
    return min(as_written, [_settle(session, settings, floor=True) for session in sessions], key=_differences)


def _differences(settled: Sequence[Settled]) -> int:
    return sum(one.counts["price_differences"] + one.counts["volume_differences"] for one in settled)


def _settle(session: Session, settings: MarketSettings, floor: bool) -> Settled:
    found, practice, last = Settled(), settings.practice_rounds, settings.first_price
    first = 1 if min(session.rounds) <= practice else practice + 1
    for number in range(first, practice + settings.rounds + 1):
        is_scored, book = number > practice, session.orders.get(number, [])
        if number == practice + 1:
            last = settings.first_price
        price, volume, dividend = (session.facts.get((name, number)) for name in ("market_price", "volume", "dividend"))
        our_price, our_volume = _cleared(book, last, floor, settings.round_down)
        if book and (price is not None or volume is not None):
            found.counts.update(
                rounds=1,
                price_differences=int(price is not None and not math.isclose(price, our_price)),
                volume_differences=int(volume not in (None, our_volume)),
                floored_limits=sum(floor and limit % 1 > 0 for *_, limit, _ in book),
            )
        if is_scored and price is None:
            found.counts["unpriced" if book else "silent"] += 1
        if volume is None and session.orderers and (book or price is None):
            volume = our_volume
        if book and all(filled is not None for *_, filled in book):
            sides = ([filled or 0 for _, side, *_, filled in book if side == which] for which in (BUY, SELL))
            found.fills_add_up &= all(sum(fills) == volume for fills in sides)
        last = (our_price or last) if price is None else exact(price)
        found.rounds[number] = {
            "stage": MAIN if is_scored else PRACTICE,
            "round": number - practice if is_scored else number,
            "price": float(last),
            "volume": None if volume is None else int(volume),
            "dividend": dividend,
        }
    return found


def _cleared(book: Sequence[OrderRow], last: Fraction, floor: bool, round_down: bool) -> tuple[Fraction, int]:
    ticks = 1 if floor else _TICKS
    orders = [Order(side, quantity, math.floor(exact(limit) * ticks)) for _, side, quantity, limit, _ in book]
    price, volume, _ = clear(orders, last * ticks, round_down)
    return price / ticks, volume
