"""The `anthropic:` back end. The service has no temperature, seed or token probabilities."""

import base64
import logging
import os
from typing import Any

import anthropic

from retail_audit.core.errors import InputError
from retail_audit.core.model import FINISHED, OFF_SCHEMA, REFUSED, TOKEN_LIMIT, Message, Reply, Request
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models.hosted.base import Body, HostedModel, address_of, whole_number, with_options
from retail_audit.models.registry import server_address
from retail_audit.models.retry import Transient

log = logging.getLogger(__name__)

_ENDINGS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), FINISHED),
    "max_tokens": TOKEN_LIMIT,
    "model_context_window_exceeded": TOKEN_LIMIT,
    "pause_turn": TOKEN_LIMIT,
    "refusal": REFUSED,
    "schema_enforcement_failed": OFF_SCHEMA,
}
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class AnthropicModel(HostedModel):
    key_variable = "ANTHROPIC_API_KEY"

    def __init__(self, name: str, model: ModelSettings, backend: BackendSettings) -> None:
        base_url = server_address(model.name, backend)
        key = os.environ.get(self.key_variable, "").strip()
        if not (key or backend.base_url):
            raise InputError(f"Set {self.key_variable}.")
        address = address_of(base_url)
        client = anthropic.Anthropic(api_key=key or "none", timeout=backend.timeout, max_retries=0, **address)
        super().__init__(anthropic, client, name)
        self._thinking: dict[str, str] | None = {"type": "disabled"}

    def _body(self, request: Request) -> Body:
        if request.choices or request.temperature is not None:
            raise InputError("Anthropic's models have no temperature or token probabilities.")
        fields: dict[str, Any] = {
            "thinking": self._thinking,
            "system": "\n\n".join(message.text for message in request.messages if message.role == "system") or None,
        }
        if request.schema is not None:
            fields["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
        messages = [{"role": one.role, "content": _content(one)} for one in request.messages if one.role != "system"]
        required = {"max_tokens": request.max_tokens, "messages": messages, "model": self._name}
        return required | with_options(fields, request)

    def _create(self, client: Any, body: Body) -> Any:
        required = {name: body[name] for name in ("max_tokens", "messages", "model")}
        return client.messages.with_raw_response.create(**required, extra_body=body)

    def _adapt(self, request: Request, body: Body, status: int, complaint: str) -> bool:
        if status != 400 or "thinking" not in body.keys() - request.options.keys() or "thinking" not in complaint:
            return False
        log.warning("This model's thinking cannot be turned off, and counts toward --max-tokens.")
        self._thinking = None
        return True

    def _read(self, request: Request, body: Any) -> Reply:
        usage = body.get("usage") or {}
        thoughts = [block.get("thinking") or "[hidden]" for block in body["content"] if "thinking" in block["type"]]
        reply = Reply(
            text="".join(block["text"] for block in body["content"] if block["type"] == "text") or None,
            stop_reason=_ENDINGS.get(body["stop_reason"], FINISHED),
            input_tokens=sum(whole_number(usage.get(name)) for name in _INPUT_COUNTS),
            output_tokens=whole_number(usage.get("output_tokens")),
            served_by=str(body["model"]) if body.get("model") else None,
            reasoning="\n".join(thoughts) or None,
        )
        if body["stop_reason"] not in _ENDINGS:
            raise Transient(f"{self._host} gave up on a reply ({self._quote(body['stop_reason'])})", billed=reply)
        return reply


def _content(message: Message) -> Any:
    sources = [
        {"type": "base64", "media_type": "image/png", "data": base64.b64encode(png).decode()} for png in message.images
    ]
    parts: list[Any] = [{"type": "image", "source": source} for source in sources]
    return [*parts, {"type": "text", "text": message.text}] if parts else message.text
