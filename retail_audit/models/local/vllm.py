"""The `vllm:` back end: vLLM's offline engine, in this process."""

import gc
import os
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import torch

from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.model import FINISHED, TOKEN_LIMIT, TOO_LONG, Reply, Request
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.core.text import one_line
from retail_audit.models.hf.load import load_format
from retail_audit.models.local.chat_format import ChatFormat, Encoded, choice_reply, open_images

_FIRST_PLAIN_TOKEN = 5000  # Past the bytes and marks with which a vocabulary begins.
_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",  # Otherwise it finds its address by aiming a socket at a public one.
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_LOGGING_LEVEL": "WARNING",
}
_CONTEXT = 16_384  # Ample for any prompt here. A model's full context may not fit in memory.


class VllmModel:
    """A model in vLLM's engine. Prompts are templated here, as for `hf:`, so a prefill keeps its trailing space."""

    def __init__(self, source: str, model: ModelSettings, backend: BackendSettings) -> None:
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        from transformers import AutoConfig
        from vllm import LLM

        self._chat = load_format(source, model)
        config = AutoConfig.from_pretrained(source, revision=model.revision).get_text_config()
        arguments = {
            "revision": model.revision,
            "tokenizer_revision": model.revision,
            "dtype": model.dtype or "auto",
            "tensor_parallel_size": backend.tensor_parallel,
            "max_model_len": backend.context or min(_CONTEXT, getattr(config, "max_position_embeddings", _CONTEXT)),
            "enable_prefix_caching": True,
            "generation_config": "vllm",  # The model's own sampling defaults must not slip in.
            "structured_outputs_config": {"backend": "guidance", "disable_any_whitespace": True},
        }
        if model.latent is not None:
            arguments["enable_prompt_embeds"] = True
        if hasattr(getattr(self._chat.processor, "image_processor", None), "do_image_splitting"):
            arguments["mm_processor_kwargs"] = {"do_image_splitting": False}
        arguments |= backend.engine_options or {}
        try:
            self._engine = LLM(source, **arguments)
        except Exception as error:  # Its start-up raises many kinds, some from other processes.
            raise InputError(
                f"vLLM could not start {source} ({type(error).__name__}: {one_line(str(error), 400)}). "
                "Check --tensor-parallel, --context and --engine-options."
            ) from error
        self._context = self._engine.llm_engine.model_config.max_model_len

    def close(self) -> None:
        self._engine.llm_engine.engine_core.shutdown()
        del self._engine
        gc.collect()

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        prompts = [self._chat.encode(request) for request in requests]
        fitting = [at for at, prompt in enumerate(prompts) if self._fits(requests[at], _length(requests[at], prompt))]
        outputs = dict(zip(fitting, self._generate([(requests[at], prompts[at]) for at in fitting]), strict=True))
        return [self._reply(request, prompts[at], outputs.get(at)) for at, request in enumerate(requests)]

    def _fits(self, request: Request, input_tokens: int) -> bool:
        return input_tokens + (1 if request.choices else request.max_tokens) <= self._context

    def _generate(self, batch: list[tuple[Request, Encoded]]) -> list[Any]:
        """vLLM's output for each, or None for one that its images made too long."""
        from vllm.exceptions import VLLMValidationError

        if not batch:
            return []
        dtype = self._engine.llm_engine.model_config.dtype
        prompts = [engine_prompt(self._chat, *pair, dtype) for pair in batch]
        try:
            sampling = [_sampling(*pair) for pair in batch]
        except (VLLMValidationError, ValueError, TypeError) as error:
            raise InputError(
                f"vLLM refused the sampling settings: {one_line(str(error), 200)}. Check --options."
            ) from error
        try:
            return self._engine.generate(prompts, sampling, use_tqdm=False)
        except (VLLMValidationError, ValueError) as error:
            if "maximum" not in str(error) or "length" not in str(error):
                raise InputError(f"vLLM refused a request: {one_line(str(error), 400)}") from error
            # One refused prompt aborts all that came with it, so they go again in halves.
            half = len(batch) // 2
            return [*self._generate(batch[:half]), *self._generate(batch[half:])] if half else [None]
        except Exception as error:
            raise RunStopped(f"vLLM failed ({type(error).__name__}: {one_line(str(error), 400)}).") from error

    def _reply(self, request: Request, prompt: Encoded, output: Any) -> Reply:
        if output is None or not self._fits(request, len(output.prompt_token_ids)):
            return Reply(None, TOO_LONG)
        check_taken(request, prompt, output.prompt_token_ids)
        written, input_tokens = output.outputs[0], len(output.prompt_token_ids)
        if written.finish_reason in ("abort", "error"):
            raise RunStopped(f'vLLM ended a request with "{written.finish_reason}". See its log.')
        if request.choices:
            logits = np.array([written.logprobs[0][token].logprob for token in prompt.choice_tokens])
            if not np.isfinite(logits.max()):
                raise RunStopped("The model's logits are not finite. Start a new run with another --dtype.")
            return choice_reply(request, logits, input_tokens)
        reason = FINISHED if written.finish_reason == "stop" else TOKEN_LIMIT
        return Reply(written.text, reason, input_tokens, len(written.token_ids))


def engine_prompt(chat: ChatFormat, request: Request, prompt: Encoded, dtype: torch.dtype) -> dict[str, Any]:
    images = {"multi_modal_data": {"image": open_images(request)}} if request.images else {}
    if not request.soft_tokens:
        return {"prompt_token_ids": prompt.tokens, **images}
    soft, at = torch.tensor(np.stack(request.soft_tokens), dtype=dtype), chat.message_end(request, prompt)
    head, mark, tail = prompt.tokens[:at], _mark(prompt), prompt.tokens[at:]
    if images:
        # This private key is how vLLM's own chat interface passes the two together. That interface marks their
        # place with a token past the end of the vocabulary, which it then refuses for some models.
        return {"prompt_token_ids": [*head, mark, *tail], "_prompt_embeds": ([soft], mark), **images}
    return {
        "prompt_token_ids": head + [mark] * len(soft) + tail,
        "prompt_embeds": torch.nn.functional.pad(soft, (0, 0, len(head), len(tail))),
        "prompt_is_token_ids": [True] * len(head) + [False] * len(soft) + [True] * len(tail),
    }


def check_taken(request: Request, prompt: Encoded, read: list[int]) -> None:
    """Refuse a vLLM that ignored soft tokens beside an image, and so left their one placeholder as it was."""
    if request.images and request.soft_tokens and read.count(_mark(prompt)) != len(request.soft_tokens):
        raise InputError("This version of vLLM cannot take soft tokens beside a chart. Use hf:, or --input text.")


def _mark(prompt: Encoded) -> int:
    return next(token for token in count(_FIRST_PLAIN_TOKEN) if token not in prompt.tokens)


def _length(request: Request, prompt: Encoded) -> int:
    return len(prompt.tokens) + len(request.soft_tokens)


def _sampling(request: Request, prompt: Encoded) -> Any:
    from vllm import SamplingParams
    from vllm.sampling_params import StructuredOutputsParams

    if request.choices:
        return SamplingParams(max_tokens=1, temperature=0, logprob_token_ids=prompt.choice_tokens)
    options = {"seed": request.seed, "skip_special_tokens": False}  # Some thinking tags are special tokens.
    return SamplingParams(
        **{**options, **request.options},
        max_tokens=request.max_tokens,
        temperature=request.temperature or 0,
        stop=list(request.stop),
        structured_outputs=None if request.schema is None else StructuredOutputsParams(json=dict(request.schema)),
    )
