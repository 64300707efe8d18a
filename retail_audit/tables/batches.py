"""Columns worked on a batch of rows at a time, and the temporary files that keep long ones out of memory."""

import io
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from retail_audit.core.arrays import Array
from retail_audit.core.errors import InputError

ROWS = 1 << 18  # No result and no message depends on it.
HELD_BYTES = 64 << 20  # Up to this much stays in memory.
_PACKED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


def text_bytes() -> int:
    """How much of a text file makes a batch."""
    return 32 * ROWS


def spans(size: int) -> Iterator[slice]:
    return (slice(start, start + ROWS) for start in range(0, size, ROWS))


@dataclass(frozen=True, eq=False)
class Piece:
    """Some cells, wherever they are kept."""

    size: int
    dtype: Any
    load: Callable[[], pd.Series]

    @classmethod
    def of(cls, cells: pd.Series) -> "Piece":
        return cls(len(cells), cells.dtype, lambda: cells)


class Column:
    """Pieces end to end, in the one type that suits them all. It iterates in batches of `ROWS`."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self.pieces = tuple(pieces)
        self.size = sum(piece.size for piece in self.pieces)
        kinds = {piece.dtype.name: piece.dtype for piece in self.pieces}.values()
        self.dtype = _joined([pd.Series(dtype=kind) for kind in kinds]).dtype if len(kinds) > 1 else next(iter(kinds))

    @classmethod
    def of(cls, cells: Any) -> "Column":
        return cls([Piece.of(pd.Series(cells, copy=False))])

    def __iter__(self) -> Iterator[pd.Series]:
        held, room = list[pd.Series](), ROWS
        for cells in map(self._load, self.pieces):
            while len(cells) >= room:
                yield _joined([*held, cells.iloc[:room]])
                cells, held, room = cells.iloc[room:], [], ROWS
            if len(cells):
                held.append(cells)
                room -= len(cells)
        if held:
            yield _joined(held)

    def whole(self) -> pd.Series:
        return self.rows(0, self.size)

    def rows(self, start: int, stop: int) -> pd.Series:
        parts = []
        for piece in self.pieces:
            if stop <= 0:
                break
            if start < piece.size:
                parts.append(self._load(piece).iloc[max(start, 0) : stop])
            start, stop = start - piece.size, stop - piece.size
        return _joined(parts)

    def _load(self, piece: Piece) -> pd.Series:
        return piece.load() if piece.dtype.name == self.dtype.name else piece.load().astype(self.dtype)


def gathered(batches: Iterable[Any], size: int, dtype: type) -> Array:
    """Join batches into one array, holding only one of them at a time."""
    whole: Array = np.empty(size, dtype)
    for rows, batch in zip(spans(size), batches, strict=True):
        whole[rows] = batch
    return whole


def factorized(batches: Iterable[pd.Series], size: int) -> tuple[Array, pd.Series]:
    """Each cell's place among the distinct ones, and those, in the order in which they first come."""
    codes = np.empty(size, np.int32)
    known: list[pd.Series] = []
    waiting: list[tuple[slice, pd.Series]] = []
    for rows, batch in zip(spans(size), batches, strict=True):
        codes[rows], values = pd.factorize(batch, use_na_sentinel=False)
        waiting.append((rows, pd.Series(values, dtype=values.dtype)))
        # Waiting for as many new values as there are known ones keeps the work in proportion to the rows.
        if rows.stop >= size or sum(len(new) for _, new in waiting) >= sum(map(len, known)):
            start = sum(map(len, known))
            places, values = pd.factorize(_joined([*known, *(new for _, new in waiting)]), use_na_sentinel=False)
            for earlier, new in waiting:
                codes[earlier] = places[start:][codes[earlier]]
                start += len(new)
            known, waiting = [pd.Series(values, dtype=values.dtype)], []
    return codes, known[0]


def renumbered(codes: Sequence[Array], sizes: Sequence[int], places: Array) -> Array:
    """Several tables' codes as one array. `places` has the new number for each of their `sizes` old ones, in turn."""
    for old, new in zip(codes, np.split(places, np.cumsum(sizes)[:-1]), strict=True):
        for rows in spans(len(old)):
            old[rows] = new[old[rows]]
    return end_to_end(codes)


def end_to_end(arrays: Sequence[Array]) -> Array:
    """Concatenate arrays, without copying a lone one."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _joined(parts: Sequence[pd.Series]) -> pd.Series:
    return parts[0].reset_index(drop=True) if len(parts) == 1 else pd.concat(parts, ignore_index=True)


class Scratch:
    """A temporary file of bytes that are written once and read back."""

    def __init__(self) -> None:
        self.file: IO[bytes] = tempfile.SpooledTemporaryFile(HELD_BYTES)  # noqa: SIM115
        self.close = weakref.finalize(self, _discard, self.file)

    def add(self, data: bytes | memoryview) -> Callable[[], bytes]:
        """Append the data, and give a function that reads it back."""
        try:
            start = self.file.seek(0, io.SEEK_END)
            self.file.write(data)
            self.file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot write a temporary file in {tempfile.tempdir or 'any folder'}: {error.strerror}. A large "
                "table needs one. Free some space, or set TMPDIR to a folder that has it."
            ) from error
        return partial(self._read, start, len(data))

    def _read(self, start: int, size: int) -> bytes:
        self.file.seek(start)
        return self.file.read(size)


class Spill:
    """Keeps the first cells that it is given in memory, and the rest in a temporary file."""

    def __init__(self) -> None:
        self._given_bytes = 0

    @cached_property
    def scratch(self) -> Scratch:
        return Scratch()

    def keep(self, cells: pd.Series) -> Piece:
        self._given_bytes += cells.nbytes
        if self._given_bytes > HELD_BYTES:
            with suppress(pa.ArrowException):  # Arrow cannot take back every kind of nested cell that it gives.
                return Piece(len(cells), cells.dtype, partial(_unpacked, self.scratch.add(_packed(cells))))
        return Piece.of(cells)


def _packed(cells: pd.Series) -> memoryview:
    table, sink = pa.Table.from_pandas(cells.to_frame("cells"), preserve_index=False), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=_PACKED) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue())


def _unpacked(read: Callable[[], bytes]) -> pd.Series:
    return pa.ipc.open_stream(read()).read_all().to_pandas(use_threads=False)["cells"]


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # On a full disk, closing tries again to write what is left.
        file.close()
