"""`run_recall`: ask about every point in every arm, or carry on where an earlier call stopped."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.manifest import Manifest
from retail_audit.backtest.run.decide import Isolated, fix_for
from retail_audit.core.files import FilePath, RecallPath, user_path
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.settings.recall import RecallSettings
from retail_audit.core.text import count
from retail_audit.panels.daily.load import describe
from retail_audit.recall.run.archive import FORMAT, VERSION, RecallIdentity, RecallRun
from retail_audit.recall.run.arms import TRADING_ARMS, Arm, Asking
from retail_audit.recall.run.plan import RecallPlan
from retail_audit.runner.dry_run import Preview
from retail_audit.runner.episodes import step_episodes, step_in_batches, step_in_threads
from retail_audit.runner.lifecycle import RunTask, Work, execute, execution_for, stop_if_failing
from retail_audit.runner.model_session import ModelChoice
from retail_audit.runner.task import Decider, ModelDecider, Stepping, Task

log = logging.getLogger(__name__)


def run_recall(
    data: Any,
    out: FilePath,
    *,
    policy: Any = None,
    model: ModelChoice | None = None,
    args: Mapping[str, Any] | None = None,
    settings: RecallSettings | None = None,
    bars: BarSettings | None = None,
    backend: BackendSettings | None = None,
    cluster: str | None = None,
    accept_code_change: bool = False,
    progress: bool = False,
    redo_failed: bool = False,
) -> RecallPath:
    """Test whether a model or a daily policy knows what prices did next. Repeat the call to resume.

    The answers are archived in the folder `out`, whose path is returned:

        run = run_recall("daily.parquet", "runs/recall", model="hf:ibm-granite/granite-4.0-350m")
        print(score(run).verdict)

    Args:
        policy: One policy that `run_backtest` asks close by close. None is "llm", which needs a `model`.
        settings: The number of points, the cutoff, and the lengths of the history and the outcome.
        data, model, args, bars, backend: As for `run_backtest`.
        out, cluster, accept_code_change, progress, redo_failed: As for `generate`.

    Raises:
        InputError, RunStopped: As for `generate`.
    """
    folder = RunFolder(user_path(out))
    folder.check_usable()
    with execution_for(cluster, accept_code_change, progress, redo_failed) as how:
        plan = RecallPlan.of(data, policy, model, args, settings, bars, backend)
        if plan.job.template_text is not None:
            plan.preview()  # It renders every arm, so a slip in the template costs no call.
        execute(RecallWork(plan.pinned(folder, how.driver), describe(data)), folder, how)
    return RecallPath(folder.path)


def dry_run_recall(
    data: Any,
    *,
    policy: Any = None,
    model: ModelChoice | None = None,
    args: Mapping[str, Any] | None = None,
    settings: RecallSettings | None = None,
    bars: BarSettings | None = None,
    backend: BackendSettings | None = None,
) -> Preview:
    """What `run_recall` would take from the start with these arguments."""
    return RecallPlan.of(data, policy, model, args, settings, bars, backend).preview()


@dataclass
class RecallWork(Work[RecallRun]):
    """A pinned plan's run. `source` names its data."""

    plan: RecallPlan
    source: str

    format = FORMAT

    @property
    def deciders(self) -> Sequence[Decider]:
        return [decider for decider, _ in self.plan.stages]

    @property
    def packages(self) -> Sequence[str]:
        strategy = self.plan.job.contenders[0].strategy
        return strategy.packages if strategy else ()

    def manifest_fields(self, stored: Manifest | None) -> Manifest:
        facts = {} if stored else {"recall_version": VERSION, "data": self.source, "warnings": self.plan.warnings}
        return {**facts, **self.plan.identity.to_manifest()}

    def changes_from(self, archived: RecallIdentity, stored: Manifest) -> list[str]:
        return self.plan.identity.changes_from(archived)

    def edits_since(self, archived: RecallIdentity, stored: Manifest) -> dict[str, Manifest]:
        note = {"earlier_identity_hash": stored["identity_hash"]}
        return dict.fromkeys(self.plan.identity.edited_since(archived), note)

    def save_inputs(self, folder: RunFolder, manifest: Manifest) -> None:
        if not folder.sample.exists():
            self.plan.sample.save(folder)

    def progress(self, folder: RunFolder, manifest: Manifest) -> RecallRun:
        return RecallRun(folder, manifest, self.plan.identity)

    def announce(self, progress: RecallRun) -> None:
        points, stocks = self.plan.identity.points, count(len(self.plan.sample.bars), "stock")
        if progress.done < progress.total:
            drawn = f"{len(points):,} points of {stocks} from {points[0].date} to {points[-1].date}"
            log.info("Asking about %s, in %d arms.", drawn, len(self.plan.identity.arms))
            if calls := self.plan.calls_with_training():
                log.warning(
                    "This agent trains afresh for every answer, so the test may take up to %s. To leave the training "
                    "out, pass --arg training=0 with another --out.",
                    count(len(TRADING_ARMS) * calls + len(points), "model call"),
                )

    def decide(self, progress: RecallRun, run: RunTask) -> None:
        for decider, arms in self.plan.stages:
            is_model = isinstance(decider, ModelDecider)
            watched = is_model and not self.plan.job.backend.allow_failures
            left = [n for n in progress.identity.episodes if n not in progress.records]
            if backlog := _Backlog(progress, [n for n in left if progress.identity.place(n)[1] in arms]):
                task = Task([decider], step_episodes if is_model else _step_policy)
                run(task, backlog, partial(_stop_if_failing, progress, arms) if watched else None)


@dataclass(frozen=True)
class _Backlog:
    """Some episodes, in order of date, since a later point's history holds an earlier one's outcome."""

    run: RecallRun
    numbers: Sequence[int]

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Asking]:
        return (self.run.identity.asking(number, self.run.sample) for number in self.numbers)


def _step_policy(episodes: Iterable[Asking], stepping: Stepping) -> None:
    """Ask a policy. A batch holds one arm of one date, so that nothing in it shows what another part hides."""
    [decider] = stepping.deciders
    policy = Isolated(decider.policy)
    if decider.concurrent:
        step_in_threads(episodes, replace(decider, policy=policy), stepping)
    else:
        step_in_batches(episodes, policy, stepping, clock=lambda one: (one.point.date, TRADING_ARMS.index(one.arm)))


def _stop_if_failing(run: RecallRun, arms: Sequence[Arm]) -> None:
    for arm in arms:
        stop_if_failing(run.failures[arm], run.answered[arm], fix_for, f"the {arm} arm")
