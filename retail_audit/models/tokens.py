"""Token counts without a tokenizer."""

import re

from retail_audit.core.model import Request

_PIECES = re.compile(r"\d{1,3}|[^\W\d]+|[^\w\s]+")
_FINE_PIECES = re.compile(r" ?\d|[A-Za-z]{1,6}|\S|\n")
_SPACED_NUMBER = re.compile(r" \d")
_IMAGE_TOKENS = (64, 400)  # For one chart.
_TEMPLATE_TOKENS = 40  # At most, for a chat template's marks and default system prompt.


def fewest_tokens(request: Request) -> int:
    """A tokenizer that takes whole words and three digits at a time still needs this many."""
    return len(_PIECES.findall(_text(request))) + _IMAGE_TOKENS[0] * len(request.images)


def most_tokens(request: Request) -> int:
    """What one that splits long words, and takes a digit at a time, would need."""
    text = _text(request)
    pieces = len(_FINE_PIECES.findall(text)) + len(_SPACED_NUMBER.findall(text))
    return pieces + _TEMPLATE_TOKENS + _IMAGE_TOKENS[1] * len(request.images)


def _text(request: Request) -> str:
    return "\n".join([*(message.text for message in request.messages), request.prefill])
