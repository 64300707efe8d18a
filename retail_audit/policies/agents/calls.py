"""One inner call: its prompt, its schema, and the reading of its reply."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import jinja2

from retail_audit.core.daily import ForecastDecision, allowed_positions
from retail_audit.core.json_nesting import read_json
from retail_audit.core.model import OFF_SCHEMA, TOKEN_LIMIT, UNUSABLE, Message, Reply, Request
from retail_audit.core.settings.model import ModelSettings
from retail_audit.models.registry import back_end_of
from retail_audit.policies.agents.observation import Scene, plain
from retail_audit.policies.replies import CUT_OFF, EMPTY, without_thinking

TEXT = {"type": "string"}
_TYPES = {"string": (str,), "integer": (int,), "number": (int, float), "array": (list,)}
_WORD_CHARS, _WORD_TOKENS, _FIELD_TOKENS = 7, 4, 16
_LEAST_CHARS = 20  # Left free, a small model often writes only the name of the key.


class CallFailed(Exception):
    """A reply cannot be used. It is raised inside the agent, at the call."""


def one_of(*choices: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(choices)}


def some_of(numbers: list[int]) -> dict[str, Any]:
    return {"type": "array", "items": {"type": "integer", "enum": numbers}}


def whole_number(least: int, most: int) -> dict[str, Any]:
    """The highest comes first, since a dry run takes the first choice and must not count too few calls."""
    return {"type": "integer", "enum": list(range(most, least - 1, -1))}


def sized_fields(scene: Scene) -> dict[str, Any]:
    """The reply of an agent that forecasts, and then names its own position among those that the run allows."""
    position = {"type": "number", "enum": allowed_positions(scene.shorts, scene.fractions)}
    return {"reason": TEXT, "direction": one_of("up", "down"), "position": position}


def sized_decision(said: Mapping[str, Any]) -> ForecastDecision:
    return ForecastDecision(said["position"], said["reason"], direction=said["direction"])


@dataclass(frozen=True)
class Ask:
    """One call that an agent wants made.

    `role` picks the wording in the template, `facts` fill it, and `fields` are the schemas of the reply's parts.
    `postscript` names a template whose lines follow the prompt.
    """

    role: str
    fields: Mapping[str, Mapping[str, Any]]
    facts: Mapping[str, Any] = field(default_factory=dict)
    chart: Callable[[], bytes] | None = None
    postscript: str | None = None

    def request(self, template: str, settings: ModelSettings, words: int, seed: int) -> Request:
        """Build the request. It limits the length of each text only where the back end can enforce that."""
        drawn = self.chart if settings.input != "text" else None
        shown = {"chart": bool(drawn), "table": settings.input != "chart"}
        parts = filter(None, (template, self.postscript))
        prompt = "\n".join(wording(part, self.role, words=words, **shown, **self.facts) for part in parts)
        bounded = back_end_of(settings.name).length_limits
        text_tokens = words * (_WORD_CHARS if bounded else _WORD_TOKENS)  # A figure can take a token a character.
        room = sum(_FIELD_TOKENS + _room(part, text_tokens) for part in self.fields.values())
        return Request(
            (Message("user", prompt, (drawn(),) if drawn else ()),),
            schema=self._schema(words if bounded else None),
            max_tokens=max(settings.max_tokens or 0, room),
            temperature=settings.temperature,
            seed=seed,
            options=settings.options or {},
        )

    def with_forecast(self) -> Self:
        """The same call, which also asks for the direction of the next move."""
        fields = {**self.fields, "direction": one_of("up", "down")}
        return replace(self, fields=fields, postscript="forecast-1.jinja")

    def read(self, reply: Reply) -> dict[str, Any]:
        """The reply's fields. Raises `CallFailed` unless each is there, allowed and not blank."""
        if reply.stop_reason in UNUSABLE:
            raise CallFailed(f"{self.role}: {reply.stop_reason}")
        text = (reply.text or "").strip()
        try:
            given = read_json(text if text.startswith("{") else without_thinking(text) or "")
            return {name: _checked(given[name], part) for name, part in self.fields.items()}
        except (ValueError, LookupError, TypeError):
            reason = CUT_OFF if reply.stop_reason == TOKEN_LIMIT else OFF_SCHEMA if text else EMPTY
            raise CallFailed(f"{self.role}: {reason}") from None

    def _schema(self, words: int | None) -> dict[str, Any]:
        parts = {name: _bounded(part, words) if words else dict(part) for name, part in self.fields.items()}
        return {"type": "object", "properties": parts, "required": list(parts), "additionalProperties": False}


def wording(template: str, role: str, **facts: Any) -> str:
    return _templates().get_template(template).render(role=role, **facts).strip()


def _room(part: Mapping[str, Any], text_tokens: int) -> int:
    return text_tokens if part == TEXT else 8 * len(part["items"]["enum"]) if "items" in part else 0


def _bounded(part: Mapping[str, Any], words: int) -> dict[str, Any]:
    if "items" in part:
        return {**part, "maxItems": len(part["items"]["enum"])}
    return {**part, "minLength": _LEAST_CHARS, "maxLength": _WORD_CHARS * words} if part == TEXT else dict(part)


def _checked(value: Any, part: Mapping[str, Any]) -> Any:
    if type(value) not in _TYPES[part["type"]]:
        raise TypeError
    if "items" in part:
        return [_checked(item, part["items"]) for item in value]
    if not (value in part["enum"] if "enum" in part else (value := plain(value))):
        raise ValueError
    return value


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["percent"] = lambda fraction: f"{100 * fraction:+.2f}%"
    return environment
