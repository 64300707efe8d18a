"""`check`: try a policy on a few simulated stock-days, and report every fault at once."""

import logging
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np

from retail_audit.audit.check.faults import Fault, FaultFinder
from retail_audit.audit.check.trial_runs import GaveUp, TrialRunner
from retail_audit.audit.run.identity import name_with
from retail_audit.core.arguments import archivable_arguments
from retail_audit.core.errors import AuditError, InputError
from retail_audit.core.settings.fields import given_record
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.text import count, printable
from retail_audit.panels.intraday.panel import Panel, sample, steps_in
from retail_audit.panels.intraday.simulate import SimulatedMarket, simulate
from retail_audit.policies.external import process, protocol
from retail_audit.policies.plugins import adapter
from retail_audit.policies.registry import PolicyChoice, load_policy, pacing_of
from retail_audit.reports.page import Page, Section
from retail_audit.reports.result import Reported
from retail_audit.reports.tables import Listing
from retail_audit.runner.gateway import trial_gateway

log = logging.getLogger(__name__)

_FULL_AUDIT_STOCK_DAYS = 1500
_STOCK_DAYS = 6
_MOST_STOCK_DAYS = 1000
_MOST_KINDS_OF_ERROR = 10
_DRIFT_BPS = 400.0
_STILL_MINUTES = 60
_SWINGS = (1.0, 0.85, 1.3, 1.4, 1.25)


@dataclass(frozen=True, kw_only=True)
class Check(Reported):
    """What `check` found. docs/reference/json.md defines each field; `print(check)` lays them out."""

    name: str
    passed: bool
    faults: tuple[Fault, ...]
    notes: tuple[str, ...]
    stock_days: int
    steps: int
    decisions: int
    decisions_per_second: float | None

    _ROWS = "faults"

    def __bool__(self) -> bool:
        """Whether it passed, so that `assert check(policy)` can fail."""
        return self.passed

    def __str__(self) -> str:
        lines = [f"{self._gist()}.", ""]
        for fault in self.faults:
            lines += [f"Fault ({fault.kind}):", textwrap.indent(fault.message, "  "), ""]
        lines += [*(f"Note: {note}" for note in self.notes), *self._speed()]
        return printable("\n".join(lines).rstrip())

    def _gist(self) -> str:
        found = count(len(self.faults), "fault") if self.faults else "no faults"
        tried = f"{count(self.decisions, 'decision')} on {count(self.stock_days, 'simulated stock-day')}"
        return f"{self.name}: {found} in {tried}"

    def _speed(self) -> list[str]:
        if not (rate := self.decisions_per_second):
            return []
        whole = timedelta(seconds=round(_FULL_AUDIT_STOCK_DAYS * self.steps / rate))
        return [
            f"Speed: {rate:,.{0 if rate >= 100 else 2}f} decisions a second, so the policy's own time "
            f"on {_FULL_AUDIT_STOCK_DAYS:,} stock-days would be about {whole}."
        ]

    def _page(self) -> Page:
        faults = Listing("faults", ["Fault", "What happened"], [(one.kind, one.message) for one in self.faults])
        return Page(
            title=f"Check of {self.name}",
            subtitle="A stock-day is one stock on one trading day.",
            headline=self._gist(),
            tone="good" if self.passed else "bad",
            opening=[*self.notes, *self._speed()],
            warnings=(),
            sections=[Section("Faults", [faults])] if self.faults else [],
        )


