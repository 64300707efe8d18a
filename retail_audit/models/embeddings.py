"""Texts as unit vectors, from a sentence-transformers model in this process or from a hosted one."""

import json
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.errors import InputError
from retail_audit.models.local import revisions
from retail_audit.models.registry import require_packages

DEFAULT_EMBEDDER = "hf:sentence-transformers/all-MiniLM-L6-v2"
_DEFAULT_COMMIT = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
_FIXED = re.compile(r"[0-9a-f]{40}|sha256:[0-9a-f]{64}")
_BATCH = 64
_KEPT = 50_000  # Vectors.

Encode = Callable[[Sequence[str]], Floats]


class Embedder:
    """Turns texts into vectors, each only once. Many threads may call it."""

    def __init__(self, encode: Encode) -> None:
        self._encode = encode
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
                vectors = np.asarray(self._encode(batch), np.float32)
                lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
                self._known.update(zip(batch, vectors / np.maximum(lengths, 1e-12), strict=True))
            return np.stack([self._known[text] for text in texts])


def split_embedder(name: Any) -> tuple[str, str]:
    back_end, _, source = str(name).partition(":")
    if back_end not in ("hf", "openai") or not source:
        raise InputError(f"embedder is {name!r}. Give hf:NAME_OR_FOLDER or openai:NAME, as in {DEFAULT_EMBEDDER}.")
    return back_end, source


def require_embedder(name: str) -> str:
    """Refuse an embedder that lacks a package, and return its name in its back end."""
    try:
        require_packages(name)
    except InputError as error:
        error.add_note(f"The embedder {name} runs on it.")
        raise
    return split_embedder(name)[1]


def _located(source: str) -> tuple[str, str | None]:
    """A local embedder's name or folder, and any revision after an @. The default one has its own."""
    where, at, revision = source.rpartition("@")
    if at and not revisions.is_folder(source):
        return where, revision
    return source, _DEFAULT_COMMIT if f"hf:{source}" == DEFAULT_EMBEDDER else None


def pinned_embedder(name: str, stored: str | None = None) -> str:
    """The name with its exact weights, as hf:NAME@COMMIT. A run that has `stored` a name for the same model keeps it.

    A folder's revision is a digest of its files. A hosted model has none.
    """
    back_end, source = split_embedder(name)
    where, revision = _located(source)
    if back_end != "hf" or name == stored or _FIXED.fullmatch(source.rpartition("@")[2]):
        return name
    if revisions.is_folder(where):
        return f"hf:{where}@{revisions.folder_digest(where)}"
    if stored and stored.rpartition("@")[0] == f"hf:{where}":
        return stored
    if name == DEFAULT_EMBEDDER:
        return f"{name}@{revision}"
    require_embedder(name)
    return f"hf:{where}@{revisions.hub_commit(where, revision)}"


@cache
def load_encoder(name: str) -> Encode:
    """Load a model that pools as its files say. Like sentence-transformers, it reads only the start of a long text."""
    source, revision = _located(require_embedder(name))

    import torch
    from transformers import AutoModel, AutoTokenizer
    from transformers.utils import cached_file
    from transformers.utils import logging as hf_logging

    where = source
    if revisions.is_folder(source):
        if revision not in (None, revisions.folder_digest(source)):
            raise InputError(f"The embedder in {source} is not the one that the run used. Restore its files.")
        where, revision = revisions.folder_path(source), None
    hf_logging.disable_progress_bar()

    def read(name: str) -> Any:
        return json.loads(Path(cached_file(where, name, revision=revision)).read_text(encoding="utf-8"))

    try:
        modules = {module["type"].rpartition(".")[2]: module["path"] for module in read("modules.json")}
        pooling = read(f"{modules['Pooling']}/config.json")
        longest = read("sentence_bert_config.json").get("max_seq_length")
        tokenizer = AutoTokenizer.from_pretrained(where, revision=revision)
        network = AutoModel.from_pretrained(where, revision=revision, dtype=torch.float32).eval()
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
