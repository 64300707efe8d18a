"""Next-token logits for a batch of sequences, computing only the tokens not seen before."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from retail_audit.core.arrays import Ints
from retail_audit.models.hf.attention import KeyValues, Pass, PromptPiece, packed_attention

log = logging.getLogger(__name__)

_TOKENS_PER_PASS = {False: 1024, True: 8192}  # What stays in a CPU's cache, and what keeps a GPU busy.
_TOKENS_PER_PIECE = 128
_WORTH_SHARING = 8  # A shorter common prefix is cheaper to repeat than to compute in a pass of its own.

Tokens = Sequence[int]


class Engine(Protocol):
    def logits(self, sequences: Sequence[Tokens], counts: Sequence[int] | None = None) -> torch.Tensor:
        """The float32 logits after each sequence's last token, or its last `counts`, as (tokens, vocabulary)."""


class SlotEngine:
    """Keeps the keys and values of one sequence in each row ("slot") of a preallocated cache.

    Slots are matched to sequences by their tokens alone, so what is reused is always a true prefix,
    whichever stock-day left it there. The new tokens of all sequences go through the network end to end.
    """

    def __init__(self, network: Any, padded: bool | None = None) -> None:
        self.tokens_computed = 0
        self.cache = KeyValues()
        self.slots: list[int] = []  # Where the last call's sequences are.
        self._network = network
        self._padded = network.device.type != "cpu" if padded is None else padded
        self._held: list[Ints] = []

    @torch.inference_mode()
    def logits(self, sequences: Sequence[Tokens], counts: Sequence[int] | None = None) -> torch.Tensor:
        counts = counts or [1] * len(sequences)
        wanted = [np.asarray(sequence, dtype=np.int64) for sequence in sequences]
        self._held += [np.empty(0, dtype=np.int64)] * (len(wanted) - len(self._held))
        self.cache.reserve(len(self._held), max(map(len, wanted)))
        try:
            if (slots := self._continued(wanted, counts)) is None:
                self._compute_common_prefix(wanted)
                slots = self._seat(wanted)
            self.slots = slots
            return self._extend(slots, wanted, counts)
        except BaseException:
            self._held = [held[:0] for held in self._held]  # An unfinished pass leaves nothing to trust.
            raise

    def _continued(self, wanted: list[Ints], counts: Sequence[int]) -> list[int] | None:
        """Slots that hold all but the tokens whose logits are wanted, if each sequence has one, as in mid-reply."""
        vacant, slots = {slot: held.tobytes() for slot, held in enumerate(self._held)}, []
        for sequence, count in zip(wanted, counts, strict=True):
            start = sequence[:-count].tobytes()
            if (found := next((slot for slot, held in vacant.items() if held.startswith(start)), None)) is None:
                return None
            del vacant[found]
            slots.append(found)
        return slots

    def _compute_common_prefix(self, wanted: list[Ints]) -> None:
        if len(wanted) > 1:
            common = wanted[0][: min(_shared(wanted[0], other) for other in wanted[1:])]
            if len(common) >= _WORTH_SHARING + max(_shared(common, held) for held in self._held):
                self._extend(self._seat([common]), [common], [0])

    def _seat(self, wanted: list[Ints]) -> list[int]:
        """Give each sequence a slot of its own, with the longest known prefix of it there."""
        shared = np.array([[_shared(sequence, held) for held in self._held] for sequence in wanted])
        slots: list[int] = linear_sum_assignment(shared, maximize=True)[1].tolist()
        for row, slot in enumerate(slots):
            donor = int(shared[row].argmax())
            if (length := _shared(wanted[row], self._held[donor])) > shared[row, slot] + 1:
                self.cache.copy(donor, slot, length)
                self._held[slot] = wanted[row][:length]
        return slots

    def _extend(self, slots: list[int], wanted: list[Ints], counts: Sequence[int]) -> torch.Tensor:
        """Bring each slot up to its sequence."""
        pieces, firsts = [], {}
        for slot, sequence, count in zip(slots, wanted, counts, strict=True):
            firsts[slot] = len(sequence) - count
            known = min(_shared(sequence, self._held[slot]), firsts[slot])
            starts = range(known, len(sequence), _TOKENS_PER_PIECE)
            pieces += [PromptPiece(slot, *span) for span in pairwise([*starts, len(sequence)])]
            self._held[slot] = sequence
            self.tokens_computed += len(sequence) - known
        most = _TOKENS_PER_PASS[self._padded]
        return torch.cat([self._forward(group, firsts) for group in _passes(pieces, most)])

    def _forward(self, pieces: list[PromptPiece], firsts: dict[int, int]) -> torch.Tensor:
        """The logits after each token that is at or past its slot's position in `firsts`."""
        device = self._network.device
        tokens = np.concatenate([self._held[slot][start:end] for slot, start, end in pieces])
        kept = np.concatenate([np.arange(start, end) >= firsts[slot] for slot, start, end in pieces])
        packed = Pass(pieces, self.cache, device, self._padded)
        with packed_attention(self._network, packed):
            output = self._network(
                input_ids=torch.as_tensor(tokens, device=device)[None],
                position_ids=packed.positions[None],
                use_cache=False,
                logits_to_keep=torch.as_tensor(np.flatnonzero(kept), device=device),
            )
        return output.logits[0].float().cpu()


def _passes(pieces: list[PromptPiece], most: int) -> list[list[PromptPiece]]:
    """The pieces in order, in about equal groups of about `most` tokens or fewer."""
    ends = np.cumsum([piece.end - piece.start for piece in pieces])
    numbers = (ends - 1) * -(-ends[-1] // most) // ends[-1]
    return [[pieces[at] for at in np.flatnonzero(numbers == number)] for number in np.unique(numbers)]


class PlainEngine:
    """Runs one sequence at a time, on the network's own cache, which lasts for one reply."""

    def __init__(self, network: Any) -> None:
        self._network = network
        self._caches: dict[tuple[int, ...], Any] = {}

    @torch.inference_mode()
    def logits(self, sequences: Sequence[Tokens], counts: Sequence[int] | None = None) -> torch.Tensor:
        assert set(counts or ()) <= {1}  # A recurrent layer's cache cannot take back a wrong draft.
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
    """Whether attention is plain: no sliding window, recurrent layer or length-dependent rotary scaling."""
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
    if len(engine.cache) < len(DynamicCache(config=network.config).layers):  # Some layer kept to its own attention.
        return False
    tolerance = 1e-3 if network.dtype == torch.float32 else 0.1
    return bool((cached - plain).norm() <= tolerance * plain.norm())


def _shared(first: Ints, second: Ints) -> int:
    """The length of the common prefix."""
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return int(differs.argmax()) if differs.any() else length
