"""Attention for a forward pass that holds pieces of many sequences end to end, with no padding."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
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
_UNSUPPORTED = ("softcap", "s_aux", "position_bias")
_current: ContextVar["Attending"] = ContextVar("pass")


class PromptPiece(NamedTuple):
    """Positions `start` to `end` of the sequence in a slot. In layers of the `two_way` kinds, each sees them all."""

    slot: int
    start: int
    end: int
    two_way: tuple[str, ...] = ()

    def sees_ahead(self, window: int | None) -> bool:
        return ("sliding_attention" if window else "full_attention") in self.two_way


class Attending(Protocol):
    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None = None) -> Tensor:
        """The next layer's attention. It takes (row, head, token, feature), and gives (row, token, head, feature).

        With a `window`, a token sees only that many positions, its own included.
        """


class KeyValues:
    """Each layer's keys and values, as (slot, head, position, feature), written in place.

    A layer with a window keeps all its positions too, so that a sequence can be cut back to any length.
    """

    def __init__(self) -> None:
        self.windows: list[int | None] = []
        self._layers: list[list[Tensor]] = []
        self._slots = self._capacity = 0

    @property
    def bytes_per_token(self) -> int:
        return sum(one.shape[1] * one.shape[3] * one.itemsize for pair in self._layers for one in pair)

    def release(self) -> None:
        """Give the buffers' memory back. Only each layer's shape stays."""
        self._slots = self._capacity = 0
        self._layers = [[self._empty_like(buffer) for buffer in pair] for pair in self._layers]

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

    def store(
        self, layer: int, slots: Tensor, positions: Tensor, keys: Tensor, values: Tensor, window: int | None
    ) -> list[Tensor]:
        if layer == len(self._layers):
            self._layers.append([self._empty_like(keys), self._empty_like(values)])
            self.windows.append(window)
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
    _stored: list[tuple[Tensor, Tensor, list[Tensor]]] = field(default_factory=list)
    _masks: dict[int | None, Tensor] = field(default_factory=dict)

    @cached_property
    def _positions(self) -> Tensor:
        return self._tensor([at for piece in self.pieces for at in range(piece.start, piece.end)])

    @cached_property
    def _slots(self) -> Tensor:
        return self._tensor([piece.slot for piece in self.pieces for _ in range(piece.start, piece.end)])

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None = None) -> Tensor:
        keys, values = self._store(keys, values, window)
        grouped = queries[0].unflatten(0, (keys.shape[1], -1)).transpose(1, 2)
        if self.padded:
            mixed = self._attend_at_once(grouped, keys, values, scale, window)
        else:
            parts = grouped.split([piece.end - piece.start for piece in self.pieces], dim=1)
            mixed = torch.cat(
                [
                    _attend_to_one(part, keys[piece.slot], values[piece.slot], piece, scale, window)
                    for part, piece in zip(parts, self.pieces, strict=True)
                ],
                dim=1,
            )
        return mixed.transpose(0, 1).flatten(1, 2)[None]

    def _store(self, keys: Tensor, values: Tensor, window: int | None) -> list[Tensor]:
        """The layer's buffers, with these added. Gemma 4's last layers borrow the keys of earlier ones."""
        for earlier_keys, earlier_values, buffers in self._stored:
            if earlier_keys is keys and earlier_values is values:
                return buffers
        buffers = self.cache.store(len(self._stored), self._slots, self._positions, keys, values, window)
        self._stored.append((keys, values, buffers))
        return buffers

    def _attend_at_once(
        self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None
    ) -> Tensor:
        rows, columns, slots = self._grid
        if window not in self._masks:
            self._masks[window] = self._visible(window)
        seen = self._masks[window]
        heads, _, group, features = queries.shape
        grid = queries.new_zeros(len(seen), heads, seen.shape[2], group, features)
        grid[rows, :, columns] = queries.transpose(0, 1)
        keys, values = (buffer[slots, :, : seen.shape[3]] for buffer in (keys, values))
        mask = seen.repeat_interleave(group, dim=2)
        mixed = scaled_dot_product_attention(grid.flatten(2, 3), keys, values, attn_mask=mask, scale=scale)
        return mixed.unflatten(2, (-1, group))[rows, :, columns].transpose(0, 1)

    @cached_property
    def _grid(self) -> tuple[Tensor, Tensor, slice]:
        """Each token's row and column in a padded batch, and the slots of the rows."""
        starts = {piece.slot: piece.start for piece in reversed(self.pieces)}
        slots = slice(min(starts), max(starts) + 1)
        columns = self._positions - self._tensor([starts.get(slot, 0) for slot in range(slots.stop)])[self._slots]
        return self._slots - slots.start, columns, slots

    def _visible(self, window: int | None) -> Tensor:
        """The positions that each cell of the padded batch may see."""
        rows, columns, slots = self._grid
        latest = [
            piece.end - 1 if piece.sees_ahead(window) else at
            for piece in self.pieces
            for at in range(piece.start, piece.end)
        ]
        blank = columns.new_zeros(slots.stop - slots.start, int(columns.max()) + 1)
        own, last = (blank.index_put((rows, columns), one) for one in (self._positions, self._tensor(latest)))
        positions = torch.arange(max(piece.end for piece in self.pieces), device=self.device)
        seen = positions <= last[:, None, :, None]
        return seen & (positions > own[:, None, :, None] - window) if window else seen

    def _tensor(self, numbers: list[int]) -> Tensor:
        return torch.tensor(numbers, device=self.device)


