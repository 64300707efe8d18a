"""The market's answer check and wire format. Nothing in an order is corrected: the market judges it as sent."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from fractions import Fraction
from numbers import Real
from typing import Any, ClassVar

from retail_audit.core.errors import InputError
from retail_audit.core.market import (
    BUY,
    LONG_FLAT,
    SELL,
    TEXTS,
    MarketDecision,
    MarketObservation,
    Order,
    Outcome,
    Turn,
)
from retail_audit.core.policy import MOST_REPLY_BYTES, REPLY_LIMIT
from retail_audit.core.redaction import Secrets
from retail_audit.core.text import one_line
from retail_audit.policies.interface import Interface

_LARGEST = 10**15
_FOR_POSITIONS = f"If it answers long or flat, put {LONG_FLAT} before its name."
_NO_ANSWER = "the trader gave no answer"


class TraderInterface(Interface[MarketObservation, Turn]):
    """A trader answers with orders, forecasts and notes. docs/reference/python.md is the contract."""

    noun, episode, steps = "trader", "market", "rounds"
    usage = "Give a function of one MarketObservation, or a class with decide(obs)."
    header: ClassVar[Mapping[str, str]] = {"study": "market"}
    separators, deepest_state = (", ", ": "), 400

    def when(self, obs: MarketObservation) -> str:
        return _when(obs)

    def check_value(self, value: Any, obs: MarketObservation, name: str, secrets: Secrets) -> Turn:
        return Turn(_checked(value, obs, name, secrets, int))

    def check_reply(self, reply: Mapping[str, Any], obs: MarketObservation, name: str, secrets: Secrets) -> Turn:
        if "action" not in reply or not isinstance(reply["action"], list | None):
            shown = secrets.quote(json.dumps(reply), 80)
            raise InputError(
                f'{name} replied {shown} {_when(obs)}. Give an "action" that is a list of orders, or null.'
            )
        texts = {text: reply.get(text) for text in TEXTS}
        texts["failure"] = texts["failure"] or (_NO_ANSWER if reply["action"] is None else None)
        given = MarketDecision(reply["action"] or (), reply.get("forecasts") or {}, **texts)
        return Turn(_checked(given, obs, name, secrets, str))

    def as_json(self, obs: MarketObservation) -> dict[str, Any]:
        return _as_json(obs)

    def acts_alike(self, first: Turn, second: Turn) -> bool:
        return first.decision.orders == second.decision.orders

    def own_copy(self, obs: MarketObservation) -> MarketObservation:
        """Copy the past forecasts, so that a trader cannot rewrite what it will be scored on."""
        return replace(obs, history=tuple(replace(past, forecasts=dict(past.forecasts)) for past in obs.history))


def plain_orders(given: Iterable[Any], scrub: Callable[[str], str] = str) -> tuple[Order, ...]:
    """Read orders that are each a mapping, or a side, quantity and price. `scrub` removes keys from text."""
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
    """The forecasts that are numbers, by rounds ahead. `key` gives a horizon's key in `given`."""
    found: dict[int, Any] = {ahead: given.get(key(ahead)) for ahead in horizons}
    return {ahead: float(price) for ahead, price in found.items() if _is_number(price)}


def _checked(value: Any, obs: MarketObservation, name: str, secrets: Secrets, key: type) -> MarketDecision:
    """Refuse a value of the wrong kind, which is a fault in the code. A bad order is for the market to reject."""

    def refuse(what: str, shown: Any, fix: str) -> InputError:
        return InputError(f"{name} returned {what} {secrets.quote(repr(shown), 80)} {_when(obs)}. {fix}")

    if value is None:
        return MarketDecision(failure=_NO_ANSWER)
    given = value if isinstance(value, MarketDecision) else MarketDecision(value)
    orders: Any = [given.orders] if isinstance(given.orders, Order) else given.orders
    if not isinstance(orders, list | tuple):
        fix = "Return a list of orders, a MarketDecision, or None for a failure."
        raise refuse("the value", orders, f"{fix} {_FOR_POSITIONS}" if isinstance(orders, Real) else fix)
    if not isinstance(given.forecasts, Mapping):
        raise refuse("the forecasts", given.forecasts, "Give prices by rounds ahead, as in {0: 14, 2: 15}.")
    texts = {text: getattr(given, text) for text in TEXTS}
    for what, text in texts.items():
        if not isinstance(text, str | None) or len(text or "") > MOST_REPLY_BYTES:
            raise refuse(f"the {what}", text, f"Give text, within {REPLY_LIMIT}.")
    if given.failure and orders:
        raise refuse("the failure", given.failure, "A failure goes with no orders.")
    return MarketDecision(
        plain_orders(orders, secrets.scrub),
        plain_forecasts(given.forecasts, obs.forecast_caps, key),
        **{what: text and secrets.scrub(text) for what, text in texts.items()},
    )


def _when(obs: MarketObservation) -> str:
    return f"in {obs.stage} round {obs.round}"


def _as_json(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _as_json(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Outcome):
        return value._asdict()
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_as_json(item) for item in value]
    return float(value) if isinstance(value, Fraction) else value


def _as_sent(value: Any, scrub: Callable[[str], str]) -> Any:
    if _is_number(value):
        return int(value) if value == math.floor(value) else float(value)
    return None if value is None else one_line(scrub(value if isinstance(value, str) else repr(value)), 40)


def _is_number(value: Any) -> bool:
    number: Any = value
    return isinstance(value, Real) and not isinstance(value, bool) and bool(abs(number) < _LARGEST)
