"""`run_backtest`: take policies through daily windows, or carry on where an earlier call stopped."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.manifest import Manifest
from retail_audit.backtest.run.archive import FORMAT, BacktestIdentity, BacktestRun
from retail_audit.backtest.run.decide import decide_all
from retail_audit.backtest.run.defaults import format_needed
from retail_audit.backtest.run.dry_run import rehearse_template
from retail_audit.backtest.run.journal import EpisodeLogs
from retail_audit.backtest.run.plan import (
    SIMULATED,
    BacktestJob,
    BacktestPlan,
    list_skipped,
    make_plan,
    on_stored_sample,
    pinned,
    read_market,
)
from retail_audit.backtest.run.sample import Sample
from retail_audit.core.files import BacktestPath, FilePath, user_path
from retail_audit.core.settings.backtest import EARLIER_STANDARD, EARLIER_WARNING, LEAK_WARNING, BacktestSettings
from retail_audit.core.settings.data import BarSettings
from retail_audit.core.settings.model import BackendSettings
from retail_audit.core.text import count
from retail_audit.panels.daily.load import describe
from retail_audit.runner.lifecycle import RunTask, Work, execute, execution_for
from retail_audit.runner.model_session import ModelChoice
from retail_audit.runner.task import Decider

log = logging.getLogger(__name__)


def run_backtest(
    data: Any,
    out: FilePath,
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
    redo_failed: bool = False,
) -> BacktestPath:
    """Archive policies' daily decisions in the folder `out`, and return its path. Repeat the call to resume.

    Args:
        data: Daily bars: a file, folder, glob, data frame, `yahoo:...` or `sim:...`, or a list. None is simulated.
        policy: A strategy's name, or any policy that `generate` takes, or a list of them. An item may be a dict of
            "policy", "name" and "args". None is "llm" with a model, and otherwise the seven rules.
        model: The language model that strategies such as "llm" ask.
        args: Arguments for every plug-in, and for each strategy that has them.
        settings: The stocks, the dates and the terms of trade.
        members: A table of spells in an index, for the selectors.
        documents: Tables of news, filings and market-wide texts.
        bars: How to read the tables.
        backend: Where the model runs, how fast, and at what prices.
        out, cluster, accept_code_change, progress, redo_failed: As for `generate`.

    Raises:
        InputError, RunStopped: As for `generate`. If a policy broke down on some stocks, only once the rest are done.
    """
    job, folder = BacktestJob.of(policy, model, args, settings, backend), RunFolder(user_path(out))
    folder.check_usable()
    data = SIMULATED if data is None else data
    with execution_for(cluster, accept_code_change, progress, redo_failed) as how:
        plan = make_plan(job, read_market(data, members, documents, bars), folder)
        plan = pinned(on_stored_sample(plan, folder, describe(data)), folder, how.driver)
        rehearse_template(plan)
        work = BacktestWork(plan, describe(data))
        execute(work, folder, how)
    return BacktestPath(folder.path)


@dataclass
class BacktestWork(Work[EpisodeLogs]):
    """A pinned plan's run. `source` names its data."""

    plan: BacktestPlan
    source: str
    _saved_sample: bool = False

    format = FORMAT

    @property
    def deciders(self) -> Sequence[Decider]:
        job = self.plan.job
        return [decider for contender in job.contenders if (decider := job.decider(contender))]

    @property
    def packages(self) -> Sequence[str]:
        return [name for one in self.plan.job.contenders if one.strategy for name in one.strategy.packages]

    def manifest_fields(self, stored: Manifest | None) -> Manifest:
        backend, fields = self.plan.job.backend, self.plan.identity.to_manifest()
        if not stored:
            version = max(self.plan.identity.format_version, *map(format_needed, self.plan.job.contenders))
            fields |= {"backtest_version": version, "data": self.source, "token_prices": None, **self.plan.facts}
        if "phases" in self.plan.facts:
            fields["phases"] = self.plan.facts["phases"]
        if backend.input_price is not None:
            fields["token_prices"] = [backend.input_price, backend.output_price]
        return fields

    def changes_from(self, archived: BacktestIdentity, stored: Manifest) -> list[str]:
        return self.plan.identity.changes_from(archived)

    def edits_since(self, archived: BacktestIdentity, stored: Manifest) -> dict[str, Manifest]:
        edited = " and ".join(self.plan.identity.edited_since(archived))
        return {edited: {"earlier_identity_hash": stored["identity_hash"]}} if edited else {}

    def save_inputs(self, folder: RunFolder, manifest: Manifest) -> None:
        self._saved_sample = not folder.sample.exists()
        if not self._saved_sample:
            return
        if manifest["sample_hash"] != (digest := self.plan.facts["sample_hash"]):  # Prices after the end may differ.
            manifest["sample_hash"] = digest
            folder.write_manifest({**folder.read_manifest(), "sample_hash": digest})
        self.plan.sample.save(folder)

    def progress(self, folder: RunFolder, manifest: Manifest) -> EpisodeLogs:
        sample = self.plan.sample if self._saved_sample else Sample.load(folder, manifest["sample_hash"])
        return EpisodeLogs(BacktestRun(folder, manifest, self.plan.identity, sample))

    def announce(self, progress: EpisodeLogs) -> None:
        job, identity = self.plan.job, self.plan.identity
        if identity.conventions.calendar_bars:
            log.warning("%s", LEAK_WARNING)
        if identity.conventions == EARLIER_STANDARD:
            log.warning("%s", EARLIER_WARNING)
        for notice in self.plan.notices:
            log.warning("%s", notice)
        if doubted := self.plan.facts["doubted"]:
            log.warning("Run only to check that leaving them out turns no verdict:\n%s", list_skipped(doubted))
        if skipped := progress.run.manifest["skipped"]:
            log.warning("Left out, as the score will also say:\n%s", list_skipped(skipped))
        if progress.done == progress.total:
            return
        calls = 0
        for contender in job.contenders:
            own = [one for one in progress.logs.values() if one.entry.label == contender.entry.label]
            left = sum(one.steps - len(one.orders) for one in own)
            histories = [len(self.plan.sample.history(one.selection)) for one in own if not one.orders]
            calls += job.most_calls(contender, left, histories)
        log.info(
            "Running %s on %s from %s to %s%s.",
            "1 policy" if len(job.contenders) == 1 else f"{len(job.contenders)} policies",
            count(len(identity.selections), "stock-window"),
            identity.settings.start,
            identity.settings.end,
            f", with up to {count(calls, 'model call')} to go" if calls else "",
        )

    def decide(self, progress: EpisodeLogs, run: RunTask) -> None:
        decide_all(self.plan.job, progress, run)
