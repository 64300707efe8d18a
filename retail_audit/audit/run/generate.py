"""`generate`: run a policy over stock-days, or carry on where an earlier call stopped."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import chain, groupby
from typing import Any

import numpy as np

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.manifest import Manifest
from retail_audit.artifacts.pace import recording_pace
from retail_audit.audit.run.archive import Run
from retail_audit.audit.run.dry_run import rehearse_template
from retail_audit.audit.run.identity import FORMAT, Identity
from retail_audit.audit.run.name import checked_name
from retail_audit.audit.run.plan import Job, Plan, draw_sample, make_plan, pinned
from retail_audit.audit.run.shards import Shard, rows_of
from retail_audit.audit.run.stock_day import StockDay
from retail_audit.audit.run.until_clear import Lookout
from retail_audit.audit.run.vectorised_rules import run_rule
from retail_audit.core.arrays import Bools, Ints
from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath, IntradayPath, user_path
from retail_audit.core.model import TOO_LONG
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.models.registry import back_end_of
from retail_audit.panels.intraday.build import Data, build_panel, describe_data
from retail_audit.panels.intraday.storage import save_panel
from retail_audit.policies.replies import CUT_OFF
from retail_audit.runner.episodes import step_episodes, step_in_batches
from retail_audit.runner.lifecycle import RunTask, Work, execute, execution_for, stop_if_failing
from retail_audit.runner.model_session import ModelChoice
from retail_audit.runner.progress import Progress
from retail_audit.runner.task import Decider, PolicyDecider, Stepping, Task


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
        return self.among(np.isin(np.arange(len(self.rows)), list(self.begun)))

    def among(self, rows: Bools) -> "StockDays":
        return replace(self, rows=rows, begun={row: records for row, records in self.begun.items() if rows[row]})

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
        if run.planned_dates and Lookout(run).stopped_early:
            self.total = self.done

    def add(self, record: Mapping[str, Any]) -> None:
        self.done += 1
        self.add_calls(record.get("calls", ()))
        if record["action"] is None:
            self.failed += 1
            self.failures[str(record.get("failure"))] += 1


def generate(
    data: Data,
    out: FilePath,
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
    redo_failed: bool = False,
    name: str | None = None,
) -> IntradayPath:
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
        redo_failed: Ask the run's failed decisions again, with the steps that followed them. The old ones are kept.
        name: What reports and `compare` call the run. Repeat the call with another to rename it.

    Raises:
        InputError: The input is bad, or `out` holds another run or is being written to.
        RunStopped: The policy raised, a service or the disk failed, or the cap was reached. Nothing is lost.
    """
    job = Job.of(policy, model, settings, backend, args)
    name = None if name is None else checked_name(name)
    part = None if shard is None else Shard.parse(shard)
    with execution_for(cluster, accept_code_change, progress, redo_failed) as how:
        folder = RunFolder(user_path(out))
        folder.check_usable()
        plan = replace(make_plan(job, draw_sample(build_panel(data, bars=bars), job.settings)), shard=part)
        plan = pinned(plan, folder, how.driver)
        rehearse_template(plan)
        work = IntradayWork(plan, describe_data(data), name)
        execute(work, folder, how)
    return IntradayPath(folder.path)


@dataclass
class IntradayWork(Work[IntradayProgress]):
    """A pinned plan's run. `source` names its data. A `name` of None keeps any that the run has, and "" removes it."""

    plan: Plan
    source: str
    name: str | None = None
    _saved_sample: bool = False

    format = FORMAT

    @cached_property
    def deciders(self) -> Sequence[Decider]:
        return [self.plan.decider]

    def manifest_fields(self, stored: Manifest | None) -> Manifest:
        plan, named = self.plan, {}
        if self.name is not None and self.name != (stored or {}).get("name", ""):
            named = {"name": self.name}
        if stored:
            return (plan.identity.to_manifest() if stored["code_hash"] != plan.identity.code_hash else {}) | named
        shard = {"shard": asdict(plan.shard)} if plan.shard else {}
        return {"data": self.source, "steps": plan.steps, **plan.identity.to_manifest(), **shard, **named}

    def changes_from(self, archived: Identity, stored: Manifest) -> list[str]:
        changes, shard = self.plan.identity.changes_from(archived), self.plan.shard
        if (earlier := Shard.of(stored)) != shard:
            changes.append(f"it is {earlier or 'a whole run'}, not {shard or 'a whole run'}")
        return changes

    def edits_since(self, archived: Identity, stored: Manifest) -> dict[str, Manifest]:
        if self.plan.identity.is_edit_of(archived):
            return {self.deciders[0].subject.name: {"earlier_code_hash": archived.code_hash}}
        return {}

    def save_inputs(self, folder: RunFolder, manifest: Manifest) -> None:
        plan = self.plan
        if plan.channel and not folder.channel.exists():
            plan.channel.write(folder.channel)
        self._saved_sample = not folder.sample.exists()
        if self._saved_sample:
            save_panel(plan.sample, folder.sample, plan.identity.data_hash)

    def progress(self, folder: RunFolder, manifest: Manifest) -> IntradayProgress:
        sample = self.plan.sample if self._saved_sample else None
        return IntradayProgress(Run.of(folder, manifest, self.plan.identity, sample))

    def decide(self, progress: IntradayProgress, run: RunTask) -> None:
        def watch() -> None:
            if progress.done < progress.total:
                stop_if_failing(progress.failures, progress.done, self._fix_for)

        def finish(left: StockDays) -> None:
            [decider] = self.deciders
            if isinstance(decider, PolicyDecider):
                run(Task([decider], partial(_step_policy, decider.subject.rule)), left, None)
            else:
                run(Task([decider], step_episodes), left, None if decider.choice.backend.allow_failures else watch)

        with recording_pace(progress.left.run.folder, lambda: progress.done):
            if self.plan.identity.settings.until_clear:
                for rows in Lookout(progress.left.run).stretches():
                    finish(progress.left.among(rows))
                progress.total = progress.done
            else:
                finish(progress.left)

    def _fix_for(self, failure: str) -> str:
        model = self.plan.identity.model
        assert model
        if self.plan.job.agent:
            return "another model, or a higher --max-tokens"
        if failure.endswith(TOO_LONG):
            return "--price-list closes, less --memory or a model with a longer context"
        modes = ("forced", "action", "json") if back_end_of(model.name).prefill else ("json", "free")
        other = "--reply " + " or ".join(mode for mode in modes if mode != model.reply)
        return f"a higher --max-tokens, or {other}" if failure == CUT_OFF else other


def _step_policy(rule: str | None, episodes: Iterable[StockDay], stepping: Stepping) -> None:
    """Step a policy that is not a model. A built-in `rule` that has the whole sample at hand decides it in blocks."""
    [decider] = stepping.deciders
    if rule and isinstance(episodes, StockDays):
        _step_policy(None, episodes.begun_only(), stepping)
        run_rule(rule, episodes.run.sample, episodes.untouched(), episodes.run.identity.settings, stepping)
    elif decider.concurrent:
        step_episodes(episodes, stepping)
    else:
        # A batch never mixes steps, even on a resume: one stock's later prices say something of another's future.
        for _, level in groupby(episodes, key=lambda episode: len(episode.past)):
            step_in_batches(level, decider.policy, stepping)
