"""A plan, packed for a worker that may share no disk with the client, and what the worker does with it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from retail_audit.artifacts.checkpoint import Checkpoint
from retail_audit.audit.run.driving import Driver
from retail_audit.audit.run.identity import Identity
from retail_audit.audit.run.plan import Job, Plan, load_agent
from retail_audit.core.errors import InputError
from retail_audit.models.registry import FUNCTION
from retail_audit.panels.intraday.panel import Panel, take
from retail_audit.runner.cluster.code_transfer import PackedFile, edited_imports, pack_callable, unpack_callable
from retail_audit.runner.cluster.weights import Weights
from retail_audit.runner.cluster.worker_session import Session

_driver = Driver()  # A worker's own. It lasts as long as the process, so a later run finds its model loaded.


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """The prices come later, with each stock-day, so `sample` has no rows. A template's text is in `identity`."""

    job: Job
    identity: Identity
    sample: Panel
    file: PackedFile | None
    callable: bytes | None
    weights: Weights | None
    channel: Checkpoint | None

    @classmethod
    def of(cls, plan: Plan) -> Self:
        job, code, model = plan.job, plan.code, plan.identity.model
        given = job.function or (None if isinstance(job.policy, str) else job.policy)
        job = replace(job, home=(job.home or Path()).absolute(), function=None)
        return cls(
            job=job if given is None or model else replace(job, policy=plan.identity.policy),
            identity=plan.identity,
            sample=take(plan.sample, np.arange(0)),
            file=PackedFile.of(code) if code and code.folder else None,
            callable=None if given is None else pack_callable(given, plan.identity.name),
            weights=Weights.of(model, plan.backend) if model and not plan.function else None,
            channel=plan.channel,
        )

    def work(self, session: Session) -> None:
        with self._unpacked() as plan:
            if self.weights:
                plan = replace(plan, identity=replace(plan.identity, model=self.weights.located()))
                self.weights.check(known=_driver.has_loaded(plan))
            _driver.load(plan)
            try:
                for episodes in session.rounds():
                    with session.signalling() as stopping:
                        _driver.run(
                            plan, nullcontext(session.pending), episodes, session.journal, lambda _: None, stopping
                        )
            finally:
                edited_imports()  # So that it knows what the code imported as it ran.

    @contextmanager
    def _unpacked(self) -> Iterator[Plan]:
        job = self.job
        if self.callable:
            given = unpack_callable(self.callable)
            yield self._load(replace(job, function=given) if job.model else replace(job, policy=given))
        elif self.file:
            with self.file.unpacked() as spec:
                model = job.model and replace(job.model, name=f"{FUNCTION}:{spec}")
                plan = self._load(replace(job, model=model, policy=job.policy if model else spec))
                self.file.check_neighbours()
                yield plan
        else:
            yield self._load_installed()

    def _load_installed(self) -> Plan:
        """A command starts from the client's folder if that has it on this machine too, or else from the worker's."""
        if self.job.home and self.job.home.is_dir():
            with suppress(InputError):
                return self._load(self.job)
        return self._load(replace(self.job, home=None))

    def _load(self, job: Job) -> Plan:
        plan = load_agent(job, self.identity, self.sample)
        if plan.code and (edited := edited_imports()):
            raise InputError(f"{edited[0]} has changed since the worker imported it. Restart the workers.")
        if not self.callable and plan.identity.code_hash != self.identity.code_hash:
            raise InputError(
                f"The code of {self.identity.name} is missing here, or is not the client's. "
                "Put the same code on every worker."
            )
        return replace(plan, identity=self.identity, channel=self.channel)
