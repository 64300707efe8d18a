"""Makes users' and models' text safe to print or export, and formats counts and titles."""

import re
import textwrap
from collections.abc import Iterable, Sequence

# Control characters other than tab and newline, direction overrides, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with every character that could drive a terminal spelled out as an escape."""
    return _ACTIVE.sub(lambda found: found.group().encode("unicode_escape").decode(), text)


def encodable(text: str) -> str:
    """`text` with lone surrogates spelled out, since JSON can hold them and UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


def one_line(text: str, limit: int = 80) -> str:
    """`text` made fit to quote in a message or a label."""
    flat = printable(text).replace("\n", "\\n").replace("\t", "\\t")
    return flat if len(flat) <= limit else flat[: limit - 3] + "..."


def quoted(label: str, text: str) -> str:
    """`text` under a label, with a bar before each line so that it cannot pass for our own."""
    return f"  {label}:\n" + textwrap.indent(printable(text), "  | ", lambda line: True)


def spreadsheet_text(text: str) -> str:
    """`text` as a CSV cell that a spreadsheet will not run as a formula."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] == "\t" else text


def episode_title(symbol: str, date: object, episode: str) -> str:
    """Name an episode, as "AAPL on 2025-10-01", or "AAPL in the week of 2025-09-29"."""
    when = "on" if episode == "day" else f"in the {episode} of"
    return f"{one_line(symbol)} {when} {date}"


def count(number: int, noun: str) -> str:
    """A number with its noun, as "1 date" or "1,500 stock-days"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Sequence[str], joint: str = "and") -> str:
    """One or more words for a sentence, as in "a, b and c"."""
    return f" {joint} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def attribute_warnings(warned: Sequence[tuple[str, Iterable[str]]]) -> list[str]:
    """Several named sources' warnings, each said once, and led by the names unless all have it."""
    names: dict[str, list[str]] = {}
    for name, warnings in warned:
        for warning in warnings:
            names.setdefault(warning, []).append(name)
    return [text if len(who) == len(warned) else f"{', '.join(who)}: {text}" for text, who in names.items()]
