"""Runs a task on a cluster's workers, which may share no disk with the client."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from retail_audit.artifacts.journal import Journal
from retail_audit.core.errors import InputError
from retail_audit.core.settings.model import ModelSettings
from retail_audit.models.local.revisions import folder_digest
from retail_audit.models.registry import (
    back_end_of,
    package_versions,
    pin_model,
    server_address,
)
from retail_audit.policies.plugins.importer import own_path
from retail_audit.runner.cluster.code_transfer import (
    PackedFile,
    edited_imports,
    pack_callable,
    unpack_callable,
)
from retail_audit.runner.cluster.connection import Cluster
from retail_audit.runner.cluster.dispatch import GRACE_SECONDS, Dispatcher
from retail_audit.runner.cluster.weights import Weights
from retail_audit.runner.cluster.worker_session import Session
from retail_audit.runner.cluster.workers import Workers, ask_a_worker
from retail_audit.runner.driver import LocalDriver
from retail_audit.runner.interrupts import Interrupts
from retail_audit.runner.model_session import ChosenModel
from retail_audit.runner.reply_cache import Pending
from retail_audit.runner.spending import SpendingCap
from retail_audit.runner.task import Backlog, Decider, ModelDecider, Task

log = logging.getLogger(__name__)

_driver = LocalDriver()  # A worker's own. It lasts as long as the process, so a later run finds its model loaded.


class ClusterDriver:
    """A `Driver` that loads no model here, so it needs no GPU, weights or key. It connects when there is work."""

    def __init__(self, address: str) -> None:
        self._cluster = Cluster(address, own_path())

    def pin(self, model: ChosenModel, archived: ModelSettings | None) -> ChosenModel:
        """Pin a model as a worker would. Its server's address is spelled out, since a worker may lack the variable."""
        given, backend = model.settings, replace(model.backend, base_url=server_address(model.name, model.backend))
        resumed = archived and archived.name == given.name and given.revision in (None, archived.revision)
        if not back_end_of(given.name).weights or resumed:
            return replace(model, backend=backend, settings=pin_model(given, backend, archived))
        weights = Weights.of(replace(given, dtype=given.dtype or (archived.dtype if archived else None)), backend)
        found = ask_a_worker(self._cluster, weights.pin)
        if weights.folder:  # A folder here is the one that the user means, and every worker's copy is held to it.
            found = replace(found, revision=folder_digest(weights.folder))
        return replace(model, backend=backend, settings=found)

    def check(self, model: ChosenModel) -> None:
        ask_a_worker(self._cluster, Weights.of(model.settings, model.backend).check)

    def package_versions(self, models: Sequence[ChosenModel], more: Sequence[str]) -> dict[str, str]:
        """Ask a worker, if the run needs packages that this machine may not have."""
        versions = partial(package_versions, [model.settings for model in models], more)
        return ask_a_worker(self._cluster, versions) if models or more else versions()

    def prepare(self, deciders: Sequence[Decider]) -> None:
        """Refuse code that cannot be sent, and connect. Each worker loads a model for itself, when it joins."""
        for decider in deciders:
            _PackedDecider.of(decider)
        with Interrupts():
            self._cluster.connect()

    def run(
        self,
        task: Task,
        episodes: Backlog,
        journal: Journal,
        pending: AbstractContextManager[Pending],
        cap: SpendingCap,
    ) -> None:
        work = partial(_work, replace(task, deciders=()), [_PackedDecider.of(one) for one in task.deciders])
        keeps_replies = any(isinstance(one, ModelDecider) and one.keeps_replies for one in task.deciders)
        grace = max((one.choice.backend.timeout for one in task.deciders if one.waits), default=GRACE_SECONDS)
        self.prepare(())
        log.info("Running on %s.", self._cluster)
        with pending if keeps_replies else nullcontext() as calls:
            Dispatcher(Workers(self._cluster, work), episodes, task.episode_key, journal, calls, cap).run(grace)

    def close(self) -> None:
        self._cluster.close()


@dataclass(frozen=True, kw_only=True)
class _PackedDecider:
    """A decider on its way to a worker. The user's code goes as a `file` or a `callable`, and weights stay behind."""

    decider: Decider
    name: str
    code_hash: str | None
    home: Path
    file: PackedFile | None
    callable: bytes | None
    weights: Weights | None

    @classmethod
    def of(cls, decider: Decider) -> Self:
        code, weights = decider.subject.code, None
        if isinstance(decider, ModelDecider) and not code:
            weights = Weights.of(decider.model.settings, decider.choice.backend)
        return cls(
            decider=decider.unloaded(),
            name=decider.subject.name,
            code_hash=decider.subject.code_hash,
            home=(decider.choice.home or Path()).absolute(),
            file=PackedFile.of(code) if code and code.folder else None,
            callable=pack_callable(code.target, code.name) if code and decider.was_passed else None,
            weights=weights,
        )

    def unpacked(self, stack: ExitStack) -> Decider:
        """The decider as this machine has it, which must be as the client does."""
        if self.weights and isinstance(self.decider, ModelDecider):
            model = replace(self.decider.model, settings=self.weights.located())
            self.weights.check(known=_driver.models.holds(model))
            return replace(self.decider, model=model)
        if self.callable:
            decider = self.decider.reloaded(unpack_callable(self.callable), None)
        elif self.file:
            decider = self.decider.reloaded(stack.enter_context(self.file.unpacked()), None)
            self.file.check_neighbours()
        else:
            decider = self._installed()
        if decider.subject.code and (edited := edited_imports()):
            raise InputError(f"{edited[0]} has changed since the worker imported it. Restart the workers.")
        if not self.callable and decider.subject.code_hash != self.code_hash:
            raise InputError(
                f"The code of {self.name} is missing here, or is not the client's. Put the same code on every worker."
            )
        return decider

    def _installed(self) -> Decider:
        """Load it by name. A command starts from the client's folder if it is there too, or else from the worker's."""
        if self.home.is_dir():
            with suppress(InputError):
                return self.decider.reloaded(None, self.home)
        return self.decider.reloaded(None, None)


def _work(task: Task, packed: Sequence[_PackedDecider], session: Session) -> None:
    """A worker's part in a task."""
    with ExitStack() as stack:
        task = replace(task, deciders=[one.unpacked(stack) for one in packed])
        stack.callback(edited_imports)  # So that it knows what the code imported as it ran.
        _driver.prepare(task.deciders)
        for episodes in session.rounds():
            with session.signalling() as stopping:
                _driver.run(task, episodes, session.journal, nullcontext(session.pending), session, stopping)
