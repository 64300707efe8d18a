"""A market trader's prompt, and the schema of its reply. A released template never changes."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from retail_audit.core.errors import InputError
from retail_audit.core.market import BUY, FINAL, PRACTICE, REFLECTION, SELL, MarketObservation
from retail_audit.core.model import Message
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.text import count, encodable, one_line
from retail_audit.renderers.template import ENVIRONMENT, render, variables_in

MARKET_PROMPT_VERSION = 1
_VARIABLES = ("obs", "design", "practising")
NOTES = ("thoughts", "plans", "insights")


@dataclass(frozen=True)
class MarketPrompt:
    """The wording for one design: the built-in template of this `version`, or the text of the user's own."""

    design: MarketSettings
    version: int = MARKET_PROMPT_VERSION
    own_template: str | None = None

    def messages(self, obs: MarketObservation) -> tuple[Message, ...]:
        """A trader's messages. The growing history comes before all that changes, so a model's cache holds."""
        variables = dict(zip(_VARIABLES, (obs, self.design, obs.stage in (PRACTICE, REFLECTION)), strict=True))
        text = render(self.own_template, ("market", self.version), variables, f"in {obs.stage} round {obs.round}")
        return (Message("user", encodable(text)),)

    def check(self, name: str) -> None:
        if "obs" not in variables_in(self.own_template or "", name, _VARIABLES):
            raise InputError(f"{name} never uses {{{{ obs }}}}, so a trader would see nothing of the market. Add it.")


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


ENVIRONMENT.filters.update(number=_number, cash=_cash, counted=count, forecast_key=forecast_key, sent=as_sent)
