"""A table as LaTeX that needs only the booktabs package, and compiles under any engine whatever text it holds."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from retail_audit.core.text import printable
from retail_audit.reports.tables import MINUS, Bounds, Cell, Compound, Label, Listing, Row, Table, cell_text

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_MATHS = {
    **dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK.split(), strict=True)),
    **{"±": "pm", "≈": "approx", "≤": "leq", "≥": "geq", "≠": "neq", "\N{MULTIPLICATION SIGN}": "times"},
    **{"→": "rightarrow", "←": "leftarrow", "↑": "uparrow", "↓": "downarrow"},
}
_COMMANDS = {
    **{"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"},
    **{"<": "textless", ">": "textgreater", "|": "textbar", "£": "pounds"},
    **{"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "ø": "o", "Ø": "O", "ł": "l", "Ł": "L"},
}
# A bracket or star after the end of a row would be read as that command's option, so both go in braces.
_SPELLED = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{mark: "{" + mark + "}" for mark in "[]*`"},
    **{mark: f"\\{name}{{}}" for mark, name in _COMMANDS.items()},
    **{mark: f"$\\{name}$" for mark, name in _MATHS.items()},
    '"': r"\texttt{\char34}",
    "\n": " ",
    "\N{LEFT SINGLE QUOTATION MARK}": "{`}",
    "\N{RIGHT SINGLE QUOTATION MARK}": "{'}",
    "\N{LEFT DOUBLE QUOTATION MARK}": "{``}",
    "\N{RIGHT DOUBLE QUOTATION MARK}": "{''}",
    "\N{EN DASH}": r"\textendash{}",
    "\N{EM DASH}": r"\textemdash{}",
    MINUS: "$-$",
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_NEGATIVE = re.compile(r"(?<![\w.])-(?=\d)")
_BROAD, _SLIM = re.compile(f"[A-Zmw%+=<>@&#{MINUS}]"), re.compile(r"[ .,:;()\[\]/fijlrt-]")
_NESTED = r"\begin{tabular}[t]{@{}r@{}}%s\end{tabular}"
_LONGEST_WORD = 16
_ROOMY_TEXT, _LEAST_TEXT = 26, 16  # The characters on a line of a text column that wraps.
_MOST_CHARACTERS = 3000  # Of a cell. TeX cannot set a box that is many pages long.


class _Size(NamedTuple):
    """A font size, with a line of a 10-point article and the gap between columns, in its characters."""

    commands: str
    line: float
    gap: float


_SIZES = (
    _Size("", 68, 2.4),
    _Size(r"\footnotesize\setlength{\tabcolsep}{3pt}", 80, 1.4),
    _Size(r"\scriptsize\setlength{\tabcolsep}{2pt}", 86, 1),
)


class _Column(NamedTuple):
    """A heading and its cells, each as lines. A column of figures is set to the right, and never wraps."""

    cells: list[list[str]]
    has_figures: bool
    is_interval: bool

    @property
    def width(self) -> int:
        """In digits. Capitals and signs are wider than those."""
        lines = [line for lines in self.cells for line in lines]
        return math.ceil(
            max(len(line) + len(_BROAD.findall(line)) / 2 - len(_SLIM.findall(line)) / 3 for line in lines)
        )

    def stacked(self) -> "_Column":
        """Narrower, if it has figures: each bracket goes under its figure, and the heading takes several lines."""
        if not self.has_figures:
            return self
        [heading], *cells = self.cells
        split = [re.split(r" (?=\()", text, maxsplit=1) for [text] in cells]
        width = max(len(line) for lines in (heading.split(), *split) for line in lines)
        return self._replace(cells=[textwrap.wrap(heading, max(width, 1), break_on_hyphens=False) or [""], *split])


def as_latex(table: Table | Listing) -> str:
    """A `tabular` that fits the line of an article, or several if it has too many columns for one.

    A character that TeX's own fonts lack is written as [U+4E70].
    """
    columns = _columns(table)
    if _room(columns, _SIZES[0]) < _ROOMY_TEXT:
        columns = [column.stacked() for column in columns]
    parts = _parts(columns)
    size = _size(parts)
    indents = [False, *(isinstance(row, Row) and row.part for row in table.rows)]
    body = "\n\\par\\medskip\\noindent\n".join(_tabular(part, size, indents) for part in parts)
    return "% Needs \\usepackage{booktabs}.\n" + (f"{{{size.commands}%\n{body}}}\n" if size.commands else f"{body}\n")


def _size(parts: Sequence[Sequence[_Column]]) -> _Size:
    """The normal size if no text then wraps, or else the largest smaller one that leaves text enough room."""
    normal, *smaller = _SIZES
    if all(_room(part, normal) == normal.line for part in parts):
        return normal
    return next((size for size in smaller if all(_room(part, size) >= _ROOMY_TEXT for part in parts)), smaller[-1])


def _parts(columns: list[_Column]) -> list[list[_Column]]:
    """The columns, halved until each part fits. Each starts with the first, and an interval stays with its figure."""
    cuts = [at for at in range(2, len(columns)) if not columns[at].is_interval]
    if not cuts or _room(columns, _SIZES[-1]) >= _LEAST_TEXT:
        return [columns]
    cut = min(
        cuts, key=lambda at: abs(sum(one.width for one in columns[1:at]) - sum(one.width for one in columns[at:]))
    )
    return [*_parts(columns[:cut]), *_parts([columns[0], *columns[cut:]])]


def _tabular(columns: Sequence[_Column], size: _Size, indents: Sequence[bool]) -> str:
    room = max(_room(columns, size), _LEAST_TEXT)
    wraps = [not column.has_figures and column.width > room for column in columns]
    kinds = "".join(
        rf"p{{{100 * room // size.line / 100:.2f}\linewidth}}" if wrapped else "r" if column.has_figures else "l"
        for column, wrapped in zip(columns, wraps, strict=True)
    )
    head, *body = (_row(columns, wraps, room, at, indent) for at, indent in enumerate(indents))
    lines = [rf"\begin{{tabular}}{{@{{}}{kinds}@{{}}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}"])


def _columns(table: Table | Listing) -> list[_Column]:
    rows = [table.columns, *table.rows] if isinstance(table, Listing) else _estimates(table)
    return [
        _Column(
            [[_shown(cell)] for cell in (heading, *cells)],
            _has_figures(cells),
            any(isinstance(one, Bounds) for one in cells),
        )
        for heading, *cells in zip(*rows, strict=True)
    ]


def _estimates(table: Table) -> list[Sequence[Cell]]:
    """A table's headings and rows, with all but the labels and the reasons marked as figures."""
    rows: list[Sequence[Cell]] = [table.header()]
    for row in table.rows:
        label, value, interval, last = table.cells(row)
        rows.append(
            [label, Compound(value), interval if row.estimate.low is None else Compound(interval), Compound(last)]
        )
    return rows


