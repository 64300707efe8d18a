"""The vector memory that the three agents share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from retail_audit.core.arrays import Floats

Embed = Callable[[Sequence[str]], Floats]
Hit = dict[str, Any]  # An item as it was retrieved, and as it is archived.

_DECIMALS = 4  # Coarser than the noise in an embedding, so that a resume ranks alike.


@dataclass(frozen=True)
class Item:
    """A memory, found by the meaning of its `key`. `bonus` adds to its similarity, and `details` go with a hit."""

    id: int
    key: str
    text: str
    bonus: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)


def nearest(embed: Embed, query: str, items: Sequence[Item], most: int) -> list[Hit]:
    """The best items by cosine similarity plus bonus (with no bonus, FinHEAR's equation 1). A tie goes to the later."""
    if not items:
        return []
    vectors = embed([query, *(item.key for item in items)])
    similarities = (vectors[1:] @ vectors[0]).astype(float).round(_DECIMALS)
    scores = similarities + [item.bonus for item in items]
    return [
        {"id": items[at].id, "similarity": float(similarities[at]), **items[at].details, "text": items[at].text}
        for at in np.argsort(scores, kind="stable")[::-1][:most].tolist()
    ]
