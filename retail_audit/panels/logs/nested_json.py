"""JSON files whose records are nested, and so are no table. They get the table reader's formats and limits."""

import io
import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from retail_audit.core.errors import InputError
from retail_audit.tables.cells import Reading
from retail_audit.tables.formats.archives import unpack
from retail_audit.tables.formats.text import as_utf8, infer_encoding

log = logging.getLogger(__name__)

_GLANCE_BYTES = 1 << 16


def mentions(path: Path, *keys: str) -> bool:
    """Whether a file begins as a JSON object, and has all these keys near its start."""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(_GLANCE_BYTES)
        start = head.decode(infer_encoding(io.BytesIO(head)), errors="replace").lstrip("\ufeff \r\n")
        return start.startswith("{") and all(f'"{key}"' in start for key in keys)
    return False


def json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Each line's value, with its place."""
    for number, line in enumerate(_content(path).split(b"\n"), start=1):
        if line.strip():
            yield f"{path} line {number}", _parsed(line, f"{path} line {number}")


def json_file(path: Path) -> Any:
    return _parsed(_content(path), str(path))


def _content(path: Path) -> bytes:
    parts = []
    for blob in unpack(path, []):
        text = as_utf8(blob, Reading({}))
        parts.append(text.whole())
        for note in text.notes:
            log.warning("%s: %s", text.name, note)
    return b"\n".join(parts)


def _parsed(text: bytes, place: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not whole JSON. If it was cut short, remove it.") from error
