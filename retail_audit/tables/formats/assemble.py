"""Makes a table from the batches of cells that a format's reader gives."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

import pandas as pd

from retail_audit.core.errors import unknown_name
from retail_audit.core.text import one_line
from retail_audit.tables.batches import Column, Piece
from retail_audit.tables.cells import Reading, trimmed
from retail_audit.tables.column_names import TIME, name_key
from retail_audit.tables.formats.header import DATED, Layout, NoRows
from retail_audit.tables.table import InputTable


@dataclass(frozen=True, eq=False)
class Batch:
    """Some rows, with one column for each name in the layout.

    Attributes:
        locate: Turns a label of their index into "line 88".
        keep: Where their cells are to be kept.
    """

    cells: pd.DataFrame
    locate: Callable[[int], str]
    keep: Callable[[pd.Series], Piece] = Piece.of


@dataclass(frozen=True, eq=False)
class _Part:
    """What is kept of a batch, or of one symbol in it."""

    pieces: dict[str, Piece]
    labels: Piece
    locate: Callable[[int], str]


def build_table(
    name: str, batches: Iterable[Batch], layout: Layout, reading: Reading, separator: str | None = None
) -> InputTable:
    """The wanted columns of a file's rows."""
    names = list(layout.names)
    found = reading.matcher.match(names)
    for wanted, chosen in reading.matcher.chosen.items():
        if wanted not in found:
            raise unknown_name(f"column of {name}", chosen, filter(None, names), "Check --columns.")
    by_batch: list[list[_Part]] = []
    for batch in (batch for batch in batches if len(batch.cells)):
        untimed = not by_batch and "timestamp" in reading.vocabulary and not found.keys() & TIME.keys()
        if untimed and _is_time_index(batch.cells, layout):
            found["timestamp"] = [0]
        written_as = {wanted: names[places[0]] for wanted, places in found.items()}
        if layout.symbols:
            frame = _stacked(batch.cells, found, layout.symbols)
        else:
            frame = batch.cells.iloc[:, [place for places in found.values() for place in places]]
            frame = frame.set_axis([wanted for wanted, places in found.items() for _ in places], axis=1)
        by_batch.append(_parts(_without_fillers(frame, written_as), len(frame) // len(batch.cells), batch))
    parts = list(chain.from_iterable(zip(*by_batch, strict=True)))
    starts = [0, *accumulate(part.labels.size for part in parts)]
    if not starts[-1]:
        raise NoRows(name)
    located = [(part.labels, part.locate) for part in parts]

    def place(row: int) -> str:
        which = bisect_right(starts, row) - 1
        labels, locate = located[which]
        return f"{name} {locate(labels.load().iloc[row - starts[which]])}"

    renamed = [
        f'"{one_line(as_written, 30)}" as {wanted}'
        for wanted, as_written in written_as.items()
        if name_key(as_written) not in ("", name_key(wanted)) and wanted not in reading.matcher.chosen
    ]
    notes = list(layout.notes)
    if renamed:
        notes.append(f"Took {', '.join(renamed)}.")
    if layout.symbols:
        notes.append("Took symbols from the header.")
    return InputTable(
        name=name,
        size=starts[-1],
        columns={column: Column(part.pieces[column] for part in parts) for column in parts[0].pieces},
        doubled=frozenset(frame.columns[frame.columns.duplicated()]),
        place=place,
        reading=reading,
        header=tuple(names),
        written_as=written_as,
        files=((name, starts[-1]),),
        separator=separator,
        notes=notes,
    )


def _parts(frame: pd.DataFrame, symbols: int, batch: Batch) -> list[_Part]:
    """Split a frame into the symbols that are stacked in it, so that each one's batches can follow in turn."""
    size = len(frame) // symbols
    rows = frame.index[:size]
    labels = (
        Piece(size, rows.dtype, lambda: pd.Series(rows))
        if isinstance(rows, pd.RangeIndex)
        else batch.keep(pd.Series(rows))
    )
    blocks = (frame.iloc[symbol * size : (symbol + 1) * size].reset_index(drop=True) for symbol in range(symbols))
    return [_Part({name: batch.keep(cells) for name, cells in one.items()}, labels, batch.locate) for one in blocks]


def _is_time_index(cells: pd.DataFrame, layout: Layout) -> bool:
    """Whether the first column is an index of times that was saved without a name."""
    unnamed = name_key(layout.names[0]) in ("", "unnamed0", "index")
    return unnamed and bool(layout.symbols or DATED.search(str(cells.iloc[0, 0])))


def _stacked(cells: pd.DataFrame, found: dict[str, list[int]], symbols: Sequence[str]) -> pd.DataFrame:
    """Put one symbol's columns under another's. They share the first column, and any other that has no symbol."""
    blocks: dict[str, list[tuple[str, int]]] = {}
    columns = [(wanted, place) for wanted, places in found.items() for place in places]
    shared = [(wanted, place) for wanted, place in columns if not (place and symbols[place])]
    for wanted, place in columns:
        if place and symbols[place]:
            blocks.setdefault(symbols[place], list(shared)).append((wanted, place))
    frames = [
        cells.iloc[:, [place for _, place in block]]
        .set_axis([wanted for wanted, _ in block], axis=1)
        .assign(symbol=one)
        for one, block in blocks.items()
    ]
    clean = all(frame.columns.is_unique for frame in frames)
    return pd.concat(frames) if frames and clean else next((f for f in frames if not f.columns.is_unique), cells[[]])


def _without_fillers(frame: pd.DataFrame, written_as: dict[str, str]) -> pd.DataFrame:
    """Drop blank rows, and the copies of the header that are left when files are joined end to end."""
    suspects = frame
    for place, wanted in enumerate(frame.columns):
        if wanted in written_as and len(suspects):
            cells = suspects.iloc[:, place]
            if pd.api.types.is_string_dtype(cells.dtype):
                texts = trimmed(cells).str.lstrip("\ufeff")
                suspects = suspects[(texts == "").to_numpy() | (texts == written_as[wanted]).to_numpy()]
            else:
                suspects = suspects[cells.isna().to_numpy()]
    return frame[~frame.index.isin(suspects.index)] if len(suspects) and written_as else frame
