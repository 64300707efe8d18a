"""From a model's name to its back end, which is imported on first use."""

import os
import platform
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from importlib.util import find_spec

from retail_audit.core.errors import InputError, missing_extra, unknown_name
from retail_audit.core.model import Backend
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models.local import revisions

# Each back end's extra, the packages that it brings, and the stock-days worked on at once.
_BACK_ENDS = {
    "hf": ("local", ("torch", "transformers"), 16),
    "vllm": ("vllm", ("vllm",), 256),
    "openai": ("api", ("openai", "jsonschema"), 16),
    "anthropic": ("api", ("anthropic", "jsonschema"), 16),
    "py": ("", (), 1),
}
HOSTED = ("openai", "anthropic")
FUNCTION = "py"
OWN_FUNCTION = "For a function of your own, give file.py:name or py:module:name."
# The back ends that can honour each setting.
_HONOURED_BY = {
    "revision": ("hf", "vllm"),
    "dtype": ("hf", "vllm"),
    "latent": ("hf", "vllm"),
    "temperature": ("hf", "vllm", "openai", FUNCTION),
    "options": ("vllm", *HOSTED),
    "base_url": HOSTED,
    "timeout": (*HOSTED, FUNCTION),
    "retries": HOSTED,
    "device": ("hf",),
    "tensor_parallel": ("vllm",),
    "context": ("vllm", "openai"),
    "engine_options": ("vllm",),
    **dict.fromkeys(("input_price", "output_price", "max_cost"), HOSTED),
}
# Request fields that a run's own settings govern. An option would make its manifest, or its cap, untrue.
_OUR_FIELDS = {
    *("model", "messages", "n", "stream", "stop", "max_tokens", "max_completion_tokens", "temperature"),
    *("logprobs", "top_logprobs", "response_format", "structured_outputs"),
}
_PACKAGES = ("retail-audit", "numpy", "pandas", "exchange_calendars", "pillow")


def split_name(name: str) -> tuple[str, str]:
    """The back end, and the model's name there."""
    back_end, colon, source = name.partition(":")
    if not colon or not source:
        raise InputError(f'The model "{name}" needs a back end and a name, as in hf:ibm-granite/granite-4.0-350m.')
    if back_end in _BACK_ENDS:
        return back_end, source
    if back_end in ("cmd", "http", "https"):
        raise InputError("A command or a URL is an agent, so pass it as --policy. A model's server is a --base-url.")
    if name.rpartition(":")[0].endswith(".py"):
        return FUNCTION, name
    raise unknown_name("model back end", back_end, _BACK_ENDS, OWN_FUNCTION)


def is_hosted(name: str) -> bool:
    """Whether the model is reached only through prompts and text: a service, or a user's function."""
    return split_name(name)[0] in (*HOSTED, FUNCTION)


def is_function(name: str) -> bool:
    return split_name(name)[0] == FUNCTION


def honours(name: str, setting: str) -> bool:
    return split_name(name)[0] in _HONOURED_BY.get(setting, _BACK_ENDS)


def server_address(name: str, backend: BackendSettings) -> str | None:
    """That of a hosted model: the one given, or else the one in its SDK's usual variable."""
    back_end = split_name(name)[0]
    return backend.base_url or (os.environ.get(f"{back_end.upper()}_BASE_URL") if back_end in HOSTED else None)


def batch_size(model: ModelSettings, backend: BackendSettings) -> int:
    return backend.batch_size or _BACK_ENDS[split_name(model.name)[0]][2]


def with_defaults(model: ModelSettings, backend: BackendSettings) -> ModelSettings:
    """Fill in the defaults that depend on other settings, and refuse what the back end cannot honour."""
    back_end, _ = split_name(model.name)
    if model.latent is not None and not honours(model.name, "latent"):
        raise InputError(
            f"--latent feeds embeddings to a model, and the {back_end}: back end takes only text. Use hf: or vllm:."
        )
    for record in (model, backend):
        for setting, value in vars(record).items():
            if not honours(model.name, setting) and value != getattr(type(record), setting):
                flag = setting.replace("_", "-")
                raise InputError(f"The {back_end}: back end has no use for --{flag}. Leave it out.")
    if back_end in ("anthropic", FUNCTION) and model.reply in ("forced", "action"):
        raise InputError(f"--reply {model.reply} needs token probabilities, which {back_end}: lacks. Use free or json.")
    options = model.options or {}
    untempered = back_end == "openai" and options.get("temperature", 0) is None and model.temperature is None
    if ours := options.keys() & _OUR_FIELDS - ({"temperature"} if untempered else set()):
        raise InputError(f"--options may not set {min(ours)}, which the run's own settings govern. Leave it out.")
    return replace(
        model,
        max_tokens=model.max_tokens or (160 if model.input == "text" else 320),
        temperature=(model.temperature or 0.0) if honours(model.name, "temperature") and not untempered else None,
    )


def pin_model(model: ModelSettings, backend: BackendSettings, archived: ModelSettings | None) -> ModelSettings:
    """Fill in a local model's exact revision and number type, without loading any weights.

    What the user left open is taken from `archived`, so a run resumes on the weights that it began
    with, and a finished run needs no network.
    """
    back_end, source = split_name(model.name)
    if is_hosted(model.name):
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
    if dtype is None and back_end == "hf":
        require_packages(model.name)
        from retail_audit.models.local.devices import choose_device, fastest_dtype

        dtype = fastest_dtype(choose_device(backend.device))
    return replace(model, revision=revision, dtype=dtype)


def check_model(model: ModelSettings, backend: BackendSettings) -> None:
    """Refuse a pinned model that lacks a package, a key or sight, without loading weights or making a call."""
    require_packages(model.name)
    back_end, source = split_name(model.name)
    if back_end in HOSTED:
        load_model(model, backend).close()
    elif model.input != "text":
        from retail_audit.models.hf.load import load_format

        load_format(*located(source, model))


def located(source: str, model: ModelSettings) -> tuple[str, ModelSettings]:
    """A folder's revision is our own digest, which its loader must not be given."""
    return (
        (revisions.folder_path(source), replace(model, revision=None))
        if revisions.is_folder(source)
        else (source, model)
    )


def load_model(model: ModelSettings, backend: BackendSettings) -> Backend:
    """Load the model that `pin_model` settled on."""
    require_packages(model.name)
    back_end, source = split_name(model.name)
    address = server_address(model.name, backend)
    if back_end == "openai":
        from retail_audit.models.hosted.openai import OpenAiModel

        return OpenAiModel(source, backend, address)
    if back_end == "anthropic":
        from retail_audit.models.hosted.anthropic import AnthropicModel

        return AnthropicModel(source, backend, address)
    source, model = located(source, model)
    if back_end == "vllm":
        from retail_audit.models.local.vllm import VllmModel

        return VllmModel(source, model, backend)
    from retail_audit.models.hf.model import HuggingFaceModel

    return HuggingFaceModel.load(source, model, backend)


def packages_of(name: str) -> tuple[str, ...]:
    return _BACK_ENDS[split_name(name)[0]][1]


def require_packages(name: str) -> None:
    back_end, _ = split_name(name)
    extra, packages, _ = _BACK_ENDS[back_end]
    if not all(map(find_spec, packages)):
        raise missing_extra(f"The {back_end}: back end", extra)


def package_versions(model: ModelSettings | None, more: Iterable[str] = ()) -> dict[str, str]:
    packages = {"python": platform.python_version()}
    for name in (*_PACKAGES, *(packages_of(model.name) if model else ()), *more):
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    return packages
