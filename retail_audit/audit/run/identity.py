"""What makes a run the run it is: everything that can change a decision."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from retail_audit.artifacts.manifest import Manifest, ManifestFormat
from retail_audit.core.arguments import spell_arguments
from retail_audit.core.settings.fields import (
    archived_fields,
    changed_arguments,
    changed_settings,
    field_names,
    from_archive,
)
from retail_audit.core.settings.intraday import RunSettings
from retail_audit.core.settings.model import ModelSettings
from retail_audit.core.text import one_line
from retail_audit.renderers.intraday_prompt import Prompt


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Everything that can change a decision, resolved: the sample's true size, the model's exact weights."""

    settings: RunSettings
    data_hash: str
    source_hash: str | None = None  # For a placebo run, the hash of the real sample.
    policy: str | None = None
    code_hash: str | None = None
    args: Mapping[str, Any] | None = None  # Of the policy or the model function. Keys appear as env:VARIABLE.
    model: ModelSettings | None = None
    prompt_version: int | None = None
    template_text: str | None = None  # The user's own template. The model's settings hold its hash.
    inputs_hash: str | None = None  # Of a published agent's knowledge base.

    @classmethod
    def from_manifest(cls, manifest: Mapping[str, Any]) -> Self:
        """Read an identity. A setting that the manifest lacks takes its default, which is how the run was made."""
        stored = FORMAT.hashed(manifest)
        model = from_archive(ModelSettings, stored["model"]) if stored["model"] else None
        return cls(**{**stored, "settings": from_archive(RunSettings, stored["settings"]), "model": model})

    def to_manifest(self) -> Manifest:
        fields = {**asdict(self), "settings": archived_fields(self.settings)}
        fields["model"] = archived_fields(self.model) if self.model else None
        # Format 1 leaves these out where they are unset.
        optional = (fields, "args"), (fields, "inputs_hash"), (fields["settings"], "after")
        for record, name in (*optional, (fields["model"] or {}, "latent")):
            if not record.get(name):
                record.pop(name, None)
        return FORMAT.sealed(fields)

    @property
    def name(self) -> str:
        return name_with(self._subject, self.args)

    @property
    def _subject(self) -> str:
        if self.model and self.policy:
            return f"{self.policy} on {self.model.name}"
        return self.model.name if self.model else str(self.policy)

    def prompt(self, bar_minutes: int) -> Prompt:
        assert self.model and self.prompt_version
        return Prompt(self.model, self.settings, bar_minutes, self.prompt_version, self.template_text)

    def changes_from(self, archived: "Identity") -> list[str]:
        """What differs besides the user's code, in the words of the command line."""
        changes = list(changed_settings(archived.settings, self.settings))
        if self._subject != archived._subject:
            changes.append(f"it audits {archived._subject}, not {self._subject}")
        else:
            if self.model and archived.model:
                changes += changed_settings(archived.model, self.model)
            changes += changed_arguments(archived.args or {}, self.args or {})
            if self.inputs_hash != archived.inputs_hash and self.args == archived.args:
                changes.append("its knowledge base has changed")
            if self.policy and self.prompt_version != archived.prompt_version:
                changes.append(f"it has version {archived.prompt_version} of {self.policy}, not {self.prompt_version}")
        if self.data_hash != archived.data_hash:
            changes.append("its stock-days or their prices differ")
        return changes

    def is_edit_of(self, archived: "Identity") -> bool:
        """Whether the same policy or model has other code."""
        return self._subject == archived._subject and self.code_hash != archived.code_hash


FORMAT: ManifestFormat[Identity] = ManifestFormat(
    study="intraday",
    noun="a run of the intraday audit",
    parse=Identity.from_manifest,
    hashed=lambda manifest: {name: manifest[name] for name in field_names(Identity) if name in manifest},
    facts={"steps": int},
)


def name_with(subject: str, args: Mapping[str, Any] | None) -> str:
    return f"{subject} ({one_line(spell_arguments(args), 120)})" if args else subject
