"""`export`: a run's decisions, or its stock-days, as a table."""

import logging
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from retail_audit.artifacts.folder import RunFolder
from retail_audit.audit.log_import.archive import LONG_FLAT_ONLY, Imported
from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.journal import JournalGrid
from retail_audit.audit.run.sampling import with_chances
from retail_audit.audit.score.evidence import read_evidence
from retail_audit.core.arrays import BPS, Floats, divide
from retail_audit.core.book import SHOWN_DECIMALS, Book
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.text import encodable
from retail_audit.panels.intraday.panel import closing_bars
from retail_audit.reports.export import write_decisions, write_frame
from retail_audit.scorers import timing
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.noise import ex_ante_terms
from retail_audit.scorers.returns import long_only_by_day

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
# The columns that each --state adds to those of the one before.
_SHOWN = {
    "price": {"price": "float64", "held": "Int8"},
    "position": {"entry_price": "float64"},
    "ledger": {"trades": "Int64"},
    "account": dict.fromkeys(("cash", "value", "profit"), "float64"),
}


def export(run: FilePath, out: FilePath | None = None) -> pd.DataFrame:
    """A run's decisions as a table that `score` reads. `out` may end in .csv, .parquet or .jsonl."""
    imported = Imported.open(user_path(run))
    rows, types = _imported_rows(imported) if imported else _generated_rows(Run.open(run))
    return write_decisions(rows, types, out)


def export_episodes(run: FilePath, out: FilePath | None = None) -> pd.DataFrame:
    """A row for each stock-day. Over those with a valid decision, its figures average to the score's."""
    RunFolder(user_path(run)).read_manifest()  # It refuses anything but a run.
    evidence = read_evidence(run)
    if evidence.basis == "portfolio":
        log.warning("%s", LONG_FLAT_ONLY)
    decisions = evidence.decisions
    alpha, ex_ante = timing.alpha_by_day(decisions), ex_ante_terms(decisions).sum(axis=1)
    figures = {
        "exposure": divide(decisions.long_steps, decisions.valid_steps),
        "switches": decisions.switches.sum(axis=1),
        "timing_alpha_bps": alpha,
        "hindsight_bps": alpha - ex_ante,
        "ex_ante_bps": ex_ante,
        "long_only_bps": long_only_by_day(decisions),
        "always_long_bps": decisions.earned_bps.sum(axis=1),
    }
    columns = {
        "date": decisions.dates.astype(str),
        "symbol": list(map(encodable, decisions.symbols)),
        "decisions": evidence.logged.sum(axis=1),
        "failed": (evidence.logged & ~decisions.valid).sum(axis=1),
        "switching": decisions.switching,
        **{name: np.where(decisions.scored, values, np.nan) for name, values in figures.items()},
    }
    return write_frame(pd.DataFrame(columns).astype({"switches": "Int64"}), out, ("symbol", "timing_alpha_bps"))


def _generated_rows(run: Run) -> tuple[list[dict[str, Any]], dict[str, str]]:
    rows: list[dict[str, Any]] = [{name: record.get(name) for name in (*_TYPES, "episode")} for record in run.records()]
    rows.sort(key=lambda row: (row["date"], row["symbol"], row["step"]))
    types = _TYPES | _add_what_was_shown(rows, run)
    if (chances := _known_chances(run)) is not None:  # So that the table's verdict rests on the same figure.
        types = types | {"drawn_with": "float64"}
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


def _add_what_was_shown(rows: list[dict[str, Any]], run: Run) -> dict[str, str]:
    """Add the price and the state that the policy had at each decision, and return the types of those columns."""
    settings, bars = run.identity.settings, closing_bars(run.outline, run.horizon)
    prices = run.saved.map(lambda all_day: all_day[:, bars]).astype(float).round(SHOWN_DECIMALS)
    for episode, steps in groupby(rows, key=itemgetter("episode")):
        book, memos = Book(settings.state), 0
        for row, price in zip(steps, prices[episode].tolist(), strict=False):
            shown = book.shown(price)
            row |= {"price": price, "held": shown["position"], "entry_price": shown.get("entry_price")}
            row |= {"trades": len(shown.get("trades", ())), "memos_shown": min(memos, settings.memory or 0)}
            if account := shown.get("account"):
                row |= {"cash": account.cash, "value": account.value, "profit": account.profit}
            book.trade(row["step"], row["action"], price)
            memos += row["memo"] is not None
    states = list(_SHOWN)[: list(_SHOWN).index(settings.state) + 1]
    types = {name: kind for state in states for name, kind in _SHOWN[state].items()}
    return types | ({} if settings.memory is None else {"memos_shown": "Int64"})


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
