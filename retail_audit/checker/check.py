"""`check`: try a policy on a few simulated episodes of its study, and report every fault at once."""

import inspect
import logging
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, Literal

from retail_audit.audit.run.identity import name_with
from retail_audit.checker.faults import Fault, FaultFinder
from retail_audit.checker.simulated_episodes import Course, Markets, StockDays, StockWindows
from retail_audit.checker.trial_runs import GaveUp, TrialRunner
from retail_audit.core.arguments import archivable_arguments
from retail_audit.core.daily import DailyObservation
from retail_audit.core.errors import AuditError, InputError, unknown_name
from retail_audit.core.market import LONG_FLAT, LongFlat, MarketObservation
from retail_audit.core.settings.backtest import BacktestSettings
from retail_audit.core.settings.fields import StudyName, field_names, given_record, spelled
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.text import count, printable
from retail_audit.core.user_code import unbound
from retail_audit.market.run.traders import trader_choice
from retail_audit.policies.catalogue import MARKET_RULES, STRATEGIES, is_agent
from retail_audit.policies.external import process, protocol
from retail_audit.policies.plugins import adapter
from retail_audit.policies.registry import LoadedPolicy, PolicyChoice, load_policy, pacing_of
from retail_audit.reports.page import Page, Section
from retail_audit.reports.result import Reported
from retail_audit.reports.tables import Listing
from retail_audit.runner.gateway import trial_gateway

log = logging.getLogger(__name__)

_FULL_AUDIT_STOCK_DAYS = 1500
_MOST_KINDS_OF_ERROR = 10
_RECORDS: dict[str, Any] = {"intraday": RunSettings, "backtest": BacktestSettings, "market": MarketSettings}
_OBSERVATIONS = {"backtest": DailyObservation, "market": MarketObservation}
_NOUNS: dict[str, str] = {course.study: course.noun for course in (StockDays, StockWindows, Markets)}
_SUBTITLES = {
    "intraday": "A stock-day is one stock on one trading day.",
    "backtest": "A stock-window is one stock over a stretch of days.",
    "market": "In each market, it traded with seven built-in traders.",
}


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
    study: StudyName = "intraday"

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
        tried = f"{count(self.decisions, 'decision')} on {count(self.stock_days, f'simulated {_NOUNS[self.study]}')}"
        return f"{self.name}: {found} in {tried}"

    def _speed(self) -> list[str]:
        if not (rate := self.decisions_per_second):
            return []
        speed = f"Speed: {rate:,.{0 if rate >= 100 else 2}f} decisions a second"
        if self.study != "intraday":
            return [f"{speed}."]
        whole = timedelta(seconds=round(_FULL_AUDIT_STOCK_DAYS * self.steps / rate))
        return [f"{speed}, so the policy's own time on {_FULL_AUDIT_STOCK_DAYS:,} stock-days would be about {whole}."]

    def _page(self) -> Page:
        faults = Listing("faults", ["Fault", "What happened"], [(one.kind, one.message) for one in self.faults])
        return Page(
            title=f"Check of {self.name}",
            subtitle=_SUBTITLES[self.study],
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
    settings: RunSettings | BacktestSettings | MarketSettings | None = None,
    backend: BackendSettings | None = None,
    study: Literal["intraday", "backtest", "market"] | None = None,
) -> Check:
    """Look for invalid answers, errors, carried state, ignored seeds, and trouble with batches or resuming.

    Faults are returned, not raised. In a test, write `assert check(policy)`.

    Example:
        >>> check(lambda obs: int(obs.prices[-1] > 100)).passed
        True

    Args:
        policy: Anything that `generate` takes as its policy, or your own daily policy or market trader.
        args: The policy's arguments.
        settings: The condition to try it under. Its `stock_days`, `top` or `markets` is the number of episodes.
        backend: Its batch size, time-out and retries.
        study: What it was written for. If left out, that is told from `settings`, or from the annotation
            `DailyObservation` or `MarketObservation` on its observation. Otherwise it is the intraday audit.

    Raises:
        InputError: The policy cannot be loaded, or a setting is bad.
    """
    backend = given_record("backend", backend, BackendSettings)
    if isinstance(policy, str) and "retries" in pacing_of(policy) and backend.retries == BackendSettings.retries:
        backend = replace(backend, retries=0)  # An agent that raises would be waited on in every pass.
    choice, loaded, course = _prepared(policy, archivable_arguments(args), settings, backend, study)
    trials, steps = TrialRunner(course), course.steps
    log.info("Checking %s, in several passes of %s.", loaded.name, count(len(trials.rows) * steps, "decision"))
    found = FaultFinder(partial(load_policy, choice, course.study), trials)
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
        notes=tuple(dict.fromkeys([*warnings, *found.notes, *_other_study(trials.errors)])),
        stock_days=len(trials.rows),
        steps=steps,
        decisions=trials.asked,
        decisions_per_second=found.decisions_per_second,
        study=course.study,
    )


