"""Temporary files for what is too large to hold. Each is deleted once nothing refers to it, or the process ends."""

import io
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import IO

import pandas as pd
import pyarrow as pa

from retail_audit.core.errors import InputError
from retail_audit.tables.batches import Piece

HELD_BYTES = 64 << 20  # Up to this much stays in memory.
_PACKED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class Scratch:
    """Bytes that are written once and read back."""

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
