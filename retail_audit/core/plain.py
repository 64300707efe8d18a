"""Records as JSON holds them."""

from collections.abc import Mapping
from typing import Any


def plain(value: Any) -> Any:
    """`value` with lists for tuples, as it would come back from JSON."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value
