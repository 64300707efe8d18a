"""How many calls and tokens some work took."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass
class Usage:
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def add(self, calls: Iterable[Mapping[str, Any]]) -> None:
        """Count calls as the archive records them."""
        for call in calls:
            self.calls += 1
            self.input_tokens += call["input_tokens"]
            self.output_tokens += call["output_tokens"]
