"""A run's journal, read some megabytes at a time and laid out as (stock-days, steps)."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from retail_audit.artifacts.journal import parse_line
from retail_audit.artifacts.unattributed import unattributed_calls
from retail_audit.audit.run.archive import LABEL_TOLERANCE, Run
from retail_audit.core.arrays import Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.model import Usage

BLOCK_BYTES = 1 << 23
_TASK_BYTES = 1 << 20  # What one of Arrow's threads parses at a time.
_CALL = pa.struct(
    {"input_tokens": pa.int64(), "output_tokens": pa.int64(), "served_by": pa.string(), "reasoning": pa.string()}
)
_NUMBERS = {"episode": pa.int64(), "step": pa.int64(), "action": pa.int64(), "return": pa.float64()}
_SCHEMA = pa.schema({**_NUMBERS, "probability": pa.float64(), "calls": pa.list_(_CALL)})
_WHOLE_RETURN = re.compile(rb'"return"\s*:\s*-?\d+[^.eE\d]')  # Arrow would take it for a float.
_UNSOUND = (-1, 0, 0, 0, 0)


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


class JournalGrid:
    """What `Run.records` gives, under the same checks, without a Python object for each decision.

    Attributes:
        actions: 1 or 0, and NaN where a decision failed or is not logged.
        probabilities: Each decision's probability of long, and NaN where it has none. None if none has.
        finished: How many steps of each stock-day are logged.
        failures: Failed decisions, by reason.
        failed_replies: The first reply that failed for each reason.
        usage: The model calls and their tokens.
        served_by: The names under which a service answered.
        reasoned: The calls in which the model was thinking.
    """

    def __init__(self, run: Run, labels: Floats) -> None:
        self.actions = np.full(labels.shape, np.nan)
        self.probabilities: Floats | None = None
        self.finished = np.zeros(len(labels), dtype=np.int64)
        self.failures: Counter[str] = Counter()
        self.failed_replies: dict[str, str] = {}
        self.usage = Usage()
        self.served_by: set[str] = set()
        self.reasoned = 0
        self._run, self._journal = run, run.folder.journal
        self._blocks: list[tuple[int, Ints]] = []  # Where each starts, and its stock-days.
        self._end = 0
        self.read_on(labels)
        self.usage.add(unattributed_calls(run.folder))

    def read_on(self, labels: Floats) -> None:
        """Take in what has been appended since the last reading, which must have ended on a whole line."""
        for block in read_blocks(self._journal, self._end):
            numbers = self._in_bulk(block)
            if not self._enter(block, self._by_line(block) if numbers is None else numbers, labels):
                deque(self._run.records(), maxlen=0)  # It says which line is wrong, and how.
                raise InputError(f"{self._journal} changed while it was being read. Try again.")
            self._end = block.offset + len(block.data)

    def records_of(self, episodes: Iterable[int]) -> Iterator[dict[str, Any]]:
        """A few stock-days' records in full."""
        wanted = list(episodes)
        for offset in (offset for offset, held in self._blocks if np.isin(held, wanted).any()):
            block = next(read_blocks(self._journal, offset))
            if (table := block.columns(_SCHEMA)) is None:
                yield from (record for record in block.records() if record.get("episode") in wanted)
            else:
                yield from block.records_at(np.flatnonzero(np.isin(table["episode"].to_numpy(), wanted)))

    def _in_bulk(self, block: Block) -> list[Floats] | None:
        """The block's episodes, steps, actions, returns and probabilities, or None if it must be read by line."""
        if (table := block.columns(_SCHEMA)) is None:
            return None
        numbers = [table[name].to_numpy().astype(float) for name in (*_NUMBERS, "probability")]
        _, _, action, label, _ = numbers
        calls = pc.list_flatten(table["calls"])
        read, written, served_by, reasoning = calls.flatten()
        failed = list(block.records_at(np.flatnonzero(np.isnan(action))))
        if read.null_count or written.null_count or not all("action" in record for record in failed):
            return None
        if (label == np.floor(label)).any() and _WHOLE_RETURN.search(block.data):
            return None
        self.usage.calls += len(calls)
        self.usage.input_tokens += pc.sum(read, min_count=0).as_py()
        self.usage.output_tokens += pc.sum(written, min_count=0).as_py()
        self.served_by.update(served_by.drop_null().unique().to_pylist())
        self.reasoned += len(calls) - reasoning.null_count
        for record in failed:
            self._count_failure(record)
        return numbers

    def _by_line(self, block: Block) -> list[Floats]:
        rows: list[tuple[float, ...]] = []
        for record in block.records():
            episode, step, action, label = (record.get(name, "absent") for name in _NUMBERS)
            counts = all(type(number) is int and 0 <= number < 2**53 for number in (episode, step))
            if not counts or action not in (0, 1, None) or type(label) is not float:
                rows.append(_UNSOUND)
                break
            stated: Any = record.get("probability")
            probability = stated if type(stated) in (int, float) and 0 <= stated <= 1 else np.nan
            rows.append((episode, step, np.nan if action is None else action, label, probability))
            calls = record.get("calls", ())
            self.usage.add(calls)
            self.served_by.update(call["served_by"] for call in calls if call.get("served_by") is not None)
            self.reasoned += sum(call.get("reasoning") is not None for call in calls)
            if action is None:
                self._count_failure(record)
        return list(np.array(rows, dtype=float).reshape(-1, len(_UNSOUND)).T)

    def _count_failure(self, record: Mapping[str, Any]) -> None:
        reason = str(record.get("failure"))
        self.failures[reason] += 1
        if record.get("calls"):
            self.failed_replies.setdefault(reason, record["calls"][-1].get("text") or "")

    def _enter(self, block: Block, numbers: list[Floats], labels: Floats) -> bool:
        """Record a block's decisions. False if one does not follow from the sample and the steps before it."""
        episode, step, action, label, probability = numbers
        stock_days, steps = labels.shape
        if not ((episode >= 0) & (episode < stock_days) & (step <= steps)).all():
            return False
        order = np.argsort(episode, kind="stable")
        rows = episode[order].astype(np.int64)
        firsts = np.flatnonzero(np.diff(rows, prepend=-1))
        sizes = np.diff(firsts, append=len(rows))
        columns = self.finished[rows] + np.arange(len(rows)) - np.repeat(firsts, sizes)
        if (step[order] != columns + 1).any() or ((action < 0) | (action > 1)).any() or not np.isfinite(label).all():
            return False
        given, expected = label[order], labels[rows, columns]
        allowed = np.maximum(1e-9 * np.maximum(np.abs(given), np.abs(expected)), LABEL_TOLERANCE)  # As math.isclose.
        self.actions[rows, columns] = action[order]
        if (stated := (probability >= 0) & (probability <= 1)).any():
            if self.probabilities is None:
                self.probabilities = np.full(labels.shape, np.nan)
            self.probabilities[rows, columns] = np.where(stated, probability, np.nan)[order]
        self.finished[rows[firsts]] += sizes
        self._blocks.append((block.offset, rows[firsts]))
        return bool((np.abs(given - expected) <= allowed).all())
