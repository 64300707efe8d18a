"""A checkpoint of the latent channel: a safetensors file, with a JSON header in its metadata."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from retail_audit.core.arrays import Array
from retail_audit.core.errors import InputError, require_format
from retail_audit.core.files import replacing
from retail_audit.core.seeds import digest

FORMAT_VERSION = 1
_KEY = "retail_audit_latent"
_LENGTH_BYTES = 8
_MOST_BYTES = 1 << 30  # So that a language model's weights, given by mistake, are not read.


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A header and its arrays. `digest` covers both, however the file lays them out."""

    header: Mapping[str, Any]
    arrays: Mapping[str, Array]
    digest: str

    @classmethod
    def of(cls, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        arrays = {name: np.array(array, dtype="<f4", order="C") for name, array in arrays.items()}
        sums = {name: [array.shape, hashlib.sha256(array.tobytes()).hexdigest()] for name, array in arrays.items()}
        return cls(header, arrays, "sha256:" + digest([header, sums]))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            data = path.read_bytes() if path.stat().st_size <= _MOST_BYTES else b""
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Give the --out of a latent command.") from error
        try:
            length = int.from_bytes(data[:_LENGTH_BYTES], "little")
            stored = json.loads(json.loads(data[_LENGTH_BYTES : _LENGTH_BYTES + length])["__metadata__"][_KEY])
            require_format(path, "checkpoint", stored.pop("format_version"), FORMAT_VERSION)
            stated = stored.pop("digest")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{path} is not a checkpoint. Give the --out of a latent command.") from error
        damaged = InputError(f"The checkpoint {path} is damaged or was edited. Restore it from a copy.")
        try:
            checkpoint = cls.of(stored, safetensors.numpy.load(data))
        except (SafetensorError, KeyError, TypeError) as error:
            raise damaged from error
        if checkpoint.digest != stated:
            raise damaged
        return checkpoint

    def write(self, path: Path) -> None:
        header = {"format_version": FORMAT_VERSION, "digest": self.digest, **self.header}
        with replacing(path) as scratch:
            scratch.write_bytes(safetensors.numpy.save(dict(self.arrays), {_KEY: json.dumps(header)}))

    def under(self, prefix: str) -> dict[str, Array]:
        """The arrays whose names start so, by the rest of their names."""
        return {name.removeprefix(prefix): array for name, array in self.arrays.items() if name.startswith(prefix)}
