"""Reads a file's bytes, through gzip and zip, within limits on size and line length."""

import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from retail_audit.core.errors import InputError
from retail_audit.core.text import one_line

MIB = 1 << 20
LONGEST_LINE = 16 * MIB
MOST_BYTES = 8192 * MIB
MOST_RATIO = 200  # Bars pack to between a third and a twentieth of their size.
ANY_RATIO_BYTES = 128 * MIB
_DEEPEST = 3

PARQUET, _ZIP, _GZIP = b"PAR1", b"PK\3\4", b"\x1f\x8b"
_DAMAGED = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError)
_TABLES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".jsonl", ".ndjson", ".json", ".xlsx", ".xlsm", ".zip", ".gz")


@dataclass(frozen=True)
class Blob:
    """One unpacked file. A member of an archive is named `archive.zip/member.csv`."""

    name: str
    data: bytes

    @property
    def is_workbook(self) -> bool:
        return self.data.startswith(_ZIP)  # Any other zip has been unpacked.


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


def unpack(path: Path, skipped: list[str]) -> Iterator[Blob]:
    """The file, or the tables inside it. Other members' names are added to `skipped`."""
    try:
        with path.open("rb") as file:
            check_size(str(path), path.stat().st_size, MOST_BYTES)
            data = _drain(str(path), file, lambda size: check_size(str(path), size, size))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    yield from _Archive(str(path), len(data), skipped).open(Blob(str(path), data), 0)


@dataclass
class _Archive:
    """Counts all that one file unpacks to, however its archives are nested."""

    name: str
    packed: int
    skipped: list[str]
    unpacked: int = 0

    def open(self, blob: Blob, depth: int) -> Iterator[Blob]:
        if not blob.data.startswith((_GZIP, _ZIP)):
            yield blob
            return
        if depth == _DEEPEST:
            raise InputError(f"{self.name} has archives nested over {_DEEPEST} deep. Unpack it first.")
        try:
            yield from (self._gzip if blob.data.startswith(_GZIP) else self._zip)(blob, depth + 1)
        except (*_DAMAGED, OSError, ValueError) as error:
            raise InputError(f"{blob.name} is damaged or cut short ({one_line(str(error))}). Get it again.") from error

    def _gzip(self, blob: Blob, depth: int) -> Iterator[Blob]:
        source = io.BytesIO(blob.data)

        def check(size: int) -> None:
            check_size(self.name, size, source.tell())  # Against what has been read, so as to stop early.
            check_size(self.name, self.unpacked + size, self.packed)

        with gzip.open(source) as stream:
            data = _drain(blob.name, stream, check)
        self.unpacked += len(data)
        yield from self.open(Blob(blob.name, data), depth)

    def _zip(self, blob: Blob, depth: int) -> Iterator[Blob]:
        with zipfile.ZipFile(io.BytesIO(blob.data)) as archive:
            members = [one for one in archive.infolist() if not one.is_dir() and not is_hidden(one.filename)]
            self.unpacked += sum(one.file_size for one in archive.infolist())  # zipfile reads no more than this.
            check_size(self.name, self.unpacked, self.packed)
            if "xl/workbook.xml" in archive.namelist():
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
                with archive.open(member) as stream:
                    data = _drain(name, stream, lambda size: None)
                yield from self.open(Blob(name, data), depth)


def _drain(name: str, stream: IO[bytes] | gzip.GzipFile, check: Callable[[int], None]) -> bytes:
    """All of a stream, stopping at the first line or size that is over its limit."""
    chunks: list[bytes] = []
    size = line = 0
    lined = True
    while chunk := stream.read(MIB):
        if not chunks:  # A JSON array may well be one line.
            lined = not chunk.startswith((PARQUET, _ZIP, _GZIP)) and not chunk.lstrip().startswith(b"[{")
        chunks.append(chunk)
        size += len(chunk)
        check(size)
        ends = [end for end in (chunk.find(b"\n"), chunk.find(b"\r")) if end >= 0]
        if lined and line + min(ends, default=len(chunk)) > LONGEST_LINE:
            number = sum(earlier.count(b"\n") for earlier in chunks[:-1]) + 1
            raise InputError(
                f"{name} line {number} is over {LONGEST_LINE // MIB} MiB long, which is the limit. "
                "Check that the file is a table with one row a line."
            )
        line = len(chunk) - 1 - max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) if ends else line + len(chunk)
    return b"".join(chunks)
