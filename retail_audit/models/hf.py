"""The `hf:` back end: a Hugging Face causal language model in this process."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers
from jinja2 import TemplateError

from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.model import FINISHED, TOKEN_LIMIT, Reply, Request
from retail_audit.models.hf_cache import choose_engine
from retail_audit.models.hf_source import unavailable

# Some chat templates state today's date. A fixed one keeps a prompt the same on any day.
_TEMPLATE_DATE = datetime(2025, 1, 1)


def fastest_dtype() -> str:
    """bfloat16 where the processor has instructions for it; emulated, it is slower than float32."""
    abilities = torch.cpu.get_capabilities()
    return "bfloat16" if abilities.get("amx_bf16") or abilities.get("avx512_bf16") else "float32"


@dataclass
class _Row:
    """A request on its way to a reply."""

    request: Request
    prompt: list[int]
    choice_tokens: list[int]
    random: np.random.Generator
    written: list[int] = field(default_factory=list)
    reply: Reply | None = None


class HuggingFaceModel:
    """Answers a list of requests as one batch, and keeps their prompts' cache for the next list."""

    def __init__(self, network: Any, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._context: int | None = getattr(network.config.get_text_config(), "max_position_embeddings", None)
        ends = network.generation_config.eos_token_id
        self._end_tokens = {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id}
        self.engine = choose_engine(network.eval())

    @classmethod
    def load(cls, source: str, revision: str | None, dtype: str) -> Self:
        transformers.logging.disable_progress_bar()
        place = str(Path(source).expanduser()) if source.startswith("~") else source
        options = {"revision": revision, "trust_remote_code": False}
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(place, **options)
            network, report = transformers.AutoModelForCausalLM.from_pretrained(
                place, dtype=getattr(torch, dtype), output_loading_info=True, **options
            )
        except Exception as error:  # Hub, file, format and architecture errors share no base class.
            raise unavailable(source, error) from error
        if report["missing_keys"]:
            raise InputError(
                f"hf:{source} lacks the weights {min(report['missing_keys'])}, which would be left random. "
                "Give a complete text-generation model."
            )
        return cls(network, tokenizer)

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        rows = [self._prepare(request) for request in requests]
        while unfinished := [row for row in rows if row.reply is None]:
            try:
                batch = self.engine.logits([row.prompt + row.written for row in unfinished])
            except (RuntimeError, MemoryError) as error:
                raise RunStopped(f"The model failed: {error}. If memory ran out, lower --batch-size.") from error
            if not batch.max(dim=1).values.isfinite().all():
                raise RunStopped("The model's logits are not finite. Start a new run with --dtype float32.")
            for row, logits in zip(unfinished, batch, strict=True):
                row.reply = self._choose(row, logits) if row.choice_tokens else self._write(row, logits)
        return [row.reply for row in rows if row.reply is not None]

    def _prepare(self, request: Request) -> _Row:
        prompt, choice_tokens = self._tokenize(request)
        needed = len(prompt) + (1 if request.choices else request.max_tokens)
        if self._context and needed > self._context:
            raise InputError(
                f"A prompt and its reply need {needed:,} tokens, and the model's context holds "
                f"{self._context:,}. Prompts are never cut: start a new run with --price-list closes, a longer "
                "--horizon, a lower --max-tokens or another model."
            )
        return _Row(request, prompt, choice_tokens, np.random.default_rng(request.seed))

    def _tokenize(self, request: Request) -> tuple[list[int], list[int]]:
        """The prompt's tokens, and the one token that spells each choice after them.

        Choices are tokenized in place, since some vocabularies join the space before an answer to it.
        """
        text = self._chat_text(request) + request.prefill
        endings = request.choices or ("",)
        whole = self._tokenizer(
            [text + ending for ending in endings], add_special_tokens=not self._tokenizer.chat_template, verbose=False
        )["input_ids"]
        if not request.choices:
            return whole[0], []
        prompt = whole[0][:-1]
        if any(tokens[:-1] != prompt for tokens in whole) or len({tokens[-1] for tokens in whole}) < len(whole):
            raise InputError(
                f"This model does not spell each of the answers {', '.join(request.choices)} as one token. "
                "Use --reply free."
            )
        return prompt, [tokens[-1] for tokens in whole]

    def _chat_text(self, request: Request) -> str:
        if not self._tokenizer.chat_template:
            return "".join(message.text + "\n\n" for message in request.messages)
        messages = [{"role": message.role, "content": message.text} for message in request.messages]
        try:
            return self._tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
                strftime_now=_TEMPLATE_DATE.strftime,
            )
        except TemplateError as error:
            raise InputError(f"The model's chat template refused the prompt: {error}. Try another model.") from error

    def _choose(self, row: _Row, logits: torch.Tensor) -> Reply:
        choices, logits = row.request.choices, logits[row.choice_tokens].double()
        probabilities = dict(zip(choices, logits.softmax(0).tolist(), strict=True))
        return Reply(choices[_pick(row, logits)], FINISHED, len(row.prompt), 1, probabilities)

    def _write(self, row: _Row, logits: torch.Tensor) -> Reply | None:
        """Add one token. Returns the reply once it is over."""
        token = _pick(row, logits)
        ended = token in self._end_tokens
        if not ended:
            row.written.append(token)
        text = self._tokenizer.decode(row.written, clean_up_tokenization_spaces=False)
        stops = [text.index(stop) for stop in row.request.stop if stop in text]
        if ended or stops:
            return Reply(text[: min(stops, default=None)], FINISHED, len(row.prompt), len(row.written) + ended)
        if len(row.written) >= row.request.max_tokens:
            return Reply(text, TOKEN_LIMIT, len(row.prompt), len(row.written))
        return None


def _pick(row: _Row, logits: torch.Tensor) -> int:
    """The likeliest index, or one drawn from the row's own seed, whatever else is in the batch."""
    if row.request.temperature == 0:
        return int(logits.argmax())
    probabilities = (logits.double() / row.request.temperature).softmax(0).numpy()
    return int(row.random.choice(len(probabilities), p=probabilities))
