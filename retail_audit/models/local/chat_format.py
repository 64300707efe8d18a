"""Turns a request into the text and tokens that a local model reads."""

import io
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from jinja2 import TemplateError
from PIL import Image
from scipy.special import softmax

from retail_audit.core.arrays import Floats
from retail_audit.core.errors import InputError
from retail_audit.core.model import FINISHED, Message, Reply, Request

# Some chat templates state today's date. A fixed one keeps a prompt the same on any day.
_TEMPLATE_DATE = datetime(2025, 1, 1)


@dataclass(frozen=True)
class Encoded:
    """A prompt, with each image still a placeholder, and the one token that spells each choice after it."""

    text: str
    tokens: list[int]
    choice_tokens: list[int]


class ChatFormat:
    """A model's own chat template. A vision model keeps that in its `processor`."""

    def __init__(self, tokenizer: Any, processor: Any = None) -> None:
        self.tokenizer = tokenizer
        self.processor = processor
        # The tokenizer renders either. A processor would warn, on every call, of options that a template ignores.
        template = getattr(processor, "chat_template", None) or tokenizer.chat_template
        self._template = template.get("default") if isinstance(template, dict) else template
        self._options = {"add_special_tokens": not self._template, "verbose": False}

    def encode(self, request: Request) -> Encoded:
        """Tokenize a request. Choices go in place, since some vocabularies join the space before an answer to it."""
        if request.images and self.processor is None:
            raise InputError("This model cannot read images. Use --input text, or a vision model.")
        text = self._chat_text(request) + request.prefill
        endings = request.choices or ("",)
        whole = self.tokenizer([text + ending for ending in endings], **self._options)["input_ids"]
        if not request.choices:
            return Encoded(text, whole[0], [])
        prompt, last = whole[0][:-1], [tokens[-1] for tokens in whole]
        if any(tokens[:-1] != prompt for tokens in whole) or len(set(last)) < len(last):
            raise InputError(
                f"This model does not spell each of the answers {', '.join(request.choices)} as one token. "
                "Use --reply free."
            )
        return Encoded(text, prompt, last)

    def message_end(self, request: Request, prompt: Encoded) -> int:
        """How many of the prompt's tokens come before its soft tokens, which follow the text of the last message."""
        message = request.messages[-1].text.strip()
        if (start := prompt.text.rfind(message, 0, len(prompt.text) - len(request.prefill))) < 0:
            raise InputError("This model's chat template rewrites the prompt, so soft tokens have no place in it.")
        return self._tokens_before(prompt, start + len(message))

    def lasting_tokens(self, request: Request, prompt: Encoded) -> int | None:
        """How many of the prompt's tokens the next step's will start with, if its first message says."""
        lasting = request.messages[0].text[: request.messages[0].lasting].strip()
        start = prompt.text.find(lasting) if lasting else -1
        return None if start < 0 else self._tokens_before(prompt, start + len(lasting))

    def _tokens_before(self, prompt: Encoded, character: int) -> int:
        spans = self.tokenizer(prompt.text, **self._options, return_offsets_mapping=True)["offset_mapping"]
        return next((at for at, span in enumerate(spans) if span[0] >= character), len(prompt.tokens))

    def _chat_text(self, request: Request) -> str:
        if not self._template:
            return "".join(message.text + "\n\n" for message in request.messages)
        messages = [{"role": message.role, "content": self._content(message)} for message in request.messages]
        try:
            return self.tokenizer.apply_chat_template(
                messages,
                chat_template=self._template,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
                strftime_now=_TEMPLATE_DATE.strftime,
            )
        except TemplateError as error:
            raise InputError(f"The model's chat template refused the prompt: {error}. Try another model.") from error

    def _content(self, message: Message) -> Any:
        if self.processor is None:
            return message.text
        return [*[{"type": "image"}] * len(message.images), {"type": "text", "text": message.text}]


def open_images(request: Request) -> list[Image.Image]:
    return [Image.open(io.BytesIO(png)).convert("RGB") for png in request.images]


def pick(logits: Floats, temperature: float | None, random: np.random.Generator) -> int:
    """The likeliest index, or one drawn from the request's own seed, whatever else is in the batch."""
    if not temperature:
        return int(logits.argmax())
    return int(random.choice(len(logits), p=softmax(logits.astype(float) / temperature)))


def choice_reply(request: Request, logits: Floats, input_tokens: int) -> Reply:
    """The reply to a request with choices, given their logits. Probabilities are taken before temperature.

    Logits in 16 bits often tie. The seed then decides, since taking the first choice would favour it.
    """
    random, best = np.random.default_rng(request.seed), np.flatnonzero(logits == logits.max())
    chosen = pick(logits, request.temperature, random) if request.temperature else random.choice(best)
    probabilities = dict(zip(request.choices, softmax(logits.astype(float)).tolist(), strict=True))
    return Reply(request.choices[chosen], FINISHED, input_tokens, 1, probabilities)
