"""The saved panel: a Parquet file with one row for each stock-day."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from retail_audit.core.arrays import Floats, Ints
from retail_audit.core.errors import InputError, require_format
from retail_audit.core.files import replacing
from retail_audit.panels.intraday.panel import Panel, panel_hash, seal, take
from retail_audit.tables.read import is_parquet

FORMAT_VERSION = 1
_KEY = b"retail_audit_panel"
_GROUP_ROWS = 2048
_TRIAL_ROWS = 64


def save_panel(panel: Panel, path: Path, digest: str | None = None) -> None:
    """Write a panel as Parquet. `digest` is its hash, if the caller has just computed it."""
    header = {
        "format_version": FORMAT_VERSION,
        "hash": digest or panel_hash(panel),
        "bar_minutes": panel.bar_minutes,
        "session_minutes": panel.session_minutes,
        "dropped": dict(panel.dropped),
        "notes": panel.notes,
        "warnings": panel.warnings,
    }
    columns = {
        "date": pa.array(panel.dates),
        "symbol": pa.array(panel.symbols, pa.string()),
        "prices": pa.FixedSizeListArray.from_arrays(panel.prices.ravel(), panel.prices.shape[1]),
    }
    if panel.draws is not None:
        columns["draw"] = pa.array(panel.draws)
    with replacing(path) as scratch:
        table = pa.table(columns, metadata={_KEY: json.dumps(header)})
        _write(table, scratch, split_bytes=_size(table, split_bytes=True) < _size(table, split_bytes=False))


def _write(table: pa.Table, to: Path | pa.NativeFile, split_bytes: bool) -> None:
    """Write the table. `split_bytes` packs prices that seldom repeat smaller and faster, but not those on a tick."""
    pq.write_table(
        table,
        to,
        compression="zstd",
        compression_level=-1 if split_bytes else 1,
        use_dictionary=False,
        use_byte_stream_split=["prices.list.element"] if split_bytes else False,
        write_statistics=["date", "symbol"],
        row_group_size=_GROUP_ROWS,
    )


def _size(table: pa.Table, split_bytes: bool) -> int:
    counter = pa.MockOutputStream()
    _write(table.slice(len(table) // 2, _TRIAL_ROWS), counter, split_bytes)
    return counter.size()


def is_saved_panel(path: Path) -> bool:
    if not (path.is_file() and is_parquet(path)):
        return False
    try:
        return _KEY in (pq.read_schema(path).metadata or {})
    except (pa.ArrowException, OSError):
        return False


@dataclass(frozen=True, eq=False)
class SavedPanel:
    """A panel whose prices are still on disk. Every reading of them checks the hash.

    Attributes:
        path: The file.
        outline: The panel with no columns of prices.
        bars: How many it has on disk.
        dtype: Their number type, in which a run's labels were worked out.
        digest: The hash that the file states.
    """

    path: Path
    outline: Panel
    bars: int
    dtype: np.dtype[Any]
    digest: str

    @classmethod
    def open(cls, path: Path) -> Self:
        with _reading(path) as file:
            schema = file.schema_arrow
            header = json.loads(schema.metadata[_KEY])
            require_format(path, "panel", header["format_version"], FORMAT_VERSION)
            table = file.read([name for name in schema.names if name != "prices"], use_threads=False)
            symbols = table["symbol"].combine_chunks().dictionary_encode(null_encoding="encode")
            outline = Panel(
                dates=table["date"].to_numpy().astype("datetime64[D]"),
                symbols=np.array(symbols.dictionary.to_pylist(), dtype=object)[symbols.indices.to_numpy()],
                prices=np.empty((len(table), 0)),
                bar_minutes=header["bar_minutes"],
                session_minutes=header["session_minutes"],
                dropped=header["dropped"],
                notes=tuple(header["notes"]),
                warnings=tuple(header["warnings"]),
                draws=table["draw"].to_numpy() if "draw" in table.column_names else None,
                was_saved=True,
            )
            first = next(file.iter_batches(1, row_groups=[0], columns=["prices"]))["prices"].flatten().to_numpy()
            return cls(path, outline, len(first), first.dtype, header["hash"])

    def load(self) -> Panel:
        return seal(replace(self.outline, prices=self.map(lambda prices: prices)), self.digest)

    def take(self, rows: Ints) -> Panel:
        """A few rows, without holding the others' prices."""
        kept = np.empty((len(rows), self.bars), self.dtype)

        def visit(block: slice, prices: Floats) -> None:
            here = (rows >= block.start) & (rows < block.stop)
            kept[here] = prices[rows[here] - block.start]

        self._scan(visit)
        return replace(take(self.outline, rows), prices=kept)

    def map(self, keep: Callable[[Floats], Floats]) -> Floats:
        """What `keep` makes of each block of rows, row for row. Only one block of prices is held at a time."""
        none = keep(np.empty((0, self.bars), self.dtype))
        kept = np.empty((len(self.outline), none.shape[1]), none.dtype)
        self._scan(lambda rows, prices: np.copyto(kept[rows], keep(prices)))
        return kept

    def _scan(self, visit: Callable[[slice, Floats], None]) -> None:
        """Show `visit` each block of rows with its prices. They are known to be sound only once this returns."""

        def blocks() -> Iterator[Floats]:
            start = 0
            for group in range(file.num_row_groups):
                for chunk in file.read_row_group(group, ["prices"], use_threads=False)["prices"].chunks:
                    prices = chunk.flatten().to_numpy().reshape(len(chunk), self.bars)
                    with np.errstate(all="ignore"):
                        visit(slice(start, start + len(prices)), prices)
                    start += len(prices)
                    yield prices

        with _reading(self.path) as file:
            if panel_hash(self.outline, blocks()) != self.digest:
                raise _damaged(self.path)


@contextmanager
def _reading(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            yield file
    except InputError:
        raise
    except (pa.ArrowException, OSError, KeyError, StopIteration, TypeError, ValueError) as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> InputError:
    return InputError(f"The panel {path} is missing or damaged. Restore it, or build it again.")
