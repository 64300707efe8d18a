"""The `hf:` back end: a Hugging Face language or vision model in this process."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from retail_audit.core.arrays import Floats
from retail_audit.core.errors import RunStopped, missing_extra
from retail_audit.core.model import FINISHED, TOKEN_LIMIT, TOO_LONG, Reply, Request
from retail_audit.core.seeds import digest
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models.hf.engines import Engine, Footprint, choose_engine
from retail_audit.models.hf.images import Eyes, with_tokens
from retail_audit.models.hf.kv_cache import Layout, SlotEngine
from retail_audit.models.hf.load import load_format, load_network
from retail_audit.models.hf.packed_linear import pack_weights
from retail_audit.models.hf.soft_tokens import number_of, soft_tokens
from retail_audit.models.local.chat_format import ChatFormat, Encoded, choice_reply, open_images, pick
from retail_audit.models.local.devices import choose_device, free_bytes

if TYPE_CHECKING:
    from retail_audit.models.hf.json_schema import SchemaGuide

_DRAFT_TOKENS = 4
_FEW_ROWS = 4  # With so few, a pass costs mostly the reading of the weights, so drafts may be twice as long.
_CONTEXTS = (4, 2)  # In tokens, the surer first.
_MOST_KEPT = 100_000


@dataclass
class _Row:
    """A request on its way to a reply."""

    request: Request
    prompt: Encoded
    random: np.random.Generator
    guide: "SchemaGuide | None"
    tokens: list[int]  # The prompt's, in which each image's and each soft token is a negative number.
    vectors: dict[int, torch.Tensor] = field(default_factory=dict)  # What those numbers stand for.
    layout: Layout = field(default_factory=Layout)
    written: list[int] = field(default_factory=list)
    reply: Reply | None = None

    @cached_property
    def question(self) -> str:
        """A digest of all that the logits of its choices depend on."""
        request = self.request
        return digest([self.prompt.text, request.choices, request.image_hash(), *map(number_of, request.soft_tokens)])


@contextmanager
def _head_for(network: Any, rows: Sequence[_Row]) -> Iterator[None]:
    """Inside the block, the choices' logits are worked out in 32 bits, and the others only if some row writes.

    In 16 bits, logits come in steps of an eighth, and often tie.
    """
    head = network.get_output_embeddings()
    if type(head) is not torch.nn.Linear:
        yield
        return
    usual, writes = head.forward, not all(row.request.choices for row in rows)
    tokens = sorted({token for row in rows for token in row.prompt.choice_tokens})
    weight, bias = head.weight[tokens].float(), None if head.bias is None else head.bias[tokens].float()

    def forward(inputs: torch.Tensor) -> torch.Tensor:
        logits = usual(inputs).float() if writes else weight.new_zeros(*inputs.shape[:-1], head.out_features)
        logits[..., tokens] = torch.nn.functional.linear(inputs.float(), weight, bias)
        return logits

    vars(head)["forward"] = forward
    try:
        yield
    finally:
        vars(head)["forward"] = usual


class HuggingFaceModel:
    """Answers requests as one batch, and keeps their cache for the next."""

    def __init__(self, network: Any, chat: ChatFormat) -> None:
        self._network = network.eval()
        self._chat = chat
        self._config = network.config.get_text_config()
        ends = network.generation_config.eos_token_id
        ends = [chat.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
        self._end_tokens = [token for token in dict.fromkeys(ends) if token is not None]
        self._drafts = Drafts()
        self._weighed: dict[str, tuple[Floats, int]] = {}  # A repeat, or another temperature, asks the same again.

    @classmethod
    def load(cls, source: str, model: ModelSettings, backend: BackendSettings) -> Self:
        chat = load_format(source, model)
        network = load_network(source, model, chat.processor is not None, choose_device(backend.device))
        pack_weights(network)
        return cls(network, chat)

    def close(self) -> None:
        vars(self).clear()
        gc.collect()
        torch.cuda.empty_cache()

    def batch_size(self, tokens: int, writes: bool) -> int:
        """The largest batch that still gains speed, and whose cache fits in half the free memory.

        The cache is emptied, or it would keep the last run's many slots and grow each to this run's length.
        """
        device, footprint = self._network.device, self._footprint
        if isinstance(self._engine, SlotEngine):
            self._engine.forget()
            # It stores keys as attention reads them. Some networks, such as DeepSeek, cache them compressed.
            footprint = replace(footprint, bytes_per_token=self._engine.cache.bytes_per_token)
        room = free_bytes(device) // (2 * footprint.bytes_for(tokens))
        fastest = 64 if device.type != "cpu" else 32 if writes else 16
        # A power of two, so that it seldom differs between runs.
        return min(fastest, 1 << max(room.bit_length() - 1, 0))

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        rows = [self._prepare(request) for request in requests]
        try:
            self._answer(rows)
        except (RuntimeError, MemoryError) as error:
            raise RunStopped(f"The model failed: {error}. If memory ran out, lower --batch-size.") from error
        return [row.reply for row in rows if row.reply is not None]

    def _answer(self, rows: list[_Row]) -> None:
        self._eyes.next_batch()
        for row in rows:
            if row.request.choices and row.question in self._weighed:
                row.reply = choice_reply(row.request, *self._weighed[row.question])
            else:
                self._lay_out(row)
        with soft_tokens(self._network, {number: one for row in rows for number, one in row.vectors.items()}):
            while unfinished := [row for row in rows if row.reply is None]:
                self._advance(unfinished)

    def _lay_out(self, row: _Row) -> None:
        """Put the row's images and soft tokens in place. One that is too long, or cannot be batched, gets its reply."""
        request = row.request
        inputs = self._process_images(row) if request.images else None
        soft = list(map(number_of, request.soft_tokens))
        row.vectors = dict(zip(soft, map(torch.tensor, request.soft_tokens), strict=True))
        if soft:  # Their place is counted from the end, so it holds once images are expanded.
            at = len(row.tokens) - len(row.prompt.tokens) + self._chat.message_end(request, row.prompt)
            row.tokens[at:at] = soft
        context = getattr(self._config, "max_position_embeddings", None)
        if context and len(row.tokens) + (1 if request.choices else request.max_tokens) > context:
            row.reply = Reply(None, TOO_LONG)
        elif inputs is None:
            row.layout = Layout(self._chat.lasting_tokens(request, row.prompt) if self._footprint.states else None)
        elif sight := self._eyes.look(request, inputs):
            row.tokens[: len(sight.tokens)] = sight.tokens
            row.vectors |= sight.vectors
            row.layout = sight.layout
        else:
            self._generate(row, inputs)
        if not request.choices:
            row.layout = replace(row.layout, prompt=len(row.tokens))

    def _advance(self, rows: list[_Row]) -> None:
        """Run one pass, which also tries a draft of each reply's next tokens. The model still picks every token.

        The logits after a drafted token are used only if the model picked that very token.
        """
        most = (_DRAFT_TOKENS * (2 if len(rows) <= _FEW_ROWS else 1)) if self._engine.takes_drafts else 0
        room = [0 if row.request.choices else row.request.max_tokens - len(row.written) - 1 for row in rows]
        drafts = [self._drafts.guess(row.written, min(most, left)) for row, left in zip(rows, room, strict=True)]
        sequences = [row.tokens + row.written + draft for row, draft in zip(rows, drafts, strict=True)]
        counts = [len(draft) + 1 for draft in drafts]
        with _head_for(self._network, rows):
            found = self._engine.logits(sequences, counts, [row.layout for row in rows])
        for row, draft, logits in zip(rows, drafts, found.split(counts), strict=True):
            for drafted, before in zip([*draft, None], logits, strict=True):
                self._step(row, before)
                if row.reply or row.written[-1] != drafted:
                    break

    @cached_property
    def _footprint(self) -> Footprint:
        return Footprint.of(self._network)

    @cached_property
    def _engine(self) -> Engine:
        return choose_engine(self._network, self._footprint)

    @cached_property
    def _eyes(self) -> Eyes:
        return Eyes(self._network, self._engine)

    @cached_property
    def _schema_tools(self) -> tuple[Any, Any]:
        try:
            from retail_audit.models.hf.json_schema import SchemaGuide, read_vocabulary
        except ImportError as error:
            raise missing_extra("A JSON reply", "local") from error
        return SchemaGuide, read_vocabulary(self._chat.tokenizer, self._config.vocab_size, self._end_tokens)

    def _prepare(self, request: Request) -> _Row:
        prompt, guide = self._chat.encode(request), None
        if request.schema is not None:
            make_guide, vocabulary = self._schema_tools
            guide = make_guide(vocabulary, request.schema)
        return _Row(request, prompt, np.random.default_rng(request.seed), guide, list(prompt.tokens))

    def _process_images(self, row: _Row) -> dict[str, torch.Tensor]:
        """What the processor makes of a row with images. The row's tokens then have a place for each part of them."""
        choice = "".join(row.request.choices[:1])
        inputs = self._chat.processor(
            text=[row.prompt.text + choice],
            images=[open_images(row.request)],
            return_tensors="pt",
            add_special_tokens=False,
        ).to(self._network.device, dtype=self._network.dtype)
        # The choice was there only so that the prompt is tokenized as it is before an answer.
        row.tokens = inputs["input_ids"][0, : inputs["input_ids"].shape[1] - bool(choice)].tolist()
        return with_tokens(inputs, row.tokens)

    def _generate(self, row: _Row, inputs: dict[str, torch.Tensor]) -> None:
        """Answer a row with images alone, through `generate`, which knows any network. `_step` picks every token."""

        def steer(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            if row.reply is None:
                self._step(row, scores[0].float().cpu())
            forced = torch.full_like(scores, -torch.inf)
            forced[0, self._end_tokens[0] if row.reply else row.written[-1]] = 0
            return forced

        plain = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
        limits = {"max_new_tokens": row.request.max_tokens, "eos_token_id": self._end_tokens}
        with soft_tokens(self._network, row.vectors), _head_for(self._network, [row]):
            self._network.generate(**with_tokens(inputs, row.tokens), **plain, **limits, logits_processor=[steer])

    def _step(self, row: _Row, logits: torch.Tensor) -> None:
        """Choose, or add one token. Sets the reply once it is over."""
        if not logits.max().isfinite():
            raise RunStopped("The model's logits are not finite. Start a new run with --dtype float32.")
        request, scores = row.request, logits.numpy()
        if request.choices:
            if len(self._weighed) > _MOST_KEPT:
                self._weighed.clear()
            self._weighed[row.question] = scores[row.prompt.choice_tokens], len(row.tokens)
            row.reply = choice_reply(request, *self._weighed[row.question])
            return
        token = pick(row.guide.mask(scores) if row.guide else scores, request.temperature, row.random)
        used, ended = len(row.written) + 1, token in self._end_tokens
        if not ended:
            row.written.append(token)
            self._drafts.learn(row.written)
            ended = bool(row.guide and row.guide.advance(token))
        text = self._chat.tokenizer.decode(row.written, clean_up_tokenization_spaces=False)
        stops = [text.index(stop) for stop in request.stop if stop in text]
        if ended or stops:
            row.reply = Reply(text[: min(stops, default=None)], FINISHED, len(row.tokens), used)
        elif used >= request.max_tokens:
            row.reply = Reply(text, TOKEN_LIMIT, len(row.tokens), used)


class Drafts:
    """Guesses how a reply goes on from earlier ones. Memos repeat themselves, and a guess is cheap to check."""

    def __init__(self) -> None:
        self._next: dict[tuple[int, ...], int] = {}

    def learn(self, written: Sequence[int]) -> None:
        """Note what the latest token followed."""
        if len(self._next) > _MOST_KEPT:
            self._next.clear()
        for length in _CONTEXTS:
            self._next[tuple(written[-length - 1 : -1])] = written[-1]

    def guess(self, written: Sequence[int], most: int) -> list[int]:
        tokens = list(written)
        for _ in range(most):
            known = [self._next[key] for length in _CONTEXTS if (key := tuple(tokens[-length:])) in self._next]
            if not known:
                break
            tokens.append(known[0])
        return tokens[len(written) :]
