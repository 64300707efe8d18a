"""The settings of a language model, and of the back end that runs it."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from retail_audit.core.arguments import archivable_options
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.settings.fields import (
    check_choice,
    check_number,
    check_switches,
    check_texts,
    check_whole,
)

REPLY_MODES = ("free", "forced", "action", "json")
INPUTS = ("text", "chart", "joint")
PRICE_LISTS = ("closes", "minutes")
DTYPES = ("float32", "bfloat16", "float16")
POLICY_PACING = ("batch_size", "timeout", "retries")  # The back-end settings that some policies take too.
_ENGINE_OPTIONS = (
    *("gpu_memory_utilization", "kv_cache_memory_bytes", "cpu_offload_gb", "max_num_seqs", "max_num_batched_tokens"),
    *("enforce_eager", "pipeline_parallel_size", "distributed_executor_backend", "disable_custom_all_reduce"),
    *("language_model_only", "limit_mm_per_prompt", "download_dir"),
)


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """A language model, and how it is asked. All of it is part of a run's identity.

    Attributes:
        name: `hf:NAME_OR_FOLDER`, `vllm:NAME_OR_FOLDER`, `openai:NAME` or `anthropic:NAME`, or a function
            from prompt to text as `file.py:name` or `py:module:name`.
        input: "text" (a list of prices), "chart", or "joint" (the chart, then the list).
        reply: "free" (a memo and an ACTION line), "forced" (a memo, then the likelier action),
            "action" (the likelier action alone) or "json" (a memo and an action, under a schema).
        price_list: List each interval's close ("closes") or every minute ("minutes").
        chart_minutes: The chart's trailing window. None shows the whole day so far.
        summary: Add a sentence that states the last interval's move. The paper has none.
        consistency: With memory, tell the model to stay consistent with its notes.
        template: The path of a Jinja template to use in place of the built-in prompt.
        max_tokens: The limit on each written reply. None is 160, or 320 with a chart.
        temperature: None is 0, which is greedy, wherever the back end has a temperature.
        revision: A branch, tag or commit on the model hub. None takes the main branch.
        dtype: None picks the fastest type that the hardware supports.
        options: More fields for each hosted request or for vLLM's sampling, such as {"top_p": 0.8}.
        latent: The path of a latent channel that was trained through this model, for `hf:` and `vllm:`.
    """

    name: str
    input: str = "text"
    reply: str = "free"
    price_list: str = "closes"
    chart_minutes: int | None = None
    summary: bool = False
    consistency: bool = False
    template: str | os.PathLike[str] | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    revision: str | None = None
    dtype: str | None = None
    options: Mapping[str, Any] | None = None
    latent: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        check_texts(self, "name", "revision")
        check_choice(self, "input", INPUTS)
        check_choice(self, "reply", REPLY_MODES)
        check_choice(self, "price_list", PRICE_LISTS)
        check_switches(self, "summary", "consistency")
        if self.dtype is not None:
            check_choice(self, "dtype", DTYPES)
        for name, least in (("max_tokens", 1), ("chart_minutes", 2)):
            if getattr(self, name) is not None:
                check_whole(self, name, least)
        if self.temperature is not None:
            check_number(self, "temperature", 0)
        if self.options is not None:
            object.__setattr__(self, "options", archivable_options(self.options) or None)


@dataclass(frozen=True, kw_only=True)
class BackendSettings:
    """Where and how fast a model runs, and what it may cost. Any of it may change when a run resumes.

    `batch_size`, `timeout` and `retries` also apply to the policies that have a use for them.

    Attributes:
        batch_size: Stock-days worked on at once. None suits the back end or the kind of policy.
        base_url: The address of a hosted back end's server.
        timeout: Seconds to wait on a hosted call, an outside agent or async code.
        retries: Further tries of a hosted call or a URL agent after a rate limit or an outage.
        device: "cpu", "cuda", "cuda:1" or "mps", for `hf:`. None takes a GPU if there is one.
        tensor_parallel: The number of GPUs that vLLM splits the model over.
        context: The tokens that vLLM allows a prompt and its reply, or that a compatible server is known to.
        engine_options: Those arguments of vLLM's engine that set only its memory and speed.
        input_price: The price of a million input tokens of a hosted model.
        output_price: The price of a million output tokens.
        max_cost: Stop, resumably, before the run costs more than this.
        allow_failures: Go on even if nearly every reply fails.
    """

    batch_size: int | None = None
    base_url: str | None = field(default=None, repr=False)
    timeout: float = 120.0
    retries: int = 6
    device: str | None = None
    tensor_parallel: int = 1
    context: int | None = None
    engine_options: Mapping[str, Any] | None = None
    input_price: float | None = None
    output_price: float | None = None
    max_cost: float | None = None
    allow_failures: bool = False

    def __post_init__(self) -> None:
        check_texts(self, "base_url", "device")
        check_switches(self, "allow_failures")
        check_number(self, "timeout", 0.001)
        check_whole(self, "retries", 0)
        check_whole(self, "tensor_parallel", 1)
        for name in ("batch_size", "context"):
            if getattr(self, name) is not None:
                check_whole(self, name, 1)
        if self.engine_options is not None:
            object.__setattr__(self, "engine_options", archivable_options(self.engine_options) or None)
        for name in (self.engine_options or {}).keys() - set(_ENGINE_OPTIONS):
            raise unknown_name("engine option", name, _ENGINE_OPTIONS, "Others could change answers, unrecorded.")
        money = [name for name in ("input_price", "output_price", "max_cost") if getattr(self, name) is not None]
        for name in money:
            check_number(self, name, 0)
        if money and (self.input_price is None or self.output_price is None):
            raise InputError("A cost needs both --input-price and --output-price, each for a million tokens.")
        if self.base_url is not None and not is_address(self.base_url):
            raise InputError("base-url is not a web address. Give one like http://127.0.0.1:8000/v1.")

    def refuse_unused(self, user: str, used: Collection[str]) -> None:
        """Refuse a setting that was changed from its default, and is not among those `used`."""
        for name, value in vars(self).items():
            if name not in used and value != getattr(BackendSettings, name):
                raise InputError(f"{user} has no use for --{name.replace('_', '-')}. Leave it out.")


def is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False
