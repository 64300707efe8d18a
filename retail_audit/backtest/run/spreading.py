"""Runs a backtest's policies on a cluster's workers, which may share no disk with the client."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from retail_audit.artifacts.journal import Journal
from retail_audit.backtest.run.decide import Driver
from retail_audit.backtest.run.mind import Mind
from retail_audit.backtest.run.policies import Contender, PolicyEntry, load_contender
from retail_audit.core.errors import InputError
from retail_audit.core.settings.backtest import Conventions
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models.registry import FUNCTION, back_end_of, package_versions
from retail_audit.policies.daily.base import ModelStrategy, Strategy
from retail_audit.policies.plugins.importer import Code, own_path
from retail_audit.policies.registry import PolicyChoice
from retail_audit.runner.batches import Advanced
from retail_audit.runner.cluster.code_transfer import PackedFile, edited_imports, pack_callable, unpack_callable
from retail_audit.runner.cluster.connection import Cluster
from retail_audit.runner.cluster.dispatch import GRACE_SECONDS, Dispatcher
from retail_audit.runner.cluster.weights import Weights, backend_for_workers, pin_on_worker
from retail_audit.runner.cluster.worker_session import Session
from retail_audit.runner.cluster.workers import Crew, ask_a_worker
from retail_audit.runner.interrupts import Interrupts
from retail_audit.runner.reply_cache import Pending

log = logging.getLogger(__name__)

_driver = Driver()  # A worker's own. It lasts as long as the process, so a later run finds its model loaded.


class ClusterDriver:
    """Stands in for a `Driver`. This process loads no model, and connects when there is work to do."""

    def __init__(self, address: str, home: Path | None = None) -> None:
        self.spent = 0.0
        self._cluster = Cluster(address, own_path())
        self._home = (home or Path()).absolute()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cluster.close()

    def pin(self, model: ModelSettings, backend: BackendSettings, archived: ModelSettings | None) -> ModelSettings:
        return pin_on_worker(self._cluster, model, backend_for_workers(model, backend), archived)

    def package_versions(self, model: ModelSettings | None, more: Sequence[str]) -> dict[str, str]:
        return ask_a_worker(self._cluster, partial(package_versions, model, more))

    def load(self, mind: Mind) -> None:
        """Each worker loads the model for itself, when it joins."""

    def run(
        self,
        contender: Contender,
        mind: Mind | None,
        pending: AbstractContextManager[Pending],
        episodes: Any,
        journal: Journal,
        advanced: Advanced,
    ) -> None:
        """`episodes` is a backlog that also has the run's `conventions`."""

        def archive(records: Sequence[Mapping[str, Any]]) -> None:
            journal.append(records)
            advanced(())

        strategy, mind = contender.strategy, mind if contender.entry.asks_model else None
        remembers = mind and isinstance(strategy, ModelStrategy) and strategy.keeps_replies(mind.settings)
        paid = back_end_of(mind.settings.name).threaded if mind else contender.loaded and contender.loaded.concurrent
        assignment = _Assignment.of(contender, mind, episodes.conventions, self._home)
        with Interrupts():
            self._cluster.connect()
        log.info("Running %s on %s.", contender.entry.label, self._cluster)
        with pending if remembers else nullcontext() as calls:
            dispatcher = Dispatcher(Crew(self._cluster, assignment.work), episodes, archive, calls)
            dispatcher.run((mind or contender.choice).backend.timeout if paid else GRACE_SECONDS)


@dataclass(frozen=True, kw_only=True)
class _Assignment:
    """A policy, packed. The user's code, be it the policy's or the model's, goes as a `file` or a `callable`.

    A `strategy` that has read a file goes whole, with what it read.
    """

    entry: PolicyEntry
    choice: PolicyChoice
    conventions: Conventions
    mind: Mind | None
    weights: Weights | None
    code_hash: str | None
    file: PackedFile | None
    callable: bytes | None
    strategy: Strategy | None

    @classmethod
    def of(cls, contender: Contender, mind: Mind | None, conventions: Conventions, home: Path) -> Self:
        entry, spec = contender.entry, contender.choice.spec
        code: Code | None = mind.code if mind else contender.loaded.code if contender.loaded else None
        by_value = mind.given.name == f"{FUNCTION}:function" if mind else not isinstance(spec, str)
        if mind:
            mind = replace(mind, backend=backend_for_workers(mind.settings, mind.backend), function=None, code=None)
        return cls(
            entry=entry,
            choice=replace(contender.choice, spec=spec if isinstance(spec, str) else None, home=home),
            conventions=conventions,
            mind=mind,
            weights=Weights.of(mind.settings, mind.backend) if mind and not code else None,
            code_hash=code.hash if code else entry.code_hash,
            strategy=contender.strategy if entry.code_hash else None,
            file=PackedFile.of(code) if code and code.folder else None,
            callable=pack_callable(code.target, code.name) if code and by_value else None,
        )

    def work(self, session: Session) -> None:
        with self._unpacked() as (contender, mind):
            if mind and self.weights:
                mind = replace(mind, settings=self.weights.located())
                self.weights.check(known=_driver.has_loaded(mind))
                _driver.load(mind)
            try:
                for episodes in session.rounds():
                    with session.signalling() as stopping:
                        pending = nullcontext(session.pending)
                        _driver.run(contender, mind, pending, episodes, session.journal, lambda _: None, stopping)
            finally:
                edited_imports()  # So that it knows what the code imported as it ran.

    @contextmanager
    def _unpacked(self) -> Iterator[tuple[Contender, Mind | None]]:
        with ExitStack() as stack:
            target = unpack_callable(self.callable) if self.callable else None
            spec = stack.enter_context(self.file.unpacked()) if self.file else None
            choice, mind = self.choice, self.mind
            if not (choice.home and choice.home.is_dir()):
                choice = replace(choice, home=None)
            if not mind:
                choice = replace(choice, spec=target or spec or choice.spec)
            elif not self.weights:
                given = replace(mind.given, name=f"{FUNCTION}:{spec}") if spec else mind.given
                mind = Mind.of(given, mind.backend, choice.home, target)
            if self.strategy:
                contender = Contender(self.entry, choice, self.strategy)
            else:
                contender = load_contender(choice, self.entry.label, self.conventions)
            if self.file:
                self.file.check_neighbours()
            self._check_code(mind.code.hash if mind and mind.code else contender.entry.code_hash)
            yield contender, mind

    def _check_code(self, found: str | None) -> None:
        if self.code_hash and (edited := edited_imports()):
            raise InputError(f"{edited[0]} has changed since the worker imported it. Restart the workers.")
        if not self.callable and found != self.code_hash:
            raise InputError(
                f"The code behind {self.entry.label} is missing here, or is not the client's. "
                "Put the same code on every worker."
            )
