"""Feeds soft tokens to a Hugging Face model, in a run and in training.

Each travels as a negative token number, which caches treat like any other.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Self

import torch
from torch import Tensor

from retail_audit.core.arrays import Array
from retail_audit.core.errors import InputError
from retail_audit.core.model import Request
from retail_audit.core.settings.model import ModelSettings
from retail_audit.models.hf.attention import KeyValues, packed_attention
from retail_audit.models.hf.engines import Footprint, choose_engine
from retail_audit.models.hf.kv_cache import SlotEngine
from retail_audit.models.hf.load import load_format, load_network
from retail_audit.models.local.chat_format import ChatFormat, Encoded


def number_of(vector: Array) -> int:
    """A vector's token number, which only an equal vector shares."""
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
    hooks = []
    if vectors:
        hooks = [table.register_forward_pre_hook(hide) for table in (words, *others)]
        hooks.append(words.register_forward_hook(fill))
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


class FrozenModel:
    """A model whose weights stay fixed, while gradients pass through it to the soft tokens."""

    def __init__(self, network: Any, chat: ChatFormat) -> None:
        self._network = network.eval().requires_grad_(False)
        self._chat = chat
        footprint = Footprint.of(network)
        attends_to_all = not footprint.states and not any(footprint.windows)  # As `_Tails` does.
        self._engine = choose_engine(network, footprint) if attends_to_all else None

    @classmethod
    def load(cls, source: str, model: ModelSettings, device: torch.device) -> Self:
        chat = load_format(source, model)
        return cls(load_network(source, model, chat.processor is not None, device), chat)

    def embed_words(self, words: Sequence[str]) -> Tensor:
        """Each word's embedding, as it is inside a sentence. One that takes several tokens gets their mean."""
        tokenizer, embed = self._chat.tokenizer, self._network.get_input_embeddings()
        before = len(tokenizer("a", add_special_tokens=False).input_ids)
        spellings = [tokenizer(f"a {word}", add_special_tokens=False).input_ids[before:] for word in words]
        device = self._network.device
        return torch.stack([embed(torch.tensor(tokens, device=device)).float().mean(0) for tokens in spellings])

    def log_odds(self, requests: Sequence[Request], vectors: Tensor) -> Tensor:
        """The log odds of each request's first choice against its second, with its row of `vectors` as soft tokens."""
        rows, width = vectors.shape[:2]
        prompts = [self._chat.encode(request) for request in requests]
        context = getattr(self._network.config.get_text_config(), "max_position_embeddings", None)
        if context and (longest := max(len(prompt.tokens) for prompt in prompts) + width) >= context:
            raise InputError(f"A prompt has {longest:,} tokens, and the model takes {context:,}. List fewer prices.")
        numbers = (-1 - torch.arange(rows * width)).view(rows, width).tolist()
        cuts = [self._chat.message_end(*pair) for pair in zip(requests, prompts, strict=True)]
        heads = [prompt.tokens[:cut] for prompt, cut in zip(prompts, cuts, strict=True)]
        tails = [soft + prompt.tokens[cut:] for soft, prompt, cut in zip(numbers, prompts, cuts, strict=True)]
        with soft_tokens(self._network, {-1 - at: vector for at, vector in enumerate(vectors.flatten(0, 1))}):
            if isinstance(self._engine, SlotEngine) and len(set(map(len, tails))) == 1:
                logits = self._after_cached(self._engine, heads, tails)
            else:
                logits = torch.cat([self._logits([head + tail]) for head, tail in zip(heads, tails, strict=True)])
        return _difference(logits, prompts)

    def _after_cached(self, engine: SlotEngine, heads: list[list[int]], tails: list[list[int]]) -> Tensor:
        """The logits after each tail. What precedes the soft tokens needs no gradient, so its cache is reused."""
        engine.logits(heads)
        lengths = torch.tensor(list(map(len, heads)), device=self._network.device)
        positions = lengths[:, None] + torch.arange(len(tails[0]), device=lengths.device)
        with packed_attention(self._network, _Tails(engine.cache, engine.slots, lengths)):
            return self._logits(tails, position_ids=positions)

    def _logits(self, rows: list[list[int]], **options: Any) -> Tensor:
        tokens = torch.tensor(rows, device=self._network.device)
        last = tokens.new_tensor([-1])  # Given a number, it slices, and torch then copies the head for every row.
        return self._network(input_ids=tokens, use_cache=False, logits_to_keep=last, **options).logits[:, -1]


def _difference(logits: Tensor, prompts: Sequence[Encoded]) -> Tensor:
    pairs = logits.gather(1, torch.tensor([prompt.choice_tokens for prompt in prompts], device=logits.device)).float()
    return pairs[:, 0] - pairs[:, 1]


@dataclass
class _Tails:
    """Attention for a batch whose rows carry on from `lengths` tokens in these slots. It leaves the cache as it is."""

    cache: KeyValues
    slots: list[int]
    lengths: Tensor
    _layer: Iterator[int] = field(default_factory=count)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, window: int | None = None) -> Tensor:
        rows, heads, width, features = queries.shape
        longest = int(self.lengths.max())
        old_keys, old_values = self.cache.read(next(self._layer), self.slots, longest)
        grouped = (queries * scale).reshape(rows, keys.shape[1], -1, features)
        beyond = torch.arange(longest, device=keys.device) >= self.lengths[:, None, None, None]
        later = torch.ones(width, width, dtype=torch.bool, device=keys.device).triu(1).repeat(heads // keys.shape[1], 1)
        old, new = (
            (grouped @ old_keys.mT).masked_fill(beyond, -torch.inf),
            (grouped @ keys.mT).masked_fill(later, -torch.inf),
        )
        on_old, on_new = torch.cat([old, new], -1).softmax(-1).split([longest, width], -1)
        return (on_old @ old_values + on_new @ values).view(rows, heads, width, -1).transpose(1, 2)
