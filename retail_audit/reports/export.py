"""Writes a run's decisions as a table."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from retail_audit.artifacts.folder import RunFolder
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, replacing, user_path
from retail_audit.core.text import encodable, spreadsheet_text
from retail_audit.tables.read import JSON_LINES, read_table


def write_decisions(
    rows: Sequence[Mapping[str, Any]],
    types: Mapping[str, str],
    out: FilePath | None,
    marks: Sequence[str] = ("step", "action"),
) -> pd.DataFrame:
    """Return the rows as a frame whose columns have these `types`, and write it to any `out`.

    That may end in .csv, .parquet or .jsonl. A file there is replaced only if it has the columns in `marks`.
    """
    path = None if out is None else user_path(out)
    if path:
        _check_destination(path, marks)
    cells = [[encodable(value) if type(value) is str else value for value in map(row.get, types)] for row in rows]
    frame = pd.DataFrame(cells, columns=list(types), dtype=object).astype(types)
    if path:
        with replacing(path) as scratch:
            if path.suffix.lower() == ".parquet":
                frame.to_parquet(scratch, index=False)
            elif path.suffix.lower() == ".csv":
                texts = [name for name, kind in types.items() if kind == "str"]
                inert = {name: frame[name].map(spreadsheet_text, na_action="ignore") for name in texts}
                frame.assign(**inert).to_csv(scratch, index=False)
            else:
                lines = (json.dumps(dict(zip(types, row, strict=True))) + "\n" for row in cells)
                scratch.write_text("".join(lines), encoding="utf-8")
    return frame


def _check_destination(path: Path, marks: Sequence[str]) -> None:
    """Refuse to overwrite anything but an earlier table of the same kind."""
    if path.suffix.lower() not in (".csv", ".parquet", *JSON_LINES):
        raise InputError(f"Cannot tell the format of {path}. End it in .csv, .parquet or .jsonl.")
    beside = RunFolder(path.parent)
    if beside.manifest.exists() and path in (
        beside.journal,
        beside.sample,
        beside.documents,
        beside.imported,
        beside.account,
    ):
        raise InputError(f"{path} is part of a run. Choose another --out.")
    if path.is_file() and path.stat().st_size:
        try:
            read_table(path, dict.fromkeys(marks, ())).require(list(marks), "")
        except InputError:
            raise InputError(
                f"{path} exists and holds no decisions of this kind. Remove it, or choose another --out."
            ) from None
