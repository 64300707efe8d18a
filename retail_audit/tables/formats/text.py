"""Finds a text file's encoding, and reads it as UTF-8."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse, islice
from typing import IO

from retail_audit.core.errors import InputError
from retail_audit.tables import batches
from retail_audit.tables.cells import Reading
from retail_audit.tables.formats.archives import MIB, Blob, check_held
from retail_audit.tables.formats.header import NoRows

# With their names in notes. Left to choose among all that it knows, chardet misreads tables, which have few words.
_INFERRED = {
    "utf-8": "UTF-8",
    "utf-8-sig": "UTF-8",
    "utf-16": "UTF-16",
    "utf-16-le": "UTF-16LE",
    "utf-16-be": "UTF-16BE",
    "utf-32": "UTF-32",
    "gb18030": "GB18030",
    "cp1252": "Windows-1252",
}
_WORDS = re.compile(rb"[ 0-9@-\xff]+")  # Any of these bytes but the space can be part of a GB18030 character.
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file. Save it as xlsx or CSV.",
    b"BZh9": "packed with bzip2. Unpack it, or use gzip or zip.",
    b"\xfd7zXZ": "packed with xz. Unpack it, or use gzip or zip.",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it, or use gzip or zip.",
    b"7z\xbc\xaf": "packed with 7-Zip. Unpack it, or use gzip or zip.",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run git lfs pull.",
}
_TAIL_BYTES = 2 * MIB


@dataclass(frozen=True, eq=False)
class Text:
    """A file as `size` bytes of UTF-8 with Unix line ends, which `chunks` reads afresh each time.

    Attributes:
        tail: Its last bytes.
        notes: Which encoding was inferred, unless it is UTF-8.
    """

    name: str
    chunks: Callable[[], Iterator[bytes]]
    size: int
    tail: bytes
    notes: list[str]

    def whole(self) -> bytes:
        check_held(self.name, self.size)
        return b"".join(self.chunks())

    def between(self, start: int, stop: int) -> Iterator[bytes]:
        for chunk in self.chunks():
            if stop <= 0:
                return
            yield chunk[max(start, 0) : stop]
            start, stop = start - len(chunk), stop - len(chunk)


def infer_encoding(file: IO[bytes]) -> str:
    """The encoding that chardet finds in a file's first words outside ASCII, or UTF-8 if it finds none.

    It is shown each word once and no figures, since it takes a column that repeats one Chinese word for Western text.
    """
    import chardet

    file.seek(0)
    if b"\0" not in (head := file.read(4096)):  # UTF-16 and UTF-32 cannot be cut into words byte by byte.
        file.seek(0)
        words = _WORDS.findall(next(filterfalse(bytes.isascii, file), b""))
        head = b"".join(word + b" " for word in dict.fromkeys(words) if not word.isascii())
    return _INFERRED[chardet.detect(head, include_encodings=_INFERRED, compat_names=False)["encoding"] or "utf-8"]


def as_utf8(blob: Blob, reading: Reading) -> Text:
    """Read a file as text. All of it is checked against its encoding before any row is read."""
    given = reading.given.encoding
    for start, what in _OTHER_FORMATS.items():
        if blob.start.startswith(start):
            raise InputError(f"{blob.name} is {what}")
    encoding, notes = given or "UTF-8", []
    fault = _first_fault(blob, encoding)
    if not given and (fault is not None or b"\0" in blob.start):
        encoding = infer_encoding(blob.file)
        if not encoding.startswith(("UTF-16", "UTF-32")) and blob.start.count(b"\0") > 8:
            raise InputError(f"{blob.name} is not text. Give a CSV, Parquet, JSON Lines or xlsx file.")
        fault = _first_fault(blob, encoding)
        notes = [f"Read the text as {encoding}. {reading.fix('If that is wrong, save it as UTF-8', '--encoding')}"]
    if fault is not None:
        fix = reading.fix("Save the file as UTF-8", "--encoding")
        raise InputError(f"{blob.name} line {blob.line_at(fault)} is not {encoding} text. {fix}")
    chunks = partial(_plain_chunks, blob, encoding)
    size, tail, blank = 0, b"", True
    for number, chunk in enumerate(chunks()):
        if (nul := chunk.find(b"\0")) >= 0:
            line = sum(one.count(b"\n") for one in islice(chunks(), number)) + chunk.count(b"\n", 0, nul) + 1
            raise InputError(f"{blob.name} line {line} holds a NUL byte, so it may be damaged. Fix or remove the line.")
        size, tail = size + len(chunk), (tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        blank = blank and not chunk.strip()
    if blank:
        raise NoRows(blob.name, "is empty")
    return Text(blob.name, chunks, size, tail, notes)


def _decoder(blob: Blob, encoding: str) -> codecs.IncrementalDecoder:
    codec = codecs.lookup("gb18030" if encoding == "GBK" else encoding).name
    if codec in ("utf-16", "utf-32") and not blob.start.startswith((codecs.BOM_LE, codecs.BOM_BE, codecs.BOM_UTF32_BE)):
        codec += "-le"
    return codecs.getincrementaldecoder(codec)()


def _first_fault(blob: Blob, encoding: str) -> int | None:
    """The offset at which the bytes stop being valid in this encoding, if they do."""
    decoder, read = _decoder(blob, encoding), 0
    try:
        for chunk in blob.chunks(batches.text_bytes()):
            read += len(chunk)
            decoder.decode(chunk, final=read >= blob.size).encode()
    except UnicodeError as error:
        return read - len(error.object) + error.start if isinstance(error, UnicodeDecodeError) else 0
    return None


def _plain_chunks(blob: Blob, encoding: str) -> Iterator[bytes]:
    """The file as UTF-8 with Unix line ends, without a byte order mark or DOS's end mark."""
    decoder, read, held = _decoder(blob, encoding), 0, b""
    for number, chunk in enumerate(blob.chunks(batches.text_bytes())):
        read += len(chunk)
        last = read >= blob.size
        chunk = held + (chunk if encoding == "UTF-8" else decoder.decode(chunk, final=last).encode())
        held = chunk[-1:] if not last and chunk.endswith((b"\r", b"\x1a")) else b""
        chunk = chunk.removeprefix(b"" if number else codecs.BOM_UTF8).removesuffix(b"\x1a" if last else held)
        yield chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk
