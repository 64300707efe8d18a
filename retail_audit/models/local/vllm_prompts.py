"""A prompt as vLLM takes it, with its images and soft tokens."""

from itertools import count
from typing import Any

import numpy as np
import torch

from retail_audit.core.errors import InputError
from retail_audit.core.model import Request
from retail_audit.models.local.chat_format import ChatFormat, Encoded, open_images

_FIRST_PLAIN_TOKEN = 5000  # Past the bytes and marks with which a vocabulary begins.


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
    """A vLLM that ignored the private key would have left its one mark as it was."""
    if request.images and request.soft_tokens and read.count(_mark(prompt)) != len(request.soft_tokens):
        raise InputError("This version of vLLM cannot take soft tokens beside a chart. Use hf:, or --input text.")


def _mark(prompt: Encoded) -> int:
    return next(token for token in count(_FIRST_PLAIN_TOKEN) if token not in prompt.tokens)
