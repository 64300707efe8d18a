"""Finds a text file's encoding, and reads it as UTF-8."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from retail_audit.core.errors import InputError
from retail_audit.tables import batches
from retail_audit.tables.cells import Reading
from retail_audit.tables.formats.archives import MIB, Blob, check_held

_MARKS = (
    (codecs.BOM_UTF32_LE, "UTF-32"),
    (codecs.BOM_UTF32_BE, "UTF-32"),
    (codecs.BOM_UTF16_LE, "UTF-16"),
    (codecs.BOM_UTF16_BE, "UTF-16"),
)
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file. Save it as xlsx or CSV.",
    b"BZh9": "packed with bzip2. Unpack it, or use gzip or zip.",
    b"\xfd7zXZ": "packed with xz. Unpack it, or use gzip or zip.",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it, or use gzip or zip.",
    b"7z\xbc\xaf": "packed with 7-Zip. Unpack it, or use gzip or zip.",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run git lfs pull.",
}
_SAMPLE = 1 << 16
_TAIL_BYTES = 2 * MIB


@dataclass(frozen=True, eq=False)
class Text:
    """A file as `size` bytes of UTF-8 with Unix line ends, which `chunks` reads afresh each time.

    Attributes:
        tail: Its last bytes.
        notes: One, if its encoding was inferred to be another.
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


def as_utf8(blob: Blob, reading: Reading) -> Text:
    """The encoding is settled, and checked, on the whole file before any row is read."""
    given = reading.given.encoding
    for start, what in _OTHER_FORMATS.items():
        if blob.start.startswith(start):
            raise InputError(f"{blob.name} is {what}")
    encoding = given or _wide_encoding(blob.start)
    if not encoding and blob.start.count(b"\0") > 8:
        raise InputError(f"{blob.name} is not text. Give a CSV, Parquet, JSON Lines or xlsx file.")
    fault = _first_fault(blob, encoding or "UTF-8")
    if not encoding:
        encoding = _narrow_encoding(blob, fault)
        fault = fault if encoding == "UTF-8" else _first_fault(blob, encoding)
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
        raise InputError(f"{blob.name} is empty. Give a table with a header and at least one row.")
    return Text(
        blob.name, chunks, size, tail, [] if given or encoding == "UTF-8" else [f"Read the text as {encoding}."]
    )


def _decoder(blob: Blob, encoding: str) -> codecs.IncrementalDecoder:
    codec = codecs.lookup("gb18030" if encoding == "GBK" else encoding).name
    if codec in ("utf-16", "utf-32") and not blob.start.startswith(tuple(mark for mark, _ in _MARKS)):
        codec += "-le"
    return codecs.getincrementaldecoder(codec)()


def _first_fault(blob: Blob, encoding: str) -> int | None:
    """Where the bytes stop being in this encoding."""
    decoder, read = _decoder(blob, encoding), 0
    try:
        for chunk in blob.chunks(batches.text_bytes()):
            read += len(chunk)
            decoder.decode(chunk, final=read >= blob.size).encode()
    except UnicodeError as error:
        return read - len(error.object) + error.start if isinstance(error, UnicodeDecodeError) else 0
    return None


def _plain_chunks(blob: Blob, encoding: str) -> Iterator[bytes]:
    """Without a byte order mark before them, or DOS's end mark after."""
    decoder, read, held = _decoder(blob, encoding), 0, b""
    for number, chunk in enumerate(blob.chunks(batches.text_bytes())):
        read += len(chunk)
        last = read >= blob.size
        chunk = held + (chunk if encoding == "UTF-8" else decoder.decode(chunk, final=last).encode())
        held = chunk[-1:] if not last and chunk.endswith((b"\r", b"\x1a")) else b""
        chunk = chunk.removeprefix(b"" if number else codecs.BOM_UTF8).removesuffix(b"\x1a" if last else held)
        yield chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[:4096:2], data[1:4096:2]
    for zeros, others, encoding in ((odd, even, "UTF-16LE"), (even, odd, "UTF-16BE")):
        if zeros.count(0) > 0.7 * len(zeros) and others.count(0) < 0.05 * len(others):
            return encoding
    return None


def _is_utf8(run: bytes) -> bool:
    return run.decode(errors="ignore").encode() == run


def _narrow_encoding(blob: Blob, fault: int | None) -> str:
    """UTF-8 (even if damaged), GBK or Windows-1252.

    Everyday Chinese takes two high bytes a character, while a Western accent is one high byte among letters.
    """
    if fault is None or blob.start.startswith(codecs.BOM_UTF8):
        return "UTF-8"
    runs = re.findall(rb"[\x80-\xff]+", blob.read(max(fault - _SAMPLE, 0), min(fault, _SAMPLE) + _SAMPLE))
    high = sum(map(len, runs))
    if sum(len(run) for run in runs if _is_utf8(run)) > 0.6 * high:
        return "UTF-8"
    return "GBK" if sum(len(run) for run in runs if len(run) > 2 or _is_hanzi(run)) > 0.6 * high else "Windows-1252"


def _is_hanzi(run: bytes) -> bool:
    return len(run) == 2 and 0xA1 <= run[0] <= 0xD7 and run[1] >= 0xA1
