"""Next-token logits for a batch of sequences, computing only the tokens not seen before."""

import logging
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from transformers import DynamicCache
from transformers.cache_utils import Cache, DynamicLayer

from retail_audit.core.arrays import Ints

log = logging.getLogger(__name__)

_TOKENS_PER_PASS = 1024  # Bounds the memory of one forward pass.
_GROWTH = 128  # The buffers grow by this many positions at a time.
_WORTH_SHARING = 8  # A shorter common prefix is cheaper to repeat than to compute in a pass of its own.

Tokens = Sequence[int]


class Engine(Protocol):
    def logits(self, sequences: Sequence[Tokens]) -> torch.Tensor:
        """The float32 logits that follow each sequence, as (sequences, vocabulary)."""


class SlotEngine:
    """Keeps the keys and values of one sequence in each row ("slot") of a preallocated cache.

    Slots are matched to sequences by their tokens alone, so what is reused is always a true prefix,
    whichever stock-day left it there. Rows have their own lengths, under an explicit attention mask.
    """

    def __init__(self, network: Any) -> None:
        self.tokens_computed = 0
        self._network = network
        self._held: list[Ints] = []
        self._layers = [_SlotLayer() for _ in DynamicCache(config=network.config).layers]
        self._cache = Cache(layers=self._layers)

    @torch.inference_mode()
    def logits(self, sequences: Sequence[Tokens]) -> torch.Tensor:
        wanted = [np.asarray(sequence, dtype=np.int64) for sequence in sequences]
        self._held += [np.empty(0, dtype=np.int64)] * (len(wanted) - len(self._held))
        for layer in self._layers:
            layer.reserve(len(self._held), max(map(len, wanted)))
        try:
            self._compute_common_prefix(wanted)
            order = self._seat(wanted)
            return self._extend([wanted[row] for row in order])[np.argsort(order).tolist()]
        except BaseException:
            self._held = [held[:0] for held in self._held]  # An unfinished pass leaves nothing to trust.
            raise

    def _compute_common_prefix(self, wanted: list[Ints]) -> None:
        if len(wanted) > 1:
            common = wanted[0][: min(_shared(wanted[0], other) for other in wanted[1:])]
            if len(common) >= _WORTH_SHARING + max(_shared(common, held) for held in self._held):
                self._seat([common])
                self._extend([common])

    def _seat(self, wanted: list[Ints]) -> list[int]:
        """Put the longest known prefix of each sequence in one of the first slots; say whose is where."""
        shared = np.array([[_shared(sequence, held) for held in self._held] for sequence in wanted])
        in_front = np.arange(len(self._held)) < len(wanted)
        slots = linear_sum_assignment(2 * shared + in_front, maximize=True)[1].tolist()
        for row, slot in enumerate(slots):
            overlaps = [_shared(wanted[row], self._held[donor]) for donor in (slot, shared[row].argmax())]
            if overlaps[1] > overlaps[0] + 1:
                self._move([int(shared[row].argmax())], [slot])
        vacant = [slot for slot in range(len(wanted)) if slot not in slots]
        for row, slot in enumerate(slots):
            if slot >= len(wanted):
                slots[row] = vacant.pop()
                self._move([slot, slots[row]], [slots[row], slot])
        return np.argsort(slots).tolist()

    def _move(self, sources: list[int], targets: list[int]) -> None:
        moved = [self._held[source] for source in sources]
        for layer in self._layers:
            layer.move(sources, targets, max(map(len, moved)))
        for target, tokens in zip(targets, moved, strict=True):
            self._held[target] = tokens

    def _extend(self, wanted: list[Ints]) -> torch.Tensor:
        """Bring slot i up to `wanted[i]`. New tokens are padded on the left, so all end in one column."""
        ends = np.array([len(sequence) for sequence in wanted])
        known = np.minimum([_shared(new, held) for new, held in zip(wanted, self._held, strict=False)], ends - 1)
        width = int((ends - known).max())
        positions = ends[:, None] - width + np.arange(width)
        real = positions >= known[:, None]
        positions = np.where(real, positions, 0)
        tokens = np.stack([sequence[at] for sequence, at in zip(wanted, positions, strict=True)])
        columns = max(1, _TOKENS_PER_PASS // len(wanted))
        for start in range(0, width, columns):
            part = np.s_[:, start : start + columns]
            logits = self._forward(tokens[part], positions[part], real[part])
        self._held[: len(wanted)] = wanted
        self.tokens_computed += int(real.sum())
        return logits

    def _forward(self, tokens: Ints, positions: Ints, real: Any) -> torch.Tensor:
        device, dtype = self._network.device, self._network.dtype
        at = torch.as_tensor(positions, device=device)
        rows, columns = torch.as_tensor(real, device=device).nonzero(as_tuple=True)
        visible = int(positions.max()) + 1
        for layer in self._layers:
            layer.aim(rows, columns, at[rows, columns], visible)
        hidden = torch.arange(visible, device=device) > at[:, None, :, None]
        mask = torch.zeros(hidden.shape, dtype=dtype, device=device).masked_fill_(hidden, torch.finfo(dtype).min)
        output = self._network(
            input_ids=torch.as_tensor(tokens, device=device),
            position_ids=at,
            attention_mask=mask,
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        return output.logits[:, -1].float().cpu()


class _SlotLayer(DynamicLayer):  # type: ignore[misc]
    """One layer's keys and values, as (slot, head, position, feature), written in place."""

    def __init__(self) -> None:
        super().__init__()
        self._buffers: list[torch.Tensor] = []
        self._slots = self._capacity = self._visible = 0

    def reserve(self, slots: int, length: int) -> None:
        if slots > self._slots or length > self._capacity:
            self._slots, self._capacity = slots, max(self._capacity, -(-length // _GROWTH) * _GROWTH)
            smaller, self._buffers = self._buffers, [self._empty_like(old) for old in self._buffers]
            for new, old in zip(self._buffers, smaller, strict=True):
                new[: old.shape[0], :, : old.shape[2]] = old

    def move(self, sources: list[int], targets: list[int], length: int) -> None:
        for buffer in self._buffers:
            buffer[targets, :, :length] = buffer[sources, :, :length]

    def aim(self, rows: torch.Tensor, columns: torch.Tensor, positions: torch.Tensor, visible: int) -> None:
        """Say which of the next pass's tokens are real, and where each belongs."""
        self._rows, self._columns, self._positions, self._visible = rows, columns, positions, visible

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, ...]:
        self._buffers = self._buffers or [self._empty_like(keys), self._empty_like(values)]
        for buffer, states in zip(self._buffers, (keys, values), strict=True):
            buffer[self._rows, :, self._positions] = states[self._rows, :, self._columns]
        return tuple(buffer[: len(keys), :, : self._visible] for buffer in self._buffers)

    def _empty_like(self, states: torch.Tensor) -> torch.Tensor:
        return states.new_zeros(self._slots, states.shape[1], self._capacity, states.shape[3])


class PlainEngine:
    """One sequence at a time, on the network's own cache, which lasts for one reply."""

    def __init__(self, network: Any) -> None:
        self._network = network
        self._caches: dict[tuple[int, ...], Any] = {}

    @torch.inference_mode()
    def logits(self, sequences: Sequence[Tokens]) -> torch.Tensor:
        earlier, self._caches = self._caches, {}
        rows = []
        for sequence in map(tuple, sequences):
            cache = earlier.pop(sequence[:-1], None)
            new = torch.tensor([sequence if cache is None else sequence[-1:]], device=self._network.device)
            output = self._network(input_ids=new, cache=cache, use_cache=True, logits_to_keep=1)
            self._caches[sequence] = output.get("cache")
            rows.append(output.logits[0, -1].float().cpu())
        return torch.stack(rows)


def choose_engine(network: Any) -> Engine:
    """The slot engine where it is seen to agree with plain passes on this network, else the plain one."""
    if _attends_to_everything(network.config) and _slots_agree(network):
        return SlotEngine(network)
    log.warning("This architecture cannot keep its cache between steps, so prompts run one at a time.")
    return PlainEngine(network)


def _attends_to_everything(config: Any) -> bool:
    """False for sliding windows, recurrent layers and length-dependent rotary scaling."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    layers = DynamicCache(config=config).layers
    return (
        bool(layers)
        and all(type(layer) is DynamicLayer for layer in layers)
        and rope.get("rope_type") not in ("dynamic", "longrope")
        and not hasattr(config, "attention_layers")  # GPT-Neo's local windows are invisible to the cache.
    )


def _slots_agree(network: Any) -> bool:
    first, second = [[5, 6, 7, 8], [5, 9]], [[5, 9, 10, 11, 12], [5, 6, 7, 13]]
    plain = PlainEngine(network).logits(second)
    try:
        engine = SlotEngine(network)
        engine.logits(first)
        cached = engine.logits(second)
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError):
        return False
    tolerance = 1e-3 if network.dtype == torch.float32 else 0.1
    return bool((cached - plain).norm() <= tolerance * plain.norm())


def _shared(first: Ints, second: Ints) -> int:
    """The length of the common prefix."""
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return int(differs.argmax()) if differs.any() else length
