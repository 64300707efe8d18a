"""Faster linear layers on an x86 CPU."""

import math
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Parameter

from retail_audit.models.local.devices import free_bytes

_USUAL_ROWS = 256
_FEW_ROWS = 48  # With AVX2 and 32 bits, torch's usual product overtakes oneDNN's at about this many.
_WORTH_A_COPY = 16  # Products with few rows. Many runs make fewer than these, and are spared the copy.


class Product:
    """A linear layer's forward, through oneDNN for up to `most_rows` rows. It packs a copy of the weight if needed."""

    def __init__(self, layer: Any, most_rows: float) -> None:
        self._weight, self._bias, self._most_rows = layer.weight, layer.bias, most_rows
        self._calls_to_wait = _WORTH_A_COPY if most_rows < math.inf else 0

    @cached_property
    def _packed(self) -> Tensor:
        return self._weight if self._weight.is_mkldnn else _pack(self._weight)

    def __call__(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():
            return inputs.new_empty(*inputs.shape[:-1], self._weight.shape[0])
        if inputs.numel() <= self._most_rows * inputs.shape[-1]:
            if not self._calls_to_wait:
                return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self._bias, "none", [], "")
            self._calls_to_wait -= 1
        return torch.nn.functional.linear(inputs, self._weight, self._bias)


def pack_weights(network: Any) -> None:
    """Lay each weight out once as the fastest product reads it, which torch would otherwise do in every product.

    The arithmetic keeps its number type. The network can no longer be trained or saved.
    """
    if network.device.type != "cpu" or not _packing_works(network.dtype):
        return
    head = network.get_output_embeddings()  # Its plain weight stays, since the embeddings may share it.
    layers: list[Any] = [one for one in network.modules() if type(one) is Linear]
    most_rows = math.inf
    if network.dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() == "AVX2":
        for layer in layers:
            if layer is not head:
                layer.weight = Parameter(layer.weight.detach().T.contiguous().T, requires_grad=False)
        has_room = free_bytes(network.device) > 4 * sum(layer.weight.nbytes for layer in layers)
        most_rows = _FEW_ROWS if has_room else 0
    else:
        _pack_in_place(
            network, [one for one in network.get_decoder().modules() if type(one) is Linear and one is not head]
        )
    for layer in layers:
        layer.forward = Product(layer, most_rows)


def _pack_in_place(network: Any, layers: list[Any]) -> None:
    """Keep only the packed weights of these layers, if the network can do without the plain ones."""
    for layer in layers:
        layer.weight = Parameter(_pack(layer.weight), requires_grad=False)
        layer.forward = Product(layer, math.inf)
    try:
        with torch.inference_mode():
            network(input_ids=torch.tensor([[5, 6, 7]]), use_cache=False)
    except RuntimeError:  # Some architectures, such as Mamba, read a layer's weight for themselves.
        for layer in layers:
            layer.weight = Parameter(layer.weight.to_dense(), requires_grad=False)


def _packing_works(dtype: torch.dtype) -> bool:
    """Whether torch's private operators for it work with this build, CPU and number type."""
    layer = Linear(8, 8, bias=False, device="meta")
    layer.weight = Parameter(torch.arange(64, dtype=dtype).view(8, 8), requires_grad=False)
    with suppress(AttributeError, RuntimeError, TypeError):
        is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
        return is_x86 and torch.equal(Product(layer, math.inf)(torch.eye(8, dtype=dtype)), layer.weight.T)
    return False


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), _USUAL_ROWS)
