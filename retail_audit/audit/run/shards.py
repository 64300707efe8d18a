"""One of several parts of a run, which separate machines can work on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from retail_audit.core.arrays import Bools
from retail_audit.core.errors import InputError
from retail_audit.core.text import one_line
from retail_audit.panels.intraday.panel import Panel

_SPELLED = re.compile(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*")


@dataclass(frozen=True)
class Shard:
    """Part `index` of `count`, from 1. Its folder holds the whole sample, and has the whole run's identity."""

    index: int
    count: int

    def __str__(self) -> str:
        return f"shard {self.index} of {self.count}"

    @classmethod
    def parse(cls, given: Any) -> Self:
        """Read "I/N" or (I, N)."""
        is_pair = isinstance(given, tuple | list) and all(isinstance(part, Integral) for part in given)
        text = "/".join(map(str, given)) if is_pair else given
        found = _SPELLED.fullmatch(text) if isinstance(text, str) else None
        if not found or not int(found[2]):
            raise InputError(f'--shard is "{one_line(str(given))}". Give I/N, with I from 1 to N, as in --shard 2/8.')
        index, count = map(int, found.groups())
        if not 1 <= index <= count:
            raise InputError(
                f"--shard is {index}/{count}, and shards are numbered from 1 to {count}. "
                f"In a SLURM array, use --array=1-{count}."
            )
        return cls(index, count)

    @classmethod
    def of(cls, manifest: Mapping[str, Any]) -> Self | None:
        """The shard that a manifest describes, if it is one."""
        if (field := manifest.get("shard")) is None:
            return None
        try:
            return cls.parse((field["index"], field["count"]))
        except (InputError, KeyError, TypeError) as error:
            shown = one_line(str(field))
            raise InputError(f"The run's manifest gives its shard as {shown}. Restore it from a copy.") from error


def rows_of(shard: Shard | None, sample: Panel) -> Bools:
    """Which of a sample's rows are the shard's to decide. Stored shards depend on this, so it never changes.

    Each date's stock-days are dealt out in the order of their draw, so every shard has an even share of every date.
    """
    rows = np.full(len(sample), shard is None)
    if shard:
        rows[np.lexsort((np.asarray(sample.draws), sample.dates))[shard.index - 1 :: shard.count]] = True
    return rows
