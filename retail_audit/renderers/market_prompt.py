"""A market trader's prompt, and the schema of its reply. A released template never changes."""

import math
from fractions import Fraction
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined, Template

from retail_audit.core.market import BUY, FINAL, PRACTICE, REFLECTION, SELL, MarketObservation
from retail_audit.core.model import Message
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.text import count, encodable, one_line

MARKET_PROMPT_VERSION = 1
NOTES = ("thoughts", "plans", "insights")


def market_prompt(obs: MarketObservation, design: MarketSettings, version: int) -> tuple[Message, ...]:
    """A trader's messages. The growing history comes before all that changes, so a model's cache holds."""
    text = _template(version).render(obs=obs, design=design, practising=obs.stage in (PRACTICE, REFLECTION))
    return (Message("user", encodable(text)),)


def reply_schema(stage: str, design: MarketSettings, bounded: bool) -> dict[str, Any]:
    """The JSON schema of a trader's reply.

    It fixes the form and not the choices, so a model can still break the market's rules.
    Hosted services refuse limits on length, so only a `bounded` schema has them.
    """
    text: dict[str, Any] = {"type": "string"}
    if bounded and design.note_length:
        text["maxLength"] = design.note_length
    if stage in (REFLECTION, FINAL):
        return _object(reflection=text)
    whole = {"type": "integer"}
    order = _object(side={"type": "string", "enum": [BUY, SELL]}, quantity=whole, price=whole)
    return _object(
        **dict.fromkeys(NOTES, text),
        forecasts=_object(**{forecast_key(ahead): whole for ahead in design.horizons}),
        orders={"type": "array", "items": order, **({"maxItems": 2 * design.max_orders} if bounded else {})},
    )


def forecast_key(ahead: int) -> str:
    return f"price_in_{ahead}_rounds" if ahead else "price_this_round"


def as_sent(value: Any) -> str:
    """A field of an order. Text is quoted, so that "14" can be seen not to be a number."""
    shown = one_line(str(value), 20)
    return f'"{shown}"' if isinstance(value, str) and value not in (BUY, SELL) else shown


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _number(value: float | Fraction, decimals: int = 4) -> str:
    return f"{float(value):.{decimals}f}".rstrip("0").rstrip(".")


def _cash(value: Fraction) -> str:
    """Cash as text, rounded down so that whatever looks affordable is."""
    return _number(Fraction(math.floor(100 * value), 100), 2)


@cache
def _template(version: int) -> Template:
    environment = Environment(undefined=StrictUndefined, trim_blocks=True)
    environment.filters.update(number=_number, cash=_cash, count=count, forecast_key=forecast_key, sent=as_sent)
    return environment.from_string((files(__package__) / "templates" / f"market-{version}.jinja").read_text("utf-8"))
