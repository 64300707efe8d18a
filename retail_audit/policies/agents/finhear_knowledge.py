"""FinHEAR's knowledge base, and its file."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from retail_audit.core.errors import InputError
from retail_audit.core.files import read_text, write_text
from retail_audit.core.text import one_line
from retail_audit.policies.agents.observation import plain

FORMAT, VERSION = "retail-audit-knowledge", 1
STARTER = Path(__file__).with_name("starter-knowledge-1.json")
_REBUILD = "Build one with retail-audit knowledge FOLDER."
_KEYWORDS = 4
_WORD = re.compile(r"\w[\w'-]*")
_FILLERS = re.compile(
    "the|and|but|for|not|its|has|have|had|are|was|were|been|will|would|should|could|may|might|that|this|these|those|"
    "than|then|there|their|they|them|with|without|from|into|about|after|before|because|while|when|where|which|what|"
    "toward|towards|through|until|unless|more|most|much|very|often|usually|rather|already|tends?|expect"
)


@dataclass(frozen=True)
class KnowledgeEntry:
    """One principle: `query` is the situation by which it is found, and `knowledge` is what to make of that."""

    query: str
    knowledge: str
    style: str = ""
    source: str = ""


def read_knowledge(path: Path) -> list[KnowledgeEntry]:
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a knowledge base. {_REBUILD}")
    try:
        stored = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({one_line(str(error))}). Fix the file. Or: {_REBUILD}") from error
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise InputError(f'{path} is not a knowledge base: its "format" is not "{FORMAT}". {_REBUILD}')
    if stored.get("version") != VERSION:
        version = one_line(repr(stored.get("version")))
        raise InputError(f"{path} has version {version}, and this release reads {VERSION}. Upgrade retail-audit.")
    if not isinstance(entries := stored.get("entries"), list) or not entries:
        raise InputError(f'{path} has no list of "entries". {_REBUILD}')
    return [_entry(given, f"{path} entry {number}") for number, given in enumerate(entries, start=1)]


def keywords_of(text: str) -> str:
    """A text's four longest words in their order, leaving out those that only join others."""
    words = [word for word in dict.fromkeys(_WORD.findall(text.casefold())) if not _FILLERS.fullmatch(word)]
    longest = sorted(words, key=len, reverse=True)[:_KEYWORDS]
    return ", ".join(word for word in words if word in longest) or text


def write_knowledge(path: Path, entries: Sequence[KnowledgeEntry], origin: dict[str, Any]) -> None:
    stored = {"format": FORMAT, "version": VERSION, **origin, "entries": [asdict(entry) for entry in entries]}
    write_text(path, json.dumps(stored, indent=1, ensure_ascii=False) + "\n")


def _entry(given: Any, where: str) -> KnowledgeEntry:
    if not isinstance(given, dict):
        raise InputError(f'{where} is {one_line(repr(given))}. Give an object with a "query" and its "knowledge".')
    texts = {}
    for name, needed in (("query", True), ("knowledge", True), ("style", False), ("source", False)):
        value = given.get(name)
        if not isinstance(value, str | None) or (needed and not plain(value or "")):
            raise InputError(f'{where} has the "{name}" {one_line(repr(value))}. Give text.')
        texts[name] = plain(value or "")
    return KnowledgeEntry(**texts)