def _attend_to_one(
    queries: Tensor, keys: Tensor, values: Tensor, piece: PromptPiece, scale: float, window: int | None
) -> Tensor:
    """One piece's attention, by plain products, which on a CPU are up to three times as fast as torch's fused kind.

    A softmax subtracts each row's maximum only to keep the powers in range, and that doubles its cost. So the
    powers are taken as they are, and the fused attention is left for the few pieces whose totals are out of range.
    """
    heads, tokens, group, features = queries.shape
    queries = queries.reshape(heads, -1, features)
    first = max(piece.start - window + 1, 0) // _ROUNDING * _ROUNDING if window else 0
    last = -(-piece.end // _ROUNDING) * _ROUNDING
    keys, values = keys[:, first:last], values[:, first:last]
    if queries.dtype != torch.float32:  # oneDNN is quicker on a compact copy, even with the copying.
        keys, values = keys.contiguous(), values.contiguous()
    masked = first if window and piece.end > window else piece.start  # All may see the positions before this.
    mask = _mask(piece.start - masked, tokens, last - masked, window, piece.sees_ahead(window), queries.dtype)
    if safe := _SAFE_TOTAL.get(queries.dtype):
        weights = (queries * (scale * _LOG2_E)) @ keys.mT
        weights.unflatten(1, (tokens, group))[..., masked - first :].add_(mask[:, None])
        totals = weights.exp2_().sum(-1, keepdim=True)
        least, most = totals.aminmax()
        if least.item() > 1 / safe and most.item() < safe:
            return (weights @ values).div_(totals).unflatten(1, (tokens, group))
    mask = pad(mask, (masked - first, 0)).repeat_interleave(group, dim=0)
    mixed = scaled_dot_product_attention(queries[None], keys[None], values[None], attn_mask=mask, scale=scale)
    return mixed[0].unflatten(1, (tokens, group))


@lru_cache(64)
def _mask(start: int, tokens: int, width: int, window: int | None, ahead: bool, dtype: torch.dtype) -> Tensor:
    """What to add to the scores of `tokens` from `start` on, for positions up to `width`."""
    own, positions = torch.arange(start, start + tokens)[:, None], torch.arange(width)
    hidden = (positions >= start + tokens) | ((positions > own) & (not ahead))
    if window:
        hidden |= positions <= own - window
    return torch.zeros(tokens, width, dtype=dtype).masked_fill_(hidden, -torch.inf)


def _attention(
    layer: Any, queries: Tensor, keys: Tensor, values: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    if mask is not None or any(options.get(name) is not None for name in _UNSUPPORTED):
        raise TypeError("this attention is not the plain causal kind")
    scale = options.get("scaling") or queries.shape[-1] ** -0.5
    return _current.get().attend(queries, keys, values, scale, options.get("sliding_window")), None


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
