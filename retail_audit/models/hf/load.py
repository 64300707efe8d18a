"""Loads a Hugging Face model, with its tokenizer or, for a vision model, its processor."""

from typing import Any

import torch
import transformers

from retail_audit.core.errors import InputError
from retail_audit.core.settings.model import ModelSettings
from retail_audit.models.local.chat_format import ChatFormat
from retail_audit.models.local.revisions import unavailable

_NO_VISION = "{} cannot read images. Use --input text, or a vision model such as HuggingFaceTB/SmolVLM-256M-Instruct."


def load_format(source: str, model: ModelSettings) -> ChatFormat:
    options = {"revision": model.revision, "trust_remote_code": False}
    needs_images, processor = model.input != "text", None
    try:
        config = transformers.AutoConfig.from_pretrained(source, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
        if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            try:
                processor = transformers.AutoProcessor.from_pretrained(source, **options)
            except ImportError:  # Some processors need torchvision, which text alone can do without.
                if needs_images:
                    raise
    except Exception as error:  # Hub, file, format and architecture errors share no base class.
        raise unavailable(source, error) from error
    if needs_images and processor is None:
        raise InputError(_NO_VISION.format(model.name))
    if getattr(getattr(processor, "image_processor", None), "do_image_splitting", False):
        processor.image_processor.do_image_splitting = False  # type: ignore[union-attr]  # A chart fits one tile.
    return ChatFormat(tokenizer, processor)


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
