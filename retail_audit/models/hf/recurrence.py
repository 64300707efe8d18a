"""Recurrent layers for a forward pass that holds pieces of many sequences end to end.

Such a layer sums up the past in a state of fixed size. transformers builds them from a few functions that each
architecture's module repeats by name. Inside a pass, those functions are run piece by piece, each from its own state,
while the layer's products with its weights still take all tokens at once.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.activations import ACT2FN

State = list[Tensor]  # One tensor for each convolution and scan, in the network's order. None is ever changed.
# Takes a batch of states, or None for a fresh start, and inputs as (row, token, ...). Gives outputs and new states.
Step = Callable[..., tuple[Tensor, Tensor]]

_LONGEST_CHUNK = 64
_current: ContextVar["Recurring | None"] = ContextVar("recurring", default=None)


class Stretch(NamedTuple):
    """A piece's tokens, the state before them, and the state after them, which the pass fills in."""

    slot: int
    tokens: int
    before: State | None
    after: State


class Recurring:
    """Runs each recurrent function of one pass. With `batched`, pieces of one length go together, which suits a GPU."""

    def __init__(self, stretches: Sequence[Stretch], batched: bool) -> None:
        self._stretches = stretches
        self._ends = list(accumulate(stretch.tokens for stretch in stretches))
        groups: dict[tuple[int, int, bool], list[int]] = {}
        turns: Counter[int] = Counter()
        for at, stretch in enumerate(stretches):
            turns[stretch.slot] += 1
            alike = turns[stretch.slot], stretch.tokens if batched else at, stretch.before is None
            groups.setdefault(alike, []).append(at)
        self._groups = [groups[alike] for alike in sorted(groups)]

    def run(self, step: Step, *inputs: Tensor) -> Tensor:
        """Apply `step` to every piece of `inputs`, which are (1, token, ...) like the result."""
        outputs: dict[int, Tensor] = {}
        for group in self._groups:
            stretches = [self._stretches[at] for at in group]
            spans = [slice(self._ends[at] - stretches[0].tokens, self._ends[at]) for at in group]
            before = [one.before[len(one.after)] for one in stretches if one.before is not None]
            batch = [_joined([one[:, span] for span in spans]) for one in inputs]
            found, after = step(_joined(before) if before else None, *batch)
            outputs.update(zip(group, found.split(1), strict=True))
            for stretch, state in zip(stretches, after.split(1), strict=True):
                # A view would keep alive the whole batch, or the state after every chunk of a scan.
                stretch.after.append(state.clone() if state.untyped_storage().nbytes() > state.nbytes else state)
        return torch.cat([outputs[at] for at in sorted(outputs)], dim=1)


def _joined(rows: list[Tensor]) -> Tensor:
    return torch.cat(rows) if len(rows) > 1 else rows[0]


def _convolve(
    usual: Any, recurring: Recurring, layer: Any, inputs: Tensor, *_: Any, activation: str | None = None, **__: Any
) -> Tensor:
    """A causal convolution of each channel over its last few inputs, which are its state."""
    taps = layer.weight[:, 0].T.float().contiguous()

    def step(before: Tensor | None, new: Tensor) -> tuple[Tensor, Tensor]:
        rows, tokens, channels = new.shape
        window = torch.cat([new.new_zeros(rows, len(taps) - 1, channels) if before is None else before, new], dim=1)
        total = new * taps[-1] if layer.bias is None else torch.addcmul(layer.bias, new, taps[-1])
        for at, tap in enumerate(taps[:-1]):
            total.addcmul_(window[:, at : at + tokens], tap)
        return (ACT2FN[activation](total) if activation else total).to(new.dtype), window[:, tokens:].clone()

    return recurring.run(step, inputs.mT).mT


def _delta_rule(
    usual: Any, recurring: Recurring, *inputs: Tensor, g: Tensor, beta: Tensor, **options: Any
) -> tuple[Tensor, None]:
    """The scan of a gated DeltaNet layer, as in Qwen3.5."""

    def step(before: Tensor | None, *batch: Tensor) -> tuple[Tensor, Tensor]:
        ours = {"initial_state": before, "output_final_state": True, **_chunking(batch[0])}
        return usual(*batch[:-2], g=batch[-2], beta=batch[-1], **options | ours)

    return recurring.run(step, *inputs, g, beta), None


def _state_space(
    usual: Any, recurring: Recurring, inputs: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, **options: Any
) -> Tensor:
    """The scan of a Mamba 2 layer, as in Granite's hybrids."""

    def step(before: Tensor | None, *batch: Tensor) -> tuple[Tensor, Tensor]:
        ours = {"initial_states": before, "return_final_states": True, **_chunking(batch[0])}
        return usual(*batch[:2], a, *batch[2:], **options | ours)

    return recurring.run(step, inputs, dt, b, c)


def _chunking(inputs: Tensor) -> dict[str, int]:
    """A scan pads its input to whole chunks, so on a CPU they are cut to fit. A GPU's kernels want their own size."""
    if inputs.device.type != "cpu":
        return {}
    chunks = -(-inputs.shape[1] // _LONGEST_CHUNK)
    return {"chunk_size": -(-inputs.shape[1] // chunks)}


_BY_PIECE: dict[str, Callable[..., Any]] = {
    "causal_conv1d_forward": _convolve,
    "torch_chunk_gated_delta_rule": _delta_rule,
    "mamba2_chunk_scan": _state_space,
}


def _dispatch(usual: Any, by_piece: Any, *inputs: Any, **options: Any) -> Any:
    if recurring := _current.get():
        return by_piece(usual, recurring, *inputs, **options)
    return usual(*inputs, **options)


def reroute(network: Any) -> None:
    """Let passes take over the recurrent functions of the network's modules. Outside a pass they work as before."""
    for module in {sys.modules[type(layer).__module__] for layer in network.get_decoder().modules()}:
        for name, by_piece in _BY_PIECE.items():
            usual = getattr(module, name, None)
            if usual is not None and getattr(usual, "func", None) is not _dispatch:
                setattr(module, name, partial(_dispatch, usual, by_piece))


@contextmanager
def packed_recurrence(recurring: Recurring) -> Iterator[None]:
    earlier = _current.set(recurring)
    try:
        yield
    finally:
        _current.reset(earlier)
