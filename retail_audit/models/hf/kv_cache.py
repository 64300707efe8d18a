"""Next-token logits for a batch of sequences, computing only the tokens not seen before."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from retail_audit.core.arrays import Ints
from retail_audit.models.hf.attention import KeyValues, Pass, PromptPiece, packed_attention
from retail_audit.models.hf.recurrence import Recurring, State, Stretch, packed_recurrence, reroute

STATES_PER_SLOT = 5  # The most recurrent states that a slot keeps, and one for a pass under way.
_TOKENS_PER_PASS = {False: 1024, True: 8192}  # What stays in a CPU's cache, and what keeps a GPU busy.
_TOKENS_PER_PIECE = 128
_WORTH_SHARING = 8  # A shorter common prefix is cheaper to repeat than to compute in a pass of its own.

Tokens = Sequence[int]


class Block(NamedTuple):
    """An image's tokens, which in layers of these `kinds` also attend to the later ones among them."""

    start: int
    end: int
    kinds: tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    """What an engine cannot tell from a sequence's tokens.

    Attributes:
        lasting: How many tokens the next step's prompt will start with, if that is known.
        prompt: How many tokens come before a reply that is being written, which a later call may reword.
        positions: For images laid out on a grid, the first tokens' positions as (axis, token). The rest follow on.
    """

    lasting: int | None = None
    prompt: int = 0
    positions: Ints | None = None
    blocks: tuple[Block, ...] = ()

    def positions_between(self, start: int, end: int) -> Ints:
        if self.positions is None:
            return np.arange(start, end)[None]
        later = np.arange(max(end - self.positions.shape[1], 0)) + self.positions.max() + 1
        return np.hstack([self.positions, np.tile(later, (len(self.positions), 1))])[:, start:end]


class _Wanted(NamedTuple):
    """A sequence. Logits are wanted after each token from `first` on."""

    tokens: Ints
    first: int
    layout: Layout
    parting: int | None = None  # Where it differs from the closest sequence that was held.


@dataclass
class _Slot:
    """A sequence in the cache. A recurrent layer cannot step back, so it can go on only from one of `states`."""

    tokens: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    states: dict[int, State] = field(default_factory=dict)
    partings: list[int] = field(default_factory=list)  # Where recent sequences differed, so the next may as well.


