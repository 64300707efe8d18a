"""Writes a run's decisions or episodes as a table."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from retail_audit.artifacts.folder import RunFolder
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, replacing, user_path
from retail_audit.core.text import encodable, spreadsheet_text
from retail_audit.reports.frames import plain_value
from retail_audit.tables.read import JSON_LINES, read_table


def write_decisions(
    rows: Sequence[Mapping[str, Any]],
    types: Mapping[str, str],
    out: FilePath | None,
    marks: Sequence[str] = ("step", "action"),
) -> pd.DataFrame:
    """Return the rows as a frame whose columns have these `types`, and write it as `write_frame` does."""
    cells = [[encodable(value) if type(value) is str else value for value in map(row.get, types)] for row in rows]
    return write_frame(pd.DataFrame(cells, columns=list(types), dtype=object).astype(types), out, marks)


def write_frame(frame: pd.DataFrame, out: FilePath | None, marks: Sequence[str]) -> pd.DataFrame:
    """Write a frame to any `out`, and return it.

    That may end in .csv, .parquet or .jsonl. A file there is replaced only if it has the columns in `marks`.
    """
    if out is None:
        return frame
    _check_destination(path := user_path(out), marks)
    with replacing(path) as scratch:
        if path.suffix.lower() == ".parquet":
            frame.to_parquet(scratch, index=False)
        elif path.suffix.lower() == ".csv":
            texts = frame.select_dtypes("str")
            inert = {name: texts[name].map(spreadsheet_text, na_action="ignore") for name in texts}
            frame.assign(**inert).to_csv(scratch, index=False)
        else:
            rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False)
            with scratch.open("w", encoding="utf-8") as file:
                file.writelines(json.dumps(dict(zip(frame.columns, row, strict=True))) + "\n" for row in rows)
    return frame


def write_stacked(tables: Sequence[tuple[Mapping[str, Any], pd.DataFrame]], out: FilePath | None) -> pd.DataFrame:
    """Several runs' tables as one, each led by the columns that tell its run from the others."""
    frame = pd.concat([table for _, table in tables], ignore_index=True)
    about = pd.DataFrame([{name: plain_value(value) for name, value in own.items()} for own, _ in tables], dtype=object)
    about = pd.DataFrame({f"run_{name}" if name in frame else name: _one_type(about[name]) for name in about})
    about = about.loc[about.index.repeat([len(table) for _, table in tables])].reset_index(drop=True)
    return write_frame(pd.concat([about, frame], axis=1), out, [about.columns[0], frame.columns[0]])


def _one_type(values: pd.Series) -> pd.Series:
    """Numbers or truth values if all are, and otherwise text."""
    typed = values.convert_dtypes()
    if pd.api.types.is_numeric_dtype(typed):
        return typed
    return values.map(lambda value: encodable(str(value)), na_action="ignore").astype("str")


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
