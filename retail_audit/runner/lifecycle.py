"""The life of a run, in any study: lock the folder, check a resume, decide what is left, and record the status.

A study describes its run as a `Work`, and `execute` does the rest.
"""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Generic, TypeVar

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import Journal, read_journal
from retail_audit.artifacts.manifest import Manifest, ManifestFormat
from retail_audit.artifacts.unattributed import with_unattributed
from retail_audit.core.errors import InputError, RunStopped, require_extra
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.text import count
from retail_audit.models.budget import Tokens, cost
from retail_audit.models.registry import back_end_of
from retail_audit.runner.driver import Driver, LocalDriver
from retail_audit.runner.gateway import run_gateway
from retail_audit.runner.progress import Meter, Progress
from retail_audit.runner.redo import set_aside_failures
from retail_audit.runner.reply_cache import PendingFile
from retail_audit.runner.spending import Bill, SpendingCap
from retail_audit.runner.task import Backlog, Decider, Task, gated, models_of

log = logging.getLogger(__name__)

_ENOUGH_TO_JUDGE = 20
_NEARLY_ALL = 0.9


class MostlyFailing(RunStopped):
    """A model's replies cannot be read, and going on would waste time and money."""


def stop_if_failing(failures: Counter[str], done: int, fix: Callable[[str], str], whose: str = "") -> None:
    """Stop a model once nearly all its decisions have failed. `fix` says what would help against a kind of failure."""
    if done < _ENOUGH_TO_JUDGE or failures.total() < _NEARLY_ALL * done:
        return
    reason, decisions = failures.most_common(1)[0][0], f"decisions of {whose}" if whose else "decisions"
    raise MostlyFailing(
        f'{failures.total():,} of the first {done:,} {decisions} failed, mostly with "{reason}". Read them with '
        f"retail-audit show, then start a new run with {fix(reason)}. To go on regardless, pass --allow-failures. "
        "If the cause has passed, pass --redo-failed."
    )


Counted = TypeVar("Counted", bound=Progress)
# Carries out a task on some episodes. The last argument is called as decisions come in, and may stop the run.
RunTask = Callable[[Task, Backlog, Callable[[], None] | None], None]


class Work(ABC, Generic[Counted]):
    """One run of a study, checked and pinned: all that the lifecycle needs to know of it."""

    format: ClassVar[ManifestFormat[Any]]

    @property
    @abstractmethod
    def deciders(self) -> Sequence[Decider]: ...

    @property
    def packages(self) -> Sequence[str]:
        """The packages that its decisions rest on, besides the usual ones and its models'."""
        return ()

    @abstractmethod
    def manifest_fields(self, stored: Manifest | None) -> Manifest:
        """Its identity and its own facts for a new run, or what may be brought up to date in a `stored` one."""

    @abstractmethod
    def changes_from(self, archived: Any, stored: Manifest) -> list[str]:
        """How it differs from the `archived` identity, besides the user's code, in the words of the command line."""

    @abstractmethod
    def edits_since(self, archived: Any, stored: Manifest) -> dict[str, Manifest]:
        """Whose code has been edited, with what the manifest is to note of each."""

    def save_inputs(self, folder: RunFolder, manifest: Manifest) -> None:
        """Save those of the run's input files that the folder lacks."""

    @abstractmethod
    def progress(self, folder: RunFolder, manifest: Manifest) -> Counted:
        """Check the folder's inputs and journal, and count what it holds."""

    def place(self, record: Mapping[str, Any]) -> tuple[int, Hashable]:
        """A record's episode, and its moment there. A decision can rest on those at earlier moments."""
        return record["episode"], record["step"]

    def announce(self, progress: Counted) -> None:
        """Tell the user anything that they should know before it starts."""

    @abstractmethod
    def decide(self, progress: Counted, run: RunTask) -> None:
        """Make the decisions that are left."""


@dataclass(frozen=True)
class Execution:
    """How a command's runs are carried out: by which driver, whether edited code may resume one, and with a meter."""

    driver: Driver
    accept_code_change: bool = False
    visible: bool = False
    redo_failed: bool = False
    in_unfinished_study: bool = False  # Its finished runs must not stand in the way of a fix to the others.


