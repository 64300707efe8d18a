"""`export`: a run's decisions as a table."""

import json
import logging
import os
from pathlib import Path
from typing import Any

import pandas as pd

from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.archive import Run
from retail_audit.audit.imported import TABLE, Imported
from retail_audit.core.errors import InputError
from retail_audit.core.files import replacing, user_path
from retail_audit.core.text import encodable, spreadsheet_text
from retail_audit.panels.reading import JSON_LINES, read_table

log = logging.getLogger(__name__)

_TYPES = {
    "date": "str",
    "symbol": "str",
    "step": "int64",
    "action": "Int8",
    "return": "float64",
    "probability": "float64",
    "memo": "str",
    "failure": "str",
}
_TEXT = ("symbol", "memo", "failure")


def export(run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    """A run's decisions as a table that `score` reads. `out` may end in .csv, .parquet or .jsonl."""
    imported = Imported.open(user_path(run))
    rows, types = _imported_rows(imported) if imported else _generated_rows(Run.open(run))
    path = None if out is None else user_path(out)
    if path:
        _check_destination(path)
    cells = [[encodable(value) if type(value) is str else value for value in row.values()] for row in rows]
    frame = pd.DataFrame(cells, columns=list(types), dtype=object).astype(types)
    if path:
        with replacing(path) as scratch:
            if path.suffix.lower() == ".parquet":
                frame.to_parquet(scratch, index=False)
            elif path.suffix.lower() == ".csv":
                inert = {name: frame[name].map(spreadsheet_text, na_action="ignore") for name in _TEXT}
                frame.assign(**inert).to_csv(scratch, index=False)
            else:
                scratch.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return frame


def _generated_rows(run: Run) -> tuple[list[dict[str, Any]], dict[str, str]]:
    rows = [{name: record.get(name) for name in _TYPES} for record in run.records()]
    rows.sort(key=lambda row: (row["date"], row["symbol"], row["step"]))
    if len(rows) == len(run.outline) * run.steps:
        return rows, _TYPES
    log.warning("The run is unfinished or a shard, so the table has a steps column with a day's scheduled length.")
    return [{**row, "steps": run.steps} for row in rows], _TYPES | {"steps": "int64"}


def _imported_rows(run: Imported) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """With the `time` at which each label starts. `date` is the first day of its episode."""
    types = _TYPES | {"steps": "int64", "time": "str", "imported_by": "str"}
    times = run.table.time.dt.strftime("%Y-%m-%d %H:%M:%S")
    table = run.table.assign(
        probability=None, steps=run.manifest["steps"], time=times, imported_by=run.manifest["episode"]
    )[list(types)].astype(object)
    return table.where(table.notna(), None).to_dict("records"), types


def _check_destination(path: Path) -> None:
    """Only an earlier decisions table may be overwritten."""
    if path.suffix.lower() not in (".csv", ".parquet", *JSON_LINES):
        raise InputError(f"Cannot tell the format of {path}. End it in .csv, .parquet or .jsonl.")
    beside = RunFolder(path.parent)
    if beside.manifest.exists() and path in (beside.journal, beside.sample, path.with_name(TABLE)):
        raise InputError(f"{path} is part of a run. Choose another --out.")
    if path.is_file() and path.stat().st_size:
        try:
            read_table(path, dict.fromkeys(_TYPES, ())).require(["step", "action"], "")
        except InputError:
            raise InputError(f"{path} exists and holds no decisions. Remove it, or choose another --out.") from None