def check(
    policy: Any,
    *,
    args: Mapping[str, Any] | None = None,
    settings: RunSettings | None = None,
    backend: BackendSettings | None = None,
) -> Check:
    """Look for invalid answers, errors, carried state, ignored seeds, and trouble with batches or resuming.

    Faults are returned, not raised. In a test, write `assert check(policy)`.

    Example:
        >>> check(lambda obs: int(obs.prices[-1] > 100)).passed
        True

    Args:
        policy: Anything that `generate` takes as its policy.
        args: The policy's arguments.
        settings: The condition to try it under. `stock_days` is 6 if left out.
        backend: Its batch size, time-out and retries.

    Raises:
        InputError: The policy cannot be loaded, or a setting is bad.
    """
    settings = given_record("settings", settings, RunSettings)
    backend = given_record("backend", backend, BackendSettings)
    if isinstance(policy, str) and "retries" in pacing_of(policy) and backend.retries == BackendSettings.retries:
        backend = replace(backend, retries=0)  # An agent that raises would be waited on in every pass.
    choice = PolicyChoice(spec=policy, arguments=archivable_arguments(args), backend=backend)
    days = _trial_days(settings)
    steps, loaded = steps_in(days, settings.horizon), load_policy(choice)
    trials = TrialRunner(days, settings)
    log.info("Checking %s, in several passes of %s.", loaded.name, count(len(trials.rows) * steps, "decision"))
    found = FaultFinder(partial(load_policy, choice), trials)
    warnings: list[str] = []
    with trial_gateway(backend):
        try:
            with _diverted(warnings):
                found.first_pass(loaded)
            with _diverted([]):  # The rest would repeat them, and speak of resumes that the user never made.
                found.repeatability()
                found.seeding()
                found.batching()
                found.resuming()
                if loaded.start_singly:
                    found.single_form()
        except GaveUp as reason:
            found.notes.append(f"The check ended early, because {reason}. Check again once that is fixed.")
    faults = (*_grouped(trials.errors), *found.faults)
    return Check(
        name=name_with(loaded.name, choice.arguments),
        passed=not faults,
        faults=faults,
        notes=tuple(dict.fromkeys([*warnings, *found.notes])),
        stock_days=len(trials.rows),
        steps=steps,
        decisions=trials.asked,
        decisions_per_second=found.decisions_per_second,
    )


def _trial_days(settings: RunSettings) -> Panel:
    """Simulate the days to try. One is still for its first hour, as a halted stock is; one rises and one falls.

    One more comes last, as a decoy: its swings are wild enough to shift whatever a policy gathers across stock-days.
    """
    size = settings.stock_days or _STOCK_DAYS
    if not 2 <= size <= _MOST_STOCK_DAYS:
        raise InputError(f"stock-days is {size}. A check compares stock-days, so give 2 to {_MOST_STOCK_DAYS:,}.")
    market = SimulatedMarket(dates=size + 1, stocks=1, seed=settings.seed)
    days = simulate(market)
    prices = days.prices.copy()
    prices[1, _STILL_MINUTES:] = prices[1, :-_STILL_MINUTES].copy()
    prices[1, :_STILL_MINUTES] = 100
    for row, drift_bps in zip(range(2, size), (_DRIFT_BPS, -_DRIFT_BPS), strict=False):
        prices[row] = simulate(replace(market, dates=row + 1, drift_bps=drift_bps)).prices[row]
    prices[size] *= np.interp(np.linspace(0, 1, market.minutes), np.linspace(0, 1, len(_SWINGS)), _SWINGS)
    return sample(replace(days, prices=prices), size + 1, settings.seed)


def _grouped(errors: Sequence[AuditError]) -> Iterator[Fault]:
    """One fault for each kind of error, whatever the steps and other numbers in its message."""
    first: dict[str, AuditError] = {}
    times: Counter[str] = Counter()
    for error in errors:
        gist = re.sub(r"(?<!line )(?<!\d)-?\d[\d.e+-]*", "", str(error).partition("\n")[0])
        first.setdefault(gist, error)
        times[gist] += 1
    shown: Counter[str] = Counter()
    for gist, error in first.items():
        kind = "answer" if isinstance(error, InputError) else "error"
        shown[kind] += 1
        if shown[kind] <= _MOST_KINDS_OF_ERROR:
            headline, newline, rest = str(error).partition("\n")
            if times[gist] > 1:
                headline += f" ({times[gist]:,} times.)"
            yield Fault(kind, headline + newline + rest)


@contextmanager
def _diverted(messages: list[str]) -> Iterator[None]:
    """Collect the policy's warnings, in place of logging them."""

    def divert(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage())
        return False

    loggers = adapter.log, process.log, protocol.log
    for logger in loggers:
        logger.addFilter(divert)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(divert)
