"""Finds a model on a worker, and makes sure that it is the run's."""

from dataclasses import dataclass, replace
from typing import Self

from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.models.local.revisions import folder_digest, is_folder
from retail_audit.models.registry import (
    back_end_of,
    check_model,
    pin_model,
    split_name,
)

_OF_FOLDER = "sha256:"


@dataclass(frozen=True)
class Weights:
    """A model for a worker to find. `folder` is its absolute path on the client, if it is a folder there."""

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
        must_read = not known and back_end_of(model.name).weights and is_folder(source)
        if must_read and folder_digest(source) != model.revision:
            raise InputError(f"The files in {source} are not the run's model. Put the same copy on every worker.")
        check_model(model, self.backend)
