"""Chooses how a network is run, by trying the fast way against its own plain passes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import torch
from transformers import cache_utils

from retail_audit.models.hf.kv_cache import STATES_PER_SLOT, Layout, SlotEngine, Tokens

log = logging.getLogger(__name__)

# What a network raises when it is run in a way that it was not built for.
MISFITS = (RuntimeError, TypeError, ValueError, LookupError, AttributeError)
_ATTENDING = (
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
)
_KNOWN = (*_ATTENDING, cache_utils.LinearAttentionLayer, cache_utils.DummyLayer)
_TRIAL_TOKENS = 2


class Engine(Protocol):
    @property
    def takes_drafts(self) -> bool:
        """Whether it can check guessed tokens, and take back those that were wrong."""

    def logits(
        self, sequences: Sequence[Tokens], counts: Sequence[int] | None = None, layouts: Sequence[Layout] | None = None
    ) -> torch.Tensor:
        """The float32 logits after each sequence's last token, or its last `counts`, as (tokens, vocabulary)."""


class PlainEngine:
    """Runs one sequence at a time, on the network's own cache, which lasts for one reply."""

    takes_drafts = False

    def __init__(self, network: Any) -> None:
        self._network = network
        self._caches: dict[tuple[int, ...], Any] = {}
        # Past such a length, as in Phi-3, every position is encoded anew, so the keys that were stored no longer hold.
        ropes = [one for one in _ropes(network.config) if one.get("rope_type") == "longrope"]
        self._switches = {one.get("original_max_position_embeddings") for one in ropes}

    @torch.inference_mode()
    def logits(
        self, sequences: Sequence[Tokens], counts: Sequence[int] | None = None, layouts: Sequence[Layout] | None = None
    ) -> torch.Tensor:
        assert set(counts or ()) <= {1}
        earlier, self._caches = self._caches, {}
        rows, device = {}, self._network.device
        for sequence in dict.fromkeys(map(tuple, sequences)):  # Equal ones have one cache between them.
            cache = None if len(sequence) - 1 in self._switches else earlier.pop(sequence[:-1], None)
            start = 0 if cache is None else len(sequence) - 1
            inputs = {"input_ids": torch.tensor([sequence[start:]], device=device)}
            if hasattr(self._network.base_model, "rope_deltas"):  # It would count on from the last image that it saw.
                inputs["position_ids"] = torch.arange(start, len(sequence), device=device)[None]
            output = self._network(**inputs, cache=cache, use_cache=True, logits_to_keep=1)
            self._caches[sequence] = output.get("cache")
            rows[sequence] = output.logits[0, -1].float().cpu()
        return torch.stack([rows[tuple(sequence)] for sequence in sequences])


@dataclass(frozen=True)
class Footprint:
    """What a network remembers of one sequence, read from its own cache, since layers may differ in kind and size.

    Attributes:
        windows: For each layer that stores keys, how far back it attends, if there is a limit.
        states: How many tensors of fixed size its recurrent layers keep.
        familiar: Whether every layer is of a kind that the slot engine knows.
    """

    bytes_per_token: int
    state_bytes: int
    windows: list[int | None]
    states: int
    familiar: bool

    @classmethod
    @torch.inference_mode()
    def of(cls, network: Any) -> Self:
        tokens = torch.full((1, _TRIAL_TOKENS), 5, device=network.device)
        layers = getattr(network(input_ids=tokens, use_cache=True).get("cache"), "layers", [])
        attending = [layer for layer in layers if getattr(layer, "keys", None) is not None]
        kinds = [getattr(layer, name, {}) for layer in layers for name in ("conv_states", "recurrent_states")]
        states = [state for kind in kinds for state in kind.values() if state is not None]
        return cls(
            sum(layer.keys.nbytes + layer.values.nbytes for layer in attending) // _TRIAL_TOKENS,
            sum(state.nbytes for state in states),
            [getattr(layer, "sliding_window", None) for layer in attending],
            len(states),
            bool(layers) and all(type(layer) in _KNOWN for layer in layers),
        )

    def bytes_for(self, tokens: int) -> int:
        return max(tokens * self.bytes_per_token + STATES_PER_SLOT * self.state_bytes, 1)


def choose_engine(network: Any, footprint: Footprint | None = None) -> Engine:
    """The slot engine where it is seen to agree with plain passes on this network, else the plain one."""
    footprint = footprint or Footprint.of(network)
    if footprint.familiar and not _changes_with_length(network.config):
        engine = SlotEngine(network, recurrent=footprint.states > 0)
        if _slots_agree(engine, network, footprint):
            engine.forget()
            return engine
    log.warning("This architecture cannot keep its cache between steps, so prompts run one at a time.")
    return PlainEngine(network)


def _ropes(config: Any) -> list[dict[str, Any]]:
    """The settings of its rotary positions, which may differ by the kind of layer."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    return [rope, *(one for one in rope.values() if isinstance(one, dict))]


def _changes_with_length(config: Any) -> bool:
    """Whether long prompts are treated in a way that neither the cache nor a short trial would show."""
    if any(one.get("rope_type") in ("dynamic", "longrope") for one in _ropes(config)):
        return True
    return hasattr(config, "attention_layers")  # GPT-Neo's local windows.


def _slots_agree(engine: SlotEngine, network: Any, footprint: Footprint) -> bool:
    first, second = [[5, 6, 7, 8], [5, 9]], [[5, 9, 10, 11, 12], [5, 6, 7, 13]]
    try:
        engine.logits(first)
        found = engine.logits(second)
    except MISFITS:
        return False
    # Some layer may have kept to its own attention or scan, which rounding in 16 bits could hide.
    if engine.cache.windows != footprint.windows or len(engine.latest_state(0)) != footprint.states:
        return False
    return agree(found, PlainEngine(network).logits(second), network.dtype)


def agree(found: torch.Tensor, plain: torch.Tensor, dtype: torch.dtype) -> bool:
    """Whether two sets of logits differ by no more than rounding in this number type explains."""
    return bool((found - plain).norm() <= (1e-3 if dtype == torch.float32 else 0.1) * plain.norm())
