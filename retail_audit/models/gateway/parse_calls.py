"""Reads the calls that pass through the gateway, whole or streamed, for the archive and the bill."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from retail_audit.core.json_nesting import read_json
from retail_audit.core.model import FINISHED, TOKEN_LIMIT, Message, Reply, Request
from retail_audit.models.budget import most_tokens
from retail_audit.models.hosted import services
from retail_audit.models.hosted.services import ANTHROPIC_INPUT_COUNTS, token_count

MALFORMED = (ValueError, LookupError, TypeError, AttributeError)
BROKE_DOWN = "the service broke down"
UNSTATED_LIMIT = 4096  # What a reply is taken to run to, if its request sets no limit.
_IMAGE, _TOKEN = "[image]", "[token]"
_PROMPTS = {"system": "system", "instructions": "system", "messages": "user", "input": "user", "prompt": "user"}
_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_ENDINGS = {
    **services.OPENAI.endings,
    **services.ANTHROPIC.endings,
    "completed": FINISHED,
    "max_output_tokens": TOKEN_LIMIT,
    **dict.fromkeys(("error", "abort", "insufficient_system_resource", "failed", "cancelled"), BROKE_DOWN),
    **dict.fromkeys(("in_progress", "queued"), ""),
}


@dataclass(frozen=True)
class Asked:
    """A request as text. `options` is the JSON of its other fields, such as the model and the tools."""

    prompt: str
    options: str = "{}"
    most_output: int = UNSTATED_LIMIT

    @classmethod
    def of(cls, content: bytes) -> Self:
        """Read a request. One in no known shape is kept as it is, and the service may make of it what it can."""
        try:
            body = read_json(content)
            prompt = "\n\n".join(turn for name, role in _PROMPTS.items() for turn in _turns(body.get(name), role))
            options = json.dumps({name: value for name, value in body.items() if name not in _PROMPTS})
            limit = max(token_count(body.get(name)) for name in _LIMITS) or UNSTATED_LIMIT
        except MALFORMED:
            return cls(content.decode(errors="replace"))
        return cls(prompt, options, limit * (token_count(body.get("n")) or 1))

    @property
    def request(self) -> Request:
        return Request((Message("user", self.prompt),))

    @property
    def most_input(self) -> int:
        """A high estimate of its tokens."""
        return tokens_in(self.prompt.replace(_TOKEN, "a") + self.options, self.prompt.count(_IMAGE))


def tokens_in(text: str, images: int = 0) -> int:
    return most_tokens(Request((Message("user", text, (b"",) * images),)))


def _turns(value: Any, role: str) -> Iterator[str]:
    """Each message under its speaker's name."""
    if isinstance(value, list) and any(isinstance(one, dict) and "role" in one for one in value):
        for one in value:
            speaker = one.get("role") or ("tool" if "output" in one else "assistant")
            yield f"[{speaker}]\n{_spelled(one)}"
    elif value:
        yield f"[{role}]\n{_spelled(value)}"


def _spelled(part: Any) -> str:
    """Any content as text, in either service's shapes. Images, files and thinking are left out."""
    if isinstance(part, list):
        separator = " " if part and isinstance(part[0], int) else "\n"
        return separator.join(filter(None, map(_spelled, part)))
    if not isinstance(part, dict):
        return _TOKEN if isinstance(part, int) else str(part or "")
    kind, tool = str(part.get("type")), part.get("function") or part
    if kind in _THOUGHTS:
        return ""
    if "image" in kind:
        return _IMAGE
    if kind in ("file", "input_file", "document", "input_audio"):
        return f"[{kind}]"
    if "name" in tool and "role" not in tool and tool.keys() & {"arguments", "input"}:
        given = tool.get("arguments", tool.get("input"))
        return _tool_call(tool["name"]) + (given if isinstance(given, str) else json.dumps(given))
    held = [part[name] for name in ("text", "content", "refusal", "output", "tool_calls") if name in part]
    return _spelled(held) if held else json.dumps(part)


def _tool_call(name: str) -> str:
    return f"[calls {name}] "


def events_in(stream: bytes) -> Iterator[Any]:
    """The JSON objects of a stream of server-sent events."""
    for line in stream.splitlines():
        if line.startswith(b"data:"):
            with suppress(ValueError):  # The last line may be cut, and OpenAI's is no JSON.
                yield read_json(line[5:])


