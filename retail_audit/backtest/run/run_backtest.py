"""`run_backtest`: take policies through daily windows, or carry on where an earlier call stopped."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import Journal
from retail_audit.backtest.engine.episode import SteppedTape, Tape
from retail_audit.backtest.run.archive import BacktestIdentity, BacktestRun
from retail_audit.backtest.run.decide import Driver, MostlyFailing, check_breakdowns, stop_if_failing
from retail_audit.backtest.run.journal import EpisodeLogs
from retail_audit.backtest.run.manifest import new_manifest, resumed_manifest
from retail_audit.backtest.run.mind import ModelChoice
from retail_audit.backtest.run.plan import BacktestJob, BacktestPlan, list_skipped, make_plan
from retail_audit.backtest.run.policies import Contender
from retail_audit.core.errors import InputError, missing_extra
from retail_audit.core.files import user_path
from retail_audit.core.settings.backtest import LEAK_WARNING, BacktestSettings, Conventions
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.fields import given_record
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.text import count
from retail_audit.models.budget import cost
from retail_audit.panels.daily.load import describe, load_market
from retail_audit.panels.daily.market import DailyMarket
from retail_audit.policies.daily.base import ModelStrategy
from retail_audit.runner.progress import Meter
from retail_audit.runner.reply_cache import PendingFile

if TYPE_CHECKING:
    from retail_audit.backtest.run.spreading import ClusterDriver

log = logging.getLogger(__name__)

SIMULATED = "sim:"


def run_backtest(
    data: Any,
    out: str | os.PathLike[str],
    *,
    policy: Any = None,
    model: ModelChoice | None = None,
    args: Mapping[str, Any] | None = None,
    settings: BacktestSettings | None = None,
    members: Any = None,
    documents: Any = (),
    bars: BarSettings | None = None,
    backend: BackendSettings | None = None,
    cluster: str | None = None,
    accept_code_change: bool = False,
    progress: bool = False,
) -> Path:
    """Archive policies' daily decisions in the folder `out`, and return its path. Repeat the call to resume.

    Args:
        data: Daily bars: a file, folder, glob, data frame, `yahoo:...` or `sim:...`, or a list. None is simulated.
        out: A new folder, or one that holds this same run.
        policy: A strategy's name, or any policy that `generate` takes, or a list of them. An item may be a dict of
            "policy", "name" and "args". None is "llm" with a model, and otherwise the seven rules.
        model: The language model that strategies such as "llm" ask.
        args: Arguments for every plug-in, and for each strategy that has them.
        settings: The stocks, the dates and the terms of trade.
        members: A table of spells in an index, for the selectors.
        documents: Tables of news, filings and market-wide texts.
        bars: How to read the tables.
        backend: Where the model runs, how fast, and at what prices.
        cluster: The address of a Dask scheduler whose workers are to decide, or "local:N" to start N here.
        accept_code_change: Resume although a policy's code was edited. The run records that.
        progress: Show the rate and the time left on standard error.

    Raises:
        InputError: The input is bad, or `out` holds another run or is being written to.
        RunStopped: A service or the disk failed, or the cap was reached. If a policy broke down on some
            stocks, only once the rest are done. Nothing is lost.
    """
    job, folder = BacktestJob.of(policy, model, args, settings, backend), RunFolder(user_path(out))
    folder.check_usable()
    data = SIMULATED if data is None else data
    with driver_for(cluster) as driver:
        plan = pinned(make_plan(job, read_market(data, members, documents, bars)), folder, driver)
        execute(plan, folder, driver, source=describe(data), progress=progress, accept_code_change=accept_code_change)
    return folder.path


def read_market(data: Any, members: Any, documents: Any, bars: BarSettings | None) -> DailyMarket:
    market = load_market(data, members=members, documents=documents, bars=given_record("bars", bars, BarSettings))
    log.info("%s from %s to %s.", count(len(market.bars), "symbol"), *market.days[[0, -1]])
    for level, messages in ((logging.INFO, market.notes), (logging.WARNING, market.warnings)):
        for message in messages:
            log.log(level, "%s", message)
    return market


def driver_for(cluster: str | None, home: Path | None = None) -> "Driver | ClusterDriver":
    """Dask is imported only here, and only if it is needed."""
    if cluster is None:
        return Driver()
    if not find_spec("distributed"):
        raise missing_extra("--cluster", "cluster")
    from retail_audit.backtest.run.spreading import ClusterDriver

    return ClusterDriver(cluster, home)


def pinned(plan: BacktestPlan, folder: RunFolder, driver: "Driver | ClusterDriver") -> BacktestPlan:
    """The plan with its exact weights: those of the run in `folder`, if there is one."""
    if not (mind := plan.job.mind):
        return plan
    archived = BacktestIdentity.read(folder)[1].model if folder.manifest.exists() else None
    mind = replace(mind, settings=driver.pin(mind.settings, mind.backend, archived))
    return replace(plan, job=replace(plan.job, mind=mind), identity=replace(plan.identity, model=mind.settings))


def execute(
    plan: BacktestPlan,
    folder: RunFolder,
    driver: "Driver | ClusterDriver",
    *,
    source: str,
    progress: bool,
    accept_code_change: bool = False,
) -> None:
    """Start or resume a pinned plan's run."""
    job = plan.job
    if job.mind and not folder.manifest.exists():
        driver.load(job.mind)  # A model that cannot load must not leave a run behind.
    with folder.locked():
        manifest = resumed_manifest(plan, folder, accept_code_change) if folder.manifest.exists() else None
        if manifest is None:
            folder.discard()
            packages = [name for one in job.contenders if one.strategy for name in one.strategy.packages]
            manifest = new_manifest(plan, source, driver.package_versions(plan.identity.model, packages))
        if job.backend.input_price is not None:
            manifest["token_prices"] = [job.backend.input_price, job.backend.output_price]
        if not folder.sample.exists():
            manifest["sample_hash"] = plan.facts["sample_hash"]
            folder.write_manifest(manifest)
            plan.sample.save(folder)
        run = BacktestRun(folder, manifest, plan.identity, plan.sample)
        ledger = EpisodeLogs(run)
        _announce(run, ledger, job)
        try:
            if ledger.done < ledger.total:
                folder.write_manifest({**manifest, "status": "running"})
                _decide_the_rest(job, run, ledger, driver, progress)
        except BaseException as error:
            if isinstance(error, InputError) and not ledger.done:
                folder.discard()
            else:
                resume = "" if isinstance(error, InputError | MostlyFailing) else " Repeat the command to resume."
                error.add_note(f"{folder.path} holds {ledger.done:,} of {ledger.total:,} decisions.{resume}")
            raise
        finally:
            status = "complete" if ledger.done == ledger.total else "stopped"
            with suppress(InputError):  # The journal is the truth about progress, so a full disk loses nothing.
                if folder.manifest.exists():
                    folder.write_manifest({**manifest, "status": status, "usage": asdict(ledger.usage)})
        folder.pending_calls.unlink(missing_ok=True)


