"""An imported run: a manifest, and one table of positions with the returns that followed them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from retail_audit.artifacts.folder import RunFolder
from retail_audit.core.arrays import BPS, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.files import replacing
from retail_audit.core.policy import Decision
from retail_audit.scorers.decisions import Decisions

STUDY = "imported"
NOT_BLINDED = (
    "This run was imported, and was not blinded: the agent may have seen symbols, dates, news or later prices, "
    "and its model may remember them."
)


@dataclass(frozen=True, eq=False)
class Imported:
    manifest: Mapping[str, Any]
    table: pd.DataFrame

    @classmethod
    def open(cls, path: Path) -> Self | None:
        """Open an imported run. None if `path` is anything else."""
        folder = RunFolder(path)
        if not folder.manifest.is_file() or (manifest := folder.read_manifest()).get("study") != STUDY:
            return None
        damaged = InputError(f"{folder.imported} is missing or damaged. Repeat the import command.")
        try:
            table = pd.read_parquet(folder.imported)
            intact = table_hash(table) == manifest["data_hash"]
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
            raise damaged from error
        if not intact:
            raise damaged
        if not manifest.keys() >= {"log", "data", "episode", "steps", "notes", "warnings"}:
            raise folder.damaged()
        return cls(manifest, table)

    def save(self, folder: RunFolder) -> None:
        """Write the run. The manifest goes first, so that a write which is cut short can be repeated."""
        folder.write_manifest({"study": STUDY, **self.manifest})
        with replacing(folder.imported) as scratch:
            self.table.to_parquet(scratch, index=False, compression="zstd")

    def laid_out(self) -> tuple[Decisions, Ints]:
        """The decisions, and each one's row in the table, or -1 for a step with none."""
        table = self.table
        episode = table.groupby(["date", "symbol"]).ngroup().to_numpy()
        rows = np.full((episode.max() + 1, self.manifest["steps"]), -1)
        rows[episode, table.step.to_numpy() - 1] = np.arange(len(table))
        keys = table.iloc[rows.max(axis=1)]
        actions, returns = (
            np.append(table[name].to_numpy(float, na_value=np.nan), np.nan)[rows] for name in ("action", "return")
        )
        dates = keys.date.to_numpy().astype("datetime64[D]")
        return Decisions(dates, keys.symbol.to_numpy(dtype=object), actions, returns * BPS, uneven=True), rows

    def decision(self, row: int) -> Decision:
        action, memo, failure = (self.table[name].iloc[row] for name in ("action", "memo", "failure"))
        return Decision(
            None if pd.isna(action) else int(action),
            None if pd.isna(memo) else memo,
            failure=None if pd.isna(failure) else failure,
        )


def table_hash(table: pd.DataFrame) -> str:
    """A digest of all that is scored, which no library's version can change."""
    digest = hashlib.sha256(json.dumps([table[name].tolist() for name in ("date", "symbol")]).encode())
    for name in ("step", "action", "return"):
        digest.update(np.ascontiguousarray(table[name].to_numpy(float, na_value=-1), dtype="<f8").data)
    return digest.hexdigest()
