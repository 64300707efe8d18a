"""Loads a Hugging Face model, with its tokenizer or, for a vision model, its processor."""

from contextlib import suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
import transformers

from retail_audit.core.errors import InputError
from retail_audit.core.settings.model import ModelSettings
from retail_audit.core.text import one_line
from retail_audit.models.local.chat_format import ChatFormat
from retail_audit.models.local.revisions import unavailable

_NO_VISION = "{} cannot read images. Use --input text, or a vision model such as HuggingFaceTB/SmolVLM-256M-Instruct."


class _Lacking(NamedTuple):
    """Stands for a processor that needs a package, which text alone can do without."""

    advice: str


def load_format(source: str, model: ModelSettings) -> ChatFormat:
    options = {"revision": model.revision, "trust_remote_code": False}
    needs_images, processor = model.input != "text", None
    try:
        config = transformers.AutoConfig.from_pretrained(source, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
        if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            processor = _load_processor(source, config, options)
    except Exception as error:  # Hub, file, format and architecture errors share no base class.
        raise unavailable(source, error) from error
    if isinstance(processor, _Lacking):
        if needs_images:
            raise InputError(f"{model.name} needs another package to read charts. {processor.advice}")
        processor = None
    if needs_images and processor is None:
        raise InputError(_NO_VISION.format(model.name))
    if getattr(getattr(processor, "image_processor", None), "do_image_splitting", False):
        processor.image_processor.do_image_splitting = False  # type: ignore[union-attr]  # A chart fits one tile.
    return ChatFormat(tokenizer, processor)


def _load_processor(source: str, config: Any, options: dict[str, Any]) -> Any:
    """A vision model's processor, or what it lacks."""
    try:
        return transformers.AutoProcessor.from_pretrained(source, **options)
    except (ImportError, ValueError) as error:
        if "torchvision" in str(error).lower() and not find_spec("torchvision"):
            advice = "Install the torchvision that matches your torch, with: pip install torchvision"
            return _without_video(source, config, options) or _Lacking(advice)
        if isinstance(error, ImportError):
            return _Lacking(one_line(str(error).strip(), 200))
        raise


def _without_video(source: str, config: Any, options: dict[str, Any]) -> Any:
    """The processor without its part for videos, which is often all that needs torchvision. None if that fails."""

    def check(self: Any, name: str, part: Any) -> Any:
        return None if part is False else kind.check_argument_for_proper_class(self, name, part)

    with suppress(ImportError, ValueError, KeyError, AttributeError):
        kind = transformers.PROCESSOR_MAPPING[type(config)]
        if "video_processor" in kind.get_attributes():
            lenient: Any = type(kind.__name__, (kind,), {"check_argument_for_proper_class": check})
            return lenient.from_pretrained(source, video_processor=False, **options)
    return None


def load_network(source: str, model: ModelSettings, vision: bool, device: torch.device) -> Any:
    transformers.logging.disable_progress_bar()
    kind = transformers.AutoModelForImageTextToText if vision else transformers.AutoModelForCausalLM
    dtype = getattr(torch, model.dtype or "float32")
    try:
        network, report = kind.from_pretrained(
            source, revision=model.revision, dtype=dtype, output_loading_info=True, trust_remote_code=False
        )
        network = network.to(device)
    except Exception as error:
        raise unavailable(source, error) from error
    if report["missing_keys"]:
        raise InputError(
            f"{model.name} lacks the weights {min(report['missing_keys'])}, which would be left random. "
            "Give a complete text-generation model."
        )
    return network
