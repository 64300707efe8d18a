"""Reads a journal some megabytes at a time: as columns where its lines are regular, and otherwise one by one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from retail_audit.artifacts.journal import parse_line
from retail_audit.core.arrays import Ints

BLOCK_BYTES = 1 << 23
_TASK_BYTES = 1 << 20  # What one of Arrow's threads parses at a time.


@dataclass(frozen=True, eq=False)
class Block:
    """Whole lines of a journal, from the byte at `offset` on. Only the file's last may lack its newline."""

    path: Path
    offset: int
    data: bytes

    @cached_property
    def _edges(self) -> Ints:
        return np.append(0, np.flatnonzero(np.frombuffer(self.data, np.uint8) == ord("\n")) + 1)

    def columns(self, schema: pa.Schema) -> pa.Table | None:
        """A row for each line, or None if Arrow cannot read some line, or might not read it as Python does."""
        if not self.data.endswith(b"\n"):
            return None
        # Arrow lets objects share a line or span two. None holds "}\n{", so these ends and the count rule out both.
        text, edges = np.frombuffer(self.data, np.uint8), self._edges
        if (text[edges[:-1]] != ord("{")).any() or (text[edges[1:] - 2] != ord("}")).any():
            return None
        try:
            if not self.data.isascii():
                self.data.decode()
            table = arrow_json.read_json(
                pa.BufferReader(self.data),
                arrow_json.ReadOptions(block_size=max(_TASK_BYTES, int(np.diff(edges).max()))),
                arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
        except (pa.ArrowException, OverflowError, ValueError):
            return None
        return table if len(table) == len(edges) - 1 else None

    def records_at(self, rows: Iterable[int]) -> Iterator[dict[str, Any]]:
        """Some rows of `columns` in full."""
        return (parse_line(self.data[self._edges[row] : self._edges[row + 1]]) or {} for row in rows)

    def records(self) -> Iterator[dict[str, Any]]:
        """What `read_journal` gives for these lines. Where it would raise, this gives an empty record and ends."""
        end = self.offset
        for line in BytesIO(self.data):
            end += len(line)
            if (record := parse_line(line)) is not None:
                yield record
            elif line.strip():
                if line.endswith(b"\n") and any(block.data.strip() for block in read_blocks(self.path, end)):
                    yield {}
                return


def read_blocks(path: Path, offset: int = 0) -> Iterator[Block]:
    if not path.exists():
        return
    with path.open("rb") as file:
        file.seek(offset)
        while data := file.read(BLOCK_BYTES) + file.readline():
            yield Block(path, offset, data)
            if not data.endswith(b"\n"):
                return  # Another process may be in the middle of writing that line.
            offset += len(data)
