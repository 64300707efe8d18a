"""The `openai:` back end, for OpenAI and for servers that speak its chat-completions protocol."""

import base64
import logging
import math
import os
import re
from dataclasses import replace
from typing import Any

import openai

from retail_audit.core.errors import InputError
from retail_audit.core.model import FINISHED, REFUSED, TOKEN_LIMIT, Message, Reply, Request
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models.budget import fewest_tokens, most_tokens
from retail_audit.models.hosted.base import Body, HostedModel, address_of, whole_number, with_options
from retail_audit.models.registry import server_address
from retail_audit.models.retry import Transient

log = logging.getLogger(__name__)

# With the names that compatible servers use. Any other ending is the service's own trouble.
_ENDINGS = {
    **dict.fromkeys(("stop", "stop_sequence", "eos", "eos_token", "end_turn", "tool_calls", "function_call"), FINISHED),
    **dict.fromkeys(("length", "model_length", "max_tokens", "repetition"), TOKEN_LIMIT),
    "content_filter": REFUSED,
}
_SMALLEST_CUT = 256  # No real context is so short that a prompt would be cut to less.
_DECORATION = re.compile(r"[\s*_]")


class OpenAiModel(HostedModel):
    key_variable = "OPENAI_API_KEY"

    def __init__(self, name: str, model: ModelSettings, backend: BackendSettings) -> None:
        base_url = server_address(model.name, backend)
        key = os.environ.get(self.key_variable, "").strip()
        if not (key or base_url):
            raise InputError(f"Set {self.key_variable}, or give the --base-url of your own server.")
        client = openai.OpenAI(api_key=key or "none", timeout=backend.timeout, max_retries=0, **address_of(base_url))
        super().__init__(openai, client, name)
        self._context = backend.context
        # Ollama ignores the newer name without a word, and OpenAI's reasoning models refuse the older.
        self._limit_field = "max_tokens" if base_url else "max_completion_tokens"
        self._effort: str | None = "none"
        # By the number of images: the fewest tokens of the longest prompt so far, and the server's count of it.
        self._longest: dict[int, tuple[int, int]] = {}
        self._doubted = False

    def _body(self, request: Request) -> Body:
        fields: dict[str, Any] = {
            self._limit_field: request.max_tokens,
            "temperature": request.temperature,
            "seed": request.seed // 2,  # Some servers take a signed 32-bit seed.
            "reasoning_effort": self._effort,
        }
        if request.choices:
            fields |= {"logprobs": True, "top_logprobs": 20}
        if request.schema is not None:
            schema = {"name": "reply", "strict": True, "schema": request.schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        messages = [{"role": message.role, "content": _content(message)} for message in request.messages]
        return {"model": self._name, "messages": messages, **with_options(fields, request)}

    def _create(self, client: Any, body: Body) -> Any:
        # The SDK sends `extra_body` as it is, and would walk `messages` against every type of message.
        return client.chat.completions.with_raw_response.create(model=self._name, messages=[], extra_body=body)

    def _adapt(self, request: Request, body: Body, status: int, complaint: str) -> bool:
        if status not in (400, 422):
            return False
        if "reasoning_effort" in body.keys() - request.options.keys() and "reasoning_effort" in complaint:
            log.info("This model does not take reasoning_effort=none, so any thinking that it does stays on.")
            self._effort = None
        elif "max_tokens" in body and "max_completion_tokens" in complaint and "context" not in complaint:
            self._limit_field = "max_completion_tokens"
        else:
            return False
        return True

    def _read(self, request: Request, body: Any) -> Reply:
        choice, usage = body["choices"][0], body.get("usage") or {}
        text, ending = choice["message"].get("content"), choice.get("finish_reason")
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        if refusal := choice["message"].get("refusal"):
            text, ending = str(refusal), "content_filter"
        reply = Reply(
            text=text,
            stop_reason=_ENDINGS.get(str(ending).lower(), FINISHED),
            input_tokens=whole_number(usage.get("prompt_tokens")),
            output_tokens=whole_number(usage.get("completion_tokens")),
            served_by=str(body["model"]) if body.get("model") else None,
            reasoning=_reasoning(choice["message"], usage),
        )
        if not (str(ending).lower() in _ENDINGS or (text and not ending)) or not isinstance(text, str | None):
            raise Transient(f"{self._host} gave up on a reply ({self._quote(ending)})", billed=reply)
        self._check_whole_prompt(request, reply.input_tokens)
        if not (request.choices and text) or reply.stop_reason == REFUSED:
            return reply
        tokens = (choice.get("logprobs") or {}).get("content")
        if not tokens or not tokens[0].get("top_logprobs"):
            raise InputError(f"{self._host} ignores logprobs, so P(long) cannot be read. Use --reply free or json.")
        return replace(reply, probabilities=_probabilities(request, tokens))

    def _check_whole_prompt(self, request: Request, counted: int) -> None:
        """Stop if the server counted too few tokens for this prompt, or far fewer than for a shorter one."""
        fewest, images = fewest_tokens(request), len(request.images)
        earlier_fewest, earlier_counted = longest = self._longest.get(images, (0, 0))
        if not counted or (self._context and most_tokens(request) + request.max_tokens <= self._context):
            return
        if counted >= 0.75 * fewest and not (fewest >= earlier_fewest and counted < 0.7 * earlier_counted):
            self._longest[images] = max(longest, (fewest, counted))
            return
        finding = f"{self._host} counted only {counted:,} tokens in a prompt of over {max(fewest, earlier_counted):,}"
        if counted >= _SMALLEST_CUT:
            raise InputError(
                f"{finding}, so it cuts long prompts. Raise its context (for Ollama, OLLAMA_CONTEXT_LENGTH). "
                "If only its count is wrong, state its context with --context."
            )
        if not self._doubted:
            self._doubted = True
            log.warning("%s. Either it cuts prompts, or its usage figures are wrong.", finding)


def _content(message: Message) -> Any:
    urls = ["data:image/png;base64," + base64.b64encode(png).decode() for png in message.images]
    parts: list[Any] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [*parts, {"type": "text", "text": message.text}] if parts else message.text


def _reasoning(message: Any, usage: Any) -> str | None:
    hidden = whole_number((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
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
