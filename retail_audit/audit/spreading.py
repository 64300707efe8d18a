"""Runs plans on a cluster's workers, in place of a `Driver` in this process."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.journal import Journal
from retail_audit.audit.assignment import Assignment
from retail_audit.audit.episode import archived_answer
from retail_audit.audit.planning import Plan, pinned
from retail_audit.core.errors import InputError
from retail_audit.core.settings import BackendSettings, ModelSettings
from retail_audit.models.hf_source import folder_digest
from retail_audit.models.loading import is_hosted, pin_model, server_address
from retail_audit.models.versions import package_versions
from retail_audit.models.weights import Weights
from retail_audit.policies.llm import Trader
from retail_audit.policies.neighbours import own_path
from retail_audit.runner.cluster.connection import Cluster
from retail_audit.runner.cluster.crew import Crew, ask_a_worker
from retail_audit.runner.cluster.dispatch import Backlog, Dispatcher
from retail_audit.runner.interrupts import Interrupts
from retail_audit.runner.pending import Pending
from retail_audit.runner.stepping import Advanced

log = logging.getLogger(__name__)

_GRACE_SECONDS = 5.0  # For decisions that cost only time. Those of a service are awaited for its --timeout.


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
        if plan.backend.max_cost is not None:
            raise InputError(
                "--max-cost cannot be enforced across workers. Leave out --cluster and raise --batch-size, "
                "since one process can keep a hosted model busy."
            )
        if (model := plan.identity.model) and (address := server_address(model.name, plan.backend)):
            plan = replace(plan, job=replace(plan.job, backend=replace(plan.backend, base_url=address)))
        Assignment.of(plan)
        return pinned(plan, folder, self._pin)

    def _pin(self, model: ModelSettings, backend: BackendSettings, archived: ModelSettings | None) -> ModelSettings:
        """As `pin_model`, but a new run's revision and number type are those that a worker would choose."""
        resumed = archived and archived.name == model.name and model.revision in (None, archived.revision)
        if is_hosted(model.name) or resumed:
            return pin_model(model, backend, archived)
        weights = Weights.of(replace(model, dtype=model.dtype or (archived.dtype if archived else None)), backend)
        found: ModelSettings = ask_a_worker(self._cluster, weights.pin)
        # A folder here is the one that the user means, and every worker's copy is held to it.
        return replace(found, revision=folder_digest(weights.folder)) if weights.folder else found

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
        remembers = model and Trader(plan.identity.prompt(plan.sample.bar_minutes)).calls_per_decision > 1
        paid = is_hosted(model.name) if model else plan.policy and plan.policy.concurrent
        log.info("Running on %s.", self._cluster)
        with pending if remembers else nullcontext() as calls:
            crew = Crew(self._cluster, Assignment.of(plan).work)
            Dispatcher(crew, episodes, archive, calls).run(plan.backend.timeout if paid else _GRACE_SECONDS)
