"""Opens a file, through gzip and zip, within limits on size and line length."""

import gzip
import lzma
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO

from retail_audit.core.errors import InputError
from retail_audit.core.files import unreadable
from retail_audit.core.text import one_line
from retail_audit.tables.batches import Scratch

MIB = 1 << 20
LONGEST_LINE = 16 * MIB
MOST_BYTES = 65_536 * MIB
MOST_HELD_BYTES = 8192 * MIB  # For the formats that are read whole.
MOST_RATIO = 200  # Bars pack to between a third and a twentieth of their size.
ANY_RATIO_BYTES = 128 * MIB
_DEEPEST = 3

PARQUET, FEATHER, _ZIP, _GZIP = b"PAR1", b"ARROW1\0\0", b"PK\3\4", b"\x1f\x8b"
_DAMAGED = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError)
_TABLES = (
    ".csv",
    ".tsv",
    ".txt",
    ".parquet",
    ".pq",
    ".feather",
    ".jsonl",
    ".ndjson",
    ".json",
    ".xlsx",
    ".xlsm",
    ".zip",
    ".gz",
)


@dataclass(frozen=True)
class Blob:
    """One unpacked file, open until the next is asked for. A member of an archive is named `archive.zip/member.csv`."""

    name: str
    file: IO[bytes]
    size: int

    @cached_property
    def start(self) -> bytes:
        return self.read(0, 4096)

    @property
    def is_workbook(self) -> bool:
        return self.start.startswith(_ZIP)  # Any other zip has been unpacked.

    def read(self, start: int, size: int) -> bytes:
        try:
            self.file.seek(start)
            return self.file.read(size)
        except OSError as error:
            raise unreadable(self.name, error) from error

    def chunks(self, size: int, stop: int | None = None) -> Iterator[bytes]:
        stop = self.size if stop is None else stop
        return (self.read(start, min(size, stop - start)) for start in range(0, stop, size))

    def line_at(self, offset: int) -> int:
        return sum(chunk.count(b"\n") for chunk in self.chunks(MIB, offset)) + 1


def has_table_name(name: str) -> bool:
    return name.lower().endswith(_TABLES)


def is_hidden(name: str) -> bool:
    """Whether a file is a system's own: a dot file, Excel's lock, or the folder that macOS adds to a zip."""
    return any(part.startswith((".", "~$", "__MACOSX")) for part in PurePosixPath(name).parts)


def check_size(name: str, unpacked: int, packed: int) -> None:
    if unpacked > MOST_BYTES:
        raise InputError(f"{name} holds over {MOST_BYTES >> 30} GiB, the limit for one file. Split it, or take less.")
    if unpacked > max(ANY_RATIO_BYTES, MOST_RATIO * packed):
        raise InputError(
            f"{name} unpacks to over {ANY_RATIO_BYTES // MIB} MiB and over {MOST_RATIO} times its size, which is "
            "the limit. If it really is a table, give it as plain CSV."
        )


def check_held(name: str, size: int) -> None:
    if size > MOST_HELD_BYTES:
        raise InputError(
            f"{name} holds over {MOST_HELD_BYTES >> 30} GiB, the limit for JSON and xlsx. Give it as Parquet or CSV."
        )


def unpack(path: Path, skipped: list[str]) -> Iterator[Blob]:
    """The file, or the tables inside it. Other members' names are added to `skipped`."""
    name = str(path)
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
            if path.is_file():
                blob = Blob(name, file, path.stat().st_size)
                check_size(name, blob.size, blob.size)
                if _is_lined(blob.start):
                    _check_lines(blob, blob.chunks(MIB))
            else:  # A pipe can be read only once.
                blob = stack.enter_context(_drained(name, file, lambda size: check_size(name, size, size)))
        except OSError as error:
            raise unreadable(name, error) from error
        yield from _Archive(name, blob.size, skipped).open(blob, 0)


