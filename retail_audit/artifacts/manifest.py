"""What every study's manifest has in common, and the checks that one passes before it is trusted."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

from retail_audit.artifacts.folder import RunFolder
from retail_audit.core.errors import InputError, require_format
from retail_audit.core.seeds import digest
from retail_audit.core.text import count, one_line

Parsed = TypeVar("Parsed")
Manifest = dict[str, Any]
_COMMON: dict[str, Any] = {"status": str, "code_changes": list, "packages": dict}
_WITHOUT_DEFAULT = {
    "temperature": "our default temperature, and sampled at its own, whatever the settings say",
    "seed": "our seed, so a rerun may give other decisions",
    "response_format": "our JSON schema, so it was asked for any JSON object, and that was checked afterwards",
}


@dataclass(frozen=True, kw_only=True)
class ManifestFormat(Generic[Parsed]):
    """How one study lays out its manifest.

    Attributes:
        study: The value of the "study" key.
        noun: What a message calls such a run.
        parse: Builds the run's identity from the manifest.
        hashed: Picks out what the identity hash covers. It works on the fields as they were written, so that a
            later release's new settings leave the hash true.
        version: The latest version of the study's own format, under the key "<study>_version". None if it has none.
        facts: The types of the other fields that a reader relies on.
    """

    study: str
    noun: str
    parse: Callable[[Manifest], Parsed]
    hashed: Callable[[Mapping[str, Any]], Any]
    version: int | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)

    def sealed(self, fields: Mapping[str, Any]) -> Manifest:
        """An identity's fields, with their hash."""
        return {"identity_hash": digest(self.hashed(fields)), **fields}

    def new(self, packages: Mapping[str, str]) -> Manifest:
        """The common fields of a run that is starting now."""
        created = datetime.now(UTC).isoformat(timespec="seconds")
        return {"study": self.study, "status": "running", "created": created, "code_changes": [], "packages": packages}

    def archived(self, folder: RunFolder) -> Parsed | None:
        """The identity of the run in `folder`, if there is one."""
        return self.read(folder)[1] if folder.manifest.exists() else None

    def read(self, folder: RunFolder) -> tuple[Manifest, Parsed]:
        """Read a manifest and its identity. Refuse another study's, a later release's, and one that was edited."""
        manifest = folder.read_manifest()
        if manifest.get("study") != self.study:
            raise InputError(f"{folder.path} is not {self.noun}: it holds another kind. Choose another folder.")
        try:
            if self.version:
                require_format(folder.path, self.study, manifest[f"{self.study}_version"], self.version)
            is_whole = all(isinstance(manifest[name], kind) for name, kind in {**_COMMON, **self.facts}.items())
            is_as_written = manifest["identity_hash"] == digest(self.hashed(manifest))
            list(asking_warnings(manifest))
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise folder.damaged() from error
        if not is_whole:
            raise folder.damaged()
        if not is_as_written:
            raise InputError(
                f"{folder.manifest} is damaged or was edited: its settings no longer match its identity_hash. "
                "Restore it from a copy. For other settings, start a new run."
            )
        try:
            return manifest, self.parse(manifest)
        except (KeyError, TypeError, InputError) as error:
            raise InputError(
                f"{folder.manifest} has settings that this release lacks. Upgrade retail-audit."
            ) from error


def asking_warnings(manifest: Mapping[str, Any]) -> Iterator[str]:
    """What a score must say of how the decisions were obtained: the defaults dropped, and the failures asked again."""
    for model, fields in manifest.get("dropped_defaults", {}).items():
        for name in (name for name in fields if name in _WITHOUT_DEFAULT):
            yield f"{one_line(model)} refused {_WITHOUT_DEFAULT[name]}."
    if redone := manifest.get("redone"):
        failed, later = (sum(note[name] for note in redone) for name in ("failed", "later"))
        files = one_line(", ".join(note["file"] for note in redone), 200)
        yield (
            f"The run asked again for {count(failed, 'failed decision')} and {count(later, 'later one')}, so its "
            f"count of failures leaves those out. The old replies are in {files}."
        )
