"""`generate`: run a policy over stock-days, or carry on where an earlier call stopped."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import Journal
from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.driving import Driver
from retail_audit.audit.run.dry_run import rehearse_template
from retail_audit.audit.run.manifest import check_resume, new_manifest
from retail_audit.audit.run.plan import Job, ModelChoice, Plan, draw_sample, make_plan, pinned
from retail_audit.audit.run.shards import Shard
from retail_audit.audit.run.tally import MostlyFailing, Tally
from retail_audit.audit.run.vectorised_rules import run_rule
from retail_audit.core.errors import InputError, missing_extra
from retail_audit.core.files import user_path
from retail_audit.core.policy import Answer
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.text import count
from retail_audit.models.budget import cost
from retail_audit.panels.intraday.build import Data, build_panel, describe_data
from retail_audit.panels.intraday.storage import save_panel
from retail_audit.runner.progress import Meter
from retail_audit.runner.reply_cache import PendingFile

if TYPE_CHECKING:
    from retail_audit.audit.run.spreading import ClusterDriver

log = logging.getLogger(__name__)


def generate(
    data: Data,
    out: str | os.PathLike[str],
    *,
    policy: Any = None,
    model: ModelChoice | None = None,
    args: Mapping[str, Any] | None = None,
    settings: RunSettings | None = None,
    bars: BarSettings | None = None,
    backend: BackendSettings | None = None,
    shard: str | tuple[int, int] | None = None,
    cluster: str | None = None,
    accept_code_change: bool = False,
    progress: bool = False,
) -> Path:
    """Archive a policy's decisions in the folder `out`, and return its path. Repeat the call to resume.

    Args:
        data: A file, folder or glob of bars, a data frame of them, a panel, or `sim:...`.
        out: A new folder, or one that holds this same run.
        policy: A built-in name, an entry point, `file.py:name`, `module:name`, `cmd:COMMAND`, a URL,
            or a function or class.
        model: A language model or a function from prompt to text, in place of `policy`.
        args: Arguments for the policy or that function. They are archived, so give a key as "env:VARIABLE".
        settings: The sample and the condition.
        bars: How to read the bars.
        backend: Where the model runs, how fast it or the policy does, and under what spending cap.
        shard: "I/N" or (I, N), with I from 1. Decide only that part of the sample, for `merge` to join.
        cluster: The address of a Dask scheduler whose workers are to decide, or "local:N" to start N here.
        accept_code_change: Resume although the policy's code was edited. The run records that.
        progress: Show the rate and the time left on standard error.

    Raises:
        InputError: The input is bad, or `out` holds another run or is being written to.
        RunStopped: The policy raised, a service or the disk failed, or the cap was reached. Nothing is lost.
    """
    job = Job.of(policy, model, settings, backend, args)
    part = None if shard is None else Shard.parse(shard)
    remote = driver_for(cluster)
    folder = RunFolder(user_path(out))
    folder.check_usable()
    plan = replace(make_plan(job, draw_sample(build_panel(data, bars=bars), job.settings)), shard=part)
    with remote or Driver() as driver:
        plan = remote.accept(plan, folder) if remote else pinned(plan, folder)
        rehearse_template(plan)
        driver.spent = spent_on(plan, folder)
        execute(
            plan, folder, driver, source=describe_data(data), progress=progress, accept_code_change=accept_code_change
        )
    return folder.path


def driver_for(cluster: str | None) -> "ClusterDriver | None":
    """Dask is imported only here, and only if it is needed."""
    if cluster is None:
        return None
    if not find_spec("distributed"):
        raise missing_extra("--cluster", "cluster")
    from retail_audit.audit.run.spreading import ClusterDriver

    return ClusterDriver(cluster)


def spent_on(plan: Plan, folder: RunFolder) -> float:
    """What the folder's archived decisions cost, at the plan's prices."""
    if plan.backend.input_price is None or not folder.sample.exists():
        return 0.0
    usage = Tally(Run.open(folder.path)).usage
    return cost(plan.backend, usage.input_tokens, usage.output_tokens)


def execute(
    plan: Plan,
    folder: RunFolder,
    driver: "Driver | ClusterDriver",
    *,
    source: str,
    progress: bool,
    accept_code_change: bool = False,
) -> None:
    """Start or resume a pinned plan's run."""
    if not folder.manifest.exists():
        driver.load(plan)  # A model that cannot load must not leave a run behind.
    with folder.locked():
        if folder.manifest.exists():
            check_resume(plan, folder, accept_code_change)
        if not folder.manifest.exists():
            folder.write_manifest(new_manifest(plan, source, driver.package_versions(plan.identity.model)))
        if plan.channel and not folder.channel.exists():
            plan.channel.write(folder.channel)
        if is_new := not folder.sample.exists():
            save_panel(plan.sample, folder.sample, plan.identity.data_hash)
        run = Run.open(folder.path, plan.sample if is_new else None)
        tally = Tally(run)
        try:
            if tally.done == tally.total:
                log.info("%s is already complete.", folder.path)
            else:
                _decide_the_rest(plan, run, tally, driver, progress)
        except InputError:
            if not tally.done:
                folder.discard()
            raise
        finally:
            _record_status(run, tally, "stopped")
        folder.pending_calls.unlink(missing_ok=True)


def _decide_the_rest(plan: Plan, run: Run, tally: Tally, driver: "Driver | ClusterDriver", progress: bool) -> None:
    watched = plan.identity.model is not None and not plan.backend.allow_failures
    if watched:
        tally.stop_if_failing()
    driver.load(plan)
    if done_before := tally.done:
        log.info("Resuming after %s.", count(tally.done, "decision"))
    _record_status(run, tally, "running")

    def advanced(answers: Sequence[Answer]) -> None:
        tally.add(answers)
        meter.show(tally.done, tally.failures.total())
        if watched:
            tally.stop_if_failing()

    def ruled(decisions: int) -> None:
        tally.done += decisions
        meter.show(tally.done, 0)

    with Journal(run.folder.journal) as journal:
        try:
            with Meter(tally.done, tally.total, progress) as meter:
                left, rule = tally.unfinished(), plan.policy and plan.policy.rule
                in_blocks = rule and isinstance(driver, Driver)
                stepped = left.begun_only() if in_blocks else left
                driver.run(plan, PendingFile(run.folder.pending_calls), stepped, journal, advanced)
                if rule and in_blocks:
                    run_rule(rule, run.sample, left.untouched(), plan.identity.settings, journal, ruled)
        except BaseException as error:
            held = f"{run.folder.path} holds {done_before + journal.appended:,} of {tally.total:,} decisions."
            if not isinstance(error, InputError | MostlyFailing):
                error.add_note(f"{held} Repeat the command to resume.")
            elif tally.done:
                error.add_note(held)
            raise
        finally:
            if (usage := tally.usage).calls and not plan.function:  # A function reports no tokens.
                spent = cost(plan.backend, usage.input_tokens, usage.output_tokens)
                tokens = f"{usage.input_tokens:,} input and {usage.output_tokens:,} output tokens"
                log.info(
                    "The run's %s used %s%s.",
                    count(usage.calls, "call"),
                    tokens,
                    f", costing {spent:.4g}" * bool(spent),
                )


def _record_status(run: Run, tally: Tally, unless_complete: str) -> None:
    """The journal is the truth about progress, so a disk too full for this loses nothing."""
    if run.folder.manifest.exists():
        with suppress(InputError):
            run.folder.write_manifest({**run.manifest, **tally.status(unless_complete)})