class SlotEngine:
    """Keeps the keys, values and recurrent states of one sequence in each row ("slot") of a preallocated cache.

    Slots are matched to sequences by their tokens alone, so what is reused is always a true prefix,
    whichever stock-day left it there. The new tokens of all sequences go through the network end to end.
    """

    def __init__(self, network: Any, padded: bool | None = None, recurrent: bool = False) -> None:
        self.recurrent = recurrent
        self.tokens_computed = 0
        self.cache = KeyValues()
        self.slots: list[int] = []  # Where the last call's sequences are.
        self._network = network
        self._padded = network.device.type != "cpu" if padded is None else padded
        self._held: list[_Slot] = []
        if recurrent:
            reroute(network)

    @property
    def takes_drafts(self) -> bool:
        return not self.recurrent

    def forget(self) -> None:
        """Start afresh, without the memory that earlier sequences took."""
        self._held, self.slots, self.tokens_computed = [], [], 0
        self.cache.release()

    def latest_state(self, slot: int) -> State:
        return self._held[slot].states.get(len(self._held[slot].tokens), [])

    @torch.inference_mode()
    def logits(
        self, sequences: Sequence[Tokens], counts: Sequence[int] | None = None, layouts: Sequence[Layout] | None = None
    ) -> torch.Tensor:
        rows = zip(sequences, counts or [1] * len(sequences), layouts or [Layout()] * len(sequences), strict=True)
        wanted = [_Wanted(np.asarray(one, dtype=np.int64), len(one) - count, layout) for one, count, layout in rows]
        self._held += [_Slot() for _ in range(len(wanted) - len(self._held))]
        self.cache.reserve(len(self._held), max(map(len, sequences)))
        try:
            if (slots := self._continued(wanted)) is None:
                shared = self._all_shared(wanted)
                wanted = [one._replace(parting=int(row.max())) for one, row in zip(wanted, shared, strict=True)]
                self._compute_common_prefix(wanted, shared)
                slots = self._seat(wanted)
            self.slots = slots
            return self._extend(slots, wanted)
        except BaseException:
            self._held = [_Slot() for _ in self._held]  # An unfinished pass leaves nothing to trust.
            raise

    def _continued(self, wanted: list[_Wanted]) -> list[int] | None:
        """Slots that hold all but the tokens whose logits are wanted, if each sequence has one, as in mid-reply."""
        vacant, slots = {slot: held.tokens.tobytes() for slot, held in enumerate(self._held)}, []
        for one in wanted:
            start = one.tokens[: one.first].tobytes()
            holding = (slot for slot, held in vacant.items() if held.startswith(start))
            if (found := next((slot for slot in holding if self._usable(slot, one.first) == one.first), None)) is None:
                return None
            del vacant[found]
            slots.append(found)
        return slots

    def _all_shared(self, wanted: list[_Wanted]) -> Ints:
        """The length of each slot's common prefix with each sequence, short of the tokens whose logits are wanted."""
        return np.array([[_shared(one.tokens[: one.first], held.tokens) for held in self._held] for one in wanted])

    def _usable(self, slot: int, shared: int) -> int:
        """How many of the slot's first `shared` tokens need not be computed again."""
        if not self.recurrent:
            return int(shared)
        return max((at for at in self._held[slot].states if at <= shared), default=0)

    def _compute_common_prefix(self, wanted: list[_Wanted], shared: Ints) -> None:
        common = min(_shared(wanted[0].tokens, one.tokens[: one.first]) for one in wanted)
        known = max(self._usable(slot, length) for row in shared for slot, length in enumerate(row))
        if len(wanted) > 1 and common >= known + _WORTH_SHARING:
            prefix = [wanted[0]._replace(tokens=wanted[0].tokens[:common], first=common)]
            self._extend(self._seat(prefix), prefix)

    def _seat(self, wanted: list[_Wanted]) -> list[int]:
        """Give each sequence a slot of its own, with the longest known prefix of it there."""
        shared = self._all_shared(wanted)
        usable = np.array([[self._usable(*pair) for pair in enumerate(row)] for row in shared])
        slots: list[int] = linear_sum_assignment(usable, maximize=True)[1].tolist()
        for one, slot, row in zip(wanted, slots, usable, strict=True):
            donor = int(row.argmax())
            held = self._held[donor]  # It may have been given another sequence just now.
            if (length := self._usable(donor, _shared(one.tokens[: one.first], held.tokens))) > row[slot] + 1:
                self.cache.copy(donor, slot, length)
                states = {at: state for at, state in held.states.items() if at <= length}
                self._held[slot] = _Slot(one.tokens[:length], states, list(held.partings))
        return slots

    def _extend(self, slots: list[int], wanted: list[_Wanted]) -> torch.Tensor:
        """Bring each slot up to its sequence."""
        pieces, marks = [], {}
        for slot, one in zip(slots, wanted, strict=True):
            held = self._held[slot]
            known = self._usable(slot, _shared(one.tokens[: one.first], held.tokens))
            held.tokens, held.states = one.tokens, {at: state for at, state in held.states.items() if at <= known}
            marks[slot] = _marks(held, one, known) if self.recurrent else set()
            pieces += _pieces(slot, known, len(one.tokens), marks[slot], one.layout.blocks)
            self.tokens_computed += len(one.tokens) - known
        by_slot, logits = dict(zip(slots, wanted, strict=True)), []
        for group in _passes(pieces, _TOKENS_PER_PASS[self._padded]):
            logits.append(self._forward(group, by_slot))
            for slot, end in {piece.slot: piece.end for piece in group}.items():
                held = self._held[slot]
                held.states = {at: state for at, state in held.states.items() if at in marks[slot] or at == end}
        return torch.cat(logits)

    def _forward(self, pieces: list[PromptPiece], wanted: dict[int, _Wanted]) -> torch.Tensor:
        """Run one pass, and give the logits that are wanted from it."""
        device = self._network.device
        tokens, kept, positions, stretches = [], [], [], []
        for slot, start, end, _ in pieces:
            tokens.append(wanted[slot].tokens[start:end])
            kept.append(np.arange(start, end) >= wanted[slot].first)
            positions.append(wanted[slot].layout.positions_between(start, end))
            if self.recurrent:
                states = self._held[slot].states
                stretches.append(Stretch(slot, end - start, states[start] if start else None, []))
                states[end] = stretches[-1].after
        axes = max(map(len, positions))
        grid = np.hstack([np.broadcast_to(one, (axes, one.shape[1])) for one in positions])
        with (
            packed_attention(self._network, Pass(pieces, self.cache, device, self._padded)),
            packed_recurrence(Recurring(stretches, self._padded)),
        ):
            output = self._network(
                input_ids=torch.as_tensor(np.concatenate(tokens), device=device)[None],
                position_ids=torch.as_tensor(grid[:, None] if axes > 1 else grid, device=device),
                use_cache=False,
                logits_to_keep=torch.as_tensor(np.flatnonzero(np.concatenate(kept)), device=device),
            )
        return output.logits[0].float().cpu()


def _marks(held: _Slot, wanted: _Wanted, known: int) -> set[int]:
    """The positions whose recurrent states a later sequence may want to go on from."""
    if wanted.layout.lasting is not None:
        return {wanted.layout.lasting, wanted.layout.prompt}
    if wanted.parting:
        latest = wanted.parting if wanted.parting >= known + _WORTH_SHARING else known
        held.partings = [*[at for at in held.partings if at < known][-1:], latest]
    return {*held.partings, wanted.layout.prompt}


def _pieces(slot: int, start: int, end: int, marks: set[int], blocks: Sequence[Block]) -> list[PromptPiece]:
    """Cut a sequence's new tokens into short pieces, at every mark, and never inside a block."""
    whole = {block.start: block for block in blocks}
    cuts = {start, end, *marks, *whole, *(block.end for block in blocks)}
    cuts = {at for at in cuts if start <= at <= end and not any(one.start < at < one.end for one in blocks)}
    pieces = []
    for first, last in pairwise(sorted(cuts)):
        if first in whole:
            pieces.append(PromptPiece(slot, first, last, whole[first].kinds))
        else:
            edges = np.linspace(first, last, -((first - last) // _TOKENS_PER_PIECE) + 1).round().astype(int)
            pieces += [PromptPiece(slot, *span) for span in pairwise(edges.tolist())]
    return pieces


def _passes(pieces: list[PromptPiece], most: int) -> list[list[PromptPiece]]:
    """The pieces in order, in about equal groups of about `most` tokens or fewer."""
    ends = np.cumsum([piece.end - piece.start for piece in pieces])
    numbers = (ends - 1) * -(-ends[-1] // most) // ends[-1]
    return [[pieces[at] for at in np.flatnonzero(numbers == number)] for number in np.unique(numbers)]


def _shared(first: Ints, second: Ints) -> int:
    """The length of the common prefix."""
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return int(differs.argmax()) if differs.any() else length