@contextmanager
def execution_for(
    cluster: str | None, accept_code_change: bool, visible: bool, redo_failed: bool = False
) -> Iterator[Execution]:
    """Yield an execution on `--cluster`, or else in this process. Dask is imported only if it is needed."""
    driver: Driver = LocalDriver()
    if cluster is not None:
        require_extra("--cluster", "cluster", "distributed")
        from retail_audit.runner.cluster.driver import ClusterDriver

        driver = ClusterDriver(cluster)
    with closing(driver):
        yield Execution(driver, accept_code_change, visible, redo_failed)


def execute(work: Work[Any], folder: RunFolder, how: Execution, spent_elsewhere: float = 0.0) -> float:
    """Start or resume a run, and return what it has cost. `spent_elsewhere` counts against its spending cap too."""
    if gated(work.deciders) and not isinstance(how.driver, LocalDriver):
        raise InputError(
            "The gateway listens on this machine alone, where a cluster's workers cannot reach it. "
            "Leave out --cluster, and use --batch-size or --shard."
        )
    if not folder.manifest.exists():
        how.driver.prepare(work.deciders)  # A model that cannot load must not leave a run behind.
    with folder.locked():
        if resumed := resume(work, folder, how):
            manifest, progress = resumed
            if unchecked := ", ".join(dict.fromkeys(name for one in work.deciders for name in one.subject.unchecked)):
                log.warning("%s already holds a run, and a change to %s would go unnoticed.", folder.path, unchecked)
        else:
            packages = how.driver.package_versions(models_of(work.deciders), work.packages)
            manifest = {**work.format.new(packages), **work.manifest_fields(None)}
            folder.discard()
            folder.write_manifest(manifest)
            work.save_inputs(folder, manifest)
            progress = work.progress(folder, manifest)
        bill = bill_of(folder, work.deciders, progress)
        if how.redo_failed and progress.failed:
            how.driver.prepare(work.deciders)
            bill.save()
            set_aside_failures(folder, manifest, work.place)
            manifest |= work.manifest_fields(manifest)
            progress = work.progress(folder, manifest)
        work.announce(progress)
        with _recording_status(folder, manifest, progress):
            if progress.done == progress.total:
                log.info("%s is already complete.", folder.path)
            else:
                _decide_the_rest(work, folder, manifest, progress, how, bill, spent_elsewhere)
        folder.pending_calls.unlink(missing_ok=True)
    return cost(terms_of(work.deciders), *bill.tokens)


def bill_of(folder: RunFolder, deciders: Sequence[Decider], progress: Progress | None) -> Bill:
    """A run's bill. One that was begun before bills were kept is charged for its decisions."""
    if progress and any(back_end_of(model.name).paid for model in models_of(deciders)):
        usage = progress.paid_usage()
        return Bill(folder.bill, Tokens(usage.input_tokens, usage.output_tokens))
    return Bill(folder.bill)


def terms_of(deciders: Sequence[Decider]) -> BackendSettings:
    """The prices and the cap, which all of a run's hosted models share with any policy behind the gateway."""
    if behind := gated(deciders):
        return behind[0].choice.backend
    models = sorted(models_of(deciders), key=lambda model: not back_end_of(model.name).paid)
    return models[0].backend if models else BackendSettings()


def resume(work: Work[Counted], folder: RunFolder, how: Execution) -> tuple[Manifest, Counted] | None:
    """Hold the run in a locked folder to `work`, and return its manifest, brought up to date, and its progress.

    None means that a new run may start there. One that holds no decision or reply gives way to another, so that
    a mistyped address or argument can be corrected in place.
    """
    if not folder.manifest.exists():
        return None
    stored, archived = work.format.read(folder)
    changes, edits = work.changes_from(archived, stored), work.edits_since(archived, stored)
    if (changes or edits) and stored["status"] != "complete" and _holds_nothing(folder):
        return None
    edited = f"{' and '.join(edits)}'s code has changed"
    if changes:
        raise InputError(
            f"{folder.path} holds a different run: {'; '.join([*changes, edited] if edits else changes)}. "
            "Repeat its command to resume it, or choose another --out."
        )
    manifest = {**stored, **work.manifest_fields(stored)}
    work.save_inputs(folder, manifest)
    progress = work.progress(folder, manifest)
    if edits and progress.done == progress.total and not how.in_unfinished_study:
        raise InputError(f"{folder.path} is finished, and {edited} since. Choose another --out.")
    if edits and not how.accept_code_change:
        raise InputError(
            f"{folder.path} holds {count(progress.done, 'decision')}, and {edited} since. Choose another --out, "
            "or pass --accept-code-change if the edit would not have altered them."
        )
    notes = [{"after_decisions": progress.done, **note} for note in edits.values()]
    return {**manifest, "code_changes": stored["code_changes"] + notes}, progress