def _announce(run: BacktestRun, ledger: EpisodeLogs, job: BacktestJob) -> None:
    if run.identity.conventions.calendar_bars:
        log.warning("%s", LEAK_WARNING)
    if skipped := run.manifest["skipped"]:
        log.warning("Left out, as the score will also say:\n%s", list_skipped(skipped))
    if ledger.done == ledger.total:
        return log.info("%s is already complete.", run.folder.path)
    each = {contender.entry.label: job.calls_per_decision(contender) for contender in job.contenders}
    calls = sum((one.steps - len(one.orders)) * each[one.entry.label] for one in ledger.logs.values())
    opening = {
        c.entry.label: c.strategy.opening_calls() for c in job.contenders if isinstance(c.strategy, ModelStrategy)
    }
    calls += sum(opening.get(one.entry.label, 0) for one in ledger.logs.values() if not one.orders)
    log.info(
        "%s %s on %s from %s to %s%s.",
        "Resuming" if ledger.done else "Running",
        "1 policy" if len(each) == 1 else f"{len(each)} policies",
        count(len(run.identity.selections), "stock-window"),
        run.identity.settings.start,
        run.identity.settings.end,
        f", with up to {count(calls, 'model call')} to go" * bool(calls),
    )


def _decide_the_rest(
    job: BacktestJob, run: BacktestRun, ledger: EpisodeLogs, driver: "Driver | ClusterDriver", progress: bool
) -> None:
    earlier, abandoned = driver.spent, []
    with _CountedJournal(run, ledger) as journal, Meter(ledger.done, ledger.total, progress) as meter:
        for contender in job.contenders:

            def advanced(_: object, contender: Contender = contender) -> None:
                meter.show(ledger.done, sum(failures.total() for failures in ledger.failures.values()))
                if contender.entry.asks_model and not job.backend.allow_failures:
                    stop_if_failing(ledger, contender.entry.label)

            if not (backlog := _Backlog(run, ledger, contender.entry.label)):
                continue
            driver.spent = earlier + cost(job.backend, ledger.usage.input_tokens, ledger.usage.output_tokens)
            try:
                advanced(())
                driver.run(contender, job.mind, PendingFile(run.folder.pending_calls), backlog, journal, advanced)
            except MostlyFailing as error:
                abandoned.append(error)
    if ledger.done < ledger.total:
        check_breakdowns(ledger, abandoned)


class _CountedJournal(Journal):
    def __init__(self, run: BacktestRun, ledger: EpisodeLogs) -> None:
        super().__init__(run.folder.journal)
        self._ledger = ledger

    def append(self, records: Sequence[Mapping[str, Any]]) -> None:
        super().append(records)
        for record in records:
            self._ledger.add(record)


@dataclass(frozen=True)
class _Backlog:
    """One policy's unfinished episodes, in order of window. Each is made when it is asked for."""

    run: BacktestRun
    ledger: EpisodeLogs
    label: str

    @property
    def conventions(self) -> Conventions:
        return self.run.identity.conventions

    def __len__(self) -> int:
        return len(self._numbers())

    def __iter__(self) -> Iterator[Tape]:
        for number in self._numbers():
            one = self.ledger.logs[number]
            kind = SteppedTape if one.entry.stepped else Tape
            tape = kind(self.run.sample, one.selection, self.run.identity.settings, self.label, number)
            for record in one.records:
                tape.restore(record)
            yield tape

    def _numbers(self) -> list[int]:
        return [n for n, one in self.ledger.logs.items() if one.entry.label == self.label and not one.finished]
