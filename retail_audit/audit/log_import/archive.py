"""An imported run: a manifest, a table of long/flat positions with their returns, and the rebuilt account."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from retail_audit.artifacts.folder import RunFolder
from retail_audit.core.arrays import BPS, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.files import replacing
from retail_audit.core.policy import Decision
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.portfolio.history import AccountFacts, AccountHistory

STUDY = "imported"
VERSION = 2  # Version 1 has no account, and does not state its version.
_BY_SYMBOL = ("weights", "returns", "execution", "fees")
_BY_STEP = ("traded", "inside", "market", "values")
LONG_FLAT_ONLY = "This is the long/flat reading, without sizes, shorts or fill prices. Score the run itself for those."
NOT_BLINDED = (
    "This run was imported, and was not blinded: the agent may have seen symbols, dates, news or later prices, "
    "and its model may remember them."
)


@dataclass(frozen=True, eq=False)
class Imported:
    manifest: Mapping[str, Any]
    table: pd.DataFrame
    account: AccountHistory | None = None
    facts: AccountFacts | None = None

    @classmethod
    def open(cls, path: Path) -> Self | None:
        """Open an imported run. None if `path` is anything else."""
        folder = RunFolder(path)
        if not folder.manifest.is_file() or (manifest := folder.read_manifest()).get("study") != STUDY:
            return None
        if not isinstance(version := manifest.get("imported_version", 1), int) or version > VERSION:
            raise InputError(
                f"{folder.path} has import format {version}, and this release reads up to {VERSION}. "
                "Upgrade retail-audit."
            )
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
        if version == 1 or manifest.get("account", {}) is None:
            return cls(manifest, table)
        return cls(manifest, table, *_read_account(folder, manifest))

    @cached_property
    def _stored(self) -> dict[str, Any] | None:
        """What the manifest holds of the account. The rest is in its file, with a row for each step."""
        if not (self.account and self.facts):
            return None
        sizes = {"steps_per_day": self.account.steps_per_day, "days_per_year": self.account.days_per_year}
        fields = {"symbols": self.account.symbols.tolist(), **sizes, "facts": asdict(self.facts)}
        return {**fields, "hash": _account_hash(self.account, fields)}

    def repeats(self, earlier: Mapping[str, Any]) -> bool:
        """Whether a stored manifest is of this same import. One without an account may gain it."""
        if (earlier.get("study"), earlier.get("data_hash")) != (STUDY, self.manifest["data_hash"]):
            return False
        account = earlier.get("account")
        return not isinstance(account, dict) or account.get("hash") == (self._stored or {}).get("hash")

    def save(self, folder: RunFolder) -> None:
        """Write the run. The manifest goes first, so that a write which is cut short can be repeated."""
        folder.write_manifest({"study": STUDY, "imported_version": VERSION, **self.manifest, "account": self._stored})
        if self.account:
            _write_account(self.account, folder.account)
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


def _account_hash(account: AccountHistory, fields: Mapping[str, Any]) -> str:
    found = hashlib.sha256(json.dumps({**fields, "hash": None}, sort_keys=True).encode())
    found.update(account.times.astype("datetime64[us]").astype("<i8").tobytes())
    for name in (*_BY_SYMBOL, *_BY_STEP):
        found.update(np.ascontiguousarray(getattr(account, name), dtype="<f8").data)
    return found.hexdigest()


def _write_account(account: AccountHistory, path: Path) -> None:
    columns = {"times": account.times, **{name: getattr(account, name) for name in _BY_STEP}}
    for name in _BY_SYMBOL:
        columns[name] = pa.FixedSizeListArray.from_arrays(getattr(account, name).ravel(), len(account.symbols))
    with replacing(path) as scratch:
        pq.write_table(pa.table(columns), scratch, compression="zstd", use_dictionary=False)


def _read_account(folder: RunFolder, manifest: Mapping[str, Any]) -> tuple[AccountHistory, AccountFacts]:
    try:
        fields, table = manifest["account"], pq.read_table(folder.account)
        account = AccountHistory(
            symbols=np.array(fields["symbols"], dtype=object),
            steps_per_day=fields["steps_per_day"],
            days_per_year=fields["days_per_year"],
            **{name: table[name].to_numpy() for name in ("times", *_BY_STEP)},
            **{name: pc.list_flatten(table[name]).to_numpy().reshape(len(table), -1) for name in _BY_SYMBOL},
        )
        if _account_hash(account, fields) == fields["hash"]:
            return account, AccountFacts(**{**fields["facts"], "doubts": tuple(fields["facts"]["doubts"])})
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
        pass
    raise InputError(f"{folder.account} is missing, damaged or not as the manifest says. Repeat the import command.")
