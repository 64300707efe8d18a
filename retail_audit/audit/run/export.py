"""`export`: a run's decisions as a table."""

import logging
from typing import Any

import pandas as pd

from retail_audit.audit.log_import.archive import LONG_FLAT_ONLY, Imported
from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.journal import JournalGrid
from retail_audit.audit.run.sampling import with_chances
from retail_audit.core.arrays import BPS, Floats
from retail_audit.core.files import FilePath, user_path
from retail_audit.reports.export import write_decisions
from retail_audit.scorers.decisions import Decisions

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


def export(run: FilePath, out: FilePath | None = None) -> pd.DataFrame:
    """A run's decisions as a table that `score` reads. `out` may end in .csv, .parquet or .jsonl."""
    imported = Imported.open(user_path(run))
    rows, types = _imported_rows(imported) if imported else _generated_rows(Run.open(run))
    return write_decisions(rows, types, out)


def _generated_rows(run: Run) -> tuple[list[dict[str, Any]], dict[str, str]]:
    rows: list[dict[str, Any]] = [{name: record.get(name) for name in (*_TYPES, "episode")} for record in run.records()]
    rows.sort(key=lambda row: (row["date"], row["symbol"], row["step"]))
    types = _TYPES
    if (chances := _known_chances(run)) is not None:  # So that the table's verdict rests on the same figure.
        types = _TYPES | {"drawn_with": "float64"}
        for row in rows:
            row["drawn_with"] = None if row["action"] is None else float(chances[row["episode"], row["step"] - 1])
    stated = {"planned_dates": run.planned_dates} if run.planned_dates else {}  # So that it is scored with the bound.
    if len(rows) < len(run.outline) * run.steps:
        stated["steps"] = run.steps
        if not (run.planned_dates and run.manifest["status"] == "complete"):
            log.warning(
                "The run is unfinished or a shard, so the table has a steps column with a day's scheduled length."
            )
    return [row | stated for row in rows] if stated else rows, types | dict.fromkeys(stated, "int64")


def _known_chances(run: Run) -> Floats | None:
    """The chance with which each action was drawn, where that is known without the user's word."""
    model, sample = run.identity.model, run.outline
    if not (model and model.temperature):
        return None
    labels = run.labels()
    journal = JournalGrid(run, labels)
    decisions = Decisions(sample.dates, sample.symbols, journal.actions, labels * BPS)
    return with_chances(decisions, journal.probabilities, model)[0].chances


def _imported_rows(run: Imported) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """An imported run's rows, with the `time` at which each return starts. `date` is the first day of its episode."""
    if run.facts and run.facts.decisive:
        log.warning("%s", LONG_FLAT_ONLY)
    types = _TYPES | {"steps": "int64", "time": "str", "imported_by": "str"}
    times = run.table.time.dt.strftime("%Y-%m-%d %H:%M:%S")
    table = run.table.assign(
        probability=None, steps=run.manifest["steps"], time=times, imported_by=run.manifest["episode"]
    )[list(types)].astype(object)
    return table.where(table.notna(), None).to_dict("records"), types
