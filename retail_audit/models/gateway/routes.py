"""The services that the gateway can stand for: their variables, and the calls that are passed on to them."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from retail_audit.core.model import Reply
from retail_audit.models.gateway import parse_calls


@dataclass(frozen=True)
class Route:
    """One kind of call. `read` makes a reply from its JSON or its stream's events, and is None if the call is free."""

    method: str
    path: str  # A pattern, for what follows the version.
    read: Callable[[Iterable[Any]], Reply] | None = None
    embeds: bool = False


@dataclass(frozen=True)
class Service:
    """One service, as its clients know it.

    Attributes:
        address: Its own, as its SDK's base URL.
        version: What its SDK puts between the base URL and a route. The other's base URL ends in that.
        address_variables: Where its SDK, LangChain, LlamaIndex and LiteLLM look for a base URL.
        key_variables: Where they look for a key, each with the header that the key is sent in.
    """

    name: str
    address: str
    version: str
    address_variables: tuple[str, ...]
    key_variables: Mapping[str, str]
    routes: tuple[Route, ...]

    @property
    def key_variable(self) -> str:
        return next(iter(self.key_variables))

    def route(self, method: str, path: str) -> Route | None:
        return next((one for one in self.routes if one.method == method and re.fullmatch(one.path, path)), None)


VERSION = "/v1"
_MODELS = Route("GET", r"/models(/\w[\w.:-]*)*")
SERVICES = {
    "openai": Service(
        name="OpenAI",
        address="https://api.openai.com/v1",
        version="",
        address_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        key_variables={"OPENAI_API_KEY": "authorization"},
        routes=(
            Route("POST", "/chat/completions", parse_calls.completion),
            Route("POST", "/completions", parse_calls.completion),
            Route("POST", "/responses", parse_calls.response),
            Route("POST", "/embeddings", parse_calls.embeddings, embeds=True),
            Route("POST", "/responses/input_tokens"),
            _MODELS,
        ),
    ),
    "anthropic": Service(
        name="Anthropic",
        address="https://api.anthropic.com",
        version=VERSION,
        address_variables=("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
        key_variables={"ANTHROPIC_API_KEY": "x-api-key", "ANTHROPIC_AUTH_TOKEN": "authorization"},
        routes=(Route("POST", "/messages", parse_calls.message), Route("POST", "/messages/count_tokens"), _MODELS),
    ),
}
