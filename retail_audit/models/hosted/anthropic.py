"""The `anthropic:` back end. The service has no seed or token probabilities, and few models take a temperature."""

import base64
import os
from functools import partial
from typing import Any

import anthropic

from retail_audit.core.errors import InputError
from retail_audit.core.model import Message, Reply, Request
from retail_audit.core.policy import MOST_REPLY_BYTES
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models.hosted import services
from retail_audit.models.hosted.base import HostedModel
from retail_audit.models.hosted.connection import Connection
from retail_audit.models.hosted.services import Body, token_count
from retail_audit.models.registry import server_address

_KEY = "ANTHROPIC_API_KEY"


class AnthropicModel(HostedModel):
    dialect = services.ANTHROPIC

    def __init__(self, name: str, model: ModelSettings, backend: BackendSettings) -> None:
        key = os.environ.get(_KEY, "").strip()
        if not (key or backend.base_url):
            raise InputError(f"Set {_KEY}.")
        client, base_url = partial(anthropic.Anthropic, api_key=key or "none"), server_address(model.name, backend)
        connection = Connection(anthropic, client, _KEY, base_url, backend.timeout, MOST_REPLY_BYTES)
        super().__init__(connection, name, backend)

    def _fields(self, request: Request) -> Body:
        if request.choices:
            raise InputError("Anthropic's models have no token probabilities.")
        system = "\n\n".join(message.text for message in request.messages if message.role == "system")
        messages = [{"role": one.role, "content": _content(one)} for one in request.messages if one.role != "system"]
        fields = {"model": self._name, "messages": messages, "max_tokens": request.max_tokens}
        fields |= {"system": system or None, "temperature": request.temperature}
        if "thinking" not in request.options:
            fields |= services.ANTHROPIC_THINKING_OFF
        if request.schema is not None:
            fields["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
        return fields

    def _create(self, body: Body, client: Any) -> Any:
        required = {name: body[name] for name in ("max_tokens", "messages", "model")}
        headers = services.ANTHROPIC_SAMPLING_HEADERS if body.keys() & services.ANTHROPIC_SAMPLING else None
        return client.messages.with_raw_response.create(**required, extra_body=body, extra_headers=headers)

    def _read(self, body: Any) -> Reply:
        usage = body.get("usage") or {}
        thoughts = [block.get("thinking") or "[hidden]" for block in body["content"] if "thinking" in block["type"]]
        return Reply(
            text="".join(block["text"] for block in body["content"] if block["type"] == "text") or None,
            stop_reason=str(body.get("stop_reason") or ""),
            input_tokens=sum(token_count(usage.get(name)) for name in services.ANTHROPIC_INPUT_COUNTS),
            output_tokens=token_count(usage.get("output_tokens")),
            served_by=str(body["model"]) if body.get("model") else None,
            reasoning="\n".join(thoughts) or None,
        )


def _content(message: Message) -> Any:
    sources = [
        {"type": "base64", "media_type": "image/png", "data": base64.b64encode(png).decode()} for png in message.images
    ]
    parts: list[Any] = [{"type": "image", "source": source} for source in sources]
    return [*parts, {"type": "text", "text": message.text}] if parts else message.text
