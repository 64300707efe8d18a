"""`probe`: ask a run's decisions again with one thing changed, or carry on where an earlier call stopped."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.manifest import Manifest
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, ProbePath, user_path
from retail_audit.core.settings.fields import given_record
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.settings.probe import ProbeSettings
from retail_audit.core.text import count
from retail_audit.probes.run.archive import ASKINGS, FORMAT, Answers, ProbeIdentity, ProbeRun
from retail_audit.probes.run.episodes import step_askings
from retail_audit.probes.run.plan import Askings, ProbePlan, make_plan, played
from retail_audit.probes.subject import open_subject
from retail_audit.runner.dry_run import Preview, Workload, preview
from retail_audit.runner.lifecycle import RunTask, Work, execute, execution_for, stop_if_failing
from retail_audit.runner.model_session import ModelChoice
from retail_audit.runner.task import Decider, ModelDecider, Task

log = logging.getLogger(__name__)

_PLAYED = 25  # Askings under each template, for a dry run.


def probe(
    run: FilePath,
    out: FilePath,
    *,
    tests: Any = None,
    settings: ProbeSettings | None = None,
    policy: Any = None,
    model: ModelChoice | None = None,
    backend: BackendSettings | None = None,
    cluster: str | None = None,
    progress: bool = False,
    redo_failed: bool = False,
) -> ProbePath:
    """Ask some of a run's decisions again with one thing changed, in the folder `out`. Repeat the call to resume.

        print(score(probe("runs/granite", "runs/granite-probe", tests=["last-move", "anchor"])))

    Args:
        run: An intraday run or a backtest. It is only read.
        out: A new folder, or one that holds this same probe.
        tests: Names of tests, or functions from an observation to its two arms, or `file.py:name` of such. None is
            every built-in test that fits the run.
        settings: How many decisions, and the other template for the wording test.
        policy: Which of a backtest's policies to probe, or the run's policy if its name does not find it.
        model: The run's model, if it is a function that its name does not find.
        backend, cluster, progress, redo_failed: As for `generate`.

    Raises:
        InputError: The run's code or model has changed, or a test does not fit it.
        RunStopped: As for `generate`.
    """
    folder = RunFolder(user_path(out))
    folder.check_usable()
    if folder.path.resolve().is_relative_to(user_path(run).resolve()):
        raise InputError(f"--out is inside {run}, which a probe only reads. Choose another folder.")
    plan = _planned(run, tests, settings, policy, model, backend)
    with execution_for(cluster, False, progress, redo_failed) as how:
        plan.subject.pin(how.driver)
        execute(ProbeWork(plan), folder, how)
    return ProbePath(folder.path)


def dry_run_probe(
    run: FilePath,
    *,
    tests: Any = None,
    settings: ProbeSettings | None = None,
    policy: Any = None,
    model: ModelChoice | None = None,
    backend: BackendSettings | None = None,
) -> Preview:
    """What `probe` would take from the start with these arguments."""
    return preview_of(_planned(run, tests, settings, policy, model, backend))


def preview_of(plan: ProbePlan) -> Preview:
    numbers, workloads = range(ASKINGS * len(plan.arms)), []
    for askings in plan.by_template(numbers):
        if isinstance(decider := plan.subject.worded(askings.template)[0], ModelDecider):
            some = list(Askings(plan, askings.template, askings.numbers[:: len(askings) // _PLAYED + 1]))
            lows, highs = (
                [played(plan.subject, askings.template, one, high) for one in some] for high in (False, True)
            )
            tokens = np.array([np.mean([one.tokens for one in case], axis=0) for case in (lows, highs)])
            calls = max(one.calls for one in highs)
            workloads.append(
                Workload(decider.model, len(askings) * calls, len(askings) * tokens, highs[0].first_prompt)
            )
    return preview(len(numbers), workloads, [plan.subject.worded(None)[0]])


def _planned(
    run: FilePath,
    tests: Any,
    settings: ProbeSettings | None,
    policy: Any,
    model: ModelChoice | None,
    backend: BackendSettings | None,
) -> ProbePlan:
    settings = given_record("settings", settings, ProbeSettings)
    backend = given_record("backend", backend, BackendSettings)
    plan = make_plan(open_subject(RunFolder(user_path(run)), policy, model, backend), tests, settings)
    log.info("Testing %s: %s.", plan.subject.name, ", ".join(test.name for test in plan.identity.tests))
    for test in plan.identity.tests:
        if len(test.pairs) < settings.decisions:
            log.info("Found only %s for the %s test.", count(len(test.pairs), "decision"), test.name)
    return plan


@dataclass
class ProbeWork(Work[Answers]):
    """A pinned plan's run."""

    plan: ProbePlan

    format = FORMAT

    @property
    def deciders(self) -> Sequence[Decider]:
        return [self.plan.subject.worded(None)[0]]

    def manifest_fields(self, stored: Manifest | None) -> Manifest:
        if stored:
            return {}
        subject = self.plan.subject
        return {
            "probe_version": FORMAT.version,
            "source": subject.folder.path.resolve().name,
            "asks_model": subject.model is not None,
            "keeps_state": subject.keeps_state,
            "batched": subject.is_batched,
            "caveats": self.plan.caveats,
            "served_by": sorted(subject.served_by),
            "left_out": self.plan.left_out,
            **self.plan.identity.to_manifest(),
        }

    def changes_from(self, archived: ProbeIdentity, stored: Manifest) -> list[str]:
        return self.plan.identity.changes_from(archived)

    def edits_since(self, archived: ProbeIdentity, stored: Manifest) -> dict[str, Manifest]:
        return {}  # Edited code is refused as the probed run is opened.

    def progress(self, folder: RunFolder, manifest: Manifest) -> Answers:
        return Answers(ProbeRun(folder, manifest, self.plan.identity))

    def decide(self, progress: Answers, run: RunTask) -> None:
        def watch() -> None:
            stop_if_failing(progress.failures, progress.done, lambda failure: "another --template or model")

        for askings in self.plan.by_template([n for n in range(progress.total) if n not in progress.records]):
            decider = self.plan.subject.worded(askings.template)[0]
            is_watched = isinstance(decider, ModelDecider) and not decider.choice.backend.allow_failures
            run(Task([decider], step_askings), askings, watch if is_watched else None)
