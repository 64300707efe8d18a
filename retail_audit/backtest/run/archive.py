"""A backtest's run, opened for reading."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from retail_audit.artifacts.folder import RunFolder
from retail_audit.backtest.run.policies import PolicyEntry
from retail_audit.backtest.run.sample import Sample
from retail_audit.backtest.run.schedule import Selection
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.seeds import digest
from retail_audit.core.settings.backtest import BacktestSettings, Conventions
from retail_audit.core.settings.changes import changed_arguments, changed_settings
from retail_audit.core.settings.model import ModelSettings

STUDY = "backtest"
FORMAT_VERSION = 1
CODE_CHANGED = "the code of a policy or model has changed"
_FACTS: dict[str, Any] = {
    "sample_hash": str,
    "days_per_year": int,
    "token_prices": list | None,
    **dict.fromkeys(("skipped", "coverage", "biases", "warnings", "code_changes"), list),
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

    @classmethod
    def read(cls, folder: RunFolder) -> tuple[dict[str, Any], Self]:
        """The manifest too."""
        manifest = folder.read_manifest()
        if manifest.get("study") != STUDY:
            raise InputError(f"{folder.path} holds a run that is not a backtest. Choose another --out.")
        try:
            if manifest["backtest_version"] > FORMAT_VERSION:
                raise InputError(f"{folder.path} was made by a later release. Upgrade retail-audit.")
            identity = cls(
                settings=BacktestSettings(**manifest["settings"]),
                conventions=Conventions(**manifest["conventions"]),
                policies=[PolicyEntry(**entry) for entry in manifest["policies"]],
                selections=[Selection(**one) for one in manifest["selections"]],
                data_hash=manifest["data_hash"],
                model=manifest["model"] and ModelSettings(**manifest["model"]),
                model_code_hash=manifest["model_code_hash"],
            )
            whole = all(isinstance(manifest[name], kind) for name, kind in _FACTS.items())
            if not whole or manifest["identity_hash"] != digest({name: manifest[name] for name in vars(identity)}):
                raise folder.damaged()
        except (KeyError, TypeError) as error:
            raise folder.damaged() from error
        return manifest, identity

    def to_manifest(self) -> dict[str, Any]:
        fields = {**asdict(replace(self, selections=())), "selections": [vars(one) for one in self.selections]}
        return {"identity_hash": digest(fields), **fields}

    def changes_from(self, archived: "BacktestIdentity") -> list[str]:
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
        pairs = list(zip(archived.policies, self.policies, strict=True))
        for old, new in pairs:
            yield from (f"{new.label}'s {change}" for change in changed_arguments(old.args or {}, new.args or {}))
            if old.version != new.version:
                yield f"it has version {old.version} of {new.name}, and this release has {new.version}"
            elif new.version and old.args == new.args and old.code_hash != new.code_hash:
                yield f"{new.label}'s knowledge base has changed"
        edited = any(old.code_hash != new.code_hash and not new.version for old, new in pairs)
        if edited or self.model_code_hash != archived.model_code_hash:
            yield CODE_CHANGED


@dataclass(frozen=True, eq=False)
class BacktestRun:
    """Episodes are numbered through the selections of the first policy, then of the second, and so on."""

    folder: RunFolder
    manifest: Mapping[str, Any]
    identity: BacktestIdentity
    sample: Sample

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        folder = RunFolder(user_path(path))
        manifest, identity = BacktestIdentity.read(folder)
        return cls(folder, manifest, identity, Sample.load(folder, manifest["sample_hash"]))

    def episodes(self) -> Iterator[tuple[int, PolicyEntry, Selection]]:
        """Those that are to be run."""
        skipped = {(one["policy"], one["symbol"], one["start"]) for one in self.manifest["skipped"]}
        selections = self.identity.selections
        for place, entry in enumerate(self.identity.policies):
            for number, selection in enumerate(selections, start=place * len(selections)):
                if (entry.label, selection.symbol, selection.start) not in skipped:
                    yield number, entry, selection
