"""What is peculiar to each service, as data: the words of its errors, and the fields that it wants or refuses.

An address does not say which service is behind it, so each is known by what it answers. Patterns are searched for in
an error's JSON, in lower case.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from retail_audit.core.model import FINISHED, OFF_SCHEMA, REFUSED, TOKEN_LIMIT

Body = dict[str, Any]
_LARGEST_COUNT = 10**9


def token_count(value: Any) -> int:
    """A count from a service's usage figures, or 0 where it gives none that could be true."""
    return value if type(value) is int and 0 < value < _LARGEST_COUNT else 0


class Fault(Enum):
    BILLING = auto()
    FILTERED = auto()
    KEY = auto()
    RATE = auto()
    OUTAGE = auto()
    LENGTH = auto()
    NOT_FOUND = auto()
    SETTING = auto()


_CLIENT = range(400, 500)
# The first row that has the error's status, and whose pattern is in it, names the fault. Any other is a SETTING.
_FAULTS: list[tuple[Fault, Collection[int], str]] = [
    (Fault.BILLING, [402], ""),
    (Fault.BILLING, _CLIENT, r"insufficient_quota|billing_(not_active|error)"),  # OpenAI
    (Fault.BILLING, _CLIENT, r"spend_limit|usage_limit_exceeded"),  # OpenAI, Anthropic
    (Fault.BILLING, _CLIENT, r"credit.balance|reached your specified .*usage limits"),  # Anthropic
    (Fault.FILTERED, [400], r"content_filter|responsibleaipolicyviolation"),  # Azure
    (Fault.FILTERED, [400], r"content_policy_violation|flagged as potentially violating"),  # OpenAI
    (Fault.FILTERED, [400], r"blocked by content filtering"),  # Anthropic
    (Fault.FILTERED, [400], r"content exists risk|data_?inspection_?failed"),  # DeepSeek, Alibaba
    (Fault.FILTERED, [403], r"input was flagged"),  # OpenRouter
    (Fault.KEY, [401, 403], ""),
    (Fault.RATE, [429], ""),
    (Fault.RATE, range(400, 600), r"rate.limit|per.minute"),
    (Fault.OUTAGE, [408, 409, 499, 500, *range(502, 600)], ""),
    (Fault.LENGTH, [413], ""),
    (Fault.LENGTH, _CLIENT, r"context.(length|size|window)|maximum (model )?length|prompt is too long"),
    (Fault.NOT_FOUND, [404], ""),
]


def fault_of(status: int, complaint: str) -> Fault:
    found = (fault for fault, statuses, pattern in _FAULTS if status in statuses and re.search(pattern, complaint))
    return next(found, Fault.SETTING)


@dataclass(frozen=True)
class Concession:
    """How to give way when a service refuses a field that we chose.

    Attributes:
        field: Its name in the request.
        refusal: An error that refuses it.
        hint: An error that may be about it. This is heeded only until the service has answered once.
        instead: The values to try after ours. None leaves the field out.
        renamed: Its other name, under which our value is tried instead.
    """

    field: str
    refusal: str
    hint: str | None = None
    instead: tuple[Any, ...] = (None,)
    renamed: str | None = None


@dataclass(frozen=True)
class Dialect:
    """One protocol, with the variations of the services that speak it.

    Attributes:
        endings: What each finish reason means. Any other, or none, is the service's own trouble.
        concessions: In the order in which they are made, if an error names several fields.
    """

    endings: Mapping[str, str]
    concessions: tuple[Concession, ...]


_ANY_ERROR = ""
TOP_LOGPROBS = 5  # The most that OpenAI's newer models, and some of Azure's deployments, will list.
OPENAI_THINKING_OFF: Body = {"reasoning_effort": "none"}  # Ollama and OpenRouter take it too.
# A compatible server is sent every switch, since most ignore those that they do not know.
COMPATIBLE_THINKING_OFF: Body = {
    **OPENAI_THINKING_OFF,
    "chat_template_kwargs": {"enable_thinking": False},  # llama.cpp, vLLM
    "thinking": {"type": "disabled"},  # DeepSeek
    "enable_thinking": False,  # Alibaba
}
# With one of these in the user's options, or in their `chat_template_kwargs`, we send no switch of our own.
THINKING_OPTIONS = frozenset({"reasoning_effort", "reasoning", "thinking", "enable_thinking"})
OPENAI = Dialect(
    endings={
        **dict.fromkeys(("stop", "stop_sequence", "eos", "eos_token", "end_turn"), FINISHED),
        **dict.fromkeys(("tool_calls", "function_call"), FINISHED),
        **dict.fromkeys(("length", "model_length", "max_tokens", "repetition"), TOKEN_LIMIT),
        "content_filter": REFUSED,
    },
    concessions=(
        # Ollama ignores the newer name without a word, and OpenAI's reasoning models refuse the older.
        Concession("max_tokens", r"max_completion_tokens", renamed="max_completion_tokens"),
        # The second wording is OpenRouter's.
        Concession("reasoning_effort", r"reasoning.effort|reasoning is mandatory", hint=r"reasoning|thinking"),
        Concession("chat_template_kwargs", r"chat_template_kwargs", hint=_ANY_ERROR),
        Concession("enable_thinking", r"enable_thinking", hint=_ANY_ERROR),
        Concession("thinking", r"\bthinking\b", hint=_ANY_ERROR),
        Concession("response_format", r"response_format|json_schema", instead=({"type": "json_object"},)),  # DeepSeek
        Concession("seed", r"\bseed\b"),  # Gemini
        Concession("temperature", r"\btemperature\b"),  # OpenAI's models that always reason
    ),
)

ANTHROPIC_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
ANTHROPIC_THINKING_OFF: Body = {"thinking": {"type": "disabled"}}
# The SDK's own version of the API refuses these fields, so a request that has one is made under an older version.
ANTHROPIC_SAMPLING = frozenset({"temperature", "top_p", "top_k"})
ANTHROPIC_SAMPLING_HEADERS = {"anthropic-version": "2023-06-01"}
ANTHROPIC = Dialect(
    endings={
        **dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), FINISHED),
        **dict.fromkeys(("max_tokens", "model_context_window_exceeded", "pause_turn"), TOKEN_LIMIT),
        "refusal": REFUSED,
        "schema_enforcement_failed": OFF_SCHEMA,
    },
    concessions=(Concession("thinking", r"thinking", instead=({"type": "between_tools"}, None)),),  # Sonnet 5.5
)