@dataclass
class _Archive:
    """Counts all that one file unpacks to, however its archives are nested."""

    name: str
    packed: int
    skipped: list[str]
    unpacked: int = 0

    def open(self, blob: Blob, depth: int) -> Iterator[Blob]:
        if not blob.start.startswith((_GZIP, _ZIP)):
            yield blob
            return
        if depth == _DEEPEST:
            raise InputError(f"{self.name} has archives nested over {_DEEPEST} deep. Unpack it first.")
        try:
            yield from (self._gzip if blob.start.startswith(_GZIP) else self._zip)(blob, depth + 1)
        except (*_DAMAGED, OSError, ValueError) as error:
            raise InputError(f"{blob.name} is damaged or cut short ({one_line(str(error))}). Get it again.") from error

    def _gzip(self, blob: Blob, depth: int) -> Iterator[Blob]:
        def check(size: int) -> None:
            check_size(self.name, size, blob.file.tell())  # Against what has been read, so as to stop early.
            check_size(self.name, self.unpacked + size, self.packed)

        blob.file.seek(0)
        with gzip.GzipFile(fileobj=blob.file, mode="rb") as stream, _drained(blob.name, stream, check) as inner:
            self.unpacked += inner.size
            yield from self.open(inner, depth)

    def _zip(self, blob: Blob, depth: int) -> Iterator[Blob]:
        with zipfile.ZipFile(blob.file) as archive:
            members = [one for one in archive.infolist() if not one.is_dir() and not is_hidden(one.filename)]
            self.unpacked += sum(one.file_size for one in archive.infolist())  # zipfile reads no more than this.
            check_size(self.name, self.unpacked, self.packed)
            if "xl/workbook.xml" in archive.namelist():
                check_held(self.name, self.unpacked)
                yield blob
                return
            tables = [one for one in members if has_table_name(one.filename) or len(members) == 1]
            if not tables:
                raise InputError(f"{blob.name} holds no table. Give a CSV, Parquet, JSON Lines or xlsx file.")
            self.skipped += [one.filename for one in members if not has_table_name(one.filename) and len(members) > 1]
            for member in sorted(tables, key=lambda one: one.filename):
                name = f"{blob.name}/{one_line(member.filename, 200)}"
                if member.flag_bits & 1:
                    raise InputError(f"{name} needs a password. Unpack it first.")
                with archive.open(member) as stream, _drained(name, stream, lambda size: None) as inner:
                    yield from self.open(inner, depth)


@contextmanager
def _drained(name: str, stream: IO[bytes] | gzip.GzipFile, check: Callable[[int], None]) -> Iterator[Blob]:
    """A copy of a stream, stopping at the first line or size that is over its limit."""

    def copied() -> Iterator[bytes]:
        while chunk := stream.read(MIB):
            copy.add(chunk)
            check(copy.file.tell())
            yield chunk

    with closing(Scratch()) as copy:
        chunks = copied()
        if _is_lined(first := next(chunks, b"")):
            _check_lines(Blob(name, copy.file, 0), chain([first], chunks))
        deque(chunks, maxlen=0)
        yield Blob(name, copy.file, copy.file.tell())


def _is_lined(start: bytes) -> bool:
    """Whether a file has lines. A JSON array may well be one."""
    return not start.startswith((PARQUET, FEATHER, _ZIP, _GZIP)) and not start.lstrip().startswith((b"[{", b"[["))


def _check_lines(blob: Blob, chunks: Iterable[bytes]) -> None:
    offset = line = 0
    for chunk in chunks:
        ends = [end for end in (chunk.find(b"\n"), chunk.find(b"\r")) if end >= 0]
        if line + min(ends, default=len(chunk)) > LONGEST_LINE:
            raise InputError(
                f"{blob.name} line {blob.line_at(offset)} is over {LONGEST_LINE // MIB} MiB long, which is the limit. "
                "Check that the file is a table with one row a line."
            )
        line = len(chunk) - 1 - max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) if ends else line + len(chunk)
        offset += len(chunk)
