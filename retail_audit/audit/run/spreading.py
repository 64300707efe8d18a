"""Runs plans on a cluster's workers, in place of a `Driver` in this process."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import Journal
from retail_audit.audit.run.assignment import Assignment
from retail_audit.audit.run.driving import keeps_replies
from retail_audit.audit.run.plan import Plan, pinned
from retail_audit.core.policy import archived_answer
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models.registry import back_end_of, package_versions
from retail_audit.policies.plugins.importer import own_path
from retail_audit.runner.batches import Advanced
from retail_audit.runner.cluster.connection import Cluster
from retail_audit.runner.cluster.dispatch import GRACE_SECONDS, Backlog, Dispatcher
from retail_audit.runner.cluster.weights import Weights, backend_for_workers, pin_on_worker
from retail_audit.runner.cluster.workers import Crew, ask_a_worker
from retail_audit.runner.interrupts import Interrupts
from retail_audit.runner.reply_cache import Pending

log = logging.getLogger(__name__)


class ClusterDriver:
    """This process loads no model, so it needs no GPU, weights or key. It connects when there is work to do."""

    def __init__(self, address: str) -> None:
        self.spent = 0.0
        self._cluster = Cluster(address, own_path())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cluster.close()

    def accept(self, plan: Plan, folder: RunFolder) -> Plan:
        """The plan, pinned, unless it cannot be run on a cluster."""
        backend = backend_for_workers(plan.identity.model, plan.backend)
        plan = replace(plan, job=replace(plan.job, backend=backend))
        Assignment.of(plan)
        return pinned(plan, folder, partial(pin_on_worker, self._cluster))

    def check_model(self, model: ModelSettings, backend: BackendSettings) -> None:
        ask_a_worker(self._cluster, Weights.of(model, backend).check)

    def package_versions(self, model: ModelSettings | None) -> dict[str, str]:
        """A model is run by a worker's packages, which this machine may not have."""
        return ask_a_worker(self._cluster, partial(package_versions, model)) if model else package_versions(model)

    def load(self, plan: Plan) -> None:
        """Each worker loads the model for itself, when it joins."""
        with Interrupts():
            self._cluster.connect()

    def run(
        self,
        plan: Plan,
        pending: AbstractContextManager[Pending],
        episodes: Backlog,
        journal: Journal,
        advanced: Advanced,
    ) -> None:
        def archive(records: Sequence[Mapping[str, Any]]) -> None:
            journal.append(records)
            advanced([archived_answer(record) for record in records])

        model = plan.identity.model
        remembers = keeps_replies(plan)
        paid = back_end_of(model.name).threaded if model else plan.policy and plan.policy.concurrent
        log.info("Running on %s.", self._cluster)
        with pending if remembers else nullcontext() as calls:
            crew = Crew(self._cluster, Assignment.of(plan).work)
            Dispatcher(crew, episodes, archive, calls).run(plan.backend.timeout if paid else GRACE_SECONDS)
