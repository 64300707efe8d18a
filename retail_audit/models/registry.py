"""The model back ends, what each can do, and how a model's name leads to one. Each is imported on first use."""

import os
import platform
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from retail_audit.core.errors import InputError, require_extra, unknown_name
from retail_audit.core.settings.fields import refuse_unused
from retail_audit.core.settings.model import NEEDS_PRICES, BackendSettings, ModelSettings
from retail_audit.models.local import revisions

if TYPE_CHECKING:  # The help reads this module, and must not wait for numpy.
    from retail_audit.core.model import Backend

FUNCTION = "py"
OWN_FUNCTION = "For a function of your own, give file.py:name or py:module:name."
_WEIGHTS = ("revision", "dtype", "latent", "temperature")
_SERVICE = ("options", "base_url", "timeout", "retries", "input_price", "output_price", "max_cost", "assume_finished")
_PACKAGES = ("retail-audit", "numpy", "pandas", "exchange_calendars", "pillow")


@dataclass(frozen=True)
class BackEnd:
    """One way to run a model.

    Attributes:
        target: "module:name" of a callable that takes the model's name there, its `ModelSettings` and the
            `BackendSettings`, and returns an object with `complete` and `close`.
        example: What follows the prefix, as the help shows it.
        extra: The extra that installs `packages`.
        batch_size: The episodes worked on at once, unless the user says otherwise.
        honours: The settings that it takes, of those that only some back ends do. The others are refused.
        weights: It loads weights on this machine, so a run pins their revision.
        threaded: Each call waits on something else, so calls go one to a thread, and are retried.
        prefill: It can go on from the start of a reply that we wrote.
        probabilities: It reports the probability of each choice.
        draws_choices: The choice is drawn here, from those probabilities at the temperature and with no other filter.
        length_limits: It holds the texts in a JSON reply to the lengths that the schema gives.
        optional_temperature: The option {"temperature": null} leaves the temperature out of its requests.
        default_temperature: What it is sent if the user gives none.
        restarts_for_latent: Whether it takes soft tokens is fixed as it loads.
        address_variable: The environment variable that may hold its server's address.
    """

    target: str
    example: str = "NAME"
    extra: str = ""
    packages: tuple[str, ...] = ()
    batch_size: int = 16
    honours: tuple[str, ...] = ()
    weights: bool = False
    threaded: bool = False
    prefill: bool = False
    probabilities: bool = False
    draws_choices: bool = False
    length_limits: bool = False
    optional_temperature: bool = False
    default_temperature: float | None = 0.0
    restarts_for_latent: bool = False
    address_variable: str = ""

    @property
    def paid(self) -> bool:
        return "max_cost" in self.honours


_LOCAL = BackEnd(
    "", "NAME_OR_FOLDER", weights=True, prefill=True, probabilities=True, draws_choices=True, length_limits=True
)
BACK_ENDS = {
    "hf": replace(
        _LOCAL,
        target="retail_audit.models.hf.model:HuggingFaceModel.load",
        extra="local",
        packages=("torch", "transformers"),
        honours=(*_WEIGHTS, "device"),
    ),
    "vllm": replace(
        _LOCAL,
        target="retail_audit.models.local.vllm:VllmModel",
        extra="vllm",
        packages=("vllm",),
        batch_size=256,
        honours=(*_WEIGHTS, "options", "tensor_parallel", "context", "engine_options"),
        restarts_for_latent=True,
    ),
    "openai": BackEnd(
        "retail_audit.models.hosted.openai:OpenAiModel",
        extra="api",
        packages=("openai", "jsonschema"),
        honours=(*_SERVICE, "temperature", "context"),
        threaded=True,
        probabilities=True,
        optional_temperature=True,
        address_variable="OPENAI_BASE_URL",
    ),
    "anthropic": BackEnd(
        "retail_audit.models.hosted.anthropic:AnthropicModel",
        extra="api",
        packages=("anthropic", "jsonschema"),
        honours=(*_SERVICE, "temperature"),
        threaded=True,
        default_temperature=None,
        address_variable="ANTHROPIC_BASE_URL",
    ),
    # The user's function has to be found first, so `runner.model_session` makes this one.
    FUNCTION: BackEnd("", "module:function", batch_size=1, honours=("temperature", "timeout"), threaded=True),
}
# Request fields that a run's own settings govern. An option would make its manifest, or its cap, untrue.
_OUR_FIELDS = {
    *("model", "messages", "n", "stream", "stop", "max_tokens", "max_completion_tokens", "temperature"),
    *("logprobs", "top_logprobs", "response_format", "structured_outputs"),
}


def split_name(name: str) -> tuple[str, str]:
    """The back end, and the model's name there."""
    back_end, colon, source = name.partition(":")
    if not colon or not source:
        raise InputError(f'The model "{name}" needs a back end and a name, as in hf:ibm-granite/granite-4.0-350m.')
    if back_end in BACK_ENDS:
        return back_end, source
    if back_end in ("cmd", "http", "https"):
        raise InputError("A command or a URL is an agent, so pass it as --policy. A model's server is a --base-url.")
    if name.rpartition(":")[0].endswith(".py"):
        return FUNCTION, name
    raise unknown_name("model back end", back_end, BACK_ENDS, OWN_FUNCTION)


