"""Soft tokens in a Hugging Face model. Each travels as a negative token number, which caches treat like any other."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from retail_audit.core.arrays import Array


def number_of(vector: Array) -> int:
    """The same for equal vectors alone."""
    return -1 - int.from_bytes(hashlib.blake2b(vector.tobytes(), digest_size=8).digest(), "big") // 4


@contextmanager
def soft_tokens(network: Any, vectors: Mapping[int, Tensor]) -> Iterator[None]:
    """Inside the block, the network's embedding of each of these numbers is its vector."""
    asked: list[Tensor] = []

    def hide(layer: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        asked[:] = inputs[:1]
        return inputs[0].clamp(min=0), *inputs[1:]

    def fill(layer: Any, inputs: Any, embeddings: Tensor) -> Tensor:
        soft = asked[0] < 0
        rows = [vectors[number] for number in asked[0][soft].tolist()]
        return embeddings.index_put((soft,), torch.stack(rows).to(embeddings)) if rows else embeddings

    # Some architectures look a token up again for each layer. There, a soft token reads as token 0.
    others = [table for name, table in network.named_modules() if name.endswith("embed_tokens_per_layer")]
    words = network.get_input_embeddings()
    hooks = [table.register_forward_pre_hook(hide) for table in (words, *others) if vectors]
    hooks += [words.register_forward_hook(fill)] if vectors else []
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
