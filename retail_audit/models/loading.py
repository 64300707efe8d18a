"""From a model's name to its back end, which is imported on first use."""

from dataclasses import replace
from importlib.util import find_spec

from retail_audit.core.errors import InputError, missing_extra, unknown_name
from retail_audit.core.model import Model
from retail_audit.core.settings import ModelSettings
from retail_audit.models import hf_source

_BACK_ENDS = ("hf",)


def pin_model(settings: ModelSettings, archived: ModelSettings | None) -> ModelSettings:
    """Fill in the exact revision and number type, without loading any weights.

    What the user left open is taken from `archived`, so a run resumes on the weights that it began
    with, and a finished run needs no network.
    """
    source = _source(settings.name)
    earlier = archived if archived and archived.name == settings.name else None
    if hf_source.is_folder(source):
        if settings.revision:
            raise InputError(f"{settings.name} is a folder, which has no revisions. Leave out --revision.")
        revision = hf_source.folder_digest(source)
    elif earlier and earlier.revision and settings.revision in (None, earlier.revision):
        revision = earlier.revision
    else:
        _require_local_extra()
        revision = hf_source.hub_commit(source, settings.revision)
    dtype = settings.dtype or (archived.dtype if archived else None)
    if dtype is None:
        _require_local_extra()
        from retail_audit.models.hf import fastest_dtype

        dtype = fastest_dtype()
    return replace(settings, revision=revision, dtype=dtype)


def load_model(settings: ModelSettings) -> Model:
    """Load the model that `pin_model` settled on."""
    _require_local_extra()
    from retail_audit.models.hf import HuggingFaceModel

    source = _source(settings.name)
    revision = None if hf_source.is_folder(source) else settings.revision
    return HuggingFaceModel.load(source, revision, settings.dtype or "float32")


def _source(name: str) -> str:
    back_end, colon, source = name.partition(":")
    if not colon or not source:
        raise InputError(f'The model "{name}" needs a back end and a name, as in hf:ibm-granite/granite-4.0-350m.')
    if back_end not in _BACK_ENDS:
        raise unknown_name("model back end", back_end, _BACK_ENDS)
    return source


def _require_local_extra() -> None:
    if not (find_spec("torch") and find_spec("transformers")):
        raise missing_extra("An hf: model", "local")
