"""The `openai:` back end, for OpenAI and for servers that speak its chat-completions protocol."""

import base64
import logging
import math
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import openai

from retail_audit.core.errors import InputError
from retail_audit.core.model import REFUSED, Message, Reply, Request
from retail_audit.core.policy import MOST_REPLY_BYTES
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models.budget import UnfitService, billed_for, fewest_tokens, most_tokens
from retail_audit.models.hosted import services
from retail_audit.models.hosted.base import HostedModel
from retail_audit.models.hosted.connection import Connection
from retail_audit.models.hosted.services import Body, token_count
from retail_audit.models.registry import server_address

log = logging.getLogger(__name__)

_KEY = "OPENAI_API_KEY"
_SMALLEST_CUT = 256  # No real context is so short that a prompt would be cut to less.
_DECORATION = re.compile(r"[\s*_]")


def connect(base_url: str | None, timeout: float, most_bytes: int, missing: str) -> Connection:
    """A connection to OpenAI or a compatible server. `missing` is the error if there is neither key nor address."""
    key = os.environ.get(_KEY, "").strip()
    if not (key or base_url):
        raise InputError(missing)
    return Connection(openai, partial(openai.OpenAI, api_key=key or "none"), _KEY, base_url, timeout, most_bytes)


class OpenAiModel(HostedModel):
    dialect = services.OPENAI

    def __init__(self, name: str, model: ModelSettings, backend: BackendSettings) -> None:
        base_url = server_address(model.name, backend)
        missing = f"Set {_KEY}, or give the --base-url of your own server."
        super().__init__(connect(base_url, backend.timeout, MOST_REPLY_BYTES, missing), name, backend)
        self._context = backend.context
        self._limit_field = "max_tokens" if base_url else "max_completion_tokens"
        self._thinking_off = services.COMPATIBLE_THINKING_OFF if base_url else services.OPENAI_THINKING_OFF
        # By the number of images: the fewest tokens of the longest prompt so far, and the server's count of it.
        self._longest: dict[int, tuple[int, int]] = {}
        self._doubted = False

    def _fields(self, request: Request) -> Body:
        fields: Body = {
            "model": self._name,
            "messages": [{"role": message.role, "content": _content(message)} for message in request.messages],
            self._limit_field: request.max_tokens,
            "temperature": request.temperature,
            "seed": request.seed // 2,  # Some servers take a signed 32-bit seed.
        }
        if not _sets_thinking(request.options):
            fields |= self._thinking_off
        if request.choices:
            fields |= {"logprobs": True, "top_logprobs": services.TOP_LOGPROBS}
        if request.schema is not None:
            schema = {"name": "reply", "strict": True, "schema": request.schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        return fields

    def _create(self, body: Body, client: Any) -> Any:
        # The SDK sends `extra_body` as it is, and would walk `messages` against every type of message.
        return client.chat.completions.with_raw_response.create(model=self._name, messages=[], extra_body=body)

    def _read(self, body: Any) -> Reply:
        choice, usage = body["choices"][0], body.get("usage") or {}
        ending = choice.get("finish_reason")
        message = (choice.get("message") or {}) if ending == "content_filter" else choice["message"]
        text = message.get("content")
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        if refusal := message.get("refusal"):
            text, ending = str(refusal), "content_filter"
        return Reply(
            text=text,
            stop_reason=str(ending or ""),
            input_tokens=token_count(usage.get("prompt_tokens")),
            output_tokens=token_count(usage.get("completion_tokens")),
            served_by=str(body["model"]) if body.get("model") else None,
            reasoning=_reasoning(message, usage),
        )

    def _examine(self, request: Request, reply: Reply, body: Any) -> Reply:
        self._check_whole_prompt(request, reply)
        if not (request.choices and reply.text) or reply.stop_reason == REFUSED:
            return reply
        tokens = (body["choices"][0].get("logprobs") or {}).get("content")
        if not tokens or not tokens[0].get("top_logprobs"):
            problem = f"{self._host} ignores logprobs, so P(long) cannot be read. Use --reply free or json."
            raise UnfitService(problem, billed_for(reply))
        return replace(reply, probabilities=_probabilities(request, tokens))

    def _check_whole_prompt(self, request: Request, reply: Reply) -> None:
        """Stop if the server counted too few tokens for this prompt, or far fewer than for a shorter one."""
        counted, fewest, images = reply.input_tokens, fewest_tokens(request), len(request.images)
        earlier_fewest, earlier_counted = longest = self._longest.get(images, (0, 0))
        if not counted or (self._context and most_tokens(request) + request.max_tokens <= self._context):
            return
        if counted >= 0.75 * fewest and not (fewest >= earlier_fewest and counted < 0.7 * earlier_counted):
            self._longest[images] = max(longest, (fewest, counted))
            return
        finding = f"{self._host} counted only {counted:,} tokens in a prompt of over {max(fewest, earlier_counted):,}"
        if counted >= _SMALLEST_CUT:
            raise UnfitService(
                f"{finding}, so it cuts long prompts. Raise its context (for Ollama, OLLAMA_CONTEXT_LENGTH). "
                "If only its count is wrong, state its context with --context.",
                billed_for(reply),
            )
        if not self._doubted:
            self._doubted = True
            log.warning("%s. Either it cuts prompts, or its usage figures are wrong.", finding)


def _sets_thinking(options: Mapping[str, Any]) -> bool:
    for_template = options.get("chat_template_kwargs")
    names = [*options, *for_template] if isinstance(for_template, dict) else options
    return not services.THINKING_OPTIONS.isdisjoint(names)


def _content(message: Message) -> Any:
    urls = ["data:image/png;base64," + base64.b64encode(png).decode() for png in message.images]
    parts: list[Any] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [*parts, {"type": "text", "text": message.text}] if parts else message.text


def _reasoning(message: Any, usage: Any) -> str | None:
    hidden = token_count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
    text = str(message.get("reasoning") or message.get("reasoning_content") or "").strip()
    return text or (f"[{hidden} hidden tokens]" if hidden else None)


def _probabilities(request: Request, tokens: list[Any]) -> dict[str, float] | None:
    """The probability of each choice, at the token after the lead, if a choice stands there."""
    allowed, before = ("", _DECORATION.sub("", request.lead).upper()), ""
    for token in tokens:
        word = token["token"].strip()
        if word in request.choices and before in allowed:
            mass = dict.fromkeys(request.choices, 0.0)
            for spelling, logprob in {one["token"]: one["logprob"] for one in [*token["top_logprobs"], token]}.items():
                if spelling.strip() in mass:
                    mass[spelling.strip()] += math.exp(min(logprob, 0))
            total = sum(mass.values())
            return {choice: share / total for choice, share in mass.items()} if total > 0 else None
        before += _DECORATION.sub("", word).upper()
    return None
