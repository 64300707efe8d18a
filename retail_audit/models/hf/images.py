"""Turns a prompt's images into soft tokens, so that the slot engine can batch it like any other.

The network does the work in its own way. We only overhear what it hands to its language model: the vectors in each
image's place, their positions, and which of them may see one another.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from retail_audit.core.model import Request
from retail_audit.models.hf.engines import MISFITS, Engine, agree
from retail_audit.models.hf.kv_cache import Block, Layout, SlotEngine
from retail_audit.models.hf.soft_tokens import number_of, soft_tokens

log = logging.getLogger(__name__)

_TRIAL_TOKENS = 8  # Of the text after the images, which is enough to show where it goes on.
_UNDERSTOOD = {"inputs_embeds", "position_ids", "attention_mask", "per_layer_inputs"}


@dataclass(frozen=True)
class Sight:
    """The start of a prompt, up to the end of its last image, with the vector of each soft token in it."""

    tokens: list[int]
    vectors: dict[int, Tensor]
    layout: Layout


class _Overheard(Exception):
    """Ends a forward pass before its language model starts."""


class Eyes:
    """Looks at the images of prompts. Those of one batch are remembered for the next, which often shows them again."""

    def __init__(self, network: Any, engine: Engine) -> None:
        self._network = network
        self._engine = engine
        self._placeholder = getattr(network.config, "image_token_id", None)
        self._works = None if isinstance(engine, SlotEngine) and self._placeholder is not None else False
        self._now: dict[tuple[Any, ...], Sight] = {}
        self._before: dict[tuple[Any, ...], Sight] = {}

    def next_batch(self) -> None:
        self._before, self._now = self._now, {}

    @torch.inference_mode()
    def look(self, request: Request, inputs: Mapping[str, Tensor]) -> Sight | None:
        """What the processor's `inputs` come to, or None if this network cannot take images as soft tokens."""
        tokens = inputs["input_ids"][0].tolist()
        if self._works is False or self._placeholder not in tokens:
            return None
        head = tokens[: len(tokens) - tokens[::-1].index(self._placeholder)]
        key, inputs = (*request.images, *head), with_tokens(inputs, tokens[: len(head) + _TRIAL_TOKENS])
        if self._works is None:
            sight = self._try(inputs, head)
            self._works = sight is not None
            if sight is None:
                log.warning("This architecture cannot batch prompts with images, so they run one at a time.")
                return None
        elif (sight := self._now.get(key) or self._before.get(key)) is None:
            with self._overhearing(stop=True) as heard, suppress(_Overheard):
                self._network(**inputs, use_cache=False)
            sight = self._sight(heard, head)
        self._now[key] = sight
        return sight

    def _try(self, inputs: Mapping[str, Tensor], head: list[int]) -> Sight | None:
        """The first prompt's sight, if the slot engine makes of it what a plain pass does."""
        assert isinstance(self._engine, SlotEngine)
        with self._overhearing(stop=False) as heard:
            plain = self._network(**inputs, use_cache=False, logits_to_keep=1).logits[0, -1:].float().cpu()
        others = [value for name, value in heard.items() if name not in _UNDERSTOOD]
        if any(isinstance(value, Tensor | list) for value in others):  # Such as image features for deeper layers.
            return None
        if getattr(heard.get("attention_mask"), "ndim", 0) > 2:
            return None
        try:
            sight = self._sight(heard, head)
            tokens = sight.tokens + inputs["input_ids"][0, len(head) :].tolist()
            with soft_tokens(self._network, sight.vectors):
                found = SlotEngine(self._network, recurrent=self._engine.recurrent).logits(
                    [tokens], [1], [sight.layout]
                )
        except MISFITS:
            return None
        return sight if agree(found, plain, self._network.dtype) else None

    @contextmanager
    def _overhearing(self, stop: bool) -> Iterator[dict[str, Any]]:
        heard: dict[str, Any] = {}

        def listen(decoder: Any, given: Any, named: dict[str, Any]) -> None:
            heard.update(named)
            if stop:
                raise _Overheard

        with self._network.get_decoder().register_forward_pre_hook(listen, with_kwargs=True):
            yield heard

    def _sight(self, heard: dict[str, Any], head: list[int]) -> Sight:
        embeddings = heard["inputs_embeds"][0, : len(head)].clone()
        tokens, blocks = list(head), []
        vectors: dict[int, Tensor] = {}
        for is_image, run in groupby(range(len(head)), lambda at: head[at] == self._placeholder):
            places = list(run)
            if is_image:
                start, end = places[0], places[-1] + 1
                # Numbered from the whole image, so that two prompts share all of its tokens or none.
                first = number_of(embeddings[start:end].float().cpu().numpy())
                tokens[start:end] = range(first, first - len(places), -1)
                vectors.update(zip(tokens[start:end], embeddings[start:end], strict=True))
                if kinds := _seeing_ahead(heard.get("attention_mask"), start):
                    blocks.append(Block(start, end, kinds))
        positions = heard.get("position_ids")
        grid = positions[:, 0, : len(head)].cpu().numpy() if positions is not None and positions.ndim == 3 else None
        return Sight(tokens, vectors, Layout(positions=grid, blocks=tuple(blocks)))


def with_tokens(inputs: Mapping[str, torch.Tensor], tokens: list[int]) -> dict[str, torch.Tensor]:
    """A processor's inputs for these tokens, which differ from its own only in the text after the images."""
    shape = inputs["input_ids"].shape
    columns = torch.arange(len(tokens)).clamp(max=shape[1] - 1)
    fitted = {name: value[:, columns] if value.shape == shape else value for name, value in inputs.items()}
    return fitted | {"input_ids": inputs["input_ids"].new_tensor([tokens])}


def _seeing_ahead(masks: Any, at: int) -> tuple[str, ...]:
    """The kinds of layer in which this token attends to the next one."""
    if not isinstance(masks, dict):
        return ()
    cells = {kind: mask[0, 0, at, at + 1] for kind, mask in masks.items() if mask is not None and mask.ndim == 4}
    return tuple(kind for kind, cell in cells.items() if (cell if cell.dtype == torch.bool else cell == 0))
