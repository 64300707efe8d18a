"""An `openai:` embedder, whose calls are bounded, retried and counted as a hosted model's are."""

import os
from collections.abc import Sequence
from functools import partial
from threading import Event
from typing import Any

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.errors import InputError
from retail_audit.core.json_nesting import read_json
from retail_audit.core.model import Message, Request
from retail_audit.core.settings.model import BackendSettings
from retail_audit.models.budget import UNCOUNTED, Billed, Purse, Tokens, most_tokens
from retail_audit.models.hosted.connection import Complaint
from retail_audit.models.hosted.openai import connect
from retail_audit.models.hosted.services import token_count
from retail_audit.models.retry import Transient, retry

_ADDRESS = "OPENAI_BASE_URL"
_MOST_BYTES = 64 << 20  # A batch of the longest vectors takes a tenth of it.


class HostedEncoder:
    """Gives a vector for each text. Its server is the SDK's usual one, since --base-url is the model's."""

    def __init__(self, name: str, backend: BackendSettings, purse: Purse, stopping: Event) -> None:
        missing = f"A hosted embedder needs OPENAI_API_KEY, or your own server's address in {_ADDRESS}."
        self._connection = connect(os.environ.get(_ADDRESS), backend.timeout, _MOST_BYTES, missing)
        self._name = name
        self._retries = backend.retries
        self._purse = purse
        self._stopping = stopping

    def __call__(self, texts: Sequence[str]) -> Floats:
        def estimate() -> Tokens:
            return Tokens(embedding=most_tokens(Request(tuple(Message("user", text) for text in texts))))

        attempt = partial(self._purse.pay, partial(self._encode, texts), estimate)
        try:
            return retry(attempt, self._retries, self._stopping)
        except InputError as error:
            raise InputError(f"The embedder openai:{self._name} failed: {error}") from None

    def close(self) -> None:
        self._connection.close()

    def _encode(self, texts: Sequence[str]) -> tuple[Floats, Billed]:
        def create(client: Any) -> Any:
            embeddings = client.embeddings.with_raw_response
            return embeddings.create(model=self._name, input=list(texts), encoding_format="float")

        if isinstance(answer := self._connection.send(create), Complaint):
            raise self._connection.error_for(answer, self._name, _ADDRESS, f"Check its name, and {_ADDRESS}.")
        billed: Billed = UNCOUNTED
        try:
            body = read_json(answer)
            if counted := token_count((body.get("usage") or {}).get("prompt_tokens")):
                billed = Tokens(embedding=counted)
            vectors = np.array([row["embedding"] for row in sorted(body["data"], key=lambda row: row["index"])], float)
            if vectors.ndim == 2 and len(vectors) == len(texts) and vectors.size and np.isfinite(vectors).all():
                return vectors, billed
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
            pass
        raise Transient(f"{self._connection.host} did not send a vector for each text", billed=billed)
