"""Loads a Hugging Face model with its tokenizer or processor, and packs its linear layers for an x86 CPU."""

from contextlib import suppress
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import Linear, Parameter

from retail_audit.core.errors import InputError
from retail_audit.core.settings.model import ModelSettings
from retail_audit.models.local.chat_format import ChatFormat
from retail_audit.models.local.revisions import unavailable

_NO_VISION = "{} cannot read images. Use --input text, or a vision model such as HuggingFaceTB/SmolVLM-256M-Instruct."
_USUAL_ROWS = 256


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


def pack_weights(network: Any) -> None:
    """Lay each weight out once as oneDNN reads it, which torch would otherwise do in every product.

    The arithmetic keeps its number type. The network can no longer be trained or saved.
    """
    if network.device.type != "cpu" or not _packing_works(network.dtype):
        return
    head = network.get_output_embeddings()
    layers: list[Any] = [one for one in network.get_decoder().modules() if type(one) is Linear and one is not head]
    for layer in layers:
        layer.weight = Parameter(_packed(layer.weight), requires_grad=False)
        layer.forward = partial(_multiply, layer.weight, layer.bias)
    try:
        with torch.inference_mode():
            network(input_ids=torch.tensor([[5, 6, 7]]), use_cache=False)
    except RuntimeError:  # Some architectures, such as Mamba, read a layer's weight for themselves.
        for layer in layers:
            layer.weight = Parameter(layer.weight.to_dense(), requires_grad=False)
            del layer.forward
    if type(head) is Linear:  # Its plain weight stays, since the embeddings may share it.
        head.forward = partial(_multiply, _packed(head.weight), head.bias)  # type: ignore[method-assign]


def _packing_works(dtype: torch.dtype) -> bool:
    """Whether torch's private operators for it work with this build, CPU and number type."""
    weight = torch.arange(64, dtype=dtype).view(8, 8)
    with suppress(AttributeError, RuntimeError, TypeError):
        is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
        return is_x86 and torch.equal(_multiply(_packed(weight), None, torch.eye(8, dtype=dtype)), weight.T)
    return False


def _packed(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _USUAL_ROWS)


def _multiply(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    if not inputs.numel():
        return inputs.new_empty(*inputs.shape[:-1], weight.shape[0])
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
