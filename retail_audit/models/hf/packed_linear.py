"""Faster linear layers on an x86 CPU."""

from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Parameter

_USUAL_ROWS = 256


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
