"""Finds a model on a worker, and makes sure that it is the run's."""

from dataclasses import dataclass, replace
from typing import Self

from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models.local.revisions import folder_digest, is_folder
from retail_audit.models.registry import back_end_of, check_model, pin_model, server_address, split_name
from retail_audit.runner.cluster.connection import Cluster
from retail_audit.runner.cluster.workers import ask_a_worker

_OF_FOLDER = "sha256:"


@dataclass(frozen=True)
class Weights:
    """`folder` is the model's absolute path on the client, if it is a folder there."""

    model: ModelSettings
    backend: BackendSettings
    folder: str | None

    @classmethod
    def of(cls, model: ModelSettings, backend: BackendSettings) -> Self:
        source = split_name(model.name)[1]
        is_here = back_end_of(model.name).weights and is_folder(source)
        return cls(model, backend, str(user_path(source).absolute()) if is_here else None)

    def located(self) -> ModelSettings:
        """The model under the name that finds it here: the client's path, or else the one that the user gave."""
        back_end, source = split_name(self.model.name)
        if self.folder and is_folder(self.folder):
            return replace(self.model, name=f"{back_end}:{self.folder}")
        if (self.folder or (self.model.revision or "").startswith(_OF_FOLDER)) and not is_folder(source):
            raise InputError(
                f"The model's folder {self.folder or source} is not here, and weights are not sent. "
                "Copy it to that path on every worker."
            )
        return self.model

    def pin(self) -> ModelSettings:
        """The model with the revision and the number type that this machine would choose."""
        return replace(pin_model(self.located(), self.backend, None), name=self.model.name)

    def check(self, known: bool = False) -> None:
        """Refuse a pinned model that cannot run here. Weights that are `known` to be the run's are not read again."""
        model = self.located()
        source = split_name(model.name)[1]
        if (
            not (known or not back_end_of(model.name).weights)
            and is_folder(source)
            and folder_digest(source) != model.revision
        ):
            raise InputError(f"The files in {source} are not the run's model. Put the same copy on every worker.")
        check_model(model, self.backend)


def backend_for_workers(model: ModelSettings, backend: BackendSettings) -> BackendSettings:
    """Check the back end's settings, and spell out the server's address, which a worker's environment may lack."""
    if backend.max_cost is not None:
        raise InputError(
            "--max-cost cannot be enforced across workers. Leave out --cluster and raise --batch-size, "
            "since one process can keep a hosted model busy."
        )
    return replace(backend, base_url=server_address(model.name, backend))


def pin_on_worker(
    cluster: Cluster, model: ModelSettings, backend: BackendSettings, archived: ModelSettings | None
) -> ModelSettings:
    """As `pin_model`, but a new run's revision and number type are those that a worker would choose."""
    resumed = archived and archived.name == model.name and model.revision in (None, archived.revision)
    if not back_end_of(model.name).weights or resumed:
        return pin_model(model, backend, archived)
    weights = Weights.of(replace(model, dtype=model.dtype or (archived.dtype if archived else None)), backend)
    found: ModelSettings = ask_a_worker(cluster, weights.pin)
    # A folder here is the one that the user means, and every worker's copy is held to it.
    return replace(found, revision=folder_digest(weights.folder)) if weights.folder else found
