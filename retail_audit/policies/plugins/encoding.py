"""Turns ordinary Python data into JSON and back, exactly. Nothing in the JSON can name code to run."""

import math
import random
from collections import Counter, deque
from fractions import Fraction
from typing import Any

import numpy as np

_SEQUENCES = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS = {"dict": dict, "Counter": Counter}


class NotData(Exception):
    """A value that would not come back as it is."""


def encode(value: Any, seen: set[int] | None = None) -> Any:
    """Anything but a JSON scalar or a list becomes an object with one key, which names its type."""
    seen = set() if seen is None else seen
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"float": str(value)}
    if kind is Fraction:
        return {"Fraction": str(value)}
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return {"numpy": [value.dtype.name, None, encode(value.item())]}
    if kind not in (tuple, frozenset) and not (kind is np.ndarray and not value.flags.writeable):
        if id(value) in seen:  # One list held in two places would come back as two lists.
            raise NotData
        seen.add(id(value))
    if kind is np.ndarray and value.dtype.kind in "biuf":
        return {"numpy": [value.dtype.name, list(value.shape), encode(value.ravel().tolist())]}
    if kind is list:
        return [encode(item, seen) for item in value]
    if kind in _SEQUENCES.values():
        items = [encode(item, seen) for item in value]
        return {kind.__name__: items if kind is tuple else sorted(items, key=str)}
    if kind in _MAPPINGS.values():
        return {kind.__name__: [[encode(key, seen), encode(item, seen)] for key, item in value.items()]}
    if kind is deque:
        return {"deque": [[encode(item, seen) for item in value], value.maxlen]}
    if kind is random.Random:
        return {"Random": encode(value.getstate())}
    if kind is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        return {"Generator": encode(value.bit_generator.state)}
    raise NotData


def decode(data: Any) -> Any:
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    [(kind, body)] = data.items()
    body = decode(body)
    if kind == "numpy":
        array = np.array(body[2], dtype=body[0])
        return array[()] if body[1] is None else array.reshape(body[1])
    if kind == "Fraction":
        return Fraction(body)
    if kind == "deque":
        return deque(*body)
    if kind == "Random":
        generator = random.Random()
        generator.setstate(body)
        return generator
    if kind == "Generator":
        bits = np.random.PCG64()
        bits.state = body
        return np.random.Generator(bits)
    if kind in _MAPPINGS:
        return _MAPPINGS[kind](dict(body))
    return float(body) if kind == "float" else _SEQUENCES[kind](body)
