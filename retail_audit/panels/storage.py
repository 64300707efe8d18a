"""The saved panel: a Parquet file with one row for each stock-day."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from retail_audit.core.errors import InputError
from retail_audit.core.files import replacing
from retail_audit.panels.panel import Panel, panel_hash
from retail_audit.panels.reading import is_parquet

FORMAT_VERSION = 1
_KEY = b"retail_audit_panel"


def save_panel(panel: Panel, path: Path) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "hash": panel_hash(panel),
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
        pq.write_table(table, scratch, compression="zstd", use_dictionary=False, row_group_size=10_000)


def is_saved_panel(path: Path) -> bool:
    if not (path.is_file() and is_parquet(path)):
        return False
    try:
        return _KEY in (pq.read_schema(path).metadata or {})
    except (pa.ArrowException, OSError):
        return False


def load_panel(path: Path) -> Panel:
    damaged = f"The panel {path} is missing or damaged. Restore it, or build it again."
    try:
        table = pq.read_table(path)
        header = json.loads(table.schema.metadata[_KEY])
        if header["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has panel format {header['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade retail-audit."
            )
        panel = Panel(
            dates=table["date"].to_numpy().astype("datetime64[D]"),
            symbols=np.array(table["symbol"].to_pylist(), dtype=object),
            prices=table["prices"].combine_chunks().flatten().to_numpy().reshape(len(table), -1),
            bar_minutes=header["bar_minutes"],
            session_minutes=header["session_minutes"],
            dropped=header["dropped"],
            notes=tuple(header["notes"]),
            warnings=tuple(header["warnings"]),
            draws=table["draw"].to_numpy() if "draw" in table.column_names else None,
        )
        intact = panel_hash(panel) == header["hash"]
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(damaged) from error
    if not intact:
        raise InputError(damaged)
    return panel
