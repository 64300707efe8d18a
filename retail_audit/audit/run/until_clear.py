"""`generate --until-clear`: which dates to decide next, and when to stop."""

import logging
from collections.abc import Iterator

import numpy as np

from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.journal import JournalGrid
from retail_audit.audit.run.sampling import with_chances
from retail_audit.core.arrays import BPS, Bools
from retail_audit.core.errors import InputError
from retail_audit.core.text import count
from retail_audit.panels.intraday.panel import Panel
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.always_valid import FEWEST_DATES, Bound
from retail_audit.scorers.timing import ex_ante

log = logging.getLogger(__name__)


def check_stoppable(sample: Panel, sharded: bool) -> None:
    if sharded:
        raise InputError("--until-clear must see every stock-day, so it cannot take --shard. Use --cluster instead.")
    if (dates := len(np.unique(sample.dates))) < FEWEST_DATES:
        raise InputError(
            f"--until-clear cannot reach a verdict in under {FEWEST_DATES} dates, and the sample has {dates}. "
            "Give it more dates, or leave it out."
        )


def dates_to_clear(decisions: Decisions, planned_dates: int) -> int:
    """The fewest further dates that could make the verdict clear, which is 0 once it is."""
    in_order = ex_ante(decisions.expected).in_order if len(decisions) else None
    bound = Bound.of(in_order() if in_order else np.empty(0), planned_dates)
    return 0 if bound.is_passed and decisions.has_both.any() else bound.dates_to_pass


class Lookout:
    """Follows a run's journal, and holds its first whole dates to the bound."""

    def __init__(self, run: Run, journal: JournalGrid | None = None) -> None:
        self._run, self._labels = run, run.labels()
        self._journal = journal or JournalGrid(run, self._labels)
        dates, self._date_index = np.unique(run.outline.dates, return_inverse=True)
        self.planned_dates = len(dates)

    @property
    def whole_dates(self) -> int:
        return int(self._date_index[self._journal.finished < self._run.steps].min(initial=self.planned_dates))

    @property
    def stopped_early(self) -> bool:
        return self.whole_dates < self.planned_dates and not self._dates_to_clear()

    def _dates_to_clear(self) -> int:
        sample, journal = self._run.outline, self._journal
        rows = slice(int(np.searchsorted(self._date_index, self.whole_dates)))
        decisions = Decisions(sample.dates[rows], sample.symbols[rows], journal.actions[rows], self._labels[rows] * BPS)
        probabilities = None if journal.probabilities is None else journal.probabilities[rows]
        decisions, _ = with_chances(decisions, probabilities, self._run.identity.model)
        # Asking failed decisions again reopens early dates. All that were begun are then finished before any stop.
        begun_dates = int(self._date_index[journal.finished > 0].max(initial=-1)) + 1
        return max(dates_to_clear(decisions, self.planned_dates), begun_dates - self.whole_dates)

    def stretches(self) -> Iterator[Bools]:
        """The rows to decide before each next look. They span as many dates as can go without a chance to stop."""
        while self.whole_dates < self.planned_dates and (more := self._dates_to_clear()):
            yield (self._date_index < self.whole_dates + more) & (self._journal.finished < self._run.steps)
            self._journal.read_on(self._labels)
        if self.whole_dates < self.planned_dates:
            log.info("The verdict is clear after %d of %s.", self.whole_dates, count(self.planned_dates, "date"))
