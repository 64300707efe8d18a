"""Keeps users' and models' text inert, and words counts."""

import re

# Control characters other than tab and newline, direction overrides, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with every character that could drive a terminal spelled out as an escape."""
    return _ACTIVE.sub(lambda found: found.group().encode("unicode_escape").decode(), text)


def one_line(text: str, limit: int = 80) -> str:
    """`text` made fit to quote in a message or a label."""
    flat = printable(text).replace("\n", "\\n").replace("\t", "\\t")
    return flat if len(flat) <= limit else flat[: limit - 3] + "..."


def spreadsheet_text(text: str) -> str:
    """`text` as a CSV cell that a spreadsheet will not run as a formula."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] == "\t" else text


def count(number: int, noun: str) -> str:
    """For example "1 date" or "1,500 stock-days"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
