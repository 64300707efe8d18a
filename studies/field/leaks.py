"""Counts the decisions that cite something later, and how many of those a reading of each found to be real leaks."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from retail_audit.reports.tables import Cell, Listing
from studies.field import sources
from studies.field.later_dates import (
    Hit,
    Record,
    ai_trader_records,
    later_in_words,
    later_pages,
    page_dates,
    trading_agents_records,
)
from studies.field.logs import TRADING_AGENTS

LABELS = Path(__file__).with_name("model_labels.csv")
_LEAK = "leak"
_COLUMNS = (
    "Decisions in",
    "With reasoning",
    "Naming a later date",
    "Real leaks",
    "With a dated page",
    "With a later page",
    "Real leaks",
)

Groups = dict[tuple[str, str], list[Record]]  # By title and time zone.


def ai_trader_groups(folder: Path) -> Groups:
    return {
        (arena.title, arena.zone): [
            record
            for run in arena.runs
            for record in ai_trader_records(folder / "data" / arena.folder / run, f"{arena.folder}/{run}")
        ]
        for arena in sources.AI_TRADER_ARENAS
    }


def trading_agents_groups(folder: Path) -> Groups:
    records = trading_agents_records(folder / sources.TRADING_AGENTS_LOGS, "TradingAgents")
    return {(TRADING_AGENTS, "America/New_York"): list(records)}


def count_leaks(groups: Groups) -> tuple[Listing, Listing]:
    """The counts of decisions in each group, and every hit with its text and its label."""
    with LABELS.open(encoding="utf-8") as file:
        labels = {tuple(key): label for *key, label in csv.reader(file)}

    def label(hit: Hit) -> str:
        return labels.get((hit.run, hit.time, hit.found_in, str(hit.later)), "unread")

    def counts(hits: Sequence[Hit]) -> list[Cell]:
        return [_decisions(hits), _decisions(hit for hit in hits if label(hit) == _LEAK)]

    rows: list[list[Cell]] = []
    every: list[Hit] = []
    for (title, zone), records in groups.items():
        in_words = [hit for record in records for hit in later_in_words(record)]
        in_pages = [hit for record in records for hit in later_pages(record, zone)]
        reasoned = sum(bool(record.words.strip()) for record in records)
        with_pages = sum(bool(page_dates(record, zone)) for record in records)
        rows.append([title, reasoned, *counts(in_words), with_pages, *counts(in_pages)])
        every += in_words + in_pages
    hits = [[hit.run, hit.time, hit.found_in, str(hit.later), label(hit), hit.text] for hit in every]
    return Listing("leaks", _COLUMNS, rows), Listing("hits", ["run", "time", "in", "later", "label", "text"], hits)


def _decisions(hits: Iterable[Hit]) -> int:
    return len({(hit.run, hit.time) for hit in hits})
