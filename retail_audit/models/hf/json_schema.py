"""Holds a local model to a JSON schema, through llguidance."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer

from retail_audit.core.arrays import Floats
from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.text import one_line

# Left to choose its own white space, a small model may write nothing else.
_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class SchemaGuide:
    """Follows one reply, and says which tokens may come next."""

    def __init__(self, vocabulary: Any, schema: Mapping[str, Any]) -> None:
        grammar = LLMatcher.grammar_from_json_schema(dict(schema), defaults=_LAYOUT)
        if problem := LLMatcher.validate_grammar(grammar, vocabulary):
            raise InputError(f"The JSON schema cannot be enforced: {one_line(problem, 200)}. Simplify it.")
        self._matcher = LLMatcher(vocabulary, grammar, log_level=0)

    def mask(self, logits: Floats) -> Floats:
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), dtype=np.uint8)[: len(logits)]
        return np.where(allowed > 0, logits, -np.inf)

    def advance(self, token: int) -> bool:
        """Take a token, and say whether the reply is complete."""
        if not self._matcher.consume_token(token):
            raise RunStopped(f"The schema could not be followed: {one_line(self._matcher.get_error(), 200)}.")
        return self._matcher.is_stopped()


def read_vocabulary(tokenizer: Any, size: int, end_tokens: Sequence[int]) -> Any:
    try:
        return from_tokenizer(tokenizer, n_vocab=max(size, len(tokenizer)), eos_token=list(end_tokens))
    except ValueError as error:
        raise InputError(f"This model's tokenizer cannot follow a schema ({error}). Use --reply forced.") from error
