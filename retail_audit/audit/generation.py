"""`generate`: run a policy over stock-days, or carry on where an earlier call stopped."""

import logging
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import Journal, read_journal
from retail_audit.audit.archive import STUDY, Run, read_identity
from retail_audit.audit.episode import StockDay
from retail_audit.audit.identity import CODE_CHANGED, Identity
from retail_audit.controls.placebo import placebo_market
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.policy import Policy
from retail_audit.core.settings import BarSettings, ModelSettings, RunSettings
from retail_audit.core.text import count
from retail_audit.models.loading import load_model, pin_model
from retail_audit.panels.panel import Panel, panel_hash, sample, steps_in
from retail_audit.panels.sources import Data, build_panel, describe_data
from retail_audit.panels.storage import save_panel
from retail_audit.policies.llm import ModelPolicy, Trader
from retail_audit.policies.loading import load_policy
from retail_audit.renderers.prompt import PROMPT_VERSION
from retail_audit.runner.progress import Meter
from retail_audit.runner.stepping import run_episodes

log = logging.getLogger(__name__)

_PACKAGES = ("retail-audit", "numpy", "pandas", "exchange_calendars")
_MODEL_PACKAGES = ("torch", "transformers")


@dataclass(frozen=True)
class _Plan:
    """A run as it is asked for. `policy` loads on first use, which a finished run never makes."""

    identity: Identity
    sample: Panel
    source: str
    policy: Callable[[], Policy]


def generate(
    data: Data,
    out: str | os.PathLike[str],
    *,
    policy: Any = None,
    model: str | ModelSettings | None = None,
    settings: RunSettings | None = None,
    bars: BarSettings | None = None,
    accept_code_change: bool = False,
    progress: bool = False,
) -> Path:
    """Archive a policy's decisions in the folder `out`, and return its path. Repeat the call to resume.

    Args:
        data: A file, folder or glob of bars, a data frame of them, a panel, or `sim:...`.
        out: A new folder, or one that holds this same run.
        policy: A built-in name, `file.py:name`, `module:name`, or a function or class.
        model: A language model, in place of `policy`.
        settings: The sample and the condition.
        bars: How to read the bars.
        accept_code_change: Resume although the policy's code was edited. The run records that.
        progress: Show the rate and the time left on standard error.

    Raises:
        InputError: The input is bad, or `out` holds another run or is being written to.
        RunStopped: The policy raised or the disk failed. Finished decisions are kept.
    """
    if (policy is None) == (model is None):
        raise InputError("Give either --policy or --model, as in --policy trend.")
    folder = RunFolder(user_path(out))
    folder.check_usable()
    settings = settings or RunSettings()
    panel = _sampled(build_panel(data, bars=bars), settings)
    identity = Identity(settings=replace(settings, stock_days=len(panel)), data_hash=panel_hash(panel))
    if settings.placebo:
        panel = placebo_market(panel, settings.seed)
        identity = replace(identity, data_hash=panel_hash(panel), source_hash=identity.data_hash)
    if model is None:
        loaded = load_policy(policy)
        identity = replace(identity, policy=loaded.name, code_hash=loaded.code_hash)
        if loaded.unchecked and folder.manifest.exists():
            log.warning(
                "%s already holds a run, and a change to %s would go unnoticed.", out, ", ".join(loaded.unchecked)
            )
        plan = _Plan(identity, panel, describe_data(data), lambda: loaded.policy)
    else:
        identity = _with_model(identity, ModelSettings(name=model) if isinstance(model, str) else model, folder)
        plan = _Plan(identity, panel, describe_data(data), cache(lambda: _model_policy(identity, panel)))
    if not folder.manifest.exists():
        plan.policy()  # A model that cannot load must not leave a run behind.
    with folder.locked():
        if folder.manifest.exists():
            _check_resume(plan, folder, accept_code_change)
        else:
            folder.write_manifest(_new_manifest(plan))
        if not folder.sample.exists():
            save_panel(panel, folder.sample)
        _finish(Run.open(folder.path), plan, progress)
    return folder.path


