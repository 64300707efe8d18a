"""How far an intraday run has got, and which stock-days are left."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.shards import Shard, rows_of
from retail_audit.audit.run.stock_day import StockDay
from retail_audit.core.arrays import Bools, Ints
from retail_audit.core.errors import InputError
from retail_audit.runner.progress import Progress


@dataclass(frozen=True, eq=False)
class StockDays:
    """The stock-days still to do, those already begun first. Each is made when it is asked for."""

    run: Run
    rows: Bools
    begun: Mapping[int, Sequence[Mapping[str, Any]]]  # Their archived records, by row.

    def __len__(self) -> int:
        return int(self.rows.sum())

    def untouched(self) -> Ints:
        order = self.run.order
        return order[self.rows[order] & ~np.isin(order, list(self.begun))]

    def begun_only(self) -> "StockDays":
        return replace(self, rows=np.isin(np.arange(len(self.rows)), list(self.begun)))

    def __iter__(self) -> Iterator[StockDay]:
        for number in chain(self.begun, map(int, self.untouched())):
            episode = StockDay(self.run.sample, number, self.run.identity.settings)
            for record in self.begun.get(number, ()):
                episode.restore(record)
            yield episode


class IntradayProgress(Progress):
    """An intraday run's progress. `left` holds the stock-days that were unfinished when it was opened."""

    def __init__(self, run: Run) -> None:
        rows, steps = rows_of(Shard.of(run.manifest), run.outline), run.steps
        super().__init__(int(rows.sum()) * steps)
        self.failures: Counter[str] = Counter()
        begun: dict[int, list[dict[str, Any]]] = {}
        for record in run.records():
            if not rows[record["episode"]]:
                raise InputError(f"{run.folder.journal} holds another shard's decisions. Restore it from a copy.")
            self.add(record)
            begun.setdefault(record["episode"], []).append(record)
            if record["step"] == steps:
                rows[record["episode"]] = False
                del begun[record["episode"]]
        self.left = StockDays(run, rows, begun)

    def add(self, record: Mapping[str, Any]) -> None:
        self.done += 1
        self.usage.add(record.get("calls", ()))
        if record["action"] is None:
            self.failed += 1
            self.failures[str(record.get("failure"))] += 1
