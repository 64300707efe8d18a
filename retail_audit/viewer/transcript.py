"""Turns the lines that `show` prints for a decision back into labelled parts."""

import base64
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from retail_audit.core.text import printable
from retail_audit.viewer.content import Said

# A label, and its text, or the place among the decision's `said` of the same text, or {"webp": a picture in base 64}.
Part = tuple[str, str | int | dict[str, str]]
_BAR = "  | "  # `quoted` puts it before each line of a text.


def parts_of(lines: Iterable[str], said: Sequence[Said], charts: Path) -> list[Part]:
    """The parts of one decision. A line that names a file in the folder `charts` becomes that picture."""
    places = {printable(one.text).strip(): place for place, one in enumerate(said)}
    parts: list[Part] = []
    for label, text in _blocks("\n".join(lines)):
        if str(charts) in label and (saved := re.fullmatch(rf"(.*): ({re.escape(str(charts))}.*\.png)(.*)", label)):
            parts.append((f"{saved[1]}.{saved[3]}".rstrip("."), {"webp": _as_webp(Path(saved[2]))}))
        else:
            parts.append((label.removesuffix(":"), places.get(text.strip(), text)))
    return parts


def _blocks(text: str) -> list[tuple[str, str]]:
    blocks: list[tuple[str, list[str]]] = []
    for line in text.splitlines(keepends=True):
        if line.startswith(_BAR) and blocks:
            blocks[-1][1].append(line[len(_BAR) :])
        elif line.strip():
            blocks.append((line.strip(), []))
    return [(label, "".join(lines).removesuffix("\n")) for label, lines in blocks]


def _as_webp(path: Path) -> str:
    """The same pixels, in a third of the room that the PNG takes."""
    with Image.open(path) as image:
        image.save(file := io.BytesIO(), "WEBP", lossless=True, method=1, quality=30)
    return base64.b64encode(file.getvalue()).decode()
