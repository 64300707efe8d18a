"""Settles a model that is to run on workers."""

from dataclasses import replace

from retail_audit.core.errors import InputError
from retail_audit.core.settings.intraday import BackendSettings, ModelSettings
from retail_audit.models.local.revisions import folder_digest
from retail_audit.models.registry import is_hosted, pin_model, server_address
from retail_audit.runner.cluster.connection import Cluster
from retail_audit.runner.cluster.weights import Weights
from retail_audit.runner.cluster.workers import ask_a_worker


def backend_for_workers(model: ModelSettings | None, backend: BackendSettings) -> BackendSettings:
    """With the server's address spelled out, since a worker's environment may name another."""
    if backend.max_cost is not None:
        raise InputError(
            "--max-cost cannot be enforced across workers. Leave out --cluster and raise --batch-size, "
            "since one process can keep a hosted model busy."
        )
    return replace(backend, base_url=server_address(model.name, backend)) if model else backend


def pin_on_worker(
    cluster: Cluster, model: ModelSettings, backend: BackendSettings, archived: ModelSettings | None
) -> ModelSettings:
    """As `pin_model`, but a new run's revision and number type are those that a worker would choose."""
    resumed = archived and archived.name == model.name and model.revision in (None, archived.revision)
    if is_hosted(model.name) or resumed:
        return pin_model(model, backend, archived)
    weights = Weights.of(replace(model, dtype=model.dtype or (archived.dtype if archived else None)), backend)
    found: ModelSettings = ask_a_worker(cluster, weights.pin)
    # A folder here is the one that the user means, and every worker's copy is held to it.
    return replace(found, revision=folder_digest(weights.folder)) if weights.folder else found
