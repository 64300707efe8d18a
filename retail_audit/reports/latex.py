"""A table as LaTeX that any engine compiles with no package, whatever text it holds."""

import re
import unicodedata

from retail_audit.core.text import printable
from retail_audit.reports.tables import Listing, Table, cell_text

# A bracket or star after the end of a row would be read as that command's option, so both go in braces.
_SPELLED = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{mark: "{" + mark + "}" for mark in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\n": " ",
    "\N{LEFT SINGLE QUOTATION MARK}": "{`}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "{'}",
    "\N{LEFT DOUBLE QUOTATION MARK}": "{``}",
    "\N{RIGHT DOUBLE QUOTATION MARK}": "{''}",
    "\N{EN DASH}": "{--}",
    "\N{EM DASH}": "{---}",
    "\N{MINUS SIGN}": "-",
    "\N{PLUS-MINUS SIGN}": r"\ensuremath{\pm}",
    "\N{ALMOST EQUAL TO}": r"\ensuremath{\approx}",
    "\N{RIGHTWARDS ARROW}": r"\ensuremath{\rightarrow}",
    "\N{UPWARDS ARROW}": r"\ensuremath{\uparrow}",
    "\N{DOWNWARDS ARROW}": r"\ensuremath{\downarrow}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c\u0327", "`'^~\"vc", strict=True))
_NORMAL, _SMALL = (70, 2.5), (96, 1.2)  # A line, and the gap between columns, in characters of a 10-point article.
_RAGGED = r"\rightskip=0pt plus 1fil\relax "
_LONGEST_WORD = 16


def as_latex(table: Table | Listing) -> str:
    """A `tabular` as wide as a line at most. Characters that LaTeX's own fonts lack are written as [U+4E70]."""
    if isinstance(table, Listing):
        rows = [list(table.columns), *([cell_text(cell) for cell in row] for row in table.rows)]
        indents, aligns = [False] * len(rows), "l" * len(table.columns)
    else:
        rows = [list(table.header()), *(list(table.cells(row)) for row in table.rows)]
        indents, aligns = [False, *(row.part for row in table.rows)], "lrrr"
    size, columns = _layout(rows, aligns)
    starts = [_RAGGED if column.startswith("p") else "" for column in columns]
    head, *body = (
        (r"\quad " if indent else "")
        + " & ".join(start + _escaped(cell) for start, cell in zip(starts, row, strict=True))
        + r" \\"
        for row, indent in zip(rows, indents, strict=True)
    )
    lines = [
        r"\begin{tabular}{" + "".join(columns) + "}",
        r"\hline",
        head,
        r"\hline",
        *body,
        r"\hline",
        r"\end{tabular}",
    ]
    tabular = "\n".join(lines)
    return "{" + size + tabular + "}\n" if size else tabular + "\n"


def _layout(rows: list[list[str]], aligns: str) -> tuple[str, list[str]]:
    """A font size and the columns. The widest ones wrap until the table fits."""
    columns = list(zip(*rows, strict=True))
    natural = [max(map(len, cells)) + (2 if at == 0 else 0) for at, cells in enumerate(columns)]
    small = sum(min(width, _LONGEST_WORD) + _NORMAL[1] for width in natural) > _NORMAL[0]
    line, gap = _SMALL if small else _NORMAL
    widest = line
    while widest > 4 and sum(min(width, widest) + gap for width in natural) > line:
        widest -= 1
    wrapping = rf"p{{{widest / line:.2f}\linewidth}}"
    kinds = [wrapping if width > widest else align for width, align in zip(natural, aligns, strict=True)]
    return r"\scriptsize\setlength{\tabcolsep}{2pt}" if small else "", kinds


def _escaped(text: str) -> str:
    """Text as LaTeX. Long words, such as hashes, may break."""
    pieces = re.split(rf"(\S{{{_LONGEST_WORD}}})(?=\S)", unicodedata.normalize("NFKC", printable(text)))
    spelled = ("".join(map(_character, piece)) for piece in pieces)
    return "".join(piece + r"\allowbreak{}" if at % 2 else piece for at, piece in enumerate(spelled))


def _character(character: str) -> str:
    if character in _SPELLED or character.isascii():
        return _SPELLED.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return rf"{{[}}U+{ord(character):04X}{{]}}\allowbreak{{}}"
