"""Finds a text file's encoding."""

import codecs
import re

from retail_audit.core.errors import InputError
from retail_audit.panels.formats.unpacking import Blob
from retail_audit.panels.table import Reading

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


def as_utf8(blob: Blob, reading: Reading) -> tuple[bytes, list[str]]:
    """The file as UTF-8 with Unix line ends, and a note if its encoding was inferred to be another."""
    data, given = blob.data, reading.given.encoding
    for start, what in _OTHER_FORMATS.items():
        if data.startswith(start):
            raise InputError(f"{blob.name} is {what}")
    encoding = given or _wide_encoding(data)
    if not encoding and data.count(b"\0", 0, 4096) > 8:
        raise InputError(f"{blob.name} is not text. Give a CSV, Parquet, JSON Lines or xlsx file.")
    encoding = encoding or _narrow_encoding(data)
    if encoding != "UTF-8":
        try:
            data = data.decode("gb18030" if encoding == "GBK" else encoding).encode()
        except UnicodeError as error:
            line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise _undecodable(blob, line, encoding, reading) from error
    elif (start_of_fault := _first_fault(data)) is not None:
        raise _undecodable(blob, data.count(b"\n", 0, start_of_fault) + 1, encoding, reading)
    data = data.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise InputError(f"{blob.name} line {line} holds a NUL byte, so it may be damaged. Fix or remove the line.")
    if not data or data.isspace():
        raise InputError(f"{blob.name} is empty. Give a table with a header and at least one row.")
    return data, [] if given or encoding == "UTF-8" else [f"Read the text as {encoding}."]


def _undecodable(blob: Blob, line: int, encoding: str, reading: Reading) -> InputError:
    fix = reading.fix("Save the file as UTF-8", "--encoding")
    return InputError(f"{blob.name} line {line} is not {encoding} text. {fix}")


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[:4096:2], data[1:4096:2]
    for zeros, others, encoding in ((odd, even, "UTF-16LE"), (even, odd, "UTF-16BE")):
        if zeros.count(0) > 0.7 * len(zeros) and others.count(0) < 0.05 * len(others):
            return encoding
    return None


def _first_fault(data: bytes) -> int | None:
    """Where the bytes stop being UTF-8."""
    try:
        if not data.isascii():
            data.decode()
    except UnicodeDecodeError as error:
        return error.start
    return None


def _narrow_encoding(data: bytes) -> str:
    """UTF-8 (even if damaged), GBK or Windows-1252.

    Everyday Chinese takes two high bytes a character, while a Western accent is one high byte among letters.
    """
    fault = _first_fault(data)
    if fault is None or data.startswith(codecs.BOM_UTF8):
        return "UTF-8"
    runs = re.findall(rb"[\x80-\xff]+", data[max(fault - _SAMPLE, 0) : fault + _SAMPLE])
    high = sum(map(len, runs))
    if sum(len(run) for run in runs if _first_fault(run) is None) > 0.6 * high:
        return "UTF-8"
    return "GBK" if sum(len(run) for run in runs if len(run) > 2 or _is_hanzi(run)) > 0.6 * high else "Windows-1252"


def _is_hanzi(run: bytes) -> bool:
    return len(run) == 2 and 0xA1 <= run[0] <= 0xD7 and run[1] >= 0xA1