def _sampled(panel: Panel, settings: RunSettings) -> Panel:
    log.info("%s", panel)
    steps_in(panel, settings.horizon)
    if (settings.stock_days or 0) > len(panel):
        log.warning("--stock-days is %d, but the data has only %d. Using them all.", settings.stock_days, len(panel))
    return sample(panel, settings.stock_days or len(panel), settings.seed)


def _with_model(identity: Identity, model: ModelSettings, folder: RunFolder) -> Identity:
    archived = read_identity(folder)[1] if folder.manifest.exists() else identity
    return replace(
        identity, model=pin_model(model, archived.model), prompt_version=archived.prompt_version or PROMPT_VERSION
    )


def _model_policy(identity: Identity, panel: Panel) -> Policy:
    assert identity.model
    log.info("Loading %s (%s).", identity.model.name, identity.model.dtype)
    trader = Trader(identity.model, identity.prompt(panel.bar_minutes))
    return ModelPolicy(trader, load_model(identity.model), identity.model.batch_size)


def _new_manifest(plan: _Plan) -> dict[str, Any]:
    packages = {"python": platform.python_version()}
    for name in _PACKAGES + (_MODEL_PACKAGES if plan.identity.model else ()):
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    return {
        "study": STUDY,
        "status": "running",
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "data": plan.source,
        "steps": steps_in(plan.sample, plan.identity.settings.horizon),
        **plan.identity.to_manifest(),
        "code_changes": [],
        "packages": packages,
    }


def _check_resume(plan: _Plan, folder: RunFolder, accept_code_change: bool) -> None:
    manifest, archived = read_identity(folder)
    changes = plan.identity.changes_from(archived)
    if not changes:
        return
    if changes != [CODE_CHANGED]:
        raise InputError(
            f"{folder.path} holds a different run: {'; '.join(changes)}. "
            "Repeat its command to resume it, or choose another --out."
        )
    done = sum(1 for _ in read_journal(folder.journal))
    if done == len(plan.sample) * manifest["steps"]:
        raise InputError(f"{folder.path} is finished, and {CODE_CHANGED} since. Choose another --out.")
    if done and not accept_code_change:
        raise InputError(
            f"{folder.path} holds {count(done, 'decision')}, and {CODE_CHANGED} since. Choose another --out, "
            "or pass --accept-code-change if the edit would not have altered them."
        )
    noted = [{"after_decisions": done, "earlier_code_hash": archived.code_hash}] if done else []
    folder.write_manifest({**manifest, **plan.identity.to_manifest(), "code_changes": manifest["code_changes"] + noted})


def _finish(run: Run, plan: _Plan, progress: bool) -> None:
    """Make the decisions that the archive lacks."""
    steps = run.steps
    finished: set[int] = set()
    begun: dict[int, list[dict[str, Any]]] = {}
    for record in run.records():
        begun.setdefault(record["episode"], []).append(record)
        if record["step"] == steps:
            finished.add(record["episode"])
            del begun[record["episode"]]
    done, total = len(finished) * steps + sum(map(len, begun.values())), len(run.sample) * steps

    def episodes() -> Iterator[StockDay]:
        order = run.order.tolist()
        for number in [*begun, *(number for number in order if number not in finished and number not in begun)]:
            episode = StockDay(run.sample, number, run.identity.settings)
            for record in begun.get(number, ()):
                episode.restore(record)
            yield episode

    if done == total:
        log.info("%s is already complete.", run.folder.path)
        _set_status(run, "complete")
        return
    policy = plan.policy()
    if done:
        log.info("Resuming after %s.", count(done, "decision"))
    _set_status(run, "running")
    with Journal(run.folder.journal) as journal:
        try:
            with Meter(done, total, progress) as meter:
                run_episodes(episodes(), policy, journal, meter.advance)
        except BaseException as error:
            held = f"{run.folder.path} holds {done + journal.appended:,} of {total:,} decisions"
            error.add_note(f"{held}." if isinstance(error, InputError) else f"{held}. Repeat the command to resume.")
            _set_status(run, "stopped")
            raise
    _set_status(run, "complete")


def _set_status(run: Run, status: str) -> None:
    """The journal is the truth about progress, so a disk too full for this loses nothing."""
    with suppress(InputError):
        run.folder.write_manifest({**run.manifest, "status": status})
