"""Token counts without a tokenizer."""

import re

from retail_audit.core.model import Request

_PIECES = re.compile(r"\d{1,3}|[^\W\d]+|[^\w\s]+")
_WORD_PIECE = re.compile(r"[A-Za-z][A-Za-z]{0,5}")  # A plain first letter lets the search skip ahead.
_SPACED_NUMBER = re.compile(r" \d")
_IMAGE_TOKENS = (64, 400)  # For one chart.
_TEMPLATE_TOKENS = 40  # At most, for a chat template's marks and default system prompt.


def fewest_tokens(request: Request) -> int:
    """A tokenizer that takes whole words and three digits at a time still needs this many."""
    return len(_PIECES.findall(_text(request))) + _IMAGE_TOKENS[0] * len(request.images)


def most_tokens(request: Request) -> int:
    """What one that splits long words, and takes a digit at a time, would need."""
    text = _text(request)
    marks = len("".join(_WORD_PIECE.sub("a", text).split()))  # Each piece of a word, digit or sign.
    pieces = marks + text.count("\n") + len(_SPACED_NUMBER.findall(text))
    return pieces + _TEMPLATE_TOKENS + _IMAGE_TOKENS[1] * len(request.images)


def _text(request: Request) -> str:
    return "\n".join([*(message.text for message in request.messages), request.prefill])