def _holds_nothing(folder: RunFolder) -> bool:
    """Whether the folder has no decision and no kept reply. A record with an "error" is neither."""
    files = folder.journal, folder.pending_calls, folder.replaced(1)
    return all("error" in record for path in files for _, record in read_journal(path))


@contextmanager
def _recording_status(folder: RunFolder, manifest: Manifest, progress: Progress) -> Iterator[None]:
    """Say how far the run has got, however the block ends: in its manifest, and in a note on the error."""
    try:
        yield
    except BaseException as error:
        held = f"{folder.path} holds {progress.done:,} of {progress.total:,} decisions."
        if isinstance(error, InputError) and _holds_nothing(folder):
            folder.discard()
        elif isinstance(error, InputError | MostlyFailing):
            error.add_note(held)
        else:
            error.add_note(f"{held} Repeat the command to resume.")
        raise
    finally:
        status = "complete" if progress.done == progress.total else "stopped"
        if progress.dropped:
            manifest["dropped_defaults"] = {model: sorted(names) for model, names in sorted(progress.dropped.items())}
        if folder.manifest.exists():
            with suppress(InputError):  # The journal is the truth about progress, so a full disk loses nothing.
                usage = with_unattributed(progress.usage, folder)
                folder.write_manifest({**manifest, "status": status, "usage": asdict(usage)})


def _decide_the_rest(
    work: Work[Counted],
    folder: RunFolder,
    manifest: Manifest,
    progress: Counted,
    how: Execution,
    bill: Bill,
    spent_elsewhere: float,
) -> None:
    def run(task: Task, episodes: Backlog, watch: Callable[[], None] | None) -> None:
        if watch:
            watch()
        journal.watch = watch
        how.driver.run(task, episodes, journal, PendingFile(folder.pending_calls), cap)

    terms = terms_of(work.deciders)
    if progress.done:
        log.info("Resuming after %s.", count(progress.done, "decision"))
    folder.write_manifest({**manifest, "status": "running"})
    try:
        with (
            Meter(progress.done, progress.total, how.visible) as meter,
            _CountedJournal(folder, progress, meter) as journal,
            SpendingCap(bill, terms, spent_elsewhere) as cap,
            run_gateway(work.deciders, folder, progress, cap),
        ):
            work.decide(progress, run)
    finally:
        if (usage := with_unattributed(progress.usage, folder)).input_tokens:  # A user's function reports no tokens.
            tokens = f"{usage.input_tokens:,} input and {usage.output_tokens:,} output tokens"
            log.info("The run's %s used %s.", count(usage.calls, "call"), tokens)
        if spent := cost(terms, *bill.tokens):
            log.info("The run has cost %.4g, counting every try.", spent)
            if gated(work.deciders) and 0 < progress.done < progress.total:
                whole = spent * progress.total / progress.done
                log.info("At that rate, this run's %s would cost about %.3g.", count(progress.total, "decision"), whole)


class _CountedJournal(Journal):
    """Tells the run's progress, the meter and any `watch` of what is appended."""

    def __init__(self, folder: RunFolder, progress: Progress, meter: Meter) -> None:
        super().__init__(folder.journal)
        self.watch: Callable[[], None] | None = None
        self._progress = progress
        self._meter = meter

    def append(self, records: Sequence[Mapping[str, Any]]) -> None:
        before = self.appended
        try:
            super().append(records)
        finally:
            if self.appended > before:  # The last records before a disk fills are written, and then it raises.
                for record in records:
                    self._progress.add(record)
        self._meter.show(self._progress.done, self._progress.failed)
        if self.watch:
            self.watch()

    def append_lines(self, data: memoryview, records: int) -> None:
        before = self.appended
        try:
            super().append_lines(data, records)
        finally:
            self._progress.done += self.appended - before
        self._meter.show(self._progress.done, self._progress.failed)
