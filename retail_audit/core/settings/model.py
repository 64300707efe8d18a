"""The settings of a language model, and of the back end that runs it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.files import FilePath
from retail_audit.core.settings.fields import Options, Settings, refuse_unused, setting

InputForm = Literal["text", "chart", "joint"]
ReplyMode = Literal["free", "forced", "action", "json"]
Dtype = Literal["float32", "bfloat16", "float16"]
LARGEST_BATCH = 65_536
POLICY_PACING = ("batch_size", "timeout", "retries")  # The back-end settings that some policies take too.
# Those that a policy takes once its own calls go through the gateway.
GATEWAY_SETTINGS = (
    *("gateway", "base_url", "timeout", "retries", "assume_finished"),
    *("input_price", "output_price", "embedding_price", "max_cost"),
)
NEEDS_PRICES = "A cost needs both --input-price and --output-price, each for a million tokens."
_ENGINE_OPTIONS = (
    *("gpu_memory_utilization", "kv_cache_memory_bytes", "cpu_offload_gb", "max_num_seqs", "max_num_batched_tokens"),
    *("enforce_eager", "pipeline_parallel_size", "distributed_executor_backend", "disable_custom_all_reduce"),
    *("language_model_only", "limit_mm_per_prompt", "download_dir"),
)


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    """A language model, and how it is asked. All of it is part of a run's identity.

    `name` is a back end and a model, such as `hf:NAME_OR_FOLDER` or `openai:NAME`, or a function from prompt to text
    as `file.py:name` or `py:module:name`.
    """

    name: str
    input: InputForm = setting("text", help="Show the model a list of prices (text), a chart, or both (joint).")
    reply: ReplyMode = setting(
        "free",
        help="How the model answers: a memo and an ACTION line (free); a memo, and then an action from its "
        "probabilities (forced); that action alone (action); or a memo and an action under a schema (json).",
    )
    price_list: Literal["closes", "minutes"] = setting(
        "closes", applies_to={"intraday"}, help="List each interval's price (closes) or every minute's (minutes)."
    )
    chart_minutes: int | None = setting(
        None,
        min=2,
        applies_to={"intraday"},
        help="Chart only this many of the latest minutes.",
        unset="the whole day so far",
    )
    summary: bool = setting(
        False, applies_to={"intraday"}, help="Add a sentence that states the last move. The paper has none."
    )
    consistency: bool = setting(
        False, applies_to={"intraday"}, help="With memory on, tell the model to stay consistent with its notes."
    )
    template: FilePath | None = setting(None, help="A Jinja template to use in place of the built-in prompt.")
    max_tokens: int | None = setting(
        None, min=1, help="The most tokens in each written reply.", unset="160, or 320 with a chart"
    )
    temperature: float | None = setting(
        None,
        help="The sampling temperature. 0 always takes the likeliest token.",
        unset="0, if the model takes it; none for anthropic:",
    )
    revision: str | None = setting(
        None, help="A local model's branch, tag or commit on the model hub.", unset="the main branch"
    )
    dtype: Dtype | None = setting(None, help="A local model's number type.", unset="the fastest on this hardware")
    options: Options | None = setting(
        None, help='More fields for each hosted request or for sampling in vLLM, such as {"top_p": 0.8}.'
    )
    latent: FilePath | None = setting(
        None, applies_to={"intraday"}, help="Add the soft tokens of a latent channel that was trained for this model."
    )


@dataclass(frozen=True, kw_only=True)
class BackendSettings(Settings):
    """Where and how fast a model runs, and what it may cost. Any of it may change when a run resumes.

    `batch_size`, `timeout` and `retries` also apply to the policies that have a use for them. With a `gateway`, so
    do the server's address, the prices and the cap.
    """

    batch_size: int | None = setting(
        None,
        min=1,
        limit=LARGEST_BATCH,
        help="How many decisions are worked on at once.",
        unset="to suit the model or policy",
    )
    base_url: str | None = setting(
        None, repr=False, help="The address of a hosted model's server, as http://127.0.0.1:8000/v1."
    )
    timeout: float = setting(
        120.0, min=0.001, help="The most seconds for one call to a hosted model, a command or URL agent, or async code."
    )
    retries: int = setting(6, help="How often to retry a hosted model or a URL agent after a rate limit or an outage.")
    device: str | None = setting(
        None, help="Where an hf: model runs: cpu, cuda, cuda:1 or mps.", unset="a GPU if there is one"
    )
    tensor_parallel: int = setting(1, min=1, help="The number of GPUs that vLLM splits the model over.")
    context: int | None = setting(
        None, min=1, help="The most tokens in a prompt and its reply, for vLLM or an OpenAI-compatible server."
    )
    engine_options: Options | None = setting(
        None, help="Arguments for vLLM's engine that affect only its memory and speed, as a JSON object."
    )
    input_price: float | None = setting(None, help="The price of a million input tokens.")
    output_price: float | None = setting(None, help="The price of a million output tokens.")
    max_cost: float | None = setting(None, help="Stop before the run costs more than this. It can then be resumed.")
    allow_failures: bool = setting(
        False, applies_to={"intraday", "backtest", "probe"}, help="Keep going even if nearly every reply fails."
    )
    embedding_price: float | None = setting(
        None,
        applies_to={"intraday", "backtest"},
        help="The price of a million tokens for an agent's hosted embedder.",
        unset="the input price",
    )
    assume_finished: bool = setting(
        False, help="For a server that sends no finish reasons or no token counts: take its replies as they come."
    )
    gateway: Literal["openai", "anthropic"] | None = setting(
        None,
        help="For a policy with a client of its own: pass its calls to this service through a gateway on this "
        "machine, which archives them and holds them to --max-cost.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown := (self.engine_options or {}).keys() - set(_ENGINE_OPTIONS):
            advice = "Others could change answers without being recorded."
            raise unknown_name("engine option", min(unknown), _ENGINE_OPTIONS, advice)
        prices = (self.input_price, self.output_price)
        capped_by = {*prices} if self.gateway else {*prices, self.embedding_price}
        if prices.count(None) == 1 or (self.max_cost is not None and capped_by == {None}):
            raise InputError(NEEDS_PRICES)
        if self.base_url is not None and not is_address(self.base_url):
            raise InputError("base-url is not a web address. Give one like http://127.0.0.1:8000/v1.")

    def refuse_unused(self, user: str, used: Collection[str]) -> None:
        """Refuse a setting that was changed from its default, and is not among those `used`."""
        refuse_unused(self, user, used)


def is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False
