"""Puts a market trader's answer into plain types. Nothing in an order is corrected: the market judges it as sent."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

from retail_audit.core.market import BUY, SELL, Order
from retail_audit.core.text import one_line

_LARGEST = 10**15


def plain_orders(given: Iterable[Any], scrub: Callable[[str], str] = str) -> tuple[Order, ...]:
    """Each may be a mapping, or a side, quantity and price in order. `scrub` strikes keys out of text."""
    orders = []
    for order in given:
        if isinstance(order, Mapping):
            order = [order.get(name) for name in Order._fields]
        elif not (isinstance(order, list | tuple) and len(order) == len(Order._fields)):
            order = [order, None, None]
        side, quantity, price = (_as_sent(value, scrub) for value in order)
        orders.append(Order(side.lower() if str(side).lower() in (BUY, SELL) else side, quantity, price))
    return tuple(orders)


def plain_forecasts(given: Mapping[Any, Any], horizons: Iterable[int], key: Callable[[int], Any]) -> dict[int, float]:
    """Those that are numbers. The rest are missing."""
    found: dict[int, Any] = {ahead: given.get(key(ahead)) for ahead in horizons}
    return {ahead: float(price) for ahead, price in found.items() if _is_number(price)}


def _as_sent(value: Any, scrub: Callable[[str], str]) -> Any:
    if _is_number(value):
        return int(value) if value == math.floor(value) else float(value)
    return None if value is None else one_line(scrub(value if isinstance(value, str) else repr(value)), 40)


def _is_number(value: Any) -> bool:
    number: Any = value
    return isinstance(value, Real) and not isinstance(value, bool) and bool(abs(number) < _LARGEST)
