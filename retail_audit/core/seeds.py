"""Seeds and digests that are the same on every machine."""

import hashlib
import json
from typing import Any


def derive_seed(*parts: int | str) -> int:
    """A 32-bit seed that depends on `parts` and nothing else."""
    key = "\x1f".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(key, digest_size=4).digest(), "big")


def digest(value: Any) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
