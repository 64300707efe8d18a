"""Hands vLLM its prompts, with their images and soft tokens."""

import base64
import io
from typing import Any

import numpy as np
import torch

from retail_audit.core.model import Request
from retail_audit.models.chat_format import ChatFormat, Encoded, open_images

# Our text is already in the model's own chat template, with its marks for images. This one adds nothing to it.
_AS_WRITTEN = "{% for part in messages[0].content %}{% if part.type == 'text' %}{{ part.text }}{% endif %}{% endfor %}"


def submit(engine: Any, chat: ChatFormat, batch: list[tuple[Request, Encoded]], sampling: list[Any]) -> list[Any]:
    """vLLM's output for each. It takes images and soft tokens together only as the parts of a chat message."""
    dtype = engine.llm_engine.model_config.dtype
    both = [at for at, (request, _) in enumerate(batch) if request.images and request.soft_tokens]
    others = [at for at in range(len(batch)) if at not in both]
    outputs: dict[int, Any] = {}
    if others:
        prompts = [_prompt(chat, *batch[at], dtype) for at in others]
        outputs |= zip(others, engine.generate(prompts, [sampling[at] for at in others], use_tqdm=False), strict=True)
    if both:
        chats = [[{"role": "user", "content": _parts(chat, *batch[at], dtype)}] for at in both]
        options = {"chat_template": _AS_WRITTEN, "chat_template_content_format": "openai", "use_tqdm": False}
        outputs |= zip(both, engine.chat(chats, [sampling[at] for at in both], **options), strict=True)
    return [outputs[at] for at in range(len(batch))]


def _prompt(chat: ChatFormat, request: Request, prompt: Encoded, dtype: torch.dtype) -> dict[str, Any]:
    if not request.soft_tokens:
        images = {"multi_modal_data": {"image": open_images(request)}} if request.images else {}
        return {"prompt_token_ids": prompt.tokens, **images}
    soft, at = _vectors(request, dtype), chat.message_end(request, prompt)
    tokens = prompt.tokens[:at] + [0] * len(soft) + prompt.tokens[at:]
    return {
        "prompt_token_ids": tokens,
        "prompt_embeds": torch.nn.functional.pad(soft, (0, 0, at, len(prompt.tokens) - at)),
        "prompt_is_token_ids": [not at <= place < at + len(soft) for place in range(len(tokens))],
    }


def _parts(chat: ChatFormat, request: Request, prompt: Encoded, dtype: torch.dtype) -> list[dict[str, Any]]:
    at, saved = chat.message_end_in_text(request, prompt), io.BytesIO()
    torch.save(_vectors(request, dtype), saved)
    return [
        *({"type": "image_pil", "image_pil": image} for image in open_images(request)),
        {"type": "text", "text": prompt.text[:at]},
        {"type": "prompt_embeds", "data": base64.b64encode(saved.getvalue()).decode()},
        {"type": "text", "text": prompt.text[at:]},
    ]


def _vectors(request: Request, dtype: torch.dtype) -> torch.Tensor:
    return torch.tensor(np.stack(request.soft_tokens), dtype=dtype)