def _has_figures(cells: Sequence[Cell]) -> bool:
    """Whether some cells are figures, and the rest are short."""
    return any(map(_is_figure, cells)) and all(
        _is_figure(cell) or len(cell_text(cell)) <= _LONGEST_WORD for cell in cells
    )


def _is_figure(cell: Cell) -> bool:
    return (isinstance(cell, int | float | Compound) or cell == "n/a") and not isinstance(cell, Label)


def _shown(cell: Cell) -> str:
    """A cell's text, with a true minus sign in a figure, and with any character that TeX lacks spelled out."""
    if _is_figure(cell):
        return _NEGATIVE.sub(MINUS, cell_text(cell))
    text = unicodedata.normalize("NFKC", printable(cell_text(cell)))
    text = "".join(one if _spelled(one) else f"[U+{ord(one):04X}]" for one in text[: _MOST_CHARACTERS + 1])
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "..."


def _room(columns: Sequence[_Column], size: _Size) -> int:
    """The most characters that a text column may have, for the table to fit the line. 0 if it cannot."""

    def fits(room: int) -> bool:
        widths = [column.width if column.has_figures else min(column.width, room) for column in columns]
        return sum(widths) + size.gap * (len(widths) - 1) <= size.line

    return next(filter(fits, range(int(size.line), 0, -1)), 0)


def _row(columns: Sequence[_Column], wraps: Sequence[bool], room: int, at: int, indent: bool) -> str:
    """A row of the table, which takes a line for each of its tallest cell's. Headings stand on the rule below."""
    cells = [
        [_escaped(line, room if wrapped else None) for line in column.cells[at]]
        for column, wrapped in zip(columns, wraps, strict=True)
    ]
    if indent:
        cells[0][0] = (r"\hangindent=1em" if wraps[0] else "") + r"\quad " + cells[0][0]
    if at and any(wraps):  # A second line would come below all of the wrapped text, and seem to be the next row's.
        cells = [[_NESTED % r" \\ ".join(own)] if own[1:] else own for own in cells]
    for own, wrapped in zip(cells, wraps, strict=True):
        if wrapped:
            own[0] = r"\raggedright " + own[0]
    order = -1 if at == 0 else 1
    lines = list(zip_longest(*(own[::order] for own in cells), fillvalue=""))[::order]
    end = r" \tabularnewline" if wraps[-1] else r" \\"  # \raggedright gives \\ another meaning.
    return "\n".join(" & ".join(line) + end for line in lines)


def _escaped(text: str, room: int | None) -> str:
    """Text as LaTeX. In a column that wraps, a word such as a hash may break if it would fill the `room`."""
    words = re.split(rf"([^\s-]{{{room * 3 // 4},}})", text) if room else [text]
    spelled = [
        r"\allowbreak{}".join("".join(map(_spelled, piece)) for piece in (textwrap.wrap(word, 4) if at % 2 else [word]))
        for at, word in enumerate(words)
    ]
    return re.sub("-(?=-)", "-{}", "".join(spelled))  # Two hyphens would become a dash.


def _spelled(character: str) -> str:
    """A character as LaTeX, or "" if its own fonts lack it."""
    if character in _SPELLED or character.isascii():
        return _SPELLED.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return ""