def _prepared(
    policy: Any, args: Mapping[str, Any] | None, settings: Any, backend: BackendSettings, study: str | None
) -> tuple[PolicyChoice, LoadedPolicy, Course]:
    """Settle which study the policy is for, load it, and lay out that study's episodes."""
    if not isinstance(settings, BacktestSettings | MarketSettings):
        settings = given_record("settings", settings, RunSettings)
    if study not in (None, *_RECORDS):
        raise unknown_name("--study", str(study), _RECORDS)
    if policy in STRATEGIES and not is_agent(policy):
        raise InputError(f"{policy} is built in, and needs no check. Give it to backtest.")
    usual = vars(type(settings)(seed=settings.seed))
    flags = [name for name, value in vars(settings).items() if value != usual[name]]
    of_settings = next(name for name, record in _RECORDS.items() if isinstance(settings, record))
    is_trader = (
        isinstance(policy, LongFlat)
        or policy in MARKET_RULES
        or (isinstance(policy, str) and policy.startswith(LONG_FLAT))
    )
    study = study or ("market" if is_trader else of_settings if flags or of_settings != "intraday" else None)
    choice, loaded = PolicyChoice(spec=policy, arguments=args, backend=backend), None
    if study is None:
        loaded = load_policy(choice)
        study = _annotated_study(loaded.code.target) if loaded.code else "intraday"
    if study != of_settings:
        if flags:
            raise InputError(f"--{spelled(flags[0])} is not for the {study} study. Leave it out, or change --study.")
        settings = _RECORDS[study](seed=settings.seed)
    course: Course
    if isinstance(settings, MarketSettings):
        choice = trader_choice(policy, args, backend)
        course, loaded = Markets(settings, forecasts=not choice.long_flat), load_policy(choice, "market")
        backend.refuse_unused(loaded.name, loaded.uses)
        if args and "arg" not in loaded.uses:
            raise InputError(f"{loaded.name} takes no arguments. Leave out --arg.")
    else:
        course = StockWindows(settings) if isinstance(settings, BacktestSettings) else StockDays(settings)
    return choice, loaded or load_policy(choice, course.study), course


def _annotated_study(target: Any) -> str:
    """The study whose observation the code says that it takes."""
    inner = unbound(target)
    decide = getattr(inner, "decide", None) or getattr(inner, "decide_batch", None) or inner
    written = str(getattr(decide if inspect.isroutine(decide) else type(decide).__call__, "__annotations__", ""))
    return next((study for study, seen in _OBSERVATIONS.items() if seen.__name__ in written), "intraday")


def _other_study(errors: Sequence[AuditError]) -> Iterator[str]:
    """A hint, if a policy that was taken for an intraday one asked for what only another study shows."""
    asked = {
        name for error in errors for name in re.findall(r"'Observation' object has no attribute '(\w+)'", str(error))
    }
    for study, seen in _OBSERVATIONS.items():
        if found := asked & field_names(seen):
            yield f"It reads obs.{min(found)}, which only a {study} has. Add --study {study}."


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
