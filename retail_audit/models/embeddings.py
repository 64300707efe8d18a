"""Texts as unit vectors, from a sentence-transformers model in this process or from a hosted one."""

import json
import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.text import one_line
from retail_audit.models.local import revisions
from retail_audit.models.registry import require_packages

DEFAULT_EMBEDDER = "hf:sentence-transformers/all-MiniLM-L6-v2"
_BATCH = 64
_KEPT = 50_000  # Vectors.

Encode = Callable[[Sequence[str]], Floats]


class Embedder:
    """Turns texts into vectors, each only once. It loads its model on first use, and many threads may call it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._known: dict[str, Floats] = {}
        self._working = Lock()

    def __call__(self, texts: Sequence[str]) -> Floats:
        """A row of length 1 for each text."""
        with self._working:
            if len(self._known) > _KEPT + len(texts):
                self._known = {text: self._known[text] for text in texts if text in self._known}
            new = sorted(set(texts) - self._known.keys(), key=lambda text: (len(text), text))
            for start in range(0, len(new), _BATCH):
                batch = new[start : start + _BATCH]
                vectors = np.asarray(load_encoder(self._name)(batch), np.float32)
                lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
                self._known.update(zip(batch, vectors / np.maximum(lengths, 1e-12), strict=True))
            return np.stack([self._known[text] for text in texts])


def split_embedder(name: Any) -> tuple[str, str]:
    back_end, _, source = str(name).partition(":")
    if back_end not in ("hf", "openai") or not source:
        raise InputError(f"embedder is {name!r}. Give hf:NAME_OR_FOLDER or openai:NAME, as in {DEFAULT_EMBEDDER}.")
    return back_end, source


@cache
def load_encoder(name: str) -> Encode:
    back_end, source = split_embedder(name)
    try:
        require_packages(name)
    except InputError as error:
        error.add_note(f"The embedder {name} runs on it.")
        raise
    return _local(source) if back_end == "hf" else _hosted(source)


def _local(source: str) -> Encode:
    """Load a model that pools as its files say. Like sentence-transformers, it reads only the start of a long text."""
    import torch
    from transformers import AutoModel, AutoTokenizer
    from transformers.utils import cached_file
    from transformers.utils import logging as hf_logging

    where = revisions.folder_path(source) if revisions.is_folder(source) else source
    hf_logging.disable_progress_bar()

    def read(name: str) -> Any:
        return json.loads(Path(cached_file(where, name)).read_text(encoding="utf-8"))

    try:
        modules = {module["type"].rpartition(".")[2]: module["path"] for module in read("modules.json")}
        pooling = read(f"{modules['Pooling']}/config.json")
        longest = read("sentence_bert_config.json").get("max_seq_length")
        tokenizer = AutoTokenizer.from_pretrained(where)
        network = AutoModel.from_pretrained(where, dtype=torch.float32).eval()
    except Exception as error:  # The hub client raises its own, its HTTP library's and the system's errors.
        raise revisions.unavailable(source, error) from error
    modes = {name.removeprefix("pooling_mode_") for name, on in pooling.items() if on is True and "mode" in name}
    modes = {mode.partition("_")[0] for mode in modes} or {str(pooling.get("pooling_mode"))}
    if modules.keys() - {"Transformer", "Pooling", "Normalize"} or modes not in ({"mean"}, {"cls"}):
        raise InputError(f"{source} needs more than mean or CLS pooling. Serve it, and give embedder=openai:NAME.")

    def encode(texts: Sequence[str]) -> Floats:
        inputs = tokenizer(list(texts), padding=True, truncation=True, max_length=longest, return_tensors="pt")
        with torch.inference_mode():
            states = network(**inputs).last_hidden_state
        pooled = states[:, 0] if modes == {"cls"} else (states * inputs["attention_mask"][..., None]).sum(dim=1)
        return pooled.numpy()

    return encode


def _hosted(source: str) -> Encode:
    import openai

    key, address = os.environ.get("OPENAI_API_KEY", "").strip(), os.environ.get("OPENAI_BASE_URL")
    if not (key or address):
        raise InputError("A hosted embedder needs OPENAI_API_KEY, or your own server's address in OPENAI_BASE_URL.")
    client = openai.OpenAI(api_key=key or "none", base_url=address or None, max_retries=6, timeout=120)

    def encode(texts: Sequence[str]) -> Floats:
        try:
            rows = client.embeddings.create(model=source, input=list(texts), encoding_format="float").data
            vectors = np.array([row.embedding for row in sorted(rows, key=lambda row: row.index)], float)
            if vectors.ndim == 2 and len(vectors) == len(texts) and np.isfinite(vectors).all():
                return vectors
            problem = "its reply is not a vector for each text"
        except (openai.OpenAIError, ValueError, TypeError, AttributeError) as error:
            problem = f"{type(error).__name__} {getattr(error, 'status_code', '')}".strip()  # Its text may quote a key.
        raise RunStopped(
            f"The embedder {one_line(source)} failed ({problem}). Check its name, OPENAI_API_KEY and OPENAI_BASE_URL."
        )

    return encode