def back_end_of(name: str) -> BackEnd:
    return BACK_ENDS[split_name(name)[0]]


def is_model(spec: str) -> bool:
    """Whether a name starts with a back end's prefix."""
    prefix, colon, _ = spec.partition(":")
    return bool(colon) and prefix in BACK_ENDS


def model_forms() -> str:
    """The ways to name a model, for help and error messages."""
    forms = [f"{prefix}:{one.example}" for prefix, one in BACK_ENDS.items() if prefix != FUNCTION]
    return f"{', '.join(forms)}, or file.py:function"


def is_function(name: str) -> bool:
    return split_name(name)[0] == FUNCTION


def honours(name: str, setting: str) -> bool:
    """Whether the model's back end takes a setting. One that no back end lists is taken by all."""
    is_listed = setting == "gateway" or any(setting in one.honours for one in BACK_ENDS.values())
    return setting in back_end_of(name).honours or not is_listed


def server_address(name: str, backend: BackendSettings) -> str | None:
    """The address of a hosted model's server: the one given, or else the one in its SDK's usual variable."""
    return backend.base_url or os.environ.get(back_end_of(name).address_variable)


def with_defaults(model: ModelSettings, backend: BackendSettings) -> ModelSettings:
    """Fill in the defaults that depend on other settings, and refuse what the back end cannot honour."""
    back_end, _ = split_name(model.name)
    if model.latent is not None and not honours(model.name, "latent"):
        raise InputError(
            f"--latent feeds embeddings to a model, and the {back_end}: back end takes only text. Use hf: or vllm:."
        )
    if backend.gateway:
        raise InputError("--gateway is for a policy with a client of its own. Run the --model apart, without it.")
    for record in (model, backend):
        refuse_unused(record, f"The {back_end}: back end", [name for name in vars(record) if honours(model.name, name)])
    if not BACK_ENDS[back_end].probabilities and model.reply in ("forced", "action"):
        raise InputError(f"--reply {model.reply} needs token probabilities, which {back_end}: lacks. Use free or json.")
    options = model.options or {}
    untempered = (
        BACK_ENDS[back_end].optional_temperature and options.get("temperature", 0) is None and model.temperature is None
    )
    if ours := options.keys() & _OUR_FIELDS - ({"temperature"} if untempered else set()):
        raise InputError(f"--options may not set {min(ours)}, which the run's own settings govern. Leave it out.")
    if backend.max_cost is not None and backend.input_price is None:
        raise InputError(NEEDS_PRICES)
    temperature = BACK_ENDS[back_end].default_temperature if model.temperature is None else model.temperature
    return replace(
        model,
        max_tokens=model.max_tokens or (160 if model.input == "text" else 320),
        temperature=temperature if honours(model.name, "temperature") and not untempered else None,
    )


def pin_model(model: ModelSettings, backend: BackendSettings, archived: ModelSettings | None) -> ModelSettings:
    """Fill in a local model's exact revision and number type, without loading any weights.

    What the user left open is taken from `archived`, so a run resumes on the weights that it began
    with, and a finished run needs no network.
    """
    source = split_name(model.name)[1]
    if not back_end_of(model.name).weights:
        return model
    earlier = archived if archived and archived.name == model.name else None
    if revisions.is_folder(source):
        if model.revision:
            raise InputError(f"{model.name} is a folder, which has no revisions. Leave out --revision.")
        revision = revisions.folder_digest(source)
    elif earlier and earlier.revision and model.revision in (None, earlier.revision):
        revision = earlier.revision
    else:
        require_packages(model.name)
        revision = revisions.hub_commit(source, model.revision)
    dtype = model.dtype or (archived.dtype if archived else None)
    if dtype is None and honours(model.name, "device"):
        require_packages(model.name)
        from retail_audit.models.local.devices import choose_device, fastest_dtype

        dtype = fastest_dtype(choose_device(backend.device))
    return replace(model, revision=revision, dtype=dtype)


def check_model(model: ModelSettings, backend: BackendSettings) -> None:
    """Refuse a pinned model that lacks a package, a key or sight, without loading weights or making a call."""
    require_packages(model.name)
    if back_end_of(model.name).paid:
        load_model(model, backend).close()
    elif back_end_of(model.name).weights and model.input != "text":
        from retail_audit.models.hf.load import load_format

        load_format(*located(model))


def located(model: ModelSettings) -> tuple[str, ModelSettings]:
    """What to give the model's loader. A folder's revision is our own digest, which the loader must not see."""
    source = split_name(model.name)[1]
    if back_end_of(model.name).weights and revisions.is_folder(source):
        return revisions.folder_path(source), replace(model, revision=None)
    return source, model


def load_model(model: ModelSettings, backend: BackendSettings) -> "Backend":
    """Load the model that `pin_model` settled on."""
    require_packages(model.name)
    return resolve_name(back_end_of(model.name).target)(*located(model), backend)


def require_packages(name: str) -> None:
    back_end = back_end_of(name)
    require_extra(f"The {split_name(name)[0]}: back end", back_end.extra, *back_end.packages)


def package_versions(models: Iterable[ModelSettings], more: Iterable[str] = ()) -> dict[str, str]:
    packages = {"python": platform.python_version()}
    for name in (*_PACKAGES, *(name for model in models for name in back_end_of(model.name).packages), *more):
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    return packages