def is_error(event: Any) -> bool:
    """Whether a stream's event says that the service has failed, in any service's shape."""
    return isinstance(event, dict) and (event.get("type") == "error" or bool(event.get("error")))


def completion(events: Iterable[Any]) -> Reply:
    """Read a chat completion or a plain one."""
    texts: dict[tuple[int, int], str] = defaultdict(str)  # By choice, and then its text or one of its tool calls.
    usage: Mapping[str, Any] = {}
    thoughts, ending, model = "", None, None
    for event in events:
        usage, model = event.get("usage") or usage, event.get("model") or model
        if event.get("error"):
            ending = "error"
        for choice in event.get("choices") or ():
            part, number = choice.get("message") or choice.get("delta") or {}, choice.get("index") or 0
            texts[number, -1] += _spelled(part.get("content") or part.get("refusal") or choice.get("text"))
            thoughts += _spelled(part.get("reasoning") or part.get("reasoning_content"))
            for place, tool in enumerate(part.get("tool_calls") or ()):
                called = tool.get("function") or tool.get("custom") or {}
                opening = _tool_call(called["name"]) if called.get("name") else ""
                given = _spelled(called.get("arguments") or called.get("input"))
                texts[number, tool.get("index", place)] += opening + given
            ending = choice.get("finish_reason") or ending
    if not texts:
        raise ValueError("It has no choices.")
    text = _spelled([texts[place] for place in sorted(texts)])
    return _reply(text, thoughts, ending, model, usage, ["prompt_tokens"], "completion_tokens")


def response(events: Iterable[Any]) -> Reply:
    """Read a reply of OpenAI's Responses API. Its stream ends with the whole of it."""
    whole: Any = {}
    so_far = ""
    for event in events:
        if event.get("type") == "response.output_text.delta":
            so_far += event["delta"]
        whole = event if "output" in event else event.get("response") or whole
    output = whole["output"] or []
    thoughts = _spelled([one.get("content") or one.get("summary") for one in output if one.get("type") in _THOUGHTS])
    ending = (whole.get("incomplete_details") or {}).get("reason") or whole.get("status")
    text, usage = _spelled(output) or so_far, whole.get("usage") or {}
    return _reply(text, thoughts, ending, whole.get("model"), usage, ["input_tokens"], "output_tokens")


def message(events: Iterable[Any]) -> Reply:
    """Read a reply of Anthropic's Messages API."""
    whole: dict[str, Any] = {}
    blocks: list[dict[str, Any]] = []
    usage: dict[str, Any] = {}
    for event in events:
        kind, delta = event.get("type"), event.get("delta") or {}
        if kind == "message_start" or "content" in event:
            whole = event.get("message") or event
            blocks, usage = list(whole["content"]), dict(whole.get("usage") or {})
            if kind == "message_start":
                usage.pop("output_tokens", None)  # It is only the count so far.
        elif kind == "content_block_start":
            blocks.append(dict(event["content_block"]))
        elif kind == "content_block_delta":
            block = blocks[event["index"]]
            for field, name in (("text", "text"), ("thinking", "thinking"), ("partial_json", "arguments")):
                if delta.get(field):
                    block[name] = block.get(name, "") + delta[field]
        elif kind == "message_delta":
            whole |= delta
            usage |= {name: value for name, value in (event.get("usage") or {}).items() if value}
    if not whole:
        raise ValueError("It has no message.")
    thoughts = _spelled([block.get("thinking") for block in blocks])
    ending, model = whole.get("stop_reason"), whole.get("model")
    return _reply(_spelled(blocks), thoughts, ending, model, usage, ANTHROPIC_INPUT_COUNTS, "output_tokens")


def embeddings(events: Iterable[Any]) -> Reply:
    """Read how many vectors came. They are not kept."""
    [body] = events
    tokens = token_count((body.get("usage") or {}).get("prompt_tokens"))
    return Reply(f"[embeddings: {len(body['data']):,}]", input_tokens=tokens)


def _reply(
    text: str, thoughts: str, ending: Any, model: Any, usage: Mapping[str, Any], inputs: Iterable[str], output: str
) -> Reply:
    """The reply with our word for its ending, or "" for none. Its counts are 0 unless the service gave both."""
    ending = str(ending or "").lower()
    read, written = sum(token_count(usage.get(name)) for name in inputs), token_count(usage.get(output))
    if output not in usage or not read:
        read = written = 0
    served_by = str(model) if model else None
    return Reply(text or None, _ENDINGS.get(ending, ending), read, written, None, served_by, thoughts or None)
