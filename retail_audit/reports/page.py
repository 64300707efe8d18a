"""A report's content, apart from the format that it is written in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from retail_audit.core.text import printable
from retail_audit.reports.tables import (
    Listing,
    Table,
)

Tone = Literal["bad", "good", "neutral"]


@dataclass(frozen=True)
class Chart:
    """A figure, which `draw` puts on a matplotlib Axes. A `wide` one spans the page, and is redrawn for phones."""

    key: str
    title: str
    draw: Callable[[Any], None]
    height_inches: float = 2.8
    wide: bool = False


@dataclass(frozen=True)
class Exhibit:
    """A chart with a listing beside it."""

    title: str
    chart: Chart
    listing: Listing


@dataclass(frozen=True)
class Details:
    """Tables that the page shows on request."""

    title: str
    tables: Sequence[Table | Listing]


@dataclass(frozen=True)
class SideBySide:
    """Two titled texts, such as prompts, with the lines in which they differ marked."""

    title: str
    texts: Sequence[tuple[str, str]]

    @property
    def marked(self) -> list[tuple[str, list[tuple[str, bool]]]]:
        """Each title, with its text's lines and whether the other lacks each."""
        lines = [printable(text).splitlines() for _, text in self.texts]
        shared = set.intersection(*map(set, lines))
        return [
            (title, [(line, line not in shared) for line in own])
            for (title, _), own in zip(self.texts, lines, strict=True)
        ]


@dataclass(frozen=True)
class Definitions:
    """Terms with their meanings. A page gains these as it is written."""

    terms: Sequence[tuple[str, str]]


Block = str | Table | Listing | Exhibit | Details | SideBySide | Definitions | tuple[Chart, ...]


@dataclass(frozen=True)
class Section:
    """A titled part of a page. Text is a paragraph, and a tuple of charts stands side by side where there is room."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True, kw_only=True)
class Page:
    """A whole report. `tone` colours the opening box, and `warnings_first` puts the warnings above it.

    `definitions` are those of the terms in the opening.
    """

    title: str
    subtitle: str
    headline: str
    tone: Tone
    opening: Sequence[str]
    warnings: Sequence[str]
    sections: Sequence[Section]
    warnings_first: bool = False
    definitions: Sequence[tuple[str, str]] = ()

    def parts(self) -> Iterator[Table | Listing | Chart]:
        """Everything that can be exported as a file."""
        for block in (block for section in self.sections for block in section.blocks):
            if isinstance(block, Table | Listing):
                yield block
            elif isinstance(block, Exhibit):
                yield from (block.chart, block.listing)
            elif not isinstance(block, str | SideBySide | Definitions):
                yield from block.tables if isinstance(block, Details) else block
