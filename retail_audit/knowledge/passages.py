"""Reads a folder of txt, Markdown, HTML and PDF files as passages."""

import logging
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from retail_audit.core.errors import InputError, require_extra
from retail_audit.core.files import read_text, unreadable
from retail_audit.core.text import count, one_line
from retail_audit.policies.agents.observation import passages, plain

log = logging.getLogger(__name__)

PASSAGE_CHARS = 1500
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])")
_FRONT_MATTER = re.compile(r"\A---\n(?=\w+:).*?\n---\n", re.DOTALL)
_NOT_PROSE = ["script", "style", "template", "noscript", "nav", "footer", "title"]
_BLOCKS = re.compile(r"^(p|div|br|li|dt|dd|tr|td|th|h[1-6]|blockquote|pre|section|article|header)$")
_MOST_NAMED = 3


class Passage(NamedTuple):
    source: str  # The file, from the folder.
    text: str


def read_passages(folder: Path) -> list[Passage]:
    """The passages of every file in a folder but the hidden ones. Files that give no text are named in a warning."""
    if not folder.exists():
        raise InputError(f"{folder} does not exist. Give a folder of txt, Markdown, HTML or PDF files.")
    root, paths = (folder, sorted(folder.rglob("*"))) if folder.is_dir() else (folder.parent, [folder])
    found, unread, empty = [], [], []
    for path in filter(Path.is_file, paths):
        name = plain((relative := path.relative_to(root)).as_posix())
        if any(part.startswith((".", "__MACOSX")) for part in relative.parts):
            continue
        if not (reader := _READERS.get(path.suffix.lower())):
            unread.append(name)
        elif texts := list(split(reader(path))):
            found += [Passage(name, text) for text in texts]
        else:
            empty.append(name)
    for names, reason in ((unread, "of other kinds"), (empty, "with no text (a scan needs OCR first)")):
        if names:
            listed = ", ".join(map(one_line, names[:_MOST_NAMED]))
            if len(names) > _MOST_NAMED:
                listed += ", ..."
            log.warning("Left out %s %s: %s.", count(len(names), "file"), reason, listed)
    if not found:
        raise InputError(f"{folder} holds no text to read. Give a folder of txt, Markdown, HTML or PDF files.")
    return found


def split(text: str) -> Iterator[str]:
    """Passages that end where a sentence does, unless the sentence is too long for one."""
    held = ""
    for sentence in _SENTENCE_END.split(plain(text)):
        for piece in passages(sentence, PASSAGE_CHARS):
            if len(held) + len(piece) >= PASSAGE_CHARS and held:
                yield held
                held = ""
            held = f"{held} {piece}".lstrip()
    if held:
        yield held


def _text(path: Path) -> str:
    if "\0" in (text := read_text(path)):
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def _markdown(path: Path) -> str:
    return _FRONT_MATTER.sub("", _text(path))


def _html(path: Path) -> str:
    require_extra("Reading HTML", "agents", "bs4")
    from bs4 import BeautifulSoup, ParserRejectedMarkup

    try:
        with warnings.catch_warnings(action="ignore"):
            page = BeautifulSoup(path.read_bytes(), "html.parser")
    except ParserRejectedMarkup as error:
        raise InputError(f"{path} is not valid HTML. Save it as text, or move it out.") from error
    except OSError as error:
        raise unreadable(path, error) from error
    for tag in page.find_all(_NOT_PROSE):
        tag.extract()
    for tag in page.find_all(_BLOCKS):  # Inline tags may split a word, so only blocks are kept apart.
        tag.insert_before(" ")
        tag.insert_after(" ")
    return page.get_text()


def _pdf(path: Path) -> str:
    require_extra("Reading PDF", "agents", "pypdf")
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        return "\n".join(page.extract_text() for page in PdfReader(path).pages)
    except Exception as error:  # A damaged file can fail in any way.
        problem = one_line(str(error) or type(error).__name__)
        raise InputError(f"Cannot read {path} as a PDF ({problem}). Unlock it, replace it or move it out.") from error


_READERS = {
    ".txt": _text,
    **dict.fromkeys((".md", ".markdown"), _markdown),
    **dict.fromkeys((".html", ".htm"), _html),
    ".pdf": _pdf,
}
