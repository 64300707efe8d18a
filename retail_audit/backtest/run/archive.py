"""A backtest's run, opened for reading."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from retail_audit.artifacts.folder import RunFolder
from retail_audit.artifacts.manifest import Manifest, ManifestFormat
from retail_audit.backtest.run.policies import PolicyEntry
from retail_audit.backtest.run.sample import Sample
from retail_audit.backtest.run.schedule import Selection
from retail_audit.core.files import FilePath, user_path
from retail_audit.core.settings.backtest import BacktestSettings, Conventions
from retail_audit.core.settings.fields import (
    archived_fields,
    changed_arguments,
    changed_settings,
    field_names,
    from_archive,
    later_fields,
)
from retail_audit.core.settings.model import ModelSettings

_FACTS: dict[str, Any] = {
    "sample_hash": str,
    "days_per_year": int,
    "token_prices": list | None,
    **dict.fromkeys(("skipped", "coverage", "biases", "warnings"), list),
}


@dataclass(frozen=True, kw_only=True)
class BacktestIdentity:
    """Everything that can change a decision or a fill, resolved."""

    settings: BacktestSettings
    conventions: Conventions
    policies: Sequence[PolicyEntry]
    selections: Sequence[Selection]
    data_hash: str
    model: ModelSettings | None = None
    model_code_hash: str | None = None
    template_text: str | None = None  # The user's own template. The model's settings hold its hash.

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        return cls(
            settings=from_archive(BacktestSettings, manifest["settings"]),
            conventions=Conventions(**manifest["conventions"]),
            policies=[PolicyEntry(**entry) for entry in manifest["policies"]],
            selections=[Selection(**one) for one in manifest["selections"]],
            data_hash=manifest["data_hash"],
            model=from_archive(ModelSettings, manifest["model"]) if manifest["model"] else None,
            model_code_hash=manifest["model_code_hash"],
            template_text=manifest.get("template_text"),
        )

    @property
    def format_version(self) -> int:
        """1 if that can hold the run. Version 2 has more conventions and settings, closes as traded and templates."""
        is_new = self.template_text is not None or any(map(later_fields, (self.settings, self.conventions)))
        return 2 if is_new else 1

    def to_manifest(self) -> Manifest:
        fields = asdict(replace(self, selections=()))
        fields["settings"] = archived_fields(self.settings)
        fields["conventions"] = archived_fields(self.conventions)
        if self.template_text is None:
            del fields["template_text"]
        fields["selections"] = [vars(one) for one in self.selections]
        fields["model"] = archived_fields(self.model) if self.model else None
        return FORMAT.sealed(fields)

    def episodes(self, skipped: Sequence[Mapping[str, Any]]) -> Iterator[tuple[int, PolicyEntry, Selection]]:
        """The episodes that are not skipped, numbered by policy and then by selection."""
        left_out = {(one["policy"], one["symbol"], one["start"]) for one in skipped}
        for place, entry in enumerate(self.policies):
            for number, selection in enumerate(self.selections, start=place * len(self.selections)):
                if (entry.label, selection.symbol, selection.start) not in left_out:
                    yield number, entry, selection

    def changes_from(self, archived: "BacktestIdentity") -> list[str]:
        """What differs besides the user's code, in the words of the command line."""
        changes = list(changed_settings(archived.settings, self.settings))
        if not changes and self.conventions != archived.conventions:
            changes.append("its conventions were defined otherwise")
        before, now = ([(entry.label, entry.name) for entry in side.policies] for side in (archived, self))
        if before != now:
            changes.append(f"its policies are {', '.join(label for label, _ in before)}")
        else:
            changes += self._changed_policies(archived)
        if self.model and archived.model:
            changes += (change.replace("--name", "--model") for change in changed_settings(archived.model, self.model))
        if (self.data_hash, self.selections) != (archived.data_hash, archived.selections):
            changes.append("its stocks, prices or documents differ")
        return changes

    def _changed_policies(self, archived: "BacktestIdentity") -> Iterator[str]:
        for old, new in zip(archived.policies, self.policies, strict=True):
            yield from (f"{new.label}'s {change}" for change in changed_arguments(old.args or {}, new.args or {}))
            if old.version != new.version:
                yield f"it has version {old.version} of {new.name}, and this release has {new.version}"
            elif new.version and old.args == new.args and old.code_hash != new.code_hash:
                yield f"{new.label}'s knowledge base has changed"

    def edited_since(self, archived: "BacktestIdentity") -> list[str]:
        """The user's policies, and their model function, whose code is not as it was."""
        pairs = zip(archived.policies, self.policies, strict=False)
        own = [(old, new) for old, new in pairs if old.name == new.name and not new.version]
        edited = [new.label for old, new in own if old.code_hash != new.code_hash]
        if self.model and archived.model and self.model_code_hash != archived.model_code_hash:
            edited.append(self.model.name)
        return edited


FORMAT = ManifestFormat(
    study="backtest",
    noun="a backtest run",
    parse=BacktestIdentity.from_manifest,
    hashed=lambda manifest: {name: manifest[name] for name in field_names(BacktestIdentity) if name in manifest},
    version=3,
    facts=_FACTS,
)


@dataclass(frozen=True, eq=False)
class BacktestRun:
    """An opened run."""

    folder: RunFolder
    manifest: Mapping[str, Any]
    identity: BacktestIdentity
    sample: Sample

    @classmethod
    def open(cls, path: FilePath) -> Self:
        folder = RunFolder(user_path(path))
        manifest, identity = FORMAT.read(folder)
        return cls(folder, manifest, identity, Sample.load(folder, manifest["sample_hash"]))

    def episodes(self) -> Iterator[tuple[int, PolicyEntry, Selection]]:
        return self.identity.episodes(self.manifest["skipped"])
