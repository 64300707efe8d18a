"""How far a run has got, and what it has used."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.shards import Shard, rows_of
from retail_audit.audit.run.stock_day import StockDay
from retail_audit.core.arrays import Bools, Ints
from retail_audit.core.errors import InputError, RunStopped
from retail_audit.core.model import TOO_LONG, Usage
from retail_audit.core.policy import Answer, archived_answer
from retail_audit.models.registry import back_end_of
from retail_audit.policies.replies import CUT_OFF

_ENOUGH_TO_JUDGE = 20
_NEARLY_ALL = 0.9


class MostlyFailing(RunStopped):
    """The model's replies cannot be read, and going on would waste time and money."""


@dataclass(frozen=True, eq=False)
class Unfinished:
    """The stock-days still to do, those already begun first. Each is made when it is asked for."""

    run: Run
    rows: Bools
    begun: Mapping[int, Sequence[Mapping[str, Any]]]  # Their archived records, by row.

    def __len__(self) -> int:
        return int(self.rows.sum())

    def untouched(self) -> Ints:
        order = self.run.order
        return order[self.rows[order] & ~np.isin(order, list(self.begun))]

    def begun_only(self) -> "Unfinished":
        return replace(self, rows=np.isin(np.arange(len(self.rows)), list(self.begun)))

    def __iter__(self) -> Iterator[StockDay]:
        for number in chain(self.begun, map(int, self.untouched())):
            episode = StockDay(self.run.sample, number, self.run.identity.settings)
            for record in self.begun.get(number, ()):
                episode.restore(record)
            yield episode


class Tally:
    """Starts from the archive, and is told of each further answer."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._left = rows_of(Shard.of(run.manifest), run.outline)
        self._begun: dict[int, list[dict[str, Any]]] = {}
        self.total = int(self._left.sum()) * run.steps
        self.done = 0
        self.usage = Usage()
        self.failures: Counter[str] = Counter()
        steps = run.steps
        for record in run.records():
            if not self._left[record["episode"]]:
                raise InputError(f"{run.folder.journal} holds another shard's decisions. Restore it from a copy.")
            self.add([archived_answer(record)])
            self._begun.setdefault(record["episode"], []).append(record)
            if record["step"] == steps:
                self._left[record["episode"]] = False
                del self._begun[record["episode"]]

    def add(self, answers: Sequence[Answer]) -> None:
        self.done += len(answers)
        for answer in answers:
            self.usage.add(answer.calls)
            if answer.decision.action is None:
                self.failures[str(answer.decision.failure)] += 1

    def unfinished(self) -> Unfinished:
        return Unfinished(self._run, self._left, self._begun)

    def status(self, unless_complete: str) -> dict[str, Any]:
        """Fields of the manifest."""
        return {"status": "complete" if self.done == self.total else unless_complete, "usage": asdict(self.usage)}

    def stop_if_failing(self) -> None:
        failed = self.failures.total()
        if _ENOUGH_TO_JUDGE <= self.done < self.total and failed >= _NEARLY_ALL * self.done:
            reason = self.failures.most_common(1)[0][0]
            if self._run.identity.policy:
                fix = "another model, or a higher --max-tokens"
            elif reason.endswith(TOO_LONG):
                fix = "--price-list closes, less --memory or a model with a longer context"
            else:
                fix = "a higher --max-tokens, or " * (reason == CUT_OFF) + f"--reply {self._other_replies()}"
            raise MostlyFailing(
                f'{failed:,} of the first {self.done:,} decisions failed, mostly with "{reason}". Read them with '
                f"retail-audit show, then start a new run with {fix}. To go on regardless, pass --allow-failures."
            )

    def _other_replies(self) -> str:
        model = self._run.identity.model
        assert model
        modes = ("json", "free") if not back_end_of(model.name).prefill else ("forced", "action", "json")
        return " or ".join(mode for mode in modes if mode != model.reply)
