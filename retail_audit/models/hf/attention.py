"""Attention for a forward pass that holds pieces of many sequences end to end, with no padding."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import count
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

_NAME = "retail_audit_packed"
_GROWTH = 256  # The buffers grow by this many positions at a time.
_ROUNDING = 32  # A CPU compiles a kernel for each shape, so lengths are rounded up to keep them few.
_LOG2_E = 1 / math.log(2)
# Both types reach 2 to the power of 127, but bfloat16 would round a score over 24 too coarsely.
_SAFE_TOTAL = {torch.float32: 2.0**100, torch.bfloat16: 2.0**24}
_UNSUPPORTED = ("softcap", "s_aux", "sliding_window", "position_bias")
_current: ContextVar["Attending"] = ContextVar("pass")


class PromptPiece(NamedTuple):
    """Positions `start` to `end` of the sequence in a slot."""

    slot: int
    start: int
    end: int


class Attending(Protocol):
    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        """The next layer's attention. It takes (row, head, token, feature), and gives (row, token, head, feature)."""


class KeyValues:
    """Each layer's keys and values, as (slot, head, position, feature), written in place."""

    def __init__(self) -> None:
        self._layers: list[list[Tensor]] = []
        self._slots = self._capacity = 0

    def __len__(self) -> int:
        return len(self._layers)

    def reserve(self, slots: int, length: int) -> None:
        if slots > self._slots or length > self._capacity:
            self._slots, self._capacity = slots, max(self._capacity, -(-length // _GROWTH) * _GROWTH)
            for pair in self._layers:
                for index, old in enumerate(pair):
                    pair[index] = self._empty_like(old)
                    pair[index][: old.shape[0], :, : old.shape[2]] = old

    def copy(self, source: int, target: int, length: int) -> None:
        for pair in self._layers:
            for buffer in pair:
                buffer[target, :, :length] = buffer[source, :, :length]

    def store(self, layer: int, slots: Tensor, positions: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
        if layer == len(self._layers):
            self._layers.append([self._empty_like(keys), self._empty_like(values)])
        for buffer, states in zip(self._layers[layer], (keys, values), strict=True):
            buffer[slots, :, positions] = states[0].transpose(0, 1)
        return self._layers[layer]

    def read(self, layer: int, slots: list[int], length: int) -> list[Tensor]:
        return [buffer[slots, :, :length] for buffer in self._layers[layer]]

    def _empty_like(self, states: Tensor) -> Tensor:
        shape = self._slots, states.shape[1], self._capacity, states.shape[3]
        if states.device.type != "cpu":
            return states.new_zeros(shape)
        # NumPy asks for huge pages, which are far quicker to fill than torch's small ones.
        return torch.from_numpy(np.zeros(shape, dtype=f"i{states.dtype.itemsize}")).view(states.dtype)


@dataclass
class Pass:
    """One forward pass. Each token attends to its own slot, up to its own position.

    Queries are grouped as (key head, token, query head of that group, feature), so keys are never repeated.
    """

    pieces: Sequence[PromptPiece]
    cache: KeyValues
    device: torch.device
    padded: bool  # All slots in one call, which suits a GPU. A CPU does better with a call for each piece.
    _layer: Iterator[int] = field(default_factory=count)

    @cached_property
    def positions(self) -> Tensor:
        return self._tensor([at for piece in self.pieces for at in range(piece.start, piece.end)])

    @cached_property
    def _slots(self) -> Tensor:
        return self._tensor([piece.slot for piece in self.pieces for _ in range(piece.start, piece.end)])

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        keys, values = self.cache.store(next(self._layer), self._slots, self.positions, keys, values)
        grouped = queries[0].unflatten(0, (keys.shape[1], -1)).transpose(1, 2)
        if self.padded:
            mixed = self._attend_at_once(grouped, keys, values, scale)
        else:
            parts = grouped.split([piece.end - piece.start for piece in self.pieces], dim=1)
            mixed = torch.cat(
                [
                    _attend_to_one(part, keys[piece.slot], values[piece.slot], piece, scale)
                    for part, piece in zip(parts, self.pieces, strict=True)
                ],
                dim=1,
            )
        return mixed.transpose(0, 1).flatten(1, 2)[None]

    def _attend_at_once(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        rows, columns, seen, slots = self._grid
        heads, _, group, features = queries.shape
        grid = queries.new_zeros(len(seen), heads, seen.shape[2], group, features)
        grid[rows, :, columns] = queries.transpose(0, 1)
        keys, values = (buffer[slots, :, : seen.shape[3]] for buffer in (keys, values))
        mask = seen.repeat_interleave(group, dim=2)
        mixed = scaled_dot_product_attention(grid.flatten(2, 3), keys, values, attn_mask=mask, scale=scale)
        return mixed.unflatten(2, (-1, group))[rows, :, columns].transpose(0, 1)

    @cached_property
    def _grid(self) -> tuple[Tensor, Tensor, Tensor, slice]:
        """Each token's row and column in a padded batch, what each cell may see, and the slots of the rows."""
        starts = {piece.slot: piece.start for piece in reversed(self.pieces)}
        slots = slice(min(starts), max(starts) + 1)
        rows = self._slots - slots.start
        columns = self.positions - self._tensor([starts.get(slot, 0) for slot in range(slots.stop)])[self._slots]
        width = max(piece.end - starts[piece.slot] for piece in self.pieces)
        latest = self.positions.new_zeros(slots.stop - slots.start, width).index_put((rows, columns), self.positions)
        visible = torch.arange(max(piece.end for piece in self.pieces), device=self.device)
        return rows, columns, visible <= latest[:, None, :, None], slots

    def _tensor(self, numbers: list[int]) -> Tensor:
        return torch.tensor(numbers, device=self.device)


def _attend_to_one(queries: Tensor, keys: Tensor, values: Tensor, piece: PromptPiece, scale: float) -> Tensor:
    """One piece's attention, by plain products, which on a CPU are about three times as fast as torch's fused kind.

    A softmax subtracts each row's maximum only to keep the powers in range, and that doubles its cost. So the
    powers are taken as they are, and the fused attention is left for the few pieces whose totals are out of range.
    """
    heads, tokens, group, features = queries.shape
    queries = queries.reshape(heads, -1, features)
    length = -(-piece.end // _ROUNDING) * _ROUNDING
    keys, values = keys[:, :length].contiguous(), values[:, :length].contiguous()  # Quicker, copy included.
    if safe := _SAFE_TOTAL.get(queries.dtype):
        weights = (queries * (scale * _LOG2_E)) @ keys.mT
        weights[..., piece.start :] += _causal_mask(tokens, group, length - piece.start, weights.dtype)
        totals = weights.exp2_().sum(-1, keepdim=True)
        least, most = totals.aminmax()
        if least.item() > 1 / safe and most.item() < safe:
            return (weights @ values).div_(totals).unflatten(1, (tokens, group))
    mask = pad(_causal_mask(tokens, group, length - piece.start, queries.dtype), (piece.start, 0))
    mixed = scaled_dot_product_attention(queries[None], keys[None], values[None], attn_mask=mask, scale=scale)
    return mixed[0].unflatten(1, (tokens, group))


@lru_cache(64)
def _causal_mask(tokens: int, group: int, width: int, dtype: torch.dtype) -> Tensor:
    return torch.full((tokens, width), -torch.inf, dtype=dtype).triu_(1).repeat_interleave(group, dim=0)


def _attention(
    layer: Any, queries: Tensor, keys: Tensor, values: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    if mask is not None or any(options.get(name) is not None for name in _UNSUPPORTED):
        raise TypeError("this attention is not the plain causal kind")
    scale = options.get("scaling") or queries.shape[-1] ** -0.5
    return _current.get().attend(queries, keys, values, scale), None


AttentionInterface.register(_NAME, _attention)


@contextmanager
def packed_attention(network: Any, packed: Attending) -> Iterator[None]:
    """Inside the block, the network attends as `packed` says."""
    config = network.config.get_text_config()
    usual, config._attn_implementation = config._attn_implementation, _NAME
    earlier = _current.set(packed)
    try:
        yield
    finally:
        _current.reset(earlier)
        config._attn_implementation = usual
